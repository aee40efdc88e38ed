//! A rule's firings that are not done with: waiting for a list, open to late matches, or to be tried again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::HashMap;

use crate::{
    engine::mapper::view::Dependency,
    model::{
        change::Change,
        id::WatchId,
        kind::ObjectKey,
        request::Cause,
        sequence::Sequence,
        value::{Value, digest},
    },
};

pub(in crate::engine) struct Firing {
    pub cause: Arc<Cause>,
    /// Only what the mapper reads of it.
    pub change: Change<Value>,
    /// The change was made after this moment, so its mapper sees the states that have ended since.
    pub since: Sequence,
    pub sent: Sent,
    /// What its mapper has read, each once.
    pub dependencies: Vec<Dependency>,
}

/// Digests of the targets that have had a firing's request.
#[derive(Default)]
pub(in crate::engine) struct Sent {
    /// Those of its first mapping, sorted. Most firings never get more.
    first: Box<[u64]>,
    later: BTreeSet<u64>,
}

impl Sent {
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    /// Gives those of `targets` that are new.
    pub fn add(&mut self, mut targets: Vec<ObjectKey>) -> Vec<ObjectKey> {
        if self.is_empty() {
            self.first = targets.iter().map(digest).collect();
            self.first.sort_unstable();
        } else {
            targets.retain(|target| {
                self.first.binary_search(&digest(target)).is_err() && self.later.insert(digest(target))
            });
        }
        targets
    }
}

impl Firing {
    pub fn sequence(&self) -> Sequence {
        Sequence(self.cause.order)
    }

    /// Equal for two firings of one source that map to the same targets.
    fn merge_key(&self) -> u64 {
        digest((&self.cause.object, &self.change))
    }
}

#[derive(Default)]
pub(in crate::engine) struct PendingFirings {
    waiting: BTreeMap<Sequence, Firing>,
    open: BTreeMap<Sequence, Firing>,
    /// The open firings that must be mapped again before they may close.
    failed: BTreeSet<Sequence>,
    by_merge_key: HashMap<u64, Sequence>,
    by_dependency: BTreeSet<(Dependency, Sequence)>,
    /// Firings were dropped, and a resync must stand in for them.
    pub collapsed: bool,
}

impl PendingFirings {
    pub fn len(&self) -> usize {
        self.by_merge_key.len()
    }

    pub fn assert_invariants(&self) {
        assert_eq!(self.by_merge_key.len(), self.waiting.len() + self.open.len(), "a firing cannot be merged with");
        assert!(self.failed.iter().all(|failed| self.open.contains_key(failed)), "a failed firing is not open");
        let read: usize = self.open.values().map(|firing| firing.dependencies.len()).sum();
        assert_eq!(self.by_dependency.len(), read, "an open firing would not hear of a late match");
    }

    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    /// The earliest moment from which a firing needs former states.
    pub fn since(&self) -> Sequence {
        self.waiting.values().chain(self.open.values()).map(|firing| firing.since).min().unwrap_or(Sequence::ALWAYS)
    }

    pub fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn failed(&self) -> Vec<Sequence> {
        self.failed.iter().copied().collect()
    }

    /// Drops the earlier firing that `firing` makes needless, and keeps the urgency of one that never left.
    pub fn supersede(&mut self, firing: &mut Firing) {
        if self.by_merge_key.is_empty() {
            return;
        }
        let Some(&sequence) = self.by_merge_key.get(&firing.merge_key()) else { return };
        if let Some(waiting) = self.waiting.remove(&sequence) {
            self.by_merge_key.remove(&waiting.merge_key());
            Arc::make_mut(&mut firing.cause).catch_up &= waiting.cause.catch_up;
            firing.since = firing.since.min(waiting.since);
        }
        firing.since = self.take_open(sequence).map_or(firing.since, |open| open.since.min(firing.since));
    }

    pub fn wait(&mut self, firing: Firing) {
        self.by_merge_key.insert(firing.merge_key(), firing.sequence());
        self.waiting.insert(firing.sequence(), firing);
    }

    pub fn take_waiting(&mut self) -> Option<Firing> {
        let (_, firing) = self.waiting.pop_first()?;
        self.by_merge_key.remove(&firing.merge_key());
        Some(firing)
    }

    pub fn keep_open(&mut self, firing: Firing, failed: bool) {
        let sequence = firing.sequence();
        self.by_merge_key.insert(firing.merge_key(), sequence);
        self.by_dependency.extend(firing.dependencies.iter().map(|dependency| (*dependency, sequence)));
        if failed {
            self.failed.insert(sequence);
        }
        self.open.insert(sequence, firing);
    }

    pub fn open_mut(&mut self, sequence: Sequence) -> Option<&mut Firing> {
        self.open.get_mut(&sequence)
    }

    /// Adds what mapping an open firing again has found out.
    pub fn extend_open(&mut self, sequence: Sequence, dependencies: Vec<Dependency>) {
        let Some(firing) = self.open.get_mut(&sequence) else { return };
        firing
            .dependencies
            .extend(dependencies.into_iter().filter(|dependency| self.by_dependency.insert((*dependency, sequence))));
    }

    pub fn set_failed(&mut self, sequence: Sequence, failed: bool) {
        if failed {
            self.failed.insert(sequence);
        } else {
            self.failed.remove(&sequence);
        }
    }

    pub fn take_open(&mut self, sequence: Sequence) -> Option<Firing> {
        let firing = self.open.remove(&sequence)?;
        self.by_merge_key.remove(&firing.merge_key());
        self.failed.remove(&sequence);
        for dependency in &firing.dependencies {
            self.by_dependency.remove(&(*dependency, sequence));
        }
        Some(firing)
    }

    /// The open firings that have any of these dependencies, oldest first.
    pub fn dependants(&self, answered: &[Dependency]) -> BTreeSet<Sequence> {
        let askers = |dependency: &Dependency| {
            self.by_dependency.range((*dependency, Sequence::NEVER)..=(*dependency, Sequence::ALWAYS))
        };
        answered.iter().flat_map(askers).map(|(_, sequence)| *sequence).collect()
    }

    pub fn depends_on(&self, watch: WatchId) -> bool {
        let first = self.by_dependency.range((Dependency::on_watch(watch), Sequence::NEVER)..).next();
        first.is_some_and(|(dependency, _)| dependency.is_on(watch))
    }

    pub fn close_before(&mut self, current: Sequence) {
        let done: Vec<_> = self
            .open
            .range(..current)
            .map(|(sequence, _)| *sequence)
            .filter(|sequence| !self.failed.contains(sequence))
            .collect();
        for sequence in done {
            self.take_open(sequence);
        }
        self.by_merge_key.shrink_to(2 * self.by_merge_key.len());
    }

    pub fn collapse(&mut self) {
        *self = Self { collapsed: true, ..Self::default() };
    }
}
