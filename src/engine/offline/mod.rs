//! The engine without a server: this does what the server would, and hands each object to the watches that select it.

pub(crate) mod routes;

use std::sync::Arc;

use hashbrown::HashSet;
use jiff::Timestamp;
use smol_str::SmolStr;

use self::routes::{Route, Routes};
use super::{
    Core,
    output::Output,
    plan::{Plan, PlanOptions, Planned},
    rule::RuleState,
    running::State,
    store::selector::labels_of,
    wait::WaitState,
    watches::{
        Feed,
        event::{StreamId, WatchEvent},
        spec::WatchSpec,
        stream::{Availability, Listing, StreamStatus, Timing},
    },
};
use crate::{
    language::rules::RuleOrWait,
    model::{
        change::WatchEventType,
        cluster::{Remote, RemoteCluster},
        group_kind::GroupKind,
        id::WatchId,
        kind::{KindFacts, ObjectKey},
        sequence::Sequence,
        value::decode::{Object, TypeMeta},
    },
};

const MOST_STOPS: usize = 10_000;

pub(crate) struct OfflineEngine {
    pub core: Core,
    pub routes: Arc<Routes>,
    pub out: Output,
    /// The cluster that the next objects are in, unless it is the home cluster.
    pub cluster: Option<Remote>,
    /// The watches that hold former states, which a gap has left.
    in_gap: Vec<WatchId>,
    /// The watches that the snapshot under way has objects of, unless it is the one at start-up.
    relisted: Option<Vec<WatchId>>,
    /// The kinds that have been seen in each cluster, if any watch depends on that.
    seen: Option<HashSet<(GroupKind, Option<Remote>)>>,
}

impl OfflineEngine {
    /// Every kind starts out listed and current.
    pub fn new(rules: &[RuleOrWait], options: PlanOptions) -> Self {
        let mut plan = Plan::new(rules, options);
        plan.share_projections();
        let plan = Arc::new(plan);
        let mut new_stream = StreamStatus::default();
        new_stream.availability = Availability::Listed;
        // A recording tells clusters apart by their names alone.
        let identify_cluster =
            |cluster| RemoteCluster { secret: SmolStr::default(), key: SmolStr::default(), ..cluster };
        let mut core = Core::with_feed(plan.clone(), Feed { new_stream, identify_cluster }, Timestamp::UNIX_EPOCH);
        // There is no server to list the targets from.
        core.pending_cap = usize::MAX;
        let mut out = Output::default();
        for pattern in &core.patterns() {
            core.learn_served(pattern, Vec::new(), Sequence::ALWAYS, &mut out);
        }
        let seen = plan.watches.iter().any(|watch| !watch.is_fixed()).then(HashSet::new);
        let routes = Arc::new(Routes::new(&plan));
        let mut engine = Self { core, routes, out, cluster: None, in_gap: Vec::new(), relisted: None, seen };
        engine.finish_snapshot();
        engine
    }

    /// One that keeps values, and says why it did what it did.
    pub fn traced(rules: &[RuleOrWait], options: PlanOptions) -> Self {
        let mut engine = Self::new(rules, PlanOptions { keep_values: true, ..options });
        engine.out.traces = Some(Vec::new());
        engine
    }

    /// For a caller that enters other clusters itself, which takes the names of their Secrets.
    #[cfg(feature = "cli")]
    pub fn identify_clusters_by_secret(&mut self) {
        self.core.watches.feed.identify_cluster = std::convert::identity;
    }

    /// Sets the time, which never goes back, and does what has become due.
    pub fn advance(&mut self, now: Timestamp) {
        // A wait may hold only between two timers, so it stops at each. What is retried for ever must not keep it.
        for _ in 0..MOST_STOPS {
            let Some(due) = self.core.next_timer().filter(|due| *due < now) else { break };
            self.core.advance(due, &mut self.out);
        }
        self.core.advance(now.max(self.core.watches.now), &mut self.out);
    }

    /// The watches of a kind in the present cluster.
    fn watches(&self, kind: &GroupKind) -> Vec<WatchId> {
        let all = self.core.watches.of_kind(kind).iter().copied();
        all.filter(|watch| self.core.watches[*watch].spec.cluster == self.cluster).collect()
    }

