//! What the engine gives back.

use std::sync::Arc;

use super::{mapper::eval::StepTrace, status::WaitStatus};
use crate::{
    language::rules::RuleOrWait,
    model::{
        change::{Change, Verdict},
        kind::ObjectKey,
        request::{Cause, Request},
        value::Value,
    },
};

/// The runtime empties this after each call.
#[derive(Debug, Default)]
pub(crate) struct Output {
    pub requests: Vec<Request>,
    /// Rules for which every object of the target kinds must be requested, from a fresh list.
    pub resyncs: Vec<RuleOrWait>,
    /// Filled only if it is `Some`.
    pub traces: Option<Vec<Trace>>,
}

/// A part of the reason why a request was sent, or was not.
#[derive(Clone, Debug)]
pub(crate) struct Trace {
    pub rule: RuleOrWait,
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
    /// What a waiter waits for has changed. It was requested if its wait holds.
    Judged(Box<WaitStatus>),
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
    /// Requests of a wait that rest on a need which is unknown.
    pub unknown: u64,
    /// Firings that are waiting or open now, or waiters that are held back for a list.
    pub pending: usize,
}
