//! One rule at work: it judges changes, maps its firings, and keeps those that are not done with.

mod pending;
pub(crate) mod resync;

use std::sync::Arc;

use self::{
    pending::{Firing, PendingFirings, Sent},
    resync::Resync,
};
use super::{
    context::Context,
    mapper::{
        eval::{LateMatch, MapperEval},
        view::{Dependency, StoreView, WatchId},
    },
    output::Stage,
    plan::PlannedRule,
};
use crate::{
    language::{expr::eval::Scope, step::Action},
    model::{
        change::Change,
        sequence::Sequence,
        value::{Value, decode::Object},
    },
};

fn are_reads_listed(context: &Context<'_>) -> bool {
    context.own.fixed_reads().all(|watch| context.watches[watch].is_usable())
}

#[derive(Default)]
pub(super) struct RuleState {
    pub pending: PendingFirings,
    pub resync: Resync,
    /// Its targets are to be requested as soon as its sources have been listed.
    owes_for_unseen_deletes: bool,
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
        let verdict = change.verdict(|| {
            let decided = context.planned.rule.when.decide(Scope::of(states));
            failure = decided.failure;
            decided.result
        });
        if !verdict.passes() && context.out.traces.is_none() {
            return false;
        }

        let cause = Arc::new(context.cause(source, change));
        let since = context.watches[source].current();
        if let Some(failure) = &failure {
            context.count_failure(&cause.object, failure);
        }
        context.trace(&cause, || Stage::Evaluated {
            change: states.map(|body| (*body).clone()),
            verdict,
            failure: failure.map(|failure| failure.to_string()),
        });
        let planned = context.planned;
        if verdict.passes() {
            context.stats.fired += 1;
            let change = mapped_part(planned, states);
            self.fire(
                context,
                source,
                Firing { cause, change, since, sent: Sent::default(), dependencies: Vec::new() },
            );
        } else {
            let mut stores = context.stores();
            let mut view = StoreView::new(&mut stores);
            let mapping =
                MapperEval::new(&mut view, &planned.bindings, states, false).map(&planned.rule.chain, &cause.object);
            context.trace(&cause, || Stage::Withheld { targets: mapping.targets });
        }
        verdict.passes()
    }

    fn fire(&mut self, context: &mut Context<'_>, source: WatchId, mut firing: Firing) {
        self.pending.supersede(&mut firing);
        if are_reads_listed(context) {
            self.map_first_time(context, firing);
        } else if !self.pending.collapsed {
            self.pending.wait(firing);
        }
        if self.pending.len() > context.pending_cap.saturating_add(context.watches[source].store.len()) {
            tracing::warn!(rule = %context.planned.rule.name, "too many firings are pending, so every object of the rule's target kinds will be requested instead");
            self.collapse(context);
        }
    }

    /// Makes up for sources that were deleted, or lost a link, before the rule's watch was listed. Nothing leads to
    /// their targets any more.
    pub fn cover_unseen_deletes(&mut self, context: &mut Context<'_>) {
        self.owes_for_unseen_deletes |= context.planned.may_lose_targets;
    }

    pub fn resync_if_due(&mut self, context: &mut Context<'_>) {
        if self.resync.start_if_due(context.watches.now) {
            context.out.resyncs.push(context.planned.rule.clone());
        }
    }

    /// Whether it owes nothing.
    pub fn is_idle(&self) -> bool {
        self.pending.len() == 0
            && !self.pending.collapsed
            && !self.owes_for_unseen_deletes
            && self.resync.due().is_none()
    }

    /// Has a resync stand in for all that is pending.
    fn collapse(&mut self, context: &mut Context<'_>) {
        context.stats.collapses += 1;
        self.pending.collapse();
        self.map_waiting(context, &mut 0);
    }

    /// Maps waiting firings, as long as the rule's kinds are listed and `left` allows.
    pub fn map_waiting(&mut self, context: &mut Context<'_>, left: &mut usize) {
        // A source that goes after its list is seen to go, so the targets must be listed after that.
        if self.owes_for_unseen_deletes && context.own.sources().all(|source| context.watches[source].is_settled()) {
            self.owes_for_unseen_deletes = false;
            context.out.resyncs.push(context.planned.rule.clone());
        }
        if !are_reads_listed(context) {
            return;
        }
        if std::mem::take(&mut self.pending.collapsed) {
            context.out.resyncs.push(context.planned.rule.clone());
        }
        while *left > 0
            && let Some(firing) = self.pending.take_waiting()
        {
            *left -= 1;
            self.map_first_time(context, firing);
        }
    }

    fn map_first_time(&mut self, context: &mut Context<'_>, mut firing: Firing) {
        let Mapped { mut dependencies, incomplete } = map(context, &mut firing, None, &mut self.resync);
        self.resync_if_due(context);
        context.stats.empty += u64::from(firing.sent.is_empty());
        let may_be_stale = !dependencies.is_empty() && context.own.reads_current(context.watches) <= firing.sequence();
        if may_be_stale || incomplete {
            dependencies.sort_unstable();
            dependencies.dedup();
            dependencies.shrink_to_fit();
            firing.dependencies = dependencies;
            self.pending.keep_open(firing, incomplete);
        }
    }

    /// Maps again the open firings that read any of `answered`.
    fn remap_dependants(&mut self, context: &mut Context<'_>, answered: &[Dependency], late: Option<LateMatch<'_>>) {
        for sequence in self.pending.dependants(answered) {
            if self.remap(context, sequence, late) {
                self.pending.set_failed(sequence, true);
            }
        }
    }

    /// The same for those in which a step has read an object that has now changed, or has looked for it.
    pub fn match_late(&mut self, context: &mut Context<'_>, late: LateMatch<'_>, answered: &[Dependency]) {
        let of_step = answered.iter().map(|dependency| dependency.of_step(late.step.id)).collect::<Vec<_>>();
        match &late.step.action {
            // A closure may conclude anything from anything.
            Action::Native(_) => self.remap_dependants(context, &of_step, None),
            action if action.searches() && late.slot.is_none() => {}
            _ => self.remap_dependants(context, &of_step, Some(late)),
        }
    }

    /// The same for those that searched by a pattern, which now stands for other kinds.
    pub fn follow_patterns(&mut self, context: &mut Context<'_>) {
        self.remap_dependants(context, &[Dependency::KINDS], None);
    }

    /// Drops the firings that can have no late match any more.
    pub fn close(&mut self, context: &Context<'_>) {
        self.pending.close_before(context.own.reads_current(context.watches));
    }

    pub fn retry(&mut self, context: &mut Context<'_>) {
        for sequence in self.pending.failed() {
            let failed = self.remap(context, sequence, None);
            self.pending.set_failed(sequence, failed);
        }
        self.close(context);
    }

    /// Says whether it must be mapped once more.
    fn remap(&mut self, context: &mut Context<'_>, sequence: Sequence, late: Option<LateMatch<'_>>) -> bool {
        let Some(firing) = self.pending.open_mut(sequence) else { return false };
        let mapped = map(context, firing, late, &mut self.resync);
        self.resync_if_due(context);
        self.pending.extend_open(sequence, mapped.dependencies);
        mapped.incomplete
    }
}

/// Requests those of the firing's targets that have not had its request yet.
fn map(context: &mut Context<'_>, firing: &mut Firing, late: Option<LateMatch<'_>>, resync: &mut Resync) -> Mapped {
    let planned = context.planned;
    let is_traced = context.out.traces.is_some();
    let mut stores = context.stores();
    let mut view = StoreView { since: firing.since, ..StoreView::new(&mut stores) };
    let mut eval = MapperEval::new(&mut view, &planned.bindings, firing.change.as_ref(), is_traced);
    eval.late = late;
    let mapping = eval.map(&planned.rule.chain, &firing.cause.object);
    let dependencies = view.dependencies;
    let lacks_former_states = |watch| context.watches[watch].former_dropped_at.is_some_and(|at| firing.since < at);
    if mapping.is_unsure || context.own.reads().any(lacks_former_states) {
        resync.owe();
    }
    for failure in &mapping.failures {
        context.count_failure(&firing.cause.object, failure);
    }
    context.trace(&firing.cause, || Stage::Mapped { steps: mapping.trace, targets: mapping.targets.clone() });
    for target in firing.sent.add(mapping.targets) {
        context.send(target, firing.cause.clone());
    }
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
