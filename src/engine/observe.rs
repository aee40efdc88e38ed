//! What becomes of an object's event: it is stored, and the rules that use its watch hear of the change.

use smol_str::SmolStr;

use super::{
    Core,
    mapper::{
        eval::LateMatch,
        view::{Dependency, WatchId},
    },
    output::Output,
    reload::Phase,
    store::Slot,
    wait::Origin,
    watches::{
        event::{State, StreamId},
        version_order,
    },
};
use crate::{
    language::step::step_numbered,
    model::{
        change::{Arrival, Change, Versioned, WatchEventType, changes_between},
        kind::ObjectKey,
        sequence::Sequence,
        value::decode::Object,
    },
};

impl Core {
    pub(super) fn observe(&mut self, stream: StreamId, event_type: WatchEventType, object: Object, out: &mut Output) {
        let has_server = self.watches.offline.is_none();
        let Some(watch) = self.watches.get_mut(stream.watch) else { return };
        watch.events += 1;
        let progress = &mut watch.streams[stream.part];
        if !matches!(event_type, WatchEventType::Listed | WatchEventType::Vanished) {
            progress.version = object.resource_version.clone();
        } else {
            progress.version =
                std::cmp::max_by_key(&progress.version, &object.resource_version, |it| version_order(it)).clone();
            // A long first list is no failure, whatever came before it.
            progress.failing_since = progress.failing_since.filter(|_| progress.listed);
        }
        if matches!(event_type, WatchEventType::Deleted | WatchEventType::Vanished) {
            return self.observe_removal(stream, event_type, object, out);
        }
        if event_type == WatchEventType::Modified && out.traces.is_none() && watch.store.put_if_unchanged(&object) {
            return;
        }

        let (slot, mut last) = watch.store.put(&object);
        let is_unchanged = last.as_ref().is_some_and(|last| last.body == object.body);
        // Under a label selector the server also says "added" of an old object that has come to match.
        let arrival = match (event_type, &last) {
            (WatchEventType::Added, None) if watch.spec.labels.selects_all() => Arrival::Watched,
            (WatchEventType::Modified, Some(_)) => Arrival::Watched,
            _ => Arrival::Listed,
        };
        // A store that was restored gives out the same versions again.
        let is_in_doubt = progress
            .unreachable_at
            .as_ref()
            .is_some_and(|at| version_order(at) < version_order(&object.resource_version));
        let is_version_reused =
            event_type == WatchEventType::Listed && (progress.restored || is_in_doubt || has_server && !is_unchanged);
        if let Some(last) = last.as_mut().filter(|last| is_version_reused && !last.is_recreated(&object)) {
            last.resource_version = SmolStr::default();
        }
        if !is_unchanged {
            if let Some(last) = &last {
                self.keep_former(stream.watch, last, Some(&object), arrival);
            }
            self.wake_late_matches(stream.watch, &object, Some(slot), out);
        }
        for change in changes_between(last, object, arrival) {
            let has_fired = self.evaluate(stream, &change, out);
            // Most updates change nothing that rules read, and the next of those will be judged as this one was.
            if is_unchanged
                && !has_fired
                && matches!(change, Change::Updated { .. })
                && let Some(watch) = self.watches.get_mut(stream.watch)
            {
                watch.store.skip_if_unchanged(slot);
            }
        }
    }

    fn observe_removal(&mut self, stream: StreamId, event_type: WatchEventType, object: Object, out: &mut Output) {
        let Some(store) = self.watches.get_mut(stream.watch).map(|watch| &mut watch.store) else { return };
        let last = store.find(&object.namespace, &object.name).map(|slot| store.remove(slot));
        let arrival = if event_type == WatchEventType::Deleted { Arrival::Watched } else { Arrival::Listed };
        if let Some(last) = &last {
            self.keep_former(stream.watch, last, None, arrival);
        }
        self.wake_late_matches(stream.watch, &object, None, out);
        // A wait must find those that read the state that it knew, which need not be the last.
        if let Some(last) = last.clone().filter(|last| !last.is_recreated(&object) && last.body != object.body) {
            let last = Object { resource_version: object.resource_version.clone(), ..last };
            self.tell_waits(stream.watch, &Change::Deleted(last), Origin::Watch, out);
        }
        if let Some(last) = last.filter(|last| last.is_recreated(&object)) {
            self.evaluate(stream, &Change::Vanished(last), out);
        }
        let change = if arrival == Arrival::Watched { Change::Deleted(object) } else { Change::Vanished(object) };
        self.evaluate(stream, &change, out);
    }

