//! A watch-predicate engine for Kubernetes that sends a wake-up whenever it is unsure.
//!
//! It turns watch events into "reconcile this object now": a *predicate* decides which changes matter, and a *mapper*
//! finds who must hear of them. A spare request costs one idle reconcile and a missing one an outage, so whenever
//! kubewake is unsure, it sends the request.
//!
//! In a kube-rs controller, start at [`track`]: a reconciler is woken by what it read, with no watch written. Where
//! a wake-up cannot come from a read, two more ways each give a stream for `Controller::reconcile_on`.
//!
//! - **In Rust**, on your own `watcher` streams: start at [`WakeStreamExt`], then see [`Predicate`] and [`Mapper`].
//! - **From rule files**, which keep only the fields that they read and have unit tests of their own: start at
//!   [`Engine`], and see [`Registry`] for calling Rust from rules.
//!
//! ```
//! use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
//! use kube::{
//!     Api,
//!     runtime::{Controller, WatchStreamExt, watcher},
//! };
//! use kubewake::{Expression, Predicate, WakeStreamExt, changed, kind};
//!
//! # fn example(client: kube::Client) -> Result<(), kubewake::Error> {
//! let moved = changed(|pod: &Pod| pod.spec.as_ref()?.node_name.clone());
//! let requests = watcher(Api::all(client.clone()), watcher::Config::default())
//!     .default_backoff()
//!     .changes()
//!     .when(moved.or(Expression::new("became(deleting())")?))
//!     .enqueue(kind::<ReplicaSet>().owners());
//! let controller = Controller::new(Api::all(client), watcher::Config::default()).reconcile_on(requests);
//! # Ok(())
//! # }
//! ```
//!
//! Depend on it with `default-features = false`. The default feature, `cli`, is the `kubewake` program.

#![warn(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "cli")]
mod conventions;
mod diagnostic;
mod embed;
mod engine;
mod input;
#[cfg(feature = "cli")]
mod inspect;
mod language;
mod model;
mod runtime;
#[cfg(feature = "cli")]
mod sidecar;
#[cfg(test)]
mod tests;
mod verify;

pub use diagnostic::error::{Error, ErrorKind};
pub use embed::typed::{
    WakeStreamExt,
    expression::Expression,
    indexer::Indexer,
    kind::{Kind, kind},
    lookups::Lookups,
    mapper::{BoxMapper, Mapper, index::Index},
    predicate::{BoxPredicate, Predicate, became, ceased, changed, flipped, holds, not},
};
pub use embed::{Engine, builder::EngineBuilder, reader::Reader, registry::Registry, track};
pub use model::{
    change::{Change, Event, Verdict},
    kind::ObjectKey,
    request::{Cause, Request},
};
pub use runtime::cluster::client::client;

/// Compiles the Rust blocks of the manual's page.
#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingPage;
