//! Wakes an object when something that its reconciler read is no longer so. Like the rest of the engine it does no I/O.
//!
//! The *primary* objects are those that are reconciled. A read is recorded when it is made, so no later change is lost.

pub(crate) mod expectations;
mod index;
mod observe;
pub(crate) mod primaries;
pub(crate) mod read;
pub(crate) mod record;
pub(crate) mod route;
pub(crate) mod scope;

use std::collections::VecDeque;

use hashbrown::HashMap;
use jiff::Timestamp;
use smol_str::SmolStr;

use self::{
    expectations::{Change, Expectations},
    index::ReadIndex,
    primaries::{Looping, Outcome, Primaries, Reconcile},
    read::{Found, Read},
    route::Demand,
    scope::Scope,
};
use super::{
    store::Slot,
    watches::{Feed, WatchCommand, Watches, spec::WatchSpec, subscriber::Subscriber},
};
use crate::model::{
    group_kind::GroupKind,
    id::{ReadId, WatchId},
    value::decode::Object,
};

/// What may be concluded from a cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Access {
    /// Its first list is under way.
    #[default]
    Pending,
    Readable,
    NotInstalled,
    Forbidden,
    /// Its first list keeps failing.
    Failing,
}

/// What is kept beside one watch.
#[derive(Default)]
struct Cache {
    access: Access,
    reads: ReadIndex,
    expectations: Expectations,
    /// How many lists have ended.
    lists: u64,
    is_used: bool,
}

/// What the controller's queue is told of the primary objects.
#[derive(Debug)]
pub(crate) enum Notice {
    Woken {
        namespace: SmolStr,
        name: SmolStr,
        cause: Box<str>,
    },
    Deleted {
        namespace: SmolStr,
        name: SmolStr,
    },
    /// Their watch does not work.
    Unreadable(Access),
}

#[derive(Clone, Copy, Default)]
pub(crate) struct TrackerOptions {
    /// Secrets are cached like any other kind. That is for a test, which has no server to ask.
    pub caches_secrets: bool,
}

pub(crate) struct Tracker {
    options: TrackerOptions,
    watches: Watches<()>,
    caches: HashMap<WatchId, Cache>,
    demands: HashMap<Demand, WatchId>,
    watches_by_name: usize,
    /// The watch of the primary objects.
    primary: WatchId,
    primaries: Primaries,
    /// All but the wake-ups.
    notices: VecDeque<Notice>,
    reads: Vec<Option<Read>>,
    free: Vec<ReadId>,
    /// The reads that have no watch.
    polled: ReadIndex,
    /// Something has happened that a waiting read may be waiting for.
    has_news: bool,
}

impl Tracker {
    pub fn new(primary: &WatchSpec, options: TrackerOptions, now: Timestamp) -> Self {
        let mut watches = Watches::new(Feed::default(), now);
        let primary = watches.subscribe(primary, Subscriber::new(()), |_| false);
        Self {
            options,
            watches,
            caches: HashMap::from([(primary, Cache::default())]),
            demands: HashMap::new(),
            watches_by_name: 0,
            primary,
            primaries: Primaries::default(),
            notices: VecDeque::new(),
            reads: Vec::new(),
            free: Vec::new(),
            polled: ReadIndex::default(),
            has_news: false,
        }
    }

    pub fn primary_watch(&self) -> WatchId {
        self.primary
    }

    /// `None` if the watch has stopped.
    pub fn access(&self, watch: WatchId) -> Option<Access> {
        self.caches.get(&watch).map(|cache| cache.access)
    }

    pub fn is_namespaced(&self, watch: WatchId) -> Option<bool> {
        self.watches.is_namespaced(watch)
    }

    pub fn find(&self, watch: WatchId, scope: &Scope) -> Found {
        Found::new(scope.find(&self.watches[watch].store))
    }

    pub fn has_commands(&self) -> bool {
        self.watches.has_commands()
    }

    /// The watches to start and to stop.
    pub fn take_commands(&mut self) -> Vec<WatchCommand> {
        self.watches.take_commands()
    }

