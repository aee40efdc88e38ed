//! What a set of rules needs: which watches, which fields of each, and which indexes.

mod bind;
mod own_write;

use std::{collections::HashMap, sync::Arc};

use kube::core::Selector;
use smol_str::SmolStr;

use self::bind::Binder;
use crate::{
    expr::node::Uses,
    mapper::{step::all_steps, view::Binding},
    model::{group_kind::GroupKind, kind::KindRef},
    rules::{Filter, Rule},
    store::index::IndexSpec,
    value::projection::{FieldPath, Keep, Projection},
};

/// What the plan takes from outside the rule files.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlanOptions {
    /// The namespaces to watch, or none for all. A rule that names its own namespace watches that one regardless.
    pub namespaces: Vec<SmolStr>,
    /// Narrows what rules watch, and never what their mappers read.
    pub source_labels: Selector,
    /// Turns catching up at start-up off for every rule.
    pub no_catch_up: bool,
    /// The annotation that kubewake itself writes. An update of nothing else fires no rule.
    pub own_annotation: Option<SmolStr>,
    /// The server's preferred versions, so that naming one does not open a second watch.
    pub preferred_versions: HashMap<GroupKind, SmolStr>,
    /// Events come from a file, so the filters of a watch are applied here and not by a server.
    pub offline: bool,
    /// Keeps values where digests would do, and what `waitsFor` reads, to show them.
    pub keep_values: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub rules: Vec<PlannedRule>,
    pub watches: Vec<Watch>,
    pub options: PlanOptions,
}

/// One kind in one scope.
#[derive(Clone, Debug)]
pub(crate) struct Watch {
    pub kind: KindRef,
    /// None for all of them.
    pub namespaces: Vec<SmolStr>,
    pub name: Option<SmolStr>,
    pub labels: Selector,
    pub projection: Projection,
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
    /// The number of the watch whose events fire it.
    pub source: usize,
    /// One for each step, by its number.
    pub bindings: Vec<Binding>,
    pub reads: Vec<Read>,
    /// What its mapper reads of the watched object, which is all that a pending firing holds.
    pub mapped_from: Projection,
    pub maps_the_change: bool,
    pub catch_up: bool,
}

/// What one step of a mapper needs of a watch.
#[derive(Debug)]
pub(crate) struct Read {
    pub watch: usize,
    pub fields: Projection,
    pub indexes: Vec<IndexSpec>,
    /// A Rust mapper may count or compare what it lists, so it must see present states only.
    pub sees_former: bool,
}

impl Plan {
    pub fn new(rules: &[Arc<Rule>], options: PlanOptions) -> Self {
        let mut plan = Self { rules: Vec::new(), watches: Vec::new(), options };
        plan.options.namespaces.sort();
        plan.options.namespaces.dedup();
        rules.iter().for_each(|rule| plan.add(rule));
        plan.keep_own_writes_apart();
        if plan.options.offline {
            plan.share_projections();
        }
        plan
    }

    fn add(&mut self, rule: &Arc<Rule>) {
        let mut filter = rule.filter.clone();
        filter.labels.extend(self.options.source_labels.clone());
        let source = self.watch(&rule.watched.named, filter);
        let steps = all_steps(&rule.chain);

        let mut binder = Binder {
            plan: self,
            bindings: vec![Binding::default(); steps.len()],
            reads: Vec::new(),
            of_source: Projection::default(),
        };
        let mut mapped_from = binder.chain(&rule.chain, Projection::default());
        let Binder { bindings, reads, of_source, .. } = binder;
        mapped_from.merge(&of_source);

        let watch = &mut self.watches[source];
        watch.projection.merge(&mapped_from);
        watch.projection.merge(&rule.when.reads().object);
        if let Some(waits_for) = rule.waits_for.as_ref().filter(|_| self.options.keep_values) {
            watch.projection.merge(&waits_for.reads().object);
        }
        let maps_the_change =
            steps.iter().flat_map(|step| step.action.expressions()).any(|expr| expr.uses.any_of(Uses::CHANGE));
        let catch_up = rule.catch_up && !self.options.no_catch_up;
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
    fn watch(&mut self, kind: &KindRef, filter: Filter) -> usize {
        let namespaces = filter.namespace.map_or_else(|| self.options.namespaces.clone(), |only| vec![only]);
        let Filter { name, labels, .. } = filter;
        let wanted = Watch { kind: kind.clone(), namespaces, name, labels, projection: Projection::default() };
        let Some(id) = self.watches.iter().position(|watch| self.have_one_scope(watch, &wanted)) else {
            self.watches.push(wanted);
            return self.watches.len() - 1;
        };
        // It follows the server's preference only as long as no rule names a version.
        if kind.version.is_some() {
            self.watches[id].kind = kind.clone();
        }
        id
    }

    /// Whether the server would send both the same objects.
    pub fn have_one_scope(&self, one: &Watch, other: &Watch) -> bool {
        let version = |watch: &Watch| {
            watch.kind.version.as_ref().or(self.options.preferred_versions.get(&watch.kind.kind)).cloned()
        };
        one.kind.kind == other.kind.kind
            && version(one) == version(other)
            && (&one.namespaces, &one.name, &one.labels) == (&other.namespaces, &other.name, &other.labels)
    }

    /// Offline, an object is decoded once for all the watches of its kind.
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
