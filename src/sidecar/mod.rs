//! `kubewake run`: the engine between a cluster and sinks, as a process that runs for months.
//!
//! The dispatcher copies the engine's requests into a `sink_queue` for each sink and subscriber, whose `schedule`
//! merges, paces and retries them. `docs/sidecar.md` is the manual.

mod election;
mod events;
mod flags;
mod health;
mod listen;
mod metrics;
mod missed;
pub(crate) mod pace;
pub(crate) mod schedule;
mod sink_queue;
mod sinks;
mod state;
mod sweep;

use std::{io, sync::Arc, time::Duration};

use futures::future::{BoxFuture, FutureExt, OptionFuture, join_all};
use kube::Client;
use tokio::{
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::{MissedTickBehavior, interval},
};

pub(crate) use self::flags::Flags;
use self::{
    election::Elector,
    events::{Reason, Recorder},
    flags::Sink,
    missed::Waits,
    schedule::{Job, Outcome},
    sink_queue::SinkQueue,
    sinks::{annotate::Annotator, webhook::Webhook},
    state::Shared,
    sweep::Sweeper,
};
use crate::{
    diagnostic::{error::Result, text::counted},
    engine::Core,
    language::rules::Rules,
    model::value::digest,
    runtime::{
        Runtime, RuntimeOptions,
        cluster::{
            discovery::{Discovery, OnFailure, discover},
            retry::delays,
        },
        files::RuleFiles,
        reload::Reloader,
        sync::lock,
    },
};

pub(crate) struct Sidecar<'a> {
    flags: &'a Flags,
    shared: Arc<Shared>,
    /// They outlive [`Self::serve`], to send what is left.
    tasks: JoinSet<()>,
    stream: Option<JoinHandle<()>>,
    events: Option<Recorder>,
    closing: watch::Sender<bool>,
    election: Option<(Elector, JoinHandle<()>)>,
}

impl<'a> Sidecar<'a> {
    pub fn new(flags: &'a Flags) -> Result<Self> {
        flags.check()?;
        let shared = Shared::new(Waits::new(flags.only_missed(), flags.missed.grace), flags.ready_when_guarding);
        if flags.election.leader_elect {
            shared.stand_by();
        }
        Ok(Self {
            flags,
            shared,
            tasks: JoinSet::new(),
            stream: None,
            events: None,
            closing: watch::Sender::new(false),
            election: None,
        })
    }

    /// Comes first, so that a process that keeps trying can be seen to live.
    pub async fn serve_health(&mut self) -> Result<()> {
        if let Some(address) = &self.flags.http_listen {
            let bind = async || {
                address.bind("health and metrics", health::routes(self.shared.clone()), std::future::pending()).await
            };
            let server = retry_if(self.flags.keep_trying, bind).await?;
            self.tasks.spawn(server);
        }
        Ok(())
    }

    /// Runs `rules`, and then whatever `files` come to hold and `vet` accepts. It ends only if standard output fails.
    pub async fn serve(
        &mut self,
        discovery: &Discovery,
        (rules, files): (Rules, RuleFiles),
        mut options: RuntimeOptions,
        vet: impl AsyncFn(&Discovery, &Rules) -> Result<()>,
    ) -> Result<io::Result<()>> {
        let Flags { sinks, pace, election, .. } = self.flags;
        let client = &discovery.client;
        let output = self.open_sinks(client).await?;
        let stream = self.bind_stream().await?;

        options.plan.own_annotation = sinks.has(Sink::Annotate).then(|| sinks.annotation_or_default());
        self.shared.missed.waits.add(&rules);
        let sweeper = Sweeper::new(client.clone(), &options);
        let runtime = Arc::new(Runtime::start(discovery, &rules, options, self.shared.dispatcher.clone()).await?);
        self.shared.set_runtime(Some(runtime.clone()));
        self.tasks.spawn(look_at_waiters(self.shared.clone(), self.events.clone()).map(drop));
        self.tasks.spawn(sweeper.run(self.shared.clone()));
        let shared = self.shared.clone();
        let on_stale = &|is_stale| {
            shared.rules_are_stale.store(is_stale, std::sync::atomic::Ordering::Relaxed);
            if !is_stale {
                shared.missed.waits.keep_only(&runtime.status().rules);
            }
        };
        let reloader = Reloader { on_stale, runtime: &runtime, client };
        let vet = &vet;
        let waits = &shared.missed.waits;
        let running = &runtime;
        let admit = |discovery: Arc<Discovery>, rules: Rules| async move {
            vet(&discovery, &rules).await?;
            // The waits take the new annotations and grace periods only once nothing can refuse the rules.
            let old = running.status().rules;
            let new: Rules =
                rules.iter().filter(|rule| !old.iter().any(|old| old.does_the_same_as(rule))).cloned().collect();
            discover(&discovery, &new, OnFailure::Stop).await?;
            waits.add(&rules);
            Ok(())
        };
        self.stream = stream.map(tokio::spawn);
        if election.leader_elect {
            let elector = Elector::new(client, election);
            self.election = Some((elector.clone(), tokio::spawn(elector.campaign(self.shared.clone()))));
        }
        if !pace.resync.is_zero() {
            self.tasks.spawn(resync(self.shared.clone(), pace.resync));
        }
        tokio::select! {
            () = reloader.follow(files, admit) => Ok(Ok(())),
            Some(Ok(printed)) = OptionFuture::from(output) => Ok(printed),
        }
    }

