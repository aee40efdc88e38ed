//! What a rule or a wait is lent of the engine.

use std::sync::Arc;

use super::{
    output::{Output, RuleStats, Stage, Trace},
    plan::Planned,
    subscriptions::{RuleStores, Subscriptions},
    watches::Watches,
};
use crate::{
    diagnostic::text::printable,
    model::{
        change::Change,
        id::WatchId,
        kind::ObjectKey,
        request::{Cause, Request},
        sequence::Sequence,
        value::decode::Object,
    },
};

/// How a change came to be known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Watch,
    /// The first list of its kind, in time to count as start-up.
    StartUp,
    /// Any other list, which may be followed by more of the same.
    List,
}

/// `T` is `Rule` or `Wait`.
pub(super) struct Context<'a, T> {
    pub declared: &'a Arc<T>,
    pub planned: &'a Planned,
    pub own: &'a mut Subscriptions,
    pub stats: &'a mut RuleStats,
    pub watches: &'a mut Watches,
    pub pending_cap: usize,
    pub out: &'a mut Output,
}

impl<T> Context<'_, T> {
    pub fn stores(&mut self) -> RuleStores<'_> {
        RuleStores { own: self.own, watches: self.watches }
    }

    pub fn cause(&self, watch: WatchId, change: &Change<Object>) -> Cause {
        let object = change.object();
        let watch = &self.watches[watch];
        Cause {
            catch_up: change.is_catch_up(),
            order: Sequence::now().0,
            cluster: watch.spec.cluster.clone(),
            ..Cause::new(&self.planned.rule.name, change.event(), watch.key_of(object), object.resource_version.clone())
        }
    }

    pub fn send(&mut self, target: ObjectKey, cause: Arc<Cause>) {
        // Every shard sees what has no namespace, so then the target decides which of them sends.
        let is_seen_by_all = cause.object.namespace.is_empty() || self.planned.rule.as_wait().is_some();
        if !is_seen_by_all || self.own.plan.options.shard.is_none_or(|shard| shard.owns(&target.namespace)) {
            tracing::debug!(rule = %cause.rule, %target, catch_up = cause.catch_up, "requested");
            self.stats.requests += 1;
            self.out.requests.push(Request { target, cause });
        } else {
            tracing::debug!(rule = %cause.rule, %target, "not requested, since it belongs to another shard");
        }
    }

    /// Logs the 1st, 2nd, 4th, 8th... failure, since a faulty rule fails on every event.
    pub fn count_failure(&mut self, object: &impl std::fmt::Display, failure: &impl ToString) {
        self.stats.failures += 1;
        if self.stats.failures.is_power_of_two() {
            let rule = &self.planned.rule.name;
            let failures = self.stats.failures;
            tracing::warn!(%rule, %object, failures, "{}", printable(&failure.to_string()));
        }
    }

    pub fn trace(&mut self, cause: &Arc<Cause>, stage: impl FnOnce() -> Stage) {
        if let Some(traces) = &mut self.out.traces {
            traces.push(Trace { rule: self.planned.rule.clone(), cause: cause.clone(), stage: stage() });
        }
    }
}
