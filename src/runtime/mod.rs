//! Runs an engine against a cluster: one task for each stream, and a few for what the engine asks to have done.

mod feed;
mod resync;

use std::sync::{Arc, Mutex, MutexGuard};

use kube::Client;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    task::JoinSet,
};

use self::resync::Resync;
use crate::{
    cluster::{
        discovery::{Discovery, discover},
        error::{Retrier, delays},
        query::{Query, queries, target_queries},
        watcher::{State, WatchConfig, Watcher},
    },
    diagnostic::{error::Result, text::counted},
    engine::{Core, StreamId, output::Output},
    mapper::view::WatchId,
    model::{kind::KindRef, request::Request},
    plan::{Plan, PlanOptions},
    rules::Rule,
    sync::lock,
};

/// How many waiting firings are mapped before live events get their turn.
const BATCH: usize = 100;

#[derive(Clone, Debug, Default)]
pub(crate) struct DriverOptions {
    pub plan: PlanOptions,
    pub config: WatchConfig,
    /// Starts even if the cluster cannot be reached or a kind looks misspelt.
    pub keep_trying: bool,
}

/// Takes the requests out of the vector. It is called under the engine's lock, so it must not wait.
pub(crate) type Deliver = Box<dyn Fn(&mut Vec<Request>) + Send + Sync>;

/// Dropping it stops its tasks.
pub(crate) struct Driver {
    shared: Arc<Shared>,
    /// For each part of each watch, where to ask for a new list and hear that it is whole.
    relists: Vec<(WatchId, mpsc::UnboundedSender<oneshot::Sender<()>>)>,
    _tasks: JoinSet<()>,
}

struct Shared {
    client: Client,
    plan: Arc<Plan>,
    config: WatchConfig,
    inner: Mutex<Inner>,
    deliver: Deliver,
    work: Notify,
    retries: Notify,
    /// For each rule, and each list of its targets, so that one that is forbidden holds up no other.
    resyncs: Vec<Vec<Resync>>,
    ready: watch::Sender<bool>,
}

struct Inner {
    core: Core,
    out: Output,
    /// For each watch, and each of its parts.
    states: Vec<Vec<State>>,
}

impl Driver {
    pub async fn start(
        client: Client,
        rules: &[Arc<Rule>],
        mut options: DriverOptions,
        deliver: Deliver,
    ) -> Result<Self> {
        let resources = discover(&client, rules, options.keep_trying).await?;
        let preferred = resources.iter().filter(|(named, _)| named.version.is_none());
        options.plan.preferred_versions =
            preferred.map(|(named, resource)| (named.kind.clone(), resource.version.clone())).collect();
        let plan = Arc::new(Plan::new(rules, options.plan));
        let mut core = Core::new(plan.clone());
        resources.values().for_each(|resource| core.learn_kind(&resource.kind, resource.facts()));
        let states = plan.watches.iter().map(|watch| vec![State::default(); watch.parts()]).collect();
        let shared = Arc::new(Shared {
            client,
            plan: plan.clone(),
            config: options.config,
            inner: Mutex::new(Inner { core, out: Output::default(), states }),
            deliver,
            work: Notify::new(),
            retries: Notify::new(),
            resyncs: (0..rules.len())
                .map(|rule| target_queries(&plan, rule).into_iter().map(Resync::new).collect())
                .collect(),
            ready: watch::Sender::new(false),
        });

        let mut tasks = JoinSet::new();
        let mut relists = Vec::new();
        for (watch, planned) in plan.watches.iter().enumerate() {
            for (part, query) in queries(planned).into_iter().enumerate() {
                let (ask, asked) = mpsc::unbounded_channel();
                relists.push((watch, ask));
                let known = resources.get(&planned.kind).cloned();
                tasks.spawn(shared.clone().feed(StreamId { watch, part }, query, known, asked));
            }
        }
        for named in plan.kinds() {
            if !resources.contains_key(&named) && plan.watches.iter().all(|watch| watch.kind != named) {
                tasks.spawn(shared.clone().await_installation(named));
            }
        }
        for (rule, resyncs) in shared.resyncs.iter().enumerate() {
            for list in 0..resyncs.len() {
                tasks.spawn(shared.clone().resync_on_demand(rule, list));
            }
        }
        tasks.spawn(shared.clone().map_waiting_firings());
        tasks.spawn(shared.clone().retry_failed_mappers());
        Ok(Self { shared, relists, _tasks: tasks })
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.shared.plan
    }

    /// Whether every kind has been listed, and what waited for that has been delivered.
    pub fn is_ready(&self) -> bool {
        *self.shared.ready.borrow()
    }

    pub async fn ready(&self) {
        // The sender lives as long as `self`, so this cannot fail.
        drop(self.shared.ready.subscribe().wait_for(|ready| *ready).await);
    }