    /// The same, after it has started all that could ever want the kind: none can list it later.
    fn start_watches(&mut self, kind: &GroupKind) -> Vec<WatchId> {
        if self.seen.as_mut().is_some_and(|seen| seen.insert((kind.clone(), self.cluster.clone()))) {
            let first_new = self.core.watches.next_id();
            for running in self.core.running.values_mut() {
                running.subscriptions.demand_all(kind, self.cluster.as_ref(), &mut self.core.watches);
            }
            for pattern in self.core.patterns().into_iter().filter(|it| self.cluster.is_none() && it.kind.matches(kind))
            {
                let known = self.core.watches.served.get(&pattern).into_iter().flat_map(|(known, _)| known);
                let kinds = known.chain([kind]).cloned().collect();
                self.core.learn_served(&pattern, kinds, Sequence::ALWAYS, &mut self.out);
            }
            // The kind has been there all along.
            let timing = self.core.watches.feed.new_stream.timing;
            for (_, stream) in self.core.watches.streams_mut().filter(|(id, _)| id.watch >= first_new) {
                stream.timing = timing;
            }
        }
        self.watches(kind)
    }

    fn streams(&mut self, kind: &GroupKind) -> Vec<StreamId> {
        let watches = self.start_watches(kind).into_iter();
        watches
            .flat_map(|watch| (0..self.core.watches[watch].streams.len()).map(move |part| StreamId { watch, part }))
            .collect()
    }

    fn set_every_stream(&mut self, set: impl Fn(&mut StreamStatus)) {
        for (_, stream) in self.core.watches.streams_mut() {
            set(stream);
        }
        set(&mut self.core.watches.feed.new_stream);
    }

    /// Has every wait start afresh from what the stores hold.
    fn restart_waits(&mut self, catches_up: impl Fn(&Planned) -> bool) {
        for running in self.core.running.values_mut() {
            if let State::Wait(_, wait) = &mut running.state {
                **wait = WaitState::new(catches_up(running.subscriptions.planned()));
            }
        }
    }

