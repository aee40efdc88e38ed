//! From a watcher's events to changes.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use kube::{
    Resource,
    runtime::{
        reflector::{ObjectRef, reflector, store::Writer},
        watcher::{self, Event},
    },
};
use smol_str::SmolStr;

use super::static_type;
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

/// The last known state of every object of one watcher.
pub(super) struct LastSeen<K> {
    pub known: HashMap<Name, Arc<K>>,
    /// The list in progress. A reflector's store shows none of it until it is complete, so neither may we.
    listing: Vec<Arc<K>>,
}

impl<K: Resource> LastSeen<K> {
    pub fn new() -> Self {
        Self { known: HashMap::new(), listing: Vec::new() }
    }

    /// `share` may swap a state that is about to be kept for an equal one that is in memory anyway.
    pub fn apply(&mut self, event: Event<K>, share: impl Fn(Arc<K>) -> Arc<K>) -> Vec<Change<Arc<K>>> {
        match event {
            Event::Apply(object) => {
                let new = share(Arc::new(object));
                changes_between(self.known.insert(name_of(&*new), new.clone()), new, Arrival::Watched).collect()
            }
            Event::Delete(object) => {
                let object = Arc::new(object);
                let namesake = self.known.remove(&name_of(&*object)).filter(|last| last.is_recreated(&object));
                namesake.map(Change::Vanished).into_iter().chain([Change::Deleted(object)]).collect()
            }
            Event::Init => {
                self.listing = Vec::new();
                Vec::new()
            }
            Event::InitApply(object) => {
                let new = Arc::new(object);
                let is_unchanged =
                    |last: &&Arc<K>| changes_between(Some(Arc::clone(last)), new.clone(), Arrival::Listed).count() == 0;
                self.listing.push(self.known.get(&name_of(&*new)).filter(is_unchanged).unwrap_or(&new).clone());
                Vec::new()
            }
            Event::InitDone => self.finish_list(share),
        }
    }

    fn finish_list(&mut self, share: impl Fn(Arc<K>) -> Arc<K>) -> Vec<Change<Arc<K>>> {
        let mut unlisted = std::mem::take(&mut self.known);
        let mut changes = Vec::new();
        for new in std::mem::take(&mut self.listing).into_iter().map(share) {
            let name = name_of(&*new);
            let before = unlisted.remove(&name);
            // A streaming list may hold an object twice.
            let last = self.known.insert(name, new.clone()).or(before);
            changes.extend(changes_between(last, new, Arrival::Listed));
        }
        let mut gone: Vec<_> = unlisted.into_iter().collect();
        gone.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        changes.extend(gone.into_iter().map(|(_, last)| Change::Vanished(last)));
        changes
    }
}

pub(super) fn of<K: Resource + Send + Sync + 'static>(
    events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
    share: impl Fn(Arc<K>) -> Arc<K> + Send + 'static,
) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>> {
    let mut history = LastSeen::new();
    events.map_ok(move |event| stream::iter(history.apply(event, &share)).map(Ok)).try_flatten().boxed()
}

pub(super) fn into_store<K>(
    events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
    writer: Writer<K>,
) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>>
where
    K: Resource + Clone + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + Send + Sync,
{
    let store = writer.as_reader();
    // A writer does not tell its dynamic type, without which its store cannot be asked.
    let stored = move |object: &K| store.get(&ObjectRef::from_obj_with(object, static_type::<K>()?.clone()));
    of(reflector(writer, events), move |object| stored(&object).unwrap_or(object))
}
