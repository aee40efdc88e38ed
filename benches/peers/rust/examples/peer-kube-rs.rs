//! The move rule in plain kube-rs: `DynamicObject`s, a reflector of Machines and a scan of its store.

use std::{collections::HashMap, pin::pin};

use futures::{TryFutureExt, TryStreamExt, future};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt,
        reflector::{Store, store::Writer},
        watcher::{Config, Event, watcher},
    },
};
use kubewake_peers::{CLUSTER_LABEL, ClusterState, Result, TARGET_GROUP, TARGET_KIND, print_requests};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = Client::try_default().await?;
    let writer = Writer::new(resource("Machine"));
    let store = writer.as_reader();
    let machines = watcher(Api::<DynamicObject>::all_with(client.clone(), &resource("Machine")), Config::default())
        .default_backoff()
        .reflect(writer)
        .try_for_each(|_| future::ok(()))
        .err_into();
    tokio::try_join!(machines, follow_clusters(client, store))?;
    Ok(())
}

fn resource(kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("cluster.x-k8s.io", "v1beta2", kind))
}

async fn follow_clusters(client: Client, machines: Store<DynamicObject>) -> Result<()> {
    machines.wait_until_ready().await?;
    let clusters = Api::<DynamicObject>::all_with(client, &resource("Cluster"));
    let mut events = pin!(watcher(clusters, Config::default()).default_backoff());
    // The watcher gives no old object, so the predicate keeps what it needs.
    let mut states = HashMap::new();
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Apply(cluster) | Event::InitApply(cluster) => {
                let state = ClusterState {
                    paused: cluster.data["spec"]["paused"] == true,
                    provisioned: cluster.data["status"]["initialization"]["infrastructureProvisioned"] == true,
                };
                if state.wakes(states.insert(cluster.uid(), state)) {
                    wake_machines(&cluster, &machines)?;
                }
            }
            Event::Delete(cluster) => {
                states.remove(&cluster.uid());
            }
            Event::Init => {}
            Event::InitDone => eprintln!("ready"),
        }
    }
    Ok(())
}

fn wake_machines(cluster: &DynamicObject, machines: &Store<DynamicObject>) -> Result<()> {
    let machines = machines.state();
    let names = machines
        .iter()
        .filter(|machine| machine.metadata.namespace == cluster.metadata.namespace)
        .filter(|machine| machine.labels().get(CLUSTER_LABEL) == cluster.metadata.name.as_ref())
        .map(|machine| &machine.data["spec"]["infrastructureRef"])
        .filter(|reference| reference["apiGroup"] == TARGET_GROUP && reference["kind"] == TARGET_KIND)
        .filter_map(|reference| reference["name"].as_str());
    print_requests(&cluster.namespace().unwrap_or_default(), names)
}
