//! Events in, requests out. It is synchronous and does no I/O: `replay`, `test`, `run` and embedders all drive this.
//!
//! `docs/guarantees.md` states what it promises.

pub(crate) mod output;
mod pending;
pub(crate) mod replayer;
mod rule;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use smol_str::SmolStr;

use self::{
    output::{Output, RuleStats},
    rule::{Context, RuleState},
};
use crate::{
    mapper::view::{Dependency, KindFacts, Kinds, WatchId},
    model::{
        builtin_kinds,
        change::{Arrival, Change, Versioned, WatchEventType, changes_between},
        group_kind::GroupKind,
    },
    plan::{CHANGED_BY_ANY_WRITE, Plan},
    store::{Slot, Store},
    value::decode::Object,
};

/// How many more pending firings than watched objects a rule may have, before they collapse into a resync.
pub(crate) const PENDING_CAP: usize = 10_000;

/// A moment in the engine's own time, which only orders what it is told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(u64);

impl Sequence {
    pub const NEVER: Self = Self(0);
    pub const ALWAYS: Self = Self(u64::MAX);

    /// Later than every sequence so far, in any engine: after a reload, two of them feed one queue.
    /// Take it before opening a list or a watch.
    pub fn now() -> Self {
        static CLOCK: AtomicU64 = AtomicU64::new(1);
        Self(CLOCK.fetch_add(1, Ordering::Relaxed))
    }
}

/// One stream of a watch: all of it, or one of its namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamId {
    pub watch: WatchId,
    pub part: usize,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    listed: bool,
    /// The first list came too late to count as start-up.
    late: bool,
    /// The store holds every change made before this moment.
    current: Sequence,
}

pub(crate) struct Core {
    plan: Arc<Plan>,
    stores: Vec<Store>,
    /// For each watch, and each of its parts.
    progress: Vec<Vec<Progress>>,
    kinds: Kinds,
    states: Vec<RuleState>,
    /// For each watch, how many objects it was told of.
    events: Vec<u64>,
    pub pending_cap: usize,
}

