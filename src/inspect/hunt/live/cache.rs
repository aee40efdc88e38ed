//! What is in the hunt's namespaces and when each was last written to, from one watch for each kind.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
};

use futures::StreamExt;
use smol_str::SmolStr;
use tokio::time::Instant;
use tokio_stream::StreamMap;

use super::api::Api;
use crate::{
    engine::watches::event::{State, WatchEvent},
    inspect::hunt::{
        objects::{Namer, ObjectPattern, Objects},
        writes::{Counting, Write, Writes, can_count},
    },
    model::{
        change::WatchEventType,
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
        value::{Value, projection::Projection},
    },
    runtime::cluster::{
        query::Query,
        stream::{WatchConfig, watch},
        watcher::Mode,
    },
};

pub(super) struct Cache {
    pub namespaces: BTreeMap<SmolStr, Contents>,
    pub states: BTreeMap<GroupKind, State>,
    namer: Namer,
    /// For each kind that is being listed, the objects that the list has not had yet.
    unlisted: BTreeMap<GroupKind, BTreeSet<ObjectKey>>,
}

/// Of one namespace.
pub(super) struct Contents {
    pub objects: Objects,
    pub counting: Counting,
    pub journal: Journal,
    /// The last moment at which there was a write, or may have been one. The answer to ours may be still to come.
    pub last_write: Instant,
}

impl Contents {
    pub fn note_write(&mut self, at: Instant) {
        self.last_write = self.last_write.max(at);
    }
}

/// The writes that count, since some moment.
#[derive(Clone, Debug, Default)]
pub(super) struct Journal {
    /// Each with the last time that it was seen.
    pub writes: BTreeMap<Write, Instant>,
    /// The objects, as each was first written to.
    pub order: Vec<ObjectPattern>,
}

impl Journal {
    pub fn all(&self) -> Writes {
        self.writes.keys().cloned().collect()
    }
}

impl Cache {
    pub fn new(api: &Api, namer: Namer) -> Self {
        let is_watched =
            |kind: &&GroupKind| api.is_namespaced(kind) && can_count(kind) && api.discovery.can_watch(kind);
        let states = api.resources.keys().filter(is_watched).map(|kind| (kind.clone(), State::Listing)).collect();
        Self { namespaces: BTreeMap::new(), states, namer, unlisted: BTreeMap::new() }
    }

    /// A kind whose writes would now go unseen.
    pub fn kind_that_is_down(&self) -> Option<&GroupKind> {
        let is_up = |state: &State| matches!(state, State::Watching | State::NotInstalled);
        self.states.iter().find(|(_, state)| !is_up(state)).map(|(kind, _)| kind)
    }

    /// Names the objects anew, by what two namespaces with the same fixture show.
    pub fn learn_names_of(&mut self, one: &SmolStr, other: &SmolStr) {
        self.namer.learn(&self.namespaces[one].objects, &self.namespaces[other].objects);
        for (key, object) in self.namespaces.values_mut().flat_map(|contents| &mut contents.objects) {
            *object = self.namer.observe(key, object.body.clone());
        }
    }

    fn handle(&mut self, kind: &GroupKind, event: WatchEvent) {
        match event {
            WatchEvent::ListStarted { .. } => {
                let known = self.namespaces.values().flat_map(|contents| contents.objects.keys());
                self.unlisted.insert(kind.clone(), known.filter(|key| key.kind == *kind).cloned().collect());
            }
            WatchEvent::Object(event_type, object) => {
                let key = ObjectKey::new(kind, object.namespace, object.name);
                if let Some(unlisted) = self.unlisted.get_mut(kind) {
                    unlisted.remove(&key);
                }
                let is_gone = matches!(event_type, WatchEventType::Deleted | WatchEventType::Vanished);
                self.store(key, (!is_gone).then_some(object.body));
            }
            WatchEvent::ListEnded { .. } => {
                self.unlisted.remove(kind).into_iter().flatten().for_each(|key| self.store(key, None));
            }
            // Each watch says this again whenever it is renewed.
            WatchEvent::State(state) if self.states.get(kind) == Some(&state) => {}
            WatchEvent::State(state) => {
                self.states.insert(kind.clone(), state);
                for contents in self.namespaces.values_mut() {
                    contents.note_write(Instant::now());
                }
            }
            WatchEvent::Served(_) | WatchEvent::Current(_) | WatchEvent::Unreachable(_) => {}
        }
    }

    fn store(&mut self, key: ObjectKey, body: Option<Value>) {
        let Some(contents) = self.namespaces.get_mut(&key.namespace) else { return };
        let new = body.map(|body| self.namer.observe(&key, body));
        for write in contents.counting.of_object(contents.objects.get(&key), new.as_ref()) {
            contents.note_write(Instant::now());
            if !contents.journal.order.contains(&write.object) {
                contents.journal.order.push(write.object.clone());
            }
            contents.journal.writes.insert(write, Instant::now());
        }
        match new {
            Some(new) => contents.objects.insert(key, new),
            None => contents.objects.remove(&key),
        };
    }
}

/// Never ends. The watch of a kind stops once that is taken out of the cache's `states`.
pub(super) async fn follow(api: &Api, config: WatchConfig, cache: &RefCell<Cache>) -> Infallible {
    let mut watches = StreamMap::new();
    for resource in api.resources.values().filter(|resource| cache.borrow().states.contains_key(&resource.kind)) {
        let named = KindRef { kind: resource.kind.clone(), version: Some(resource.version.clone()) };
        // The server answers 429 while it fills the cache of a kind that nobody has watched yet.
        let query = Query {
            may_be_absent: true,
            may_be_forbidden: true,
            may_be_busy: true,
            ..Query::all_of(&named, Projection::WHOLE)
        };
        watches
            .insert(named.kind, watch(api.client.clone(), query, config, Some(resource.clone()), Mode::ListAndWatch));
    }
    while let Some((kind, events)) = watches.next().await {
        let mut cache = cache.borrow_mut();
        if cache.states.contains_key(&kind) {
            events.into_iter().for_each(|event| cache.handle(&kind, event));
        } else {
            watches.remove(&kind);
        }
    }
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_watch_that_is_renewed_disturbs_no_namespace_and_one_that_fails_does() {
        let kind = GroupKind::new("", "Pod");
        let start = Instant::now();
        let counting = Counting { annotation: "a".into(), ignored_paths: Vec::new(), learned: Writes::new() };
        let contents = Contents { objects: Objects::new(), counting, journal: Journal::default(), last_write: start };
        let mut cache = Cache {
            namespaces: [("n".into(), contents)].into(),
            states: [(kind.clone(), State::Watching)].into(),
            namer: Namer::default(),
            unlisted: BTreeMap::new(),
        };
        tokio::time::advance(Duration::from_secs(60)).await;
        cache.handle(&kind, WatchEvent::State(State::Watching));
        assert_eq!((cache.namespaces["n"].last_write, cache.kind_that_is_down()), (start, None));
        cache.handle(&kind, WatchEvent::State(State::Failing));
        assert_eq!((cache.namespaces["n"].last_write, cache.kind_that_is_down()), (Instant::now(), Some(&kind)));
    }
}
