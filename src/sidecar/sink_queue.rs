//! The queue of one sink or subscriber, between the engine and whatever sends. One that is stuck holds up no other.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, stream};
use hashbrown::HashSet;
use prometheus_client::metrics::histogram::Histogram;
use tokio::sync::Notify;

use super::{
    lock,
    missed::Waits,
    pace::Policy,
    schedule::{Job, Outcome, Schedule, SinkStats},
};
use crate::{model::request::Request, runtime::delivery::dispatcher::Consumer};

/// How many lines go into one write.
const BATCH: usize = 256;

pub(super) struct SinkQueue {
    pub sink: &'static str,
    pub calls_out: bool,
    waits: Arc<Waits>,
    /// From a cause to its delivery, in seconds.
    delays: Histogram,
    state: Mutex<State>,
    sender: Notify,
    emptied: Notify,
}

struct State {
    schedule: Schedule,
    is_paused: bool,
    is_draining: bool,
}

impl State {
    /// Up to `limit` requests, or else when to look again.
    fn take(&mut self, limit: usize) -> Result<Vec<Job>, Option<Instant>> {
        if self.is_paused {
            return Err(None);
        }
        let now = Instant::now();
        let mut jobs: Vec<_> = std::iter::from_fn(|| self.schedule.next(now)).take(limit).collect();
        // They leave together, so a reader that keeps up gets them in the order in which they were made.
        jobs.sort_by_key(|job| job.number);
        if jobs.is_empty() { Err(self.schedule.wake_at(now)) } else { Ok(jobs) }
    }
}

impl Consumer for SinkQueue {
    fn push(&self, requests: &mut dyn Iterator<Item = Request>) {
        self.enqueue(requests.filter(|request| !self.waits.holds(request)));
    }
}

impl SinkQueue {
    pub fn new(policy: Policy, waits: Arc<Waits>, delays: Histogram) -> Arc<Self> {
        let mut schedule = Schedule::new(policy, Instant::now());
        schedule.waits = waits.clone();
        let state = Mutex::new(State { schedule, is_paused: false, is_draining: false });
        let (sender, emptied) = Default::default();
        Arc::new(Self { sink: policy.sink, calls_out: policy.may_fail, waits, delays, state, sender, emptied })
    }

    /// Unlike [`Consumer::push`], it also takes what `--only-missed` holds back.
    pub fn enqueue(&self, requests: impl IntoIterator<Item = Request>) {
        let now = Instant::now();
        let mut state = lock(&self.state);
        for request in requests {
            state.schedule.push(request, now);
        }
        self.sender.notify_one();
    }

    /// While it is paused it keeps what it has, and sends nothing.
    pub fn set_paused(&self, is_paused: bool) {
        let mut state = lock(&self.state);
        state.is_paused = is_paused;
        self.emptied.notify_one();
        self.sender.notify_one();
    }

    /// The requests as they become due. Each must then be given to [`Self::finish`].
    pub fn batches(self: Arc<Self>) -> impl Stream<Item = Vec<Job>> {
        stream::unfold(self, async |queue| Some((queue.next_batch().await, queue)))
    }

    async fn next_batch(&self) -> Vec<Job> {
        loop {
            let taken = lock(&self.state).take(BATCH);
            match taken {
                Ok(jobs) => return jobs,
                Err(None) => self.sender.notified().await,
                Err(Some(due)) => drop(tokio::time::timeout_at(due.into(), self.sender.notified()).await),
            }
        }
    }

    pub fn finish(&self, jobs: impl IntoIterator<Item = Job>, outcome: &Outcome) {
        let now = Instant::now();
        let mut state = lock(&self.state);
        let delays = jobs.into_iter().filter_map(|job| state.schedule.finish(job, outcome, now));
        for delay in delays {
            self.delays.observe(delay.as_secs_f64());
        }
        if state.is_draining && state.schedule.is_empty() {
            self.emptied.notify_one();
        }
        // A retry or a request that waited for room may be due now.
        self.sender.notify_one();
    }

    /// Gives every request to `send`, several at a time, until it is dropped.
    pub async fn pump<F: Future<Output = Outcome>>(self: &Arc<Self>, send: impl Fn(Job) -> F) {
        let deliver = async |job: Job| {
            let outcome = send(job.clone()).await;
            self.finish([job], &outcome);
        };
        self.clone().batches().flat_map(stream::iter).for_each_concurrent(None, deliver).await;
    }

    /// Waits until it owes nothing. A paused one is not waited for: its consumer is gone, or another replica leads.
    pub async fn drained(&self) {
        let is_done = || {
            let mut state = lock(&self.state);
            state.is_draining = true;
            state.is_paused || state.schedule.is_empty()
        };
        while !is_done() {
            self.emptied.notified().await;
        }
    }

    /// See [`Schedule::stuck`].
    pub fn stuck(&self, patience: Duration) -> Vec<Job> {
        let state = lock(&self.state);
        if state.is_paused { Vec::new() } else { state.schedule.stuck(patience, Instant::now()).cloned().collect() }
    }

    /// See [`Schedule::drop_gone`].
    pub fn drop_gone(&self, numbers: &HashSet<u64>) {
        lock(&self.state).schedule.drop_gone(numbers, Instant::now());
        self.emptied.notify_one();
        self.sender.notify_one();
    }

    pub fn stats(&self) -> SinkStats {
        lock(&self.state).schedule.stats(Instant::now())
    }
}

/// The requests as JSON, one a line.
pub(super) fn json_lines(jobs: &[Job]) -> Vec<u8> {
    let mut lines = Vec::with_capacity(jobs.len() * 400);
    for job in jobs {
        // It is made of strings and booleans, and a vector takes all that it is given.
        job.request.write_line(&mut lines).unwrap_or_default();
    }
    lines
}
