//! One wait at work. A waiter is requested whenever anything that it waits for changes, and its wait holds afterwards.
//!
//! That is more often than "the wait has come to hold", on purpose: a reconciler's caches run at other speeds than
//! ours, so it can go to sleep in a state that we never pass through.

pub(super) mod assess;
mod cause;
pub(crate) mod clause;
mod details;
mod evaluate;
mod graph;
mod node;
mod relation;
pub(crate) mod scan;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::HashSet;
use jiff::{SignedDuration, Timestamp};

use self::{
    assess::Scrutiny,
    cause::{AFTER_A_LIST, AT_START, CauseBuilder, ON_TIME, Reason},
    clause::Clause,
    graph::Graph,
    node::{Name, Node, NodeId, PackedNode},
};
use super::{
    context::{Context, Origin},
    mapper::view::Dependency,
    output::Stage,
    store::Slot,
    watches::{
        spec::StartPolicy,
        stream::Availability,
        subscriber::{Role, Subscriber},
    },
};
use crate::{
    diagnostic::text::printable,
    engine::status::{Blocked, NeedState},
    language::rules::{Quantifier, Wait},
    model::{
        builtin_kinds::annotating_raises_generation,
        change::Change,
        id::{PlannedWatchId, WatchId},
        kind::ObjectKey,
        value::decode::Object,
    },
};

/// How far the first evaluation of every waiter has come.
enum StartUp {
    AwaitingLists,
    /// With the waiters that are left.
    Evaluating(Vec<(WatchId, Slot)>),
    Done,
}

/// What has changed during a start-up without a catch-up. It must still be requested.
#[derive(Default)]
struct EarlyChanges {
    read: BTreeSet<Dependency>,
    waiters: HashSet<Name>,
    has_relisted: bool,
}

/// When the waiters that an update has changed are requested.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Release {
    Now,
    /// Half of a list is no state to judge by.
    AfterTheList,
}

pub(super) struct WaitState {
    graph: Graph,
    start_up: StartUp,
    /// Only while it starts without a catch-up.
    early: Option<EarlyChanges>,
    /// Waiters that are judged once a list has ended.
    held: BTreeMap<NodeId, Reason>,
    /// In milliseconds, which take half the room of a timestamp.
    blocked_since: BTreeMap<NodeId, i64>,
    /// The waiters that have no unmet need, and that have said since their last change that they wait.
    suspects: BTreeSet<NodeId>,
}

impl WaitState {
    pub fn new(catches_up: bool) -> Self {
        Self {
            graph: Graph::default(),
            start_up: StartUp::AwaitingLists,
            early: (!catches_up).then(EarlyChanges::default),
            held: BTreeMap::new(),
            blocked_since: BTreeMap::new(),
            suspects: BTreeSet::new(),
        }
    }

