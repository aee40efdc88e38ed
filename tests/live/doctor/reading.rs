//! What `doctor` asks a server for, and what it makes of no answer.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{doctor, greeter, live_and_saved};
use crate::harness::{
    ADMIN, Env, eventually,
    proxy::{Fault, Proxy},
};

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_namespace_that_does_not_exist_is_an_error() {
    let env = Env::shared().await;
    let examined = doctor(&env, ADMIN, &["-n", "defautl"]).await;
    assert!(examined.code == Some(2) && examined.log.contains("did you mean `default`?"), "{}", examined.log);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn few_lists_are_in_flight_and_one_that_hangs_is_skipped() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    let held = [
        "cronjobs",
        "daemonsets",
        "deployments",
        "ingresses",
        "jobs",
        "pods",
        "replicasets",
        "services",
        "statefulsets",
    ];
    for resource in held {
        proxy.set(resource, Fault::Held);
    }
    let in_flight = || held.iter().map(|resource| proxy.lists(resource)).sum::<usize>();
    let release = async {
        eventually("six lists", async || (in_flight() >= 6).then_some(()).ok_or_else(String::new)).await;
        tokio::time::sleep(Duration::from_millis(500)).await;
        assert_eq!(in_flight(), 6);
        for resource in &held[1..] {
            proxy.set(resource, Fault::None);
        }
    };
    let args = ["--kubeconfig", proxy.kubeconfig.to_str().unwrap(), "-n", &env.namespace];
    let (examined, ()) = tokio::join!(doctor(&env, ADMIN, &args), release);
    assert!(examined.code == Some(3) && examined.log.contains("(no answer within 10 s): CronJob."), "{}", examined.log);

    let seen = proxy.seen();
    let events = seen.iter().find(|request| request.resource() == "events").unwrap();
    assert_eq!(events.parameter("fieldSelector"), Some("type%3DWarning"));
    assert_eq!(["secrets", "configmaps", "nodes"].map(|resource| proxy.lists(resource)), [0; 3]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_search_across_namespaces_sees_them_all_from_one() {
    let env = Env::shared().await;
    let other = Env::shared().await;
    let rules = env.rules(
        "{version: 1, waits: [{name: w, waiter: ConfigMap, while: has(object.data.secret), needs: [
            {name: n, of: [{lookup: {kind: ServiceAccount, fields: {metadata.name: object.data.secret}, allNamespaces: true}}], any: true}]}]}",
    );
    let name = format!("of-{}", other.namespace);
    env.create(greeter("g", &name)).await;
    let args = ["--rules", rules.to_str().unwrap(), "--older-than=0s"];
    assert_eq!(live_and_saved(&env, ADMIN, &args).await.roots(), [format!("blocked {}", env.target("ConfigMap", "g"))]);
    other.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})).await;
    assert_eq!(live_and_saved(&env, ADMIN, &args).await.code, Some(0));
}

const ABROAD: &str = r#"
version: 1
clusters:
  there: {of: ConfigMap, kubeconfig: {secret: object.data.secret}}
waits:
  - name: joined
    waiter: ConfigMap
    while: has(object.data.secret)
    needs:
      - name: account
        of: [{enter: there}, {lookup: {kind: ServiceAccount, fields: {metadata.name: waiter.metadata.name}, allNamespaces: true}}]
        any: true
        says: object.data.state == "waiting"
"#;

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn another_cluster_is_entered_only_with_the_flag_and_its_kubeconfig_is_not_saved() {
    let env = Env::shared().await;
    let rules = env.rules(ABROAD);
    // The same server will do for the other cluster.
    let kubeconfig = crate::waits::clusters::kubeconfig(&env, ADMIN, env.server.port());
    let value = BASE64_STANDARD.encode(kubeconfig.to_string());
    let name = format!("joins-{}", env.namespace);
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "way-in"}, "data": {"value": value}});
    env.create_all([secret, greeter(&name, "way-in")]).await;

    let args = ["--rules", rules.to_str().unwrap(), "--older-than=0s", "--read-secrets"];
    let root = env.target("ConfigMap", &name);
    let without = live_and_saved(&env, ADMIN, &args[..3]).await;
    assert!(without.findings.is_empty() && without.log.contains("`--read-secrets`"), "{}", without.log);
    assert_eq!(live_and_saved(&env, ADMIN, &args).await.roots(), [format!("blocked {root}")]);
    env.create(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})).await;
    assert_eq!(live_and_saved(&env, ADMIN, &args).await.roots(), [format!("missed {root}")]);
    let saved = std::fs::read_to_string(env.dir().join("saved.json")).unwrap();
    assert!(!saved.contains(&value[..60]) && !saved.contains(&env.server.token(ADMIN)));
}
