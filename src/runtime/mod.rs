//! Runs an engine against a cluster. `pipeline.rs` is the task that does it, and [`Runtime`] the handle on that task.

pub(crate) mod cluster;
pub(crate) mod delivery;
pub(crate) mod files;
mod pipeline;
pub(crate) mod reload;
mod resync;
pub(crate) mod sync;
mod unwatched;
pub(crate) mod wire;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_stream::StreamMap;

use self::{
    cluster::{
        discovery::{Discovery, OnFailure, Resource, discover},
        remote::Clusters,
        stream::WatchConfig,
    },
    delivery::dispatcher::{Dispatcher, Subscription},
    pipeline::{Job, Pipeline},
    resync::Resyncs,
    unwatched::Unwatched,
};
use crate::{
    diagnostic::error::Result,
    engine::{
        Core,
        output::Output,
        plan::{Plan, PlanOptions},
        reload::Reload,
    },
    language::rules::{RuleOrWait, Rules},
    model::kind::KindRef,
};

#[derive(Clone, Debug, Default)]
pub(crate) struct RuntimeOptions {
    pub plan: PlanOptions,
    pub config: WatchConfig,
    /// Starts even if the cluster cannot be reached or a kind looks misspelt.
    pub keep_trying: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Status {
    /// Those in force.
    pub rules: Rules,
    /// Every kind has been listed or its watch is down, and the requests of start-up have been dispatched.
    pub has_synced: bool,
    /// At least one rule can.
    pub can_run: bool,
    /// At least one rule can, and the cluster serves its `watch` or `waiter`.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub is_guarding: bool,
    pub reload: Reload,
}

impl Status {
    pub fn is_ready(&self) -> bool {
        self.has_synced && self.can_run
    }
}

/// The engine stops when this is dropped.
pub(crate) struct Runtime {
    jobs: mpsc::UnboundedSender<Job>,
    status: watch::Receiver<Status>,
    options: RuntimeOptions,
}

impl Runtime {
    pub async fn start(
        discovery: &Discovery,
        rules: &[RuleOrWait],
        options: RuntimeOptions,
        dispatcher: Arc<Dispatcher>,
    ) -> Result<Self> {
        let on_failure = if options.keep_trying { OnFailure::KeepTrying } else { OnFailure::Stop };
        let resources = discover(discovery, rules, on_failure).await?;
        let plan = Plan::new(rules, with_preferred_versions(&options.plan, &resources));
        let (status, seen) = watch::channel(Status { rules: rules.to_vec(), ..Status::default() });
        let mut pipeline = Pipeline {
            core: Core::new(Arc::new(plan), Timestamp::now()),
            out: Output::default(),
            watches: StreamMap::new(),
            resyncs: Resyncs::new(&discovery.client, options.config, options.plan.clone()),
            unwatched: Unwatched::default(),
            dispatcher,
            status,
            client: discovery.client.clone(),
            clusters: Clusters::new(&discovery.client, options.config),
            served: futures::stream::pending().boxed(),
            resources: HashMap::new(),
            found: BTreeSet::new(),
        };
        learn(&mut pipeline, rules, resources);
        pipeline.follow_patterns();
        let (jobs, asked) = mpsc::unbounded_channel();
        tokio::spawn(pipeline.run(asked));
        Ok(Self { jobs, status: seen, options })
    }

    pub fn status(&self) -> Status {
        let status = self.status.borrow().clone();
        Status { can_run: status.can_run && !self.has_stopped(), ..status }
    }

    /// Only a panic stops the engine while this handle lives.
    pub fn has_stopped(&self) -> bool {
        self.jobs.is_closed()
    }

    /// Waits until the status is as wanted, or for ever if the engine has stopped.
    pub fn until<F>(&self, is_wanted: F) -> impl Future<Output = ()> + use<F>
    where
        F: Fn(&Status) -> bool,
    {
        let mut status = self.status.clone();
        async move {
            if status.wait_for(is_wanted).await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Has `job` done between two events, whether or not its result is waited for.
    fn ask<T: Send + 'static>(&self, job: impl FnOnce(&mut Pipeline) -> T + Send + 'static) -> oneshot::Receiver<T> {
        let (answer, answered) = oneshot::channel();
        // Either end is gone only if nobody cares any more.
        drop(self.jobs.send(Box::new(|pipeline| drop(answer.send(job(pipeline))))));
        answered
    }

    /// Reads the engine.
    #[cfg(feature = "cli")]
    pub async fn inspect<T: Send + 'static>(&self, read: impl FnOnce(&mut Core) -> T + Send + 'static) -> Option<T> {
        self.ask(|pipeline| read(&mut pipeline.core)).await.ok()
    }

