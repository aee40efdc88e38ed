//! The engine's judgment of each waiter, with no more in it than the search for roots needs.

use std::sync::Arc;

use super::{
    coverage::Unread,
    shared_list::{Pool, SharedList},
    snapshot::Snapshot,
};
use crate::{
    engine::status::{self, NeedStatus, Unreadable, WaitStatus},
    language::{
        rules::{Need, Wait},
        step::{Action, all_steps},
    },
    model::{change::Verdict, cluster::Remote, group_kind::GroupKind, id::RuleId, kind::ObjectKey},
};

/// One waiter in one wait, while it has work to do.
pub(super) struct WaiterInWait {
    pub waiter: ObjectKey,
    pub wait: Arc<Wait>,
    pub state: WaiterState,
    pub needs: Vec<NeedState>,
    /// The waiter says that it waits for a need that cannot be judged.
    pub says_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaiterState {
    Blocked,
    /// All that it lacks will come with time.
    NotYet,
    Missed,
    /// It looks missed, and its grace period has yet to pass.
    JustMet,
    Unknown,
    /// Its wait holds, and it shows no sign that a controller has begun its work.
    NotStarted,
    Holds,
}

impl WaiterState {
    /// Whether the wait accounts for the waiter's trouble.
    pub fn is_stuck(self) -> bool {
        matches!(self, Self::Blocked | Self::Missed | Self::JustMet)
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum NeedState {
    Met,
    /// It is met, and the waiter still says that it waits for it.
    Stale,
    NotYet,
    Unmet(SharedList<Blocker>),
    Unknown(Vec<Unseen>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Blocker {
    pub object: ObjectKey,
    pub cluster: Option<Remote>,
    pub is_absent: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unseen {
    /// The object has no name if a step searches the kind.
    Kind {
        object: ObjectKey,
        unread: Unread,
    },
    /// It is not in the files, which need not have all of its kind.
    LeftOut(ObjectKey),
    /// The need leads into the cluster that an object stands for, to objects of this kind.
    Cluster {
        of: ObjectKey,
        kind: GroupKind,
        /// The way in, and why that gave nothing. There is none while the cluster's `while` is false.
        entry: Option<(Remote, Unread)>,
    },
    Failure(String),
}

impl WaiterInWait {
    fn matters(&self) -> bool {
        match self.state {
            WaiterState::Holds => false,
            WaiterState::Missed | WaiterState::JustMet => true,
            _ => self.wait.report,
        }
    }

    pub fn unseen(&self) -> impl Iterator<Item = (&Need, &Unseen)> {
        self.wait.needs.iter().zip(&self.needs).flat_map(|(need, state)| {
            let unseen = if let NeedState::Unknown(unseen) = state { &unseen[..] } else { &[] };
            unseen.iter().map(move |unseen| (need, unseen))
        })
    }

    pub fn stale_needs(&self) -> impl Iterator<Item = &Need> {
        self.wait.needs.iter().zip(&self.needs).filter(|(_, state)| **state == NeedState::Stale).map(|(need, _)| need)
    }
}

/// The pairs whose wait does not simply hold.
pub(super) fn judge_all(snapshot: &mut Snapshot) -> Vec<WaiterInWait> {
    snapshot.engine.core.watches.now = snapshot.now();
    let mut waiters = snapshot.engine.core.all_waiters();
    waiters.retain(|(waiter, waits)| !waits.is_empty() && !snapshot.too_old.contains_key(&waiter.kind));
    let mut pairs = Vec::new();
    // The order of the input has no say.
    waiters.sort_unstable();
    let mut pool = Pool::default();
    for (waiter, waits) in &waiters {
        let judged = waits.iter().filter_map(|wait| judge(snapshot, *wait, waiter, &mut pool));
        pairs.extend(judged.filter(WaiterInWait::matters));
    }
    pairs
}

/// Nothing if the object is no waiter of the wait with this number, or has no work to do in it.
pub(super) fn judge(
    snapshot: &mut Snapshot,
    wait: RuleId,
    waiter: &ObjectKey,
    pool: &mut Pool<Blocker>,
) -> Option<WaiterInWait> {
    snapshot.engine.core.watches.now = snapshot.now();
    let coverage = &snapshot.coverage;
    let can_read = |asked: &ObjectKey, cluster: Option<&Remote>| {
        if cluster.is_none() && asked.kind.is_namespace() {
            snapshot.asked_namespaces.borrow_mut().insert(asked.name.clone());
        }
        match cluster {
            Some(cluster) => coverage.unread_in(cluster, &asked.kind).is_none(),
            None => coverage.unread(&asked.kind, &asked.namespace).is_none(),
        }
    };
    let status = snapshot.engine.core.wait_status(wait, waiter, &can_read).filter(|status| status.has_work.passes())?;
    let needs: Vec<_> = status.needs().map(|(need, own)| need_state(snapshot, &status, need, own, pool)).collect();
    let any = |wanted: fn(&NeedState) -> bool| needs.iter().any(wanted);
    // A `while` that reads the status shows that the kind has one.
    let is_untouched = snapshot.facts(waiter).is_some_and(|facts| !facts.health.has_status)
        && status.wait.r#while.reads().object.has_named("status");
    let state = if any(|need| matches!(need, NeedState::Unmet(_))) {
        WaiterState::Blocked
    } else if any(|need| *need == NeedState::NotYet) {
        WaiterState::NotYet
    } else if status.is_missed() {
        if snapshot.just_met.contains(waiter) { WaiterState::JustMet } else { WaiterState::Missed }
    } else if any(|need| matches!(need, NeedState::Unknown(_))) {
        WaiterState::Unknown
    } else if is_untouched {
        WaiterState::NotStarted
    } else {
        WaiterState::Holds
    };
    let says_unknown = status.needs.iter().any(|need| need.says && need.state == status::NeedState::Unknown);
    Some(WaiterInWait { waiter: status.waiter, wait: status.wait, state, needs, says_unknown })
}

fn need_state(
    snapshot: &Snapshot,
    wait: &WaitStatus,
    need: &Need,
    status: &NeedStatus,
    pool: &mut Pool<Blocker>,
) -> NeedState {
    match status.state {
        _ if wait.has_work == Verdict::Unknown => {
            NeedState::Unknown(vec![Unseen::Failure(format!("the `while` at {}", wait.wait.r#while.site.place()))])
        }
        status::NeedState::Met if status.says => NeedState::Stale,
        status::NeedState::Met => NeedState::Met,
        status::NeedState::Unmet if status.waits_for_time => NeedState::NotYet,
        status::NeedState::Unmet => {
            let blockers = status.blockers(need).map(|it| Blocker {
                object: it.key.clone(),
                cluster: it.cluster.clone(),
                is_absent: it.tested.is_none(),
            });
            let is_leaving = |blocker: &Blocker| {
                blocker.object != wait.waiter
                    && snapshot.facts(&blocker.object).is_some_and(|facts| facts.health.is_in_grace_period(wait.now))
            };
            let (leaving, blockers): (Vec<_>, Vec<_>) = blockers.partition(is_leaving);
            let (doubtful, blockers): (Vec<_>, Vec<_>) = blockers
                .into_iter()
                .partition(|blocker| !status.says && may_be_left_out(snapshot, &wait.waiter, blocker));
            if blockers.is_empty() && !doubtful.is_empty() {
                let unseen = |Blocker { object, .. }| Unseen::LeftOut(object);
                NeedState::Unknown(doubtful.into_iter().map(unseen).collect())
            } else if blockers.is_empty() && !leaving.is_empty() {
                NeedState::NotYet
            } else {
                NeedState::Unmet(pool.collect(blockers))
            }
        }
        status::NeedState::Unknown => {
            let unseen = status.unreadable.iter().filter_map(|unreadable| unseen(snapshot, need, unreadable));
            NeedState::Unknown(unseen.chain(status.failures.iter().cloned().map(Unseen::Failure)).collect())
        }
    }
}

/// Whether an absent object may only be missing from the files, since its waiter has failed and speaks of other things.
fn may_be_left_out(snapshot: &Snapshot, waiter: &ObjectKey, Blocker { object, cluster, is_absent }: &Blocker) -> bool {
    *is_absent
        && cluster.is_none()
        && snapshot.coverage.is_assumed(&object.kind, &object.namespace)
        && snapshot.fails_apart_from(waiter, object)
}

fn unseen(snapshot: &Snapshot, need: &Need, unreadable: &Unreadable) -> Option<Unseen> {
    let steps = all_steps(&need.chain);
    let mut abroad = steps.iter().skip_while(|step| !matches!(step.action, Action::Enter(_)));
    Some(match (unreadable, abroad.next().map(|step| &step.action)) {
        (Unreadable::Kind(asked, Some(cluster)), Some(Action::Enter(definition))) => Unseen::Cluster {
            of: ObjectKey::new(&definition.of.named.kind, cluster.namespace.clone(), cluster.name.clone()),
            kind: asked.kind.clone(),
            entry: Some((cluster.clone(), snapshot.coverage.unread_in(cluster, &asked.kind)?)),
        },
        (Unreadable::Kind(asked, _), _) => {
            Unseen::Kind { object: asked.clone(), unread: snapshot.coverage.unread(&asked.kind, &asked.namespace)? }
        }
        (Unreadable::Cluster(of), _) => Unseen::Cluster {
            of: of.clone(),
            kind: abroad.find_map(|step| step.action.gives())?.kind.clone(),
            entry: None,
        },
    })
}
