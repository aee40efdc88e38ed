//! Objects of real size, made from those in the recording of a move.

use serde_json::{Value, json};

pub const RULES: &str = include_str!("../../examples/move.rules.yaml");
const RECORDING: &str = include_str!("../../fixtures/recordings/move-target.v1beta2.jsonl");

/// The recording's events of one kind, as they were recorded.
pub fn events_of(kind: &str) -> Vec<&'static str> {
    let is_of_kind = |line: &&str| serde_json::from_str::<Value>(line).unwrap()["object"]["kind"] == kind;
    RECORDING.lines().filter(is_of_kind).collect()
}

/// JSON text with a hole wherever the object had `@`, so that making a million copies takes no time.
struct Template(Vec<String>);

impl Template {
    fn new(kind: &str, patch: &Value) -> Self {
        let mut object = serde_json::from_str::<Value>(events_of(kind).last().unwrap()).unwrap()["object"].take();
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
            "spec": {"infrastructureRef": {"name": name}},
        });
        Self { paused: cluster(Some(true)), running: cluster(None), machine: Template::new("Machine", &machine) }
    }

    /// A Cluster whose infrastructure is ready.
    pub fn cluster(&self, number: usize, paused: bool, version: usize) -> String {
        if paused { &self.paused } else { &self.running }.fill(&[number, version])
    }

    pub fn machine(&self, cluster: usize, number: usize, version: usize) -> String {
        self.machine.fill(&[cluster, number, version])
    }
}
