//! JSON as it arrives, from a server or from a file. It does no I/O.

pub(crate) mod buffer;
pub(crate) mod decoder;
