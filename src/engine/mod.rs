//! Events in, requests out. It is synchronous and does no I/O: `replay`, `test`, `run` and embedders all drive this.
//!
//! `docs/guarantees.md` states what it promises.

mod context;
pub(crate) mod mapper;
mod observe;
pub(crate) mod offline;
pub(crate) mod output;
pub(crate) mod plan;
mod queries;
pub(crate) mod reload;
pub(crate) mod rule;
mod running;
pub(crate) mod status;
pub(crate) mod store;
mod subscriptions;
#[cfg(test)]
mod tests;
pub(crate) mod track;
pub(crate) mod wait;
pub(crate) mod watches;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use self::{
    output::Output,
    plan::Plan,
    rule::RuleState,
    running::{Phase, Running, State},
    wait::WaitState,
    watches::{
        Feed, WatchCommand, Watches,
        event::{StreamId, WatchEvent},
        stream::Timing,
    },
};
use crate::model::{
    group_kind::GroupKind,
    id::RuleId,
    kind::{KindFacts, KindRef},
    sequence::Sequence,
};

/// How many more pending firings than watched objects a rule may have, before they collapse into a resync. A store
/// keeps as many more former states than objects.
pub(crate) const PENDING_CAP: usize = 10_000;

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(100);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(15);
/// A watch that was started on demand stops when nothing has needed it at two checks in a row.
const IDLE_CHECK_PERIOD: SignedDuration = SignedDuration::from_secs(5);

/// In how many of the watched namespaces something must hold.
#[derive(Clone, Copy)]
pub(crate) enum Namespaces {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    All,
    Any,
}

pub(crate) struct Core {
    plan: Arc<Plan>,
    pub watches: Watches,
    running: BTreeMap<RuleId, Running>,
    started: usize,
    has_deferred_work: bool,
    /// When to check for watches that nothing needs any more.
    next_idle_check: Option<Timestamp>,
    /// When to map the firings again that are incomplete, and how long that was put off.
    retry: Option<(Timestamp, SignedDuration)>,
    pub pending_cap: usize,
}

impl Core {
    /// An engine that an API server feeds.
    pub fn new(plan: Arc<Plan>, now: Timestamp) -> Self {
        Self::with_feed(plan, Feed::default(), now)
    }

    fn with_feed(plan: Arc<Plan>, feed: Feed, now: Timestamp) -> Self {
        let mut core = Self {
            plan: plan.clone(),
            watches: Watches::new(feed, now),
            running: BTreeMap::new(),
            started: 0,
            has_deferred_work: true,
            next_idle_check: None,
            retry: None,
            pending_cap: PENDING_CAP,
        };
        core.add_rules(&plan, Phase::InForce);
        core
    }

