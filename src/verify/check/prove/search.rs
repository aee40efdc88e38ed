//! A backtracking search for values that satisfy a formula.

use std::collections::{HashMap, HashSet};

use super::{
    formula::{Formula, Problem, Test},
    reading::State,
};
use crate::{
    language::expr::eval::Scope,
    model::{
        change::{Change, Event, Verdict},
        value::Value,
    },
};

/// For each variable, the position of its value among its slot's.
type Choices = Vec<Option<usize>>;

/// The search took more steps than it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Exhausted;

/// A change that satisfies the formula.
pub(super) struct Solution {
    /// Absent unless the event is an update.
    pub old: Value,
    pub new: Value,
    /// The slots that the change touches, and their values before and after.
    pub changes: Vec<(usize, Value, Value)>,
}

pub(super) struct Search<'a> {
    problem: &'a Problem<'a>,
    /// Has the last word on a solution.
    accept: &'a dyn Fn(&Solution) -> bool,
    steps_left: usize,
    choices: Choices,
    outcomes: HashMap<(usize, Choices), bool>,
    /// What was left to satisfy at each point tried, so that ways to the same point are followed only once.
    tried: HashSet<(Formula, Choices, Option<usize>)>,
}

impl<'a> Search<'a> {
    pub fn new(problem: &'a Problem<'a>, steps: usize, accept: &'a dyn Fn(&Solution) -> bool) -> Self {
        let choices = vec![None; 2 * problem.slots.0.len() + problem.leaves.len()];
        Self { problem, accept, steps_left: steps, choices, outcomes: HashMap::new(), tried: HashSet::new() }
    }

    pub fn is_satisfiable(&mut self, goal: &Formula) -> Result<bool, Exhausted> {
        self.solve(goal, None)
    }

    /// The solution that changes the fewest fields, or the best one so far if the steps run out.
    pub fn smallest(&mut self, goal: &Formula) -> Result<Option<Solution>, Exhausted> {
        if !self.solve(goal, None)? {
            return Ok(None);
        }
        let mut best = self.completed();
        for limit in 0..self.solution(&best).changes.len() {
            self.choices.fill(None);
            if self.solve(goal, Some(limit)) == Ok(true) {
                best = self.completed();
                break;
            }
        }
        // Leave out every field that plays no part.
        for slot in 0..self.problem.slots.0.len() {
            self.choices.clone_from(&best);
            self.choices[2 * slot..2 * slot + 2].fill(Some(0));
            if self.choices != best && self.solve(goal, None) == Ok(true) {
                best.clone_from(&self.choices);
            }
        }
        Ok(Some(self.solution(&best)))
    }

    /// On success the choices stay. `changes_left` limits how many more fields may change.
    fn solve(&mut self, goal: &Formula, changes_left: Option<usize>) -> Result<bool, Exhausted> {
        let rest = self.simplify(goal)?;
        let mut leaves = Vec::new();
        rest.leaves(&mut leaves);
        let problem = self.problem;
        let variables = || leaves.iter().flat_map(|leaf| &problem.leaves[*leaf].variables).copied();
        let Some(variable) = variables().find(|variable| self.choices[*variable].is_none()) else {
            return Ok(rest == Formula::Is(true) && (self.accept)(&self.solution(&self.completed())));
        };
        // What a choice costs depends on the same slot's other state.
        let partners = variables().filter(|_| changes_left.is_some()).map(|variable| variable ^ 1);
        let relevant: Choices =
            variables().chain(partners).map(|variable| self.choices.get(variable).copied().flatten()).collect();
        self.spend(relevant.len())?;
        if !self.tried.insert((rest.clone(), relevant, changes_left)) {
            return Ok(false);
        }
        let slot = problem.slots.0.get(variable / 2);
        let unchanged = match slot {
            Some(slot) if slot.is_fixed => None,
            Some(_) if problem.event == Event::Update => self.choices[variable ^ 1],
            _ => Some(0),
        };
        let others = (0..slot.map_or(2, |slot| slot.values.len())).filter(|choice| Some(*choice) != unchanged);
        for choice in unchanged.into_iter().chain(others) {
            let cost = usize::from(unchanged.is_some_and(|unchanged| unchanged != choice));
            if changes_left.is_some_and(|left| left < cost) {
                break;
            }
            self.choices[variable] = Some(choice);
            if self.solve(&rest, changes_left.map(|left| left - cost))? {
                return Ok(true);
            }
        }
        self.choices[variable] = None;
        Ok(false)
    }

