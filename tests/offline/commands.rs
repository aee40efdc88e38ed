//! What `replay`, `test`, `explain` and `eval` tell a person.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::program::{MOVE_EVENTS, MOVE_RULES, Ran, Scratch, command, json_lines, kubewake, repository, run};

const EVERY_CONFIG_MAP: &str = "{version: 1, rules: [{name: all, watch: ConfigMap}]}";

fn event(event_type: &str, kind: &str, name: &str, version: u32, rest: &Value) -> String {
    let metadata = json!({"namespace": "a", "name": name, "resourceVersion": version.to_string()});
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
    json_patch::merge(&mut object, rest);
    format!("{}\n", json!({"type": event_type, "object": object}))
}

fn added(name: &str) -> String {
    event("ADDED", "ConfigMap", name, 1, &json!({}))
}

#[test]
fn replay_names_the_place_and_the_cause_of_what_it_cannot_use() {
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", EVERY_CONFIG_MAP);
    run(&["replay", "nope.yaml", MOVE_EVENTS]).says(2, &["cannot read nope.yaml: No such file"]);
    run(&["replay", &rules, "nope.jsonl"]).says(2, &["cannot read nope.jsonl: No such file"]);
    let bad = scratch.file("bad.yaml", "version: 1\nrules:\n  - name: a\n    watch: Pod\n    when: becmae(true)\n");
    run(&["replay", &bad, MOVE_EVENTS]).says(2, &["bad.yaml:5:11", "^^^^^^", "did you mean `became`?"]);

    for broken in
        ["{\"type\":\"ADDED\",\"object\":{\"kind\":\n", "{\"type\":\"ADDED\",\"object\":oops}\n", "nonsense\n"]
    {
        let events = scratch.file("broken.jsonl", format!("{}{broken}{}", added("first"), added("third")));
        run(&["replay", &rules, &events]).says(2, &["broken.jsonl:2: ", "ConfigMap/a/first"]);
    }
}

#[test]
fn replay_refuses_a_misspelt_kind_and_warns_of_one_that_no_event_has() {
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", "{version: 1, rules: [{name: a, watch: Clustr.cluster.x-k8s.io}]}");
    run(&["replay", &rules, MOVE_EVENTS]).says(2, &["did you mean `Cluster.cluster.x-k8s.io`?"]);
    let rules = scratch.file("rules.yaml", EVERY_CONFIG_MAP);
    run(&["replay", &rules, MOVE_EVENTS]).says(0, &["warning: the rules watch ConfigMap, and no event is of it"]);
}

