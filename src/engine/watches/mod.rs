//! The watches that run. One starts when a rule first needs it, and stops when no rule does.

pub(crate) mod event;

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use self::event::{State, StreamId};
use super::{
    RuleId,
    mapper::view::{KindFacts, Kinds, WatchId},
    output::WatchCommand,
    plan::{self, Plan},
    store::{Store, index::IndexSpec},
};
use crate::model::{
    builtin_kinds, cluster::Remote, group_kind::GroupKind, kind::KindRef, sequence::Sequence,
    value::projection::Projection,
};

/// Past this many kinds, no pattern or reference starts the watch of another.
pub(crate) const MAX_KINDS: usize = 500;
pub(crate) const MAX_CLUSTERS: usize = 1_000;
/// A stream that has failed for this long no longer counts as working.
pub(crate) const DOWN_AFTER: SignedDuration = SignedDuration::from_secs(10);
/// A first list that begins later than this is no longer start-up, so `catchUp: false` does not cover it.
const START_UP: SignedDuration = SignedDuration::from_secs(30);

/// Resource versions are numbers, so the longer is the later.
pub(super) fn version_order(version: &str) -> (usize, &str) {
    (version.len(), version)
}

/// How far one stream has come.
#[derive(Clone, Default)]
pub(crate) struct StreamStatus {
    pub state: State,
    pub listed: bool,
    /// A list has begun and not ended, whatever has failed since.
    pub is_listing: bool,
    /// The first list came too late to count as start-up.
    pub late: bool,
    /// The list under way is the first since the server's store was restored.
    pub restored: bool,
    /// The next list takes the objects above this version for changed.
    pub unreachable_at: Option<SmolStr>,
    /// The store holds every change made before this moment.
    pub current: Sequence,
    /// The resource version of the last event of an object, or list.
    pub version: SmolStr,
    pub failing_since: Option<Timestamp>,
    /// It is forbidden, or has failed for longer than [`DOWN_AFTER`].
    pub is_down: bool,
    /// It has been refused for want of a permission, and has not worked since.
    is_forbidden: bool,
    /// As the waits last heard of it.
    pub availability: Availability,
}

/// What a wait may conclude from the part of a store that one stream fills.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Availability {
    /// Its first list is under way.
    #[default]
    Pending,
    Listed,
    Unreadable,
}

/// One rule's use of a watch.
#[derive(Clone)]
pub(super) struct Subscriber {
    pub rule: RuleId,
    /// Its events fire the rule. Otherwise the rule's steps read it.
    pub is_source: bool,
    pub is_wait: bool,
    /// The number of the watch in the rule's plan.
    pub planned: usize,
    pub indexes: Vec<IndexSpec>,
    /// The fields that it reads, and those of which it needs former states.
    pub fields: Projection,
    pub former: Projection,
}

impl Subscriber {
    /// Whether it is a rule whose mapper reads the store.
    pub fn is_mapper(&self) -> bool {
        !self.is_source && !self.is_wait
    }
}

pub(crate) struct Watch {
    pub spec: Arc<plan::Watch>,
    pub store: Store,
    pub streams: Vec<StreamStatus>,
    /// How many objects it was told of.
    pub events: u64,
    /// Whether the kind has namespaces, if it is watched in another cluster. That need not agree with the home cluster.
    pub(super) is_namespaced_there: Option<bool>,
    /// Former states that ended before this moment were dropped for want of room.
    pub(super) former_dropped_at: Option<Sequence>,
    pub(super) subscribers: Arc<[Subscriber]>,
    /// A change of these fields leaves a former state in the store.
    pub(super) former: Projection,
}

impl Watch {
    pub fn is_listed(&self) -> bool {
        self.streams.iter().all(|stream| stream.listed)
    }

    /// Whether each stream has been listed or is down.
    pub fn is_settled(&self) -> bool {
        self.streams.iter().all(|stream| stream.listed || stream.is_down)
    }

    pub fn is_installed(&self) -> bool {
        self.streams.iter().any(|stream| stream.state != State::NotInstalled)
    }

    /// Whether it is settled and has something to show. A namespace that cannot be read holds up no other.
    pub fn is_usable(&self) -> bool {
        self.is_settled() && self.streams.iter().any(|stream| stream.listed)
    }

    /// The stream that tells of the objects in `namespace`, or with an empty one, of those that have none.
    pub fn stream_for(&self, namespace: &str) -> Option<&StreamStatus> {
        let part = (0..self.streams.len()).find(|part| self.spec.part_covers(*part, namespace))?;
        self.streams.get(part)
    }

