//! Requests for every object of a target kind, from a fresh list: a resync, or the stand-in for collapsed firings.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use tokio::sync::Notify;

use super::Shared;
use crate::{
    cluster::{
        discovery::Discovery,
        error::{Problem, Retrier},
        query::Query,
        watcher::Reflector,
    },
    diagnostic::text::counted,
    model::{kind::ObjectKey, request::Request},
    value::decode::Object,
};

/// One list of a rule's targets.
pub(super) struct Sweep {
    query: Query,
    wanted: Notify,
    /// How often it was asked for and is not done.
    owed: AtomicUsize,
}

impl Sweep {
    pub fn new(query: Query) -> Self {
        Self { query, wanted: Notify::new(), owed: AtomicUsize::new(0) }
    }

    pub fn ask(&self) {
        self.owed.fetch_add(1, Ordering::Relaxed);
        self.wanted.notify_one();
    }

    pub fn is_owed(&self) -> bool {
        self.owed.load(Ordering::Relaxed) > 0
    }
}

impl Shared {
    pub(super) async fn sweep_on_demand(self: Arc<Self>, rule: usize, list: usize) {
        let sweep = &self.sweeps[rule][list];
        loop {
            sweep.wanted.notified().await;
            let asked = sweep.owed.load(Ordering::Relaxed);
            let mut requests = self.request_all(rule, sweep).await;
            self.drive(|_, out| out.requests.append(&mut requests));
            sweep.owed.fetch_sub(asked, Ordering::Relaxed);
        }
    }

    /// Tries until the list succeeds.
    pub(super) async fn request_all(&self, rule: usize, sweep: &Sweep) -> Vec<Request> {
        let mut retrier =
            Retrier::new(format!("list {} for the rule {}", sweep.query, self.plan.rules[rule].rule.name));
        let reflector = self.reflector(sweep.query.clone());
        loop {
            match self.try_request_all(&reflector, rule).await {
                Ok(requests) => return requests,
                Err(problem) => retrier.failed(problem).await,
            }
        }
    }

    async fn try_request_all(&self, reflector: &Reflector, rule: usize) -> Result<Vec<Request>, Problem> {
        let resource = match Discovery::new(&self.client).resolve(&reflector.query.kind).await {
            Err(Problem::NotInstalled) => return Ok(Vec::new()),
            found => found?,
        };
        let name = &self.plan.rules[rule].rule.name;
        let mut requests = Vec::new();
        let request = |object: Object| {
            requests.push(Request::generic(
                name,
                ObjectKey::new(&resource.kind, object.namespace, object.name),
                object.resource_version,
            ));
        };
        reflector.list(&resource, request).await?;
        tracing::info!(rule = %name, "requesting all of {}: {}", reflector.query, counted(requests.len(), "object"));
        Ok(requests)
    }
}
