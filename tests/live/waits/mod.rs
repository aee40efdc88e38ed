//! Waits under `kubewake run`.

pub mod clusters;
mod kinds;

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{
    Env, Options, Run,
    capi::{self, owned},
    eventually,
    manifests::stdout_of,
    target_of,
};

const MOVE: &str = include_str!("../../../examples/waits/move.rules.yaml");
const WITH_METRICS: [&str; 2] = ["--http-listen", "127.0.0.1:0"];

fn config_map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

async fn metrics(run: &mut Run) -> (u16, String) {
    let line = run.wait_for_log("serving health and metrics on ").await;
    let address = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(&line).unwrap().as_str().to_owned();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let get = async |path| client.get(format!("http://{address}/{path}")).send().await.unwrap();
    (get("readyz").await.status().as_u16(), get("metrics").await.text().await.unwrap())
}

/// Waits until a line of the metrics matches, or until none does.
async fn wait_for_metric(run: &mut Run, pattern: &str, is_wanted: bool) {
    let regex = regex::Regex::new(&format!("(?m)^kubewake_{pattern}")).unwrap();
    eventually(pattern, async || {
        let (_, text) = metrics(run).await;
        (regex.is_match(&text) == is_wanted).then_some(()).ok_or(text)
    })
    .await;
}

async fn record(env: &Env, rules: &Path) -> Run {
    let mut recorder = env.spawn(env.kubewake().arg("record").arg(rules).args(["-n", &env.namespace]));
    recorder.ready().await;
    recorder
}

