//! The functions of two states, on every event and in gaps.

use serde_json::{Value as Json, json};

use super::{assert_none, compile, shown};
use crate::{
    language::expr::eval::Scope,
    model::{
        change::{
            Change,
            Verdict::{No, Unknown, Yes},
        },
        value::Value,
    },
};

fn before() -> Value {
    Value::from(&json!({"down": true, "on": true, "n": 1, "list": [{"id": "a", "v": 1}, {"id": "b"}]}))
}

fn after() -> Value {
    Value::from(&json!({"up": true, "on": true, "n": 2, "list": [{"id": "c"}, {"id": "a", "v": 2}]}))
}

#[test]
fn every_function_on_every_event() {
    let changes = [
        Change::Updated { old: before(), new: after() },
        Change::Created(after()),
        Change::Deleted(after()),
        Change::Generic(after()),
        Change::Gap { last: Some(before()), new: after() },
        Change::Gap { last: None, new: after() },
    ];
    // Update, create, delete, generic and gap. A gap is the same with a last known state and without.
    let rows = [
        ("event", r#""update" "create" "delete" "generic" unknown"#),
        ("object.n", "2 2 2 2 2"),
        ("oldObject.n", "1 absent absent absent unknown"),
        ("old(object.n + 10)", "11 absent absent absent unknown"),
        ("became(object.up)", "true true false false unknown"),
        ("became(object.on)", "false true false false unknown"),
        ("became(object.down)", "false false false false false"),
        ("became(object.off)", "false false false false false"),
        ("ceased(object.up)", "false false true false false"),
        ("ceased(object.on)", "false false true false false"),
        ("ceased(object.down)", "true false false false unknown"),
        ("ceased(object.off)", "false false false false unknown"),
        ("flipped(object.up)", "true true true false unknown"),
        ("flipped(object.on)", "false true true false unknown"),
        ("flipped(object.down)", "true false false false unknown"),
        ("flipped(object.off)", "false false false false unknown"),
        ("changed(object.n)", "true true true false unknown"),
        ("changed(object.on)", "false true true false unknown"),
        ("changed(object.on, object.off, object.n)", "true true true false unknown"),
        ("changedExcept(object.n)", "true true true false unknown"),
        ("changedExcept(object.n, object.up, object.down, object.list)", "false true true false unknown"),
        ("added(object.list).map(e, e.id)", r#"["c","a"] ["c","a"] [] [] unknown"#),
        ("added(object.list, 'id').map(e, e.id)", r#"["c"] ["c","a"] [] [] unknown"#),
        ("removed(object.list).map(e, e.id)", r#"["a","b"] [] ["c","a"] [] unknown"#),
        ("removed(object.list, 'id').map(e, e.id)", r#"["b"] [] ["c","a"] [] unknown"#),
    ];
    let mut wrong = Vec::new();
    for (text, wanted) in rows {
        let expr = compile(text).unwrap();
        let found = changes.each_ref().map(|change| shown(&expr, change));
        if found[..5].join(" ") != wanted || found[4] != found[5] {
            wrong.push(format!("{text}  gives {}, not {wanted}", found.join(" ")));
        }
    }
    assert_none(&wrong);
}

#[test]
fn what_counts_as_a_difference() {
    let annotated = |annotations: Json| json!({"metadata": {"annotations": annotations}});
    let but_times = "changedExcept(object.a.map(c, c.time))";
    let list = |items: Json| json!({"a": items});
    let rows = [
        (but_times, list(json!([{"is": 1, "time": 1}, {}])), list(json!([{"is": 1, "time": 2}, {"time": 2}])), "false"),
        (but_times, list(json!([{"is": 1, "time": 1}])), list(json!([{"is": 2, "time": 2}])), "true"),
        (but_times, list(json!([{"time": 1}])), list(json!([{"time": 1}, {"time": 1}])), "true"),
        (but_times, list(json!([{"is": 1}, {"is": 2}])), list(json!([{"is": 2}, {"is": 1}])), "true"),
        (but_times, list(json!({"time": 1})), list(json!({"time": 2})), "true"),
        (but_times, json!({}), list(json!([])), "true"),
        ("changedExcept(object.a.time)", list(json!([{"time": 1}])), list(json!([{"time": 2}])), "true"),
        (
            "changedExcept(object.a.map(x, x.a.map(y, y.b)))",
            list(json!([{"a": [{"b": 1}]}])),
            list(json!([{"a": [{}]}])),
            "false",
        ),
        ("changed(object.a)", json!({}), json!({"a": false}), "true"),
        ("changed(object.a)", json!({"a": []}), json!({}), "true"),
        ("changed(object.a)", json!({"a": null}), json!({}), "false"),
        ("changed(object.a)", json!({"a": 2}), json!({"a": 2.0}), "false"),
        ("changed(object.a)", json!({"a": [1, 2]}), json!({"a": [2, 1]}), "true"),
        ("oldObject.a != object.a", json!({}), json!({"a": false}), "false"),
        ("changed(label('a'))", json!({}), json!({"metadata": {"labels": {"a": ""}}}), "true"),
        ("became(deleting())", json!({}), json!({"metadata": {"deletionTimestamp": "now"}}), "true"),
        ("ceased(hasAnnotation('a'))", annotated(json!({"a": ""})), json!({}), "true"),
        ("changedExcept()", json!({}), json!({"metadata": {"resourceVersion": "2", "managedFields": [1]}}), "false"),
        ("changedExcept()", json!({}), json!({"metadata": {"generation": 2}}), "true"),
        ("changedExcept(annotation('a'))", json!({}), annotated(json!({"a": "1"})), "false"),
        ("changedExcept(annotation('a'))", json!({}), annotated(json!({"a": "1", "b": ""})), "true"),
        ("changedExcept(object.a.b)", json!({"a": {"b": 1}}), json!({"a": "text"}), "true"),
        ("added(object.a) + removed(object.a)", json!({"a": [1, 2]}), json!({"a": [2, 1]}), "[]"),
        ("removed(object.a)", json!({"a": [1]}), json!({}), "[1]"),
        ("removed(object.a, 'id')", json!({"a": [{"x": 1}]}), json!({"a": [{"x": 2}]}), r#"[{"x":1}]"#),
        ("added(object.a)", json!({}), json!({"a": "text"}), "fails: expected a list, and this is a string"),
    ];
    for (text, old, new, wanted) in rows {
        let change = Change::Updated { old: Value::from(&old), new: Value::from(&new) };
        assert_eq!(shown(&compile(text).unwrap(), &change), wanted, "{text} from {old} to {new}");
    }
}

#[test]
fn in_a_gap_a_predicate_is_false_only_if_no_history_makes_it_true() {
    let gap = Change::Gap { last: Some(after()), new: after() };
    for (text, wanted) in [
        ("object.on", Yes),
        ("object.off", No),
        ("became(object.on) && object.off", No),
        ("became(object.on) || object.up", Yes),
        ("!changed(object.n)", Unknown),
        ("!became(object.off)", Yes),
        ("old(object.off)", Unknown),
        ("size(removed(object.list)) > 0", Unknown),
        ("event == 'create'", Unknown),
        ("event == 'update' && became(object.on)", Unknown),
        ("event == 'update' && became(object.off)", No),
        ("event == 'delete'", No),
        ("event in ['create', 'update']", Yes),
        ("event == 'create' ? object.off : became(object.off)", No),
        ("changed(object.n) ? object.off == true : false", No),
        ("changed(object.n) ? object.on : false", Unknown),
        ("object.list.exists(e, e.id == oldObject.id)", Unknown),
    ] {
        let decided = compile(text).unwrap().decide(Scope::of(gap.as_ref()));
        assert_eq!((decided.result, decided.failure.is_some()), (wanted, false), "{text}");
    }
}
