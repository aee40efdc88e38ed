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
pub(crate) mod store;
mod subscriptions;
#[cfg(test)]
mod tests;
pub(crate) mod wait;
pub(crate) mod watches;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};

use self::{
    context::Context,
    mapper::view::KindFacts,
    output::{Output, RuleStats, WatchCommand},
    plan::Plan,
    reload::Phase,
    rule::RuleState,
    subscriptions::Subscriptions,
    wait::WaitState,
    watches::{
        Watches,
        event::{StreamId, WatchEvent},
    },
};
use crate::{
    language::rules::Rule,
    model::{change::Change, group_kind::GroupKind, kind::KindRef, sequence::Sequence},
};

/// How many more pending firings than watched objects a rule may have, before they collapse into a resync. A store
/// keeps as many more former states than objects.
pub(crate) const PENDING_CAP: usize = 10_000;

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(100);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(15);
/// A watch that was started on demand stops when nothing has needed it at two checks in a row.
const IDLE_CHECK_PERIOD: SignedDuration = SignedDuration::from_secs(5);

/// A rule that runs. No id is used twice, and the first rules have their numbers in the first plan.
pub(crate) type RuleId = usize;

/// In how many of the watched namespaces something must hold.
#[derive(Clone, Copy)]
pub(crate) enum Namespaces {
    All,
    Any,
}

struct Running {
    /// That of `watches` again, so that a [`Context`] can read it while it changes those.
    plan: Arc<Plan>,
    watches: Subscriptions,
    phase: Phase,
    stats: RuleStats,
    /// A wait has no firings, so its `state` stays empty.
    state: RuleState,
    wait: Option<WaitState>,
}

impl Running {
    fn rule(&self) -> &Arc<Rule> {
        &self.watches.planned().rule
    }
}

pub(crate) struct Core {
    plan: Arc<Plan>,
    pub watches: Watches,
    rules: BTreeMap<RuleId, Running>,
    rules_started: usize,
    has_deferred_work: bool,
    /// When to check for watches that nothing needs any more.
    next_idle_check: Option<Timestamp>,
    /// When to map the firings again that are incomplete, and how long that was put off.
    retry: Option<(Timestamp, SignedDuration)>,
    pub pending_cap: usize,
}

impl Core {
    pub fn new(plan: Arc<Plan>, now: Timestamp) -> Self {
        let mut core = Self {
            plan: plan.clone(),
            watches: Watches::default(),
            rules: BTreeMap::new(),
            rules_started: 0,
            has_deferred_work: true,
            next_idle_check: None,
            retry: None,
            pending_cap: PENDING_CAP,
        };
        core.watches.now = now;
        core.watches.start_time = now;
        core.watches.offline = plan.options.offline.then(watches::StreamStatus::offline);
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
        let wrong = self.rules().filter(|(_, rule)| !namespaced && rule.wakes(kind));
        for rule in wrong.map(|(id, _)| id).collect::<Vec<_>>() {
            self.catch_up(rule, out);
        }
    }

