//! Errors, and other text that people read.

pub(crate) mod error;
pub(crate) mod text;
