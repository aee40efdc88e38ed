//! One rule at work: it judges changes, maps its firings, and keeps those that are not done with.

use std::sync::Arc;

use super::{
    Progress, Sequence, current_for,
    output::{Output, RuleStats, Stage, Trace},
    pending::{Firing, PendingFirings},
};
use crate::{
    diagnostic::text::printable,
    expr::eval::Scope,
    mapper::{
        eval::MapperEval,
        view::{Dependency, Kinds, StoreView, WatchId},
    },
    model::{
        change::Change,
        kind::ObjectKey,
        request::{Cause, Request},
    },
    plan::{Plan, PlannedRule},
    store::{Slot, Store},
    value::{Value, decode::Object, digest},
};

/// All of the engine but its states.
pub(super) struct Context<'a> {
    pub plan: &'a Plan,
    pub stores: &'a [Store],
    pub progress: &'a [Vec<Progress>],
    pub kinds: &'a Kinds,
    pub pending_cap: usize,
    pub out: &'a mut Output,
}

impl Context<'_> {
    fn is_ready(&self, rule: usize) -> bool {
        self.plan.rules[rule].reads.iter().flat_map(|watch| &self.progress[*watch]).all(|part| part.listed)
    }
}

pub(super) struct RuleState {
    number: usize,
    pub pending: PendingFirings,
    pub stats: RuleStats,
}

/// What one mapping of a firing left behind.
struct Mapped {
    dependencies: Vec<Dependency>,
    incomplete: bool,
}

impl RuleState {
    pub fn new(number: usize) -> Self {
        Self { number, pending: PendingFirings::default(), stats: RuleStats::default() }
    }

    /// Says whether the rule fired.
    pub fn evaluate(&mut self, context: &mut Context<'_>, change: &Change<Object>) -> bool {
        let planned = &context.plan.rules[self.number];
        let states = change.map(|object| &object.body);
        let mut failure = None;
        let verdict = change.judge(|| {
            let decided = planned.rule.when.decide(Scope::of(states));
            failure = decided.failure;
            decided.result
        });
        if !verdict.passes() && context.out.traces.is_none() {
            return false;
        }

        let object = change.object();
        let cause = Arc::new(Cause {
            rule: planned.rule.name.clone(),
            event: change.event(),
            object: ObjectKey::new(&planned.rule.watched.named.kind, object.namespace.clone(), object.name.clone()),
            resource_version: object.resource_version.clone(),
            catch_up: change.is_catch_up(),
            order: Sequence::now().0,
        });
        if let Some(failure) = &failure {
            count_failure(&mut self.stats, &cause, failure);
        }
        if let Some(traces) = &mut context.out.traces {
            let stage = Stage::Evaluated {
                change: states.map(|body| (*body).clone()),
                verdict,
                failure: failure.map(|failure| failure.to_string()),
            };
            traces.push(Trace { rule: self.number, cause: cause.clone(), stage });
        }
        if verdict.passes() {
            self.stats.fired += 1;
            self.fire(
                context,
                Firing { cause, change: mapped_part(planned, states), sent: Vec::new(), dependencies: Vec::new() },
            );
        } else if let Some(traces) = &mut context.out.traces {
            let mut view =
                StoreView { stores: context.stores, kinds: context.kinds, focus: None, dependencies: Vec::new() };
            let targets = MapperEval::new(&mut view, &planned.bindings, states, false)
                .map(&planned.rule.chain, &cause.object)
                .targets;
            traces.push(Trace { rule: self.number, cause, stage: Stage::Withheld { targets } });
        }
        verdict.passes()
    }

    fn fire(&mut self, context: &mut Context<'_>, mut firing: Firing) {
        self.pending.supersede(&mut firing);
        if context.is_ready(self.number) {
            self.map_first_time(context, firing);
        } else if !self.pending.collapsed {
            self.pending.wait(firing);
        }
        let planned = &context.plan.rules[self.number];
        if self.pending.len() > context.pending_cap.saturating_add(context.stores[planned.source].len()) {
            tracing::warn!(rule = %planned.rule.name, "too many firings are pending, so every object of the rule's target kinds will be requested instead");
            self.stats.collapses += 1;
            self.pending.collapse();
            self.map_waiting(context, &mut 0);
        }
    }

