//! The move in plain kube-rs: `DynamicObject`s without `managedFields`, reflectors, and a scan of the Machines' store.
//!
//! With `--wait` it watches VSphereMachines too, and prints only those that can go on.

use std::collections::HashMap;

use futures::{
    StreamExt, TryStreamExt,
    stream::{BoxStream, select_all},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt,
        reflector::{ObjectRef, Store, store::Writer},
        watcher::{self, Config, Event, watcher},
    },
};
use kubewake_peers::{CLUSTER_LABEL, ClusterState, Result, TARGET_GROUP, TARGET_KIND, namespace, print_requests};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Cluster,
    Machine,
    Vm,
}

type Events = BoxStream<'static, watcher::Result<(Kind, Event<DynamicObject>)>>;

impl Kind {
    fn resource(self) -> ApiResource {
        let (group, kind) = match self {
            Self::Cluster => ("cluster.x-k8s.io", "Cluster"),
            Self::Machine => ("cluster.x-k8s.io", "Machine"),
            Self::Vm => (TARGET_GROUP, TARGET_KIND),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1beta2", kind))
    }

    fn watch(self, client: &Client, writer: Option<Writer<DynamicObject>>) -> Events {
        let api = match namespace() {
            Some(namespace) => Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &self.resource()),
            None => Api::all_with(client.clone(), &self.resource()),
        };
        let events = watcher(api, Config::default().streaming_lists())
            .default_backoff()
            .modify(|object| object.metadata.managed_fields = None);
        match writer {
            Some(writer) => events.reflect(writer).map_ok(move |event| (self, event)).boxed(),
            None => events.map_ok(move |event| (self, event)).boxed(),
        }
    }
}

struct Caches {
    as_wait: bool,
    /// The watcher gives no old object, so the predicate keeps what it needs, by namespace and name.
    clusters: HashMap<(String, String), ClusterState>,
    machines: Store<DynamicObject>,
    vms: Store<DynamicObject>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = Client::try_default().await?;
    let mut hangups = signal(SignalKind::hangup())?;
    let as_wait = std::env::args().any(|argument| argument == "--wait");
    let [machines, vms] = [Kind::Machine, Kind::Vm].map(|kind| Writer::new(kind.resource()));
    let mut caches = Caches { as_wait, clusters: HashMap::new(), machines: machines.as_reader(), vms: vms.as_reader() };
    let mut events = select_all([Kind::Cluster.watch(&client, None), Kind::Machine.watch(&client, Some(machines))]);
    let mut later = Some(Kind::Vm.watch(&client, Some(vms)));
    events.extend(later.take_if(|_| as_wait));
    let mut unlisted = events.len();
    loop {
        let (kind, event) = tokio::select! {
            Some(event) = events.next() => event?,
            _ = hangups.recv() => {
                events.extend(later.take());
                continue;
            }
        };
        match (kind, event) {
            (_, Event::InitDone) if unlisted == 0 => eprintln!("reloaded"),
            (_, Event::InitDone) => {
                unlisted -= 1;
                if unlisted == 0 {
                    eprintln!("ready");
                    caches.catch_up()?;
                }
            }
            (Kind::Cluster, Event::Apply(cluster) | Event::InitApply(cluster)) => {
                let state = ClusterState {
                    paused: cluster.data["spec"]["paused"] == true,
                    provisioned: cluster.data["status"]["initialization"]["infrastructureProvisioned"] == true,
                };
                if state.wakes(caches.clusters.insert(key(&cluster), state)) && unlisted == 0 {
                    caches.wake_machines(&cluster)?;
                }
            }
            (Kind::Cluster, Event::Delete(cluster)) => drop(caches.clusters.remove(&key(&cluster))),
            (Kind::Machine, Event::Apply(machine)) if as_wait && unlisted == 0 => caches.wake(&machine)?,
            (Kind::Vm, Event::Apply(vm)) if as_wait && unlisted == 0 => {
                let owner = |name| ObjectRef::new_with(name, Kind::Machine.resource()).within(&key(&vm).0);
                let mut machines = vm.owner_references().iter().filter_map(|it| caches.machines.get(&owner(&it.name)));
                machines.try_for_each(|machine| caches.wake(&machine))?;
            }
            _ => {}
        }
    }
}

fn key(object: &DynamicObject) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.name_any())
}

impl Caches {
    fn catch_up(&self) -> Result<()> {
        self.machines.state().iter().try_for_each(|machine| self.wake(machine))
    }

    /// Requests the Machine's VSphereMachine if its Cluster is running.
    fn wake(&self, machine: &DynamicObject) -> Result<()> {
        let cluster = (key(machine).0, machine.labels().get(CLUSTER_LABEL).cloned().unwrap_or_default());
        let is_running = self.clusters.get(&cluster).is_some_and(|state| state.wakes(None));
        print_requests(&cluster.0, is_running.then(|| self.target(machine)).flatten().into_iter())
    }

    fn wake_machines(&self, cluster: &DynamicObject) -> Result<()> {
        if self.as_wait && !self.clusters[&key(cluster)].wakes(None) {
            return Ok(());
        }
        let machines = self.machines.state();
        let names = machines
            .iter()
            .filter(|machine| machine.metadata.namespace == cluster.metadata.namespace)
            .filter(|machine| machine.labels().get(CLUSTER_LABEL) == cluster.metadata.name.as_ref())
            .filter_map(|machine| self.target(machine));
        print_requests(&key(cluster).0, names)
    }

    fn target<'m>(&self, machine: &'m DynamicObject) -> Option<&'m str> {
        let spec = &machine.data["spec"];
        let reference = &spec["infrastructureRef"];
        let is_ours = reference["apiGroup"] == TARGET_GROUP && reference["kind"] == TARGET_KIND;
        let can_go_on = |name: &&str| {
            let vm = self.vms.get(&ObjectRef::new_with(name, Kind::Vm.resource()).within(&key(machine).0));
            let is_provisioned = |vm: &DynamicObject| vm.data["status"]["initialization"]["provisioned"] == true;
            vm.is_some_and(|vm| vm.metadata.deletion_timestamp.is_none() && !is_provisioned(&vm))
                && spec["bootstrap"]["dataSecretName"].is_string()
        };
        reference["name"].as_str().filter(|name| is_ours && (!self.as_wait || can_go_on(name)))
    }
}
