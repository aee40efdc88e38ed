//! What a set of rules needs: which watches, which fields of each, and which indexes.

mod bind;
mod join;
mod own_write;
mod unseen_deletes;

use std::{collections::HashMap, sync::Arc};

use smol_str::SmolStr;

use self::bind::{Binder, reads_of, tested_of_waiter};
use super::{mapper::view::Binding, store::index::IndexSpec};
use crate::{
    language::{
        expr::node::Uses,
        rules::{Filter, Need, Rule},
        step::all_steps,
    },
    model::{
        cluster::Remote,
        group_kind::GroupKind,
        kind::KindRef,
        selector::Selector,
        shard::Shard,
        value::projection::{FieldPath, Keep, Projection},
    },
};

/// What the plan takes from outside the rule files.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlanOptions {
    /// The namespaces to watch, or none for all. A rule that names its own namespace watches that one regardless.
    pub namespaces: Vec<SmolStr>,
    /// Narrows every watch at home to some namespaces.
    pub shard: Option<Shard>,
    /// Narrows what rules watch, and never what their mappers read.
    pub source_labels: Selector,
    /// Turns catching up at start-up off for every rule.
    pub no_catch_up: bool,
    /// The annotation that kubewake writes where a wait's file names none. An update of nothing but these annotations
    /// fires no rule.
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

/// When a watch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartPolicy {
    /// From the start. If its kind is a pattern, once for each kind that is served and matches.
    Always,
    /// Its kind is a pattern, and it runs for each kind that a reference names.
    OnDemand,
    /// In each other cluster that a chain enters.
    Remote,
}

/// One kind in one scope. In a plan it may stand for several, which [`Plan::instance`] makes.
#[derive(Clone, Debug)]
pub(crate) struct Watch {
    pub kind: KindRef,
    /// None for all of them.
    pub namespaces: Vec<SmolStr>,
    pub shard: Option<Shard>,
    pub name: Option<SmolStr>,
    pub labels: Selector,
    pub projection: Projection,
    pub start_policy: StartPolicy,
    /// Only an instance has one.
    pub cluster: Option<Remote>,
    /// Only packs need it, and they are meant to run without some of their kinds.
    pub is_for_packs: bool,
}

impl Watch {
    /// Whether it is one kind at home, and so runs as it is.
    pub fn is_fixed(&self) -> bool {
        self.start_policy == StartPolicy::Always && !self.kind.kind.is_pattern()
    }

    /// The roles for a pack grant no Secrets, and so no other clusters, unless the user asks.
    pub fn may_be_forbidden(&self) -> bool {
        self.is_for_packs && (self.kind.kind.is_secret() || self.start_policy == StartPolicy::Remote)
    }

    /// Whether it would tell of an object in this namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        (0..self.parts()).any(|part| self.part_covers(part, namespace))
            && self.shard.is_none_or(|shard| shard.sees(namespace))
    }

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
    /// What its mapper reads of the watched object, which is all that a pending firing holds. Or all that a wait reads
    /// of its waiter.
    pub mapped_from: Projection,
    pub maps_the_change: bool,
    pub catch_up: bool,
    /// Whether it may fire on a change after which nothing leads from the source to the target.
    pub may_lose_targets: bool,
    /// The annotations that it takes for kubewake's own.
    own_annotations: Vec<SmolStr>,
    pub needs: Vec<PlannedNeed>,
}

#[derive(Debug)]
pub(crate) struct PlannedNeed {
    /// What its test reads of an object.
    pub tested: Projection,
    /// What its test and its `where` steps read of the waiter.
    pub tested_of_waiter: Projection,
}

/// What one step of a mapper needs of a watch.
#[derive(Debug, Default)]
pub(crate) struct Read {
    pub step: usize,
    pub watch: usize,
    pub fields: Projection,
    pub indexes: Vec<IndexSpec>,
    /// A Rust mapper may count or compare what it lists, so it must see present states only.
    pub sees_former: bool,
    pub need: Option<usize>,
}

impl Plan {
    pub fn new(rules: &[Arc<Rule>], options: PlanOptions) -> Self {
        Self::for_some(rules, rules, options)
    }

    /// The plan for `rules`, which run beside the others of `all`.
    pub fn for_some(rules: &[Arc<Rule>], all: &[Arc<Rule>], options: PlanOptions) -> Self {
        let mut plan = Self { rules: Vec::new(), watches: Vec::new(), options };
        plan.options.namespaces.sort();
        plan.options.namespaces.dedup();
        for rule in rules {
            plan.add(rule);
        }
        plan.keep_own_writes_apart(all);
        for number in 0..plan.watches.len() {
            if plan.watches[number].is_fixed() {
                plan.watches[number] = plan.instance(number, &plan.watches[number].kind.kind, None);
            }
        }
        if plan.options.offline {
            plan.share_projections();
        }
        plan
    }

