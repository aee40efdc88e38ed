//! What a reconciler writes: it wakes it, is never missing from its reads, and may loop.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use kube::api::{Patch, PatchParams};

use super::*;
use crate::harness::proxy::{Fault, Proxy};

fn typed(map: Value) -> ConfigMap {
    serde_json::from_value(map).unwrap()
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_child_that_is_only_ever_written_is_made_again() {
    for is_applied in [false, true] {
        let env = Env::shared().await;
        let mut tracked = Tracked::start(&env, move |reader, ns| async move {
            let maps = Api::<ConfigMap>::namespaced(reader.client(), &ns);
            let child = typed(map("child", "1"));
            let written = if is_applied {
                maps.patch("child", &PatchParams::apply("test"), &Patch::Apply(&child)).await
            } else {
                maps.create(&Default::default(), &child).await
            };
            Ok(written.map_or("exists".to_owned(), |child| child.uid().unwrap()))
        })
        .await;
        let first = tracked.next().await;
        // Its own write wakes it once, as under `owns`. The second write changes nothing, and so wakes nobody.
        tracked.says(if is_applied { &first } else { "exists" }).await;
        tracked.sleeps().await;
        env.delete(&map("child", "")).await;
        let second = tracked.next().await;
        assert!(second != first && second != "exists", "{second}");
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_child_is_made_exactly_once_while_the_cache_lags() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    let client = proxy.client.clone();
    let mut tracked = Tracked::start_as(&env, client, |reader, ns| async move {
        let is_wanted = Way::Cached.get(&reader, &ns, "wanted").await? != "absent";
        let children = Way::Cached.list(&reader, &ns, "child").await?;
        if children != "[]" || !is_wanted {
            return Ok(format!("it has {}", children.matches("child-").count()));
        }
        tokio::time::sleep(QUIET).await;
        let mut child = map("", "child");
        child["metadata"]["generateName"] = "child-".into();
        Api::namespaced(reader.client(), &ns).create(&Default::default(), &typed(child)).await?;
        Ok("made one".to_owned())
    })
    .await;
    tracked.says("it has 0").await;
    env.create(map("wanted", "1")).await;
    eventually("the wake-up", async || (tracked.reads().len() > 2).then_some(()).ok_or_else(String::new)).await;
    // The watch carries nothing more, and new connections work.
    proxy.set("configmaps", Fault::Silenced);
    tracked.says("made one").await;
    tracked.says("it has 1").await;
    env.patch(&account("a"), json!({"metadata": {"labels": {"poked": "yes"}}})).await;
    tracked.says("it has 1").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_reconcile_sees_what_the_last_one_wrote_to_its_own_object() {
    let env = Env::shared().await;
    let proxy = Arc::new(Proxy::start(&env).await);
    let like = env.create(account("a")).await;
    let api = Api::namespaced_with(proxy.client.clone(), &env.namespace, &resource_of(&like));
    let mut tracked = Tracked::of(&env, api, &like, move |object, reader| {
        let proxy = proxy.clone();
        async move {
            let ns = object.namespace().unwrap();
            Way::Cached.get(&reader, &ns, "poke").await?;
            if object.labels().contains_key("done") {
                return Ok("done".to_owned());
            }
            proxy.set("serviceaccounts", Fault::Silenced);
            let own = Api::<DynamicObject>::namespaced_with(reader.client(), &ns, &resource_of(&account("")));
            own.patch("a", &PatchParams::default(), &Patch::Merge(json!({"metadata": {"labels": {"done": ""}}})))
                .await?;
            Ok("did it".to_owned())
        }
    });
    tracked.says("did it").await;
    env.create(map("poke", "1")).await;
    tracked.says("done").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_reconciler_that_keeps_changing_what_it_reads_is_slowed_and_never_cut() {
    let env = Env::shared().await;
    let log = capture_log(&env);
    let counter = env.create(map("counter", "0")).await;
    let runs = AtomicUsize::new(0);
    let mut tracked = Tracked::start(&env, move |reader, ns| {
        let run = runs.fetch_add(1, Ordering::Relaxed) + 1;
        async move {
            let maps = Api::<ConfigMap>::namespaced(reader.client(), &ns);
            if maps.get("counter").await?.data.unwrap().contains_key("stop") {
                return Ok("stopped".to_owned());
            }
            maps.patch("counter", &PatchParams::default(), &Patch::Merge(map("counter", &run.to_string()))).await?;
            Ok("counted".to_owned())
        }
    })
    .await;
    eventually("the log", async || log().contains("its wake-ups are delayed").then_some(()).ok_or_else(&log)).await;
    let warned = Instant::now();
    while tracked.said.try_recv().is_ok() {}
    for _ in 0..2 {
        tracked.says("counted").await;
    }
    assert!(warned.elapsed() > Duration::from_secs(1));
    assert_eq!(log().matches("its wake-ups are delayed").count(), 1);
    env.patch(&counter, json!({"data": {"stop": ""}})).await;
    tracked.comes_to_say("stopped").await;
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn an_object_whose_last_finalizer_was_taken_off_is_not_cleaned_up_again() {
    let env = Env::shared().await;
    let proxy = Arc::new(Proxy::start(&env).await);
    let mut held = account("a");
    held["metadata"]["finalizers"] = json!(["example.com/cleanup"]);
    let like = env.create(held).await;
    env.delete(&like).await;
    let api = Api::namespaced_with(proxy.client.clone(), &env.namespace, &resource_of(&like));
    let mut tracked = Tracked::of(&env, api, &like, move |object, reader| {
        let proxy = proxy.clone();
        async move {
            let ns = object.namespace().unwrap();
            Way::Cached.get(&reader, &ns, "poke").await?;
            proxy.set("serviceaccounts", Fault::Silenced);
            let own = Api::<DynamicObject>::namespaced_with(reader.client(), &ns, &resource_of(&account("")));
            own.patch("a", &PatchParams::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}}))).await?;
            Ok("cleaned up".to_owned())
        }
    });
    tracked.says("cleaned up").await;
    env.create(map("poke", "1")).await;
    tokio::time::sleep(2 * QUIET).await;
    tracked.sleeps().await;
}
