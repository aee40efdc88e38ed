//! One rule at work: it judges changes, maps its firings, and keeps those that are not done with.

use std::sync::Arc;

use super::{
    output::{Output, RuleStats, Stage, Trace},
    pending::{Firing, PendingFirings},
    watches::{RuleStores, RuleWatches, Watches},
};
use crate::{
    diagnostic::text::printable,
    expr::eval::Scope,
    mapper::{
        eval::MapperEval,
        view::{Dependency, StoreView, WatchId},
    },
    model::{
        change::Change,
        kind::ObjectKey,
        request::{Cause, Request},
        sequence::Sequence,
    },
    plan::PlannedRule,
    store::Slot,
    value::{Value, decode::Object, digest},
};

/// What a rule is lent of the engine.
pub(super) struct Context<'a> {
    pub own: &'a mut RuleWatches,
    pub stats: &'a mut RuleStats,
    pub watches: &'a mut Watches,
    pub pending_cap: usize,
    pub out: &'a mut Output,
}

impl Context<'_> {
    pub fn are_reads_listed(&self) -> bool {
        self.own.reads().all(|watch| self.watches[watch].is_listed())
    }

    /// The moment up to which every store that the mapper reads is complete.
    fn current(&self) -> Sequence {
        self.own.reads().map(|watch| self.watches[watch].current()).min().unwrap_or(Sequence::ALWAYS)
    }

    /// Logs the 1st, 2nd, 4th, 8th... failure, since a faulty rule fails on every event.
    pub fn count_failure(&mut self, object: &ObjectKey, failure: &impl ToString) {
        self.stats.failures += 1;
        if self.stats.failures.is_power_of_two() {
            let (rule, failures) = (&self.own.planned().rule.name, self.stats.failures);
            tracing::warn!(%rule, %object, failures, "{}", printable(&failure.to_string()));
        }
    }

    pub fn trace(&mut self, cause: &Arc<Cause>, stage: impl FnOnce() -> Stage) {
        if let Some(traces) = &mut self.out.traces {
            traces.push(Trace { rule: self.own.planned().rule.clone(), cause: cause.clone(), stage: stage() });
        }
    }
}

#[derive(Default)]
pub(super) struct RuleState {
    pub pending: PendingFirings,
}

/// What one mapping of a firing left behind.
struct Mapped {
    dependencies: Vec<Dependency>,
    incomplete: bool,
}

impl RuleState {
    /// Says whether the rule fired.
    pub fn evaluate(&mut self, context: &mut Context<'_>, source: WatchId, change: &Change<Object>) -> bool {
        let states = change.map(|object| &object.body);
        let mut failure = None;
        let verdict = change.judge(|| {
            let decided = context.own.planned().rule.when.decide(Scope::of(states));
            failure = decided.failure;
            decided.result
        });
        if !verdict.passes() && context.out.traces.is_none() {
            return false;
        }

        let (object, watch, planned) = (change.object(), &context.watches[source], context.own.planned());
        let cause = Arc::new(Cause {
            rule: planned.rule.name.clone(),
            event: change.event(),
            object: ObjectKey::new(&watch.spec.kind.kind, object.namespace.clone(), object.name.clone()),
            resource_version: object.resource_version.clone(),
            catch_up: change.is_catch_up(),
            order: Sequence::now().0,
        });
        let since = watch.current();
        if let Some(failure) = &failure {
            context.count_failure(&cause.object, failure);
        }
        context.trace(&cause, || Stage::Evaluated {
            change: states.map(|body| (*body).clone()),
            verdict,
            failure: failure.map(|failure| failure.to_string()),
        });
        let planned = context.own.planned();
        if verdict.passes() {
            context.stats.fired += 1;
            let change = mapped_part(planned, states);
            self.fire(context, source, Firing { cause, change, since, sent: Vec::new(), dependencies: Vec::new() });
        } else {
            let mut stores = RuleStores { own: context.own, watches: context.watches };
            let mut view = StoreView::new(&mut stores);
            let mapping =
                MapperEval::new(&mut view, &planned.bindings, states, false).map(&planned.rule.chain, &cause.object);
            context.trace(&cause, || Stage::Withheld { targets: mapping.targets });
        }
        verdict.passes()
    }

    fn fire(&mut self, context: &mut Context<'_>, source: WatchId, mut firing: Firing) {
        self.pending.supersede(&mut firing);
        if context.are_reads_listed() {
            self.map_first_time(context, firing);
        } else if !self.pending.collapsed {
            self.pending.wait(firing);
        }
        if self.pending.len() > context.pending_cap.saturating_add(context.watches[source].store.len()) {
            tracing::warn!(rule = %context.own.planned().rule.name, "too many firings are pending, so every object of the rule's target kinds will be requested instead");
            self.collapse(context);
        }
    }

