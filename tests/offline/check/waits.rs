//! Waits, patterns, selectors and other clusters.

use super::*;

fn wait(waiter: &str, work: &str, need: Value) -> String {
    let mut need = need;
    need["name"] = "n".into();
    let clusters = json!({"far": {"of": CLUSTER, "while": "params.on || !capi.paused()", "kubeconfig": {"secret": "object.metadata.name"}}});
    let wait = json!({"name": "w", "waiter": waiter, "while": work, "needs": [need]});
    json!({"version": 1, "params": {"on": false}, "clusters": clusters, "waits": [wait]}).to_string()
}

fn need(need: Value) -> String {
    wait(MACHINE, "true", need)
}

fn to_cluster() -> Value {
    json!({"ref": {"kind": CLUSTER, "from": "object.spec.clusterName"}})
}

#[test]
fn every_part_of_a_wait_is_checked_against_its_own_kind() {
    let far = |kind: &str| json!({"of": [to_cluster(), {"enter": "far"}, {"lookup": {"kind": kind}}], "any": true});
    let selects = |path: &str| need(json!({"of": [{"selects": {"kind": "Pod", "selector": path}}], "any": true}));
    let late = "passed(timestamp(object.metadata.creationTimestamp) + duration('5m')) && int(label('n')) > 1";
    assert_files(
        &["--crds", &repository("fixtures/crds")],
        &[
            (
                need(
                    json!({"of": [to_cluster()], "any": "object.spec.paused && waiter.spec.version != ''", "says": "has(object.status.nodeRef)"}),
                ),
                &[],
            ),
            (wait(MACHINE, late, json!({"reads": "object.spec"})), &[]),
            (wait(MACHINE, "object.spec.paused", json!({"any": true})), &["unknown-field: `Machine"]),
            (
                need(json!({"of": [to_cluster()], "any": "object.spec.pasued"})),
                &["`Cluster ... did you mean `paused`?"],
            ),
            (need(json!({"of": [to_cluster()], "any": "waiter.spec.paused"})), &["unknown-field: `Machine"]),
            (
                need(json!({"of": [to_cluster()], "any": true, "says": "object.spec.paused"})),
                &["unknown-field: `Machine"],
            ),
            (need(json!({"any": "object.spec.version"})), &["wrong-type: expected a boolean"]),
            (
                need(json!({"of": [{"children": {"kind": "Clustre.cluster.x-k8s.io"}}], "none": true})),
                &["unknown-kind"],
            ),
            (need(far("Node")).replace("!capi.paused()", "object.spec.up"), &["unknown-field: `Cluster"]),
            // What another cluster serves is not known here.
            (need(far("Clustre.cluster.x-k8s.io")), &[]),
            (selects("metadata.labels"), &[]),
            (selects("spec.bootstrap"), &["fault wrong-type: expected a label selector ... configRef, dataSecretName"]),
            (selects("spec.version"), &["expected a label selector, and `spec.version` is a string"]),
        ],
    );
}

#[test]
fn a_pattern_allows_any_field_but_a_slip() {
    let infrastructure = |group: &str, test: &str| {
        need(
            json!({"of": [{"ref": {"kind": format!("*Machine.{group}.cluster.x-k8s.io"), "from": "object.spec.infrastructureRef"}}], "any": test}),
        )
    };
    assert_files(
        &["--crds", &repository("fixtures/crds")],
        &[
            (infrastructure("infrastructure", "object.status.ofAnotherProvider && object.kind == 'AWSMachine'"), &[]),
            (
                infrastructure("infrastructure", "object.spec.providerId != ''"),
                &["warning likely-typo ... `providerID`"],
            ),
            (infrastructure("infrastructure", "has(object.metadata.lables)"), &["fault unknown-field"]),
            (
                infrastructure("infrastucture", "true"),
                &["fault unknown-kind ... `*Machine.infrastructure.cluster.x-k8s.io`?"],
            ),
            (infrastructure("other", "true"), &[]),
        ],
    );
}

