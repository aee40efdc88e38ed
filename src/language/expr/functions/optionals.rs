//! Functions of optionals. An optional is held as its value, or as absent if it has none.
//!
//! Which expressions are optionals is known when they are loaded, so no value needs to say so.

use super::operands::list;
use crate::model::value::Value;

pub(super) fn has_value(optional: &Value) -> bool {
    !matches!(optional, Value::Absent)
}

pub(super) fn of_non_zero(args: &[Value]) -> Option<Value> {
    Some(if args[0].is_zero() { Value::Absent } else { args[0].clone() })
}

pub(super) fn last(args: &[Value]) -> Option<Value> {
    Some(list(&args[0])?.last().cloned().unwrap_or_default())
}

/// A list or a map, less the optionals in it that have no value.
pub(super) fn unwrap(args: &[Value]) -> Option<Value> {
    Some(match &args[0] {
        Value::Map(map) => Value::map(map.entries().iter().filter(|(_, value)| has_value(value)).cloned()),
        items => Value::list(list(items)?.iter().filter(|item| has_value(item)).cloned()),
    })
}

pub(super) fn equal(args: &[Value]) -> bool {
    has_value(&args[0]) == has_value(&args[1]) && args[0] == args[1]
}
