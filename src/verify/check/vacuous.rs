//! `all` over a list that may be empty, which holds before the object has any status.

use super::finding::{Code, Finding};
use crate::language::{
    expr::{
        functions::Function,
        node::{LoopKind, Node, Op},
    },
    rules::{RuleOrWait, registry::is_built_in},
};

pub(super) fn check(rule: &RuleOrWait) -> Vec<Finding> {
    let mut findings = Vec::new();
    for expr in rule.expressions() {
        visit(expr, &mut Vec::new(), &mut findings);
    }
    findings
}

/// `beside` are the other operands of the `&&`s and the tests of the `?:`s around `node`.
fn visit<'n>(node: &'n Node, beside: &mut Vec<&'n Node>, findings: &mut Vec<Finding>) {
    findings.extend(finding_for(node, beside));
    let children = node.op.children();
    for (index, child) in children.iter().enumerate() {
        let outer = beside.len();
        match &node.op {
            Op::And(_) if child.find(&|inner| finding_for(inner, &[])).is_some() => {
                beside.extend(children.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, it)| &***it));
            }
            Op::If { test, .. } if index > 0 => beside.push(test),
            _ => {}
        }
        visit(child, beside, findings);
        beside.truncate(outer);
    }
}

fn finding_for(node: &Node, beside: &[&Node]) -> Option<Finding> {
    let Op::Loop { kind: LoopKind::All, over, name, body, .. } = &node.op else { return None };
    let (list, picks_one) = match &over.unfolded().op {
        Op::Loop { kind: LoopKind::Filter, over, body, .. } => (over, is_equality(body)),
        _ => (over, false),
    };
    let is_status = list.field_path().is_some_and(|(_, path)| path.first().is_some_and(|top| top == "status"));
    // "None of them has failed" is meant to hold where there are none.
    let is_denial = matches!(body.unfolded().op, Op::Not(_) | Op::Call(Function::NotEqual, _));
    // That the list has some element does not show that it has the one that the filter picks.
    let guarded = if picks_one { over } else { list };
    let is_guarded = beside.iter().any(|other| shows_an_element(other, guarded, list));
    if !(picks_one || is_status) || is_denial || is_guarded || is_built_in(&node.site.snippet.place) {
        return None;
    }
    let error = (node.site)
        .error(format!("`all` also holds where `{over}` is empty, as on an object that has no status yet"))
        .help("the wake-up then comes too early, and not again")
        .help(if picks_one {
            format!("did you mean `{over}.exists({name}, {body})`?")
        } else {
            format!("add `size({over}) > 0`, or use `exists` if one is enough")
        });
    Some(Finding::new(Code::VacuousAll, error))
}

fn is_equality(test: &Node) -> bool {
    match &test.unfolded().op {
        Op::And(parts) => parts.iter().any(|part| is_equality(part)),
        op => matches!(op, Op::Call(Function::Equal, _)),
    }
}

/// Whether `test` asks for the size or the presence of `guarded`, or for an element of `list`.
fn shows_an_element(test: &Node, guarded: &Node, list: &Node) -> bool {
    let is = |one: &Node, other: &Node| one.unfolded().to_string() == other.unfolded().to_string();
    let shows = |node: &Node| match &node.op {
        Op::Call(Function::Size, args) => args.iter().any(|arg| is(arg, guarded)),
        Op::Loop { kind: LoopKind::Exists | LoopKind::ExistsOne, over, .. } => is(over, guarded) || is(over, list),
        Op::Has { of, key } => format!("{of}.{key}") == guarded.unfolded().to_string(),
        _ => false,
    };
    test.find(&|node| shows(node).then_some(())).is_some()
}
