//! The pack `capi` on what Cluster API's real controllers left behind.

use std::{collections::BTreeMap, fs, io::Read};

use serde_json::{Value, json};

use super::{assert_findings, change, doctor, roots};
use crate::{
    forms::gzip,
    program::{Ran, Scratch, json_lines, repository, run},
};

fn path(name: &str) -> String {
    format!("fixtures/dumps/{name}.yaml.gz")
}

fn objects(name: &str) -> Vec<Value> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(fs::File::open(repository(&path(name))).unwrap()).read_to_string(&mut text).unwrap();
    serde_json::from_value(serde_saphyr::from_str::<Value>(&text).unwrap()["items"].take()).unwrap()
}

fn for_each_truth(mut diagnose: impl FnMut(&str) -> Ran) {
    let text = fs::read_to_string(repository("fixtures/dumps/truth.json")).unwrap();
    let truths: BTreeMap<String, Value> = serde_json::from_str(&text).unwrap();
    assert_eq!(truths.len(), 16);
    for (name, truth) in truths {
        let ran = diagnose(&name);
        assert_eq!(json!(roots(&ran)), truth["roots"], "{name}: {}", ran.out);
        for finding in json_lines(&ran.out) {
            let detail = finding["detail"].as_str().unwrap();
            assert!(detail.contains(truth["mentions"].as_str().unwrap()), "{name}: {detail}");
        }
    }
}

/// It is never edited: it stands for those that users have.
#[test]
fn a_dump_that_the_first_release_saved_opens_whole() {
    let dump = "fixtures/format-1/saved-dump.json";
    let ran = run(&["doctor", "--pack=k8s", "-o", "json", dump]);
    assert_eq!(ran.says(1, &[]).out, include_str!("../../../fixtures/format-1/saved-dump.findings.jsonl"));
    assert!(!ran.err.contains("warning"), "{}", ran.err);
    run(&["eval", "object.spec.containers.map(c, c.args)", dump]).says(0, &["--password=hunter-arg"]);
}

#[test]
fn an_object_of_a_misspelt_kind_is_not_passed_over_in_silence() {
    let pod = |kind| json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": "a", "name": "p"}});
    doctor(&[pod("Pod"), pod("pod")], &["--pack=k8s"]).says(3, &["`pod` were passed over", "input was left out"]);
}

#[test]
fn each_dump_gives_exactly_its_roots() {
    for_each_truth(|name| run(&["doctor", &path(name), "-o", "json"]));
}

