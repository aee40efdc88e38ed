//! Evaluation, in three-valued logic. What fails is unknown, and so passes.

mod loops;
mod regexes;

use hashbrown::HashSet;
use smol_str::SmolStr;

use super::{
    clock::Clock,
    functions::{self, BYTES_PER_UNIT, Function, MAX_ARGUMENTS},
    node::{Expr, Node, Op, Transition, Type, Uses, Variable},
    syntax::Site,
};
use crate::model::{
    change::{Change, Verdict},
    value::Value,
};

/// The work that one evaluation may do. A node, an element and 32 bytes of text cost one each.
const COST_BUDGET: usize = 1_000_000;

/// The value cannot be told: it depends on unseen history, or its computation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Unknown;

pub(crate) type Outcome = Result<Value, Unknown>;

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub cause: String,
    pub site: Site,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.site.place(), self.cause)
    }
}

/// What the variables stand for.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    /// What happened to the watched object.
    pub change: Change<&'a Value>,
    /// The state of the watched object that is being looked at: `source`, or `waiter`.
    pub state: &'a Value,
    /// `object`, once a mapper has moved on from the watched one.
    pub subject: Option<&'a Value>,
    /// What `passed` asks. Without one it fails.
    pub clock: Option<&'a Clock>,
}

impl<'a> Scope<'a> {
    pub fn of(change: Change<&'a Value>) -> Self {
        Self { change, state: change.object(), subject: None, clock: None }
    }

    /// For an expression that reads `object` and nothing else.
    pub fn of_object(object: &'a Value) -> Self {
        Self::of(Change::Generic(object))
    }
}

/// An outcome, and the failure that made it unknown, if one did.
pub(crate) struct Evaluated<T> {
    pub result: T,
    pub failure: Option<Failure>,
}

impl Node {
    pub fn evaluate(&self, scope: Scope<'_>) -> Evaluated<Outcome> {
        let mut evaluator = Evaluator::new(scope);
        let result = evaluator.value(self, scope.state);
        Evaluated { failure: evaluator.failure.filter(|_| result.is_err()), result }
    }

    /// Whether it holds. In a gap it is false only if it is false for a create and for every possible update.
    pub fn decide(&self, scope: Scope<'_>) -> Evaluated<Verdict> {
        let mut evaluator = Evaluator::new(scope);
        let result = match scope.change {
            // Taken apart, the two possibilities show that `event == "delete"` is false.
            Change::Gap { new, .. } if self.uses.any_of(Uses::EVENT) => {
                evaluator.gap_is_update = true;
                let as_update = evaluator.verdict(self, scope.state);
                evaluator.scope.change = Change::Created(new);
                if evaluator.verdict(self, scope.state) == as_update { as_update } else { Verdict::Unknown }
            }
            _ => evaluator.verdict(self, scope.state),
        };
        Evaluated { failure: evaluator.failure.filter(|_| result == Verdict::Unknown), result }
    }
}

struct Evaluator<'a> {
    scope: Scope<'a>,
    gap_is_update: bool,
    locals: Vec<(usize, Value)>,
    budget: usize,
    failure: Option<Failure>,
}

fn outcome(verdict: Verdict) -> Outcome {
    if verdict == Verdict::Unknown { Err(Unknown) } else { Ok(Value::Bool(verdict == Verdict::Yes)) }
}

impl<'a> Evaluator<'a> {
    fn new(scope: Scope<'a>) -> Self {
        Self { scope, gap_is_update: false, locals: Vec::new(), budget: COST_BUDGET, failure: None }
    }

    #[cold]
    fn fail(&mut self, node: &Node, cause: String) -> Unknown {
        self.failure.get_or_insert_with(|| Failure { cause, site: node.site.clone() });
        Unknown
    }

    fn spend(&mut self, node: &Node, cost: usize) -> Result<(), Unknown> {
        self.budget = self.budget.saturating_sub(cost);
        match self.budget {
            0 if self.failure.is_some() => Err(Unknown),
            0 => Err(self.fail(node, format!("the evaluation exceeds its cost budget of {COST_BUDGET}"))),
            _ => Ok(()),
        }
    }

