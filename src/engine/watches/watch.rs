//! One running watch: its streams, its store and its subscribers.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{
    event::State,
    spec::WatchSpec,
    stream::{Availability, StreamStatus},
    subscriber::{Subscriber, SubscriberKey},
};
use crate::{
    engine::store::{Slot, Store},
    model::{
        change::{Arrival, WatchEventType},
        kind::ObjectKey,
        sequence::Sequence,
        value::{decode::Object, projection::Projection},
    },
};

pub(crate) struct Watch<K = SubscriberKey> {
    pub spec: Arc<WatchSpec>,
    pub store: Store,
    pub streams: Vec<StreamStatus>,
    /// How many objects it was told of.
    pub events: u64,
    /// Whether the kind has namespaces, if it is watched in another cluster. That need not agree with the home cluster.
    pub is_namespaced_there: Option<bool>,
    /// Former states that ended before this moment were dropped for want of room.
    pub former_dropped_at: Option<Sequence>,
    pub subscribers: Arc<[Subscriber<K>]>,
    /// A change of these fields leaves a former state in the store.
    former: Projection,
}

/// What an event has done to the store.
pub(crate) struct Stored {
    /// The state that the store held before.
    pub last: Option<Object>,
    /// Where the object is, unless it has gone.
    pub slot: Option<Slot>,
    pub arrival: Arrival,
}

impl<K> Watch<K> {
    pub(super) fn new(spec: Arc<WatchSpec>, stream: StreamStatus) -> Self {
        Self {
            store: Store::new(&spec.projection),
            streams: vec![stream; spec.parts()],
            events: 0,
            is_namespaced_there: None,
            former_dropped_at: None,
            subscribers: Arc::default(),
            former: Projection::default(),
            spec,
        }
    }

    pub fn key_of(&self, object: &Object) -> ObjectKey {
        ObjectKey::new(&self.spec.kind.kind, object.namespace.clone(), object.name.clone())
    }

    pub fn is_listed(&self) -> bool {
        self.streams.iter().all(StreamStatus::is_listed)
    }

    /// Whether each stream has been listed or is down.
    pub fn is_settled(&self) -> bool {
        self.streams.iter().all(|stream| stream.is_listed() || stream.is_down())
    }

    pub fn is_installed(&self) -> bool {
        self.streams.iter().any(|stream| stream.state != State::NotInstalled)
    }

    /// Whether it is settled and has something to show. A namespace that cannot be read holds up no other.
    pub fn is_usable(&self) -> bool {
        self.is_settled() && self.streams.iter().any(StreamStatus::is_listed)
    }

    /// The stream that tells of the objects in `namespace`, or with an empty one, of those that have none.
    pub fn stream_for(&self, namespace: &str) -> Option<&StreamStatus> {
        self.streams.get(self.spec.part_for(namespace)?)
    }

    /// What may be concluded about the objects in `namespace`.
    pub fn availability(&self, namespace: &str) -> Availability {
        self.stream_for(namespace).map_or(Availability::Unreadable, |stream| stream.availability)
    }

    /// Brings a stream's availability up to date, and gives what it was.
    pub fn update_availability(&mut self, part: usize) -> Availability {
        let stream = &mut self.streams[part];
        // At home, an outage leaves the last view standing: no reconciler can get further meanwhile.
        let is_lost = !stream.is_listed() || stream.is_forbidden() || self.spec.cluster.is_some();
        let availability = if stream.is_down() && is_lost {
            Availability::Unreadable
        } else if stream.is_listed() {
            Availability::Listed
        } else {
            Availability::Pending
        };
        std::mem::replace(&mut stream.availability, availability)
    }

    pub fn current(&self) -> Sequence {
        self.streams.iter().map(|stream| stream.current).min().unwrap_or(Sequence::ALWAYS)
    }

    /// Notes how far an event has brought its stream. Call it before [`Self::store_event`].
    pub fn count_event(&mut self, part: usize, event_type: WatchEventType, object: &Object) {
        self.events += 1;
        let stream = &mut self.streams[part];
        match event_type {
            WatchEventType::Listed | WatchEventType::Vanished => stream.list_gave(&object.resource_version),
            _ => stream.version = object.resource_version.clone(),
        }
    }

    pub fn store_event(&mut self, part: usize, event_type: WatchEventType, object: &Object) -> Stored {
        if matches!(event_type, WatchEventType::Deleted | WatchEventType::Vanished) {
            let last = self.store.find(&object.namespace, &object.name).map(|slot| self.store.remove(slot));
            let arrival = if event_type == WatchEventType::Deleted { Arrival::Watched } else { Arrival::Listed };
            return Stored { last, slot: None, arrival };
        }
        let (slot, last) = self.store.put(object);
        let arrival = match (event_type, &last) {
            // Under a label selector the server also says "added" of an old object that has come to match.
            (WatchEventType::Added, None) if !self.spec.is_selective() => Arrival::Watched,
            (WatchEventType::Modified, Some(_)) => Arrival::Watched,
            (WatchEventType::Listed, Some(last))
                if last.body != object.body || self.streams[part].may_reuse(&object.resource_version) =>
            {
                Arrival::ListedAfterRestore
            }
            _ => Arrival::Listed,
        };
        Stored { last, slot: Some(slot), arrival }
    }

    /// The objects that the list under way has not given. They have vanished if it ends now.
    pub fn unlisted(&self, part: usize) -> Vec<Slot> {
        self.store.unlisted(|namespace| self.spec.part_covers(part, namespace))
    }

    /// Call it once what the list lacked has been removed.
    pub fn end_list(&mut self, part: usize, version: SmolStr) {
        self.streams[part].end_list(version);
        self.store.shrink_if_empty();
    }

    /// Keeps `last` findable if a subscriber needs that, beside at most `spare` more former states than objects.
    pub fn keep_former(&mut self, last: &Object, new: Option<&Object>, spare: usize) {
        let is_alike = |new: &Object| self.former.trim(&new.body) == self.former.trim(&last.body);
        if self.former.is_empty() || new.is_some_and(is_alike) {
            return;
        }
        self.store.keep_former(last);
        let most = spare.saturating_add(self.store.len());
        if self.store.former_count() > most {
            self.store.forget_former(Sequence::NEVER, most);
            self.former_dropped_at = Some(Sequence::now());
        }
    }

    pub(super) fn set_subscribers(&mut self, subscribers: Vec<Subscriber<K>>) {
        self.store.set_indexes(subscribers.iter().flat_map(|subscriber| &subscriber.indexes));
        self.former = Projection::default();
        for subscriber in &subscribers {
            self.former.merge(&subscriber.former);
        }
        if self.former.is_empty() {
            self.store.forget_former(Sequence::ALWAYS, 0);
        }
        self.subscribers = subscribers.into();
    }
}
