//! What a set of rules needs: which watches, which fields of each, and which indexes.

use std::{collections::HashMap, sync::Arc};

use kube::core::Selector;
use smol_str::SmolStr;

use crate::{
    expr::{node::Uses, reads::Reads},
    mapper::{
        step::{Action, Link, Step, all_steps},
        view::{Binding, WatchId},
    },
    model::{group_kind::GroupKind, kind::KindRef},
    rules::{Filter, Rule},
    store::index::IndexSpec,
    value::{
        projection::{FieldPath, Keep, Projection, Segment},
        reference::REFERENCE_FIELDS,
    },
};

/// The fields of `metadata` that the server may change when an annotation is written.
pub(crate) const CHANGED_BY_ANY_WRITE: [&str; 3] = ["resourceVersion", "generation", "managedFields"];

/// What the plan takes from outside the rule files.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlanOptions {
    /// The namespaces to watch, or none for all. A rule that names its own namespace watches that one regardless.
    pub namespaces: Vec<SmolStr>,
    /// Narrows what rules watch, and never what their mappers read.
    pub source_labels: Selector,
    /// Turns catching up at start-up off for every rule.
    pub no_catch_up: bool,
    /// In a reload, the rules that another engine has been running. All others catch up, since it is no start-up.
    pub taken_over: Option<Vec<SmolStr>>,
    /// The annotation that kubewake itself writes. An update of nothing else fires no rule.
    pub own_annotation: Option<SmolStr>,
    /// The server's preferred versions, so that naming one does not open a second watch.
    pub preferred_versions: HashMap<GroupKind, SmolStr>,
    /// Events come from a file, so the filters of a watch are applied here and not by a server.
    pub offline: bool,
    /// Keeps values where digests would do, and what `waitsFor` reads, to show them.
    pub keep_values: bool,
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub rules: Vec<PlannedRule>,
    pub watches: Vec<Watch>,
    pub options: PlanOptions,
}

/// One kind in one scope.
#[derive(Debug)]
pub(crate) struct Watch {
    pub kind: KindRef,
    /// None for all of them.
    pub namespaces: Vec<SmolStr>,
    pub name: Option<SmolStr>,
    pub labels: Selector,
    pub projection: Projection,
    pub indexes: Vec<IndexSpec>,
    /// The rules that its events fire, and those whose mappers read it.
    pub fires: Vec<usize>,
    pub read_by: Vec<usize>,
}

impl Watch {
    /// How many streams feed it: one for each namespace, or one for all.
    pub fn parts(&self) -> usize {
        self.namespaces.len().max(1)
    }

    /// Whether the stream `part` is the one that reports objects of `namespace`. Those without one belong to the first.
    pub fn part_covers(&self, part: usize, namespace: &str) -> bool {
        self.namespaces.get(part).is_none_or(|own| own == namespace || (part == 0 && namespace.is_empty()))
    }
}

#[derive(Debug)]
pub(crate) struct PlannedRule {
    pub rule: Arc<Rule>,
    pub source: WatchId,
    /// One for each step, by its number.
    pub bindings: Vec<Binding>,
    /// The watches that its mapper reads, once for each step that does.
    pub reads: Vec<WatchId>,
    /// What its mapper reads of the watched object, which is all that a pending firing holds.
    pub mapped_from: Projection,
    pub maps_the_change: bool,
    pub catch_up: bool,
}

impl Plan {
    pub fn new(rules: &[Arc<Rule>], options: PlanOptions) -> Self {
        let mut plan = Self { rules: Vec::new(), watches: Vec::new(), options };
        plan.options.namespaces.sort();
        plan.options.namespaces.dedup();
        rules.iter().for_each(|rule| plan.add(rule));
        if plan.options.offline {
            plan.share_projections();
        }
        plan
    }

