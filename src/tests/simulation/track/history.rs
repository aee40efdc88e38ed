//! One history of writes, faults and steps of reconciles.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use jiff::Timestamp;

use super::{
    Safeguard,
    question::{api_kind, found},
    reconciler::{Fact, Run, World, is_refused},
};
use crate::{
    engine::{
        track::{Access, Notice, Tracker, TrackerOptions, primaries::Outcome, scope::Fields},
        watches::{
            WatchCommand,
            event::{State, StreamId, WatchEvent},
            spec::WatchSpec,
        },
    },
    model::{id::WatchId, sequence::Sequence, value::projection::Projection},
    runtime::cluster::error::ApiError,
    tests::simulation::{
        Outside,
        connection::{Connection, refusal},
        server::{Id, Kind, NAMES, NAMESPACES, Objects},
    },
};

/// A stream that takes more steps than this to run dry never will.
const MOST_STEPS: usize = 300;

/// The namespace and name of an object that is reconciled.
type Name = (usize, usize);

/// What is known of one such object.
#[derive(Default)]
struct Memory {
    /// Those of the last reconcile that succeeded, if one has failed since.
    good: Vec<Fact>,
    latest: Vec<Fact>,
    has_failed: bool,
    /// How many states the server had had when the latest reconcile began.
    began: usize,
}

pub(super) struct History<'a> {
    rng: Rng,
    without: Option<Safeguard>,
    outside: Outside,
    forbids_get: bool,
    /// Every state that the server has had.
    states: Vec<Objects>,
    tracker: Tracker,
    streams: BTreeMap<WatchId, Connection>,
    queued: BTreeSet<Name>,
    running: BTreeMap<Name, Run>,
    memories: BTreeMap<Name, Memory>,
    written: Vec<(Id, usize, Sequence)>,
    was_restored: bool,
    faults: Vec<String>,
    counts: &'a mut BTreeMap<&'static str, usize>,
}

impl<'a> History<'a> {
    pub fn new(seed: u64, without: Option<Safeguard>, counts: &'a mut BTreeMap<&'static str, usize>) -> Self {
        let mut rng = Rng::with_seed(seed);
        fastrand::seed(seed);
        let mut outside = Outside::default();
        outside.server.streams = rng.bool();
        outside.server.is_busy = rng.u8(..6) == 0;
        let primary =
            WatchSpec::all_of(api_kind(Kind::Infra).named.clone(), Fields::new(Projection::WHOLE).projection.clone());
        Self {
            forbids_get: rng.bool(),
            rng,
            without,
            outside,
            states: Vec::new(),
            tracker: Tracker::new(&primary, TrackerOptions::default(), Timestamp::UNIX_EPOCH),
            streams: BTreeMap::new(),
            queued: BTreeSet::new(),
            running: BTreeMap::new(),
            memories: BTreeMap::new(),
            written: Vec::new(),
            was_restored: false,
            faults: Vec::new(),
            counts,
        }
    }

    pub fn play(mut self, verbose: bool) -> Vec<String> {
        self.outside.is_verbose = verbose;
        for _ in 0..self.rng.usize(8..24) {
            self.write();
        }
        self.pass_on();
        for _ in 0..3 {
            for _ in 0..self.rng.usize(10..70) {
                self.step();
            }
            self.settle();
            self.judge();
        }
        self.faults
    }

    fn count(&mut self, what: &'static str) {
        self.outside.say(format_args!("{what}"));
        *self.counts.entry(what).or_default() += 1;
    }

    fn write(&mut self) {
        let write = self.outside.server.write_something(&mut self.rng);
        self.outside.say(format_args!("{} {:?} {:?}", write.version, write.id, write.after.map(|after| after.state)));
        self.states.push(self.outside.server.objects);
    }

    fn step(&mut self) {
        let stream = self.rng.choice(self.streams.keys().copied().collect::<Vec<_>>()).unwrap();
        match self.rng.u8(..100) {
            0..22 => self.write(),
            22..44 => drop((0..self.rng.usize(1..10)).all(|_| self.drive(stream, Connection::advance))),
            44..54 => self.begin_one(true),
            54..84 => {
                if let Some(name) = self.rng.choice(self.running.keys().copied().collect::<Vec<_>>()) {
                    (0..self.rng.usize(1..3)).all(|_| self.advance(name));
                }
            }
            84..86 => self.drive(stream, |connection, _| connection.bookmark()),
            86..88 if self.drive(stream, |connection, _| connection.time_out()) => self.count("reconnect"),
            88..90 => self.fail(stream, "broken connection", ApiError::Broken(String::new())),
            90..94 => self.fail(stream, "expired history", refusal(410)),
            94 => self.restore(),
            95 | 96 => {
                let server = &mut self.outside.server;
                server.forbidden = server.forbidden.xor(Some(Kind::ALL[self.rng.usize(..2)]));
                self.count("changed permission");
            }
            97 => {
                self.outside.server.revoked += 1;
                self.count("revoked credential");
            }
            98 => self.tick(),
            99 => {
                if let Some((name, mut run)) = self.running.pop_first() {
                    run.outcome = Outcome::Failed;
                    self.count("cancelled reconcile");
                    self.finish(name, run);
                }
            }
            _ => {}
        }
    }