    /// Holds back every mapping until [`Self::finish_snapshot`], since a list may have an object before those it maps to.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn begin_snapshot(&mut self, timing: Timing) {
        self.set_every_stream(|stream| {
            stream.listing = Listing::First;
            stream.timing = timing;
            stream.current = Sequence::NEVER;
        });
        self.relisted = (timing == Timing::Later).then(Vec::new);
        if timing == Timing::AtStartUp {
            self.restart_waits(|planned| planned.catch_up);
        }
    }

    pub fn finish_snapshot(&mut self) {
        self.set_every_stream(|stream| {
            stream.listing = Listing::Done;
            stream.current = Sequence::ALWAYS;
        });
        let Self { core, out, relisted, .. } = self;
        for watch in relisted.take().into_iter().flatten() {
            core.tell_of_relist(watch, out);
        }
        core.for_each_wait(out, WaitState::release);
        core.for_each_rule(out, RuleState::retry);
        core.work(usize::MAX, out);
    }

    pub fn set_lagging(&mut self, kind: &GroupKind, lagging: bool) {
        for stream in self.streams(kind) {
            self.core.mark_current(stream, if lagging { Sequence::NEVER } else { Sequence::ALWAYS }, &mut self.out);
        }
    }

    /// Stores an object that was already there, and fires nothing. Waits see it after [`Self::finish_seeding`].
    pub fn seed(&mut self, route: &Route, meta: &TypeMeta, object: &Object) {
        let kind = self.learn(route, meta, object);
        for watch in self.start_watches(&kind) {
            let watch = &mut self.core.watches[watch];
            if watch.spec.part_for(&object.namespace).is_some() && selects(&watch.spec, object) {
                watch.store.put(object);
            }
        }
    }

    /// Takes back what was seeded, and fires nothing.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn unseed(&mut self, key: &ObjectKey) {
        for watch in self.watches(&key.kind) {
            let watch = &mut self.core.watches[watch];
            if let Some(slot) = watch.store.find(&key.namespace, &key.name) {
                watch.store.remove(slot);
            }
        }
    }

    pub fn finish_seeding(&mut self) {
        self.restart_waits(|_| false);
        self.core.work(usize::MAX, &mut self.out);
    }

    /// Applies a whole list of one kind: what it lacks has vanished, and the kind is current afterwards.
    pub fn relist(&mut self, kind: &GroupKind, items: &[(TypeMeta, Object)]) {
        let streams = self.streams(kind);
        let routes = self.routes.clone();
        for stream in &streams {
            self.core.handle(*stream, WatchEvent::ListStarted { restored: false }, &mut self.out);
            // A firing is mapped at once, so a rule that reads its own kind needs it open until the list is whole.
            self.core.mark_current(*stream, Sequence::NEVER, &mut self.out);
        }
        for (meta, object) in items {
            if let Some(route) = routes.find(meta) {
                self.apply(route, meta, WatchEventType::Listed, object);
            }
        }
        for stream in streams {
            self.core.finish_list(stream, Sequence::ALWAYS, SmolStr::default(), &mut self.out);
        }
    }

    /// Whether any watch holds an object of this name.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn knows(&self, route: &Route, meta: &TypeMeta, object: &Object) -> bool {
        let holds = |watch| self.core.watches[watch].store.find(&object.namespace, &object.name).is_some();
        self.watches(&route.kind_of(meta)).into_iter().any(holds)
    }

    pub fn apply(&mut self, route: &Route, meta: &TypeMeta, event_type: WatchEventType, object: &Object) {
        let kind = self.learn(route, meta, object);
        let watches = self.start_watches(&kind);
        if matches!(event_type, WatchEventType::Listed | WatchEventType::Vanished) {
            for known in self.relisted.iter_mut().chain([&mut self.in_gap]) {
                known.extend(watches.iter().filter(|watch| !known.contains(watch)).collect::<Vec<_>>());
            }
        } else if !self.in_gap.is_empty() {
            self.end_gap(&watches);
        }
        for watch in watches {
            let planned = &self.core.watches[watch].spec;
            let Some(part) = planned.part_for(&object.namespace) else { continue };
            let stream = StreamId { watch, part };
            let before = Sequence::now();
            if selects(planned, object) {
                self.core.observe(stream, event_type, object.clone(), &mut self.out);
            } else if let Some(slot) = self.core.watches[watch].store.find(&object.namespace, &object.name) {
                let last = Object {
                    resource_version: object.resource_version.clone(),
                    ..self.core.watches[watch].store.get(slot)
                };
                // To a watch with a selector, the server reports an object that left it as deleted in its last state.
                let is_watched = matches!(event_type, WatchEventType::Modified | WatchEventType::Deleted);
                let event_type = if is_watched { WatchEventType::Deleted } else { WatchEventType::Vanished };
                self.core.observe(stream, event_type, last, &mut self.out);
            }
            // The order of watched events is the true one here, so no older change can arrive later.
            if !matches!(event_type, WatchEventType::Listed | WatchEventType::Vanished) {
                self.core.watches[watch].store.forget_former_since(before);
            }
        }
    }

    /// A watched event shows that its kind is past the gap, so the rules that it fires need no state from before.
    fn end_gap(&mut self, past: &[WatchId]) {
        for watch in std::mem::take(&mut self.in_gap) {
            let is_past = |rule| self.core.running[&rule].subscriptions.sources().all(|source| past.contains(&source));
            if self.core.mappers_on(watch).all(is_past) {
                self.core.watches[watch].store.forget_former(Sequence::ALWAYS, 0);
            } else {
                self.in_gap.push(watch);
            }
        }
    }

    fn learn(&mut self, route: &Route, meta: &TypeMeta, object: &Object) -> GroupKind {
        let kind = route.kind_of(meta);
        if self.cluster.is_some() {
            for watch in self.start_watches(&kind) {
                self.core.watches[watch].is_namespaced_there.get_or_insert(!object.namespace.is_empty());
            }
            return kind;
        }
        let known = self.core.watches.kinds.get(&kind);
        if known.is_none_or(|facts| facts.api_version != meta.api_version) {
            let namespaced = known.map_or(!object.namespace.is_empty(), |facts| facts.namespaced);
            self.core.learn_kind(&kind, KindFacts { namespaced, api_version: meta.api_version.clone() });
        }
        kind
    }
}

fn selects(watch: &WatchSpec, object: &Object) -> bool {
    watch.name.as_ref().is_none_or(|name| *name == object.name)
        && (watch.labels.selects_all() || watch.labels.matches(&labels_of(&object.body)))
}