    fn add(&mut self, rule: &Arc<Rule>) {
        let number = self.rules.len();
        let mut filter = rule.filter.clone();
        filter.labels.extend(self.options.source_labels.clone());
        let source = self.watch(&rule.watched.named, filter);
        let steps = all_steps(&rule.chain);

        let mut binder =
            Binder { plan: self, bindings: vec![Binding::default(); steps.len()], of_source: Projection::default() };
        let mut mapped_from = binder.chain(&rule.chain, Projection::default());
        let Binder { bindings, of_source, .. } = binder;
        mapped_from.merge(&of_source);

        let reads: Vec<_> = bindings
            .iter()
            .flat_map(|binding| binding.watch.into_iter().chain(binding.reads.iter().map(|read| read.1)))
            .collect();
        for watch in &reads {
            let read_by = &mut self.watches[*watch].read_by;
            read_by.extend((read_by.last() != Some(&number)).then_some(number));
        }
        let watch = &mut self.watches[source];
        watch.fires.push(number);
        watch.projection.merge(&mapped_from);
        watch.projection.merge(&rule.when.reads().object);
        if let Some(waits_for) = rule.waits_for.as_ref().filter(|_| self.options.keep_values) {
            watch.projection.merge(&waits_for.reads().object);
        }
        if let Some(key) = &self.options.own_annotation {
            // Asking for nothing still keeps a field out of its parent's digest, so that its change can be set aside.
            for field in CHANGED_BY_ANY_WRITE {
                watch.projection.add(&FieldPath::of(["metadata", field]), Keep::Nothing);
            }
            watch.projection.add(&FieldPath::of(["metadata", "generation"]), Keep::Whole);
            watch.projection.add(&FieldPath::of(["metadata", "annotations", key]), Keep::Whole);
        }
        let maps_the_change =
            steps.iter().flat_map(|step| step.action.expressions()).any(|expr| expr.uses.any_of(Uses::CHANGE));
        let catch_up = match &self.options.taken_over {
            Some(taken_over) => !taken_over.contains(&rule.name),
            None => rule.catch_up && !self.options.no_catch_up,
        };
        self.rules.push(PlannedRule {
            rule: rule.clone(),
            source,
            bindings,
            reads,
            mapped_from,
            maps_the_change,
            catch_up,
        });
    }

    /// The watch of `kind` in this scope, which is added if there is none yet.
    fn watch(&mut self, kind: &KindRef, filter: Filter) -> WatchId {
        let namespaces = filter.namespace.map_or_else(|| self.options.namespaces.clone(), |only| vec![only]);
        let Filter { name, labels, .. } = filter;
        let served = |named: &KindRef| {
            (named.kind.clone(), named.version.as_ref().or(self.options.preferred_versions.get(&named.kind)).cloned())
        };
        let same = |watch: &Watch| {
            served(&watch.kind) == served(kind)
                && watch.namespaces == namespaces
                && watch.name == name
                && watch.labels == labels
        };
        let Some(id) = self.watches.iter().position(same) else {
            let (projection, indexes, fires, read_by) = Default::default();
            self.watches.push(Watch {
                kind: kind.clone(),
                namespaces,
                name,
                labels,
                projection,
                indexes,
                fires,
                read_by,
            });
            return self.watches.len() - 1;
        };
        // It follows the server's preference only as long as no rule names a version.
        if kind.version.is_some() {
            self.watches[id].kind = kind.clone();
        }
        id
    }

    /// Replayer, an object is decoded once for all the watches of its kind.
    fn share_projections(&mut self) {
        let mut shared: HashMap<GroupKind, Projection> = HashMap::new();
        for watch in &self.watches {
            let projection = shared.entry(watch.kind.kind.clone()).or_default();
            projection.merge(&watch.projection);
            if !watch.labels.selects_all() {
                projection.add(&FieldPath::of(["metadata", "labels"]), Keep::Whole);
            }
        }
        for watch in &mut self.watches {
            watch.projection = shared[&watch.kind.kind].clone();
            if self.options.keep_values {
                watch.projection.without_digests();
            }
        }
    }

    /// Every kind that the rules watch, pass through or wake.
    pub fn kinds(&self) -> Vec<KindRef> {
        let steps = self.rules.iter().flat_map(|planned| all_steps(&planned.rule.chain));
        let given = steps.filter_map(|step| step.action.gives());
        let mut kinds: Vec<_> = self.watches.iter().map(|watch| &watch.kind).chain(given).cloned().collect();
        kinds.sort();
        kinds.dedup();
        kinds
    }
}

