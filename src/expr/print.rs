//! Nodes back to text, with the arguments of named predicates in place of their parameters.

use std::fmt::{self, Display, Formatter};

use super::{
    functions::Spelling,
    node::{Expr, LoopKind, Node, Op, Transition, Variable, name_of},
};
use crate::{
    diagnostic::text::printable,
    value::{Value, projection::is_identifier},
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
            if let Spelling::Operator(level) = function.spelling().1 {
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

impl Display for Node {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let list = |nodes| joined(nodes, ", ", 0);
        match &self.op {
            Op::Literal(value) => f.write_str(&printable(&value.to_json().to_string())),
            Op::Variable(variable) => f.write_str(name_of(&Variable::ALL, variable)),
            Op::Local(_, name) => f.write_str(name),
            Op::Index { of, key, optional } => {
                let mark = if *optional && !matches!(of.op, Op::Index { optional: true, .. }) { "?" } else { "" };
                match &key.op {
                    Op::Literal(Value::Text(field)) if is_identifier(field) => {
                        write!(f, "{}.{mark}{field}", operand(of, POSTFIX))
                    }
                    _ => write!(f, "{}[{mark}{key}]", operand(of, POSTFIX)),
                }
            }
            Op::Has { of, key } if is_identifier(key) => write!(f, "has({}.{key})", operand(of, POSTFIX)),
            Op::Has { of, key } => write!(f, "has({}[{key:?}])", operand(of, POSTFIX)),
            Op::OrValue(optional, default) => write!(f, "{optional}.orValue({default})"),
            Op::List(items) => write!(f, "[{}]", list(items)),
            Op::Map(entries) => {
                let entries: Vec<_> = entries.iter().map(|(key, value)| format!("{key}: {value}")).collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
            Op::Not(inner) => write!(f, "!{}", operand(inner, UNARY)),
            Op::And(all) => f.write_str(&joined(all, " && ", 2)),
            Op::Or(any) => f.write_str(&joined(any, " || ", 1)),
            Op::If { test, then, otherwise } => write!(f, "{} ? {} : {otherwise}", operand(test, 1), operand(then, 1)),
            Op::Call(function, args) => match (function.spelling(), &args[..]) {
                ((name, Spelling::Operator(level)), [a, b]) => {
                    write!(f, "{} {name} {}", operand(a, level), operand(b, level + 1))
                }
                ((name, Spelling::Operator(_)), _) => write!(f, "{name}{}", joined(args, "", POSTFIX)),
                ((name, Spelling::Method), [receiver, rest @ ..]) => {
                    write!(f, "{}.{name}({})", operand(receiver, POSTFIX), list(rest))
                }
                ((name, _), _) => write!(f, "{name}({})", list(args)),
            },
            Op::Regex { text, pattern, replacement: None, .. } => {
                write!(f, "{}.matches({pattern})", operand(text, POSTFIX))
            }
            Op::Regex { text, pattern, replacement: Some(with), .. } => {
                write!(f, "regex.replace({text}, {pattern}, {with})")
            }
            Op::Loop { kind, over, name, body, .. } => {
                write!(f, "{}.{}({name}, {body})", operand(over, POSTFIX), name_of(&LoopKind::ALL, kind))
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
