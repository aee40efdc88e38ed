//! JSON text to projected objects. What no rule reads is skipped, and never built.

use jiter::Peek;
use smol_str::SmolStr;

use super::{
    Value,
    cursor::{Cursor, Read},
    digest,
    projection::{Keep, Projection},
};
use crate::model::change::Versioned;

/// Below this depth a value is kept as a digest, so that no object can overflow the stack.
const MAX_DEPTH: usize = 100;

/// The key under which a map keeps the digest of its unnamed fields. No real field has it.
const REST: SmolStr = SmolStr::new_inline("\0");

/// One state of an object: its identity, and the fields that rules read.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Object {
    pub namespace: SmolStr,
    pub name: SmolStr,
    /// A digest of the UID, which is only ever compared.
    pub uid: SmolStr,
    pub resource_version: SmolStr,
    pub body: Value,
}

impl Versioned for Object {
    fn uid(&self) -> &str {
        &self.uid
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

/// An object's `apiVersion` and `kind`. Items of a built-in list and metadata-only objects do not carry their real ones.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TypeMeta {
    pub api_version: SmolStr,
    pub kind: SmolStr,
}

impl TypeMeta {
    /// What the object at the cursor says of itself. The cursor stays where it is.
    pub fn peek(cursor: &mut Cursor<'_>) -> Read<Self> {
        let start = cursor.offset();
        let mut found = Self::default();
        let mut first = true;
        while found.api_version.is_empty() || found.kind.is_empty() {
            match cursor.key(std::mem::take(&mut first))? {
                Some("apiVersion") => found.api_version = optional_text(cursor)?,
                Some("kind") => found.kind = optional_text(cursor)?,
                Some(_) => drop(cursor.skip()?),
                None => break,
            }
        }
        cursor.seek(start);
        Ok(found)
    }
}

/// The string at the cursor, or `""` after skipping anything else.
pub(crate) fn optional_text(cursor: &mut Cursor<'_>) -> Read<SmolStr> {
    if cursor.peek()? == Peek::String {
        cursor.text().map(SmolStr::new)
    } else {
        cursor.skip().map(|_| SmolStr::default())
    }
}

/// Reads the object at the cursor, which is of the type `meta`.
pub(crate) fn decode_object(cursor: &mut Cursor<'_>, projection: &Projection, meta: &TypeMeta) -> Read<Object> {
    let mut decoder = Decoder {
        cursor,
        entries: Vec::with_capacity(16),
        object: Object::default(),
        meta,
        keeps_nulls: projection.keeps_nulls,
    };
    decoder.object.body = decoder.map(projection, Level::Root, 0)?;
    Ok(decoder.object)
}

/// Reads all of the value at the cursor.
pub(crate) fn decode_whole(cursor: &mut Cursor<'_>) -> Read<Value> {
    let meta = &TypeMeta::default();
    Decoder { cursor, entries: Vec::new(), object: Object::default(), meta, keeps_nulls: false }
        .value(&Projection::WHOLE, 0)
}

/// The two maps in which the decoder also looks for the object's identity.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    Root,
    Metadata,
    Other,
}

/// A field that needs more than its projection says.
#[derive(Clone, Copy)]
enum Special {
    TypeMeta,
    Metadata,
    Namespace,
    Name,
    Uid,
    ResourceVersion,
}

impl Special {
    fn of(level: Level, key: &str) -> Option<Self> {
        Some(match (level, key) {
            (Level::Root, "apiVersion" | "kind") => Self::TypeMeta,
            (Level::Root, "metadata") => Self::Metadata,
            (Level::Metadata, "namespace") => Self::Namespace,
            (Level::Metadata, "name") => Self::Name,
            (Level::Metadata, "uid") => Self::Uid,
            (Level::Metadata, "resourceVersion") => Self::ResourceVersion,
            _ => return None,
        })
    }
}

struct Decoder<'c, 'a> {
    cursor: &'c mut Cursor<'a>,
    /// The entries of all the maps that are open, innermost last.
    entries: Vec<(SmolStr, Value)>,
    object: Object,
    meta: &'c TypeMeta,
    keeps_nulls: bool,
}

impl Decoder<'_, '_> {
    fn value(&mut self, projection: &Projection, depth: usize) -> Read<Value> {
        if projection.keep == Keep::Digest && projection.is_leaf() {
            return self.value(&Projection::WHOLE, depth).map(digested);
        }
        Ok(match self.cursor.peek()? {
            Peek::Object | Peek::Array if depth >= MAX_DEPTH => Value::Digest(digest(self.cursor.skip()?)),
            Peek::Object => self.map(projection, Level::Other, depth)?,
            Peek::Array => self.list(projection.elements(), depth)?,
            Peek::String if projection.keep == Keep::Shape => self.cursor.skip().map(|_| Value::text(""))?,
            Peek::String if projection.keep == Keep::Digest => digested(Value::text(self.cursor.text()?)),
            Peek::String => Value::text(self.cursor.text()?),
            Peek::Null => self.cursor.skip().map(|_| if self.keeps_nulls { Value::Null } else { Value::Absent })?,
            peek @ (Peek::True | Peek::False) => self.cursor.skip().map(|_| Value::Bool(peek == Peek::True))?,
            _ => {
                let digits = std::str::from_utf8(self.cursor.number()?).unwrap_or_default();
                digits.parse().map_or_else(|_| Value::Float(digits.parse().unwrap_or_default()), Value::Int)
            }
        })
    }

