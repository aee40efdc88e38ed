//! Missed wake-ups: `--only-missed`, which holds a wait's request for a grace period, and the second look, which tells
//! whether a wake helped. `tracker` decides, and this asks the engine for it, and logs and counts what it finds.

mod entry;
#[cfg(test)]
mod tests;
mod tracker;
mod waits;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ObjectReference;
use smol_str::SmolStr;
use tokio::sync::Notify;

pub(super) use self::waits::Waits;
use self::{
    entry::{Finding, Step, TRIES},
    tracker::Tracker,
};
use crate::{
    diagnostic::text::counted,
    engine::{Core, status::grace_period, watches::event::State},
    model::{kind::ObjectKey, request::Request},
    runtime::{Runtime, sync::lock},
};

/// How many waiters are judged before live events get their turn.
const BATCH: usize = 100;

/// Of one wait.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct MissedStats {
    pub missed: u64,
    pub helped: u64,
    pub ignored: u64,
    /// Those that have missed a wake-up and have not moved yet.
    pub waiters: usize,
    /// Those that are in their grace period.
    pub held: usize,
}

/// What the looks have for the sinks.
#[derive(Default)]
pub(super) struct Due {
    /// For every sink.
    pub released: Vec<Request>,
    /// For the sinks that call out.
    pub repeated: Vec<Request>,
    /// The objects that have ignored their annotations, each with a sentence that says so.
    pub ignored: Vec<(ObjectReference, String)>,
}

/// A request that a sink is about to deliver.
pub(super) struct Wake {
    pub request: Request,
    /// There is none for a rule, or for a wait without `says`.
    finding: Option<Finding>,
    /// Its waiter has had a grace period, and did not move.
    pub is_missed: bool,
    /// Its target has been annotated since its cause.
    pub is_covered: bool,
    /// The version of the waiter that was judged, if it is to be woken only in that version.
    pub version: Option<SmolStr>,
    left: Instant,
}

pub(super) struct Missed {
    pub waits: Arc<Waits>,
    tracker: Mutex<Tracker>,
    stats: Mutex<BTreeMap<SmolStr, MissedStats>>,
    /// The next look may be earlier than it was.
    changed: Notify,
}

impl Missed {
    pub fn new(waits: Waits) -> Arc<Self> {
        Arc::new(Self {
            waits: Arc::new(waits),
            tracker: Mutex::default(),
            stats: Mutex::default(),
            changed: Notify::default(),
        })
    }

    /// Gives the request back, unless it is held or dropped for `--only-missed`.
    pub fn pass(&self, request: Request) -> Option<Request> {
        if !self.waits.holds(&request) {
            return Some(request);
        }
        let grace = self.waits.first_look(&request)?;
        lock(&self.tracker).hold(request, grace, Instant::now());
        self.changed.notify_one();
        None
    }

    pub fn start_over(&self) {
        lock(&self.tracker).start_over(Instant::now());
        self.changed.notify_one();
    }

    /// The requests of the waiters that have missed a wake-up and have not moved yet.
    pub fn requests(&self) -> Vec<Request> {
        lock(&self.tracker).missed().cloned().collect()
    }

