//! The watches that run. One starts when a rule first needs it, and stops when no rule does.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::{
    RuleId,
    event::{State, StreamId},
    output::WatchCommand,
};
use crate::{
    mapper::view::{KindFacts, Kinds, Stores, WatchId},
    model::{builtin_kinds, group_kind::GroupKind, sequence::Sequence},
    plan::{self, Plan, PlannedRule},
    store::{Store, index::IndexSpec},
    value::projection::{Keep, Projection},
};

/// A stream that has failed for this long no longer counts as working.
pub(crate) const PATIENCE: SignedDuration = SignedDuration::from_secs(10);
/// A first list that begins later than this is no longer start-up, so `catchUp: false` does not cover it.
const START_UP: SignedDuration = SignedDuration::from_secs(30);

/// How far one stream has come.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub state: State,
    pub listed: bool,
    /// The first list came too late to count as start-up.
    pub late: bool,
    /// The list under way is the first since the server's store was restored.
    pub restored: bool,
    /// The store holds every change made before this moment.
    pub current: Sequence,
    /// The resource version of the last event of an object, or list.
    pub version: SmolStr,
    pub failing_since: Option<Timestamp>,
    /// It is forbidden, or has failed for longer than [`PATIENCE`].
    pub is_down: bool,
}

/// One rule's use of a watch.
#[derive(Clone)]
pub(super) struct User {
    pub rule: RuleId,
    /// Its events fire the rule. Otherwise the rule's steps read it.
    pub is_source: bool,
    /// The number of the watch in the rule's plan.
    pub planned: usize,
    indexes: Vec<IndexSpec>,
    /// The fields of which it needs former states.
    former: Projection,
}

pub(crate) struct Watch {
    pub spec: Arc<plan::Watch>,
    pub store: Store,
    pub streams: Vec<Progress>,
    /// How many objects it was told of.
    pub events: u64,
    pub(super) users: Arc<[User]>,
    /// A change of these fields leaves a former state in the store.
    pub(super) former: Projection,
    started: Timestamp,
}

impl Watch {
    pub fn is_listed(&self) -> bool {
        self.streams.iter().all(|stream| stream.listed)
    }

    pub fn is_down(&self) -> bool {
        self.streams.iter().any(|stream| stream.is_down)
    }

    pub fn current(&self) -> Sequence {
        self.streams.iter().map(|stream| stream.current).min().unwrap_or(Sequence::ALWAYS)
    }

    pub(super) fn begin_list(&mut self, part: usize, restored: bool, now: Timestamp) {
        let stream = &mut self.streams[part];
        (stream.state, stream.restored) = (State::Listing, stream.restored || restored);
        stream.late |= now.duration_since(self.started) > START_UP;
        self.store.begin_list(|namespace| self.spec.part_covers(part, namespace));
    }

    fn set_users(&mut self, users: Vec<User>) {
        self.store.set_indexes(users.iter().flat_map(|user| &user.indexes));
        self.former = Projection::default();
        users.iter().for_each(|user| self.former.merge(&user.former));
        if self.former.is_empty() {
            self.store.forget_former(Sequence::ALWAYS, 0);
        }
        self.users = users.into();
    }
}

impl Progress {
    pub(super) fn set_state(&mut self, state: State, now: Timestamp) {
        self.state = state;
        match state {
            State::Listing => {}
            State::Watching | State::NotInstalled => (self.failing_since, self.is_down) = (None, false),
            State::Forbidden | State::Failing => {
                self.failing_since.get_or_insert(now);
                self.is_down |= state == State::Forbidden && !self.listed;
            }
        }
    }

    /// When it will count as down, unless it recovers first.
    pub(super) fn down_at(&self) -> Option<Timestamp> {
        self.failing_since.filter(|_| !self.is_down)?.checked_add(PATIENCE).ok()
    }
}

#[derive(Default)]
pub(crate) struct Watches {
    running: BTreeMap<WatchId, Watch>,
    started: usize,
    pub kinds: Kinds,
    pub now: Timestamp,
    /// What the runtime has yet to be told.
    pub(super) commands: Vec<WatchCommand>,
}

impl Watches {
    pub fn get_mut(&mut self, watch: WatchId) -> Option<&mut Watch> {
        self.running.get_mut(&watch)
    }

    pub fn iter(&self) -> impl Iterator<Item = (WatchId, &Watch)> {
        self.running.iter().map(|(id, watch)| (*id, watch))
    }

