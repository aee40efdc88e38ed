//! Objects as the engine holds them: only the fields that rules read.

mod brackets;
pub(crate) mod cursor;
pub(crate) mod decode;
pub(crate) mod opaque;
pub(crate) mod packed;
pub(crate) mod projection;
pub(crate) mod quantity;
pub(crate) mod reference;
pub(crate) mod time;

use std::{
    cmp::Ordering,
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::{Arc, LazyLock},
};

use serde::{Serialize, Serializer};
use smol_str::SmolStr;

use self::{
    opaque::Opaque,
    projection::Segment,
    time::{Timestamp, duration_text},
};

/// A JSON value that is cheap to clone. `==` is strict: absent differs from every zero value.
#[derive(Clone, Debug, Default)]
pub(crate) enum Value {
    /// A missing field, or JSON's `null`.
    #[default]
    Absent,
    /// The literal `null`, which unlike a missing field never stands for a zero value.
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(SmolStr),
    List(Arc<[Value]>),
    Map(Map),
    /// In place of a value that rules only compare with its other states.
    Digest(u64),
    /// Only an expression makes this or a duration: in an object, both are text.
    Timestamp(Timestamp),
    /// In nanoseconds, as in Go.
    Duration(i64),
    /// A quantity, a version or a type.
    Opaque(Arc<Opaque>),
}

// Objects are made of these, so a new variant must not widen them all.
const _: () = assert!(size_of::<Value>() == size_of::<SmolStr>());

/// A keyed hash. The key is new in every process, so nobody can aim for a collision or guess a Secret from it.
pub(crate) fn digest(value: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(value)
}

impl Value {
    pub fn text(text: impl Into<SmolStr>) -> Self {
        Self::Text(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }

    pub fn map<K: Into<SmolStr>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent | Self::Null)
    }

    /// Whether this is what an absent value stands for.
    pub fn is_zero(&self) -> bool {
        match self {
            Self::Absent | Self::Null | Self::Bool(false) | Self::Int(0) | Self::Duration(0) => true,
            Self::Timestamp(instant) => *instant == Timestamp::ZERO,
            Self::Float(number) => *number == 0.0,
            Self::Text(text) => text.is_empty(),
            Self::List(items) => items.is_empty(),
            Self::Map(map) => map.entries().is_empty(),
            Self::Opaque(opaque) => opaque.is_zero(),
            Self::Bool(true) | Self::Int(_) | Self::Digest(_) | Self::Duration(_) => false,
        }
    }

    /// The field `key`, which is absent from anything but a map.
    pub fn field(&self, key: &str) -> &Self {
        static ABSENT: Value = Value::Absent;
        match self {
            Self::Map(map) => map.get(key).unwrap_or(&ABSENT),
            _ => &ABSENT,
        }
    }

    pub fn at<K: AsRef<str>>(&self, path: impl IntoIterator<Item = K>) -> &Self {
        path.into_iter().fold(self, |value, key| value.field(key.as_ref()))
    }

    /// The text, or `""` for anything else.
    pub fn as_str(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    /// The elements, or none for anything but a list.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// The entries, or none for anything but a map.
    pub fn entries(&self) -> &[(SmolStr, Self)] {
        if let Self::Map(map) = self { map.entries() } else { &[] }
    }

    pub fn opaque(&self) -> Option<&Opaque> {
        if let Self::Opaque(opaque) = self { Some(opaque) } else { None }
    }

    /// The type for a message, which must not show the value itself.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Absent | Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Int(_) => "an integer",
            Self::Float(_) => "a double",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Digest(_) => "a digest",
            Self::Timestamp(_) => "a timestamp",
            Self::Duration(_) => "a duration",
            Self::Opaque(opaque) => opaque.type_name(),
        }
    }

    /// The order of two numbers, whichever of them are integers.
    #[expect(clippy::cast_precision_loss, reason = "CEL compares an integer with a double as doubles")]
    pub fn compare_numbers(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(b)),
            (Self::Int(a), Self::Float(b)) => (*a as f64).partial_cmp(b),
            (Self::Float(a), Self::Int(b)) => a.partial_cmp(&(*b as f64)),
            (Self::Float(a), Self::Float(b)) => a.partial_cmp(b),
            _ => None,
        }
    }

    /// Whether the two differ anywhere but at the `ignored` paths.
    pub fn differs_except(&self, other: &Self, ignored: &[&[Segment]]) -> bool {
        let has_fields = |value: &Self| matches!(value, Self::Map(_) | Self::Absent);
        match (self, other) {
            _ if ignored.is_empty() => self != other,
            _ if ignored.iter().any(|path| path.is_empty()) => false,
            (Self::List(a), Self::List(b)) => {
                let below = Segment::Elements.rests(ignored);
                a.len() != b.len() || a.iter().zip(b.iter()).any(|(a, b)| a.differs_except(b, &below))
            }
            _ if !has_fields(self) || !has_fields(other) => self != other,
            // A map that holds only ignored fields counts as missing: the first annotation also creates `annotations`.
            _ => {
                let only_in_other = other.entries().iter().filter(|(key, _)| self.field(key).is_absent());
                self.entries().iter().chain(only_in_other).any(|(key, _)| {
                    self.field(key).differs_except(other.field(key), &Segment::Field(key.clone()).rests(ignored))
                })
            }
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::to_value(self).unwrap_or_default()
    }
}

impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Absent | Self::Null, Self::Absent | Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Text(a), Self::Text(b)) => a == b,
            (Self::List(a), Self::List(b)) => a[..] == b[..],
            (Self::Map(a), Self::Map(b)) => a.entries() == b.entries(),
            (Self::Digest(a), Self::Digest(b)) => a == b,
            (Self::Timestamp(a), Self::Timestamp(b)) => a == b,
            (Self::Duration(a), Self::Duration(b)) => a == b,
            (Self::Opaque(a), Self::Opaque(b)) => a == b,
            _ => self.compare_numbers(other) == Some(Ordering::Equal),
        }
    }
}

// JSON has no NaN. One that an expression computes merely equals nothing, as in CEL.
impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Absent | Self::Null => 0u8.hash(state),
            Self::Bool(value) => (1u8, value).hash(state),
            Self::Int(number) => (2u8, number).hash(state),
            #[expect(
                clippy::cast_possible_truncation,
                reason = "a whole double must hash as the integer that it equals"
            )]
            Self::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => (2u8, *number as i64).hash(state),
            Self::Float(number) => (3u8, number.to_bits()).hash(state),
            Self::Text(text) => (4u8, text).hash(state),
            Self::List(items) => (5u8, items).hash(state),
            Self::Map(map) => (6u8, map.entries()).hash(state),
            Self::Digest(digest) => (7u8, digest).hash(state),
            Self::Timestamp(instant) => (8u8, instant).hash(state),
            Self::Duration(nanos) => (9u8, nanos).hash(state),
            Self::Opaque(opaque) => (10u8, opaque).hash(state),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Absent | Self::Null => serializer.serialize_none(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Int(number) => serializer.serialize_i64(*number),
            Self::Float(number) => serializer.serialize_f64(*number),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items.iter()),
            Self::Map(map) => serializer.collect_map(map.entries().iter().map(|(key, value)| (key, value))),
            Self::Digest(_) => serializer.serialize_str("<digest>"),
            Self::Timestamp(instant) => serializer.collect_str(instant),
            Self::Duration(nanos) => serializer.serialize_str(&duration_text(*nanos)),
            Self::Opaque(opaque) => serializer.collect_str(opaque),
        }
    }
}

impl From<Opaque> for Value {
    fn from(opaque: Opaque) -> Self {
        Self::Opaque(Arc::new(opaque))
    }
}

impl From<&serde_json::Value> for Value {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Absent,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => {
                number.as_i64().map_or_else(|| Self::Float(number.as_f64().unwrap_or_default()), Self::Int)
            }
            Json::String(text) => Self::text(text),
            Json::Array(items) => Self::list(items.iter().map(Self::from)),
            Json::Object(fields) => {
                Self::map(fields.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, value.into())))
            }
        }
    }
}

/// Entries in the order of their keys.
#[derive(Clone, Debug)]
pub(crate) struct Map(Arc<[(SmolStr, Value)]>);

impl Map {
    pub fn entries(&self) -> &[(SmolStr, Value)] {
        &self.0
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        // Projected maps are tiny, and most unequal keys differ in length.
        if self.0.len() <= 8 {
            return self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value);
        }
        self.0.binary_search_by(|(name, _)| name.as_str().cmp(key)).ok().map(|index| &self.0[index].1)
    }
}

impl FromIterator<(SmolStr, Value)> for Map {
    /// Of entries with the same key the last one stays, as in Go's decoder.
    fn from_iter<I: IntoIterator<Item = (SmolStr, Value)>>(entries: I) -> Self {
        let entries: Arc<[_]> = entries.into_iter().collect();
        if entries.is_sorted_by(|a, b| a.0 < b.0) {
            return Self(entries);
        }
        let mut entries: Vec<_> = entries.iter().rev().cloned().collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self(entries.into())
    }
}
