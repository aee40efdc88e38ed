//! One history: writes, faults and deliveries in a random order.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;

use super::{
    Outside, Without,
    connection::{Connection, refusal},
    delivery::Route,
    model::Fault,
    process::Process,
    rules::{PlainRule, RULES},
    server::{Kind, NAMESPACES},
    waits::{COMMON_WAITS, PlainWait, WAITS},
};
use crate::{
    engine::{
        PENDING_CAP,
        plan::{Plan, PlanOptions},
        rule::resync::LEAST_PAUSE,
        watches::event::StreamId,
    },
    language::rules::{Rules, load::load_text},
    runtime::cluster::error::ApiError,
};

const FORMS: usize = 3;
pub(super) const SORTS_OF_FAULT: usize = 12;
/// A stream that takes more steps than this to run dry never will.
const MOST_STEPS: usize = 300;

/// What the histories held, so that a run in which nothing happened cannot pass.
#[derive(Debug, Default)]
pub(super) struct Counts {
    pub histories: usize,
    pub writes: usize,
    pub debts_paid: usize,
    pub faults: BTreeMap<&'static str, usize>,
}

/// What a history runs.
#[derive(Clone, Copy)]
pub(super) enum Subject {
    Rules,
    Waits,
    /// This one, and any other.
    Wait(&'static str),
}

/// What goes wrong in a history.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Weather {
    Calm,
    /// Connections, the server and the process fail.
    Faulty,
    /// A rule's step may fail too, a namespace may be forbidden, a sink may be busy and a store may be late.
    Harsh,
}

/// A number among the rules and then the waits, and that of its form.
type Choice = Vec<(usize, usize)>;

/// What histories share, since it is slow to make.
pub(super) struct Catalog {
    forms: [Rules; FORMS],
    plans: HashMap<(Choice, bool, bool), Arc<Plan>>,
}

impl Catalog {
    pub fn new() -> Self {
        let load = |form| {
            let rules = RULES.iter().map(|rule| rule.form(form)).collect::<Vec<_>>().join(", ");
            let waits = WAITS.iter().map(|wait| wait.form(form)).collect::<Vec<_>>().join(", ");
            load_text("rules.yaml", &format!("version: 1\nrules: [{rules}]\nwaits: [{waits}]")).unwrap()
        };
        Self { forms: std::array::from_fn(load), plans: HashMap::new() }
    }

    fn rules(&self, chosen: &Choice) -> Rules {
        chosen.iter().map(|(rule, form)| self.forms[*form][*rule].clone()).collect()
    }

    fn plan(&mut self, chosen: &Choice, by_namespace: bool, without: Option<Without>) -> Arc<Plan> {
        let rules = self.rules(chosen);
        let no_catch_up = without == Some(Without::CatchUp);
        let make = || Arc::new(Plan::new(&rules, PlanOptions { no_catch_up, ..options(by_namespace) }));
        if without == Some(Without::UnseenDeletes) {
            let mut plan = Plan::new(&rules, options(by_namespace));
            for planned in plan.rules.iter_mut() {
                planned.may_lose_targets = false;
            }
            return Arc::new(plan);
        }
        self.plans.entry((chosen.clone(), by_namespace, no_catch_up)).or_insert_with(make).clone()
    }
}

fn rules_among(chosen: &Choice) -> Vec<&'static PlainRule> {
    chosen.iter().filter_map(|(number, _)| RULES.get(*number)).collect()
}

fn waits_among(chosen: &Choice) -> Vec<&'static PlainWait> {
    chosen.iter().filter_map(|(number, _)| WAITS.get(number.checked_sub(RULES.len())?)).collect()
}

fn options(by_namespace: bool) -> PlanOptions {
    let namespaces = NAMESPACES.iter().filter(|_| by_namespace).map(|name| (*name).into()).collect();
    PlanOptions { namespaces, ..PlanOptions::default() }
}

pub(super) struct History<'a> {
    rng: Rng,
    subject: Subject,
    weather: Weather,
    without: Option<Without>,
    outside: Outside,
    process: Process,
    /// What may be chosen, and what is.
    numbers: Range<usize>,
    chosen: Choice,
    by_namespace: bool,
    pending_cap: usize,
    route: Route,
    catalog: &'a mut Catalog,
    counts: &'a mut Counts,
}

