//! Which requests are those of waits, as far as the queues and the tracker must know.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use smol_str::SmolStr;

use crate::{
    diagnostic::text::counted,
    model::{change::Event, request::Request},
    rules::Rule,
    sync::lock,
};

#[derive(Debug, Default)]
pub(in crate::sidecar) struct Waits {
    pub only_missed: bool,
    /// Of a need that has none of its own.
    pub grace: Duration,
    /// By name, with the shortest grace period among the needs that have `says`.
    known: Mutex<HashMap<SmolStr, Option<Duration>>>,
}

impl Waits {
    pub fn new(only_missed: bool, grace: Duration) -> Self {
        Self { only_missed, grace, known: Mutex::default() }
    }

    /// Takes note of rules that are about to start. Those that they replace run on for a while.
    pub fn add(&self, rules: &[Arc<Rule>]) {
        let (mut known, mut silent) = (lock(&self.known), Vec::new());
        for wait in rules.iter().filter(|rule| rule.is_wait()) {
            let before = known.get(&wait.name).copied();
            let shortest = self.shortest_grace(wait).into_iter().chain(before.flatten()).min();
            silent.extend((before.is_none() && shortest.is_none()).then_some(wait.name.as_str()));
            known.insert(wait.name.clone(), shortest);
        }
        if self.only_missed && !silent.is_empty() {
            let (count, names) = (counted(silent.len(), "wait"), silent.join(", "));
            tracing::info!("nothing is sent for {count} without `says`, whose missed wake-ups cannot be told: {names}");
        }
    }

    /// These rules are the only ones that run now.
    pub fn keep_only(&self, rules: &[Arc<Rule>]) {
        let waits = rules.iter().filter(|rule| rule.is_wait());
        *lock(&self.known) = waits.map(|wait| (wait.name.clone(), self.shortest_grace(wait))).collect();
    }

    fn shortest_grace(&self, wait: &Rule) -> Option<Duration> {
        wait.needs.iter().filter(|need| need.says.is_some()).map(|need| need.grace.unwrap_or(self.grace)).min()
    }

    /// The names of those that have `says`.
    pub fn telling(&self) -> Vec<SmolStr> {
        lock(&self.known).iter().filter(|(_, grace)| grace.is_some()).map(|(name, _)| name.clone()).collect()
    }

    /// During a reload a rule and a wait may have one name. Only the requests of a resync look alike then.
    fn find(&self, request: &Request) -> Option<Option<Duration>> {
        let may_be_of_wait = request.cause.versions.is_some() || request.cause.event == Event::Generic;
        may_be_of_wait.then(|| lock(&self.known).get(request.rule()).copied()).flatten()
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
        self.find(request).flatten()
    }
}