    /// Pays for visiting all of `value`, before anything does.
    fn weigh(&mut self, node: &Node, value: &Value) -> Result<(), Unknown> {
        self.spend(node, 1 + value.as_str().len() / BYTES_PER_UNIT)?;
        let mut children = value.items().iter().chain(value.entries().iter().map(|(_, child)| child));
        children.try_for_each(|child| self.weigh(node, child))
    }

    fn weighed(&mut self, node: &Node, state: &Value) -> Outcome {
        let value = self.value(node, state)?;
        self.weigh(node, &value).map(|()| value)
    }

    fn verdict(&mut self, node: &Node, state: &Value) -> Verdict {
        self.spend(node, 1).map_or(Verdict::Unknown, |()| self.logic(node, state))
    }

    /// A `when` is mostly logic, which needs no value for each step.
    fn logic(&mut self, node: &Node, state: &Value) -> Verdict {
        let change = self.scope.change;
        match &node.op {
            Op::Not(inner) => !self.verdict(inner, state),
            Op::And(all) => all.iter().fold(Verdict::Yes, |so_far, next| so_far.and(|| self.verdict(next, state))),
            Op::Or(any) => any.iter().fold(Verdict::No, |so_far, next| so_far.or(|| self.verdict(next, state))),
            Op::Transition(transition, inner) => {
                let holds = |state: &&Value| self.verdict(inner, state);
                match transition {
                    Transition::Became => change.became(holds),
                    Transition::Ceased => change.ceased(holds),
                    Transition::Flipped => change.flipped(holds),
                }
            }
            Op::Named { body, .. } if body.yields == Type::Bool => self.verdict(body, state),
            Op::Call(Function::Equal, args) => match self.equal_in_place(args, state) {
                Some(is_equal) => self.spend(node, node.size - 1).map_or(Verdict::Unknown, |()| is_equal.into()),
                None => self.truth(node, state),
            },
            _ => self.truth(node, state),
        }
    }

    /// Compares a field with a literal scalar, which is cheap whatever the field holds, without cloning either.
    fn equal_in_place(&self, args: &[Expr], state: &Value) -> Option<bool> {
        let [field, literal] = args else { return None };
        let Op::Literal(literal @ (Value::Bool(_) | Value::Int(_) | Value::Text(_))) = &literal.op else { return None };
        Some(functions::equal(self.in_place(field, state)?, literal))
    }

