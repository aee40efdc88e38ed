//! What objects of any kind say of their health and of each other, by the conventions that their authors share.
//!
//! It has no I/O, and knows no kinds but those of Kubernetes itself.

pub(crate) mod health;
pub(crate) mod links;
pub(crate) mod words;
