//! Requests on their way to those who consume them.

pub(crate) mod backlog;
pub(crate) mod dispatcher;
pub(crate) mod queue;
