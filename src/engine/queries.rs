//! What others may ask of the engine.

use std::collections::BTreeSet;

use super::{
    Core, Namespaces,
    output::{Output, RuleStats},
    running::State,
    wait::assess::{CanRead, Scrutiny, assess},
    watches::{subscriber::Role, watch::Watch},
};
use crate::{
    engine::status::{Blocked, WaitStatus},
    language::{
        expr::{clock::Clock, eval::Scope},
        rules::RuleOrWait,
    },
    model::{group_kind::GroupKind, id::RuleId, kind::ObjectKey, value::decode::Object},
};

impl Core {
    /// The rules and waits that are in force.
    pub fn rules(&self) -> impl Iterator<Item = (RuleId, &RuleOrWait)> {
        let in_force = self.running.iter().filter(|(_, running)| running.phase.is_in_force());
        in_force.map(|(id, running)| (*id, running.declared()))
    }

    /// Whether a rule or a wait of this name runs, in force or not.
    pub fn runs(&self, name: &str) -> bool {
        self.running.values().any(|running| running.declared().name == name)
    }

    /// Whether every kind that it needs has been listed, and none of their watches is down.
    pub fn can_run(&self, id: RuleId, namespaces: Namespaces) -> bool {
        self.running[&id].subscriptions.can_run(&self.watches, namespaces)
    }

    /// Whether every kind has been listed or its watch is down, and what waited for that has been done.
    pub fn has_synced(&self) -> bool {
        let mut in_force = self.running.values().filter(|running| running.phase.is_in_force());
        !self.has_deferred_work && in_force.all(|running| running.subscriptions.is_settled(&self.watches))
    }

    pub fn rule_stats(&self, id: RuleId) -> RuleStats {
        let running = &self.running[&id];
        let pending = match &running.state {
            State::Rule(_, rule) => rule.pending.len(),
            State::Wait(_, wait) => wait.held(),
        };
        RuleStats { pending, ..running.stats }
    }

    /// The watches of a rule's `watch`, or of a wait's `waiter`.
    pub fn sources(&self, id: RuleId) -> impl Iterator<Item = &Watch> {
        self.running[&id].subscriptions.sources().map(|watch| &self.watches[watch])
    }

    /// The kinds of a wait's waiters.
    pub fn waiter_kinds(&self, wait: RuleId) -> Vec<GroupKind> {
        self.sources(wait).map(|watch| watch.spec.kind.kind.clone()).collect()
    }

    /// The waiters that look as if they had missed a wake-up in some wait. It looks at no waiter that is blocked.
    pub fn missed_waiters(&mut self) -> BTreeSet<ObjectKey> {
        let mut missed = BTreeSet::new();
        for wait in self.ids() {
            let suspects = self.with_wait(wait, &mut Output::default(), |wait, context| wait.suspects(context));
            for waiter in suspects.into_iter().flatten() {
                if self.brief_wait_status(wait, &waiter).is_some_and(|status| status.is_missed()) {
                    missed.insert(waiter);
                }
            }
        }
        missed
    }

    /// Every waiter, with the waits in which it has work. Each is unpacked once, however many waits its kind has.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn all_waiters(&self) -> Vec<(ObjectKey, Vec<RuleId>)> {
        let clock = Clock::at(self.watches.now);
        let mut waiters = Vec::new();
        for (_, watch) in self.watches.iter() {
            let sources = watch.subscribers.iter().map(|it| it.key).filter(|key| key.role == Role::Source);
            let waits: Vec<_> =
                sources.filter_map(|key| Some((key.owner, self.running[&key.owner].declared().as_wait()?))).collect();
            if waits.is_empty() {
                continue;
            }
            for slot in watch.store.slots() {
                let Object { namespace, name, body, .. } = watch.store.get(slot);
                let scope = Scope { subject: Some(&body), clock: Some(&clock), ..Scope::of_object(&body) };
                let with_work = waits.iter().filter(|(_, wait)| wait.r#while.decide(scope).result.passes());
                let key = ObjectKey::new(&watch.spec.kind.kind, namespace, name);
                waiters.push((key, with_work.map(|(id, _)| *id).collect()));
            }
        }
        waiters
    }

    /// Assesses a waiter afresh, at the engine's present time. It gives nothing for what is no waiter of that wait.
    ///
    /// A kind that fails `can_read` counts as unreadable, as one does whose watch is down. It is also asked about the
    /// pattern of a step that searches.
    pub fn wait_status(&mut self, wait: RuleId, waiter: &ObjectKey, can_read: CanRead<'_>) -> Option<WaitStatus> {
        self.assess_waiter(wait, waiter, Scrutiny::Full(can_read))
    }

    /// The same states, `says` and failures, without a look at the objects that a comparison with the waiter rules out.
    pub fn brief_wait_status(&mut self, wait: RuleId, waiter: &ObjectKey) -> Option<WaitStatus> {
        self.assess_waiter(wait, waiter, Scrutiny::Brief)
    }

    fn assess_waiter(&mut self, wait: RuleId, waiter: &ObjectKey, scrutiny: Scrutiny<'_>) -> Option<WaitStatus> {
        self.with_wait(wait, &mut Output::default(), |_, context| {
            let watch = context.own.sources().find(|watch| context.watches[*watch].spec.kind.kind == waiter.kind)?;
            assess(context, watch, waiter, scrutiny)
        })?
    }

    /// Those that a reload has added or removed are among them, since they make requests too.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn waits_named(&self, name: &str) -> Vec<RuleId> {
        let named = self.running.iter().filter(|(_, it)| it.as_wait().is_some() && it.declared().name == name);
        named.map(|(id, _)| *id).collect()
    }

    /// One for each need of a wait, and none for a rule.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn blocked(&mut self, wait: RuleId) -> Vec<Blocked> {
        self.with_wait(wait, &mut Output::default(), |wait, context| wait.blocked(context)).unwrap_or_default()
    }

    #[cfg(test)]
    pub fn node_count(&self) -> usize {
        self.running.values().filter_map(|running| Some(running.as_wait()?.node_count())).sum()
    }
}
