//! Decides when a consumer gets a request again, because a store of its own may have been behind.
//!
//! The engine's watches are not the consumer's. A reconciler that reads a store which is behind goes back to sleep, and
//! no later event would wake it. Nothing here does I/O or reads a clock.

pub(crate) mod store;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use smol_str::SmolStr;

use self::store::{Delay, Store, StoreEvent, Wanted};
use crate::{
    model::{change::Event, group_kind::GroupKind, kind::ObjectKey, request::Request},
    runtime::delivery::queue::Queue,
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// When a request comes once more if no handler tells of a store that it may depend on. Zero is never.
    pub repeat_after: Duration,
    /// When a store that is still behind is reported.
    pub max_wait: Duration,
    /// The most requests that are remembered for one store after `max_wait`.
    pub cap: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { repeat_after: Duration::from_secs(5), max_wait: Duration::from_secs(10), cap: 10_000 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoreId(pub u64);

/// What the owner of a [`Repeats`] has yet to do.
#[derive(Default)]
pub(crate) struct Due {
    /// To give to the consumer. They are not reported to [`Repeats::sent`].
    pub requests: Queue,
    /// Requests were forgotten and their store has moved since, so every target must be requested.
    pub everything: bool,
    /// To log.
    pub delays: Vec<Delay>,
}

/// The requests that one consumer may need again.
#[derive(Default)]
pub(crate) struct Repeats {
    settings: Settings,
    stores: BTreeMap<StoreId, Store>,
    timers: Timers,
    pub due: Due,
}

impl Repeats {
    pub fn new(settings: Settings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// One that knows the same stores, and no request.
    pub fn for_another_consumer(&self) -> Self {
        let stores = self.stores.iter().map(|(id, store)| (*id, store.without_requests())).collect();
        Self { stores, ..Self::new(self.settings) }
    }

    pub fn add_store(&mut self, id: StoreId, kind: GroupKind) {
        self.stores.insert(id, Store::new(kind, self.settings));
    }

    /// Nothing more will be heard of the store, so whatever waits for it is due.
    pub fn remove_store(&mut self, id: StoreId) {
        if let Some(store) = self.stores.remove(&id) {
            store.release(&mut self.due);
        }
    }

    /// Takes an event that a store already shows.
    pub fn observe(&mut self, id: StoreId, event: &StoreEvent, now: Instant) {
        if let Some(store) = self.stores.get_mut(&id) {
            store.observe(event, now);
            store.advance(now, &mut self.due);
        }
    }

    /// Call this before the request leaves, or a store could catch up unnoticed just after the reconciler has read it.
    pub fn sent(&mut self, request: &Request, now: Instant) {
        let wanted = wanted_by(request);
        for store in self.stores.values_mut() {
            if let Some((_, wanted)) = wanted.iter().find(|(kind, _)| **kind == store.kind) {
                store.await_for(request, wanted, now);
            }
        }
        if !self.settings.repeat_after.is_zero() && !self.is_covered(request, &wanted) {
            self.timers.set(request, now + self.settings.repeat_after);
        }
    }

    /// Whether the handlers will tell of every store that the reconciler may need for this request.
    fn is_covered(&self, request: &Request, wanted: &[(&GroupKind, Wanted)]) -> bool {
        let has_store = |kind: &GroupKind| self.stores.values().any(|store| store.kind == *kind);
        // A controller watches its own kind itself.
        let is_own = |kind: &GroupKind| *kind == request.target.kind;
        let has_all_stores = wanted.iter().any(|(kind, _)| has_store(kind))
            && wanted.iter().all(|(kind, _)| has_store(kind) || is_own(kind));
        // A rule's request does not say how far the engine had got in the kinds on the way to the target.
        let has_all_versions = request.cause.versions.is_some()
            || self.stores.values().all(|store| store.kind == request.cause.object.kind || is_own(&store.kind));
        has_all_stores && has_all_versions
    }

    /// Adds to [`Self::due`] what has become due.
    pub fn advance(&mut self, now: Instant) {
        for store in self.stores.values_mut() {
            store.advance(now, &mut self.due);
        }
        while let Some(request) = self.timers.pop(now) {
            self.due.requests.push(request);
        }
    }

    /// When to call [`Self::advance`], unless something happens before.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.stores.values().filter_map(Store::next_deadline).chain(self.timers.first()).min()
    }
}

/// What a store of each kind must show: for a wait, what the engine had seen of its kinds, and for a rule, its cause.
///
/// A version in another cluster, or one that is no number, cannot be waited for.
fn wanted_by(request: &Request) -> Vec<(&GroupKind, Wanted)> {
    let cause = &request.cause;
    let at_version = |kind, version: &str| Some((kind, Wanted::Version(version.parse().ok()?)));
    match &cause.versions {
        Some(versions) => versions.iter().filter_map(|(kind, version)| at_version(kind, version)).collect(),
        // A delete that a relist found has the object's last known version, and not the deletion's.
        None if cause.event == Event::Delete && cause.catch_up && cause.cluster.is_none() => {
            vec![(&cause.object.kind, Wanted::Deletion(cause.object.clone()))]
        }
        None => at_version(&cause.object.kind, cause.resource_version()).into_iter().collect(),
    }
}

/// One timer for each rule and target, which a later request starts again.
#[derive(Default)]
struct Timers {
    in_order: BTreeMap<(Instant, u64), Request>,
    by_target: HashMap<(SmolStr, ObjectKey), (Instant, u64)>,
    issued: u64,
}

impl Timers {
    fn set(&mut self, request: &Request, at: Instant) {
        self.issued += 1;
        let place = (at, self.issued);
        if let Some(earlier) = self.by_target.insert((request.cause.rule.clone(), request.target.clone()), place) {
            self.in_order.remove(&earlier);
        }
        self.in_order.insert(place, request.clone());
    }

    fn first(&self) -> Option<Instant> {
        self.in_order.first_key_value().map(|((at, _), _)| *at)
    }

    fn pop(&mut self, now: Instant) -> Option<Request> {
        let request = self.in_order.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.by_target.remove(&(request.cause.rule.clone(), request.target.clone()));
        if self.by_target.is_empty() {
            self.by_target.shrink_to(64);
        }
        Some(request)
    }
}
