//! Proofs that take in `where` steps and other rules, waivers, and the wait that is offered in a rule's place.

use super::*;

const BOTH: &str = "!capi.paused() && capi.infrastructureReady()";
const VM: &str = "VSphereMachine.infrastructure.cluster.x-k8s.io";

fn machines() -> Value {
    json!({"use": "capi.clusterToObjects", "with": {"kind": MACHINE}})
}

fn to_vm() -> Value {
    json!({"use": "capi.machineToInfraMachine", "with": {"kind": VM}})
}

fn on_cluster(when: &str, waits_for: &str, map: Value) -> Value {
    json!({"watch": CLUSTER, "when": when, "waitsFor": waits_for, "map": map})
}

/// Its targets wait for their Cluster and for their Machine.
fn two_objects() -> Value {
    on_cluster(
        "became(!capi.paused())",
        "!capi.paused()",
        json!([machines(), {"where": "capi.bootstrapDataAvailable()"}, to_vm()]),
    )
}

fn outcomes(file: &str) -> Vec<Value> {
    Scratch::new().check(file, &[])["rules"].as_array().unwrap().iter().map(|rule| rule["waitsFor"].clone()).collect()
}

#[test]
fn a_leading_where_is_part_of_the_proof_and_each_miss_is_shown() {
    let filtered = |filter: &str| rule_file([on_cluster("true", BOTH, json!([{"where": filter}, machines()]))]);
    let unpause = "missed wake-up: the Cluster becomes unpaused";
    let infrastructure = "missed wake-up: infrastructure becomes ready";
    assert_files(
        &[],
        &[
            (filtered("capi.clusterUnpausedAndInfrastructureReady()"), &[]),
            (filtered("!source.spec.paused"), &[]),
            (filtered("capi.clusterUnpaused()"), &["infrastructure becomes ready ... the leading `where` is false"]),
            (filtered("capi.clusterControlPlaneInitialized()"), &[infrastructure, unpause, "the Cluster is created"]),
            (filtered("false"), &["fault empty-chain", infrastructure, unpause, "is created"]),
            (
                rule_file([
                    json!({"watch": CLUSTER, "when": "became(!capi.paused())", "map": [{"where": "capi.paused()"}]}),
                ]),
                &["warning never-fires: this `where` contradicts `when`"],
            ),
            (rule_file([on_cluster("true", BOTH, json!([machines(), {"where": "false"}]))]), &["fault empty-chain"]),
        ],
    );
    let text = Scratch::new().check(&rule_file([on_cluster("false", "!capi.paused()", json!([]))]), &[]).to_string();
    assert!(text.contains("cluster.x-k8s.io/VERSION") && !text.contains("/v1"), "{text}");
}

#[test]
fn rules_with_the_same_targets_and_waits_for_are_proved_together() {
    let unpause = on_cluster("became(!capi.paused())", BOTH, json!([machines()]));
    let ready = |map| on_cluster("became(capi.infrastructureReady())", BOTH, map);
    let spelt_out =
        json!({"lookup": {"kind": MACHINE, "labels": {"cluster.x-k8s.io/cluster-name": "object.metadata.name"}}});
    assert_eq!(outcomes(&rule_file([unpause.clone(), ready(json!([spelt_out]))])), ["proved", "proved"]);
    assert_eq!(
        outcomes(&rule_file([unpause.clone(), ready(json!([{"children": {"kind": MACHINE}}]))])),
        ["missed", "missed"]
    );
    // The second serves only one of the first's two branches.
    let wider =
        on_cluster("became(!capi.paused())", BOTH, json!([{"union": [[machines()], [{"owner": {"kind": "Node"}}]]}]));
    assert_eq!(outcomes(&rule_file([wider, ready(json!([machines()]))])), ["missed", "proved"]);
    assert_files(
        &[],
        &[(rule_file([unpause.clone(), unpause]), &["infrastructure becomes ready ... also missed by `1`"])],
    );
}

