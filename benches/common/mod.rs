//! Objects of real size, made from those in the recording of a move.

use serde_json::{Value, json};

pub const RULES: &str = include_str!("../../examples/move.rules.yaml");
const RECORDING: &str = include_str!("../../fixtures/recordings/move-target.v1beta2.jsonl");
const WITH_ALL_KINDS: &[u8] = include_bytes!("../../fixtures/dumps/move-target.v1beta2.jsonl.gz");

/// The recording's events of one kind, as they were recorded.
#[allow(dead_code, reason = "not every benchmark needs it")]
pub fn events_of(kind: &str) -> Vec<&'static str> {
    RECORDING.lines().filter(|event| object_of(event)["kind"] == kind).collect()
}

fn object_of(event: &str) -> Value {
    serde_json::from_str::<Value>(event).unwrap()["object"].take()
}

/// JSON text with a hole wherever the object had `@`, so that making a million copies takes no time.
struct Template(Vec<String>);

impl Template {
    fn new(kind: &str, patch: &Value) -> Self {
        // The first has `managedFields`, and only the second has the provider's kinds.
        let others = std::io::read_to_string(flate2::read::GzDecoder::new(WITH_ALL_KINDS)).unwrap();
        let mut objects = RECORDING.lines().rev().chain(others.lines().rev()).map(object_of);
        let mut object = objects.find(|object| object["kind"] == kind).unwrap();
        json_patch::merge(&mut object, patch);
        Self(object.to_string().split('@').map(str::to_owned).collect())
    }

    /// A hole is followed by a digit, which says what goes in it.
    fn fill(&self, values: &[usize]) -> String {
        let mut text = String::with_capacity(8192) + &self.0[0];
        for part in &self.0[1..] {
            text += &values[usize::from(part.as_bytes()[0] - b'0')].to_string();
            text += &part[1..];
        }
        text
    }
}

pub struct Fleet {
    paused: Template,
    running: Template,
    machine: Template,
    vms: [Template; 2],
}

impl Fleet {
    pub fn new() -> Self {
        let cluster = |paused: Option<bool>| {
            let metadata = json!({"name": "cluster-@0", "uid": "2b133f62-39ab-4597-b677-@0", "resourceVersion": "@1"});
            Template::new("Cluster", &json!({"metadata": metadata, "spec": {"paused": paused}}))
        };
        let name = "cluster-@0-md-0-t9skq-@1";
        let machine = json!({
            "metadata": {"name": name, "uid": "6c0d41aa-11fe-4c0e-9d3b-@1", "resourceVersion": "@2",
                         "labels": {"cluster.x-k8s.io/cluster-name": "cluster-@0"}},
            "spec": {"clusterName": "cluster-@0", "infrastructureRef": {"name": name}},
        });
        let vm = |provisioned: bool| {
            let owner =
                json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": name, "controller": true});
            let metadata = json!({"name": name, "uid": "91b0c2de-5a3f-4e61-8c17-@1", "resourceVersion": "1@1", "ownerReferences": [owner]});
            let status = json!({"ready": null, "initialization": {"provisioned": provisioned}});
            Template::new("VSphereMachine", &json!({"metadata": metadata, "status": status}))
        };
        Self {
            paused: cluster(Some(true)),
            running: cluster(None),
            machine: Template::new("Machine", &machine),
            vms: [false, true].map(vm),
        }
    }

    /// A Cluster whose infrastructure is ready.
    pub fn cluster(&self, number: usize, paused: bool, version: usize) -> String {
        if paused { &self.paused } else { &self.running }.fill(&[number, version])
    }

    #[allow(dead_code, reason = "not every benchmark needs it")]
    pub fn vsphere_machine(&self, cluster: usize, number: usize, provisioned: bool) -> String {
        self.vms[usize::from(provisioned)].fill(&[cluster, number])
    }

    pub fn machine(&self, cluster: usize, number: usize, version: usize) -> String {
        self.machine.fill(&[cluster, number, version])
    }
}