    /// What a wait may conclude about the objects in `namespace`.
    pub fn availability(&self, namespace: &str) -> Availability {
        self.stream_for(namespace).map_or(Availability::Unreadable, |stream| stream.availability)
    }

    /// At home, an outage leaves the last view standing: no reconciler can get further meanwhile.
    pub(super) fn present_availability(&self, part: usize) -> Availability {
        let stream = &self.streams[part];
        let is_lost = !stream.listed || stream.is_forbidden || self.spec.cluster.is_some();
        if stream.is_down && is_lost {
            Availability::Unreadable
        } else if stream.listed {
            Availability::Listed
        } else {
            Availability::Pending
        }
    }

    pub fn current(&self) -> Sequence {
        self.streams.iter().map(|stream| stream.current).min().unwrap_or(Sequence::ALWAYS)
    }

    pub(super) fn begin_list(&mut self, part: usize, restored: bool, is_late: bool) {
        let stream = &mut self.streams[part];
        stream.state = State::Listing;
        stream.restored = stream.restored || restored;
        stream.is_listing = true;
        stream.late = stream.late || is_late;
        self.store.begin_list(|namespace| self.spec.part_covers(part, namespace));
    }

    fn set_subscribers(&mut self, subscribers: Vec<Subscriber>) {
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

impl StreamStatus {
    /// That of a stream whose events come from a file.
    pub(super) fn offline() -> Self {
        Self { availability: Availability::Listed, ..Self::default() }
    }

    pub(super) fn set_state(&mut self, state: State, now: Timestamp) {
        self.state = state;
        match state {
            State::Listing => {}
            State::Watching | State::NotInstalled => self.recover(),
            State::Forbidden | State::Failing => {
                self.is_forbidden |= state == State::Forbidden;
                self.failing_since.get_or_insert(now);
                self.is_down |= state == State::Forbidden && !self.listed;
            }
        }
    }

    pub(super) fn recover(&mut self) {
        self.failing_since = None;
        self.is_down = false;
        self.is_forbidden = false;
    }

    /// When it will count as down, unless it recovers first.
    pub(super) fn down_at(&self) -> Option<Timestamp> {
        self.failing_since.filter(|_| !self.is_down)?.checked_add(DOWN_AFTER).ok()
    }
}

#[derive(Default)]
pub(crate) struct Watches {
    running: BTreeMap<WatchId, Watch>,
    started: usize,
    by_kind: HashMap<GroupKind, Vec<WatchId>>,
    /// How many watches run in each other cluster.
    clusters: HashMap<Remote, usize>,
    pub kinds: Kinds,
    /// The kinds that each pattern stands for, and since when that is known.
    pub(super) served: HashMap<KindRef, (Vec<GroupKind>, Sequence)>,
    /// Kinds that are only named, and that the runtime was told to look for.
    asked_about: HashSet<GroupKind>,
    /// Without a server, how a new stream begins.
    pub(super) offline: Option<StreamStatus>,
    pub now: Timestamp,
    pub(super) start_time: Timestamp,
    /// What the runtime has yet to be told.
    pub(super) commands: Vec<WatchCommand>,
}

impl Watches {
    pub fn get_mut(&mut self, watch: WatchId) -> Option<&mut Watch> {
        self.running.get_mut(&watch)
    }

    /// Whether a watch's kind has namespaces, if that is known.
    pub fn is_namespaced(&self, watch: WatchId) -> Option<bool> {
        let watch = &self[watch];
        watch.is_namespaced_there.or_else(|| self.kinds.get(&watch.spec.kind.kind).map(|facts| facts.namespaced))
    }

    pub(super) fn is_past_start_up(&self) -> bool {
        self.now.duration_since(self.start_time) > START_UP
    }

    pub(super) fn next_id(&self) -> WatchId {
        self.started
    }

    pub fn of_kind(&self, kind: &GroupKind) -> &[WatchId] {
        self.by_kind.get(kind).map_or(&[], Vec::as_slice)
    }

    pub(super) fn ask_about(&mut self, kind: &GroupKind) {
        let is_unknown = !self.kinds.contains_key(kind) && self.asked_about.len() < MAX_KINDS;
        if is_unknown && self.asked_about.insert(kind.clone()) {
            self.commands.push(WatchCommand::LookFor(kind.clone()));
        }
    }

    /// Why no watch of this kind in this cluster may start.
    pub(super) fn check_limits(&self, kind: &GroupKind, cluster: Option<&Remote>) -> Result<(), String> {
        if self.by_kind.len() >= MAX_KINDS && !self.by_kind.contains_key(kind) {
            return Err(format!("{kind} is not watched, since that would pass the limit of {MAX_KINDS} kinds"));
        }
        match cluster.filter(|cluster| self.clusters.len() >= MAX_CLUSTERS && !self.clusters.contains_key(*cluster)) {
            Some(cluster) => {
                Err(format!("{cluster} is not entered, since that would pass the limit of {MAX_CLUSTERS} clusters"))
            }
            None => Ok(()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (WatchId, &Watch)> {
        self.running.iter().map(|(id, watch)| (*id, watch))
    }

    pub(super) fn streams_mut(&mut self) -> impl Iterator<Item = (StreamId, &mut StreamStatus)> {
        self.running.iter_mut().flat_map(|(&watch, running)| {
            running.streams.iter_mut().enumerate().map(move |(part, stream)| (StreamId { watch, part }, stream))
        })
    }

    pub(super) fn learn_builtin(&mut self, plan: &Plan) {
        for named in plan.kinds() {
            if let Some(namespaced) = builtin_kinds::is_namespaced(&named.kind) {
                let api_version = named.version.map(|version| named.kind.api_version(&version)).unwrap_or_default();
                self.kinds.entry(named.kind).or_insert(KindFacts { namespaced, api_version: api_version.into() });
            }
        }
    }

    /// A running watch that keeps all that `spec` asks for, or else a new one. None is widened in place, since the
    /// states that it holds would lack the new fields.
    pub(super) fn join(&mut self, plan: &Plan, spec: &plan::Watch, subscriber: Subscriber) -> WatchId {
        let serves =
            |watch: &Watch| plan.have_one_scope(&watch.spec, spec) && watch.spec.projection.covers(&spec.projection);
        let found = self.of_kind(&spec.kind.kind).iter().rfind(|id| serves(&self[**id])).copied();
        let id = found.unwrap_or_else(|| self.start(Arc::new(spec.clone())));
        if let Some(watch) = self.running.get_mut(&id) {
            watch.store.skip_none();
            watch.set_subscribers(watch.subscribers.iter().cloned().chain([subscriber]).collect());
        }
        id
    }

    fn start(&mut self, spec: Arc<plan::Watch>) -> WatchId {
        let id = self.started;
        self.started += 1;
        self.commands.push(WatchCommand::Start(id, spec.clone()));
        self.by_kind.entry(spec.kind.kind.clone()).or_default().push(id);
        for cluster in &spec.cluster {
            *self.clusters.entry(cluster.clone()).or_default() += 1;
        }
        // Another cluster that says nothing must not keep its waiters for as long as a list may take.
        let fresh = StreamStatus { failing_since: spec.cluster.as_ref().map(|_| self.now), ..StreamStatus::default() };
        let watch = Watch {
            store: Store::new(&spec.projection),
            streams: vec![self.offline.clone().unwrap_or(fresh); spec.parts()],
            events: 0,
            is_namespaced_there: None,
            former_dropped_at: None,
            subscribers: Arc::default(),
            former: Projection::default(),
            spec,
        };
        self.running.insert(id, watch);
        id
    }

    /// Takes these subscribers off a watch, and stops it if it has no others.
    pub(super) fn leave(&mut self, id: WatchId, leaves: impl Fn(&Subscriber) -> bool) {
        let Some(watch) = self.running.get_mut(&id) else { return };
        let subscribers: Vec<_> = watch.subscribers.iter().filter(|subscriber| !leaves(subscriber)).cloned().collect();
        if !subscribers.is_empty() {
            return watch.set_subscribers(subscribers);
        }
        let spec = watch.spec.clone();
        self.running.remove(&id);
        self.commands.push(WatchCommand::Stop(id));
        self.by_kind.entry(spec.kind.kind.clone()).and_replace_entry_with(|_, mut ids| {
            ids.retain(|other| *other != id);
            Some(ids).filter(|ids| !ids.is_empty())
        });
        if let Some(cluster) = spec.cluster.clone() {
            self.clusters.entry(cluster).and_replace_entry_with(|_, count| Some(count - 1).filter(|left| *left > 0));
        }
    }
}

impl std::ops::Index<WatchId> for Watches {
    type Output = Watch;

    fn index(&self, watch: WatchId) -> &Watch {
        &self.running[&watch]
    }
}
