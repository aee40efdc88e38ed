//! The types that are known when an expression is loaded.

use crate::model::value::{Value, opaque::Opaque};

/// What is known of a value before there is an object. Any of them may also be absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Type {
    Any,
    Bool,
    Number,
    Text,
    List,
    Map,
    Timestamp,
    Duration,
    Quantity,
    Semver,
    /// What `type` gives.
    #[expect(clippy::enum_variant_names)]
    Type,
}

impl Type {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Bool(_) => Self::Bool,
            Value::Int(_) | Value::Float(_) => Self::Number,
            Value::Text(_) => Self::Text,
            Value::List(_) => Self::List,
            Value::Map(_) => Self::Map,
            Value::Timestamp(_) => Self::Timestamp,
            Value::Duration(_) => Self::Duration,
            Value::Opaque(opaque) => match **opaque {
                Opaque::Quantity(_) => Self::Quantity,
                Opaque::Semver(_) => Self::Semver,
                Opaque::Type(_) => Self::Type,
            },
            Value::Absent | Value::Null | Value::Digest(_) => Self::Any,
        }
    }

    pub fn may_be(self, other: Self) -> bool {
        self == other || self == Self::Any || other == Self::Any
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Timestamp | Self::Duration)
    }

    /// The function that makes one, if JSON has no such type.
    pub fn maker(self) -> Option<&'static str> {
        Some(match self {
            Self::Timestamp => "timestamp",
            Self::Duration => "duration",
            Self::Quantity => "quantity",
            Self::Semver => "semver",
            Self::Type => "type",
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::Bool => "a boolean",
            Self::Number => "a number",
            Self::Text => "a string",
            Self::List => "a list",
            Self::Map => "a map",
            Self::Timestamp => "a timestamp",
            Self::Duration => "a duration",
            Self::Quantity => "a quantity",
            Self::Semver => "a version",
            Self::Type => "a type",
        }
    }
}