    /// Has a resync stand in for all that is pending.
    pub fn collapse(&mut self, context: &mut Context<'_>) {
        context.stats.collapses += 1;
        self.pending.collapse();
        self.map_waiting(context, &mut 0);
    }

    /// Maps waiting firings, as long as the rule's kinds are listed and `left` allows.
    pub fn map_waiting(&mut self, context: &mut Context<'_>, left: &mut usize) {
        if !context.are_reads_listed() {
            return;
        }
        if std::mem::take(&mut self.pending.collapsed) {
            context.out.resyncs.push(context.own.planned().rule.clone());
        }
        while *left > 0
            && let Some(firing) = self.pending.take_waiting()
        {
            *left -= 1;
            self.map_first_time(context, firing);
        }
    }

    fn map_first_time(&mut self, context: &mut Context<'_>, mut firing: Firing) {
        let Mapped { mut dependencies, incomplete } = map(context, &mut firing, None);
        context.stats.empty += u64::from(firing.sent.is_empty());
        let may_be_stale = !dependencies.is_empty() && context.current() <= firing.sequence();
        if may_be_stale || incomplete {
            dependencies.sort_unstable();
            dependencies.dedup();
            dependencies.shrink_to_fit();
            firing.dependencies = dependencies;
            self.pending.keep_open(firing, incomplete);
        }
    }

    /// Maps again the open firings that read any of `answered`.
    pub fn remap_dependants(
        &mut self,
        context: &mut Context<'_>,
        answered: &[Dependency],
        focus: Option<(WatchId, Slot)>,
    ) {
        for sequence in self.pending.dependants(answered) {
            if self.remap(context, sequence, focus) {
                self.pending.set_failed(sequence, true);
            }
        }
    }

    /// Drops the firings that can have no late match any more.
    pub fn close(&mut self, context: &Context<'_>) {
        self.pending.close_before(context.current());
    }

    pub fn retry(&mut self, context: &mut Context<'_>) {
        for sequence in self.pending.failed() {
            let failed = self.remap(context, sequence, None);
            self.pending.set_failed(sequence, failed);
        }
        self.close(context);
    }

    /// Says whether a Rust mapper failed.
    fn remap(&mut self, context: &mut Context<'_>, sequence: Sequence, focus: Option<(WatchId, Slot)>) -> bool {
        let Some(firing) = self.pending.open_mut(sequence) else { return false };
        let mapped = map(context, firing, focus);
        self.pending.extend_open(sequence, mapped.dependencies);
        mapped.incomplete
    }
}

/// Requests those of the firing's targets that have not had its request yet.
fn map(context: &mut Context<'_>, firing: &mut Firing, focus: Option<(WatchId, Slot)>) -> Mapped {
    let planned = context.own.planned();
    let mut stores = RuleStores { own: context.own, watches: context.watches };
    let mut view = StoreView { focus, since: firing.since, ..StoreView::new(&mut stores) };
    let eval = MapperEval::new(&mut view, &planned.bindings, firing.change.as_ref(), context.out.traces.is_some());
    let mapping = eval.map(&planned.rule.chain, &firing.cause.object);
    let dependencies = view.dependencies;
    mapping.failures.iter().for_each(|failure| context.count_failure(&firing.cause.object, failure));
    context.trace(&firing.cause, || Stage::Mapped { steps: mapping.trace, targets: mapping.targets.clone() });
    let earlier = firing.sent.len();
    firing.sent.reserve(if earlier == 0 { mapping.targets.len() } else { 0 });
    for target in mapping.targets {
        let sent = digest(&target);
        if firing.sent[..earlier].binary_search(&sent).is_err() {
            firing.sent.push(sent);
            context.stats.requests += 1;
            context.out.requests.push(Request { target, cause: firing.cause.clone() });
        }
    }
    // The stable sort merges the new tail into the sorted head in linear time.
    firing.sent.sort();
    Mapped { dependencies, incomplete: mapping.incomplete }
}

/// As little of a change as maps to the same targets, so that firings are small and most of one source's are alike.
fn mapped_part(planned: &PlannedRule, states: Change<&Value>) -> Change<Value> {
    let change = states.map(|body| planned.mapped_from.trim(body));
    match change.old() {
        _ if planned.maps_the_change => change,
        Some(old) if old != change.object() => Change::Updated { old: old.clone(), new: change.object().clone() },
        _ => Change::Generic(change.object().clone()),
    }
}
