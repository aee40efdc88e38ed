//! Which request a sink gets next, and when. It is synchronous, and the time is passed in.
//!
//! A rule's request for a target waits in one place: in a line, or with its target while that is in flight, backing
//! off or over its rate.

mod job;
mod lines;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use hashbrown::{HashMap, HashSet};
use smol_str::SmolStr;

pub(crate) use self::job::{Job, Outcome};
use self::{
    job::{Attempt, Line},
    lines::Lines,
};
use super::{
    missed::Waits,
    pace::{Bucket, CatchUpDebounce, CatchUpSize, Policy},
};
use crate::{
    model::{kind::ObjectKey, request::Request},
    runtime::cluster::retry::delays,
};

/// How many requests a sink that may fail has in flight. Targets that have failed get half, since they may hang again.
const IN_FLIGHT: usize = 32;
const TARGET_BURST: f64 = 5.0;
/// A target that has used up its rate this many times without a rest is more than a burst.
const LOOP_LENGTH: u64 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SinkStats {
    pub sent: u64,
    pub gone: u64,
    pub retries: u64,
    /// Requests that waited for their target's rate.
    pub slowed: u64,
    /// Requests that are owed now, repeats included.
    pub depth: usize,
    /// How long the oldest of them has been due.
    pub age: Duration,
}

pub(crate) struct Schedule {
    policy: Policy,
    pub(super) waits: Arc<Waits>,
    lines: Lines,
    targets: HashMap<ObjectKey, Target>,
    timers: BTreeSet<(Instant, ObjectKey)>,
    overall: Bucket,
    catching_up: Bucket,
    debounce: CatchUpDebounce,
    quiet_until: Instant,
    last_sent: Instant,
    /// How many requests it has been given.
    pushed: u64,
    in_flight: usize,
    retries_in_flight: usize,
    stats: SinkStats,
    recent_failures: u64,
}

/// Kept only while there is something to remember.
struct Target {
    /// Since when the request in flight has waited.
    in_flight: Option<Instant>,
    /// At most one for each rule.
    held: Vec<Job>,
    /// The rule whose request goes next, since it has lost a turn to another rule's.
    reserved_for: Option<SmolStr>,
    failures: usize,
    retry_at: Instant,
    bucket: Bucket,
    slowed: u64,
    timer: Option<Instant>,
}

impl Target {
    fn hold(&mut self, job: Job) {
        if let Some(held) = self.held.iter_mut().find(|held| held.request.rule() == job.request.rule()) {
            held.merge(job);
        } else {
            self.held.reserve_exact(1);
            self.held.push(job);
        }
    }

    fn free_at(&self, now: Instant) -> Instant {
        self.retry_at.max(now + self.bucket.wait(now))
    }

    /// The jobs that go back to the lines, now that it is free. Those that have had their turn go one at a time.
    fn release(&mut self) -> Vec<Job> {
        let mut jobs: Vec<_> = self.held.extract_if(.., |job| !job.has_had_turn).collect();
        if !self.held.is_empty() {
            let next = self.held.remove(0);
            self.reserved_for = Some(next.request.cause.rule.clone());
            jobs.push(next);
        }
        jobs
    }
}

impl Schedule {
    pub fn new(policy: Policy, now: Instant) -> Self {
        // With room for a second token, one that is spent late does not put off the next.
        let catch_up_burst = (policy.catch_up_rate.unwrap_or_default() / 10.0).max(2.0);
        Self {
            policy,
            waits: Arc::default(),
            lines: Lines::default(),
            targets: HashMap::new(),
            timers: BTreeSet::new(),
            overall: Bucket::new(policy.rate, policy.rate.unwrap_or_default(), now),
            catching_up: Bucket::new(policy.catch_up_rate, catch_up_burst, now),
            debounce: CatchUpDebounce::default(),
            quiet_until: now,
            last_sent: now,
            pushed: 0,
            in_flight: 0,
            retries_in_flight: 0,
            stats: SinkStats::default(),
            recent_failures: 0,
        }
    }

    /// Has live first tries always go first, in the order in which they came, to show what that starves.
    #[cfg(test)]
    pub fn without_fairness(mut self) -> Self {
        self.lines.is_unfair = true;
        self
    }

    pub fn push(&mut self, request: Request, now: Instant) {
        self.pushed += 1;
        let job = Job::new(request, self.pushed, now);
        if job.catch_up && self.policy.catch_up_rate.is_some() {
            self.debounce.arrived(now);
        }
        let is_busy = |target: &&mut Target| target.in_flight.is_some() || !target.held.is_empty();
        match self.targets.get_mut(&job.request.target).filter(is_busy) {
            Some(target) if !self.lines.has_like(&job.request) => target.hold(job),
            _ => self.lines.push(job),
        }
    }

