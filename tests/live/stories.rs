//! The four stories, each to its end, with reconcilers that nothing but kubewake can wake.

use std::{convert::Infallible, sync::Arc};

use futures::{FutureExt, StreamExt, channel::mpsc, future::OptionFuture, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt, applier,
        controller::{Action, Config},
        reflector::{ObjectRef, store::Writer},
        watcher,
    },
};
use kubewake::{Engine, Expression, Index, Kind, WakeStreamExt};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::{Env, PATIENCE, capi, eventually, repository};

#[path = "../../examples/move_rules.rs"]
#[allow(dead_code, clippy::duplicate_mod, reason = "an example is a program of its own")]
mod move_rules;
#[path = "../../examples/move_typed.rs"]
#[allow(dead_code, clippy::duplicate_mod, reason = "an example is a program of its own")]
mod move_typed;

pub const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
pub const FINALIZER: &str = "example.com/cleanup";

type Requests = BoxStream<'static, ObjectRef<DynamicObject>>;

fn resource_of(object: &Value) -> ApiResource {
    let (group, version) = object["apiVersion"].as_str().unwrap().split_once('/').unwrap();
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap()))
}

fn api(env: &Env, like: &Value) -> Api<DynamicObject> {
    Api::default_namespaced_with(env.client.clone(), &resource_of(like))
}

fn events(env: &Env, like: &Value) -> BoxStream<'static, watcher::Result<watcher::Event<DynamicObject>>> {
    watcher(api(env, like), watcher::Config::default()).default_backoff().boxed()
}

/// The object of that kind and name as it is now, or null.
async fn current(env: &Env, like: &Value, name: &Value) -> Value {
    json!(api(env, like).get_opt(name.as_str().unwrap()).await.unwrap())
}

fn owned_by(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}])
}

async fn engine(env: &Env, rules: kubewake::EngineBuilder) -> Engine {
    engine_everywhere(env, rules.namespace(&env.namespace)).await
}

async fn engine_everywhere(env: &Env, rules: kubewake::EngineBuilder) -> Engine {
    // A repeat would be a timer, and could hide a wake-up that never came.
    let engine = rules.repeat_after(std::time::Duration::ZERO).connect(env.client.clone()).await.unwrap();
    tokio::time::timeout(PATIENCE, engine.ready()).await.unwrap();
    engine
}

fn example(story: &str, written: Written) -> kubewake::EngineBuilder {
    let folder = if written == Written::AsWaits { "examples/waits" } else { "examples" };
    Engine::builder().rules_at(repository(&format!("{folder}/{story}.rules.yaml")))
}

fn requests(engine: &Engine, like: &Value) -> Requests {
    engine.requests(Kind::with(resource_of(like))).unwrap()
}

/// A kube-rs controller with no timer, which not even a change of its own objects wakes.
struct Reconciler {
    outcomes: mpsc::UnboundedReceiver<String>,
    last: Vec<String>,
    _tasks: JoinSet<()>,
}

impl Reconciler {
    /// Its objects must exist already. `reconcile` says what it did.
    fn start<F: Future<Output = &'static str> + 'static>(
        env: &Arc<Env>,
        like: &Value,
        requests: Requests,
        reconcile: impl Fn(Arc<Env>, Value) -> F + 'static,
    ) -> Self {
        let writer = Writer::new(resource_of(like));
        let store = writer.as_reader();
        let (sender, outcomes) = mpsc::unbounded();
        let reconcile = move |object: Arc<DynamicObject>, env| {
            let outcome = reconcile(env, json!(*object));
            let sender = sender.clone();
            let report = move |outcome| sender.unbounded_send(format!("{}: {outcome}", object.name_any()));
            outcome.map(report).map(|sent| sent.map(|()| Action::await_change())).boxed_local()
        };
        let queue = requests.map(Ok::<_, Infallible>);
        let runs = applier(reconcile, |_, _, _| Action::await_change(), env.clone(), store, queue, Config::default());
        let mut tasks = JoinSet::new();
        tasks.spawn_local(events(env, like).changes_into(writer).for_each(async |_| ()));
        tasks.spawn_local(runs.for_each(async |_| ()));
        Self { outcomes, last: Vec::new(), _tasks: tasks }
    }

