//! Uses both ways of embedding, and runs rule tests with a closure of its own.

use futures::{Stream, stream::select};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Node, Pod},
};
use kube::{
    Api, Client,
    runtime::{WatchStreamExt, reflector::ObjectRef, watcher},
};
use kubewake::{Engine, Error, Expression, Registry, WakeStreamExt, kind};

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

#[test]
fn the_rules_pass_their_tests() {
    registry().run_tests("taints.test.yaml").unwrap();
}
