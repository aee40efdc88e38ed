//! The watches that run, and their stores. One starts with its first subscriber and stops with its last.
//!
//! Nothing here knows what a subscriber does with the events.

pub(crate) mod event;
pub(crate) mod spec;
pub(crate) mod stream;
pub(crate) mod subscriber;
pub(crate) mod watch;

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};

use self::{
    event::{StreamId, WatchEvent},
    spec::WatchSpec,
    stream::{StreamStatus, Timing},
    subscriber::{Subscriber, SubscriberKey},
    watch::Watch,
};
use crate::model::{
    builtin_kinds,
    cluster::{Remote, RemoteCluster},
    group_kind::GroupKind,
    id::WatchId,
    kind::{KindFacts, KindRef, Kinds},
    sequence::Sequence,
};

/// Past this many kinds, no pattern or reference starts the watch of another.
pub(crate) const MAX_KINDS: usize = 500;
pub(crate) const MAX_CLUSTERS: usize = 1_000;
/// A first list that begins later than this is no longer start-up, so `catchUp: false` does not cover it.
const START_UP: SignedDuration = SignedDuration::from_secs(30);

/// What the runtime is asked to do about a watch.
#[derive(Debug)]
pub(crate) enum WatchCommand {
    Start(WatchId, Arc<WatchSpec>),
    /// Starts over from a list, so that it is soon known to be current.
    Relist(WatchId, Arc<WatchSpec>),
    Stop(WatchId),
    /// Finds out whether a kind that is only named has namespaces.
    LookFor(GroupKind),
}

/// What the watches must know of whatever feeds them. The default is an API server.
#[derive(Clone)]
pub(crate) struct Feed {
    /// How a stream begins.
    pub new_stream: StreamStatus,
    /// Leaves what tells one other cluster from another.
    pub identify_cluster: fn(RemoteCluster) -> RemoteCluster,
}

impl Default for Feed {
    fn default() -> Self {
        Self { new_stream: StreamStatus::default(), identify_cluster: std::convert::identity }
    }
}

pub(crate) struct Watches<K = SubscriberKey> {
    running: BTreeMap<WatchId, Watch<K>>,
    started: usize,
    by_kind: HashMap<GroupKind, Vec<WatchId>>,
    /// How many watches run in each other cluster.
    clusters: HashMap<Remote, usize>,
    pub kinds: Kinds,
    /// The kinds that each pattern stands for, and since when that is known.
    pub(super) served: HashMap<KindRef, (Vec<GroupKind>, Sequence)>,
    /// Kinds that are only named, and that the runtime was told to look for.
    asked_about: HashSet<GroupKind>,
    pub(super) feed: Feed,
    pub now: Timestamp,
    start_time: Timestamp,
    /// What the runtime has yet to be told.
    commands: Vec<WatchCommand>,
}

impl<K> Watches<K> {
    pub fn new(feed: Feed, now: Timestamp) -> Self {
        Self {
            running: BTreeMap::new(),
            started: 0,
            by_kind: HashMap::new(),
            clusters: HashMap::new(),
            kinds: Kinds::new(),
            served: HashMap::new(),
            asked_about: HashSet::new(),
            feed,
            now,
            start_time: now,
            commands: Vec::new(),
        }
    }

    /// A watch that has just been stopped may have had more to say, so ask this before passing an event on.
    pub fn runs(&self, watch: WatchId) -> bool {
        self.running.contains_key(&watch)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WatchId, &Watch<K>)> {
        self.running.iter().map(|(id, watch)| (*id, watch))
    }

    pub fn of_kind(&self, kind: &GroupKind) -> &[WatchId] {
        self.by_kind.get(kind).map_or(&[], Vec::as_slice)
    }

    /// Whether a watch's kind has namespaces, if that is known.
    pub fn is_namespaced(&self, watch: WatchId) -> Option<bool> {
        let watch = &self[watch];
        watch.is_namespaced_there.or_else(|| self.kinds.get(&watch.spec.kind.kind).map(|facts| facts.namespaced))
    }

    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// The watches to start and to stop.
    pub fn take_commands(&mut self) -> Vec<WatchCommand> {
        std::mem::take(&mut self.commands)
    }

    /// Takes note of what a stream says of itself. Objects and the end of a list are left to the caller, who must tell
    /// the subscribers of each change as it is stored.
    pub fn update_stream(&mut self, id: StreamId, event: &WatchEvent) {
        let now = self.now;
        let is_past_start_up = now.duration_since(self.start_time) > START_UP;
        let watch = &mut self[id.watch];
        let stream = &mut watch.streams[id.part];
        match event {
            WatchEvent::Served(facts) if watch.spec.cluster.is_some() => {
                watch.is_namespaced_there = Some(facts.namespaced);
            }
            WatchEvent::Served(facts) => {
                let kind = watch.spec.kind.kind.clone();
                self.kinds.insert(kind, facts.clone());
            }
            WatchEvent::ListStarted { restored } => {
                stream.begin_list();
                if *restored {
                    stream.was_restored();
                }
                if is_past_start_up {
                    stream.timing = Timing::Later;
                }
                watch.store.begin_list(|namespace| watch.spec.part_covers(id.part, namespace));
            }
            WatchEvent::Unreachable(version) => stream.was_unreachable_at(version.clone()),
            WatchEvent::State(state) => stream.set_state(*state, now),
            WatchEvent::Current(as_of) => stream.current = *as_of,
            WatchEvent::Object(..) | WatchEvent::ListEnded { .. } => {}
        }
    }