    /// Ends a list that was opened at `opened`: what it lacked has vanished.
    pub(super) fn finish_list(&mut self, stream: StreamId, opened: Sequence, version: SmolStr, out: &mut Output) {
        let watch = &self.watches[stream.watch];
        for slot in watch.store.unlisted(|namespace| watch.spec.part_covers(stream.part, namespace)) {
            self.observe(stream, WatchEventType::Vanished, self.watches[stream.watch].store.get(slot), out);
        }
        let Some(watch) = self.watches.get_mut(stream.watch) else { return };
        let progress = &mut watch.streams[stream.part];
        let is_relist = std::mem::replace(&mut progress.listed, true);
        progress.is_listing = false;
        progress.restored = false;
        progress.version = version;
        progress.unreachable_at = None;
        if progress.state == State::Listing {
            progress.state = State::Watching;
        }
        progress.recover();
        let is_late = progress.late;
        watch.store.shrink_if_empty();
        for subscriber in watch.subscribers.clone().iter().filter(|subscriber| !is_relist && !subscriber.is_wait) {
            self.with_rule(subscriber.rule, out, |state, context| {
                if subscriber.is_mapper() {
                    state.retry(context);
                } else if context.planned.catch_up || is_late {
                    state.cover_unseen_deletes(context);
                }
            });
        }
        self.mark_current(stream, opened, out);
        if is_relist {
            self.tell_of_relist(stream.watch, out);
        }
        self.publish_availability(stream, out);
        self.release_waiters(stream.watch, out);
    }

    /// The stream has delivered every change made before `as_of`. No older firing can have a late match from it, and
    /// it can fire no rule that needs a state which ended before then.
    pub(super) fn mark_current(&mut self, stream: StreamId, as_of: Sequence, out: &mut Output) {
        let Some(watch) = self.watches.get_mut(stream.watch) else { return };
        watch.streams[stream.part].current = as_of;
        let mut read = Vec::new();
        for subscriber in watch.subscribers.clone().iter().filter(|subscriber| !subscriber.is_wait) {
            self.with_rule(subscriber.rule, out, |state, context| {
                state.close(context);
                read.extend(context.own.reads().filter(|watch| context.watches[*watch].store.former_count() > 0));
            });
        }
        read.sort_unstable();
        read.dedup();
        // In a recording, every kind counts as current, and the engine knows when a gap has ended.
        for watch in read.into_iter().filter(|_| !self.plan.options.offline) {
            let readers = self.watches[watch].subscribers.iter().filter(|subscriber| subscriber.is_mapper());
            let needed_since = |rule| {
                let running = &self.rules[&rule];
                running.watches.sources_current(&self.watches).min(running.state.pending.since())
            };
            let since = readers.map(|subscriber| needed_since(subscriber.rule)).min().unwrap_or(Sequence::ALWAYS);
            if let Some(watch) = self.watches.get_mut(watch) {
                watch.store.forget_former(since, usize::MAX);
            }
        }
    }

    /// Lets mappers find `last` for as long as an older change of a rule's source may still arrive.
    fn keep_former(&mut self, id: WatchId, last: &Object, new: Option<&Object>, arrival: Arrival) {
        let Some(watch) = self.watches.get_mut(id).filter(|watch| !watch.former.is_empty()) else { return };
        // In a recording, the order of the events is the true one.
        let is_in_order = self.plan.options.offline && arrival == Arrival::Watched;
        if is_in_order || new.is_some_and(|new| watch.former.trim(&new.body) == watch.former.trim(&last.body)) {
            return;
        }
        watch.store.keep_former(last);
        let most = self.pending_cap.saturating_add(watch.store.len());
        if watch.store.former_count() > most {
            watch.store.forget_former(Sequence::NEVER, most);
            watch.former_dropped_at = Some(Sequence::now());
        }
    }

    /// Says whether any rule fired.
    fn evaluate(&mut self, stream: StreamId, change: &Change<Object>, out: &mut Output) -> bool {
        let watch = &self.watches[stream.watch];
        let progress = &watch.streams[stream.part];
        let subscribers = watch.subscribers.clone();
        let at_start_up = !progress.listed && !progress.late && matches!(change, Change::Gap { last: None, .. });
        if subscribers.iter().any(|subscriber| subscriber.is_wait) {
            let origin = if at_start_up {
                Origin::StartUp
            } else if progress.is_listing && change.is_catch_up() {
                Origin::List
            } else {
                Origin::Watch
            };
            self.tell_waits(stream.watch, change, origin, out);
        }
        let mut has_fired = false;
        for subscriber in subscribers.iter().filter(|subscriber| subscriber.is_source && !subscriber.is_wait) {
            let running = &self.rules[&subscriber.rule];
            let planned = running.watches.planned();
            if running.phase != Phase::Draining && (planned.catch_up || !at_start_up) && !planned.is_own_write(change) {
                has_fired |= self
                    .with_rule(subscriber.rule, out, |state, context| state.evaluate(context, stream.watch, change));
            }
        }
        has_fired
    }

    fn wake_late_matches(&mut self, watch: WatchId, object: &Object, slot: Option<Slot>, out: &mut Output) {
        let mut answered = None;
        for subscriber in self.watches[watch].subscribers.clone().iter().filter(|subscriber| subscriber.is_mapper()) {
            self.with_rule(subscriber.rule, out, |state, context| {
                if state.pending.has_open() {
                    let store = &context.watches[watch].store;
                    let answered = answered.get_or_insert_with(|| Dependency::answered_by(watch, store, object));
                    let planned = context.planned;
                    let key = ObjectKey::new(
                        &context.watches[watch].spec.kind.kind,
                        object.namespace.clone(),
                        object.name.clone(),
                    );
                    let reads = planned.reads.iter().filter(|read| read.watch == subscriber.planned);
                    for step in reads.filter_map(|read| step_numbered(&planned.rule.chain, read.step)) {
                        state.match_late(context, LateMatch { step, watch, key: &key, slot }, answered);
                    }
                }
            });
        }
    }
}
