//! Comparisons, arithmetic, `in` and `size`.

use std::cmp::Ordering;

use jiff::SignedDuration;

use super::operands::{count, double, integer, list, or_zero, text};
use crate::model::value::{Value, opaque::Opaque, time::Timestamp};

/// `==`: a missing field equals `null` and every zero value, but `null` itself is no zero value.
pub(crate) fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Absent, other) | (other, Value::Absent) => other.is_zero(),
        _ => a == b,
    }
}

/// The outer `None` is for types that have no order, the inner one for NaN.
#[expect(clippy::option_option)]
pub(super) fn order(a: &Value, b: &Value) -> Option<Option<Ordering>> {
    Some(Some(match (a, b) {
        (Value::Absent | Value::Null, _) | (_, Value::Absent | Value::Null) => {
            return order(&or_zero(a, b), &or_zero(b, a));
        }
        (Value::Int(_) | Value::Float(_), Value::Int(_) | Value::Float(_)) => return Some(a.compare_numbers(b)),
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        (Value::Bool(a), Value::Bool(b)) => a.cmp(b),
        (Value::Timestamp(a), Value::Timestamp(b)) => a.cmp(b),
        (Value::Duration(a), Value::Duration(b)) => a.cmp(b),
        _ => match (a.opaque()?, b.opaque()?) {
            (Opaque::Quantity(a), Opaque::Quantity(b)) => a.amount.cmp(&b.amount),
            (Opaque::Semver(a), Opaque::Semver(b)) => a.cmp(b),
            _ => return None,
        },
    }))
}

pub(super) fn ordered(args: &[Value], holds: impl Fn(Ordering) -> bool) -> Option<Value> {
    Some(Value::Bool(order(&args[0], &args[1])?.is_some_and(holds)))
}

pub(super) fn compare_to(args: &[Value]) -> Option<Value> {
    Some(Value::Int(order(&args[0], &args[1])?? as i64))
}

pub(super) fn is_in(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(match &args[1] {
        Value::Map(map) => text(&args[0]).is_some_and(|key| map.get(key).is_some()),
        items => list(items)?.contains(&args[0]),
    }))
}

pub(super) fn size(args: &[Value]) -> Option<Value> {
    count(match &args[0] {
        Value::Text(text) => text.chars().count(),
        Value::Map(map) => map.entries().len(),
        items => list(items)?.len(),
    })
}

fn arithmetic(a: &Value, b: &Value, whole: fn(i64, i64) -> Option<i64>, real: fn(f64, f64) -> f64) -> Option<Value> {
    match (integer(a), integer(b)) {
        (Some(a), Some(b)) => whole(a, b).map(Value::Int),
        _ => Some(Value::Float(real(double(a)?, double(b)?))),
    }
}

fn shifted(instant: Timestamp, by: SignedDuration) -> Option<Value> {
    Timestamp::after_epoch(instant.since_epoch() + by).map(Value::Timestamp)
}

fn is_time_and_absent(a: &Value, b: &Value) -> bool {
    matches!(
        (a, b),
        (Value::Absent, Value::Timestamp(_) | Value::Duration(_))
            | (Value::Timestamp(_) | Value::Duration(_), Value::Absent)
    )
}

pub(super) fn add(a: &Value, b: &Value) -> Option<Value> {
    match (a, b) {
        // Nothing says which zero is meant, and absent acts as any of them.
        _ if a.is_absent() && b.is_absent() || is_time_and_absent(a, b) => Some(Value::Absent),
        (Value::Text(_), _) | (_, Value::Text(_)) => Some(Value::text([text(a)?, text(b)?].concat())),
        (Value::List(_), _) | (_, Value::List(_)) => Some(Value::list(list(a)?.iter().chain(list(b)?).cloned())),
        (Value::Timestamp(instant), Value::Duration(nanos)) | (Value::Duration(nanos), Value::Timestamp(instant)) => {
            shifted(*instant, SignedDuration::from_nanos(*nanos))
        }
        (Value::Duration(a), Value::Duration(b)) => a.checked_add(*b).map(Value::Duration),
        _ => arithmetic(a, b, i64::checked_add, |a, b| a + b),
    }
}

pub(super) fn subtract(a: &Value, b: &Value) -> Option<Value> {
    match (a, b) {
        _ if is_time_and_absent(a, b) => Some(Value::Absent),
        (Value::Timestamp(instant), Value::Duration(nanos)) => shifted(*instant, -SignedDuration::from_nanos(*nanos)),
        (Value::Timestamp(a), Value::Timestamp(b)) => {
            (a.since_epoch() - b.since_epoch()).as_nanos().try_into().ok().map(Value::Duration)
        }
        (Value::Duration(a), Value::Duration(b)) => a.checked_sub(*b).map(Value::Duration),
        _ => arithmetic(a, b, i64::checked_sub, |a, b| a - b),
    }
}

pub(super) fn multiply(args: &[Value]) -> Option<Value> {
    arithmetic(&args[0], &args[1], i64::checked_mul, |a, b| a * b)
}

pub(super) fn divide(args: &[Value]) -> Option<Value> {
    arithmetic(&args[0], &args[1], i64::checked_div, |a, b| a / b)
}

pub(super) fn remainder(args: &[Value]) -> Option<Value> {
    integer(&args[0])?.checked_rem(integer(&args[1])?).map(Value::Int)
}

pub(super) fn negate(args: &[Value]) -> Option<Value> {
    match &args[0] {
        Value::Float(number) => Some(Value::Float(-number)),
        Value::Duration(nanos) => nanos.checked_neg().map(Value::Duration),
        number => integer(number)?.checked_neg().map(Value::Int),
    }
}
