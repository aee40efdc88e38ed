//! Finds where a test compares `object` with `waiter`, so that an index can stand in for trying every pair.

use super::{
    functions::Function,
    node::{Expr, Node, Op, Uses},
};
use crate::model::value::Value;

/// A comparison between something that reads only `object` and something that reads only `waiter`.
#[derive(Clone, Debug)]
pub(crate) struct Comparison {
    pub object: Operand,
    pub waiter: Operand,
}

#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub expr: Expr,
    /// It stands to the right of `in`, so each of its elements or keys is compared.
    pub is_collection: bool,
}

impl Comparison {
    pub fn is_membership(&self) -> bool {
        self.object.is_collection || self.waiter.is_collection
    }
}

impl Node {
    /// The comparisons of which each, if it is false, gives this test the value `outcome`, whatever else in it fails.
    pub fn comparisons_that_force(&self, outcome: bool) -> Vec<Comparison> {
        match (&self.unfolded().op, outcome) {
            (Op::Not(inner), _) => inner.comparisons_that_force(!outcome),
            (Op::And(parts), false) | (Op::Or(parts), true) => {
                parts.iter().flat_map(|part| part.comparisons_that_force(outcome)).collect()
            }
            (Op::If { test, otherwise, .. }, _) if otherwise.constant() == Some(&Value::Bool(outcome)) => {
                test.comparisons_that_force(false)
            }
            (Op::Call(function @ (Function::Equal | Function::EqualOptionals | Function::In), args), false)
            | (Op::Call(function @ (Function::NotEqual | Function::UnequalOptionals), args), true) => {
                comparison(*function, args).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether an object's fields alone fix its value. Nothing says that of a predicate written in Rust.
    pub fn depends_only_on_object(&self) -> bool {
        let is_native = |node: &Self| matches!(node.op, Op::Native(_)).then_some(());
        !self.uses.any_of(Uses::SOURCE | Uses::CLOCK) && self.find(&is_native).is_none()
    }
}

fn comparison(function: Function, args: &[Expr]) -> Option<Comparison> {
    let left = Operand { expr: args.first()?.clone(), is_collection: false };
    let right = Operand { expr: args.get(1)?.clone(), is_collection: function == Function::In };
    let (waiter, object) = if left.expr.uses.any_of(Uses::SOURCE) { (left, right) } else { (right, left) };
    let is_of_waiter = waiter.expr.uses.any_of(Uses::SOURCE) && !waiter.expr.uses.any_of(Uses::OBJECT | Uses::CLOCK);
    let is_of_object = object.expr.uses.any_of(Uses::OBJECT) && object.expr.depends_only_on_object();
    (is_of_waiter && is_of_object).then_some(Comparison { object, waiter })
}
