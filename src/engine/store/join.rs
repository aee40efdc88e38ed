//! The keys by which a waiter finds the objects that a need compares with it.
//!
//! Whatever may compare equal shares a key. The need still tests each object that is found.

use std::sync::Arc;

use super::{referred::Referred, selector};
use crate::{
    language::expr::{
        eval::Scope,
        join::{Comparison, Operand},
        node::Expr,
    },
    model::{
        change::Verdict,
        value::{Value, decode::Object, digest, projection::FieldPath},
    },
};

#[derive(Debug)]
pub(crate) struct Join {
    /// An object for which one of these is false has no bearing on the need. At most one is an `in`.
    pub comparisons: Vec<Comparison>,
    /// What runs on an object before them. A failure there makes the need unknown for every waiter.
    pub earlier: Vec<Fallible>,
}

#[derive(Debug)]
pub(crate) enum Fallible {
    Where(Expr),
    Referred(Referred),
    Selector(FieldPath),
}

impl Fallible {
    fn fails_on(&self, object: &Object) -> bool {
        match self {
            Self::Where(test) => test.decide(Scope::of_object(&object.body)).result == Verdict::Unknown,
            Self::Referred(referred) => referred.keys(object).is_none(),
            Self::Selector(path) => path.values(&object.body).into_iter().any(|it| selector::parse(it).is_none()),
        }
    }
}

impl Join {
    /// `None` if something fails on the object, so that it can be ruled out for no waiter.
    pub(super) fn keys_of_object(&self, object: &Object) -> Option<Vec<u64>> {
        if self.earlier.iter().any(|step| step.fails_on(object)) {
            return None;
        }
        keys(self.comparisons.iter().map(|comparison| &comparison.object), &object.body)
    }

    /// `None` if something fails on the waiter, so that no object can be ruled out.
    pub(super) fn keys_of_waiter(&self, waiter: &Value) -> Option<Vec<u64>> {
        keys(self.comparisons.iter().map(|comparison| &comparison.waiter), waiter)
    }

    /// No other join has it while this one is in use.
    pub(super) fn identity(self: &Arc<Self>) -> u64 {
        digest((Arc::as_ptr(self), "join"))
    }
}

/// One key for all the operands together, or one for each element if one of them is a collection.
fn keys<'a>(operands: impl Iterator<Item = &'a Operand>, body: &Value) -> Option<Vec<u64>> {
    let mut keys = vec![0];
    for operand in operands {
        let parts = match operand.expr.evaluate(Scope::of_object(body)).result.ok()? {
            value if !operand.is_collection => vec![key(&value)],
            Value::List(items) => items.iter().map(key).collect(),
            Value::Map(map) => map.entries().iter().map(|(name, _)| key(&Value::Text(name.clone()))).collect(),
            Value::Absent | Value::Null => Vec::new(),
            _ => return None,
        };
        keys = keys.iter().flat_map(|so_far| parts.iter().map(move |part| digest((so_far, part)))).collect();
    }
    Some(keys)
}

/// An absent value equals every zero value, and an integer is compared with a double as a double.
#[expect(clippy::cast_precision_loss)]
fn key(value: &Value) -> u64 {
    match value {
        _ if value.is_zero() => 0,
        Value::Int(number) => digest((*number as f64).to_bits()),
        Value::Float(number) => digest(number.to_bits()),
        Value::List(items) => digest(items.iter().map(key).collect::<Vec<_>>()),
        Value::Map(map) => digest(map.entries().iter().map(|(name, value)| (name, key(value))).collect::<Vec<_>>()),
        _ => digest(value),
    }
}
