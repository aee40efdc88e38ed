//! The engine without a server: this does what the server would, and hands each object to the watches that select it.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use jiff::Timestamp;
use smol_str::SmolStr;

use super::{
    Core,
    mapper::view::{KindFacts, WatchId},
    output::Output,
    plan::{Plan, PlanOptions, Watch},
    rule::RuleState,
    store::selector::labels_of,
    wait::WaitState,
    watches::{
        StreamStatus,
        event::{StreamId, WatchEvent},
    },
};
use crate::{
    diagnostic::error::{Error, Result},
    language::rules::Rule,
    model::{
        change::WatchEventType,
        cluster::Remote,
        group_kind::{GroupKind, group_of},
        kind::ObjectKey,
        sequence::Sequence,
        value::{
            cursor::Cursor,
            decode::{Object, TypeMeta, decode_object},
            projection::Projection,
        },
    },
};

const MOST_STOPS: usize = 10_000;

/// A kind or a pattern that the rules name, and what to keep of its objects.
pub(crate) struct Route {
    pub kind: GroupKind,
    pub projection: Projection,
}

impl Route {
    fn kind_of(&self, meta: &TypeMeta) -> GroupKind {
        if self.kind.is_pattern() { GroupKind::of(&meta.api_version, &meta.kind) } else { self.kind.clone() }
    }
}

#[derive(Default)]
pub(crate) struct Routes {
    /// By the name of their kind, so that an event is routed without allocating.
    named: HashMap<SmolStr, Vec<Route>>,
    patterns: Vec<Route>,
}

impl Routes {
    fn new(plan: &Plan) -> Self {
        let mut routes = Self::default();
        let watched = plan.watches.iter().map(|watch| (watch.kind.kind.clone(), watch.projection.clone()));
        let only_named = plan.kinds().into_iter().map(|named| (named.kind, Projection::default()));
        for (kind, mut projection) in watched.chain(only_named) {
            if let Some(pattern) = plan.watches.iter().find(|watch| !watch.is_fixed() && watch.kind.kind.matches(&kind))
            {
                projection.merge(&pattern.projection);
            }
            let alike = if kind.is_pattern() {
                &mut routes.patterns
            } else {
                routes.named.entry(kind.kind().into()).or_default()
            };
            if alike.iter().all(|route| route.kind != kind) {
                alike.push(Route { kind, projection });
            }
        }
        routes
    }

    pub fn find(&self, meta: &TypeMeta) -> Option<&Route> {
        let group = group_of(&meta.api_version);
        let named =
            self.named.get(&meta.kind).and_then(|routes| routes.iter().find(|route| route.kind.group() == group));
        named.or_else(|| {
            self.patterns.iter().find(|route| route.kind.matches_kind(&meta.kind) && route.kind.matches_group(group))
        })
    }

    /// Through JSON text and the rules' projection, as an object from a real server goes. `None` if no rule names its kind.
    pub fn decode(&self, object: &serde_json::Value) -> Result<Option<(&Route, TypeMeta, Object)>> {
        let text = object.to_string();
        let mut cursor = Cursor::new(text.as_bytes());
        let decoded = TypeMeta::peek(&mut cursor).and_then(|meta| {
            let Some(route) = self.find(&meta) else { return Ok(None) };
            decode_object(&mut cursor, &route.projection, &meta).map(|object| Some((route, meta, object)))
        });
        decoded.map_err(|cause| Error::new(format!("cannot read the object: {cause}")))
    }

