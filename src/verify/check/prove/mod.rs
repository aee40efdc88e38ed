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

use std::collections::BTreeSet;

use self::{
    formula::{Aim, Formula, Problem},
    laws::Laws,
    reading::State,
    search::{Exhausted, Search, Solution},
    slots::Slots,
};
pub(super) use self::{laws::filter_tests, slots::VERSION_PLACEHOLDER};
use super::schema::Catalog;
use crate::{
    language::{
        expr::{eval::Scope, node::Expr},
        rules::Filter,
    },
    model::{
        change::{Change, Event, Verdict},
        kind::KindRef,
        value::Value,
    },
};

/// The most steps in one search.
pub(super) const MAX_STEPS: usize = 500_000;
/// The most fields, with the maps and lists around them, and the most tests of them. Both bound the recursion.
const MAX_FIELDS: usize = 200;
const MAX_TESTS: usize = 500;
/// The most misses that are shown for one condition.
pub(super) const MAX_MISSES: usize = 10;

#[derive(Debug)]
pub(crate) enum Proof {
    Proved {
        /// What it rests on that may not be so.
        assumed: BTreeSet<String>,
    },
    /// One for each different way, the smallest first.
    Missed(Vec<Counterexample>),
    /// Neither proved nor refuted, for this reason.
    NotProved(String),
}

/// A change after which `waitsFor` holds, before which it did not, and on which no gate is passed.
#[derive(Debug)]
pub(crate) struct Counterexample {
    pub description: String,
    /// None for a create.
    pub old: Option<Value>,
    pub new: Value,
    pub changes: Vec<FieldChange>,
    pub depends_on_generation: bool,
    /// It is a leading `where` that drops it.
    pub when_passes: bool,
}

#[derive(Debug, serde::Serialize)]
pub(crate) struct FieldChange {
    pub field: String,
    pub from: Value,
    pub to: Value,
}

impl Counterexample {
    /// Such as "an update in which `spec.paused` goes from true to absent".
    pub fn event_in_words(&self) -> String {
        let shown = |value: &Value| if value.is_absent() { "absent".to_owned() } else { value.to_json().to_string() };
        let changes = self.changes.iter().map(|change| match self.old {
            Some(_) => format!("`{}` goes from {} to {}", change.field, shown(&change.from), shown(&change.to)),
            None => format!("`{}` is {}", change.field, shown(&change.to)),
        });
        let changes: Vec<_> = changes.collect();
        let detail = if changes.is_empty() { String::new() } else { format!(" in which {}", changes.join(" and ")) };
        format!("{}{detail}", if self.old.is_some() { "an update" } else { "a create" })
    }
}

/// One way for a change to get through: a rule's `when`, and the `where` steps before its first hop.
pub(super) struct Gate {
    pub when: Expr,
    pub filters: Vec<Expr>,
}

/// The objects that a proof is about. A search may take `steps`.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub kind: &'a KindRef,
    pub filter: &'a Filter,
    pub catalog: &'a Catalog,
    pub steps: usize,
}

/// What to take a number for, where no schema says whether it is whole.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Numbers {
    Whole,
    Any,
}

impl Subject<'_> {
    /// Whether one of `gates` is passed on each of `events` that makes `awaited` hold.
    pub fn prove(&self, awaited: &Expr, gates: &[Gate], events: &[Event]) -> Proof {
        let of_gates = gates.iter().flat_map(|gate| [&gate.when].into_iter().chain(&gate.filters));
        let conditions: Vec<_> = [awaited].into_iter().chain(of_gates).collect();
        let attempt = |numbers| {
            let prover = Prover::new(*self, &conditions, numbers)?;
            Ok((prover.prove(awaited, gates, events), prover.slots.numbers_of_unknown_type()))
        };
        match attempt(Numbers::Whole) {
            Ok((Proof::Proved { .. }, unknown))
                if !unknown.is_empty() && !matches!(attempt(Numbers::Any), Ok((Proof::Proved { .. }, _))) =>
            {
                let assumption = |field| format!("`{field}` is an integer, which `--crds` or `--cluster` can confirm");
                Proof::Proved { assumed: unknown.iter().map(assumption).collect() }
            }
            Ok((proof, _)) => proof,
            Err(reason) => Proof::NotProved(reason),
        }
    }

    /// Whether it is certain that `condition` never gives `outcome` on any of `events`.
    pub fn never_gives(&self, condition: &Expr, outcome: bool, events: &[Event]) -> bool {
        let Ok(prover) = Prover::new(*self, &[condition], Numbers::Any) else { return false };
        events.iter().all(|event| {
            let mut problem = Problem::new(&prover.slots, *event, Aim::Prove);
            let holds = problem.holds(condition, State::New);
            let goal = prover.lawful(&mut problem, if outcome { holds } else { !holds }, Aim::Prove);
            Search::new(&problem, self.steps, &|_| true).is_satisfiable(&goal) == Ok(false)
        })
    }
}

