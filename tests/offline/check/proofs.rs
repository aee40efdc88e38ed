//! Missed wake-ups, proofs, and warnings about how a rule behaves.

use super::*;

#[test]
fn the_move_bug_is_found_and_its_test_fails_until_the_rule_is_mended() {
    let scratch = Scratch::new();
    let buggy = MOVE.replace("clusterUnpausedAndInfrastructureReady", "clusterUnpaused");
    let finding = &scratch.check(&buggy, &["--crds", &repository("fixtures/crds")])["findings"][0];
    assert_eq!(finding["message"], "missed wake-up: infrastructure becomes ready while unpaused");
    assert_eq!(finding["line"], 8);
    let change = json!({"field": "status.initialization.infrastructureProvisioned", "from": null, "to": true});
    assert_eq!(finding["counterexample"]["changes"], json!([change]));

    scratch.file("tests/keep", "");
    let write = ["check", "rules.yaml", "--write-test", "tests/move.test.yaml"];
    assert_eq!(scratch.run(&write).0, 1);
    let (status, output) = scratch.run(&["test", "tests"]);
    assert!(status == 1 && output.contains("a firing of wake-vsphere-machines"), "{output}");
    assert_eq!(scratch.run(&write).0, 2, "a file that is there must stay");

    assert_eq!(scratch.check(MOVE, &[])["rules"], json!([{"name": "wake-vsphere-machines", "waitsFor": "proved"}]));
    assert_eq!(scratch.run(&["test", "tests"]).0, 0);
}

