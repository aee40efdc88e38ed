//! The two kinds of update that are not put to the rules.

use serde_json::{Value as Json, json};

use super::{offline::OfflineEngine, plan::PlanOptions};
use crate::{
    language::rules::load::load_text,
    model::{
        change::WatchEventType,
        value::decode::{TypeMeta, decode_json},
    },
};

fn engine(when: &str, options: PlanOptions) -> OfflineEngine {
    let rules = json!({"version": 1, "rules": [{"name": "r", "watch": "Pod", "when": when}]}).to_string();
    OfflineEngine::new(&load_text("rules", &rules).unwrap(), options)
}

/// Says whether the rule fired.
fn tell(engine: &mut OfflineEngine, seen: WatchEventType, mut pod: Json) -> bool {
    let routes = engine.routes.clone();
    let meta = TypeMeta { api_version: "v1".into(), kind: "Pod".into() };
    let route = routes.find(&meta).unwrap();
    pod["metadata"]["name"] = "p".into();
    engine.apply(route, &meta, seen, &decode_json(&pod, &route.projection));
    engine.out.requests.drain(..).count() > 0
}

#[test]
fn an_own_write_fires_nothing_but_an_edit_that_turns_the_annotation_back_does() {
    for when in ["true", "generationChanged()", "changed(object.metadata)", "changedExcept(object.status)"] {
        let mut engine = engine(when, PlanOptions { own_annotation: Some("woken".into()), ..PlanOptions::default() });
        let fired = [(1, "10:00"), (2, "11:00"), (3, "10:00")].map(|(write, time)| {
            let metadata = json!({"generation": write, "managedFields": [write], "annotations": {"woken": time}});
            tell(&mut engine, WatchEventType::Modified, json!({"metadata": metadata}))
        });
        assert_eq!(fired, [true, false, true], "{when}");
    }
}

#[test]
fn a_state_that_is_repeated_is_judged_as_if_it_were_evaluated_each_time() {
    use WatchEventType::{Listed, Modified};
    let repeats = |value: i32| [(Modified, "a", value); 3];
    let history = [repeats(0), repeats(1), repeats(0), [(Listed, "a", 0), (Modified, "a", 0), (Modified, "b", 0)]];
    for (when, wanted) in [
        ("changed(object.n)", "x..x..x..x.x"),
        ("object.n == 1", "...xxx.....x"),
        ("oldObject.n == 1", "x...xxx..x.x"),
        ("event == 'update' && object.n == 0 && !changed(object.n)", "xxx....xxxxx"),
        ("became(1 / object.n > 1)", "xxx...xxxxxx"),
    ] {
        let mut engine = engine(when, PlanOptions::default());
        let fired = history.as_flattened().iter().enumerate().map(|(version, (seen, uid, value))| {
            let pod = json!({"metadata": {"uid": uid, "resourceVersion": version.to_string()}, "n": value});
            if tell(&mut engine, *seen, pod) { 'x' } else { '.' }
        });
        assert_eq!(fired.collect::<String>(), wanted, "{when}");
    }
}

#[test]
fn an_update_that_is_passed_over_still_moves_the_version_on() {
    let mut engine = engine("changed(object.n)", PlanOptions::default());
    let fired = [
        (WatchEventType::Added, "1"),
        (WatchEventType::Modified, "2"),
        (WatchEventType::Modified, "3"),
        (WatchEventType::Listed, "3"),
    ]
    .map(|(seen, version)| tell(&mut engine, seen, json!({"metadata": {"resourceVersion": version}})));
    assert_eq!(fired, [true, false, false, false]);
}

#[test]
fn a_write_of_a_waits_own_annotation_fires_only_a_rule_that_asks_for_that_key() {
    let wait = json!({"name": "w", "waiter": "Pod", "needs": [{"name": "n", "reads": "object.metadata.annotations"}]});
    for (when, wanted) in [("true", false), ("changed(annotation('example.com/poke'))", true)] {
        let rule = json!({"name": "r", "watch": "Pod", "when": when});
        let file = json!({"version": 1, "annotation": "example.com/poke", "waits": [wait], "rules": [rule]});
        let options = PlanOptions { own_annotation: Some("woken".into()), ..PlanOptions::default() };
        let mut engine = OfflineEngine::new(&load_text("rules", &file.to_string()).unwrap(), options);
        let fired = ["10:00", "11:00"].map(|time| {
            let metadata = json!({"annotations": {"example.com/poke": time}});
            tell(&mut engine, WatchEventType::Modified, json!({"metadata": metadata}))
        });
        assert_eq!(fired, [true, wanted], "{when}");
    }
}

#[test]
fn a_step_that_keeps_failing_asks_for_a_resync_at_a_bounded_rate_and_after_its_last_failure() {
    let rule = json!({"name": "r", "watch": "Pod", "map": [{"ref": {"kind": "Node", "from": "string(1 / object.n)"}}]});
    let rules = load_text("rules", &json!({"version": 1, "rules": [rule]}).to_string()).unwrap();
    let mut engine = OfflineEngine::new(&rules, PlanOptions::default());
    let mut started = Vec::new();
    for second in 0..60 {
        engine.advance(jiff::Timestamp::from_second(second).unwrap());
        if second < 25 {
            tell(&mut engine, WatchEventType::Modified, json!({"n": 0}));
        }
        started.extend(engine.out.resyncs.drain(..).map(|_| second));
    }
    assert_eq!(started, [0, 10, 20, 30]);
}
