//! Drops the requests for deleted targets from the queue of a sink that fails or stalls, which would otherwise grow
//! with every object that comes and goes.
//!
//! Only a fresh list can tell that a target is gone, since its kind may not be watched, or the watch may be behind.

use std::{sync::Arc, time::Duration};

use hashbrown::{HashMap, HashSet};
use kube::Client;
use smol_str::SmolStr;

use super::{flags::Sink, schedule::Job, sink_queue::SinkQueue, state::Shared};
use crate::{
    diagnostic::text::counted,
    model::{
        change::Event,
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
        value::projection::Projection,
    },
    runtime::{
        RuntimeOptions,
        cluster::{
            discovery::Discovery,
            error::ApiError,
            query::Query,
            stream::{self, WatchConfig},
        },
    },
};

/// How long a request must have been stuck. It is also the first pause between two sweeps.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// Fewer stuck requests for one kind are not worth a list.
const LEAST_STUCK: usize = 100;
/// How many requests that tell of their own target's deletion are kept, since a receiver may clean up after it.
const KEPT_DELETIONS: usize = 1000;

pub(super) struct Sweeper {
    client: Client,
    config: WatchConfig,
    namespaces: Vec<SmolStr>,
}

impl Sweeper {
    pub fn new(client: Client, options: &RuntimeOptions) -> Self {
        Self { client, config: options.config, namespaces: options.plan.namespaces.clone() }
    }

    /// Sweeps until it is dropped, and less often for as long as that takes lists.
    pub async fn run(self, shared: Arc<Shared>) {
        let mut pause = PATIENCE;
        loop {
            tokio::time::sleep(pause).await;
            let mut has_listed = false;
            for queue in shared.queues() {
                has_listed |= self.sweep(&queue).await;
            }
            pause = if has_listed { (pause * 2).min(LONGEST_PAUSE) } else { PATIENCE };
        }
    }

    /// Says whether it asked the server.
    async fn sweep(&self, queue: &SinkQueue) -> bool {
        let mut by_kind = HashMap::<_, Vec<_>>::new();
        for job in queue.stuck(PATIENCE) {
            by_kind.entry(job.request.target.kind.clone()).or_default().push(job);
        }
        by_kind.retain(|_, jobs| jobs.len() >= LEAST_STUCK);
        if by_kind.is_empty() {
            return false;
        }
        let mut gone = Vec::new();
        for (kind, jobs) in by_kind {
            match self.of_gone_targets(&kind, jobs).await {
                Ok(jobs) => gone.extend(jobs),
                Err(error) => {
                    tracing::debug!(sink = queue.sink, "cannot tell which targets of {kind} are gone: {error}")
                }
            }
        }
        let tells_of_deletion = |job: &Job| {
            let cause = &job.request.cause;
            queue.sink != Sink::Annotate.name() && cause.event == Event::Delete && cause.object == job.request.target
        };
        let (mut deletions, others): (Vec<_>, Vec<_>) = gone.into_iter().partition(tells_of_deletion);
        deletions.sort_unstable_by_key(|job| job.number);
        deletions.truncate(deletions.len().saturating_sub(KEPT_DELETIONS));
        if !deletions.is_empty() {
            let count = counted(deletions.len(), "deleted object");
            tracing::warn!(
                sink = queue.sink,
                "dropping the requests for {count}; only the newest {KEPT_DELETIONS} are kept"
            );
        }
        queue.drop_gone(&deletions.iter().chain(&others).map(|job| job.number).collect());
        true
    }

    /// Those of `jobs` whose targets a list would have to show, and does not.
    async fn of_gone_targets(&self, kind: &GroupKind, mut jobs: Vec<Job>) -> Result<Vec<Job>, ApiError> {
        let named = KindRef { kind: kind.clone(), version: None };
        let resource = Discovery::new(&self.client).resolve(&named).await?;
        let namespaces = if resource.namespaced { &self.namespaces[..] } else { &[] };
        let is_listed = |target: &ObjectKey| {
            target.namespace().is_some() == resource.namespaced
                && (namespaces.is_empty() || namespaces.contains(&target.namespace))
        };
        let mut gone: HashSet<_> = jobs.iter().map(|job| job.request.target.clone()).filter(is_listed).collect();
        for query in Query::all_of(&named, Projection::default()).split(namespaces) {
            stream::list(&self.client, &query, self.config, &resource, |object| {
                gone.remove(&ObjectKey::new(kind, object.namespace, object.name));
            })
            .await?;
        }
        jobs.retain(|job| gone.contains(&job.request.target));
        Ok(jobs)
    }
}
