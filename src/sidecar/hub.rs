//! Hands each request to every sink and subscriber, and catches up those that come late.

use std::sync::{Arc, Mutex, atomic::AtomicBool};

use tokio::sync::watch;

use super::{lock, schedule::SinkStats, sink_queue::SinkQueue};
use crate::{
    delivery::replay_buffer,
    model::{group_kind::GroupKind, request::Request},
    runtime::Driver,
};

type ReplayBuffer = replay_buffer::ReplayBuffer<50_000>;

#[derive(Default)]
pub(super) struct Hub {
    consumers: Mutex<Consumers>,
    /// The driver of the rules in force. There is none before the start and after the end.
    pub driver: watch::Sender<Option<Arc<Driver>>>,
    /// The rule files have changed, and what they hold does not run yet.
    pub rules_are_stale: AtomicBool,
}

#[derive(Default)]
struct Consumers {
    /// The sinks that only the leader sends to.
    queues: Vec<Arc<SinkQueue>>,
    /// What they have not been given, while this replica does not lead.
    standby: Option<ReplayBuffer>,
    /// For subscribers yet to come, if there is a stream sink.
    history: Option<ReplayBuffer>,
    subscribers: Vec<(Kinds, Arc<SinkQueue>)>,
    /// The counts of the subscribers that have left.
    departed: SinkStats,
}

/// Target kinds. None means all.
#[derive(Clone, Default)]
pub(super) struct Kinds(pub Vec<GroupKind>);

impl Kinds {
    fn has(&self, kind: &GroupKind) -> bool {
        self.0.is_empty() || self.0.contains(kind)
    }

    pub fn filter(&self, requests: impl IntoIterator<Item = Request>) -> impl Iterator<Item = Request> {
        requests.into_iter().filter(|request| self.has(&request.target.kind))
    }
}

impl Hub {
    pub fn add_queue(&self, queue: Arc<SinkQueue>) {
        lock(&self.consumers).queues.push(queue);
    }

    pub fn keep_history(&self) {
        lock(&self.consumers).history = Some(ReplayBuffer::default());
    }

    pub fn deliver(&self, requests: &[Request]) {
        let mut consumers = lock(&self.consumers);
        consumers.give_sinks(requests);
        consumers.history.iter_mut().for_each(|history| history.record(requests));
        consumers.subscribers.iter().for_each(|(kinds, queue)| queue.push(kinds.filter(requests.iter().cloned())));
    }

    pub fn stand_by(&self) {
        let mut consumers = lock(&self.consumers);
        consumers.standby.get_or_insert_default();
        consumers.queues.iter().for_each(|queue| queue.set_paused(true));
    }

    pub fn is_leading(&self) -> bool {
        lock(&self.consumers).standby.is_none()
    }

    /// Starts sending at once. After a takeover, what it gives must be run to cover what the last leader left undone.
    pub fn lead(self: &Arc<Self>, is_takeover: bool) -> impl Future<Output = ()> + use<> {
        let mut consumers = lock(&self.consumers);
        let missed = consumers.standby.take().unwrap_or_default();
        for queue in &consumers.queues {
            if is_takeover {
                queue.push(missed.as_catch_up());
            } else {
                queue.push(missed.requests().cloned());
            }
            queue.set_paused(false);
        }
        let (hub, has_gaps) = (self.clone(), missed.has_gaps);
        async move {
            if is_takeover || has_gaps {
                let take = |requests: Vec<_>| lock(&hub.consumers).give_sinks(&requests);
                hub.catch_up(&Kinds::default(), has_gaps, take).await;
            }
        }
    }

    /// Gives `queue` all that was requested so far and all that will be. Says whether some of it is forgotten.
    pub fn subscribe(&self, kinds: &Kinds, queue: &Arc<SinkQueue>) -> bool {
        let mut consumers = lock(&self.consumers);
        consumers.subscribers.push((kinds.clone(), queue.clone()));
        consumers.history.as_ref().is_some_and(|history| {
            queue.push(kinds.filter(history.as_catch_up()));
            history.has_gaps
        })
    }

    pub fn unsubscribe(&self, queue: &Arc<SinkQueue>) {
        let mut consumers = lock(&self.consumers);
        consumers.subscribers.retain(|(_, other)| !Arc::ptr_eq(other, queue));
        let SinkStats { sent, slowed, .. } = queue.stats();
        consumers.departed.sent += sent;
        consumers.departed.slowed += slowed;
        queue.set_paused(true);
    }

    /// Fires the rules that wake `kinds` as a start-up would, for `take` alone, once the engine is ready.
    pub async fn catch_up(&self, kinds: &Kinds, with_resync: bool, take: impl Fn(Vec<Request>)) {
        let mut drivers = self.driver.subscribe();
        loop {
            let Some(driver) = drivers.borrow_and_update().clone() else { return };
            let work = async {
                driver.ready().await;
                let rules = driver.plan().rules.iter().enumerate();
                let wanted =
                    rules.filter(|(_, planned)| planned.rule.targets.iter().any(|named| kinds.has(&named.kind)));
                let wanted: Vec<_> = wanted.map(|(rule, _)| rule).collect();
                wanted.iter().for_each(|rule| take(driver.catch_up_apart(*rule)));
                if with_resync {
                    futures::future::join_all(wanted.iter().map(|rule| driver.resync_apart(*rule, &take))).await;
                }
            };
            tokio::select! {
                biased;
                // The rules were reloaded, so it starts over with the new ones.
                _ = drivers.changed() => {}
                () = work => return,
            }
        }
    }

    pub fn current_driver(&self) -> Option<Arc<Driver>> {
        self.driver.borrow().clone()
    }

    /// The queues of the sinks and of the subscribers.
    pub fn queues(&self) -> Vec<Arc<SinkQueue>> {
        let consumers = lock(&self.consumers);
        consumers.queues.iter().chain(consumers.subscribers.iter().map(|(_, queue)| queue)).cloned().collect()
    }

    pub fn subscribers(&self) -> usize {
        lock(&self.consumers).subscribers.len()
    }

    /// One for each sink. The stream's is that of all its subscribers together.
    pub fn sink_stats(&self) -> Vec<(&'static str, SinkStats)> {
        let consumers = lock(&self.consumers);
        let add = |sum: SinkStats, one: SinkStats| SinkStats {
            sent: sum.sent + one.sent,
            slowed: sum.slowed + one.slowed,
            depth: sum.depth + one.depth,
            age: sum.age.max(one.age),
            ..sum
        };
        let stream = consumers.subscribers.iter().map(|(_, queue)| queue.stats()).fold(consumers.departed, add);
        let sinks = consumers.queues.iter().map(|queue| (queue.sink, queue.stats()));
        sinks.chain(consumers.history.as_ref().map(|_| (super::Sink::Stream.name(), stream))).collect()
    }
}

impl Consumers {
    fn give_sinks(&mut self, requests: &[Request]) {
        match &mut self.standby {
            Some(missed) => missed.record(requests),
            None => self.queues.iter().for_each(|queue| queue.push(requests.iter().cloned())),
        }
    }
}
