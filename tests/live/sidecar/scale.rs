//! Leader election and sharding.

use rustix::process::Signal;

use super::{stream::STREAM, *};

fn lease() -> Value {
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "kubewake"}})
}

async fn replica(env: &Env, args: &[&str], role: &str) -> Run {
    let mut run = env.run(REFER, &[&["--leader-elect", "--no-catch-up", "--sink", "stdout"], args].concat()).await;
    run.wait_for_log(role).await;
    run
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_warm_standby_serves_the_stream_and_catches_up_when_the_leader_is_killed() {
    let env = Env::shared().await;
    env.create(referrer("old", "of-old")).await;
    let doomed = env.create(referrer("doomed", "of-doomed")).await;
    let mut leader = replica(&env, &["--lease-duration", "8s"], "INFO leading").await;
    let mut standby = replica(&env, &[&STREAM[..], &WITH_METRICS].concat(), "standing by").await;
    let health = Health::of(&mut standby).await;
    let mut subscription = Subscription::to(&mut standby, "").await;
    assert_eq!((health.metric("leader").await, health.get("/readyz").await.0), (0.0, 200));
    subscription.requests(2).await;

    assert_eq!(requests_before(&env, &mut leader, referrer("new", "of-new")).await, Vec::<Value>::new());
    assert_eq!(name_of(&subscription.request().await), "of-new");
    assert_eq!(standby.output(), "");

    leader.signal(Signal::KILL);
    env.delete(&doomed).await;
    standby.expect_targets(&["of-old", "of-doomed", "of-new"].map(|name| env.target("Secret", name))).await;
    assert_eq!(health.metric("leader").await, 1.0);
    assert_eq!(env.get(&lease()).await["spec"]["leaseTransitions"], 1);
    let before = requests_before(&env, &mut standby, referrer("after", "of-after")).await;
    assert!(before.iter().all(|request| request["cause"]["catchUp"] == true || name_of(request) == "of-doomed"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_leader_that_stops_hands_over_without_waiting_for_expiry() {
    let env = Env::shared().await;
    let mut leader = replica(&env, &["--lease-duration", "1h"], "INFO leading").await;
    let mut standby = replica(&env, &["--lease-duration", "5s"], "standing by").await;
    // The holder's duration counts, and not the standby's own.
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert!(!standby.log().contains("leading"));
    assert!(leader.stop().await.success());
    standby.wait_for_log("INFO leading").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_leader_that_cannot_renew_stops_sending_and_loses_nothing() {
    let env = Env::shared().await;
    env.grant("", &["configmaps", "secrets"], &["list", "watch"]).await;
    let grant = async || env.grant("coordination.k8s.io", &["leases"], &["patch", "get", "create"]).await;
    let granted = grant().await;
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    let args = [&WITH_METRICS[..], &["--lease-duration", "5s", "--kubeconfig", text(&kubeconfig)]].concat();
    let mut run = replica(&env, &args, "INFO leading").await;
    let health = Health::of(&mut run).await;

    env.withdraw(granted).await;
    run.wait_for_log("cannot get or renew the Lease.*forbidden").await;
    health.wait_for("leader", |leads| leads == 0.0).await;
    env.delete(&env.create(referrer("brief", "s")).await).await;
    health.wait_for(r#"requests_total{rule="refer"}"#, |requests| requests == 2.0).await;
    run.expect_silence(Duration::from_millis(300)).await;
    grant().await;
    run.expect_targets(&[env.target("Secret", "s")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_selector_narrows_sources_and_not_what_mappers_read() {
    // The rule watches and reads one kind, and the objects that it finds are in no shard.
    let rules = "
version: 1
rules:
  - {name: members, watch: ConfigMap, map: [{lookup: {kind: ConfigMap, labels: {of: object.metadata.name}}}]}
";
    let labelled = |name: &str, labels| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}});
    let env = Env::shared().await;
    for head in ["a", "b", "last"] {
        env.create(labelled(&format!("of-{head}"), json!({"of": head}))).await;
    }
    let mut run = env.run(rules, &["-l", "shard in (1)", "--no-catch-up"]).await;
    for (head, shard) in [("a", "1"), ("b", "2"), ("last", "1")] {
        env.create(labelled(head, json!({"shard": shard}))).await;
    }
    run.expect_targets(&[env.target("ConfigMap", "of-a"), env.target("ConfigMap", "of-last")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_shard_has_its_namespaces_and_no_other() {
    let env = Env::shared().await;
    let second = env.sibling().await;
    let foreign = env.sibling().await;
    foreign.create(config_map("old")).await;
    let mut run = env.run(EVERY, &["-n", &second.namespace]).await;
    for home in [&foreign, &second, &env] {
        home.create(config_map("c")).await;
    }
    run.expect_targets(&[env.target("ConfigMap", "c"), second.target("ConfigMap", "c")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_dead_holders_lease_is_taken_although_its_metadata_keeps_changing() {
    let env = Env::shared().await;
    let mut held = lease();
    held["spec"] = json!({"holderIdentity": "dead", "leaseDurationSeconds": 3});
    env.create(held).await;
    let mut standby = replica(&env, &["--lease-duration", "5s"], "standing by: dead").await;
    let mut holder = Value::Null;
    for round in 0..100 {
        let annotated = json!({"metadata": {"annotations": {"round": round.to_string()}}});
        holder = env.patch(&lease(), annotated).await["spec"]["holderIdentity"].take();
        if holder != "dead" {
            break;
        }
        tokio::time::sleep(Duration::from_millis(700)).await;
    }
    assert_ne!(holder, "dead");
    standby.wait_for_log("INFO leading").await;
}
