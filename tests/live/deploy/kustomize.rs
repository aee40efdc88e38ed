//! The patch that adds kubewake to a provider's pod.

use super::*;

fn build(env: &Env) -> String {
    stdout_of(env.tool("kustomize").arg("build").arg(repository("deploy/kustomize")))
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_passes_a_dry_run_and_adds_nothing_that_a_pod_would_wait_for() {
    let env = Env::shared().await;
    let yaml = build(&env);
    dry_run(&env, &yaml).await;

    let Container { mut pod, spec, .. } = Container::of(&env, &documents(&yaml));
    // No probe, port, hook or variable from another object.
    let keys: Vec<_> = spec.as_object().unwrap().keys().collect();
    assert_eq!(keys, ["args", "image", "imagePullPolicy", "name", "resources", "securityContext", "volumeMounts"]);
    assert_eq!(spec["resources"]["limits"], Value::Null, "a memory limit can kill it");
    // Nothing that listens, since the pod's ports are the provider's.
    assert_eq!(items(&spec["args"])[2..], ["--sink=annotate", "--keep-trying", "--drain-timeout=5s"]);

    assert_eq!(pod["containers"].as_array_mut().unwrap().pop(), Some(spec), "it comes last");
    pod["volumes"].as_array_mut().unwrap().retain(|volume| volume["configMap"]["optional"] != true);
    let provider = documents(&fs::read_to_string(repository("deploy/kustomize/provider.yaml")).unwrap());
    assert_eq!(pod, of_kind(&provider, "Deployment")["spec"]["template"]["spec"], "the rest is as it was");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn its_container_outlives_every_fault_and_then_does_its_job() {
    // It watches every namespace, and would write to other tests' objects.
    let mut env = Env::private().await;
    let yaml = build(&env);
    let manifests = documents(&yaml);
    let container = Container::of(&env, &manifests);
    let vm = waiting_machine(&env).await;
    env.create(of_kind(&manifests, "Namespace").clone()).await;
    let kubeconfig = env.act_as("provider-system", text(&container.pod["serviceAccountName"])).await;

    container.mount(&[]);
    let mut run = container.start(&env, Some(&kubeconfig));
    run.wait_for_log("no rule").await;

    let mut broken = of_kind(&manifests, "ConfigMap").clone();
    broken["data"]["move.rules.yaml"] = "{version: 1, rules: [{name: r, watch: Pod, when: becmae(true)}]}".into();
    container.mount(&[broken]);
    run.wait_for_log("becmae").await;

    container.mount(&manifests);
    run.wait_for_log("missing permission: patch vspheremachines").await;

    let mut without_a_token = container.start(&env, None);
    without_a_token.wait_for_log("there is no kubeconfig").await;
    env.server.kill_apiserver();
    let mut without_a_server = container.start(&env, Some(&kubeconfig));
    without_a_server.wait_for_log("refused").await;
    env.server.start_apiserver().await;
    for other in [&mut without_a_token, &mut without_a_server] {
        assert!(other.stop().await.success());
    }

    env.apply(&yaml, &[]);
    env.wait_for_annotation(&vm).await;
    assert!(run.stop().await.success());

    // The policy limits the account only where the provider has no rights of its own.
    let account = admission::Account::of(&kubeconfig).await;
    let path = format!("/apis/{}/namespaces/{}/vspheremachines/vm", text(&vm["apiVersion"]), env.namespace);
    let change = json!({"metadata": {"finalizers": ["example.com/provider"]}, "spec": {"providerID": "vsphere://1"}});
    account.is_refused(&path, &change).await;
    env.grant("infrastructure.cluster.x-k8s.io", &["vspheremachines"], &["update", "patch"]).await;
    account.patch(&path, &change).await.unwrap();
}
