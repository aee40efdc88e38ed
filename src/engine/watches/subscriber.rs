//! One use of a watch. A watch runs for as long as it has any.

use crate::{
    engine::store::index::IndexSpec,
    model::{
        id::{PlannedWatchId, RuleId},
        value::projection::Projection,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It acts on the watch's events.
    Source,
    /// It looks objects up in the watch's store.
    Read,
}

/// What tells the subscribers of the engine apart. Another owner of watches has keys of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SubscriberKey {
    pub owner: RuleId,
    pub planned: PlannedWatchId,
    pub role: Role,
}

#[derive(Clone)]
pub(crate) struct Subscriber<K = SubscriberKey> {
    pub key: K,
    pub indexes: Vec<IndexSpec>,
    /// The fields that it reads, and those of which it needs former states.
    pub fields: Projection,
    pub former: Projection,
}

impl<K> Subscriber<K> {
    /// One that needs no index and no former state.
    pub fn new(key: K) -> Self {
        Self { key, indexes: Vec::new(), fields: Projection::default(), former: Projection::default() }
    }
}
