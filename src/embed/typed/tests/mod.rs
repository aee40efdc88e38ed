//! The typed API on scripted watchers, with paused time.

mod changes;
mod conformance;
mod mappers;
mod predicates;

use std::time::Duration;

use futures::{Stream, StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Resource,
    runtime::{
        reflector::ObjectRef,
        watcher::{self, Event},
    },
};
use serde_json::json;

/// A ConfigMap at `namespace/name` whose `data.v` is `value`.
fn map(path: &str, version: u32, value: &str) -> ConfigMap {
    let (namespace, name) = path.split_once('/').unwrap();
    let metadata = json!({"namespace": namespace, "name": name, "uid": path, "resourceVersion": version.to_string()});
    serde_json::from_value(json!({"metadata": metadata, "data": {"v": value}})).unwrap()
}

fn value(map: &ConfigMap) -> Option<String> {
    map.data.as_ref()?.get("v").cloned()
}

/// The sending end of a watcher.
struct Script<K>(mpsc::UnboundedSender<watcher::Result<Event<K>>>);

fn script<K>() -> (Script<K>, mpsc::UnboundedReceiver<watcher::Result<Event<K>>>) {
    let (sender, receiver) = mpsc::unbounded();
    (Script(sender), receiver)
}

impl<K> Script<K> {
    fn send(&self, event: Event<K>) {
        self.0.unbounded_send(Ok(event)).unwrap();
    }

    fn apply(&self, object: K) {
        self.send(Event::Apply(object));
    }

    fn list(&self, objects: impl IntoIterator<Item = K>) {
        self.send(Event::Init);
        for object in objects {
            self.send(Event::InitApply(object));
        }
        self.send(Event::InitDone);
    }

    fn fail(&self) {
        self.0.unbounded_send(Err(watcher::Error::NoResourceVersion)).unwrap();
    }
}

/// What the stream gives in that many seconds.
async fn within<S: Stream + Unpin>(seconds: u64, stream: &mut S) -> Vec<S::Item> {
    stream.take_until(tokio::time::sleep(Duration::from_secs(seconds))).collect().await
}

fn paths<T: Resource>(requests: Vec<ObjectRef<T>>) -> Vec<String> {
    let path = |request: ObjectRef<T>| format!("{}/{}", request.namespace.unwrap_or_default(), request.name);
    let mut paths: Vec<_> = requests.into_iter().map(path).collect();
    paths.sort();
    paths
}