#[test]
fn a_where_after_a_hop_needs_a_watch_of_its_own() {
    let second =
        |when: &str, map: Value| rule_file([two_objects(), json!({"watch": MACHINE, "when": when, "map": map})]);
    let after_hop = |test: &str| rule_file([on_cluster("true", BOTH, json!([machines(), {"where": test}, to_vm()]))]);
    let mut without_waits_for = two_objects();
    without_waits_for.as_object_mut().unwrap().remove("waitsFor");
    let missing = "fault missing-watch: missing watch: nothing wakes the VSphereMachine";
    let available = "became(capi.bootstrapDataAvailable())";
    assert_files(
        &[],
        &[
            (rule_file([two_objects()]), &[missing]),
            (rule_file([without_waits_for]), &["warning missing-watch"]),
            (second(available, json!([to_vm()])), &[]),
            (second("generationChanged()", json!([to_vm()])), &[]),
            (second("changed(object.status)", json!([to_vm()])), &["fault missing-watch ... `1` would have to fire"]),
            (second(available, json!([])), &[missing]),
            (
                second(available, json!([{"children": {"kind": VM}}])),
                &["not-proved ... may not lead to the same targets"],
            ),
            (
                rule_file([on_cluster(
                    "true",
                    BOTH,
                    json!([{"lookup": {"kind": MACHINE, "fields": {"status.phase": "'Running'"}}}]),
                )]),
                &["not-proved ... `status.phase`, which may come later"],
            ),
            // No update can make these hold.
            (after_hop("!deleting() && object.metadata.name != 'a'"), &[]),
            (after_hop("object.spec.version == source.spec.topology.version"), &[missing]),
            (after_hop("changed(source.spec)"), &["not-proved ... reads the watched object"]),
        ],
    );
    assert_eq!(outcomes(&rule_file([two_objects()])), ["missed"]);
    let proof = &Scratch::new().check(&second(available, json!([to_vm()])), &[])["proofs"][0];
    assert!(
        proof["covered"][1].as_str().unwrap().ends_with("through `1`") && proof["notCovered"][0].is_string(),
        "{proof}"
    );
}

#[test]
fn the_wait_that_is_offered_wakes_where_the_rule_does_not() {
    let scratch = Scratch::new();
    let report = scratch.check(&rule_file([two_objects()]), &[]);
    let test = "
version: 1
rules: rules.yaml
tests:
  - name: unpause first, bootstrap data second
    given:
      - {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {namespace: a, name: c}, spec: {paused: true}}
      - {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachine, metadata: {namespace: a, name: v}}
      - apiVersion: cluster.x-k8s.io/v1beta2
        kind: Machine
        metadata: {namespace: a, name: m, labels: {cluster.x-k8s.io/cluster-name: c}}
        spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: VSphereMachine, name: v}}
    steps:
      - {patch: Cluster/a/c, with: {spec: {paused: false}}, expect: []}
      - {patch: Machine/a/m, with: {spec: {bootstrap: {dataSecretName: s}}}, expect: [VSphereMachine/a/v]}";
    scratch.file("a.test.yaml", test);
    assert_eq!(scratch.run(&["test"]).0, 1);
    let wait = format!("version: 1\n{}", report["asWaits"][0]["yaml"].as_str().unwrap());
    assert_eq!(scratch.check(&wait, &["--crds", &repository("fixtures/crds")])["findings"], json!([]));
    assert_eq!(scratch.run(&["test"]).0, 0);
}