    /// Every waiter that may have missed a wake-up is among these.
    pub fn suspects(&mut self, context: &Context<'_, Wait>) -> Vec<ObjectKey> {
        self.suspects.retain(|id| self.graph.says_anything(*id));
        let nodes = self.suspects.iter().filter_map(|id| self.graph.node(*id)).map(PackedNode::unpack);
        nodes.filter_map(|node| Some(node.name()?.key(context.watches))).collect()
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    #[cfg(test)]
    pub fn node_count(&self) -> usize {
        self.graph.len()
    }

    pub fn depends_on(&self, watch: WatchId) -> bool {
        self.graph.readers_of_watch(watch).next().is_some()
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.graph.timers().next().map(|(due, _)| due)
    }

    /// One for each need.
    pub fn blocked(&self, context: &Context<'_, Wait>) -> Vec<Blocked> {
        let mut needs = vec![Blocked::default(); context.declared.needs.len()];
        for (id, since) in &self.blocked_since {
            for (need, _) in
                needs.iter_mut().zip(self.states(*id, context)).filter(|(_, state)| *state == Some(NeedState::Unmet))
            {
                need.waiters += 1;
                need.longest =
                    need.longest.max(SignedDuration::from_millis(context.watches.now.as_millisecond() - since));
            }
        }
        needs
    }

    pub fn assert_invariants(&self) {
        let waiters = self.held.keys().chain(self.blocked_since.keys());
        for id in waiters {
            assert!(self.graph.node(*id).is_some_and(|node| node.step().is_none()), "node {id} is no waiter");
        }
        self.graph.assert_invariants();
    }

    /// Evaluates up to `left` of the waiters that were there at the start.
    pub fn work(&mut self, context: &mut Context<'_, Wait>, left: &mut usize) {
        if matches!(self.start_up, StartUp::AwaitingLists) && context.own.is_settled(context.watches) {
            let slots = |watch: WatchId| context.watches[watch].store.slots().map(move |slot| (watch, slot));
            let mut waiters: Vec<_> = context.own.sources().flat_map(slots).collect();
            waiters.reverse();
            self.start_up = StartUp::Evaluating(waiters);
        }
        let StartUp::Evaluating(waiters) = &mut self.start_up else { return };
        let batch = waiters.split_off(waiters.len().saturating_sub(*left));
        // The graph is at its largest when this is empty.
        if waiters.len() < waiters.capacity() / 2 {
            waiters.shrink_to_fit();
        }
        let is_last_batch = waiters.is_empty();
        *left -= batch.len();
        let reason = self.early.is_none().then_some(AT_START);
        for (watch, slot) in batch.into_iter().rev() {
            // The kind or the object may have gone meanwhile.
            if context.watches.runs(watch) && context.watches[watch].store.holds(slot) {
                self.graph.add(Node::Waiter(Name::new(watch, context.watches[watch].store.name(slot))));
                self.update(context, reason.as_ref(), Release::Now);
            }
        }
        if is_last_batch {
            self.finish_start_up(context);
        }
    }

    fn finish_start_up(&mut self, context: &mut Context<'_, Wait>) {
        self.start_up = StartUp::Done;
        let Some(early) = self.early.take() else { return };
        let watches: BTreeSet<_> = early.read.iter().map(|dependency| dependency.whole_watch()).collect();
        let scans = watches.into_iter().flat_map(|watch| self.graph.scans_of(watch));
        let readers = early.read.into_iter().flat_map(|dependency| self.graph.readers(dependency)).chain(scans);
        let waiters = early.waiters.into_iter().filter_map(|name| self.graph.find(Node::Waiter(name)));
        let all = self.graph.waiters().filter(|_| early.has_relisted);
        for id in readers.chain(waiters).chain(all).collect::<Vec<_>>() {
            self.graph.touch(id);
        }
        self.update(context, Some(&AFTER_A_LIST), Release::Now);
    }

    /// An object of a watch has changed. `subscribers` are this wait's uses of that watch.
    pub fn observe<'s>(
        &mut self,
        context: &mut Context<'_, Wait>,
        watch: WatchId,
        subscribers: impl Iterator<Item = &'s Subscriber>,
        change: &Change<Object>,
        origin: Origin,
    ) {
        let object = change.object();
        let is_gap = change.is_catch_up() && Clause::Gap.applies();
        let matters = |subscriber: &&Subscriber| match change {
            Change::Updated { old, new } => subscriber.fields.trim(&old.body) != subscriber.fields.trim(&new.body),
            _ => true,
        };
        let mut is_waiter = false;
        let mut is_read = false;
        for subscriber in subscribers.filter(matters) {
            match subscriber.key.role {
                Role::Source => is_waiter = true,
                Role::Read => is_read = true,
            }
        }
        let has_begun = !matches!(self.start_up, StartUp::AwaitingLists);
        let early = self.early.as_mut().filter(|_| origin != Origin::StartUp);
        is_read &= early.is_some()
            || has_begun && context.watches[watch].availability(&object.namespace) == Availability::Listed;
        if !(is_read || is_waiter && (has_begun || early.is_some())) {
            return;
        }

        let name = Name::new(watch, (&object.namespace, &object.name));
        let states = change.old().into_iter().chain([object]).filter(|_| is_read);
        let answered: Vec<_> =
            states.flat_map(|state| Dependency::answered_by(watch, &context.watches[watch].store, state)).collect();
        if let Some(early) = early {
            early.read.extend(&answered);
            if is_waiter {
                early.waiters.insert(name.clone());
            }
        }
        if !has_begun {
            return;
        }
        if is_read {
            self.graph.notify_scans(&name, is_gap, context);
        }
        let readers: BTreeSet<_> = answered.into_iter().flat_map(|dependency| self.graph.readers(dependency)).collect();
        for id in readers {
            // A search that has not gained or lost it hears of it through the object's own node.
            if is_gap && self.graph.node(id).and_then(PackedNode::query).is_none() {
                self.graph.touch(id);
            }
            self.graph.notify(id, &name, context);
        }
        if is_waiter {
            let id = self.graph.add(Node::Waiter(name));
            self.graph.invalidate(id);
            if is_gap {
                self.graph.touch(id);
            }
        }
        let (is_quiet, release) = match origin {
            Origin::Watch => (is_own_write(context, watch, change), Release::Now),
            Origin::StartUp => (!context.planned.catch_up, Release::AfterTheList),
            Origin::List => (false, Release::AfterTheList),
        };
        let reason = (!is_quiet).then(|| Reason::Object(Arc::new(context.cause(watch, change))));
        self.update(context, reason.as_ref(), release);
    }