    /// The request to send now, of which [`Self::finish`] must be told. If there is none, see [`Self::wake_at`].
    pub fn next(&mut self, now: Instant) -> Option<Job> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.settle(&key, now);
        }
        self.announce_catch_up(now);
        loop {
            let open = Line::ALL.map(|line| self.opens_at(line, now).is_some_and(|at| at <= now).then_some(line));
            let job = self.lines.pop(open.into_iter().flatten(), now)?;
            let Some(job) = self.admit(job, now) else { continue };
            self.overall.spend(now);
            if job.catch_up {
                self.catching_up.spend(now);
            }
            self.in_flight += 1;
            return Some(job);
        }
    }

    /// When [`Self::next`] may have something, if nothing is pushed or finished before.
    pub fn wake_at(&self, now: Instant) -> Option<Instant> {
        let timer = self.timers.first().map(|(due, _)| *due);
        let lines = Line::ALL.into_iter().filter_map(|line| self.opens_at(line, now));
        lines.chain(timer).chain(self.debounce.due_at()).min()
    }

    /// When the head of a line may go. `None` if something other than time is in its way.
    fn opens_at(&self, line: Line, now: Instant) -> Option<Instant> {
        let due = self.lines.due_at(line)?;
        let is_full =
            self.in_flight >= IN_FLIGHT || line.attempt == Attempt::Retry && self.retries_in_flight >= IN_FLIGHT / 2;
        if self.policy.may_fail && is_full || line.catch_up && self.debounce.holds_back() {
            return None;
        }
        let own_wait = if line.catch_up { self.catching_up.wait(now) } else { Duration::ZERO };
        Some(due.max(self.quiet_until).max(now + self.overall.wait(now).max(own_wait)))
    }

    /// Gives the job back, unless it must wait for its target.
    fn admit(&mut self, job: Job, now: Instant) -> Option<Job> {
        let Policy { sink, may_fail, target_rate, .. } = self.policy;
        if !may_fail && target_rate.is_none() {
            return Some(job);
        }
        let key = job.request.target.clone();
        let target = self.targets.entry(key.clone()).or_insert_with(|| Target {
            in_flight: None,
            held: Vec::new(),
            reserved_for: None,
            failures: 0,
            retry_at: now,
            bucket: Bucket::new(target_rate, TARGET_BURST, now),
            slowed: 0,
            timer: None,
        });
        target.reserved_for.take_if(|rule| rule == job.request.rule());
        if target.in_flight.is_some() || target.reserved_for.is_some() || target.free_at(now) > now {
            target.hold(Job { has_had_turn: true, ..job });
            self.settle(&key, now);
            return None;
        }
        let job = Job { has_had_turn: false, ..job };
        target.in_flight = Some(job.since);
        self.retries_in_flight += usize::from(target.failures > 0);
        target.bucket.spend(now);
        if target.failures == 0 && !target.bucket.wait(now).is_zero() {
            self.stats.slowed += 1;
            target.slowed += 1;
            if target.slowed >= LOOP_LENGTH && target.slowed.is_power_of_two() {
                let cause = &job.request.cause;
                tracing::warn!(sink, rule = %cause.rule, cause = %cause.object, times = target.slowed, "{key} is requested as fast as --target-rate allows; if its controller answers with a change that fires the rule, that is a loop");
            }
        }
        Some(job)
    }

    /// Where the sink calls out, the second look at a waiter may take the place of its repeat.
    fn repeat_after(&self, job: &Job) -> Option<Duration> {
        let gets_second_look = || self.policy.may_fail && self.waits.second_look_suffices(&job.request);
        self.policy.repeat_after.filter(|_| !job.is_repeat && !gets_second_look())
    }

    /// Gives the delay since its cause, if this was the first delivery of a live request.
    pub fn finish(&mut self, job: Job, outcome: &Outcome, now: Instant) -> Option<Duration> {
        self.in_flight -= 1;
        self.count(&job.request, outcome, now);
        let is_live = *outcome == Outcome::Sent && !job.is_repeat && !job.catch_up && !job.request.cause.catch_up;
        let delay = is_live.then(|| now.saturating_duration_since(job.since.min(job.request.cause.seen)));
        let key = job.request.target.clone();
        let mut has_successor = false;
        if let Some(target) = self.targets.get_mut(&key) {
            target.in_flight = None;
            self.retries_in_flight -= usize::from(target.failures > 0);
            if matches!(outcome, Outcome::Failed(_) | Outcome::Busy(..)) {
                target.retry_at = now + delays().nth(target.failures.min(16)).unwrap_or_default();
                target.failures += 1;
                target.hold(Job { is_retry: true, ..job.clone() });
            } else {
                target.failures = 0;
            }
            has_successor = target.held.iter().any(|held| held.request.rule() == job.request.rule());
        }
        // A successor gets a repeat of its own.
        if matches!(outcome, Outcome::Sent | Outcome::Covered)
            && let Some(pause) = self.repeat_after(&job)
            && !has_successor
            && !self.lines.has_like(&job.request)
        {
            self.lines.push(Job { is_repeat: true, is_retry: false, since: now + pause, ..job });
        }
        self.settle(&key, now);
        delay
    }

    /// Logs the 1st, 2nd, 4th, 8th... failure, since a sink that is down fails on every request.
    fn count(&mut self, request: &Request, outcome: &Outcome, now: Instant) {
        let sink = self.policy.sink;
        let target = &request.target;
        if let Outcome::Busy(_, pause) = outcome {
            self.quiet_until = self.quiet_until.max(now + *pause);
        }
        match outcome {
            Outcome::Sent => {
                self.stats.sent += 1;
                self.last_sent = now;
            }
            Outcome::Covered | Outcome::Needless => {}
            Outcome::Gone => {
                self.stats.gone += 1;
                tracing::debug!(sink, rule = request.rule(), "{target} does not exist, so its request is dropped");
            }
            Outcome::Failed(cause) | Outcome::Busy(cause, _) => {
                self.stats.retries += 1;
                self.recent_failures += 1;
                if self.recent_failures.is_power_of_two() {
                    let failures = self.recent_failures;
                    tracing::warn!(sink, failures, "cannot deliver the request for {target}: {cause}; retrying");
                }
            }
        }
    }

    /// Puts in line what a target may send, and then sets its timer or forgets it.
    fn settle(&mut self, key: &ObjectKey, now: Instant) {
        let Some(target) = self.targets.get_mut(key) else { return };
        if let Some(timer) = target.timer.take() {
            self.timers.remove(&(timer, key.clone()));
        }
        let free_at = target.free_at(now);
        if target.in_flight.is_none() && target.reserved_for.is_none() && free_at <= now {
            for job in target.release() {
                self.lines.push(Job { is_retry: target.failures > 0, ..job });
            }
        }
        if target.in_flight.is_some() || target.reserved_for.is_some() {
            return;
        }
        let rested_at = Some(target.bucket.full_at).filter(|full_at| *full_at > now);
        target.timer = if target.held.is_empty() { rested_at } else { Some(free_at) };
        if let Some(timer) = target.timer {
            self.timers.insert((timer, key.clone()));
        } else if target.failures == 0 {
            self.targets.remove(key);
            if self.targets.is_empty() {
                self.targets.shrink_to(64);
                self.recent_failures = 0;
            }
        }
    }

    fn announce_catch_up(&mut self, now: Instant) {
        if !self.lines.has_catch_up() {
            self.debounce.all_sent();
        } else if self.debounce.due_at().is_some_and(|due| due <= now) {
            if let Some(news) = self.catch_up_size().describe(&self.policy) {
                tracing::info!(sink = self.policy.sink, "catching up: {news}");
            }
            self.debounce.announced();
        }
    }

    fn catch_up_size(&self) -> CatchUpSize {
        let mut size = CatchUpSize::default();
        for job in self.jobs().filter(|job| job.catch_up) {
            size.requests += usize::from(!job.is_repeat);
            size.repeats += usize::from(job.is_repeat || self.repeat_after(job).is_some());
        }
        size
    }

    /// All but those in flight.
    fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.lines.jobs().chain(self.targets.values().flat_map(|target| &target.held))
    }

    /// The jobs that have been due for `patience`, and have failed or wait for a sink that has taken nothing for as long.
    pub(super) fn stuck(&self, patience: Duration, now: Instant) -> impl Iterator<Item = &Job> {
        let is_stalled = self.last_sent + patience <= now;
        self.jobs().filter(move |job| job.since + patience <= now && (job.is_retry || is_stalled))
    }

    /// Drops the jobs with these numbers, whose targets are gone. One that has taken in a newer request has another.
    pub(super) fn drop_gone(&mut self, numbers: &HashSet<u64>, now: Instant) {
        let is_gone = |job: &Job| numbers.contains(&job.number);
        let mut dropped = self.lines.extract(is_gone);
        for target in self.targets.values_mut() {
            dropped.extend(target.held.extract_if(.., |job| is_gone(job)));
        }
        for Job { request, .. } in dropped {
            self.count(&request, &Outcome::Gone, now);
            if let Some(target) = self.targets.get_mut(&request.target).filter(|target| target.in_flight.is_none()) {
                target.failures = 0;
                target.reserved_for = None;
            }
            self.settle(&request.target, now);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight == 0 && self.jobs().next().is_none()
    }

    pub fn stats(&self, now: Instant) -> SinkStats {
        let in_flight = self.targets.values().filter_map(|target| target.in_flight);
        let oldest = self.jobs().map(|job| job.since).chain(in_flight).min();
        let held: usize = self.targets.values().map(|target| target.held.len()).sum();
        SinkStats {
            depth: self.in_flight + self.lines.len() + held,
            age: oldest.map_or(Duration::ZERO, |since| now.saturating_duration_since(since)),
            ..self.stats
        }
    }
}

#[cfg(test)]
mod tests;
