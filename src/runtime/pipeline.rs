//! The task that owns the engine: watch streams in, requests out.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::{mpsc, watch},
    task::yield_now,
    time::{Instant, sleep},
};
use tokio_stream::StreamMap;

use super::{
    Status,
    cluster::{
        discovery::Resource,
        query::queries,
        remote::Clusters,
        served::{Served, served},
        stream::Events,
    },
    delivery::dispatcher::Dispatcher,
    resync::Resyncs,
    unwatched::Unwatched,
};
use crate::{
    diagnostic::text::counted,
    engine::{
        Core, Namespaces,
        output::Output,
        watches::{
            WatchCommand,
            event::{State, StreamId},
        },
    },
    model::{group_kind::GroupKind, kind::KindRef},
};

/// How much of what waited for a list is done before live events get their turn.
const BATCH: usize = 100;
/// Deadlines are times of day, and that clock can be set. So no sleep towards one is longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);

/// Something that a [`Runtime`](super::Runtime) wants done between two events.
pub(super) type Job = Box<dyn FnOnce(&mut Pipeline) + Send>;

pub(super) struct Pipeline {
    pub core: Core,
    pub out: Output,
    pub watches: StreamMap<StreamId, Events>,
    pub resyncs: Resyncs,
    pub unwatched: Unwatched,
    pub dispatcher: Arc<Dispatcher>,
    pub status: watch::Sender<Status>,
    pub client: Client,
    pub clusters: Clusters,
    /// Tells of the kinds that match the engine's patterns.
    pub served: BoxStream<'static, Served>,
    /// What discovery has just found, which spares the next watches a call.
    pub resources: HashMap<KindRef, Resource>,
    /// The kinds of each `watch` and `waiter` that the cluster serves.
    pub found: BTreeSet<GroupKind>,
}

impl Pipeline {
    /// The whole of it: the watches are merged, the engine turns their events into requests, and those are fanned out.
    pub async fn run(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        loop {
            self.start_and_stop_watches();
            self.dispatch();
            let has_deadline = self.until_deadline().map(|wait| timer.as_mut().reset(Instant::now() + wait)).is_some();
            tokio::select! {
                Some((stream, events)) = self.watches.next() => {
                    self.core.advance(Timestamp::now(), &mut self.out);
                    for event in events { self.core.handle(stream, event, &mut self.out); }
                }
                () = yield_now(), if self.core.has_deferred_work() => {
                    self.core.work(BATCH, &mut self.out);
                    self.publish_status();
                }
                () = &mut timer, if has_deadline => self.core.advance(Timestamp::now(), &mut self.out),
                Some(requests) = self.resyncs.next() => {
                    self.out.requests.extend(requests);
                    self.publish_status();
                }
                Some((kind, facts)) = self.unwatched.next() => self.core.learn_target_kind(&kind, facts, &mut self.out),
                Some(served) = self.served.next() => self.learn_served(served),
                job = jobs.recv() => {
                    let Some(job) = job else { return };
                    self.core.advance(Timestamp::now(), &mut self.out);
                    job(&mut self);
                }
            }
        }
    }

    fn start_and_stop_watches(&mut self) {
        for command in self.core.take_commands() {
            match command {
                WatchCommand::Start(watch, spec) | WatchCommand::Relist(watch, spec) => {
                    for (part, query) in queries(&spec).into_iter().enumerate() {
                        let known = self.resources.get(&spec.kind).cloned();
                        self.watches.insert(StreamId { watch, part }, self.clusters.watch(query, known));
                    }
                }
                WatchCommand::LookFor(kind) => self.unwatched.look_for(&self.client, KindRef { kind, version: None }),
                WatchCommand::Stop(watch) => {
                    let streams: Vec<_> = self.watches.keys().filter(|stream| stream.watch == watch).copied().collect();
                    for stream in &streams {
                        self.watches.remove(stream);
                    }
                }
            }
        }
        self.resources.clear();
    }

    /// Asks about the patterns that the engine has now, and no others.
    pub fn follow_patterns(&mut self) {
        self.served = served(&self.client, self.core.patterns());
    }

    fn learn_served(&mut self, served: Served) {
        self.core.advance(Timestamp::now(), &mut self.out);
        served.tell(&mut self.core, &mut self.out);
        for (pattern, resources) in served.patterns {
            let named = |resource: Resource| (KindRef { kind: resource.kind.clone(), ..pattern.clone() }, resource);
            self.resources.extend(resources.into_iter().map(named));
        }
    }

    fn dispatch(&mut self) {
        for rule in self.out.resyncs.drain(..) {
            self.resyncs.start(&rule, &self.core.watches.kinds, None);
        }
        if !self.out.requests.is_empty() {
            self.dispatcher.dispatch(&self.out.requests);
            self.out.requests.clear();
            self.out.requests.shrink_to(1024);
        }
    }

    fn until_deadline(&mut self) -> Option<Duration> {
        let wait = self.core.next_deadline()?.duration_since(Timestamp::now());
        Some(Duration::try_from(wait).unwrap_or_default().min(LONGEST_SLEEP))
    }

    pub fn publish_status(&mut self) {
        // Whoever sees the status must find the requests that came before it.
        self.dispatch();
        let last = self.status.borrow().clone();
        let has_found_others = self.update_found();
        let runnable = || self.core.rules().map(|(id, _)| id).filter(|id| self.core.can_run(*id, Namespaces::Any));
        let status = Status {
            rules: self.core.rules().map(|(_, rule)| rule.clone()).collect(),
            has_synced: last.has_synced || self.core.has_synced() && self.resyncs.is_settled(),
            can_run: runnable().next().is_some(),
            is_guarding: (runnable().flat_map(|id| self.core.sources(id)))
                .any(|watch| self.found.contains(&watch.spec.kind.kind)),
            reload: self.core.reload_state(),
        };
        if status.is_ready() && !last.is_ready() {
            self.log_readiness(status.rules.len());
        } else if last.is_ready() && !status.is_ready() {
            tracing::error!("no rule can run, since each needs a watch that is down");
        } else if status.is_ready() && has_found_others {
            self.log_found();
        }
        self.resyncs.keep_only(|rule| self.core.runs(rule));
        self.status.send_replace(status);
    }

    /// Says whether it has changed. A watch that fails tells nothing about its kind, which stays as it was.
    fn update_found(&mut self) -> bool {
        let sources = self.core.rules().flat_map(|(id, _)| self.core.sources(id));
        let found = sources.filter(|watch| {
            watch.streams.iter().any(|stream| stream.state == State::Watching)
                || watch.is_installed() && self.found.contains(&watch.spec.kind.kind)
        });
        let found = found.map(|watch| watch.spec.kind.kind.clone()).collect();
        std::mem::replace(&mut self.found, found) != self.found
    }

    fn log_found(&self) {
        if self.found.is_empty() {
            tracing::warn!("no kind that the rules watch is installed and readable, so nothing is guarded");
        } else {
            tracing::info!("watching {}", Vec::from_iter(self.found.iter().map(ToString::to_string)).join(", "));
        }
    }

    fn log_readiness(&self, rules: usize) {
        let stores = || self.core.watches.iter().map(|(_, watch)| &watch.store);
        for namespace in &self.core.plan().options.namespaces {
            if !stores().any(|store| store.slots().any(|slot| store.name(slot).0 == namespace)) {
                tracing::info!("the namespace {namespace} holds nothing that the rules watch; is it spelt right?");
            }
        }
        self.log_found();
        let objects: usize = stores().map(|store| store.len()).sum();
        tracing::info!("ready: {} over {}", counted(rules, "rule"), counted(objects, "object"));
    }
}
