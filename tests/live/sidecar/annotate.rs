//! The annotate sink, and the guard against waking itself.

use super::*;
use crate::harness::{capi, request};

const ONCE: [&str; 4] = ["--sink", "annotate", "--repeat-after", "0"];

/// Waits until `object` has a value under `key` other than `last`.
async fn next_value(env: &Env, object: &Value, key: &str, last: &str) -> String {
    eventually("a new annotation", async || {
        let found = env.get(object).await["metadata"]["annotations"][key].take();
        found.as_str().filter(|value| *value != last).map(str::to_owned).ok_or_else(|| found.to_string())
    })
    .await
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn sets_a_fresh_value_under_the_chosen_key_and_nothing_else() {
    const FLUX: &str = "reconcile.fluxcd.io/requestedAt";
    let env = Env::shared().await;
    let mut target = secret("s");
    target["metadata"]["annotations"] = json!({"theirs": "kept"});
    target["data"] = json!({"key": "dmFsdWU="});
    env.create(target.clone()).await;
    let _run = env.run(REFER, &[&ONCE[..], &["--annotation", FLUX]].concat()).await;

    let source = env.create(referrer("c", "s")).await;
    let first = next_value(&env, &target, FLUX, "").await;
    env.patch(&source, touch()).await;
    let second = next_value(&env, &target, FLUX, &first).await;
    assert!(humantime::parse_rfc3339(&second).unwrap() > humantime::parse_rfc3339(&first).unwrap());
    let after = env.get(&target).await;
    assert_eq!(after["metadata"]["annotations"], json!({"theirs": "kept", FLUX: second}));
    assert_eq!(after["data"], target["data"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn writes_once_more_by_default_and_then_rests() {
    let env = Env::shared().await;
    let target = env.create(secret("s")).await;
    let mut run = env.run(REFER, &[&["--sink", "annotate"][..], &WITH_METRICS].concat()).await;
    let health = Health::of(&mut run).await;
    env.create(referrer("c", "s")).await;
    let first = next_value(&env, &target, ANNOTATION, "").await;
    let second = next_value(&env, &target, ANNOTATION, &first).await;
    let [first, second] = [first, second].map(|value| humantime::parse_rfc3339(&value).unwrap());
    assert!(second.duration_since(first).unwrap() >= Duration::from_secs(5));
    health.wait_for(r#"queue_depth{sink="annotate"}"#, |depth| depth == 0.0).await;
    assert_eq!(health.metric(r#"delivered_total{sink="annotate"}"#).await, 2.0);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn drops_what_names_no_object_and_creates_nothing() {
    let env = Env::shared().await;
    let bystander = env.create(secret("bystander")).await;
    let mut run = env.run(REFER, &[&ONCE[..], &WITH_METRICS, &["--no-catch-up"]].concat()).await;
    let health = Health::of(&mut run).await;
    let absent = ["absent", "bystander?dryRun=", "bystander#", "..", "by%73tander", "two words", "Bad_Namespace/s"];
    for (number, name) in absent.iter().enumerate() {
        env.create(referrer(&format!("c{number}"), name)).await;
    }
    health.wait_for(r#"targets_gone_total{sink="annotate"}"#, |gone| gone == absent.len() as f64).await;
    assert_eq!(health.metric(r#"queue_depth{sink="annotate"}"#).await, 0.0);
    let path = format!("/api/v1/namespaces/{}/secrets", env.namespace);
    let secrets = request(&env.client, "GET", &path, &Value::Null).await.unwrap();
    assert_eq!(secrets["items"].as_array().unwrap().len(), 1);
    assert_eq!(env.get(&bystander).await, bystander);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn reaches_a_target_with_an_odd_name_and_no_namespace() {
    let env = Env::shared().await;
    let name = format!("{}:who? me", env.namespace);
    env.create(
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}),
    )
    .await;
    let _run = env.run(&REFER.replace("Secret", "ClusterRole.rbac.authorization.k8s.io"), &ONCE).await;
    env.create(referrer("c", &name)).await;
    let escaped = json!({"name": format!("{}:who%3F%20me", env.namespace)});
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": escaped});
    next_value(&env, &role, ANNOTATION, "").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_dry_run_only_logs() {
    let env = Env::shared().await;
    let target = env.create(secret("s")).await;
    let mut run = env.run(REFER, &[&ONCE[..], &["--dry-run"]].concat()).await;
    env.create(referrer("c", "s")).await;
    run.wait_for_log(&format!("would set {ANNOTATION} on {}", env.target("Secret", "s"))).await;
    assert!(run.stop().await.success());
    assert_eq!(env.get(&target).await, target);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_refused_write_is_tried_until_it_is_allowed() {
    let env = Env::shared().await;
    let target = env.create(secret("s")).await;
    env.grant("", &["configmaps"], &["list", "watch"]).await;
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    let mut run = env.run(REFER, &[&ONCE[..], &["--keep-trying", "--kubeconfig", text(&kubeconfig)]].concat()).await;
    env.create(referrer("c", "s")).await;
    run.wait_for_log("cannot deliver the request for Secret/.*forbidden").await;
    env.grant("", &["secrets"], &["patch"]).await;
    next_value(&env, &target, ANNOTATION, "").await;
}

/// Each of these would fire on the sink's own write.
const ON_THE_ANNOTATED_KIND: &str = "
version: 1
rules:
  - {name: anything, watch: Machine.cluster.x-k8s.io}
  - {name: annotations, watch: Machine.cluster.x-k8s.io, when: changed(object.metadata.annotations)}
  - {name: but-status, watch: Machine.cluster.x-k8s.io, when: changedExcept(object.status)}
";

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn its_own_write_fires_no_rule_on_the_annotated_kind() {
    let env = Env::shared().await;
    let mut run = env.run(ON_THE_ANNOTATED_KIND, &[&ONCE[..], &["--sink", "stdout"], &WITH_METRICS].concat()).await;
    let health = Health::of(&mut run).await;
    let machine = env.create(capi::machine("m", "c", "vm")).await;
    health.wait_for(r#"delivered_total{sink="annotate"}"#, |writes| writes >= 3.0).await;
    let before = requests_before(&env, &mut run, capi::machine("marker", "c", "vm")).await;
    assert_eq!(before.iter().map(|request| &request["cause"]["event"]).collect::<Vec<_>>(), ["create"; 3]);

    // Beside another change, it hides nothing.
    let both = json!({"metadata": {"annotations": {ANNOTATION: "now"}}, "spec": {"providerID": "vsphere://1"}});
    env.patch(&machine, both).await;
    let before = requests_before(&env, &mut run, capi::machine("second-marker", "c", "vm")).await;
    assert_eq!(before.iter().filter(|request| name_of(request) == "m").count(), 3);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn its_annotation_copied_to_a_child_fires_no_rule() {
    let rules = "
version: 1
rules:
  - {name: child, watch: Deployment.apps, when: generationChanged(), map: [{owner: {kind: ConfigMap}}]}
";
    let env = Env::shared().await;
    let parent = env.create(config_map("parent")).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "parent", "uid": parent["metadata"]["uid"]});
    let child = |name| {
        let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "none"}]}});
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": pod},
        })
    };
    let mut run = env.run(rules, &[&ONCE[..], &["--sink", "stdout", "--no-catch-up"]].concat()).await;
    let first = env.create(child("child")).await;
    run.expect_targets(&[env.target("ConfigMap", "parent")]).await;

    let value = next_value(&env, &parent, ANNOTATION, "").await;
    let copied = env.patch(&first, json!({"metadata": {"annotations": {ANNOTATION: value}}})).await;
    assert_eq!(copied["metadata"]["generation"], 2, "a Deployment counts its annotations as spec");
    assert_eq!(requests_before(&env, &mut run, child("marker")).await, Vec::<Value>::new());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_loop_through_another_writer_is_slowed_and_logged() {
    let env = Env::shared().await;
    let target = env.create(secret("s")).await;
    let mut run = env.run(REFER, &ONCE).await;
    let source = env.create(referrer("c", "s")).await;
    // This plays a controller that answers each wake-up with a change that fires the rule.
    let mut values = vec![String::new()];
    for _ in 0..9 {
        values.push(next_value(&env, &target, ANNOTATION, values.last().unwrap()).await);
        env.patch(&source, touch()).await;
    }
    let [first, last] = [&values[1], &values[9]].map(|value| humantime::parse_rfc3339(value).unwrap());
    assert!(last.duration_since(first).unwrap() >= Duration::from_secs(3), "{values:?}");
    // A busy machine may be slower than the limit, so this outruns it without waiting for answers.
    eventually("the loop to be logged", async || {
        env.patch(&source, touch()).await;
        run.log().contains("that is a loop").then_some(()).ok_or_else(|| run.log())
    })
    .await;
    run.wait_for_log(&format!("WARN.*{}.*rule=refer", env.target("Secret", "s"))).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_write_that_sets_the_annotation_and_changes_the_spec_is_not_taken_for_our_own() {
    let rules = "{version: 1, rules: [{name: r, watch: Cluster.cluster.x-k8s.io, when: generationChanged(),
        map: [{ref: {kind: Secret, from: object.metadata.name}}]}]}";
    let env = Env::shared().await;
    let cluster = env.create(crate::harness::capi::cluster("c", true)).await;
    let mut run = env.run(rules, &["--sink", "annotate", "--sink", "stdout", "--no-catch-up"]).await;
    let annotation = |time: &str| json!({"annotations": {ANNOTATION: time}});
    env.patch(&cluster, json!({"metadata": annotation("2030-01-01T00:00:00Z")})).await;
    let both = json!({"metadata": annotation("2030-01-01T00:00:01Z"), "spec": {"paused": false}});
    let version = env.patch(&cluster, both).await["metadata"]["resourceVersion"].take();
    assert_eq!(run.next_request().await["cause"]["resourceVersion"], version);
}
