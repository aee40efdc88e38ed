//! Proves that `when` passes whenever `waitsFor` comes to hold, or finds the smallest change on which it does not.
//!
//! [`reading`] finds the fields that matter, [`slots`] gives each a few values that stand for all, [`formula`] turns
//! the conditions into logic over them, and [`search`] solves it. The real evaluator gives every leaf its value, and
//! confirms every counterexample as a whole.

mod formula;
mod laws;
mod reading;
mod search;
mod slots;
#[cfg(test)]
mod tests;
mod words;

use smol_str::SmolStr;

use self::{
    formula::{Aim, ApiError, Formula},
    laws::Laws,
    reading::State,
    search::{Exhausted, Search, Solution},
    slots::Slots,
};
use crate::{
    expr::{eval::Scope, node::Expr},
    model::change::{Change, Event, Verdict},
    rules::Rule,
    value::Value,
};

/// The most steps in one search.
pub(super) const MAX_STEPS: usize = 500_000;
/// The most fields, with the maps and lists around them, and the most tests of them. Both bound the recursion.
const MAX_FIELDS: usize = 200;
const MAX_TESTS: usize = 500;

#[derive(Debug)]
pub(crate) enum Proof {
    Proved,
    Missed(Counterexample),
    /// Neither proved nor refuted, for this reason.
    NotProved(String),
}

/// A change after which `waitsFor` holds, before which it did not, and on which `when` is false.
#[derive(Debug)]
pub(crate) struct Counterexample {
    pub description: String,
    /// None for a create.
    pub old: Option<Value>,
    pub new: Value,
    pub changes: Vec<FieldChange>,
    pub depends_on_generation: bool,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct FieldChange {
    pub field: String,
    pub from: Value,
    pub to: Value,
}

pub(super) struct Prover<'a> {
    rule: &'a Rule,
    laws: Laws,
    slots: Slots,
    steps: usize,
}

impl<'a> Prover<'a> {
    /// `versions` are those that the watched kind is known to have. An error is the reason why nothing can be proved.
    pub fn new(rule: &'a Rule, versions: &[SmolStr], steps: usize) -> Result<Self, String> {
        let reads_of = |condition: &Expr| reading::read(condition, State::New).reads;
        let mut reads: Vec<_> = rule.waits_for.iter().chain([&rule.when]).flat_map(reads_of).collect();
        let laws =
            Laws::new(&rule.watched.named.kind, &rule.filter, &reads).map_err(|error| error.message().to_owned())?;
        reads.extend(laws.all().flat_map(reads_of));
        let too_large = || format!("the rule is past the bound of {MAX_FIELDS} fields or {MAX_TESTS} tests");
        if reads.len() > 4 * MAX_TESTS {
            return Err(too_large());
        }
        let slots = Slots::new(&reads, &rule.watched.named, versions);
        let prover = Self { rule, laws, slots, steps };
        let tests = || {
            let mut problem = ApiError::new(&prover.slots, Event::Update, Aim::Prove);
            prover.missed(&mut problem, rule.waits_for.as_ref().unwrap_or(&rule.when));
            problem.leaves.len()
        };
        if prover.slots.0.len() > MAX_FIELDS || tests() > MAX_TESTS { Err(too_large()) } else { Ok(prover) }
    }

    pub fn prove(&self, waits_for: &Expr) -> Proof {
        let mut doubt = None;
        let mut smallest: Option<Counterexample> = None;
        for event in [Event::Update, Event::Create] {
            let mut problem = ApiError::new(&self.slots, event, Aim::Prove);
            let missed = self.missed(&mut problem, waits_for);
            let goal = self.lawful(&mut problem, missed, Aim::Prove);
            let possible = Search::new(&problem, self.steps, &|_| true).is_satisfiable(&goal);
            if possible == Ok(false) {
                continue;
            }
            let found = self.find(event, waits_for);
            doubt = doubt.or_else(|| Some(self.reason(possible, &problem)));
            smallest = smallest.into_iter().chain(found).min_by_key(|example| example.changes.len());
        }
        smallest.map(Proof::Missed).or(doubt.map(Proof::NotProved)).unwrap_or(Proof::Proved)
    }

