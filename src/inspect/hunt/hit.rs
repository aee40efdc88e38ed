//! An experiment after which a wake brought writes, and who may have slept.

use std::collections::BTreeSet;

use super::{
    change::Experiment,
    fixture::Fixture,
    mapper,
    objects::{ObjectPattern, Objects},
    path::Path,
    writes::{Counting, Effect, Writes, is_same_object},
};
use crate::model::{change::Event, kind::ObjectKey, value::Value};

/// This many are woken one at a time before the rest are woken together.
const MAX_SUSPECTS: usize = 6;

#[derive(Debug)]
pub(super) struct Hit {
    pub experiment: Experiment,
    pub cause: mapper::Cause,
    /// What controllers made of the change before the wake.
    pub consequences: Vec<mapper::Cause>,
    /// As they were before the wake.
    pub objects: Objects,
    pub writes: Writes,
    /// What every further wake brought.
    pub usual: Writes,
    /// The likeliest first. There is at least one.
    pub suspects: Vec<ObjectPattern>,
}

impl Hit {
    pub fn event(&self) -> Event {
        self.cause.event()
    }

    /// Whether `seen` has all that the wake brought.
    pub fn is_covered_by(&self, seen: &Writes) -> bool {
        self.writes.is_subset(seen)
    }
}

pub(super) fn written_objects(writes: &Writes) -> BTreeSet<&ObjectPattern> {
    writes.iter().map(|write| &write.object).collect()
}

/// The objects whose reconciles most likely made `writes`. `order` has the objects as they were first written to, since
/// later writes are mostly the answers of other controllers.
pub(super) fn suspects(
    fixture: &Fixture,
    objects: &Objects,
    writes: &Writes,
    order: &[ObjectPattern],
) -> Vec<ObjectPattern> {
    let written = written_objects(writes);
    let mut suspects: Vec<ObjectPattern> = Vec::new();
    for object in order.iter().chain(written.iter().copied()).filter(|object| written.contains(object)) {
        let mut effects = writes.iter().filter(|write| write.object == *object).map(|write| &write.effect);
        let is_given = fixture.get(object).is_some();
        // A controller writes the status of its own object, and the rest of an object that it has made.
        let is_own = effects.any(|effect| match effect {
            Effect::Update(path) => path.is_under(&["status"]) || is_given && !is_child(object, objects),
            Effect::Create | Effect::Delete => false,
        });
        let linked = mapper::linked_with(object, objects);
        let mut likely = if is_own { vec![object.clone()] } else { Vec::new() };
        likely.extend(linked.into_iter().take(2));
        likely.push(object.clone());
        for suspect in likely {
            if !suspects.contains(&suspect) {
                suspects.push(suspect);
            }
        }
    }
    suspects.truncate(MAX_SUSPECTS);
    suspects
}

/// Whether it is mere data with an owner, which nothing reconciles as a rule.
fn is_child(object: &ObjectPattern, objects: &Objects) -> bool {
    object.among(objects).any(|(_, it)| it.is_data() && !it.body.at(["metadata", "ownerReferences"]).items().is_empty())
}

/// The changes between two states of a namespace, apart from that of `changed` and from what is only metadata.
pub(super) fn consequences(
    counting: &Counting,
    before: &Objects,
    after: &Objects,
    changed: &mapper::Cause,
) -> Vec<mapper::Cause> {
    let keys: BTreeSet<&ObjectKey> = before.keys().chain(after.keys()).collect();
    let of_key = |key: &ObjectKey| {
        let body = |objects: &Objects| objects.get(key).map(|object| object.body.clone());
        let old: Option<Value> = if *key == changed.key { changed.new.clone() } else { body(before) };
        let new = body(after);
        let mut paths: Vec<Path> = Vec::new();
        if let (Some(old), Some(new)) = (&old, &new) {
            paths = counting.paths(old, new);
            paths.retain(|path| !path.is_under(&["metadata"]) || path.is_under(&["metadata", "labels"]));
            if paths.is_empty() && is_same_object(old, new) {
                return None;
            }
        }
        let old = old.filter(|old| new.as_ref().is_none_or(|new| is_same_object(old, new)));
        (old.is_some() || new.is_some()).then(|| mapper::Cause { key: key.clone(), old, new, paths })
    };
    keys.into_iter().filter_map(of_key).collect()
}
