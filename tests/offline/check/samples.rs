//! Chains tried on real objects.

use super::*;

const VM: &str = "VSphereMachine.infrastructure.cluster.x-k8s.io";
const RECORDED: &str = "fixtures/recordings/snapshot.yaml";

fn from(kind: &str, steps: Value) -> String {
    rule_file([json!({"watch": kind, "when": "generationChanged()", "map": steps})])
}

fn labelled(key: &str) -> Value {
    json!({"lookup": {"kind": MACHINE, "labels": {key: "object.metadata.name"}}})
}

#[test]
fn the_step_that_leaves_nothing_is_shown_with_the_likely_slip() {
    let machines = labelled("cluster.x-k8s.io/cluster-name");
    let infrastructure = "object.spec.infrastructureRef";
    let reference = |kind: &str, from: &str| json!({"ref": {"kind": kind, "from": from}});
    let typo = labelled("cluster.x-k8s.io/clustername");
    let when = |text| rule_file([when(CLUSTER, text)]);
    assert_files(
        &["--sample", &repository(RECORDED)],
        &[
            (MOVE.to_owned(), &[]),
            (from(CLUSTER, json!([typo])), &["fault likely-typo ... did you mean `cluster.x-k8s.io/cluster-name`?"]),
            (from(CLUSTER, json!([{"union": [[machines], [typo]]}])), &["likely-typo"]),
            (from(CLUSTER, json!([{"union": [[machines], [labelled("team")]]}])), &[]),
            (
                from(CLUSTER, json!([labelled("team")])),
                &["warning empty-chain ... no Machine has `metadata.labels.team` ... finds some"],
            ),
            (
                from(CLUSTER, json!([reference(VM, infrastructure)])),
                &["fault empty-chain ... the VSphereCluster ... a hop may be missing"],
            ),
            (
                from(VM, json!([reference(MACHINE, infrastructure)])),
                &["fault empty-chain ... absent on each ... `referencedBy: {kind: Machine"],
            ),
            (
                from(MACHINE, json!([reference(VM, "object.metadata.name")])),
                &["warning empty-chain ... finds only some ... from: object.spec.infrastructureRef}` finds the same"],
            ),
            (
                from(MACHINE, json!([reference(VM, "object.spec.clusterName")])),
                &["fault empty-chain ... is not there ... from: object.spec.infrastructureRef}` finds some"],
            ),
            (from(MACHINE, json!([{"owner": {"kind": VM}}])), &["fault empty-chain ... `ref: {kind: VSphereMachine"]),
            (
                from(CLUSTER, json!([machines, {"where": "object.metadata.name == 'none'"}])),
                &["warning empty-chain: `where"],
            ),
            // Neither a condition that does not hold just now, nor a kind that the sample lacks, is held against it.
            (from(CLUSTER, json!([{"where": "deleting()"}, machines])), &[]),
            (from(CLUSTER, json!([{"children": {"kind": "Secret"}}])), &[]),
            (
                rule_file([super::when(MACHINE, "changed(label('cluster.x-k8s.io/cluster_name'))")]),
                &["warning likely-typo ... `cluster.x-k8s.io/cluster-name`"],
            ),
            (when("became(object.spec.pasued)"), &[]),
            (when("changed(object.spec.infrastuctureRef)"), &["likely-typo ... `infrastructureRef`"]),
        ],
    );
    let mut proved = serde_saphyr::from_str::<Value>(MOVE).unwrap();
    proved["rules"][0]["map"] = json!([labelled("team")]);
    assert_eq!(
        Scratch::new().check(&proved.to_string(), &["--sample", &repository(RECORDED)])["rules"][0]["waitsFor"],
        "not proved"
    );
}

#[test]
fn only_waiters_with_work_count_and_no_value_of_a_secret_is_shown() {
    let scratch = Scratch::new();
    let sample = scratch.file(
        "sample.yaml",
        "
kind: List
apiVersion: v1
items:
  - {apiVersion: v1, kind: Secret, metadata: {namespace: a, name: s}, data: {to: hunter2}}
  - {apiVersion: v1, kind: Pod, metadata: {namespace: a, name: p}, status: {conditions: [{type: Ready}]}}
  - {apiVersion: v1, kind: Service, metadata: {namespace: a, name: v}, spec: {selector: {app: web}}}
  - {apiVersion: example.com/v1, kind: Widget, metadata: {namespace: b, name: w}, spec: {secret: {namespace: a, name: s}}}
  - {apiVersion: example.com/v1, kind: Widget, metadata: {namespace: a, name: w}, spec: {secret: {name: s}}}",
    );
    let wait = |work: &str, test: &str| {
        let need = json!({"name": "n", "of": [{"selects": {"kind": "Pod", "selector": "spec.selector"}}], test: true});
        json!({"version": 1, "waits": [{"name": "w", "waiter": "Service", "while": work, "needs": [need]}]}).to_string()
    };
    let referring = |everywhere| json!([{"referencedBy": {"kind": WIDGET, "from": "object.spec.secret", "allNamespaces": everywhere}}]);
    let on_secret = |steps| rule_file([json!({"watch": "Secret", "map": steps})]);
    assert_files(
        &["--sample", &sample],
        &[
            (
                wait("true", "any"),
                &["warning empty-chain: `selects Pod by spec.selector` gives nothing for the 1 Service"],
            ),
            (wait("deleting()", "any"), &[]),
            // That the sample has other kinds of the pattern says nothing of the one that is named.
            (from("Pod", json!([{"ref": {"kind": "*.*", "from": "{'kind': 'ConfigMap', 'name': 'c'}"}}])), &[]),
            (wait("true", "none"), &[]),
            (
                on_secret(referring(false)),
                &["fault other-namespaces: Widget/b/w is passed over ... `allNamespaces: true`"],
            ),
            (on_secret(referring(true)), &[]),
            (on_secret(json!([{"ref": {"kind": "Pod", "from": "object.data.to"}}])), &[]),
            (rule_file([when("Secret", "became(object.data.to == 'Hunter2')")]), &[]),
            (
                rule_file([when("Pod", "became(condition('Redy').status == 'True')")]),
                &["likely-typo ... did you mean `Ready`?"],
            ),
        ],
    );
    let report = scratch.check(&from("Pod", json!([{"children": {"kind": "Node"}}])), &["--sample", &sample]);
    assert_eq!(report["unsampled"], json!([{"kind": "Node", "reason": "there is no object"}]));
    let (status, said) = scratch.run(&["check", "rules.yaml", "--sample", &scratch.file("empty.yaml", "")]);
    assert!(status == 2 && said.contains("empty.yaml"), "{said}");
}

#[test]
fn the_sample_tells_which_kinds_have_no_namespace() {
    let scratch = Scratch::new();
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "a", "name": "w"}, "spec": {"class": "c"}});
    let class = json!({"apiVersion": "example.com/v1", "kind": "Class", "metadata": {"name": "c"}});
    let sample = scratch.file("sample.json", format!("{widget}\n{class}\n"));
    let need =
        json!({"name": "n", "of": [{"ref": {"kind": "Class.example.com", "from": "object.spec.class"}}], "any": true});
    let wait = json!({"version": 1, "waits": [{"name": "w", "waiter": WIDGET, "needs": [need]}]});
    assert_files(&["--sample", &sample], &[(wait.to_string(), &[])]);
}
