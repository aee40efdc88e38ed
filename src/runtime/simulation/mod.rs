//! Seeded histories of writes and faults, run through the real engine and judged by a model written apart from it.
//!
//! `KUBEWAKE_HISTORIES` sets how many there are. One that fails is named by its seed, and `KUBEWAKE_HISTORY` runs
//! that one alone and prints its steps.

mod connection;
mod history;
mod model;
mod process;
mod rules;
mod server;

use std::ops::Range;

use self::{
    history::{Catalog, Counts, History},
    model::{Fault, Model},
    server::Server,
};

/// What is outside the process, and outlives it.
#[derive(Default)]
struct Outside {
    server: Server,
    model: Model,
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
}

/// The faults of each history that had any, by its seed.
fn simulate(seeds: Range<u64>, calm: bool) -> (Vec<(u64, Vec<Fault>)>, Counts) {
    let (mut catalog, mut failed, mut counts) = (Catalog::new(), Vec::new(), Counts::default());
    let verbose = seeds.end - seeds.start == 1;
    for seed in seeds {
        let faults = History::new(seed, calm, None, &mut catalog, &mut counts).play(verbose);
        failed.extend((!faults.is_empty()).then_some((seed, faults)));
    }
    (failed, counts)
}

const QUICK_SET: u64 = 1_000;

fn assert_faultless(calm: bool) -> Counts {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..number("KUBEWAKE_HISTORIES").unwrap_or(QUICK_SET);
    let (failed, counts) = simulate(number("KUBEWAKE_HISTORY").map_or(all, |seed| seed..seed + 1), calm);
    println!("{counts:?}");
    for (seed, faults) in failed.iter().take(5) {
        faults.iter().for_each(|(Fault::Missing(text) | Fault::Spare(text))| println!("history {seed}: {text}"));
    }
    assert!(failed.is_empty(), "{} of {} histories failed", failed.len(), counts.histories);
    counts
}

#[test]
fn under_faults_no_request_is_missing() {
    let Counts { histories, debts_paid, faults, .. } = assert_faultless(false);
    assert!(histories == 1 || faults.len() == history::SORTS_OF_FAULT, "{faults:?}");
    let rarest = faults.into_values().min().unwrap_or_default();
    assert!(histories == 1 || (rarest >= histories / 30 && debts_paid >= histories * 3), "too little happened");
}

#[test]
fn without_faults_no_request_is_missing_or_spare() {
    let Counts { histories, debts_paid, .. } = assert_faultless(true);
    assert!(histories == 1 || debts_paid >= histories * 2, "too little happened");
}

/// Fails unless some history loses a request, and none does so with the guarantee on.
#[track_caller]
fn assert_requests_are_lost(without: Without) {
    let (mut catalog, mut counts) = (Catalog::new(), Counts::default());
    let mut loses = |seed, without| {
        let faults = History::new(seed, false, without, &mut catalog, &mut counts).play(false);
        faults.iter().any(|fault| matches!(fault, Fault::Missing(_)))
    };
    let seed = (0..20 * QUICK_SET).find(|seed| loses(*seed, Some(without))).expect("no history loses a request");
    println!("without {without:?}, history {seed} is the first to lose a request");
    assert!(!loses(seed, None));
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

#[test]
fn requests_are_lost_if_mappers_see_present_states_only() {
    assert_requests_are_lost(Without::FormerStates);
}

#[test]
fn requests_are_lost_if_a_replaced_rule_stops_at_once() {
    assert_requests_are_lost(Without::HandOver);
}

#[test]
fn requests_are_lost_if_a_watch_resumes_from_the_future() {
    assert_requests_are_lost(Without::Probe);
}

#[test]
fn requests_are_lost_if_no_list_follows_an_outage() {
    assert_requests_are_lost(Without::RelistAfterOutage);
}

#[test]
fn requests_are_lost_if_a_list_starts_again_after_a_429() {
    assert_requests_are_lost(Without::PageRetries);
}

#[test]
fn requests_are_lost_if_a_credential_is_not_renewed() {
    assert_requests_are_lost(Without::Renewal);
}
