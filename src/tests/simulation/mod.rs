//! Seeded histories of writes and faults, run through the real engine and judged by a model written apart from it.
//!
//! `KUBEWAKE_HISTORIES` sets how many there are. One that fails is named by its seed, and `KUBEWAKE_HISTORY` runs
//! that one alone and prints its steps.

mod connection;
mod delivery;
mod history;
mod model;
mod process;
mod reconciler;
mod rules;
mod server;
mod track;
mod waits;

use std::ops::Range;

use self::{
    history::{Catalog, Counts, History, Subject, Weather},
    model::{Fault, Model},
    reconciler::Reconciler,
    server::Server,
};
use crate::engine::wait::clause::{Clause, SWITCHED_OFF};

/// What is outside the process, and outlives it.
#[derive(Default)]
struct Outside {
    server: Server,
    model: Model,
    reconciler: Reconciler,
    /// The time past the reconciler's hour.
    seconds: i64,
    is_verbose: bool,
}

impl Outside {
    fn say(&self, step: std::fmt::Arguments<'_>) {
        if self.is_verbose {
            println!("{step}");
        }
    }
}

/// A guarantee that is switched off, by withholding from the engine what it needs for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Without {
    /// A kind passes for empty until it has been listed.
    Start,
    /// A list does not say what it lacks.
    Relist,
    /// A list's items pass for watched events, as they do in an informer.
    Gaps,
    /// Every kind passes for current.
    LateMatches,
    /// A store holds present states only.
    FormerStates,
    /// Nobody lists the targets of firings that collapsed.
    Resyncs,
    /// A rule that is replaced stops before its watch is current.
    HandOver,
    /// The server never seems to be behind the watcher.
    Probe,
    /// A server that was away seems to have been merely busy.
    RelistAfterOutage,
    /// A list starts again after a 429.
    PageRetries,
    /// A credential that was refused is used again.
    Renewal,
    /// A start requests nothing.
    CatchUp,
    /// A consumer waits for the cause alone.
    Versions,
    /// A start requests only the targets that the sources lead to.
    UnseenDeletes,
    /// A step that fails wakes nobody.
    FailedSteps,
    /// A kind that is forbidden in one namespace passes for forbidden in all.
    Namespaces,
    /// A sink's live requests go before its catch-up and its retries.
    Fairness,
    /// An embedded engine stops waiting for a store that is late.
    LateStores,
    Clause(Clause),
}

/// The faults of each history that had any, by its seed.
fn simulate(seeds: Range<u64>, subject: Subject, weather: Weather) -> (Vec<(u64, Vec<Fault>)>, Counts) {
    let mut catalog = Catalog::new();
    let mut failed = Vec::new();
    let mut counts = Counts::default();
    let verbose = seeds.end - seeds.start == 1;
    for seed in seeds {
        let faults = History::new(seed, subject, weather, None, &mut catalog, &mut counts).play(verbose);
        if !faults.is_empty() {
            failed.push((seed, faults));
        }
    }
    (failed, counts)
}

const QUICK_SET: u64 = 1_000;

fn assert_faultless(subject: Subject, weather: Weather) -> Counts {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..number("KUBEWAKE_HISTORIES").unwrap_or(QUICK_SET);
    let (failed, counts) = simulate(number("KUBEWAKE_HISTORY").map_or(all, |seed| seed..seed + 1), subject, weather);
    println!("{counts:?}");
    for (seed, faults) in failed.iter().take(20) {
        for Fault::Missing(text) | Fault::Spare(text) in faults {
            println!("history {seed}: {text}");
        }
    }
    assert!(failed.is_empty(), "{} of {} histories failed", failed.len(), counts.histories);
    counts
}

#[test]
fn under_faults_no_request_is_missing() {
    let Counts { histories, debts_paid, faults, .. } = assert_faultless(Subject::Rules, Weather::Harsh);
    assert!(histories == 1 || faults.len() == history::SORTS_OF_FAULT, "{faults:?}");
    let rarest = faults.into_values().min().unwrap_or_default();
    assert!(histories == 1 || (rarest >= histories / 30 && debts_paid >= histories * 3), "too little happened");
}

