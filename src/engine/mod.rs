//! Events in, requests out. It is synchronous and does no I/O: `replay`, `test`, `run` and embedders all drive this.
//!
//! `docs/guarantees.md` states what it promises.

pub(crate) mod event;
mod observe;
pub(crate) mod output;
mod pending;
pub(crate) mod reload;
pub(crate) mod replayer;
mod rule;
#[cfg(test)]
mod tests;
pub(crate) mod watches;

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use self::{
    event::{StreamId, WatchEvent},
    output::{Output, RuleStats, WatchCommand},
    reload::Phase,
    rule::{Context, RuleState},
    watches::{RuleWatches, Watches},
};
use crate::{
    mapper::view::{KindFacts, WatchId},
    model::{change::Change, group_kind::GroupKind},
    plan::Plan,
    rules::Rule,
};

/// How many more pending firings than watched objects a rule may have, before they collapse into a resync. A store
/// keeps as many more former states than objects.
pub(crate) const PENDING_CAP: usize = 10_000;

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(100);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(15);

/// A rule that runs. No id is used twice, and the first rules have their numbers in the first plan.
pub(crate) type RuleId = usize;

struct Running {
    watches: RuleWatches,
    phase: Phase,
    stats: RuleStats,
    state: RuleState,
}

impl Running {
    fn rule(&self) -> &Arc<Rule> {
        &self.watches.planned().rule
    }

    fn lend<'a>(
        &'a mut self,
        watches: &'a mut Watches,
        pending_cap: usize,
        out: &'a mut Output,
    ) -> (&'a mut RuleState, Context<'a>) {
        (&mut self.state, Context { own: &mut self.watches, stats: &mut self.stats, watches, pending_cap, out })
    }
}

pub(crate) struct Core {
    plan: Arc<Plan>,
    pub watches: Watches,
    rules: BTreeMap<RuleId, Running>,
    rules_started: usize,
    has_work: bool,
    /// When to run the Rust mappers again that have failed, and how long that was put off.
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
            has_work: true,
            retry: None,
            pending_cap: PENDING_CAP,
        };
        core.watches.now = now;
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
        Vec::from_iter(wrong.map(|(id, _)| id)).into_iter().for_each(|rule| self.catch_up(rule, out));
    }

    /// The watches to start and to stop. Take them after every call.
    pub fn take_commands(&mut self) -> Vec<WatchCommand> {
        std::mem::take(&mut self.watches.commands)
    }

    pub fn handle(&mut self, stream: StreamId, event: WatchEvent, out: &mut Output) {
        let now = self.watches.now;
        // A watch that has just been stopped may have had more to say.
        let Some(watch) = self.watches.get_mut(stream.watch) else { return };
        match event {
            WatchEvent::Object(event_type, object) => return self.observe(stream, event_type, object, out),
            WatchEvent::Served(facts) => {
                let kind = watch.spec.kind.kind.clone();
                self.learn_kind(&kind, facts);
            }
            WatchEvent::ListStarted { restored } => watch.begin_list(stream.part, restored, now),
            WatchEvent::ListEnded { opened, version } => self.finish_list(stream, opened, version, out),
            WatchEvent::Current(as_of) => self.mark_current(stream, as_of, out),
            WatchEvent::State(state) => watch.streams[stream.part].set_state(state, now),
        }
        self.has_work = true;
    }

    /// Whether [`Self::work`] should be called.
    pub fn has_work(&self) -> bool {
        self.has_work
    }

    /// Does up to `limit` pieces of what waited for a list, so that live events need not wait for all of it.
    pub fn work(&mut self, limit: usize, out: &mut Output) {
        let mut left = limit;
        self.for_each_rule(out, |state, context| state.map_waiting(context, &mut left));
        self.has_work = left == 0;
        if !self.has_work {
            self.advance_reload();
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn next_deadline(&mut self) -> Option<Timestamp> {
        if self.retry.is_none() && self.has_failed_mappers() {
            self.retry_after(FIRST_RETRY);
        }
        let streams = self.watches.iter().flat_map(|(_, watch)| &watch.streams);
        streams.filter_map(watches::Progress::down_at).chain(self.retry.map(|(due, _)| due)).min()
    }

    /// Sets the time, and does what has become due.
    pub fn advance(&mut self, now: Timestamp, out: &mut Output) {
        self.watches.now = now;
        for (_, stream) in
            self.watches.streams_mut().filter(|(_, stream)| stream.down_at().is_some_and(|due| due <= now))
        {
            (stream.is_down, self.has_work) = (true, true);
        }
        if let Some((_, delay)) = self.retry.take_if(|(due, _)| *due <= now) {
            self.for_each_rule(out, RuleState::retry);
            if self.has_failed_mappers() {
                self.retry_after((delay * 2).min(LONGEST_RETRY));
            }
        }
    }

    fn has_failed_mappers(&self) -> bool {
        self.rules.values().any(|running| running.state.pending.has_failed())
    }

    fn retry_after(&mut self, delay: SignedDuration) {
        self.retry = self.watches.now.checked_add(delay).ok().map(|due| (due, delay));
    }

    /// Fires the rule as a start-up would, for a consumer that has missed its requests so far.
    pub fn catch_up(&mut self, rule: RuleId, out: &mut Output) {
        self.with_rule(rule, out, |state, context| {
            let source = context.own.source;
            for slot in Vec::from_iter(context.watches[source].store.slots()) {
                let new = context.watches[source].store.get(slot);
                state.evaluate(context, source, &Change::Gap { last: None, new });
            }
        });
    }

    /// The rules that are in force.
    pub fn rules(&self) -> impl Iterator<Item = (RuleId, &Arc<Rule>)> {
        let in_force = self.rules.iter().filter(|(_, running)| running.phase.is_in_force());
        in_force.map(|(id, running)| (*id, running.rule()))
    }

    /// Whether every kind that the rule needs has been listed, and none of their watches is down.
    pub fn can_run(&self, rule: RuleId) -> bool {
        let works = |watch| self.watches[watch].is_listed() && !self.watches[watch].is_down();
        self.rules.get(&rule).is_some_and(|running| running.watches.all().all(works))
    }

    /// Whether every kind has been listed or its watch is down, and what waited for that has been done.
    pub fn has_synced(&self) -> bool {
        let is_settled = |watch| self.watches[watch].streams.iter().all(|stream| stream.listed || stream.is_down);
        !self.has_work && self.rules().all(|(id, _)| self.rules[&id].watches.all().all(is_settled))
    }

    pub fn rule_stats(&self, rule: RuleId) -> RuleStats {
        let stats = |running: &Running| RuleStats { pending: running.state.pending.len(), ..running.stats };
        self.rules.get(&rule).map(stats).unwrap_or_default()
    }

    /// How many objects a watch has been told of, and how many it holds.
    pub fn watch_stats(&self, watch: WatchId) -> (u64, usize) {
        (self.watches[watch].events, self.watches[watch].store.len())
    }

    fn with_rule<T: Default>(
        &mut self,
        rule: RuleId,
        out: &mut Output,
        call: impl FnOnce(&mut RuleState, &mut Context<'_>) -> T,
    ) -> T {
        let Some(running) = self.rules.get_mut(&rule) else { return T::default() };
        let (state, mut context) = running.lend(&mut self.watches, self.pending_cap, out);
        call(state, &mut context)
    }

    fn for_each_rule(&mut self, out: &mut Output, mut call: impl FnMut(&mut RuleState, &mut Context<'_>)) {
        for running in self.rules.values_mut() {
            let (state, mut context) = running.lend(&mut self.watches, self.pending_cap, out);
            call(state, &mut context);
        }
    }
}
