//! Targets that nothing leads to: their source went while kubewake was down, or a step failed.

use serde_json::{Value, json};

use crate::harness::Env;

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

fn rule(when: &str, from: &str) -> String {
    let rule =
        json!({"name": "r", "watch": "ConfigMap", "when": when, "map": [{"ref": {"kind": "Secret", "from": from}}]});
    json!({"version": 1, "rules": [rule]}).to_string()
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_start_wakes_the_target_of_a_source_that_went_or_lost_its_link_meanwhile() {
    let env = Env::shared().await;
    env.create_all([secret("of-deleted"), secret("of-unlinked")]).await;
    let deleted = env.create(config_map("deleted", json!({"user": "of-deleted"}))).await;
    let unlinked = env.create(config_map("unlinked", json!({"user": "of-unlinked"}))).await;
    env.delete(&deleted).await;
    env.patch(&unlinked, json!({"data": null})).await;
    let targets = ["of-deleted", "of-unlinked"].map(|name| env.target("Secret", name));

    for when in ["event == 'delete'", "became(deleting())", "event == 'update' && changed(object.data.user)"] {
        let mut run = env.run(&rule(when, "object.data.user"), &[]).await;
        let requests = run.expect_targets(&targets).await;
        assert!(requests.iter().all(|request| request["cause"]["catchUp"] == true), "{requests:?}");
    }

    for (number, (when, flags)) in
        [("became(has(object.data.go))", &[][..]), ("true", &["--no-catch-up"])].into_iter().enumerate()
    {
        let mut run = env.run(&rule(when, "object.data.user"), flags).await;
        let marker = env.create(config_map(&format!("marker-{number}"), json!({"user": "marker", "go": ""}))).await;
        run.expect_targets(&[env.target("Secret", "marker")]).await;
        env.delete(&marker).await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_step_that_fails_wakes_every_target() {
    let env = Env::shared().await;
    env.create_all([secret("one"), secret("other")]).await;
    let mut run = env.run(&rule("event == 'create'", "'user-' + string(int(object.data.number))"), &[]).await;
    env.create(config_map("odd", json!({"number": "one"}))).await;
    run.expect_targets(&["one", "other"].map(|name| env.target("Secret", name))).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_kind_that_is_forbidden_in_one_namespace_holds_up_no_rule_or_wait_in_another() {
    let rules = "{version: 1,
        waits: [{name: w, waiter: ConfigMap, needs: [
            {name: n, of: [{ref: {kind: ServiceAccount, from: object.data.account}}], all: label('ready') == 'yes'}]}],
        rules: [{name: r, watch: ConfigMap, when: became(has(object.data.go)), map: [{lookup: {kind: ServiceAccount}}]}]}";
    let good = Env::shared().await;
    let bad = good.sibling().await;
    good.grant_everywhere("", &["configmaps"], &["list", "watch"]).await;
    good.grant("", &["serviceaccounts"], &["list", "watch"]).await;
    let account = good.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}})).await;
    good.create(config_map("waiter", json!({"account": "a"}))).await;

    let mut command = good.kubewake();
    command.env("KUBECONFIG", good.kubeconfig_for(&good.user, good.server.port()));
    command.arg("run").arg(good.rules(rules)).args(["-n", &good.namespace, "-n", &bad.namespace, "--keep-trying"]);
    let mut run = good.spawn(&mut command);
    good.create(config_map("marker", json!({"go": ""}))).await;
    run.expect_targets(&[good.target("ConfigMap", "marker"), good.target("ServiceAccount", "a")]).await;
    run.ready().await;

    good.patch(&account, json!({"metadata": {"labels": {"ready": "yes"}}})).await;
    run.expect_targets(&[good.target("ConfigMap", "waiter")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_parameter_narrows_a_watch_and_its_permissions_to_one_namespace() {
    let rules = "{version: 1, params: {ns: default}, rules: [{name: r, watch: {kind: Secret, namespace: params.ns}}]}";
    let env = Env::shared().await;
    env.grant("", &["secrets"], &["list", "watch"]).await;
    env.create(secret("s")).await;
    let mut command = env.kubewake();
    command.env("KUBECONFIG", env.kubeconfig_for(&env.user, env.server.port()));
    command.arg("run").arg(env.rules(rules)).args(["--set", &format!("ns={}", env.namespace)]);
    env.spawn(&mut command).expect_targets(&[env.target("Secret", "s")]).await;
}
