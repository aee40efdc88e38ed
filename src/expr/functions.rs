//! The operators and functions that compute a value from values.
//!
//! A failure names types and never values, which may be a Secret's.

use std::cmp::Ordering;

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use jiff::SignedDuration;
use regex::{Regex, RegexBuilder};

use super::types::Type;
use crate::{
    model::selector::is_label_value,
    value::{
        Value,
        time::{Timestamp, duration_text, parse_duration},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Negate,
    Size,
    StartsWith,
    EndsWith,
    Contains,
    LowerAscii,
    Split,
    Trim,
    Replace,
    Flatten,
    LabelValue,
    String,
    Int,
    Timestamp,
    Duration,
    /// The evaluator answers this one, from its clock.
    Passed,
}

/// How a function is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    /// An operator, with its precedence.
    Operator(u8),
    Method,
    Global,
    MethodOrGlobal,
}

/// A function's name, its spelling, and its arguments counting the receiver.
pub(super) const FUNCTIONS: &[(Function, &str, Spelling, usize)] = &[
    (Function::Equal, "==", Spelling::Operator(3), 2),
    (Function::NotEqual, "!=", Spelling::Operator(3), 2),
    (Function::Less, "<", Spelling::Operator(3), 2),
    (Function::LessOrEqual, "<=", Spelling::Operator(3), 2),
    (Function::Greater, ">", Spelling::Operator(3), 2),
    (Function::GreaterOrEqual, ">=", Spelling::Operator(3), 2),
    (Function::In, "in", Spelling::Operator(3), 2),
    (Function::Add, "+", Spelling::Operator(4), 2),
    (Function::Subtract, "-", Spelling::Operator(4), 2),
    (Function::Multiply, "*", Spelling::Operator(5), 2),
    (Function::Divide, "/", Spelling::Operator(5), 2),
    (Function::Remainder, "%", Spelling::Operator(5), 2),
    (Function::Negate, "-", Spelling::Operator(6), 1),
    (Function::Size, "size", Spelling::MethodOrGlobal, 1),
    (Function::StartsWith, "startsWith", Spelling::Method, 2),
    (Function::EndsWith, "endsWith", Spelling::Method, 2),
    (Function::Contains, "contains", Spelling::Method, 2),
    (Function::LowerAscii, "lowerAscii", Spelling::Method, 1),
    (Function::Split, "split", Spelling::Method, 2),
    (Function::Trim, "trim", Spelling::Method, 1),
    (Function::Replace, "replace", Spelling::Method, 3),
    (Function::Flatten, "flatten", Spelling::Method, 1),
    (Function::LabelValue, "labelValue", Spelling::Global, 1),
    (Function::String, "string", Spelling::Global, 1),
    (Function::Int, "int", Spelling::Global, 1),
    (Function::Timestamp, "timestamp", Spelling::Global, 1),
    (Function::Duration, "duration", Spelling::Global, 1),
    (Function::Passed, "passed", Spelling::Global, 1),
];

impl Function {
    pub(super) fn spelling(self) -> (&'static str, Spelling) {
        let row = FUNCTIONS.iter().find(|(function, ..)| *function == self);
        row.map_or(("", Spelling::Global), |(_, name, spelling, _)| (name, *spelling))
    }

    pub fn is_comparison(self) -> bool {
        matches!(
            self,
            Self::Equal | Self::NotEqual | Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual
        )
    }

    /// Its type, from those of its first two arguments.
    pub fn yields(self, first: Type, second: Type) -> Type {
        match self {
            Self::Add | Self::Subtract if first.is_time() || second.is_time() => match (self, first, second) {
                (Self::Add, Type::Timestamp, _) | (Self::Add, _, Type::Timestamp) => Type::Timestamp,
                (Self::Subtract, Type::Timestamp, Type::Duration) => Type::Timestamp,
                (Self::Subtract, Type::Duration, _) | (Self::Subtract, _, Type::Timestamp) => Type::Duration,
                (_, Type::Duration, Type::Duration) => Type::Duration,
                _ => Type::Any,
            },
            Self::Negate if first == Type::Duration => first,
            Self::Add => first,
            Self::Subtract
            | Self::Multiply
            | Self::Divide
            | Self::Remainder
            | Self::Negate
            | Self::Size
            | Self::Int => Type::Number,
            Self::LowerAscii | Self::Trim | Self::Replace | Self::LabelValue | Self::String => Type::Text,
            Self::Timestamp => Type::Timestamp,
            Self::Duration => Type::Duration,
            Self::Split | Self::Flatten => Type::List,
            _ => Type::Bool,
        }
    }

