//! An infrastructure provider that follows the contract, and whose machine controller can be given a fault.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::harness::{Env, request};

pub const GROUP: &str = "infrastructure.cluster.x-k8s.io";
pub const VERSION: &str = "v1.34.3";
const CORE: &str = "cluster.x-k8s.io";
const FINALIZER: &str = "infrastructure.cluster.x-k8s.io/test";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Watches {
    /// It watches Clusters and Machines too, and has a `Paused` condition.
    Everything,
    /// The same without that condition, whose change would wake the Machine.
    EverythingButSaysNoPause,
    OwnKind,
    /// Its own kind, and there only changes of `generation`.
    Generation,
}

pub fn crds() -> impl Iterator<Item = Value> {
    let kinds =
        ["TestCluster", "TestControlPlane", "TestMachine"].map(|kind| [kind.to_owned(), format!("{kind}Template")]);
    kinds.into_iter().flatten().map(|kind| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version =
            json!({"name": "v1beta2", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{GROUP}")},
            "spec": {"group": GROUP, "names": {"kind": kind, "plural": plural}, "scope": "Namespaced", "versions": [version]},
        })
    })
}

/// It stops when this is dropped.
pub struct Provider {
    /// The values of kubewake's annotation that each TestMachine has had.
    wakes: Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>,
    _controllers: JoinSet<()>,
}

#[derive(Clone)]
struct Reconciler {
    client: Client,
    /// Where the Nodes go.
    workload: Client,
    namespace: String,
    watches: Watches,
}

impl Provider {
    pub fn start(env: &Env, workload: &Env, watches: Watches) -> Self {
        let own = Reconciler {
            client: env.client.clone(),
            workload: workload.client.clone(),
            namespace: env.namespace.clone(),
            watches,
        };
        let wakes = Arc::<Mutex<BTreeMap<_, BTreeSet<_>>>>::default();
        let mut controllers = JoinSet::new();

        let events = futures::stream::select(own.watch(GROUP, "TestCluster"), own.watch(CORE, "Cluster"));
        controllers.spawn(own.clone().run("testclusters", events.map(|_| None).boxed()));

        let seen = wakes.clone();
        let mut generations = BTreeMap::new();
        let of_own_kind = own.watch(GROUP, "TestMachine").filter_map(move |machine| {
            let metadata = machine.metadata;
            let name = metadata.name.unwrap();
            let wake = metadata.annotations.unwrap_or_default().remove("kubewake/requested-at");
            seen.lock().unwrap().entry(name.clone()).or_default().extend(wake);
            let is_new = generations.insert(name.clone(), metadata.generation) != Some(metadata.generation);
            std::future::ready((is_new || watches != Watches::Generation).then_some(Some(name)))
        });
        let mut events = vec![of_own_kind.boxed()];
        if matches!(watches, Watches::Everything | Watches::EverythingButSaysNoPause) {
            events.extend(["Cluster", "Machine"].map(|kind| own.watch(CORE, kind).map(|_| None).boxed()));
        }
        controllers.spawn(own.run("testmachines", futures::stream::select_all(events).boxed()));
        Self { wakes, _controllers: controllers }
    }

    /// How often kubewake has written to this TestMachine.
    pub fn wakes(&self, name: &str) -> usize {
        self.wakes.lock().unwrap().get(name).map_or(0, BTreeSet::len)
    }
}

