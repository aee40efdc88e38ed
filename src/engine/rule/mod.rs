//! One rule at work: it judges changes, maps its firings, and keeps those that are not done with.

mod pending;
pub(crate) mod resync;

use std::sync::Arc;

use self::{
    pending::{Firing, PendingFirings, Sent},
    resync::Resync,
};
use super::{
    context::{Context, Origin},
    mapper::{
        eval::{LateMatch, MapperEval},
        view::{Dependency, StoreView},
    },
    output::Stage,
    plan::Planned,
    store::Slot,
};
use crate::{
    language::{
        expr::eval::Scope,
        rules::Rule,
        step::{Action, step_numbered},
    },
    model::{
        change::{Change, Verdict},
        id::{PlannedWatchId, WatchId},
        kind::ObjectKey,
        sequence::Sequence,
        value::{Value, decode::Object},
    },
};

fn are_reads_listed(context: &Context<'_, Rule>) -> bool {
    context.own.fixed_reads().all(|watch| context.watches[watch].is_usable())
}

pub(super) struct RuleState {
    maps_the_change: bool,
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
    pub fn new(rule: &Rule) -> Self {
        Self {
            maps_the_change: rule.maps_the_change(),
            pending: PendingFirings::default(),
            resync: Resync::default(),
            owes_for_unseen_deletes: false,
        }
    }

    /// A source has changed. Says whether the rule fired.
    pub fn observe(
        &mut self,
        context: &mut Context<'_, Rule>,
        source: WatchId,
        change: &Change<Object>,
        origin: Origin,
    ) -> bool {
        let rule = &context.declared.name;
        if origin == Origin::StartUp && !context.planned.catch_up {
            tracing::debug!(%rule, "does not fire, since it does not catch up");
            return false;
        }
        if context.planned.is_own_write(change) {
            tracing::debug!(%rule, "does not fire, since this is kubewake's own write");
            return false;
        }
        self.evaluate(context, source, change)
    }

    /// Fires as a start-up would.
    pub fn catch_up(&mut self, context: &mut Context<'_, Rule>) {
        for source in context.own.sources().collect::<Vec<_>>() {
            for slot in context.watches[source].store.slots().collect::<Vec<_>>() {
                let new = context.watches[source].store.get(slot);
                self.evaluate(context, source, &Change::Gap { last: None, new });
            }
        }
    }

    fn evaluate(&mut self, context: &mut Context<'_, Rule>, source: WatchId, change: &Change<Object>) -> bool {
        let states = change.map(|object| &object.body);
        let mut failure = None;
        let verdict = change.verdict(|| {
            let decided = context.declared.when.decide(Scope::of(states));
            failure = decided.failure;
            decided.result
        });
        match verdict {
            Verdict::No => tracing::debug!(rule = %context.declared.name, "does not fire, since `when` is false"),
            Verdict::Unknown => tracing::debug!(rule = %context.declared.name, "fires, since `when` may have held"),
            Verdict::Yes => tracing::debug!(rule = %context.declared.name, "fires, since `when` is true"),
        }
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
        let rule = context.declared;
        if verdict.passes() {
            context.stats.fired += 1;
            let change = self.mapped_part(planned, states);
            self.fire(
                context,
                source,
                Firing { cause, change, since, sent: Sent::default(), dependencies: Vec::new() },
            );
        } else {
            let mut stores = context.stores();
            let mut view = StoreView::new(&mut stores);
            let mapping = MapperEval::new(&mut view, &planned.bindings, states, false).map(&rule.chain, &cause.object);
            context.trace(&cause, || Stage::Withheld { targets: mapping.targets });
        }
        verdict.passes()
    }

    /// As little of a change as maps to the same targets, so that firings are small and most of one source's are alike.
    fn mapped_part(&self, planned: &Planned, states: Change<&Value>) -> Change<Value> {
        let change = states.map(|body| planned.of_source.trim(body));
        match change.old() {
            _ if self.maps_the_change => change,
            Some(old) if old != change.object() => Change::Updated { old: old.clone(), new: change.object().clone() },
            _ => Change::Generic(change.object().clone()),
        }
    }

    fn fire(&mut self, context: &mut Context<'_, Rule>, source: WatchId, mut firing: Firing) {
        self.pending.supersede(&mut firing);
        if are_reads_listed(context) {
            self.map_first_time(context, firing);
        } else if !self.pending.collapsed {
            tracing::debug!(rule = %context.declared.name, "its mapper waits for the kinds that it reads to be listed");
            self.pending.wait(firing);
        }
        if self.pending.len() > context.pending_cap.saturating_add(context.watches[source].store.len()) {
            tracing::warn!(rule = %context.planned.rule.name, "too many firings are pending, so every object of the rule's target kinds will be requested instead");
            self.collapse(context);
        }
    }

