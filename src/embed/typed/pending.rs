//! The states of watched objects whose lookups may yet find more.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use kube::Resource;
use tokio::time::Instant;

use super::{
    changes::name_of,
    lookups::{Dependency, Id, Invalidation},
};
use crate::model::value::digest;

/// How long an index must have been healthy after a firing to count as having caught up with it.
pub(super) const WINDOW: Duration = Duration::from_secs(600);

/// The most firings that one stream keeps apart. Any more are merged into resyncs.
pub(super) const CAP: usize = 100_000;

pub(super) struct Firing<K> {
    /// Higher is newer.
    pub number: u64,
    pub at: Instant,
    pub state: Arc<K>,
    /// In order, and each once.
    pub asked: Vec<(Id, Dependency)>,
    /// Digests of the targets that have had its request.
    pub sent: HashSet<u64>,
    /// It stands for all firings that reach the same steps, so each of its lookups gives the whole index.
    pub resyncing: bool,
}

impl<K: Resource> Firing<K> {
    /// Equal for two firings that will find the same targets from now on.
    fn merge_key(&self) -> u64 {
        if self.resyncing {
            digest(self.asked.iter().map(|(step, _)| step).collect::<BTreeSet<_>>())
        } else {
            digest((name_of(&*self.state), &self.asked))
        }
    }
}

pub(super) struct PendingFirings<K> {
    cap: usize,
    firings: BTreeMap<u64, Firing<K>>,
    by_merge_key: HashMap<u64, u64>,
    by_dependency: BTreeSet<(Dependency, u64)>,
    resyncs: BTreeSet<u64>,
    /// Those that must be mapped again.
    stale: BTreeSet<u64>,
}

impl<K: Resource> PendingFirings<K> {
    pub fn new(cap: usize) -> Self {
        Self {
            cap,
            firings: BTreeMap::default(),
            by_merge_key: HashMap::default(),
            by_dependency: BTreeSet::default(),
            resyncs: BTreeSet::default(),
            stale: BTreeSet::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.firings.len()
    }

    pub fn has_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Keeps a firing that has just been mapped, unless it asked nothing or a newer one is like it.
    pub fn keep(&mut self, mut firing: Firing<K>) {
        if firing.asked.is_empty() {
            return;
        }
        if !firing.resyncing
            && self.len() - self.resyncs.len() >= self.cap
            && !self.by_merge_key.contains_key(&firing.merge_key())
        {
            if self.resyncs.is_empty() {
                tracing::warn!("too many changes are waiting for an index, so all that it leads to will be requested");
            }
            firing.resyncing = true;
        }
        let number = firing.number;
        let merge_key = firing.merge_key();
        match self.by_merge_key.get(&merge_key) {
            Some(&newer) if newer > number => return,
            Some(&older) => drop(self.take(older)),
            None => {}
        }
        self.by_merge_key.insert(merge_key, number);
        if firing.resyncing {
            self.resyncs.insert(number);
        } else {
            self.by_dependency.extend(firing.asked.iter().map(|(_, dependency)| (*dependency, number)));
        }
        self.firings.insert(number, firing);
    }

    pub fn invalidate(&mut self, invalidation: Invalidation) {
        match invalidation {
            Invalidation::Everything => self.stale.extend(self.firings.keys()),
            Invalidation::About(dependencies) => {
                let askers =
                    dependencies.iter().flat_map(|asked| self.by_dependency.range((*asked, 0)..=(*asked, u64::MAX)));
                self.stale.extend(askers.map(|(_, number)| number));
            }
        }
    }

    /// A resync is too dear to repeat on every invalidation, so it is repeated when this is called.
    pub fn repeat_resyncs(&mut self) {
        self.stale.extend(&self.resyncs);
    }

    pub fn take_stale(&mut self) -> Option<Firing<K>> {
        let number = self.stale.pop_first()?;
        self.take(number)
    }

    /// Forgets the firings that indexes which have been healthy since that moment have had time to catch up with.
    pub fn close(&mut self, healthy_since: Instant) {
        let old = self.firings.values().take_while(|firing| firing.at.max(healthy_since).elapsed() >= WINDOW);
        let done: Vec<_> = old.map(|firing| firing.number).filter(|number| !self.stale.contains(number)).collect();
        for number in done {
            self.take(number);
        }
        self.by_merge_key.shrink_to(2 * self.by_merge_key.len());
    }

    fn take(&mut self, number: u64) -> Option<Firing<K>> {
        let firing = self.firings.remove(&number)?;
        self.by_merge_key.remove(&firing.merge_key());
        for (_, dependency) in &firing.asked {
            self.by_dependency.remove(&(*dependency, number));
        }
        self.resyncs.remove(&number);
        self.stale.remove(&number);
        Some(firing)
    }
}
