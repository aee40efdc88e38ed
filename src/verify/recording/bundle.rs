//! Support bundles of troubleshoot.sh. Some of their objects say no `kind`, and only their file's path tells it.

use crate::model::value::decode::TypeMeta;

/// What follows `cluster-resources/`, as a folder or as the stem of a file.
const KINDS: &[(&str, &str, &str)] = &[
    ("configmaps", "v1", "ConfigMap"),
    ("cronjobs", "batch/v1", "CronJob"),
    ("custom-resource-definitions", "apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("daemonsets", "apps/v1", "DaemonSet"),
    ("deployments", "apps/v1", "Deployment"),
    ("events", "v1", "Event"),
    ("ingress", "networking.k8s.io/v1", "Ingress"),
    ("jobs", "batch/v1", "Job"),
    ("limitranges", "v1", "LimitRange"),
    ("namespaces", "v1", "Namespace"),
    ("nodes", "v1", "Node"),
    ("pod-disruption-budgets", "policy/v1", "PodDisruptionBudget"),
    ("pods", "v1", "Pod"),
    ("pvcs", "v1", "PersistentVolumeClaim"),
    ("pvs", "v1", "PersistentVolume"),
    ("replicasets", "apps/v1", "ReplicaSet"),
    ("services", "v1", "Service"),
    ("statefulsets", "apps/v1", "StatefulSet"),
    ("storage-classes", "storage.k8s.io/v1", "StorageClass"),
];

pub(super) fn type_by_path(path: &str) -> Option<TypeMeta> {
    let mut parts = path.split(['/', '\\']).skip_while(|part| *part != "cluster-resources");
    let name = parts.nth(1)?.trim_end_matches(".json");
    let (_, api_version, kind) = KINDS.iter().find(|(known, ..)| *known == name)?;
    Some(TypeMeta { api_version: (*api_version).into(), kind: (*kind).into() })
}
