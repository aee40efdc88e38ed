//! Files of events and objects, read and written.

mod bundle;
mod demand;
mod merge;
pub(crate) mod objects;
pub(crate) mod player;
pub(crate) mod read;
pub(crate) mod write;
mod yaml_stream;
