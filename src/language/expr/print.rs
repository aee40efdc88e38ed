//! Nodes back to text, with the arguments of named predicates in place of their parameters.

use std::fmt::{self, Display, Formatter};

use super::{
    functions::{Function, Spelling},
    node::{Expr, LoopKind, Node, Op, RegexFunction, Transition, Variable, name_of},
};
use crate::{
    diagnostic::text::printable,
    model::value::{Value, projection::is_identifier},
};

const UNARY: u8 = 6;
const POSTFIX: u8 = 7;

fn precedence(node: &Node) -> u8 {
    match &node.op {
        Op::If { .. } => 0,
        Op::Or(_) => 1,
        Op::And(_) => 2,
        Op::Not(_) => UNARY,
        Op::Call(function, _) => {
            if let Spelling::Operator(level) = function.signature().spelling {
                level
            } else {
                POSTFIX
            }
        }
        _ => POSTFIX,
    }
}

/// `node`, in parentheses if it binds less tightly than `level`.
fn operand(node: &Node, level: u8) -> impl Display {
    fmt::from_fn(move |f| if precedence(node) < level { write!(f, "({node})") } else { node.fmt(f) })
}

fn joined(nodes: &[Expr], separator: &str, level: u8) -> String {
    nodes.iter().map(|node| operand(node, level).to_string()).collect::<Vec<_>>().join(separator)
}

/// What goes before an element or an entry that is left out if it has no value.
fn mark(value: &Node) -> &'static str {
    if value.is_optional() { "?" } else { "" }
}

impl Display for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let list = |nodes| joined(nodes, ", ", 0);
        match &self.op {
            Op::Literal(Value::Opaque(name)) => name.fmt(f),
            Op::Literal(value) => f.write_str(&printable(&value.to_json().to_string())),
            Op::Variable(variable) => f.write_str(name_of(&Variable::ALL, variable)),
            Op::Local(_, name) => f.write_str(name),
            Op::Index { of, key, optional } => {
                let mark = if *optional && !of.is_optional() { "?" } else { "" };
                match &key.op {
                    Op::Literal(Value::Text(field)) if is_identifier(field) => {
                        write!(f, "{}.{mark}{field}", operand(of, POSTFIX))
                    }
                    _ => write!(f, "{}[{mark}{key}]", operand(of, POSTFIX)),
                }
            }
            Op::Has { of, key } if is_identifier(key) => write!(f, "has({}.{key})", operand(of, POSTFIX)),
            Op::Has { of, key } => write!(f, "has({}[{key:?}])", operand(of, POSTFIX)),
            Op::OrValue(optional, default) => {
                let name = if default.is_optional() { "or" } else { "orValue" };
                write!(f, "{}.{name}({default})", operand(optional, POSTFIX))
            }
            Op::Call(Function::Unwrap, args) if matches!(args[0].op, Op::List(_) | Op::Map(_)) => args[0].fmt(f),
            Op::List(items) => {
                let items: Vec<_> = items.iter().map(|item| format!("{}{item}", mark(item))).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Op::Map(entries) => {
                let entries: Vec<_> =
                    entries.iter().map(|(key, value)| format!("{}{key}: {value}", mark(value))).collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
            Op::Not(inner) => write!(f, "!{}", operand(inner, UNARY)),
            Op::And(all) => f.write_str(&joined(all, " && ", 2)),
            Op::Or(any) => f.write_str(&joined(any, " || ", 1)),
            Op::If { test, then, otherwise } => write!(f, "{} ? {} : {otherwise}", operand(test, 1), operand(then, 1)),
            Op::Call(function, args) => match ((function.signature().name, function.signature().spelling), &args[..]) {
                ((name, Spelling::Operator(level)), [a, b]) => {
                    write!(f, "{} {name} {}", operand(a, level), operand(b, level + 1))
                }
                ((name, Spelling::Operator(_)), _) => write!(f, "{name}{}", joined(args, "", POSTFIX)),
                ((name, Spelling::Method), [receiver, rest @ ..]) => {
                    write!(f, "{}.{name}({})", operand(receiver, POSTFIX), list(rest))
                }
                ((name, _), _) => write!(f, "{name}({})", list(args)),
            },
            Op::Regex { function, text, pattern, third, .. } => {
                let name = name_of(&RegexFunction::ALL, function);
                let third = third.as_ref().map(|third| format!(", {third}")).unwrap_or_default();
                match function {
                    RegexFunction::Replace => write!(f, "{name}({text}, {pattern}{third})"),
                    _ => write!(f, "{}.{name}({pattern}{third})", operand(text, POSTFIX)),
                }
            }
            Op::Loop { kind, over, position, name, body, .. } => {
                let method = match (kind, position) {
                    (LoopKind::Map, Some(_)) => "transformList",
                    _ => name_of(&LoopKind::ALL, kind),
                };
                let first = position.as_ref().map(|(_, first)| format!("{first}, ")).unwrap_or_default();
                write!(f, "{}.{method}({first}{name}, {body})", operand(over, POSTFIX))
            }
            Op::Old(inner) => write!(f, "old({inner})"),
            Op::Transition(transition, inner) => write!(f, "{}({inner})", name_of(&Transition::ALL, transition)),
            Op::Changed(any) => write!(f, "changed({})", list(any)),
            Op::ChangedExcept(paths, _) => write!(f, "changedExcept({})", list(paths)),
            Op::Difference { added, list, key } => {
                let key = key.as_ref().map(|key| format!(", {key:?}")).unwrap_or_default();
                write!(f, "{}({list}{key})", if *added { "added" } else { "removed" })
            }
            Op::Named { name, args, .. } => write!(f, "{name}({})", list(args)),
            Op::Native(native) => write!(f, "{}()", native.name),
        }
    }
}
