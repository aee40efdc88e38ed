//! The objects of a cluster named `c`, and waiting for what the controllers make of them.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    managers::pem,
    provider::{GROUP, VERSION},
};
use crate::harness::{ADMIN, Env, eventually, request};

pub fn object(group: &str, kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": "c"}});
    json!({"apiVersion": format!("{group}/v1beta2"), "kind": kind, "metadata": metadata, "spec": spec})
}

fn reference(object: &Value) -> Value {
    let group = object["apiVersion"].as_str().unwrap().split('/').next();
    json!({"apiGroup": group, "kind": object["kind"], "name": object["metadata"]["name"]})
}

fn owned_by(owner: &Value, mut object: Value) -> Value {
    let name = &owner["metadata"]["name"];
    let uid = &owner["metadata"]["uid"];
    let reference =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    object["metadata"]["ownerReferences"] = json!([reference]);
    object
}

async fn secret(env: &Env, name: &str, data: Value) {
    let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": "c"}});
    env.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data})).await;
}

/// Creates the Cluster, with these fields in its spec, its TestCluster and its kubeconfig.
pub async fn cluster(env: &Env, workload: &Env, mut spec: Value) -> Value {
    let mut kubeconfig = workload.server.kubeconfig(ADMIN, workload.server.port(), "default");
    let server = &mut kubeconfig["clusters"][0]["cluster"];
    *server = json!({"server": server["server"], "certificate-authority-data": pem(workload, "crt")});
    secret(env, "c-kubeconfig", json!({"value": BASE64_STANDARD.encode(kubeconfig.to_string())})).await;

    let infrastructure = object(GROUP, "TestCluster", "c", json!({}));
    spec["infrastructureRef"] = reference(&infrastructure);
    env.create(infrastructure).await;
    env.create(object("cluster.x-k8s.io", "Cluster", "c", spec)).await
}

/// Creates a Machine that nothing but its Cluster owns, and its TestMachine, as `clusterctl move` leaves them.
pub async fn machine(env: &Env, name: &str, is_control_plane: bool) -> [Value; 2] {
    let infrastructure = object(GROUP, "TestMachine", name, json!({}));
    let spec = json!({"clusterName": "c", "bootstrap": {"dataSecretName": name}, "infrastructureRef": reference(&infrastructure)});
    let mut machine = object("cluster.x-k8s.io", "Machine", name, spec);
    if is_control_plane {
        machine["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = "".into();
    }
    let machine = env.create(machine).await;
    let infrastructure = env.create(owned_by(&machine, infrastructure)).await;
    [machine, infrastructure]
}

pub fn host_template() -> Value {
    object(GROUP, "TestMachineTemplate", "hosts", json!({"template": {"spec": {}}}))
}

/// Creates a ClusterClass that names only the `host_template`.
pub async fn class(env: &Env) -> Value {
    let hosts = host_template();
    let part = json!({"templateRef": {"apiVersion": hosts["apiVersion"], "kind": hosts["kind"], "name": "hosts"}});
    env.create(object("cluster.x-k8s.io", "ClusterClass", "k", json!({"infrastructure": part, "controlPlane": part})))
        .await
}

/// What the control plane's manager wants to find in a workload cluster.
pub fn kubeadm_config() -> Value {
    let configuration =
        json!({"ClusterConfiguration": "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n"});
    let metadata = json!({"name": "kubeadm-config", "namespace": "kube-system"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": configuration})
}

/// Creates a cluster with kubeadm's control plane and one worker, all but its `host_template`. Gives the Cluster, the
/// control plane and the MachineDeployment.
pub async fn kubeadm_cluster(env: &Env, workload: &Env) -> [Value; 3] {
    // With an external etcd the control plane's manager does not try to reach one.
    for name in ["c-etcd", "c-apiserver-etcd-client"] {
        secret(env, name, json!({"tls.crt": pem(env, "crt"), "tls.key": pem(env, "key")})).await;
    }
    workload.create(kubeadm_config()).await;

    let hosts = host_template();
    let etcd = json!({"endpoints": ["https://127.0.0.1:2379"], "caFile": "/ca", "certFile": "/crt", "keyFile": "/key"});
    let spec = json!({
        "replicas": 1,
        "version": VERSION,
        "machineTemplate": {"spec": {"infrastructureRef": reference(&hosts)}},
        "kubeadmConfigSpec": {"clusterConfiguration": {"etcd": {"external": etcd}}},
    });
    let control_plane = env.create(object("controlplane.cluster.x-k8s.io", "KubeadmControlPlane", "c", spec)).await;
    let spec = json!({"template": {"spec": {"format": "cloud-config"}}});
    let configs = env.create(object("bootstrap.cluster.x-k8s.io", "KubeadmConfigTemplate", "workers", spec)).await;
    let cluster = cluster(env, workload, json!({"controlPlaneRef": reference(&control_plane)})).await;

    let machine = json!({
        "clusterName": "c",
        "version": VERSION,
        "bootstrap": {"configRef": reference(&configs)},
        "infrastructureRef": reference(&hosts),
    });
    let spec = json!({"clusterName": "c", "replicas": 1, "selector": {}, "template": {"spec": machine}});
    [cluster, control_plane, env.create(object("cluster.x-k8s.io", "MachineDeployment", "workers", spec)).await]
}

pub fn has_condition(object: &Value, name: &str, field: &str, value: &str) -> bool {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == name && condition[field] == value)
}

pub async fn until(env: &Env, object: &Value, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, async || {
        let now = env.get(object).await;
        if holds(&now) { Ok(now) } else { Err(now["status"].to_string()) }
    })
    .await
}

pub async fn until_condition(env: &Env, object: &Value, name: &str, status: &str) -> Value {
    let what = format!("{} to have {name}={status}", object["kind"]);
    until(env, object, &what, |now| has_condition(now, name, "status", status)).await
}

/// Waits until there are `count` objects of a kind of Cluster API's core, and each passes `holds`.
pub async fn until_all(env: &Env, plural: &str, count: usize, holds: impl Fn(&Value) -> bool) {
    let path = format!("/apis/cluster.x-k8s.io/v1beta2/namespaces/{}/{plural}", env.namespace);
    eventually(&format!("{count} {plural}"), async || {
        let list = request(&env.client, "GET", &path, &Value::Null).await.unwrap();
        let all = list["items"].as_array().unwrap();
        let statuses = || Value::from_iter(all.iter().map(|object| object["status"].clone())).to_string();
        (all.len() == count && all.iter().all(&holds)).then_some(()).ok_or_else(statuses)
    })
    .await;
}