impl Reconciler {
    fn watch(&self, group: &str, kind: &str) -> BoxStream<'static, DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1beta2", kind));
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &self.namespace, &resource);
        let objects = watcher(api, watcher::Config::default()).default_backoff().applied_objects();
        objects.filter_map(|object| std::future::ready(object.ok())).boxed()
    }

    fn path(&self, group: &str, plural: &str, name: &Value) -> String {
        format!("/apis/{group}/v1beta2/namespaces/{}/{plural}/{}", self.namespace, name.as_str().unwrap_or_default())
    }

    async fn get(&self, path: &str) -> kube::Result<Value> {
        request(&self.client, "GET", path, &Value::Null).await
    }

    /// Each event names the object to reconcile, or else stands for all of them.
    async fn run(self, plural: &str, events: BoxStream<'static, Option<String>>) {
        let mut batches = events.ready_chunks(1000);
        while let Some(names) = batches.next().await {
            while let Err(error) = self.reconcile_some(plural, &names).await {
                eprintln!("the provider tries again: {error}");
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
        }
    }

    async fn reconcile_some(&self, plural: &str, names: &[Option<String>]) -> kube::Result<()> {
        for object in self.get(&self.path(GROUP, plural, &Value::Null)).await?["items"].as_array().unwrap() {
            if names.iter().any(|name| name.as_ref().is_none_or(|name| object["metadata"]["name"] == *name)) {
                self.reconcile(plural, object).await?;
            }
        }
        Ok(())
    }

    async fn reconcile(&self, plural: &str, object: &Value) -> kube::Result<()> {
        let metadata = &object["metadata"];
        let is_machine = plural == "testmachines";
        let mut owners = metadata["ownerReferences"].as_array().into_iter().flatten();
        let Some(owner) = owners.find(|owner| owner["kind"] == if is_machine { "Machine" } else { "Cluster" }) else {
            return Ok(());
        };
        let machine =
            if is_machine { self.get(&self.path(CORE, "machines", &owner["name"])).await? } else { Value::Null };
        let cluster_name = if is_machine { &machine["spec"]["clusterName"] } else { &owner["name"] };
        let cluster = self.get(&self.path(CORE, "clusters", cluster_name)).await?;
        let path = self.path(GROUP, plural, &metadata["name"]);
        let patch = async |path: &str, patch: Value| request(&self.client, "PATCH", path, &patch).await.map(drop);

        let is_paused = cluster["spec"]["paused"] == true;
        if !is_paused && metadata["deletionTimestamp"].is_string() {
            return patch(&path, json!({"metadata": {"finalizers": null}})).await;
        }
        let was_provisioned = object["status"]["initialization"]["provisioned"] == true;
        let reason = if was_provisioned {
            "Ready"
        } else if is_machine && cluster["status"]["initialization"]["infrastructureProvisioned"] != true {
            "WaitingForClusterInfrastructureReady"
        } else if is_machine && machine["spec"]["bootstrap"]["dataSecretName"].is_null() {
            "WaitingForBootstrapData"
        } else if is_paused {
            "Paused"
        } else {
            "Ready"
        };
        if reason == "Ready" && !was_provisioned {
            let spec = if is_machine {
                json!({"providerID": self.start_node(&machine).await?})
            } else {
                json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 6443}})
            };
            patch(&path, json!({"metadata": {"finalizers": [FINALIZER]}, "spec": spec})).await?;
        }
        let mut conditions = vec![condition("Ready", reason == "Ready", reason)];
        if self.watches == Watches::Everything {
            conditions.push(condition("Paused", is_paused, if is_paused { "Paused" } else { "NotPaused" }));
        }
        let status = json!({"initialization": {"provisioned": reason == "Ready"}, "conditions": conditions});
        if object["status"] == status {
            Ok(())
        } else {
            patch(&format!("{path}/status"), json!({"status": status})).await
        }
    }

    /// Does what kubeadm and the kubelet would, and gives the provider's ID of the host.
    async fn start_node(&self, machine: &Value) -> kube::Result<String> {
        let name = machine["metadata"]["name"].as_str().unwrap();
        let id = format!("test://{}/{name}", self.namespace);
        let is_control_plane = machine["metadata"]["labels"].get("cluster.x-k8s.io/control-plane-name").is_some();
        if is_control_plane {
            // Otherwise the control plane's manager would ask the API server's Pod for its certificate.
            let config = &machine["spec"]["bootstrap"]["configRef"]["name"];
            let expiry = json!({"machine.cluster.x-k8s.io/certificates-expiry": "2099-01-01T00:00:00Z"});
            let path = self.path("bootstrap.cluster.x-k8s.io", "kubeadmconfigs", config);
            request(&self.client, "PATCH", &path, &json!({"metadata": {"annotations": expiry}})).await?;
        }
        add_node(&self.workload, name, &id, is_control_plane).await?;
        Ok(id)
    }
}

/// A ready Node, with the Pods of the control plane if it is one of that.
pub async fn add_node(workload: &Client, name: &str, provider_id: &str, is_control_plane: bool) -> kube::Result<()> {
    let mut node = json!({"metadata": {"name": name}, "spec": {"providerID": provider_id}});
    if is_control_plane {
        let role = "node-role.kubernetes.io/control-plane";
        node["metadata"]["labels"] = json!({role: ""});
        node["spec"]["taints"] = json!([{"key": role, "effect": "NoSchedule"}]);
        for component in ["apiserver", "controller-manager", "scheduler"] {
            let spec = json!({"nodeName": name, "containers": [{"name": "c", "image": "none"}]});
            let labels = json!({"tier": "control-plane", "component": format!("kube-{component}")});
            // A drain leaves a static Pod alone.
            let annotations = json!({"kubernetes.io/config.mirror": "1"});
            let metadata =
                json!({"name": format!("kube-{component}-{name}"), "labels": labels, "annotations": annotations});
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            put(workload, "/api/v1/namespaces/kube-system/pods", json!({"metadata": metadata, "spec": spec}), status)
                .await?;
        }
    }
    let conditions = [("Ready", true), ("MemoryPressure", false), ("DiskPressure", false), ("PIDPressure", false)];
    let conditions = conditions.map(|(name, is_true)| condition(name, is_true, "Kubelet"));
    put(workload, "/api/v1/nodes", node, json!({"conditions": conditions, "nodeInfo": {"kubeletVersion": VERSION}}))
        .await
}

async fn put(client: &Client, collection: &str, object: Value, status: Value) -> kube::Result<()> {
    match request(client, "POST", collection, &object).await {
        Err(kube::Error::Api(status)) if status.code == 409 => {}
        created => drop(created?),
    }
    let path = format!("{collection}/{}/status", object["metadata"]["name"].as_str().unwrap());
    request(client, "PATCH", &path, &json!({"status": status})).await.map(drop)
}

fn condition(name: &str, is_true: bool, reason: &str) -> Value {
    let status = if is_true { "True" } else { "False" };
    json!({"type": name, "status": status, "reason": reason, "lastTransitionTime": "2026-01-01T00:00:00Z"})
}
