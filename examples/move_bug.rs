//! A VSphereMachine controller with the move's bug, for `kubewake hunt` to find: it watches only for a Cluster's unpause.
//!
//! `cargo run --example move_bug` runs it in every namespace. It writes made-up provider IDs, so use a test cluster.

#[allow(dead_code, reason = "it has types that only the other examples use")]
mod vsphere;

use kube::{
    Api, Client, ResourceExt,
    runtime::{Controller, WatchStreamExt, watcher},
};
use kubewake::{Index, WakeStreamExt, became, kind};
use vsphere::{CLUSTER_NAME, Cluster, VSphereMachine};

#[tokio::main]
async fn main() -> Result<(), kubewake::Error> {
    run(kubewake::client().await?).await;
    Ok(())
}

pub(crate) async fn run(client: Client) {
    let machines = watcher(Api::all(client.clone()), watcher::Config::default()).default_backoff();
    let by_cluster = Index::spawn(machines, |machine: &VSphereMachine| machine.labels().get(CLUSTER_NAME).cloned());

    // The reconciler also waits for the Cluster's infrastructure, and nothing here tells it when that is ready.
    let requests = watcher(Api::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .changes()
        .when(became(Cluster::is_unpaused))
        .enqueue(by_cluster.lookup(|cluster: &Cluster| cluster.metadata.name.clone()).then(kind().itself()));

    let controller = Controller::new(Api::all(client.clone()), watcher::Config::default());
    vsphere::run(controller.reconcile_on(requests), client).await;
}
