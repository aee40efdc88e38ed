//! Kinds that are known only at run time.

use super::*;

const GROUP: &str = "providers.example.com";

async fn install(env: &Env, kind: &str, scope: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GROUP}")},
        "spec": {"group": GROUP, "scope": scope, "names": {"kind": kind, "plural": plural},
                 "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    });
    env.server.install_custom_crd(&crd).await;
}

async fn server_with(kinds: &[&str]) -> Env {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    for kind in kinds {
        install(&env, kind, "Namespaced").await;
    }
    env
}

fn object(kind: &str, name: &str, ready: bool) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": {"name": name}, "status": {"ready": ready}})
}

fn referrer(name: &str, kind: &str) -> Value {
    config_map(name, json!({"apiGroup": GROUP, "kind": kind, "name": name}))
}

async fn wait_for_watches(env: &Env, resource: &str, count: usize) {
    eventually(&format!("{count} watches of {resource}"), async || {
        let open = env.server.open_watches(resource).await;
        (open == count).then_some(()).ok_or_else(|| format!("there are {open}"))
    })
    .await;
}

const BY_REFERENCE: &str = "
version: 1
waits:
  - name: part
    waiter: ConfigMap
    while: has(object.data.kind)
    needs: [{name: ready, of: [{ref: {kind: '*.providers.example.com', from: object.data}}], any: object.status.ready}]
";

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn one_wait_serves_a_provider_that_is_installed_later_and_lets_go_of_one_that_is_removed() {
    let rules = "
version: 1
waits:
  - name: any-provider
    waiter: '*Machine.providers.example.com'
    while: '!object.status.ready'
    needs: [{name: data, of: [{ref: {kind: ConfigMap, from: object.metadata.name}}], any: true}]
";
    let env = server_with(&["FirstMachine", "FirstCluster"]).await;
    let first = env.create(object("FirstMachine", "one", false)).await;
    let args = [&WITH_METRICS[..], &["--sink", "annotate", "--sink", "stdout", "--no-catch-up"]].concat();
    let mut run = env.run(rules, &args).await;
    env.create(config_map("one", json!({}))).await;
    run.expect_targets(&[env.target("FirstMachine", "one")]).await;
    env.wait_for_annotation(&first).await;
    assert_eq!(env.server.open_watches("firstclusters").await, 0);

    install(&env, "SecondMachine", "Namespaced").await;
    env.create(config_map("two", json!({}))).await;
    let second = env.create(object("SecondMachine", "two", false)).await;
    run.expect_targets(&[env.target("SecondMachine", "two")]).await;
    env.wait_for_annotation(&second).await;

    wait_for_metric(&mut run, r#"objects\{kind="FirstMachine.* 1$"#, true).await;
    env.server.remove_crd(&format!("firstmachines.{GROUP}")).await;
    wait_for_metric(&mut run, r#"objects\{kind="FirstMachine"#, false).await;
    assert_eq!(metrics(&mut run).await.0, 200);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_kind_is_watched_from_its_first_reference_to_its_last_and_is_recorded() {
    let env = server_with(&["Bucket", "Topic"]).await;
    env.create_all([object("Bucket", "there", true), object("Bucket", "unready", false)]).await;
    let mut run = env.run(BY_REFERENCE, &WITH_METRICS).await;
    let rules = env.rules(BY_REFERENCE);
    let recorder = record(&env, &rules).await;
    assert_eq!(env.server.open_watches("buckets").await, 0);

    let referrers = [env.create(referrer("unready", "Bucket")).await, env.create(referrer("there", "Bucket")).await];
    run.expect_targets(&[env.target("ConfigMap", "there")]).await;
    env.patch(&object("Bucket", "unready", false), json!({"status": {"ready": true}})).await;
    run.expect_targets(&[env.target("ConfigMap", "unready")]).await;
    assert_eq!(env.server.open_watches("topics").await, 0);

    env.create(object("Bucket", "last", false)).await;
    let (_, requests) = replay(&env, &rules, recorder, r#""last""#).await;
    let mut woken = Vec::from_iter(requests.iter().map(target_of));
    woken.sort();
    woken.dedup();
    assert_eq!(woken, ["there", "unready"].map(|name| env.target("ConfigMap", name)));

    wait_for_watches(&env, "buckets", 1).await;
    for referrer in &referrers {
        env.delete(referrer).await;
    }
    wait_for_watches(&env, "buckets", 0).await;
    wait_for_metric(&mut run, r#"objects\{kind="Bucket"#, false).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_forbidden_kind_holds_up_only_those_who_need_it_and_is_named() {
    let rule = "
rules:
  - name: onward
    watch: ConfigMap
    map: [{ref: {kind: '*.*', from: object.data}}, {where: object.status.ready}]
";
    let env = server_with(&["Bucket", "Topic"]).await;
    env.create_all([object("Bucket", "allowed", true), object("Topic", "forbidden", true)]).await;
    env.grant("", &["configmaps"], &["watch", "list"]).await;
    env.grant(GROUP, &["buckets"], &["watch", "list"]).await;
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    let args = [&WITH_METRICS[..], &["--kubeconfig", kubeconfig.to_str().unwrap()]].concat();
    let mut run = env.run(&format!("{BY_REFERENCE}{rule}"), &args).await;

    // For the wait the need is unknown, which counts as met. The rule's firing is kept.
    env.create(referrer("forbidden", "Topic")).await;
    run.expect_targets(&[env.target("ConfigMap", "forbidden")]).await;
    run.wait_for_log("cannot watch Topic.providers.example.com.*forbidden").await;
    wait_for_metric(&mut run, r#"watch_state\{kind="Topic.*state="failing"\} 1$"#, true).await;
    wait_for_metric(&mut run, r#"unknown_needs_total\{rule="part"\} 1$"#, true).await;
    env.create(referrer("allowed", "Bucket")).await;
    run.expect_targets(&[env.target("ConfigMap", "allowed"), env.target("Bucket", "allowed")]).await;
    assert_eq!(metrics(&mut run).await.0, 200);

    env.grant(GROUP, &["topics"], &["watch", "list"]).await;
    run.expect_targets(&[env.target("ConfigMap", "forbidden"), env.target("Topic", "forbidden")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_rule_watches_and_searches_by_pattern_and_finds_out_that_a_target_has_no_namespace() {
    let rules = "
version: 1
rules:
  - {name: named, watch: ConfigMap, map: [{ref: {kind: '*.*', from: object.data}}]}
  - {name: searched, watch: Secret, map: [{children: {kind: '*Machine.providers.example.com'}}]}
  - {name: watched, watch: '*Machine.providers.example.com', when: became(object.status.ready)}
";
    let env = server_with(&[]).await;
    install(&env, "Zone", "Cluster").await;
    let mut run = env.run(rules, &[]).await;
    env.create(referrer("z", "Zone")).await;
    while target_of(&run.next_request().await) != "Zone/z" {}

    // The firing is older than the watch of the child's kind.
    install(&env, "LateMachine", "Namespaced").await;
    let owner = env.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "owner"}})).await;
    env.create(owned(object("LateMachine", "child", false), &owner)).await;
    env.create(object("LateMachine", "ready", true)).await;
    run.expect_targets(&["child", "ready"].map(|name| env.target("LateMachine", name))).await;
}
