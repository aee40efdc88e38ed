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

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn chains_are_tried_on_the_objects_that_the_user_may_list() {
    let env = Env::shared().await;
    env.create(capi::cluster("c", true)).await;
    env.create(capi::machine("m", "c", "vm")).await;
    let rules = env.rules(
        "version: 1
rules:
  - name: r
    watch: Cluster.cluster.x-k8s.io
    when: became(!capi.paused())
    map: [{lookup: {kind: Machine.cluster.x-k8s.io, labels: {cluster.x-k8s.io/clustername: object.metadata.name}}}]",
    );
    let (status, report) = check(&env, &rules).await;
    assert!(status == Some(0) && report["unsampled"][0]["reason"].to_string().contains("forbidden"), "{report}");
    env.grant_everywhere("cluster.x-k8s.io", &["clusters", "machines"], &["list"]).await;
    let (status, report) = check(&env, &rules).await;
    assert_eq!((status, &report["findings"][0]["code"]), (Some(1), &json!("likely-typo")), "{report}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_pack_for_kubernetes_fits_the_servers_schemas() {
    let env = Env::shared().await;
    let pack = env.kubewake().args(["library", "--pack", "k8s"]).output().unwrap().stdout;
    let (status, report) = check(&env, &env.rules(&String::from_utf8(pack).unwrap())).await;
    assert_eq!((status, &report["findings"]), (Some(0), &json!([])));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn no_generation_is_warned_of_where_the_server_gives_none() {
    let env = Env::shared().await;
    let scaled =
        json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "d"}, "maxReplicas": 2});
    let claim = json!({"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "c"}}]}});
    for (api_version, kind, spec) in [
        ("autoscaling/v2", "HorizontalPodAutoscaler", scaled),
        ("resource.k8s.io/v1", "ResourceClaimTemplate", json!({"spec": claim})),
        ("resource.k8s.io/v1", "ResourceClaim", claim),
        ("policy/v1", "PodDisruptionBudget", json!({})),
        ("networking.k8s.io/v1", "NetworkPolicy", json!({})),
    ] {
        let object =
            env.create(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}, "spec": spec})).await;
        let group = api_version.split('/').next().unwrap();
        let rules = env
            .rules(&format!("{{version: 1, rules: [{{name: r, watch: {kind}.{group}, when: generationChanged()}}]}}"));
        let said = String::from_utf8(env.kubewake().arg("check").arg(rules).output().unwrap().stdout).unwrap();
        assert_eq!(said.contains("has no `metadata.generation`"), object["metadata"]["generation"].is_null(), "{kind}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_selector_may_bound_a_number_and_a_kind_may_be_in_lower_case() {
    let env = Env::private().await;
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    for (kind, plural) in [("lower", "lowers"), ("My-Kind", "my-kinds")] {
        let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
        let metadata = json!({"name": format!("{plural}.example.com")});
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
        env.server.install_custom_crd(&crd).await;
        let rules = format!("{{version: 1, rules: [{{name: r, watch: {{kind: {kind}.example.com, labels: 'a>1'}}}}]}}");
        let mut run = env.run(&rules, &[]).await;
        for name in ["1", "2"] {
            env.create(json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name, "labels": {"a": name}}})).await;
        }
        run.expect_targets(&[env.target(kind, "2")]).await;
    }
}
