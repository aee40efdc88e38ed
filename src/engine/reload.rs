//! A reload adds rules and removes rules. Those that have not changed, and their watches, are left alone.

use std::sync::Arc;

use super::{
    Core,
    output::Output,
    plan::{Plan, PlanOptions},
    rule::RuleState,
    running::{Phase, Running},
    subscriptions::Subscriptions,
};
use crate::{
    language::rules::RuleOrWait,
    model::{id::RuleId, sequence::Sequence},
};

/// How far a reload has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reload {
    Syncing,
    HandingOver,
    #[default]
    Done,
}

impl Core {
    pub(super) fn add_rules(&mut self, plan: &Arc<Plan>, phase: Phase) -> Vec<RuleId> {
        self.watches.learn_builtin(plan.kinds());
        let mut added = Vec::new();
        for number in 0..plan.rules.len() {
            let id = RuleId::from(self.started);
            self.started += 1;
            self.running.insert(id, Running::new(Subscriptions::start(id, plan, number, &mut self.watches), phase));
            added.push(id);
        }
        added
    }

    fn remove_rule(&mut self, id: RuleId) {
        self.running[&id].subscriptions.release_all(&mut self.watches);
        self.running.remove(&id);
        let patterns = self.patterns();
        self.watches.served.retain(|pattern, _| patterns.contains(pattern));
    }

    /// Makes `rules` the ones that run, and says how many of them are new or changed. Those catch up.
    pub fn reload(&mut self, rules: &[RuleOrWait], options: PlanOptions, out: &mut Output) -> usize {
        let mut added = rules.to_vec();
        let mut abandoned = Vec::new();
        for (id, running) in &mut self.running {
            if !matches!(running.phase, Phase::Added | Phase::InForce | Phase::Removed) {
                continue;
            }
            let is_kept = added.extract_if(.., |rule| rule.does_the_same_as(running.declared())).count() > 0;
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
    pub fn rules_relying_on(&self, watch: crate::model::id::WatchId) -> Vec<smol_str::SmolStr> {
        let firing = self.running.values().filter(|running| !matches!(running.phase, Phase::Added | Phase::Draining));
        firing
            .filter(|running| running.subscriptions.sources().any(|source| source == watch))
            .map(|running| running.declared().name.clone())
            .collect()
    }

    /// How many rules it holds, in any phase.
    #[cfg(test)]
    pub fn rule_count(&self) -> usize {
        self.running.len()
    }

    pub fn reload_state(&self) -> Reload {
        let phases = || self.running.values().map(|running| running.phase);
        if phases().any(|phase| matches!(phase, Phase::Added | Phase::Removed)) {
            Reload::Syncing
        } else if phases().any(|phase| matches!(phase, Phase::HandingOver(_))) {
            Reload::HandingOver
        } else {
            Reload::Done
        }
    }

    pub(super) fn advance_reload(&mut self) {
        let mut added = self.running.values().filter(|running| running.phase == Phase::Added);
        // To a wait, a kind that cannot be read is merely unknown.
        let is_listed =
            |running: &Running| running.subscriptions.permanent().all(|watch| self.watches[watch].is_usable());
        if added.all(|running| {
            running.subscriptions.is_settled(&self.watches) && (running.as_wait().is_some() || is_listed(running))
        }) {
            self.put_in_force();
        }
        let is_behind = |running: &Running| matches!(running.phase, Phase::HandingOver(since) if running.subscriptions.sources_current(&self.watches) <= since);
        if !self.running.values().any(is_behind) {
            self.end_hand_over();
        }
        let is_done =
            |running: &Running| running.phase == Phase::Draining && running.as_rule().is_none_or(RuleState::is_idle);
        for rule in self.running.iter().filter(|(_, running)| is_done(running)).map(|(id, _)| *id).collect::<Vec<_>>() {
            self.remove_rule(rule);
        }
    }

    fn put_in_force(&mut self) {
        let removed = self.running.iter().filter(|(_, running)| running.phase == Phase::Removed);
        let mut relisted = Vec::new();
        for rule in removed.map(|(id, _)| *id).collect::<Vec<_>>() {
            let old = &self.running[&rule];
            let successor = self
                .running
                .values()
                .find(|new| new.phase == Phase::Added && new.declared().name == old.declared().name);
            // A wait's successor starts from scratch, which covers all that the old one could still tell.
            let phase = match successor.filter(|_| old.as_wait().is_none()) {
                None => {
                    self.remove_rule(rule);
                    continue;
                }
                Some(new)
                    if new.as_wait().is_none() && new.subscriptions.permanent().eq(old.subscriptions.permanent()) =>
                {
                    Phase::Draining
                }
                Some(_) => {
                    relisted.extend(old.subscriptions.sources());
                    Phase::HandingOver(Sequence::now())
                }
            };
            self.running.entry(rule).and_modify(|old| old.phase = phase);
        }
        relisted.sort_unstable();
        relisted.dedup();
        for watch in relisted {
            self.watches.relist(watch);
        }
        for running in self.running.values_mut().filter(|running| running.phase == Phase::Added) {
            running.phase = Phase::InForce;
        }
    }

    fn end_hand_over(&mut self) {
        for running in self.running.values_mut().filter(|running| matches!(running.phase, Phase::HandingOver(_))) {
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
