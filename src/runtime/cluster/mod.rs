//! Talking to an API server.

pub(crate) mod client;
mod credentials;
pub(crate) mod discovery;
pub(crate) mod error;
pub(crate) mod kubeconfig;
pub(crate) mod permissions;
pub(crate) mod query;
pub(crate) mod remote;
pub(crate) mod response;
pub(crate) mod retry;
pub(crate) mod served;
pub(crate) mod stream;
#[cfg(feature = "cli")]
pub(crate) mod wake;
pub(crate) mod watcher;
