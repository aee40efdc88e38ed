//! Files of events and objects, read and written.

mod bundle;
#[cfg(feature = "cli")]
mod demand;
#[cfg(feature = "cli")]
pub(crate) mod digests;
pub(crate) mod incomplete;
#[cfg(feature = "cli")]
mod merge;
pub(crate) mod objects;
#[cfg(feature = "cli")]
pub(crate) mod player;
pub(crate) mod read;
#[cfg(feature = "cli")]
mod reads;
#[cfg(feature = "cli")]
pub(crate) mod redact;
#[cfg(feature = "cli")]
pub(crate) mod write;
mod yaml_stream;
