//! The move's reconciler in a kube-rs `Controller` with plain watches: `DynamicObject`s without `managedFields`, one
//! reflector for each kind, and no predicate. It prints the machines that can go on.

use std::{convert::Infallible, sync::Arc};

use futures::{Stream, StreamExt};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{ObjectRef, Store, store::Writer},
        watcher::{self, Event, watcher},
    },
};
use kubewake_peers::{CLUSTER_LABEL, Result, TARGET_GROUP, TARGET_KIND, namespace, print_requests};

struct Cache {
    resource: ApiResource,
    store: Store<DynamicObject>,
}

impl Cache {
    fn get(&self, namespace: &str, name: &str) -> Option<Arc<DynamicObject>> {
        self.store.get(&ObjectRef::new_with(name, self.resource.clone()).within(namespace))
    }
}

struct Caches {
    clusters: Cache,
    machines: Cache,
}

fn watch(
    client: &Client,
    group: &str,
    kind: &str,
) -> (Cache, impl Stream<Item = watcher::Result<Event<DynamicObject>>> + use<>) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1beta2", kind));
    let api = match namespace() {
        Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let writer = Writer::new(resource.clone());
    let store = writer.as_reader();
    let events = watcher(api, watcher::Config::default().streaming_lists())
        .default_backoff()
        .modify(|object| object.metadata.managed_fields = None)
        .reflect(writer);
    (Cache { resource, store }, events)
}

/// A machine gets a request of its own at the start, and the driver takes a second one for a fault.
fn after_the_list(
    events: impl Stream<Item = watcher::Result<Event<DynamicObject>>>,
) -> impl Stream<Item = watcher::Result<DynamicObject>> {
    events.filter(|event| std::future::ready(!matches!(event, Ok(Event::InitApply(_))))).touched_objects()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = Client::try_default().await?;
    let (clusters, cluster_events) = watch(&client, "cluster.x-k8s.io", "Cluster");
    let (machines, machine_events) = watch(&client, "cluster.x-k8s.io", "Machine");
    let (Cache { resource, store }, vm_events) = watch(&client, TARGET_GROUP, TARGET_KIND);
    let stores = [clusters.store.clone(), machines.store.clone(), store.clone()];
    tokio::spawn(async move {
        for store in stores {
            drop(store.wait_until_ready().await);
        }
        eprintln!("ready");
    });

    let vms = store.clone();
    let vm_resource = resource.clone();
    let of_cluster = move |cluster: DynamicObject| {
        let is_its = |vm: &&Arc<DynamicObject>| {
            vm.metadata.namespace == cluster.metadata.namespace
                && vm.labels().get(CLUSTER_LABEL) == cluster.metadata.name.as_ref()
        };
        vms.state()
            .iter()
            .filter(is_its)
            .map(|vm| ObjectRef::from_obj_with(&**vm, vm_resource.clone()))
            .collect::<Vec<_>>()
    };
    let vm_resource = resource.clone();
    let of_machine = move |machine: DynamicObject| {
        let name = machine.data["spec"]["infrastructureRef"]["name"].as_str()?;
        Some(ObjectRef::new_with(name, vm_resource.clone()).within(&machine.namespace()?))
    };
    Controller::for_stream_with(vm_events.applied_objects(), store, resource)
        .watches_stream_with(after_the_list(cluster_events), of_cluster, clusters.resource.clone())
        .watches_stream_with(after_the_list(machine_events), of_machine, machines.resource.clone())
        .with_config(controller::Config::default().concurrency(10))
        .run(reconcile, |_, _, _| Action::await_change(), Arc::new(Caches { clusters, machines }))
        .for_each(|_| async {})
        .await;
    Ok(())
}

async fn reconcile(vm: Arc<DynamicObject>, caches: Arc<Caches>) -> std::result::Result<Action, Infallible> {
    for cache in [&caches.clusters, &caches.machines] {
        drop(cache.store.wait_until_ready().await);
    }
    let namespace = vm.namespace().unwrap_or_default();
    let can_go_on = || {
        let has_work =
            vm.metadata.deletion_timestamp.is_none() && vm.data["status"]["initialization"]["provisioned"] != true;
        let owner = vm.owner_references().iter().find(|owner| has_work && owner.kind == "Machine")?;
        let machine = caches.machines.get(&namespace, &owner.name)?;
        machine.data["spec"]["bootstrap"]["dataSecretName"].as_str()?;
        let cluster = caches.clusters.get(&namespace, machine.data["spec"]["clusterName"].as_str()?)?;
        Some(
            cluster.data["spec"]["paused"] != true
                && cluster.data["status"]["initialization"]["infrastructureProvisioned"] == true,
        )
    };
    if can_go_on() == Some(true) {
        drop(print_requests(&namespace, [vm.name_any()].into_iter()));
    }
    Ok(Action::await_change())
}
