//! The waiters that may have missed a wake-up, and when each is looked at next. It is synchronous, and the time is
//! passed in.
//!
//! A waiter is forgotten at the first look that finds nothing amiss. That loses nothing, since the engine requests it
//! again whenever a `says` turns true or a need comes to be met.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ObjectReference;
use smol_str::SmolStr;

use crate::model::{kind::ObjectKey, request::Request, sequence::Sequence};

/// How many wakes a waiter gets before it counts as ignoring them.
pub(super) const TRIES: u32 = 3;
/// Each new request starts the grace period again, but a waiter whose picture never rests waits no more than this many.
const MOST_GRACE_PERIODS: u32 = 3;
/// However short the grace period is, a controller has this long to answer a wake.
const LEAST_PAUSE: Duration = Duration::from_secs(1);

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
enum Stage {
    /// In its grace period, which first began then.
    Held(Instant),
    /// With the sinks. Only one that calls out takes it further.
    Queued,
    /// Woken then, and waiting for the second look.
    Woken(Instant),
    Ignored,
}

/// One waiter in one wait.
struct Entry {
    request: Request,
    /// When the newest request came.
    latest: Instant,
    stage: Stage,
    next_look: Instant,
    grace: Duration,
    /// The needs that it was last found to have missed.
    needs: Vec<SmolStr>,
    /// It has stayed so for a grace period.
    is_missed: bool,
    is_reported: bool,
    /// How many wakes it has had, but for those that new requests brought while it waited for a second look.
    tries: u32,
}

#[derive(Default)]
struct Waiter {
    entries: Vec<Entry>,
    /// When the last annotation that was written to it left, and the object that took it.
    annotated: Option<(Instant, Box<ObjectReference>)>,
}

#[derive(Default)]
pub(super) struct Tracker {
    waiters: HashMap<ObjectKey, Waiter>,
    looks: BTreeSet<(Instant, ObjectKey, SmolStr)>,
}

impl Entry {
    fn new(request: Request, stage: Stage, grace: Duration, now: Instant) -> Self {
        let (needs, is_missed, is_reported, tries) = Default::default();
        Self { request, latest: now, stage, next_look: now + grace, grace, needs, is_missed, is_reported, tries }
    }

    /// It doubles with each wake.
    fn pause(&self) -> Duration {
        self.grace.max(LEAST_PAUSE) * (1 << self.tries.saturating_sub(1))
    }

    /// When it has had its time to react, both to what happened at `since` and to the newest request.
    fn due(&self, since: Instant, time: Duration) -> Instant {
        (self.latest + self.grace).clamp(since + time, since + time * MOST_GRACE_PERIODS)
    }

    /// Says whether to keep it.
    fn look(&mut self, finding: Finding, is_leading: bool, now: Instant, steps: &mut Vec<Step>) -> bool {
        if finding.missed.is_empty() {
            let has_moved = !self.needs.is_empty() && !self.needs.iter().any(|need| finding.said.contains(need));
            if finding.is_unsure {
                self.next_look = now + self.pause();
            } else if has_moved && self.tries > 0 && self.stage != Stage::Ignored {
                steps.push(Step::Helped(self.request.clone(), std::mem::take(&mut self.needs)));
            }
            return finding.is_unsure;
        }
        (self.needs, self.grace) = (finding.missed, finding.grace);
        let due = match self.stage {
            Stage::Held(since) => self.due(since, self.grace),
            Stage::Woken(since) => self.due(since, self.pause()),
            Stage::Queued | Stage::Ignored => now,
        };
        if due > now {
            self.next_look = due;
            return true;
        }
        self.is_missed = true;
        if is_leading && !std::mem::replace(&mut self.is_reported, true) {
            steps.push(Step::Missed(self.request.clone(), self.needs.clone()));
        }
        let (stage, step) = match self.stage {
            Stage::Held(_) => (Stage::Queued, Some(Step::Release(self.request.clone()))),
            // Another replica has taken over, and has its own tries.
            Stage::Woken(_) if !is_leading => (Stage::Queued, None),
            Stage::Woken(_) if self.tries < TRIES => {
                let cause = Arc::make_mut(&mut self.request.cause);
                (cause.order, cause.seen) = (Sequence::now().0, now);
                (Stage::Queued, Some(Step::Repeat(self.request.clone())))
            }
            Stage::Woken(_) => (Stage::Ignored, Some(Step::Ignored(self.request.clone(), self.needs.clone()))),
            stage => (stage, None),
        };
        (self.stage, self.next_look) = (stage, now + self.pause());
        steps.extend(step);
        true
    }
}

impl Tracker {
    fn entry(&self, request: &Request) -> Option<&Entry> {
        self.waiters.get(&request.target)?.entries.iter().find(|entry| entry.request.rule() == request.rule())
    }

    fn take(&mut self, target: &ObjectKey, wait: &SmolStr) -> Option<Entry> {
        let entries = &mut self.waiters.get_mut(target)?.entries;
        let entry = entries.swap_remove(entries.iter().position(|entry| entry.request.rule() == wait)?);
        self.looks.remove(&(entry.next_look, target.clone(), wait.clone()));
        Some(entry)
    }

