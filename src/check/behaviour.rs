//! What a rule's conditions mean for its wake-ups. None of this needs a schema.

use super::{
    finding::{Code, Finding},
    prove::{Counterexample, Proof, Prover},
    schema::Catalog,
};
use crate::{
    mapper::step::{Action, Step},
    model::{builtin_kinds::lacks_generation, change::Event},
    rules::Rule,
    value::Value,
};

/// Gives the findings, which are none for a `waitsFor` that is proved. A search may take `steps`.
pub(super) fn check(rule: &Rule, catalog: &Catalog, steps: usize) -> Vec<Finding> {
    let when = &rule.when.site.snippet.place;
    let prover = Prover::new(rule, &catalog.versions(&rule.watched.named.kind), steps);
    let mut findings = Vec::new();
    if let Some(waits_for) = &rule.waits_for {
        let proof = match &prover {
            Err(reason) => Proof::NotProved(reason.clone()),
            Ok(prover) if prover.never_gives(waits_for, true, &[Event::Update, Event::Create]) => {
                Proof::NotProved("`waitsFor` can never hold".to_owned())
            }
            Ok(prover) => prover.prove(waits_for),
        };
        match proof {
            Proof::Proved => {}
            Proof::Missed(example) => findings.push(missed(rule, example)),
            Proof::NotProved(reason) => {
                let error = waits_for.site.snippet.place.error(format!("not proved: {reason}"));
                findings.push(Finding::new(Code::NotProved, error));
            }
        }
    }
    let kind = &rule.watched.named.kind;
    let read = rule.when.reads().object;
    let metadata = read.child("metadata");
    if lacks_generation(kind) && metadata.has_named("generation") && !metadata.child("generation").is_empty() {
        let error = when
            .error(format!("a {} has no `metadata.generation`, so no update changes it", kind.kind()))
            .help("name the fields that matter, as in `changed(object.data)`, or use `changedExcept(object.status)`");
        findings.push(Finding::new(Code::NoGeneration, error));
    }
    let Ok(prover) = prover else { return findings };
    if prover.never_gives(&rule.when, true, &Event::ALL) {
        let error = when.error("`when` can never hold").help("it is false for every create, update and delete");
        findings.push(Finding::new(Code::NeverFires, error));
    }
    if gives_itself(&rule.chain) && prover.never_gives(&rule.when, false, &[Event::Update]) {
        let kind = kind.kind();
        let error = when
            .error(format!("the rule fires on every update of its own target, the {kind}"))
            .help("a reconciler that writes to it wakes itself; `generationChanged()` or `changedExcept(object.status)` would not");
        findings.push(Finding::new(Code::WakesItself, error));
    }
    findings
}

fn missed(rule: &Rule, example: Counterexample) -> Finding {
    let shown = |value: &Value| if value.is_absent() { "absent".to_owned() } else { value.to_json().to_string() };
    let changes = example.changes.iter().map(|change| match example.old {
        Some(_) => format!("`{}` goes from {} to {}", change.field, shown(&change.from), shown(&change.to)),
        None => format!("`{}` is {}", change.field, shown(&change.to)),
    });
    let changes: Vec<_> = changes.collect();
    let detail = if changes.is_empty() { String::new() } else { format!(" in which {}", changes.join(" and ")) };
    let event = if example.old.is_some() { "an update" } else { "a create" };
    let error = (rule.when.site.snippet.place)
        .error(format!("missed wake-up: {}", example.description))
        .help(format!("`waitsFor` comes to hold and `when` is false on {event}{detail}"))
        .maybe_help(example.old.as_ref().map(|old| format!("before: {}", shown(old))))
        .help(format!("after:  {}", shown(&example.new)));
    Finding { code: Code::MissedWakeUp, error, counterexample: Some(example) }
}

/// Whether the chain always gives the object that it starts from.
fn gives_itself(chain: &[Step]) -> bool {
    let passes_on = |step: &Step| match &step.action {
        Action::Union(_) | Action::Use { .. } => step.action.chains().iter().any(|chain| gives_itself(chain)),
        _ => false,
    };
    chain.iter().all(passes_on)
}
