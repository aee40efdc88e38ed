//! No wake-up is lost when the server, the network or kubewake itself fails.

mod lists;
mod unseen;

use std::path::Path;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::proxy::{Fault, Proxy};
use crate::harness::{ADMIN, Env, Options, Run, capi, eventually, target_of};

const MOVE: &str = include_str!("../../../examples/move.rules.yaml");
const CONFIG_RULE: &str = "  - {name: config, watch: ConfigMap}\n";
const CAPI: &str = "cluster.x-k8s.io";

/// A paused Cluster `c` with one Machine, whose VSphereMachine is `vm`.
async fn paused_cluster(env: &Env) -> Value {
    env.create(capi::machine("m", "c", "vm")).await;
    env.create(capi::cluster("c", true)).await
}

fn start(env: &Env, rules: &str, kubeconfig: &Path, args: &[&str]) -> Run {
    let mut command = env.kubewake();
    command
        .arg("run")
        .arg(env.rules(rules))
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .args(["-n", &env.namespace])
        .args(args);
    env.spawn(&mut command)
}

/// The move rule behind a proxy, with both of its watches open.
async fn proxied(env: &Env, args: &[&str]) -> (Proxy, Run) {
    let proxy = Proxy::start(env).await;
    let mut run = start(env, MOVE, &proxy.kubeconfig, args);
    run.ready().await;
    until("both watches", || proxy.watches("clusters") > 0 && proxy.watches("machines") > 0).await;
    (proxy, run)
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    eventually(what, async || holds().then_some(()).ok_or_else(|| "not yet".to_owned())).await;
}

async fn expect_vm(env: &Env, run: &mut Run, name: &str) -> Value {
    run.expect_targets(&[env.target("VSphereMachine", name)]).await.remove(0)
}

