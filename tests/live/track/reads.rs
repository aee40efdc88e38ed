//! Which changes wake a reader, and which do not.

use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::runtime::controller::{self, Config};
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::*;

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn what_is_not_found_and_then_made_changed_and_deleted_wakes() {
    for way in Way::ALL {
        let env = Env::shared().await;
        let mut tracked = Tracked::start(&env, move |reader, ns| async move { way.get(&reader, &ns, "m").await }).await;
        tracked.says("absent").await;
        env.create(map("other", "1")).await;
        let made = env.create(map("m", "1")).await;
        tracked.says("1").await;

        env.patch(&made, json!({"data": {"unread": "1"}})).await;
        if way == Way::Closure {
            tracked.sleeps().await
        } else {
            tracked.says("1").await
        }
        env.patch(&made, map("m", "2")).await;
        tracked.says("2").await;
        env.delete(&made).await;
        tracked.says("absent").await;
        env.create(map("another", "1")).await;
        tracked.sleeps().await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn entering_and_leaving_a_list_wakes() {
    for way in Way::ALL {
        let env = Env::shared().await;
        let mut tracked =
            Tracked::start(&env, move |reader, ns| async move { way.list(&reader, &ns, "in").await }).await;
        tracked.says("[]").await;
        let x = env.create(map("x", "out")).await;
        env.sibling().await.create(map("elsewhere", "in")).await;
        tracked.sleeps().await;
        env.patch(&x, map("x", "in")).await;
        tracked.says("[x]").await;
        let w = env.create(map("w", "in")).await;
        tracked.says("[w x]").await;
        env.patch(&x, map("x", "out")).await;
        tracked.says("[w]").await;
        env.delete(&w).await;
        tracked.says("[]").await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_change_during_the_reconcile_wakes_it_again() {
    for way in Way::ALL {
        let env = Env::shared().await;
        let made = env.create(map("m", "1")).await;
        let [has_read, may_end] = [(); 2].map(|()| Arc::new(Semaphore::new(0)));
        let gates = [has_read.clone(), may_end.clone()];
        let mut tracked = Tracked::start(&env, move |reader, ns| {
            let [has_read, may_end] = gates.clone();
            async move {
                let value = way.get(&reader, &ns, "m").await;
                has_read.add_permits(1);
                drop(may_end.acquire().await);
                value
            }
        })
        .await;
        drop(has_read.acquire().await);
        env.patch(&made, map("m", "2")).await;
        tokio::time::sleep(QUIET).await;
        may_end.add_permits(1);
        tracked.says("1").await;
        tracked.says("2").await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_failed_or_a_cancelled_reconcile_keeps_the_last_good_reads_and_adds_its_own() {
    let env = Env::shared().await;
    let runs = AtomicUsize::new(0);
    let mut tracked = Tracked::start(&env, move |reader, ns| {
        let run = runs.fetch_add(1, Ordering::Relaxed);
        async move {
            let read = async |name| Way::Cached.get(&reader, &ns, name).await;
            match run {
                0 => read("good").await,
                1 => read("failed").await.and(Err(Failure::GaveUp)),
                2 => {
                    let stuck = async { (read("cancelled").await, std::future::pending::<()>().await) };
                    tokio::time::timeout(QUIET, stuck).await.map_or(Err(Failure::GaveUp), |_| unreachable!())
                }
                3 | 4 => Err(Failure::GaveUp),
                _ => read("new").await,
            }
        }
    })
    .await;
    tracked.says("absent").await;
    let good = env.create(map("good", "1")).await;
    for name in ["failed", "cancelled", "unread"] {
        tracked.says("error: it gave up").await;
        env.create(map(name, "1")).await;
    }
    tracked.sleeps().await;
    env.patch(&good, map("good", "2")).await;
    tracked.says("error: it gave up").await;
    env.patch(&good, map("good", "3")).await;
    tracked.says("absent").await;
    env.patch(&good, map("good", "4")).await;
    tracked.sleeps().await;
}

/// A ConfigMap with one key, whose value is `On` or `Off`.
#[derive(Clone, Debug, Deserialize)]
struct Switch {
    metadata: kube::core::ObjectMeta,
    data: SwitchData,
}

#[derive(Clone, Debug, Deserialize)]
struct SwitchData {
    value: Position,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum Position {
    On,
    Off,
}

impl kube::Resource for Switch {
    type DynamicType = ();
    type Scope = k8s_openapi::NamespaceResourceScope;

    fn kind((): &()) -> std::borrow::Cow<'_, str> {
        "ConfigMap".into()
    }
    fn group((): &()) -> std::borrow::Cow<'_, str> {
        "".into()
    }
    fn version((): &()) -> std::borrow::Cow<'_, str> {
        "v1".into()
    }
    fn plural((): &()) -> std::borrow::Cow<'_, str> {
        "configmaps".into()
    }
    fn meta(&self) -> &kube::core::ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
        &mut self.metadata
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_partial_struct_wakes_only_for_its_fields_and_says_where_an_object_does_not_fit() {
    let env = Env::shared().await;
    let made = env.create(map("m", "On")).await;
    let mut tracked = Tracked::start(&env, |reader, ns| async move {
        Ok(format!("{:?}", reader.namespaced::<Switch>(&ns).ignore_other_fields().get("m").await?.unwrap().data.value))
    })
    .await;
    tracked.says("On").await;
    env.patch(&made, json!({"data": {"other": "1"}})).await;
    env.create(map("unfit", "hunter2")).await;
    tracked.sleeps().await;

    env.patch(&made, map("m", "hunter2")).await;
    let said = tracked.next().await;
    assert!(
        said.contains("/m: the object is no `") && said.contains("at `data.value`") && !said.contains("hunter2"),
        "{said}"
    );
    env.patch(&made, map("m", "Off")).await;
    tracked.says("Off").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_panic_in_a_closure_affects_only_its_reader() {
    let env = Env::shared().await;
    let made = env.create(map("m", "1")).await;
    let like = env.create_all([account("calm"), account("panics")]).await.remove(0);
    let api = Api::namespaced_with(env.client.clone(), &env.namespace, &resource_of(&like));
    let mut tracked = Tracked::of(&env, api, &like, |object, reader| async move {
        let name = object.name_any();
        let closure = move |map: &ConfigMap| {
            assert!(name == "calm" || value_of(map) != "2", "a test of a panic");
            format!("{name} {}", value_of(map))
        };
        Ok(reader.namespaced(&object.namespace().unwrap()).read("m", closure).await?.unwrap())
    });
    for (value, expected) in [
        ("1", ["calm 1", "panics 1"]),
        ("2", ["calm 2", "error: Invalid: the closure of a read panicked"]),
        ("3", ["calm 3", "panics 3"]),
    ] {
        env.patch(&made, map("m", value)).await;
        let mut said = [tracked.next().await, tracked.next().await];
        said.sort();
        assert_eq!(said, expected);
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn the_span_says_what_changed_and_where_it_was_read() {
    let env = Env::shared().await;
    let log = capture_log(&env);
    let line = line!() + 3;
    let mut tracked = Tracked::start(&env, |reader, ns| async move {
        tracing::info!("reconciling");
        Ok(shown(reader.namespaced(&ns).get("m").await?.as_deref()))
    })
    .await;
    tracked.says("absent").await;
    let place = format!("read at {}:{line}", file!());
    assert_eq!(tracked.reads(), [format!("{}: any change, {place}", env.target("ConfigMap", "m"))]);
    env.create(map("m", "1")).await;
    tracked.says("1").await;
    assert!(log().contains(&format!("{} was created; {place}", env.target("ConfigMap", "m"))), "{}", log());
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_name_that_is_asked_for_in_the_wrong_scope_is_an_error_and_not_absent() {
    let env = Env::shared().await;
    let mut tracked = Tracked::start(&env, |reader, ns| async move {
        let namespaces = ApiResource::erase::<Namespace>(&());
        assert!(reader.all::<Namespace>().get(&ns).await?.is_some());
        let in_one = reader.namespaced_with::<DynamicObject>(&ns, &namespaces).get(&ns).await.unwrap_err();
        Ok(format!("{in_one} {}", reader.all::<ConfigMap>().get("m").await.unwrap_err()))
    })
    .await;
    let said = tracked.next().await;
    assert!(said.contains("use `reader.all()`") && said.contains("use `reader.namespaced(namespace)`"), "{said}");
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn it_takes_kubes_selectors_triggers_and_shutdown() {
    let env = Env::shared().await;
    let mut chosen = account("chosen");
    chosen["metadata"]["labels"] = json!({"mine": "yes"});
    env.create_all([chosen, account("other")]).await;
    let api = Api::<ServiceAccount>::default_namespaced(env.client.clone());
    let reconcile = async |_, _, _| Ok::<_, Failure>(Action::await_change());
    let (one, requests) = mpsc::unbounded();
    let (all, everything) = mpsc::unbounded();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let mut results =
        Controller::new(api.clone(), watcher::Config::default().labels("mine").fields("metadata.name!=x"))
            .with_config(Config::default().concurrency(1))
            .reconcile_on(requests)
            .reconcile_all_on(everything)
            .graceful_shutdown_on(async { drop(stopped.await) })
            .run(reconcile, |_, _, _| Action::await_change(), Arc::new(()))
            .boxed();
    let mut next = async || tokio::time::timeout(PATIENCE, results.next()).await.unwrap();
    let named = |name| ObjectRef::new(name).within(&env.namespace);
    assert_eq!(next().await.unwrap().unwrap().0, named("chosen"));
    one.unbounded_send(named("other")).unwrap();
    assert!(matches!(next().await, Some(Err(controller::Error::ObjectNotFound(_)))));
    one.unbounded_send(named("chosen")).unwrap();
    assert_eq!(next().await.unwrap().unwrap().0, named("chosen"));
    all.unbounded_send(()).unwrap();
    assert_eq!(next().await.unwrap().unwrap().0, named("chosen"));
    drop(stop);
    assert!(next().await.is_none());

    let mistaken = Controller::new(api, watcher::Config::default().labels("a b"));
    let results: Vec<_> = mistaken.run(reconcile, |_, _, _| Action::await_change(), Arc::new(())).collect().await;
    assert!(matches!(&results[..], [Err(error)] if error.to_string().contains("cannot read the label selector")));
}
