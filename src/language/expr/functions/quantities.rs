//! The API server's functions of quantities.

use rust_decimal::Decimal;

use super::operands::{integer, is_unset, text};
use crate::model::value::{Value, opaque::Opaque, quantity::Quantity};

/// A custom resource may hold a quantity as a number.
fn written(value: &Value) -> Option<Quantity> {
    match value {
        Value::Int(number) => Some(Quantity::of_integer(*number)),
        Value::Float(number) => Quantity::parse(&number.to_string()),
        _ => Quantity::parse(text(value)?),
    }
}

fn quantity(value: &Value) -> Option<Quantity> {
    match value.opaque() {
        Some(Opaque::Quantity(quantity)) => Some(*quantity),
        _ => value.is_absent().then(|| Quantity::of_integer(0)),
    }
}

pub(super) fn parse(args: &[Value]) -> Option<Value> {
    if is_unset(&args[0]) { Some(Value::Absent) } else { Some(Opaque::Quantity(written(&args[0])?).into()) }
}

pub(super) fn is_quantity(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(written(&args[0]).is_some()))
}

pub(super) fn sign(args: &[Value]) -> Option<Value> {
    Some(Value::Int(quantity(&args[0])?.amount.cmp(&Decimal::ZERO) as i64))
}

pub(super) fn is_integer(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(quantity(&args[0])?.is_integer && as_integer(args).is_some()))
}

pub(super) fn as_integer(args: &[Value]) -> Option<Value> {
    Some(quantity(&args[0])?.amount).filter(Decimal::is_integer)?.try_into().ok().map(Value::Int)
}

pub(super) fn as_float(args: &[Value]) -> Option<Value> {
    quantity(&args[0])?.amount.try_into().ok().map(Value::Float)
}

fn term(value: &Value) -> Option<Quantity> {
    integer(value).map(Quantity::of_integer).or_else(|| quantity(value))
}

pub(super) fn add(args: &[Value]) -> Option<Value> {
    Some(Opaque::Quantity(quantity(&args[0])?.checked_add(term(&args[1])?)?).into())
}

pub(super) fn subtract(args: &[Value]) -> Option<Value> {
    let term = term(&args[1])?;
    Some(Opaque::Quantity(quantity(&args[0])?.checked_add(Quantity { amount: -term.amount, ..term })?).into())
}