    fn annotator(&mut self, client: &Client) -> Annotator {
        if !self.flags.sinks.no_events {
            let (recorder, writer) = Recorder::new(client.clone());
            self.tasks.spawn(writer);
            self.events = Some(recorder);
        }
        let key = self.flags.sinks.annotation.clone();
        Annotator::new(client.clone(), key, self.shared.clone(), self.events.clone())
    }

    async fn open_sinks(&mut self, client: &Client) -> Result<Option<JoinHandle<io::Result<()>>>> {
        let Flags { sinks, pace, keep_trying, .. } = self.flags;
        let shared = self.shared.clone();
        let open = |sink| {
            sinks
                .has(sink)
                .then(|| shared.new_queue(pace.policy(sink)))
                .inspect(|queue| shared.add_queue(queue.clone()))
        };
        if let Some(queue) = open(Sink::Annotate) {
            if self.flags.is_dry_run() {
                self.tasks.spawn(dry_run(queue, format!("set {} on", sinks.annotation_or_default())));
            } else {
                let annotator = self.annotator(client);
                self.tasks.spawn(async move { queue.pump(|job| annotator.send(job)).await });
            }
        }
        if let Some(queue) = open(Sink::Webhook) {
            let webhook = retry_if(*keep_trying, async || Webhook::new(sinks, shared.clone())).await?;
            if self.flags.is_dry_run() {
                self.tasks.spawn(dry_run(queue, "post a request for".to_owned()));
            } else {
                self.tasks.spawn(async move { queue.pump(|job| webhook.send(job)).await });
            }
        }
        Ok(open(Sink::Stdout).map(|queue| tokio::spawn(sinks::stdout::print(queue))))
    }

    async fn bind_stream(&self) -> Result<Option<BoxFuture<'static, ()>>> {
        let Flags { sinks, pace, keep_trying, .. } = self.flags;
        if !sinks.has(Sink::Stream) {
            return Ok(None);
        }
        self.shared.expect_subscribers();
        let policy = pace.policy(Sink::Stream);
        let bind = async || sinks::stream::bind(sinks, policy, self.shared.clone(), self.closing.subscribe()).await;
        retry_if(*keep_trying, bind).await.map(Some)
    }

    /// Stops watching, sends what is queued until the deadline or until `hurry` ends, and gives up the Lease.
    pub async fn drain(mut self, hurry: impl Future<Output = ()>) {
        self.shared.set_runtime(None);
        let queues = self.shared.queues();
        let owed = || queues.iter().map(|queue| queue.stats().depth).sum::<usize>();
        let drain = async {
            join_all(queues.iter().map(|queue| queue.drained())).await;
            self.closing.send_replace(true);
            OptionFuture::from(self.events.as_ref().map(Recorder::flush)).await;
            OptionFuture::from(self.stream.take()).await;
        };
        let has_drained = tokio::select! {
            biased;
            () = drain => true,
            () = tokio::time::sleep(self.flags.pace.drain_timeout) => false,
            () = hurry => false,
        };
        if !has_drained && owed() > 0 {
            let unsent = counted(owed(), "request");
            tracing::warn!(
                "stopping with {unsent} unsent; nothing is stored, so it is left to the next start's catch-up"
            );
        }
        if let Some((elector, campaign)) = self.election {
            campaign.abort();
            if self.shared.is_leading() {
                self.shared.stand_by();
                elector.release().await;
            }
        }
    }
}

async fn resync(shared: Arc<Shared>, period: Duration) {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let Some(runtime) = shared.runtime() else { return };
        runtime.resync();
    }
}

/// Has the engine judge the waiters whose grace period has ended or whose second look is due.
async fn look_at_waiters(shared: Arc<Shared>, events: Option<Recorder>) -> Option<()> {
    loop {
        shared.missed.until_due().await;
        let own = shared.clone();
        let look = move |core: &mut Core| {
            let due = own.missed.look(core, own.is_leading());
            own.send(&due);
            due.ignored
        };
        for (waiter, message) in shared.runtime()?.inspect(look).await? {
            if let Some(events) = &events {
                events.record(waiter.clone(), Reason::WakeIgnored, message.clone());
            }
        }
    }
}

/// Stands in for a sink under `--dry-run`.
async fn dry_run(queue: Arc<SinkQueue>, action: String) {
    let log = |Job { request, .. }| {
        tracing::info!(rule = request.rule(), cause = %request.cause.object, "dry run: would {action} {}", request.target);
        std::future::ready(Outcome::Sent)
    };
    queue.pump(log).await;
}

/// Gives what `attempt` gives. With `keep_trying`, an error is logged and the attempt is made again.
pub(crate) async fn retry_if<T>(keep_trying: bool, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut delays = delays();
    let mut last_error = None;
    loop {
        match attempt().await {
            Err(error) if keep_trying => {
                if last_error.replace(error.to_string()) != last_error {
                    tracing::error!("cannot start yet, and will keep trying: {}", error.on_one_line());
                }
                tokio::time::sleep(delays.next().unwrap_or_default().min(Duration::from_secs(5))).await;
            }
            done => return done,
        }
    }
}

/// Random, and the same for as long as the process lives.
fn process_id() -> String {
    format!("{:016x}", digest("process"))
}