    pub fn apply(self, args: &[Value]) -> Result<Value, String> {
        self.compute(args).ok_or_else(|| {
            let name = self.spelling().0;
            match (self, args) {
                (Self::Timestamp, [Value::Text(_)]) => {
                    "`timestamp` takes a time such as 2030-01-31T12:00:00Z".to_owned()
                }
                (Self::Duration, [Value::Text(_)]) => {
                    "`duration` takes a length such as 90s or 1h30m, in h, m, s, ms, us or ns, of at most 292 years"
                        .to_owned()
                }
                (Self::Int, [Value::Text(_) | Value::Float(_)]) => "`int` takes a whole number of 64 bits".to_owned(),
                (Self::Timestamp, [Value::Int(_)])
                | (Self::Add | Self::Subtract, [Value::Timestamp(_) | Value::Duration(_), Value::Duration(_)])
                | (Self::Add, [Value::Duration(_), Value::Timestamp(_)])
                | (Self::Subtract, [Value::Timestamp(_), Value::Timestamp(_)]) => {
                    format!("`{name}` gives a time that is out of range")
                }
                (_, [Value::Int(_) | Value::Absent, Value::Int(_) | Value::Absent])
                    if self.yields(Type::Number, Type::Number) == Type::Number =>
                {
                    format!("`{name}` overflows or divides by zero")
                }
                _ => format!(
                    "`{name}` does not take {}",
                    args.iter().map(Value::type_name).collect::<Vec<_>>().join(" and ")
                ),
            }
        })
    }

    fn compute(self, args: &[Value]) -> Option<Value> {
        Some(match (self, args) {
            (Self::Equal, [a, b]) => Value::Bool(equal(a, b)),
            (Self::NotEqual, [a, b]) => Value::Bool(!equal(a, b)),
            (Self::Less, [a, b]) => Value::Bool(order(a, b)?.is_some_and(Ordering::is_lt)),
            (Self::LessOrEqual, [a, b]) => Value::Bool(order(a, b)?.is_some_and(Ordering::is_le)),
            (Self::Greater, [a, b]) => Value::Bool(order(a, b)?.is_some_and(Ordering::is_gt)),
            (Self::GreaterOrEqual, [a, b]) => Value::Bool(order(a, b)?.is_some_and(Ordering::is_ge)),
            (Self::In, [key, Value::Map(map)]) => Value::Bool(text(key).is_some_and(|key| map.get(key).is_some())),
            (Self::In, [item, items]) => Value::Bool(list(items)?.contains(item)),
            (Self::Add | Self::Subtract | Self::Multiply | Self::Divide | Self::Remainder, [a, b]) => {
                self.arithmetic(a, b)?
            }
            (Self::Negate, [Value::Float(number)]) => Value::Float(-number),
            (Self::Negate, [Value::Duration(nanos)]) => Value::Duration(nanos.checked_neg()?),
            (Self::Negate, [number]) => Self::Subtract.arithmetic(&Value::Int(0), number)?,
            (Self::Size, [Value::Text(text)]) => Value::Int(text.chars().count().try_into().ok()?),
            (Self::Size, [Value::Map(map)]) => Value::Int(map.entries().len().try_into().ok()?),
            (Self::Size, [items]) => Value::Int(list(items)?.len().try_into().ok()?),
            (Self::StartsWith, [a, b]) => Value::Bool(text(a)?.starts_with(text(b)?)),
            (Self::EndsWith, [a, b]) => Value::Bool(text(a)?.ends_with(text(b)?)),
            (Self::Contains, [a, b]) => Value::Bool(text(a)?.contains(text(b)?)),
            (Self::LowerAscii, [a]) => Value::text(text(a)?.to_ascii_lowercase()),
            (Self::Trim, [a]) => Value::text(text(a)?.trim()),
            (Self::Split, [a, separator]) => match text(separator)? {
                "" => Value::list(text(a)?.chars().map(|c| Value::text(c.to_string()))),
                separator => Value::list(text(a)?.split(separator).map(Value::text)),
            },
            (Self::Replace, [a, from, to]) => Value::text(text(a)?.replace(text(from)?, text(to)?)),
            (Self::Flatten, [items]) => Value::list(list(items)?.iter().flat_map(|item| {
                list(item)
                    .filter(|_| !matches!(item, Value::Null))
                    .unwrap_or(std::slice::from_ref(item))
                    .iter()
                    .cloned()
            })),
            (Self::LabelValue, [Value::Absent]) => Value::Absent,
            (Self::LabelValue, [a]) => Value::text(label_value(text(a)?)),
            (Self::String | Self::Int | Self::Timestamp | Self::Duration, [a]) => self.convert(a)?,
            _ => return None,
        })
    }

