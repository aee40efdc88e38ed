//! Conditions as formulas, whose leaves each depend on a few slots.

use std::{collections::HashMap, ops::Not, sync::Arc};

use super::{
    reading::{self, Key, State},
    slots::{Slot, Slots},
};
use crate::{
    language::expr::node::{Expr, Node, Op, Transition, Uses},
    model::{change::Event, value::projection::Segment},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Formula {
    Is(bool),
    Leaf(usize),
    Not(Box<Formula>),
    All(Vec<Formula>),
    Any(Vec<Formula>),
    /// A test, and what holds if it does and if it does not.
    If(Box<[Formula; 3]>),
}

impl Not for Formula {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Is(holds) => Self::Is(!holds),
            Self::Not(inner) => *inner,
            other => Self::Not(Box::new(other)),
        }
    }
}

impl Formula {
    fn differ(a: Self, b: Self) -> Self {
        Self::If(Box::new([a, !b.clone(), b]))
    }

    /// Its leaves, from left to right.
    pub fn leaves(&self, found: &mut Vec<usize>) {
        match self {
            Self::Is(_) => {}
            Self::Leaf(leaf) => found.push(*leaf),
            Self::Not(inner) => inner.leaves(found),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.leaves(found)),
            Self::If(parts) => parts.iter().for_each(|part| part.leaves(found)),
        }
    }
}

/// What to do with a test that is not exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Aim {
    /// Let it be true or false at will. Every real change then has a solution, so that having none is a proof.
    Prove,
    /// Evaluate it on the values at hand. Every solution is then a real change.
    Find,
}

#[derive(Debug)]
pub(super) enum Test {
    /// What the evaluator says, with `object` in this state.
    Holds(Expr, State),
    /// The value at this slot differs between the states.
    Differs(usize),
    /// Its one variable, which nothing else reads.
    Free,
}

#[derive(Debug)]
pub(super) struct Leaf {
    pub test: Test,
    pub variables: Vec<usize>,
}

/// Whether ignoring the path `ignored` may hide a change of what is at `path`.
fn may_hide(ignored: &[Segment], path: &[Key]) -> bool {
    let ([segment, ignored @ ..], [key, path @ ..]) = (ignored, path) else { return true };
    match (segment, key) {
        (Segment::Field(name), Key::Field(field) | Key::Member(field)) => name == field && may_hide(ignored, path),
        (Segment::Field(_), _) | (_, Key::Field(_)) => false,
        // Another element is found once the field that it is found by has changed.
        (_, Key::Entry { field, .. }) if ignored.first() == Some(&Segment::Field(field.clone())) => true,
        _ => may_hide(ignored, path),
    }
}

/// The leaves for one kind of event. Each slot has two variables, and after them each free leaf has one.
pub(super) struct Problem<'a> {
    pub slots: &'a Slots,
    pub event: Event,
    aim: Aim,
    pub leaves: Vec<Leaf>,
    /// The tests that are not exact, in the order met.
    pub inexact: Vec<Expr>,
    /// What holds of free leaves whatever they are.
    pub axioms: Vec<Formula>,
    by_text: HashMap<(String, State), usize>,
}

impl<'a> Problem<'a> {
    pub fn new(slots: &'a Slots, event: Event, aim: Aim) -> Self {
        Self { slots, event, aim, leaves: Vec::new(), inexact: Vec::new(), axioms: Vec::new(), by_text: HashMap::new() }
    }

    pub fn variable(&self, slot: usize, state: State) -> usize {
        2 * slot + usize::from(state == State::New || self.slots.0[slot].is_fixed)
    }

    /// Whether `condition` holds with `object` in `state`. The tables here are those of [`crate::Change`].
    pub fn holds(&mut self, condition: &Expr, state: State) -> Formula {
        let mut each = |parts: &[Expr]| parts.iter().map(|part| self.holds(part, state)).collect();
        match &condition.op {
            Op::Named { body, .. } => self.holds(body, state),
            Op::And(all) => Formula::All(each(all)),
            Op::Or(any) => Formula::Any(each(any)),
            Op::Not(inner) => !self.holds(inner, state),
            Op::If { test, then, otherwise } => {
                Formula::If(Box::new([test, then, otherwise].map(|part| self.holds(part, state))))
            }
            Op::Old(inner) if self.event == Event::Update => self.holds(inner, State::Old),
            Op::Transition(transition, inner) => self.transition(*transition, inner),
            Op::Changed(any) if self.event == Event::Update => {
                Formula::Any(any.iter().map(|part| self.changed(part)).collect())
            }
            Op::ChangedExcept(_, ignored) if self.event == Event::Update => {
                let is_apart = |slot: &Slot| !ignored.iter().any(|path| may_hide(&path.0, &slot.path));
                Formula::Any(vec![self.any_differs(is_apart), self.test(condition, state)])
            }
            Op::Changed(_) | Op::ChangedExcept(..) => Formula::Is(self.event != Event::Generic),
            Op::Old(_) => Formula::Is(false),
            _ => self.test(condition, state),
        }
    }