#[test]
fn replay_answers_each_event_of_a_pipe_at_once_and_ends_quietly_when_its_reader_leaves() {
    let scratch = Scratch::new();
    let mut replay = command(&["replay", &scratch.file("rules.yaml", EVERY_CONFIG_MAP), "-o", "json"]);
    let mut child = replay.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    input.write_all(added("first").as_bytes()).unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(json_lines(&line)[0]["target"]["name"], "first");

    input.write_all(added("second").as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn names_cannot_steer_the_terminal() {
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", EVERY_CONFIG_MAP);
    let events = scratch.file("events", added("\u{1b}[2Jx\ny"));
    for verb in ["replay", "explain"] {
        assert!(kubewake(&[verb, &rules, &events]).contains(r"ConfigMap/a/\u{1b}[2Jx\ny"));
    }
}

const TESTS: &str = r#"version: 1
rules:
  - {name: on-data, watch: ConfigMap, when: changed(object.data.a)}
  - {name: idle, watch: Pod}
tests:
  - name: passes
    steps: [{create: &one {apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: one}}, expect: [ConfigMap/a/one]}]
  - name: fails <&>
    given: [*one]
    steps:
      - {patch: ConfigMap/a/one, with: {data: {b: x}}, expect: []}
      - {patch: ConfigMap/a/one, with: {data: {a: x}}, expect: [ConfigMap/a/two]}
  - name: cannot run
    given: [*one]
    steps: [{delete: ConfigMap/a/onr}]
"#;

#[test]
fn test_calls_a_wait_a_wait() {
    let scratch = Scratch::new();
    let file = "version: 1
waits:
  - {name: faulty, waiter: ConfigMap, needs: [{name: n, any: int(object.data.n) > 0}]}
  - {name: idle, waiter: Secret, needs: [{name: n, any: true}]}
tests:
  - {name: a, steps: [{create: {apiVersion: v1, kind: ConfigMap, metadata: {name: c}, data: {n: x}}, fires: [faulty]}]}
  - {name: b, steps: [{advance: 1s, fires: [other]}]}
";
    let said =
        ["an expression failed in the wait faulty", "no test fired the wait idle", "no rule or wait named `other`"];
    run(&["test", &scratch.file("a.test.yaml", file)]).says(2, &said);
}

#[test]
fn test_tells_a_pass_a_failure_and_an_error_apart() {
    let scratch = Scratch::new();
    let tests = scratch.file("a.test.yaml", TESTS);
    run(&["test", &tests, "-f", "passes"]).says(0, &["no test fired the rule idle", "1 passed, 0 failed\n"]);
    let failure = [
        "step 2 (patch ConfigMap/a/one)",
        "a.test.yaml:12:",
        "missing    ConfigMap/a/two",
        "unexpected ConfigMap/a/one",
    ];
    run(&["test", &tests, "-f", "fails"]).says(1, &failure).says(1, &["object.data.a  = absent → \"x\""]);
    run(&["test", &tests])
        .says(2, &["a.test.yaml:15:", "did you mean `ConfigMap/a/one`?", "1 passed, 1 failed, 1 error"]);
}

#[test]
fn the_wrong_sort_of_file_and_a_flat_union_are_named() {
    run(&["test", MOVE_RULES]).says(2, &["looks like a rule file"]);
    run(&["replay", "examples/move.test.yaml"]).says(2, &["looks like a test file"]);
    let scratch = Scratch::new();
    let flat =
        "version: 1\nrules:\n  - name: a\n    watch: Pod\n    map:\n      - union:\n          - owner: {kind: Node}\n";
    run(&["replay", &scratch.file("rules.yaml", flat)]).says(2, &["rules.yaml:7:", "`- - owner:"]);
}

#[test]
fn check_knows_how_a_conditions_status_is_spelt() {
    let scratch = Scratch::new();
    let check = |value: &str| {
        let when = format!("condition('Ready').status == {value}");
        let rules = json!({"version": 1, "rules": [{"name": "a", "watch": "Machine.cluster.x-k8s.io", "when": when}]});
        run(&["check", &scratch.file("rules.yaml", rules.to_string()), "--crds", "fixtures/crds"])
    };
    check("true").says(1, &["status would be `\"True\"`"]);
    check("'true'").says(0, &["did you mean `True`?"]);
}

#[test]
fn no_tests_is_no_pass() {
    let scratch = Scratch::new();
    run(&["test", &scratch.path("")]).says(2, &["no tests found"]);
    run(&["test", &scratch.file("a.test.yaml", TESTS), "-f", "nothing"])
        .says(2, &["no test has `nothing` in its name"]);
}

#[test]
fn junit_output_keeps_text_as_text() {
    let scratch = Scratch::new();
    let mut test = command(&["test", &scratch.file("a.test.yaml", TESTS), "--junit", &scratch.path("junit.xml")]);
    Ran::of(test.env("CLICOLOR_FORCE", "1")).says(2, &[]);
    let xml = fs::read_to_string(scratch.path("junit.xml")).unwrap();
    for part in [r#"tests="3""#, r#"failures="1""#, r#"errors="1""#, "fails &lt;&amp;&gt;", "<failure ", "<error "] {
        assert!(xml.contains(part), "no {part} in {xml}");
    }
    assert!(!xml.contains("[0m"), "{xml}");
}

#[test]
fn explain_says_why_a_target_was_not_woken() {
    let scratch = Scratch::new();
    let rules = fs::read_to_string(repository(MOVE_RULES)).unwrap();
    let why = |from: &str, to: &str, target: &str| {
        run(&["explain", &scratch.file("rules.yaml", rules.replace(from, to)), MOVE_EVENTS, "--target", target])
    };
    let target = "VSphereMachine/fleet/prod-a-vm-cp0";
    why("UnpausedAndInfrastructureReady", "Unpaused", target).says(
        0,
        &["woken 1 time", "at 409: wake-vsphere-machines did not fire", "this wake-up was missed", "`when` was false"],
    );
    why("UnpausedAndInfrastructureReady", "TopologyVersionChanged", target)
        .says(0, &["not woken: the mapper led to it"]);
    why("{kind: VSphereMachine.", "{kind: VSphereMachine.vmware.", target)
        .says(0, &["did not lead to it", "= NOTHING", "another kind or group"]);
    why("", "", "VSphereMachine/fleet/prod-a-vm-cp1").says(0, &["did you mean `VSphereMachine/fleet/prod-a-vm-cp0`?"]);
    why("", "", "VSphereMachine/prod-a-vm-cp0").says(0, &["lacks its namespace: did you mean `VSphereMachine/fleet/"]);
    why("", "", &target.to_lowercase()).says(0, &["woken 2 times"]);
    let to_owner = "- lookup: {kind: Machine.cluster.x-k8s.io}\n      - owner: {kind: Deployment.apps}\n      - use:";
    why("- use: capi.clusterToInfraMachines", &format!("{to_owner} capi.machineToInfraMachine"), target)
        .says(0, &["is controlled by the MachineSet.cluster"]);
    why("", "", "Machine/fleet/x").says(0, &["no rule wakes a Machine"]);
}

#[test]
fn explain_draws_only_what_was_chosen() {
    let drawn = kubewake(&["explain", MOVE_RULES, MOVE_EVENTS, "--source", "Cluster/fleet/dev-b"]);
    assert!(drawn.contains("object.spec.paused  = true → absent") && !drawn.contains("prod-a"), "{drawn}");
    run(&["explain", MOVE_RULES, MOVE_EVENTS, "--source", "Cluster/fleet/dev-c"])
        .says(2, &["did you mean `Cluster/fleet/dev-b`?"]);
    run(&["explain", MOVE_RULES, MOVE_EVENTS, "--rule", "wake-vsphere-machine"])
        .says(2, &["did you mean `wake-vsphere-machines`?"]);
}

#[test]
fn colour_is_for_terminals_and_no_color_turns_it_off() {
    let is_coloured = |settings: &[&str]| {
        let mut explain = command(&["explain", MOVE_RULES, MOVE_EVENTS]);
        Ran::of(explain.envs(settings.iter().map(|name| (name, "1")))).says(0, &["fired"]).out.contains('\u{1b}')
    };
    assert_eq!([&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_coloured), [false, true, false]);
}

#[test]
fn a_secrets_values_are_never_printed() {
    let scratch = Scratch::new();
    let secret =
        |event_type, version, value: &str| event(event_type, "Secret", "s", version, &json!({"data": {"key": value}}));
    let events = scratch.file("events", secret("ADDED", 1, "hunter2") + &secret("MODIFIED", 2, "hunter3"));
    let when =
        "changed(object.data) && [object].exists(o, o.data.key.trim() + '!' > 1) && changedExcept(object.status)";
    let map = json!([{"lookup": {"kind": "Pod", "labels": {"key": "object.data.key"}}}]);
    let rules = json!({"version": 1, "rules": [{"name": "a", "watch": "Secret", "when": when, "map": map}]});
    let rules = scratch.file("rules.yaml", rules.to_string());
    let broken = scratch.file("broken.yaml", "kind: Secret\ndata: {key: hunter2\n");
    let list = scratch.file("list.yaml", "{kind: List, items: [{apiVersion: v1, kind: Secret, data: {key: hunter2}}]}");
    let whole = json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": "hunter2"}});
    let manifest = scratch.file("manifest.json", whole.to_string());
    let emptied = scratch.file("emptied.json", json!({"oldObject": whole, "object": {}}).to_string());
    let bare = json!({"oldObject": {"data": {"key": "hunter2"}}, "object": {"apiVersion": "v1", "kind": "Secret"}});
    let bare = scratch.file("bare.json", bare.to_string());
    let review = scratch.file("review.json", json!({"kind": "Review", "request": {"objects": [whole]}}).to_string());
    let bundle =
        scratch.file("bundle.yaml", "kind: CustomResourceDefinition\n---\nkind: Secret\ndata: {a: !hunter2}\n");
    for (args, code, sign) in [
        (&["explain", &rules, &events][..], 0, "(a Secret's value)"),
        (&["eval", "object.data", &events], 0, "(a Secret's value)"),
        (&["replay", &rules, &events], 0, "does not take a string and an integer"),
        (&["eval", "object", &list], 2, "a list of Secrets"),
        (&["replay", &rules, &broken], 2, "broken.yaml:"),
        (&["eval", "oldObject.data", &emptied], 0, "(a Secret's value)"),
        (&["eval", "oldObject.data", &bare], 0, "(a Secret's value)"),
        (&["eval", "object.request", &review], 0, "(a Secret's value)"),
        (&["eval", "object.request.objects[0].kind", &review], 0, "\"Secret\""),
        (&["check", &rules, "--crds", &bundle], 2, "bundle.yaml:4:"),
        (&["graph", &manifest], 2, "a Kubernetes manifest"),
    ] {
        let ran = run(args);
        assert!(!format!("{:?}", ran.says(code, &[sign])).contains("hunter"), "{ran:?}");
    }
}

#[test]
fn eval_prints_one_value_a_line_and_a_failed_predicate_passes() {
    let scratch = Scratch::new();
    let changes = [
        json!({"event": "update", "oldObject": {"n": 1}, "object": {"n": 2}, "note": "ignored"}),
        json!({"event": "delete", "object": {"n": "two"}}),
    ];
    let changes = scratch.file("changes", changes.map(|change| format!("{change}\n")).concat());
    assert_eq!(kubewake(&["eval", "[old(object.n), event]", &changes]), "[1,\"update\"]\n[null,\"delete\"]\n");
    assert_eq!(
        run(&["eval", "object.n > 2", &changes]).says(0, &["change 2: the expression:1:10"]).out,
        "false\ntrue\n"
    );
}

#[test]
fn a_kubeconfig_that_cannot_be_used_or_is_not_used_is_named() {
    let scratch = Scratch::new();
    let contexts = ["blue", "green"].map(|name| json!({"name": name, "context": {"cluster": "c"}}));
    let config = scratch.file("config", json!({"contexts": contexts}).to_string());
    let check = |flags: &[&str]| run(&[&["check", MOVE_RULES], flags].concat());
    check(&["--cluster", "--kubeconfig", "nope"]).says(2, &["cannot read the kubeconfig nope: No such file"]);
    check(&["--cluster", "--kubeconfig", &config, "--context", "red"]).says(2, &["no context `red`", "blue, green"]);
    check(&["--cluster", "--kubeconfig", &config]).says(2, &["--context", "blue, green"]);
    check(&["--kubeconfig", &config]).says(0, &["warning", "without `--cluster`"]);
    run(&["rbac", MOVE_RULES, "--context", "blue"]).says(0, &["without `--cluster`"]);
}

#[test]
fn a_flag_of_a_sink_that_is_not_chosen_is_refused() {
    for (flag, value, sink) in [
        ("--annotation", "a.io/b", "annotate"),
        ("--webhook-url", "http://127.0.0.1:1", "webhook"),
        ("--webhook-ca", "file", "webhook"),
        ("--webhook-token-file", "file", "webhook"),
        ("--stream-listen", "127.0.0.1:1", "stream"),
        ("--stream-token-file", "file", "stream"),
    ] {
        run(&["run", MOVE_RULES, flag, value]).says(2, &[&format!("`{flag}` is given"), &format!("`--sink {sink}`")]);
    }
}

#[test]
fn check_takes_several_paths() {
    run(&["check", MOVE_RULES, "examples/host-deletion.rules.yaml"]).says(0, &["wake-vsphere-machines", "2 rules"]);
    run(&["check", MOVE_RULES, MOVE_RULES, "--write-test", "unwritten"]).says(2, &["names one file or folder"]);
}

#[test]
fn a_test_that_passes_on_a_failed_evaluation_says_so() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "p"}, "list": [1]});
    let rules = [json!({"name": "faulty", "watch": "Pod", "when": "object.list.field"})];
    let tests = json!({"version": 1, "rules": rules, "tests": [{"name": "t", "steps": [{"create": pod}]}]});
    let scratch = Scratch::new();
    let out = kubewake(&["test", &scratch.file("a.test.yaml", tests.to_string())]);
    assert!(out.contains("warning: an expression failed in the rule faulty"), "{out}");
}

