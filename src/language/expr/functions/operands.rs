//! Values as the type that a function calls for. An absent one is that type's zero.

use crate::model::value::{
    Value,
    opaque::{FIRST_VERSION, Opaque},
    quantity::Quantity,
    time::Timestamp,
};

pub(super) fn text(value: &Value) -> Option<&str> {
    (value.is_absent() || matches!(value, Value::Text(_))).then(|| value.as_str())
}

pub(in crate::language::expr) fn list(value: &Value) -> Option<&[Value]> {
    (value.is_absent() || matches!(value, Value::List(_))).then(|| value.items())
}

pub(super) fn integer(value: &Value) -> Option<i64> {
    match value {
        Value::Int(number) => Some(*number),
        _ => value.is_absent().then_some(0),
    }
}

pub(super) fn position(value: &Value) -> Option<usize> {
    integer(value)?.try_into().ok()
}

/// JSON writes 2.0 as 2, so an integer must do wherever a double does.
#[expect(clippy::cast_precision_loss)]
pub(super) fn double(value: &Value) -> Option<f64> {
    match value {
        Value::Float(number) => Some(*number),
        _ => integer(value).map(|number| number as f64),
    }
}

/// Whether it is text that a conversion takes for a field that is left out.
pub(super) fn is_unset(value: &Value) -> bool {
    text(value) == Some("")
}

/// `value`, or if it is absent the zero of the type of `like`.
pub(super) fn or_zero(value: &Value, like: &Value) -> Value {
    match like {
        _ if !value.is_absent() => value.clone(),
        Value::Bool(_) => Value::Bool(false),
        Value::Text(_) => Value::text(""),
        Value::List(_) => Value::list([]),
        Value::Timestamp(_) => Value::Timestamp(Timestamp::ZERO),
        Value::Duration(_) => Value::Duration(0),
        _ => match like.opaque() {
            Some(Opaque::Quantity(_)) => Opaque::Quantity(Quantity::of_integer(0)).into(),
            Some(Opaque::Semver(_)) => Opaque::Semver(FIRST_VERSION).into(),
            _ => Value::Int(0),
        },
    }
}

pub(super) fn count(count: usize) -> Option<Value> {
    count.try_into().ok().map(Value::Int)
}