/// In the first three, a watch skips a change after a restore. In the last, a request from a slow watch replaces a later one.
#[test]
fn rare_histories_that_once_lost_a_request_lose_none() {
    for (subject, seed) in
        [(Subject::Rules, 44_055), (Subject::Rules, 77_526), (Subject::Waits, 5_654), (Subject::Waits, 80_542)]
    {
        let (failed, _) = simulate(seed..seed + 1, subject, Weather::Faulty);
        assert!(failed.is_empty(), "{failed:?}");
    }
}

#[test]
fn without_faults_no_request_is_missing_or_spare() {
    let Counts { histories, debts_paid, .. } = assert_faultless(Subject::Rules, Weather::Calm);
    assert!(histories == 1 || debts_paid >= histories * 2, "too little happened");
}

/// Fails unless some history loses a request, and none does so with the guarantee on.
#[track_caller]
fn assert_is_needed(subject: Subject, without: Without) {
    let mut catalog = Catalog::new();
    let mut counts = Counts::default();
    let mut loses = |seed, without| {
        SWITCHED_OFF.set(if let Some(Without::Clause(clause)) = without { Some(clause) } else { None });
        let faults = History::new(seed, subject, Weather::Harsh, without, &mut catalog, &mut counts).play(false);
        faults.iter().any(|fault| matches!(fault, Fault::Missing(_)))
    };
    let seed = (0..5 * QUICK_SET).find(|seed| loses(*seed, Some(without)));
    let seed = seed.unwrap_or_else(|| panic!("without {without:?}, no history loses a request"));
    println!("without {without:?}, history {seed} is the first to lose a request");
    assert!(!loses(seed, None));
}

#[test]
fn requests_are_lost_without_any_one_guarantee() {
    use Without::*;
    for without in [
        Start,
        Relist,
        Gaps,
        LateMatches,
        FormerStates,
        Resyncs,
        HandOver,
        Probe,
        RelistAfterOutage,
        PageRetries,
        Renewal,
        UnseenDeletes,
        FailedSteps,
        Namespaces,
        Fairness,
    ] {
        assert_is_needed(Subject::Rules, without);
    }
}

#[test]
fn under_faults_no_waiter_is_left_asleep() {
    let Counts { histories, debts_paid, faults, .. } = assert_faultless(Subject::Waits, Weather::Harsh);
    // A wait never asks for a resync.
    assert!(histories == 1 || faults.len() == history::SORTS_OF_FAULT - 1, "{faults:?}");
    assert!(histories == 1 || debts_paid >= histories * 2, "too little happened");
}

#[test]
fn without_faults_only_waiters_whose_wait_holds_are_requested() {
    let Counts { histories, debts_paid, .. } = assert_faultless(Subject::Waits, Weather::Calm);
    assert!(histories == 1 || debts_paid >= histories, "too little happened");
}

#[test]
fn requests_are_lost_without_any_one_clause_of_the_waking_rule() {
    for (clause, wait) in [
        (Clause::NewWork, "unpaused"),
        (Clause::AskedName, "unpaused"),
        (Clause::AskedKeys, "siblings-gone"),
        (Clause::Given, "parts-ready"),
        (Clause::TestValue, "reads"),
        (Clause::FieldsOfFailure, "fails"),
        (Clause::FieldsOfWaiter, "reads-the-waiter"),
        (Clause::PassedInstants, "timer"),
        (Clause::Says, "says"),
        (Clause::Gap, "unpaused"),
        (Clause::Relist, "siblings-gone"),
    ] {
        assert_is_needed(Subject::Wait(wait), Without::Clause(clause));
    }
    assert_is_needed(Subject::Waits, Without::CatchUp);
    assert_is_needed(Subject::Waits, Without::LateStores);
    assert_is_needed(Subject::Waits, Without::Namespaces);
    assert_is_needed(Subject::Waits, Without::Versions);
}