    fn add(&mut self, rule: &Arc<Rule>) {
        let mut filter = rule.filter.clone();
        filter.labels.extend(self.options.source_labels.clone());
        let source = self.watch(&rule.watched.named, filter, StartPolicy::Always);
        let steps = rule.steps();

        let mut binder = Binder::new(self, steps.len());
        let mut mapped_from = binder.chain(&rule.chain, Projection::default(), None);
        for (number, need) in rule.needs.iter().enumerate() {
            mapped_from.merge(&binder.need(number, need));
        }
        let Binder { bindings, reads, of_source, .. } = binder;
        mapped_from.merge(&of_source);
        if rule.is_wait() {
            mapped_from.merge(&rule.when.reads().of_one_object());
        }

        for watch in reads.iter().map(|read| read.watch).chain([source]) {
            self.watches[watch].is_for_packs &= rule.is_in_pack();
        }
        let watch = &mut self.watches[source];
        watch.projection.merge(&mapped_from);
        watch.projection.merge(&rule.when.reads().object);
        if let Some(waits_for) = rule.waits_for.as_ref().filter(|_| self.options.keep_values) {
            watch.projection.merge(&waits_for.reads().object);
        }
        let maps_the_change =
            steps.iter().flat_map(|step| step.action.expressions()).any(|expr| expr.uses.any_of(Uses::CHANGE));
        let catch_up = rule.catch_up && !self.options.no_catch_up;
        let need =
            |need: &Need| PlannedNeed { tested: reads_of(&need.test).object, tested_of_waiter: tested_of_waiter(need) };
        self.rules.push(PlannedRule {
            rule: rule.clone(),
            source,
            bindings,
            reads,
            may_lose_targets: unseen_deletes::may_lose_targets(rule, &mapped_from),
            own_annotations: Vec::new(),
            mapped_from,
            maps_the_change,
            catch_up,
            needs: rule.needs.iter().map(need).collect(),
        });
    }

    /// The watch of `kind` in this scope, which is added if there is none yet.
    fn watch(&mut self, kind: &KindRef, filter: Filter, start_policy: StartPolicy) -> usize {
        let given = || if start_policy == StartPolicy::Remote { Vec::new() } else { self.options.namespaces.clone() };
        let namespaces = filter.namespace.map_or_else(given, |only| vec![only]);
        let Filter { name, labels, .. } = filter;
        let shard = self.options.shard.filter(|_| start_policy != StartPolicy::Remote);
        let wanted = Watch {
            kind: kind.clone(),
            namespaces,
            shard,
            name,
            labels,
            projection: Projection::default(),
            start_policy,
            cluster: Option::default(),
            is_for_packs: true,
        };
        let is_same = |watch: &Watch| watch.start_policy == start_policy && self.have_one_scope(watch, &wanted);
        let Some(id) = self.watches.iter().position(is_same) else {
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
            && one.cluster == other.cluster
    }

    /// One of the plan's watches, for one kind in one cluster. It keeps what the plan's other watches need of that kind,
    /// so that one list serves them all.
    pub fn instance(&self, number: usize, kind: &GroupKind, cluster: Option<&Remote>) -> Watch {
        let narrowed = |watch: &Watch| Watch {
            kind: KindRef { kind: kind.clone(), version: watch.kind.version.clone() },
            cluster: cluster.cloned(),
            ..watch.clone()
        };
        let mut instance = narrowed(&self.watches[number]);
        let is_there = |watch: &&Watch| {
            (watch.start_policy == StartPolicy::Remote) == cluster.is_some() && watch.kind.kind.matches(kind)
        };
        for other in self.watches.iter().filter(is_there) {
            if self.have_one_scope(&narrowed(other), &instance) {
                instance.projection.merge(&other.projection);
            }
        }
        instance
    }

    /// Offline, an object is decoded once for all the watches of its kind. The patterns count as one kind.
    fn share_projections(&mut self) {
        let group = |watch: &Watch| Some(watch.kind.kind.clone()).filter(|kind| !kind.is_pattern());
        let mut shared: HashMap<Option<GroupKind>, Projection> = HashMap::new();
        for watch in &self.watches {
            let projection = shared.entry(group(watch)).or_default();
            projection.merge(&watch.projection);
            if !watch.labels.selects_all() {
                projection.add(&FieldPath::of(["metadata", "labels"]), Keep::Whole);
            }
        }
        let patterns = self.patterns(|_| true);
        for watch in &mut self.watches {
            watch.projection = shared[&group(watch)].clone();
            if patterns.iter().any(|pattern| pattern.kind.matches(&watch.kind.kind)) {
                watch.projection.merge(&shared[&None]);
            }
            if self.options.keep_values {
                watch.projection.without_digests();
            }
        }
    }

    /// The patterns among the watches' kinds.
    pub fn patterns(&self, is_wanted: impl Fn(StartPolicy) -> bool) -> Vec<KindRef> {
        let watches = self.watches.iter().filter(|watch| watch.kind.kind.is_pattern() && is_wanted(watch.start_policy));
        watches.map(|watch| watch.kind.clone()).collect()
    }

    /// Every kind of the home cluster that the rules watch, pass through or wake, and no pattern.
    pub fn kinds(&self) -> Vec<KindRef> {
        // What a wait passes through, it watches.
        let steps = self.rules.iter().flat_map(|planned| all_steps(&planned.rule.chain));
        let given = steps.filter_map(|step| step.action.gives()).filter(|named| !named.kind.is_pattern());
        let watched = self.watches.iter().filter(|watch| watch.is_fixed()).map(|watch| &watch.kind);
        let mut kinds: Vec<_> = watched.chain(given).cloned().collect();
        kinds.sort();
        kinds.dedup();
        kinds
    }
}
