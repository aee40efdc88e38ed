//! What the parts of the sidecar share: the engine, the queues of the sinks, and who may send.

use std::sync::{Arc, Mutex, atomic::AtomicBool};

use prometheus_client::metrics::{family::Family, histogram::Histogram};

use super::{
    missed::{Due, Missed, Waits},
    pace::Policy,
    schedule::SinkStats,
    sink_queue::SinkQueue,
};
use crate::{
    model::request::Request,
    runtime::{
        Runtime,
        delivery::{
            backlog::{Backlog, as_catch_up},
            dispatcher::{Consumer, Dispatcher, Earlier, Interest, Subscription},
        },
        sync::lock,
    },
};

/// The most requests that are remembered for a subscriber yet to come, or for the day that a standby leads.
const BACKLOG_CAP: usize = 50_000;

/// The upper bounds of the buckets of a delay, in seconds.
const DELAYS: [f64; 14] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 120.0, 600.0];

pub(super) struct Shared {
    pub dispatcher: Arc<Dispatcher>,
    pub missed: Arc<Missed>,
    /// From a cause to its delivery, by sink.
    pub delays: Family<[(&'static str, &'static str); 1], Histogram>,
    /// There is none before the start and after the end.
    runtime: Mutex<Option<Arc<Runtime>>>,
    sinks: Mutex<Sinks>,
    /// There are none without the stream sink.
    subscribers: Mutex<Option<Subscribers>>,
    /// The rule files have changed, and what they hold does not run yet.
    pub rules_are_stale: AtomicBool,
    ready_when_guarding: bool,
}

/// The sinks that only the leader sends to.
#[derive(Default)]
struct Sinks {
    queues: Vec<Arc<SinkQueue>>,
    /// What they have not been given, while this replica does not lead.
    standby: Option<Backlog>,
}

#[derive(Default)]
struct Subscribers {
    queues: Vec<(Arc<SinkQueue>, Interest)>,
    /// The counts of those that have left.
    departed: SinkStats,
}

/// To the dispatcher, the leader's sinks are one consumer.
impl Consumer for Shared {
    fn push(&self, requests: &mut dyn Iterator<Item = Request>) {
        let requests = &mut requests.filter_map(|request| self.missed.pass(request));
        let Sinks { queues, standby } = &mut *lock(&self.sinks);
        match (standby, &queues[..]) {
            (Some(missed), _) => missed.record(&requests.collect::<Vec<_>>()),
            (None, []) => requests.for_each(drop),
            (None, [only]) => only.enqueue(requests),
            (None, queues) => {
                let requests = requests.collect::<Vec<_>>();
                for queue in queues {
                    queue.enqueue(requests.iter().cloned());
                }
            }
        }
    }
}

impl Shared {
    pub fn new(waits: Waits, ready_when_guarding: bool) -> Arc<Self> {
        let missed = Missed::new(waits);
        let delays = Family::<_, _>::new_with_constructor(|| Histogram::new(DELAYS));
        let shared = Arc::new(Self {
            dispatcher: Arc::default(),
            missed,
            delays,
            runtime: Mutex::default(),
            sinks: Mutex::default(),
            subscribers: Mutex::default(),
            rules_are_stale: AtomicBool::default(),
            ready_when_guarding,
        });
        shared.dispatcher.subscribe(&Subscription::new(Interest::default(), &shared), Earlier::AsTheyWere);
        shared
    }

    pub fn runtime(&self) -> Option<Arc<Runtime>> {
        lock(&self.runtime).clone()
    }

    pub fn set_runtime(&self, runtime: Option<Arc<Runtime>>) {
        *lock(&self.runtime) = runtime;
    }

