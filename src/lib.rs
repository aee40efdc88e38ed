//! A watch-predicate engine for Kubernetes that never loses a wake-up.

// Much of the crate serves the program as well as the library.
#![cfg_attr(not(feature = "cli"), allow(dead_code))]
#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod base;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
#[cfg(feature = "cli")]
mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod engine;
mod explain;
mod expr;
mod mapper;
mod queue;
mod rules;
mod scenario;
mod source;
mod store;
mod typed;
mod value;

pub use base::{
    change::{Change, Event, Verdict},
    error::Error,
    kind::ObjectKey,
    request::{Cause, Request},
};
pub use typed::{
    WakeStreamExt,
    expression::Expression,
    index::Index,
    kind::{Kind, kind},
    lookups::Lookups,
    mapper::Mapper,
    predicate::{Predicate, became, ceased, changed, flipped, holds, not},
};