/// A watch, `waitsFor`, `when`, and "proved", "not proved" or the words for what is missed.
fn proofs() -> Vec<(Value, &'static str, &'static str, &'static str)> {
    const READY: &str = r#"condition("Ready").status == "True""#;
    let widget = || json!(WIDGET);
    let labelled = || json!({"kind": WIDGET, "namespace": "a", "name": "b", "labels": "env=prod"});
    vec![
        (widget(), READY, r#"changed(condition("Ready"))"#, "proved"),
        (
            widget(),
            READY,
            r#"changed(condition("Ready").reason)"#,
            r#"`condition("Ready").status == "True"` becomes true"#,
        ),
        (
            widget(),
            "object.spec.a",
            "event == 'update' && became(object.spec.a)",
            "the Widget is created while `object.spec.a` is true",
        ),
        (widget(), "!object.spec.paused", "event == 'create' || changed(object.status)", "the Widget becomes unpaused"),
        (widget(), "object.spec.n > 0", "became(object.spec.n >= 1)", "proved"),
        (widget(), "object.spec.n > 0", "became(object.spec.n > 1)", "`object.spec.n > 0` becomes true"),
        (
            widget(),
            "!hasAnnotation('hold')",
            "event == 'create' || labelChanged()",
            "`hasAnnotation(\"hold\")` becomes false",
        ),
        (widget(), "!('a' in object.metadata.finalizers)", "changed(object.metadata.finalizers)", "proved"),
        (
            widget(),
            "'ready' in object.status",
            "changedExcept(object.status.ready)",
            "`\"ready\" in object.status` becomes true",
        ),
        (widget(), "'fast' in object.status.options", "changedExcept(object.status.options.fast)", "not proved"),
        (widget(), "object.spec.a == 1 && object.spec.a == 2", "deleting()", "not proved"),
        // A function that the prover cannot see into is a fact by itself.
        (
            widget(),
            "quantity(object.spec.n) > quantity('1Gi')",
            "became(quantity(object.spec.n) > quantity('1Gi'))",
            "proved",
        ),
        (widget(), "sets.contains(object.spec.tags, ['x'])", "changed(object.spec.tags)", "proved"),
        (widget(), "object.spec.?a.hasValue()", "became(has(object.spec.a))", "proved"),
        (widget(), READY, "changedExcept(object.status.conditions.map(c, c.lastTransitionTime))", "proved"),
        (
            widget(),
            READY,
            "changedExcept(object.status.conditions.map(c, c.status))",
            "`condition(\"Ready\").status == \"True\"` becomes true",
        ),
        (widget(), READY, "changedExcept(object.status.conditions.map(c, c.type))", "not proved"),
        // The server's own fields.
        (widget(), "!object.spec.paused", "generationChanged()", "proved"),
        (widget(), "deleting()", "generationChanged()", "proved"),
        (widget(), "deleting()", "changed(object.spec)", "the Widget becomes deleting"),
        (widget(), "object.status.dbReady", "generationChanged()", "db becomes ready"),
        (
            json!("ConfigMap"),
            "object.data.go == 'yes'",
            "generationChanged()",
            "`object.data.go == \"yes\"` becomes true",
        ),
        (widget(), "object.status.dbReady", "resourceVersionChanged()", "proved"),
        (widget(), "object.metadata.name == 'a'", "event == 'create'", "proved"),
        // Right in one version only.
        (
            json!(CLUSTER),
            "capi.infrastructureReady()",
            "became(object.status.infrastructureReady)",
            "infrastructure becomes ready",
        ),
        (
            json!("Cluster.v1beta1.cluster.x-k8s.io"),
            "capi.infrastructureReady()",
            "became(object.status.infrastructureReady)",
            "proved",
        ),
        (labelled(), "object.spec.a", "label('env') == 'prod' && became(object.spec.a)", "proved"),
        (labelled(), "object.spec.a", "label('env') == 'dev' && became(object.spec.a)", "`object.spec.a` becomes true"),
        // Past what the search knows all about.
        (widget(), "size(object.status.ips) > 1", "changed(object.status)", "proved"),
        (
            widget(),
            "size(object.status.ips) > 1",
            "became(size(object.status.ips) > 0)",
            "`size(object.status.ips) > 1` becomes true",
        ),
        (
            widget(),
            "object.status.n == object.spec.n",
            "changed(object.status.n)",
            "`object.status.n == object.spec.n` becomes true",
        ),
        (
            widget(),
            "object.spec.n % 1000 == 999",
            "event == 'create' || became(object.spec.n < 10000)",
            "`object.spec.n % 1000 == 999` becomes true",
        ),
        (widget(), "object.spec.s.matches('^a{5}b')", "event == 'create'", "not proved"),
    ]
}

#[test]
fn waits_for_is_proved_or_refuted_and_every_refutation_fails_as_a_test() {
    let scratch = Scratch::new();
    let cases = proofs();
    let rules = |mended: bool| {
        // Each has targets of its own, or those with one `waitsFor` would be proved together.
        rule_file(cases.iter().enumerate().map(|(number, (watch, waits_for, when, _))| {
            let map = json!([{"ref": {"kind": "Secret", "from": format!("'{number}'")}}]);
            json!({"watch": watch, "map": map, "waitsFor": waits_for, "when": if mended { format!("became({waits_for})") } else { (*when).to_owned() }})
        }))
    };
    let report = scratch.check(&rules(false), &[]);
    let outcome = |rule: &Value| {
        let mut findings = report["findings"].as_array().unwrap().iter();
        let missed = findings.find(|finding| finding["rule"] == rule["name"] && finding["code"] == "missed-wake-up");
        missed.map_or(&rule["waitsFor"], |finding| &finding["counterexample"]["description"]).clone()
    };
    let outcomes = report["rules"].as_array().unwrap().iter().map(outcome);
    let wrong: Vec<_> = cases.iter().zip(outcomes).filter(|(case, outcome)| outcome != case.3).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");

    let missed = report["findings"].as_array().unwrap().iter().filter(|it| it["code"] == "missed-wake-up").count();
    assert!(missed > cases.iter().filter(|case| !case.3.ends_with("proved")).count());
    scratch.run(&["check", "rules.yaml", "--write-test", "all.test.yaml"]);
    let (_, output) = scratch.run(&["test"]);
    assert!(output.ends_with(&format!("0 passed, {missed} failed\n")), "{output}");
    assert_eq!(scratch.check(&rules(true), &[])["faults"], 0);
    let (_, output) = scratch.run(&["test"]);
    assert!(output.ends_with(&format!("{missed} passed, 0 failed\n")), "{output}");
}

#[test]
fn wide_rules_are_proved_and_those_past_the_bounds_say_so() {
    let rule = |count| {
        let each = |form: &str, joint| {
            (0..count).map(|n| form.replace('N', &format!("object.spec.f{n}"))).collect::<Vec<_>>().join(joint)
        };
        json!({"watch": WIDGET, "waitsFor": each("!N", " && "), "when": each("became(!N)", " || ")})
    };
    assert_findings(&repository("fixtures/crds"), &[(rule(30), ""), (rule(250), "not-proved ... bound of 200 fields")]);
}

#[test]
fn a_when_that_never_holds_and_a_rule_that_wakes_itself_are_warned_of() {
    let on = |text| when(WIDGET, text);
    let cases = [
        (on("became(object.spec.a) && !object.spec.a"), "never-fires"),
        (on("label('a') == 'x' && !hasLabel('a')"), "never-fires"),
        (on("event == 'delete' && became(object.spec.a)"), "never-fires"),
        (on("event == 'delete' && ceased(object.spec.a)"), ""),
        (on("object.spec.s.matches('^a{5}b')"), ""),
        (on("resourceVersionChanged()"), "wakes-itself"),
        (json!({"watch": WIDGET, "map": [{"union": [[], [{"owner": {"kind": CLUSTER}}]]}]}), "wakes-itself"),
        (json!({"watch": WIDGET, "map": [{"owner": {"kind": CLUSTER}}]}), ""),
        (on("changedExcept(object.status)"), ""),
        (when("ConfigMap", "generationChanged()"), "no-generation ... a ConfigMap has no `metadata.generation`"),
        (when("ConfigMap", "changedExcept(object.metadata.generation)"), ""),
        (when("Deployment.apps", "generationChanged()"), ""),
    ];
    assert_findings(&repository("fixtures/crds"), &cases);
    assert_eq!(Scratch::new().check(&rule_file(cases.map(|case| case.0)), &[])["faults"], 0);
}

#[test]
fn a_proof_claims_nothing_of_a_step_that_reads_the_change_or_of_a_delete() {
    let check = |state: &str, map: Value| {
        let rule = json!({"watch": WIDGET, "when": format!("became({state})"), "waitsFor": state, "map": map});
        Scratch::new().check(&rule_file([rule]), &[])
    };
    let added = check("object.status.ready", json!([{"ref": {"kind": "Secret", "from": "added(object.spec.names)"}}]));
    assert_eq!(added["rules"][0]["waitsFor"], "not proved");
    let deleted = check("deleting()", json!([{"ref": {"kind": "Secret", "from": "object.spec.name"}}]));
    assert!(deleted["proofs"][0]["notCovered"].to_string().contains("a delete"), "{deleted}");
}

#[test]
fn the_status_of_a_condition_is_text_without_a_schema_too() {
    let rule = json!({"watch": WIDGET, "when": "became(condition('Ready').status == true)"});
    assert_files(&[], &[(rule_file([rule]), &["fault wrong-type"])]);
}