impl Core {
    pub fn new(plan: Arc<Plan>) -> Self {
        let builtin = plan.kinds().into_iter().filter_map(|named| {
            let api_version =
                named.version.as_ref().map(|version| named.kind.api_version(version)).unwrap_or_default().into();
            builtin_kinds::is_namespaced(&named.kind)
                .map(|namespaced| (named.kind, KindFacts { namespaced, api_version }))
        });
        Self {
            stores: plan.watches.iter().map(|watch| Store::new(&watch.projection, &watch.indexes)).collect(),
            progress: plan.watches.iter().map(|watch| vec![Progress::default(); watch.parts()]).collect(),
            kinds: builtin.collect(),
            states: (0..plan.rules.len()).map(RuleState::new).collect(),
            events: vec![0; plan.watches.len()],
            pending_cap: PENDING_CAP,
            plan,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn learn_kind(&mut self, kind: &GroupKind, facts: KindFacts) {
        self.kinds.insert(kind.clone(), facts);
    }

    pub fn kind_facts(&self, kind: &GroupKind) -> Option<&KindFacts> {
        self.kinds.get(kind)
    }

    /// Starts a list, whose items are then [`WatchEventType::Listed`]. It is applied in place, so a relist costs no memory.
    pub fn begin_list(&mut self, feed: StreamId) {
        let watch = &self.plan.watches[feed.watch];
        self.stores[feed.watch].begin_list(|namespace| watch.part_covers(feed.part, namespace));
    }

    /// Ends a list that was opened at `opened`: what it lacked has vanished. Call [`Self::work`] next.
    pub fn finish_list(&mut self, feed: StreamId, opened: Sequence, out: &mut Output) {
        let watch = &self.plan.watches[feed.watch];
        for slot in self.stores[feed.watch].unlisted(|namespace| watch.part_covers(feed.part, namespace)) {
            let last = self.stores[feed.watch].get(slot);
            self.observe(feed, WatchEventType::Vanished, last, out);
        }
        self.progress[feed.watch][feed.part].listed = true;
        self.mark_current(feed, opened);
    }

    /// The first list has been long in coming, so `catchUp: false` no longer excuses what it holds.
    pub fn end_start_up(&mut self, feed: StreamId) {
        self.progress[feed.watch][feed.part].late = true;
    }

    /// The stream has delivered every change made before `as_of`, so no older firing can have a late match from it.
    pub fn mark_current(&mut self, feed: StreamId, as_of: Sequence) {
        self.progress[feed.watch][feed.part].current = as_of;
        for &rule in &self.plan.watches[feed.watch].read_by {
            self.states[rule].pending.close_before(current_for(&self.plan, &self.progress, rule));
        }
    }

    /// Stores an object that was already there, and fires nothing.
    pub fn seed(&mut self, watch: WatchId, object: &Object) {
        self.stores[watch].put(object);
    }

    pub fn stored(&self, watch: WatchId, namespace: &str, name: &str) -> Option<Object> {
        self.stores[watch].find(namespace, name).map(|slot| self.stores[watch].get(slot))
    }

    pub fn observe(&mut self, feed: StreamId, seen: WatchEventType, object: Object, out: &mut Output) {
        self.events[feed.watch] += 1;
        let store = &mut self.stores[feed.watch];
        if matches!(seen, WatchEventType::Deleted | WatchEventType::Vanished) {
            let last = store.find(&object.namespace, &object.name).map(|slot| store.remove(slot));
            self.wake_late_matches(feed.watch, &object, None, out);
            if let Some(last) = last.filter(|last| last.is_recreated(&object)) {
                self.evaluate(feed, &Change::Vanished(last), out);
            }
            let change =
                if seen == WatchEventType::Deleted { Change::Deleted(object) } else { Change::Vanished(object) };
            self.evaluate(feed, &change, out);
            return;
        }
        if seen == WatchEventType::Modified && out.traces.is_none() && store.put_if_unchanged(&object) {
            return;
        }

        let (slot, last) = store.put(&object);
        let is_unchanged = last.as_ref().is_some_and(|last| last.body == object.body);
        if !is_unchanged {
            self.wake_late_matches(feed.watch, &object, Some(slot), out);
        }
        // Under a label selector the server also says "added" of an old object that has come to match.
        let arrival = match (seen, &last) {
            (WatchEventType::Added, None) if self.plan.watches[feed.watch].labels.selects_all() => Arrival::Watched,
            (WatchEventType::Modified, Some(_)) => Arrival::Watched,
            _ => Arrival::Listed,
        };
        for change in changes_between(last, object, arrival) {
            let has_fired = self.evaluate(feed, &change, out);
            // Most updates change nothing that rules read, and the next of those will be judged as this one was.
            if is_unchanged && !has_fired && matches!(change, Change::Updated { .. }) {
                self.stores[feed.watch].skip_if_unchanged(slot);
            }
        }
    }

    /// Says whether any rule fired.
    fn evaluate(&mut self, feed: StreamId, change: &Change<Object>, out: &mut Output) -> bool {
        if self.is_own_write(change) {
            return false;
        }
        let Progress { listed, late, .. } = self.progress[feed.watch][feed.part];
        let at_start_up = !listed && !late && matches!(change, Change::Gap { last: None, .. });
        let (mut context, states) = self.split(out);
        let plan = context.plan;
        let mut has_fired = false;
        for &rule in &plan.watches[feed.watch].fires {
            if plan.rules[rule].catch_up || !at_start_up {
                has_fired |= states[rule].evaluate(&mut context, change);
            }
        }
        has_fired
    }

    /// Whether `change` sets kubewake's own annotation and nothing else that rules read.
    fn is_own_write(&self, change: &Change<Object>) -> bool {
        let (Some(key), Change::Updated { old, new }) = (&self.plan.options.own_annotation, change) else {
            return false;
        };
        let metadata = SmolStr::new_static("metadata");
        let annotation = [metadata.clone(), SmolStr::new_static("annotations"), key.clone()];
        let [version, generation, managers] =
            CHANGED_BY_ANY_WRITE.map(|key| [metadata.clone(), SmolStr::new_static(key)]);
        let (before, written) = (old.body.at(&annotation), new.body.at(&annotation));
        // kubewake's values are rising times. Applying an edited, older copy of the object turns that back.
        let is_stale_edit = written.as_str() < before.as_str() && old.body.at(&generation) != new.body.at(&generation);
        !written.is_absent()
            && written != before
            && !is_stale_edit
            && !old.body.differs_except(&new.body, &[&annotation, &version, &generation, &managers])
    }

    fn wake_late_matches(&mut self, watch: WatchId, object: &Object, slot: Option<Slot>, out: &mut Output) {
        let (mut context, states) = self.split(out);
        let (plan, store) = (context.plan, &context.stores[watch]);
        let mut answered = None;
        for &rule in &plan.watches[watch].read_by {
            if states[rule].pending.has_open() {
                let answered = answered.get_or_insert_with(|| Dependency::answered_by(watch, store, object));
                let read_once = plan.rules[rule].reads.iter().filter(|read| **read == watch).count() == 1;
                states[rule].remap_dependants(
                    &mut context,
                    answered,
                    slot.filter(|_| read_once).map(|slot| (watch, slot)),
                );
            }
        }
    }

    /// Maps up to `limit` of the firings that waited for a list, and says whether it should be called again.
    pub fn work(&mut self, limit: usize, out: &mut Output) -> bool {
        let (mut context, states) = self.split(out);
        let mut left = limit;
        states.iter_mut().for_each(|runner| runner.map_waiting(&mut context, &mut left));
        left == 0
    }

    /// Whether a Rust mapper has failed, and waits for [`Self::retry`].
    pub fn has_retries(&self) -> bool {
        self.states.iter().any(|runner| runner.pending.has_failed())
    }

    pub fn retry(&mut self, out: &mut Output) {
        let (mut context, states) = self.split(out);
        states.iter_mut().for_each(|runner| runner.retry(&mut context));
    }

    /// Fires `rule` as a start-up would, for a consumer that has missed its requests so far.
    pub fn catch_up(&mut self, rule: usize, out: &mut Output) {
        let (mut context, states) = self.split(out);
        let store = &context.stores[context.plan.rules[rule].source];
        for slot in store.slots() {
            states[rule].evaluate(&mut context, &Change::Gap { last: None, new: store.get(slot) });
        }
    }

    pub fn is_listed(&self, watch: WatchId) -> bool {
        self.progress[watch].iter().all(|part| part.listed)
    }

    pub fn all_listed(&self) -> bool {
        (0..self.progress.len()).all(|watch| self.is_listed(watch))
    }

    pub fn holds_any_in(&self, namespace: &str) -> bool {
        self.stores.iter().any(|store| store.slots().any(|slot| store.name(slot).0 == namespace))
    }

    pub fn rule_stats(&self, rule: usize) -> RuleStats {
        RuleStats { pending: self.states[rule].pending.len(), ..self.states[rule].stats }
    }

    /// How many objects a watch has been told of, and how many it holds.
    pub fn watch_stats(&self, watch: WatchId) -> (u64, usize) {
        (self.events[watch], self.stores[watch].len())
    }

    fn split<'a>(&'a mut self, out: &'a mut Output) -> (Context<'a>, &'a mut [RuleState]) {
        let Self { plan, stores, progress, kinds, states, pending_cap, .. } = self;
        (Context { plan, stores, progress, kinds, pending_cap: *pending_cap, out }, states)
    }
}

/// The moment up to which every store that the mapper of `rule` reads is complete.
fn current_for(plan: &Plan, progress: &[Vec<Progress>], rule: usize) -> Sequence {
    let parts = plan.rules[rule].reads.iter().flat_map(|watch| &progress[*watch]);
    parts.map(|part| part.current).min().unwrap_or(Sequence::ALWAYS)
}
