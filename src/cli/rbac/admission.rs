//! The ValidatingAdmissionPolicy that limits `patch` to kubewake's annotations, which RBAC cannot do.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use smol_str::SmolStr;

use crate::runtime::cluster::permissions::{Permission, Permissions};

/// The chart takes its policy from what this gives for the packs.
const TEMPLATE: &str = include_str!("admission.yaml");

pub(super) struct AdmissionPolicy {
    pub name: SmolStr,
    /// The namespace and name of the service account. Without one, it limits whoever has [`Self::marker`].
    pub account: Option<(SmolStr, SmolStr)>,
    pub annotations: BTreeSet<SmolStr>,
    pub lease: Option<SmolStr>,
}

impl AdmissionPolicy {
    /// A right that allows nothing. It is in the roles so that the policy can tell who is bound to them.
    pub fn marker(&self, namespace: Option<SmolStr>) -> Permission {
        let name = Some(self.name.clone());
        Permission { namespace, group: "kubewake".into(), resource: "policies".into(), name, verb: "obey" }
    }

    /// The policy and its binding, unless nothing is annotated. Every value is written as JSON, which YAML and CEL both read.
    pub fn documents(&self, permissions: &Permissions) -> Option<String> {
        let mut resources = BTreeMap::<_, BTreeSet<_>>::new();
        for Permission { group, resource, .. } in permissions.to_annotate() {
            resources.entry(group.as_str()).or_default().insert(resource.as_str());
        }
        if resources.is_empty() {
            return None;
        }
        let rule = |group: &str, resources: &BTreeSet<&str>| {
            // In a role, `*` also grants the subresources.
            let resources = if resources.contains("*") { json!(["*/*"]) } else { json!(resources) };
            let group = json!(group);
            format!(
                "\n    - apiGroups: [{group}]\n      apiVersions: [\"*\"]\n      operations: [UPDATE]\n      resources: {resources}"
            )
        };
        let limited: String = resources.iter().map(|(group, resources)| rule(group, resources)).collect();
        let mut excluded = rule("", &BTreeSet::from(["events"]));
        if let Some(lease) = &self.lease {
            excluded += &rule("coordination.k8s.io", &BTreeSet::from(["leases"]));
            excluded += &format!("\n      resourceNames: {}", json!([lease]));
        }
        let text = TEMPLATE
            .replace("$NAME", &json!(self.name).to_string())
            .replace("$RESOURCES", &limited)
            .replace("$EXCLUDED", &excluded)
            .replace("$IS_KUBEWAKE", &self.is_kubewake())
            .replace("$KEYS", &json!(self.annotations).to_string());
        Some(text)
    }

    fn is_kubewake(&self) -> String {
        if let Some((namespace, name)) = &self.account {
            return format!(
                "request.userInfo.username == {}",
                json!(format!("system:serviceaccount:{namespace}:{name}"))
            );
        }
        let Permission { group, resource, verb, .. } = self.marker(None);
        format!(
            "authorizer.group({}).resource({}).name({})\n      .namespace(request.?namespace.orValue(\"\")).check({}).allowed()",
            json!(group),
            json!(resource),
            json!(self.name),
            json!(verb)
        )
    }
}
