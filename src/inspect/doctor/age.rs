//! How old a trouble is, and whether it is merely under way.

use std::time::Duration;

use jiff::Timestamp;

use super::{
    Verdict,
    causes::{Causes, Relation, Root},
    snapshot::Snapshot,
};
use crate::{
    conventions::health::{State, Weight},
    model::kind::ObjectKey,
};

/// For this long, what shows no failure is taken to be under way.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

pub(super) fn between(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

pub(super) struct Ages<'a> {
    snapshot: &'a Snapshot,
    causes: &'a Causes,
    /// For each node, the earliest sign of trouble at it or behind it.
    earliest: Vec<Option<Timestamp>>,
    /// For each node, whether an object at it or behind it has failed.
    has_failure: Vec<bool>,
}

impl<'a> Ages<'a> {
    pub fn new(snapshot: &'a Snapshot, causes: &'a Causes) -> Self {
        // A rollout may rightly take hours, so its start says nothing of the step that it is at.
        let since = |node| Some((node, snapshot.facts(causes.object(node))?.health.since(Weight::NotReady)?));
        let mut times: Vec<_> = causes.graph.nodes().filter_map(since).collect();
        times.sort_by_key(|(_, time)| *time);
        let has_failure = causes.reached_from(|object| snapshot.state(object) == State::Failed);
        Self { snapshot, causes, earliest: causes.graph.spread(times), has_failure }
    }

    /// The earliest sign that has a time.
    fn first_sign(&self, object: &ObjectKey, root: &Root) -> Option<Timestamp> {
        let health = self.snapshot.facts(object).map(|facts| &facts.health);
        let own = health.and_then(|health| health.since(Weight::Pause));
        let of_events = self.snapshot.warnings(object).filter_map(|warning| warning.first);
        root.nodes.iter().filter_map(|node| self.earliest[node.0]).chain(own).chain(of_events).min()
    }

    /// Without a sign that has a time, the trouble may be as old as the object, or as those that refer to it.
    pub fn since(&self, object: &ObjectKey, root: &Root) -> Option<Timestamp> {
        let created = |object| self.snapshot.facts(object)?.created;
        let of_referrers =
            || self.causes.edges_to(object).filter_map(|edge| created(self.causes.object(edge.from))).min();
        let of_lease = self.snapshot.leases.get(object).map(|lease| lease.renewed);
        of_lease.or_else(|| self.first_sign(object, root)).or_else(|| created(object)).or_else(of_referrers)
    }

    /// Whether it shows no failure, and began less than `patience` before the time of the input.
    pub fn looks_under_way(&self, object: &ObjectKey, root: &Root, verdict: Verdict, patience: Duration) -> bool {
        let Some(facts) = self.snapshot.facts(object) else { return false };
        let has_own_need = self.causes.own_needs(object).next().is_some();
        let can_move = match self.snapshot.state(object) {
            State::Paused => !has_own_need,
            State::Silent => has_own_need || self.causes.pairs_of(object).next().is_some(),
            _ => true,
        };
        let mut links = self.causes.edges_to(object).filter_map(|edge| self.causes.link(edge));
        let began = self.first_sign(object, root).or(facts.last_write);
        matches!(verdict, Verdict::Blocked | Verdict::Unknown)
            && can_move
            && !root.nodes.iter().any(|node| self.has_failure[node.0])
            && links.all(|link| link.relation > Relation::Obstacle)
            && began.is_some_and(|began| between(began, self.snapshot.now()) < patience)
    }
}