    /// The value of a variable or of a plain path into one, where it lies. `None` if it takes more than that.
    fn in_place<'v>(&self, node: &Node, state: &'v Value) -> Option<&'v Value>
    where
        'a: 'v,
    {
        match &node.op {
            Op::Variable(Variable::Object) => Some(self.scope.subject.unwrap_or(state)),
            Op::Index { of, key, .. } => match (&key.op, self.in_place(of, state)?) {
                (Op::Literal(Value::Text(key)), of @ (Value::Map(_) | Value::Absent)) => Some(of.field(key)),
                _ => None,
            },
            _ => None,
        }
    }

    fn truth(&mut self, node: &Node, state: &Value) -> Verdict {
        match self.compute(node, state) {
            Ok(Value::Bool(holds)) => holds.into(),
            Ok(Value::Absent | Value::Null) => Verdict::No,
            Ok(other) => {
                self.fail(node, format!("expected a boolean, and this is {}", other.type_name()));
                Verdict::Unknown
            }
            Err(Unknown) => Verdict::Unknown,
        }
    }

    fn text(&mut self, node: &Node, state: &Value) -> Result<SmolStr, Unknown> {
        match self.weighed(node, state)? {
            Value::Text(text) => Ok(text),
            Value::Absent | Value::Null => Ok(SmolStr::default()),
            other => Err(self.fail(node, format!("expected a string, and this is {}", other.type_name()))),
        }
    }

    fn value(&mut self, node: &Node, state: &Value) -> Outcome {
        self.spend(node, 1).and_then(|()| self.compute(node, state))
    }

    fn compute(&mut self, node: &Node, state: &Value) -> Outcome {
        let change = self.scope.change;
        match &node.op {
            Op::Literal(value) => Ok(value.clone()),
            Op::Variable(Variable::Object) => Ok(self.scope.subject.unwrap_or(state).clone()),
            Op::Variable(Variable::Source | Variable::Waiter) => Ok(state.clone()),
            Op::Variable(Variable::OldObject) => Ok(self.old_state()?.cloned().unwrap_or_default()),
            Op::Variable(Variable::Event) => match change {
                Change::Gap { .. } if self.gap_is_update => Ok(Value::text("update")),
                Change::Gap { .. } => Err(Unknown),
                _ => Ok(Value::Text(SmolStr::new_static(change.event().as_str()))),
            },
            Op::Local(number, _) => self
                .locals
                .iter()
                .rev()
                .find(|(local, _)| local == number)
                .map(|(_, value)| value.clone())
                .ok_or(Unknown),
            Op::Index { of, key, optional } => match self.in_place(node, state) {
                Some(value) => self.spend(node, node.size - 1).map(|()| value.clone()),
                None => self.index(node, of, key, *optional, state),
            },
            Op::Has { of, key } => {
                Ok(Value::Bool(matches!(self.value(of, state)?, Value::Map(map) if map.get(key).is_some())))
            }
            Op::OrValue(optional, default) => match self.value(optional, state)? {
                Value::Absent => self.value(default, state),
                value => Ok(value),
            },
            Op::List(items) => {
                items.iter().map(|item| self.weighed(item, state)).collect::<Result<_, _>>().map(Value::List)
            }
            Op::Map(entries) => {
                let entries =
                    entries.iter().map(|(key, value)| Ok((self.text(key, state)?, self.weighed(value, state)?)));
                entries.collect::<Result<_, _>>().map(Value::Map)
            }
            Op::Not(_) | Op::And(_) | Op::Or(_) | Op::Transition(..) => outcome(self.logic(node, state)),
            Op::If { test, then, otherwise } => match self.verdict(test, state) {
                Verdict::Yes => self.value(then, state),
                Verdict::No => self.value(otherwise, state),
                Verdict::Unknown => {
                    // Only booleans: two other values may look alike merely because neither was kept whole.
                    match (self.value(then, state)?, self.value(otherwise, state)?) {
                        (Value::Bool(a), Value::Bool(b)) if a == b => Ok(Value::Bool(a)),
                        (Value::Absent | Value::Bool(false), Value::Absent | Value::Bool(false))
                            if node.yields == Type::Bool =>
                        {
                            Ok(Value::Bool(false))
                        }
                        _ => Err(Unknown),
                    }
                }
            },
            Op::Call(function, args) => self.call(node, *function, args, state),
            Op::Regex { function, text, pattern, compiled, third } => {
                let regex = match compiled {
                    Some(regex) => regex,
                    None => &self.compile(pattern, state)?,
                };
                self.regex(node, *function, regex, text, third.as_deref(), state)
            }
            Op::Loop { kind, over, position, local, body, .. } => {
                self.run_loop(*kind, over, position.as_ref().map(|(number, _)| *number), *local, body, state)
            }
            Op::Old(inner) => self.old_state()?.map_or(Ok(Value::Absent), |old| self.value(inner, old)),
            Op::Changed(any) => outcome(change.changed(|old, new| {
                any.iter().fold(Verdict::No, |so_far, next| so_far.or(|| self.differs(next, old, new)))
            })),
            Op::ChangedExcept(_, ignored) => {
                let ignored: Vec<_> = ignored.iter().map(|path| &path.0[..]).collect();
                outcome(change.changed(|old, new| {
                    self.weigh(node, new).map_or(Verdict::Unknown, |()| old.differs_except(new, &ignored).into())
                }))
            }
            Op::Difference { added, list, key } => self.difference(*added, list, key.as_deref()),
            Op::Named { body, .. } => self.value(body, state),
            Op::Native(native) => (native.test)(self.scope.subject.unwrap_or(state))
                .map(Value::Bool)
                .map_err(|cause| self.fail(node, format!("`{}()` failed: {cause}", native.name))),
        }
    }

    fn old_state(&self) -> Result<Option<&'a Value>, Unknown> {
        match self.scope.change {
            Change::Updated { old, .. } => Ok(Some(old)),
            Change::Gap { .. } | Change::Vanished(_) => Err(Unknown),
            _ => Ok(None),
        }
    }

    fn differs(&mut self, node: &Node, old: &Value, new: &Value) -> Verdict {
        match (self.value(node, old), self.weighed(node, new)) {
            (Ok(old), Ok(new)) => (old != new).into(),
            _ => Verdict::Unknown,
        }
    }

    fn index(&mut self, node: &Node, of: &Node, key: &Node, optional: bool, state: &Value) -> Outcome {
        let of = self.value(of, state)?;
        let key = self.value(key, state)?;
        let element = |position: Option<usize>| {
            position.and_then(|position| of.items().get(position)).cloned().unwrap_or_default()
        };
        match (&of, &key) {
            (Value::Absent | Value::Null, _) => Ok(Value::Absent),
            (Value::Map(_), Value::Text(_) | Value::Absent) => Ok(of.field(key.as_str()).clone()),
            (Value::List(_), Value::Int(position)) => Ok(element(usize::try_from(*position).ok())),
            (Value::List(_), Value::Absent) => Ok(element(Some(0))),
            (Value::List(items), Value::Float(position)) if position.fract() == 0.0 => {
                self.spend(node, items.len())?;
                Ok(element((0i64..).take(items.len()).position(|index| Value::Int(index) == key)))
            }
            _ if optional => Ok(Value::Absent),
            (_, Value::Text(_)) => Err(self.fail(node, format!("{} has no fields", of.type_name()))),
            _ => Err(self.fail(node, format!("{} cannot be indexed by {}", of.type_name(), key.type_name()))),
        }
    }

    fn call(&mut self, node: &Node, function: Function, args: &[Expr], state: &Value) -> Outcome {
        let mut values = [const { Value::Absent }; MAX_ARGUMENTS];
        let values = &mut values[..args.len()];
        for (slot, arg) in values.iter_mut().zip(args) {
            *slot = self.value(arg, state)?;
            if function.visits(slot) {
                self.weigh(node, slot)?;
            }
        }
        self.spend(node, function.cost(values))?;
        match function {
            Function::Passed => return self.passed(node, &values[0]),
            // Two absent values do not show that they stand for times.
            Function::Subtract | Function::Negate
                if node.yields.is_time() && values.iter().all(|value| matches!(value, Value::Absent)) =>
            {
                return Ok(Value::Absent);
            }
            _ => {}
        }
        function.apply(values).map_err(|cause| self.fail(node, cause))
    }

    fn passed(&mut self, node: &Node, instant: &Value) -> Outcome {
        match (instant, self.scope.clock) {
            (Value::Absent | Value::Null, _) => Ok(Value::Bool(false)),
            (Value::Timestamp(instant), Some(clock)) => Ok(Value::Bool(clock.has_passed(*instant))),
            (Value::Timestamp(_), None) => Err(self.fail(node, "the time is not known here".to_owned())),
            (other, _) => {
                Err(self.fail(node, format!("`passed` takes a timestamp, and this is {}", other.type_name())))
            }
        }
    }

    fn difference(&mut self, added: bool, list: &Node, key: Option<&str>) -> Outcome {
        let (old, new) = match self.scope.change {
            Change::Created(new) => (None, Some(new)),
            Change::Updated { old, new } => (Some(old), Some(new)),
            Change::Deleted(last) => (Some(last), None),
            Change::Generic(_) => (None, None),
            Change::Gap { .. } | Change::Vanished(_) => return Err(Unknown),
        };
        let (only_in, not_in) = if added { (new, old) } else { (old, new) };
        let mut elements =
            |state: Option<&Value>| match state.map_or(Ok(Value::Absent), |state| self.weighed(list, state))? {
                value if functions::list(&value).is_some() => Ok(value),
                other => Err(self.fail(list, format!("expected a list, and this is {}", other.type_name()))),
            };
        let only_in = elements(only_in)?;
        let not_in = elements(not_in)?;
        // An element without the key is compared whole: taking all such for one would hide their changes.
        let identity =
            |item: &Value| key.map(|key| item.field(key)).filter(|id| !id.is_absent()).unwrap_or(item).clone();
        let others: HashSet<_> = not_in.items().iter().map(identity).collect();
        Ok(Value::list(only_in.items().iter().filter(|item| !others.contains(&identity(item))).cloned()))
    }
}
