//! Files of events and objects, read and written.

pub(crate) mod read;
pub(crate) mod write;