    fn transition(&mut self, transition: Transition, inner: &Expr) -> Formula {
        let new = self.holds(inner, State::New);
        match (self.event, transition) {
            (Event::Update, Transition::Became) => Formula::All(vec![new, !self.holds(inner, State::Old)]),
            (Event::Update, Transition::Ceased) => Formula::All(vec![!new, self.holds(inner, State::Old)]),
            (Event::Update, Transition::Flipped) => Formula::differ(new, self.holds(inner, State::Old)),
            (Event::Create, Transition::Became | Transition::Flipped)
            | (Event::Delete, Transition::Ceased | Transition::Flipped) => new,
            _ => Formula::Is(false),
        }
    }

    fn changed(&mut self, part: &Expr) -> Formula {
        match &part.op {
            Op::Named { body, .. } => self.changed(body),
            Op::Not(_) | Op::And(_) | Op::Or(_) => {
                Formula::differ(self.holds(part, State::New), self.holds(part, State::Old))
            }
            _ => match reading::plain_path(part).and_then(|path| self.slots.find(&path)) {
                Some(slot) => self.changed_at(slot),
                None => self.test(&Arc::new(Node::new(Op::Changed(vec![part.clone()]), &part.site)), State::New),
            },
        }
    }

    fn changed_at(&mut self, slot: usize) -> Formula {
        let path = &self.slots.0[slot].path;
        self.any_differs(|slot| slot.path.starts_with(path))
    }

    /// Whether an update changes any slot that is `wanted`. The innermost come first, since they decide soonest.
    pub fn any_differs(&mut self, wanted: impl Fn(&Slot) -> bool) -> Formula {
        let slots = self.slots.0.iter().enumerate().rev();
        let differs = |(slot, _)| {
            let key = (format!("#{slot}"), State::New);
            let variables = self.variables([(slot, State::New), (slot, State::Old)]);
            Formula::Leaf(self.leaf(key, Leaf { test: Test::Differs(slot), variables }))
        };
        Formula::Any(slots.filter(|(_, slot)| slot.is_read && !slot.is_fixed && wanted(slot)).map(differs).collect())
    }

    fn test(&mut self, test: &Expr, state: State) -> Formula {
        let key = (test.to_string(), state);
        if let Some(leaf) = self.by_text.get(&key) {
            return Formula::Leaf(*leaf);
        }
        let reading = reading::read(test, state);
        let mut exact = reading.exact;
        let mut reads = Vec::new();
        for read in reading.reads.iter().filter(|read| read.state == State::New || self.event == Event::Update) {
            let slot = self.slots.find(&read.path);
            exact &= slot.is_some_and(|slot| !read.demand.scalar || self.slots.0[slot].has_all_scalars);
            // Without a slot of its own, the whole object is what it may depend on.
            reads.push((slot.unwrap_or(0), read.state));
        }
        if !exact {
            self.inexact.push(test.clone());
        }
        if exact || self.aim == Aim::Find {
            let variables = self.variables(reads);
            return Formula::Leaf(self.leaf(key, Leaf { test: Test::Holds(test.clone(), state), variables }));
        }
        let other_state = (key.0.clone(), if state == State::New { State::Old } else { State::New });
        let variables = vec![2 * self.slots.0.len() + self.leaves.len()];
        let leaf = Formula::Leaf(self.leaf(key, Leaf { test: Test::Free, variables }));
        // Whatever a test of one state means, it cannot flip unless something that it reads changes.
        if let Some(&other) = self.by_text.get(&other_state).filter(|_| !test.uses.any_of(Uses::CHANGE)) {
            let mut any: Vec<_> = reads.into_iter().map(|(slot, _)| self.changed_at(slot)).collect();
            any.insert(0, !Formula::differ(leaf.clone(), Formula::Leaf(other)));
            self.axioms.push(Formula::Any(any));
        }
        leaf
    }

    fn variables(&self, reads: impl IntoIterator<Item = (usize, State)>) -> Vec<usize> {
        let mut variables = Vec::new();
        for (slot, state) in reads {
            let under = self.slots.subtree(slot).rev().filter(|slot| self.slots.0[*slot].is_read);
            reading::extend_distinct(&mut variables, under.map(|slot| self.variable(slot, state)));
        }
        variables
    }

    fn leaf(&mut self, key: (String, State), leaf: Leaf) -> usize {
        *self.by_text.entry(key).or_insert_with(|| {
            self.leaves.push(leaf);
            self.leaves.len() - 1
        })
    }
}
