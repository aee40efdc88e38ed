//! What `record` and `doctor --save` write.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::harness::{
    Env, Run, eventually,
    proxy::{Fault, Proxy},
};

/// Every text that must not be saved starts so, in base64 too.
const PLANTED: [&str; 2] = ["hunter", "aHVudGVy"];

const RULES: &str = r#"
version: 1
rules:
  - {name: settings, watch: ConfigMap, when: 'changed(object.data)'}
  - {name: secrets, watch: Secret, when: 'changed(object.data)'}
  - {name: debug, watch: Pod, when: 'object.spec.containers.exists(c, c.env.exists(e, e.value == "debug"))'}
waits:
  - name: password
    waiter: ConfigMap
    while: has(object.data.secret)
    needs:
      - {name: word, of: [{ref: {kind: Secret, from: object.data.secret}}], any: 'object.data.word != ""'}
  - name: join
    waiter: KubeadmConfig.saved.example.com
    needs:
      - {name: token, any: 'object.spec.joinConfiguration.discovery.bootstrapToken.token != ""'}
"#;

fn object(kind: &str, name: &str, rest: Value) -> Value {
    let applied = json!({"data": {"word": "hunter-applied"}}).to_string();
    let annotations = json!({"note": "hunter-note", "kubectl.kubernetes.io/last-applied-configuration": applied});
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}});
    json_patch::merge(&mut object, &rest);
    object
}

async fn shared_env() -> Env {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let env = Env::shared().await;
    let crd = crate::doctor::crd("KubeadmConfig", "kubeadmconfigs", "saved.example.com");
    INSTALLED.get_or_init(|| env.server.install_custom_crd(&crd)).await;
    env.write("rules.yaml", RULES);
    env
}

async fn plant(env: &Env) -> Vec<Value> {
    let container = json!({
        "name": "app", "image": "app", "command": ["sh", "hunter-command"], "args": ["--password=hunter-arg"],
        "env": [{"name": "PASSWORD", "value": "hunter-env"}, {"name": "LEVEL", "value": "debug"}],
        "envFrom": [{"configMapRef": {"name": "nowhere"}}, {"secretRef": {"name": "lost"}}],
    });
    let token = json!({"token": "hunter.0123456789abcdef", "apiServerEndpoint": "10.0.0.1:6443"});
    let config = json!({
        "apiVersion": "saved.example.com/v1",
        "spec": {"joinConfiguration": {"discovery": {"bootstrapToken": token}}},
    });
    let objects = [
        object("Pod", "web", json!({"spec": {"containers": [container]}})),
        object("ConfigMap", "served", json!({"data": {"secret": "full", "name": "hunter-data"}})),
        object("ConfigMap", "starved", json!({"data": {"secret": "empty"}})),
        object("Secret", "full", json!({"stringData": {"word": "hunter-secret"}})),
        object("Secret", "empty", json!({"stringData": {"word": ""}})),
        object("KubeadmConfig", "worker", config),
    ];
    env.create_all(objects).await
}

#[track_caller]
fn assert_nothing_planted(text: &str) {
    assert!(PLANTED.iter().all(|planted| !text.contains(planted)), "{text}");
}

/// The lines of JSON that a command prints, and its log.
async fn kubewake(env: &Env, args: &[&str]) -> (Vec<Value>, String) {
    let mut run = env.spawn(env.kubewake().args(args).args(["-o", "json"]));
    assert!(matches!(run.wait().await.code(), Some(0 | 1 | 3)), "{}", run.log());
    (run.take_requests(), run.log())
}

