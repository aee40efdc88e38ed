//! What becomes of a watch's events: they are stored, and wake those whose reads they make untrue.

use super::{
    Access, Notice, Tracker,
    expectations::Change,
    read::{Found, Seen},
};
use crate::{
    engine::watches::{
        event::{State, StreamId, WatchEvent},
        watch::Stored,
    },
    model::{
        change::{Arrival, WatchEventType, version_order},
        id::WatchId,
        sequence::Sequence,
        value::decode::Object,
    },
};

impl Tracker {
    /// Takes the events that arrived together. Between those of a missing kind, its empty list would pass for true.
    pub fn handle(&mut self, watch: WatchId, events: impl IntoIterator<Item = WatchEvent>) {
        if !self.watches.runs(watch) {
            return;
        }
        let mut access = self.cache(watch).access;
        for event in events {
            self.watches.update_stream(StreamId { watch, part: 0 }, &event);
            match event {
                WatchEvent::Object(event_type, object) => self.observe(watch, event_type, &object),
                WatchEvent::ListEnded { opened, version } => {
                    self.finish_list(watch, opened, &version);
                    access = Access::Readable;
                }
                WatchEvent::Current(as_of) => self.has_news |= self.cache(watch).expectations.current(as_of),
                WatchEvent::State(State::Watching) => access = Access::Readable,
                WatchEvent::State(State::NotInstalled) => access = Access::NotInstalled,
                WatchEvent::State(State::Forbidden) => access = Access::Forbidden,
                _ => {}
            }
        }
        self.set_access(watch, access);
    }

    /// Whoever read through the watch would now get another answer, or get it another way.
    pub(super) fn set_access(&mut self, watch: WatchId, access: Access) {
        let cache = self.cache(watch);
        let before = std::mem::replace(&mut cache.access, access);
        if before == access {
            return;
        }
        cache.is_used = true;
        let reads = cache.reads.all();
        self.has_news = true;
        if watch == self.primary && access != Access::Readable {
            self.notices.push_back(Notice::Unreadable(access));
        }
        let kind = self.watches[watch].spec.kind.kind.clone();
        let what_happened = match access {
            Access::Readable => format!("{kind} can be read"),
            Access::NotInstalled => format!("{kind} is no longer installed"),
            Access::Pending | Access::Forbidden | Access::Failing => format!("{kind} can no longer be watched"),
        };
        for id in reads {
            self.wake_reader(id, &what_happened);
            // The read outlives this wake-up if the reconcile fails.
            if access == Access::Forbidden {
                self.poll_instead(id);
            }
        }
    }

    fn finish_list(&mut self, watch: WatchId, opened: Sequence, version: &str) {
        for slot in self.watches[watch].unlisted(0) {
            self.observe(watch, WatchEventType::Vanished, &self.watches[watch].store.get(slot));
        }
        self.watches[watch].end_list(0, version.into());
        let cache = self.cache(watch);
        cache.lists += 1;
        cache.expectations.current(opened);
        cache.expectations.reached(version);
        for id in cache.reads.all() {
            let read = self.read(id);
            if read.ahead_until.is_some() {
                read.ahead_until = Some(Default::default());
                let what_happened = format!("{} was listed again", read.scope.kind.named.kind);
                self.wake_reader(id, &what_happened);
            }
        }
        self.has_news = true;
    }

    fn observe(&mut self, watch: WatchId, event_type: WatchEventType, object: &Object) {
        let running = &mut self.watches[watch];
        running.count_event(0, event_type, object);
        let is_removal = matches!(event_type, WatchEventType::Deleted | WatchEventType::Vanished);
        let former_slot = is_removal.then(|| running.store.find(&object.namespace, &object.name)).flatten();
        let stored = running.store_event(0, event_type, object);

        let expectations = &mut self.cache(watch).expectations;
        let is_watched = !matches!(event_type, WatchEventType::Listed | WatchEventType::Vanished);
        let has_reached = is_watched && expectations.reached(&object.resource_version);
        let has_gone = event_type == WatchEventType::Deleted && expectations.deleted(&object.namespace, &object.name);
        self.has_news |= has_reached || has_gone;

        let has_the_version =
            |last: &Object| last.resource_version == object.resource_version && last.uid == object.uid;
        if !is_removal
            && stored.arrival != Arrival::ListedAfterRestore
            && stored.last.as_ref().is_some_and(has_the_version)
        {
            return;
        }
        if watch == self.primary
            && let Some(slot) = former_slot
        {
            self.remove_primary(slot, object);
        }
        let mut has_woken = self.wake_readers(watch, event_type, object, &stored);
        if watch == self.primary
            && let Some(slot) = stored.slot
        {
            if stored.last.is_none() {
                self.primaries.add(slot);
            }
            self.wake(slot, "object updated".into());
            has_woken = true;
        }
        // The reconcile may read this object from another cache, which must then be as new as its cause.
        if has_woken && self.watches.of_kind(&self.watches[watch].spec.kind.kind).len() > 1 {
            let change = match event_type {
                WatchEventType::Vanished => Change::Deleted,
                _ => Change::Version(object.resource_version.clone()),
            };
            let kind = self.watches[watch].spec.kind.kind.clone();
            self.expect_except(Some(watch), &kind, &object.namespace, Some(&object.name), &change);
        }
    }

    /// Says whether there was any to wake.
    fn wake_readers(&mut self, watch: WatchId, event_type: WatchEventType, object: &Object, stored: &Stored) -> bool {
        let concerned = self.cache(watch).reads.concerned(object, stored.last.as_ref());
        if concerned.is_empty() {
            return false;
        }
        let itself = Found::new(stored.slot.map(|_| object.clone()).into_iter().collect());
        let is_watched = !matches!(event_type, WatchEventType::Listed | WatchEventType::Vanished);
        let mut has_woken = false;
        for id in concerned {
            let read = self.reads[id].as_mut().unwrap_or_else(|| unreachable!("{id:?} is indexed and gone"));
            if !read.scope.contains(object) && !stored.last.as_ref().is_some_and(|last| read.scope.contains(last)) {
                continue;
            }
            if let Some(until) = &read.ahead_until {
                let order = version_order(&object.resource_version).cmp(&version_order(until));
                if is_watched && order.is_ge() && !until.is_empty() {
                    read.ahead_until = None;
                }
                if order.is_le() {
                    continue;
                }
            }
            let is_news = match (&read.seen, read.scope.name()) {
                (Seen::Versions(_), Some(_)) if stored.arrival == Arrival::ListedAfterRestore => true,
                (_, Some(_)) => read.seen.update(&itself),
                (Seen::Answer(_), None) => read.seen.update(&Found::new(read.scope.find(&self.watches[watch].store))),
                (_, None) => true,
            };
            if is_news {
                let verb = match (&stored.last, stored.slot) {
                    (_, None) => "deleted",
                    (None, _) => "created",
                    _ => "updated",
                };
                let what_happened = format!("{} was {verb}", self.watches[watch].key_of(object));
                self.wake_reader(id, &what_happened);
                has_woken = true;
            }
        }
        has_woken
    }
}