    /// Whether it is certain that `condition` never gives `outcome` on any of `events`.
    pub fn never_gives(&self, condition: &Expr, outcome: bool, events: &[Event]) -> bool {
        events.iter().all(|event| {
            let mut problem = ApiError::new(&self.slots, *event, Aim::Prove);
            let holds = problem.holds(condition, State::New);
            let goal = self.lawful(&mut problem, if outcome { holds } else { !holds }, Aim::Prove);
            Search::new(&problem, self.steps, &|_| true).is_satisfiable(&goal) == Ok(false)
        })
    }

    fn missed(&self, problem: &mut ApiError<'_>, waits_for: &Expr) -> Formula {
        let mut all = vec![problem.holds(waits_for, State::New), !problem.holds(&self.rule.when, State::New)];
        if problem.event == Event::Update {
            all.push(!problem.holds(waits_for, State::Old));
        }
        Formula::All(all)
    }

    /// `goal`, for a change that can happen.
    fn lawful(&self, problem: &mut ApiError<'_>, goal: Formula, aim: Aim) -> Formula {
        let of_examples = self.laws.of_examples.iter().filter(|_| aim == Aim::Find);
        let of_new = self.laws.of_states.iter().chain(&self.laws.of_changes).chain(of_examples);
        let mut all: Vec<_> = [goal].into_iter().chain(of_new.map(|law| problem.holds(law, State::New))).collect();
        if problem.event == Event::Update {
            all.extend(self.laws.of_states.iter().map(|law| problem.holds(law, State::Old)));
            if let Some(raised) = &self.laws.generation_changed {
                let cause =
                    problem.any_differs(|slot| laws::raises_generation(&self.rule.watched.named.kind, &slot.path));
                all.push(Formula::Any(vec![problem.holds(raised, State::New), !cause]));
            }
        }
        all.append(&mut problem.axioms);
        Formula::All(all)
    }

    fn find(&self, event: Event, waits_for: &Expr) -> Option<Counterexample> {
        let mut problem = ApiError::new(&self.slots, event, Aim::Find);
        let missed = self.missed(&mut problem, waits_for);
        let goal = self.lawful(&mut problem, missed, Aim::Find);
        let confirmed = |solution: &Solution| self.is_missed(waits_for, event, solution);
        let Solution { old, new, changes } = Search::new(&problem, self.steps, &confirmed).smallest(&goal).ok()??;
        let old = Some(old).filter(|_| event == Event::Update);
        let changes =
            changes.into_iter().map(|(slot, from, to)| FieldChange { field: self.slots.0[slot].name(), from, to });
        // The server's bookkeeping is no part of what happened.
        let is_bookkeeping =
            |field: &str| field == "metadata.resourceVersion" || old.is_none() && field == "metadata.generation";
        Some(Counterexample {
            description: words::describe(waits_for, self.rule.watched.named.kind.kind(), old.as_ref(), &new),
            changes: changes.filter(|change| !is_bookkeeping(&change.field)).collect(),
            depends_on_generation: self.laws.concern_generation,
            old,
            new,
        })
    }

    /// Asks the real evaluator, about the whole objects.
    fn is_missed(&self, waits_for: &Expr, event: Event, Solution { old, new, .. }: &Solution) -> bool {
        let awaited = |object| waits_for.decide(Scope::of_object(object)).result;
        let change = match event {
            Event::Update if awaited(old) != Verdict::No => return false,
            Event::Update => Change::Updated { old, new },
            // Under a label selector a new object cannot be told from an old one that has come to match.
            _ if self.rule.filter.labels.selects_all() => Change::Created(new),
            _ => Change::Gap { last: None, new },
        };
        awaited(new) == Verdict::Yes && self.rule.when.decide(Scope::of(change)).result == Verdict::No
    }

    fn reason(&self, possible: Result<bool, Exhausted>, problem: &ApiError<'_>) -> String {
        match (possible, problem.inexact.first()) {
            (Err(Exhausted), _) => format!("the search reached its bound of {} steps", self.steps),
            (_, Some(test)) => {
                format!("the search cannot try every value for `{test}`, and those it tried miss nothing")
            }
            _ if problem.event == Event::Create && !self.rule.filter.labels.selects_all() => {
                "`when` can be false on a create, which under a label selector may pass as a catch-up".to_owned()
            }
            _ => "the evaluator confirmed none of the changes that the search found".to_owned(),
        }
    }
}