    /// Checks the next outcomes, in any order. A spare request, as of a start, only repeats what was done last.
    async fn does(&mut self, expected: &[&str]) {
        let mut outcomes = Vec::new();
        while outcomes.len() < expected.len() {
            let next = tokio::time::timeout(PATIENCE, self.outcomes.next()).await;
            let outcome = next.unwrap_or_else(|_| panic!("no {expected:?}")).unwrap();
            let is_repeat =
                outcomes.contains(&outcome) || (self.last.contains(&outcome) && !expected.contains(&&*outcome));
            if !is_repeat {
                outcomes.push(outcome);
            }
        }
        self.last = outcomes.clone();
        outcomes.sort();
        assert_eq!(outcomes, expected);
    }
}

/// A paused Cluster as `clusterctl move` leaves it, and its VSphereMachines, which are not named as their Machines are.
pub async fn moved_cluster(env: &Env, name: &str, vms: &[&str]) -> (Value, Vec<Value>) {
    let machines = env.create_all(vms.iter().map(|vm| capi::machine(&format!("machine-of-{vm}"), name, vm))).await;
    let owned = vms.iter().zip(&machines).map(|(vm, machine)| {
        let mut vm = capi::vsphere_machine(vm, name);
        vm["metadata"]["ownerReferences"] = owned_by(machine);
        vm
    });
    let vms = env.create_all(owned).await;
    (env.create(capi::cluster(name, true)).await, vms)
}

async fn provision(env: Arc<Env>, vm: Value) -> &'static str {
    let cluster = &vm["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"];
    let cluster = current(&env, &capi::cluster("", false), cluster).await;
    let status = &cluster["status"];
    if cluster["spec"]["paused"] == true {
        "paused"
    } else if status["infrastructureReady"] != true && status["initialization"]["infrastructureProvisioned"] != true {
        "waits for infrastructure"
    } else {
        env.patch(&vm, json!({"spec": {"providerID": "vsphere://1"}})).await;
        "provisioned"
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Written {
    AsRules,
    AsWaits,
    Typed,
}

async fn move_requests(env: &Env, written: Written, when: &str) -> Requests {
    let vm = capi::vsphere_machine("", "");
    match written {
        Written::AsRules | Written::AsWaits => {
            let rules = std::fs::read_to_string(repository("examples/move.rules.yaml")).unwrap();
            let rules = rules.replace("capi.clusterUnpausedAndInfrastructureReady()", when);
            let engine = engine(env, Engine::builder().rules(rules)).await;
            let requests = requests(&engine, &vm);
            engine.detach();
            requests
        }
        Written::Typed => {
            let cluster_of = |machine: &DynamicObject| machine.labels().get("cluster.x-k8s.io/cluster-name").cloned();
            let reference = |machine: &DynamicObject| machine.data["spec"]["infrastructureRef"].clone();
            let mapper = Index::spawn(events(env, &capi::machine("", "", "")), cluster_of)
                .lookup(|cluster: &DynamicObject| cluster.metadata.name.clone())
                .then(Kind::with(resource_of(&vm)).references(reference));
            events(env, &capi::cluster("", false)).changes().when(Expression::new(when).unwrap()).enqueue(mapper)
        }
    }
}

#[tokio::test(flavor = "local")]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn after_a_move_the_machines_proceed() {
    for written in [Written::AsRules, Written::Typed] {
        let env = Arc::new(Env::shared().await);
        let (cluster, vms) = moved_cluster(&env, "prod", &["vm0", "vm1"]).await;
        let requests = move_requests(&env, written, "capi.clusterUnpausedAndInfrastructureReady()").await;
        let mut reconciler = Reconciler::start(&env, &vms[0], requests, provision);

        env.patch(&cluster, capi::paused(false)).await;
        reconciler.does(&["vm0: waits for infrastructure", "vm1: waits for infrastructure"]).await;
        env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
        reconciler.does(&["vm0: provisioned", "vm1: provisioned"]).await;
        assert_eq!(env.get(&vms[1]).await["spec"]["providerID"], "vsphere://1");
    }
}

