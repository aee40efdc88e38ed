//! A rule or a wait that runs, and how the engine lends itself to one.

use std::sync::Arc;

use super::{
    Core,
    context::Context,
    output::{Output, RuleStats},
    plan::Plan,
    rule::RuleState,
    subscriptions::Subscriptions,
    wait::WaitState,
};
use crate::{
    language::rules::{Rule, RuleOrWait, Wait},
    model::{id::RuleId, sequence::Sequence},
};

/// Where a rule or a wait stands in a reload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// It runs, and comes into force once every added rule has its kinds listed.
    Added,
    InForce,
    /// It stays in force until then.
    Removed,
    /// It has been replaced at this moment by a rule with other watches. Only its own watch can tell of a source
    /// that was deleted before theirs were listed, so it runs until that is current.
    HandingOver(Sequence),
    /// It fires no more, and goes when its pending firings are done with.
    Draining,
}

impl Phase {
    pub fn is_in_force(self) -> bool {
        matches!(self, Self::InForce | Self::Removed)
    }
}

pub(super) enum State {
    Rule(Arc<Rule>, Box<RuleState>),
    Wait(Arc<Wait>, Box<WaitState>),
}

pub(super) struct Running {
    /// That of `subscriptions` again, so that a [`Context`] can read it while it changes those.
    plan: Arc<Plan>,
    pub subscriptions: Subscriptions,
    pub phase: Phase,
    pub stats: RuleStats,
    pub state: State,
}

impl Running {
    pub fn new(subscriptions: Subscriptions, phase: Phase) -> Self {
        let planned = subscriptions.planned();
        let state = match &planned.rule {
            RuleOrWait::Rule(rule) => State::Rule(rule.clone(), Box::new(RuleState::new(rule))),
            RuleOrWait::Wait(wait) => State::Wait(wait.clone(), Box::new(WaitState::new(planned.catch_up))),
        };
        Self { plan: subscriptions.plan.clone(), subscriptions, phase, stats: RuleStats::default(), state }
    }

    pub fn declared(&self) -> &RuleOrWait {
        &self.subscriptions.planned().rule
    }

    pub fn as_rule(&self) -> Option<&RuleState> {
        match &self.state {
            State::Rule(_, state) => Some(state),
            State::Wait(..) => None,
        }
    }

    pub fn as_wait(&self) -> Option<&WaitState> {
        match &self.state {
            State::Rule(..) => None,
            State::Wait(_, state) => Some(state),
        }
    }
}

impl Core {
    /// Gives `None` if it is a wait, and panics if it does not run.
    pub(super) fn with_rule<T>(
        &mut self,
        id: RuleId,
        out: &mut Output,
        call: impl FnOnce(&mut RuleState, &mut Context<'_, Rule>) -> T,
    ) -> Option<T> {
        let running = self.running.get_mut(&id).unwrap_or_else(|| unreachable!("{id:?} does not run"));
        let Running { plan, subscriptions: own, stats, state: State::Rule(declared, state), .. } = running else {
            return None;
        };
        let planned = &plan.rules[own.number];
        let watches = &mut self.watches;
        Some(call(state, &mut Context { declared, planned, own, stats, watches, pending_cap: self.pending_cap, out }))
    }

    /// Gives `None` if it is a rule, and panics if it does not run.
    pub(super) fn with_wait<T>(
        &mut self,
        id: RuleId,
        out: &mut Output,
        call: impl FnOnce(&mut WaitState, &mut Context<'_, Wait>) -> T,
    ) -> Option<T> {
        let running = self.running.get_mut(&id).unwrap_or_else(|| unreachable!("{id:?} does not run"));
        let Running { plan, subscriptions: own, stats, state: State::Wait(declared, state), .. } = running else {
            return None;
        };
        let planned = &plan.rules[own.number];
        let watches = &mut self.watches;
        Some(call(state, &mut Context { declared, planned, own, stats, watches, pending_cap: self.pending_cap, out }))
    }

    pub(super) fn ids(&self) -> Vec<RuleId> {
        self.running.keys().copied().collect()
    }

    pub(super) fn for_each_rule(
        &mut self,
        out: &mut Output,
        mut call: impl FnMut(&mut RuleState, &mut Context<'_, Rule>),
    ) {
        for id in self.ids() {
            self.with_rule(id, out, &mut call);
        }
    }

    pub(super) fn for_each_wait(
        &mut self,
        out: &mut Output,
        mut call: impl FnMut(&mut WaitState, &mut Context<'_, Wait>),
    ) {
        for id in self.ids() {
            self.with_wait(id, out, &mut call);
        }
    }

    /// A broken one of these would lose a wake-up in silence. Only debug builds pay for them.
    pub fn debug_assert_invariants(&self) {
        if !cfg!(debug_assertions) {
            return;
        }
        self.watches.assert_invariants();
        let subscribed = self.watches.iter().map(|(_, watch)| watch.subscribers.len()).sum::<usize>();
        let held = self.running.values().map(|running| running.subscriptions.all().count()).sum::<usize>();
        assert_eq!(subscribed, held, "a watch has a subscriber that does not know of it");
        for (id, running) in &self.running {
            for watch in running.subscriptions.all() {
                let is_told = self.watches[watch].subscribers.iter().any(|subscriber| subscriber.key.owner == *id);
                assert!(is_told, "{} is not told of the events of {watch:?}", running.declared().name);
            }
            match &running.state {
                State::Rule(_, state) => state.pending.assert_invariants(),
                State::Wait(_, state) => state.assert_invariants(),
            }
        }
    }
}
