//! The expression language: a subset of CEL in which a missing field is absent, with functions over changes.
//!
//! Text becomes [`syntax`], which [`lower`] turns into [`node`]s with every named predicate unfolded.

pub(crate) mod clock;
pub(crate) mod definitions;
#[cfg(feature = "cli")]
pub(crate) mod described;
pub(crate) mod eval;
pub(crate) mod functions;
pub(crate) mod join;
pub(crate) mod lower;
pub(crate) mod node;
mod pattern;
mod print;
pub(crate) mod reads;
pub(crate) mod syntax;
#[cfg(test)]
mod tests;
mod types;