    /// A watch that it reads has been listed again. An object may have come and gone unseen, and so have held a
    /// reconciler up.
    pub fn relisted(&mut self, context: &mut Context<'_, Wait>, watch: WatchId, planned_watch: PlannedWatchId) {
        let planned = context.planned;
        let is_exposed = |need: usize| context.declared.needs[need].test.quantifier != Quantifier::Any;
        if !Clause::Relist.applies()
            || !planned.reads.iter().any(|read| read.watch == planned_watch && read.need.is_some_and(is_exposed))
        {
            return;
        }
        if let Some(early) = &mut self.early {
            early.has_relisted = true;
        }
        let touched: Vec<_> = if context.own.plan.watches[planned_watch].start_policy == StartPolicy::Always {
            self.graph.waiters().collect()
        } else {
            let need_of = |id| Some(planned.bindings[self.graph.node(id)?.step()?].need);
            self.graph.readers_of_watch(watch).filter(|id| need_of(*id).is_some_and(is_exposed)).collect()
        };
        for id in touched {
            self.graph.touch(id);
        }
        self.update(context, Some(&AFTER_A_LIST), Release::AfterTheList);
    }

    /// A watch has been listed for the first time, has become unreadable, or can be read again.
    pub fn availability_changed(&mut self, context: &mut Context<'_, Wait>, watch: WatchId, is_start_up: bool) {
        for id in self.graph.readers_of_watch(watch).collect::<Vec<_>>() {
            self.graph.invalidate(id);
        }
        if let Some(early) = &mut self.early {
            early.has_relisted |= !is_start_up;
        }
        let is_quiet = is_start_up && !context.planned.catch_up;
        self.update(context, (!is_quiet).then_some(&AFTER_A_LIST), Release::AfterTheList);
    }

    /// A pattern stands for other kinds than it did.
    pub fn follow_patterns(&mut self, context: &mut Context<'_, Wait>) {
        for id in self.graph.readers(Dependency::KINDS).collect::<Vec<_>>() {
            self.graph.invalidate(id);
        }
        self.update(context, Some(&AFTER_A_LIST), Release::Now);
    }

    pub fn advance(&mut self, context: &mut Context<'_, Wait>) {
        let due = self.graph.timers().take_while(|(due, _)| *due <= context.watches.now).map(|(_, id)| id);
        for id in due.collect::<Vec<_>>() {
            self.graph.invalidate(id);
        }
        self.update(context, Some(&ON_TIME), Release::Now);
    }

    /// Requests every waiter whose wait holds, as a start does.
    pub fn catch_up(&mut self, context: &mut Context<'_, Wait>) {
        let mut causes = CauseBuilder::default();
        for id in self.graph.waiters().collect::<Vec<_>>() {
            self.request_if_it_holds(context, id, AT_START, &mut causes);
        }
    }

    /// Judges the waiters that were held back for a list.
    pub fn release(&mut self, context: &mut Context<'_, Wait>) {
        let mut causes = CauseBuilder::default();
        for (id, reason) in std::mem::take(&mut self.held) {
            self.request_if_it_holds(context, id, reason, &mut causes);
        }
    }

