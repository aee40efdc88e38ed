//! The commands and programs of the README and the tutorials that need a cluster. `tests/offline/docs.rs` runs the others.
//!
//! Each test names every `sh` block of its page, so a block that is added fails it until it is run.

use std::{fs, path::Path, process::Command};

use regex::Regex;
use serde_json::{Value, json};

use crate::{
    harness::{ADMIN, Env, Options, Run, capi, eventually, manifests::stdout_of, repository, request},
    hunt::ended,
};

const README: &str = include_str!("../../README.md");
const FOR_AUTHORS: &str = include_str!("../../docs/tutorial.md");
const FOR_OPERATORS: &str = include_str!("../../docs/tutorial-operator.md");

fn blocks(page: &'static str, language: &str) -> Vec<&'static str> {
    let fenced = Regex::new(&format!("(?ms)^```{language}\n(.*?)^```")).unwrap();
    fenced.captures_iter(page).map(|block| block.get(1).unwrap().as_str()).collect()
}

/// Output that a page quotes in a sentence.
#[track_caller]
fn quoted(page: &str, output: &'static str) -> &'static str {
    assert!(page.contains(&format!("`{output}`")), "the page no longer shows `{output}`");
    output
}

fn programs() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_kubewake")).parent().unwrap()
}

/// A shell that has kubewake and kubectl, set up for this server.
fn shell(env: &Env, script: &str) -> Command {
    let assets = std::env::var("KUBEBUILDER_ASSETS").unwrap();
    let path = format!("{}:{assets}:{}", programs().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", script]).current_dir(env.dir()).env_clear();
    shell.env("PATH", path).env("HOME", env.dir()).env("KUBECONFIG", env.kubeconfig());
    shell
}

/// Repeats a script until it exits with `code` and prints a line that starts with `words`.
async fn comes_to_say(env: &Env, script: &str, code: i32, words: &str) {
    eventually(words, async || {
        let output = shell(env, &format!("exec 2>&1; {script}")).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        let is_it = output.status.code() == Some(code) && printed.lines().any(|line| line.starts_with(words));
        is_it.then_some(()).ok_or_else(|| format!("`{script}` ended with {}:\n{printed}", output.status))
    })
    .await;
}

fn example(env: &Env, name: &str) -> Run {
    let program = programs().join("examples").join(name);
    assert!(program.exists(), "`cargo test --test live` builds no example: run `cargo build --example {name}` first");
    env.spawn(Command::new(program).env_clear().env("KUBECONFIG", env.kubeconfig()))
}

/// A spare request may repeat a line.
async fn prints(run: &mut Run, lines: &[&str]) {
    let has_as_many = |run: &Run| {
        let mut printed: Vec<_> = run.output().lines().map(str::to_owned).collect();
        printed.dedup();
        (printed.len() >= lines.len()).then_some(printed)
    };
    assert_eq!(run.wait_until(&lines.join(", "), has_as_many).await, lines);
}

fn node() -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}})
}

/// A Pod on that Node.
fn pod(name: &str, replica_set: &str) -> Value {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": replica_set, "uid": replica_set});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"nodeName": "n", "containers": [{"name": "c", "image": "i"}]},
    })
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_readmes_programs_and_commands_do_what_it_says() {
    // `tests/offline/docs.rs` checks the first two, and that the examples are the README's programs. The next test runs two more.
    let [_test, _install, _hunt, _run, doctor] = blocks(README, "sh")[..] else {
        panic!("the README has other commands")
    };
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let node = env.create(node()).await;
    env.create(pod("web", "web-5d4f")).await;

    let mut tracked = example(&env, "cordon_tracked");
    let lines = [quoted(README, "web cordoned=false"), quoted(README, "web cordoned=true")];
    prints(&mut tracked, &lines[..1]).await;
    env.patch_status(&node, json!({"conditions": [{"type": "Ready", "status": "False", "reason": "Off"}]})).await;
    stdout_of(&mut shell(&env, "kubectl cordon n"));
    prints(&mut tracked, &lines).await;

    let mut typed = example(&env, "scheduled_typed");
    let lines = [quoted(README, "reconcile web-5d4f"), "reconcile db"];
    prints(&mut typed, &lines[..1]).await;
    env.create(pod("db", "db")).await;
    prints(&mut typed, &lines).await;

    let stranger = fs::read_to_string(env.kubeconfig()).unwrap().replace(&env.server.token(ADMIN), "wrong");
    for name in ["cordon_tracked", "scheduled_typed"] {
        let mut command = Command::new(programs().join("examples").join(name));
        env.spawn(command.env("KUBECONFIG", env.write("stranger", &stranger))).wait_for_log("Unauthorized").await;
    }

    comes_to_say(&env, doctor, 1, "blocked Node/n").await;
}

