//! What cannot be read is an error, and its end wakes the reader.

use k8s_openapi::api::core::v1::Secret;

use super::*;
use crate::harness::{Options, capi, proxy::Proxy};

const READ: &[&str] = &["list", "watch", "get"];

fn secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"value": value}})
}

async fn read_secret(reader: Reader, namespace: String) -> Said {
    let value = |secret: &Secret| String::from_utf8(secret.data.as_ref().unwrap()["value"].0.clone()).unwrap();
    Ok(reader.namespaced(&namespace).read("s", value).await?.unwrap_or("absent".to_owned()))
}

async fn user(env: &Env) -> Client {
    env.grant_everywhere("", &["serviceaccounts"], READ).await;
    env.client_for(&env.user, env.server.port()).await
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_crd_that_is_installed_late_wakes_its_readers() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let clusters = resource_of(&capi::cluster("", false));
    let for_the_client = clusters.clone();
    let mut cached = Tracked::start(&env, move |reader, ns| {
        let found = reader.namespaced_with::<DynamicObject>(&ns, &clusters).get("c");
        async { Ok(format!("{:?}", found.await?.map(|cluster| cluster.name_any()))) }
    })
    .await;
    let sibling = env.sibling().await;
    let mut direct = Tracked::start(&sibling, move |reader, ns| {
        let api = Api::<DynamicObject>::namespaced_with(reader.client(), &ns, &for_the_client);
        async move { Ok(format!("{}", api.list(&Default::default()).await?.items.len())) }
    })
    .await;
    let said = cached.next().await;
    assert!(said.starts_with("error: NotInstalled") && said.contains("install the CRD of Cluster."), "{said}");
    assert!(direct.next().await.contains("404"));

    env.server.install_crd("clusters.cluster.x-k8s.io").await;
    cached.says("None").await;
    direct.comes_to_say("0").await;
    env.create(capi::cluster("c", false)).await;
    cached.says("Some(\"c\")").await;
    sibling.create(capi::cluster("c", false)).await;
    direct.comes_to_say("1").await;

    env.server.remove_crd("clusters.cluster.x-k8s.io").await;
    cached.comes_to_say("error: NotInstalled").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_permission_that_is_withdrawn_is_an_error_until_it_is_restored() {
    let with = async |way: Way| {
        let env = Env::shared().await;
        let grant = env.grant("", &["configmaps"], READ).await;
        let made = env.create(map("m", "1")).await;
        let reconcile = move |reader, ns: String| async move { way.get(&reader, &ns, "m").await };
        let mut tracked = Tracked::start_as(&env, user(&env).await, reconcile).await;
        tracked.says("1").await;

        env.withdraw(grant).await;
        let said = tracked.comes_to_say("error").await;
        assert!(said.iter().all(|said| said != "absent") && said[said.len() - 1].contains("forbidden"), "{said:?}");
        env.patch(&made, map("m", "2")).await;
        env.grant("", &["configmaps"], READ).await;
        tracked.comes_to_say("2").await;
        env.patch(&made, map("m", "3")).await;
        tracked.comes_to_say("3").await;
    };
    futures::future::join_all(Way::ALL.map(with)).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_forbidden_watch_is_narrowed_to_the_namespace_or_the_name() {
    for only_one in [false, true] {
        // The controller is of all namespaces, so it reconciles the accounts of other tests too.
        let env = Env::shared().await;
        if only_one {
            let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["m"], "verbs": READ});
            let group = "rbac.authorization.k8s.io";
            let object = |kind| json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": "one"}});
            let [mut role, mut binding] = ["Role", "RoleBinding"].map(object);
            role["rules"] = json!([rule]);
            binding["roleRef"] = json!({"apiGroup": group, "kind": "Role", "name": "one"});
            binding["subjects"] = json!([{"apiGroup": group, "kind": "User", "name": env.user}]);
            env.create_all([role, binding]).await;
            let sample = json!({"namespace": env.namespace, "resource": "configmaps", "name": "m", "verb": "watch"});
            env.wait_for_access(&sample, true).await;
        } else {
            env.grant("", &["configmaps"], READ).await;
        }
        let like = env.create(account("a")).await;
        let own = env.namespace.clone();
        let api = Api::all_with(user(&env).await, &resource_of(&like));
        let mut tracked = Tracked::of(&env, api, &like, move |object, reader| {
            let namespace = object.namespace().filter(|namespace| *namespace == own);
            async move {
                if let Some(ns) = namespace { Way::Cached.get(&reader, &ns, "m").await } else { Ok(String::new()) }
            }
        });
        tracked.comes_to_say("absent").await;
        assert!(matches!(&tracked.reads()[..], [read] if !read.contains("polled")), "{:?}", tracked.reads());
        env.create(map("m", "1")).await;
        tracked.comes_to_say("1").await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_secret_with_only_get_is_polled_and_that_is_said_once() {
    let env = Env::shared().await;
    let log = capture_log(&env);
    env.grant("", &["secrets"], &["get"]).await;
    let mut tracked = Tracked::start_as(&env, user(&env).await, read_secret).await;
    tracked.says("absent").await;
    let made = env.create(secret("s", "hunter2")).await;
    tracked.says("hunter2").await;
    env.patch(&made, secret("s", "hunter3")).await;
    tracked.says("hunter3").await;
    assert_eq!(log().matches("WARN").count(), 1, "{}", log());
    assert!(log().contains("is polled") && !log().contains("hunter"), "{}", log());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn reading_one_secret_fetches_the_data_of_no_other() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    let made = env.create_all([secret("s", "1"), secret("other", "1")]).await.remove(0);
    let mut tracked = Tracked::start_as(&env, proxy.client.clone(), |reader, ns| async move {
        let selected = reader.namespaced::<Secret>(&ns).list(&Selector::from_iter([("a", "b")])).await?;
        Ok(format!("{} {}", read_secret(reader, ns).await?, selected.len()))
    })
    .await;
    tracked.says("1 0").await;
    env.patch(&made, secret("s", "2")).await;
    tracked.says("2 0").await;
    env.patch(&made, json!({"metadata": {"labels": {"a": "b"}}})).await;
    tracked.says("2 1").await;

    let seen: Vec<_> = proxy.seen().into_iter().filter(|seen| seen.resource() == "secrets").collect();
    assert!(seen.len() >= 3, "{seen:?}");
    for seen in seen {
        let is_metadata = seen.accept.as_ref().is_some_and(|accept| accept.contains("PartialObjectMetadata"));
        let is_narrow = seen.parameter("fieldSelector").or(seen.parameter("labelSelector")).is_some();
        assert!(is_metadata || is_narrow, "{seen:?}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_write_to_a_kind_that_is_missing_is_woken_by_its_crd() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let mut tracked = Tracked::start(&env, |reader, ns| async move {
        let cluster = capi::cluster("c", false);
        let api = Api::<DynamicObject>::namespaced_with(reader.client(), &ns, &resource_of(&cluster));
        let applied = api.patch("c", &kube::api::PatchParams::apply("test"), &kube::api::Patch::Apply(cluster)).await;
        Ok(if applied.is_ok() { "applied" } else { "did without" }.to_owned())
    })
    .await;
    tracked.says("did without").await;
    env.server.install_crd("clusters.cluster.x-k8s.io").await;
    tracked.comes_to_say("applied").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_polled_list_with_a_field_selector_wakes_only_for_a_change() {
    let env = Env::shared().await;
    env.grant("", &["configmaps"], &["list"]).await;
    env.create(map("other", "1")).await;
    let mut tracked = Tracked::start_as(&env, user(&env).await, |reader, ns| async move {
        let params = kube::api::ListParams::default().fields("metadata.name!=other");
        Ok(Api::<ConfigMap>::namespaced(reader.client(), &ns).list(&params).await?.items.len().to_string())
    })
    .await;
    tracked.says("0").await;
    tokio::time::sleep(Duration::from_secs(12)).await;
    tracked.sleeps().await;
    env.create(map("m", "1")).await;
    tracked.says("1").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_controller_that_may_not_watch_its_own_kind_says_so_and_goes_on() {
    let env = Env::shared().await;
    env.create(map("m", "1")).await;
    let api = Api::<ConfigMap>::namespaced(env.client_for(&env.user, env.server.port()).await, &env.namespace);
    let reconcile = async |_, _, _| Ok::<_, Failure>(Action::await_change());
    let controller = Controller::new(api, watcher::Config::default());
    let mut results = controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())).boxed();
    let mut next = async || tokio::time::timeout(PATIENCE, results.next()).await.unwrap().unwrap();
    assert!(next().await.unwrap_err().to_string().contains("cannot watch ConfigMap, since it is forbidden"));
    env.grant("", &["configmaps"], READ).await;
    assert_eq!(next().await.unwrap().0.name, "m");
}
