//! A VSphereMachine controller that survives `clusterctl move`, written with the typed API.
//!
//! `cargo run --example move_typed` runs it in the namespace of your current context. It writes made-up provider IDs,
//! so use a test cluster. `move_rules.rs` is the same controller written with rules.

mod vsphere;

use std::error::Error;

use kube::{
    Api, Client, ResourceExt,
    runtime::{Controller, WatchStreamExt, watcher},
};
use kubewake::{Index, Predicate, WakeStreamExt, became, kind};
use vsphere::{CLUSTER_NAME, Cluster, Machine, VSphereMachine};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    run(kubewake::client().await?).await;
    Ok(())
}

pub(crate) async fn run(client: Client) {
    let machines = watcher(Api::default_namespaced(client.clone()), watcher::Config::default()).default_backoff();
    let by_cluster = Index::spawn(machines, |machine: &Machine| machine.labels().get(CLUSTER_NAME).cloned());

    // A VSphereMachine need not have its Machine's name, so the reference must be followed.
    let to_vsphere_machines = by_cluster
        .lookup(|cluster: &Cluster| cluster.metadata.name.clone())
        .then(kind::<VSphereMachine>().references(|machine: &Machine| machine.spec["infrastructureRef"].clone()));

    // After a move the infrastructure becomes ready later than the unpause, so both moments count.
    let requests = watcher(Api::default_namespaced(client.clone()), watcher::Config::default())
        .default_backoff()
        .changes()
        .when(became(Cluster::is_unpaused).or(became(Cluster::has_infrastructure)))
        .enqueue(to_vsphere_machines);

    let controller = Controller::new(Api::default_namespaced(client.clone()), watcher::Config::default());
    vsphere::run(controller.reconcile_on(requests), client).await;
}