    fn fail(&mut self, stream: WatchId, fault: &'static str, error: ApiError) {
        self.count(fault);
        self.drive(stream, |connection, _| connection.fail(error));
    }

    /// As in the histories of rules, no watcher is between two calls, where nobody could notice a restore.
    fn restore(&mut self) {
        let streams: Vec<_> = self.streams.keys().copied().collect();
        for stream in &streams {
            (0..MOST_STEPS)
                .all(|_| !self.drive(*stream, |it, _| it.is_open()) && self.drive(*stream, Connection::advance));
        }
        self.count("restore");
        self.was_restored = true;
        self.written.clear();
        self.outside.server.restore(self.rng.usize(1..12));
        self.states.push(self.outside.server.objects);
        for stream in streams {
            self.drive(stream, |connection, _| {
                connection.fail(ApiError::Broken(String::new()));
                connection.is_refused = true;
            });
        }
        for _ in 0..self.rng.usize(..12) {
            self.write();
        }
    }

    /// Time passes: idle watches stop, and what has no watch is polled.
    fn tick(&mut self) {
        self.outside.seconds += 10;
        self.tracker.set_time(Timestamp::UNIX_EPOCH + Duration::from_secs(self.outside.seconds.unsigned_abs()));
        self.tracker.give_up_on_failing_lists();
        self.tracker.stop_idle_watches();
        for (scope, detail) in self.tracker.polls().into_iter().filter(|_| self.without != Some(Safeguard::Polls)) {
            let kind = Kind::named(scope.kind.named.kind.kind());
            let namespace = NAMESPACES.iter().position(|name| scope.namespace == *name).unwrap();
            if !is_refused(&self.outside.server, self.forbids_get, Id { kind, namespace, name: 0 }) {
                let mut found = found(&self.outside.server.list(kind, Some(namespace)));
                found.objects.retain(|object| scope.contains(object));
                self.tracker.polled(&scope, detail, &found);
                *self.counts.entry("poll").or_default() += 1;
            }
        }
        self.pass_on();
    }

    fn drive<T: Default>(&mut self, stream: WatchId, step: impl FnOnce(&mut Connection, &mut Outside) -> T) -> T {
        let Some(connection) = self.streams.get_mut(&stream) else { return T::default() };
        let result = step(connection, &mut self.outside);
        let mut events = std::mem::take(&mut connection.events);
        events.retain(|event| match (self.without, event) {
            (Some(Safeguard::Permissions), WatchEvent::State(State::Forbidden)) => {
                self.tracker.access(stream) != Some(Access::Readable)
            }
            (Some(Safeguard::Relist), WatchEvent::ListStarted { .. }) => false,
            _ => true,
        });
        for event in &events {
            match event {
                WatchEvent::Object(seen, it) => {
                    self.outside.say(format_args!("  {stream:?} {seen:?} {}", it.resource_version))
                }
                other => self.outside.say(format_args!("  {stream:?} {other:?}")),
            }
        }
        if !events.is_empty() {
            self.tracker.handle(stream, events);
            self.pass_on();
        }
        result
    }

    /// Does what the tracker has asked for.
    fn pass_on(&mut self) {
        for command in self.tracker.take_commands() {
            match command {
                WatchCommand::Start(watch, spec) => {
                    self.outside
                        .say(format_args!("  {watch:?} is {} {:?} {:?}", spec.kind, spec.namespaces, spec.name));
                    let connection =
                        Connection::new(StreamId { watch, part: 0 }, &spec, self.outside.server.revoked, None);
                    self.streams.insert(watch, connection);
                }
                WatchCommand::Stop(watch) => drop(self.streams.remove(&watch)),
                other => panic!("{other:?}"),
            }
        }
        let position = |namespace: &str, name: &str| {
            (
                NAMESPACES.iter().position(|it| *it == namespace).unwrap(),
                NAMES.iter().position(|it| *it == name).unwrap(),
            )
        };
        while let Some(notice) = self.tracker.take_notice() {
            self.outside.say(format_args!("  {notice:?}"));
            if let Notice::Woken { namespace, name, .. } = notice {
                self.queued.insert(position(&namespace, &name));
            }
        }
    }

