//! Mappers: chains of steps from the object that changed to the objects that must hear of it.

pub(crate) mod ask;
pub(crate) mod eval;
#[cfg(test)]
mod tests;
pub(crate) mod view;
