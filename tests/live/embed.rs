//! The embedded engine and the typed streams against a real server.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc, stream, stream::BoxStream};
use k8s_openapi::api::{
    autoscaling::v1::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Pod, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    runtime::{Controller, WatchStreamExt, controller::Action, reflector, reflector::ObjectRef, watcher},
};
use kubewake::{Change, Engine, Event, Index, Registry, WakeStreamExt, changed, kind};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::harness::{Env, Options, PATIENCE, eventually};

const TO_SECRET: &str = "
version: 1
rules:
  - {name: to-secret, watch: ConfigMap, map: [{ref: {kind: Secret, from: object.data.secret}}]}
";

const BY_CLOSURE: &str = "
version: 1
rules:
  - {name: by-closure, watch: ConfigMap, map: [{use: closure}]}
";

fn config_map(name: &str, secret: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"secret": secret}})
}

async fn start(env: &Env, rules: &str, registry: Registry) -> Engine {
    let builder = Engine::builder().rules(rules).registry(registry).namespace(&env.namespace);
    // The tests expect each request once, however slow the machine is.
    let builder = builder.repeat_after(std::time::Duration::ZERO);
    // In a task, as a controller's set-up often is.
    let engine = tokio::spawn(builder.connect(env.client.clone())).await.unwrap().unwrap();
    timeout(PATIENCE, engine.ready()).await.unwrap();
    assert!(engine.is_ready());
    engine
}

