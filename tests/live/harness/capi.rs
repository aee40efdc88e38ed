//! Cluster API objects in the version under test, valid under our CRDs and under upstream's.

use serde_json::{Value, json};

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

/// `KUBEWAKE_TEST_API_VERSION`, by default `v1beta2`.
pub fn version() -> &'static str {
    match std::env::var("KUBEWAKE_TEST_API_VERSION").unwrap_or_default().as_str() {
        "" | "v1beta2" => "v1beta2",
        "v1beta1" => "v1beta1",
        other => panic!("KUBEWAKE_TEST_API_VERSION must be v1beta1 or v1beta2, not {other}"),
    }
}

pub fn cluster(name: &str, paused: bool) -> Value {
    let mut spec = json!({"infrastructureRef": reference("VSphereCluster", name)});
    if paused {
        spec["paused"] = true.into();
    }
    json!({
        "apiVersion": format!("cluster.x-k8s.io/{}", version()),
        "kind": "Cluster",
        "metadata": {"name": name},
        "spec": spec,
    })
}

/// A Machine of `cluster` that refers to the VSphereMachine `vm`.
pub fn machine(name: &str, cluster: &str, vm: &str) -> Value {
    json!({
        "apiVersion": format!("cluster.x-k8s.io/{}", version()),
        "kind": "Machine",
        "metadata": {"name": name, "labels": {"cluster.x-k8s.io/cluster-name": cluster}},
        "spec": {
            "clusterName": cluster,
            "bootstrap": {"dataSecretName": name},
            "infrastructureRef": reference("VSphereMachine", vm),
        },
    })
}

pub fn vsphere_machine(name: &str, cluster: &str) -> Value {
    json!({
        "apiVersion": format!("{INFRASTRUCTURE}/{}", version()),
        "kind": "VSphereMachine",
        "metadata": {"name": name, "labels": {"cluster.x-k8s.io/cluster-name": cluster}},
        "spec": {"template": "ubuntu", "network": {"devices": [{"networkName": "lan", "dhcp4": true}]}},
    })
}

pub fn owned(mut object: Value, owner: &Value) -> Value {
    let name = &owner["metadata"]["name"];
    let uid = &owner["metadata"]["uid"];
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]);
    object
}

/// The patch that pauses or unpauses a Cluster. As with `clusterctl move`, an unpause removes the field.
pub fn paused(paused: bool) -> Value {
    json!({"spec": {"paused": paused.then_some(true)}})
}

/// The status of a Cluster or Machine whose infrastructure is, or is not, ready.
pub fn infrastructure_ready(ready: bool) -> Value {
    match version() {
        "v1beta1" => json!({"infrastructureReady": ready}),
        _ => json!({"initialization": {"infrastructureProvisioned": ready}}),
    }
}

fn reference(kind: &str, name: &str) -> Value {
    match version() {
        "v1beta1" => {
            json!({"apiVersion": format!("{INFRASTRUCTURE}/v1beta1"), "kind": kind, "name": name})
        }
        _ => json!({"apiGroup": INFRASTRUCTURE, "kind": kind, "name": name}),
    }
}