/// Beside the real kube-controller-manager.
#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_readmes_hunt_finds_the_controller_revision_and_the_sidecar_mends_it() {
    let [_, _, hunt, run, _] = blocks(README, "sh")[..] else { panic!("the README has other commands") };
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let _controllers = env.server.start_component("kube-controller-manager", &[]);
    std::os::unix::fs::symlink(repository("examples"), env.dir().join("examples")).unwrap();
    stdout_of(&mut shell(&env, "kubectl apply -f examples/hunt/statefulset.yaml"));
    let revisions = "kubectl get controllerrevisions -o name";
    comes_to_say(&env, revisions, 0, "controllerrevision.apps/web-").await;

    // `script` gives it a terminal, on which it asks.
    env.write("hunt.sh", &format!("exec > hunted; {hunt}"));
    let answer =
        |answer: &str| env.spawn(&mut shell(&env, &format!("echo {answer} | script -qec 'sh hunt.sh' /dev/null")));
    let mut refused = answer("no");
    assert_eq!(ended(&mut refused, 3).await, 2);
    assert!(refused.output().contains("Is that a test cluster?") && !env.dir().join("found").exists());
    let mut hunted = answer("yes");
    assert_eq!(ended(&mut hunted, 10).await, 1, "{}", hunted.output());
    let printed = fs::read_to_string(env.dir().join("hunted")).unwrap();
    let [shown] = blocks(README, "text")[..] else { panic!("the README shows other output") };
    assert!(printed.contains(shown) && printed.contains("\n1 missed and "), "{printed}");
    assert_eq!(stdout_of(&mut shell(&env, "kubectl get namespaces -l kubewake/hunt -o name")), "");
    let rule = "statefulset-misses-controllerrevision.rules.yaml";
    let [written, kept] = [env.dir().join("found"), repository("examples/hunt")]
        .map(|folder| fs::read_to_string(folder.join(rule)).unwrap());
    assert_eq!(written, kept);

    let mut run = env.spawn(&mut shell(&env, &format!("exec {run}")));
    run.wait_for_log("woke StatefulSet/").await;
    stdout_of(&mut shell(&env, "kubectl delete controllerrevisions --all --wait=false"));
    run.wait_for_log("woke StatefulSet/.*event=delete").await;
    comes_to_say(&env, revisions, 0, "controllerrevision.apps/web-").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_authors_last_step_wakes_a_machine_that_missed_its_wake_up() {
    let [install, prepare, run] = blocks(FOR_AUTHORS, "sh")[..] else { panic!("the tutorial has other commands") };
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    std::os::unix::fs::symlink(repository("fixtures"), env.dir().join("fixtures")).unwrap();
    stdout_of(&mut shell(&env, install));
    env.write("machine.yaml", blocks(FOR_AUTHORS, "yaml")[0]);
    comes_to_say(&env, prepare, 0, "1 wait, 0 faults, 0 warnings").await;
    assert!(fs::read_to_string(env.dir().join("roles.yaml")).unwrap().contains("vspheremachines"));

    let cluster = env.create(capi::cluster("app", false)).await;
    let machine = env.create(capi::machine("worker", "app", "vm")).await;
    let vm = env.create(capi::owned(capi::vsphere_machine("vm", "app"), &machine)).await;
    let waiting = json!({"conditions": [{
        "type": "Ready", "status": "False", "reason": "WaitingForClusterInfrastructureReady",
        "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]});
    env.patch_status(&vm, waiting).await;
    let mut run = env.spawn(&mut shell(&env, &format!("exec {run}")));
    run.ready().await;
    env.patch_status(&cluster, capi::infrastructure_ready(true)).await;
    env.wait_for_annotation(&vm).await;
    run.wait_for_log("woke VSphereMachine/").await;
}

/// Beside the real kube-controller-manager and kube-scheduler. The test plays the kubelet.
#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_operator_finds_and_mends_a_stuck_deployment() {
    let [stage, ask, mend, ask_again, ask_the_file, clean_up] = blocks(FOR_OPERATORS, "sh")[..] else {
        panic!("the tutorial has other commands")
    };
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let _scheduler = env.server.start_component("kube-scheduler", &[]);
    let _controllers =
        env.server.start_component("kube-controller-manager", &["--controllers=namespace,deployment,replicaset"]);
    let node = env.create(node()).await;
    env.patch(&node, json!({"spec": {"taints": null}})).await;
    let ready = json!([{"type": "Ready", "status": "True"}]);
    env.patch_status(&node, json!({"allocatable": {"cpu": "1", "pods": "50"}, "conditions": ready})).await;
    env.write("web.yaml", blocks(FOR_OPERATORS, "yaml")[0]);

    stdout_of(&mut shell(&env, stage));
    let finding = quoted(FOR_OPERATORS, "absent ConfigMap/shop/settings");
    comes_to_say(&env, ask, 1, finding).await;

    stdout_of(&mut shell(&env, mend));
    // A kubelet starts the Pods only once it can mount this.
    request(&env.client, "GET", "/api/v1/namespaces/shop/configmaps/settings", &Value::Null).await.unwrap();
    let pods = "/api/v1/namespaces/shop/pods";
    eventually("both Pods to run", async || {
        let list = request(&env.client, "GET", pods, &Value::Null).await.unwrap();
        for pod in list["items"].as_array().unwrap().iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let path = format!("{pods}/{}/status", pod["metadata"]["name"].as_str().unwrap());
            let running = json!({"status": {"phase": "Running", "conditions": ready}});
            request(&env.client, "PATCH", &path, &running).await.unwrap();
        }
        let web = request(&env.client, "GET", "/apis/apps/v1/namespaces/shop/deployments/web", &Value::Null).await;
        let status = web.unwrap()["status"].take();
        (status["readyReplicas"] == 2).then_some(()).ok_or_else(|| status.to_string())
    })
    .await;
    comes_to_say(&env, ask_again, 0, quoted(FOR_OPERATORS, "No finding")).await;
    comes_to_say(&env, ask_the_file, 1, finding).await;

    stdout_of(&mut shell(&env, clean_up));
    let namespace = request(&env.client, "GET", "/api/v1/namespaces/shop", &Value::Null).await.unwrap();
    assert_eq!(namespace["status"]["phase"], "Terminating");
}