#[test]
fn a_field_of_another_version_may_stand_beside_its_counterpart() {
    let test = |text: &str| wait(CLUSTER, "true", json!({"any": text}));
    assert_files(
        &["--crds", &repository("fixtures/crds")],
        &[
            (test("object.status.infrastructureReady || object.status.initialization.infrastructureProvisioned"), &[]),
            (test("object.status.infrastructureReady || object.spec.paused"), &["field-of-other-version"]),
            (test("object.status.infrastructureReady || has(object.status.conditions)"), &["field-of-other-version"]),
        ],
    );
}

#[test]
fn a_need_that_can_never_be_met_is_a_fault() {
    let never = "fault never-met: the need `n` can never be met";
    assert_files(
        &[],
        &[
            (need(json!({"any": "deleting() && !deleting()"})), &[never]),
            (need(json!({"none": true})), &["never-met ... give it an `of`"]),
            (need(json!({"of": [to_cluster(), {"where": "capi.paused()"}], "any": "!capi.paused()"})), &[never]),
            (need(json!({"of": [to_cluster(), {"where": "capi.paused()"}], "all": "!capi.paused()"})), &[]),
            (need(json!({"of": [to_cluster()], "any": "object.spec.paused && !waiter.spec.paused"})), &[]),
            (need(json!({"of": [to_cluster(), {"where": "params.on"}], "none": true})), &["fault empty-chain"]),
            (need(json!({"any": "passed(timestamp('2030-01-01T00:00:00Z'))"})), &[]),
            (need(json!({"any": true, "says": "false"})), &["warning never-fires: `says` can never hold"]),
            (
                wait(MACHINE, "!waiter.spec.a", json!({"any": "object.spec.a"})),
                &["warning never-fires ... contradicts `while`"],
            ),
            (wait(MACHINE, "false", json!({"any": true})), &["warning never-fires: `while` can never hold"]),
        ],
    );
}

#[test]
fn the_packs_have_no_finding() {
    let scratch = Scratch::new();
    let sample = repository("fixtures/recordings/snapshot.yaml");
    let published = std::env::var_os("KUBEWAKE_TEST_CRDS").unwrap_or_default();
    let folders = std::env::split_paths(&published).map(|folder| folder.display().to_string()).collect::<Vec<_>>();
    let crds = folders.iter().filter(|folder| !folder.is_empty()).flat_map(|folder| ["--crds", folder.as_str()]);
    let args = ["check", "--pack", "capi,flux,k8s", "--strict", "--sample", &sample];
    let (status, said) = scratch.run(&args.into_iter().chain(crds).collect::<Vec<_>>());
    assert_eq!(status, 0, "{said}");
}

#[test]
fn the_slips_of_a_first_pack_are_found() {
    let with = |key: &str, value: Value, file: String| {
        let mut file: Value = serde_json::from_str(&file).unwrap();
        file[key] = value;
        file.to_string()
    };
    let optional =
        |waiter| with("mayBeAbsent", json!(["*.cluster.x-k8s.io"]), wait(waiter, "true", json!({"any": true})));
    let of_secret = json!([{"ref": {"kind": "Secret", "from": "object.spec.bootstrap.dataSecretName"}}]);
    assert_files(
        &["--crds", &repository("fixtures/crds")],
        &[
            (
                optional("Machines.cluster.x-k8s.io"),
                &["warning likely-typo ... did you mean `Machine.cluster.x-k8s.io`?"],
            ),
            (optional("Novelty.cluster.x-k8s.io"), &[]),
            (need(json!({"of": [to_cluster()], "any": true, "via": ["w"]})), &["likely-typo: `via` names `w`"]),
            (need(json!({"any": "has(object.status.nodeRef)", "via": ["w"]})), &[]),
            (
                need(json!({"of": of_secret, "any": "has(object.stringData.a)"})),
                &["warning unknown-field ... `stringData`"],
            ),
            (need(json!({"of": of_secret, "any": "has(object.data.a)"})), &[]),
        ],
    );
}

#[test]
fn a_sample_in_which_no_waiter_has_work_is_said_to_show_nothing() {
    let scratch = Scratch::new();
    let machine = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": {"namespace": "a", "name": "m"}});
    let sample = scratch.file("sample.json", machine.to_string());
    let report =
        scratch.check(&wait(MACHINE, "deleting()", json!({"of": [to_cluster()], "any": true})), &["--sample", &sample]);
    assert_eq!(report["unsampled"], json!([{"kind": MACHINE, "reason": "no object has work to do in the wait `w`"}]));
}
