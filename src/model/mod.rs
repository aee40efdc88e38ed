//! Kinds, changes and requests: the words that every other module uses.

pub(crate) mod builtin_kinds;
pub(crate) mod change;
pub(crate) mod cluster;
pub(crate) mod group_kind;
pub(crate) mod id;
pub(crate) mod kind;
pub(crate) mod pattern;
pub(crate) mod request;
pub(crate) mod selector;
pub(crate) mod sequence;
pub(crate) mod shard;
pub(crate) mod value;