    fn list(&mut self, each: &Projection, depth: usize) -> Read<Value> {
        if each.is_empty() {
            return self.cursor.skip().map(|_| Value::list([]));
        }
        let mut items = Vec::new();
        while self.cursor.element(items.is_empty())? {
            items.push(self.value(each, depth + 1)?);
        }
        Ok(Value::List(items.into()))
    }

    fn map(&mut self, projection: &Projection, level: Level, depth: usize) -> Read<Value> {
        let start = self.entries.len();
        let mut rest = None;
        let mut keep = |entries: &mut Vec<_>, key: SmolStr, named: bool, value: Value| {
            if matches!(value, Value::Absent) {
                return;
            }
            if !named && projection.keep == Keep::Digest && projection.others.is_none() {
                // A sum, since the order of fields means nothing.
                rest = Some(digest((key, value)).wrapping_add(rest.unwrap_or(0)));
            } else {
                entries.push((key, value));
            }
        };
        let lookup = |key: &str| match projection.fields.iter().find(|(name, _)| name == key) {
            Some((name, child)) => (Some(name), child),
            None => (None, projection.others()),
        };

        if level == Level::Root {
            for (key, text) in [("apiVersion", &self.meta.api_version), ("kind", &self.meta.kind)] {
                let (name, child) = lookup(key);
                if !child.is_empty() {
                    keep(&mut self.entries, SmolStr::new_static(key), name.is_some(), Value::Text(text.clone()));
                }
            }
        }
        let mut first = true;
        while let Some(key) = self.cursor.key(std::mem::take(&mut first))? {
            let (name, child) = lookup(key);
            let special = Special::of(level, key);
            let key = (!child.is_empty()).then(|| name.cloned().unwrap_or_else(|| key.into()));
            let value = match special {
                Some(special) => self.special(special, child, depth + 1)?,
                None if key.is_some() => self.value(child, depth + 1)?,
                None => self.cursor.skip().map(|_| Value::Absent)?,
            };
            if let Some(key) = key {
                keep(&mut self.entries, key, name.is_some(), value);
            }
        }
        if let Some(rest) = rest {
            self.entries.insert(start, (REST, Value::Digest(rest)));
        }
        Ok(Value::Map(self.entries.drain(start..).collect()))
    }

    fn special(&mut self, special: Special, projection: &Projection, depth: usize) -> Read<Value> {
        let slot = match (special, self.cursor.peek()?) {
            (Special::Metadata, Peek::Object) => return self.map(projection, Level::Metadata, depth),
            (Special::Namespace, Peek::String) => &mut self.object.namespace,
            (Special::Name, Peek::String) => &mut self.object.name,
            (Special::ResourceVersion, Peek::String) => &mut self.object.resource_version,
            (Special::Uid, Peek::String) => {
                let uid = self.cursor.text()?;
                self.object.uid = short_uid(uid);
                return Ok(if projection.is_empty() { Value::Absent } else { Value::text(uid) });
            }
            (Special::TypeMeta, _) => return self.cursor.skip().map(|_| Value::Absent),
            _ => return self.value(projection, depth),
        };
        *slot = self.cursor.text()?.into();
        Ok(Value::Text(slot.clone()))
    }
}

/// Nine characters that stand for the 36 of a UID, which are a third of what the store would hold of a small object.
fn short_uid(uid: &str) -> SmolStr {
    if uid.is_empty() {
        return SmolStr::default();
    }
    let bits = digest(uid);
    (0..9).map(|place| char::from((bits >> (7 * place)).to_le_bytes()[0] & 0x7f)).collect()
}

/// Zero values stay as they are, since an absent value equals them.
fn digested(value: Value) -> Value {
    match value {
        Value::Text(_) | Value::List(_) | Value::Map(_) if !value.is_zero() => Value::Digest(digest(&value)),
        small => small,
    }
}

#[cfg(test)]
pub(crate) fn decode_json(json: &serde_json::Value, projection: &Projection) -> Object {
    let text = json.to_string();
    let mut cursor = Cursor::new(text.as_bytes());
    let meta = TypeMeta::peek(&mut cursor).unwrap();
    decode_object(&mut cursor, projection, &meta).unwrap()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::value::projection::FieldPath;

    #[test]
    fn keeps_the_identity_and_only_the_fields_that_are_read() {
        let json = json!({"kind": "A", "metadata": {"name": "n", "namespace": "s", "resourceVersion": "7"}, "spec": {"a": 1, "b": 2}});
        let mut projection = Projection::default();
        projection.add(&FieldPath::of(["spec", "a"]), Keep::Whole);
        let object = decode_json(&json, &projection);
        assert_eq!((&*object.namespace, &*object.name, &*object.resource_version), ("s", "n", "7"));
        assert_eq!(object.body.to_json(), json!({"spec": {"a": 1}}));
    }

    #[test]
    fn an_object_nested_thousands_deep_is_read_and_its_changes_are_seen() {
        let decode = |leaf: u8, projection: &Projection| {
            let text = format!(r#"{{"a":{}{leaf}{},"metadata":{{"name":"n"}}}}"#, "[".repeat(5000), "]".repeat(5000));
            decode_object(&mut Cursor::new(text.as_bytes()), projection, &TypeMeta::default()).unwrap()
        };
        assert_eq!(decode(1, &Projection::default()).name, "n");
        assert_ne!(decode(1, &Projection::WHOLE), decode(2, &Projection::WHOLE));
    }
}