    fn spend(&mut self, steps: usize) -> Result<(), Exhausted> {
        self.steps_left = self.steps_left.saturating_sub(steps);
        if self.steps_left == 0 { Err(Exhausted) } else { Ok(()) }
    }

    /// What is left of `formula` once the choices so far have decided what they can.
    fn simplify(&mut self, formula: &Formula) -> Result<Formula, Exhausted> {
        self.spend(1)?;
        Ok(match formula {
            Formula::Is(holds) => Formula::Is(*holds),
            Formula::Leaf(leaf) => self.outcome(*leaf)?.map_or(Formula::Leaf(*leaf), Formula::Is),
            Formula::Not(inner) => !self.simplify(inner)?,
            Formula::All(parts) | Formula::Any(parts) => {
                let neutral = matches!(formula, Formula::All(_));
                let mut open = Vec::new();
                for part in parts {
                    match self.simplify(part)? {
                        Formula::Is(holds) if holds == neutral => {}
                        decisive @ Formula::Is(_) => return Ok(decisive),
                        part => open.push(part),
                    }
                }
                match open.len() {
                    0 | 1 => open.pop().unwrap_or(Formula::Is(neutral)),
                    _ if neutral => Formula::All(open),
                    _ => Formula::Any(open),
                }
            }
            Formula::If(parts) => match self.simplify(&parts[0])? {
                Formula::Is(holds) => self.simplify(&parts[if holds { 1 } else { 2 }])?,
                test => Formula::If(Box::new([test, self.simplify(&parts[1])?, self.simplify(&parts[2])?])),
            },
        })
    }

    /// The value of a leaf, once all its variables have theirs.
    fn outcome(&mut self, number: usize) -> Result<Option<bool>, Exhausted> {
        let problem = self.problem;
        let leaf = &problem.leaves[number];
        if leaf.variables.iter().any(|variable| self.choices[*variable].is_none()) {
            return Ok(None);
        }
        let key = (number, leaf.variables.iter().map(|variable| self.choices[*variable]).collect());
        if let Some(known) = self.outcomes.get(&key) {
            return Ok(Some(*known));
        }
        // Only its own variables go into the objects, so that its value is a function of them.
        let build = |slot, state| {
            let own = |slot| Some(problem.variable(slot, state)).filter(|variable| leaf.variables.contains(variable));
            problem.slots.build(slot, &|slot| self.choices[own(slot)?])
        };
        let (holds, work) = match &leaf.test {
            Test::Free => (leaf.variables.iter().all(|variable| self.choices[*variable] == Some(1)), 0),
            Test::Differs(slot) => (build(*slot, State::Old) != build(*slot, State::New), 0),
            Test::Holds(test, state) => {
                let old = build(0, State::Old);
                let new = build(0, State::New);
                let change = match problem.event {
                    Event::Create => Change::Created(&new),
                    Event::Update => Change::Updated { old: &old, new: &new },
                    Event::Delete => Change::Deleted(&new),
                    Event::Generic => Change::Generic(&new),
                };
                let scope =
                    Scope { change, state: if *state == State::Old { &old } else { &new }, subject: None, clock: None };
                // A test that fails may count as either: a missed wake-up has definite verdicts, which hold for both.
                (test.decide(scope).result == Verdict::Yes, test.size)
            }
        };
        self.spend(work + problem.slots.0.len())?;
        self.outcomes.insert(key, holds);
        Ok(Some(holds))
    }

    /// The choices, with every field that they leave open unchanged and plain.
    fn completed(&self) -> Choices {
        let of_slots = self.choices.iter().take(2 * self.problem.slots.0.len()).enumerate();
        let mut all: Choices = of_slots.map(|(variable, own)| own.or(self.choices[variable ^ 1]).or(Some(0))).collect();
        all.resize(self.choices.len(), None);
        all
    }

    fn solution(&self, choices: &Choices) -> Solution {
        let Problem { slots, event, .. } = self.problem;
        let choice = |slot, state| match state {
            State::Old if *event != Event::Update => None,
            _ => choices[self.problem.variable(slot, state)],
        };
        let build = |slot, state| slots.build(slot, &|slot| choice(slot, state));
        let is_changed = |slot: &usize| {
            !slots.0[*slot].is_fixed && choice(*slot, State::Old).or(Some(0)) != choice(*slot, State::New)
        };
        let changes = (0..slots.0.len()).filter(is_changed);
        Solution {
            old: build(0, State::Old),
            new: build(0, State::New),
            changes: changes.map(|slot| (slot, build(slot, State::Old), build(slot, State::New))).collect(),
        }
    }
}
