//! Looking at rules without running them in a cluster.

#[cfg(feature = "cli")]
pub(crate) mod check;
pub(crate) mod explain;
pub(crate) mod recording;
pub(crate) mod ruletest;
