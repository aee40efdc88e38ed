//! Health, metrics, the log, the environment and `--keep-trying`.

use super::*;
use crate::harness::{
    ADMIN, free_port,
    proxy::{Fault, Proxy},
};

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_is_ready_after_the_first_sync_and_shows_each_watch_s_state() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    proxy.set("configmaps", Fault::Held);
    let args = [&WITH_METRICS[..], &["--kubeconfig", text(&proxy.kubeconfig)]].concat();
    let mut run = env.spawn(&mut command(&env, &env.rules(EVERY), &args));
    let health = Health::of(&mut run).await;
    let state = |state| format!(r#"watch_state{{kind="ConfigMap",watch="0",state="{state}"}}"#);
    eventually("a list", async || (proxy.lists("configmaps") > 0).then_some(()).ok_or_else(String::new)).await;
    assert_eq!((health.get("/healthz").await.0, health.get("/readyz").await.0), (200, 503));
    assert_eq!(health.metric(&state("listing")).await, 1.0);

    proxy.set("configmaps", Fault::None);
    run.ready().await;
    assert_eq!(health.get("/readyz").await.0, 200);
    health.wait_for(&state("watching"), |streams| streams == 1.0).await;
    proxy.set("configmaps", Fault::Cut);
    health.wait_for(&state("failing"), |streams| streams == 1.0).await;
}

/// Waits until the metric and the probe both say so.
async fn expect_readiness(health: &Health, is_ready: bool) {
    health.wait_for("ready", |ready| ready == f64::from(is_ready)).await;
    assert_eq!(health.get("/readyz").await.0, if is_ready { 200 } else { 503 });
}