/// Stops the recorder once it has written `last`, and gives its recording and the requests of a replay.
async fn replay(env: &Env, rules: &Path, mut recorder: Run, last: &str) -> (String, Vec<Value>) {
    recorder.wait_until(last, |run| run.output().contains(last).then_some(())).await;
    recorder.stop().await;
    let recording = env.write("events.jsonl", &recorder.output());
    let lines = stdout_of(env.kubewake().arg("replay").arg(rules).arg(recording).args(["-o", "json"]));
    (recorder.output(), lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_timer_fires_once_its_time_has_come_also_in_a_replay() {
    let rules = "{version: 1, waits: [{name: due, waiter: ConfigMap, needs: [{name: time, any: passed(timestamp(object.data.at))}]}]}";
    let env = Env::shared().await;
    let mut run = env.run(rules, &WITH_METRICS).await;
    let rules = env.rules(rules);
    let recorder = record(&env, &rules).await;
    let due = Timestamp::now() + Duration::from_secs(5);
    env.create(config_map("never", json!({"at": "9999-12-31T23:59:59Z"}))).await;
    let alarm = env.create(config_map("alarm", json!({"at": due.to_string()}))).await;

    let request = run.expect_targets(&[env.target("ConfigMap", "alarm")]).await.remove(0);
    let late = Timestamp::now().duration_since(due);
    println!("the request was read {late:#} after its time");
    assert!(!late.is_negative(), "it came {late:#} early");
    let cause = &request["cause"];
    assert_eq!(
        (&cause["event"], &cause["name"], &cause["catchUp"]),
        (&json!("generic"), &json!("alarm"), &json!(false))
    );
    let version = &alarm["metadata"]["resourceVersion"];
    assert_eq!(request["resourceVersions"], json!([{"group": "", "kind": "ConfigMap", "resourceVersion": version}]));
    wait_for_metric(&mut run, r#"blocked_waiters\{rule="due",need="time"\} 1$"#, true).await;

    env.create(config_map("last", json!({}))).await;
    assert_eq!(replay(&env, &rules, recorder, r#""last""#).await.1, [request]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_restart_writes_to_no_finished_machine_and_wakes_one_whose_last_blocker_went_meanwhile() {
    let env = Env::shared().await;
    for name in ["running", "moved"] {
        let cluster = env.create(capi::cluster(name, name == "moved")).await;
        env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
    }
    let vm_in = async |name: &str, cluster| {
        let machine = env.create(capi::machine(name, cluster, name)).await;
        env.create(owned(capi::vsphere_machine(name, cluster), &machine)).await
    };
    let provisioned = if capi::version() == "v1beta1" {
        json!({"ready": true})
    } else {
        json!({"initialization": {"provisioned": true}})
    };
    let mut finished = Vec::new();
    for number in 0..100 {
        finished.push(env.patch_status(&vm_in(&format!("done-{number}"), "running").await, provisioned.clone()).await);
    }
    let waiting = vm_in("waiting", "moved").await;
    let sinks = ["--sink", "annotate", "--sink", "stdout"];
    let mut first = env.run(MOVE, &sinks).await;
    first.stop().await;
    assert_eq!(first.output(), "");

    env.patch(&capi::cluster("moved", true), capi::paused(false)).await;
    let mut second = env.run(MOVE, &sinks).await;
    env.wait_for_annotation(&waiting).await;
    second.stop().await;
    assert_eq!(Vec::from_iter(second.take_requests().iter().map(target_of)), [env.target("VSphereMachine", "waiting")]);
    for vm in &finished {
        assert_eq!(&env.get(vm).await, vm);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_reload_starts_a_changed_wait_afresh_and_leaves_the_others_alone() {
    let waits = |key: &str| {
        let wait = |name, key| {
            format!("{{name: {name}, waiter: ConfigMap, needs: [{{name: key, any: has(object.data.{key})}}]}}")
        };
        format!("{{version: 1, waits: [{}, {}]}}", wait("kept", "a"), wait("changed", key))
    };
    let env = Env::shared().await;
    env.create_all(["a", "b", "c"].map(|key| config_map(key, json!({key: ""})))).await;
    let mut run =
        env.spawn(env.kubewake().arg("run").arg(env.write("rules.yaml", &waits("b"))).args(["-n", &env.namespace]));
    run.expect_targets(&["a", "b"].map(|name| env.target("ConfigMap", name))).await;

    env.write("rules.yaml", &waits("c"));
    run.wait_for_log("reloaded the rules").await;
    env.create(config_map("stale", json!({"b": ""}))).await;
    env.create(config_map("later", json!({"c": ""}))).await;
    assert_eq!(run.expect_targets(&["c", "later"].map(|name| env.target("ConfigMap", name))).await.len(), 2);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn subscribers_that_come_and_go_take_no_request_away_from_another_sink() {
    let rules = "{version: 1,
        waits: [{name: due, waiter: ConfigMap, needs: [{name: time, any: passed(timestamp(object.data.at))}]}],
        rules: [{name: first, watch: ConfigMap, map: [{lookup: {kind: ConfigMap, labels: {of: object.metadata.name}}},
            {ref: {kind: Secret, from: object.metadata.name}}]}]}";
    let env = Env::shared().await;
    let names = Vec::from_iter((0..300).map(|number| format!("c{number}")));
    let start = Timestamp::now();
    env.create_all((0..).zip(&names).map(|(number, name)| {
        let mut object =
            config_map(name, json!({"at": (start + Duration::from_millis(4000 + 10 * number)).to_string()}));
        object["metadata"]["labels"] = json!({"of": name});
        object
    }))
    .await;
    let sinks = ["--sink", "stdout", "--sink", "stream", "--stream-listen", "127.0.0.1:0"];
    let mut run = env.spawn(env.kubewake().arg("run").arg(env.rules(rules)).args(["-n", &env.namespace]).args(sinks));
    let line = run.wait_for_log(r"127\.0\.0\.1:\d+").await;
    let address = regex::Regex::new(r"127\.0\.0\.1:\d+").unwrap().find(&line).unwrap().as_str();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let subscribe = async {
        loop {
            drop(client.get(format!("http://{address}/v1/requests?rule=first")).send().await);
        }
    };
    let targets =
        Vec::from_iter(names.iter().flat_map(|name| ["ConfigMap", "Secret"].map(|kind| env.target(kind, name))));
    tokio::select! {
        _ = run.expect_targets(&targets) => {}
        () = subscribe => {}
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_wait_that_reads_the_generation_of_a_deployment_is_not_woken_by_its_own_annotation() {
    ignores_its_own_annotation("", "kubewake/requested-at", "object.metadata.generation").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_wait_is_not_woken_by_the_annotation_of_its_file() {
    for reads in ["object.metadata.generation", "'[object.metadata.annotations, object.spec.replicas]'"] {
        ignores_its_own_annotation("annotation: example.com/poke,", "example.com/poke", reads).await;
    }
}

async fn ignores_its_own_annotation(top: &str, key: &str, reads: &str) {
    let wait = format!("{{name: w, waiter: Deployment.apps, needs: [{{name: n, reads: {reads}}}]}}");
    let rules = &format!("{{version: 1, {top} waits: [{wait}]}}");
    let deployment = |name: &str| {
        let template =
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
        let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
    };
    let env = Env::shared().await;
    let mut run = env.run(rules, &["--sink", "stdout", "--sink", "annotate", "--repeat-after", "0"]).await;
    let first = env.create(deployment("first")).await;
    let written = async || env.get(&first).await["metadata"]["annotations"].get(key).map(drop).ok_or(String::new());
    eventually("the annotation", written).await;
    env.create(deployment("marker")).await;
    assert_eq!(run.expect_targets(&["first", "marker"].map(|name| env.target("Deployment", name))).await.len(), 2);

    let edit = json!({"metadata": {"annotations": {key: "9999"}}, "spec": {"replicas": 2}});
    env.patch(&first, edit).await;
    run.expect_targets(&[env.target("Deployment", "first")]).await;
}
