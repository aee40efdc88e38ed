//! Seeded histories of writes and faults, run through the real engine and judged by a model written apart from it.
//!
//! `KUBEWAKE_HISTORIES` sets how many there are. One that fails is named by its seed, and `KUBEWAKE_HISTORY` runs
//! that one alone and prints its steps.

mod model;
mod process;
mod rules;
mod server;

use std::{ops::Range, sync::Arc};

use fastrand::Rng;

use self::{
    model::Fault,
    process::{Outside, Process, Without},
    rules::RULES,
};
use super::PENDING_CAP;
use crate::{
    plan::{Plan, PlanOptions},
    rules::{Rules, load::load_text},
};

/// What the histories held, so that a run in which nothing happened cannot pass.
#[derive(Debug, Default)]
struct Counts {
    histories: usize,
    writes: usize,
    debts_paid: usize,
    reconnects: usize,
    expiries: usize,
    broken_lists: usize,
    restarts: usize,
    resyncs: usize,
}

struct History<'t> {
    rng: Rng,
    outside: Outside,
    process: Process,
    restart: Box<dyn Fn() -> Process>,
    counts: &'t mut Counts,
    verbose: bool,
}

impl History<'_> {
    fn say(&self, step: std::fmt::Arguments<'_>) {
        if self.verbose {
            println!("{step}");
        }
    }

    fn write(&mut self) {
        let write = self.outside.server.write_something(&mut self.rng);
        self.say(format_args!("{write:?}"));
        self.outside.model.written(write, &self.outside.server);
        self.counts.writes += 1;
    }

    /// Every write reaches the consumer before the next is made.
    fn calm_round(&mut self) {
        self.settle();
        for _ in 0..self.rng.usize(1..8) {
            self.write();
            self.deliver_all();
        }
    }

    fn faulty_round(&mut self) {
        let streams = self.process.streams();
        let held_back = self.rng.usize(..2 * streams);
        let consumer_is_stuck = self.rng.bool();
        for _ in 0..self.rng.usize(8..40) {
            let (stream, choice) = (self.rng.usize(..streams), self.rng.u8(..64));
            let Self { process, outside, counts, rng, .. } = self;
            let step = match choice {
                0..20 => {
                    self.write();
                    continue;
                }
                20..44 if stream != held_back => {
                    (0..rng.usize(1..6)).all(|_| process.advance(stream, outside));
                    "advance"
                }
                44..48 => {
                    process.bookmark(stream);
                    "bookmark"
                }
                48..51 => {
                    process.reconnect(stream, &outside.server);
                    counts.reconnects += 1;
                    "reconnect"
                }
                51..55 => {
                    *if process.expire(stream) { &mut counts.broken_lists } else { &mut counts.expiries } += 1;
                    "expire"
                }
                55..59 => {
                    process.work(rng.usize(1..4), &mut outside.model);
                    counts.resyncs += process.resync(&outside.server);
                    "work and resync"
                }
                59..63 if !consumer_is_stuck => {
                    process.consume(rng.usize(1..6), &mut outside.model);
                    "consume"
                }
                63 => {
                    *process = (self.restart)();
                    outside.model.crashed();
                    counts.restarts += 1;
                    "restart"
                }
                _ => continue,
            };
            self.say(format_args!("{step} (stream {stream})"));
        }
    }

    /// Lets the streams run dry, in any order, and the consumer take everything.
    fn deliver_all(&mut self) {
        let mut streams: Vec<_> = (0..self.process.streams()).collect();
        self.rng.shuffle(&mut streams);
        for stream in streams {
            while self.process.advance(stream, &mut self.outside) {}
            self.process.work(usize::MAX, &mut self.outside.model);
        }
        self.counts.resyncs += self.process.resync(&self.outside.server);
        self.process.consume(usize::MAX, &mut self.outside.model);
        self.outside.model.expect_all_paid();
    }

    /// Also lets every watch prove itself current, after which the engine may hold no firing.
    fn settle(&mut self) {
        self.say(format_args!("settle"));
        self.deliver_all();
        for stream in 0..self.process.streams() {
            self.process.reconnect(stream, &self.outside.server);
            self.process.bookmark(stream);
        }
        self.outside.model.close_all();
        if self.process.pending() > 0 {
            self.outside.model.faults.push(Fault::Spare("a firing never closes".to_owned()));
        }
    }
}

