//! One wait at work. A waiter is requested whenever anything that it waits for changes, and its wait holds afterwards.
//!
//! That is more often than "the wait has come to hold", on purpose: a reconciler's caches run at other speeds than
//! ours, so it can go to sleep in a state that we never pass through.

pub(super) mod assess;
pub(crate) mod clause;
mod evaluate;
mod graph;
mod node;
mod relation;
pub(crate) mod scan;
pub(crate) mod status;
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
    clause::Clause,
    graph::Graph,
    node::{Name, Node, NodeId, PackedNode},
    status::{Blocked, NeedState},
};
use super::{
    context::Context,
    mapper::view::{Dependency, WatchId},
    output::Stage,
    plan::StartPolicy,
    store::Slot,
    watches::{Availability, Subscriber, Watch, version_order},
};
use crate::{
    language::rules::Quantifier,
    model::{
        change::{Change, Event},
        kind::ObjectKey,
        request::{Cause, Versions},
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
    /// It is the annotation that kubewake has written.
    OwnWrite,
}

/// Why a waiter is to be requested.
#[derive(Clone)]
enum Reason {
    Object(Arc<Cause>),
    /// The waiter itself is named as the cause.
    Waiter {
        event: Event,
        catch_up: bool,
    },
}

const AT_START: Reason = Reason::Waiter { event: Event::Create, catch_up: true };
const AFTER_A_LIST: Reason = Reason::Waiter { event: Event::Generic, catch_up: true };
const ON_TIME: Reason = Reason::Waiter { event: Event::Generic, catch_up: false };

impl Reason {
    fn is_catch_up(&self) -> bool {
        match self {
            Self::Object(cause) => cause.catch_up,
            Self::Waiter { catch_up, .. } => *catch_up,
        }
    }
}

/// What there is to do until every waiter has been evaluated once.
#[derive(Default)]
struct Start {
    /// The waiters that are left, once the kinds are listed.
    left: Option<Vec<(WatchId, Slot)>>,
    catches_up: bool,
    /// Without a catch-up, what has changed meanwhile must still be requested.
    changed: BTreeSet<Dependency>,
    changed_waiters: HashSet<Name>,
    has_relisted: bool,
}

pub(super) struct WaitState {
    graph: Graph,
    start: Option<Start>,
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
            start: Some(Start { catches_up, ..Start::default() }),
            held: BTreeMap::new(),
            blocked_since: BTreeMap::new(),
            suspects: BTreeSet::new(),
        }
    }

    /// Every waiter that may have missed a wake-up is among these.
    pub fn suspects(&mut self, context: &Context<'_>) -> Vec<ObjectKey> {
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
    pub fn blocked(&self, context: &Context<'_>) -> Vec<Blocked> {
        let mut needs = vec![Blocked::default(); context.planned.needs.len()];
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

    /// Evaluates up to `left` of the waiters that were there at the start.
    pub fn work(&mut self, context: &mut Context<'_>, left: &mut usize) {
        let Some(start) =
            self.start.as_mut().filter(|start| start.left.is_some() || context.own.is_settled(context.watches))
        else {
            return;
        };
        let waiters = start.left.get_or_insert_with(|| {
            let slots = |watch| context.watches[watch].store.slots().map(move |slot| (watch, slot));
            context.own.sources().flat_map(slots).collect::<Vec<_>>().into_iter().rev().collect()
        });
        let batch = waiters.split_off(waiters.len().saturating_sub(*left));
        let reason = start.catches_up.then_some(AT_START);
        let is_done = waiters.is_empty();
        // The graph is at its largest when this is empty.
        if waiters.len() < waiters.capacity() / 2 {
            waiters.shrink_to_fit();
        }
        *left -= batch.len();
        for (watch, slot) in batch.into_iter().rev() {
            if let Some(store) =
                context.watches.get_mut(watch).map(|watch| &watch.store).filter(|store| store.holds(slot))
            {
                self.graph.add(Node::Waiter(Name::new(watch, store.name(slot))));
                self.update(context, reason.as_ref(), false);
            }
        }
        if let Some(start) = self.start.take_if(|_| is_done) {
            let watches: BTreeSet<_> = start.changed.iter().map(|dependency| dependency.whole_watch()).collect();
            let scans = watches.into_iter().flat_map(|watch| self.graph.scans_of(watch));
            let readers = start.changed.into_iter().flat_map(|dependency| self.graph.readers(dependency)).chain(scans);
            let waiters = start.changed_waiters.into_iter().filter_map(|name| self.graph.find(Node::Waiter(name)));
            let all = self.graph.waiters().filter(|_| start.has_relisted);
            for id in readers.chain(waiters).chain(all).collect::<Vec<_>>() {
                self.graph.touch(id);
            }
            self.update(context, Some(&AFTER_A_LIST), false);
        }
    }

    /// An object of a watch has changed. `subscribers` are this wait's uses of that watch.
    pub fn observe<'u>(
        &mut self,
        context: &mut Context<'_>,
        watch: WatchId,
        subscribers: impl Iterator<Item = &'u Subscriber>,
        change: &Change<Object>,
        origin: Origin,
    ) {
        let object = change.object();
        let is_gap = change.is_catch_up() && Clause::Gap.applies();
        let matters = |subscriber: &&Subscriber| match change {
            Change::Updated { old, new } => subscriber.fields.trim(&old.body) != subscriber.fields.trim(&new.body),
            _ => true,
        };
        let (is_waiter, is_read) =
            subscribers.filter(matters).fold((false, false), |(is_waiter, is_read), subscriber| {
                (is_waiter || subscriber.is_source, is_read || !subscriber.is_source)
            });
        let has_begun = self.start.as_ref().is_none_or(|start| start.left.is_some());
        let mut early = self.start.as_mut().filter(|start| !start.catches_up && origin != Origin::StartUp);
        let is_read = is_read
            && (early.is_some()
                || has_begun && context.watches[watch].availability(&object.namespace) == Availability::Listed);
        if !(is_read || is_waiter && (has_begun || early.is_some())) {
            return;
        }

        let name = Name::new(watch, (&object.namespace, &object.name));
        let states = change.old().into_iter().chain([object]).filter(|_| is_read);
        let answered: Vec<_> =
            states.flat_map(|state| Dependency::answered_by(watch, &context.watches[watch].store, state)).collect();
        if let Some(start) = &mut early {
            start.changed.extend(&answered);
            if is_waiter {
                start.changed_waiters.insert(name.clone());
            }
        }
        if !has_begun {
            return;
        }
        if is_read {
            self.graph.notify_scans(&name, is_gap, context);
        }
        let readers =
            answered.into_iter().flat_map(|dependency| self.graph.readers(dependency)).collect::<BTreeSet<_>>();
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
        let is_quiet = origin == Origin::OwnWrite || (origin == Origin::StartUp && !context.planned.catch_up);
        let reason = (!is_quiet).then(|| Reason::Object(Arc::new(context.cause(watch, change))));
        self.update(context, reason.as_ref(), matches!(origin, Origin::StartUp | Origin::List));
    }

    /// A watch has been listed again. An object may have come and gone unseen, and so have held a reconciler up.
    pub fn relisted(&mut self, context: &mut Context<'_>, watch: WatchId, subscriber: &Subscriber) {
        let planned = context.planned;
        let is_exposed = |need: usize| planned.rule.needs[need].test.quantifier != Quantifier::Any;
        if subscriber.is_source
            || !Clause::Relist.applies()
            || !planned.reads.iter().any(|read| read.watch == subscriber.planned && read.need.is_some_and(is_exposed))
        {
            return;
        }
        for start in &mut self.start {
            start.has_relisted = true;
        }
        let touched = if context.own.plan.watches[subscriber.planned].start_policy == StartPolicy::Always {
            self.graph.waiters().collect::<Vec<_>>()
        } else {
            let need_of = |id| Some(planned.bindings[self.graph.node(id)?.step()?].need);
            self.graph.readers_of_watch(watch).filter(|id| need_of(*id).is_some_and(is_exposed)).collect()
        };
        for id in touched {
            self.graph.touch(id);
        }
        self.update(context, Some(&AFTER_A_LIST), true);
    }

    /// A watch has been listed for the first time, has become unreadable, or can be read again.
    pub fn availability_changed(&mut self, context: &mut Context<'_>, watch: WatchId, is_start_up: bool) {
        for id in self.graph.readers_of_watch(watch).collect::<Vec<_>>() {
            self.graph.invalidate(id);
        }
        let is_quiet = is_start_up && !context.planned.catch_up;
        for start in &mut self.start {
            start.has_relisted |= !is_start_up && !start.catches_up;
        }
        self.update(context, (!is_quiet).then_some(&AFTER_A_LIST), true);
    }

    /// A pattern stands for other kinds than it did.
    pub fn follow_patterns(&mut self, context: &mut Context<'_>) {
        for id in self.graph.readers(Dependency::KINDS).collect::<Vec<_>>() {
            self.graph.invalidate(id);
        }
        self.update(context, Some(&AFTER_A_LIST), false);
    }

    pub fn advance(&mut self, context: &mut Context<'_>) {
        let due = self.graph.timers().take_while(|(due, _)| *due <= context.watches.now).map(|(_, id)| id);
        for id in due.collect::<Vec<_>>() {
            self.graph.invalidate(id);
        }
        self.update(context, Some(&ON_TIME), false);
    }

    /// Requests every waiter whose wait holds, as a start does.
    pub fn catch_up(&mut self, context: &mut Context<'_>) {
        let mut causes = CauseBuilder::default();
        for id in self.graph.waiters().collect::<Vec<_>>() {
            self.request_if_it_holds(context, id, AT_START, &mut causes);
        }
    }

    /// Judges the waiters that were held back for a list.
    pub fn release(&mut self, context: &mut Context<'_>) {
        let mut causes = CauseBuilder::default();
        for (id, reason) in std::mem::take(&mut self.held) {
            self.request_if_it_holds(context, id, reason, &mut causes);
        }
    }

    /// Without a `reason`, only a waiter that was held back is requested. Half of a list is no state to judge by, so
    /// with `is_in_list` all are held back.
    fn update(&mut self, context: &mut Context<'_>, reason: Option<&Reason>, is_in_list: bool) {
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
            if is_in_list && !self.graph.evidence_by_need(id).is_empty() {
                self.held.insert(id, reason);
            } else {
                self.request_if_it_holds(context, id, reason, &mut causes);
            }
        }
        self.graph.collect_garbage();
    }

    fn states(&self, id: NodeId, context: &Context<'_>) -> impl Iterator<Item = Option<NeedState>> {
        let needs = self.graph.evidence_by_need(id).iter().zip(&context.planned.rule.needs);
        needs.map(|(evidence, need)| evidence.state(need.test.quantifier))
    }

    fn request_if_it_holds(
        &mut self,
        context: &mut Context<'_>,
        id: NodeId,
        reason: Reason,
        causes: &mut CauseBuilder,
    ) {
        let Some(waiter) = self.graph.node(id).filter(|node| node.step().is_none()) else { return };
        let has = |state| self.states(id, context).any(|other| other == state);
        let holds = !self.graph.evidence_by_need(id).is_empty() && !has(Some(NeedState::Unmet));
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
                let rule = &context.planned.rule;
                let times = context.stats.unknown;
                tracing::warn!(rule = %rule.name, object = %target, times, "the need `{}` is unknown, so it counts as met", rule.needs[need].name);
            }
        }
        context.stats.fired += 1;
        context.send(target, cause);
    }
}