/// The parts of a condition that a change turns, each with what it then gives.
type Turned = Vec<(Expr, bool)>;

struct Prover<'a> {
    subject: Subject<'a>,
    laws: Laws,
    slots: Slots,
}

impl<'a> Prover<'a> {
    /// An error is the reason why nothing can be proved.
    fn new(subject: Subject<'a>, conditions: &[&Expr], numbers: Numbers) -> Result<Self, String> {
        let reads_of = |condition: &Expr| reading::read(condition, State::New).reads;
        let mut reads: Vec<_> = conditions.iter().copied().flat_map(reads_of).collect();
        let laws = Laws::new(&subject.kind.kind, subject.filter, &reads).map_err(|error| error.message().to_owned())?;
        reads.extend(laws.all().flat_map(reads_of));
        let too_large = || format!("the rule is past the bound of {MAX_FIELDS} fields or {MAX_TESTS} tests");
        if reads.len() > 4 * MAX_TESTS {
            return Err(too_large());
        }
        let slots = Slots::new(&reads, subject.kind, subject.catalog, numbers == Numbers::Any);
        let tests = || {
            let mut problem = Problem::new(&slots, Event::Update, Aim::Prove);
            for condition in conditions {
                problem.holds(condition, State::New);
            }
            for condition in conditions.iter().take(1) {
                problem.holds(condition, State::Old);
            }
            problem.leaves.len()
        };
        if slots.0.len() > MAX_FIELDS || tests() > MAX_TESTS {
            Err(too_large())
        } else {
            Ok(Self { subject, laws, slots })
        }
    }

    fn prove(&self, awaited: &Expr, gates: &[Gate], events: &[Event]) -> Proof {
        let mut doubt = None;
        let mut examples = Vec::new();
        for event in events.iter().copied() {
            let mut problem = Problem::new(&self.slots, event, Aim::Prove);
            let missed = missed(&mut problem, awaited, gates, &[State::New]);
            let goal = self.lawful(&mut problem, missed, Aim::Prove);
            let possible = Search::new(&problem, self.subject.steps, &|_| true).is_satisfiable(&goal);
            if possible == Ok(false) {
                continue;
            }
            doubt = doubt.or_else(|| Some(self.reason(possible, &problem, gates)));
            let mut shown = Vec::new();
            while examples.len() < MAX_MISSES
                && let Some((example, turned)) = self.find(event, awaited, gates, &shown)
            {
                examples.push(example);
                if turned.is_empty() {
                    break;
                }
                shown.push(turned);
            }
        }
        examples.sort_by_key(|example: &Counterexample| (example.old.is_none(), example.changes.len()));
        match doubt {
            _ if !examples.is_empty() => Proof::Missed(examples),
            Some(reason) => Proof::NotProved(reason),
            None => Proof::Proved { assumed: BTreeSet::new() },
        }
    }

    /// `goal`, for a change that can happen.
    fn lawful(&self, problem: &mut Problem<'_>, goal: Formula, aim: Aim) -> Formula {
        let of_examples = self.laws.of_examples.iter().filter(|_| aim == Aim::Find);
        let of_new = self.laws.of_states.iter().chain(&self.laws.of_changes).chain(of_examples);
        let mut all: Vec<_> = [goal].into_iter().chain(of_new.map(|law| problem.holds(law, State::New))).collect();
        if problem.event == Event::Update {
            all.extend(self.laws.of_states.iter().map(|law| problem.holds(law, State::Old)));
            if let Some(raised) = &self.laws.generation_changed {
                let cause = problem.any_differs(|slot| laws::raises_generation(&self.subject.kind.kind, &slot.path));
                all.push(Formula::Any(vec![problem.holds(raised, State::New), !cause]));
            }
        }
        all.append(&mut problem.axioms);
        Formula::All(all)
    }

