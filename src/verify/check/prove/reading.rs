//! Which fields an expression reads, and what it asks of each.
//!
//! A reading is *exact* if the expression can tell only a few classes of values apart in each field: absent, zero,
//! each constant, the gaps between integer constants, and "the same as before". Trying one value of each class is then
//! as good as trying them all.

use smol_str::SmolStr;

use crate::{
    language::expr::{
        eval::Scope,
        functions::Function,
        node::{Expr, LoopKind, Node, Op, Type, Uses, Variable},
    },
    model::value::Value,
};

/// The longest list or text that is made up for `size`.
const MAX_SIZE: usize = 16;
/// The most reads in one exact test, all of whose values are tried together.
const MAX_READS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
    Old,
    New,
}

/// One step into an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    Field(SmolStr),
    /// The first element of a list.
    First,
    /// The first element of a list whose `field` is `value`, as a condition is found by its type.
    Entry {
        field: SmolStr,
        value: SmolStr,
    },
    /// This text in a list.
    Member(SmolStr),
}

pub(super) type Path = Vec<Key>;

pub(super) fn path_of(fields: &[&str]) -> Path {
    fields.iter().map(|field| Key::Field((*field).into())).collect()
}

/// What is asked of one field.
#[derive(Clone, Debug, Default)]
pub(super) struct Demand {
    /// The types that its uses call for.
    pub types: Vec<Type>,
    /// The type to take if no use calls for one.
    pub guess: Option<Type>,
    /// Values that the expression tells from others.
    pub constants: Vec<Value>,
    pub sizes: Vec<usize>,
    /// It is taken for a boolean, a number or a text, and not merely found present or changed.
    pub scalar: bool,
}

impl Demand {
    fn typed(wanted: Type) -> Self {
        Self { types: vec![wanted], scalar: true, ..Self::default() }
    }

    fn guessing(guess: Type) -> Self {
        Self { guess: Some(guess), ..Self::default() }
    }

    /// For a comparison with `values`, if they are all scalars.
    fn among(values: &[Value]) -> Option<Self> {
        let constants: Vec<_> = values.iter().filter(|value| !value.is_absent()).cloned().collect();
        let types: Vec<_> = constants.iter().map(Type::of).collect();
        let all_scalars = types.iter().all(|kind| matches!(kind, Type::Bool | Type::Number | Type::Text));
        all_scalars.then(|| Self { scalar: !types.is_empty(), types, constants, ..Self::default() })
    }

    pub fn merge(&mut self, other: &Self) {
        extend_distinct(&mut self.types, other.types.iter().copied());
        extend_distinct(&mut self.constants, other.constants.iter().cloned());
        extend_distinct(&mut self.sizes, other.sizes.iter().copied());
        self.guess = self.guess.or(other.guess);
        self.scalar |= other.scalar;
    }
}

pub(super) fn extend_distinct<T: PartialEq>(all: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
}

#[derive(Debug)]
pub(super) struct Read {
    pub state: State,
    pub path: Path,
    pub demand: Demand,
}

/// Exact or not, the expression's value depends on nothing outside `reads`.
#[derive(Debug, Default)]
pub(super) struct Reading {
    pub reads: Vec<Read>,
    pub exact: bool,
}

/// Reads a condition, in which `object` is in `state`.
pub(super) fn read(condition: &Node, state: State) -> Reading {
    let mut reader = Reader::default();
    let exact = reader.truth(condition, state);
    let reads = &reader.reads;
    let exact = exact && reads.len() <= MAX_READS && !reads.iter().any(|a| reads.iter().any(|b| may_overlap(a, b)));
    Reading { reads: reader.reads, exact }
}

/// Whether the two pick elements of one list in different ways, so that making up one could change the other.
fn may_overlap(a: &Read, b: &Read) -> bool {
    match a.path.iter().zip(&b.path).find(|(a, b)| a != b) {
        None | Some((Key::Field(_), Key::Field(_)) | (Key::Member(_), Key::Member(_))) => false,
        Some((Key::Entry { field: a, .. }, Key::Entry { field: b, .. })) => a != b,
        Some(_) => true,
    }
}

/// The path, if `node` is nothing but one into `object`.
pub(super) fn plain_path(node: &Node) -> Option<Path> {
    Reader::default().path(node, State::New).filter(|_| !node.uses.any_of(Uses::CHANGE)).map(|(_, path)| path)
}

fn constant(node: &Node) -> Option<Value> {
    let varies = node.uses.any_of(Uses::OBJECT | Uses::SOURCE | Uses::CHANGE | Uses::LOCAL | Uses::CLOCK);
    if varies { None } else { node.evaluate(Scope::of_object(&Value::Absent)).result.ok() }
}

/// An object holds a time, a quantity or a version as text.
fn as_field(value: Value) -> Value {
    if Type::of(&value).maker().is_some() { Value::from(&value.to_json()) } else { value }
}

