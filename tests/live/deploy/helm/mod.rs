//! The Helm chart.

mod image;
mod monitoring;
mod packs;
mod release;
mod values;

use std::process::Command;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::harness::{PATIENCE, eventually};

/// `helm VERB` with only an image.
fn chart(env: &Env, verb: &str) -> Command {
    let mut command = env.tool("helm");
    command.args([verb, "wake"]).arg(repository("deploy/helm/kubewake"));
    command.args(["-n", &env.namespace, "--set=image=kubewake:local"]);
    command
}

fn render(env: &Env, values: &Value) -> String {
    stdout_of(chart(env, "template").arg("-f").arg(env.write("values.json", &values.to_string())))
}

/// `helm VERB` with rules and roles, for the move's rule and these flags of `kubewake rbac`.
fn helm(env: &Env, verb: &str, rbac_flags: &[&str]) -> Command {
    let rules = repository("examples/move.rules.yaml");
    let roles =
        stdout_of(env.kubewake().arg("rbac").arg(&rules).args(["--cluster", "--sink=annotate"]).args(rbac_flags));
    let mut command = chart(env, verb);
    command.arg(format!("--set-file=rules={}", rules.display()));
    command.arg(format!("--set-file=roles={}", env.write("roles.yaml", &roles).display()));
    command
}

