//! Reading what users write: files, YAML and the values of flags.

#[cfg(feature = "cli")]
pub(crate) mod arguments;
pub(crate) mod files;
pub(crate) mod stack;
pub(crate) mod yaml;