    /// The error is the reason. A standby is ready too: it serves the stream, and a rollout must be able to go on.
    pub fn readiness(&self) -> Result<(), &'static str> {
        match self.runtime().ok_or("no rules are running")?.status() {
            status if !status.has_synced => Err("not every kind has been listed yet"),
            status if !status.can_run => Err("every rule needs a watch that is down"),
            status if self.ready_when_guarding && !status.is_guarding => {
                Err("no kind that the rules watch is installed and readable")
            }
            _ => Ok(()),
        }
    }

    pub fn new_queue(&self, policy: Policy) -> Arc<SinkQueue> {
        SinkQueue::new(policy, self.missed.waits.clone(), self.delays.get_or_create_owned(&[("sink", policy.sink)]))
    }

    /// A standby keeps nothing of this for its sinks, since the waiters are looked at again when it takes over.
    pub fn send(&self, Due { released, repeated, .. }: &Due) {
        let sinks = lock(&self.sinks);
        for queue in sinks.queues.iter().filter(|_| sinks.standby.is_none()) {
            queue.enqueue(released.iter().chain(repeated.iter().filter(|_| queue.calls_out)).cloned());
        }
        for (queue, interest) in lock(&self.subscribers).iter().flat_map(|subscribers| &subscribers.queues) {
            queue.enqueue(released.iter().filter(|request| interest.has(request)).cloned());
        }
    }

    pub fn add_queue(&self, queue: Arc<SinkQueue>) {
        lock(&self.sinks).queues.push(queue);
    }

    pub fn expect_subscribers(&self) {
        *lock(&self.subscribers) = Some(Subscribers::default());
        self.dispatcher.set_backlog(Some(Backlog::new(BACKLOG_CAP)));
    }

    pub fn stand_by(&self) {
        let mut sinks = lock(&self.sinks);
        sinks.standby.get_or_insert_with(|| Backlog::new(BACKLOG_CAP));
        for queue in &sinks.queues {
            queue.set_paused(true);
        }
    }

    pub fn is_leading(&self) -> bool {
        lock(&self.sinks).standby.is_none()
    }

    /// Starts sending at once. After a takeover, it also covers what the last leader left undone.
    pub fn lead(self: &Arc<Self>, is_takeover: bool) {
        let mut sinks = lock(&self.sinks);
        let missed = sinks.standby.take().unwrap_or_else(|| Backlog::new(0));
        for queue in &sinks.queues {
            queue.push(&mut missed.requests(is_takeover).into_iter());
            queue.set_paused(false);
        }
        if self.missed.waits.only_missed {
            self.missed.start_over();
        }
        if let Some(runtime) = self.runtime().filter(|_| is_takeover || missed.has_gaps) {
            drop(runtime.catch_up(Subscription::new(Interest::default(), self), missed.has_gaps));
        }
    }

    /// Gives `queue` what a start-up would, all that was requested so far, and all that will be.
    pub async fn subscribe(&self, interest: Interest, queue: &Arc<SinkQueue>) {
        for subscribers in lock(&self.subscribers).iter_mut() {
            subscribers.queues.push((queue.clone(), interest.clone()));
        }
        if self.missed.waits.only_missed {
            let missed = self.missed.requests().into_iter().filter(|request| interest.has(request));
            queue.enqueue(missed.map(as_catch_up));
        }
        let subscription = Subscription::new(interest, queue);
        let has_gaps = self.dispatcher.subscribe(&subscription, Earlier::AsCatchUp);
        if let Some(done) = self.runtime().map(|runtime| runtime.catch_up(subscription, has_gaps)) {
            // Before the first line leaves, so that the two merge.
            done.await.unwrap_or_default();
        }
    }

    pub fn unsubscribe(&self, queue: &Arc<SinkQueue>) {
        if let Some(subscribers) = &mut *lock(&self.subscribers) {
            subscribers.queues.retain(|(other, _)| !Arc::ptr_eq(other, queue));
            let SinkStats { sent, slowed, .. } = queue.stats();
            subscribers.departed.sent += sent;
            subscribers.departed.slowed += slowed;
        }
        queue.set_paused(true);
    }

    /// The queues of the sinks and of the subscribers.
    pub fn queues(&self) -> Vec<Arc<SinkQueue>> {
        let mut queues = lock(&self.sinks).queues.clone();
        queues.extend(
            lock(&self.subscribers).iter().flat_map(|subscribers| &subscribers.queues).map(|(queue, _)| queue.clone()),
        );
        queues
    }

    pub fn subscribers(&self) -> usize {
        lock(&self.subscribers).as_ref().map_or(0, |subscribers| subscribers.queues.len())
    }

    /// One for each sink. The stream's is that of all its subscribers together.
    pub fn sink_stats(&self) -> Vec<(&'static str, SinkStats)> {
        let add = |sum: SinkStats, one: SinkStats| SinkStats {
            sent: sum.sent + one.sent,
            slowed: sum.slowed + one.slowed,
            depth: sum.depth + one.depth,
            age: sum.age.max(one.age),
            ..sum
        };
        let mut all: Vec<_> = lock(&self.sinks).queues.iter().map(|queue| (queue.sink, queue.stats())).collect();
        if let Some(Subscribers { queues, departed }) = &*lock(&self.subscribers) {
            all.push((super::Sink::Stream.name(), queues.iter().map(|(queue, _)| queue.stats()).fold(*departed, add)));
        }
        all
    }
}
