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
        error::{ApiError, Retrier},
        query::Query,
        watcher::Watcher,
    },
    diagnostic::text::counted,
    model::{kind::ObjectKey, request::Request},
    value::decode::Object,
};

/// One list of a rule's targets.
pub(super) struct Resync {
    query: Query,
    wanted: Notify,
    /// How often it was asked for and is not done.
    owed: AtomicUsize,
}

impl Resync {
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
    pub(super) async fn resync_on_demand(self: Arc<Self>, rule: usize, list: usize) {
        let resync = &self.resyncs[rule][list];
        loop {
            resync.wanted.notified().await;
            let asked = resync.owed.load(Ordering::Relaxed);
            let mut requests = self.request_all(rule, resync).await;
            self.drive(|_, out| out.requests.append(&mut requests));
            resync.owed.fetch_sub(asked, Ordering::Relaxed);
        }
    }

    /// Tries until the list succeeds.
    pub(super) async fn request_all(&self, rule: usize, resync: &Resync) -> Vec<Request> {
        let mut retrier =
            Retrier::new(format!("list {} for the rule {}", resync.query, self.plan.rules[rule].rule.name));
        let reflector = self.reflector(resync.query.clone());
        loop {
            match self.try_request_all(&reflector, rule).await {
                Ok(requests) => return requests,
                Err(problem) => retrier.failed(problem).await,
            }
        }
    }

    async fn try_request_all(&self, reflector: &Watcher, rule: usize) -> Result<Vec<Request>, ApiError> {
        let resource = match Discovery::new(&self.client).resolve(&reflector.query.kind).await {
            Err(ApiError::NotInstalled) => return Ok(Vec::new()),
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