    /// Soon requests every object of every rule's target kinds, from a fresh list.
    #[cfg(feature = "cli")]
    pub fn resync(&self) {
        drop(self.ask(|pipeline| pipeline.out.resyncs.extend(pipeline.core.rules().map(|(_, rule)| rule.clone()))));
    }

    /// Fires the rules as a start-up would, for one consumer that has missed their requests. That finds targets which
    /// do not exist yet, and only a resync finds those of deleted sources. It happens whether or not it is waited for.
    pub fn catch_up(&self, consumer: Subscription, with_resync: bool) -> oneshot::Receiver<()> {
        self.ask(move |pipeline| {
            // A catch-up takes the place of pending firings, so what those owe to every consumer leaves first.
            pipeline.core.work(usize::MAX, &mut pipeline.out);
            pipeline.publish_status();
            let is_owed_to_all = pipeline.core.has_failed_mappers();
            let rules = pipeline.core.rules().filter(|(_, rule)| consumer.interest.concerns(rule));
            for (id, rule) in rules.map(|(id, rule)| (id, rule.clone())).collect::<Vec<_>>() {
                pipeline.core.catch_up(id, &mut pipeline.out);
                if !is_owed_to_all {
                    consumer.offer(&std::mem::take(&mut pipeline.out.requests));
                }
                if with_resync {
                    pipeline.resyncs.start(&rule, &pipeline.core.watches.kinds, Some(&consumer));
                }
            }
        })
    }

    /// Starts those of `rules` that do not run yet, and says how many they are. The rules that they replace, and those
    /// that are not among them, stay in force until they have synced.
    pub async fn reload(&self, discovery: &Discovery, rules: Rules) -> Result<usize> {
        // A kind that looks misspelt must not replace one that works, whatever was allowed at start-up.
        let running = self.status().rules;
        let is_new = |rule: &&RuleOrWait| !running.iter().any(|old| old.does_the_same_as(rule));
        discover(discovery, &rules.iter().filter(is_new).cloned().collect::<Vec<_>>(), OnFailure::Stop).await?;
        let resources = discover(discovery, &rules, OnFailure::KeepTrying).await?;
        let options = with_preferred_versions(&self.options.plan, &resources);
        let added = self.ask(move |pipeline| {
            learn(pipeline, &rules, resources);
            let added = pipeline.core.reload(&rules, options, &mut pipeline.out);
            pipeline.follow_patterns();
            pipeline.publish_status();
            added
        });
        Ok(added.await.unwrap_or_default())
    }

    /// Waits until the rules that were replaced have seen every change up to now, or else makes up for that.
    pub async fn hand_over(&self) {
        let done = self.until(|status| status.reload == Reload::Done);
        if tokio::time::timeout(self.options.config.list_timeout, done).await.is_err() {
            tracing::warn!("the old rules are not up to date, so every rule catches up");
            drop(self.ask(|pipeline| pipeline.core.give_up_hand_over(&mut pipeline.out)).await);
        }
    }
}

fn with_preferred_versions(options: &PlanOptions, resources: &HashMap<KindRef, Resource>) -> PlanOptions {
    let preferred = resources.iter().filter(|(named, _)| named.version.is_none());
    let preferred_versions = preferred.map(|(named, found)| (named.kind.clone(), found.version.clone())).collect();
    PlanOptions { preferred_versions, ..options.clone() }
}

/// Tells the engine what discovery found of the rules' kinds, and looks for the others that no watch will.
fn learn(pipeline: &mut Pipeline, rules: &[RuleOrWait], resources: HashMap<KindRef, Resource>) {
    for resource in resources.values() {
        pipeline.core.learn_kind(&resource.kind, resource.facts());
    }
    let plan = Plan::new(rules, PlanOptions::default());
    let is_unwatched = |named: &KindRef| plan.watches.iter().all(|watch| watch.kind != *named);
    let missing = plan.kinds().into_iter().filter(|named| !resources.contains_key(named) && is_unwatched(named));
    for named in missing {
        pipeline.unwatched.look_for(&pipeline.client, named);
    }
    pipeline.resources = resources;
}
