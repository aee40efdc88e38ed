//! Looking at a cluster, or at a dump of one.

pub(crate) mod doctor;
pub(crate) mod hunt;
