//! Requests on their way to those who consume them.

pub(crate) mod dispatcher;
pub(crate) mod queue;
pub(crate) mod replay_buffer;
