//! What a set of rules needs: which watches, which fields of each, and which indexes.

mod bind;
mod join;
mod own_write;
mod unseen_deletes;

use std::collections::HashMap;

use smol_str::SmolStr;

use self::bind::Binder;
use super::{
    mapper::view::Binding,
    store::index::IndexSpec,
    watches::spec::{StartPolicy, WatchSpec},
};
use crate::{
    language::{
        rules::{Filter, RuleOrWait},
        step::all_steps,
    },
    model::{
        cluster::Remote,
        group_kind::GroupKind,
        id::{PlannedWatchId, StepId, ids},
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
    /// Keeps values where digests would do, and what `waitsFor` reads, to show them.
    pub keep_values: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub rules: Vec<Planned>,
    pub watches: Vec<WatchSpec>,
    pub options: PlanOptions,
}

/// What one rule or wait needs.
#[derive(Debug)]
pub(crate) struct Planned {
    pub rule: RuleOrWait,
    /// The watch of a rule's sources, or of a wait's waiters.
    pub source: PlannedWatchId,
    /// One for each step.
    pub bindings: Vec<Binding>,
    pub reads: Vec<Read>,
    /// What a rule's mapper reads of the source, which is all that a pending firing holds. Or all that a wait reads of
    /// its waiter.
    pub of_source: Projection,
    pub catch_up: bool,
    /// Whether it may fire on a change after which nothing leads from the source to the target.
    pub may_lose_targets: bool,
    /// The annotations that it takes for kubewake's own.
    own_annotations: Vec<SmolStr>,
}

/// What one step of a mapper needs of a watch.
#[derive(Debug, Default)]
pub(crate) struct Read {
    pub step: StepId,
    pub watch: PlannedWatchId,
    pub fields: Projection,
    pub indexes: Vec<IndexSpec>,
    /// A Rust mapper may count or compare what it lists, so it must see present states only.
    pub sees_former: bool,
    pub need: Option<usize>,
}

impl Plan {
    pub fn new(rules: &[RuleOrWait], options: PlanOptions) -> Self {
        Self::for_some(rules, rules, options)
    }

    /// The plan for `rules`, which run beside the others of `all`.
    pub fn for_some(rules: &[RuleOrWait], all: &[RuleOrWait], options: PlanOptions) -> Self {
        let mut plan = Self { rules: Vec::new(), watches: Vec::new(), options };
        plan.options.namespaces.sort();
        plan.options.namespaces.dedup();
        for rule in rules {
            plan.add(rule);
        }
        plan.keep_own_writes_apart(all);
        for number in ids::<PlannedWatchId>().take(plan.watches.len()) {
            if plan.watches[number].is_fixed() {
                plan.watches[number] = plan.instance(number, &plan.watches[number].kind.kind, None);
            }
        }
        plan
    }

    fn add(&mut self, rule: &RuleOrWait) {
        let mut filter = rule.filter.clone();
        filter.labels.extend(self.options.source_labels.clone());
        let source = self.watch(&rule.watched.named, filter, StartPolicy::Always);

        let mut binder = Binder::new(self, rule.steps().len());
        let of_source = match rule {
            RuleOrWait::Rule(rule) => binder.rule(rule),
            RuleOrWait::Wait(wait) => binder.wait(wait),
        };
        let Binder { bindings, reads, .. } = binder;

        for watch in reads.iter().map(|read| read.watch).chain([source]) {
            self.watches[watch].is_for_packs &= rule.is_in_pack();
        }
        let projection = &mut self.watches[source].projection;
        projection.merge(&of_source);
        projection.merge(&rule.condition().reads().object);
        if self.options.keep_values
            && let Some(waits_for) = rule.as_rule().and_then(|rule| rule.waits_for.as_ref())
        {
            projection.merge(&waits_for.reads().object);
        }
        self.rules.push(Planned {
            rule: rule.clone(),
            source,
            bindings,
            reads,
            may_lose_targets: rule.as_rule().is_some_and(|rule| unseen_deletes::may_lose_targets(rule, &of_source)),
            own_annotations: Vec::new(),
            of_source,
            catch_up: rule.catch_up && !self.options.no_catch_up,
        });
    }

    /// The watch of `kind` in this scope, which is added if there is none yet.
    fn watch(&mut self, kind: &KindRef, filter: Filter, start_policy: StartPolicy) -> PlannedWatchId {
        let given = || if start_policy == StartPolicy::Remote { Vec::new() } else { self.options.namespaces.clone() };
        let namespaces = filter.namespace.map_or_else(given, |only| vec![only]);
        let Filter { name, labels, .. } = filter;
        let shard = self.options.shard.filter(|_| start_policy != StartPolicy::Remote);
        let wanted = WatchSpec {
            namespaces,
            shard,
            name,
            labels,
            start_policy,
            is_for_packs: true,
            ..WatchSpec::all_of(kind.clone(), Projection::default())
        };
        let is_same = |watch: &WatchSpec| watch.start_policy == start_policy && self.have_one_scope(watch, &wanted);
        let Some(id) = self.watches.iter().position(is_same) else {
            self.watches.push(wanted);
            return (self.watches.len() - 1).into();
        };
        // It follows the server's preference only as long as no rule names a version.
        if kind.version.is_some() {
            self.watches[id].kind = kind.clone();
        }
        id.into()
    }

    /// Whether the server would send both the same objects.
    pub fn have_one_scope(&self, one: &WatchSpec, other: &WatchSpec) -> bool {
        let version = |watch: &WatchSpec| {
            watch.kind.version.as_ref().or(self.options.preferred_versions.get(&watch.kind.kind)).cloned()
        };
        one.kind.kind == other.kind.kind
            && version(one) == version(other)
            && (&one.namespaces, &one.name, &one.labels) == (&other.namespaces, &other.name, &other.labels)
            && one.cluster == other.cluster
    }

    /// One of the plan's watches, for one kind in one cluster. It keeps what the plan's other watches need of that kind,
    /// so that one list serves them all.
    pub fn instance(&self, number: PlannedWatchId, kind: &GroupKind, cluster: Option<&Remote>) -> WatchSpec {
        let narrowed = |watch: &WatchSpec| WatchSpec {
            kind: KindRef { kind: kind.clone(), version: watch.kind.version.clone() },
            cluster: cluster.cloned(),
            ..watch.clone()
        };
        let mut instance = narrowed(&self.watches[number]);
        let is_there = |watch: &&WatchSpec| {
            (watch.start_policy == StartPolicy::Remote) == cluster.is_some() && watch.kind.kind.matches(kind)
        };
        for other in self.watches.iter().filter(is_there) {
            if self.have_one_scope(&narrowed(other), &instance) {
                instance.projection.merge(&other.projection);
            }
        }
        instance
    }

    /// Lets an object be decoded once for all the watches of its kind, and their selectors be applied to it. The patterns
    /// count as one kind.
    pub fn share_projections(&mut self) {
        let group = |watch: &WatchSpec| Some(watch.kind.kind.clone()).filter(|kind| !kind.is_pattern());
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
        let steps =
            self.rules.iter().filter_map(|planned| planned.rule.as_rule()).flat_map(|rule| all_steps(&rule.chain));
        let given = steps.filter_map(|step| step.action.gives()).filter(|named| !named.kind.is_pattern());
        let watched = self.watches.iter().filter(|watch| watch.is_fixed()).map(|watch| &watch.kind);
        let mut kinds: Vec<_> = watched.chain(given).cloned().collect();
        kinds.sort();
        kinds.dedup();
        kinds
    }
}
