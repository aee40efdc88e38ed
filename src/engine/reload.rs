//! A reload adds rules and removes rules. Those that have not changed, and their watches, are left alone.

use std::sync::Arc;

use super::{
    Core, RuleId, Running,
    output::{Output, RuleStats, WatchCommand},
    plan::{Plan, PlanOptions},
    rule::RuleState,
    subscriptions::Subscriptions,
    wait::WaitState,
};
use crate::{language::rules::Rule, model::sequence::Sequence};

/// Where a rule stands.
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

/// How far a reload has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reload {
    Syncing,
    HandingOver,
    #[default]
    Done,
}

impl Core {
    pub(super) fn add_rules(&mut self, plan: &Arc<Plan>, phase: Phase) -> std::ops::Range<RuleId> {
        self.watches.learn_builtin(plan);
        let first = self.rules_started;
        for number in 0..plan.rules.len() {
            let watches = Subscriptions::start(first + number, plan, number, &mut self.watches);
            let planned = &plan.rules[number];
            let wait = planned.rule.is_wait().then(|| WaitState::new(planned.catch_up));
            let stats = RuleStats::default();
            let state = RuleState::default();
            let running = Running { plan: plan.clone(), watches, phase, stats, state, wait };
            self.rules.insert(first + number, running);
        }
        self.rules_started += plan.rules.len();
        first..self.rules_started
    }

    fn remove_rule(&mut self, rule: RuleId) {
        if let Some(running) = self.rules.remove(&rule) {
            running.watches.release_all(&mut self.watches);
        }
        let patterns = self.patterns();
        self.watches.served.retain(|pattern, _| patterns.contains(pattern));
    }

    /// Makes `rules` the ones that run, and says how many of them are new or changed. Those catch up.
    pub fn reload(&mut self, rules: &[Arc<Rule>], options: PlanOptions, out: &mut Output) -> usize {
        let mut added = rules.to_vec();
        let mut abandoned = Vec::new();
        for (id, running) in &mut self.rules {
            if !matches!(running.phase, Phase::Added | Phase::InForce | Phase::Removed) {
                continue;
            }
            let is_kept = added.extract_if(.., |rule| rule.does_the_same_as(running.rule())).count() > 0;
            match running.phase {
                Phase::Added => abandoned.extend((!is_kept).then_some(*id)),
                _ => running.phase = if is_kept { Phase::InForce } else { Phase::Removed },
            }
        }
        let mut plan = Plan::for_some(&added, rules, options);
        for planned in &mut plan.rules {
            planned.catch_up = true;
        }
        for rule in self.add_rules(&Arc::new(plan), Phase::Added) {
            self.catch_up(rule, out);
            self.with_rule(rule, out, RuleState::cover_unseen_deletes);
        }
        for rule in abandoned {
            self.remove_rule(rule);
        }
        self.has_deferred_work = true;
        added.len()
    }

    /// The rules that a watch fires, but for those that may yet be abandoned.
    #[cfg(test)]
    pub fn rules_relying_on(&self, watch: crate::engine::mapper::view::WatchId) -> Vec<smol_str::SmolStr> {
        let firing = self.rules.values().filter(|running| !matches!(running.phase, Phase::Added | Phase::Draining));
        firing
            .filter(|running| running.watches.sources().any(|source| source == watch))
            .map(|running| running.rule().name.clone())
            .collect()
    }

    /// How many rules it holds, in any phase.
    #[cfg(test)]
    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    pub fn reload_state(&self) -> Reload {
        let phases = || self.rules.values().map(|running| running.phase);
        if phases().any(|phase| matches!(phase, Phase::Added | Phase::Removed)) {
            Reload::Syncing
        } else if phases().any(|phase| matches!(phase, Phase::HandingOver(_))) {
            Reload::HandingOver
        } else {
            Reload::Done
        }
    }

    pub(super) fn advance_reload(&mut self) {
        let mut added = self.rules.values().filter(|running| running.phase == Phase::Added);
        // To a wait, a kind that cannot be read is merely unknown.
        let is_listed = |running: &Running| running.watches.permanent().all(|watch| self.watches[watch].is_usable());
        if added
            .all(|running| running.watches.is_settled(&self.watches) && (running.wait.is_some() || is_listed(running)))
        {
            self.put_in_force();
        }
        let is_behind = |running: &Running| matches!(running.phase, Phase::HandingOver(since) if running.watches.sources_current(&self.watches) <= since);
        if !self.rules.values().any(is_behind) {
            self.end_hand_over();
        }
        let is_done = |running: &Running| running.phase == Phase::Draining && running.state.is_idle();
        for rule in self.rules.iter().filter(|(_, running)| is_done(running)).map(|(id, _)| *id).collect::<Vec<_>>() {
            self.remove_rule(rule);
        }
    }

    fn put_in_force(&mut self) {
        let removed = self.rules.iter().filter(|(_, running)| running.phase == Phase::Removed);
        let mut relisted = Vec::new();
        for rule in removed.map(|(id, _)| *id).collect::<Vec<_>>() {
            let old = &self.rules[&rule];
            let successor =
                self.rules.values().find(|new| new.phase == Phase::Added && new.rule().name == old.rule().name);
            // A wait's successor starts from scratch, which covers all that the old one could still tell.
            let phase = match successor.filter(|_| old.wait.is_none()) {
                None => {
                    self.remove_rule(rule);
                    continue;
                }
                Some(new) if new.wait.is_none() && new.watches.permanent().eq(old.watches.permanent()) => {
                    Phase::Draining
                }
                Some(_) => {
                    relisted.extend(old.watches.sources());
                    Phase::HandingOver(Sequence::now())
                }
            };
            self.rules.entry(rule).and_modify(|old| old.phase = phase);
        }
        relisted.sort_unstable();
        relisted.dedup();
        for watch in relisted {
            self.watches.commands.push(WatchCommand::Relist(watch, self.watches[watch].spec.clone()));
        }
        for running in self.rules.values_mut().filter(|running| running.phase == Phase::Added) {
            running.phase = Phase::InForce;
        }
    }

    fn end_hand_over(&mut self) {
        for running in self.rules.values_mut().filter(|running| matches!(running.phase, Phase::HandingOver(_))) {
            running.phase = Phase::Draining;
        }
    }

    /// Stops waiting for the old rules' watches, and makes up for what they might have told.
    pub fn give_up_hand_over(&mut self, out: &mut Output) {
        self.end_hand_over();
        for (id, rule) in self.rules().map(|(id, rule)| (id, rule.clone())).collect::<Vec<_>>() {
            self.catch_up(id, out);
            // What the old rules still owed to the targets of deleted sources, no catch-up can find.
            out.resyncs.push(rule);
        }
        self.has_deferred_work = true;
    }
}