/// The field and the text, if `test` is `local.field == "text"`.
fn entry_key(test: &Node, local: usize) -> Option<Key> {
    let Op::Call(Function::Equal, sides) = &test.unfolded().op else { return None };
    let key = |field: &Expr, value: &Expr| match (&field.unfolded().op, constant(value)?) {
        (Op::Index { of, key, .. }, Value::Text(value))
            if !value.is_empty() && matches!(of.unfolded().op, Op::Local(number, _) if number == local) =>
        {
            let Value::Text(field) = constant(key)? else { return None };
            Some(Key::Entry { field, value })
        }
        _ => None,
    };
    let [a, b] = &sides[..] else { return None };
    key(a, b).or_else(|| key(b, a))
}

/// Whether it gives true or false, and never a field's value.
fn is_test(node: &Node) -> bool {
    node.yields == Type::Bool && !matches!(node.unfolded().op, Op::If { .. } | Op::OrValue(..) | Op::Old(_))
}

/// Whether it stands for the same field in the old state and the new.
fn is_steady(node: &Node) -> bool {
    match &node.unfolded().op {
        Op::If { test, then, otherwise } => {
            let reads = read(test, State::New).reads;
            reads.iter().all(|read| read.path == path_of(&["apiVersion"])) && is_steady(then) && is_steady(otherwise)
        }
        _ => true,
    }
}

#[derive(Default)]
struct Reader {
    reads: Vec<Read>,
    /// The element that stands in for each loop's variable.
    locals: Vec<(usize, (State, Path))>,
}

// The methods give whether what they read is exact. They join with `&`, since every part must be read.
impl Reader {
    fn truth(&mut self, node: &Node, state: State) -> bool {
        self.term(node, state, &Demand::typed(Type::Bool))
    }

    fn term(&mut self, node: &Node, state: State, demand: &Demand) -> bool {
        let node = node.unfolded();
        if !node.uses.any_of(Uses::OBJECT | Uses::SOURCE | Uses::OLD_OBJECT | Uses::LOCAL | Uses::CLOCK) {
            return true;
        }
        if let Some((state, path)) = self.path(node, state) {
            let mut demand = demand.clone();
            extend_distinct(&mut demand.types, (node.yields != Type::Any).then_some(node.yields));
            self.reads.push(Read { state, path, demand });
            return true;
        }
        match &node.op {
            Op::Not(inner) => self.truth(inner, state),
            Op::And(all) | Op::Or(all) => all.iter().fold(true, |exact, part| exact & self.truth(part, state)),
            Op::If { test, then, otherwise } => {
                self.truth(test, state) & self.term(then, state, demand) & self.term(otherwise, state, demand)
            }
            Op::OrValue(optional, default) => {
                let default_only = constant(default).and_then(|default| Demand::among(&[default]));
                let mut with_default = demand.clone();
                if let Some(more) = &default_only {
                    with_default.merge(more);
                }
                self.term(optional, state, &with_default) & self.term(default, state, demand) & default_only.is_some()
            }
            Op::Old(inner) => self.term(inner, State::Old, demand),
            Op::Transition(_, inner) => self.truth(inner, State::Old) & self.truth(inner, State::New),
            Op::Changed(any) => {
                any.iter().fold(true, |exact, part| exact & self.both(part, &Demand::default()) & is_steady(part))
            }
            Op::Has { of, key } => self.part(of, Key::Field(key.clone()), state),
            Op::Call(function, args) => {
                self.comparison(*function, args, state).unwrap_or_else(|| self.loose(node, state, demand))
            }
            _ => self.loose(node, state, demand),
        }
    }

    fn both(&mut self, node: &Node, demand: &Demand) -> bool {
        self.term(node, State::Old, demand) & self.term(node, State::New, demand)
    }

    /// Reads whether `of` has `key`.
    fn part(&mut self, of: &Node, key: Key, state: State) -> bool {
        match self.path(of, state).and_then(|(state, path)| Some((state, below(path, key)?))) {
            Some((state, path)) => {
                self.reads.push(Read { state, path, demand: Demand::default() });
                true
            }
            None => self.term(of, state, &Demand::default()) & false,
        }
    }

    fn comparison(&mut self, function: Function, args: &[Expr], state: State) -> Option<bool> {
        let [a, b] = args else { return None };
        let is_equality = matches!(function, Function::Equal | Function::NotEqual);
        Some(match (constant(a), constant(b)) {
            (None, Some(Value::List(values))) if function == Function::In => {
                self.term(a, state, &Demand::among(&values)?)
            }
            (Some(Value::Text(text)), None) if function == Function::In => {
                self.part(b, if b.yields == Type::Map { Key::Field(text) } else { Key::Member(text) }, state)
            }
            (None, Some(value)) | (Some(value), None)
                if is_equality || function.is_comparison() && matches!(value, Value::Int(_)) =>
            {
                let demand = Demand::among(&[value])?;
                self.term(a, state, &demand) & self.term(b, state, &demand)
            }
            _ if is_equality && is_test(a) && is_test(b) => self.truth(a, state) & self.truth(b, state),
            _ if is_equality && self.path(a, state)?.1 == self.path(b, state)?.1 => {
                self.term(a, state, &Demand::default()) & self.term(b, state, &Demand::default())
            }
            _ => return None,
        })
    }

