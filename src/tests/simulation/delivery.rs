//! The ways from the engine to the consumer: a bare queue, a sidecar's busy sink, or an embedded engine's stream.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use smol_str::SmolStr;

use super::{Outside, Without, server::Kind};
use crate::{
    embed::repeats::{Repeats, Settings, StoreId, store::StoreEvent},
    model::{
        change::Event,
        group_kind::GroupKind,
        kind::ObjectKey,
        request::{Cause, Request},
    },
    runtime::delivery::queue::Queue,
    sidecar::{
        pace::Policy,
        schedule::{Outcome, Schedule},
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Route {
    Queue,
    BusySink,
    Embedded,
}

pub(super) enum Delivery {
    Queue(Queue),
    BusySink(Box<BusySink>),
    Embedded(Box<Embedded>),
}

impl Delivery {
    pub fn new(route: Route, without: Option<Without>) -> Self {
        match route {
            Route::Queue => Self::Queue(Queue::default()),
            Route::BusySink => Self::BusySink(Box::new(BusySink::new(without))),
            Route::Embedded => Self::Embedded(Box::new(Embedded::new(without))),
        }
    }

    pub fn push(&mut self, request: Request) {
        match self {
            Self::Queue(queue) => queue.push(request),
            Self::BusySink(sink) => sink.push(request),
            Self::Embedded(embedded) => embedded.queue.push(request),
        }
    }

    /// Gives up to `limit` requests.
    pub fn take(&mut self, limit: usize, outside: &Outside) -> Vec<Request> {
        match self {
            Self::Queue(queue) => std::iter::from_fn(|| queue.pop()).take(limit).collect(),
            Self::BusySink(sink) => sink.take(limit),
            Self::Embedded(embedded) => embedded.take(limit, outside),
        }
    }
}

const LOAD: &str = "load";
const RATE: u32 = 50;
/// Within this time, a fair share of the rate is enough for all that a history can owe.
const PATIENCE: Duration = Duration::from_secs(30);

/// A sink that fails now and then, and for which another rule has twice as many live requests as its rate allows.
pub(super) struct BusySink {
    schedule: Schedule,
    now: Instant,
    owed: HashSet<(SmolStr, ObjectKey)>,
    load: usize,
    attempts: usize,
}

impl BusySink {
    fn new(without: Option<Without>) -> Self {
        let now = Instant::now();
        let policy = Policy {
            rate: Some(RATE.into()),
            target_rate: Some(1.0),
            catch_up_rate: Some(10.0),
            may_fail: true,
            ..Policy::default()
        };
        let mut schedule = Schedule::new(policy, now);
        if without == Some(Without::Fairness) {
            schedule = schedule.without_fairness();
        }
        let mut sink = Self { schedule, now, owed: HashSet::new(), load: 0, attempts: 0 };
        sink.add_load(2 * RATE);
        sink
    }

    fn push(&mut self, request: Request) {
        self.owed.insert((request.rule().into(), request.target().clone()));
        self.schedule.push(request, self.now);
    }

    fn add_load(&mut self, count: u32) {
        for _ in 0..count {
            self.load += 1;
            let target = ObjectKey::new(&GroupKind::new("x.io", "Other"), "a", (self.load % 300).to_string());
            let cause = Cause::new(&LOAD.into(), Event::Update, target.clone(), SmolStr::default());
            self.schedule.push(Request { target, cause: cause.into() }, self.now);
        }
    }

    fn take(&mut self, limit: usize) -> Vec<Request> {
        let end = self.now + PATIENCE;
        let mut taken = Vec::new();
        while !self.owed.is_empty() && taken.len() < limit && self.now < end {
            self.now += Duration::from_secs(1) / RATE;
            self.add_load(2);
            while let Some(job) = self.schedule.next(self.now) {
                let request = job.request.clone();
                let mut outcome = Outcome::Sent;
                if request.rule() != LOAD {
                    self.attempts += 1;
                    if self.attempts % 7 == 3 {
                        outcome = Outcome::Failed(String::new());
                    } else {
                        self.owed.remove(&(request.rule().into(), request.target().clone()));
                        taken.push(request);
                    }
                }
                self.schedule.finish(job, &outcome, self.now);
            }
        }
        taken
    }
}

/// Longer than any of the embedded engine's own timers.
const LONG_WHILE: Duration = Duration::from_secs(60);

/// A stream whose consumer ignores the versions in a request, and has a handler on the store of each kind.
pub(super) struct Embedded {
    queue: Queue,
    repeats: Repeats,
    now: Instant,
    /// The versions that the handlers have told of, and in which life of the reconciler.
    told: [usize; 3],
    life: Option<usize>,
    gives_up: bool,
}

impl Embedded {
    fn new(without: Option<Without>) -> Self {
        let mut embedded = Self {
            queue: Queue::default(),
            repeats: Repeats::new(Settings::default()),
            now: Instant::now(),
            told: [0; 3],
            life: None,
            gives_up: without == Some(Without::LateStores),
        };
        embedded.renew_stores();
        embedded
    }

    fn renew_stores(&mut self) {
        for kind in Kind::ALL {
            self.repeats.remove_store(StoreId(kind as u64));
            self.repeats.add_store(StoreId(kind as u64), GroupKind::new("x.io", kind.name()));
        }
    }

    fn follow_stores(&mut self, Outside { server, reconciler, .. }: &Outside) {
        let has_listed = self.life.replace(reconciler.restarts) != Some(reconciler.restarts);
        for kind in Kind::ALL {
            let reached = reconciler.versions[kind as usize];
            let told = std::mem::replace(&mut self.told[kind as usize], reached);
            let of_kind = server.log.iter().filter(|write| write.id.kind == kind && write.version <= reached);
            let versions = of_kind.map(|write| write.version);
            let events: Vec<_> = if has_listed {
                vec![StoreEvent::Listed(versions.max().unwrap_or_default() as u64)]
            } else {
                versions.filter(|version| *version > told).map(|version| StoreEvent::Applied(version as u64)).collect()
            };
            for event in events {
                self.repeats.observe(StoreId(kind as u64), &event, self.now);
            }
        }
    }

    /// The stores stand still for a long while after this, so each that is behind is late.
    fn take(&mut self, limit: usize, outside: &Outside) -> Vec<Request> {
        self.follow_stores(outside);
        let mut taken: Vec<_> = std::iter::from_fn(|| self.queue.pop()).take(limit).collect();
        for request in &taken {
            self.repeats.sent(request, self.now);
        }
        let end = self.now + LONG_WHILE;
        while let Some(due) = self.repeats.next_deadline().filter(|due| *due <= end) {
            self.repeats.advance(due);
        }
        self.now = end;
        if self.gives_up {
            self.renew_stores();
        }
        taken.extend(std::iter::from_fn(|| self.repeats.due.requests.pop()));
        taken
    }
}
