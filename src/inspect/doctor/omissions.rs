//! What the findings leave out.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    causes::Causes,
    coverage::Unread,
    facts::Facts,
    judge::{Unseen, WaiterState},
    snapshot::Snapshot,
};
use crate::{
    conventions::health::{State, Weight},
    model::{group_kind::GroupKind, kind::ObjectKey},
};

#[derive(Default)]
pub(crate) struct Omissions {
    /// The roots that show no failure, and are known to be young.
    pub(super) under_way: BTreeSet<ObjectKey>,
    /// How many findings would have been hidden as young, if the input said its time.
    pub(super) perhaps_young: usize,
    /// How many findings `--older-than` hides.
    pub(super) young: usize,
    /// How many objects may be about to notice that their wait is over.
    pub(super) just_met: usize,
    /// Waiters that wait only for a time to come, if the input does not say its time. It may have come since.
    pub(super) perhaps_due: BTreeSet<ObjectKey>,
    /// The kinds that some need asks for and the input lacks, where that led to no finding.
    pub(super) lacking: BTreeSet<GroupKind>,
    /// The objects whose clusters a need leads into, and which were not entered since nobody asked for that.
    pub(super) not_entered: BTreeSet<ObjectKey>,
    /// The custom kinds of which an object has no status, where nothing shows whether it should.
    pub(super) without_status: BTreeSet<GroupKind>,
    /// The objects that would be unwell if they were not paused.
    pub(super) paused: BTreeSet<ObjectKey>,
    /// The kinds that the server refused or could not give, by the reason.
    pub(super) refused: BTreeMap<Unread, BTreeSet<GroupKind>>,
    /// The API versions that are older than the packs.
    pub(super) too_old: BTreeSet<String>,
    /// An expression that failed, if any did where that led to no finding.
    pub(super) failure: Option<String>,
    /// Some of the input was broken.
    pub is_partial: bool,
}

impl Omissions {
    /// Whether a finding may be hidden in something that should have been read.
    pub fn may_hide_a_finding(&self) -> bool {
        self.is_partial || !self.refused.is_empty() || self.failure.is_some()
    }

    /// `is_passed_over` tells the objects that are asked about, and are in no finding.
    pub(super) fn add_unjudged(
        &mut self,
        snapshot: &Snapshot,
        causes: &Causes,
        is_passed_over: impl Fn(&ObjectKey) -> bool,
    ) {
        for (kind, _, unread) in snapshot.coverage.failures() {
            self.refused.entry(unread.clone()).or_default().insert(kind.clone());
        }
        self.too_old = snapshot.too_old.values().map(ToString::to_string).collect();
        let now = snapshot.now();
        for (object, Facts { health, .. }) in snapshot.all_facts() {
            match health.state(now) {
                State::Paused
                    if health.signs.iter().any(|sign| sign.weight <= Weight::NotReady) && is_passed_over(object) =>
                {
                    self.paused.insert(object.clone());
                }
                State::Silent
                    if !health.has_status && snapshot.kinds.may_get_status(&object.kind) && is_passed_over(object) =>
                {
                    self.without_status.insert(object.kind.clone());
                }
                _ => {}
            }
        }
        let mut just_met = BTreeSet::new();
        for pair in causes.pairs.iter().filter(|pair| is_passed_over(&pair.waiter)) {
            match pair.state {
                WaiterState::JustMet => {
                    just_met.insert(&pair.waiter);
                }
                WaiterState::NotYet if !snapshot.knows_the_time() => {
                    self.perhaps_due.insert(pair.waiter.clone());
                }
                _ => {}
            }
            for (_, unseen) in pair.unseen() {
                match unseen {
                    Unseen::Kind { object, unread: Unread::NotInInput } => {
                        self.lacking.insert(object.kind.clone());
                    }
                    Unseen::Cluster { of, entry: Some((_, Unread::NotInInput)), .. } => {
                        self.not_entered.insert(of.clone());
                    }
                    Unseen::Cluster { kind, entry: Some((_, unread)), .. } => {
                        self.refused.entry(unread.clone()).or_default().insert(kind.clone());
                    }
                    Unseen::Failure(failure) if self.failure.is_none() => {
                        self.failure = Some(format!("{}: {failure}", pair.waiter));
                    }
                    _ => {}
                }
            }
        }
        self.just_met = just_met.len();
    }
}