fn schemaless_crd(kind: &str, plural: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.faults.example.com")},
        "spec": {"group": "faults.example.com", "scope": scope, "names": {"kind": kind, "plural": plural},
                 "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    })
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_change_made_around_a_restart_of_the_server_is_not_lost() {
    let env = Env::private().await;
    let cluster = paused_cluster(&env).await;
    let mut run = env.run(MOVE, &[]).await;

    env.server.kill_apiserver();
    run.wait_for_log("cannot watch Cluster").await;
    // Stopped, so that the change is surely made before it has reconnected.
    run.signal(Signal::STOP);
    env.server.start_apiserver().await;
    env.patch(&cluster, capi::paused(false)).await;
    env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
    env.server.start_apiserver().await;
    run.signal(Signal::CONT);

    expect_vm(&env, &mut run, "vm").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn expired_history_hides_neither_a_there_and_back_change_nor_a_delete() {
    let env = Env::private_with(Options { flags: &["--watch-cache=false"], ..Options::default() }).await;
    let back = paused_cluster(&env).await;
    env.patch(&back, capi::paused(false)).await;
    env.create(capi::machine("m2", "gone", "orphan")).await;
    let gone = env.create(capi::cluster("gone", true)).await;
    env.create(capi::machine("m3", "still", "asleep")).await;
    env.create(capi::cluster("still", false)).await;
    let (proxy, mut run) = proxied(&env, &["--no-catch-up"]).await;

    proxy.set("clusters", Fault::Cut);
    run.wait_for_log("cannot watch Cluster").await;
    env.patch(&back, capi::paused(true)).await;
    env.patch(&back, capi::paused(false)).await;
    env.delete(&gone).await;
    env.server.compact().await;
    proxy.set("clusters", Fault::None);

    let requests =
        run.expect_targets(&[env.target("VSphereMachine", "vm"), env.target("VSphereMachine", "orphan")]).await;
    let causes: Vec<_> =
        requests.iter().map(|request| json!([request["cause"]["event"], request["cause"]["catchUp"]])).collect();
    assert_eq!(causes, [json!(["update", true]), json!(["delete", true])]);
    assert_eq!((proxy.lists("clusters"), proxy.lists("machines")), (2, 1));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_connection_that_goes_silent_is_replaced_and_resumed() {
    let env = Env::shared().await;
    let cluster = paused_cluster(&env).await;
    let (proxy, mut run) = proxied(&env, &["--watch-timeout", "5s"]).await;

    proxy.set("clusters", Fault::Silenced);
    let unpaused = env.patch(&cluster, capi::paused(false)).await;

    let request = expect_vm(&env, &mut run, "vm").await;
    assert_eq!(request["cause"]["resourceVersion"], unpaused["metadata"]["resourceVersion"]);
    run.wait_for_log("cannot watch Cluster.*no answer within").await;
    assert_eq!(proxy.lists("clusters"), 1);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_machine_that_its_clusters_event_overtook_is_woken() {
    let env = Env::shared().await;
    let cluster = paused_cluster(&env).await;
    let (proxy, mut run) = proxied(&env, &[]).await;
    env.patch(&cluster, capi::paused(false)).await;
    expect_vm(&env, &mut run, "vm").await;

    proxy.set("machines", Fault::Held);
    env.create(capi::machine("late", "c", "late-vm")).await;
    let ready = env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
    expect_vm(&env, &mut run, "vm").await;
    proxy.set("machines", Fault::None);

    let request = expect_vm(&env, &mut run, "late-vm").await;
    assert_eq!(request["cause"]["resourceVersion"], ready["metadata"]["resourceVersion"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_firing_closes_once_a_later_watch_has_run_its_course() {
    let env = Env::shared().await;
    let cluster = paused_cluster(&env).await;
    env.create(capi::machine("m2", "other", "other-vm")).await;
    let other = env.create(capi::cluster("other", true)).await;
    let (proxy, mut run) = proxied(&env, &["--watch-timeout", "3s"]).await;
    env.patch(&cluster, capi::paused(false)).await;
    expect_vm(&env, &mut run, "vm").await;

    let renewed = async || {
        let before = proxy.watches("machines");
        until("two more watches", || proxy.watches("machines") > before + 2).await;
    };
    renewed().await;
    env.create(capi::machine("new", "c", "new-vm")).await;
    renewed().await;
    env.patch(&other, capi::paused(false)).await;
    expect_vm(&env, &mut run, "other-vm").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn nothing_is_mapped_until_every_kind_is_listed_and_a_list_times_out() {
    let env = Env::shared().await;
    let cluster = paused_cluster(&env).await;
    let proxy = Proxy::start(&env).await;
    proxy.set("machines", Fault::Held);
    let mut run = start(&env, MOVE, &proxy.kubeconfig, &["--list-timeout", "3s"]);
    until("the Clusters' watch", || proxy.watches("clusters") > 0).await;
    env.patch(&cluster, capi::paused(false)).await;
    run.wait_for_log("cannot watch Machine.*no answer within 3 s").await;
    assert_eq!(run.take_requests(), Vec::<Value>::new());

    proxy.set("machines", Fault::None);
    assert_eq!(expect_vm(&env, &mut run, "vm").await["cause"]["catchUp"], false);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_change_made_while_kubewake_was_killed_is_caught_up() {
    let env = Env::shared().await;
    let cluster = paused_cluster(&env).await;
    let mut first = env.run(MOVE, &[]).await;
    first.signal(Signal::KILL);
    first.wait().await;
    assert_eq!(first.output(), "");
    env.patch(&cluster, capi::paused(false)).await;

    let mut second = env.run(MOVE, &[]).await;
    assert_eq!(expect_vm(&env, &mut second, "vm").await["cause"]["catchUp"], true);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn crds_may_come_late_and_be_removed_and_put_back() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let mut run = env.run(&format!("{MOVE}{CONFIG_RULE}"), &["--no-catch-up"]).await;
    run.wait_for_log("cannot watch Cluster.*install its CRD").await;
    env.create(config_map("unaffected")).await;
    run.expect_targets(&[env.target("ConfigMap", "unaffected")]).await;

    // Stopped, so that it finds the objects in a list and not on a watch.
    run.signal(Signal::STOP);
    for name in ["clusters.cluster.x-k8s.io", "machines.cluster.x-k8s.io"] {
        env.server.install_crd(name).await;
    }
    env.patch(&paused_cluster(&env).await, capi::paused(false)).await;
    run.signal(Signal::CONT);
    expect_vm(&env, &mut run, "vm").await;

    env.server.remove_crd("clusters.cluster.x-k8s.io").await;
    env.server.install_crd("clusters.cluster.x-k8s.io").await;
    env.create(capi::machine("m2", "second", "second-vm")).await;
    env.patch(&env.create(capi::cluster("second", true)).await, capi::paused(false)).await;
    let wanted = env.target("VSphereMachine", "second-vm");
    while target_of(&run.next_request().await) != wanted {}
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn withdrawn_permission_is_reported_once_holds_up_no_other_rule_and_loses_nothing() {
    let env = Env::shared().await;
    let cluster = paused_cluster(&env).await;
    env.grant("", &["configmaps"], &["watch", "list"]).await;
    env.grant(CAPI, &["machines"], &["watch", "list"]).await;
    let grant = env.grant(CAPI, &["clusters"], &["watch", "list"]).await;
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    let mut run = start(&env, &format!("{MOVE}{CONFIG_RULE}"), &kubeconfig, &["--watch-timeout", "3s"]);
    run.ready().await;

    env.withdraw(grant).await;
    run.wait_for_log("cannot watch Cluster.*forbidden.*kubewake rbac").await;
    env.patch(&cluster, capi::paused(false)).await;
    env.create(config_map("unaffected")).await;
    run.expect_targets(&[env.target("ConfigMap", "unaffected")]).await;
    run.expect_silence(Duration::from_secs(2)).await;

    env.grant(CAPI, &["clusters"], &["watch", "list"]).await;
    expect_vm(&env, &mut run, "vm").await;
    assert_eq!(
        run.log().lines().filter(|line| line.contains("cannot watch Cluster") && line.contains("forbidden")).count(),
        1
    );
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn failing_requests_are_spaced_further_and_further_apart() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    proxy.set("machines", Fault::Cut);
    let mut run = start(&env, MOVE, &proxy.kubeconfig, &[]);
    let started = std::time::Instant::now();
    until("six tries", || proxy.lists("machines") >= 6).await;
    // The five waits between them are at least 0.1, 0.2, 0.4, 0.8 and 1.6 s; a slow machine only lengthens them.
    assert!(started.elapsed() >= Duration::from_millis(3100), "{:?}", started.elapsed());
    run.wait_for_log("cannot watch Machine").await;
    assert_eq!(run.log().matches("cannot watch Machine").count(), 1);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_odd_object_does_not_stop_its_kind() {
    let env = Env::shared().await;
    env.server.install_custom_crd(&schemaless_crd("Oddity", "oddities", "Namespaced")).await;
    // As text, since serde_json will not go this deep.
    let admin = env.client_for(ADMIN, env.server.port()).await;
    let create = async |name: &str, spec: &str| {
        let body = format!(
            r#"{{"apiVersion":"faults.example.com/v1","kind":"Oddity","metadata":{{"name":"{name}"}},"spec":{spec}}}"#
        );
        let path = format!("/apis/faults.example.com/v1/namespaces/{}/oddities", env.namespace);
        let request = http::Request::post(path).header("content-type", "application/json").body(body.into_bytes());
        admin.request_text(request.unwrap()).await.unwrap();
    };
    let deep = format!(r#"{{"size":2,"junk":{}{}}}"#, "[".repeat(1000), "]".repeat(1000));
    let odd = [("deep", deep.as_str()), ("text", r#"{"size":"big"}"#), ("huge", r#"{"size":1e300}"#), ("scalar", "7")];
    for (name, spec) in odd {
        create(name, spec).await;
    }
    create("small", r#"{"size":0}"#).await;

    let rules = "{version: 1, rules: [{name: big, watch: Oddity.faults.example.com, when: object.spec.size > 1}]}";
    let mut run = env.run(rules, &[]).await;
    run.expect_targets(&odd.map(|(name, _)| env.target("Oddity", name))).await;
    create("deep-too", &deep).await;
    create("plain", r#"{"size":2}"#).await;
    run.expect_targets(&[env.target("Oddity", "deep-too"), env.target("Oddity", "plain")]).await;
    run.wait_for_log("has no fields|does not take a string").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_target_kind_that_comes_late_and_has_no_namespace_is_requested_again_without_one() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let step = "{ref: {kind: Zone.faults.example.com, from: object.metadata.name}}";
    let mut run = env.run(&format!("{{version: 1, rules: [{{name: r, watch: ConfigMap, map: [{step}]}}]}}"), &[]).await;
    env.create(config_map("z")).await;
    run.expect_targets(&[env.target("Zone", "z")]).await;
    env.server.install_custom_crd(&schemaless_crd("Zone", "zones", "Cluster")).await;
    run.expect_targets(&["Zone/z"]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_target_kind_that_cannot_be_listed_holds_up_the_resync_of_no_other() {
    let env = Env::shared().await;
    let rules = "{version: 1, rules: [{name: r, watch: ConfigMap, map: [{union: [[{owner: {kind: Secret}}], \
                 [{owner: {kind: ServiceAccount}}]]}]}]}";
    for kind in ["Secret", "ServiceAccount"] {
        env.create(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}})).await;
    }
    let proxy = Proxy::start(&env).await;
    proxy.set("secrets", Fault::Cut);
    let mut run = start(&env, rules, &proxy.kubeconfig, &["--resync", "1h", "--no-catch-up"]);
    run.expect_targets(&[env.target("ServiceAccount", "a")]).await;
    proxy.set("secrets", Fault::None);
    run.expect_targets(&[env.target("Secret", "a")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn changes_after_a_restore_of_etcd_are_not_lost() {
    let env = Env::private().await;
    let cluster = paused_cluster(&env).await;
    env.create(capi::machine("m2", "gone", "orphan")).await;
    let gone = env.create(capi::cluster("gone", true)).await;
    let mut run = env.run(&format!("{MOVE}{CONFIG_RULE}").replace("when: ", "when: event == 'delete' || "), &[]).await;
    let backup = env.server.back_up();
    for number in 0..300 {
        env.patch(&cluster, json!({"metadata": {"labels": {"write": number.to_string()}}})).await;
    }
    env.create(config_map("seen")).await;
    run.expect_targets(&[env.target("ConfigMap", "seen")]).await;

    // Stopped, so that it never finds the server away.
    run.signal(Signal::STOP);
    env.server.restore(backup).await;
    env.patch(&cluster, capi::paused(false)).await;
    env.delete(&gone).await;
    run.signal(Signal::CONT);
    let woken = [("VSphereMachine", "vm"), ("VSphereMachine", "orphan"), ("ConfigMap", "seen")];
    run.expect_targets(&woken.map(|(kind, name)| env.target(kind, name))).await;
    run.wait_for_log("Cluster.* has gone back from version").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_parent_and_its_child_that_go_in_one_gap_wake_the_target_whichever_kind_is_listed_first() {
    let env = Env::private_with(Options { flags: &["--watch-cache=false"], ..Options::default() }).await;
    let rules = MOVE.replace("when: ", "when: event == 'delete' || ");
    for order in [["machines", "clusters"], ["clusters", "machines"]] {
        let env = env.sibling().await;
        let objects = env.create_all([capi::machine("m", "c", "vm"), capi::cluster("c", true)]).await;
        let proxy = Proxy::start(&env).await;
        let mut run = start(&env, &rules, &proxy.kubeconfig, &[]);
        run.ready().await;

        for resource in order.iter() {
            proxy.set(resource, Fault::Cut);
        }
        run.wait_for_log("cannot watch Cluster").await;
        run.wait_for_log("cannot watch Machine").await;
        for object in &objects {
            env.delete(object).await;
        }
        env.server.compact().await;
        for resource in order {
            let before = proxy.lists(resource);
            proxy.set(resource, Fault::None);
            until("a relist", || proxy.lists(resource) > before).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(expect_vm(&env, &mut run, "vm").await["cause"]["event"], "delete", "{order:?}");
    }
}