impl<'a> History<'a> {
    pub fn new(
        seed: u64,
        subject: Subject,
        weather: Weather,
        without: Option<Without>,
        catalog: &'a mut Catalog,
        counts: &'a mut Counts,
    ) -> Self {
        let mut rng = Rng::with_seed(seed);
        let calm = weather == Weather::Calm;
        let numbers = match subject {
            Subject::Rules => 0..RULES.iter().filter(|rule| weather == Weather::Harsh || !rule.may_fail).count(),
            _ => RULES.len()..RULES.len() + COMMON_WAITS,
        };
        let mut chosen: Choice = rng.choose_multiple(numbers.clone(), 2).into_iter().map(|rule| (rule, 0)).collect();
        if let Subject::Wait(name) = subject
            && waits_among(&chosen).iter().all(|wait| wait.name != name)
        {
            chosen[0].0 = RULES.len() + WAITS.iter().position(|wait| wait.name == name).unwrap();
        }
        let by_namespace = rng.u8(..3) == 0;
        let pending_cap = if !calm && rng.u8(..3) == 0 { 0 } else { PENDING_CAP };

        let mut outside = Outside::default();
        outside.model.rules = rules_among(&chosen);
        outside.reconciler.set_waits(&waits_among(&chosen));
        outside.model.exact = calm;
        outside.model.may_collapse = pending_cap == 0;
        outside.server.streams = rng.bool();
        outside.server.is_busy = !calm && rng.u8(..6) == 0;
        let route = match (weather, subject) {
            (Weather::Harsh, Subject::Rules | Subject::Waits) if rng.u8(..8) == 0 => Route::BusySink,
            (Weather::Harsh, Subject::Waits) if rng.u8(..3) == 0 => Route::Embedded,
            _ => Route::Queue,
        };
        // The jitter of a retry comes from here.
        fastrand::seed(seed);
        let process =
            Process::start(&catalog.plan(&chosen, by_namespace, without), pending_cap, route, without, &mut outside);
        Self {
            rng,
            subject,
            weather,
            without,
            outside,
            process,
            numbers,
            chosen,
            by_namespace,
            pending_cap,
            route,
            catalog,
            counts,
        }
    }

    pub fn play(mut self, verbose: bool) -> Vec<Fault> {
        self.outside.is_verbose = verbose;
        self.say(format_args!(
            "{:?}",
            self.catalog.rules(&self.chosen).iter().map(|rule| &rule.name).collect::<Vec<_>>()
        ));
        if self.outside.server.is_busy {
            self.count("busy server");
        }
        if self.numbers.start > 0 {
            // A wait seldom holds among few objects, or at the first hour.
            for _ in 0..20 {
                self.write();
            }
            self.outside.reconciler.hour = self.rng.u32(..3);
        }
        for _ in 0..self.rng.usize(4..20) {
            self.write();
        }
        if self.weather == Weather::Harsh && self.by_namespace && !self.is_about_a_clause() && self.rng.bool() {
            self.round_with_a_forbidden_namespace();
        }
        for _ in 0..2 {
            if self.weather == Weather::Calm {
                self.calm_round();
            } else {
                self.faulty_round();
            }
            self.settle();
        }
        self.counts.histories += 1;
        self.counts.debts_paid += self.outside.model.paid + self.outside.reconciler.woken;
        self.outside.model.faults
    }

    fn say(&self, step: std::fmt::Arguments<'_>) {
        self.outside.say(step);
    }

    fn count(&mut self, fault: &'static str) {
        self.say(format_args!("{fault}"));
        *self.counts.faults.entry(fault).or_default() += 1;
    }

    fn write(&mut self) {
        let write = self.outside.server.write_something(&mut self.rng);
        self.say(format_args!("{} {:?} {:?}", write.version, write.id, write.after.map(|after| after.state)));
        self.outside.model.written(write, &self.outside.server);
        self.counts.writes += 1;
    }

