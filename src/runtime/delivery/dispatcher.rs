//! Hands each request to every consumer that wants it.

use std::sync::{Arc, Mutex, Weak};

use smol_str::SmolStr;

use super::backlog::Backlog;
use crate::{
    diagnostic::error::{Error, Result},
    language::rules::RuleOrWait,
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
    pub fn concerns(&self, rule: &RuleOrWait) -> bool {
        (self.kinds.is_empty() || self.kinds.iter().any(|kind| rule.wakes(kind))) && self.has_rule(&rule.name)
    }

    /// Refuses a name that would never give a request, since the consumer would wait in silence.
    pub fn check_names(&self, rules: &[RuleOrWait]) -> Result<()> {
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

/// How a new consumer gets the requests that came before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Earlier {
    AsTheyWere,
    AsCatchUp,
}

#[derive(Default)]
pub(crate) struct Dispatcher(Mutex<State>);

#[derive(Default)]
struct State {
    subscriptions: Vec<Subscription>,
    /// For consumers yet to come.
    backlog: Option<Backlog>,
}

impl Dispatcher {
    pub fn set_backlog(&self, backlog: Option<Backlog>) {
        lock(&self.0).backlog = backlog;
    }

    pub fn dispatch(&self, requests: &[Request]) {
        let mut state = lock(&self.0);
        state.subscriptions.retain(|subscription| subscription.offer(requests));
        if let Some(backlog) = &mut state.backlog {
            backlog.record(requests);
        }
    }

    /// Gives the consumer what was requested so far, and all that will be. Says whether some of it is forgotten.
    pub fn subscribe(&self, subscription: &Subscription, earlier: Earlier) -> bool {
        let mut state = lock(&self.0);
        state.subscriptions.push(subscription.clone());
        state.backlog.as_ref().is_some_and(|backlog| {
            subscription.offer(&backlog.requests(earlier == Earlier::AsCatchUp));
            backlog.has_gaps
        })
    }
}
