//! Needs that read their waiter: neither an index nor a scan changes an answer, and both keep the cost linear.

use std::collections::BTreeSet;

use serde_json::{Value as Json, json};

use super::{evaluate::EVALUATIONS, scan::ALWAYS_SCANS};
use crate::{
    engine::{offline::OfflineEngine, plan::PlanOptions, status::NeedState},
    language::rules::load::load_text,
    model::{change::WatchEventType, id::RuleId, kind::ObjectKey},
};

/// Each has the waiter `W`, and finds objects of the kind `H` by an index of what it compares.
const INDEXED: [&str; 16] = [
    "of: [HOSTS], any: object.a == waiter.a",
    "of: [HOSTS], none: waiter.a == object.a",
    "of: [HOSTS], any: 'object.b > 0 && (waiter.a == object.a && object.b != waiter.b)'",
    "of: [HOSTS], any: object.b == waiter.b && object.a == waiter.a",
    "of: [HOSTS], any: object.a + object.a == waiter.a + waiter.a",
    "of: [HOSTS], any: object.?a == waiter.?a",
    "of: [HOSTS], all: object.a != waiter.a",
    "of: [HOSTS], all: '!(object.a == waiter.a) || object.b > 0'",
    "of: [HOSTS], all: 'object.a == waiter.a ? object.b > 0 : true'",
    "of: [HOSTS], any: waiter.a in object.list",
    "of: [HOSTS], any: object.a in waiter.list && object.b == waiter.b",
    "of: [HOSTS, {where: object.a == waiter.a}], reads: object.b",
    "of: [HOSTS, {where: object.b > 0}], any: object.a == waiter.a",
    "of: [HOSTS, {use: claimed}, {ref: {kind: R.x.io, from: object.to}}], all: object.b > 0",
    "of: [RACK, {referencedBy: {kind: H.x.io, from: object.to}}], any: object.a == waiter.a",
    "of: [{selectedBy: {kind: H.x.io, selector: selector}}], none: object.a == waiter.a",
];

/// Every waiter must be tried against every object.
const NOT_INDEXED: [&str; 11] = [
    "of: [HOSTS], any: object.b > waiter.b",
    "of: [HOSTS], any: object.a != waiter.a",
    "of: [HOSTS], all: object.a == waiter.a",
    "of: [HOSTS], any: object.a == waiter.a || object.b > 0",
    "of: [HOSTS], reads: object.a == waiter.a",
    "of: [HOSTS, {where: object.b > waiter.b}], any: object.a == waiter.a",
    "of: [HOSTS, RACK], any: object.a == waiter.a",
    "of: [HOSTS, {where: object.a != waiter.a}, RACK], all: object.b > 0",
    "of: [HOSTS, RACK, {referencedBy: {kind: H.x.io, from: object.to}}], none: object.b > waiter.b",
    "of: [RACK, {ref: {kind: H.x.io, from: object.hosts}}], all: object.a != waiter.a",
    "of: [HOSTS], any: 'object.a != waiter.a && passed(timestamp(object.at))'",
];

fn engine(need: &str) -> OfflineEngine {
    let need =
        need.replace("HOSTS", "{lookup: {kind: H.x.io}}").replace("RACK", "{ref: {kind: R.x.io, from: object.to}}");
    let rules = format!(
        "{{version: 1, mappers: {{claimed: [{{where: object.a == waiter.a}}]}},
          waits: [{{name: w, waiter: W.x.io, needs: [{{name: n, says: has(object.says), {need}}}]}}]}}"
    );
    OfflineEngine::new(&load_text("rules", &rules).unwrap(), PlanOptions::default())
}

fn object(kind: &str, name: usize, mut fields: Json) -> Json {
    // A rack has no namespace, although what refers to it has one.
    let metadata = json!({"namespace": (kind != "R").then_some("n"), "name": name.to_string()});
    json_patch::merge(&mut fields, &json!({"apiVersion": "x.io/v1", "kind": kind, "metadata": metadata}));
    fields
}

