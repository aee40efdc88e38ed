//! Kubernetes' own kinds, beside the real kube-controller-manager and kube-scheduler. The tests play the kubelet.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{condition, crd, doctor, live_and_saved, only_finding};
use crate::harness::{ADMIN, Env, Options, Process, eventually, free_port, request};

const CONTROLLERS: &str =
    "--controllers=namespace,deployment,replicaset,statefulset,resourcequota,persistentvolume-binder,pvc-protection";

pub(super) struct Cluster {
    pub env: Env,
    scheduler: Process,
    _controllers: Process,
}

impl Cluster {
    /// With one Node, which has one CPU.
    pub async fn start() -> Self {
        let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
        let scheduler = env.server.start_component("kube-scheduler", &["--leader-elect=true"]);
        let controllers = env.server.start_component("kube-controller-manager", &[CONTROLLERS]);
        let node = env.create(object("Node", "n", json!({}))).await;
        env.patch(&node, json!({"spec": {"taints": null}})).await;
        let ready = condition("Ready", "True", "Ready");
        env.patch_status(&node, json!({"allocatable": {"cpu": "1", "pods": "50"}, "conditions": [ready]})).await;
        Self { env, scheduler, _controllers: controllers }
    }
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn pod(cpu: &str, volumes: Value) -> Value {
    let container = json!({"name": "c", "image": "i", "resources": {"requests": {"cpu": cpu}}});
    json!({"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 0})
}

pub(super) fn workload(kind: &str, name: &str, replicas: usize, volumes: Value) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod("0", volumes)});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Makes every Pod that has a Node ready.
async fn start_pods(env: &Env) {
    let path = format!("/api/v1/namespaces/{}/pods", env.namespace);
    let pods = request(&env.client, "GET", &path, &Value::Null).await.unwrap();
    for pod in pods["items"].as_array().unwrap().iter().filter(|pod| pod["spec"]["nodeName"].is_string()) {
        let status = json!({"status": {"phase": "Running", "conditions": [condition("Ready", "True", "")]}});
        // It may have gone meanwhile.
        let path = format!("{path}/{}/status", pod["metadata"]["name"].as_str().unwrap());
        drop(request(&env.client, "PATCH", &path, &status).await);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn each_staged_incident_is_one_finding_live_and_saved() {
    let mut cluster = Cluster::start().await;
    a_healthy_rollout(&cluster.env.sibling().await).await;
    what_pods_wait_for(&cluster.env.sibling().await).await;
    a_quota(&cluster.env.sibling().await).await;
    a_dead_webhook(&cluster.env.sibling().await).await;
    a_namespace_that_a_custom_resource_holds(&cluster.env.sibling().await).await;

    cluster.scheduler.signal(Signal::TERM);
    eventually("the scheduler to end", async || cluster.scheduler.exited().ok_or_else(String::new)).await;
    let env = &cluster.env;
    env.create(workload("Deployment", "api", 2, json!([]))).await;
    only_finding(env, &[], "blocked Lease/kube-system/kube-scheduler", "Deployment").await;
    assert_eq!(live_and_saved(env, ADMIN, &["-A", "--older-than=0s"]).await.findings.len(), 7);
}

async fn a_healthy_rollout(env: &Env) {
    let web = env.create(workload("Deployment", "web", 2, json!([]))).await;
    let mut under_way = 0;
    for image in ["first", "second"] {
        env.patch(&web, json!({"spec": {"template": {"spec": {"containers": [{"name": "c", "image": image}]}}}})).await;
        eventually("the rollout", async || {
            let examined = live_and_saved(env, ADMIN, &[]).await;
            assert_eq!(examined.code, Some(0), "{:#}", json!(examined.findings));
            under_way += usize::from(examined.log.contains("under way"));
            start_pods(env).await;
            let now = env.get(&web).await;
            let is_done =
                ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|count| now["status"][count] == 2)
                    && now["status"]["observedGeneration"] == now["metadata"]["generation"];
            is_done.then_some(()).ok_or_else(|| now.to_string())
        })
        .await;
    }
    assert!(under_way > 0);
}

async fn what_pods_wait_for(env: &Env) {
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    env.create_all([
        workload("Deployment", "web", 2, json!([{"name": "v", "configMap": {"name": "settings"}}])),
        object("PersistentVolumeClaim", "data", claim),
        object("Pod", "db", pod("0", json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]))),
        object("Pod", "greedy", pod("64", json!([]))),
    ])
    .await;
    only_finding(env, &["deploy/web"], &format!("absent {}", env.target("ConfigMap", "settings")), "2 objects refer")
        .await;
    only_finding(env, &["po/db"], &format!("blocked {}", env.target("PersistentVolumeClaim", "data")), "No volume")
        .await;
    only_finding(env, &["pod", "greedy"], &format!("blocked {}", env.target("Pod", "greedy")), "Insufficient cpu")
        .await;
}

async fn a_quota(env: &Env) {
    let quota = env.create(object("ResourceQuota", "compute", json!({"hard": {"pods": "1"}}))).await;
    let is_counted = async || env.get(&quota).await["status"]["used"].is_object();
    eventually("the quota's status", async || is_counted().await.then_some(()).ok_or_else(String::new)).await;
    env.create(workload("Deployment", "api", 3, json!([]))).await;
    let has_one = async || env.get(&workload("Deployment", "api", 3, json!([]))).await["status"]["readyReplicas"] == 1;
    eventually("the one Pod", async || {
        start_pods(env).await;
        has_one().await.then_some(()).ok_or_else(String::new)
    })
    .await;
    only_finding(env, &[], &format!("blocked {}", env.target("ResourceQuota", "compute")), "exceeded quota").await;
}

async fn a_dead_webhook(env: &Env) {
    let webhook = json!({
        "name": "pods.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": env.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
    });
    let kind = "ValidatingWebhookConfiguration";
    env.create(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "policy"}, "webhooks": [webhook]})).await;
    let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", env.namespace);
    eventually("the webhook to be called", async || {
        request(&env.client, "POST", &path, &object("Pod", "p", pod("0", json!([]))))
            .await
            .err()
            .ok_or_else(String::new)
    })
    .await;
    // Only an Event tells of the StatefulSet's failure.
    env.create_all(["Deployment", "StatefulSet"].map(|kind| workload(kind, &kind.to_lowercase(), 1, json!([])))).await;
    only_finding(env, &[], &format!("blocked {kind}/policy"), "\"kind\":\"StatefulSet\"").await;
}

async fn a_namespace_that_a_custom_resource_holds(env: &Env) {
    env.server.install_custom_crd(&crd("Bucket", "buckets", "storage.example.com")).await;
    let metadata = json!({"name": "assets", "finalizers": ["storage.example.com/cleanup"]});
    env.create(json!({"apiVersion": "storage.example.com/v1", "kind": "Bucket", "metadata": metadata})).await;
    env.delete(&object("Namespace", &env.namespace, Value::Null)).await;
    let root = format!("blocked {}", env.target("Bucket", "assets"));
    let finding = only_finding(env, &["--older-than=0s"], &root, "storage.example.com/cleanup").await;
    assert_eq!(finding["holds"][0]["kind"], "Namespace");

    // Someone who may get their Namespace and not list it still sees that it is stuck.
    env.grant_everywhere("", &["namespaces"], &["get"]).await;
    let examined = doctor(env, &env.user, &["--older-than=0s"]).await;
    assert_eq!(examined.roots(), [format!("blocked Namespace/{}", env.namespace)]);
}
