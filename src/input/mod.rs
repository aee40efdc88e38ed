//! Reading what users write: files, YAML and the values of flags.

pub(crate) mod archive;
#[cfg(feature = "cli")]
pub(crate) mod arguments;
pub(crate) mod block_yaml;
pub(crate) mod files;
pub(crate) mod manifest;
mod scalar;
pub(crate) mod stack;
pub(crate) mod yaml;