/// A server checks a watch only as it starts, so the watches are short.
async fn ready_run(env: &Env, kubeconfig: &Path) -> (Run, Health) {
    let args = [&WITH_METRICS[..], &["--kubeconfig", text(kubeconfig), "--watch-timeout=2s"]].concat();
    let mut run = env.spawn(&mut command(env, &env.rules(EVERY), &args));
    let health = Health::of(&mut run).await;
    expect_readiness(&health, true).await;
    (run, health)
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_is_not_ready_while_every_watch_gets_401() {
    let mut env = Env::shared().await;
    let namespace = env.namespace.clone();
    let kubeconfig = env.act_as(&namespace, "watcher").await;
    env.grant("", &["configmaps"], &["watch", "list"]).await;
    let (mut run, health) = ready_run(&env, &kubeconfig).await;
    env.delete(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "watcher"}})).await;
    expect_readiness(&health, false).await;
    assert!(run.log().contains("(401)"), "{}", run.log());

    env.create(config_map("meanwhile")).await;
    // This makes the account again, and writes its new token into the same kubeconfig.
    env.act_as(&namespace, "watcher").await;
    expect_readiness(&health, true).await;
    run.expect_targets(&[env.target("ConfigMap", "meanwhile")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_is_not_ready_while_every_watch_gets_403() {
    let env = Env::shared().await;
    let grant = async || env.grant("", &["configmaps"], &["watch", "list"]).await;
    let granted = grant().await;
    let (mut run, health) = ready_run(&env, &env.kubeconfig_for(&env.user, env.server.port())).await;
    env.withdraw(granted).await;
    expect_readiness(&health, false).await;
    assert!(run.log().contains("(403)"), "{}", run.log());

    env.create(config_map("meanwhile")).await;
    grant().await;
    expect_readiness(&health, true).await;
    run.expect_targets(&[env.target("ConfigMap", "meanwhile")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn metrics_count_what_happened_and_name_no_object() {
    let rules = r#"
version: 1
rules:
  - {name: refer, watch: ConfigMap, map: [{ref: {kind: Secret, from: object.data.secret}}]}
  - {name: 'say "hi"', watch: {kind: ConfigMap, name: private-a}, when: object.data.secret > 1}
"#;
    let env = Env::shared().await;
    let mut run = env.run(rules, &WITH_METRICS).await;
    let health = Health::of(&mut run).await;
    env.create_all([referrer("private-a", "private-s"), config_map("private-b"), config_map("private-c")]).await;
    for (series, expected) in [
        (r#"events_total{kind="ConfigMap",watch="0"}"#, 3.0),
        (r#"events_total{kind="ConfigMap",watch="1"}"#, 1.0),
        (r#"objects{kind="ConfigMap",watch="0"}"#, 3.0),
        (r#"rules_fired_total{rule="refer"}"#, 3.0),
        (r#"requests_total{rule="refer"}"#, 1.0),
        (r#"empty_mappings_total{rule="refer"}"#, 2.0),
        (r#"evaluation_errors_total{rule="refer"}"#, 0.0),
        (r#"evaluation_errors_total{rule="say \"hi\""}"#, 1.0),
        (r#"delivered_total{sink="stdout"}"#, 2.0),
        (r#"queue_age_seconds{sink="stdout"}"#, 0.0),
    ] {
        health.wait_for(series, |value| value == expected).await;
    }
    let (_, metrics) = health.get("/metrics").await;
    assert!(!metrics.contains("private") && !metrics.contains(&env.namespace), "{metrics}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn every_flag_can_come_from_the_environment_and_the_log_can_be_json() {
    let env = Env::shared().await;
    let help = String::from_utf8(env.kubewake().args(["run", "--help"]).output().unwrap().stdout).unwrap();
    let flag = regex::Regex::new(r"(?m)^ {2}(?:-\w, | {4})--([a-z-]+)").unwrap();
    let flags: Vec<_> = flag.captures_iter(&help).map(|found| found[1].to_uppercase().replace('-', "_")).collect();
    assert!(flags.len() > 25, "{help}");
    for flag in flags.iter().filter(|flag| *flag != "HELP") {
        assert!(help.contains(&format!("[env: KUBEWAKE_{flag}")), "{flag}");
    }

    env.create(config_map("old")).await;
    let mut command = env.kubewake();
    command.arg("run").env("KUBEWAKE_RULES", env.rules(EVERY)).envs([
        ("KUBEWAKE_NAMESPACE", env.namespace.as_str()),
        ("KUBEWAKE_SINK", "stdout,annotate"),
        ("KUBEWAKE_DRY_RUN", "1"),
        ("KUBEWAKE_NO_CATCH_UP", "true"),
        ("KUBEWAKE_LOG_FORMAT", "json"),
    ]);
    let mut run = env.spawn(&mut command);
    run.ready().await;
    assert_eq!(requests_before(&env, &mut run, config_map("new")).await, Vec::<Value>::new());
    let line: Value = serde_json::from_str(&run.wait_for_log("dry run").await).unwrap();
    assert_eq!((&line["level"], &line["rule"]), (&json!("INFO"), &json!("every")));
    assert!(run.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn keep_trying_outlasts_bad_rules_and_missing_permissions() {
    let env = Env::shared().await;
    env.create(config_map("a")).await;
    let rules = env.write("rules.yaml", "version: 1\nrules: [{name: r, watch: ConfigMap, when: becmae(true)}]");
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    let args = [&WITH_METRICS[..], &["--keep-trying", "--kubeconfig", text(&kubeconfig)]].concat();
    let mut run = env.spawn(&mut command(&env, &rules, &args));
    let health = Health::of(&mut run).await;
    run.wait_for_log(r"will keep trying: .*rules\.yaml:2:\d+: .*becmae").await;
    assert_eq!((health.get("/healthz").await.0, health.get("/readyz").await.0), (200, 503));

    env.write("rules.yaml", EVERY);
    run.wait_for_log("cannot watch ConfigMap.*forbidden").await;
    env.grant("", &["configmaps"], &["list", "watch"]).await;
    run.expect_targets(&[env.target("ConfigMap", "a")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn keep_trying_outlasts_an_unreachable_cluster_and_an_unknown_kind() {
    let env = Env::shared().await;
    env.create(config_map("a")).await;
    let rules = env.rules("{version: 1, rules: [{name: slip, watch: Deploymnt.apps}, {name: r, watch: ConfigMap}]}");
    let mut run = env.spawn(&mut command(&env, &rules, &["--keep-trying"]));
    run.wait_for_log("did you mean `Deployment.apps`").await;
    run.expect_targets(&[env.target("ConfigMap", "a")]).await;

    let port = free_port();
    let args = ["--keep-trying", "--kubeconfig", &env.kubeconfig_for(ADMIN, port).display().to_string()];
    let mut run = env.spawn(&mut command(&env, &rules, &args));
    run.wait_for_log("cannot watch ConfigMap.*refused").await;
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await.unwrap();
    let server = env.server.port();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = tokio::net::TcpStream::connect(("127.0.0.1", server)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    run.expect_targets(&[env.target("ConfigMap", "a")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn keep_trying_outlasts_a_missing_token_file_and_a_port_in_use() {
    let env = Env::shared().await;
    let occupant = tokio::net::TcpListener::bind(("127.0.0.1", free_port())).await.unwrap();
    let address = occupant.local_addr().unwrap().to_string();
    let args = ["--keep-trying", "--sink", "stream", "--stream-listen", &address, "--stream-token-file", "token"];
    let mut run = env.spawn(&mut command(&env, &env.rules(EVERY), &args));
    run.wait_for_log("will keep trying: cannot read token").await;
    env.write("token", "word");
    run.wait_for_log("will keep trying: cannot serve the stream").await;
    drop(occupant);
    run.ready().await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_rule_that_cannot_run_stops_no_other_and_readiness_follows_whether_any_can() {
    let rules = "{version: 1, rules: [{name: every, watch: ConfigMap}, {name: forbidden, watch: Secret}]}";
    let env = Env::shared().await;
    let grant = env.grant("", &["configmaps"], &["watch", "list"]).await;
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    let args = [&WITH_METRICS[..], &["--keep-trying", "--watch-timeout", "2s", "--kubeconfig", text(&kubeconfig)]];
    let mut run = env.spawn(&mut command(&env, &env.rules(rules), &args.concat()));
    run.ready().await;
    let health = Health::of(&mut run).await;
    let can_run = async |rule| health.metric(&format!(r#"rule_ready{{rule="{rule}"}}"#)).await;
    assert_eq!((can_run("every").await, can_run("forbidden").await, health.get("/readyz").await.0), (1.0, 0.0, 200));
    requests_before(&env, &mut run, config_map("first")).await;

    env.withdraw(grant).await;
    health.wait_for("ready", |ready| ready == 0.0).await;
    assert_eq!((can_run("every").await, health.get("/readyz").await.0), (0.0, 503));
    env.grant("", &["secrets"], &["watch", "list"]).await;
    health.wait_for("ready", |ready| ready == 1.0).await;
    assert_eq!((can_run("forbidden").await, health.get("/readyz").await.0), (1.0, 200));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_log_names_the_watched_kinds_that_are_installed_and_no_other() {
    let rules = "
version: 1
mayBeAbsent: [Backup.db.example.com]
rules: [{name: every, watch: ConfigMap}]
waits:
  - {name: absent, waiter: Backup.db.example.com, needs: [{name: login, of: [{lookup: {kind: Secret}}], any: true}]}
  - {name: present, waiter: Deployment.apps, needs: [{name: resume, any: '!object.spec.paused'}]}
";
    let env = Env::shared().await;
    let mut run = env.run(rules, &[]).await;
    let line = run.wait_for_log("INFO watching ").await;
    assert!(line.ends_with("watching ConfigMap, Deployment.apps"), "{line}");
    assert!(!run.log().contains("nothing is guarded"), "{}", run.log());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_wait_that_is_not_reported_counts_its_blocked_waiters_and_has_no_age() {
    let rules = "
version: 1
needs: {go: {any: has(object.data.go)}}
waits:
  - {name: loud, waiter: ConfigMap, needs: [{use: go, name: go}]}
  - {name: quiet, waiter: ConfigMap, report: false, needs: [{use: go, name: go}]}
";
    let env = Env::shared().await;
    let mut run = env.run(rules, &WITH_METRICS).await;
    let health = Health::of(&mut run).await;
    let waiter = env.create(config_map("a")).await;
    let age = r#"blocked_age_seconds{rule="loud",need="go"}"#;
    health.wait_for(age, |seconds| seconds >= 1.0).await;
    assert_eq!(health.metric(r#"blocked_waiters{rule="quiet",need="go"}"#).await, 1.0);
    let (_, metrics) = health.get("/metrics").await;
    assert!(!metrics.contains(r#"blocked_age_seconds{rule="quiet""#), "{metrics}");

    env.patch(&waiter, json!({"data": {"go": "now"}})).await;
    health.wait_for(age, |seconds| seconds == 0.0).await;
}
