//! The engine without a server: this does what the server would, and hands each object to the watches that select it.

use std::sync::Arc;

use hashbrown::HashMap;
use kube::core::SelectorExt;
use smol_str::SmolStr;

use super::{Core, Sequence, StreamId, output::Output};
use crate::{
    mapper::{
        selection::labels_of,
        view::{KindFacts, WatchId},
    },
    model::{
        change::WatchEventType,
        group_kind::{GroupKind, group_of},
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
    plan: Arc<Plan>,
}

impl Replayer {
    /// Every kind starts out listed and current. A `traced` engine keeps values and says why it did what it did.
    pub fn new(rules: &[Arc<Rule>], options: PlanOptions, traced: bool) -> Self {
        let plan = Arc::new(Plan::new(rules, PlanOptions { offline: true, keep_values: traced, ..options }));
        let mut routes: HashMap<SmolStr, Vec<Route>> = HashMap::new();
        for kind in plan.kinds().into_iter().map(|named| named.kind) {
            let namesakes = routes.entry(kind.kind().into()).or_default();
            if namesakes.iter().all(|route| route.kind != kind) {
                let watches: Vec<_> =
                    (0..plan.watches.len()).filter(|watch| plan.watches[*watch].kind.kind == kind).collect();
                let projection =
                    watches.first().map(|watch| plan.watches[*watch].projection.clone()).unwrap_or_default();
                namesakes.push(Route { kind, projection, watches });
            }
        }
        let mut core = Core::new(plan.clone());
        // There is no server to list the targets from.
        core.pending_cap = usize::MAX;
        let out = Output { traces: traced.then(Vec::new), ..Output::default() };
        let mut offline = Self { core, routes: Arc::new(Routes(routes)), out, plan };
        offline.finish_snapshot();
        offline
    }

    fn feeds(&self, watches: impl IntoIterator<Item = WatchId>) -> Vec<StreamId> {
        watches
            .into_iter()
            .flat_map(|watch| (0..self.plan.watches[watch].parts()).map(move |part| StreamId { watch, part }))
            .collect()
    }

    /// Holds back every mapping until [`Self::finish_snapshot`], since a list may have an object before those it maps to.
    pub fn begin_snapshot(&mut self, at_start_up: bool) {
        for part in self.core.progress.iter_mut().flatten() {
            (part.listed, part.late) = (false, !at_start_up);
        }
    }

    pub fn finish_snapshot(&mut self) {
        for part in self.core.progress.iter_mut().flatten() {
            (part.listed, part.current) = (true, Sequence::ALWAYS);
        }
        self.core.work(usize::MAX, &mut self.out);
    }

    pub fn set_lagging(&mut self, route: &Route, lagging: bool) {
        for feed in self.feeds(route.watches.iter().copied()) {
            self.core.mark_current(feed, if lagging { Sequence::NEVER } else { Sequence::ALWAYS });
        }
    }

    /// Stores an object that was already there, and fires nothing.
    pub fn seed(&mut self, route: &Route, meta: &TypeMeta, object: &Object) {
        self.learn(route, meta, object);
        for &watch in &route.watches {
            if part_for(&self.plan.watches[watch], object).is_some() && selects(&self.plan.watches[watch], object) {
                self.core.seed(watch, object);
            }
        }
    }

    /// Applies a whole list of one kind: what it lacks has vanished, and the kind is current afterwards.
    pub fn relist(&mut self, route: &Route, items: &[(TypeMeta, Object)]) {
        let feeds = self.feeds(route.watches.iter().copied());
        feeds.iter().for_each(|feed| self.core.begin_list(*feed));
        // A firing is mapped at once, so a rule that reads its own kind needs it open until the list is whole.
        feeds.iter().for_each(|feed| self.core.mark_current(*feed, Sequence::NEVER));
        items.iter().for_each(|(meta, object)| self.apply(route, meta, WatchEventType::Listed, object));
        feeds.iter().for_each(|feed| self.core.finish_list(*feed, Sequence::ALWAYS, &mut self.out));
    }

    /// Whether any watch holds an object of this name.
    pub fn knows(&self, route: &Route, object: &Object) -> bool {
        route.watches.iter().any(|watch| self.core.stores[*watch].find(&object.namespace, &object.name).is_some())
    }

    pub fn apply(&mut self, route: &Route, meta: &TypeMeta, seen: WatchEventType, object: &Object) {
        self.learn(route, meta, object);
        for &watch in &route.watches {
            let planned = &self.plan.watches[watch];
            let Some(part) = part_for(planned, object) else { continue };
            let feed = StreamId { watch, part };
            if selects(planned, object) {
                self.core.observe(feed, seen, object.clone(), &mut self.out);
            } else if let Some(last) = self.core.stored(watch, &object.namespace, &object.name) {
                // To a watch with a selector, the server reports an object that left it as deleted in its last state.
                let seen = if matches!(seen, WatchEventType::Modified | WatchEventType::Deleted) {
                    WatchEventType::Deleted
                } else {
                    WatchEventType::Vanished
                };
                self.core.observe(
                    feed,
                    seen,
                    Object { resource_version: object.resource_version.clone(), ..last },
                    &mut self.out,
                );
            }
        }
    }

    fn learn(&mut self, route: &Route, meta: &TypeMeta, object: &Object) {
        let known = self.core.kind_facts(&route.kind);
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