    fn convert(self, value: &Value) -> Option<Value> {
        let is_unset = value.is_absent() || matches!(value, Value::Text(text) if text.is_empty());
        Some(match (self, value) {
            (Self::String, Value::Absent | Value::Text(_))
            | (Self::Int, Value::Int(_))
            | (Self::Timestamp, Value::Timestamp(_))
            | (Self::Duration, Value::Duration(_)) => value.clone(),
            (Self::String, Value::Bool(truth)) => Value::text(truth.to_string()),
            (Self::String, Value::Int(number)) => Value::text(number.to_string()),
            (Self::String, Value::Float(number)) => Value::text(number.to_string()),
            (Self::String, Value::Timestamp(instant)) => Value::text(instant.to_string()),
            (Self::String, Value::Duration(nanos)) => Value::text(duration_text(*nanos)),
            (Self::Int, Value::Absent) => Value::Int(0),
            #[expect(clippy::cast_possible_truncation, reason = "CEL cuts the fraction off")]
            (Self::Int, Value::Float(number)) if number.abs() < 2_f64.powi(63) => Value::Int(*number as i64),
            (Self::Int, Value::Text(text)) => Value::Int(text.parse().ok()?),
            (Self::Int, Value::Timestamp(instant)) => Value::Int(instant.unix_seconds()),
            (Self::Timestamp, _) if is_unset => Value::Absent,
            (Self::Timestamp, Value::Text(text)) => Value::Timestamp(Timestamp::parse(text)?),
            (Self::Timestamp, Value::Int(seconds)) => {
                Value::Timestamp(Timestamp::after_epoch(SignedDuration::from_secs(*seconds))?)
            }
            // A delay that is left out is none. Were it absent, the time that it is added to would never pass.
            (Self::Duration, _) if is_unset => Value::Duration(0),
            (Self::Duration, Value::Text(text)) => Value::Duration(parse_duration(text)?),
            _ => return None,
        })
    }

    fn time_arithmetic(self, a: &Value, b: &Value) -> Option<Value> {
        let shifted =
            |instant: &Timestamp, by| Timestamp::after_epoch(instant.since_epoch() + by).map(Value::Timestamp);
        match (self, a, b) {
            (Self::Add | Self::Subtract, Value::Absent, _) | (Self::Add | Self::Subtract, _, Value::Absent) => {
                Some(Value::Absent)
            }
            (Self::Add, Value::Timestamp(instant), Value::Duration(nanos))
            | (Self::Add, Value::Duration(nanos), Value::Timestamp(instant)) => {
                shifted(instant, SignedDuration::from_nanos(*nanos))
            }
            (Self::Subtract, Value::Timestamp(instant), Value::Duration(nanos)) => {
                shifted(instant, -SignedDuration::from_nanos(*nanos))
            }
            (Self::Subtract, Value::Timestamp(a), Value::Timestamp(b)) => {
                (a.since_epoch() - b.since_epoch()).as_nanos().try_into().ok().map(Value::Duration)
            }
            (Self::Add, Value::Duration(a), Value::Duration(b)) => a.checked_add(*b).map(Value::Duration),
            (Self::Subtract, Value::Duration(a), Value::Duration(b)) => a.checked_sub(*b).map(Value::Duration),
            _ => None,
        }
    }