#[test]
fn every_step_can_be_turned_round() {
    for (step, inverse) in [
        (json!({"owner": {"kind": "Node", "controller": true}}), "children: {kind: Pod, controller: true}"),
        (json!({"children": {"kind": "Node"}}), "owner: {kind: Pod}"),
        (json!({"referencedBy": {"kind": "Node", "from": "object.spec.a"}}), "ref: {kind: Pod, from: object.spec.a}"),
        (
            json!({"selectedBy": {"kind": "Service", "selector": "spec.selector"}}),
            "selects: {kind: Pod, selector: spec.selector}",
        ),
        (
            json!({"selects": {"kind": "Node", "selector": "spec.nodeSelector"}}),
            "selectedBy: {kind: Pod, selector: spec.nodeSelector}",
        ),
        (
            json!({"lookup": {"kind": "Node", "fields": {"spec.all[*].id": "object.spec.id", "spec.role": "\"it's\""}}}),
            "lookup: {kind: Pod, fields: {spec.id: 'object.spec.all.map(x, x.id)'}}",
        ),
    ] {
        let watch = json!({"kind": "Pod", "labels": "a=b"});
        let rule =
            json!({"watch": watch, "when": "deleting()", "waitsFor": "object.spec.a || object.spec.b", "map": [step]});
        let scratch = Scratch::new();
        let wait = scratch.check(&rule_file([rule]), &[])["asWaits"][0]["yaml"].as_str().unwrap().to_owned();
        assert!(wait.contains(inverse) && wait.contains(r#"["b"]) && (object.spec.a || object.spec.b)'"#), "{wait}");
        assert_eq!(scratch.check(&format!("version: 1\n{wait}"), &[])["findings"], json!([]), "{wait}");
    }
}

#[test]
fn a_waiver_takes_one_finding_out_and_proves_nothing() {
    let waived = |waivers: Value| {
        let mut rule = on_cluster("capi.clusterControlPlaneInitialized()", "!capi.paused()", json!([machines()]));
        rule["waive"] = waivers;
        rule_file([rule])
    };
    let waiver = |code: &str, matching: &str| json!({"code": code, "matching": matching, "reason": "it polls"});
    let all = waiver("missed-wake-up", "");
    assert_files(
        &[],
        &[
            (waived(json!([waiver("missed-wake-up", "create")])), &["becomes unpaused"]),
            (waived(json!([waiver("missed-wake-up", "update")])), &["is created"]),
            (waived(json!([waiver("missed-wake-up", "spec.paused")])), &["is created"]),
            (
                waived(json!([waiver("missed-wake-up", "is created")])),
                &["becomes unpaused", "is created", r#"unused-waiver ... a message ... `matching: "create"`"#],
            ),
            (waived(json!([all, waiver("missing-watch", "")])), &["warning unused-waiver: this waives nothing"]),
            (waived(json!([all, waiver("missed-wakeup", "")])), &["no finding has the code ... `missed-wake-up`"]),
            (waived(json!([all, waiver("unknown-field", "")])), &[]),
        ],
    );
    let scratch = Scratch::new();
    let report = scratch.check(&waived(json!([all])), &[]);
    assert_eq!(
        (&report["rules"][0]["waitsFor"], &report["waived"][1]["reason"]),
        (&json!("missed"), &json!("it polls"))
    );
    let (status, text) = scratch.run(&["check", "rules.yaml", "--strict", "--crds", &repository("fixtures/crds")]);
    assert!(status == 0 && text.contains("because: it polls") && !text.contains("proved"), "{text}");
}

#[test]
fn a_waiver_names_a_finding_by_the_text_that_it_points_at() {
    let waived = |matching: &str| {
        let mut rule = when(CLUSTER, "changed(object.spec.one) || changed(object.spec.two)");
        rule["waive"] = json!([{"code": "unknown-field", "matching": matching, "reason": "a fork has it"}]);
        rule_file([rule])
    };
    assert_files(
        &["--crds", &repository("fixtures/crds")],
        &[
            (waived("spec.one"), &["unknown-field ... `spec.two`"]),
            (waived("has no field"), &["`spec.one`", "`spec.two`", "unused-waiver ... write `matching: ... one"]),
        ],
    );
}

#[test]
fn to_waive_the_lack_of_a_proof_is_no_proof() {
    for lookup in [json!({"status.phase": "\"Running\""}), json!({"spec.id": "oldObject.spec.id"})] {
        let map = json!([{"lookup": {"kind": MACHINE, "fields": lookup}}]);
        let mut rule = on_cluster("became(!capi.paused())", "!capi.paused()", map);
        rule["waive"] = json!([{"code": "not-proved", "reason": "it polls"}]);
        let report = Scratch::new().check(&rule_file([rule]), &[]);
        assert_eq!((&report["findings"], &report["waived"][0]["code"]), (&json!([]), &json!("not-proved")));
        assert_eq!((&report["rules"][0]["waitsFor"], &report["proofs"]), (&json!("not proved"), &json!([])));
    }
}

#[test]
fn too_many_routes_hide_no_step_that_rules_out_a_proof() {
    for (fields, outcome) in [
        (json!({"spec.id": "object.spec.id"}), "proved"),
        (json!({"status.phase": "\"Running\""}), "not proved"),
        (json!({"spec.id": "oldObject.spec.id"}), "not proved"),
    ] {
        let mut map = vec![json!({"union": [[], []]}); 9];
        map.push(json!({"union": [[{"lookup": {"kind": MACHINE, "fields": fields}}]]}));
        assert_eq!(
            outcomes(&rule_file([on_cluster("became(!capi.paused())", "!capi.paused()", map.into())])),
            [outcome]
        );
    }
}

#[test]
fn a_number_is_whole_only_if_its_schema_says_so() {
    let scratch = Scratch::new();
    let rule = json!({"watch": WIDGET, "when": "became(object.status.n >= 1)", "waitsFor": "object.status.n > 0"});
    let with_type = |name: &str| {
        let status = json!({"type": "object", "properties": {"n": {"type": name}}});
        let version =
            json!({"name": "v1", "schema": {"openAPIV3Schema": {"type": "object", "properties": {"status": status}}}});
        let spec =
            json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget"}, "versions": [version]});
        let crd = scratch.file("crd.json", json!({"kind": "CustomResourceDefinition", "spec": spec}).to_string());
        scratch.check(&rule_file([rule.clone()]), &["--crds", &crd])
    };
    assert_eq!(with_type("number")["findings"][0]["counterexample"]["changes"][0]["to"], 0.5);
    assert_eq!(with_type("integer")["proofs"][0]["assumed"], json!([]));
    let assumed = scratch.check(&rule_file([rule.clone()]), &[])["proofs"][0]["assumed"].to_string();
    assert!(assumed.contains("`status.n` is an integer"), "{assumed}");
}

#[test]
fn all_over_what_may_be_empty_is_warned_of_and_nothing_is_proved_beside_it() {
    const READY: &str = "object.status.conditions.filter(e, e.type == 'Ready')";
    let file = |test: &str| {
        rule_file([json!({"watch": WIDGET, "when": "changed(object.status, object.spec)", "waitsFor": test})])
    };
    let all = format!("{READY}.all(e, e.status == 'True')");
    assert_files(
        &[],
        &[
            (file(&all), &["warning vacuous-all ... .exists(e, e.status == \"True\")`?"]),
            (file(&format!("has(object.status.conditions) && {all}")), &["vacuous-all"]),
            (file("object.status.parts.all(p, p.ready)"), &["vacuous-all ... size(object.status.parts) > 0"]),
            (file(&format!("size({READY}) > 0 && {all}")), &[]),
            (file(&format!("{READY}.all(e, e.status != 'False')")), &[]),
            (file("object.spec.parts.all(p, p.ready)"), &[]),
        ],
    );
    assert_eq!(outcomes(&file(&all)), ["not proved"]);
    let scratch = Scratch::new();
    assert_eq!(scratch.run(&["check", &scratch.file("rules.yaml", file(&all)), "--strict"]).0, 1);
}

#[test]
fn the_chains_that_a_shard_cannot_follow_are_named() {
    let rule =
        |watch: &str, map: Value| rule_file([json!({"watch": watch, "when": "changed(object.spec)", "map": map})]);
    let wait = |waiter: &str, of: Value| {
        let wait = json!({"name": "w", "waiter": waiter, "needs": [{"name": "n", "of": of, "any": true}]});
        json!({"version": 1, "waits": [wait]}).to_string()
    };
    let pods = json!({"lookup": {"kind": "Pod", "fields": {"spec.nodeName": "object.metadata.name"}}});
    let node = json!({"ref": {"kind": "Node", "from": "object.spec.nodeName"}});
    let secret = |from: &str| json!({"ref": {"kind": "Secret", "from": from}});
    let far = json!({"ref": {"kind": "Secret", "from": "object.spec.name", "namespace": "object.spec.where"}});
    let everywhere = rule(WIDGET, json!([{"lookup": {"kind": "Pod", "allNamespaces": true}}]));
    assert_files(
        &["--sharded"],
        &[
            (rule("Node", json!([pods])), &[]),
            (rule(WIDGET, json!([far])), &[]),
            (wait("Pod", json!([node])), &[]),
            (wait(WIDGET, json!([secret("object.spec.secretRef.name")])), &[]),
            (everywhere.clone(), &["fault crosses-namespaces: ... `allNamespaces`"]),
            (rule("Pod", json!([node, pods])), &["fault crosses-namespaces: ... a Node has no namespace"]),
            (wait("Node", json!([pods])), &["fault crosses-namespaces: ... a Node has no namespace"]),
            (wait(WIDGET, json!([far])), &["fault crosses-namespaces: ... has `namespace`"]),
            (
                wait(WIDGET, json!([secret("object.spec.secretRef")])),
                &["warning crosses-namespaces: ... may name another"],
            ),
        ],
    );
    assert_files(&[], &[(everywhere, &[])]);
}
