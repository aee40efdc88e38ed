//! What the engine tells its waits, and what others may ask of them.

use std::collections::BTreeSet;

use super::{
    Core, RuleId,
    mapper::view::WatchId,
    output::Output,
    wait::{
        Origin, WaitState,
        assess::{CanRead, Scrutiny, assess},
        status::{Blocked, WaitStatus},
    },
    watches::{Availability, event::StreamId},
};
use crate::{
    language::expr::{clock::Clock, eval::Scope},
    model::{
        builtin_kinds::annotating_raises_generation, change::Change, group_kind::GroupKind, kind::ObjectKey,
        value::decode::Object,
    },
};

impl Core {
    /// The kinds of a wait's waiters.
    pub fn waiter_kinds(&self, wait: RuleId) -> Vec<GroupKind> {
        let sources = self.rules.get(&wait).into_iter().flat_map(|running| running.watches.sources());
        sources.map(|watch| self.watches[watch].spec.kind.kind.clone()).collect()
    }

    /// The waiters that look as if they had missed a wake-up in some wait. It looks at no waiter that is blocked.
    pub fn missed_waiters(&mut self) -> BTreeSet<ObjectKey> {
        let mut missed = BTreeSet::new();
        for wait in self.rules.keys().copied().collect::<Vec<_>>() {
            for waiter in self.with_wait(wait, &mut Output::default(), |wait, context| wait.suspects(context)) {
                if self.brief_wait_status(wait, &waiter).is_some_and(|status| status.is_missed()) {
                    missed.insert(waiter);
                }
            }
        }
        missed
    }

    /// Every waiter, with the waits in which it has work. Each is unpacked once, however many waits its kind has.
    pub fn all_waiters(&self) -> Vec<(ObjectKey, Vec<RuleId>)> {
        let clock = Clock::at(self.watches.now);
        let mut waiters = Vec::new();
        for (_, watch) in self.watches.iter() {
            let waits = watch
                .subscribers
                .iter()
                .filter(|subscriber| subscriber.is_wait && subscriber.is_source)
                .map(|subscriber| subscriber.rule)
                .collect::<Vec<_>>();
            for slot in watch.store.slots().take_while(|_| !waits.is_empty()) {
                let Object { namespace, name, body, .. } = watch.store.get(slot);
                let scope = Scope { subject: Some(&body), clock: Some(&clock), ..Scope::of_object(&body) };
                let has_work = |wait: &RuleId| self.rules[wait].rule().when.decide(scope).result.passes();
                let key = ObjectKey::new(&watch.spec.kind.kind, namespace, name);
                waiters.push((key, waits.iter().copied().filter(has_work).collect()));
            }
        }
        waiters
    }

    /// Judges a waiter afresh, at the engine's present time. It gives nothing for what is no waiter of that wait.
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
        })
    }

    /// Those that a reload has added or removed are among them, since they make requests too.
    pub fn waits_named(&self, name: &str) -> Vec<RuleId> {
        let named = self.rules.iter().filter(|(_, running)| running.wait.is_some() && running.rule().name == name);
        named.map(|(id, _)| *id).collect()
    }

    /// One for each need of a wait.
    pub fn blocked(&mut self, wait: RuleId) -> Vec<Blocked> {
        self.with_wait(wait, &mut Output::default(), |wait, context| wait.blocked(context))
    }

    #[cfg(test)]
    pub fn node_count(&self) -> usize {
        self.rules.values().filter_map(|running| running.wait.as_ref()).map(WaitState::node_count).sum()
    }

    /// When a `passed` next turns true.
    pub fn next_timer(&self) -> Option<jiff::Timestamp> {
        self.rules.values().filter_map(|running| running.wait.as_ref()?.next_deadline()).min()
    }

    /// Has every wait start afresh from what the stores hold.
    pub(super) fn restart_waits(&mut self, may_catch_up: bool) {
        for running in self.rules.values_mut() {
            let catches_up = may_catch_up && running.watches.planned().catch_up;
            for wait in &mut running.wait {
                *wait = WaitState::new(catches_up);
            }
        }
    }

    /// Each wait that uses the watch, once.
    fn waits_on(&self, watch: WatchId) -> Vec<RuleId> {
        let mut waits = self.watches[watch]
            .subscribers
            .iter()
            .filter(|subscriber| subscriber.is_wait)
            .map(|subscriber| subscriber.rule)
            .collect::<Vec<_>>();
        waits.sort_unstable();
        waits.dedup();
        waits
    }

    pub(super) fn tell_waits(&mut self, watch: WatchId, change: &Change<Object>, origin: Origin, out: &mut Output) {
        let subscribers = self.watches[watch].subscribers.clone();
        for rule in self.waits_on(watch) {
            let own = subscribers.iter().filter(|subscriber| subscriber.rule == rule);
            let origin = if origin == Origin::Watch && self.is_own_write_to_wait(rule, watch, change) {
                Origin::OwnWrite
            } else {
                origin
            };
            self.with_wait(rule, out, |wait, context| wait.observe(context, watch, own, change, origin));
        }
    }

    fn is_own_write_to_wait(&self, wait: RuleId, watch: WatchId, change: &Change<Object>) -> bool {
        // A wait may read the generation, and that is all it keeps of a spec that has changed too.
        let has_same_spec = || {
            let generation = |state: &Object| state.body.at(["metadata", "generation"]).clone();
            annotating_raises_generation(&self.watches[watch].spec.kind.kind)
                || change.old().map(generation) == Some(generation(change.object()))
        };
        self.rules[&wait].watches.planned().is_own_write(change) && has_same_spec()
    }

    pub(super) fn tell_of_relist(&mut self, watch: WatchId, out: &mut Output) {
        for subscriber in self.watches[watch].subscribers.clone().iter() {
            self.with_wait(subscriber.rule, out, |wait, context| wait.relisted(context, watch, subscriber));
        }
    }

    pub(super) fn release_waiters(&mut self, watch: WatchId, out: &mut Output) {
        for rule in self.waits_on(watch) {
            self.with_wait(rule, out, WaitState::release);
        }
    }

    /// Tells the waits if what they may conclude from a stream has changed.
    pub(super) fn publish_availability(&mut self, id: StreamId, out: &mut Output) {
        let Some(watch) = self.watches.get_mut(id.watch) else { return };
        let availability = watch.present_availability(id.part);
        let stream = &mut watch.streams[id.part];
        let before = std::mem::replace(&mut stream.availability, availability);
        let is_start_up = before == Availability::Pending && !stream.late;
        let is_down = stream.is_down;
        if availability != before {
            for rule in self.waits_on(id.watch) {
                self.with_wait(rule, out, |wait, context| wait.availability_changed(context, id.watch, is_start_up));
            }
        }
        // A list that has broken off for good must not keep those that it has changed.
        if availability != before || is_down {
            self.release_waiters(id.watch, out);
        }
    }
}
