//! Runs an engine against a cluster: one task for each stream, and a few for what the engine asks to have done.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use kube::Client;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    task::JoinSet,
    time::Instant,
};

use super::{
    discovery::{Discovery, Resource},
    problem::{Problem, Retrier, delays},
    reflect::{Listener, Query, Reflector, State, Timeouts},
};
use crate::{
    base::{
        error::{Error, Result},
        kind::{KindRef, ObjectKey},
        request::Request,
        text::counted,
    },
    engine::{Core, Feed, Seen, Stamp, output::Output},
    mapper::{step::all_steps, world::WatchId},
    rules::{
        Rule,
        plan::{Plan, PlanOptions, Watch},
    },
    value::{decode::Object, projection::Projection},
};

/// A first list that begins later than this is no longer start-up, so `catchUp: false` does not cover it.
const START_UP: Duration = Duration::from_secs(30);
/// How many waiting firings are mapped before live events get their turn.
const BATCH: usize = 100;

#[derive(Clone, Debug, Default)]
pub(crate) struct DriverOptions {
    pub plan: PlanOptions,
    pub timeouts: Timeouts,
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
    timeouts: Timeouts,
    inner: Mutex<Inner>,
    deliver: Deliver,
    work: Notify,
    retries: Notify,
    /// One for each rule.
    sweeps: Vec<Sweeps>,
    ready: watch::Sender<bool>,
}

#[derive(Default)]
struct Sweeps {
    wanted: Notify,
    /// How many were asked for and are not done.
    owed: AtomicUsize,
}