    /// Maps waiting firings, as long as the rule is ready and `left` allows.
    pub fn map_waiting(&mut self, context: &mut Context<'_>, left: &mut usize) {
        if !context.is_ready(self.number) {
            return;
        }
        if std::mem::take(&mut self.pending.collapsed) {
            context.out.resyncs.push(self.number);
        }
        while *left > 0
            && let Some(firing) = self.pending.take_waiting()
        {
            *left -= 1;
            self.map_first_time(context, firing);
        }
    }

    fn map_first_time(&mut self, context: &mut Context<'_>, mut firing: Firing) {
        let Mapped { mut dependencies, incomplete } = map(self.number, &mut self.stats, context, &mut firing, None);
        self.stats.empty += u64::from(firing.sent.is_empty());
        let may_be_stale =
            !dependencies.is_empty() && current_for(context.plan, context.progress, self.number) <= firing.sequence();
        if may_be_stale || incomplete {
            dependencies.sort_unstable();
            dependencies.dedup();
            dependencies.shrink_to_fit();
            firing.dependencies = dependencies;
            self.pending.keep_open(firing, incomplete);
        }
    }

    /// Maps again the open firings to whose questions an object has become an answer.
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

    pub fn retry(&mut self, context: &mut Context<'_>) {
        for sequence in self.pending.failed() {
            let failed = self.remap(context, sequence, None);
            self.pending.set_failed(sequence, failed);
        }
        self.pending.close_before(current_for(context.plan, context.progress, self.number));
    }

    /// Says whether a Rust mapper failed.
    fn remap(&mut self, context: &mut Context<'_>, sequence: Sequence, focus: Option<(WatchId, Slot)>) -> bool {
        let Some(firing) = self.pending.open_mut(sequence) else { return false };
        let mapped = map(self.number, &mut self.stats, context, firing, focus);
        self.pending.extend_open(sequence, mapped.dependencies);
        mapped.incomplete
    }
}

/// Requests those of the firing's targets that have not had its request yet.
fn map(
    rule: usize,
    stats: &mut RuleStats,
    context: &mut Context<'_>,
    firing: &mut Firing,
    focus: Option<(WatchId, Slot)>,
) -> Mapped {
    let planned = &context.plan.rules[rule];
    let mut view = StoreView { stores: context.stores, kinds: context.kinds, focus, dependencies: Vec::new() };
    let run = MapperEval::new(&mut view, &planned.bindings, firing.change.as_ref(), context.out.traces.is_some());
    let mapping = run.map(&planned.rule.chain, &firing.cause.object);
    mapping.failures.iter().for_each(|failure| count_failure(stats, &firing.cause, failure));
    if let Some(traces) = &mut context.out.traces {
        let stage = Stage::Mapped { steps: mapping.trace, targets: mapping.targets.clone() };
        traces.push(Trace { rule, cause: firing.cause.clone(), stage });
    }
    context.out.retry_wanted |= mapping.incomplete;
    let earlier = firing.sent.len();
    firing.sent.reserve(if earlier == 0 { mapping.targets.len() } else { 0 });
    for target in mapping.targets {
        let sent = digest(&target);
        if firing.sent[..earlier].binary_search(&sent).is_err() {
            firing.sent.push(sent);
            stats.requests += 1;
            context.out.requests.push(Request { target, cause: firing.cause.clone() });
        }
    }
    // The stable sort merges the new tail into the sorted head in linear time.
    firing.sent.sort();
    Mapped { dependencies: view.dependencies, incomplete: mapping.incomplete }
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

/// Logs the 1st, 2nd, 4th, 8th... failure, since a faulty rule fails on every event.
fn count_failure(stats: &mut RuleStats, cause: &Cause, failure: &impl ToString) {
    stats.failures += 1;
    if stats.failures.is_power_of_two() {
        tracing::warn!(rule = %cause.rule, object = %cause.object, failures = stats.failures, "{}", printable(&failure.to_string()));
    }
}
