//! The peak memory of the typed API beside a plain reflector, on Linux: `cargo bench --bench typed`.
//!
//! Each way runs in a process of its own, and takes one list of Pods.

use std::{env, fs, process::Command};

use futures::{FutureExt, Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{
    WatchStreamExt, reflector,
    watcher::{self, Event},
};
use kubewake::{Index, Indexer, WakeStreamExt};
use serde_json::json;

const PODS: usize = 20_000;
const WAY: &str = "KUBEWAKE_BENCH_WAY";
const PLAIN: &str = "reflect alone";
const INDEXER: &str = "changes_into an Indexer with two indexes";
const OVER: &str = "reflect and two Index::over";
const OVER_AND_CHANGES: &str = "reflect, two Index::over and changes";

fn pod(number: usize) -> Pod {
    let metadata = json!({"namespace": "fleet", "name": format!("pod-{number}"), "resourceVersion": "1"});
    let containers = json!([{"name": "main", "image": "registry.example/app:1"}]);
    let spec =
        json!({"nodeName": format!("node-{}", number / 50), "serviceAccountName": "app", "containers": containers});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn node(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}

fn account(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.service_account_name.clone()
}

fn list() -> impl Stream<Item = watcher::Result<Event<Pod>>> + Send {
    let items = (0..PODS).map(|number| Event::InitApply(pod(number)));
    stream::iter([Event::Init].into_iter().chain(items).chain([Event::InitDone]).map(Ok))
}

/// Nothing here waits.
fn finish(work: impl Future) {
    work.now_or_never().unwrap();
}

fn run(way: &str) {
    let (store, writer) = reflector::store();
    if way == PLAIN {
        finish(list().reflect(writer).count());
    } else if way == INDEXER {
        let mut indexer = Indexer::new(writer);
        let _indexes = [indexer.index(node), indexer.index(account)];
        finish(list().changes_into(indexer).count());
    } else {
        let (_by_node, first) = Index::over(&store, node);
        let (_by_account, second) = Index::over(&store, account);
        let events = list().reflect(writer).inspect(first).inspect(second);
        if way == OVER {
            finish(events.count());
        } else {
            finish(events.changes().count());
        }
    }
    assert_eq!(store.len(), PODS);
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    println!("{way}: {} at most, for {PODS} Pods", peak.trim());
}

fn main() {
    if let Ok(way) = env::var(WAY) {
        return run(&way);
    }
    for way in [PLAIN, INDEXER, OVER, OVER_AND_CHANGES] {
        assert!(Command::new(env::current_exe().unwrap()).env(WAY, way).status().unwrap().success());
    }
}