impl Sweeps {
    fn ask(&self) {
        self.owed.fetch_add(1, Ordering::Relaxed);
        self.wanted.notify_one();
    }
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
            timeouts: options.timeouts,
            inner: Mutex::new(Inner { core, out: Output::default(), states }),
            deliver,
            work: Notify::new(),
            retries: Notify::new(),
            sweeps: rules.iter().map(|_| Sweeps::default()).collect(),
            ready: watch::Sender::new(false),
        });

        let mut tasks = JoinSet::new();
        let mut relists = Vec::new();
        for (watch, planned) in plan.watches.iter().enumerate() {
            for (part, query) in queries(planned).into_iter().enumerate() {
                let (ask, asked) = mpsc::unbounded_channel();
                relists.push((watch, ask));
                let known = resources.get(&planned.kind).cloned();
                tasks.spawn(shared.clone().feed(Feed { watch, part }, query, known, asked));
            }
        }
        for named in plan.kinds() {
            if !resources.contains_key(&named) && plan.watches.iter().all(|watch| watch.kind != named) {
                tasks.spawn(shared.clone().await_installation(named));
            }
        }
        for rule in 0..rules.len() {
            tasks.spawn(shared.clone().sweep_on_demand(rule));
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
    pub fn sweep(&self, rule: usize) {
        self.shared.sweeps[rule].ask();
    }

    /// Whether a sweep of `rule` is asked for or under way, and would be lost if the driver were dropped.
    pub fn owes_sweep(&self, rule: usize) -> bool {
        self.shared.sweeps[rule].owed.load(Ordering::Relaxed) > 0
    }

    /// Like [`Self::catch_up`], but the requests go to the caller alone. Call it only once the driver is ready.
    pub fn catch_up_apart(&self, rule: usize) -> Vec<Request> {
        self.shared.drive(|core, out| {
            core.catch_up(rule, out);
            std::mem::take(&mut out.requests)
        })
    }

    /// Like [`Self::sweep`], but the requests go to `take` alone.
    pub async fn sweep_apart(&self, rule: usize, take: impl Fn(Vec<Request>)) {
        self.shared.sweep(rule, take).await;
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

/// The queries that feed a watch, one for each of its parts.
pub(crate) fn queries(watch: &Watch) -> Vec<Query> {
    Query {
        name: watch.name.clone(),
        labels: watch.labels.clone(),
        ..Query::all_of(&watch.kind, watch.projection.clone())
    }
    .split(&watch.namespaces)
}

/// The queries that list what a rule may wake.
pub(crate) fn target_queries(plan: &Plan, rule: usize) -> Vec<Query> {
    let planned = &plan.rules[rule];
    let steps = all_steps(&planned.rule.chain);
    let mut namespaces = plan.options.namespaces.clone();
    // A rule that watches a namespace of its own wakes objects there too.
    let own = planned.rule.filter.namespace.clone().filter(|own| !namespaces.is_empty() && !namespaces.contains(own));
    namespaces.extend(own);
    let of_kind = |target: &KindRef| {
        if steps.iter().filter_map(|step| step.action.gives()).any(|given| given.kind == target.kind) {
            Query::all_of(target, Projection::default()).split(&namespaces)
        } else {
            // It can only be the watched object itself.
            queries(&plan.watches[planned.source])
        }
    };
    let queries = planned.rule.targets.iter().flat_map(of_kind);
    queries.map(|query| Query { projection: Projection::default(), ..query }).collect()
}

/// The resource of each kind that is served. A kind that may yet be installed is left out; a likely slip is an error.
pub(crate) async fn discover(
    client: &Client,
    rules: &[Arc<Rule>],
    keep_trying: bool,
) -> Result<HashMap<KindRef, Resource>> {
    let mut discovery = Discovery::new(client);
    let mut resources = HashMap::new();
    for named in Plan::new(rules, PlanOptions::default()).kinds() {
        let problem = match discovery.resolve(&named).await {
            Ok(resource) => {
                resources.insert(named, resource);
                continue;
            }
            Err(problem) => problem,
        };
        let help = match &problem {
            Problem::NotInstalled => match discovery.likely_meant(&named.kind).await {
                Ok(Some(meant)) => format!("did you mean `{meant}`?"),
                _ if Discovery::may_be_installed(&named.kind) => continue,
                _ => "`kubectl api-resources` lists the kinds".to_owned(),
            },
            Problem::WrongVersion(_) => problem.remedy().to_owned(),
            _ if keep_trying => break,
            _ => return Err(Error::new(format!("cannot reach the cluster: {problem}")).help(problem.remedy())),
        };
        let mut error = Error::new(format!("unknown kind `{named}`: {problem}")).help(help);
        if let Some(written) = rules.iter().flat_map(|rule| rule.written_kinds()).find(|written| written.named == named)
        {
            error = error.at(&written.place);
        }
        if !keep_trying {
            return Err(error);
        }
        tracing::warn!("{}; {}", error.message(), error.helps().join("; "));
    }
    Ok(resources)
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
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
        out.sweeps.drain(..).for_each(|rule| self.sweeps[rule].ask());
        if std::mem::take(&mut out.retry_wanted) {
            self.retries.notify_one();
        }
        result
    }

    fn reflector(&self, query: Query) -> Reflector {
        Reflector { client: self.client.clone(), query, timeouts: self.timeouts }
    }

    /// Runs one stream, and starts it over from a list when that is asked for.
    async fn feed(
        self: Arc<Self>,
        feed: Feed,
        query: Query,
        mut known: Option<Resource>,
        mut relists: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    ) {
        let (started, mut on_listed) = (Instant::now(), None);
        loop {
            let listener = Feeder { shared: self.clone(), feed, started, on_listed };
            on_listed = tokio::select! {
                biased;
                () = self.reflector(query.clone()).run(known.take(), listener) => return,
                Some(done) = relists.recv() => Some(done),
            };
        }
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

    async fn sweep_on_demand(self: Arc<Self>, rule: usize) {
        let Sweeps { wanted, owed } = &self.sweeps[rule];
        loop {
            wanted.notified().await;
            let asked = owed.load(Ordering::Relaxed);
            self.sweep(rule, |mut requests| self.drive(|_, out| out.requests.append(&mut requests))).await;
            owed.fetch_sub(asked, Ordering::Relaxed);
        }
    }

    async fn sweep(&self, rule: usize, take: impl Fn(Vec<Request>)) {
        let name = &self.plan.rules[rule].rule.name;
        let sweep = async |query: Query| {
            let mut retrier = Retrier::new(format!("list {query} for the rule {name}"));
            let reflector = self.reflector(query);
            loop {
                match self.request_all(&reflector, rule).await {
                    Ok(requests) => return take(requests),
                    Err(problem) => retrier.failed(problem).await,
                }
            }
        };
        futures::future::join_all(target_queries(&self.plan, rule).into_iter().map(sweep)).await;
    }

    async fn request_all(&self, reflector: &Reflector, rule: usize) -> Result<Vec<Request>, Problem> {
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

    /// A kind that is only named needs no watch, but its requests must leave out the namespace if it has none.
    async fn await_installation(self: Arc<Self>, named: KindRef) {
        let mut retrier = Retrier::new(format!("find {named}"));
        loop {
            match Discovery::new(&self.client).resolve(&named).await {
                Ok(resource) => return self.drive(|core, _| core.learn_kind(&resource.kind, resource.facts())),
                Err(problem) => retrier.failed(problem).await,
            }
        }
    }
}

/// Passes one stream on to the engine.
struct Feeder {
    shared: Arc<Shared>,
    feed: Feed,
    started: Instant,
    on_listed: Option<oneshot::Sender<()>>,
}

impl Listener for Feeder {
    fn served_as(&mut self, resource: &Resource) {
        self.shared.drive(|core, _| core.learn_kind(&resource.kind, resource.facts()));
    }

    fn begin_list(&mut self) {
        self.state(State::Listing);
        self.shared.drive(|core, _| {
            if self.started.elapsed() > START_UP {
                core.end_start_up(self.feed);
            }
            core.begin_list(self.feed);
        });
    }

    fn observe(&mut self, seen: Seen, object: Object) {
        self.shared.drive(|core, out| core.observe(self.feed, seen, object, out));
    }

    fn finish_list(&mut self, opened: Stamp) {
        self.shared.drive(|core, out| core.finish_list(self.feed, opened, out));
        self.shared.work.notify_one();
        // Whoever asked may have stopped waiting.
        self.on_listed.take().and_then(|done| done.send(()).ok());
    }

    fn current(&mut self, as_of: Stamp) {
        self.shared.drive(|core, _| core.mark_current(self.feed, as_of));
    }

    fn state(&mut self, state: State) {
        self.shared.lock().states[self.feed.watch][self.feed.part] = state;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::load::load_text;

    #[test]
    fn targets_are_listed_where_the_rule_can_reach_and_no_wider() {
        let text = "version: 1
rules:
  - name: r
    watch: {kind: Secret, namespace: own, name: one}
    map: [{union: [[], [{owner: {kind: Deployment.apps}}]]}]";
        let options = PlanOptions { namespaces: vec!["given".into()], ..PlanOptions::default() };
        let plan = Plan::new(&load_text("rules", text).unwrap(), options);
        let mut queries: Vec<_> = target_queries(&plan, 0).iter().map(ToString::to_string).collect();
        queries.sort();
        assert_eq!(queries, ["Deployment.apps in given", "Deployment.apps in own", "Secret one in own"]);
    }
}
