//! Uses every way of embedding, and runs rule tests with a closure of its own.

use std::sync::Arc;

use futures::{Stream, StreamExt, stream::select};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, controller::Action, reflector::ObjectRef, watcher},
};
use kubewake::{
    Engine, Error, Expression, Registry, WakeStreamExt, kind,
    track::{Controller, Reader},
};

fn registry() -> Registry {
    let is_tainted = |node: &Node| node.spec.as_ref().is_some_and(|spec| spec.taints.is_some());
    Registry::new().predicate("tainted", kind::<Node>(), is_tainted)
}

pub async fn requests(client: Client) -> Result<impl Stream<Item = ObjectRef<ReplicaSet>> + Send, Error> {
    let typed = watcher(Api::<Pod>::all(client.clone()), watcher::Config::default())
        .default_backoff()
        .changes()
        .when(Expression::new("became(deleting())")?)
        .enqueue(kind::<ReplicaSet>().owners());

    let engine =
        Engine::builder().rules(include_str!("../taints.rules.yaml")).registry(registry()).connect(client).await?;
    let from_rules = engine.requests(kind::<ReplicaSet>())?;
    engine.detach();
    Ok(select(typed, from_rules))
}

async fn reconcile(set: Arc<ReplicaSet>, reader: Reader, _: Arc<()>) -> Result<Action, Error> {
    let name = set.metadata.name.as_deref().unwrap_or_default();
    reader.all().read(name, |node: &Node| node.metadata.labels.clone()).await?;
    Ok(Action::await_change())
}

/// `tokio::spawn` needs the bound.
pub fn tracked(
    client: Client,
    requests: impl Stream<Item = ObjectRef<ReplicaSet>> + Send + 'static,
) -> impl Future + Send {
    Controller::new(Api::all(client), watcher::Config::default())
        .reconcile_on(requests)
        .shutdown_on_signal()
        .run(reconcile, |_, _, _| Action::await_change(), Arc::new(()))
        .for_each(|_| async {})
}

#[test]
fn the_rules_pass_their_tests() {
    registry().run_tests("taints.test.yaml").unwrap();
}