    /// When the next stream will count as down, unless it recovers first.
    pub fn next_down(&self) -> Option<Timestamp> {
        self.running.values().flat_map(|watch| &watch.streams).filter_map(StreamStatus::down_at).min()
    }

    /// Sets the time, and gives the streams that have gone down by it.
    pub fn advance(&mut self, now: Timestamp) -> Vec<StreamId> {
        self.now = now;
        self.streams_mut().filter_map(|(id, stream)| stream.go_down_if_due(now).then_some(id)).collect()
    }

    pub(super) fn next_id(&self) -> WatchId {
        self.started.into()
    }

    pub(super) fn streams_mut(&mut self) -> impl Iterator<Item = (StreamId, &mut StreamStatus)> {
        self.running.iter_mut().flat_map(|(&watch, running)| {
            running.streams.iter_mut().enumerate().map(move |(part, stream)| (StreamId { watch, part }, stream))
        })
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

    pub(super) fn learn_builtin(&mut self, kinds: Vec<KindRef>) {
        for named in kinds {
            if let Some(namespaced) = builtin_kinds::is_namespaced(&named.kind) {
                let api_version = named.version.map(|version| named.kind.api_version(&version)).unwrap_or_default();
                self.kinds.entry(named.kind).or_insert(KindFacts { namespaced, api_version: api_version.into() });
            }
        }
    }

    /// Starts a watch over from a list, so that it is soon known to be current.
    pub(super) fn relist(&mut self, id: WatchId) {
        self.commands.push(WatchCommand::Relist(id, self[id].spec.clone()));
    }

    fn start(&mut self, spec: Arc<WatchSpec>) -> WatchId {
        let id = self.next_id();
        self.started += 1;
        self.commands.push(WatchCommand::Start(id, spec.clone()));
        self.by_kind.entry(spec.kind.kind.clone()).or_default().push(id);
        let mut stream = self.feed.new_stream.clone();
        if let Some(cluster) = &spec.cluster {
            *self.clusters.entry(cluster.clone()).or_default() += 1;
            // Another cluster that says nothing must not keep its waiters for as long as a list may take.
            stream.expect_an_answer(self.now);
        }
        self.running.insert(id, Watch::new(spec, stream));
        id
    }

    fn stop(&mut self, id: WatchId) {
        let spec = self[id].spec.clone();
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

    pub fn assert_invariants(&self) {
        for (id, watch) in self.iter() {
            assert!(!watch.subscribers.is_empty(), "{id:?} runs for nobody");
            assert!(self.of_kind(&watch.spec.kind.kind).contains(&id), "{id:?} is not found by its kind");
            watch.store.assert_invariants();
        }
        assert_eq!(self.by_kind.values().map(Vec::len).sum::<usize>(), self.running.len());
        let remote = self.running.values().filter(|watch| watch.spec.cluster.is_some());
        assert_eq!(self.clusters.values().sum::<usize>(), remote.count());
    }
}

impl<K: Clone> Watches<K> {
    /// Joins a running watch that `has_the_scope` of `spec` and keeps all that it asks for, or else starts one. None is
    /// widened in place, since the states that it holds would lack the new fields.
    pub fn subscribe(
        &mut self,
        spec: &WatchSpec,
        subscriber: Subscriber<K>,
        has_the_scope: impl Fn(&Watch<K>) -> bool,
    ) -> WatchId {
        let serves = |watch: &Watch<K>| has_the_scope(watch) && watch.spec.projection.covers(&spec.projection);
        let found = self.of_kind(&spec.kind.kind).iter().rfind(|id| serves(&self[**id])).copied();
        let id = found.unwrap_or_else(|| self.start(Arc::new(spec.clone())));
        let watch = &mut self[id];
        watch.store.skip_none();
        watch.set_subscribers(watch.subscribers.iter().cloned().chain([subscriber]).collect());
        id
    }

    /// Takes these subscribers off a watch, and stops it if it has no others.
    pub fn unsubscribe(&mut self, id: WatchId, leaves: impl Fn(&K) -> bool) {
        let staying: Vec<_> = self[id].subscribers.iter().filter(|it| !leaves(&it.key)).cloned().collect();
        if staying.is_empty() {
            self.stop(id);
        } else {
            self[id].set_subscribers(staying);
        }
    }
}

/// Panics if the watch does not run.
impl<K> std::ops::Index<WatchId> for Watches<K> {
    type Output = Watch<K>;

    fn index(&self, watch: WatchId) -> &Watch<K> {
        &self.running[&watch]
    }
}

impl<K> std::ops::IndexMut<WatchId> for Watches<K> {
    fn index_mut(&mut self, watch: WatchId) -> &mut Watch<K> {
        self.running.get_mut(&watch).unwrap_or_else(|| unreachable!("{watch:?} does not run"))
    }
}