    /// Reads what is not exact, and gathers values that stand a chance of making it true and false.
    fn loose(&mut self, node: &Node, state: State, demand: &Demand) -> bool {
        let children = node.op.children();
        let mut passed_on = Demand { constants: demand.constants.clone(), ..Demand::default() };
        extend_distinct(&mut passed_on.constants, children.iter().filter_map(|child| constant(child)).map(as_field));
        match &node.op {
            Op::ChangedExcept(..) | Op::Native(_) => {
                let whole = |state| Read { state, path: Path::new(), demand: Demand::default() };
                self.reads.extend([whole(State::Old), whole(State::New)]);
                return false;
            }
            Op::Difference { list, .. } => return self.both(list, &Demand::guessing(Type::List)) & false,
            Op::Loop { kind, over, local, body, .. } => {
                self.term(over, state, &Demand::guessing(Type::List));
                let element = self.element(over, loop_key(body, *local), state);
                self.locals.extend(element.map(|element| (*local, element)));
                let demand = if kind.takes() == Type::Bool { Demand::typed(Type::Bool) } else { Demand::default() };
                return self.term(body, state, &demand) & false;
            }
            Op::Call(Function::Size, _) => {
                let sizes = demand.constants.iter().filter_map(|size| match size {
                    Value::Int(size) => usize::try_from(*size).ok().filter(|size| *size < MAX_SIZE),
                    _ => None,
                });
                let sizes = sizes.flat_map(|size| [size, size + 1]).collect();
                passed_on = Demand { sizes, ..Demand::guessing(Type::List) };
            }
            Op::Regex { pattern, .. } => {
                let pattern = constant(pattern).unwrap_or_default();
                let literal_part = |choice: &str| Value::text(choice.replace(|c| r"^$.*+?()[]{}\".contains(c), ""));
                passed_on = Demand { constants: pattern.as_str().split('|').map(literal_part).collect(), ..passed_on };
            }
            Op::Call(function, _) if function.is_comparison() || matches!(node.yields, Type::Number | Type::Any) => {
                let known = children.iter().map(|child| child.yields).find(|known| *known != Type::Any);
                passed_on.guess = known.or(Some(Type::Number)).filter(|known| known.maker().is_none());
            }
            _ => {}
        }
        children.into_iter().fold(false, |exact, child| exact & self.term(child, state, &passed_on))
    }

    /// One element of `list` to stand for all.
    fn element(&self, list: &Node, key: Option<Key>, state: State) -> Option<(State, Path)> {
        match &list.unfolded().op {
            Op::Loop { kind: LoopKind::Filter, over, local, body, .. } => {
                self.element(over, loop_key(body, *local).or(key), state)
            }
            _ if list.yields == Type::Map => None,
            _ => {
                self.path(list, state).and_then(|(state, path)| Some((state, below(path, key.unwrap_or(Key::First))?)))
            }
        }
    }

    fn path(&self, node: &Node, state: State) -> Option<(State, Path)> {
        match &node.unfolded().op {
            // Conditions that name the start of a chain are given to the prover only while that is `object`.
            Op::Variable(Variable::Object | Variable::Source | Variable::Waiter) => Some((state, Path::new())),
            Op::Variable(Variable::OldObject) => Some((State::Old, Path::new())),
            Op::Old(inner) => self.path(inner, State::Old),
            Op::Local(local, _) => self.locals.iter().rfind(|(known, _)| known == local).map(|(_, path)| path.clone()),
            Op::Index { of, key, .. } => {
                let (of, key) = match (constant(key)?, &of.unfolded().op) {
                    (Value::Text(field), _) => (of, Key::Field(field)),
                    (Value::Int(0), Op::Loop { kind: LoopKind::Filter, over, local, body, .. }) => {
                        (over, entry_key(body, *local)?)
                    }
                    (Value::Int(0), _) => (of, Key::First),
                    _ => return None,
                };
                self.path(of, state).and_then(|(state, path)| Some((state, below(path, key)?)))
            }
            _ => None,
        }
    }
}

/// The entry that a loop's test picks out, among whatever else it asks.
fn loop_key(test: &Node, local: usize) -> Option<Key> {
    match &test.unfolded().op {
        Op::And(all) => all.iter().find_map(|part| entry_key(part, local)),
        _ => entry_key(test, local),
    }
}

/// `path` and then `key`, unless that is the very field by which an entry was found, which is not free to vary.
fn below(mut path: Path, key: Key) -> Option<Path> {
    match (path.last(), &key) {
        (Some(Key::Entry { field, .. }), Key::Field(name) | Key::Member(name)) if field == name => None,
        _ => {
            path.push(key);
            Some(path)
        }
    }
}
