//! Runs steps on a sample, through the engine that `run` uses.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;

use crate::{
    engine::{offline::OfflineEngine, output::Stage, plan::PlanOptions},
    language::{
        rules::RuleOrWait,
        step::{Action, Step},
    },
    model::{
        change::WatchEventType,
        kind::{KindFacts, ObjectKey},
    },
    verify::check::schema::Catalog,
};

/// The objects that a step has reached, each after the first object from which the chain did so.
pub(super) type Reached = BTreeSet<(ObjectKey, ObjectKey)>;

/// What each of `steps` gives, from those of the rule's watched objects that are among `starts`.
pub(super) fn run(
    rule: &RuleOrWait,
    steps: Vec<Step>,
    starts: &BTreeSet<&ObjectKey>,
    catalog: &Catalog,
) -> Vec<Reached> {
    let mut first_starts = vec![BTreeMap::new(); steps.len()];
    // Most steps see no more of an object than its namespace and the fields that they read.
    let tells_all_apart =
        steps.first().is_some_and(|step| matches!(step.action, Action::Where(_) | Action::ReferencedBy { .. }));
    let mut probe = Probe::new(rule, steps, catalog);
    let mut tried = HashSet::new();
    for start in starts {
        let read = catalog.sample.find(start).map(|(_, it)| probe.engine.core.plan().rules[0].of_source.trim(it));
        if !tells_all_apart && !tried.insert((&start.kind, &start.namespace, read)) {
            continue;
        }
        for (first_start, results) in first_starts.iter_mut().zip(probe.results_from(start)) {
            for result in results {
                first_start.entry(result).or_insert(*start);
            }
        }
    }
    let pairs =
        |step: BTreeMap<_, &ObjectKey>| step.into_iter().map(|(result, start)| (start.clone(), result)).collect();
    first_starts.into_iter().map(pairs).collect()
}

/// The first of `starts` from which `wider` reaches an object that `steps` do not, and that object.
pub(super) fn first_passed_over(
    rule: &RuleOrWait,
    steps: Vec<Step>,
    wider: Vec<Step>,
    starts: &BTreeSet<&ObjectKey>,
    catalog: &Catalog,
) -> Option<(ObjectKey, ObjectKey)> {
    let mut narrow = Probe::new(rule, steps, catalog);
    let mut wide = Probe::new(rule, wider, catalog);
    starts.iter().find_map(|start| {
        let found = narrow.results_from(start).pop().unwrap_or_default();
        let passed_over = wide.results_from(start).pop()?.into_iter().find(|key| found.binary_search(key).is_err())?;
        Some(((*start).clone(), passed_over))
    })
}

/// An engine that holds the sample, and maps from one object at a time.
struct Probe<'a> {
    engine: OfflineEngine,
    catalog: &'a Catalog,
}

impl<'a> Probe<'a> {
    fn new(rule: &RuleOrWait, steps: Vec<Step>, catalog: &'a Catalog) -> Self {
        let rule = rule.always_mapping(steps);
        let mut engine = OfflineEngine::traced(std::slice::from_ref(&rule), PlanOptions::default());
        for (key, _) in rule.written_kinds().filter_map(|written| catalog.sample.of(&written.named).next()) {
            let facts = KindFacts { namespaced: !key.namespace.is_empty(), api_version: "".into() };
            engine.core.learn_kind(&key.kind, facts);
        }
        for (kind, facts) in catalog.facts() {
            engine.core.learn_kind(&kind, facts);
        }
        let kinds: BTreeSet<_> = rule.written_kinds().map(|written| &written.named).collect();
        let routes = engine.routes.clone();
        for (_, object) in kinds.into_iter().flat_map(|kind| catalog.sample.of(kind)) {
            if let Some((route, meta, object)) = routes.decode(&object.to_json()).ok().flatten() {
                engine.seed(route, &meta, &object);
            }
        }
        Self { engine, catalog }
    }

    /// What each step gives, in order.
    fn results_from(&mut self, start: &ObjectKey) -> Vec<Vec<ObjectKey>> {
        let routes = self.engine.routes.clone();
        let decoded = self.catalog.sample.find(start).and_then(|(_, object)| routes.decode(&object.to_json()).ok()?);
        let Some((route, meta, object)) = decoded else { return Vec::new() };
        self.engine.unseed(start);
        self.engine.apply(route, &meta, WatchEventType::Listed, &object);
        self.engine.out.requests.clear();
        let traces = self.engine.out.traces.replace(Vec::new()).unwrap_or_default();
        let mapped = traces.into_iter().find_map(|trace| match trace.stage {
            Stage::Mapped { steps, .. } => Some(steps),
            _ => None,
        });
        mapped.into_iter().flatten().map(|step| step.results).collect()
    }
}