async fn next<S: Stream + Unpin>(stream: &mut S) -> S::Item {
    timeout(PATIENCE, stream.next()).await.expect("nothing came").expect("the stream ended")
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn every_stream_gets_every_request_also_one_that_is_asked_for_late() {
    let env = Env::shared().await;
    let engine = start(&env, TO_SECRET, Registry::new()).await;
    let mut first = engine.requests(kind::<Secret>()).unwrap();
    let map = env.create(config_map("a", "one")).await;
    assert_eq!(next(&mut first).await, ObjectRef::new("one").within(&env.namespace));
    env.delete(&map).await;
    assert_eq!(next(&mut first).await.name, "one");

    // Nothing in the cluster leads to that Secret any more.
    let mut second = engine.requests(kind::<Secret>()).unwrap();
    let mut full = engine.all_requests();
    assert_eq!(next(&mut second).await.name, "one");
    assert_eq!(next(&mut full).await.cause().event(), Event::Delete);

    let map = env.create(config_map("b", "two")).await;
    assert_eq!([next(&mut first).await.name, next(&mut second).await.name], ["two", "two"]);
    let request = next(&mut full).await;
    assert_eq!((request.rule(), request.target().to_string()), ("to-secret", env.target("Secret", "two")));
    assert_eq!(request.cause().object().to_string(), env.target("ConfigMap", "b"));
    assert_eq!(request.cause().resource_version(), map["metadata"]["resourceVersion"]);

    let error = engine.requests(kind::<Pod>()).err().unwrap().to_string();
    assert!(error.contains("no rule wakes Pod") && error.contains("the rules wake Secret"), "{error}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_detached_engine_keeps_to_its_selector_and_follows_its_files() {
    let env = Env::shared().await;
    let builder = Engine::builder().rules_at(env.write("followed.yaml", TO_SECRET)).namespace(&env.namespace).reload();
    let builder = builder.repeat_after(std::time::Duration::ZERO);
    let refusal = builder.clone().selector("a in (").connect(env.client.clone()).await.unwrap_err();
    assert!(refusal.to_string().contains("selector"), "{refusal}");
    let engine = builder.selector("tier=1").connect(env.client.clone()).await.unwrap();
    let mut requests = engine.requests(kind::<Secret>()).unwrap();
    engine.detach();

    env.create(config_map("unselected", "never")).await;
    let mut selected = config_map("selected", "one");
    selected["metadata"]["labels"] = json!({"tier": "1"});
    env.create(selected).await;
    assert_eq!(next(&mut requests).await.name, "one");
    env.write("followed.yaml", &TO_SECRET.replace("object.data.secret", "object.data.secret + '-reloaded'"));
    assert_eq!(next(&mut requests).await.name, "one-reloaded");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_stream_gets_only_the_rules_that_it_names() {
    let env = Env::shared().await;
    let fixed = r#"  - {name: fixed, watch: ConfigMap, map: [{ref: {kind: Secret, from: '"fixed"'}}]}"#;
    let engine = start(&env, &format!("{TO_SECRET}{fixed}"), Registry::new()).await;
    let mut requests = engine.requests_from(kind::<Secret>(), &["to-secret"]).unwrap();
    for name in ["one", "two"] {
        env.create(config_map(name, name)).await;
        assert_eq!(next(&mut requests).await.name, name);
    }
    let error = engine.requests_from(kind::<Secret>(), &["fixd"]).err().unwrap().to_string();
    assert!(error.contains("there is no rule `fixd` for that kind, only to-secret, fixed"), "{error}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_stream_that_comes_after_too_many_requests_gets_all_of_its_kind() {
    let env = Env::shared().await;
    env.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s7"}})).await;
    let registry = Registry::new().mapper("closure", kind::<ConfigMap>(), &[], kind::<Secret>(), |_, _| {
        Ok((0..10_001).map(|number| ObjectRef::new(&format!("s{number}"))).collect())
    });
    let engine = start(&env, BY_CLOSURE, registry).await;
    let mut full = engine.all_requests();
    env.delete(&env.create(config_map("a", "")).await).await;
    while next(&mut full).await.cause().event() != Event::Delete {}

    assert_eq!(next(&mut engine.requests(kind::<Secret>()).unwrap()).await.name, "s7");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_mapper_that_fails_or_panics_is_retried_with_no_further_event() {
    let env = Env::shared().await;
    env.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"for": "a"}}))
        .await;
    let calls = AtomicUsize::new(0);
    let secrets = kind::<Secret>;
    let registry =
        Registry::new().mapper("closure", kind::<ConfigMap>(), &[secrets().erase()], secrets(), move |map, reader| {
            match calls.fetch_add(1, Ordering::Relaxed) {
                0 => return Err("not yet".into()),
                1 => panic!("on purpose"),
                _ => {}
            }
            let is_for_it = |secret: &&Secret| secret.data.as_ref().unwrap()["for"].0 == map.name_any().as_bytes();
            Ok(reader
                .list(&secrets(), map.namespace().as_deref())?
                .iter()
                .filter(is_for_it)
                .map(ObjectRef::from_obj)
                .collect())
        });
    let engine = start(&env, BY_CLOSURE, registry).await;
    env.create(config_map("a", "")).await;
    assert_eq!(next(&mut engine.requests(secrets()).unwrap()).await.name, "s");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_closure_gets_its_own_version_though_the_server_prefers_another() {
    let env = Env::shared().await;
    // Only v1 has this field.
    let is_eager = |scaler: &HorizontalPodAutoscaler| json!(scaler)["spec"]["targetCPUUtilizationPercentage"] == 10;
    let rules = "{version: 1, rules: [{name: r, watch: HorizontalPodAutoscaler.autoscaling, when: eager()}]}";
    let engine = start(&env, rules, Registry::new().predicate("eager", kind(), is_eager)).await;
    for (name, percent) in [("calm", 90), ("eager", 10)] {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"maxReplicas": 2, "scaleTargetRef": target, "targetCPUUtilizationPercentage": percent});
        let metadata = json!({"name": name});
        env.create(json!({"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec})).await;
    }
    assert_eq!(next(&mut engine.all_requests()).await.target().name(), "eager");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_missing_permission_fails_connect_and_an_engine_that_keeps_trying_is_ready_once_it_has_it() {
    let env = Env::shared().await;
    env.create(config_map("a", "one")).await;
    let client = env.client_for(&env.user, env.server.port()).await;
    let builder = Engine::builder().rules(TO_SECRET).namespace(&env.namespace);
    let error = builder.clone().connect(client.clone()).await.unwrap_err().to_string();
    assert!(error.contains(&format!("list configmaps in {0}, watch configmaps in {0}", env.namespace)), "{error}");
    let engine = builder.clone().keep_trying().connect(client.clone()).await.unwrap();
    assert!(timeout(std::time::Duration::from_millis(500), engine.ready()).await.is_err());
    assert!(!engine.is_ready());
    env.grant("", &["configmaps"], &["list", "watch"]).await;
    timeout(PATIENCE, engine.ready()).await.unwrap();
    assert!(engine.all_requests().next().now_or_never().flatten().unwrap().cause().is_catch_up());
    drop(builder.connect(client).await.unwrap());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn controllers_share_one_watch_which_ends_with_the_engine_or_once_detached_with_the_last_stream() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    // The server watches ConfigMaps and Secrets itself, and nothing but us watches these.
    let rules = "{version: 1, rules: [{name: r, watch: PodTemplate, map: [{ref: {kind: Secret, from: object.metadata.name}}]}]}";
    let watches_are = async |expected: usize| {
        let probe = async || {
            let open = env.server.open_watches("podtemplates").await;
            (open == expected).then_some(()).ok_or_else(|| format!("there are {open}"))
        };
        eventually(&format!("{expected} watches"), probe).await;
    };

    let engine = start(&env, rules, Registry::new()).await;
    let mut streams = [(); 2].map(|()| engine.requests(kind::<Secret>()).unwrap());
    watches_are(1).await;
    drop(engine);
    assert_eq!(timeout(PATIENCE, streams[0].next()).await.unwrap(), None);
    watches_are(0).await;

    let engine = start(&env, rules, Registry::new()).await;
    let mut stream = engine.requests(kind::<Secret>()).unwrap();
    engine.detach();
    let template = json!({"spec": {"containers": [{"name": "c", "image": "none"}]}});
    env.create(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "t"}, "template": template}))
        .await;
    assert_eq!(next(&mut stream).await.name, "t");
    drop(stream);
    watches_are(0).await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_real_relist_gives_gaps_and_deletes_that_the_store_already_shows() {
    let env = Env::private_with(Options { flags: &["--watch-cache=false"], crds: false, ..Options::default() }).await;
    let mut maps = Vec::new();
    for name in ["changed", "gone", "same"] {
        maps.push(env.create(config_map(name, "before")).await);
    }
    let (store, writer) = reflector::store();
    let events = watcher(Api::<ConfigMap>::default_namespaced(env.client.clone()), watcher::Config::default());
    let mut changes = events.default_backoff().changes_into(writer).filter_map(|change| ready(change.ok()));
    for _ in &maps {
        next(&mut changes).await;
    }

    // The watcher opens its watch when it is next polled, and by then its version is too old.
    env.patch(&maps[0], json!({"data": {"secret": "after"}})).await;
    env.delete(&maps[1]).await;
    env.server.compact().await;

    let secret = |map: &Arc<ConfigMap>| map.data.as_ref().unwrap()["secret"].clone();
    let Change::Gap { last: Some(last), new } = next(&mut changes).await else { panic!("not a gap") };
    assert_eq!([secret(&last), secret(&new)], ["before", "after"]);
    assert_eq!(store.get(&ObjectRef::from_obj(&*new)), Some(new));
    assert_eq!(store.len(), 2);
    assert!(matches!(next(&mut changes).await, Change::Vanished(last) if last.name_any() == "gone"));
    env.create(config_map("new", "")).await;
    assert!(matches!(next(&mut changes).await, Change::Created(new) if new.name_any() == "new"));
}

/// The next `count` changes, in the order of their names. A watcher's errors are skipped.
async fn next_changes(count: usize, changes: &mut BoxStream<'_, watcher::Result<Change<Arc<ConfigMap>>>>) -> String {
    let mut seen = Vec::new();
    while seen.len() < count {
        let Ok(change) = next(changes).await else { continue };
        let what = match &change {
            Change::Gap { last: Some(last), new } if last == new => "unlisted",
            Change::Gap { .. } => "listed",
            Change::Vanished(_) => "vanished",
            Change::Updated { .. } => "updated",
            other => panic!("{other:?}"),
        };
        seen.push(format!("{} {what}", change.object().name_any()));
    }
    seen.sort();
    seen.join(", ")
}

fn watch_maps(
    client: &Client,
    config: watcher::Config,
) -> BoxStream<'static, watcher::Result<watcher::Event<ConfigMap>>> {
    watcher(Api::default_namespaced(client.clone()), config).default_backoff().boxed()
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_relist_of_one_of_several_merged_watchers_makes_nothing_vanish_and_hides_no_deletion() {
    let one = Env::private_with(Options { flags: &["--watch-cache=false"], crds: false, ..Options::default() }).await;
    let other = one.sibling().await;
    let gone = one.create(config_map("gone", "")).await;
    one.create(config_map("same", "")).await;
    let others = other.create(config_map("others", "")).await;
    one.grant("", &["configmaps"], &["list"]).await;
    let user = one.client_for(&one.user, one.server.port()).await;
    let watch = |client| watch_maps(client, watcher::Config::default());
    // Boxed, so that only the events can show the merge.
    let mut merged = stream::select(watch(&user), watch(&other.client)).boxed().changes();
    let mut single = stream::select_all([watch(&user)]).changes();
    assert_eq!(next_changes(3, &mut merged).await, "gone listed, others listed, same listed");
    assert_eq!(next_changes(2, &mut single).await, "gone listed, same listed");
    other.patch(&others, json!({"data": {"secret": "watched"}})).await;
    assert_eq!(next_changes(1, &mut merged).await, "others updated");

    // By the time that the user may watch, the version of its list is too old.
    one.delete(&gone).await;
    one.server.compact().await;
    one.grant("", &["configmaps"], &["watch"]).await;
    assert_eq!(next_changes(1, &mut single).await, "gone vanished");
    assert_eq!(next_changes(2, &mut merged).await, "gone unlisted, others unlisted");
    other.patch(&others, json!({"data": {"secret": "still watched"}})).await;
    assert_eq!(next_changes(1, &mut merged).await, "others updated");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_merged_watcher_that_streams_its_first_list_late_makes_nothing_vanish_on_etcd_3_6() {
    let early = Env::shared().await;
    let late = early.sibling().await;
    early.create(config_map("early", "")).await;
    late.create(config_map("late", "")).await;
    let user = late.client_for(&late.user, late.server.port()).await;
    let watch = |client| watch_maps(client, watcher::Config::default().streaming_lists());
    let mut merged = stream::select(watch(&early.client), watch(&user)).boxed().changes();
    assert_eq!(next_changes(1, &mut merged).await, "early listed");
    late.grant("", &["configmaps"], &["list", "watch"]).await;
    assert_eq!(next_changes(2, &mut merged).await, "early unlisted, late listed");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_controller_runs_on_one_filtered_watch_that_also_fills_an_index() {
    let env = Env::shared().await;
    let a = env.create(config_map("a", "one")).await;
    let b = env.create(config_map("b", "two")).await;
    let secret = |map: &ConfigMap| map.data.as_ref()?.get("secret").cloned();
    let (store, writer) = reflector::store();
    let (by_secret, handler) = Index::over(&store, secret);
    let own = watch_maps(&env.client, watcher::Config::default())
        .reflect(writer)
        .inspect(handler)
        .changes()
        .when(changed(secret))
        .changed_objects();
    let requests = watcher(Api::default_namespaced(env.client.clone()), watcher::Config::default())
        .changes()
        .enqueue(by_secret.lookup(|secret: &Secret| secret.metadata.name.clone()).then(kind::<ConfigMap>().itself()));

    let (sender, mut reconciled) = mpsc::unbounded();
    let reconcile = move |map: Arc<ConfigMap>, _| {
        ready(sender.unbounded_send(format!("{} {}", map.name_any(), secret(&map).unwrap())))
            .map(|sent| sent.map(|()| Action::await_change()))
    };
    let controller = Controller::for_stream(own, store).reconcile_on(requests);
    tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())).count());
    let mut at_start = [next(&mut reconciled).await, next(&mut reconciled).await];
    at_start.sort();
    assert_eq!(at_start, ["a one", "b two"]);

    // The predicate drops the first of these.
    env.patch(&a, json!({"metadata": {"labels": {"any": "label"}}})).await;
    env.patch(&b, json!({"data": {"secret": "three"}})).await;
    assert_eq!(next(&mut reconciled).await, "b three");
    for (name, woken) in [("three", "b three"), ("one", "a one")] {
        env.create(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})).await;
        assert_eq!(next(&mut reconciled).await, woken);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_pack_wakes_its_waiter_once_its_need_is_met() {
    let env = Env::shared().await;
    let container = json!({"name": "c", "image": "none", "envFrom": [{"configMapRef": {"name": "settings"}}]});
    let spec = json!({"containers": [container]});
    env.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec})).await;
    let engine = Engine::builder().pack("k8s").namespace(&env.namespace).connect(env.client.clone()).await.unwrap();
    timeout(PATIENCE, engine.ready()).await.unwrap();
    let mut requests = engine.all_requests().filter(|request| ready(request.rule() == "k8s-pod-config"));
    env.create(config_map("settings", "")).await;
    let request = next(&mut requests).await;
    assert_eq!(request.target().to_string(), env.target("Pod", "p"));
    assert_eq!(request.cause().object().to_string(), env.target("ConfigMap", "settings"));
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_engine_that_keeps_trying_is_ready_only_while_a_rule_can_run() {
    let env = Env::private_with(Options { crds: false, ..Options::default() }).await;
    let rules = format!("{TO_SECRET}  - {{name: misspelt, watch: Deploymnt.apps}}");
    let builder = Engine::builder().rules(rules).namespace(&env.namespace);
    assert!(builder.clone().connect(env.client.clone()).await.is_err());
    let engine = builder.keep_trying().connect(env.client.clone()).await.unwrap();
    timeout(PATIENCE, engine.ready()).await.unwrap();

    env.server.kill_apiserver();
    eventually("it not to be ready", async || (!engine.is_ready()).then_some(()).ok_or_else(String::new)).await;
    env.server.start_apiserver().await;
    timeout(PATIENCE, engine.ready()).await.unwrap();
}
