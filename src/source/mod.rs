//! Where events come from: recordings, and a cluster.

pub(crate) mod answer;
pub(crate) mod discovery;
pub(crate) mod documents;
pub(crate) mod driver;
pub(crate) mod pieces;
pub(crate) mod problem;
pub(crate) mod query;
pub(crate) mod recorder;
pub(crate) mod recording;
pub(crate) mod reflect;
