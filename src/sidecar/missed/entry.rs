//! One waiter in one wait: what a request, a look and a wake each do to it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use smol_str::SmolStr;

use crate::{
    model::{change::Event, request::Request, sequence::Sequence},
    runtime::cluster::wake,
};

/// How many wakes a waiter gets before it counts as ignoring them.
pub(super) const TRIES: u32 = 3;
/// Each new request starts the grace period again, but a waiter whose picture never rests waits no more than this many.
const MOST_GRACE_PERIODS: u32 = 3;
/// However short the grace period is, a controller has this long to answer a wake.
const LEAST_PAUSE: Duration = Duration::from_secs(1);
/// A wake has helped once its waiter has been further on for this many grace periods.
const GRACE_PERIODS_TO_SETTLE: u32 = 12;
/// For this much longer its wakes are remembered, since a controller may try for minutes before it waits again.
const REMEMBERED: Duration = Duration::from_secs(3600);

/// What a look at one waiter finds.
#[derive(Clone, Debug, Default)]
pub(super) struct Finding {
    /// The needs for which it has missed its wake-up, if it stays so for `grace`.
    pub missed: Vec<SmolStr>,
    pub grace: Duration,
    /// The needs that it says it waits for.
    pub said: Vec<SmolStr>,
    /// It may turn out to have missed a wake-up, and the engine would not request it then.
    pub is_unsure: bool,
    pub is_gone: bool,
}

/// What a look leads to. Each has the request, and the needs that were missed.
#[derive(Debug)]
pub(super) enum Step {
    /// The waiter has missed its wake-up. This comes once, however often it is woken.
    Missed(Request, Vec<SmolStr>),
    /// The grace period is over, so every sink gets the request.
    Release(Request),
    /// The second look found no change, so the sinks that call out get it again.
    Repeat(Request),
    Helped(Request, Vec<SmolStr>),
    Ignored(Request, Vec<SmolStr>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// In its grace period, which first began then. If it has been woken before, that is as long as its pause.
    Held(Instant),
    /// With the sinks. Only one that calls out takes it further.
    Queued,
    /// Woken then, and waiting for the second look.
    Woken(Instant),
    /// It has stopped saying that it waits, and may yet say so again.
    Moved,
    Ignored,
}

/// What is known of the wakes for one missed wake-up.
#[derive(Default)]
pub(super) struct Wakes {
    /// How many there were, but for those that new requests brought while it waited for a second look.
    pub tries: u32,
    /// How many were not written, since the waiter had changed unseen.
    pub conflicts: u32,
    /// Since the last one, something other than the waiter has changed, so another may do better.
    pub has_news: bool,
    /// Every look since then has found it further on.
    moved_at: Option<Instant>,
    is_reported: bool,
    has_helped: bool,
    is_given_up: bool,
}

impl Wakes {
    /// For a new leader, which has its own tries.
    pub fn restarted(&self) -> Self {
        Self { is_reported: self.is_reported, ..Self::default() }
    }
}

pub(super) struct Entry {
    pub request: Request,
    /// When the newest request came.
    pub latest: Instant,
    pub stage: Stage,
    pub next_look: Instant,
    pub grace: Duration,
    /// The needs that it was last found to have missed.
    pub needs: Vec<SmolStr>,
    /// It has stayed so for a grace period.
    pub is_missed: bool,
    pub wakes: Wakes,
}

/// Whether the cause is only a write to the waiter, as when its controller says again that it waits.
pub(super) fn is_own_doing(Request { target, cause }: &Request) -> bool {
    cause.object == *target && cause.cluster.is_none() && cause.event == Event::Update && !cause.catch_up
}

impl Entry {
    pub fn new(request: Request, stage: Stage, grace: Duration, now: Instant) -> Self {
        let wakes = Wakes::default();
        Self { request, latest: now, stage, next_look: now + grace, grace, needs: Vec::new(), is_missed: false, wakes }
    }

    /// Takes a request that is kept back for `grace` at the least.
    pub fn hold(mut self, request: Request, grace: Duration, now: Instant) -> Self {
        let catch_up = request.cause.catch_up;
        self.wakes.has_news |= !is_own_doing(&request);
        match self.stage {
            // A catch-up must not put off what is under way, as it does at each change of leader.
            // After a reload the grace period may be shorter than it was.
            Stage::Held(_) | Stage::Woken(_) if catch_up => Self { next_look: self.next_look.min(now + grace), ..self },
            Stage::Held(_) | Stage::Woken(_) => Self { request, latest: now, ..self },
            // Its repeat is in a queue.
            Stage::Queued if self.wakes.tries > 0 => self,
            Stage::Queued | Stage::Moved | Stage::Ignored => {
                self.wakes.is_reported &= catch_up || self.wakes.tries > 0;
                Self { request, latest: now, stage: Stage::Held(now), next_look: now + grace, ..self }
            }
        }
    }