/// Moves the fields that the two versions spell differently.
fn in_v1beta1(mut object: Value) -> Value {
    const MOVES: &str = "
        /status/conditions /status/v1beta2/conditions
        /status/deprecated/v1beta1/conditions /status/conditions
        /status/initialization/infrastructureProvisioned /status/infrastructureReady
        /status/initialization/bootstrapDataSecretCreated /status/bootstrapReady
        /status/initialization/controlPlaneInitialized /status/initialized
        /status/initialization/provisioned /status/ready
        /status/initialization/dataSecretCreated /status/ready
        /spec/machineTemplate/spec/infrastructureRef /spec/machineTemplate/infrastructureRef
        /spec/topology/classRef/name /spec/topology/class
        /spec/infrastructure/templateRef /spec/infrastructure/ref
        /spec/controlPlane/templateRef /spec/controlPlane/ref
        /spec/controlPlane/machineInfrastructure/templateRef /spec/controlPlane/machineInfrastructure/ref
        /spec/workers/machineDeployments/0/bootstrap/templateRef /spec/workers/machineDeployments/0/template/bootstrap/ref";
    for (from, to) in MOVES.trim().lines().map(|line| line.trim().split_once(' ').unwrap()) {
        if let Some(value) = object.pointer_mut(from).map(Value::take) {
            *to[1..].split('/').fold(&mut object, |at, key| if key == "0" { &mut at[0] } else { &mut at[key] }) = value;
        }
    }
    let references = regex::Regex::new(r#""apiGroup":"([^"]+)""#).unwrap();
    let text = object.to_string().replace("k8s.io/v1beta2", "k8s.io/v1beta1");
    serde_json::from_str(&references.replace_all(&text, r#""apiVersion":"$1/v1beta1""#)).unwrap()
}

#[test]
fn the_same_states_in_v1beta1_give_the_same_roots() {
    for_each_truth(|name| doctor(&objects(name).into_iter().map(in_v1beta1).collect::<Vec<_>>(), &["-o", "json"]));
}

#[test]
fn one_file_for_each_object_in_any_order_gives_the_same_and_the_newer_of_two_states_counts() {
    let scratch = Scratch::new();
    let mut objects = objects("pause-forgotten");
    for (number, object) in objects.iter().enumerate() {
        scratch.file(&format!("all/{}.json.gz", 99 - number), gzip(object.to_string()));
    }
    change(&mut objects, "Cluster", "app", json!({"metadata": {"resourceVersion": "1"}, "spec": {"paused": null}}));
    let all = scratch.path("all");
    let older = scratch.file("older.json", objects[0].to_string());
    let whole = run(&["doctor", &path("pause-forgotten")]);
    whole.says(1, &["spec.paused is true"]);
    assert_eq!(
        [run(&["doctor", &all, &older]), run(&["doctor", &older, &all])].map(|ran| ran.out),
        [whole.out.as_str(); 2]
    );
}

#[test]
fn a_paused_cluster_with_500_machines_is_one_root_on_one_screen() {
    let mut objects = objects("pause-forgotten");
    let worker = objects.iter().filter(|object| object["metadata"]["name"] == "app-md-0-6nnfs-89dr5");
    let worker = serde_json::to_string(&worker.collect::<Vec<_>>()).unwrap();
    for number in 0..497 {
        objects.extend(serde_json::from_str::<Vec<Value>>(&worker.replace("89dr5", &number.to_string())).unwrap());
    }
    let ran = doctor(&objects, &[]);
    ran.says(1, &["blocked Cluster/case2/app", "500 Machines wait for unpause", "1 finding"]);
    assert!(ran.out.lines().count() <= 24 && ran.out.lines().all(|line| line.chars().count() <= 100), "{}", ran.out);
}

fn condition(name: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": name, "status": status, "reason": reason, "message": message})
}

/// These are written after the reconcilers' source, and were not recorded.
#[test]
fn other_faults_have_one_root_each() {
    let healthy = objects("healthy-plain");
    let namespace = healthy[0]["metadata"]["namespace"].as_str().unwrap();
    let check = |changes: &[(&str, &str, Value)], gone: (&str, &str), wanted: &str, mention: &str| {
        let mut objects = healthy.clone();
        for (kind, name, patch) in changes {
            change(&mut objects, kind, name, patch.clone());
        }
        objects.retain(|object| object["kind"] != gone.0 || object["metadata"]["name"] != gone.1);
        assert_findings(&objects, &[], &[&wanted.replace("NS", namespace)]).says(1, &[mention]);
    };
    let says = |conditions: &[&Value]| json!({"status": {"conditions": conditions}});
    let worker = "app-md-t6624-472xp";
    let nothing = ("", "");
    let short = |kind| (kind, "app-md", json!({"status": {"readyReplicas": 1}}));
    let not_ready = condition("Ready", "False", "NotReady", "");
    let unwell = |cause: &Value| {
        [("Machine", worker, says(&[&not_ready, cause])), short("MachineSet"), short("MachineDeployment")]
    };

    let kubelet = condition("NodeReady", "Unknown", "Unknown", "Kubelet stopped posting node status.");
    check(&unwell(&kubelet), nothing, "blocked Machine/NS/app-md-t6624-472xp", "Kubelet stopped");

    let infrastructure = condition("InfrastructureReady", "False", "Deleted", "");
    check(
        &unwell(&infrastructure),
        ("VSphereMachine", worker),
        "absent VSphereMachine/NS/app-md-t6624-472xp",
        "does not exist",
    );
    let powered_off = ("VSphereMachine", worker, says(&[&condition("Ready", "False", "PoweredOff", "")]));
    let changes = [&unwell(&infrastructure)[..], &[powered_off]].concat();
    check(&changes, nothing, "blocked VSphereMachine/NS/app-md-t6624-472xp", "PoweredOff");

    let initialized = condition("ControlPlaneInitialized", "True", "Initialized", "");
    let cut_off =
        ("Cluster", "app", says(&[&initialized, &condition("RemoteConnectionProbe", "False", "ProbeFailed", "")]));
    let changes = [&unwell(&condition("NodeReady", "Unknown", "ConnectionDown", ""))[..], &[cut_off]].concat();
    check(&changes, nothing, "blocked Cluster/NS/app", "cannot reach its API server");

    let annotated = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}});
    check(
        &[("KubeadmControlPlane", "app-cp", annotated)],
        nothing,
        "blocked KubeadmControlPlane/NS/app-cp",
        "annotation",
    );

    let reference = json!({"spec": {"infrastructureRef": {"name": "app-mastr"}}});
    let upgrade = (
        "KubeadmControlPlane",
        "app-cp",
        json!({"metadata": {"generation": 2}, "spec": {"machineTemplate": reference}}),
    );
    check(&[upgrade], nothing, "absent VSphereMachineTemplate/NS/app-mastr", "Did you mean app-master?");

    let skew = condition("ScalingUp", "True", "ScalingUp", "blocked because of the kubernetes version skew policy");
    let three = |kind| (kind, "app-md", json!({"spec": {"replicas": 3}, "status": {"conditions": [skew]}}));
    check(&[three("MachineSet"), three("MachineDeployment")], nothing, "blocked MachineSet/NS/app-md-t6624", "skew");

    let deletion = |reason, message| {
        let metadata = json!({"deletionTimestamp": "2026-12-26T05:15:00Z", "finalizers": ["a.example.com/keep"],
            "annotations": {"pre-drain.delete.hook.machine.cluster.x-k8s.io/backup": ""}});
        json!({"metadata": metadata, "status": {"conditions": [condition("Deleting", "True", reason, message)]}})
    };
    let hooked = ("Machine", worker, deletion("WaitingForPreDrainHook", "hooks: backup"));
    check(&[hooked, short("MachineSet")], nothing, "blocked Machine/NS/app-md-t6624-472xp", "hooks: backup");
    check(
        &[("Cluster", "app", deletion("DeletionCompleted", ""))],
        nothing,
        "blocked Cluster/NS/app",
        "a.example.com/keep",
    );
}

