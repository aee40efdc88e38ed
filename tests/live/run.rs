//! `kubewake run` and `kubewake record` on a cluster.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{ADMIN, Env, Run, capi, eventually, free_port, target_of};

const MOVE: &str = include_str!("../../examples/move.rules.yaml");

/// Wakes each ConfigMap that has the label `probe` with the test's namespace as its value.
fn probe_rules(env: &Env) -> String {
    let rule = json!({"name": "probe", "watch": "ConfigMap", "when": format!("label('probe') == '{}'", env.namespace)});
    json!({"version": 1, "rules": [rule]}).to_string()
}

fn probe(env: &Env, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"probe": env.namespace}}})
}

fn run_command(env: &Env, rules: &str) -> Command {
    let mut command = env.kubewake();
    command.arg("run").arg(env.rules(rules));
    command
}

/// Expects exactly one request for each of these VSphereMachines, caused by the change that gave `cluster`.
async fn expect_woken(env: &Env, run: &mut Run, cluster: &Value, names: &[&str]) {
    let mut requests = Vec::new();
    for _ in names {
        requests.push(run.next_request().await);
    }
    requests.sort_by_key(target_of);
    let expected = names.iter().map(|name| {
        json!({
            "rule": "wake-vsphere-machines",
            "target": {"group": "infrastructure.cluster.x-k8s.io", "kind": "VSphereMachine", "namespace": env.namespace, "name": name},
            "cause": {
                "event": "update",
                "group": "cluster.x-k8s.io",
                "kind": "Cluster",
                "namespace": env.namespace,
                "name": cluster["metadata"]["name"],
                "resourceVersion": cluster["metadata"]["resourceVersion"],
                "catchUp": false,
            },
        })
    });
    assert_eq!(requests, expected.collect::<Vec<_>>());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_move_wakes_the_machines_on_unpause_and_again_on_ready() {
    let env = Env::shared().await;
    let mut run = env.run(MOVE, &[]).await;

    let prod = env.create(capi::cluster("prod", true)).await;
    let dev = env.create(capi::cluster("dev", true)).await;
    for (cluster, machine, vm) in [("prod", "cp0", "prod-vm0"), ("prod", "md0", "prod-vm1"), ("dev", "cp1", "dev-vm0")]
    {
        env.create(capi::machine(machine, cluster, vm)).await;
        env.create(capi::vsphere_machine(vm, cluster)).await;
    }

    let unpaused = env.patch(&prod, capi::paused(false)).await;
    expect_woken(&env, &mut run, &unpaused, &["prod-vm0", "prod-vm1"]).await;

    // Each request names its cause, so one for a change that should be silent would fail the next expectation.
    env.patch_status(&prod, json!({"phase": "Provisioning"})).await;
    env.patch_status(&prod, capi::infrastructure_ready(false)).await;
    let ready = env.patch_status(&prod, capi::infrastructure_ready(true)).await;
    expect_woken(&env, &mut run, &ready, &["prod-vm0", "prod-vm1"]).await;

    env.patch(&prod, capi::paused(true)).await;
    env.delete(&prod).await;
    let unpaused = env.patch(&dev, capi::paused(false)).await;
    expect_woken(&env, &mut run, &unpaused, &["dev-vm0"]).await;

    assert!(run.stop().await.success());
    assert_eq!(run.take_requests(), Vec::<Value>::new());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn every_namespace_is_watched_unless_one_is_named() {
    let env = Env::shared().await;
    let other = env.sibling().await;
    let mut narrow = env.run(&probe_rules(&env), &[]).await;
    // The kubeconfig's context names a namespace, which must not narrow the watch.
    let mut wide = env.spawn(&mut run_command(&env, &probe_rules(&env)));
    wide.ready().await;

    other.create(probe(&env, "far")).await;
    env.create(probe(&env, "near")).await;

    wide.expect_targets(&[other.target("ConfigMap", "far"), env.target("ConfigMap", "near")]).await;
    narrow.expect_targets(&[env.target("ConfigMap", "near")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_cluster_is_found_as_kubectl_finds_it() {
    let env = Env::shared().await;
    env.create(probe(&env, "found")).await;
    let good = env.kubeconfig();
    let closed = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "closed",
        "clusters": [{"name": "closed", "cluster": {"server": format!("http://127.0.0.1:{}", free_port())}}],
        "users": [{"name": "nobody", "user": {}}],
        "contexts": [{"name": "closed", "context": {"cluster": "closed", "user": "nobody"}}],
    });
    let closed = env.write("closed.kubeconfig", &closed.to_string());
    let command = || run_command(&env, &probe_rules(&env));

    let mut flag_over_variable = command();
    flag_over_variable.env("KUBECONFIG", &closed).arg("--kubeconfig").arg(&good);
    let mut context_in_merged_files = command();
    context_in_merged_files
        .env("KUBECONFIG", std::env::join_paths([&closed, &good]).unwrap())
        .args(["--context", "test"]);
    let mut home = command();
    home.env_remove("KUBECONFIG");
    std::fs::create_dir(env.dir().join(".kube")).unwrap();

    for mut command in [flag_over_variable, context_in_merged_files] {
        env.spawn(&mut command).expect_targets(&[env.target("ConfigMap", "found")]).await;
    }
    std::fs::copy(&good, env.dir().join(".kube/config")).unwrap();
    env.spawn(&mut home).expect_targets(&[env.target("ConfigMap", "found")]).await;

    let log = refusal(&env, command().args(["--context", "no-such-context"])).await;
    assert!(log.contains("no-such-context"), "{log}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn on_etcd_3_4_a_long_list_is_read_in_pages_and_rules_share_one_watch_a_kind() {
    let env = Env::private_with(crate::harness::Options { old_etcd: true, ..Default::default() }).await;
    let names: Vec<_> = (0..620).map(|number| format!("m{number}")).collect();
    env.create_all(names.iter().map(|name| capi::machine(name, "c", name))).await;
    let cluster = env.create(capi::cluster("c", true)).await;
    let lists =
        async || env.server.metric("apiserver_request_total", &[("resource", "machines"), ("verb", "LIST")]).await;
    assert_eq!(lists().await, 0.0);

    let rules = format!(
        "{MOVE}
  - name: second-reader-of-both-kinds
    watch: Cluster.cluster.x-k8s.io
    when: became(hasLabel('never'))
    map: [{{use: capi.clusterToObjects, with: {{kind: Machine.cluster.x-k8s.io}}}}]
  - name: third-reader-of-machines
    watch: Machine.cluster.x-k8s.io
    when: became(deleting())
"
    );
    let mut run = env.run(&rules, &[]).await;
    env.patch(&cluster, capi::paused(false)).await;
    let targets: Vec<_> = names.iter().map(|name| env.target("VSphereMachine", name)).collect();
    assert_eq!(run.expect_targets(&targets).await.len(), names.len());

    let pages = lists().await;
    assert!(pages >= 2.0, "{pages} list requests");
    let labels = [("resource", "machines"), ("verb", "LIST")];
    let sent = env.server.metric("apiserver_response_sizes_sum", &labels).await;
    let plain = (env.get(&capi::machine("m0", "c", "m0")).await.to_string().len() * names.len()) as f64;
    assert!(sent > 0.0 && sent < plain / 2.0, "the list was not compressed: {sent} of {plain} bytes");
    let watches = eventually("the watches to open", async || {
        let mut watches = Vec::new();
        for resource in ["clusters", "machines", "vspheremachines"] {
            watches.push(env.server.open_watches(resource).await);
        }
        if watches[..2].contains(&0) { Err(format!("{watches:?}")) } else { Ok(watches) }
    })
    .await;
    // Only the names of the VSphereMachines are needed, and the Machines have those.
    assert_eq!(watches, [1, 1, 0]);

    let mut config: Value = std::fs::read_to_string(env.kubeconfig()).unwrap().parse().unwrap();
    config["clusters"][0]["cluster"]["disable-compression"] = true.into();
    let config = env.write("plain.kubeconfig", &config.to_string());
    env.run(MOVE, &["--kubeconfig", config.to_str().unwrap()]).await;
    let sent = env.server.metric("apiserver_response_sizes_sum", &labels).await - sent;
    assert!(sent > plain / 2.0, "the list was compressed against the kubeconfig: {sent} of {plain} bytes");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn sigint_and_sigterm_stop_it_cleanly() {
    let env = Env::shared().await;
    for signal in [Signal::INT, Signal::TERM] {
        let mut run = env.run(MOVE, &[]).await;
        run.signal(signal);
        assert_eq!(run.wait().await.code(), Some(0), "{signal:?}");
        assert!(!run.log().contains("ERROR"), "{}", run.log());
    }
}

/// The log of a command that must end with "unusable input" and no output.
async fn refusal(env: &Env, command: &mut Command) -> String {
    let mut run = env.spawn(command);
    assert_eq!(run.wait().await.code(), Some(2));
    assert_eq!(run.output(), "");
    run.log()
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_unknown_kind_is_named() {
    let env = Env::shared().await;
    let rules = MOVE.replace("watch: Cluster.", "watch: Clustr.");
    let log = refusal(&env, &mut run_command(&env, &rules)).await;
    assert!(log.contains("Clustr.cluster.x-k8s.io"), "{log}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_unreachable_cluster_is_named_with_the_cause() {
    let env = Env::shared().await;
    let port = free_port();
    let log = refusal(&env, run_command(&env, MOVE).env("KUBECONFIG", env.kubeconfig_for(ADMIN, port))).await;
    assert!(log.contains(&format!("127.0.0.1:{port}")), "{log}");
    assert!(log.to_lowercase().contains("connection refused"), "{log}");
}

fn record(env: &Env, rules: &str, args: &[&str]) -> Run {
    env.spawn(env.kubewake().arg("record").arg(env.rules(rules)).args(["-n", &env.namespace]).args(args))
}

async fn wait_until_recorded(recorder: &mut Run, object: &Value) {
    let version = format!("\"resourceVersion\":{}", object["metadata"]["resourceVersion"]);
    let uid = object["metadata"]["uid"].to_string();
    let found =
        |run: &Run| run.output().lines().any(|line| line.contains(&version) && line.contains(&uid)).then_some(());
    recorder.wait_until(&format!("an event with {version}"), found).await;
}

/// Stops the recorder, and gives its recording with the requests that it replays to.
async fn replay(env: &Env, rules: &str, mut recorder: Run) -> (String, Vec<Value>) {
    recorder.signal(Signal::INT);
    assert!(recorder.wait().await.success());
    let file = env.write("recording.jsonl", &recorder.output());
    let mut replay = env.spawn(env.kubewake().arg("replay").arg(env.rules(rules)).arg(file).args(["-o", "json"]));
    assert!(replay.wait().await.success());
    (recorder.output(), replay.take_requests())
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_recording_replays_to_the_requests_of_a_run() {
    let env = Env::shared().await;
    let cluster = env.create(capi::cluster("c", true)).await;
    let listed = env.create(capi::machine("listed", "c", "vm0")).await;
    let mut run = env.run(MOVE, &[]).await;
    let mut recorder = record(&env, MOVE, &[]);
    wait_until_recorded(&mut recorder, &cluster).await;
    wait_until_recorded(&mut recorder, &listed).await;

    let watched = env.create(capi::machine("watched", "c", "vm1")).await;
    wait_until_recorded(&mut recorder, &watched).await;
    let targets = ["vm0", "vm1"].map(|name| env.target("VSphereMachine", name));
    env.patch(&cluster, capi::paused(false)).await;
    let mut live = run.expect_targets(&targets).await;
    let ready = env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
    live.extend(run.expect_targets(&targets).await);
    wait_until_recorded(&mut recorder, &ready).await;

    let (_, mut replayed) = replay(&env, MOVE, recorder).await;
    replayed.sort_by_key(Value::to_string);
    live.sort_by_key(Value::to_string);
    assert_eq!(replayed, live);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_recording_has_secret_values_only_when_asked_and_still_shows_their_changes() {
    const RULES: &str =
        "{version: 1, rules: [{name: rotated, watch: Secret, when: \"event == 'update' && changed(object.data)\"}]}";
    const VALUES: [&str; 2] = ["Zmlyc3QtcGFzc3dvcmQ=", "c2Vjb25kLXBhc3N3b3Jk"];
    for args in [&[][..], &["--include-secret-values"]] {
        let env = Env::shared().await;
        // `kubectl apply` leaves a second copy of the values in this annotation.
        let applied = json!({"data": {"password": VALUES[0]}}).to_string();
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "db", "annotations": {"kubectl.kubernetes.io/last-applied-configuration": applied}},
            "data": {"password": VALUES[0]},
        });
        let secret = env.create(secret).await;
        let mut recorder = record(&env, RULES, args);
        wait_until_recorded(&mut recorder, &secret).await;
        env.patch(&secret, json!({"metadata": {"labels": {"team": "shop"}}})).await;
        let rotated = env.patch(&secret, json!({"data": {"password": VALUES[1]}})).await;
        wait_until_recorded(&mut recorder, &rotated).await;

        let (recording, replayed) = replay(&env, RULES, recorder).await;
        assert_eq!(VALUES.map(|value| recording.contains(value)), [!args.is_empty(); 2], "{recording}");
        let causes: Vec<_> = replayed
            .iter()
            .map(|request| json!([request["cause"]["resourceVersion"], request["cause"]["catchUp"]]))
            .collect();
        // As in a run, the Secret's history before it was listed is unknown.
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        assert_eq!(causes, [json!([version(&secret), true]), json!([version(&rotated), false])]);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_recording_that_would_lack_a_kind_is_refused() {
    let env = Env::shared().await;
    let mut command = env.kubewake();
    command
        .arg("record")
        .arg(env.rules("{version: 1, rules: [{name: a, watch: ConfigMap}]}"))
        .args(["--duration", "20s"]);
    let mut recorder = env.spawn(command.env("KUBECONFIG", env.kubeconfig_for(&env.user, env.server.port())));
    assert_eq!(recorder.wait().await.code(), Some(2));
    assert!(recorder.log().contains("cannot record ConfigMap"), "{}", recorder.log());
}
