//! The waiters that may have missed a wake-up, and when each is looked at next. It is synchronous, and the time is
//! passed in.
//!
//! A waiter that was not woken is forgotten at the first look that finds nothing amiss. That loses nothing, since the
//! engine requests it again whenever a `says` turns true or a need comes to be met.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ObjectReference;
use smol_str::SmolStr;

use super::entry::{Entry, Finding, Stage, Step, is_own_doing};
use crate::model::{kind::ObjectKey, request::Request};

/// After this many conflicts a waiter is woken whatever its version, since its watch may never catch up.
const MOST_CONFLICTS: u32 = 3;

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
        let entry = match self.take(&request.target, &request.cause.rule) {
            Some(entry) => entry.hold(request, grace, now),
            None => Entry::new(request, Stage::Held(now), grace, now),
        };
        self.put(entry);
    }

    /// Holds a request that a sink is about to deliver, if all that has happened is that the waiter was woken and
    /// says again that it waits. To wake it at once would be a loop. Says whether it did.
    pub fn hold_relapse(&mut self, request: &Request, finding: &Finding, now: Instant) -> bool {
        let is_relapse = |entry: &Entry| {
            request.cause.order > entry.request.cause.order && entry.has_been_woken_for(&finding.missed)
        };
        if finding.missed.is_empty() || !is_own_doing(request) || !self.entry(request).is_some_and(is_relapse) {
            return false;
        }
        let Some(entry) = self.take(&request.target, &request.cause.rule) else { return false };
        // It keeps the older request, so that another sink finds this one to be new too.
        let older = entry.request.clone();
        self.put(Entry { request: older, ..entry.hold(request.clone(), finding.grace, now) });
        true
    }

    /// Whether its wake may be put off, should the waiter turn out to have changed unseen.
    pub fn may_conflict(&self, request: &Request) -> bool {
        self.entry(request).is_some_and(|entry| entry.wakes.conflicts < MOST_CONFLICTS)
    }

    /// The waiter has changed unseen, so it gets another grace period.
    pub fn conflicted(&mut self, request: &Request, now: Instant) {
        let Some(mut entry) = self.take(&request.target, &request.cause.rule) else { return };
        entry.wakes.conflicts += 1;
        if entry.stage == Stage::Queued {
            entry.stage = Stage::Held(now);
            entry.next_look = now + entry.grace;
        }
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
        for (_, target, wait) in due.cloned().collect::<Vec<_>>() {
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
            Some(mut entry) if entry.stage == Stage::Queued => {
                entry.wakes.tries += 1;
                entry
            }
            // Another sink has delivered it before, or a newer one is held.
            Some(entry) if entry.request.cause.order >= request.cause.order => return self.put(entry),
            // It has moved on, and its earlier wakes are still to be judged.
            Some(mut entry) if entry.stage == Stage::Moved && finding.missed.is_empty() => {
                entry.wakes.has_news |= !is_own_doing(&request);
                return self.put(entry);
            }
            Some(entry) if matches!(entry.stage, Stage::Woken(_)) => Entry { request, ..entry },
            _ => {
                let mut entry = Entry::new(request, Stage::Queued, finding.grace, now);
                entry.wakes.tries = 1;
                entry
            }
        };
        entry.wakes.has_news = false;
        if !finding.missed.is_empty() {
            entry.needs = finding.missed;
            entry.grace = finding.grace;
        }
        entry.stage = Stage::Woken(now);
        entry.next_look = now + entry.pause();
        self.put(entry);
    }

    /// This replica has become the leader. What has had its grace period is looked at now, and then released.
    pub fn start_over(&mut self, now: Instant) {
        for request in self.missed().cloned().collect::<Vec<_>>() {
            let Some(mut entry) = self.take(&request.target, &request.cause.rule) else { continue };
            entry.wakes = entry.wakes.restarted();
            let since = now.checked_sub(entry.grace).unwrap_or(now);
            self.put(Entry { stage: Stage::Held(since), next_look: now, ..entry });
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
