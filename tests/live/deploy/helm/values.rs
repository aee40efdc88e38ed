//! Where the rules come from, and the values that shape the release's objects.

use super::*;

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn rules_given_as_yaml_mean_what_their_file_does() {
    let env = Env::shared().await;
    for (rules, recording) in [
        ("examples/move.rules.yaml", "fixtures/recordings/move-target.v1beta2.jsonl"),
        ("fixtures/format-1/all.rules.yaml", "fixtures/format-1/recording.jsonl"),
    ] {
        let replay = |rules: &Path| stdout_of(env.kubewake().arg("replay").arg(rules).arg(repository(recording)));
        let indented = fs::read_to_string(repository(rules)).unwrap().replace('\n', "\n  ");
        let values = env.write("values.yaml", &format!("rbac: {{create: false}}\nrules:\n  {indented}"));
        let objects = documents(&stdout_of(chart(&env, "template").arg("-f").arg(values)));
        let container = Container::of(&env, &objects);
        container.mount(&objects);
        assert_eq!(replay(&container.mounts().next().unwrap().0), replay(&repository(rules)));
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn rules_come_from_an_existing_config_map_and_a_file_from_an_extra_volume() {
    let env = Env::shared().await;
    let yaml = render(
        &env,
        &json!({
            "rulesConfigMap": "theirs", "rbac": {"create": false}, "namespaces": [env.namespace], "sinks": ["stdout"],
            "extraVolumes": [{"name": "remote", "secret": {"secretName": "remote"}}],
            "extraVolumeMounts": [{"name": "remote", "mountPath": "/etc/remote"}],
            "extraArgs": ["--kubeconfig=/etc/remote/value"],
        }),
    );
    dry_run(&env, &yaml).await;
    let mut objects = documents(&yaml);
    assert!(objects.iter().all(|object| object["kind"] != "ConfigMap"));
    let rules = fs::read_to_string(repository("examples/move.rules.yaml")).unwrap();
    objects.push(json!({"kind": "ConfigMap", "metadata": {"name": "theirs"}, "data": {"move.yaml": rules}}));
    objects.push(secret("remote", json!({"value": fs::read_to_string(env.kubeconfig()).unwrap()})));
    let container = Container::of(&env, &objects);
    container.mount(&objects);
    waiting_machine(&env).await;
    container.start(&env, None).expect_targets(&[env.target("VSphereMachine", "vm")]).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn labels_annotations_spread_and_budget_reach_their_objects() {
    let env = Env::shared().await;
    let spread = |key| json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "ScheduleAnyway"});
    let mut with_selector = spread("zone");
    with_selector["labelSelector"] = json!({"matchLabels": {"a": "b"}});
    let values = json!({
        "commonLabels": {"team": "1", "tier": "common", "app.kubernetes.io/name": "must-not-win"},
        "podLabels": {"tier": "pod"},
        "serviceAccountAnnotations": {"role": "no"},
        "topologySpreadConstraints": [spread("host"), with_selector],
        "podDisruptionBudget": {"enabled": true},
        "grafanaDashboard": {"enabled": true, "annotations": {"folder": "Platform"}},
    });
    let yaml = stdout_of(helm(&env, "template", &[]).arg("-f").arg(env.write("values.json", &values.to_string())));
    dry_run(&env, &yaml).await;
    let objects = documents(&yaml);
    for labels in objects.iter().map(|object| &object["metadata"]["labels"]) {
        assert_eq!([&labels["team"], &labels["tier"], &labels["app.kubernetes.io/name"]], ["1", "common", "kubewake"]);
    }
    let Value::Object(deployment) = &of_kind(&objects, "Deployment")["spec"] else { panic!() };
    let selector = &deployment["selector"];
    let pod = &deployment["template"];
    // A Deployment's selector cannot change, so an upgrade would fail if it had the common labels.
    let own = json!({"app.kubernetes.io/name": "kubewake", "app.kubernetes.io/instance": "wake"});
    assert_eq!(selector["matchLabels"], own);
    assert_eq!([&pod["metadata"]["labels"]["team"], &pod["metadata"]["labels"]["tier"]], ["1", "pod"]);
    assert_eq!(pod["spec"]["topologySpreadConstraints"][0]["labelSelector"], *selector);
    assert_eq!(pod["spec"]["topologySpreadConstraints"][1], with_selector);
    assert_eq!(of_kind(&objects, "ServiceAccount")["metadata"]["annotations"], json!({"role": "no"}));
    assert_eq!(of_kind(&objects, "PodDisruptionBudget")["spec"]["selector"], *selector);

    for (given, max_unavailable, min_available) in [
        ("enabled=true", json!(1), Value::Null),
        ("maxUnavailable=0", json!(0), Value::Null),
        ("minAvailable=0", Value::Null, json!(0)),
        ("minAvailable=50%", Value::Null, json!("50%")),
    ] {
        let flag = format!("--set=podDisruptionBudget.enabled=true,podDisruptionBudget.{given}");
        let objects = documents(&stdout_of(helm(&env, "template", &[]).arg(flag)));
        let budget = &of_kind(&objects, "PodDisruptionBudget")["spec"];
        assert_eq!([&budget["maxUnavailable"], &budget["minAvailable"]], [&max_unavailable, &min_available]);
    }
}
