//! Tests that cross the layers, and what all property tests share.

mod readers;
pub(crate) mod seeded;
#[cfg(feature = "cli")]
mod simulation;