    /// Those that are no patterns.
    pub fn all(&self) -> impl Iterator<Item = &Route> {
        self.named.values().flatten()
    }
}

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
    /// Every kind starts out listed and current. A `traced` engine keeps values and says why it did what it did.
    pub fn new(rules: &[Arc<Rule>], options: PlanOptions, traced: bool) -> Self {
        let plan = Arc::new(Plan::new(rules, PlanOptions { offline: true, keep_values: traced, ..options }));
        let mut core = Core::new(plan.clone(), Timestamp::UNIX_EPOCH);
        // There is no server to list the targets from.
        core.pending_cap = usize::MAX;
        let mut out = Output { traces: traced.then(Vec::new), ..Output::default() };
        for pattern in &core.patterns() {
            core.learn_served(pattern, Vec::new(), Sequence::ALWAYS, &mut out);
        }
        let seen = plan.watches.iter().any(|watch| !watch.is_fixed()).then(HashSet::new);
        let routes = Arc::new(Routes::new(&plan));
        let mut engine = Self { core, routes, out, cluster: None, in_gap: Vec::new(), relisted: None, seen };
        engine.finish_snapshot();
        engine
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
            for running in self.core.rules.values_mut() {
                running.watches.demand_all(kind, self.cluster.as_ref(), &mut self.core.watches);
            }
            for pattern in self.core.patterns().into_iter().filter(|it| self.cluster.is_none() && it.kind.matches(kind))
            {
                let known = self.core.watches.served.get(&pattern).into_iter().flat_map(|(known, _)| known);
                let kinds = known.chain([kind]).cloned().collect();
                self.core.learn_served(&pattern, kinds, Sequence::ALWAYS, &mut self.out);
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
        self.core.watches.offline.iter_mut().for_each(set);
    }

    /// Holds back every mapping until [`Self::finish_snapshot`], since a list may have an object before those it maps to.
    pub fn begin_snapshot(&mut self, at_start_up: bool) {
        self.set_every_stream(|stream| {
            stream.is_listing = true;
            stream.listed = false;
            stream.late = !at_start_up;
            stream.current = Sequence::NEVER;
        });
        self.relisted = (!at_start_up).then(Vec::new);
        if at_start_up {
            self.core.restart_waits(true);
        }
    }

    pub fn finish_snapshot(&mut self) {
        self.set_every_stream(|stream| {
            (stream.is_listing, stream.listed, stream.current) = (false, true, Sequence::ALWAYS)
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
            if let Some(watch) = self.core.watches.get_mut(watch)
                && part_for(&watch.spec, object).is_some()
                && selects(&watch.spec, object)
            {
                watch.store.put(object);
            }
        }
    }

    /// Takes back what was seeded, and fires nothing.
    pub fn unseed(&mut self, key: &ObjectKey) {
        for watch in self.watches(&key.kind) {
            if let Some(watch) = self.core.watches.get_mut(watch)
                && let Some(slot) = watch.store.find(&key.namespace, &key.name)
            {
                watch.store.remove(slot);
            }
        }
    }

    pub fn finish_seeding(&mut self) {
        self.core.restart_waits(false);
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
            let Some(part) = part_for(planned, object) else { continue };
            let stream = StreamId { watch, part };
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
        }
    }

    /// A watched event shows that its kind is past the gap, so the rules that it fires need no state from before.
    fn end_gap(&mut self, past: &[WatchId]) {
        for watch in std::mem::take(&mut self.in_gap) {
            let mut readers = self.core.watches[watch].subscribers.iter().filter(|subscriber| subscriber.is_mapper());
            if !readers.all(|subscriber| {
                self.core.rules[&subscriber.rule].watches.sources().all(|source| past.contains(&source))
            }) {
                self.in_gap.push(watch);
            } else if let Some(watch) = self.core.watches.get_mut(watch) {
                watch.store.forget_former(Sequence::ALWAYS, 0);
            }
        }
    }

    fn learn(&mut self, route: &Route, meta: &TypeMeta, object: &Object) -> GroupKind {
        let kind = route.kind_of(meta);
        if self.cluster.is_some() {
            for watch in self.start_watches(&kind) {
                if let Some(watch) = self.core.watches.get_mut(watch) {
                    watch.is_namespaced_there.get_or_insert(!object.namespace.is_empty());
                }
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

fn part_for(watch: &Watch, object: &Object) -> Option<usize> {
    (0..watch.parts()).find(|part| watch.part_covers(*part, &object.namespace))
}

fn selects(watch: &Watch, object: &Object) -> bool {
    watch.name.as_ref().is_none_or(|name| *name == object.name)
        && (watch.labels.selects_all() || watch.labels.matches(&labels_of(&object.body)))
}
