//! Calls of the functions that compare an object's old state with its new one.

use super::{Call, expect, is_placeholder};
use crate::{
    diagnostic::error::Result,
    expr::node::{Expr, Node, Op, Transition, Type, Uses, Variable, by_name},
    value::Value,
};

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
            let path = |arg: &Expr| match arg.field_path() {
                Some((Variable::Object, path)) => Ok(path),
                _ => Err(arg.site.error("`changedExcept` takes paths into `object`, such as `object.status`")),
            };
            let always = ["resourceVersion", "managedFields"].map(|key| Ok(vec!["metadata".into(), key.into()]));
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
        ("added" | "removed", ..) => {
            return Err(call.site.error(format!("`{name}` takes 1 or 2 arguments, not {}", args.len())));
        }
        _ => return Err(call.wrong_count(1)),
    })
}
