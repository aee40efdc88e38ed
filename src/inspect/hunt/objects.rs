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

impl Observed {
    /// Whether it is something like a Secret, which as a rule has no controller of its own.
    pub fn is_data(&self) -> bool {
        self.body.field("spec").is_absent() && self.body.field("status").is_absent()
    }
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

/// The field managers that have written to the objects, but for kubewake.
pub(super) fn managers(objects: &Objects) -> BTreeSet<SmolStr> {
    let entries = objects.values().flat_map(|object| object.body.at(["metadata", "managedFields"]).items());
    entries.map(|entry| entry.field("manager").as_str().into()).filter(|manager| manager != "kubewake").collect()
}

/// Tells the generated parts of names from the others.
#[derive(Clone, Debug, Default)]
pub(super) struct Namer {
    /// The parts of the fixture's own names, which are never taken for generated.
    given: BTreeSet<String>,
    /// The names that two namespaces had in common.
    stable: BTreeSet<ObjectPattern>,
    /// How the names start that differed between them.
    unstable: BTreeSet<ObjectPattern>,
}

impl Namer {
    pub fn new<'n>(given: impl Iterator<Item = &'n str>) -> Self {
        Self { given: given.flat_map(|name| name.split(['-', '.'])).map(str::to_owned).collect(), ..Self::default() }
    }

    /// Learns of the generated names that do not look it, from two namespaces with the same fixture.
    pub fn learn(&mut self, one: &Objects, other: &Objects) {
        let [one, other] = [one, other].map(patterns);
        self.stable = &one & &other;
        for object in one.difference(&other) {
            let shared_start = |twin: &ObjectPattern| -> String {
                let parts = object.name.split_inclusive(['-', '.']).zip(twin.name.split_inclusive(['-', '.']));
                parts.take_while(|(a, b)| a == b).map(|(part, _)| part).collect()
            };
            let twins = other.difference(&one).filter(|twin| twin.group_kind() == object.group_kind());
            if let Some(start) = twins.map(shared_start).max_by_key(String::len) {
                self.unstable.insert(ObjectPattern::new(&object.group_kind(), &start));
            }
        }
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
        let pattern = ObjectPattern::new(&key.kind, &masked.collect::<String>());
        let starts_so =
            |start: &&ObjectPattern| start.group_kind() == key.kind && pattern.name.starts_with(&*start.name);
        match self.unstable.iter().rfind(starts_so).filter(|_| !self.stable.contains(&pattern)) {
            Some(start) => Observed { pattern: ObjectPattern::new(&key.kind, &format!("{}*", start.name)), body },
            None => Observed { pattern, body },
        }
    }

    fn is_generated(&self, part: &str) -> bool {
        let is_suffix = part.len() >= 5 && part.chars().all(|c| GENERATED.contains(c));
        let is_hash = part.len() >= 6 && part.chars().all(|c| c.is_ascii_hexdigit());
        (is_suffix || is_hash) && !self.given.contains(part)
    }
}