/// The faults of each history that had any, by its seed.
fn simulate(seeds: Range<u64>, calm: bool, without: Option<Without>) -> (Vec<(u64, Vec<Fault>)>, Counts) {
    let rules: Vec<_> = RULES.iter().map(|rule| format!("{{name: {}, {}}}", rule.name, rule.yaml)).collect();
    let loaded: Rules = load_text("rules.yaml", &format!("version: 1\nrules: [{}]", rules.join(", "))).unwrap();
    let plan = |chosen: &[usize], by_namespace: bool| {
        let namespaces = server::NAMESPACES.iter().filter(|_| by_namespace).map(|name| (*name).into()).collect();
        let rules: Vec<_> = chosen.iter().map(|rule| loaded[*rule].clone()).collect();
        Arc::new(Plan::new(&rules, PlanOptions { namespaces, ..PlanOptions::default() }))
    };
    let (mut plans, mut failed, mut counts) = (std::collections::HashMap::new(), Vec::new(), Counts::default());
    for seed in seeds.clone() {
        let mut rng = Rng::with_seed(seed);
        let chosen = rng.choose_multiple(0..RULES.len(), 2);
        let by_namespace = rng.u8(..3) == 0;
        let plan = plans.entry((chosen.clone(), by_namespace)).or_insert_with(|| plan(&chosen, by_namespace)).clone();
        let pending_cap = if !calm && rng.u8(..3) == 0 { 0 } else { PENDING_CAP };

        let mut outside = Outside::default();
        outside.model.rules = chosen.iter().map(|rule| &RULES[*rule]).collect();
        (outside.model.exact, outside.model.may_collapse) = (calm, pending_cap == 0);
        let restart = Box::new(move || Process::start(&plan, pending_cap, without));
        let verbose = seeds.end - seeds.start == 1;
        let mut history = History { rng, outside, process: restart(), restart, counts: &mut counts, verbose };
        (0..history.rng.usize(4..20)).for_each(|_| history.write());
        for _ in 0..2 {
            if calm {
                history.calm_round()
            } else {
                history.faulty_round()
            }
            history.settle();
        }
        let model = history.outside.model;
        (counts.histories, counts.debts_paid) = (counts.histories + 1, counts.debts_paid + model.paid);
        failed.extend((!model.faults.is_empty()).then_some((seed, model.faults)));
    }
    (failed, counts)
}

const QUICK_SET: u64 = 1_000;

fn assert_faultless(calm: bool) -> Counts {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..number("KUBEWAKE_HISTORIES").unwrap_or(QUICK_SET);
    let (failed, counts) = simulate(number("KUBEWAKE_HISTORY").map_or(all, |seed| seed..seed + 1), calm, None);
    println!("{counts:?}");
    for (seed, faults) in failed.iter().take(5) {
        faults.iter().for_each(|(Fault::Missing(text) | Fault::Spare(text))| println!("history {seed}: {text}"));
    }
    assert!(failed.is_empty(), "{} of {} histories failed", failed.len(), counts.histories);
    counts
}

#[test]
fn under_faults_no_request_is_missing() {
    let Counts { histories, debts_paid, reconnects, expiries, broken_lists, restarts, resyncs, .. } =
        assert_faultless(false);
    let rarest = [reconnects, expiries, broken_lists, restarts, resyncs].into_iter().min().unwrap();
    assert!(histories == 1 || (rarest >= histories / 30 && debts_paid >= histories * 3), "too little happened");
}

#[test]
fn without_faults_no_request_is_missing_or_spare() {
    let Counts { histories, debts_paid, .. } = assert_faultless(true);
    assert!(histories == 1 || debts_paid >= histories * 2, "too little happened");
}

#[track_caller]
fn assert_requests_are_lost(without: Without) {
    let (failed, counts) = simulate(0..QUICK_SET / 2, false, Some(without));
    let lost = failed.iter().filter(|(_, faults)| faults.iter().any(|fault| matches!(fault, Fault::Missing(_))));
    let lost = lost.count();
    println!("without {without:?}, {lost} of {} histories lose a request", counts.histories);
    assert!(lost > 0);
}

#[test]
fn requests_are_lost_if_mapping_does_not_wait_for_lists() {
    assert_requests_are_lost(Without::Start);
}

#[test]
fn requests_are_lost_if_a_relist_finds_no_deletions() {
    assert_requests_are_lost(Without::Relist);
}

#[test]
fn requests_are_lost_if_gaps_pass_for_plain_events() {
    assert_requests_are_lost(Without::Gaps);
}

#[test]
fn requests_are_lost_if_firings_close_at_once() {
    assert_requests_are_lost(Without::LateMatches);
}

#[test]
fn requests_are_lost_if_a_collapse_gets_no_resync() {
    assert_requests_are_lost(Without::Resyncs);
}