/// Walks a chain from its end, since what a step must keep of its results is what the later steps read.
struct Binder<'p> {
    plan: &'p mut Plan,
    bindings: Vec<Binding>,
    of_source: Projection,
}

impl Binder<'_> {
    /// Gives what the chain needs of the objects that come in, if `later` is needed of those that go out.
    fn chain(&mut self, chain: &[Step], later: Projection) -> Projection {
        chain.iter().rev().fold(later, |later, step| self.step(step, later))
    }

    fn step(&mut self, step: &Step, mut later: Projection) -> Projection {
        let mut needed = Projection::default();
        match &step.action {
            Action::Ref { kind, link } => {
                self.bind_if_read(step, &kind.named, &later);
                self.add_link(link, &mut needed);
            }
            Action::Owner { kind, .. } => {
                self.bind_if_read(step, &kind.named, &later);
                let owners = FieldPath::of(["metadata", "ownerReferences"]).then(Segment::Elements);
                for field in ["apiVersion", "kind", "name", "controller"] {
                    needed.add(&owners.then(Segment::Field(field.into())), Keep::Whole);
                }
            }
            Action::ReferencedBy { kind, link, .. } => {
                self.add_link(link, &mut later);
                self.bind(step, &kind.named, &later, vec![IndexSpec::Referred(link.from.clone())]);
            }
            Action::Lookup { kind, terms, .. } => {
                for term in terms {
                    later.add(&term.field.path, Keep::Whole);
                    self.add(&term.value.reads(), &mut needed);
                }
                let by_terms: Vec<_> = terms.iter().map(|term| IndexSpec::Path(term.field.path.clone())).collect();
                self.bind(step, &kind.named, &later, if terms.is_empty() { vec![IndexSpec::All] } else { by_terms });
            }
            Action::SelectedBy { kind, selector, .. } => {
                later.add(&selector.path, Keep::Whole);
                self.bind(step, &kind.named, &later, vec![IndexSpec::All]);
                needed.add(&FieldPath::of(["metadata", "labels"]), Keep::Whole);
            }
            Action::Where(test) => {
                needed = later;
                self.add(&test.reads(), &mut needed);
            }
            Action::Union(_) | Action::Use { .. } => {
                step.action.chains().iter().for_each(|chain| needed.merge(&self.chain(chain, later.clone())));
            }
            Action::Native(native) => {
                self.bind_if_read(step, &native.gives, &later);
                for kind in &native.reads {
                    let (watch, indexes) = self.require(kind, &Projection::WHOLE, vec![IndexSpec::All]);
                    self.bindings[step.id]
                        .reads
                        .extend(indexes.into_iter().map(|index| (kind.kind.clone(), watch, index)));
                }
                needed = Projection::WHOLE;
            }
        }
        needed
    }

    fn add(&mut self, reads: &Reads, needed: &mut Projection) {
        needed.merge(&reads.object);
        self.of_source.merge(&reads.source);
    }

    fn add_link(&mut self, link: &Link, needed: &mut Projection) {
        self.add(&link.from.reads_of_references(&REFERENCE_FIELDS), needed);
        link.namespace.iter().for_each(|namespace| self.add(&namespace.reads(), needed));
    }

    fn bind_if_read(&mut self, step: &Step, kind: &KindRef, later: &Projection) {
        if !later.needs_only_identity() {
            self.bind(step, kind, later, Vec::new());
        }
    }

    fn bind(&mut self, step: &Step, kind: &KindRef, projection: &Projection, indexes: Vec<IndexSpec>) {
        let (watch, indexes) = self.require(kind, projection, indexes);
        self.bindings[step.id] = Binding { watch: Some(watch), indexes, reads: Vec::new() };
    }

    fn require(&mut self, kind: &KindRef, projection: &Projection, indexes: Vec<IndexSpec>) -> (WatchId, Vec<usize>) {
        let id = self.plan.watch(kind, Filter::default());
        let watch = &mut self.plan.watches[id];
        watch.projection.merge(projection);
        let number = |spec: IndexSpec| {
            watch.indexes.iter().position(|known| *known == spec).unwrap_or_else(|| {
                watch.indexes.push(spec);
                watch.indexes.len() - 1
            })
        };
        (id, indexes.into_iter().map(number).collect())
    }
}
