//! The engine without a server: this does what the server would, and hands each object to the watches that select it.

use std::sync::Arc;

use hashbrown::HashMap;
use jiff::Timestamp;
use kube::core::SelectorExt;
use smol_str::SmolStr;

use super::{
    Core,
    event::{StreamId, WatchEvent},
    output::Output,
};
use crate::{
    mapper::{
        selection::labels_of,
        view::{KindFacts, WatchId},
    },
    model::{
        change::WatchEventType,
        group_kind::{GroupKind, group_of},
        sequence::Sequence,
    },
    plan::{Plan, PlanOptions, Watch},
    rules::Rule,
    value::{
        decode::{Object, TypeMeta},
        projection::Projection,
    },
};

/// A kind that the rules name, and its watches, of which it may have none.
pub(crate) struct Route {
    pub kind: GroupKind,
    pub projection: Projection,
    watches: Vec<WatchId>,
}

/// The routes by the name of their kind, so that an event is routed without allocating.
pub(crate) struct Routes(HashMap<SmolStr, Vec<Route>>);

impl Routes {
    pub fn find(&self, meta: &TypeMeta) -> Option<&Route> {
        self.0.get(&meta.kind)?.iter().find(|route| route.kind.group() == group_of(&meta.api_version))
    }

    pub fn all(&self) -> impl Iterator<Item = &Route> {
        self.0.values().flatten()
    }
}

pub(crate) struct Replayer {
    pub core: Core,
    pub routes: Arc<Routes>,
    pub out: Output,
    /// The watches that hold former states, which a gap has left.
    in_gap: Vec<WatchId>,
}

impl Replayer {
    /// Every kind starts out listed and current. A `traced` engine keeps values and says why it did what it did.
    pub fn new(rules: &[Arc<Rule>], options: PlanOptions, traced: bool) -> Self {
        let plan = Arc::new(Plan::new(rules, PlanOptions { offline: true, keep_values: traced, ..options }));
        let mut core = Core::new(plan.clone(), Timestamp::UNIX_EPOCH);
        let mut routes: HashMap<SmolStr, Vec<Route>> = HashMap::new();
        for kind in plan.kinds().into_iter().map(|named| named.kind) {
            let namesakes = routes.entry(kind.kind().into()).or_default();
            if namesakes.iter().all(|route| route.kind != kind) {
                let watches: Vec<_> =
                    core.watches.iter().filter(|(_, watch)| watch.spec.kind.kind == kind).map(|(id, _)| id).collect();
                let projection =
                    watches.first().map(|watch| core.watches[*watch].spec.projection.clone()).unwrap_or_default();
                namesakes.push(Route { kind, projection, watches });
            }
        }
        // There is no server to list the targets from.
        core.pending_cap = usize::MAX;
        let out = Output { traces: traced.then(Vec::new), ..Output::default() };
        let mut offline = Self { core, routes: Arc::new(Routes(routes)), out, in_gap: Vec::new() };
        offline.finish_snapshot();
        offline
    }

    fn streams(&self, watches: impl IntoIterator<Item = WatchId>) -> Vec<StreamId> {
        watches
            .into_iter()
            .flat_map(|watch| (0..self.core.watches[watch].streams.len()).map(move |part| StreamId { watch, part }))
            .collect()
    }

    /// Holds back every mapping until [`Self::finish_snapshot`], since a list may have an object before those it maps to.
    pub fn begin_snapshot(&mut self, at_start_up: bool) {
        for (_, part) in self.core.watches.streams_mut() {
            (part.listed, part.late, part.current) = (false, !at_start_up, Sequence::NEVER);
        }
    }

    pub fn finish_snapshot(&mut self) {
        for (_, part) in self.core.watches.streams_mut() {
            (part.listed, part.current) = (true, Sequence::ALWAYS);
        }
        self.core.work(usize::MAX, &mut self.out);
    }

    pub fn set_lagging(&mut self, route: &Route, lagging: bool) {
        for stream in self.streams(route.watches.iter().copied()) {
            self.core.mark_current(stream, if lagging { Sequence::NEVER } else { Sequence::ALWAYS }, &mut self.out);
        }
    }

