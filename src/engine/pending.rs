//! A rule's firings that are not done with: waiting for a list, open to late joiners, or to be tried again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hashbrown::HashMap;

use super::Stamp;
use crate::{
    mapper::view::Dependency,
    model::{change::Change, request::Cause},
    value::{Value, digest},
};

pub(super) struct Firing {
    pub cause: Arc<Cause>,
    /// Only what the mapper reads of it.
    pub change: Change<Value>,
    /// Digests of the targets that have had its request, in order.
    pub sent: Vec<u64>,
    /// In order.
    pub dependencies: Vec<Dependency>,
}

impl Firing {
    pub fn stamp(&self) -> Stamp {
        Stamp(self.cause.order)
    }

    /// Equal for two firings of one source that map to the same targets.
    fn likeness(&self) -> u64 {
        digest((&self.cause.object, &self.change))
    }
}

#[derive(Default)]
pub(super) struct Backlog {
    waiting: BTreeMap<Stamp, Firing>,
    open: BTreeMap<Stamp, Firing>,
    /// The open firings that must be mapped again before they may close.
    failed: BTreeSet<Stamp>,
    by_likeness: HashMap<u64, Stamp>,
    by_dependency: BTreeSet<(Dependency, Stamp)>,
    /// Firings were dropped, and a sweep must stand in for them.
    pub collapsed: bool,
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.by_likeness.len()
    }

    pub fn has_open(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    pub fn failed(&self) -> Vec<Stamp> {
        self.failed.iter().copied().collect()
    }

    /// Drops the earlier firing that `firing` makes needless, and keeps the urgency of one that never left.
    pub fn supersede(&mut self, firing: &mut Firing) {
        if self.by_likeness.is_empty() {
            return;
        }
        let Some(&stamp) = self.by_likeness.get(&firing.likeness()) else { return };
        if let Some(waiting) = self.waiting.remove(&stamp) {
            self.by_likeness.remove(&waiting.likeness());
            Arc::make_mut(&mut firing.cause).catch_up &= waiting.cause.catch_up;
        }
        self.take_open(stamp);
    }

    pub fn wait(&mut self, firing: Firing) {
        self.by_likeness.insert(firing.likeness(), firing.stamp());
        self.waiting.insert(firing.stamp(), firing);
    }

    pub fn take_waiting(&mut self) -> Option<Firing> {
        let (_, firing) = self.waiting.pop_first()?;
        self.by_likeness.remove(&firing.likeness());
        Some(firing)
    }

    pub fn keep_open(&mut self, firing: Firing, failed: bool) {
        let stamp = firing.stamp();
        self.by_likeness.insert(firing.likeness(), stamp);
        self.by_dependency.extend(firing.dependencies.iter().map(|dependency| (*dependency, stamp)));
        self.failed.extend(failed.then_some(stamp));
        self.open.insert(stamp, firing);
    }

    pub fn open_mut(&mut self, stamp: Stamp) -> Option<&mut Firing> {
        self.open.get_mut(&stamp)
    }

    /// Adds what mapping an open firing again has found out.
    pub fn extend_open(&mut self, stamp: Stamp, dependencies: Vec<Dependency>) {
        let Some(firing) = self.open.get_mut(&stamp) else { return };
        firing
            .dependencies
            .extend(dependencies.into_iter().filter(|dependency| self.by_dependency.insert((*dependency, stamp))));
    }

    pub fn set_failed(&mut self, stamp: Stamp, failed: bool) {
        if failed {
            self.failed.insert(stamp);
        } else {
            self.failed.remove(&stamp);
        }
    }

    pub fn take_open(&mut self, stamp: Stamp) -> Option<Firing> {
        let firing = self.open.remove(&stamp)?;
        self.by_likeness.remove(&firing.likeness());
        self.failed.remove(&stamp);
        for dependency in &firing.dependencies {
            self.by_dependency.remove(&(*dependency, stamp));
        }
        Some(firing)
    }

    /// The open firings that asked any of these questions, oldest first.
    pub fn dependants(&self, answered: &[Dependency]) -> BTreeSet<Stamp> {
        let askers = |dependency: &Dependency| {
            self.by_dependency.range((*dependency, Stamp::NEVER)..=(*dependency, Stamp::ALWAYS))
        };
        answered.iter().flat_map(askers).map(|(_, stamp)| *stamp).collect()
    }

    pub fn close_before(&mut self, current: Stamp) {
        let done: Vec<_> =
            self.open.range(..current).map(|(stamp, _)| *stamp).filter(|stamp| !self.failed.contains(stamp)).collect();
        for stamp in done {
            self.take_open(stamp);
        }
        self.by_likeness.shrink_to(2 * self.by_likeness.len());
    }

    pub fn collapse(&mut self) {
        *self = Self { collapsed: true, ..Self::default() };
    }
}
