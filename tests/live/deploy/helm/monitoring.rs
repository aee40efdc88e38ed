//! The ServiceMonitor, the alerts and the dashboard. scripts/test skips these where promtool is missing.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::*;

fn monitored(env: &Env) -> Vec<Value> {
    let values = format!(
        "--set=serviceMonitor.enabled=true,serviceMonitor.labels.release=prom,prometheusRule.enabled=true,\
         grafanaDashboard.enabled=true,packs={{capi}},namespaces={{{}}}",
        env.namespace
    );
    documents(&stdout_of(helm(env, "template", &[]).arg(values)))
}

fn alerts(objects: &[Value]) -> &[Value] {
    items(&of_kind(objects, "PrometheusRule")["spec"]["groups"][0]["rules"])
}

fn dashboard(objects: &[Value]) -> Value {
    let holder = objects.iter().find(|object| object["metadata"]["labels"]["grafana_dashboard"] == "1").unwrap();
    text(&holder["data"]["kubewake.json"]).parse().unwrap()
}

fn targets(dashboard: &Value) -> impl Iterator<Item = &Value> {
    items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]))
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn each_alert_fires_when_it_should_and_every_query_parses() {
    let env = Env::shared().await;
    let tests = repository("deploy/helm/alerts.test.yaml");
    stdout_of(env.tool("promtool").args(["test", "rules"]).arg(&tests));

    let objects = monitored(&env);
    let tested = fs::read_to_string(tests).unwrap();
    let mut rules = alerts(&objects).to_vec();
    for alert in &rules {
        assert!(tested.contains(&format!("alertname={}", alert["alert"])), "{alert} has no test");
    }
    for (number, target) in targets(&dashboard(&objects)).enumerate() {
        let query = text(&target["expr"]).replace("$__rate_interval", "5m");
        rules.push(json!({"record": format!("panel_{number}"), "expr": query}));
    }
    let file = env.write("rendered.yaml", &json!({"groups": [{"name": "all", "rules": rules}]}).to_string());
    stdout_of(env.tool("promtool").args(["check", "rules"]).arg(file));
}

/// The labels of each metric that the ServiceMonitor would scrape from the running container.
async fn labels_by_metric(env: &Env, objects: &[Value]) -> BTreeMap<String, BTreeSet<String>> {
    let monitor = &of_kind(objects, "ServiceMonitor")["spec"];
    let service = of_kind(objects, "Service");
    for (key, value) in monitor["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(service["metadata"]["labels"][key], *value);
    }
    let endpoint = &monitor["endpoints"][0];
    let port = items(&service["spec"]["ports"]).iter().find(|port| port["name"] == endpoint["port"]).unwrap();
    let container = Container::of(env, objects);
    container.mount(objects);
    let mut run = container.start(env, Some(&env.kubeconfig()));
    run.wait_for_log("ready:").await;

    let scraped = scrape(&container, &port["targetPort"], text(&endpoint["path"])).await;
    let series = scraped.lines().filter(|line| !line.starts_with('#'));
    let labels = |line| captures(r#"(\w+)=""#, line).into_iter().collect();
    series.map(|line| (captures(r"^(\w+)", line).remove(0), labels(line))).collect()
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_alerts_and_the_dashboard_ask_only_for_metrics_and_labels_that_exist() {
    let env = Env::shared().await;
    let objects = monitored(&env);
    assert_eq!(of_kind(&objects, "ServiceMonitor")["metadata"]["labels"]["release"], "prom");
    let metrics = labels_by_metric(&env, &objects).await;
    let dashboard = dashboard(&objects);

    let of_alerts = alerts(&objects).iter().map(|alert| (&alert["expr"], alert["annotations"].to_string()));
    let of_panels = targets(&dashboard).map(|target| (&target["expr"], target["legendFormat"].to_string()));
    let variables = items(&dashboard["templating"]["list"]).iter().filter(|variable| variable["type"] == "query");
    let queries: Vec<_> =
        of_alerts.chain(of_panels).chain(variables.map(|variable| (&variable["query"], String::new()))).collect();
    assert!(queries.len() > 20);
    for (query, shown) in queries.iter().map(|(query, shown)| (text(query), shown)) {
        let names = captures(r"\b(kubewake_\w+|up\b)", query);
        assert!(!names.is_empty(), "{query}");
        // Prometheus adds these.
        let mut known = BTreeSet::from(["job", "namespace", "instance"]);
        for name in names.iter().filter(|name| *name != "up") {
            known.extend(metrics.get(name).unwrap_or_else(|| panic!("there is no {name}")).iter().map(String::as_str));
        }
        let grouped = captures(r"\bby \(([^)]*)\)", query).join(" ");
        let used = [
            captures(r"(\w+)", &grouped),
            captures(r#"(\w+)(?:=|!=|=~)""#, query),
            captures(r"\{\{ ?(?:\$labels\.)?(\w+)", shown),
        ];
        assert!(used.concat().iter().all(|label| known.contains(label.as_str())), "{query}: {used:?} of {known:?}");
    }

    let job = &of_kind(&objects, "Service")["metadata"]["name"];
    for query in alerts(&objects).iter().map(|alert| text(&alert["expr"])) {
        let own = format!("{{job={job}, namespace={:?}", env.namespace);
        assert_eq!(query.matches(&own).count(), captures(r"\b(kubewake_\w+|up\b)", query).len(), "{query}");
    }
}
