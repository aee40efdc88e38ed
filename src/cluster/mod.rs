//! Talking to an API server.

pub(crate) mod discovery;
pub(crate) mod error;
pub(crate) mod query;
pub(crate) mod response;
pub(crate) mod watcher;
