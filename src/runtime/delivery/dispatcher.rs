//! Hands each request to every consumer that wants it.

use std::sync::{Arc, Mutex, Weak};

use smol_str::SmolStr;

use super::backlog::Backlog;
use crate::{
    diagnostic::error::{Error, Result},
    language::rules::Rule,
    model::{group_kind::GroupKind, request::Request},
    runtime::sync::lock,
};

/// A queue of requests. It must take them without waiting, so that a slow consumer holds up no other.
pub(crate) trait Consumer: Send + Sync {
    fn push(&self, requests: &mut dyn Iterator<Item = Request>);
}

/// The requests that a consumer wants. An empty list stands for all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Interest {
    pub kinds: Vec<GroupKind>,
    pub rules: Vec<SmolStr>,
}

impl Interest {
    fn has_rule(&self, name: &str) -> bool {
        self.rules.is_empty() || self.rules.iter().any(|rule| rule == name)
    }

    pub fn has(&self, request: &Request) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&request.target.kind)) && self.has_rule(request.rule())
    }

    /// Whether the rule may give such a request.
    pub fn concerns(&self, rule: &Rule) -> bool {
        (self.kinds.is_empty() || self.kinds.iter().any(|kind| rule.wakes(kind))) && self.has_rule(&rule.name)
    }

    /// Refuses a name that would never give a request, since the consumer would wait in silence.
    pub fn check_names(&self, rules: &[Arc<Rule>]) -> Result<()> {
        let by_kind = Self { kinds: self.kinds.clone(), rules: Vec::new() };
        let known: Vec<_> = rules.iter().filter(|rule| by_kind.concerns(rule)).map(|rule| rule.name.as_str()).collect();
        let Some(unknown) = self.rules.iter().find(|name| !known.contains(&name.as_str())) else { return Ok(()) };
        let scope = if self.kinds.is_empty() { "" } else { " for that kind" };
        Err(Error::new(format!("there is no rule `{unknown}`{scope}, only {}", known.join(", "))))
    }
}

/// A consumer's place at a dispatcher, for as long as the consumer lives.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub interest: Interest,
    consumer: Weak<dyn Consumer>,
}

impl Subscription {
    pub fn new(interest: Interest, consumer: &Arc<impl Consumer + 'static>) -> Self {
        Self { interest, consumer: Arc::downgrade(consumer) as Weak<dyn Consumer> }
    }

    /// Says whether the consumer is still there.
    pub fn offer(&self, requests: &[Request]) -> bool {
        let mut wanted = requests.iter().filter(|request| self.interest.has(request)).cloned();
        self.consumer.upgrade().inspect(|consumer| consumer.push(&mut wanted)).is_some()
    }
}

#[derive(Default)]
pub(crate) struct Dispatcher(Mutex<State>);

#[derive(Default)]
struct State {
    subscriptions: Vec<Subscription>,
    /// For consumers yet to come.
    replay: Option<Backlog>,
}

impl Dispatcher {
    pub fn set_backlog(&self, replay: Option<Backlog>) {
        lock(&self.0).replay = replay;
    }

    pub fn dispatch(&self, requests: &[Request]) {
        let mut state = lock(&self.0);
        state.subscriptions.retain(|subscription| subscription.offer(requests));
        for replay in &mut state.replay {
            replay.record(requests);
        }
    }

    /// Gives the consumer what was requested so far, and all that will be. Says whether some of it is forgotten.
    pub fn subscribe(&self, subscription: &Subscription, as_catch_up: bool) -> bool {
        let mut state = lock(&self.0);
        state.subscriptions.push(subscription.clone());
        state.replay.as_ref().is_some_and(|replay| {
            subscription.offer(&replay.requests(as_catch_up));
            replay.has_gaps
        })
    }
}
