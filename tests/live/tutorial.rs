//! The tutorial's commands that need a cluster. `tests/offline/docs.rs` runs its others.

use std::{fs, path::Path, process::Command};

use regex::Regex;
use serde_json::json;

use crate::harness::{Env, capi, manifests::stdout_of};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

fn blocks(language: &str) -> Vec<&'static str> {
    let fenced = Regex::new(&format!("(?ms)^```{language}\n(.*?)^```")).unwrap();
    fenced.captures_iter(TUTORIAL).map(|block| block.get(1).unwrap().as_str()).collect()
}

fn shell(env: &Env, script: &str) -> Command {
    let programs = Path::new(env!("CARGO_BIN_EXE_kubewake")).parent().unwrap();
    let mut shell = Command::new("/bin/sh");
    shell.args(["-ec", script]).current_dir(env.dir()).env_clear();
    shell.env("PATH", programs).env("KUBECONFIG", env.kubeconfig());
    shell
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn its_last_step_wakes_a_machine_that_missed_its_wake_up() {
    let env = Env::private().await;
    env.write("machine.yaml", blocks("yaml")[0]);
    let [prepare, run] = blocks("sh")[..] else { panic!("the tutorial has other commands") };
    assert_eq!(stdout_of(&mut shell(&env, prepare)).lines().last(), Some("1 wait, 0 faults, 0 warnings"));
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