#[test]
fn explain_says_what_an_empty_step_looked_for() {
    let scratch = Scratch::new();
    let events = scratch.file("events", added("c"));
    for (step, note) in [
        ("referencedBy: {kind: Pod, from: object.spec.name}", "looked for a reference to ConfigMap/a/c"),
        ("owner: {kind: Pod}", "ConfigMap/a/c has no owner"),
    ] {
        let rules = format!("{{version: 1, rules: [{{name: r, watch: ConfigMap, map: [{{{step}}}]}}]}}");
        run(&["explain", &scratch.file("rules.yaml", rules), &events]).says(0, &["NOTHING", note]);
    }
}

#[test]
fn set_gives_a_parameter_its_value() {
    let scratch = Scratch::new();
    let rules = "{version: 1, params: {tier: web}, rules: [{name: r, watch: Pod, when: label('tier') == params.tier}]}";
    let pod =
        r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "p", "labels": {"tier": "db"}}}"#;
    let rules = scratch.file("rules.yaml", rules);
    let pod = scratch.file("pod.json", pod);
    let requests =
        |flags: &[&str]| json_lines(&kubewake(&[&["replay", &rules, &pod, "-o", "json"], flags].concat())).len();
    assert_eq!((requests(&[]), requests(&["--set", "tier=db"])), (0, 1));
    run(&["check", &rules, "--set", "teir=db"]).says(2, &["no parameter `teir`", "did you mean `tier`?"]);
}

