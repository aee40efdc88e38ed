//! Which request a sink gets next, and when. It is synchronous, and the time is passed in.
//!
//! A rule's request for a target waits in one place: in a line, or with its target while that is in flight, backing
//! off or over its rate.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use hashbrown::HashMap;
use smol_str::SmolStr;

use super::{
    missed::Waits,
    pace::{Bucket, CatchUpDebounce, Policy},
};
use crate::{
    cluster::error::delays,
    delivery::queue::{Entry, Queue},
    diagnostic::text::counted,
    model::{kind::ObjectKey, request::Request},
};

/// How many requests a sink that may fail has in flight. Targets that have failed get half, since they may hang again.
const IN_FLIGHT: usize = 32;
const TARGET_BURST: f64 = 5.0;
/// A target that has used up its rate this many times without a rest is more than a burst.
const LOOP_LENGTH: u64 = 4;

/// A request, with the time at which it began to wait.
pub(super) type Job = Entry<Instant>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Sent,
    /// There is no such object, so there is nobody to wake.
    Gone,
    /// Its waiter has moved on, or has been woken for another wait.
    Needless,
    Failed(String),
    /// It failed, and the sink asks for nothing more for this long.
    Busy(String, Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SinkStats {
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

pub(super) struct Schedule {
    policy: Policy,
    pub waits: Arc<Waits>,
    fresh: Queue<Instant>,
    /// For targets whose last try failed.
    again: Queue<Instant>,
    retries_have_the_turn: bool,
    targets: HashMap<ObjectKey, Target>,
    timers: BTreeSet<(Instant, ObjectKey)>,
    overall: Bucket,
    catching_up: Bucket,
    debounce: CatchUpDebounce,
    quiet_until: Instant,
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
    /// Each with the time at which it is due.
    repeats: Vec<Job>,
    /// The rules whose waiting request is a repeat already, and whether that is part of a catch-up.
    repeating: Vec<(SmolStr, bool)>,
    failures: usize,
    retry_at: Instant,
    bucket: Bucket,
    slowed: u64,
    timer: Option<Instant>,
}

impl Target {
    fn hold(&mut self, job: Job) {
        let Some(held) = self.held.iter_mut().find(|held| held.request.rule() == job.request.rule()) else {
            self.held.reserve_exact(1);
            return self.held.push(job);
        };
        (held.catch_up, held.note) = (held.catch_up && job.catch_up, held.note.min(job.note));
        if job.request.cause.order > held.request.cause.order {
            held.request = job.request;
        }
    }

    fn free_at(&self, now: Instant) -> Instant {
        self.retry_at.max(now + self.bucket.wait(now))
    }

    /// Says whether the waiting request of `rule` was a repeat.
    fn stop_repeating(&mut self, rule: &str) -> bool {
        self.repeats.retain(|repeat| repeat.request.rule() != rule);
        self.repeating.extract_if(.., |(repeating, _)| repeating == rule).count() > 0
    }

    /// How many of its repeats of a catch-up are in a line.
    fn catch_up_repeats_in_line(&self) -> usize {
        let is_held = |rule: &str| self.held.iter().any(|held| held.request.rule() == rule);
        let unheld = self.repeating.iter().filter(|(rule, catch_up)| *catch_up && !is_held(rule)).count();
        unheld.saturating_sub(self.in_flight.iter().count())
    }
}

impl Schedule {
    pub fn new(policy: Policy, now: Instant) -> Self {
        Self {
            policy,
            waits: Arc::default(),
            fresh: Queue::default(),
            again: Queue::default(),
            retries_have_the_turn: false,
            targets: HashMap::new(),
            timers: BTreeSet::new(),
            overall: Bucket::new(policy.rate, policy.rate.unwrap_or_default(), now),
            catching_up: Bucket::new(policy.catch_up_rate, policy.catch_up_rate.unwrap_or_default() / 10.0, now),
            debounce: CatchUpDebounce::default(),
            quiet_until: now,
            in_flight: 0,
            retries_in_flight: 0,
            stats: SinkStats::default(),
            recent_failures: 0,
        }
    }

    pub fn push(&mut self, request: Request, now: Instant) {
        let job = Job { catch_up: request.cause.catch_up, request, note: now };
        if job.catch_up && self.policy.catch_up_rate.is_some() {
            self.debounce.arrived(now);
        }
        let mut target = self.targets.get_mut(&job.request.target);
        if let Some(target) = &mut target {
            // This one gets a repeat of its own.
            target.stop_repeating(job.request.rule());
        }
        let is_in = |line: &Queue<Instant>| !line.is_empty() && line.has_like(&job.request);
        match target {
            _ if is_in(&self.again) => self.again.push_entry(job),
            Some(target) if (target.in_flight.is_some() || !target.held.is_empty()) && !is_in(&self.fresh) => {
                target.hold(job);
            }
            _ => self.fresh.push_entry(job),
        }
    }

    /// The request to send now, of which [`Self::finish`] must be told. If there is none, see [`Self::wake_at`].
    pub fn next(&mut self, now: Instant) -> Option<Job> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.settle(&key, now);
        }
        self.announce_catch_up(now);
        loop {
            let job = self.pop(now)?;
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
        [timer, self.debounce.due_at(), self.opens_at(false, now), self.opens_at(true, now)].into_iter().flatten().min()
    }

    /// When the head of a line may go. `None` if only something other than a rate is in its way.
    fn opens_at(&self, retries: bool, now: Instant) -> Option<Instant> {
        let (catch_up, _) = if retries { &self.again } else { &self.fresh }.notes().next()?;
        let is_full = self.in_flight >= IN_FLIGHT || retries && self.retries_in_flight >= IN_FLIGHT / 2;
        if self.policy.may_fail && is_full || catch_up && self.debounce.holds_back() {
            return None;
        }
        let wait = self.overall.wait(now).max(if catch_up { self.catching_up.wait(now) } else { Duration::ZERO });
        Some(self.quiet_until.max(now + wait))
    }

    /// Live first tries go first. Retries and catch-up take turns, so that neither starves the other.
    fn pop(&mut self, now: Instant) -> Option<Job> {
        let is_open = |retries| self.opens_at(retries, now).is_some_and(|opens| opens <= now);
        let is_live = self.fresh.notes().next().is_some_and(|(catch_up, _)| !catch_up);
        let retries = match (is_open(false), is_open(true)) {
            (false, false) => return None,
            (true, true) if !is_live => {
                self.retries_have_the_turn ^= true;
                self.retries_have_the_turn
            }
            (fresh, _) => !fresh,
        };
        if retries { self.again.pop_entry() } else { self.fresh.pop_entry() }
    }

    /// Gives the job back, unless it must wait for its target.
    fn admit(&mut self, job: Job, now: Instant) -> Option<Job> {
        let Policy { sink, may_fail, target_rate, repeat_after, .. } = self.policy;
        if !may_fail && target_rate.is_none() && repeat_after.is_none() {
            return Some(job);
        }
        let key = job.request.target.clone();
        let target = self.targets.entry(key.clone()).or_insert_with(|| Target {
            in_flight: None,
            held: Vec::new(),
            repeats: Vec::new(),
            repeating: Vec::new(),
            failures: 0,
            retry_at: now,
            bucket: Bucket::new(target_rate, TARGET_BURST, now),
            slowed: 0,
            timer: None,
        });
        if target.in_flight.is_some() || target.free_at(now) > now {
            target.hold(job);
            self.settle(&key, now);
            return None;
        }
        target.in_flight = Some(job.note);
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

    /// Where the sink calls out, the second look at a waiter takes the place of its repeat.
    fn is_repeated(&self, request: &Request) -> bool {
        self.policy.repeat_after.is_some() && !(self.policy.may_fail && self.waits.first_look(request).is_some())
    }

    /// Gives the delay since its cause, if this was the first delivery of a live request.
    pub fn finish(&mut self, mut job: Job, outcome: Outcome, now: Instant) -> Option<Duration> {
        self.in_flight -= 1;
        self.count(&job.request, &outcome, now);
        let is_live = outcome == Outcome::Sent && !job.catch_up && !job.request.cause.catch_up;
        let mut delay = is_live.then(|| now.saturating_duration_since(job.note.min(job.request.cause.seen)));
        let is_repeated = self.is_repeated(&job.request);
        let Some(target) = self.targets.get_mut(&job.request.target) else { return delay };
        let key = job.request.target.clone();
        target.in_flight = None;
        self.retries_in_flight -= usize::from(target.failures > 0);
        if matches!(outcome, Outcome::Failed(_) | Outcome::Busy(..)) {
            target.retry_at = now + delays().nth(target.failures.min(16)).unwrap_or_default();
            target.failures += 1;
            target.hold(job);
        } else {
            target.failures = 0;
            let was_repeat = target.stop_repeating(job.request.rule());
            delay = delay.filter(|_| !was_repeat);
            let has_successor = target.held.iter().any(|held| held.request.rule() == job.request.rule());
            if let Some(delay) = self.policy.repeat_after
                && outcome == Outcome::Sent
                && is_repeated
                && !was_repeat
                && !has_successor
            {
                job.note = now + delay;
                target.repeats.reserve_exact(1);
                target.repeats.push(job);
            }
        }
        self.settle(&key, now);
        delay
    }

    /// Logs the 1st, 2nd, 4th, 8th... failure, since a sink that is down fails on every request.
    fn count(&mut self, request: &Request, outcome: &Outcome, now: Instant) {
        let (sink, target) = (self.policy.sink, &request.target);
        if let Outcome::Busy(_, pause) = outcome {
            self.quiet_until = self.quiet_until.max(now + *pause);
        }
        match outcome {
            Outcome::Sent => self.stats.sent += 1,
            Outcome::Needless => {}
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

    /// Puts in line what a target has that is due, and then sets its timer or forgets it.
    fn settle(&mut self, key: &ObjectKey, now: Instant) {
        let Some(target) = self.targets.get_mut(key) else { return };
        if let Some(timer) = target.timer.take() {
            self.timers.remove(&(timer, key.clone()));
        }
        if target.in_flight.is_some() {
            return;
        }
        for repeat in target.repeats.extract_if(.., |repeat| repeat.note <= now).collect::<Vec<_>>() {
            target.repeating.push((repeat.request.cause.rule.clone(), repeat.catch_up));
            target.hold(repeat);
        }
        let free_at = target.free_at(now);
        if free_at <= now {
            let line = if target.failures > 0 { &mut self.again } else { &mut self.fresh };
            std::mem::take(&mut target.held).into_iter().for_each(|job| line.push_entry(job));
        }
        let due = target.repeats.iter().map(|repeat| repeat.note).chain(target.held.first().map(|_| free_at));
        target.timer = due.min().or(Some(target.bucket.full_at).filter(|full_at| *full_at > now));
        if let Some(timer) = target.timer {
            self.timers.insert((timer, key.clone()));
        } else if target.failures == 0 && target.repeating.is_empty() {
            self.targets.remove(key);
            if self.targets.is_empty() {
                self.targets.shrink_to(64);
                self.recent_failures = 0;
            }
        }
    }

    fn announce_catch_up(&mut self, now: Instant) {
        let Some(rate) = self.policy.catch_up_rate else { return };
        let mut waiting = [&self.fresh, &self.again]
            .into_iter()
            .flat_map(|line| line.notes().rev().take_while(|(catch_up, _)| *catch_up))
            .peekable();
        if waiting.peek().is_none() {
            self.debounce.all_sent();
        } else if self.debounce.due_at().is_some_and(|due| due <= now) {
            let news = self.describe_catch_up(waiting.count(), rate);
            tracing::info!(sink = self.policy.sink, "catching up: {news}");
            self.debounce.announced();
        }
    }

    /// What is still to be sent, if `waiting` requests of a catch-up are in the lines.
    fn describe_catch_up(&self, waiting: usize, rate: f64) -> String {
        let rate = self.policy.rate.map_or(rate, |overall| overall.min(rate));
        let time = |seconds: f64| humantime::format_duration(Duration::from_secs(seconds.ceil() as u64));
        let of_catch_up = [&self.fresh, &self.again]
            .into_iter()
            .flat_map(|line| line.notes().zip(line.iter()).filter(|((catch_up, _), _)| *catch_up));
        let once = of_catch_up.filter(|(_, request)| !self.is_repeated(request)).count();
        let Some(delay) = self.policy.repeat_after.filter(|_| once < waiting) else {
            let size = counted(waiting, "request");
            return format!("{size} at {rate} a second, which takes {}", time(waiting as f64 / rate));
        };
        let targets = || self.targets.values();
        let new = waiting.saturating_sub(targets().map(Target::catch_up_repeats_in_line).sum());
        let not_yet_due = targets().flat_map(|target| &target.repeats).filter(|repeat| repeat.catch_up).count();
        let all = waiting + new.saturating_sub(once) + not_yet_due;
        let time = time((all as f64 / rate).max(new as f64 / rate + delay.as_secs_f64()));
        format!("{} at {rate} a second, {all} with the repeats, which takes {time}", counted(new, "request"))
    }

    pub fn is_empty(&self) -> bool {
        let is_done = |target: &Target| target.held.is_empty() && target.repeats.is_empty();
        self.in_flight == 0 && self.fresh.is_empty() && self.again.is_empty() && self.targets.values().all(is_done)
    }

    pub fn stats(&self, now: Instant) -> SinkStats {
        let with_targets = || self.targets.values().flat_map(|target| target.held.iter().chain(&target.repeats));
        let in_lines = self.fresh.notes().chain(self.again.notes()).map(|(_, since)| *since);
        let in_flight = self.targets.values().filter_map(|target| target.in_flight);
        let oldest = in_lines.chain(with_targets().map(|job| job.note)).chain(in_flight).min();
        SinkStats {
            depth: self.in_flight + self.fresh.len() + self.again.len() + with_targets().count(),
            age: oldest.map_or(Duration::ZERO, |since| now.saturating_duration_since(since)),
            ..self.stats
        }
    }
}

#[cfg(test)]
mod tests;
