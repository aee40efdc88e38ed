//! The harness does what the other tests rely on. Were a restart or a compaction a no-op, they would pass for nothing.

use std::net::TcpStream;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::harness::proxy::Proxy;
use crate::harness::{Env, Options, capi, request};

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_chosen_version_is_preferred_and_keeps_every_field_written() {
    let env = Env::shared().await;
    let group = request(&env.client, "GET", "/apis/cluster.x-k8s.io", &Value::Null).await.unwrap();
    assert_eq!(group["preferredVersion"]["version"], capi::version());

    for object in [capi::cluster("c", true), capi::machine("m", "c", "vm"), capi::vsphere_machine("vm", "c")] {
        let stored = env.create(object.clone()).await;
        for (field, value) in object["spec"].as_object().unwrap() {
            assert_eq!(&stored["spec"][field], value, "{field} of {}", object["kind"]);
        }
    }
    let ready = env.patch_status(&capi::cluster("c", true), capi::infrastructure_ready(true)).await;
    assert_eq!(ready["status"], capi::infrastructure_ready(true));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_user_has_only_the_rights_granted() {
    let env = Env::shared().await;
    let api = Api::<ConfigMap>::default_namespaced(env.client_for(&env.user, env.server.port()).await);
    let forbidden = async || matches!(api.list(&Default::default()).await, Err(kube::Error::Api(s)) if s.code == 403);

    assert!(forbidden().await);
    let grant = env.grant("", &["configmaps"], &["list"]).await;
    api.list(&Default::default()).await.unwrap();
    env.withdraw(grant).await;
    assert!(forbidden().await);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_private_server_restarts_forgets_its_history_and_stops() {
    let env = Env::private_with(Options { flags: &["--watch-cache=false"], crds: false, ..Options::default() }).await;
    let port = env.server.port();
    let dir = env.server.dir().to_owned();
    let listening = || TcpStream::connect(("127.0.0.1", port)).is_ok();
    let kept = env.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}})).await;

    env.server.kill_apiserver();
    assert!(!listening());
    env.server.compact().await;
    env.server.start_apiserver().await;
    assert_eq!(env.get(&kept).await, kept);

    let api = Api::<ConfigMap>::default_namespaced(env.client.clone());
    let version = kept["metadata"]["resourceVersion"].as_str().unwrap();
    let mut watch = api.watch(&WatchParams::default().timeout(30), version).await.unwrap().boxed();
    let first = watch.try_next().await.unwrap();
    assert!(matches!(&first, Some(WatchEvent::Error(status)) if status.code == 410), "{first:?}");

    let path = format!("/apis/cluster.x-k8s.io/{}/clusters", capi::version());
    let served = async || request(&env.client, "GET", &path, &Value::Null).await.is_ok();
    assert!(!served().await);
    env.server.install_crd("clusters.cluster.x-k8s.io").await;
    assert!(served().await);
    env.server.remove_crd("clusters.cluster.x-k8s.io").await;
    assert!(!served().await);

    drop(env);
    assert!(!listening());
    assert!(!dir.exists());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_test_runner_gives_a_generation_to_the_kinds_that_the_server_gives_one() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let rbac = "rbac.authorization.k8s.io/v1";
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "view"}});
    let volume = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1"}, "hostPath": {"path": "/a"}});
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1"}}});
    let pod = json!({"spec": {"containers": [{"name": "a", "image": "a"}]}});
    let plain =
        ["ConfigMap", "Endpoints", "LimitRange", "Namespace", "Node", "ResourceQuota", "Secret", "ServiceAccount"];
    let kinds = plain.map(|kind| ("v1", kind, json!({}))).into_iter().chain([
        ("v1", "Event", json!({"involvedObject": {"namespace": env.namespace}})),
        ("v1", "PersistentVolume", json!({"spec": volume})),
        ("v1", "PersistentVolumeClaim", json!({"spec": claim})),
        ("v1", "Service", json!({"spec": {"ports": [{"port": 80}]}})),
        ("v1", "PodTemplate", json!({"template": pod})),
        ("apps/v1", "ControllerRevision", json!({"data": {}})),
        ("coordination.k8s.io/v1", "Lease", json!({})),
        ("networking.k8s.io/v1", "NetworkPolicy", json!({})),
        ("storage.k8s.io/v1", "StorageClass", json!({"provisioner": "a"})),
        (rbac, "Role", json!({})),
        (rbac, "ClusterRole", json!({})),
        (rbac, "RoleBinding", binding.clone()),
        (rbac, "ClusterRoleBinding", binding),
    ]);
    let mut rules = Vec::new();
    let mut steps = Vec::new();
    for (api_version, kind, mut object) in kinds {
        json_patch::merge(&mut object, &json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}}));
        let has_one = !env.create(object.clone()).await["metadata"]["generation"].is_null();
        let watch = api_version.split_once('/').map_or(kind.to_owned(), |(group, _)| format!("{kind}.{group}"));
        rules.push(json!({"name": kind.to_lowercase(), "watch": watch, "when": "has(object.metadata.generation)"}));
        steps.push(json!({"create": object, "expect": Vec::from_iter(has_one.then(|| format!("{kind}/a")))}));
    }
    let tests = json!({"version": 1, "rules": rules, "tests": [{"name": "t", "steps": steps}]});
    let mut run = env.spawn(env.kubewake().arg("test").arg(env.write("a.test.yaml", &tests.to_string())));
    assert!(run.wait().await.success(), "{}", run.output());
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