    pub(super) fn streams_mut(&mut self) -> impl Iterator<Item = (StreamId, &mut Progress)> {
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
    fn find_or_start(&mut self, plan: &Plan, spec: &plan::Watch) -> WatchId {
        let serves =
            |watch: &Watch| plan.have_one_scope(&watch.spec, spec) && watch.spec.projection.covers(&spec.projection);
        if let Some((id, _)) = self.running.iter().rfind(|(_, watch)| serves(watch)) {
            return *id;
        }
        let (id, spec) = (self.started, Arc::new(spec.clone()));
        self.started += 1;
        self.commands.push(WatchCommand::Start(id, spec.clone()));
        let watch = Watch {
            store: Store::new(&spec.projection),
            streams: vec![Progress::default(); spec.parts()],
            events: 0,
            users: Arc::default(),
            former: Projection::default(),
            started: self.now,
            spec,
        };
        self.running.insert(id, watch);
        id
    }

    fn add_user(&mut self, watch: WatchId, user: User) {
        let Some(watch) = self.running.get_mut(&watch) else { return };
        watch.store.skip_none();
        watch.set_users(watch.users.iter().cloned().chain([user]).collect());
    }

    /// Takes `rule` off every watch, and stops those that no other rule uses.
    pub(super) fn release(&mut self, rule: RuleId) {
        self.running.retain(|id, watch| {
            if watch.users.iter().all(|user| user.rule != rule) {
                return true;
            }
            watch.set_users(watch.users.iter().filter(|user| user.rule != rule).cloned().collect());
            self.commands.extend(watch.users.is_empty().then_some(WatchCommand::Stop(*id)));
            !watch.users.is_empty()
        });
    }
}

impl std::ops::Index<WatchId> for Watches {
    type Output = Watch;

    fn index(&self, watch: WatchId) -> &Watch {
        &self.running[&watch]
    }
}

/// The watches of one rule.
pub(super) struct RuleWatches {
    pub plan: Arc<Plan>,
    number: usize,
    pub source: WatchId,
    /// By their numbers in the plan.
    reads: Vec<(usize, WatchId)>,
}

impl RuleWatches {
    pub fn start(id: RuleId, plan: &Arc<Plan>, number: usize, watches: &mut Watches) -> Self {
        let planned = &plan.rules[number];
        let user = |is_source, planned| User {
            rule: id,
            is_source,
            planned,
            indexes: Vec::new(),
            former: Projection::default(),
        };
        let source = watches.find_or_start(plan, &plan.watches[planned.source]);
        let mut reads = Vec::new();
        for first in &planned.reads {
            if reads.iter().all(|(known, _)| *known != first.watch) {
                let mut reader = user(false, first.watch);
                for read in planned.reads.iter().filter(|read| read.watch == first.watch) {
                    reader.indexes.extend(read.indexes.iter().cloned());
                    if read.sees_former {
                        reader.former.merge(&read.fields);
                        // A search finds an object even if nothing is read of it.
                        reader.former.merge(&Projection::leaf(Keep::Shape));
                    }
                }
                let watch = watches.find_or_start(plan, &plan.watches[first.watch]);
                watches.add_user(watch, reader);
                reads.push((first.watch, watch));
            }
        }
        watches.add_user(source, user(true, planned.source));
        Self { plan: plan.clone(), number, source, reads }
    }

    pub fn planned(&self) -> &PlannedRule {
        &self.plan.rules[self.number]
    }

    pub fn reads(&self) -> impl Iterator<Item = WatchId> {
        self.reads.iter().map(|(_, watch)| *watch)
    }

    pub fn all(&self) -> impl Iterator<Item = WatchId> {
        [self.source].into_iter().chain(self.reads())
    }
}

/// One rule's watches, as its mapper is lent them.
pub(super) struct RuleStores<'a> {
    pub own: &'a RuleWatches,
    pub watches: &'a mut Watches,
}

impl Stores for RuleStores<'_> {
    fn facts(&self, kind: &GroupKind) -> Option<&KindFacts> {
        self.watches.kinds.get(kind)
    }

    fn watch(&mut self, read: usize) -> Option<WatchId> {
        self.own.reads.iter().find(|(planned, _)| *planned == read).map(|(_, watch)| *watch)
    }

    fn store(&self, watch: WatchId) -> &Store {
        &self.watches[watch].store
    }
}
