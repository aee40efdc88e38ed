//! An experiment: one change to one object, in one direction.

use std::fmt;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use smol_str::SmolStr;

use super::{objects::ObjectPattern, path::Path};
use crate::{diagnostic::text::printable, model::value::Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Experiment {
    pub(super) object: ObjectPattern,
    pub(super) change: Change,
    pub(super) direction: Direction,
}

/// The last step is the one whose wake-ups are in question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Direction {
    /// From the fixture to the change.
    Forward,
    /// The object is created with the change, which is then undone.
    Back,
    /// The change is made and seen by all, and then undone. Far less else happens at that moment than in a first start.
    ThereAndBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) enum Change {
    Delete,
    RemoveOwner {
        kind: SmolStr,
    },
    Set {
        path: Path,
        value: Json,
    },
    Remove {
        path: Path,
    },
    /// It holds no value, since that may be a Secret's.
    EditData {
        key: SmolStr,
    },
}

impl Change {
    /// Where it is, unless it is the whole object.
    pub fn path(&self) -> Option<Path> {
        match self {
            Self::Delete => None,
            Self::RemoveOwner { .. } => Some(Path::of(["metadata", "ownerReferences"])),
            Self::Set { path, .. } | Self::Remove { path } => Some(path.clone()),
            Self::EditData { key } => Some(Path::of(["data", key])),
        }
    }

    /// Says whether that changed anything.
    pub fn apply(&self, object: &mut Json) -> bool {
        let Some(path) = self.path() else { return false };
        let before = Value::from(&*object);
        let old = path.get(&before);
        match self {
            Self::Delete => {}
            Self::RemoveOwner { kind } => {
                let others = old.items().iter().filter(|owner| owner.field("kind").as_str() != kind);
                let others: Vec<_> = others.map(Value::to_json).collect();
                path.set(object, if others.is_empty() { Json::Null } else { others.into() });
            }
            Self::Set { value, .. } => _ = path.set(object, value.clone()),
            Self::Remove { .. } => path.remove(object, &before),
            Self::EditData { .. } if old.is_absent() => {}
            Self::EditData { .. } => {
                // With one more digit, a number is still a number.
                let edited = match BASE64_STANDARD.decode(old.as_str()) {
                    Ok(bytes) if object["kind"] == "Secret" => BASE64_STANDARD.encode([&bytes[..], b"1"].concat()),
                    _ => format!("{}1", old.as_str()),
                };
                path.set(object, edited.into());
            }
        }
        Value::from(&*object) != before
    }

    /// Takes the change back to what `original` has, and leaves what controllers wrote since. Says whether that changed
    /// anything.
    pub fn undo(&self, object: &mut Json, original: &Json) -> bool {
        let before = Value::from(&*object);
        let original = Value::from(original);
        match (self, self.path()) {
            (Self::RemoveOwner { .. }, _) => return add_owners(object, &original),
            (_, None) => {}
            (_, Some(path)) if path.get(&original).is_absent() => path.remove(object, &original),
            (_, Some(path)) => _ = path.set(object, path.get(&original).to_json()),
        }
        Value::from(&*object) != before
    }
}

/// Gives `object` those of the owners of `original` that it lacks, and says whether there were any.
pub(super) fn add_owners(object: &mut Json, original: &Value) -> bool {
    let mut owners = object["metadata"]["ownerReferences"].as_array().cloned().unwrap_or_default();
    let had = owners.len();
    for owner in original.at(["metadata", "ownerReferences"]).items().iter().map(Value::to_json) {
        if owners.iter().all(|present| present["uid"] != owner["uid"]) {
            owners.push(owner);
        }
    }
    if owners.len() > had {
        object["metadata"]["ownerReferences"] = json!(owners);
    }
    owners.len() > had
}

impl fmt::Display for Experiment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let object = &self.object;
        let (forward, back) = match &self.change {
            Change::Delete => (format!("delete {object}"), format!("create {object} late")),
            Change::RemoveOwner { kind } => {
                let what = format!("the owner {} of {object}", printable(kind));
                (format!("remove {what}"), format!("add {what} late"))
            }
            Change::Set { path, value } => {
                let value = printable(&value.to_string()).into_owned();
                (format!("set {path} of {object} to {value}"), format!("set {path} of {object} back from {value}"))
            }
            Change::Remove { path } => (format!("remove {path} of {object}"), format!("add {path} of {object} late")),
            Change::EditData { key } => {
                let edit = format!("edit {} of {object}", Path::of(["data", key]));
                (edit.clone(), edit + " back")
            }
        };
        match self.direction {
            Direction::Forward => f.write_str(&forward),
            Direction::Back => f.write_str(&back),
            Direction::ThereAndBack => write!(f, "{forward}, and later undo that"),
        }
    }
}
