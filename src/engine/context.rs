//! What a rule or a wait is lent of the engine.

use std::sync::Arc;

use super::{
    mapper::view::WatchId,
    output::{Output, RuleStats, Stage, Trace},
    plan::PlannedRule,
    subscriptions::{RuleStores, Subscriptions},
    watches::Watches,
};
use crate::{
    diagnostic::text::printable,
    model::{
        change::Change,
        kind::ObjectKey,
        request::{Cause, Request},
        sequence::Sequence,
        value::decode::Object,
    },
};

pub(super) struct Context<'a> {
    pub planned: &'a PlannedRule,
    pub own: &'a mut Subscriptions,
    pub stats: &'a mut RuleStats,
    pub watches: &'a mut Watches,
    pub pending_cap: usize,
    pub out: &'a mut Output,
}

impl Context<'_> {
    pub fn stores(&mut self) -> RuleStores<'_> {
        RuleStores { own: self.own, watches: self.watches }
    }

    pub fn cause(&self, watch: WatchId, change: &Change<Object>) -> Cause {
        let object = change.object();
        let spec = &self.watches[watch].spec;
        let key = ObjectKey::new(&spec.kind.kind, object.namespace.clone(), object.name.clone());
        Cause {
            catch_up: change.is_catch_up(),
            order: Sequence::now().0,
            cluster: spec.cluster.clone(),
            ..Cause::new(&self.planned.rule.name, change.event(), key, object.resource_version.clone())
        }
    }

    pub fn send(&mut self, target: ObjectKey, cause: Arc<Cause>) {
        // Every shard sees what has no namespace, so then the target decides which of them sends.
        let is_seen_by_all = cause.object.namespace.is_empty() || self.planned.rule.is_wait();
        if !is_seen_by_all || self.own.plan.options.shard.is_none_or(|shard| shard.owns(&target.namespace)) {
            self.stats.requests += 1;
            self.out.requests.push(Request { target, cause });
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