    fn arithmetic(self, a: &Value, b: &Value) -> Option<Value> {
        if Type::of(a).is_time() || Type::of(b).is_time() {
            return self.time_arithmetic(a, b);
        }
        Some(match (self, &or_zero(a, b), &or_zero(b, a)) {
            // Nothing says which zero is meant, and absent acts as any of them.
            (Self::Add, _, _) if a.is_absent() && b.is_absent() => Value::Absent,
            (Self::Add, Value::Text(a), Value::Text(b)) => Value::text([a.as_str(), b].concat()),
            (Self::Add, Value::List(a), Value::List(b)) => Value::list(a.iter().chain(b.iter()).cloned()),
            (Self::Add, Value::Int(a), Value::Int(b)) => Value::Int(a.checked_add(*b)?),
            (Self::Subtract, Value::Int(a), Value::Int(b)) => Value::Int(a.checked_sub(*b)?),
            (Self::Multiply, Value::Int(a), Value::Int(b)) => Value::Int(a.checked_mul(*b)?),
            (Self::Divide, Value::Int(a), Value::Int(b)) => Value::Int(a.checked_div(*b)?),
            (Self::Remainder, Value::Int(a), Value::Int(b)) => Value::Int(a.checked_rem(*b)?),
            (Self::Add, a, b) => Value::Float(double(a)? + double(b)?),
            (Self::Subtract, a, b) => Value::Float(double(a)? - double(b)?),
            (Self::Multiply, a, b) => Value::Float(double(a)? * double(b)?),
            (Self::Divide, a, b) => Value::Float(double(a)? / double(b)?),
            _ => return None,
        })
    }
}

/// `==`: a missing field equals `null` and every zero value, but `null` itself is no zero value.
pub(crate) fn equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Absent, other) | (other, Value::Absent) => other.is_zero(),
        _ => a == b,
    }
}

/// The outer `None` is for types that have no order, the inner one for NaN.
#[expect(clippy::option_option)]
fn order(a: &Value, b: &Value) -> Option<Option<Ordering>> {
    match (&or_zero(a, b), &or_zero(b, a)) {
        (Value::Text(a), Value::Text(b)) => Some(Some(a.cmp(b))),
        (Value::Bool(a), Value::Bool(b)) => Some(Some(a.cmp(b))),
        (Value::Timestamp(a), Value::Timestamp(b)) => Some(Some(a.cmp(b))),
        (Value::Duration(a), Value::Duration(b)) => Some(Some(a.cmp(b))),
        (a, b) => double(a).and(double(b)).map(|_| a.compare_numbers(b)),
    }
}

/// `value`, or if it is absent the zero of the type of `like`.
fn or_zero(value: &Value, like: &Value) -> Value {
    match like {
        _ if !value.is_absent() => value.clone(),
        Value::Bool(_) => Value::Bool(false),
        Value::Text(_) => Value::text(""),
        Value::List(_) => Value::list([]),
        Value::Timestamp(_) => Value::Timestamp(Timestamp::ZERO),
        Value::Duration(_) => Value::Duration(0),
        _ => Value::Int(0),
    }
}

/// JSON writes 2.0 as 2, so an integer must do wherever a double does.
#[expect(clippy::cast_precision_loss)]
fn double(value: &Value) -> Option<f64> {
    match value {
        Value::Int(number) => Some(*number as f64),
        Value::Float(number) => Some(*number),
        _ => None,
    }
}

pub(super) fn text(value: &Value) -> Option<&str> {
    (value.is_absent() || matches!(value, Value::Text(_))).then(|| value.as_str())
}

pub(super) fn list(value: &Value) -> Option<&[Value]> {
    (value.is_absent() || matches!(value, Value::List(_))).then(|| value.items())
}

/// A name as Cluster API writes it in a label: itself if it fits, and otherwise its 32-bit FNV-1a hash.
fn label_value(name: &str) -> String {
    if is_label_value(name) {
        return name.to_owned();
    }
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("hash_{}_z", BASE64_URL_SAFE_NO_PAD.encode(hash.to_be_bytes()))
}

pub(super) fn compile_regex(pattern: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).size_limit(1 << 20).build()
}

/// `regex.replace`, in whose replacement `\1` is a group and `$` is nothing special.
pub(super) fn regex_replace(regex: &Regex, text: &str, replacement: &str) -> Result<Value, String> {
    let mut template = String::new();
    let mut chars = replacement.chars();
    while let Some(c) = chars.next() {
        match c {
            '$' => template.push_str("$$"),
            '\\' => match chars.next() {
                Some('\\') => template.push('\\'),
                Some(digit) if digit.to_digit(10).is_some_and(|group| (group as usize) < regex.captures_len()) => {
                    template.extend(['$', '{', digit, '}']);
                }
                _ => {
                    return Err(
                        "a `\\` in the replacement must come before a group's number or another `\\`".to_owned()
                    );
                }
            },
            c => template.push(c),
        }
    }
    Ok(Value::text(regex.replace_all(text, template)))
}