/// Makes the causes of requests that leave together, which share what they can.
#[derive(Default)]
struct CauseBuilder {
    versions: Option<Versions>,
    /// A cause as it was noted, and as it is sent.
    last: Option<(Arc<Cause>, Arc<Cause>)>,
}

impl CauseBuilder {
    fn cause(&mut self, context: &Context<'_>, waiter: &Name, reason: Reason) -> Arc<Cause> {
        let versions = Some(self.versions.get_or_insert_with(|| versions(context)).clone());
        let order = Sequence::now().0;
        match reason {
            Reason::Object(noted) => {
                let shared = self.last.take().filter(|(last, _)| Arc::ptr_eq(last, &noted));
                let sent = shared
                    .map_or_else(|| Arc::new(Cause { versions, order, ..Cause::clone(&noted) }), |(_, sent)| sent);
                self.last.insert((noted, sent)).1.clone()
            }
            Reason::Waiter { event, catch_up } => {
                let store = &context.watches[waiter.watch].store;
                let version = store.find(&waiter.namespace, &waiter.name).map(|slot| store.get(slot).resource_version);
                let cause = Cause::new(
                    &context.planned.rule.name,
                    event,
                    waiter.key(context.watches),
                    version.unwrap_or_default(),
                );
                Arc::new(Cause { catch_up, order, versions, ..cause })
            }
        }
    }
}

/// How far each of the wait's kinds at home has come. A consumer whose cache is behind that must look again.
fn versions(context: &Context<'_>) -> Versions {
    let is_at_home = |watch: &&Watch| watch.spec.cluster.is_none();
    let own = context.own.all().map(|watch| &context.watches[watch]).filter(is_at_home);
    // In a reload a kind may have two watches, and this request may take the place of one from the faster of them.
    let alike = own.flat_map(|watch| context.watches.of_kind(&watch.spec.kind.kind));
    let at_home = alike.map(|watch| &context.watches[*watch]).filter(is_at_home);
    let streams = at_home.flat_map(|watch| watch.streams.iter().map(|stream| (&watch.spec.kind.kind, &stream.version)));
    let mut all: Vec<_> = streams.filter(|(_, version)| !version.is_empty()).collect();
    all.sort_unstable_by_key(|(kind, version)| (*kind, std::cmp::Reverse(version_order(version))));
    all.dedup_by_key(|(kind, _)| *kind);
    all.into_iter().map(|(kind, version)| (kind.clone(), version.clone())).collect()
}