#[tokio::test(flavor = "local")]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn as_a_wait_the_move_wakes_each_machine_only_when_it_can_proceed() {
    let env = Arc::new(Env::shared().await);
    let (cluster, vms) = moved_cluster(&env, "prod", &["vm0", "vm1"]).await;
    let engine = engine(&env, example("move", Written::AsWaits)).await;
    let mut reconciler = Reconciler::start(&env, &vms[0], requests(&engine, &vms[0]), provision);

    env.patch(&cluster, capi::paused(false)).await;
    env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
    reconciler.does(&["vm0: provisioned", "vm1: provisioned"]).await;
}

#[tokio::test(flavor = "local")]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn with_only_the_unpause_the_machines_stay_stuck() {
    for written in [Written::AsRules, Written::Typed] {
        let env = Arc::new(Env::shared().await);
        let (cluster, vms) = moved_cluster(&env, "prod", &["vm0"]).await;
        let (other, _) = moved_cluster(&env, "other", &["marker"]).await;
        let requests = move_requests(&env, written, "capi.clusterUnpaused()").await;
        let mut reconciler = Reconciler::start(&env, &vms[0], requests, provision);

        env.patch(&cluster, capi::paused(false)).await;
        reconciler.does(&["vm0: waits for infrastructure"]).await;
        env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
        // Later events of the same watch get through, so the one before was seen and dropped.
        env.patch(&other, capi::paused(false)).await;
        reconciler.does(&["marker: waits for infrastructure"]).await;
        env.patch(&other, capi::paused(true)).await;
        env.patch(&other, capi::paused(false)).await;
        reconciler.does(&["marker: waits for infrastructure"]).await;
        assert_eq!(env.get(&vms[0]).await["spec"]["providerID"], Value::Null);
    }
}

#[tokio::test(flavor = "local")]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn both_example_controllers_finish_a_move() {
    if capi::version() != "v1beta2" {
        return eprintln!("skipped: the examples' types are v1beta2");
    }
    for written in [Written::AsRules, Written::Typed] {
        let env = Env::shared().await;
        let (cluster, vms) = moved_cluster(&env, "prod", &["vm0"]).await;
        let mut controller = JoinSet::new();
        match written {
            Written::AsRules | Written::AsWaits => {
                controller.spawn(move_rules::run(env.client.clone()).map(Result::unwrap))
            }
            Written::Typed => controller.spawn(move_typed::run(env.client.clone())),
        };
        let reaches = async |pointer: &str, expected: &str| {
            let probe = async || {
                let vm = env.get(&vms[0]).await;
                let found = vm.pointer(pointer).and_then(Value::as_str).is_some_and(|text| text.starts_with(expected));
                found.then_some(()).ok_or_else(|| vm.to_string())
            };
            eventually(expected, probe).await;
            // The controller's own write wakes it once more, and that must not do the next step's work.
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        };
        let waiting_for = "/metadata/annotations/example.com~1waiting-for";
        reaches(waiting_for, "unpause").await;
        env.patch(&cluster, capi::paused(false)).await;
        reaches(waiting_for, "infrastructure").await;
        env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
        reaches("/spec/providerID", "vsphere://").await;
    }
}

#[tokio::test(flavor = "local")]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_consumer_of_a_deleted_host_is_marked_at_once_and_after_deprovisioning() {
    host_deletion(Written::AsRules).await;
    host_deletion(Written::AsWaits).await;
}

