//! Conversions between the plain types, and types as values.

use super::operands;
use crate::model::value::{Value, opaque::Opaque, time::duration_text};

/// The types that an expression can name.
const TYPE_NAMES: [&str; 11] = [
    "bool",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "google.protobuf.Duration",
    "google.protobuf.Timestamp",
];

pub(in crate::language::expr) fn type_named(name: &str) -> Option<Value> {
    TYPE_NAMES.into_iter().find(|known| *known == name).map(|name| Opaque::Type(name).into())
}

pub(super) fn type_of(args: &[Value]) -> Option<Value> {
    let name = match &args[0] {
        Value::Absent | Value::Null => "null_type",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int",
        Value::Float(_) => "double",
        Value::Text(_) => "string",
        Value::List(_) => "list",
        Value::Map(_) => "map",
        Value::Timestamp(_) => "google.protobuf.Timestamp",
        Value::Duration(_) => "google.protobuf.Duration",
        other => match other.opaque()? {
            Opaque::Quantity(_) => "kubernetes.Quantity",
            Opaque::Semver(_) => "kubernetes.Semver",
            Opaque::Type(_) => "type",
        },
    };
    Some(Opaque::Type(name).into())
}

pub(super) fn identity(args: &[Value]) -> Option<Value> {
    args.first().cloned()
}

pub(super) fn string(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Absent | Value::Text(_) => value.clone(),
        Value::Bool(truth) => Value::text(truth.to_string()),
        Value::Int(number) => Value::text(number.to_string()),
        Value::Float(number) => Value::text(double_text(*number)),
        Value::Timestamp(instant) => Value::text(instant.to_string()),
        Value::Duration(nanos) => Value::text(duration_text(*nanos)),
        _ => return None,
    })
}

/// As Go's `%g` writes it: `0.5`, `1e+06` or `-Inf`.
fn double_text(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..6).contains(&exponent) => format!("{digits}e{exponent:+03}"),
        None if number.is_infinite() => format!("{}Inf", if number > 0.0 { '+' } else { '-' }),
        _ => number.to_string(),
    }
}

pub(super) fn int(args: &[Value]) -> Option<Value> {
    Some(Value::Int(match &args[0] {
        Value::Absent => 0,
        Value::Int(number) => *number,
        #[expect(clippy::cast_possible_truncation, reason = "CEL cuts the fraction off")]
        Value::Float(number) if number.abs() < 2_f64.powi(63) => *number as i64,
        Value::Text(text) => text.parse().ok()?,
        Value::Timestamp(instant) => instant.unix_seconds(),
        _ => return None,
    }))
}

pub(super) fn double(args: &[Value]) -> Option<Value> {
    Some(Value::Float(match &args[0] {
        // Digits that are too large are no way to write infinity.
        Value::Text(text) => text
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite() || !text.contains(|c: char| c.is_ascii_digit()))?,
        number => operands::double(number)?,
    }))
}

pub(super) fn bool(args: &[Value]) -> Option<Value> {
    Some(Value::Bool(match (&args[0], args[0].as_str()) {
        (Value::Bool(truth), _) => *truth,
        (_, "true" | "True" | "TRUE" | "t" | "T" | "1") => true,
        (Value::Absent, _) | (_, "false" | "False" | "FALSE" | "f" | "F" | "0") => false,
        _ => return None,
    }))
}
