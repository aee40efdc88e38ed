//! The place of one value in an object.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use smol_str::SmolStr;

use crate::{
    diagnostic::text::printable,
    model::value::{
        Value,
        projection::{FieldPath, Segment, is_identifier},
    },
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Step {
    Index(usize),
    Field(SmolStr),
    /// The element of this type, in a list such as `conditions`, whose order means nothing.
    Typed {
        r#type: SmolStr,
    },
}

/// Such as `status.conditions[Ready].status`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Path(pub Vec<Step>);

impl Path {
    pub fn of<'k>(fields: impl IntoIterator<Item = &'k str>) -> Self {
        Self(fields.into_iter().map(|key| Step::Field(key.into())).collect())
    }

    pub fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    pub fn is_under(&self, fields: &[&str]) -> bool {
        self.0.starts_with(&Self::of(fields.iter().copied()).0)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| if let Step::Field(key) = step { Some(key.as_str()) } else { None })
    }

    /// The same path through every element of its lists.
    pub fn in_each(&self) -> FieldPath {
        let segment =
            |step: &Step| if let Step::Field(key) = step { Segment::Field(key.clone()) } else { Segment::Each };
        FieldPath(self.0.iter().map(segment).collect())
    }

    pub fn get<'v>(&self, object: &'v Value) -> &'v Value {
        self.0.iter().fold(object, |value, step| child(value, step))
    }

    /// Sets the value and makes the maps above it. It makes no element of a list, and says whether it did the rest.
    pub fn set(&self, object: &mut Json, value: Json) -> bool {
        let mut changed = object.clone();
        let Some(place) = self.0.iter().try_fold(&mut changed, child_mut) else { return false };
        *place = value;
        *object = changed;
        true
    }

    /// Removes the field, and the maps that this leaves empty unless `original` has them. Schemas often refuse those.
    pub fn remove(&self, object: &mut Json, original: &Value) {
        let mut path = self.clone();
        while let Some(Step::Field(key)) = path.0.pop() {
            if path.get(&Value::from(&*object)).is_absent() {
                return;
            }
            let Some(Json::Object(parent)) = path.0.iter().try_fold(&mut *object, child_mut) else { return };
            parent.remove(key.as_str());
            if !parent.is_empty() || !path.get(original).is_absent() {
                return;
            }
        }
    }
}

fn child<'v>(value: &'v Value, step: &Step) -> &'v Value {
    static ABSENT: Value = Value::Absent;
    match step {
        Step::Field(key) => value.field(key),
        Step::Index(index) => value.items().get(*index).unwrap_or(&ABSENT),
        Step::Typed { r#type } => {
            value.items().iter().find(|it| it.field("type").as_str() == r#type).unwrap_or(&ABSENT)
        }
    }
}

fn child_mut<'j>(json: &'j mut Json, step: &Step) -> Option<&'j mut Json> {
    match step {
        Step::Field(key) => {
            if json.is_null() {
                *json = json!({});
            }
            Some(json.as_object_mut()?.entry(key.as_str()).or_insert(Json::Null))
        }
        Step::Index(index) => json.get_mut(index),
        Step::Typed { r#type } => json.as_array_mut()?.iter_mut().find(|it| it["type"] == r#type.as_str()),
    }
}

/// The values directly under a map or a list.
pub(super) fn children(value: &Value) -> Vec<(Step, &Value)> {
    let mut types: Vec<_> = value.items().iter().map(|item| item.field("type").as_str()).collect();
    types.sort_unstable();
    let is_by_type = types.first() != Some(&"") && types.windows(2).all(|pair| pair[0] != pair[1]);
    let items = value.items().iter().enumerate().map(|(index, item)| {
        let r#type = item.field("type").as_str().into();
        (if is_by_type { Step::Typed { r#type } } else { Step::Index(index) }, item)
    });
    items.chain(value.entries().iter().map(|(key, child)| (Step::Field(key.clone()), child))).collect()
}

/// The paths of the scalars that differ. An empty map or list is the same as none.
pub(super) fn differences(old: &Value, new: &Value) -> Vec<Path> {
    fn below(old: &Value, new: &Value, path: &Path, found: &mut Vec<Path>) {
        let is_scalar = |value: &Value| !matches!(value, Value::Absent | Value::Null | Value::Map(_) | Value::List(_));
        if old == new {
            return;
        }
        if is_scalar(old) || is_scalar(new) {
            found.push(path.clone());
            return;
        }
        let mut steps: Vec<_> = children(old).into_iter().chain(children(new)).map(|(step, _)| step).collect();
        steps.sort();
        steps.dedup();
        for step in steps {
            below(child(old, &step), child(new, &step), &path.then(step), found);
        }
    }
    let mut found = Vec::new();
    below(old, new, &Path::default(), &mut found);
    found
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.0.iter().enumerate() {
            match step {
                Step::Field(key) if is_identifier(key) => write!(f, "{}{key}", if index == 0 { "" } else { "." })?,
                Step::Field(key) => write!(f, "[{key:?}]")?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Typed { r#type } => write!(f, "[{}]", printable(r#type))?,
            }
        }
        Ok(())
    }
}
