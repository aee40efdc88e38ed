//! Where one waiter stands, need by need. `explain`, rule tests and `doctor` read this.

use std::{sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};

use crate::{
    engine::mapper::eval::StepTrace,
    language::rules::{Need, Quantifier, Wait},
    model::{change::Verdict, cluster::Remote, kind::ObjectKey, value::Value},
};

#[derive(Clone, Debug)]
pub(crate) struct WaitStatus {
    pub wait: Arc<Wait>,
    pub waiter: ObjectKey,
    /// What is kept of the waiter.
    pub body: Value,
    pub now: Timestamp,
    /// The value of `while`, which is unknown if it fails.
    pub has_work: Verdict,
    /// One for each need, unless `while` is false.
    pub needs: Vec<NeedStatus>,
    /// What each step gave, by its number.
    pub steps: Vec<StepTrace>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum NeedState {
    Met,
    Unmet,
    /// An expression failed, or a kind cannot be read and the objects in view do not decide it.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NeedStatus {
    pub state: NeedState,
    /// Whether its `says` is true.
    pub says: bool,
    /// The objects that were tested, and those on the way that are absent.
    pub reached: Vec<Reached>,
    pub unreadable: Vec<Unreadable>,
    pub failures: Vec<String>,
    /// It is unmet, and will not be once enough time has passed.
    pub waits_for_time: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Reached {
    pub key: ObjectKey,
    pub cluster: Option<Remote>,
    /// What is kept of it, and the verdict of the test. An absent object has neither.
    pub tested: Option<(Value, Verdict)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unreadable {
    /// What a step asked for. That of a search has no name, and its kind may be a pattern.
    Kind(ObjectKey, Option<Remote>),
    /// The cluster that this object stands for is not connected, since its `while` is false.
    Cluster(ObjectKey),
}

/// The waiters with work for which one need is unmet.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Blocked {
    pub waiters: usize,
    /// For how long one of them has been seen blocked, by this need or another.
    pub longest: SignedDuration,
}

impl WaitStatus {
    pub fn needs(&self) -> impl Iterator<Item = (&Need, &NeedStatus)> {
        self.wait.needs.iter().zip(&self.needs)
    }

    pub fn unmet(&self) -> impl Iterator<Item = (&Need, &NeedStatus)> {
        self.needs().filter(|(_, status)| status.state == NeedState::Unmet)
    }

    /// For waking, what is unknown counts as met.
    pub fn holds(&self) -> bool {
        self.has_work.passes() && self.unmet().next().is_none()
    }

    /// The needs that are met, and that the waiter still says it waits for.
    pub fn stale_needs(&self) -> impl Iterator<Item = &Need> {
        self.needs().filter(|(_, status)| status.state == NeedState::Met && status.says).map(|(need, _)| need)
    }

    /// Whether the waiter looks as if it had missed a wake-up. `doctor` and `--only-missed` both judge by this.
    pub fn is_missed(&self) -> bool {
        // It may be right to say that it waits, for what we cannot see.
        let may_be_waiting = self.needs.iter().any(|need| need.says && need.state == NeedState::Unknown);
        self.has_work == Verdict::Yes && self.holds() && !may_be_waiting && self.stale_needs().next().is_some()
    }
}

/// For how long a waiter must look as if it had missed these needs, before it counts as having done so.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) fn grace_period<'a>(missed: impl Iterator<Item = &'a Need>, default: Duration) -> Duration {
    missed.map(|need| need.grace.unwrap_or(default)).max().unwrap_or(default)
}

impl NeedStatus {
    /// The objects that make it unmet. There are none if an `any` reaches nothing.
    pub fn blockers(&self, need: &Need) -> impl Iterator<Item = &Reached> {
        let is_none = need.test.quantifier == Quantifier::None;
        let blocks =
            move |reached: &&Reached| reached.tested.as_ref().is_some_and(|it| it.1 == Verdict::Yes) == is_none;
        self.reached.iter().filter(|_| self.state == NeedState::Unmet).filter(blocks)
    }
}