    /// Makes up for sources that were deleted, or lost a link, before the rule's watch was listed. Nothing leads to
    /// their targets any more.
    pub fn cover_unseen_deletes(&mut self, context: &mut Context<'_, Rule>) {
        self.owes_for_unseen_deletes |= context.planned.may_lose_targets;
    }

    pub fn resync_if_due(&mut self, context: &mut Context<'_, Rule>) {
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
    fn collapse(&mut self, context: &mut Context<'_, Rule>) {
        context.stats.collapses += 1;
        self.pending.collapse();
        self.map_waiting(context, &mut 0);
    }

    /// Maps waiting firings, as long as the rule's kinds are listed and `left` allows.
    pub fn map_waiting(&mut self, context: &mut Context<'_, Rule>, left: &mut usize) {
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

    fn map_first_time(&mut self, context: &mut Context<'_, Rule>, mut firing: Firing) {
        let Mapped { mut dependencies, incomplete } = map(context, &mut firing, None, &mut self.resync);
        self.resync_if_due(context);
        if firing.sent.is_empty() {
            tracing::debug!(rule = %context.declared.name, source = %firing.cause.object, "its mapper gives nothing");
            context.stats.empty += 1;
        }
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
    fn remap_dependants(
        &mut self,
        context: &mut Context<'_, Rule>,
        answered: &[Dependency],
        late: Option<LateMatch<'_>>,
    ) {
        for sequence in self.pending.dependants(answered) {
            if self.remap(context, sequence, late) {
                self.pending.set_failed(sequence, true);
            }
        }
    }

    /// The same for those in which a step has read an object that has now changed, or has looked for it.
    pub fn match_late(
        &mut self,
        context: &mut Context<'_, Rule>,
        (planned_watch, watch): (PlannedWatchId, WatchId),
        (key, slot): (&ObjectKey, Option<Slot>),
        answered: &[Dependency],
    ) {
        let rule = context.declared;
        let reads = context.planned.reads.iter().filter(|read| read.watch == planned_watch);
        for step in reads.filter_map(|read| step_numbered(&rule.chain, read.step)) {
            let of_step: Vec<_> = answered.iter().map(|dependency| dependency.of_step(step.id)).collect();
            match &step.action {
                // A closure may conclude anything from anything.
                Action::Native(_) => self.remap_dependants(context, &of_step, None),
                action if action.searches() && slot.is_none() => {}
                _ => self.remap_dependants(context, &of_step, Some(LateMatch { step, watch, key, slot })),
            }
        }
    }

    /// The same for those that searched by a pattern, which now stands for other kinds.
    pub fn follow_patterns(&mut self, context: &mut Context<'_, Rule>) {
        self.remap_dependants(context, &[Dependency::KINDS], None);
    }

    /// Drops the firings that can have no late match any more.
    pub fn close(&mut self, context: &Context<'_, Rule>) {
        self.pending.close_before(context.own.reads_current(context.watches));
    }

    pub fn retry(&mut self, context: &mut Context<'_, Rule>) {
        for sequence in self.pending.failed() {
            let failed = self.remap(context, sequence, None);
            self.pending.set_failed(sequence, failed);
        }
        self.close(context);
    }

    /// Says whether it must be mapped once more.
    fn remap(&mut self, context: &mut Context<'_, Rule>, sequence: Sequence, late: Option<LateMatch<'_>>) -> bool {
        let Some(firing) = self.pending.open_mut(sequence) else { return false };
        let mapped = map(context, firing, late, &mut self.resync);
        self.resync_if_due(context);
        self.pending.extend_open(sequence, mapped.dependencies);
        mapped.incomplete
    }
}

/// Requests those of the firing's targets that have not had its request yet.
fn map(
    context: &mut Context<'_, Rule>,
    firing: &mut Firing,
    late: Option<LateMatch<'_>>,
    resync: &mut Resync,
) -> Mapped {
    let planned = context.planned;
    let rule = context.declared;
    let is_traced = context.out.traces.is_some();
    let mut stores = context.stores();
    let mut view = StoreView { since: firing.since, ..StoreView::new(&mut stores) };
    let mut eval = MapperEval::new(&mut view, &planned.bindings, firing.change.as_ref(), is_traced);
    eval.late = late;
    let mapping = eval.map(&rule.chain, &firing.cause.object);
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