    /// Stores an object that was already there, and fires nothing.
    pub fn seed(&mut self, route: &Route, meta: &TypeMeta, object: &Object) {
        self.learn(route, meta, object);
        for &watch in &route.watches {
            if let Some(watch) = self.core.watches.get_mut(watch)
                && part_for(&watch.spec, object).is_some()
                && selects(&watch.spec, object)
            {
                watch.store.put(object);
            }
        }
    }

    /// Applies a whole list of one kind: what it lacks has vanished, and the kind is current afterwards.
    pub fn relist(&mut self, route: &Route, items: &[(TypeMeta, Object)]) {
        let streams = self.streams(route.watches.iter().copied());
        streams
            .iter()
            .for_each(|stream| self.core.handle(*stream, WatchEvent::ListStarted { restored: false }, &mut self.out));
        // A firing is mapped at once, so a rule that reads its own kind needs it open until the list is whole.
        streams.iter().for_each(|stream| self.core.mark_current(*stream, Sequence::NEVER, &mut self.out));
        items.iter().for_each(|(meta, object)| self.apply(route, meta, WatchEventType::Listed, object));
        streams
            .iter()
            .for_each(|stream| self.core.finish_list(*stream, Sequence::ALWAYS, SmolStr::default(), &mut self.out));
    }

    /// Whether any watch holds an object of this name.
    pub fn knows(&self, route: &Route, object: &Object) -> bool {
        route
            .watches
            .iter()
            .any(|watch| self.core.watches[*watch].store.find(&object.namespace, &object.name).is_some())
    }

    pub fn apply(&mut self, route: &Route, meta: &TypeMeta, seen: WatchEventType, object: &Object) {
        self.learn(route, meta, object);
        if matches!(seen, WatchEventType::Listed | WatchEventType::Vanished) {
            self.in_gap.extend(route.watches.iter().filter(|watch| !self.in_gap.contains(watch)).collect::<Vec<_>>());
        } else if !self.in_gap.is_empty() {
            self.end_gap(route);
        }
        for &watch in &route.watches {
            let planned = &self.core.watches[watch].spec;
            let Some(part) = part_for(planned, object) else { continue };
            let stream = StreamId { watch, part };
            if selects(planned, object) {
                self.core.observe(stream, seen, object.clone(), &mut self.out);
            } else if let Some(slot) = self.core.watches[watch].store.find(&object.namespace, &object.name) {
                let last = self.core.watches[watch].store.get(slot);
                // To a watch with a selector, the server reports an object that left it as deleted in its last state.
                let seen = if matches!(seen, WatchEventType::Modified | WatchEventType::Deleted) {
                    WatchEventType::Deleted
                } else {
                    WatchEventType::Vanished
                };
                self.core.observe(
                    stream,
                    seen,
                    Object { resource_version: object.resource_version.clone(), ..last },
                    &mut self.out,
                );
            }
        }
    }

    /// A watched event shows that its kind is past the gap, so the rules that it fires need no state from before.
    fn end_gap(&mut self, route: &Route) {
        for watch in std::mem::take(&mut self.in_gap) {
            let mut readers = self.core.watches[watch].users.iter().filter(|user| !user.is_source);
            if readers.all(|user| route.watches.contains(&self.core.rules[&user.rule].watches.source)) {
                self.core
                    .watches
                    .get_mut(watch)
                    .into_iter()
                    .for_each(|watch| watch.store.forget_former(Sequence::ALWAYS, 0));
            } else {
                self.in_gap.push(watch);
            }
        }
    }

    fn learn(&mut self, route: &Route, meta: &TypeMeta, object: &Object) {
        let known = self.core.watches.kinds.get(&route.kind);
        if known.is_none_or(|facts| facts.api_version != meta.api_version) {
            let namespaced = known.map_or(!object.namespace.is_empty(), |facts| facts.namespaced);
            self.core.learn_kind(&route.kind, KindFacts { namespaced, api_version: meta.api_version.clone() });
        }
    }
}

fn part_for(watch: &Watch, object: &Object) -> Option<usize> {
    (0..watch.parts()).find(|part| watch.part_covers(*part, &object.namespace))
}

fn selects(watch: &Watch, object: &Object) -> bool {
    watch.name.as_ref().is_none_or(|name| *name == object.name)
        && (watch.labels.selects_all() || watch.labels.matches(&labels_of(&object.body)))
}