    /// Without a `reason`, only a waiter that was held back is requested.
    fn update(&mut self, context: &mut Context<'_, Wait>, reason: Option<&Reason>, release: Release) {
        let mut causes = CauseBuilder::default();
        for id in self.graph.update(context) {
            let is_blocked = self.states(id, context).any(|state| state == Some(NeedState::Unmet));
            if !is_blocked && self.graph.says_anything(id) {
                self.suspects.insert(id);
            } else {
                self.suspects.remove(&id);
            }
            if is_blocked {
                self.blocked_since.entry(id).or_insert(context.watches.now.as_millisecond());
            } else {
                self.blocked_since.remove(&id);
            }
            let reason = match (self.held.remove(&id), reason) {
                (Some(held), Some(new))
                    if matches!(new, Reason::Object(_)) && (held.is_catch_up() || !new.is_catch_up()) =>
                {
                    new.clone()
                }
                (Some(held), _) => held,
                (None, Some(new)) => new.clone(),
                (None, None) => continue,
            };
            if release == Release::AfterTheList && !self.graph.evidence_by_need(id).is_empty() {
                self.held.insert(id, reason);
            } else {
                self.request_if_it_holds(context, id, reason, &mut causes);
            }
        }
        self.graph.collect_garbage();
    }

    fn states(&self, id: NodeId, context: &Context<'_, Wait>) -> impl Iterator<Item = Option<NeedState>> {
        let needs = self.graph.evidence_by_need(id).iter().zip(&context.declared.needs);
        needs.map(|(evidence, need)| evidence.state(need.test.quantifier))
    }

    fn log_verdict(&self, context: &Context<'_, Wait>, id: NodeId) {
        let Some(Node::Waiter(name)) = self.graph.node(id).map(PackedNode::unpack) else { return };
        let wait = context.declared;
        let named = |wanted| {
            let needs = wait.needs.iter().zip(self.states(id, context)).filter(|(_, state)| *state == wanted);
            needs.map(|(need, _)| format!("`{}`", printable(&need.name))).collect::<Vec<_>>().join(", ")
        };
        let verdict = if self.graph.evidence_by_need(id).is_empty() {
            "not requested, since it has no work".to_owned()
        } else if let unmet = named(Some(NeedState::Unmet))
            && !unmet.is_empty()
        {
            format!("not requested, since it waits for {unmet}")
        } else if let pending = named(None)
            && !pending.is_empty()
        {
            format!("held back until the kinds of {pending} have been listed")
        } else {
            "its wait holds".to_owned()
        };
        tracing::debug!(rule = %wait.name, target = %name.key(context.watches), "{verdict}");
    }

    fn request_if_it_holds(
        &mut self,
        context: &mut Context<'_, Wait>,
        id: NodeId,
        reason: Reason,
        causes: &mut CauseBuilder,
    ) {
        let Some(waiter) = self.graph.node(id).filter(|node| node.step().is_none()) else { return };
        let has = |state| self.states(id, context).any(|other| other == state);
        let holds = !self.graph.evidence_by_need(id).is_empty() && !has(Some(NeedState::Unmet));
        if tracing::enabled!(tracing::Level::DEBUG) {
            self.log_verdict(context, id);
        }
        if holds && has(None) {
            self.held.insert(id, reason);
            return;
        }
        if !holds && context.out.traces.is_none() {
            return;
        }
        let Node::Waiter(name) = &waiter.unpack() else { return };
        let unknown = self.states(id, context).position(|state| state == Some(NeedState::Unknown));
        let target = name.key(context.watches);
        let cause = causes.cause(context, name, reason);
        if context.out.traces.is_some()
            && let Some(status) = assess::assess(context, name.watch, &target, Scrutiny::Full(&|_, _| true))
        {
            context.trace(&cause, || Stage::Judged(Box::new(status)));
        }
        if !holds {
            return;
        }
        if let Some(need) = unknown {
            context.stats.unknown += 1;
            // A pack runs without Secrets by default, and any other cause has a warning of its own.
            if context.stats.unknown.is_power_of_two() && !context.planned.rule.is_in_pack() {
                let rule = context.declared;
                let times = context.stats.unknown;
                tracing::warn!(rule = %rule.name, object = %target, times, "the need `{}` is unknown, so it counts as met", rule.needs[need].name);
            }
        }
        context.stats.fired += 1;
        context.send(target, cause);
    }
}

fn is_own_write(context: &Context<'_, Wait>, watch: WatchId, change: &Change<Object>) -> bool {
    // A wait may read the generation, and that is all it keeps of a spec that has changed too.
    let generation = |state: &Object| state.body.at(["metadata", "generation"]).clone();
    context.planned.is_own_write(change)
        && (annotating_raises_generation(&context.watches[watch].spec.kind.kind)
            || change.old().map(generation) == Some(generation(change.object())))
}
