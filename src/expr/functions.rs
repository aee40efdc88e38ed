//! The operators and functions that compute a value from values.
//!
//! A failure names types and never values, which may be a Secret's.

use std::cmp::Ordering;

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use regex::{Regex, RegexBuilder};

use super::types::Type;
use crate::{model::selector::is_label_value, value::Value};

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

    pub(super) fn yields(self, first: Type) -> Type {
        match self {
            Self::Add => first,
            Self::Subtract | Self::Multiply | Self::Divide | Self::Remainder | Self::Negate | Self::Size => {
                Type::Number
            }
            Self::LowerAscii | Self::Trim | Self::Replace | Self::LabelValue => Type::Text,
            Self::Split | Self::Flatten => Type::List,
            _ => Type::Bool,
        }
    }

    pub fn apply(self, args: &[Value]) -> Result<Value, String> {
        self.compute(args).ok_or_else(|| {
            let name = self.spelling().0;
            match args {
                [Value::Int(_) | Value::Absent, Value::Int(_) | Value::Absent]
                    if self.yields(Type::Number) == Type::Number =>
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
            _ => return None,
        })
    }

    fn arithmetic(self, a: &Value, b: &Value) -> Option<Value> {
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
