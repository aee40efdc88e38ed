//! Packs wherever rules are named, and `flux` and `k8s` under `doctor`.

use serde_json::{Value, json};

use super::{assert_findings, change};
use crate::program::{MOVE_EVENTS, MOVE_RULES, Scratch, kubewake, run};

#[test]
fn every_wait_of_a_pack_fires_or_is_seen_blocked_in_a_test() {
    let ran = run(&["test", "predicates/packs", "--strict"]);
    assert!(
        !ran.says(0, &["capi.test.yaml", "flux.test.yaml", "k8s.test.yaml"]).out.contains("warning"),
        "{}",
        ran.out
    );
}

#[test]
fn a_printed_pack_is_a_rule_file_that_does_the_same() {
    let scratch = Scratch::new();
    let copy = scratch.file("capi.yaml", kubewake(&["library", "--pack", "capi"]));
    let requests = kubewake(&["replay", "--pack", "capi", MOVE_EVENTS]);
    assert!(requests.contains("capi-unpaused"), "{requests}");
    assert_eq!(kubewake(&["replay", &copy, MOVE_EVENTS]), requests);
    run(&["replay", "--pack", "capi,capi", "--rules", MOVE_RULES, MOVE_EVENTS])
        .says(0, &["capi-unpaused", "wake-vsphere-machines"]);
    run(&["library"]).says(0, &["--pack capi", "--pack flux", "--pack k8s"]);
    let unmended = "never wakes for them:\n      flux-kustomization-dependency\n      flux-release-dependency\n";
    assert!(kubewake(&["library", "flux"]).ends_with(unmended));
    run(&["graph", "--pack", "flux"]).says(0, &["flux-release"]);
    run(&["check", "--pack", "cpai"]).says(2, &["capi"]);
    run(&["test", &scratch.file("a.test.yaml", "{version: 1, packs: [fulx], tests: []}")])
        .says(2, &["did you mean `flux`?"]);
}

/// `KUBEWAKE_UPSTREAM_CRDS` names more folders of CRDs, separated as in `PATH`. Each is checked on its own.
#[test]
fn the_packs_pass_check() {
    let folders = std::env::var_os("KUBEWAKE_UPSTREAM_CRDS").unwrap_or_default();
    let folders = std::env::split_paths(&folders).filter(|folder| folder.is_dir());
    for crds in folders.map(|folder| format!("--crds={}", folder.display())).map(Some).chain([None]) {
        let args = ["check", "--pack", "capi,flux,k8s"].into_iter().chain(crds.as_deref());
        run(&args.collect::<Vec<_>>()).says(0, &["0 faults, 0 warnings"]);
    }
}

fn flux(kind: &str, key: &str, spec: Value, ready: (&str, &str, &str)) -> Value {
    let group = match kind {
        "Kustomization" => "kustomize",
        "HelmRelease" => "helm",
        _ => "source",
    };
    let (namespace, name) = key.split_once('/').unwrap();
    let conditions = json!([{"type": "Ready", "status": ready.0, "reason": ready.1, "message": ready.2}]);
    json!({"apiVersion": format!("{group}.toolkit.fluxcd.io/v1"), "kind": kind, "spec": spec,
        "metadata": {"namespace": namespace, "name": name, "generation": 1},
        "status": {"observedGeneration": 1, "conditions": conditions}})
}

#[test]
fn flux_is_followed_through_dependencies_and_sources() {
    let source = json!({"kind": "GitRepository", "name": "git", "namespace": "flux"});
    let waiting = ("False", "DependencyNotReady", "dependency 'a/base' is not ready");
    let mut objects = vec![
        flux(
            "Kustomization",
            "a/base",
            json!({"sourceRef": source}),
            ("False", "ArtifactFailed", "Source artifact not found"),
        ),
        flux("Kustomization", "a/app", json!({"sourceRef": source, "dependsOn": [{"name": "base"}]}), waiting),
    ];
    assert_findings(&objects, &[], &["unknown Kustomization/a/base"]).says(1, &["GitRepository git"]);
    objects.push(flux(
        "GitRepository",
        "flux/git",
        json!({}),
        ("False", "GitOperationFailed", "authentication required"),
    ));
    assert_findings(&objects, &[], &["blocked GitRepository/flux/git"]).says(1, &["authentication required"]);

    let ready = json!([{"type": "Ready", "status": "True"}]);
    change(
        &mut objects,
        "GitRepository",
        "git",
        json!({"status": {"artifact": {"revision": "r"}, "conditions": ready}}),
    );
    assert_findings(&objects, &[], &["missed Kustomization/a/base"]).says(1, &["reconcile.fluxcd.io/requestedAt="]);
    change(&mut objects, "Kustomization", "base", json!({"spec": {"dependsOn": [{"name": "app"}]}}));
    assert_findings(&objects, &[], &["deadlock Kustomization/a/app"]);
    change(&mut objects, "Kustomization", "base", json!({"spec": {"suspend": true}}));
    assert_findings(&objects, &[], &["blocked Kustomization/a/base"]).says(1, &["flux resume"]);
}

#[test]
fn a_deployment_is_followed_to_the_container_that_fails_or_to_its_node() {
    let owned = |kind: &str, name: &str, owner: &str| {
        let metadata = json!({"namespace": "a", "name": name, "uid": name, "ownerReferences": [{"uid": owner}]});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": {"replicas": 1}, "status": {"replicas": 1}})
    };
    let waiting = json!({"reason": "ImagePullBackOff", "message": "Back-off pulling image \"web:2\""});
    let mut objects = [
        owned("Deployment", "web", ""),
        owned("ReplicaSet", "web-1", "web"),
        owned("Pod", "web-1-a", "web-1"),
        owned("Node", "n", ""),
    ];
    let status = json!({"phase": "Pending", "containerStatuses": [{"name": "app", "state": {"waiting": waiting}}]});
    change(
        &mut objects,
        "Pod",
        "web",
        json!({"apiVersion": "v1", "spec": {"replicas": null, "nodeName": "n"}, "status": status}),
    );
    change(&mut objects, "Node", "n", json!({"apiVersion": "v1", "metadata": {"namespace": null}, "spec": null}));
    assert_findings(&objects, &[], &["blocked Pod/a/web-1-a"])
        .says(1, &["app is waiting (ImagePullBackOff): Back-off", "Deployment"]);
    change(&mut objects, "Node", "n", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    assert_findings(&objects, &[], &["blocked Node/n"]);
}
