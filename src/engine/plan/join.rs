//! Turns what a need compares with its waiter into an index for the step that searches.

use crate::{
    engine::{
        mapper::view::Binding,
        store::{
            index::IndexSpec,
            join::{Fallible, Join},
        },
    },
    language::{
        expr::{join::Comparison, node::Expr},
        rules::{Need, Quantifier},
        step::{Action, step_numbered},
    },
    model::id::StepId,
};

/// For the objects that the step numbered `step` finds in `indexes`.
pub(super) fn join_of(need: &Need, step: StepId, indexes: &[IndexSpec], bindings: &[Binding]) -> Option<Join> {
    let mut earlier = Vec::new();
    for index in indexes {
        match index {
            IndexSpec::Referred(referred) => earlier.push(Fallible::Referred(referred.clone())),
            IndexSpec::Selector(path) => earlier.push(Fallible::Selector(path.clone())),
            _ => {}
        }
    }
    for (test, outcome) in tests_after(need, step, bindings) {
        let (memberships, mut comparisons): (Vec<_>, Vec<_>) =
            test.comparisons_that_force(outcome).into_iter().partition(Comparison::is_membership);
        comparisons.extend(memberships.into_iter().next());
        if !comparisons.is_empty() {
            return Some(Join { comparisons, earlier });
        }
        if !test.depends_only_on_object() {
            return None;
        }
        earlier.push(Fallible::Where(test.clone()));
    }
    None
}

/// The tests that an object meets one after another, each with the outcome by which it has no bearing on the need.
fn tests_after<'n>(need: &'n Need, step: StepId, bindings: &[Binding]) -> Vec<(&'n Expr, bool)> {
    let mut tests = Vec::new();
    let mut next = bindings[step].next;
    while let Some(step) = next.and_then(|id| step_numbered(&need.chain, id)) {
        next = bindings[step.id].next;
        match (&step.action, step.action.chains()) {
            (Action::Where(test), _) => tests.push((test, false)),
            (_, [only]) => next = only.first().map(|first| first.id).or(next),
            _ => return tests,
        }
    }
    match need.test.quantifier {
        Quantifier::Any | Quantifier::None => tests.push((&need.test.expr, false)),
        Quantifier::All => tests.push((&need.test.expr, true)),
        Quantifier::Reads => {}
    }
    tests
}