fn tell(engine: &mut OfflineEngine, event: WatchEventType, object: &Json) {
    if let Some((route, meta, object)) = engine.routes.clone().decode(object).unwrap() {
        engine.apply(route, &meta, event, &object);
    }
}

fn random_object(random: &mut fastrand::Rng, version: usize) -> Json {
    // Values that are equal although they differ, and values that make an expression fail.
    let big = 1_i64 << 53;
    let odd = json!([null, "", 0, false, [], {}, 1, 1.0, "1", big + 1, 9_007_199_254_740_992.0, [1], [1.0], {"x": 1}]);
    let mut pick = |usual: Json| {
        let among = if random.u8(..4) == 0 { odd.as_array() } else { usual.as_array() };
        random.choice(among.unwrap()).unwrap().clone()
    };
    let fields = json!({
        "a": pick(json!(["x", "y", null, 1])),
        "b": pick(json!([0, 1, 2])),
        "list": pick(json!([["x"], ["x", "y", "x"], [null, 1], {"": 1}])),
        "to": pick(json!(["0", "1"])),
        "hosts": pick(json!([["0", "1"], ["1", "2", "1"]])),
        "selector": pick(json!([{}])),
        "says": pick(json!([null, true])),
        "at": format!("1970-01-01T00:00:{:02}Z", random.u8(..60)),
        "metadata": {"resourceVersion": version.to_string()},
    });
    object(["W", "H", "H", "R"][random.usize(..4)], random.usize(..3), fields)
}

/// Checks the graph against each waiter judged afresh on every object. Gives the waiters whose wait holds.
fn check(engine: &mut OfflineEngine, at: &str) -> BTreeSet<ObjectKey> {
    let core = &mut engine.core;
    let mut holding = BTreeSet::new();
    let mut missed = BTreeSet::new();
    let waiters = core.all_waiters();
    for (waiter, _) in &waiters {
        let full = core.wait_status(RuleId(0), waiter, &|_, _| true).unwrap();
        let brief = core.brief_wait_status(RuleId(0), waiter).unwrap();
        assert_eq!(
            (brief.needs[0].state, &brief.needs[0].failures),
            (full.needs[0].state, &full.needs[0].failures),
            "{at}"
        );
        if full.needs[0].state != NeedState::Unmet {
            holding.insert(waiter.clone());
        }
        if full.is_missed() {
            missed.insert(waiter.clone());
        }
    }
    assert_eq!(core.blocked(RuleId(0))[0].waiters, waiters.len() - holding.len(), "{at}");
    assert_eq!(core.missed_waiters(), missed, "{at}");
    holding
}

/// The requests after each event of one history.
fn play(need: &str, seed: u64, always_scans: bool, has_gaps: bool) -> Vec<BTreeSet<ObjectKey>> {
    ALWAYS_SCANS.set(always_scans);
    let mut engine = engine(need);
    let mut random = fastrand::Rng::with_seed(seed);
    tell(&mut engine, WatchEventType::Added, &object("R", 9, json!({})));
    let mut stored = BTreeSet::new();
    let mut held = BTreeSet::new();
    let mut all = Vec::new();
    for step in 0..60 {
        let mut object = random_object(&mut random, step);
        // A new UID means that a deletion was not seen.
        object["metadata"]["uid"] = if has_gaps && random.u8(..6) == 0 { "new" } else { "old" }.into();
        let name = format!("{}{}", object["kind"], object["metadata"]["name"]);
        let event = if random.u8(..4) == 0 {
            stored.remove(&name);
            WatchEventType::Deleted
        } else if stored.insert(name) {
            WatchEventType::Added
        } else {
            WatchEventType::Modified
        };
        engine.advance(jiff::Timestamp::from_second(step.try_into().unwrap()).unwrap());
        tell(&mut engine, event, &object);
        let at = format!("{need}, seed {seed}, step {step}, scans {always_scans}");
        let holding = check(&mut engine, &at);
        let requested: BTreeSet<_> = engine.out.requests.drain(..).map(|request| request.target).collect();
        assert!(holding.difference(&held).all(|waiter| requested.contains(waiter)), "{at}");
        held = holding;
        all.push(requested);
    }
    all
}

