//! Just the fields that a machine's reconciler reads. A tracked controller caches no others.

use kube::core::ObjectMeta;
use serde::Deserialize;

/// A real provider gets this from `#[derive(CustomResource)]`.
macro_rules! resource {
    ($kind:ident, $group:literal, $plural:literal) => {
        impl kube::Resource for $kind {
            type DynamicType = ();
            type Scope = k8s_openapi::NamespaceResourceScope;

            fn kind((): &()) -> std::borrow::Cow<'_, str> {
                stringify!($kind).into()
            }
            fn group((): &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }
            fn version((): &()) -> std::borrow::Cow<'_, str> {
                "v1beta2".into()
            }
            fn plural((): &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(Cluster, "cluster.x-k8s.io", "clusters");
resource!(Machine, "cluster.x-k8s.io", "machines");
resource!(VSphereMachine, "infrastructure.cluster.x-k8s.io", "vspheremachines");

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cluster {
    metadata: ObjectMeta,
    spec: ClusterSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClusterSpec {
    paused: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    initialization: Initialization,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Initialization {
    infrastructure_provisioned: bool,
    provisioned: bool,
}

impl Cluster {
    pub fn lets_machines_start(&self) -> bool {
        !self.spec.paused && self.status.initialization.infrastructure_provisioned
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Machine {
    metadata: ObjectMeta,
    spec: MachineSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineSpec {
    cluster_name: String,
    bootstrap: Bootstrap,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Bootstrap {
    data_secret_name: Option<String>,
}

impl Machine {
    /// The name of its Cluster, if it has its bootstrap data.
    pub fn cluster_once_bootstrapped(&self) -> Option<String> {
        self.spec.bootstrap.data_secret_name.is_some().then(|| self.spec.cluster_name.clone())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct VSphereMachine {
    pub metadata: ObjectMeta,
    pub spec: VSphereMachineSpec,
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct VSphereMachineSpec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

impl VSphereMachine {
    pub fn has_work(&self) -> bool {
        self.metadata.deletion_timestamp.is_none() && !self.status.initialization.provisioned
    }

    pub fn machine_name(&self) -> Option<&str> {
        let mut owners = self.metadata.owner_references.iter().flatten();
        owners.find(|owner| owner.kind == "Machine").map(|owner| owner.name.as_str())
    }
}
