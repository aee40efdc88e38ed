//! An experiment after which a wake brought writes, and who may have slept.

use std::collections::BTreeSet;

use super::{
    change::Experiment,
    fixture::{Fixture, Manifest},
    mapper,
    objects::{ObjectPattern, Objects, Observed},
    path::Path,
    writes::{Counting, Effect, Writes, is_same_object},
};
use crate::model::{kind::ObjectKey, value::Value};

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
        let mut likely = vec![reconciled_for(object, fixture, objects, writes)];
        likely.extend(mapper::linked_with(object, objects).into_iter().take(2));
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

/// The object whose reconcile has most likely written to `written`.
///
/// A controller writes the status of its own object, and the rest of one that it has made. Waking that child would wake
/// its owner too, and so name the wrong one.
fn reconciled_for(written: &ObjectPattern, fixture: &Fixture, objects: &Objects, writes: &Writes) -> ObjectPattern {
    let is_written_by_another = |object: &ObjectPattern| {
        let has_owner = |it: &Observed| !it.body.at(["metadata", "ownerReferences"]).items().is_empty();
        let is_child =
            fixture.get(object).is_none() || object.among(objects).any(|(_, it)| it.is_data() && has_owner(it));
        let is_stub = fixture.get(object).is_some_and(Manifest::is_stub);
        writes.iter().filter(|write| write.object == *object).any(|write| match &write.effect {
            Effect::Update(path) if path.is_under(&["status"]) => false,
            Effect::Update(path) => is_child || is_stub || path.is_under(&["metadata", "ownerReferences"]),
            Effect::Create | Effect::Delete => true,
        })
    };
    let mut seen = vec![written.clone()];
    while let Some(object) = seen.last().filter(|object| is_written_by_another(object))
        && let Some(nearest) = mapper::linked_with(object, objects).into_iter().next().filter(|it| !seen.contains(it))
    {
        seen.push(nearest);
    }
    seen.pop().unwrap_or_else(|| written.clone())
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