    /// Whether a wake for the needs in `missed` would only do again what has not worked.
    pub fn has_been_woken_for(&self, missed: &[SmolStr]) -> bool {
        self.wakes.tries > 0 && !self.wakes.has_news && missed.iter().all(|need| self.needs.contains(need))
    }

    /// It doubles with each wake.
    pub fn pause(&self) -> Duration {
        wake::pause(self.grace.max(LEAST_PAUSE), self.wakes.tries.saturating_sub(1))
    }

    /// When it has had its time to react, both to what happened at `since` and to the newest request.
    fn due(&self, since: Instant, time: Duration) -> Instant {
        (self.latest + self.grace).clamp(since + time, since + time * MOST_GRACE_PERIODS)
    }

    /// Says whether to keep it.
    pub fn look(&mut self, finding: Finding, is_leading: bool, now: Instant, steps: &mut Vec<Step>) -> bool {
        if !finding.missed.is_empty() {
            self.look_at_missed(finding, is_leading, now, steps);
            return true;
        }
        if finding.is_unsure {
            self.next_look = now + self.pause();
            return true;
        }
        if finding.is_gone {
            // One that was never seen to move may have been deleted because it was stuck.
            if self.wakes.moved_at.is_some() {
                self.count_as_helped(steps);
            }
            return false;
        }
        if !self.has_moved(&finding) {
            return false;
        }
        let moved_at = *self.wakes.moved_at.get_or_insert(now);
        let settled_at = moved_at + self.grace.max(LEAST_PAUSE) * GRACE_PERIODS_TO_SETTLE;
        if settled_at <= now {
            self.count_as_helped(steps);
        }
        self.stage = Stage::Moved;
        self.is_missed = false;
        self.next_look = if settled_at <= now { settled_at + REMEMBERED } else { settled_at };
        self.next_look > now
    }

    /// Whether it was woken, and says no more that it waits for what it had missed.
    fn has_moved(&self, finding: &Finding) -> bool {
        self.wakes.tries > 0 && !self.needs.is_empty() && !self.needs.iter().any(|need| finding.said.contains(need))
    }

    fn count_as_helped(&mut self, steps: &mut Vec<Step>) {
        if !self.wakes.has_helped && !self.wakes.is_given_up {
            self.wakes.has_helped = true;
            steps.push(Step::Helped(self.request.clone(), self.needs.clone()));
        }
    }

    fn look_at_missed(&mut self, finding: Finding, is_leading: bool, now: Instant, steps: &mut Vec<Step>) {
        if matches!(self.stage, Stage::Moved) {
            self.stage = Stage::Held(now);
        }
        if matches!(self.stage, Stage::Held(_)) && self.wakes.tries > 0 && !self.has_been_woken_for(&finding.missed) {
            // This is another missed wake-up. After a catch-up it may be the one that is known.
            let is_reported = self.is_missed && self.request.cause.catch_up;
            self.wakes = Wakes { is_reported, ..Wakes::default() };
        }
        self.wakes.moved_at = None;
        self.needs = finding.missed;
        self.grace = finding.grace;
        let due = match self.stage {
            Stage::Held(since) if self.wakes.tries == 0 => self.due(since, self.grace),
            Stage::Held(since) | Stage::Woken(since) => self.due(since, self.pause()),
            Stage::Queued | Stage::Moved | Stage::Ignored => now,
        };
        if due > now {
            self.next_look = due;
            return;
        }
        self.is_missed = true;
        self.next_look = now + self.pause();
        if is_leading && !std::mem::replace(&mut self.wakes.is_reported, true) {
            steps.push(Step::Missed(self.request.clone(), self.needs.clone()));
        }
        self.stage = match self.stage {
            // Another replica has taken over, and has its own tries.
            Stage::Woken(_) if !is_leading => Stage::Queued,
            Stage::Held(_) | Stage::Woken(_) if self.wakes.tries >= TRIES => {
                if !std::mem::replace(&mut self.wakes.is_given_up, true) {
                    steps.push(Step::Ignored(self.request.clone(), self.needs.clone()));
                }
                Stage::Ignored
            }
            Stage::Held(_) => {
                steps.push(Step::Release(self.next_request(now)));
                Stage::Queued
            }
            Stage::Woken(_) => {
                steps.push(Step::Repeat(self.next_request(now)));
                Stage::Queued
            }
            stage => stage,
        };
    }

    /// After a wake it is made anew, or that wake would seem to cover it.
    fn next_request(&mut self, now: Instant) -> Request {
        if self.wakes.tries > 0 {
            let cause = Arc::make_mut(&mut self.request.cause);
            cause.order = Sequence::now().0;
            cause.seen = now;
        }
        self.request.clone()
    }
}