#[test]
fn neither_an_index_nor_a_scan_changes_an_answer() {
    let histories = std::env::var("KUBEWAKE_HISTORIES").map_or(6, |count| count.parse().unwrap());
    for need in INDEXED.into_iter().chain(NOT_INDEXED) {
        for seed in 0..histories {
            let has_gaps = seed % 2 == 1;
            let [with_nodes, with_scans] = [false, true].map(|always_scans| play(need, seed, always_scans, has_gaps));
            for (step, (by_nodes, by_scans)) in with_nodes.iter().zip(&with_scans).enumerate() {
                // After a gap, a scan cannot tell which of its waiters read the object.
                let is_same = if has_gaps { by_nodes.is_subset(by_scans) } else { by_nodes == by_scans };
                assert!(is_same, "{need}, seed {seed}, step {step}: {by_nodes:?} and {by_scans:?}");
            }
        }
    }
}

/// The size of the graph and the evaluations, as `size` waiters and as many objects are created in either order.
fn cost(need: &str, size: usize, waiters_first: bool) -> (usize, usize) {
    let mut engine = engine(need);
    let hosts: Vec<_> = (0..size).map(|number| number.to_string()).collect();
    tell(&mut engine, WatchEventType::Added, &object("R", 0, json!({"hosts": hosts})));
    EVALUATIONS.set(0);
    for kind in if waiters_first { ["W", "H"] } else { ["H", "W"] } {
        for number in 0..size {
            let a = format!("a{number}");
            let fields = json!({"a": a, "b": number, "list": [a], "to": "0", "selector": {}});
            tell(&mut engine, WatchEventType::Added, &object(kind, number, fields));
        }
    }
    (engine.core.node_count(), EVALUATIONS.get())
}

#[test]
fn an_equality_with_the_waiter_takes_linear_time_and_memory() {
    for need in INDEXED {
        for waiters_first in [false, true] {
            let [small, large] = [15, 60].map(|size| cost(need, size, waiters_first));
            assert!(large.0 <= 5 * small.0 && large.1 <= 5 * small.1, "{need}: {small:?}, then {large:?}");
        }
    }
}

#[test]
fn trying_every_waiter_against_every_object_takes_linear_memory() {
    for need in NOT_INDEXED {
        let [small, large] = [10, 40].map(|size| cost(need, size, false).0.max(cost(need, size, true).0));
        assert!(large <= 6 * small, "{need}: {small}, then {large}");
    }
}

#[test]
fn a_change_below_a_scan_is_evaluated_for_each_waiter_and_not_for_each_pair() {
    let mut engine = engine("of: [HOSTS, RACK], any: object.b > waiter.b");
    for kind in ["R", "H", "W"] {
        for number in 0..60 {
            tell(
                &mut engine,
                WatchEventType::Added,
                &object(kind, number, json!({"b": number, "to": number.to_string()})),
            );
        }
    }
    engine.out.requests.clear();
    EVALUATIONS.set(0);
    tell(&mut engine, WatchEventType::Modified, &object("R", 58, json!({"b": 60})));
    let requested: BTreeSet<_> = engine.out.requests.iter().map(|request| request.target.name.as_str()).collect();
    assert_eq!(requested, ["58", "59"].into());
    assert!(EVALUATIONS.get() < 10 * 60, "{}", EVALUATIONS.get());
}

#[test]
fn finding_the_waiters_that_missed_a_wake_up_judges_no_other() {
    let mut engine = engine(INDEXED[0]);
    for number in 0..100 {
        tell(&mut engine, WatchEventType::Added, &object("H", number, json!({"a": number, "says": true})));
        let says = (number >= 99).then_some(true);
        tell(&mut engine, WatchEventType::Added, &object("W", number, json!({"a": number, "says": says})));
        tell(&mut engine, WatchEventType::Added, &object("W", 100 + number, json!({"a": "none", "says": true})));
    }
    EVALUATIONS.set(0);
    assert_eq!(engine.core.missed_waiters().iter().map(|waiter| &waiter.name).collect::<Vec<_>>(), ["99"]);
    assert_eq!(EVALUATIONS.get(), 3);
}
