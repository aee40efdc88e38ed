//! The words that every other module uses.

pub(crate) mod builtin_kinds;
pub(crate) mod change;
pub(crate) mod error;
pub(crate) mod kind;
pub(crate) mod request;
pub(crate) mod selector;
pub(crate) mod stack;
pub(crate) mod text;
pub(crate) mod yaml;
