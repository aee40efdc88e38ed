//! The Events that the annotate sink leaves.

use super::*;
use crate::harness::manifests::stdout_of;

const UNPACED: [&str; 6] = ["--sink", "annotate", "--repeat-after", "0", "--target-rate", "0"];

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_same_wake_raises_one_events_count_up_to_the_limit() {
    let env = Env::shared().await;
    let source = env.create_all([referrer("c", "s"), secret("s")]).await.remove(0);
    let mut run = env.run(REFER, &[&UNPACED[..], &WITH_METRICS, &["--no-catch-up"]].concat()).await;
    let health = Health::of(&mut run).await;
    for wakes in 1..=27 {
        env.patch(&source, touch()).await;
        health.wait_for("delivered_total", |delivered| delivered == f64::from(wakes)).await;
    }
    assert!(run.stop().await.success());
    assert_eq!(run.log().matches(&format!("woke {} rule=refer", env.target("Secret", "s"))).count(), 27);

    let message = format!("It was woken (rule refer). Cause: update of {}.", env.target("ConfigMap", "c"));
    let events = env.events().await.into_iter().map(|event| json!([event["reason"], event["count"], event["message"]]));
    assert_eq!(Vec::from_iter(events), [json!(["Woken", 25, message])]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn kubectl_shows_the_event_of_an_object_without_a_namespace() {
    let env = Env::shared().await;
    let name = format!("{}:Odd", env.namespace);
    env.create(json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": env.namespace}, "provisioner": "none"})).await;
    env.create(
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}),
    )
    .await;
    for (kind, name) in
        [("StorageClass.storage.k8s.io", &env.namespace), ("ClusterRole.rbac.authorization.k8s.io", &name)]
    {
        let source = env.create(referrer("c", name)).await;
        let mut run = env.run(&REFER.replace("Secret", kind), &UNPACED).await;
        run.wait_for_log("woke ").await;
        assert!(run.stop().await.success());
        let selector = format!("--field-selector=involvedObject.name={name}");
        assert!(stdout_of(env.tool("kubectl").args(["get", "events", "-n", "default", &selector])).contains("Woken"));
        env.delete(&source).await;
    }
    assert!(stdout_of(env.tool("kubectl").args(["describe", "storageclass", &env.namespace])).contains("Woken"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_role_without_events_starts_and_wakes() {
    let env = Env::shared().await;
    env.grant("", &["configmaps"], &["list", "watch"]).await;
    env.grant("", &["secrets"], &["patch", "list"]).await;
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    for (name, flag, warnings) in [("with", None, 3), ("without", Some("--no-events"), 0)] {
        let flags = [&UNPACED[..], &["--no-catch-up", "--kubeconfig", text(&kubeconfig)], flag.as_slice()].concat();
        let mut run = env.run(REFER, &flags).await;
        let target = env.create(secret(name)).await;
        env.create(referrer(name, name)).await;
        env.wait_for_annotation(&target).await;
        assert!(run.stop().await.success());
        let log = run.log();
        assert_eq!(log.matches("WARN").count(), warnings, "{log}");
        assert_eq!(
            log.contains("missing permission: create events") && log.contains("cannot write an Event"),
            flag.is_none()
        );
    }
}
