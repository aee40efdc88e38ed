//! What becomes of a watch's event: it is stored, and the rules and waits that subscribe to the watch hear of it.

use smol_str::SmolStr;

use super::{
    Core,
    context::Origin,
    mapper::view::Dependency,
    output::Output,
    running::Phase,
    store::Slot,
    wait::WaitState,
    watches::{
        event::StreamId,
        stream::{Availability, Timing},
        subscriber::{Role, SubscriberKey},
        watch::Stored,
    },
};
use crate::model::{
    change::{Arrival, Change, Versioned, WatchEventType, changes_between},
    id::{RuleId, WatchId},
    sequence::Sequence,
    value::decode::Object,
};

impl Core {
    pub(super) fn observe(&mut self, stream: StreamId, event_type: WatchEventType, object: Object, out: &mut Output) {
        let watch = &mut self.watches[stream.watch];
        let version = object.resource_version.as_str();
        let _span =
            tracing::debug_span!("event", r#type = ?event_type, object = %watch.key_of(&object), version).entered();
        watch.count_event(stream.part, event_type, &object);
        if event_type == WatchEventType::Modified && out.traces.is_none() && watch.store.put_if_unchanged(&object) {
            tracing::debug!("nothing is woken, since no field has changed that a rule or a wait reads");
            return;
        }
        let Stored { last, slot, arrival } = watch.store_event(stream.part, event_type, &object);
        let is_unchanged = slot.is_some() && last.as_ref().is_some_and(|last| last.body == object.body);
        if !is_unchanged {
            if let Some(last) = &last {
                // An older change of a rule's source may still arrive, and its mapper must find this state.
                watch.keep_former(last, slot.and(Some(&object)), self.pending_cap);
            }
            self.wake_late_matches(stream.watch, &object, slot, out);
        }
        let Some(slot) = slot else { return self.announce_removal(stream, last, object, arrival, out) };
        for change in changes_between(last, object, arrival) {
            let has_fired = self.announce(stream, &change, out);
            // Most updates change nothing that rules read, and the next of those would fare as this one has.
            if is_unchanged && !has_fired && matches!(change, Change::Updated { .. }) {
                self.watches[stream.watch].store.skip_if_unchanged(slot);
            }
        }
    }

    fn announce_removal(
        &mut self,
        stream: StreamId,
        last: Option<Object>,
        object: Object,
        arrival: Arrival,
        out: &mut Output,
    ) {
        match last {
            Some(last) if last.is_recreated(&object) => {
                self.announce(stream, &Change::Vanished(last), out);
            }
            // A wait must find those that read the state that it knew, which need not be the last.
            Some(last) if last.body != object.body => {
                let last = Object { resource_version: object.resource_version.clone(), ..last };
                self.tell_waits(stream.watch, &Change::Deleted(last), Origin::Watch, out);
            }
            _ => {}
        }
        let change = if arrival == Arrival::Watched { Change::Deleted(object) } else { Change::Vanished(object) };
        self.announce(stream, &change, out);
    }

    /// Tells the subscribers of a change, and says whether any rule fired.
    fn announce(&mut self, stream: StreamId, change: &Change<Object>, out: &mut Output) -> bool {
        let watch = &self.watches[stream.watch];
        let subscribers = watch.subscribers.clone();
        let status = &watch.streams[stream.part];
        let is_first_list = !status.is_listed() && status.timing == Timing::AtStartUp;
        let origin = if is_first_list && matches!(change, Change::Gap { last: None, .. }) {
            Origin::StartUp
        } else if status.is_listing() && change.is_catch_up() {
            Origin::List
        } else {
            Origin::Watch
        };
        self.tell_waits(stream.watch, change, origin, out);
        let mut has_fired = false;
        for SubscriberKey { owner, role, .. } in subscribers.iter().map(|subscriber| subscriber.key) {
            if role == Role::Source && self.running[&owner].phase != Phase::Draining {
                let fired =
                    self.with_rule(owner, out, |rule, context| rule.observe(context, stream.watch, change, origin));
                has_fired |= fired == Some(true);
            }
        }
        has_fired
    }

    fn tell_waits(&mut self, watch: WatchId, change: &Change<Object>, origin: Origin, out: &mut Output) {
        let subscribers = self.watches[watch].subscribers.clone();
        for id in self.waits_on(watch) {
            let own = subscribers.iter().filter(|subscriber| subscriber.key.owner == id);
            self.with_wait(id, out, |wait, context| wait.observe(context, watch, own, change, origin));
        }
    }

    fn wake_late_matches(&mut self, watch: WatchId, object: &Object, slot: Option<Slot>, out: &mut Output) {
        let mut answered = None;
        for subscriber in self.watches[watch].subscribers.clone().iter().filter(|it| it.key.role == Role::Read) {
            self.with_rule(subscriber.key.owner, out, |rule, context| {
                if rule.pending.has_open() {
                    let store = &context.watches[watch].store;
                    let answered = answered.get_or_insert_with(|| Dependency::answered_by(watch, store, object));
                    let key = context.watches[watch].key_of(object);
                    rule.match_late(context, (subscriber.key.planned, watch), (&key, slot), answered);
                }
            });
        }
    }

    /// Ends a list that was opened at `opened`: what it lacked has vanished.
    pub(super) fn finish_list(&mut self, stream: StreamId, opened: Sequence, version: SmolStr, out: &mut Output) {
        for slot in self.watches[stream.watch].unlisted(stream.part) {
            self.observe(stream, WatchEventType::Vanished, self.watches[stream.watch].store.get(slot), out);
        }
        let watch = &mut self.watches[stream.watch];
        let is_relist = watch.streams[stream.part].is_listed();
        let timing = watch.streams[stream.part].timing;
        watch.end_list(stream.part, version);
        if !is_relist {
            for subscriber in &*watch.subscribers.clone() {
                self.with_rule(subscriber.key.owner, out, |rule, context| match subscriber.key.role {
                    Role::Read => rule.retry(context),
                    Role::Source if context.planned.catch_up || timing == Timing::Later => {
                        rule.cover_unseen_deletes(context);
                    }
                    Role::Source => {}
                });
            }
        }
        self.mark_current(stream, opened, out);
        if is_relist {
            self.tell_of_relist(stream.watch, out);
        }
        self.publish_availability(stream, out);
        self.release_waiters(stream.watch, out);
    }

    /// The stream has delivered every change made before `as_of`, so no older firing can have a late match from it.
    pub(super) fn mark_current(&mut self, stream: StreamId, as_of: Sequence, out: &mut Output) {
        let watch = &mut self.watches[stream.watch];
        watch.streams[stream.part].current = as_of;
        for subscriber in &*watch.subscribers.clone() {
            self.with_rule(subscriber.key.owner, out, |rule, context| rule.close(context));
        }
    }

    /// The rules whose mappers read a watch's store.
    pub(super) fn mappers_on(&self, watch: WatchId) -> impl Iterator<Item = RuleId> {
        let readers = self.watches[watch].subscribers.iter().filter(|subscriber| subscriber.key.role == Role::Read);
        readers.map(|subscriber| subscriber.key.owner).filter(|id| self.running[id].as_rule().is_some())
    }

    /// A watch has become current, so it can fire no rule that needs a state which ended before then.
    pub(super) fn forget_former_states(&mut self, current: WatchId) {
        let subscribers =
            self.watches[current].subscribers.iter().map(|subscriber| &self.running[&subscriber.key.owner]);
        let read = subscribers.filter(|it| it.as_rule().is_some()).flat_map(|running| running.subscriptions.reads());
        let mut read: Vec<_> = read.filter(|watch| self.watches[*watch].store.former_count() > 0).collect();
        read.sort_unstable();
        read.dedup();
        for watch in read {
            let needed_since = |id| {
                let running = &self.running[&id];
                Some(running.subscriptions.sources_current(&self.watches).min(running.as_rule()?.pending.since()))
            };
            let since = self.mappers_on(watch).filter_map(needed_since).min().unwrap_or(Sequence::ALWAYS);
            self.watches[watch].store.forget_former(since, usize::MAX);
        }
    }

    /// Each wait that subscribes to the watch, once.
    fn waits_on(&self, watch: WatchId) -> Vec<RuleId> {
        let owners = self.watches[watch].subscribers.iter().map(|subscriber| subscriber.key.owner);
        let mut waits: Vec<_> = owners.filter(|id| self.running[id].as_wait().is_some()).collect();
        waits.sort_unstable();
        waits.dedup();
        waits
    }

    pub(super) fn tell_of_relist(&mut self, watch: WatchId, out: &mut Output) {
        for subscriber in self.watches[watch].subscribers.clone().iter().filter(|it| it.key.role == Role::Read) {
            self.with_wait(subscriber.key.owner, out, |wait, context| {
                wait.relisted(context, watch, subscriber.key.planned);
            });
        }
    }

    fn release_waiters(&mut self, watch: WatchId, out: &mut Output) {
        for wait in self.waits_on(watch) {
            self.with_wait(wait, out, WaitState::release);
        }
    }

    /// Tells the waits if what they may conclude from a stream has changed.
    pub(super) fn publish_availability(&mut self, id: StreamId, out: &mut Output) {
        let watch = &mut self.watches[id.watch];
        let before = watch.update_availability(id.part);
        let stream = &watch.streams[id.part];
        let has_changed = stream.availability != before;
        let is_start_up = before == Availability::Pending && stream.timing == Timing::AtStartUp;
        let is_down = stream.is_down();
        if has_changed {
            for wait in self.waits_on(id.watch) {
                self.with_wait(wait, out, |wait, context| wait.availability_changed(context, id.watch, is_start_up));
            }
        }
        // A list that has broken off for good must not keep those that it has changed.
        if has_changed || is_down {
            self.release_waiters(id.watch, out);
        }
    }
}
