//! The two kinds of update that are not put to the rules.

use serde_json::{Value as Json, json};

use super::replayer::Replayer;
use crate::{
    model::change::WatchEventType,
    plan::PlanOptions,
    rules::load::load_text,
    value::decode::{TypeMeta, decode_json},
};

fn engine(when: &str, options: PlanOptions) -> Replayer {
    let rules = json!({"version": 1, "rules": [{"name": "r", "watch": "Pod", "when": when}]}).to_string();
    Replayer::new(&load_text("rules", &rules).unwrap(), options, false)
}

/// Says whether the rule fired.
fn tell(engine: &mut Replayer, seen: WatchEventType, mut pod: Json) -> bool {
    let (routes, meta) = (engine.routes.clone(), TypeMeta { api_version: "v1".into(), kind: "Pod".into() });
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
