//! From a watcher's events to changes.

use std::{
    collections::{BTreeSet, HashMap},
    hash::Hash,
    sync::Arc,
};

use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use kube::{
    Resource,
    runtime::{
        reflector::{ObjectRef, Store, reflector, store::Writer},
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
    pub detector: MergeDetector,
    /// Once the events have shown that they are those of several watchers: what has not come since a list last began.
    merged: Option<BTreeSet<Name>>,
}

impl<K: Resource> LastSeen<K> {
    pub fn new(detector: MergeDetector) -> Self {
        Self { known: HashMap::new(), listing: None, interrupted: HashMap::new(), detector, merged: None }
    }

    /// `share` may swap a state that is about to be kept for an equal one that is in memory anyway.
    pub fn apply(&mut self, event: Event<K>, share: impl Fn(Arc<K>) -> Arc<K>) -> Vec<Change<Arc<K>>> {
        let shows_merge = self.merged.is_none() && self.detector.is_out_of_turn(&event);
        let mut changes = if shows_merge { self.notice_merge(&share) } else { Vec::new() };
        changes.extend(if self.merged.is_some() {
            self.apply_merged(event, share)
        } else {
            self.apply_own(event, share)
        });
        changes
    }

    fn apply_own(&mut self, event: Event<K>, share: impl Fn(Arc<K>) -> Arc<K>) -> Vec<Change<Arc<K>>> {
        match event {
            Event::Apply(object) => {
                let new = share(Arc::new(object));
                let name = name_of(&*new);
                // The list that showed it was never reported, so it is no new object.
                let arrival = if self.interrupted.remove(&name).is_some() { Arrival::Listed } else { Arrival::Watched };
                changes_between(self.known.insert(name, new.clone()), new, arrival).collect()
            }
            Event::Delete(object) => {
                let object = Arc::new(object);
                let name = name_of(&*object);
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
            Event::InitApply(object) => {
                let new = Arc::new(object);
                let is_unchanged =
                    |last: &&Arc<K>| changes_between(Some(Arc::clone(last)), new.clone(), Arrival::Listed).count() == 0;
                let kept = self.known.get(&name_of(&*new)).filter(is_unchanged).unwrap_or(&new).clone();
                self.listing.get_or_insert_default().push(kept);
                Vec::new()
            }
            Event::InitDone => self.finish_list(share),
        }
    }

    fn notice_merge(&mut self, share: impl Fn(Arc<K>) -> Arc<K>) -> Vec<Change<Arc<K>>> {
        tracing::warn!(
            watched = std::any::type_name::<K>(),
            "these are the events of several watchers, so a relist of one gives a gap for every object of the others; \
             to avoid that, call `changes()` on each watcher and merge those streams, or make an `Index` for each"
        );
        self.merged = Some(if self.listing.is_some() { self.known.keys().cloned().collect() } else { BTreeSet::new() });
        let held = std::mem::take(&mut self.interrupted).into_values().chain(self.listing.take().into_iter().flatten());
        held.flat_map(|object| self.take_listed(share(object))).collect()
    }

    /// No event says whose it is. What a list lacks may be gone, so it is reported, and may be another's, so it is kept.
    fn apply_merged(&mut self, event: Event<K>, share: impl Fn(Arc<K>) -> Arc<K>) -> Vec<Change<Arc<K>>> {
        match event {
            Event::Init => {
                self.merged = Some(self.known.keys().cloned().collect());
                Vec::new()
            }
            Event::InitApply(object) => self.take_listed(share(Arc::new(object))),
            // They stay unlisted, since an object may yet be deleted before a list that overlaps this one is read.
            Event::InitDone => {
                let unlisted = self.merged.iter().flatten().filter_map(|name| self.known.get(name));
                unlisted.map(|last| Change::Gap { last: Some(last.clone()), new: last.clone() }).collect()
            }
            Event::Apply(ref object) | Event::Delete(ref object) => {
                self.merged.as_mut().map(|unlisted| unlisted.remove(&name_of(object)));
                self.apply_own(event, share)
            }
        }
    }

    fn take_listed(&mut self, new: Arc<K>) -> Vec<Change<Arc<K>>> {
        let name = name_of(&*new);
        self.merged.as_mut().map(|unlisted| unlisted.remove(&name));
        changes_between(self.known.insert(name, new.clone()), new, Arrival::Listed).collect()
    }

    fn finish_list(&mut self, share: impl Fn(Arc<K>) -> Arc<K>) -> Vec<Change<Arc<K>>> {
        let mut unlisted = std::mem::take(&mut self.known);
        let mut changes = Vec::new();
        for new in self.listing.take().into_iter().flatten().map(share) {
            let name = name_of(&*new);
            let before = unlisted.remove(&name);
            // A streaming list may hold an object twice.
            let last = self.known.insert(name, new.clone()).or(before);
            changes.extend(changes_between(last, new, Arrival::Listed));
        }
        self.interrupted.retain(|name, _| !self.known.contains_key(name));
        let mut gone: Vec<_> = unlisted.into_iter().collect();
        gone.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        changes.extend(gone.into_iter().map(|(_, last)| Change::Vanished(last)));
        changes
    }
}

/// Whether this is the gap of an object that a list of merged watchers lacked. No other has the same state twice.
pub(super) fn may_be_gone<K>(change: &Change<Arc<K>>) -> bool {
    matches!(change, Change::Gap { last: Some(last), new } if Arc::ptr_eq(last, new))
}

pub(super) fn of<K: Resource + Send + Sync + 'static>(
    events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
    share: impl Fn(Arc<K>) -> Arc<K> + Send + 'static,
) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>> {
    let mut last_seen = LastSeen::new(MergeDetector::for_stream(&events));
    let apply = move |event: watcher::Result<Event<K>>| {
        let event = event.inspect_err(|error| last_seen.detector.note_error(error))?;
        watcher::Result::Ok(stream::iter(last_seen.apply(event, &share)).map(Ok))
    };
    events.map(apply).try_flatten().boxed()
}

pub(super) fn into_store<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
    writer: Writer<K>,
) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>>
where
    K: Resource + Clone + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    let share = sharing(writer.as_reader());
    of(reflector(writer, events), share)
}

/// Swaps an object for the one in `store`, if that is the same state.
pub(super) fn sharing<K>(store: Store<K>) -> impl Fn(Arc<K>) -> Arc<K> + Send
where
    K: Resource + Clone + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    // A store does not tell its dynamic type, without which it cannot be asked.
    let stored = move |object: &K| store.get(&ObjectRef::from_obj_with(object, static_type::<K>()?.clone()));
    move |object| {
        stored(&object).filter(|stored| stored.resource_version() == object.resource_version()).unwrap_or(object)
    }
}
