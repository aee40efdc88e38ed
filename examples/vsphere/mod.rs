//! What the move controllers share: their resource types and their reconciler.

use std::{borrow::Cow, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{NamespaceResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{Controller, controller::Action},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
const WAITING_FOR: &str = "example.com/waiting-for";

/// A real provider has its types from `#[derive(CustomResource)]` or `kopium`.
macro_rules! resource {
    ($kind:ident, $group:literal, $plural:literal) => {
        #[derive(Clone, Debug, Deserialize, Serialize)]
        pub struct $kind {
            pub metadata: ObjectMeta,
            #[serde(default)]
            pub spec: Value,
            #[serde(default)]
            pub status: Value,
        }

        impl Resource for $kind {
            type DynamicType = ();
            type Scope = NamespaceResourceScope;

            fn kind((): &()) -> Cow<'_, str> {
                stringify!($kind).into()
            }
            fn group((): &()) -> Cow<'_, str> {
                $group.into()
            }
            fn version((): &()) -> Cow<'_, str> {
                "v1beta2".into()
            }
            fn plural((): &()) -> Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

resource!(Cluster, "cluster.x-k8s.io", "clusters");
resource!(Machine, "cluster.x-k8s.io", "machines");
resource!(VSphereMachine, "infrastructure.cluster.x-k8s.io", "vspheremachines");

impl Cluster {
    pub fn is_unpaused(&self) -> bool {
        self.spec["paused"] != true
    }

    pub fn has_infrastructure(&self) -> bool {
        self.status["initialization"]["infrastructureProvisioned"] == true
    }
}

/// Runs the controller until it is stopped.
pub async fn run(controller: Controller<VSphereMachine>, client: Client) {
    let retry = |_, _: &_, _| Action::requeue(Duration::from_secs(30));
    let mut outcomes = controller.run(reconcile, retry, Arc::new(client)).boxed();
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok((machine, _)) => println!("reconciled {machine}"),
            Err(error) => eprintln!("{error}"),
        }
    }
}

/// Gives a machine its provider ID once its Cluster allows. It sets no timer: it relies on being woken.
async fn reconcile(machine: Arc<VSphereMachine>, client: Arc<Client>) -> kube::Result<Action> {
    let (Some(cluster), Value::Null) = (machine.labels().get(CLUSTER_NAME), &machine.spec["providerID"]) else {
        return Ok(Action::await_change());
    };
    let namespace = &machine.namespace().unwrap_or_default();
    // From the server, since a cache of our own might be older than the event that woke us.
    let cluster = Api::<Cluster>::namespaced(Client::clone(&client), namespace).get_opt(cluster).await?;
    let waiting_for = |what: Option<&str>| json!({"annotations": {WAITING_FOR: what}});
    let patch = match cluster {
        Some(cluster) if cluster.is_unpaused() && cluster.has_infrastructure() => {
            let id = format!("vsphere://{}", machine.uid().unwrap_or_default());
            json!({"metadata": waiting_for(None), "spec": {"providerID": id}})
        }
        Some(cluster) if cluster.is_unpaused() => json!({"metadata": waiting_for(Some("infrastructure"))}),
        _ => json!({"metadata": waiting_for(Some("unpause"))}),
    };
    let machines = Api::<VSphereMachine>::namespaced(Client::clone(&client), namespace);
    machines.patch(&machine.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(Action::await_change())
}