    /// The smallest miss that does not turn all that one of those `shown` does.
    fn find(&self, event: Event, awaited: &Expr, gates: &[Gate], shown: &[Turned]) -> Option<(Counterexample, Turned)> {
        let mut problem = Problem::new(&self.slots, event, Aim::Find);
        let states = &[State::New, State::Old][..=usize::from(event == Event::Update)];
        let mut all = vec![missed(&mut problem, awaited, gates, states)];
        for turned in shown {
            let turns = turned.iter().flat_map(|(part, wanted)| {
                let [new, old] = [State::New, State::Old].map(|state| problem.holds(part, state));
                if *wanted { [new, !old] } else { [!new, old] }
            });
            all.push(!Formula::All(turns.collect()));
        }
        let goal = self.lawful(&mut problem, Formula::All(all), Aim::Find);
        let confirmed = |solution: &Solution| self.is_missed(awaited, gates, event, solution);
        let solution = Search::new(&problem, self.subject.steps, &confirmed).smallest(&goal).ok()??;
        let when_passes =
            gates.iter().any(|gate| gate.when.decide(Scope::of(self.change(event, &solution))).result.passes());
        let Solution { old, new, changes } = solution;
        let old = Some(old).filter(|_| event == Event::Update);
        let changes =
            changes.into_iter().map(|(slot, from, to)| FieldChange { field: self.slots.0[slot].name(), from, to });
        // The server's bookkeeping is no part of what happened.
        let is_bookkeeping =
            |field: &str| field == "metadata.resourceVersion" || old.is_none() && field == "metadata.generation";
        let (description, turned) = words::describe(awaited, self.subject.kind.kind.kind(), old.as_ref(), &new);
        let changes = changes.filter(|change| !is_bookkeeping(&change.field)).collect();
        let depends_on_generation = self.laws.concern_generation;
        Some((Counterexample { description, old, new, changes, depends_on_generation, when_passes }, turned))
    }

    fn change<'s>(&self, event: Event, Solution { old, new, .. }: &'s Solution) -> Change<&'s Value> {
        match event {
            Event::Update => Change::Updated { old, new },
            // Under a label selector a new object cannot be told from an old one that has come to match.
            _ if self.subject.filter.labels.selects_all() => Change::Created(new),
            _ => Change::Gap { last: None, new },
        }
    }

    /// Asks the real evaluator, about the whole objects. A chain runs from the old state too.
    fn is_missed(&self, awaited: &Expr, gates: &[Gate], event: Event, solution: &Solution) -> bool {
        let change = self.change(event, solution);
        let holds = |object| awaited.decide(Scope::of_object(object)).result;
        let is_open = |Gate { when, filters }: &Gate| {
            let passes = |test: &Expr, state| test.decide(Scope { state, ..Scope::of(change) }).result.passes();
            let mut states = change.old().into_iter().chain([change.object()]).copied();
            passes(when, change.object()) && states.any(|state| filters.iter().all(|filter| passes(filter, state)))
        };
        change.old().is_none_or(|old| holds(old) == Verdict::No)
            && holds(change.object()) == Verdict::Yes
            && !gates.iter().any(is_open)
    }

    fn reason(&self, possible: Result<bool, Exhausted>, problem: &Problem<'_>, gates: &[Gate]) -> String {
        match (possible, problem.inexact.first()) {
            (Err(Exhausted), _) => format!("the search reached its bound of {} steps", self.subject.steps),
            (_, Some(test)) => {
                format!("the search cannot try every value for `{test}`, and those it tried miss nothing")
            }
            _ if problem.event == Event::Create && !self.subject.filter.labels.selects_all() => {
                "`when` can be false on a create, which under a label selector may pass as a catch-up".to_owned()
            }
            _ if gates.iter().any(|gate| !gate.filters.is_empty()) => {
                "the leading `where` may pass only the old state, whose targets need not be the new one's".to_owned()
            }
            _ => "the evaluator confirmed none of the changes that the search found".to_owned(),
        }
    }
}

/// That `awaited` comes to hold, and no gate is passed with its filters holding in one of `states`.
fn missed(problem: &mut Problem<'_>, awaited: &Expr, gates: &[Gate], states: &[State]) -> Formula {
    let mut all = vec![problem.holds(awaited, State::New)];
    for Gate { when, filters } in gates {
        let when = problem.holds(when, State::New);
        let in_state = |state: &State| Formula::All(filters.iter().map(|test| problem.holds(test, *state)).collect());
        all.push(!Formula::All(vec![when, Formula::Any(states.iter().map(in_state).collect())]));
    }
    if problem.event == Event::Update {
        all.push(!problem.holds(awaited, State::Old));
    }
    Formula::All(all)
}
