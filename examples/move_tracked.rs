//! A VSphereMachine controller that survives `clusterctl move`, and declares no watch.
//!
//! `cargo run --example move_tracked` runs it in every namespace. It writes made-up provider IDs, so use a test cluster.

#[path = "vsphere/partial.rs"]
mod partial;

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{controller::Action, watcher},
};
use kubewake::track::{Controller, Reader};
use partial::{Cluster, Machine, VSphereMachine};
use serde_json::json;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Read(#[from] kubewake::Error),
    #[error(transparent)]
    Write(#[from] kube::Error),
}

#[tokio::main]
async fn main() -> Result<(), kubewake::Error> {
    run(Api::all(kubewake::client().await?)).await;
    Ok(())
}

pub(crate) async fn run(machines: Api<VSphereMachine>) {
    Controller::new(machines, watcher::Config::default())
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(30)), Arc::new(()))
        .for_each(|outcome| async move {
            match outcome {
                Ok((machine, _)) => println!("reconciled {machine}"),
                Err(error) => eprintln!("{error}"),
            }
        })
        .await;
}

async fn reconcile(vm: Arc<VSphereMachine>, reader: Reader, _: Arc<()>) -> Result<Action, Error> {
    let namespace = &vm.namespace().unwrap_or_default();
    let wait = Ok(Action::await_change());
    let Some(owner) = vm.machine_name().filter(|_| vm.has_work() && vm.spec.provider_id.is_none()) else { return wait };

    // Each read is a watch, and each closure its predicate: only a change of the answer wakes this machine.
    let cluster = reader.namespaced(namespace).read(owner, Machine::cluster_once_bootstrapped).await?;
    let Some(cluster) = cluster.flatten() else { return wait };
    if reader.namespaced(namespace).read(&cluster, Cluster::lets_machines_start).await? != Some(true) {
        return wait;
    }

    // Ordinary kube code is tracked too.
    let patch = json!({"spec": {"providerID": format!("vsphere://{}", vm.uid().unwrap_or_default())}});
    let machines = Api::<VSphereMachine>::namespaced(reader.client(), namespace);
    machines.patch(&vm.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    wait
}