async fn host_deletion(written: Written) {
    // The wait searches every namespace, so it needs a server of its own.
    let env = Arc::new(Env::private().await);
    let consumer = json!({"apiVersion": INFRASTRUCTURE, "kind": "Metal3Machine", "metadata": {"name": "worker"}});
    let consumer = env.create(consumer).await;
    let reference =
        json!({"apiVersion": INFRASTRUCTURE, "kind": "Metal3Machine", "namespace": env.namespace, "name": "worker"});
    let host = env
        .create(json!({
            "apiVersion": "metal3.io/v1alpha1", "kind": "BareMetalHost",
            "metadata": {"name": "rack1-07", "finalizers": [FINALIZER]},
            "spec": {"online": true, "consumerRef": reference},
        }))
        .await;
    let state = |state: &str| {
        json!({
            "errorCount": 0, "errorMessage": "", "operationalStatus": "OK", "poweredOn": true, "provisioningFailCount": 0,
            "provisioning": {"ID": "1", "state": state},
        })
    };
    env.patch_status(&host, state("provisioned")).await;

    let engine = engine_everywhere(&env, example("host-deletion", written)).await;
    let its_host = host.clone();
    let mut reconciler = Reconciler::start(&env, &consumer, requests(&engine, &consumer), move |env, consumer| {
        let host = its_host.clone();
        async move {
            let host = env.get(&host).await;
            let mark = match host["status"]["provisioning"]["state"].as_str() {
                _ if host["metadata"]["deletionTimestamp"].is_null() => "in use",
                Some("deleting") => "deprovisioned",
                _ => "going away",
            };
            env.patch(&consumer, json!({"metadata": {"annotations": {"host": mark}}})).await;
            mark
        }
    });

    env.delete(&host).await;
    reconciler.does(&["worker: going away"]).await;
    env.patch_status(&host, state("deprovisioning")).await;
    env.patch_status(&host, state("deleting")).await;
    reconciler.does(&["worker: deprovisioned"]).await;
    assert_eq!(env.get(&consumer).await["metadata"]["annotations"]["host"], "deprovisioned");
}

#[tokio::test(flavor = "local")]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_removed_extension_is_deleted() {
    extension_removed(Written::AsRules).await;
    extension_removed(Written::AsWaits).await;
}

async fn extension_removed(written: Written) {
    let env = Arc::new(Env::shared().await);
    let entries =
        |names: &[&str]| Vec::from_iter(names.iter().map(|name| json!({"name": name, "extensionType": "any"})));
    let plane = env
        .create(json!({
            "apiVersion": INFRASTRUCTURE, "kind": "AzureManagedControlPlane", "metadata": {"name": "aks"},
            "spec": {
                "identityRef": {"name": "id"}, "location": "westeurope", "resourceGroupName": "group", "version": "v1.34.0",
                "extensions": entries(&["Azure_ML", "flux"]),
            },
        }))
        .await;
    let extensions = [("azure-ml", "Azure_ML"), ("flux", "flux")].map(|(name, entry)| {
        json!({
            "apiVersion": "kubernetesconfiguration.azure.com/v1api20230501", "kind": "Extension",
            "metadata": {"name": name, "ownerReferences": owned_by(&plane)},
            "spec": {"azureName": entry},
        })
    });
    let extensions = env.create_all(extensions).await;

    // The rule wakes the control plane too, so there are two controllers on one engine.
    let engine = engine(&env, example("extension-removed", written)).await;
    let count = async |env: Arc<Env>, plane| {
        let entries = env.get(&plane).await["spec"]["extensions"].as_array().unwrap().len();
        if entries == 2 { "has both" } else { "has one" }
    };
    let mut planes =
        (written == Written::AsRules).then(|| Reconciler::start(&env, &plane, requests(&engine, &plane), count));
    let prune = async |env: Arc<Env>, extension: Value| {
        let owner = &extension["metadata"]["ownerReferences"][0];
        let plane = current(&env, owner, &owner["name"]).await;
        let mut entries = plane["spec"]["extensions"].as_array().unwrap().iter();
        if entries.any(|entry| entry["name"] == extension["spec"]["azureName"]) {
            return "kept";
        }
        env.delete(&extension).await;
        "deleted"
    };
    let mut pruner = Reconciler::start(&env, &extensions[0], requests(&engine, &extensions[0]), prune);
    if let Some(planes) = &mut planes {
        planes.does(&["aks: has both"]).await;
        // An entry may have been removed while kubewake was down.
        pruner.does(&["azure-ml: kept", "flux: kept"]).await;
    }

    env.patch(&plane, json!({"spec": {"extensions": entries(&["flux", "Azure_ML"])}})).await;
    env.patch(&plane, json!({"spec": {"extensions": entries(&["flux"])}})).await;
    pruner.does(&["azure-ml: deleted"]).await;
    OptionFuture::from(planes.as_mut().map(|planes| planes.does(&["aks: has one"]))).await;
    let left = api(&env, &extensions[0]).list(&Default::default()).await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(ResourceExt::name_any)), ["flux"]);
}

