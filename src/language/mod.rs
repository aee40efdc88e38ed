//! From the text of rule files to checked rules and waits.

pub(crate) mod expr;
pub(crate) mod rules;
pub(crate) mod step;
