//! Files of events and objects, read and written.

mod bundle;
mod demand;
pub(crate) mod digests;
pub(crate) mod incomplete;
mod merge;
pub(crate) mod objects;
pub(crate) mod player;
pub(crate) mod read;
mod reads;
pub(crate) mod redact;
pub(crate) mod write;
mod yaml_stream;