    /// The plan that it was started with.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    pub fn learn_kind(&mut self, kind: &GroupKind, facts: KindFacts) {
        self.watches.kinds.insert(kind.clone(), facts);
    }

    /// A kind that is only named has been installed. If it has no namespaces, the requests so far named nothing.
    pub fn learn_target_kind(&mut self, kind: &GroupKind, facts: KindFacts, out: &mut Output) {
        let namespaced = facts.namespaced;
        self.learn_kind(kind, facts);
        let wrong: Vec<_> =
            self.rules().filter(|(_, rule)| !namespaced && rule.wakes(kind)).map(|(id, _)| id).collect();
        for rule in wrong {
            self.catch_up(rule, out);
        }
    }

    /// The patterns that stand for every served kind that matches. [`Self::learn_served`] must tell of each.
    pub fn patterns(&self) -> Vec<KindRef> {
        let all: BTreeSet<_> = self.running.values().flat_map(|running| running.subscriptions.patterns()).collect();
        all.into_iter().cloned().collect()
    }

    /// These were all the kinds that matched `pattern` at some time after `as_of`.
    pub fn learn_served(&mut self, pattern: &KindRef, kinds: Vec<GroupKind>, as_of: Sequence, out: &mut Output) {
        let is_first = self.watches.served.insert(pattern.clone(), (kinds, as_of)).is_none();
        let first_new = self.watches.next_id();
        for id in self.ids() {
            self.with_rule(id, out, |rule, context| {
                if context.own.follow_patterns(context.watches) || is_first {
                    rule.follow_patterns(context);
                }
                rule.close(context);
            });
            self.with_wait(id, out, |wait, context| {
                if context.own.follow_patterns(context.watches) || is_first {
                    wait.follow_patterns(context);
                }
            });
        }
        // A kind that has been installed since is no part of the start, however soon it came.
        for (_, stream) in self.watches.streams_mut().filter(|(id, _)| !is_first && id.watch >= first_new) {
            stream.timing = Timing::Later;
        }
        self.has_deferred_work = true;
    }

    /// The watches to start and to stop. Take them after every call.
    pub fn take_commands(&mut self) -> Vec<WatchCommand> {
        self.watches.take_commands()
    }

    pub fn handle(&mut self, stream: StreamId, event: WatchEvent, out: &mut Output) {
        if !self.watches.runs(stream.watch) {
            return;
        }
        match event {
            WatchEvent::Object(event_type, object) => return self.observe(stream, event_type, object, out),
            WatchEvent::ListEnded { opened, version } => {
                self.finish_list(stream, opened, version, out);
                self.forget_former_states(stream.watch);
            }
            WatchEvent::Current(as_of) => {
                self.mark_current(stream, as_of, out);
                self.forget_former_states(stream.watch);
            }
            other => self.watches.update_stream(stream, &other),
        }
        self.publish_availability(stream, out);
        self.has_deferred_work = true;
    }

    /// Whether [`Self::work`] should be called.
    pub fn has_deferred_work(&self) -> bool {
        self.has_deferred_work
    }

    /// Does up to `limit` pieces of what waited for a list, so that live events need not wait for all of it.
    pub fn work(&mut self, limit: usize, out: &mut Output) {
        let mut left = limit;
        self.for_each_rule(out, |rule, context| rule.map_waiting(context, &mut left));
        self.for_each_wait(out, |wait, context| wait.work(context, &mut left));
        self.has_deferred_work = left == 0;
        if !self.has_deferred_work {
            self.advance_reload();
            self.debug_assert_invariants();
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&mut self) -> Option<Timestamp> {
        if self.retry.is_none() && self.has_failed_mappers() {
            self.retry_after(FIRST_RETRY);
        }
        if self.next_idle_check.is_none() && self.running.values().any(|it| it.subscriptions.has_on_demand()) {
            self.next_idle_check = self.watches.now.checked_add(IDLE_CHECK_PERIOD).ok();
        }
        let retry = self.retry.map(|(due, _)| due);
        let all = [self.watches.next_down(), retry, self.next_idle_check, self.next_timer(), self.next_resync()];
        all.into_iter().flatten().min()
    }

    /// Sets the time, and does what has become due.
    pub fn advance(&mut self, now: Timestamp, out: &mut Output) {
        for stream in self.watches.advance(now) {
            self.has_deferred_work = true;
            self.publish_availability(stream, out);
        }
        if self.next_resync().is_some() {
            self.for_each_rule(out, RuleState::resync_if_due);
        }
        if self.next_timer().is_some_and(|due| due <= now) {
            self.for_each_wait(out, WaitState::advance);
        }
        if self.next_idle_check.take_if(|due| *due <= now).is_some() {
            self.release_idle_watches();
        }
        if let Some((_, delay)) = self.retry.take_if(|(due, _)| *due <= now) {
            self.for_each_rule(out, RuleState::retry);
            if self.has_failed_mappers() {
                self.retry_after((delay * 2).min(LONGEST_RETRY));
            }
        }
    }

    fn release_idle_watches(&mut self) {
        for Running { subscriptions, state, .. } in self.running.values_mut() {
            subscriptions.release_idle(&mut self.watches, |watch| match &*state {
                State::Rule(_, rule) => rule.pending.depends_on(watch),
                State::Wait(_, wait) => wait.depends_on(watch),
            });
        }
    }

    /// When the first of the resyncs that had to wait for their turn may start.
    fn next_resync(&self) -> Option<Timestamp> {
        self.running.values().filter_map(|running| running.as_rule()?.resync.due()).min()
    }

    /// When a `passed` next turns true.
    pub fn next_timer(&self) -> Option<Timestamp> {
        self.running.values().filter_map(|running| running.as_wait()?.next_deadline()).min()
    }

    pub fn has_failed_mappers(&self) -> bool {
        self.running.values().filter_map(Running::as_rule).any(|rule| rule.pending.has_failed())
    }

    fn retry_after(&mut self, delay: SignedDuration) {
        self.retry = self.watches.now.checked_add(delay).ok().map(|due| (due, delay));
    }

    /// Sends the requests of a start-up, for a consumer that has missed those so far.
    pub fn catch_up(&mut self, id: RuleId, out: &mut Output) {
        self.with_rule(id, out, RuleState::catch_up);
        self.with_wait(id, out, WaitState::catch_up);
    }
}