    fn put(&mut self, entry: Entry) {
        let Request { target, cause } = &entry.request;
        self.looks.insert((entry.next_look, target.clone(), cause.rule.clone()));
        let entries = &mut self.waiters.entry(target.clone()).or_default().entries;
        entries.reserve_exact(1);
        entries.push(entry);
    }

    /// Keeps a request back for `grace` at the least.
    pub fn hold(&mut self, request: Request, grace: Duration, now: Instant) {
        let is_news = !request.cause.catch_up;
        let entry = match self.take(&request.target, &request.cause.rule) {
            // A catch-up must not put off what is under way, as it does at each change of leader.
            // After a reload the grace period may be shorter than it was.
            Some(under_way) if matches!(under_way.stage, Stage::Held(_) | Stage::Woken(_)) && !is_news => {
                Entry { next_look: under_way.next_look.min(now + grace), ..under_way }
            }
            Some(under_way @ Entry { stage: Stage::Held(_) | Stage::Woken(_), .. }) => {
                Entry { request, latest: now, ..under_way }
            }
            // Its repeat is in a queue.
            Some(under_way @ Entry { stage: Stage::Queued, tries: 1.., .. }) => under_way,
            Some(Entry { is_missed, is_reported, .. }) if !is_news => {
                Entry { is_missed, is_reported, ..Entry::new(request, Stage::Held(now), grace, now) }
            }
            Some(Entry { is_missed, .. }) => Entry { is_missed, ..Entry::new(request, Stage::Held(now), grace, now) },
            None => Entry::new(request, Stage::Held(now), grace, now),
        };
        self.put(entry);
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.looks.first().map(|(due, ..)| *due)
    }

    /// Looks at up to `limit` of the waiters that are due.
    pub fn look(
        &mut self,
        limit: usize,
        is_leading: bool,
        now: Instant,
        mut find: impl FnMut(&Request) -> Finding,
    ) -> Vec<Step> {
        let mut steps = Vec::new();
        let due = self.looks.iter().take_while(|(due, ..)| *due <= now).take(limit);
        for (_, target, wait) in Vec::from_iter(due.cloned()) {
            let Some(mut entry) = self.take(&target, &wait) else { continue };
            if entry.look(find(&entry.request), is_leading, now, &mut steps) {
                self.put(entry);
            } else if self.waiters.get(&target).is_some_and(|waiter| waiter.entries.is_empty()) {
                self.waiters.remove(&target);
            }
        }
        if self.waiters.is_empty() {
            self.waiters.shrink_to(64);
        }
        steps
    }

    /// Whether its waiter has been found to have missed a wake-up, and no look has found otherwise since.
    pub fn is_missed(&self, request: &Request) -> bool {
        self.entry(request).is_some_and(|entry| entry.is_missed)
    }

    /// Whether an annotation has been written to its target since its cause, for this wait or another.
    pub fn is_covered(&self, request: &Request) -> bool {
        self.last_annotation(&request.target).is_some_and(|(left, _)| *left > request.cause.seen)
    }

    pub fn last_annotation(&self, target: &ObjectKey) -> Option<&(Instant, Box<ObjectReference>)> {
        self.waiters.get(target)?.annotated.as_ref()
    }

    pub fn annotated(&mut self, target: &ObjectKey, left: Instant, object: ObjectReference) {
        if let Some(waiter) = self.waiters.get_mut(target) {
            waiter.annotated = Some((left, Box::new(object)));
        }
    }

    /// A sink has delivered the request, just after a look that gave `finding`. That starts the second look.
    pub fn woken(&mut self, request: Request, finding: Finding, now: Instant) {
        let mut entry = match self.take(&request.target, &request.cause.rule) {
            Some(entry) if entry.stage == Stage::Queued => Entry { tries: entry.tries + 1, ..entry },
            // Another sink has delivered it before, or a newer one is held.
            Some(entry) if entry.request.cause.order >= request.cause.order => return self.put(entry),
            Some(entry) if entry.stage != Stage::Ignored => Entry { request, ..entry },
            _ => Entry { tries: 1, ..Entry::new(request, Stage::Queued, finding.grace, now) },
        };
        if !finding.missed.is_empty() {
            (entry.needs, entry.grace) = (finding.missed, finding.grace);
        }
        (entry.stage, entry.next_look) = (Stage::Woken(now), now + entry.pause());
        self.put(entry);
    }

    /// This replica has become the leader. What has had its grace period is looked at now, and then released.
    pub fn start_over(&mut self, now: Instant) {
        for request in Vec::from_iter(self.missed().cloned()) {
            let Some(entry) = self.take(&request.target, &request.cause.rule) else { continue };
            let since = now.checked_sub(entry.grace).unwrap_or(now);
            self.put(Entry { stage: Stage::Held(since), next_look: now, tries: 0, ..entry });
        }
    }

    /// The requests of the waiters that have missed a wake-up and have not moved yet.
    pub fn missed(&self) -> impl Iterator<Item = &Request> {
        self.entries().filter(|entry| entry.is_missed).map(|entry| &entry.request)
    }

    /// Those that are in their grace period.
    pub fn held(&self) -> impl Iterator<Item = &Request> {
        self.entries().filter(|entry| matches!(entry.stage, Stage::Held(_))).map(|entry| &entry.request)
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.waiters.values().flat_map(|waiter| &waiter.entries)
    }
}
