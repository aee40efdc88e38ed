//! `kubewake check --cluster`, and the same check when `kubewake run` starts.

use kubewake::Engine;
use serde_json::{Value, json};

use crate::harness::{Env, PATIENCE, capi, eventually, repository};

const MISTAKES: &str = "version: 1
rules:
  - {name: deep, watch: Deployment.apps, when: 'object.spec.template.spec.containers.exists(c, c.imgae == \"a\")'}
  - {name: core, watch: Pod, when: object.spec.hostNetwork == 'true'}
  - {name: custom, watch: Cluster.cluster.x-k8s.io, when: became(object.spec.pasued)}
  - {name: group, watch: VSphereMachine.cluster.x-k8s.io, when: generationChanged()}
  - {name: stranger, watch: Widget.example.org, when: generationChanged()}
  - {name: quantity, watch: Node, when: \"object.status.capacity.cpu in [1, '1']\"}
  - {name: recursive, watch: CustomResourceDefinition.apiextensions.k8s.io, when: 'changed(object.spec.versions[0].schema.openAPIV3Schema.not.not)'}
";

/// As a user with no rights at all. The server publishes a CRD's schema a moment after it serves the kind.
async fn check(env: &Env, rules: &std::path::Path) -> (Option<i32>, Value) {
    let kubeconfig = env.kubeconfig_for(&env.user, env.server.port());
    eventually("every schema to be published", async || {
        let mut command = env.kubewake();
        command.arg("check").arg(rules).args(["--cluster", "-o", "json", "--kubeconfig"]).arg(&kubeconfig);
        let output = command.output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        if report["unchecked"] == json!([]) { Ok((output.status.code(), report)) } else { Err(report.to_string()) }
    })
    .await
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_cluster_knows_built_in_and_custom_kinds() {
    let env = Env::shared().await;
    let (status, report) = check(&env, &env.rules(MISTAKES)).await;
    let brief = |finding: &Value| json!([finding["rule"], finding["code"], finding["help"][0]]);
    let wanted = json!([
        ["deep", "unknown-field", "did you mean `image`?"],
        ["core", "wrong-type", "did you mean `true`?"],
        ["custom", "unknown-field", "did you mean `paused`?"],
        ["group", "unknown-kind", "did you mean `VSphereMachine.infrastructure.cluster.x-k8s.io`?"],
        ["stranger", "unknown-kind", "the cluster does not serve it: install its CRD, or give that with `--crds`"],
    ]);
    assert_eq!((status, report["findings"].as_array().unwrap().iter().map(brief).collect()), (Some(1), wanted));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_examples_are_clean() {
    let env = Env::shared().await;
    let examples = std::fs::read_dir(repository("examples")).unwrap().map(|entry| entry.unwrap().path());
    let examples = examples.filter(|path| path.to_string_lossy().ends_with(".rules.yaml"));
    let examples: Vec<_> = examples.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let (status, report) = check(&env, &env.rules(&examples.join("---\n"))).await;
    assert_eq!((status, &report["findings"]), (Some(0), &json!([])));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn run_warns_at_start_up_and_goes_on() {
    let env = Env::shared().await;
    let rules = "version: 1
rules:
  - name: slip
    watch: Cluster.cluster.x-k8s.io
    when: event == 'create' || became(object.spec.pasued)
    waitsFor: '!capi.paused()'
";
    check(&env, &env.rules(rules)).await;
    let mut run = env.run(rules, &[]).await;
    run.wait_for_log(r"WARN.*rules.yaml:5:\d+: .*has no field `spec.pasued`; did you mean `paused`").await;
    run.wait_for_log("WARN.*missed wake-up: the Cluster becomes unpaused").await;
    env.create(capi::cluster("c", true)).await;
    run.expect_targets(&[env.target("Cluster", "c")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_kind_that_may_be_absent_is_not_taken_for_a_typo() {
    let env = Env::shared().await;
    let kind = "VSphereMachine.vmware.infrastructure.cluster.x-k8s.io";
    let rules = format!(
        "version: 1\nrules: [{{name: a, watch: {kind}}}, {{name: b, watch: Later.apps}}, {{name: c, watch: Secret}}]\n"
    );
    let connect = |rules: &str| Engine::builder().rules(rules).namespace(&env.namespace).connect(env.client.clone());
    let only_one = format!("{rules}mayBeAbsent: [Later.apps]");
    let refusal = connect(&only_one).await.unwrap_err().to_string();
    assert!(refusal.contains("did you mean") && refusal.contains(&format!("mayBeAbsent: [{kind}]")), "{refusal}");
    let mut refused = env.spawn(env.kubewake().arg("run").arg(env.rules(&only_one)));
    assert_eq!(refused.wait().await.code(), Some(2));

    let rules = format!("{rules}mayBeAbsent: [Later.apps, '*.vmware.infrastructure.cluster.x-k8s.io']");
    tokio::time::timeout(PATIENCE, connect(&rules).await.unwrap().ready()).await.unwrap();
    let checked = env.kubewake().arg("check").arg(env.rules(&rules)).arg("--cluster").output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
    let mut run = env.run(&rules, &[]).await;
    env.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})).await;
    run.expect_targets(&[env.target("Secret", "s")]).await;
    assert!(!run.log().contains("did you mean"), "{}", run.log());
}