#[test]
fn a_class_that_the_dump_cannot_show_is_unknown_and_not_absent() {
    let mut objects = objects("class-missing-template");
    objects.retain(|object| object["kind"] == "Cluster");
    assert_findings(&objects, &[], &["unknown Cluster/ns17/app"]).says(1, &["ClusterClass standard"]);
}

#[test]
fn a_version_that_is_older_than_the_pack_is_judged_by_its_status_alone() {
    let status = json!({"infrastructureReady": true, "conditions": [condition("Ready", "True", "", "")]});
    let spec = json!({"infrastructureRef": {"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha3", "kind": "AWSCluster", "name": "c"}});
    let cluster = json!({"apiVersion": "cluster.x-k8s.io/v1alpha3", "kind": "Cluster", "metadata": {"namespace": "a", "name": "c"},
        "spec": spec, "status": status});
    let provided = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha3", "kind": "AWSCluster",
        "metadata": {"namespace": "a", "name": "c"}, "status": {"ready": true}});
    assert_findings(&[cluster, provided], &[], &[]).says(0, &["do not know cluster.x-k8s.io/v1alpha3"]);
}

#[test]
fn a_list_whose_kind_is_in_another_case_hides_no_item() {
    let item =
        r#"{"apiVersion": "a.io/v1", "kind": "Widget", "metadata": {"name": "w"}, "status": {"phase": "Failed"}}"#;
    for text in [
        format!(r#"{{"apiVersion": "v1", "kind": "LIST", "items": [{item}]}}"#),
        format!("apiVersion: v1\nkind: list\nitems:\n- {item}\n"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("dump");
        std::fs::write(&path, text).unwrap();
        crate::program::run(&["doctor", path.to_str().unwrap()]).says(1, &["Widget/w"]);
    }
}
