//! What the two Rust peers share: the move rule's predicate and the form of a request.

use std::io::{BufWriter, Write};

/// A peer just reports an error and ends.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The label by which a Machine names its Cluster.
pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// The API group of the objects to wake.
pub const TARGET_GROUP: &str = "infrastructure.cluster.x-k8s.io";
/// The kind of the objects to wake.
pub const TARGET_KIND: &str = "VSphereMachine";

/// All that the predicate reads of a Cluster.
#[derive(Clone, Copy)]
pub struct ClusterState {
    pub paused: bool,
    pub provisioned: bool,
}

impl ClusterState {
    /// Unpaused and provisioned on create; either transition on update.
    pub fn wakes(self, old: Option<Self>) -> bool {
        match old {
            None => !self.paused && self.provisioned,
            Some(old) => (old.paused && !self.paused) || (!old.provisioned && self.provisioned),
        }
    }
}

/// Prints one request a line, in one write. Kubernetes names need no escaping.
pub fn print_requests(namespace: &str, names: impl Iterator<Item = impl AsRef<str>>) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    for name in names {
        let name = name.as_ref();
        writeln!(
            out,
            r#"{{"target":{{"group":"{TARGET_GROUP}","kind":"{TARGET_KIND}","namespace":"{namespace}","name":"{name}"}}}}"#
        )?;
    }
    Ok(out.flush()?)
}

/// The value of `--namespace`.
pub fn namespace() -> Option<String> {
    std::env::args().skip_while(|argument| argument != "--namespace").nth(1)
}
