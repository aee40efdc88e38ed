//! The chart as a safety net, with no rules of one's own.

use super::*;
use crate::{
    deploy::admission::{Account, DEFAULT_KEY},
    harness::{Options, manifests::rights},
};

fn arguments(env: &Env, objects: &[Value]) -> Vec<String> {
    items(&Container::of(env, objects).spec["args"]).iter().map(|argument| text(argument).to_owned()).collect()
}

/// Each right that the roles give, as `NAMESPACE: VERB RESOURCE`.
fn granted(objects: &[Value]) -> Vec<String> {
    let describe = |right: Value| {
        let namespace = right["namespace"].as_str().unwrap_or("*");
        format!("{namespace}: {} {}", text(&right["verb"]), text(&right["resource"]))
    };
    objects.iter().flat_map(rights).map(describe).collect()
}

/// Starts the release under its own roles, beside a Machine that still says that it is paused and one that does not.
async fn start_beside_a_missed_unpause(env: &mut Env, mut values: Value) -> (Run, Container, [Value; 2]) {
    let namespace = env.namespace.clone();
    values["namespaces"] = json!([namespace]);
    let yaml = render(env, &values);
    dry_run(env, &yaml).await;
    env.apply(&yaml, &[]);
    let objects = documents(&yaml);
    let container = Container::of(env, &objects);
    let kubeconfig = env.act_as(&namespace, text(&container.pod["serviceAccountName"])).await;
    env.wait_for_roles(&objects).await;

    env.create(capi::cluster("c", false)).await;
    let machines =
        [env.create(capi::machine("stuck", "c", "a")).await, env.create(capi::machine("well", "c", "b")).await];
    let condition = json!({
        "type": "Paused", "status": "True", "reason": "Paused", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    env.patch_status(&machines[0], json!({"conditions": [condition]})).await;
    (container.start(env, Some(&kubeconfig)), container, machines)
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn with_no_rules_it_wakes_only_who_missed_a_wake_up_and_no_alert_has_cause() {
    let mut env = Env::shared().await;
    let (mut run, container, [stuck, well]) = start_beside_a_missed_unpause(&mut env, json!({})).await;
    env.wait_for_annotation(&stuck).await;
    run.wait_for_log("woke Machine").await;
    assert_eq!(env.get(&well).await["metadata"]["annotations"], Value::Null);
    assert!(!run.log().contains("missing permission") && !run.log().contains(r#""ERROR""#), "{}", run.log());

    let metrics = scrape(&container, &json!("http"), "/metrics").await;
    let is_amiss = |line: &&str| match line.split(['{', ' ']).next().unwrap() {
        "kubewake_ready" | "kubewake_rule_ready" => !line.ends_with(" 1"),
        "kubewake_evaluation_errors_total" | "kubewake_retries_total" => !line.ends_with(" 0"),
        _ => line.contains(r#"state="failing""#) && !line.ends_with(" 0"),
    };
    assert_eq!(metrics.lines().filter(is_amiss).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_release_that_only_reports_has_no_right_to_write_and_needs_none() {
    let mut env = Env::shared().await;
    let values = json!({"reportOnly": true, "packs": ["capi", "flux", "k8s"]});
    let granted = granted(&documents(&render(&env, &values)));
    assert!(granted.iter().all(|right| right.contains(": list ") || right.contains(": watch ")), "{granted:?}");

    let (mut run, _, [stuck, _]) = start_beside_a_missed_unpause(&mut env, values).await;
    run.wait_for_log("missed.*stuck|stuck.*missed").await;
    assert_eq!(env.get(&stuck).await["metadata"]["annotations"], Value::Null);
    assert!(!run.log().contains("missing permission"), "{}", run.log());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_packs_and_their_rights_follow_the_cluster_and_the_values() {
    let env = Env::shared().await;
    let rendered = |flags: &[&str]| documents(&stdout_of(chart(&env, "template").args(flags)));
    let has = |all: &[String], wanted: &str| all.iter().any(|one| one == wanted);

    let plain = rendered(&[]);
    assert_eq!(arguments(&env, &plain)[..2], ["run", "--pack=capi"]);
    assert!(has(&arguments(&env, &plain), "--only-missed"));
    assert!(has(&granted(&plain), "*: patch *"));
    assert!(!granted(&plain).iter().any(|right| right.ends_with(" secrets") || right.ends_with(" configmaps")));

    let with_flux = rendered(&["--api-versions=kustomize.toolkit.fluxcd.io/v1"]);
    assert_eq!(arguments(&env, &with_flux)[1..3], ["--pack=capi", "--pack=flux"]);
    assert!(has(&granted(&with_flux), "*: patch kustomizations"));
    // The pack names Flux's annotation, and the flag would overrule it.
    assert!(!arguments(&env, &with_flux).iter().any(|argument| argument.starts_with("--annotation")));

    let narrow = granted(&rendered(&["--set=packs={k8s},namespaces={a,b},packsReadSecrets=true"]));
    assert!(["a: watch pods", "b: watch secrets", "*: watch nodes"].iter().all(|right| has(&narrow, right)));
    assert!(!has(&narrow, "*: watch pods") && !has(&narrow, "*: watch secrets"), "{narrow:?}");

    let own_rules = documents(&stdout_of(&mut helm(&env, "template", &[])));
    assert!(!arguments(&env, &own_rules).iter().any(|flag| flag.starts_with("--pack") || flag == "--only-missed"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_bare_install_can_only_annotate() {
    let mut env = Env::shared().await;
    let namespace = env.namespace.clone();
    stdout_of(&mut chart(&env, "install"));
    let account = Account::of(&env.act_as(&namespace, "wake-kubewake").await).await;
    let machine = env.create(capi::machine("m", "c", "vm")).await;
    let path = format!("/apis/{}/namespaces/{namespace}/machines/m", text(&machine["apiVersion"]));
    account.can_only_annotate(&env, &path, &[DEFAULT_KEY], &[json!({"spec": {"providerID": "other"}})]).await;
    account.is_refused(&format!("{path}/status"), &json!({"status": {"phase": "Failed"}})).await;

    stdout_of(chart(&env, "upgrade").arg("--set=packs={capi,flux},extraArgs={--annotation,a/b}"));
    let annotate = |key: &str| json!({"metadata": {"annotations": {key: "now"}}});
    eventually("the upgraded policy", async || account.patch(&path, &annotate("a/b")).await).await;
    account.patch(&path, &annotate("reconcile.fluxcd.io/requestedAt")).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_policy_allows_each_key_that_the_values_name_and_comes_only_with_a_right_to_patch() {
    let env = Env::shared().await;
    let keys = |command: &mut Command| {
        let policy =
            documents(&stdout_of(command)).into_iter().find(|found| found["kind"] == "ValidatingAdmissionPolicy");
        policy.map(|policy| text(&policy["spec"]["variables"][0]["expression"]).to_owned())
    };
    let named = Some(format!(r#"["{DEFAULT_KEY}","a/b"]"#));
    assert_eq!(keys(&mut helm(&env, "template", &["--annotation=a/b"])), named);
    let rules = env.rules("version: 1\nannotation: a/b");
    assert_eq!(keys(helm(&env, "template", &[]).arg(format!("--set-file=rules={}", rules.display()))), named);
    for values in [
        "extraArgs={--annotation=a/b}",
        "extraEnv[0].name=KUBEWAKE_ANNOTATION,extraEnv[0].value=a/b",
        "admissionPolicy.annotations={a/b}",
    ] {
        assert_eq!(keys(chart(&env, "template").args(["--set", values])), named, "{values}");
    }
    for values in
        ["admissionPolicy.enabled=false", "reportOnly=true", "sinks={stdout}", "packs={k8s}", "rbac.create=false"]
    {
        assert_eq!(keys(chart(&env, "template").args(["--set", values])), None, "{values}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_pod_is_ready_only_while_a_kind_that_it_guards_is_installed() {
    const CLUSTERS: &str = "clusters.cluster.x-k8s.io";
    const NOTHING: &str = "no kind that the rules watch is installed and readable\n";
    let mut env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let namespace = env.namespace.clone();
    let yaml = render(&env, &json!({"packsReadSecrets": true, "extraArgs": ["--watch-timeout=2s"]}));
    env.apply(&yaml, &[]);
    let objects = documents(&yaml);
    let container = Container::of(&env, &objects);
    let kubeconfig = env.act_as(&namespace, text(&container.pod["serviceAccountName"])).await;
    env.wait_for_roles(&objects).await;
    let mut run = container.start(&env, Some(&kubeconfig));
    let expect = async |container: &Container, answer: &str| {
        let probe = &container.spec["readinessProbe"]["httpGet"];
        let (port, path) = (&probe["port"], text(&probe["path"]));
        eventually(answer, async || {
            let said = scrape(container, port, path).await;
            (said == answer).then_some(()).ok_or(said)
        })
        .await;
        let is_ready = answer != NOTHING;
        assert!(get(container, port, path, "").await.unwrap().contains(if is_ready { " 200 " } else { " 503 " }));
        assert!(scrape(container, port, "/metrics").await.contains(&format!("kubewake_ready {}", u8::from(is_ready))));
        assert_eq!(scrape(container, port, "/healthz").await, "ok\n");
    };

    // The pack also reads Secrets, which every cluster has.
    run.wait_for_log("ready:").await;
    expect(&container, NOTHING).await;
    run.wait_for_log("WARN.*nothing is guarded").await;

    let values = json!({"readyWhenGuarding": false, "leaderElect": false});
    let lenient = Container::of(&env, &documents(&render(&env, &values)));
    let mut other = lenient.start(&env, Some(&kubeconfig));
    other.wait_for_log("nothing is guarded").await;
    expect(&lenient, "ok\n").await;
    other.stop().await;

    env.server.install_crd(CLUSTERS).await;
    expect(&container, "ok\n").await;
    run.wait_for_log(r#""watching Cluster.cluster.x-k8s.io""#).await;
    env.server.remove_crd(CLUSTERS).await;
    expect(&container, NOTHING).await;
}
