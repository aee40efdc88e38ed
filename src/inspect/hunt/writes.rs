//! What counts as a write.

use std::collections::BTreeSet;

use smol_str::SmolStr;

use super::{
    objects::{ObjectPattern, Objects, Observed},
    path::{Path, Step, differences},
};
use crate::{
    diagnostic::text::counted,
    model::{
        group_kind::GroupKind,
        value::{Value, time::Timestamp},
    },
};

/// What the server itself changes with any write.
const BOOKKEEPING: [&str; 3] = ["generation", "managedFields", "resourceVersion"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Write {
    pub object: ObjectPattern,
    pub effect: Effect,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Effect {
    Create,
    Delete,
    /// Every index in the path is 0, so that a list which grows with each wake is the same write each time.
    Update(Path),
}

pub(super) type Writes = BTreeSet<Write>;

/// As a clause, with a few words for each of the first objects.
pub(super) fn describe<'w>(writes: impl IntoIterator<Item = &'w Write>) -> String {
    let writes: Vec<_> = writes.into_iter().collect();
    some_of(writes.chunk_by(|a, b| a.object == b.object).map(|same| {
        let object = &same[0].object;
        match (&same[0].effect, same.len() - 1) {
            (Effect::Create, _) => format!("{object} was created"),
            (Effect::Delete, _) => format!("{object} was deleted"),
            (Effect::Update(path), 0) => format!("{} of {object} changed", path.in_each_index()),
            (Effect::Update(path), more) => {
                format!("{} and {} of {object} changed", path.in_each_index(), counted(more, "other field"))
            }
        }
    }))
}

impl Path {
    fn in_each_index(&self) -> String {
        self.to_string().replace("[0]", "[*]")
    }
}

/// Events and Leases are written all the time, and say nothing of what a controller has seen.
pub(super) fn can_count(kind: &GroupKind) -> bool {
    !matches!((kind.group(), kind.kind()), ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease"))
}

/// Tells the writes that count from those that a wake brings even when nothing was missed.
#[derive(Clone, Debug)]
pub(super) struct Counting {
    /// The one that wakes.
    pub annotation: SmolStr,
    /// The paths that the user has named.
    pub ignored_paths: Vec<String>,
    /// What was seen to change on every wake.
    pub learned: Writes,
}

impl Counting {
    pub fn between(&self, before: &Objects, after: &Objects) -> Writes {
        let keys: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        keys.into_iter().flat_map(|key| self.of_object(before.get(key), after.get(key))).collect()
    }

    pub fn of_object(&self, old: Option<&Observed>, new: Option<&Observed>) -> Vec<Write> {
        let Some(object) = new.or(old) else { return Vec::new() };
        let effects = match (old, new) {
            (Some(old), Some(new)) if is_same_object(&old.body, &new.body) => {
                let without_index = |step| if let Step::Index(_) = step { Step::Index(0) } else { step };
                let paths = self.paths(&old.body, &new.body).into_iter();
                paths.map(|path| Effect::Update(Path(path.0.into_iter().map(without_index).collect()))).collect()
            }
            (_, Some(_)) => vec![Effect::Create],
            (_, None) => vec![Effect::Delete],
        };
        let writes = effects.into_iter().map(|effect| Write { object: object.pattern.clone(), effect });
        writes.filter(|write| !self.learned.contains(write)).collect()
    }

    /// Where two states of an object differ in a way that counts.
    pub fn paths(&self, old: &Value, new: &Value) -> Vec<Path> {
        let is_time = |value: &Value| Timestamp::parse(value.as_str()).is_some();
        let mut paths = self.not_from_the_wake(old, new);
        paths.retain(|path| {
            let is_observed_generation = path.keys().last().is_some_and(|key| key == "observedGeneration");
            let moves_a_time = is_time(path.get(old)) && is_time(path.get(new));
            !is_observed_generation && !moves_a_time && !self.is_ignored(path)
        });
        paths
    }

    /// Where they differ by someone else's doing.
    pub fn not_from_the_wake(&self, old: &Value, new: &Value) -> Vec<Path> {
        let mut paths = differences(old, new);
        let own_value = new.at(["metadata", "annotations", &self.annotation]);
        paths.retain(|path| {
            (own_value.is_absent() || path.get(new) != own_value)
                && !BOOKKEEPING.iter().any(|key| path.is_under(&["metadata", key]))
                && !path.keys().any(|key| key == self.annotation)
        });
        paths
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let mut starts = (1..=path.0.len()).map(|length| Path(path.0[..length].to_vec()));
        !self.ignored_paths.is_empty()
            && starts.any(|start| {
                let forms = [start.to_string(), start.in_each_index(), start.in_each().to_string()];
                forms.iter().any(|form| self.ignored_paths.contains(form))
            })
    }
}

pub(super) fn is_same_object(old: &Value, new: &Value) -> bool {
    old.at(["metadata", "uid"]) == new.at(["metadata", "uid"])
}

/// What each of several wakes in a row brought.
#[derive(Debug, Default)]
pub(super) struct Rounds(pub Vec<Writes>);

impl Rounds {
    /// What any further wake would bring, once that is known.
    pub fn on_every_wake(&self) -> Option<Writes> {
        match &self.0[..] {
            [.., last] if last.is_empty() => Some(Writes::new()),
            // Twice may be two missed wake-ups, of which one led to the other.
            [.., _, earlier, last] if last.is_subset(earlier) => Some(last.clone()),
            _ => None,
        }
    }

    /// How many wakes it took until they brought no more than `usual`.
    pub fn with_progress(&self, usual: &Writes) -> usize {
        self.0.iter().rposition(|writes| !writes.is_subset(usual)).map_or(0, |last| last + 1)
    }
}

/// A few of them, for a sentence.
pub(super) fn some_of<T: ToString>(all: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 4;
    let all: Vec<_> = all.into_iter().map(|one| one.to_string()).collect();
    match all.len() {
        0..=SHOWN => all.join(", "),
        count => format!("{}, and {} more", all[..SHOWN - 1].join(", "), count + 1 - SHOWN),
    }
}