    /// Waits until it is time for [`Self::look`].
    pub async fn until_due(&self) {
        loop {
            let next = lock(&self.tracker).next_look();
            match next {
                Some(due) if due <= Instant::now() => return,
                Some(due) => drop(tokio::time::timeout_at(due.into(), self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// It runs between two events, so that no request can come between a finding and what follows from it.
    pub fn look(&self, core: &mut Core, is_leading: bool) -> Due {
        let find = |request: &Request| find(core, request, self.waits.grace);
        let mut tracker = lock(&self.tracker);
        let steps = tracker.look(BATCH, is_leading, Instant::now(), find);
        let mut due = Due::default();
        let mut stats = lock(&self.stats);
        for step in steps {
            match step {
                Step::Release(request) => due.released.push(request),
                Step::Repeat(request) => due.repeated.push(request),
                Step::Missed(Request { target, cause }, needs) => {
                    stats.entry(cause.rule.clone()).or_default().missed += 1;
                    tracing::info!(rule = %cause.rule, need = %needs.join(","), cause = %cause.object, "{target} has missed its wake-up");
                }
                Step::Helped(Request { target, cause }, needs) => {
                    stats.entry(cause.rule.clone()).or_default().helped += 1;
                    tracing::info!(rule = %cause.rule, need = %needs.join(","), "the wake helped: {target} has moved on");
                }
                Step::Ignored(Request { target, cause }, needs) => {
                    stats.entry(cause.rule.clone()).or_default().ignored += 1;
                    let what = format!(
                        "ignored {}. Its controller may be down, may filter its updates on generation, or may wait for something else",
                        counted(TRIES, "wake")
                    );
                    tracing::warn!(rule = %cause.rule, need = %needs.join(","), "{target} has {what}");
                    let message = format!("It has {what} ({}).", naming(&cause.rule, &needs));
                    due.ignored.extend(tracker.last_annotation(&target).map(|(_, object)| (*object.clone(), message)));
                }
            }
        }
        due
    }

    /// Nothing if the request is not to be sent. Its waiter may have moved while it was queued, or be due a pause.
    pub async fn prepare(&self, runtime: Option<Arc<Runtime>>, request: Request, is_repeat: bool) -> Option<Wake> {
        let grace = self.waits.first_look(&request).filter(|_| !is_repeat);
        let is_held = self.waits.holds(&request);
        let mut wake =
            Wake { request, finding: None, is_missed: false, is_covered: false, version: None, left: Instant::now() };
        let Some(grace) = grace else { return (!is_held).then_some(wake) };

        let asked = wake.request.clone();
        let default = self.waits.grace;
        let judge = move |core: &mut Core| (find(core, &asked, default), version_of(core, &asked.target));
        // There is no engine to ask while the queues drain.
        let found = async { runtime?.inspect(judge).await }.await;
        let (mut finding, version) = found.unwrap_or((Finding { is_unsure: true, ..Finding::default() }, None));
        if finding.missed.is_empty() {
            finding.grace = grace;
        }
        let mut tracker = lock(&self.tracker);
        wake.left = Instant::now();
        if !is_held && tracker.hold_relapse(&wake.request, &finding, wake.left) {
            self.changed.notify_one();
            return None;
        }
        wake.is_missed = tracker.is_missed(&wake.request) && (finding.is_unsure || !finding.missed.is_empty());
        wake.is_covered = tracker.is_covered(&wake.request);
        if is_held && !wake.is_missed {
            if wake.is_covered {
                // The wake for another of its waits has moved it already, which counts for this one too.
                tracker.woken(wake.request, finding, wake.left);
            }
            return None;
        }
        wake.version = version.filter(|_| is_held && !finding.missed.is_empty() && tracker.may_conflict(&wake.request));
        wake.finding = Some(finding);
        Some(wake)
    }

    /// The waiter is no longer in the version that was judged, so it may have moved by itself.
    pub fn conflicted(&self, wake: &Wake) {
        lock(&self.tracker).conflicted(&wake.request, Instant::now());
        self.changed.notify_one();
    }

    /// Starts the second look at a waiter that has been woken.
    pub fn woken(&self, Wake { request, finding, left, .. }: Wake, annotated: Option<ObjectReference>) {
        let mut tracker = lock(&self.tracker);
        let target = request.target.clone();
        if let Some(finding) = finding {
            tracker.woken(request, finding, Instant::now());
            self.changed.notify_one();
        }
        if let Some(object) = annotated {
            tracker.annotated(&target, left, object);
        }
    }

    /// One for each wait that has `says`.
    pub fn stats(&self) -> BTreeMap<SmolStr, MissedStats> {
        let names = self.waits.names_with_says();
        let mut counts = lock(&self.stats);
        counts.retain(|name, _| names.contains(name));
        let with_counts = |name: SmolStr| (name.clone(), counts.get(&name).copied().unwrap_or_default());
        let mut stats: BTreeMap<_, _> = names.into_iter().map(with_counts).collect();
        drop(counts);
        let tracker = lock(&self.tracker);
        for request in tracker.missed() {
            if let Some(stats) = stats.get_mut(request.rule()) {
                stats.waiters += 1;
            }
        }
        for request in tracker.held() {
            if let Some(stats) = stats.get_mut(request.rule()) {
                stats.held += 1;
            }
        }
        stats
    }
}

impl Wake {
    /// The needs that are met while the waiter says that it waits for them.
    pub fn needs(&self) -> &[SmolStr] {
        self.finding.as_ref().map_or(&[], |finding| &finding.missed)
    }
}

/// A wait and some of its needs, for a message.
pub(super) fn naming(wait: &str, needs: &[SmolStr]) -> String {
    let needs = needs.iter().map(|need| format!(", need {need}"));
    format!("wait {wait}{}", needs.collect::<String>())
}

/// During a reload two waits may have the request's name, and either may be the one that stays.
fn find(core: &mut Core, Request { target, cause }: &Request, grace: Duration) -> Finding {
    let mut finding = Finding::default();
    if is_out_of_sight(core, target) {
        return Finding { is_unsure: true, ..finding };
    }
    finding.is_gone = true;
    for wait in core.waits_named(&cause.rule) {
        let Some(status) = core.brief_wait_status(wait, target) else { continue };
        finding.is_gone = false;
        finding.said.extend(status.needs().filter(|(_, own)| own.says).map(|(need, _)| need.name.clone()));
        // No request comes when a `says` that has failed turns true, or when one that hid another turns false.
        let has_failed = status.needs().any(|(need, own)| need.says.is_some() && !own.failures.is_empty());
        finding.is_unsure |= status.holds() && (has_failed || status.stale_needs().next().is_some());
        if status.is_missed() {
            finding.missed = status.stale_needs().map(|need| need.name.clone()).collect();
            finding.grace = grace_period(status.stale_needs(), grace);
        }
    }
    finding
}

/// The oldest version in which a watch has the waiter.
fn version_of(core: &Core, waiter: &ObjectKey) -> Option<SmolStr> {
    let watches = core.watches.of_kind(&waiter.kind).iter().map(|id| &core.watches[*id]);
    let stores = watches.filter(|watch| watch.spec.cluster.is_none()).map(|watch| &watch.store);
    let versions =
        stores.filter_map(|store| Some(store.get(store.find(&waiter.namespace, &waiter.name)?).resource_version));
    versions.filter(|version| !version.is_empty()).min_by_key(|version| (version.len(), version.clone()))
}

/// Whether the waiter may have moved unseen, since its kind is watched and no watch of it works.
fn is_out_of_sight(core: &Core, waiter: &ObjectKey) -> bool {
    let watches = core.watches.of_kind(&waiter.kind).iter().map(|id| &core.watches[*id]);
    let states = watches.filter(|watch| watch.spec.cluster.is_none()).flat_map(|watch| {
        let parts = watch.streams.iter().enumerate();
        parts.filter(|(part, _)| watch.spec.part_covers(*part, &waiter.namespace)).map(|(_, stream)| stream.state)
    });
    states.map(|state| matches!(state, State::Watching | State::NotInstalled)).max() == Some(false)
}
