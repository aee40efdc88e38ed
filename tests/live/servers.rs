//! The harness does what the other tests rely on. Were a restart or a compaction a no-op, they would pass for nothing.

use std::net::TcpStream;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Api, WatchEvent, WatchParams};
use serde_json::{Value, json};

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
    let env = Env::private_with(Options { flags: &["--watch-cache=false"], crds: false }).await;
    let (port, dir) = (env.server.port(), env.server.dir().to_owned());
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
    let (mut rules, mut steps) = (Vec::new(), Vec::new());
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
