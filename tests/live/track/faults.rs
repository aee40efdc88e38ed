//! Watches that break, and watches that nobody needs.

use super::*;
use crate::harness::{
    Options,
    proxy::{Fault, Proxy},
};

async fn read_both(way: Way, reader: Reader, namespace: String) -> Said {
    Ok(format!("{} {}", way.get(&reader, &namespace, "m").await?, way.list(&reader, &namespace, "in").await?))
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn neither_a_restart_of_the_server_nor_an_expired_history_hides_a_change() {
    let env = Env::private_with(Options { flags: &["--watch-cache=false"], crds: false, ..Options::default() }).await;
    let proxy = Proxy::start(&env).await;
    let mut all = Vec::new();
    for way in Way::ALL {
        let env = env.sibling().await;
        env.create_all([map("m", "1"), map("x", "in")]).await;
        let client = proxy.client.clone();
        let mut tracked = Tracked::start_as(&env, client, move |reader, ns| read_both(way, reader, ns)).await;
        tracked.says("1 [x]").await;
        all.push((env, tracked));
    }

    env.server.kill_apiserver();
    env.server.start_apiserver().await;
    for (env, tracked) in &mut all {
        env.patch(&map("m", ""), map("m", "2")).await;
        tracked.comes_to_say("2 [x]").await;
    }

    proxy.set("configmaps", Fault::Cut);
    for (env, _) in &all {
        env.delete(&map("x", "")).await;
        env.create(map("later", "out")).await;
    }
    env.server.compact().await;
    proxy.set("configmaps", Fault::None);
    for (_, tracked) in &mut all {
        tracked.comes_to_say("2 []").await;
    }
}

#[tokio::test]
#[ignore = "needs a kube-apiserver: run scripts/test"]
async fn a_deleted_object_drops_its_reads_and_a_watch_that_nobody_reads_stops() {
    let env = Env::shared().await;
    let proxy = Proxy::start(&env).await;
    let client = proxy.client.clone();
    let mut tracked = Tracked::start_as(&env, client, |reader, ns| read_both(Way::Cached, reader, ns)).await;
    tracked.says("absent []").await;
    assert_eq!(tracked.reads().len(), 2);
    env.delete(&account("a")).await;
    eventually("the reads to go", async || tracked.reads().is_empty().then_some(()).ok_or_else(String::new)).await;

    // Each watch lasts three seconds, so one that runs is soon opened again.
    eventually("the watch to stop", async || {
        let before = proxy.watches("configmaps");
        tokio::time::sleep(Duration::from_secs(6)).await;
        (proxy.watches("configmaps") == before).then_some(()).ok_or_else(String::new)
    })
    .await;
    env.create(map("m", "1")).await;
    env.create(account("a")).await;
    tracked.says("1 []").await;
}
