//! Runs steps on a sample, through the engine that `run` uses.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::json;

use crate::{
    check::schema::Catalog,
    diagnostic::error::Error,
    engine::{
        output::{Stage, Trace},
        replayer::Replayer,
    },
    mapper::step::Step,
    mapper::view::KindFacts,
    model::kind::ObjectKey,
    plan::PlanOptions,
    recording::player::Player,
    rules::Rule,
};

/// Pairs of an object that the chain started from and one that it has reached from there.
pub(super) type Reached = BTreeSet<(ObjectKey, ObjectKey)>;

/// What each of `steps` gives, from those of the rule's watched objects that are among `starts`.
pub(super) fn run(rule: &Rule, steps: Vec<Step>, starts: &BTreeSet<&ObjectKey>, catalog: &Catalog) -> Vec<Reached> {
    let mut reached = vec![Reached::new(); steps.len()];
    let probe = Arc::new(rule.always_mapping(steps));
    let kinds: BTreeSet<_> = probe.written_kinds().map(|written| &written.named).collect();
    let items: Vec<_> = kinds.into_iter().flat_map(|kind| catalog.sample.of(kind)).map(|(_, object)| object).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();

    let mut engine = Replayer::new(std::slice::from_ref(&probe), PlanOptions::default(), true);
    for (key, _) in probe.written_kinds().filter_map(|written| catalog.sample.of(&written.named).next()) {
        let facts = KindFacts { namespaced: !key.namespace.is_empty(), api_version: Default::default() };
        engine.core.learn_kind(&key.kind, facts);
    }
    catalog.facts().into_iter().for_each(|(kind, facts)| engine.core.learn_kind(&kind, facts));
    let mut player = Player::new(engine, |engine: &mut Replayer, _| {
        engine.out.requests.clear();
        for Trace { cause, stage, .. } in engine.out.traces.iter_mut().flat_map(std::mem::take) {
            let Stage::Mapped { steps, .. } = stage else { continue };
            for (all, step) in reached.iter_mut().zip(steps).filter(|_| starts.contains(&cause.object)) {
                all.extend(step.results.into_iter().map(|result| (cause.object.clone(), result)));
            }
        }
        Ok::<_, Error>(())
    });
    // The list is well formed, and what the player says of kinds that it has not seen is said better by the caller.
    drop(player.play("the sample", list.as_bytes()).and_then(|_| player.finish()));
    drop(player);
    reached
}