    /// Fires `rule` as a start-up would, for a consumer that has missed its requests so far.
    pub fn catch_up(&self, rule: usize) {
        self.shared.drive(|core, out| core.catch_up(rule, out));
    }

    /// Soon requests every object of the rule's target kinds, from a fresh list.
    pub fn resync(&self, rule: usize) {
        self.shared.resyncs[rule].iter().for_each(Resync::ask);
    }

    /// Whether a resync of `rule` is asked for or under way, and would be lost if the driver were dropped.
    pub fn owes_resync(&self, rule: usize) -> bool {
        self.shared.resyncs[rule].iter().any(Resync::is_owed)
    }

    /// Like [`Self::catch_up`], but the requests go to the caller alone. Call it only once the driver is ready.
    pub fn catch_up_apart(&self, rule: usize) -> Vec<Request> {
        self.shared.drive(|core, out| {
            core.catch_up(rule, out);
            std::mem::take(&mut out.requests)
        })
    }

    /// Like [`Self::resync`], but the requests go to `take` alone.
    pub async fn resync_apart(&self, rule: usize, take: impl Fn(Vec<Request>)) {
        let resync = async |resync| take(self.shared.request_all(rule, resync).await);
        futures::future::join_all(self.shared.resyncs[rule].iter().map(resync)).await;
    }

    /// Lists these watches again. When it returns, every change made to them before the call has been observed.
    pub async fn relist(&self, wanted: impl Fn(WatchId) -> bool) {
        let ask = |(_, relist): &(WatchId, mpsc::UnboundedSender<_>)| {
            let (done, listed) = oneshot::channel();
            // The other end lives as long as `self`.
            drop(relist.send(done));
            listed
        };
        futures::future::join_all(self.relists.iter().filter(|(watch, _)| wanted(*watch)).map(ask)).await;
    }

    /// Reads the engine, and the state of each part of each watch.
    pub fn inspect<T>(&self, read: impl FnOnce(&Core, &[Vec<State>]) -> T) -> T {
        let inner = self.shared.lock();
        read(&inner.core, &inner.states)
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        lock(&self.inner)
    }

    /// Calls the engine, and passes on all that it gives.
    fn drive<T>(&self, call: impl FnOnce(&mut Core, &mut Output) -> T) -> T {
        let Inner { core, out, .. } = &mut *self.lock();
        let result = call(core, out);
        if !out.requests.is_empty() {
            (self.deliver)(&mut out.requests);
            out.requests.clear();
            out.requests.shrink_to(1024);
        }
        out.resyncs.drain(..).for_each(|rule| self.resyncs[rule].iter().for_each(Resync::ask));
        if std::mem::take(&mut out.retry_wanted) {
            self.retries.notify_one();
        }
        result
    }

    fn reflector(&self, query: Query) -> Watcher {
        Watcher { client: self.client.clone(), query, config: self.config }
    }

    async fn map_waiting_firings(self: Arc<Self>) {
        loop {
            self.work.notified().await;
            let all_listed = loop {
                match self.drive(|core, out| (core.work(BATCH, out), core.all_listed())) {
                    (true, _) => tokio::task::yield_now().await,
                    (false, all_listed) => break all_listed,
                }
            };
            if all_listed && !self.ready.send_replace(true) {
                let objects: usize =
                    self.drive(|core, _| (0..self.plan.watches.len()).map(|watch| core.watch_stats(watch).1).sum());
                for namespace in self.plan.options.namespaces.iter().filter(|name| !self.lock().core.holds_any_in(name))
                {
                    tracing::info!("the namespace {namespace} holds nothing that the rules watch; is it spelt right?");
                }
                tracing::info!("ready: {} over {}", counted(self.plan.rules.len(), "rule"), counted(objects, "object"));
            }
        }
    }

    async fn retry_failed_mappers(self: Arc<Self>) {
        loop {
            self.retries.notified().await;
            for delay in delays() {
                tokio::time::sleep(delay).await;
                let has_more = self.drive(|core, out| {
                    core.retry(out);
                    core.has_retries()
                });
                if !has_more {
                    break;
                }
            }
        }
    }

    /// A kind that is only named needs no watch, but its requests must leave out the namespace if it has none.
    async fn await_installation(self: Arc<Self>, named: KindRef) {
        let mut retrier = Retrier::new(format!("find {named}"));
        let resource = loop {
            match Discovery::new(&self.client).resolve(&named).await {
                Ok(resource) => break resource,
                Err(problem) => retrier.failed(problem).await,
            }
        };
        self.drive(|core, _| core.learn_kind(&resource.kind, resource.facts()));
        // The requests so far had a namespace, and so named nothing.
        for (rule, planned) in self.plan.rules.iter().enumerate() {
            if !resource.namespaced && planned.rule.targets.contains(&named) {
                self.drive(|core, out| core.catch_up(rule, out));
            }
        }
    }
}
