//! Calls of the functions that compare an object's old state with its new one.

use super::{Call, expect, is_placeholder};
use crate::{
    diagnostic::error::Result,
    language::expr::node::{Expr, LoopKind, Node, Op, Transition, Type, Uses, Variable, by_name},
    model::value::{
        Value,
        projection::{FieldPath, Segment},
    },
};

/// The path that `node` spells, from `object` or else from the loop variable `root`. `list.map(x, x.a)` is `list[*].a`.
fn path_of(node: &Node, root: Option<usize>) -> Option<FieldPath> {
    match &node.unfolded().op {
        Op::Variable(Variable::Object) if root.is_none() => Some(FieldPath::default()),
        Op::Local(number, _) if root == Some(*number) => Some(FieldPath::default()),
        // What `map` gives has no fields.
        Op::Index { of, key, .. } if !matches!(of.unfolded().op, Op::Loop { .. }) => match key.constant()? {
            Value::Text(key) => Some(path_of(of, root)?.then(Segment::Field(key.clone()))),
            _ => None,
        },
        Op::Loop { kind: LoopKind::Map, over, position: None, local, body, .. } => {
            let mut path = path_of(over, root)?.then(Segment::Elements);
            path.0.extend(path_of(body, Some(*local))?.0);
            Some(path)
        }
        _ => None,
    }
}

pub(super) fn over_change(call: &Call<'_>, args: Vec<Expr>) -> Result<Op> {
    let name = call.name;
    if let Some(nested) = args.iter().find(|arg| arg.uses.any_of(Uses::TWO_STATES)) {
        let message = format!("`{name}` looks at one state at a time, and this already compares two");
        return Err(nested.blame(Uses::TWO_STATES).site.error(message));
    }
    let bound_outside = |arg: &&Expr| {
        let is_loop_variable = |node: &Node| matches!(node.op, Op::Local(1.., _)).then_some(());
        !arg.uses.any_of(Uses::OBJECT | Uses::SOURCE) && arg.find(&is_loop_variable).is_some()
    };
    if let Some(fixed) = args.iter().find(bound_outside) {
        return Err(call
            .site
            .error(format!("`{fixed}` does not read `object`, so it is the same in the old state and the new"))
            .help(format!("move the loop inside, as in `{name}(object.list.exists(x, ...))`")));
    }
    Ok(match (name, by_name(&Transition::ALL, name), &args[..]) {
        (_, Some(transition), [inner]) => Op::Transition(transition, expect(inner.clone(), Type::Bool)?),
        ("old", _, [inner]) => Op::Old(inner.clone()),
        ("changed", _, [_, ..]) => Op::Changed(args),
        ("changedExcept", ..) => {
            let path = |arg: &Expr| {
                path_of(arg, None).filter(|path| path.0.last() != Some(&Segment::Elements)).ok_or_else(|| {
                    let error = arg.site.error("`changedExcept` takes paths into `object`, such as `object.status`");
                    error.help("for a field of each element, write `object.status.conditions.map(c, c.message)`")
                })
            };
            let always = ["resourceVersion", "managedFields"].map(|key| Ok(FieldPath::of(["metadata", key])));
            let ignored =
                args.iter().filter(|arg| !is_placeholder(arg)).map(path).chain(always).collect::<Result<_>>()?;
            Op::ChangedExcept(args, ignored)
        }
        ("added" | "removed", _, [list, key @ ..]) if key.len() <= 1 => {
            let field_name = |key: &Expr| match key.constant() {
                Some(Value::Text(key)) => Ok(key.clone()),
                _ => Err(key.site.error("the key must be a field's name in quotes, such as \"name\"")),
            };
            let key = key.first().filter(|key| !is_placeholder(key)).map(field_name).transpose()?;
            Op::Difference { added: name == "added", list: expect(list.clone(), Type::List)?, key }
        }
        ("added" | "removed", ..) => return Err(call.outside_of(1..=2)),
        _ => return Err(call.wrong_count(1)),
    })
}