    /// Whether a read that waits should ask for its route again.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn take_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front().or_else(|| {
            let (slot, cause) = self.primaries.take_due(self.watches.now)?;
            let (namespace, name) = self.watches[self.primary].store.name(slot);
            Some(Notice::Woken { namespace: namespace.into(), name: name.into(), cause })
        })
    }

    /// When there is next a notice to take.
    pub fn next_notice(&self) -> Option<Timestamp> {
        if self.notices.is_empty() { self.primaries.next_due() } else { Some(self.watches.now) }
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.watches.now = now;
    }

    /// Stops waiting for each first list that has failed for long.
    pub fn give_up_on_failing_lists(&mut self) {
        for stream in self.watches.advance(self.watches.now) {
            if self.cache(stream.watch).access == Access::Pending {
                self.set_access(stream.watch, Access::Failing);
            }
        }
    }

    /// `None` if there is no such object.
    pub fn begin(&mut self, namespace: &str, name: &str) -> Option<Reconcile> {
        Some(self.primaries.begin(self.watches[self.primary].store.find(namespace, name)?))
    }

    pub fn finish(&mut self, reconcile: Reconcile, outcome: Outcome) {
        if let Some(cause) = self.primaries.finish(reconcile, outcome, self.watches.now) {
            self.wake(reconcile.primary, cause);
        }
        let Some(primary) = self.primaries.of(reconcile) else { return };
        let reads = std::mem::take(&mut primary.reads);
        let is_kept = |id: &ReadId| self.reads[*id].as_ref().is_some_and(|read| primary.keeps(read.by.number));
        let (kept, dropped): (Vec<_>, Vec<_>) = reads.into_iter().partition(is_kept);
        primary.reads = kept;
        for id in dropped {
            self.forget(id);
        }
    }

    /// Wakes the object of a reconcile, unless it has been deleted.
    pub fn wake_again(&mut self, reconcile: Reconcile, cause: &str) {
        if self.primaries.of(reconcile).is_some() {
            self.wake(reconcile.primary, cause.into());
        }
    }

    /// What would wake an object now.
    pub fn reads_of(&mut self, namespace: &str, name: &str) -> Vec<&Read> {
        let Some(slot) = self.watches[self.primary].store.find(namespace, name) else { return Vec::new() };
        self.primaries.at(slot).reads.iter().filter_map(|id| self.reads[*id].as_ref()).collect()
    }

    /// Keeps every cache from answering a read of `scope` until it shows this change.
    pub fn expect(&mut self, scope: &Scope, change: &Change) {
        self.expect_except(None, &scope.kind.named.kind, &scope.namespace, scope.name(), change);
    }

    fn expect_except(
        &mut self,
        source: Option<WatchId>,
        kind: &GroupKind,
        namespace: &SmolStr,
        name: Option<&SmolStr>,
        change: &Change,
    ) {
        for id in self.watches.of_kind(kind).iter().filter(|id| Some(**id) != source) {
            let watch = &self.watches[*id];
            let spec = &watch.spec;
            // No event comes of an object that a watch does not show.
            let is_shown = (namespace.is_empty() || spec.covers(namespace))
                && name.is_none_or(|name| {
                    spec.name.as_ref().is_none_or(|own| own == name)
                        && (!spec.is_selective() || watch.store.find(namespace, name).is_some())
                });
            if let Some(cache) = self.caches.get_mut(id).filter(|_| is_shown) {
                cache.expectations.add(watch, namespace, name, change.clone());
            }
        }
    }

    fn remove_primary(&mut self, slot: Slot, object: &Object) {
        for id in self.primaries.remove(slot) {
            self.forget(id);
        }
        self.notices.push_back(Notice::Deleted { namespace: object.namespace.clone(), name: object.name.clone() });
    }

    fn wake(&mut self, slot: Slot, cause: Box<str>) {
        if let Some(Looping) = self.primaries.wake(slot, cause.clone(), self.watches.now) {
            self.log_loop(slot, &cause);
        }
    }

    fn wake_reader(&mut self, id: ReadId, what_happened: &str) {
        let read = self.read(id);
        let reader = read.by;
        let cause = read.cause(what_happened);
        if let Some(Looping) = self.primaries.wake_reader(reader, cause.clone(), self.watches.now) {
            self.log_loop(reader.primary, &cause);
        }
    }

    fn log_loop(&self, slot: Slot, cause: &str) {
        let watch = &self.watches[self.primary];
        tracing::warn!(
            object = %watch.key_of(&watch.store.get(slot)),
            cause,
            "what this object's reconciler reads changes with every reconcile, so its wake-ups are delayed; \
             does it write something new each time, such as a timestamp?"
        );
    }

    fn cache(&mut self, watch: WatchId) -> &mut Cache {
        self.caches.get_mut(&watch).unwrap_or_else(|| unreachable!("{watch:?} does not run"))
    }

    fn read(&mut self, id: ReadId) -> &mut Read {
        self.reads[id].as_mut().unwrap_or_else(|| unreachable!("{id:?} has been dropped"))
    }

    /// A broken one of these would lose a wake-up in silence. Only debug builds pay for them.
    pub fn debug_assert_invariants(&self) {
        if !cfg!(debug_assertions) {
            return;
        }
        self.watches.assert_invariants();
        assert_eq!(self.watches.iter().count(), self.caches.len());
        assert_eq!(self.primaries.iter().count(), self.watches[self.primary].store.len());
        let mut held: Vec<_> = self.primaries.iter().flat_map(|primary| primary.reads.clone()).collect();
        let indexes = self.caches.values().map(|cache| &cache.reads).chain([&self.polled]);
        let mut indexed: Vec<_> = indexes.flat_map(ReadIndex::all).collect();
        held.sort_unstable();
        indexed.sort_unstable();
        assert_eq!(held, indexed, "a read is not found by its events");
        assert_eq!(held.len() + self.free.len(), self.reads.len(), "a read belongs to no object");
    }
}