    fn drive<T: Default>(&mut self, stream: StreamId, step: impl FnOnce(&mut Connection) -> T) -> T {
        self.process.drive(stream, &mut self.outside, |connection, _| step(connection))
    }

    fn advance(&mut self, stream: StreamId) -> bool {
        self.process.drive(stream, &mut self.outside, Connection::advance)
    }

    /// Every write reaches the consumer before the next is made.
    fn calm_round(&mut self) {
        self.settle();
        for _ in 0..self.rng.usize(1..8) {
            self.write();
            self.deliver_all();
        }
    }

    /// The other namespace is owed all that it always is, and this one is owed it once it can be read again.
    fn round_with_a_forbidden_namespace(&mut self) {
        self.count("forbidden namespace");
        self.outside.server.forbidden = Some(Kind::ALL[self.rng.usize(..3)]);
        self.faulty_round();
        self.deliver_all();
        self.outside.server.forbidden = None;
    }

    fn faulty_round(&mut self) {
        let streams = self.process.streams();
        let held_back = streams.get(self.rng.usize(..2 * streams.len())).copied();
        let consumer_is_stuck = self.rng.bool();
        // Every watch starts behind, so that one can overtake another.
        for _ in 0..self.rng.usize(..12) {
            self.write();
        }
        for _ in 0..self.rng.usize(8..40) {
            let stream = self.rng.choice(self.process.streams()).unwrap();
            let choice = self.rng.u8(..if self.numbers.start == 0 { 69 } else { 96 });
            match choice {
                0..20 => self.write(),
                20..44 if Some(stream) != held_back => {
                    (0..self.rng.usize(1..10)).all(|_| self.advance(stream));
                }
                44..48 => self.drive(stream, Connection::bookmark),
                48..51 if self.drive(stream, Connection::time_out) => self.count("reconnect"),
                51..56 if self.drive(stream, |connection| connection.is_open()) => self.break_call(stream),
                56..60 => {
                    self.process.work(self.rng.usize(1..4), &mut self.outside);
                    self.resync();
                }
                60..64 if !consumer_is_stuck => self.process.consume(self.rng.usize(1..6), &mut self.outside),
                // Each of these ends in a catch-up, which would hide what one clause is for.
                64..69 if self.is_about_a_clause() => {}
                64 => self.restart(),
                65..67 if self.process.can_reload() => self.reload(),
                67 => self.restore(),
                68 => self.revoke(),
                69..71 => self.outside.reconciler.hour += 1,
                71..74 => self.process.tick(&mut self.outside),
                74..82 => self.process.consume(usize::MAX, &mut self.outside),
                82.. => self.outside.reconciler.run_a_little(&self.outside.server, &mut self.rng),
                _ => {}
            }
        }
    }

    fn is_about_a_clause(&self) -> bool {
        matches!(self.subject, Subject::Wait(_))
    }

    fn break_call(&mut self, stream: StreamId) {
        let is_listing = self.drive(stream, |connection| connection.is_listing());
        let (fault, error) = match (is_listing, self.rng.u8(..4)) {
            (true, 0 | 1) => ("broken list", ApiError::Broken(String::new())),
            (true, _) => ("broken list", refusal(410)),
            (false, 0) => ("broken watch", ApiError::Broken(String::new())),
            (false, _) => ("expired history", refusal(410)),
        };
        self.count(fault);
        self.drive(stream, |connection| connection.fail(error));
    }

    fn restart(&mut self) {
        self.count("restart");
        self.outside.model.crashed();
        let plan = self.catalog.plan(&self.chosen, self.by_namespace, self.without);
        self.process = Process::start(&plan, self.pending_cap, self.route, self.without, &mut self.outside);
    }

    /// Changes the form of a rule, or puts another rule in its place.
    fn reload(&mut self) {
        self.count("reload");
        let at = self.rng.usize(..2);
        let other = self.rng.usize(self.numbers.clone());
        let form = self.rng.usize(..FORMS);
        let is_replaced = self.rng.u8(..3) == 0 && self.chosen.iter().all(|(rule, _)| *rule != other);
        self.chosen[at] = (if is_replaced { other } else { self.chosen[at].0 }, form);
        self.say(format_args!("{:?}", self.chosen));
        self.outside.model.reloaded(rules_among(&self.chosen));
        self.outside.reconciler.set_waits(&waits_among(&self.chosen));
        self.process.reload(&self.catalog.rules(&self.chosen), options(self.by_namespace), &mut self.outside);
    }