fn secret(name: &str, data: Value) -> Value {
    json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

async fn scrape(container: &Container, port: &Value, path: &str) -> String {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    client.get(format!("http://127.0.0.1:{}{path}", container.port(port))).send().await.unwrap().text().await.unwrap()
}

/// The status line of the answer to a GET on a named port of the container.
async fn get(container: &Container, port: &Value, path: &str, token: &str) -> Result<String, String> {
    let mut socket =
        TcpStream::connect(("127.0.0.1", container.port(port))).await.map_err(|error| error.to_string())?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    Ok(BufReader::new(socket).lines().next_line().await.unwrap().unwrap_or_default())
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_defaults_pass_a_dry_run() {
    let env = Env::shared().await;
    let yaml = stdout_of(&mut helm(&env, "template", &[]));
    dry_run(&env, &yaml).await;
    let manifests = documents(&yaml);
    assert_eq!(of_kind(&manifests, "ClusterRoleBinding")["subjects"][0]["namespace"], *env.namespace);
    assert_eq!(Container::of(&env, &manifests).spec["securityContext"]["readOnlyRootFilesystem"], true);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_missing_or_misspelt_value_is_named() {
    let env = Env::shared().await;
    let empty = format!("--set-file=roles={}", env.write("empty", "").display());
    for (flag, complaint) in [
        ("--set=image=", "image is required"),
        (&empty.replace("roles=", "rules="), "rules is required"),
        (&empty, "roles is required"),
        ("--set=sinks={stream}", "stream.tokenSecret is required"),
        ("--set=sinks={webhook}", "webhook.url is required"),
        ("--set=sinks={anotate}", "sinks"),
        ("--set=replica=2", "replica"),
        ("--set=rulesConfigMap=theirs", "not both"),
        ("--set=serviceAccountName=theirs,serviceAccountAnnotations.a=b", "would do nothing"),
        ("--set=serviceMonitor.enable=true", "enable"),
        ("--set=podDisruptionBudget.minAvailable=half", "minAvailable"),
    ] {
        let output = helm(&env, "template", &[]).arg(flag).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(complaint), "{flag}: {said}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_installed_release_with_every_sink_runs_under_its_own_roles() {
    let mut env = Env::shared().await;
    let namespace = env.namespace.clone();
    let webhook = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let values = json!({
        "sinks": ["stdout", "annotate", "webhook", "stream"],
        "namespaces": [namespace],
        "selector": "shard notin (b,c)",
        "extraArgs": ["--resync=1h"],
        "extraEnv": [{"name": "KUBEWAKE_LOG_LEVEL", "value": "debug"}],
        "webhook": {"url": format!("http://{}/", webhook.local_addr().unwrap()), "tokenSecret": "hook"},
        "stream": {"tokenSecret": "stream"},
        "replicas": 2,
        "imagePullSecrets": [{"name": "pull"}],
        "podLabels": {"a": "1"},
        "podAnnotations": {"b": "no"},
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"c": "true"},
        "tolerations": [{"operator": "Exists"}],
    });
    let values = env.write("values.json", &values.to_string());
    let yaml = stdout_of(helm(&env, "template", &["-n", &namespace]).arg("-f").arg(&values));
    dry_run(&env, &yaml).await;
    stdout_of(helm(&env, "install", &["-n", &namespace]).arg("-f").arg(&values));

    let mut objects = documents(&yaml);
    let container = Container::of(&env, &objects);
    let kubeconfig = env.act_as(&namespace, text(&container.pod["serviceAccountName"])).await;
    env.wait_for_roles(&objects).await;
    objects.push(secret("hook", json!({"token": "for-the-hook"})));
    objects.push(secret("stream", json!({"token": "for-the-stream"})));
    container.mount(&objects);
    let vm = waiting_machine(&env).await;

    let mut run = container.start(&env, Some(&kubeconfig));
    run.expect_targets(&[env.target("VSphereMachine", "vm")]).await;
    env.wait_for_annotation(&vm).await;
    let posted = async {
        let mut lines = BufReader::new(webhook.accept().await.unwrap().0).lines();
        while !lines.next_line().await.unwrap().unwrap().ends_with("Bearer for-the-hook") {}
    };
    tokio::time::timeout(PATIENCE, posted).await.expect("no post with the token");
    for probe in ["livenessProbe", "readinessProbe"] {
        let asked = &container.spec[probe]["httpGet"];
        eventually(probe, async || {
            let status = get(&container, &asked["port"], text(&asked["path"]), "").await?;
            status.contains(" 200 ").then_some(()).ok_or(status)
        })
        .await;
    }
    let stream = &of_kind(&objects, "Service")["spec"]["ports"][1]["targetPort"];
    for (token, code) in [("for-the-stream", " 200 "), ("for-the-hook", " 401 ")] {
        let status = get(&container, stream, "/v1/requests", token).await.unwrap();
        assert!(status.contains(code), "{token}: {status}");
    }
    assert!(!run.log().contains("missing permission"), "{}", run.log());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_webhooks_authority_is_mounted_where_the_program_reads_it() {
    let env = Env::shared().await;
    let values = format!(
        "--set=sinks={{webhook}},namespaces={{{}}},webhook.url=https://127.0.0.1:{}/,webhook.caSecret=hook,leaderElect=false",
        env.namespace,
        env.server.port()
    );
    let yaml = stdout_of(helm(&env, "template", &[]).arg(values));
    dry_run(&env, &yaml).await;
    let mut objects = documents(&yaml);
    let authority = fs::read_to_string(env.server.dir().join("certs/apiserver.crt")).unwrap();
    objects.push(secret("hook", json!({"ca.crt": authority})));
    let container = Container::of(&env, &objects);
    container.mount(&objects);
    waiting_machine(&env).await;

    // The test's API server stands in for the webhook. To be refused by it, the post must have trusted it.
    container.start(&env, Some(&env.kubeconfig())).wait_for_log("403 Forbidden").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_rule_without_its_permissions_does_not_stop_the_others() {
    let mut env = Env::shared().await;
    let namespace = env.namespace.clone();
    let rules = fs::read_to_string(repository("examples/move.rules.yaml")).unwrap();
    let rules = env.rules(&format!("{rules}  - {{name: added, watch: ConfigMap}}\n"));
    let values = [format!("--set=namespaces={{{namespace}}}"), format!("--set-file=rules={}", rules.display())];
    let yaml = stdout_of(helm(&env, "template", &["-n", &namespace]).args(values));
    env.apply(&yaml, &[]);
    let objects = documents(&yaml);
    let container = Container::of(&env, &objects);
    let kubeconfig = env.act_as(&namespace, text(&container.pod["serviceAccountName"])).await;
    env.wait_for_roles(&objects).await;
    container.mount(&objects);
    let vm = waiting_machine(&env).await;

    let mut run = container.start(&env, Some(&kubeconfig));
    run.wait_for_log("missing permission: watch configmaps").await;
    run.wait_for_log("leading").await;
    env.wait_for_annotation(&vm).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn values_that_set_keep_trying_themselves_keep_their_meaning() {
    let env = Env::shared().await;
    for (values, times) in [
        ("--set=extraArgs={--resync=1h}", 1),
        ("--set=extraArgs={--keep-trying}", 1),
        ("--set=extraArgs=null,extraEnv=null", 1),
        ("--set-string=extraEnv[0].name=KUBEWAKE_KEEP_TRYING,extraEnv[0].value=false", 0),
    ] {
        let container = Container::of(&env, &documents(&stdout_of(helm(&env, "template", &[]).arg(values))));
        let given = items(&container.spec["args"]).iter().filter(|argument| *argument == "--keep-trying");
        assert_eq!(given.count(), times, "{values}");
    }
}
