//! Which requests are those of waits, as far as the queues and the tracker must know.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use smol_str::SmolStr;

use crate::{
    diagnostic::text::counted,
    language::rules::{RuleOrWait, Wait, waits},
    model::{change::Event, request::Request},
    runtime::sync::lock,
};

#[derive(Debug, Default)]
pub(in crate::sidecar) struct Waits {
    pub only_missed: bool,
    /// Of a need that has none of its own.
    pub grace: Duration,
    known: Mutex<HashMap<SmolStr, Known>>,
}

#[derive(Clone, Debug)]
struct Known {
    /// The shortest grace period among the needs that have `says`.
    first_look: Option<Duration>,
    every_need_says: bool,
    annotation: Option<SmolStr>,
}

impl Waits {
    pub fn new(only_missed: bool, grace: Duration) -> Self {
        Self { only_missed, grace, known: Mutex::default() }
    }

    /// Takes note of rules that are about to start. Those that they replace run on for a while.
    pub fn add(&self, rules: &[RuleOrWait]) {
        let mut known = lock(&self.known);
        let mut silent = Vec::new();
        for wait in waits(rules) {
            let before = known.get(&wait.name).map(|old| old.first_look);
            let new = self.read(wait);
            let first_look = new.first_look.into_iter().chain(before.flatten()).min();
            if before != Some(None) && new.first_look.is_none() {
                silent.push(wait.name.as_str());
            }
            known.insert(wait.name.clone(), Known { first_look, ..new });
        }
        if self.only_missed && !silent.is_empty() {
            let count = counted(silent.len(), "wait");
            let names = silent.join(", ");
            tracing::info!("nothing is sent for {count} without `says`, whose missed wake-ups cannot be told: {names}");
        }
    }

    /// These rules are the only ones that run now.
    pub fn keep_only(&self, rules: &[RuleOrWait]) {
        *lock(&self.known) = waits(rules).map(|wait| (wait.name.clone(), self.read(wait))).collect();
    }

    fn read(&self, wait: &Wait) -> Known {
        let graces = wait.needs.iter().filter(|need| need.says.is_some()).map(|need| need.grace.unwrap_or(self.grace));
        let every_need_says = wait.needs.iter().all(|need| need.says.is_some());
        Known { first_look: graces.min(), every_need_says, annotation: wait.annotation.clone() }
    }

    pub fn names_with_says(&self) -> Vec<SmolStr> {
        lock(&self.known).iter().filter(|(_, known)| known.first_look.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// During a reload a rule and a wait may have one name. Only the requests of a resync look alike then.
    fn find(&self, request: &Request) -> Option<Known> {
        let may_be_of_wait = request.cause.versions.is_some() || request.cause.event == Event::Generic;
        may_be_of_wait.then(|| lock(&self.known).get(request.rule()).cloned()).flatten()
    }

    pub fn has(&self, request: &Request) -> bool {
        self.find(request).is_some()
    }

    /// Whether it goes to no sink unless the tracker lets it.
    pub fn holds(&self, request: &Request) -> bool {
        self.only_missed && self.has(request)
    }

    /// The least time after which its waiter can count as having missed a wake-up, if that can be told at all.
    pub fn first_look(&self, request: &Request) -> Option<Duration> {
        self.find(request)?.first_look
    }

    /// Whether a repeat would add nothing. A controller that stops at a need without `says` shows no sign of it.
    pub fn second_look_suffices(&self, request: &Request) -> bool {
        self.find(request)
            .is_some_and(|known| known.first_look.is_some() && (self.only_missed || known.every_need_says))
    }

    /// The only annotation that its waiter's controller acts on, if there is such a one.
    pub fn annotation(&self, request: &Request) -> Option<SmolStr> {
        self.find(request)?.annotation
    }
}
