//! The queue of one sink or subscriber, between the engine and whatever sends. One that is stuck holds up no other.

use std::{
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::Notify;

use super::{
    lock,
    pace::Policy,
    schedule::{Job, Outcome, Schedule, SinkStats},
};
use crate::model::request::Request;

/// How many lines go into one write.
const BATCH: usize = 256;

pub(super) struct SinkQueue {
    pub sink: &'static str,
    state: Mutex<State>,
    /// These two wake the sender, which is a task or a thread.
    task: Notify,
    thread: Condvar,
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
        let jobs: Vec<_> = std::iter::from_fn(|| self.schedule.next(now)).take(limit).collect();
        if jobs.is_empty() { Err(self.schedule.wake_at(now)) } else { Ok(jobs) }
    }
}

impl SinkQueue {
    pub fn new(policy: Policy) -> Arc<Self> {
        let state = State { schedule: Schedule::new(policy, Instant::now()), is_paused: false, is_draining: false };
        Arc::new(Self {
            sink: policy.sink,
            state: Mutex::new(state),
            task: Notify::new(),
            thread: Condvar::new(),
            emptied: Notify::new(),
        })
    }

    pub fn push(&self, requests: impl IntoIterator<Item = Request>) {
        let (now, mut state) = (Instant::now(), lock(&self.state));
        requests.into_iter().for_each(|request| state.schedule.push(request, now));
        self.wake_sender(state);
    }

    /// While it is paused it keeps what it has, and sends nothing.
    pub fn set_paused(&self, is_paused: bool) {
        let mut state = lock(&self.state);
        state.is_paused = is_paused;
        self.emptied.notify_one();
        self.wake_sender(state);
    }

    fn wake_sender(&self, state: MutexGuard<'_, State>) {
        drop(state);
        self.task.notify_one();
        self.thread.notify_one();
    }

    /// Waits for requests, which must then be given to [`Self::finish`]. It is safe to cancel.
    pub async fn next_batch(&self) -> Vec<Job> {
        loop {
            let taken = lock(&self.state).take(BATCH);
            match taken {
                Ok(jobs) => return jobs,
                Err(None) => self.task.notified().await,
                Err(Some(due)) => drop(tokio::time::timeout_at(due.into(), self.task.notified()).await),
            }
        }
    }

    /// The same for a thread of its own.
    pub fn next_batch_blocking(&self) -> Vec<Job> {
        let mut state = lock(&self.state);
        loop {
            state = match state.take(BATCH) {
                Ok(jobs) => return jobs,
                Err(None) => self.thread.wait(state).unwrap_or_else(PoisonError::into_inner),
                Err(Some(due)) => {
                    let wait = due.saturating_duration_since(Instant::now());
                    self.thread.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
    }

    pub fn finish(&self, jobs: impl IntoIterator<Item = Job>, outcome: &Outcome) {
        let (now, mut state) = (Instant::now(), lock(&self.state));
        jobs.into_iter().for_each(|job| state.schedule.finish(job, outcome.clone(), now));
        if state.is_draining && state.schedule.is_empty() {
            self.emptied.notify_one();
        }
    }

    /// Gives every request to `send`, several at a time, until it is dropped.
    pub async fn pump<F: Future<Output = Outcome>>(&self, send: impl Fn(Request) -> F) {
        let mut in_flight = FuturesUnordered::new();
        loop {
            tokio::select! {
                jobs = self.next_batch() => in_flight.extend(jobs.into_iter().map(|job| {
                    let sending = send(job.request.clone());
                    async move { (job, sending.await) }
                })),
                Some((job, outcome)) = in_flight.next() => self.finish([job], &outcome),
            }
        }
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