    fn begin_one(&mut self, may_write: bool) {
        let free: Vec<_> = self.queued.iter().filter(|name| !self.running.contains_key(name)).copied().collect();
        let Some(name) = self.rng.choice(free) else { return };
        self.queued.remove(&name);
        if let Some(id) = self.tracker.begin(NAMESPACES[name.0], NAMES[name.1]) {
            self.outside.say(format_args!("{name:?} begins as {id:?}"));
            let memory = self.memories.entry(name).or_default();
            memory.began = self.states.len();
            // The object is new, or has been made again.
            if id.is_first() {
                *memory = Memory { began: memory.began, ..Memory::default() };
            }
            self.running.insert(name, Run::new(id, &mut self.rng, may_write));
        }
    }

    fn advance(&mut self, name: Name) -> bool {
        let Some(mut run) = self.running.remove(&name) else { return false };
        if run.has_asked_all() {
            self.finish(name, run);
            return true;
        }
        let version = self.outside.server.version();
        let has_moved = run.advance(&mut World {
            tracker: &mut self.tracker,
            server: &mut self.outside.server,
            rng: &mut self.rng,
            without: self.without,
            forbids_get: self.forbids_get,
            written: &mut self.written,
            faults: &mut self.faults,
        });
        self.outside.say(format_args!("{name:?} takes a step, and was last told {:?}", run.facts.last()));
        if self.outside.server.version() != version {
            self.states.push(self.outside.server.objects);
        }
        // A restore takes writes back.
        if self.was_restored {
            self.written.clear();
        }
        self.running.insert(name, run);
        self.pass_on();
        has_moved
    }

    fn finish(&mut self, name: Name, mut run: Run) {
        self.outside.say(format_args!("{name:?} ends: {:?}", run.outcome));
        run.finish(&mut self.tracker, self.without);
        let memory = self.memories.entry(name).or_default();
        let before = std::mem::replace(&mut memory.latest, run.facts);
        if run.outcome == Outcome::Succeeded {
            memory.good.clear();
        } else if !memory.has_failed {
            memory.good = before;
        }
        memory.has_failed = run.outcome == Outcome::Failed;
        *self.counts.entry("reconcile").or_default() += 1;
        self.pass_on();
    }

    /// Nobody else writes, and all goes on until nothing moves. A permission that is withdrawn stays so.
    fn settle(&mut self) {
        self.outside.say(format_args!("settle"));
        for round in 0..100 {
            let mut has_moved = false;
            for stream in self.streams.keys().copied().collect::<Vec<_>>() {
                // A watch outlives its permission until it ends.
                if round < 2 {
                    self.drive(stream, |connection, _| connection.time_out());
                }
                has_moved |= (0..MOST_STEPS).take_while(|_| self.drive(stream, Connection::advance)).count() > 0;
            }
            self.tick();
            has_moved |= !self.queued.is_empty() || !self.running.is_empty();
            for _ in 0..self.queued.len() {
                self.begin_one(false);
            }
            for name in self.running.keys().copied().collect::<Vec<_>>() {
                (0..MOST_STEPS).all(|_| self.advance(name));
            }
            if !has_moved && round >= 2 {
                return self.tracker.debug_assert_invariants();
            }
        }
        self.faults.push("it never settles".to_owned());
    }

    fn judge(&mut self) {
        let server = &self.outside.server;
        for resource in server.list(Kind::Infra, None) {
            let Some(memory) = self.memories.get(&(resource.id.namespace, resource.id.name)) else {
                self.faults.push(format!("{:?} was never reconciled", resource.id));
                continue;
            };
            // What may not be read cannot be known.
            let can_be_known = |fact: &&Fact| !is_refused(server, self.forbids_get, fact.question.id);
            let untrue = |fact: &&Fact| can_be_known(fact) && !fact.is_true_of(&server.objects);
            // A change from before the reconcile that failed has had its wake-up.
            let is_news = |fact: &&Fact| {
                let now = fact.question.truth(&server.objects);
                self.states[..memory.began]
                    .iter()
                    .chain([&Objects::default()])
                    .all(|then| fact.question.truth(then) != now)
            };
            for fact in memory.latest.iter().filter(untrue).chain(memory.good.iter().filter(untrue).filter(is_news)) {
                let truth = fact.question.truth(&server.objects);
                self.faults.push(format!("{:?} sleeps on {fact:?}, and the truth is {truth:?}", resource.id));
            }
            *self.counts.entry("answer").or_default() += memory.latest.len() + memory.good.len();
        }
    }
}
