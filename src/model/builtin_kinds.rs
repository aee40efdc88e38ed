//! The kinds that every API server has, for work without one.

use super::group_kind::GroupKind;

/// A group, its namespaced kinds and its cluster-scoped kinds.
const GROUPS: &[(&str, &str, &str)] = &[
    (
        "",
        "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate ReplicationController \
         ResourceQuota Secret Service ServiceAccount",
        "ComponentStatus Namespace Node PersistentVolume",
    ),
    (
        "admissionregistration.k8s.io",
        "",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "", "APIService"),
    ("apps", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet", ""),
    ("autoscaling", "HorizontalPodAutoscaler", ""),
    ("batch", "CronJob Job", ""),
    ("certificates.k8s.io", "PodCertificateRequest", "CertificateSigningRequest ClusterTrustBundle"),
    ("coordination.k8s.io", "Lease LeaseCandidate", ""),
    ("discovery.k8s.io", "EndpointSlice", ""),
    ("events.k8s.io", "Event", ""),
    ("flowcontrol.apiserver.k8s.io", "", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "Ingress NetworkPolicy", "IPAddress IngressClass ServiceCIDR"),
    ("node.k8s.io", "", "RuntimeClass"),
    ("policy", "PodDisruptionBudget", ""),
    ("rbac.authorization.k8s.io", "Role RoleBinding", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "ResourceClaim ResourceClaimTemplate", "DeviceClass ResourceSlice"),
    ("scheduling.k8s.io", "", "PriorityClass"),
    ("storage.k8s.io", "CSIStorageCapacity", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
];

/// Every built-in kind, and whether it is namespaced.
pub(crate) fn all() -> impl Iterator<Item = (GroupKind, bool)> {
    GROUPS.iter().flat_map(|&(group, namespaced, cluster_scoped)| {
        let kinds = move |names: &'static str, scope| {
            names.split_whitespace().map(move |name| (GroupKind::new(group, name), scope))
        };
        kinds(namespaced, true).chain(kinds(cluster_scoped, false))
    })
}

/// Whether `kind` is namespaced, if it is built in.
pub(crate) fn is_namespaced(kind: &GroupKind) -> Option<bool> {
    all().find(|(builtin, _)| builtin == kind).map(|(_, namespaced)| namespaced)
}

/// Whether the core group has a kind of this name.
pub(crate) fn is_core(kind: &str) -> bool {
    let (_, namespaced, cluster_scoped) = GROUPS[0];
    namespaced.split(' ').chain(cluster_scoped.split(' ')).any(|name| name == kind)
}

/// Whether `group` is part of Kubernetes itself, so that no CRD can add to it.
pub(crate) fn is_builtin_group(group: &str) -> bool {
    GROUPS.iter().any(|(builtin, ..)| *builtin == group)
}

/// Whether it is certain that the server gives objects of `kind` no `metadata.generation`.
pub(crate) fn lacks_generation(kind: &GroupKind) -> bool {
    is_namespaced(kind).is_some()
        && match kind.group() {
            "" => !["Pod", "PodTemplate", "ReplicationController"].contains(&kind.kind()),
            "rbac.authorization.k8s.io" => true,
            _ => ["ControllerRevision", "Lease", "StorageClass"].contains(&kind.kind()),
        }
}

/// Whether every server gives objects of `kind` a `metadata.generation`, as it does all custom resources.
///
/// Between this and [`lacks_generation`] are the kinds that have none today, and may get one.
pub(crate) fn has_generation(kind: &GroupKind) -> bool {
    const NOT_YET: &str = "APIService CSINode CSIStorageCapacity CertificateSigningRequest ClusterTrustBundle Event \
        HorizontalPodAutoscaler IPAddress LeaseCandidate PodCertificateRequest ResourceClaim ResourceClaimTemplate \
        RuntimeClass ServiceCIDR VolumeAttachment VolumeAttributesClass";
    !(lacks_generation(kind) || is_namespaced(kind).is_some() && NOT_YET.split(' ').any(|name| name == kind.kind()))
}

pub(crate) fn annotating_raises_generation(kind: &GroupKind) -> bool {
    (kind.group(), kind.kind()) == ("apps", "Deployment")
}