/// The events of a streaming list, up to its end or its failure.
async fn streaming_list(api: &Api<ConfigMap>) -> Vec<String> {
    let mut watch = match api.watch(&WatchParams::streaming_lists(), "").await {
        Err(kube::Error::Api(status)) => return vec![status.code.to_string()],
        answer => answer.unwrap().boxed(),
    };
    let mut events = Vec::new();
    loop {
        let last = match watch.next().await {
            Some(Ok(WatchEvent::Added(object))) => {
                events.extend(object.metadata.name);
                continue;
            }
            Some(Ok(WatchEvent::Bookmark(_))) => "end".to_owned(),
            Some(Ok(WatchEvent::Error(status))) => status.code.to_string(),
            _ => "cut".to_owned(),
        };
        events.push(last);
        return events;
    }
}

async fn through(proxy: &Proxy, env: &Env) -> Api<ConfigMap> {
    let file = Kubeconfig::read_from(&proxy.kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    config.proxy_url = None;
    config.default_retry = false;
    config.headers.push((http::header::USER_AGENT, "tester".parse().unwrap()));
    Api::namespaced(config.try_into().unwrap(), &env.namespace)
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn on_etcd_3_4_a_streaming_list_fails() {
    let env = Env::private_with(Options { crds: false, old_etcd: true, ..Options::default() }).await;
    env.create(config_map("a")).await;
    assert_eq!(streaming_list(&Api::default_namespaced(env.client.clone())).await, ["500"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_server_without_the_feature_refuses_a_streaming_list() {
    let flags = &["--feature-gates=WatchList=false"];
    let env = Env::private_with(Options { flags, crds: false, ..Options::default() }).await;
    assert_eq!(streaming_list(&Api::default_namespaced(env.client.clone())).await, ["422"]);
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn on_etcd_3_6_a_streaming_list_ends_unless_the_proxy_cuts_or_refuses_it() {
    let env = Env::shared().await;
    env.create(config_map("a")).await;
    let proxy = Proxy::start(&env).await;
    let api = through(&proxy, &env).await;

    proxy.cut_streaming_lists("configmaps", 1);
    assert_eq!(streaming_list(&api).await, ["a", "cut"]);
    assert_eq!(streaming_list(&api).await, ["a", "end"]);
    proxy.refuse_streaming_lists(400);
    assert_eq!(streaming_list(&api).await, ["400"]);
    api.list(&Default::default()).await.unwrap();
    assert_eq!((proxy.lists("configmaps"), proxy.plain_lists("configmaps"), proxy.watches("configmaps")), (4, 1, 3));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_proxy_throttles_and_expires_continue_tokens() {
    let env = Env::shared().await;
    env.create_all(["a", "b"].map(config_map)).await;
    let proxy = Proxy::start(&env).await;
    let api = through(&proxy, &env).await;
    let first = ListParams::default().limit(1);
    let second = first.clone().continue_token(&api.list(&first).await.unwrap().metadata.continue_.unwrap());
    let outcome = async |page| match api.list(page).await {
        Ok(_) => "listed".to_owned(),
        Err(kube::Error::Api(status)) => status.reason,
        Err(error) => panic!("{error}"),
    };

    proxy.expire_continue_tokens("configmaps", 1);
    assert_eq!(
        [outcome(&first).await, outcome(&second).await, outcome(&second).await],
        ["listed", "Expired", "listed"]
    );
    for scope in ["configmaps", "/api"] {
        proxy.throttle(scope, 2, 1);
        assert_eq!([outcome(&first).await, outcome(&first).await], ["listed", "TooManyRequests"]);
        proxy.stop_throttling(scope);
    }
    let seen = proxy.seen();
    assert_eq!(seen.iter().filter_map(|request| request.refused).collect::<Vec<_>>(), [410, 429, 429]);
    assert_eq!(seen[0].user_agent.as_deref(), Some("tester"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_restore_takes_objects_and_resource_versions_back() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let version = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    let kept = env.create(config_map("kept")).await;
    let backup = env.server.back_up();
    let lost = env.create_all((0..100).map(|number| config_map(&format!("lost-{number}")))).await;

    env.server.restore(backup).await;
    assert_eq!(env.get(&kept).await, kept);
    let again = env.create(config_map("lost-0")).await;
    assert!(version(&again) < lost.iter().map(version).max().unwrap());
}
