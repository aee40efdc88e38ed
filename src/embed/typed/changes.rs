//! From a watcher's events to changes.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::Hash,
    sync::Arc,
};

use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use kube::{
    Resource,
    runtime::{
        reflector::{ObjectRef, Store},
        watcher::{self, Event},
    },
};
use smol_str::SmolStr;

use super::{merge::MergeDetector, static_type};
use crate::model::change::{Arrival, Change, Versioned, changes_between};

/// A namespace, which is empty where there is none, and a name.
pub(super) type Name = (SmolStr, SmolStr);

pub(super) fn name_of(object: &impl Resource) -> Name {
    let text = |text: &Option<String>| SmolStr::new(text.as_deref().unwrap_or_default());
    (text(&object.meta().namespace), text(&object.meta().name))
}

impl<K: Resource> Versioned for Arc<K> {
    fn uid(&self) -> &str {
        self.meta().uid.as_deref().unwrap_or_default()
    }

    fn resource_version(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }
}

/// The last known state of every object of a stream of events.
pub(super) struct LastSeen<K> {
    pub known: HashMap<Name, Arc<K>>,
    /// The list in progress. A reflector's store shows none of it until it is complete, so neither may we.
    listing: Option<Vec<Arc<K>>>,
    /// What came of a list that was followed by another before it ended. It broke off, or was another watcher's.
    interrupted: HashMap<Name, Arc<K>>,
    /// There is none for the events of a store, which takes those of one watcher only.
    detector: Option<MergeDetector>,
    /// What was given as vanished and is still known, since the list that lacked it may have been another watcher's.
    presumed_gone: HashSet<Name>,
    /// Once the events have shown that they are those of several watchers: what has not come since a list last began.
    merged: Option<BTreeSet<Name>>,
}

impl<K: Resource> LastSeen<K> {
    /// For the events that [`from_store`] gives.
    pub fn of_store() -> Self {
        Self {
            known: HashMap::new(),
            listing: None,
            interrupted: HashMap::new(),
            detector: None,
            presumed_gone: HashSet::new(),
            merged: None,
        }
    }

    /// For events that may be those of several watchers.
    pub fn of_watchers() -> Self {
        Self { detector: Some(MergeDetector::default()), ..Self::of_store() }
    }

    pub fn note_error(&mut self, error: &watcher::Error) {
        if let Some(detector) = &mut self.detector {
            detector.note_error(error);
        }
    }

    pub fn apply(&mut self, event: Event<Arc<K>>) -> Vec<Change<Arc<K>>> {
        let mut changes =
            if self.merged.is_none() && self.shows_merge(&event) { self.notice_merge() } else { Vec::new() };
        changes.extend(if self.merged.is_some() { self.apply_merged(event) } else { self.apply_own(event) });
        changes
    }

    fn is_in_doubt(&self) -> bool {
        self.detector.as_ref().is_some_and(|detector| detector.is_in_doubt)
    }

    fn shows_merge(&mut self, event: &Event<Arc<K>>) -> bool {
        self.detector.as_mut().is_some_and(|detector| detector.is_out_of_turn(event))
            || matches!(event, Event::InitDone) && self.is_in_doubt() && self.lists_only_other_namespaces()
    }

    fn lists_only_other_namespaces(&self) -> bool {
        let listed: HashSet<_> = self.listing.iter().flatten().map(|object| name_of(&**object).0).collect();
        !listed.is_empty()
            && !self.known.is_empty()
            && self.known.keys().all(|(namespace, _)| !listed.contains(namespace))
    }

    fn apply_own(&mut self, event: Event<Arc<K>>) -> Vec<Change<Arc<K>>> {
        match event {
            Event::Apply(new) => {
                let name = name_of(&*new);
                self.presumed_gone.remove(&name);
                // The list that showed it was never reported, so it is no new object.
                let arrival = if self.interrupted.remove(&name).is_some() { Arrival::Listed } else { Arrival::Watched };
                changes_between(self.known.insert(name, new.clone()), new, arrival).collect()
            }
            Event::Delete(object) => {
                let name = name_of(&*object);
                self.presumed_gone.remove(&name);
                self.interrupted.remove(&name);
                let replaced = self.known.remove(&name).filter(|last| last.is_recreated(&object));
                replaced.map(Change::Vanished).into_iter().chain([Change::Deleted(object)]).collect()
            }
            Event::Init => {
                let earlier = self.listing.replace(Vec::new());
                if earlier.is_none() {
                    self.interrupted = HashMap::new();
                }
                self.interrupted.extend(earlier.into_iter().flatten().map(|object| (name_of(&*object), object)));
                Vec::new()
            }
            Event::InitApply(new) => {
                // Of two equal states only one stays in memory. A store keeps the new one.
                let is_unchanged =
                    |last: &&Arc<K>| changes_between(Some(Arc::clone(last)), new.clone(), Arrival::Listed).count() == 0;
                let last = self.known.get(&name_of(&*new)).filter(|_| self.detector.is_some());
                let kept = last.filter(is_unchanged).unwrap_or(&new).clone();
                self.listing.get_or_insert_default().push(kept);
                Vec::new()
            }
            Event::InitDone => self.finish_list(),
        }
    }

