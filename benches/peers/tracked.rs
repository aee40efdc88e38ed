//! The move's reconciler as a tracked controller, with partial structs and closures. It prints the machines that can go on.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    runtime::{
        controller::{Action, Config},
        watcher,
    },
};
use kubewake::track::{Controller, Reader};

#[path = "../../examples/vsphere/partial.rs"]
#[allow(dead_code, reason = "the example reads a little more")]
mod partial;

use partial::{Cluster, Machine, VSphereMachine};

struct Context {
    ready: Once,
    hasher: RandomState,
    /// A machine that is reconciled twice and still waits was woken for nothing.
    waiting: Mutex<HashSet<u64>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::try_default().await?;
    let api = match std::env::args().skip_while(|argument| argument != "--namespace").nth(1) {
        Some(namespace) => Api::namespaced(client, &namespace),
        None => Api::all(client),
    };
    let context = Context { ready: Once::new(), hasher: RandomState::new(), waiting: Mutex::default() };
    let mut results = Controller::new(api, watcher::Config::default())
        .with_config(Config::default().concurrency(10))
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(context))
        .boxed();
    while let Some(result) = results.next().await {
        result?;
    }
    Ok(())
}

async fn reconcile(vm: Arc<VSphereMachine>, reader: Reader, context: Arc<Context>) -> Result<Action, kubewake::Error> {
    let can_go_on = can_go_on(&vm, &reader).await?;
    context.ready.call_once(|| eprintln!("ready"));
    let is_spare =
        || context.waiting.lock().is_ok_and(|mut all| !all.insert(context.hasher.hash_one(&vm.metadata.uid)));
    // The driver fails on a request that it does not expect.
    if can_go_on || is_spare() {
        let namespace = vm.namespace().unwrap_or_default();
        let name = vm.name_any();
        println!(
            r#"{{"target":{{"group":"infrastructure.cluster.x-k8s.io","kind":"VSphereMachine","namespace":"{namespace}","name":"{name}"}}}}"#
        );
    }
    Ok(Action::await_change())
}

async fn can_go_on(vm: &VSphereMachine, reader: &Reader) -> Result<bool, kubewake::Error> {
    let namespace = &vm.namespace().unwrap_or_default();
    let Some(owner) = vm.machine_name().filter(|_| vm.has_work()) else { return Ok(false) };
    let Some(Some(cluster)) = reader.namespaced(namespace).read(owner, Machine::cluster_once_bootstrapped).await?
    else {
        return Ok(false);
    };
    Ok(reader.namespaced(namespace).read(&cluster, Cluster::lets_machines_start).await? == Some(true))
}
