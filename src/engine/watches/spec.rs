//! What a watch asks the server for, and what it keeps of each object.

use smol_str::SmolStr;

use crate::model::{cluster::Remote, kind::KindRef, selector::Selector, shard::Shard, value::projection::Projection};

/// When a watch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StartPolicy {
    /// From the start. If its kind is a pattern, once for each kind that is served and matches.
    Always,
    /// Its kind is a pattern, and it runs for each kind that a reference names.
    OnDemand,
    /// In each other cluster that a chain enters.
    Remote,
}

/// One kind in one scope. In a plan it may stand for several.
#[derive(Clone, Debug)]
pub(crate) struct WatchSpec {
    pub kind: KindRef,
    /// None for all of them.
    pub namespaces: Vec<SmolStr>,
    pub shard: Option<Shard>,
    pub name: Option<SmolStr>,
    pub labels: Selector,
    /// As the server takes it. Only a tracked controller's own watch has one.
    pub field_selector: Option<SmolStr>,
    pub projection: Projection,
    pub start_policy: StartPolicy,
    /// Only an instance has one.
    pub cluster: Option<Remote>,
    /// Only packs need it, and they are meant to run without some of their kinds.
    pub is_for_packs: bool,
}

impl WatchSpec {
    /// Every object of one kind at home.
    pub fn all_of(kind: KindRef, projection: Projection) -> Self {
        Self {
            kind,
            namespaces: Vec::new(),
            shard: None,
            name: None,
            labels: Selector::default(),
            field_selector: None,
            projection,
            start_policy: StartPolicy::Always,
            cluster: None,
            is_for_packs: false,
        }
    }

    /// Whether an object can enter or leave it by an update.
    pub fn is_selective(&self) -> bool {
        !self.labels.selects_all() || self.field_selector.is_some()
    }

    /// Whether it is one kind at home, and so runs as it is.
    pub fn is_fixed(&self) -> bool {
        self.start_policy == StartPolicy::Always && !self.kind.kind.is_pattern()
    }

    /// The roles for a pack grant no Secrets, and so no other clusters, unless the user asks.
    pub fn may_be_forbidden(&self) -> bool {
        self.is_for_packs && (self.kind.kind.is_secret() || self.start_policy == StartPolicy::Remote)
    }

    /// Whether it would tell of an object in this namespace.
    pub fn covers(&self, namespace: &str) -> bool {
        self.part_for(namespace).is_some() && self.shard.is_none_or(|shard| shard.sees(namespace))
    }

    /// How many streams feed it: one for each namespace, or one for all.
    pub fn parts(&self) -> usize {
        self.namespaces.len().max(1)
    }

    /// The stream that tells of the objects in `namespace`.
    pub fn part_for(&self, namespace: &str) -> Option<usize> {
        (0..self.parts()).find(|part| self.part_covers(*part, namespace))
    }

    /// Whether the stream `part` is the one that reports objects of `namespace`. Those without one belong to the first.
    pub fn part_covers(&self, part: usize, namespace: &str) -> bool {
        self.namespaces.get(part).is_none_or(|own| own == namespace || (part == 0 && namespace.is_empty()))
    }
}