    fn notice_merge(&mut self) -> Vec<Change<Arc<K>>> {
        tracing::warn!(
            watched = std::any::type_name::<K>(),
            "these are the events of several watchers, so a relist of one gives a gap for every object of the others; \
             to avoid that, call `changes()` on each watcher and merge those streams, or make an `Index` for each"
        );
        self.merged = Some(if self.listing.is_some() { self.known.keys().cloned().collect() } else { BTreeSet::new() });
        let held = std::mem::take(&mut self.interrupted).into_values().chain(self.listing.take().into_iter().flatten());
        held.flat_map(|object| self.take_listed(object)).collect()
    }

    /// No event says whose it is. What a list lacks may be gone, so it is reported, and may be another's, so it is kept.
    fn apply_merged(&mut self, event: Event<Arc<K>>) -> Vec<Change<Arc<K>>> {
        match event {
            Event::Init => {
                self.merged = Some(self.known.keys().cloned().collect());
                Vec::new()
            }
            Event::InitApply(object) => self.take_listed(object),
            // They stay unlisted, since an object may yet be deleted before a list that overlaps this one is read.
            Event::InitDone => {
                let unlisted = self.merged.iter().flatten().filter_map(|name| self.known.get(name));
                unlisted.map(|last| Change::Gap { last: Some(last.clone()), new: last.clone() }).collect()
            }
            Event::Apply(ref object) | Event::Delete(ref object) => {
                self.merged.as_mut().map(|unlisted| unlisted.remove(&name_of(&**object)));
                self.apply_own(event)
            }
        }
    }

    fn take_listed(&mut self, new: Arc<K>) -> Vec<Change<Arc<K>>> {
        let name = name_of(&*new);
        self.merged.as_mut().map(|unlisted| unlisted.remove(&name));
        changes_between(self.known.insert(name, new.clone()), new, Arrival::Listed).collect()
    }

    fn finish_list(&mut self) -> Vec<Change<Arc<K>>> {
        let mut unlisted = std::mem::take(&mut self.known);
        let mut changes = Vec::new();
        for new in self.listing.take().into_iter().flatten() {
            let name = name_of(&*new);
            self.presumed_gone.remove(&name);
            let before = unlisted.remove(&name);
            // A streaming list may hold an object twice.
            let last = self.known.insert(name, new.clone()).or(before);
            changes.extend(changes_between(last, new, Arrival::Listed));
        }
        self.interrupted.retain(|name, _| !self.known.contains_key(name));
        let mut gone: Vec<_> = unlisted.into_iter().collect();
        gone.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        if self.is_in_doubt() {
            self.known.extend(gone.iter().cloned());
            gone.retain(|(name, _)| self.presumed_gone.insert(name.clone()));
        }
        changes.extend(gone.into_iter().map(|(_, last)| Change::Vanished(last)));
        changes
    }
}

/// Whether this is the gap of an object that a list of merged watchers lacked. No other has the same state twice.
pub(super) fn may_be_gone<K>(change: &Change<Arc<K>>) -> bool {
    matches!(change, Change::Gap { last: Some(last), new } if Arc::ptr_eq(last, new))
}

/// `share` gives the events that one of `events` stands for.
pub(super) fn of<K: Resource + Send + Sync + 'static>(
    events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
    mut last_seen: LastSeen<K>,
    mut share: impl FnMut(watcher::Result<Event<K>>) -> watcher::Result<Vec<Event<Arc<K>>>> + Send + 'static,
) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>> {
    let apply = move |event| {
        let events = share(event).inspect_err(|error| last_seen.note_error(error))?;
        let changes: Vec<_> = events.into_iter().flat_map(|event| last_seen.apply(event)).collect();
        watcher::Result::Ok(stream::iter(changes).map(Ok))
    };
    events.map(apply).try_flatten().boxed()
}

/// The same event, with an object that can be shared.
pub(super) fn shareable<K>(event: Event<K>) -> Event<Arc<K>> {
    match event {
        Event::Apply(object) => Event::Apply(Arc::new(object)),
        Event::Delete(object) => Event::Delete(Arc::new(object)),
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(Arc::new(object)),
        Event::InitDone => Event::InitDone,
    }
}

/// An event that `store` has just taken, with the store's own objects. Those of a list all come at its end.
pub(super) fn from_store<K>(store: &Store<K>, event: &Event<K>) -> Vec<Event<Arc<K>>>
where
    K: Resource + Clone + 'static,
    K::DynamicType: Clone + Eq + Hash,
{
    match event {
        Event::Apply(object) => {
            // A store does not tell its dynamic type, without which it cannot be asked.
            let stored = static_type::<K>().and_then(|it| store.get(&ObjectRef::from_obj_with(object, it.clone())));
            let same = stored.filter(|stored| stored.meta().resource_version == object.meta().resource_version);
            vec![Event::Apply(same.unwrap_or_else(|| Arc::new(object.clone())))]
        }
        Event::Delete(object) => vec![Event::Delete(Arc::new(object.clone()))],
        Event::Init => vec![Event::Init],
        Event::InitApply(_) => Vec::new(),
        Event::InitDone => {
            let mut listed = store.state();
            listed.sort_by_cached_key(|object| name_of(&**object));
            listed.into_iter().map(Event::InitApply).chain([Event::InitDone]).collect()
        }
    }
}