    /// A watcher either finds the server away, or finds its connection silent and asks again before anyone writes.
    fn restore(&mut self) {
        let is_noticed = self.rng.bool();
        self.count(if is_noticed { "restore in an outage" } else { "restore in a silence" });
        for stream in self.process.streams() {
            for _ in 0..MOST_STEPS {
                if self.drive(stream, |connection| connection.is_open()) || !self.advance(stream) {
                    break;
                }
            }
        }
        let changed = self.outside.server.restore(self.rng.usize(1..12));
        self.say(format_args!("back to {}", self.outside.server.version()));
        self.outside.model.restored(&changed, &self.outside.server);
        self.outside.reconciler.restart(&self.outside.server);
        for stream in self.process.streams() {
            let is_listing = self.drive(stream, |connection| connection.is_listing());
            if is_noticed && self.without == Some(Without::RelistAfterOutage) && !is_listing {
                self.drive(stream, |connection| connection.fail(refusal(429)));
            } else if is_noticed {
                self.drive(stream, |connection| connection.fail(ApiError::Broken(String::new())));
                self.drive(stream, |connection| connection.is_refused = true);
            } else {
                self.drive(stream, |connection| connection.fail(ApiError::TimedOut(Duration::ZERO)));
                (0..MOST_STEPS).all(|_| self.advance(stream) && !self.drive(stream, |connection| connection.is_open()));
            }
        }
        // Enough writes take the server past the versions that the watchers had reached.
        for _ in 0..if is_noticed { self.rng.usize(..16) } else { 0 } {
            self.write();
        }
    }

    fn revoke(&mut self) {
        self.count("revoked credential");
        self.outside.server.revoked += 1;
    }

    fn resync(&mut self) {
        for _ in 0..self.process.resync(&self.outside) {
            self.count("resync");
        }
    }

    /// Lets the streams run dry, in any order, and the consumers take everything.
    fn deliver_all(&mut self) {
        self.run_dry();
        while self.outside.reconciler.catch_up(&mut self.outside.server, &mut self.rng) {
            self.run_dry();
        }
        self.process.consume(usize::MAX, &mut self.outside);
        self.outside.model.expect_all_paid(&self.outside.server);
        self.outside.model.faults.extend(self.outside.reconciler.sleepers(&self.outside.server));
    }

    fn run_dry(&mut self) {
        self.process.tick(&mut self.outside);
        for _ in 0..10 {
            let mut streams = self.process.streams();
            let mut has_moved = false;
            self.rng.shuffle(&mut streams);
            for stream in streams {
                has_moved |= (0..MOST_STEPS).take_while(|_| self.advance(stream)).count() > 0;
                has_moved |= self.process.work(usize::MAX, &mut self.outside);
            }
            if !has_moved {
                break;
            }
        }
        if matches!(self.subject, Subject::Rules) {
            self.outside.seconds += LEAST_PAUSE.as_secs();
            self.process.tick(&mut self.outside);
        }
        self.resync();
        self.process.consume(usize::MAX, &mut self.outside);
    }

    /// Also lets every watch prove itself current, after which the engine may hold nothing but its objects.
    fn settle(&mut self) {
        self.say(format_args!("settle"));
        self.deliver_all();
        // Twice, since a firing that is closed by one watch may have held back what another would have let go.
        for _ in 0..2 {
            for stream in self.process.streams() {
                self.drive(stream, Connection::time_out);
            }
            self.deliver_all();
            for stream in self.process.streams() {
                self.drive(stream, Connection::bookmark);
            }
            self.process.work(usize::MAX, &mut self.outside);
        }
        self.outside.model.close_all(&self.outside.server);
        self.outside
            .model
            .faults
            .extend(self.process.leftovers(&self.outside).map(|what| Fault::Spare(what.to_owned())));
    }
}