    /// The patterns that stand for every served kind that matches. [`Self::learn_served`] must tell of each.
    pub fn patterns(&self) -> Vec<KindRef> {
        let all = self.rules.values().flat_map(|running| running.watches.patterns().cloned());
        all.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// These were all the kinds that matched `pattern` at some time after `as_of`.
    pub fn learn_served(&mut self, pattern: &KindRef, kinds: Vec<GroupKind>, as_of: Sequence, out: &mut Output) {
        let is_first = self.watches.served.insert(pattern.clone(), (kinds, as_of)).is_none();
        let first_new = self.watches.next_id();
        for rule in self.rules.keys().copied().collect::<Vec<_>>() {
            self.with_running(rule, out, |state, wait, context| {
                if context.own.follow_patterns(context.watches) || is_first {
                    if let Some(wait) = wait {
                        wait.follow_patterns(context);
                    }
                    state.follow_patterns(context);
                }
                state.close(context);
            });
        }
        // A kind that has been installed since is no part of the start, however soon it came.
        let is_later = !is_first && !self.plan.options.offline;
        for (id, stream) in self.watches.streams_mut() {
            stream.late |= is_later && id.watch >= first_new;
        }
        self.has_deferred_work = true;
    }

    /// The watches to start and to stop. Take them after every call.
    pub fn take_commands(&mut self) -> Vec<WatchCommand> {
        std::mem::take(&mut self.watches.commands)
    }

    pub fn handle(&mut self, stream: StreamId, event: WatchEvent, out: &mut Output) {
        let now = self.watches.now;
        let is_late = self.watches.is_past_start_up();
        // A watch that has just been stopped may have had more to say.
        let Some(watch) = self.watches.get_mut(stream.watch) else { return };
        match event {
            WatchEvent::Object(event_type, object) => return self.observe(stream, event_type, object, out),
            WatchEvent::Served(facts) if watch.spec.cluster.is_some() => {
                watch.is_namespaced_there = Some(facts.namespaced);
            }
            WatchEvent::Served(facts) => {
                let kind = watch.spec.kind.kind.clone();
                self.learn_kind(&kind, facts);
            }
            WatchEvent::ListStarted { restored } => watch.begin_list(stream.part, restored, is_late),
            WatchEvent::ListEnded { opened, version } => self.finish_list(stream, opened, version, out),
            WatchEvent::Current(as_of) => self.mark_current(stream, as_of, out),
            WatchEvent::Unreachable(version) => {
                watch.streams[stream.part].unreachable_at.get_or_insert(version);
            }
            WatchEvent::State(state) => watch.streams[stream.part].set_state(state, now),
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
        self.for_each_rule(out, |state, context| state.map_waiting(context, &mut left));
        self.for_each_wait(out, |wait, context| wait.work(context, &mut left));
        self.has_deferred_work = left == 0;
        if !self.has_deferred_work {
            self.advance_reload();
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&mut self) -> Option<Timestamp> {
        if self.retry.is_none() && self.has_failed_mappers() {
            self.retry_after(FIRST_RETRY);
        }
        if self.next_idle_check.is_none()
            && !self.plan.options.offline
            && self.rules.values().any(|running| running.watches.has_on_demand())
        {
            self.next_idle_check = self.watches.now.checked_add(IDLE_CHECK_PERIOD).ok();
        }
        let streams = self.watches.iter().flat_map(|(_, watch)| &watch.streams);
        let others = [self.retry.map(|(due, _)| due), self.next_idle_check, self.next_timer(), self.next_resync()]
            .into_iter()
            .flatten();
        streams.filter_map(watches::StreamStatus::down_at).chain(others).min()
    }

    /// Sets the time, and does what has become due.
    pub fn advance(&mut self, now: Timestamp, out: &mut Output) {
        self.watches.now = now;
        let is_due = |due: &Timestamp| *due <= now;
        let mut down = Vec::new();
        for (id, stream) in
            self.watches.streams_mut().filter(|(_, stream)| stream.down_at().is_some_and(|due| is_due(&due)))
        {
            stream.is_down = true;
            self.has_deferred_work = true;
            down.push(id);
        }
        for stream in down {
            self.publish_availability(stream, out);
        }
        if self.next_resync().is_some() {
            self.for_each_rule(out, RuleState::resync_if_due);
        }
        if self.next_timer().is_some_and(|due| is_due(&due)) {
            self.for_each_wait(out, WaitState::advance);
        }
        if self.next_idle_check.take_if(|due| is_due(due)).is_some() {
            for Running { watches, state, wait, .. } in self.rules.values_mut() {
                let is_needed = |watch| {
                    wait.as_ref().map_or_else(|| state.pending.depends_on(watch), |wait| wait.depends_on(watch))
                };
                watches.release_idle(&mut self.watches, is_needed);
            }
        }
        if let Some((_, delay)) = self.retry.take_if(|(due, _)| *due <= now) {
            self.for_each_rule(out, RuleState::retry);
            if self.has_failed_mappers() {
                self.retry_after((delay * 2).min(LONGEST_RETRY));
            }
        }
    }

    /// When the first of the resyncs that had to wait for their turn may start.
    fn next_resync(&self) -> Option<Timestamp> {
        self.rules.values().filter_map(|running| running.state.resync.due()).min()
    }

    pub fn has_failed_mappers(&self) -> bool {
        self.rules.values().any(|running| running.state.pending.has_failed())
    }

    fn retry_after(&mut self, delay: SignedDuration) {
        self.retry = self.watches.now.checked_add(delay).ok().map(|due| (due, delay));
    }

    /// Fires the rule as a start-up would, for a consumer that has missed its requests so far.
    pub fn catch_up(&mut self, rule: RuleId, out: &mut Output) {
        self.with_running(rule, out, |state, wait, context| {
            if let Some(wait) = wait {
                return wait.catch_up(context);
            }
            for source in context.own.sources().collect::<Vec<_>>() {
                for slot in context.watches[source].store.slots().collect::<Vec<_>>() {
                    let new = context.watches[source].store.get(slot);
                    state.evaluate(context, source, &Change::Gap { last: None, new });
                }
            }
        });
    }

    /// The rules that are in force.
    pub fn rules(&self) -> impl Iterator<Item = (RuleId, &Arc<Rule>)> {
        let in_force = self.rules.iter().filter(|(_, running)| running.phase.is_in_force());
        in_force.map(|(id, running)| (*id, running.rule()))
    }

    /// Whether a rule of this name runs, in force or not.
    pub fn runs(&self, name: &str) -> bool {
        self.rules.values().any(|running| running.rule().name == name)
    }

    /// Whether every kind that the rule needs has been listed, and none of their watches is down.
    pub fn can_run(&self, rule: RuleId, namespaces: Namespaces) -> bool {
        self.rules.get(&rule).is_some_and(|running| running.watches.can_run(&self.watches, namespaces))
    }

    /// Whether every kind has been listed or its watch is down, and what waited for that has been done.
    pub fn has_synced(&self) -> bool {
        !self.has_deferred_work && self.rules().all(|(id, _)| self.rules[&id].watches.is_settled(&self.watches))
    }

    pub fn rule_stats(&self, rule: RuleId) -> RuleStats {
        let pending = |running: &Running| running.wait.as_ref().map_or(running.state.pending.len(), WaitState::held);
        self.rules
            .get(&rule)
            .map(|running| RuleStats { pending: pending(running), ..running.stats })
            .unwrap_or_default()
    }

    fn with_running<T: Default>(
        &mut self,
        rule: RuleId,
        out: &mut Output,
        call: impl FnOnce(&mut RuleState, Option<&mut WaitState>, &mut Context<'_>) -> T,
    ) -> T {
        let Some(Running { plan, watches: own, stats, state, wait, .. }) = self.rules.get_mut(&rule) else {
            return T::default();
        };
        let planned = &plan.rules[own.number];
        let pending_cap = self.pending_cap;
        call(state, wait.as_mut(), &mut Context { planned, own, stats, watches: &mut self.watches, pending_cap, out })
    }

    fn with_rule<T: Default>(
        &mut self,
        rule: RuleId,
        out: &mut Output,
        call: impl FnOnce(&mut RuleState, &mut Context<'_>) -> T,
    ) -> T {
        self.with_running(rule, out, |state, _, context| call(state, context))
    }

    fn with_wait<T: Default>(
        &mut self,
        rule: RuleId,
        out: &mut Output,
        call: impl FnOnce(&mut WaitState, &mut Context<'_>) -> T,
    ) -> T {
        self.with_running(rule, out, |_, wait, context| wait.map(|wait| call(wait, context)).unwrap_or_default())
    }

    fn for_each_rule(&mut self, out: &mut Output, mut call: impl FnMut(&mut RuleState, &mut Context<'_>)) {
        for rule in self.rules.keys().copied().collect::<Vec<_>>() {
            self.with_rule(rule, out, &mut call);
        }
    }

    fn for_each_wait(&mut self, out: &mut Output, mut call: impl FnMut(&mut WaitState, &mut Context<'_>)) {
        for rule in self.rules.keys().copied().collect::<Vec<_>>() {
            self.with_wait(rule, out, &mut call);
        }
    }
}
