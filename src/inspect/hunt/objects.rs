//! The objects of one namespace, and how each is told again in another.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{
    diagnostic::text::printable,
    model::{group_kind::GroupKind, kind::ObjectKey, value::Value},
};

/// The characters of `generateName`'s suffix, and of the hashes in the names of ReplicaSets and revisions.
const GENERATED: &str = "bcdfghjklmnpqrstvwxz2456789";

pub(super) type Objects = BTreeMap<ObjectKey, Observed>;

#[derive(Clone, Debug)]
pub(super) struct Observed {
    pub pattern: ObjectPattern,
    pub body: Value,
}

/// A kind, and a name with `*` for the parts that differ each time the object is made. Replicas share one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ObjectPattern {
    pub group: SmolStr,
    pub kind: SmolStr,
    pub name: SmolStr,
}

impl ObjectPattern {
    pub fn new(kind: &GroupKind, name: &str) -> Self {
        Self { group: kind.group().into(), kind: kind.kind().into(), name: name.into() }
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }

    /// The objects that it stands for.
    pub fn among<'o>(&self, objects: &'o Objects) -> impl Iterator<Item = (&'o ObjectKey, &'o Observed)> {
        objects.iter().filter(move |(_, object)| object.pattern == *self)
    }
}

impl fmt::Display for ObjectPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", printable(&self.kind), printable(&self.name))
    }
}

pub(super) fn patterns(objects: &Objects) -> BTreeSet<ObjectPattern> {
    objects.values().map(|object| object.pattern.clone()).collect()
}

/// Tells the generated parts of names from the others.
#[derive(Clone, Debug, Default)]
pub(super) struct Namer {
    /// The parts of the fixture's own names, which are never taken for generated.
    given: BTreeSet<String>,
}

impl Namer {
    pub fn new<'n>(given: impl Iterator<Item = &'n str>) -> Self {
        Self { given: given.flat_map(|name| name.split(['-', '.'])).map(str::to_owned).collect() }
    }

    pub fn observe(&self, key: &ObjectKey, body: Value) -> Observed {
        let prefix = body.at(["metadata", "generateName"]).as_str();
        let name = if !prefix.is_empty() && key.name.starts_with(prefix) {
            format!("{prefix}*")
        } else {
            key.name.to_string()
        };
        let name = name.replace(key.namespace.as_str(), "*");
        let masked = name.split_inclusive(['-', '.']).map(|piece| {
            let part = piece.trim_end_matches(['-', '.']);
            if self.is_generated(part) { piece.replacen(part, "*", 1) } else { piece.to_owned() }
        });
        let mut name: String = masked.collect();
        // A UID in a name has short parts that may by chance be all letters.
        if let Some(uid) = owner_uids(&body).find(|uid| key.name.contains(uid)) {
            name = key.name.replace(uid, "*");
        }
        Observed { pattern: ObjectPattern::new(&key.kind, &name), body }
    }

    fn is_generated(&self, part: &str) -> bool {
        let is_suffix = part.len() >= 5 && part.chars().all(|c| GENERATED.contains(c));
        let is_hash = part.len() >= 6 && part.chars().all(|c| c.is_ascii_hexdigit());
        (is_suffix || is_hash) && !self.given.contains(part)
    }
}

fn owner_uids(object: &Value) -> impl Iterator<Item = &str> {
    let owners = object.at(["metadata", "ownerReferences"]).items().iter();
    owners.map(|owner| owner.field("uid").as_str()).filter(|uid| !uid.is_empty())
}
