//! The prover against brute force, on random rules.

use std::cell::Cell;

use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::{Value as Json, json};

use super::*;
use crate::{
    language::rules::{Rule, load::load_text},
    tests::seeded::runner,
};

/// A few fields, tests of them, and states of them. The states were not chosen with the prover's values in mind.
struct Theme {
    exact: &'static [&'static str],
    inexact: &'static [&'static str],
    paths: &'static [&'static str],
    states: Json,
}

fn themes() -> Vec<Theme> {
    let ready = |status, reason| json!({"type": "Ready", "status": status, "reason": reason});
    let conditions = |all: Json| json!({"status": {"conditions": all}});
    vec![
        Theme {
            exact: &["object.spec.on", "object.spec.on == false", "has(object.spec.on)", "object.?spec.on.orValue(true)"],
            inexact: &[],
            paths: &["object.spec.on", "object.spec"],
            states: json!([{}, {"spec": {}}, {"spec": {"on": true}}, {"spec": {"on": false}}, {"spec": {"z": 1}}]),
        },
        Theme {
            exact: &[
                r#"object.status.phase == "Up""#,
                r#"object.status.phase != """#,
                r#"object.status.phase in ["Up", "Down"]"#,
                "object.status.phase == null",
            ],
            inexact: &[r#"object.status.phase.startsWith("U")"#, r#"object.status.phase > "E""#, r#"object.status.phase.matches("^Z.o$")"#],
            paths: &["object.status.phase", "object.status"],
            states: ["", "Up", "Down", "Upper", "Zoo"].map(|phase| json!({"status": {"phase": phase}})).into_iter().chain([json!({})]).collect(),
        },
        Theme {
            exact: &["object.spec.n > 2", "object.spec.n >= 3", "object.spec.n < 0", "object.spec.n == 0", "object.spec.n <= 7"],
            inexact: &["object.spec.n % 2 == 0", "object.spec.n * 3 > 20", r#"quantity(object.spec.n) > quantity("7")"#, "object.spec.n * object.spec.n == 2500"],
            paths: &["object.spec.n"],
            states: [-9, 0, 1, 3, 7, 50, 51].map(|n| json!({"spec": {"n": n}})).into_iter().chain([json!({})]).collect(),
        },
        Theme {
            exact: &[r#"label("a") == "x""#, r#"hasLabel("a")"#, r#"label("a") == """#, r#"hasAnnotation("a")"#],
            inexact: &["size(object.metadata.labels) > 1", r#"object.metadata.labels.exists(key, key == "b")"#, r#"object.metadata.labels.all(k, v, v == "x")"#],
            paths: &[r#"label("a")"#, "object.metadata.labels", "object.metadata.annotations"],
            states: json!([
                {},
                {"metadata": {"labels": {"a": "x"}}},
                {"metadata": {"labels": {"a": ""}, "annotations": {"a": ""}}},
                {"metadata": {"labels": {"a": "y", "b": "x"}}},
                {"metadata": {"labels": {"a": "x", "b": "x"}, "annotations": {"a": "1"}}},
                {"metadata": {"labels": {"b": "x"}}},
            ]),
        },
        Theme {
            exact: &[
                r#"condition("Ready").status == "True""#,
                r#"condition("Ready").reason == "Why""#,
                r#"condition("Ready") != null"#,
                r#"condition("Other").status == "True""#,
                r#"object.status.conditions[0].status == "True""#,
            ],
            inexact: &[
                r#"object.status.conditions.exists(c, c.type == "Ready" && c.status == "True")"#,
                r#"object.status.conditions.all(c, c.status == "True")"#,
                r#"condition("Ready").type != """#, r#"object.status.conditions[1].status == "True""#,
            ],
            paths: &[r#"condition("Ready")"#, r#"condition("Ready").status"#, "object.status.conditions"],
            states: json!([
                {},
                conditions(json!([])),
                conditions(json!([ready("True", "Why")])),
                conditions(json!([ready("False", "Why")])),
                conditions(json!([{"type": "Other", "status": "True"}, ready("False", "Else")])),
                conditions(json!([{"type": "Other", "status": "False"}, ready("True", "Else")])),
                conditions(json!([ready("False", "Why"), ready("True", "Why")])),
            ]),
        },
        Theme {
            exact: &["has(object.spec.sub)", "has(object.spec.sub.deep)", r#"object.spec.sub.deep.v == "a""#],
            inexact: &["object.spec.sub == {}", r#"object.spec.?sub.optMap(s, s.deep.v) == optional.of("b")"#],
            paths: &["object.spec.sub", "object.spec.sub.deep.v"],
            states: json!([{}, {"deep": {}}, {"deep": {"v": "a"}}, {"deep": {"v": "b"}}, {"deep": {"v": "a"}, "z": 1}, null])
                .as_array().unwrap().iter().map(|sub| json!({"spec": {"sub": sub}})).collect(),
        },
        Theme {
            exact: &[r#""a" in object.metadata.finalizers"#, r#""b" in object.metadata.finalizers"#],
            inexact: &["size(object.metadata.finalizers) == 0", r#"object.metadata.finalizers[1] == "a""#, r#"object.metadata.finalizers.exists(f, f != "a")"#],
            paths: &["object.metadata.finalizers"],
            states: json!([null, [], ["a"], ["b", "a"], ["a", "b"], ["c"]])
                .as_array().unwrap().iter().map(|all| json!({"metadata": {"finalizers": all}})).collect(),
        },
        Theme {
            exact: &[
                r#"object.apiVersion == "example.com/v1""#,
                r#"(object.apiVersion == "example.com/v1" ? object.status.x : object.status.y) == true"#,
                "object.status.x",
            ],
            inexact: &[r#"object.apiVersion.endsWith("3")"#],
            paths: &["object.status.x", r#"(object.apiVersion == "example.com/v1" ? object.status.x : object.status.y)"#],
            states: ["v1", "v3"].iter().flat_map(|version| {
                [json!({}), json!({"x": true}), json!({"y": true}), json!({"x": true, "y": true})]
                    .map(|status| json!({"apiVersion": format!("example.com/{version}"), "status": status}))
            }).collect(),
        },
    ]
}

fn combined(leaf: impl Strategy<Value = String> + 'static, depth: u32) -> impl Strategy<Value = String> {
    leaf.prop_map(|leaf| format!("({leaf})")).prop_recursive(depth, 9, 2, |part| {
        prop_oneof![
            1 => part.clone().prop_map(|a| format!("(!{a})")),
            2 => [part.clone(), part.clone()].prop_map(|[a, b]| format!("({a} && {b})")),
            3 => [part.clone(), part.clone()].prop_map(|[a, b]| format!("({a} || {b})")),
            1 => [part.clone(), part.clone(), part].prop_map(|[a, b, c]| format!("({a} ? {b} : {c})")),
        ]
    })
}

/// A `waitsFor`, and a `when` made of the same tests, so that it is often right or nearly right.
fn conditions(themes: [&Theme; 2], exact: bool) -> impl Strategy<Value = (String, String)> + use<> {
    let all = themes.iter().flat_map(|theme| theme.exact.iter().chain(theme.inexact.iter().filter(|_| !exact)));
    let paths = [themes[0].paths, themes[1].paths].concat();
    // `T` is one of the tests, `P` a path and `W` the whole of `waitsFor`.
    let forms = [
        "became(T)",
        "became(T)",
        "ceased(T)",
        "flipped(T)",
        "flipped(T)",
        "changed(P)",
        "changed(P)",
        "changed(P)",
        "changed(T)",
        "old(T)",
        "T",
        "became(W)",
        "event == 'create'",
        "event == 'update'",
        "generationChanged()",
        "P != old(P)",
        "changedExcept(object.status)",
        "changedExcept(object.spec.sub.deep)",
        "changedExcept(object.metadata)",
    ];
    let forms = forms[..if exact { 15 } else { forms.len() }].to_vec();
    vec(select(all.copied().collect::<Vec<_>>()), 3).prop_flat_map(move |tests| {
        let change =
            (select(forms.clone()), select(tests.clone()), select(paths.clone())).prop_map(|(form, test, path)| {
                let filled = |c| match c {
                    'T' => test.to_owned(),
                    'P' => path.to_owned(),
                    'W' => "$".to_owned(),
                    other => other.to_string(),
                };
                form.chars().map(filled).collect::<String>()
            });
        let waits_for = combined(select(tests).prop_map(str::to_owned), 2);
        let parts = (waits_for, select(&["", "event == 'create' || "][..]), vec(combined(change, 1), 2));
        parts.prop_map(|(waits_for, on_create, changes)| {
            let when = format!("{on_create}{}", changes.join(" || ").replace("($)", &format!("({waits_for})")));
            (waits_for, when)
        })
    })
}

/// One object as a server holds it at first, after a change that leaves its generation, and after one that raises it.
fn as_served(parts: [&Json; 2]) -> [Value; 3] {
    [(1, "1"), (1, "2"), (2, "2")].map(|(generation, version)| {
        let metadata = json!({"name": "w", "generation": generation, "resourceVersion": version});
        let mut object = json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": metadata});
        for part in parts.iter() {
            json_patch::merge(&mut object, part);
        }
        Value::from(&object)
    })
}

fn is_missed(rule: &Rule, change: Change<&Value>) -> bool {
    let awaited = |object| rule.waits_for.as_ref().unwrap().decide(Scope::of_object(object)).result;
    change.old().is_none_or(|old| awaited(old) == Verdict::No)
        && awaited(change.object()) == Verdict::Yes
        && rule.when.decide(Scope::of(change)).result == Verdict::No
}

#[test]
fn a_faulty_rule_is_never_proved_and_an_exact_one_is_always_decided() {
    let themes = themes();
    let proved = Cell::new(0);
    let missed = Cell::new(0);
    let cases = ([0..themes.len(), 0..themes.len()], any::<bool>()).prop_flat_map(|(chosen, exact)| {
        (Just(chosen), Just(exact), conditions(chosen.map(|number| &themes[number]), exact))
    });
    let mut runner = runner(300);
    let outcome = runner.run(&cases, |(chosen, exact, (waits_for, when))| {
        let chosen = chosen.map(|number| &themes[number]);
        let rule = json!({"name": "r", "watch": "Widget.example.com", "when": when, "waitsFor": waits_for});
        let rules = load_text("rules.yaml", &json!({"version": 1, "rules": [rule]}).to_string()).unwrap();
        let rule = rules[0].as_rule().unwrap();
        let case = format!("waitsFor: {waits_for}\nwhen: {when}");

        let [first, second] = chosen.map(|theme| theme.states.as_array().unwrap());
        let objects: Vec<_> = first.iter().flat_map(|a| second.iter().map(move |b| as_served([a, b]))).collect();
        let updates = || {
            let pairs = objects.iter().flat_map(|old| objects.iter().map(move |new| (&old[0], new)));
            pairs.filter(|(old, new)| old.field("apiVersion") == new[0].field("apiVersion")).map(|(old, new)| {
                Change::Updated { old, new: &new[if old.field("spec") == new[0].field("spec") { 1 } else { 2 }] }
            })
        };
        let mut changes = objects.iter().map(|object| Change::Created(&object[0])).chain(updates());

        let subject =
            Subject { kind: &rule.watched.named, filter: &rule.filter, catalog: &Catalog::default(), steps: MAX_STEPS };
        let gate = Gate { when: rule.when.clone(), filters: Vec::new() };
        match subject.prove(rule.waits_for.as_ref().unwrap(), &[gate], &[Event::Update, Event::Create]) {
            Proof::Proved { .. } => {
                assert_eq!(changes.find(|change| is_missed(rule, *change)), None, "{case}");
                proved.update(|count| count + 1);
            }
            Proof::Missed(examples) => {
                for Counterexample { old, new, .. } in &examples {
                    let change = old.as_ref().map_or(Change::Created(new), |old| Change::Updated { old, new });
                    assert!(is_missed(rule, change), "{case}");
                }
                missed.update(|count| count + 1);
            }
            // A list's first element may be one of its conditions, which the search does not know.
            Proof::NotProved(reason) => assert!(!exact || case.contains("[0]"), "{case}\n{reason}"),
        }
        for outcome in [true, false].into_iter().filter(|it| subject.never_gives(&rule.when, *it, &[Event::Update])) {
            let gives = |change: &Change<_>| rule.when.decide(Scope::of(*change)).result == outcome.into();
            assert_eq!(updates().find(gives), None, "{case}");
        }
        Ok(())
    });
    outcome.unwrap();
    let proved = proved.get();
    let missed = missed.get();
    let enough = runner.config().cases / 5;
    assert!(proved > enough && missed > enough, "{proved} proved and {missed} missed are too few to show much");
}