#[test]
fn a_pack_in_the_environment_does_not_make_events_of_a_rule_file() {
    let with_pack = |args: &[&str]| Ran::of(command(args).env("KUBEWAKE_PACK", "k8s"));
    for name in ["replay", "explain"] {
        let args = [name, MOVE_RULES, MOVE_EVENTS];
        assert_eq!(with_pack(&args).says(0, &[]).out, run(&args).out);
    }
    with_pack(&["replay", MOVE_EVENTS]).says(0, &[" events, 0 fired"]);
    let scratch = Scratch::new();
    scratch.file("rules/a.yaml", "{version: 1, rules: [{name: a, wach: Pod}]}");
    with_pack(&["replay", &scratch.path("rules"), MOVE_EVENTS]).says(2, &["did you mean `watch`?"]);
}

#[test]
fn a_password_in_the_address_of_the_server_or_its_proxy_is_not_printed() {
    let scratch = Scratch::new();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let server = format!("http://me:hunter2@{closed}");
    for cluster in
        [json!({"server": server}), json!({"server": server, "proxy-url": format!("ftp://me:hunter2@{closed}")})]
    {
        let config = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
        });
        let ran = run(&["doctor", "--kubeconfig", &scratch.file("config", config.to_string())]);
        assert!(!ran.says(2, &[&format!("***@{closed}")]).err.contains("hunter2"), "{}", ran.err);
    }
}
