//! What `replay` and `explain` say of waits.

use serde_json::{Value, json};

use crate::program::{Ran, Scratch, json_lines, run};

/// Replays the creation of ConfigMaps with this data, each of which waits for any object at the end of `chain`.
fn replay(chain: Value, data: impl Iterator<Item = Value>) -> Ran {
    let rules = json!({
        "version": 1,
        "clusters": {"far": {"of": "ConfigMap", "kubeconfig": {"secret": "object.metadata.name"}}},
        "waits": [{"name": "w", "waiter": "ConfigMap", "needs": [{"name": "n", "of": chain, "any": true}]}],
    });
    let line = |(number, data): (usize, Value)| {
        let metadata = json!({"namespace": "a", "name": format!("w{number}")});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        format!("{}\n", json!({"type": "ADDED", "object": object}))
    };
    let scratch = Scratch::new();
    let events = scratch.file("events.jsonl", data.enumerate().map(line).collect::<String>());
    run(&["replay", &scratch.file("rules.yaml", rules.to_string()), &events, "-o", "json"])
}

fn targets(ran: &Ran) -> Vec<Value> {
    json_lines(&ran.out).iter().map(|request| request["target"]["name"].clone()).collect()
}

#[test]
fn past_the_limit_of_kinds_a_need_is_unknown_and_the_log_says_why() {
    let references = (0..500).map(|number| json!({"apiGroup": "x.io", "kind": format!("K{number}"), "name": "n"}));
    let ran = replay(json!([{"ref": {"kind": "*.x.io", "from": "object.data"}}]), references);
    ran.says(0, &["K499.x.io is not watched, since that would pass the limit of 500 kinds"]);
    assert_eq!(targets(&ran), ["w499"]);
    assert!(!ran.err.contains("`passed`"), "{}", ran.err);
}

#[test]
fn past_the_limit_of_clusters_a_need_is_unknown_and_the_log_says_why() {
    let ran = replay(json!([{"enter": "far"}, {"lookup": {"kind": "Node"}}]), (0..1001).map(|_| json!({})));
    ran.says(0, &["a/w1000 is not entered, since that would pass the limit of 1000 clusters"]);
    assert_eq!(targets(&ran), ["w1000"]);
}

#[test]
fn explain_shows_a_wait_need_by_need() {
    let rules = include_str!("../../examples/waits/move.rules.yaml");
    let explain = |rules: &str| {
        let scratch = Scratch::new();
        let events = "fixtures/dumps/move-target.v1beta2.jsonl.gz";
        run(&["explain", &scratch.file("rules.yaml", rules), events, "--target", "VSphereMachine/fleet/prod-a-vm-cp0"])
    };
    explain(rules).says(0, &["was woken 1 time", "need bootstrap-data  = met", "need cluster-infrastructure  = met"]);
    let never_done = rules.replace("!provisioned()", "true").replace("object.spec.clusterName", "object.metadata.name");
    let absent = "Cluster/fleet/prod-a-control-plane-0 is absent";
    explain(&never_done).says(0, &["need bootstrap-data  = met", "need cluster-infrastructure  = unmet", absent]);
}

#[test]
fn a_search_that_leads_out_of_the_watched_namespaces_is_unknown() {
    let rules = "{version: 1, waits: [{name: w, waiter: ConfigMap, needs: [
        {name: n, of: [{lookup: {kind: Pod, allNamespaces: true}}], any: true}]}]}";
    let objects = "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: a, name: waiter}}";
    let scratch = Scratch::new();
    let replay = ["replay", &scratch.file("rules.yaml", rules), &scratch.file("objects.yaml", objects), "-o", "json"];
    assert_eq!(targets(&run(&replay)), [""; 0]);
    assert_eq!(targets(&run(&[&replay[..], &["-n", "a"]].concat())), ["waiter"]);
}

#[test]
fn explain_shows_no_selector_that_a_secret_holds() {
    let rules = "{version: 1, waits: [{name: w, waiter: Secret, needs: [
        {name: n, of: [{selects: {kind: Pod, selector: data}}], any: true}]}]}";
    let objects = "{apiVersion: v1, kind: Secret, metadata: {namespace: a, name: s}, data: {key: HUNTER2}}";
    let scratch = Scratch::new();
    let rules = scratch.file("rules.yaml", rules);
    let objects = scratch.file("objects.yaml", objects);
    let ran = run(&["explain", &rules, &objects, "--target", "Secret/a/s"]);
    assert!(!ran.says(0, &["selects Pod"]).out.contains("HUNTER2"), "{}", ran.out);
}

#[test]
fn missed_tests_what_a_waiter_says() {
    let outcome = |reason: &str, missed: &str| {
        let file = format!(
            "version: 1
rules: w.yaml
tests:
  - name: t
    given: [{{apiVersion: a.io/v1, kind: Task, metadata: {{name: x}}, status: {{reason: {reason}}}}}]
    steps:
      - {{patch: Task/x, with: {{spec: {{other: 1}}}}, missed: []}}
      - {{patch: Task/x, with: {{spec: {{go: true}}}}, missed: {missed}}}"
        );
        let scratch = Scratch::new();
        let need = "{name: go, any: object.spec.go, says: object.status.reason == 'Waiting'}";
        scratch.file("w.yaml", format!("{{version: 1, waits: [{{name: w, waiter: Task.a.io, needs: [{need}]}}]}}"));
        run(&["test", "--strict", &scratch.file("w.test.yaml", file)])
    };
    outcome("Waiting", "[Task/x]").says(0, &["1 passed"]);
    outcome("Working", "[]").says(0, &["1 passed"]);
    outcome("Working", "[Task/x]").says(1, &["step 2", "missing    missed wake-up of Task/x"]);
    outcome("Waiting", "[]").says(1, &["step 2", "unexpected missed wake-up of Task/"]);
}
