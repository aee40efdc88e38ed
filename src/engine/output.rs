//! What the engine gives back.

use std::sync::Arc;

use crate::{
    mapper::eval::StepTrace,
    model::{
        change::{Change, Verdict},
        kind::ObjectKey,
        request::{Cause, Request},
    },
    value::Value,
};

/// The driver empties this after each call.
#[derive(Debug, Default)]
pub(crate) struct Output {
    pub requests: Vec<Request>,
    /// Rules whose pending firings have collapsed. The driver must list their target kinds and request every object.
    pub resyncs: Vec<usize>,
    /// A Rust mapper has failed. The driver must call `retry` until none has.
    pub retry_wanted: bool,
    /// Filled only if it is `Some`.
    pub traces: Option<Vec<Trace>>,
}

/// A part of the reason why a request was sent, or was not.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub rule: usize,
    pub cause: Arc<Cause>,
    pub stage: Stage,
}

#[derive(Clone, Debug)]
pub(crate) enum Stage {
    Evaluated {
        change: Change<Value>,
        verdict: Verdict,
        failure: Option<String>,
    },
    /// Whom the mapper would have given, had `when` passed.
    Withheld {
        targets: Vec<ObjectKey>,
    },
    /// One entry for each step, by its number. A firing is mapped again for a late match and for a retry.
    Mapped {
        steps: Vec<StepTrace>,
        targets: Vec<ObjectKey>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RuleStats {
    pub fired: u64,
    /// Expressions and steps that failed.
    pub failures: u64,
    pub requests: u64,
    /// Firings that mapped to nobody.
    pub empty: u64,
    pub collapses: u64,
    /// Firings that are waiting or open now.
    pub pending: usize,
}