fn roots(findings: &[Value]) -> Vec<String> {
    let short = |finding: &Value| format!("{} {}", finding["verdict"], finding["root"]["name"]).replace('"', "");
    let mut roots: Vec<_> = findings.iter().map(short).collect();
    roots.sort();
    roots
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_saved_dump_has_no_credential_and_no_other_namespace_and_gives_the_same_findings() {
    let env = shared_env().await;
    let other = Env::shared().await;
    plant(&env).await;
    let doctor = ["doctor", "--rules=rules.yaml", "--pack=k8s", "--grace=0s"];
    let saved = || std::fs::read_to_string(env.dir().join("saved.json")).unwrap();

    let (live, _) = kubewake(&env, &[&doctor[..], &["--save=saved.json"]].concat()).await;
    assert_eq!(roots(&live), ["absent lost", "absent nowhere", "blocked empty"]);
    let (from_file, log) = kubewake(&env, &[&doctor[..], &["saved.json"]].concat()).await;
    assert_eq!(from_file, live);
    assert!(!log.contains("warning"), "{log}");
    assert!(saved().contains("bootstrapToken"));
    assert_nothing_planted(&saved());
    let has_namespace = |env: &Env| saved().contains(&format!(r#""name":"{}""#, env.namespace));
    assert!(has_namespace(&env) && !has_namespace(&other));

    let later = r#"{version: 1, waits: [{name: w, waiter: Pod, needs: [{name: n, any: 'object.spec.containers[0].image == "app"'}]}]}"#;
    env.write("later.yaml", later);
    let (_, log) = kubewake(&env, &["doctor", "--rules=later.yaml", "saved.json"]).await;
    assert!(log.contains("`spec.containers[*].image` of a Pod, and the file has only a digest"), "{log}");

    kubewake(&env, &[&doctor[..], &["--save=saved.json", "--whole-objects"]].concat()).await;
    assert!(saved().contains("hunter-env") && saved().contains("hunter.0123") && !saved().contains(PLANTED[1]));

    // The packs ask only for the metadata of Secrets, from which no value may be taken for missing.
    kubewake(&env, &["doctor", "--pack=k8s", "--save=saved.json"]).await;
    assert_nothing_planted(&saved());
    let (_, log) = kubewake(&env, &["doctor", "--rules=rules.yaml", "saved.json"]).await;
    assert!(log.contains("only the metadata of each Secret"), "{log}");
}

async fn record(env: &Env, args: &[&str]) -> Run {
    let mut recorder = env.spawn(env.kubewake().args(["record", "-n", &env.namespace]).args(args));
    recorder.ready().await;
    recorder
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_recording_has_no_credential_and_replays_as_a_whole_one_does() {
    let env = shared_env().await;
    let other = Env::shared().await;
    let recorders = [
        record(&env, &["rules.yaml", "--pack=k8s"]).await,
        record(&env, &["rules.yaml", "--include-secret-values"]).await,
    ];
    let objects = plant(&env).await;
    env.patch(&objects[1], json!({"data": {"name": "hunter-changed"}})).await;
    let mut last = vec![objects[0].clone(), objects[5].clone()];
    last.push(env.patch(&objects[1], json!({"metadata": {"labels": {"a": "b"}}})).await);
    last.push(env.patch(&objects[4], json!({"stringData": {"word": "hunter-late"}})).await);

    let mut replays = Vec::new();
    for mut recorder in recorders {
        for object in &last {
            let version = format!(r#""resourceVersion":{}"#, object["metadata"]["resourceVersion"]);
            recorder.wait_until(&version, |run| run.output().contains(&version).then_some(())).await;
        }
        recorder.stop().await;
        // The order in which the watches of several kinds answered is not the same for two recorders.
        let version = |line: &&str| {
            let event: Value = line.parse().unwrap();
            event["object"]["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap()
        };
        let recording = recorder.output();
        let mut lines: Vec<_> = recording.lines().collect();
        lines.sort_by_key(version);
        env.write("events.jsonl", &lines.join("\n"));
        let (mut requests, _) = kubewake(&env, &["replay", "rules.yaml", "events.jsonl"]).await;
        requests.sort_by_key(Value::to_string);
        replays.push((recording, requests));
    }
    let [(redacted, requests), (whole, wanted)] = &replays[..] else { unreachable!() };
    assert_nothing_planted(redacted);
    assert!(!redacted.contains(&format!(r#""name":"{}""#, other.namespace)));
    assert!(PLANTED.iter().all(|planted| whole.contains(planted)));
    assert_eq!(requests, wanted);
    for rule in ["settings", "secrets", "debug", "password", "join"] {
        assert!(requests.iter().any(|request| request["rule"] == rule), "{rule}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_recording_that_is_stopped_during_a_list_has_what_came_and_says_what_it_lacks() {
    let env = shared_env().await;
    plant(&env).await;
    let proxy = Proxy::start(&env).await;
    // The first list of Secrets breaks off just before its end, and the second is never answered.
    proxy.cut_streaming_lists("secrets", 1);
    let mut command = env.kubewake();
    command.args(["record", "rules.yaml", "-n", &env.namespace]).env("KUBECONFIG", &proxy.kubeconfig);
    let mut recorder = env.spawn(&mut command);
    while proxy.watches("secrets") == 0 {
        assert_eq!(recorder.process.exited(), None);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    proxy.set("secrets", Fault::Held);
    let tries = proxy.lists("secrets");
    eventually("another try", async || (proxy.lists("secrets") > tries).then_some(()).ok_or_else(|| recorder.log()))
        .await;
    assert!(recorder.stop().await.success());

    env.write("events.jsonl", &recorder.output());
    assert!(recorder.output().contains(r#""name":"full""#), "{}", recorder.output());
    let warning = format!("Secret in {}", env.namespace);
    let (findings, log) = kubewake(&env, &["doctor", "--pack=k8s", "events.jsonl"]).await;
    assert!(!roots(&findings).contains(&"absent lost".to_owned()), "{findings:?}");
    assert!(log.contains("the recording is incomplete") && log.contains(&warning), "{log}");
    let (_, log) = kubewake(&env, &["replay", "rules.yaml", "events.jsonl"]).await;
    assert!(log.contains("the recording is incomplete") && log.contains(&warning), "{log}");
}
