//! Expressions as they are evaluated.

use std::{ops::BitOr, sync::Arc};

use regex::Regex;
use smol_str::SmolStr;

pub(crate) use super::types::Type;
use super::{definitions::NativePredicate, functions::Function, syntax::Site};
use crate::model::value::{Value, projection::FieldPath};

/// Shared, because an argument of a named predicate stands wherever its parameter did.
pub(crate) type Expr = Arc<Node>;

#[derive(Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub site: Site,
    pub yields: Type,
    pub uses: Uses,
    /// The nodes in this tree, and its height, with shared ones counted each time.
    pub size: usize,
    pub height: usize,
}

#[derive(Debug)]
pub(crate) enum Op {
    Literal(Value),
    Variable(Variable),
    /// The variable of the enclosing loop with this number.
    Local(usize, SmolStr),
    /// `of.key` or `of[key]`. In optional syntax, anything that has no such key gives absent.
    Index {
        of: Expr,
        key: Expr,
        optional: bool,
    },
    Has {
        of: Expr,
        key: SmolStr,
    },
    /// `orValue`, or `or` if the second is an optional too.
    OrValue(Expr, Expr),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    Not(Expr),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    If {
        test: Expr,
        then: Expr,
        otherwise: Expr,
    },
    /// A function that needs the values of all its arguments. A method's receiver is the first.
    Call(Function, Vec<Expr>),
    /// A function that takes a regular expression. A constant pattern is compiled at load.
    Regex {
        function: RegexFunction,
        text: Expr,
        pattern: Expr,
        compiled: Option<Regex>,
        /// The replacement, or the most matches to find.
        third: Option<Expr>,
    },
    Loop {
        kind: LoopKind,
        over: Expr,
        /// The first of two variables, which is the index or the key. `local` is then a map's value, not its key.
        position: Option<(usize, SmolStr)>,
        local: usize,
        name: SmolStr,
        body: Expr,
    },
    Old(Expr),
    Transition(Transition, Expr),
    Changed(Vec<Expr>),
    /// The paths as written, and as they are ignored, with those that always are.
    ChangedExcept(Vec<Expr>, Vec<FieldPath>),
    /// `added` or `removed`.
    Difference {
        added: bool,
        list: Expr,
        key: Option<SmolStr>,
    },
    /// A call of a named predicate or a shorthand. Only `body` is evaluated; the arguments stand in it.
    Named {
        name: SmolStr,
        args: Vec<Expr>,
        body: Expr,
    },
    Native(Arc<NativePredicate>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variable {
    Object,
    OldObject,
    Source,
    /// A wait's name for what a rule calls `source`.
    Waiter,
    Event,
}

impl Variable {
    pub const ALL: [(&str, Self); 5] = [
        ("object", Self::Object),
        ("oldObject", Self::OldObject),
        ("source", Self::Source),
        ("waiter", Self::Waiter),
        ("event", Self::Event),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Became,
    Ceased,
    Flipped,
}

impl Transition {
    pub const ALL: [(&str, Self); 3] = [("became", Self::Became), ("ceased", Self::Ceased), ("flipped", Self::Flipped)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LoopKind {
    Exists,
    All,
    ExistsOne,
    Filter,
    /// `map`, or with two variables `transformList`.
    Map,
    /// Each turn gives a map, and they are joined.
    Entries,
    SortBy,
}

impl LoopKind {
    /// A kind's first name is the one that is printed.
    pub const ALL: [(&str, Self); 10] = [
        ("exists", Self::Exists),
        ("all", Self::All),
        ("exists_one", Self::ExistsOne),
        ("existsOne", Self::ExistsOne),
        ("filter", Self::Filter),
        ("map", Self::Map),
        ("transformList", Self::Map),
        ("transformMapEntry", Self::Entries),
        ("transformMap", Self::Entries),
        ("sortBy", Self::SortBy),
    ];

    /// What its body must give.
    pub fn takes(self) -> Type {
        match self {
            Self::Exists | Self::All | Self::ExistsOne | Self::Filter => Type::Bool,
            Self::Map | Self::SortBy => Type::Any,
            Self::Entries => Type::Map,
        }
    }

    pub fn yields(self) -> Type {
        match self {
            Self::Exists | Self::All | Self::ExistsOne => Type::Bool,
            Self::Filter | Self::Map | Self::SortBy => Type::List,
            Self::Entries => Type::Map,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RegexFunction {
    Matches,
    Find,
    FindAll,
    Replace,
}

impl RegexFunction {
    pub const ALL: [(&str, Self); 4] = [
        ("matches", Self::Matches),
        ("find", Self::Find),
        ("findAll", Self::FindAll),
        ("regex.replace", Self::Replace),
    ];
}

/// What `name` stands for in one of the `ALL` tables.
pub(super) fn by_name<T: Copy>(table: &[(&str, T)], name: &str) -> Option<T> {
    table.iter().find(|(known, _)| *known == name).map(|(_, item)| *item)
}

/// The name of `item` in one of the `ALL` tables.
pub(super) fn name_of<T: PartialEq>(table: &[(&'static str, T)], item: &T) -> &'static str {
    table.iter().find(|(_, known)| known == item).map_or("", |(name, _)| name)
}

/// What an expression depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Uses(u16);

impl Uses {
    pub const OBJECT: Self = Self(1);
    /// The object that a chain starts from, by either of its names.
    pub const SOURCE: Self = Self(2);
    pub const EVENT: Self = Self(4);
    pub const OLD_OBJECT: Self = Self(8);
    /// `old`, `became` or any other function of two states.
    pub const TWO_STATES: Self = Self(16);
    /// The old state of `object`, which only the watched object has.
    pub const HISTORY_OF_OBJECT: Self = Self(32);
    pub const LOCAL: Self = Self(64);
    /// `passed`.
    pub const CLOCK: Self = Self(128);
    pub const NAME_SOURCE: Self = Self(256);
    pub const NAME_WAITER: Self = Self(512);
    pub const CHANGE: Self = Self(Self::EVENT.0 | Self::OLD_OBJECT.0 | Self::TWO_STATES.0);

    pub fn any_of(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Uses {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Op {
    /// The expressions that are evaluated for this one.
    pub fn children(&self) -> Vec<&Expr> {
        match self {
            Self::Literal(_) | Self::Variable(_) | Self::Local(..) | Self::Native(_) | Self::ChangedExcept(..) => {
                Vec::new()
            }
            Self::Has { of: only, .. }
            | Self::Not(only)
            | Self::Old(only)
            | Self::Transition(_, only)
            | Self::Difference { list: only, .. }
            | Self::Named { body: only, .. } => vec![only],
            Self::Index { of: a, key: b, .. } | Self::OrValue(a, b) | Self::Loop { over: a, body: b, .. } => vec![a, b],
            Self::List(all) | Self::And(all) | Self::Or(all) | Self::Call(_, all) | Self::Changed(all) => {
                all.iter().collect()
            }
            Self::Map(entries) => entries.iter().flat_map(|(key, value)| [key, value]).collect(),
            Self::If { test, then, otherwise } => vec![test, then, otherwise],
            Self::Regex { text, pattern, third, .. } => [text, pattern].into_iter().chain(third).collect(),
        }
    }

    /// Whether it evaluates its children on the old state too.
    pub fn compares_states(&self) -> bool {
        matches!(
            self,
            Self::Old(_) | Self::Transition(..) | Self::Changed(_) | Self::ChangedExcept(..) | Self::Difference { .. }
        )
    }

    fn yields(&self) -> Type {
        match self {
            Self::Literal(value) => Type::of(value),
            Self::Variable(Variable::Event)
            | Self::Regex { function: RegexFunction::Find | RegexFunction::Replace, .. } => Type::Text,
            Self::Variable(_) | Self::Map(_) => Type::Map,
            Self::Local(..) => Type::Any,
            Self::Index { of, key, .. } => well_known_type(of, key),
            Self::List(_) | Self::Difference { .. } | Self::Regex { function: RegexFunction::FindAll, .. } => {
                Type::List
            }
            Self::Loop { kind, .. } => kind.yields(),
            Self::OrValue(a, b) | Self::If { then: a, otherwise: b, .. } => {
                if a.yields == b.yields {
                    a.yields
                } else {
                    Type::Any
                }
            }
            Self::Call(function, args) => {
                let [first, second] = [0, 1].map(|index| args.get(index).map_or(Type::Any, |arg| arg.yields));
                function.yields(first, second)
            }
            // `when: condition("Ready")` is an easy mistake, and would pass whatever the condition says.
            Self::Named { name, .. } if name == "condition" => Type::Map,
            Self::Old(inner) | Self::Named { body: inner, .. } => inner.yields,
            Self::Has { .. }
            | Self::Not(_)
            | Self::And(_)
            | Self::Or(_)
            | Self::Regex { .. }
            | Self::Transition(..)
            | Self::Changed(_)
            | Self::ChangedExcept(..)
            | Self::Native(_) => Type::Bool,
        }
    }
}

/// The type of `of[key]` where every Kubernetes object agrees on it.
fn well_known_type(of: &Node, key: &Node) -> Type {
    let Some((_, path)) = of.field_path() else { return Type::Any };
    let path: Vec<_> = path.iter().map(SmolStr::as_str).collect();
    match (&path[..], key.constant().map_or("", Value::as_str)) {
        ([], "apiVersion" | "kind")
        | (
            ["metadata"],
            "name" | "namespace" | "uid" | "resourceVersion" | "creationTimestamp" | "deletionTimestamp",
        )
        | (["metadata", "labels" | "annotations"], _) => Type::Text,
        ([], "metadata") | (["metadata"], "labels" | "annotations") => Type::Map,
        (["metadata"], "finalizers" | "ownerReferences") => Type::List,
        (["metadata"], "generation") => Type::Number,
        _ => Type::Any,
    }
}

impl Node {
    pub fn new(op: Op, site: &Site) -> Self {
        let children = op.children();
        let mut uses = children.iter().fold(Uses::default(), |uses, child| uses | child.uses);
        uses = uses
            | match &op {
                Op::Variable(Variable::Object) | Op::Native(_) | Op::ChangedExcept(..) => Uses::OBJECT,
                Op::Variable(Variable::OldObject) => Uses::OLD_OBJECT | Uses::HISTORY_OF_OBJECT,
                Op::Variable(Variable::Source) => Uses::SOURCE | Uses::NAME_SOURCE,
                Op::Variable(Variable::Waiter) => Uses::SOURCE | Uses::NAME_WAITER,
                Op::Call(Function::Passed, _) => Uses::CLOCK,
                Op::Variable(Variable::Event) => Uses::EVENT,
                Op::Local(..) => Uses::LOCAL,
                _ => Uses::default(),
            };
        if op.compares_states() {
            uses = uses
                | Uses::TWO_STATES
                | if uses.any_of(Uses::OBJECT) { Uses::HISTORY_OF_OBJECT } else { Uses::default() };
        }
        // Arguments are printed even where the body ignores them, so they count towards the limits.
        let shown = if let Op::Named { args, .. } = &op { &args[..] } else { &[] };
        let size = children.iter().copied().chain(shown).fold(1usize, |size, child| size.saturating_add(child.size));
        let height = 1 + children.iter().copied().chain(shown).map(|child| child.height).max().unwrap_or(0);
        Self { yields: op.yields(), op, site: site.clone(), uses, size, height }
    }

    /// This node, with the names around it peeled off.
    pub fn unfolded(&self) -> &Self {
        if let Op::Named { body, .. } = &self.op { body.unfolded() } else { self }
    }

    /// Whether it is one of CEL's optionals. No named predicate gives or takes one.
    pub fn is_optional(&self) -> bool {
        match &self.op {
            Op::Index { optional, .. } => *optional,
            Op::OrValue(_, last) | Op::If { otherwise: last, .. } => last.is_optional(),
            Op::Call(function, _) => matches!(
                function,
                Function::OptionalOf | Function::OptionalOfNonZero | Function::OptionalNone | Function::Last
            ),
            _ => false,
        }
    }

    pub fn constant(&self) -> Option<&Value> {
        if let Op::Literal(value) = &self.unfolded().op { Some(value) } else { None }
    }

    /// The variable and the keys, if this is nothing but a path such as `object.spec.paused`.
    pub fn field_path(&self) -> Option<(Variable, Vec<SmolStr>)> {
        match &self.unfolded().op {
            Op::Variable(variable) if *variable != Variable::Event => Some((*variable, Vec::new())),
            Op::Old(inner) => inner.field_path().map(|(_, path)| (Variable::OldObject, path)),
            Op::Index { of, key, .. } => {
                let Some(Value::Text(key)) = key.constant() else { return None };
                let (variable, mut path) = of.field_path()?;
                path.push(key.clone());
                Some((variable, path))
            }
            _ => None,
        }
    }

    /// The first node in this tree for which `wanted` gives something.
    pub fn find<T>(&self, wanted: &impl Fn(&Self) -> Option<T>) -> Option<T> {
        wanted(self).or_else(|| self.op.children().into_iter().find_map(|child| child.find(wanted)))
    }

    /// The innermost part, as written here, that is the reason for one of `uses`.
    pub fn blame(&self, uses: Uses) -> &Self {
        let inner = self.op.children().into_iter().find(|child| child.uses.any_of(uses));
        inner.filter(|_| !matches!(self.op, Op::Named { .. })).map_or(self, |child| child.blame(uses))
    }
}