#[tokio::test(flavor = "local")]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_finalizers_are_released_once_the_disks_are_gone() {
    disk_delete(Written::AsRules).await;
    disk_delete(Written::AsWaits).await;
}

async fn disk_delete(written: Written) {
    let env = Arc::new(Env::shared().await);
    let mut machine = capi::machine("worker", "prod", "vm0");
    machine["metadata"]["finalizers"] = json!([FINALIZER]);
    let machine = env.create(machine).await;
    let vm = env
        .create(json!({
            "apiVersion": INFRASTRUCTURE, "kind": "AzureMachine",
            "metadata": {"name": "vm0", "finalizers": [FINALIZER], "ownerReferences": owned_by(&machine)},
            "spec": {"vmSize": "Standard_D2s_v3", "osDisk": {"osType": "Linux"}},
        }))
        .await;
    let disks = |reason: &str, poll: Option<&str>| {
        let operation = |data| json!([{"serviceName": "disks", "type": "DELETE", "name": "vm0_OSDisk", "data": data}]);
        let time = "2026-01-01T00:00:00Z";
        json!({
            "conditions": [{"type": "DisksReady", "status": "False", "reason": reason, "lastTransitionTime": time}],
            "longRunningOperationStates": poll.map(operation),
        })
    };
    env.patch_status(&vm, disks("Deleting", Some("Zmlyc3Q="))).await;
    env.delete(&machine).await;
    env.delete(&vm).await;

    let release = async |env: Arc<Env>, object: Value| {
        let vm = current(&env, &json!({"apiVersion": INFRASTRUCTURE, "kind": "AzureMachine"}), &json!("vm0")).await;
        if !vm.is_null() && vm["status"]["conditions"][0]["reason"] != "Deleted" {
            return "waits for the disks";
        }
        env.patch(&object, json!({"metadata": {"finalizers": null}})).await;
        "released"
    };
    let engine = engine(&env, example("disk-delete", written)).await;
    let mut vms = Reconciler::start(&env, &vm, requests(&engine, &vm), release);
    let mut machines = Reconciler::start(&env, &machine, requests(&engine, &machine), release);
    // At start-up, a rule cannot tell whether an operation has just ended.
    if written == Written::AsRules {
        vms.does(&["vm0: waits for the disks"]).await;
        machines.does(&["worker: waits for the disks"]).await;
    }

    env.patch_status(&vm, disks("Deleting", Some("c2Vjb25k"))).await;
    env.patch_status(&vm, disks("Deleted", None)).await;
    vms.does(&["vm0: released"]).await;
    machines.does(&["worker: released"]).await;
    for object in [&vm, &machine] {
        assert_eq!(current(&env, object, &object["metadata"]["name"]).await, Value::Null);
    }
}
