//! Removing what the hunt has made, with or without the controllers that usually help.

use std::time::Duration;

use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value as Json, json};
use smol_str::SmolStr;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use super::{
    api::namespace_key,
    cluster::{Cluster, LABEL},
};
use crate::{
    inspect::hunt::{objects::Objects, report::time},
    model::{group_kind::GroupKind, kind::ObjectKey},
    runtime::cluster::error::ApiError,
};

const PAUSE: Duration = Duration::from_millis(500);
/// The namespace controller waits 5 s before it starts. If a namespace is still there after this, there is none.
const NAMESPACE_CONTROLLER: Duration = Duration::from_secs(8);
/// What kube-controller-manager puts in every namespace, and makes again until that is deleted.
const MADE_AGAIN: [(&str, &str); 2] = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")];

/// Removes each namespace as it comes, and then the cluster-scoped objects. Gives what it could not remove.
pub(super) async fn remove_all(cluster: &Cluster<'_>, mut namespaces: mpsc::UnboundedReceiver<SmolStr>) -> Vec<String> {
    let removals = stream::poll_fn(|context| namespaces.poll_recv(context)).map(async |name| {
        let removed = remove_namespace(cluster, &name).await;
        cluster.cache.borrow_mut().namespaces.remove(&name);
        removed.err().map(|error| format!("the namespace {name} ({error})"))
    });
    let mut left: Vec<_> = removals.buffer_unordered(usize::MAX).filter_map(async |left| left).collect().await;
    for manifest in cluster.fixture.manifests.iter().rev() {
        let Some(uid) = cluster.shared_uids.borrow().get(&manifest.object).cloned() else { continue };
        let key = manifest.key("");
        left.extend(remove_cluster_scoped(cluster, &key, &uid).await.err().map(|error| format!("{key} ({error})")));
    }
    left
}

async fn remove_namespace(cluster: &Cluster<'_>, name: &SmolStr) -> Result<(), ApiError> {
    let api = cluster.api;
    let key = namespace_key(name);
    let namespace = api.get(&key).await?.unwrap_or_default();
    if namespace["metadata"]["labels"][LABEL] != cluster.id.as_str() {
        return Ok(());
    }
    let objects =
        || -> Objects { cluster.cache.borrow().namespaces.get(name).map(|it| it.objects.clone()).unwrap_or_default() };

    // The objects go first, since a controller can create nothing in a namespace that is being deleted.
    let deadline = Instant::now() + cluster.method.hold;
    loop {
        // The cache may lack the last creates, and a controller may answer them.
        sleep(PAUSE).await;
        let mut left = objects();
        left.retain(|key, _| !MADE_AGAIN.contains(&(key.kind(), key.name())));
        if left.is_empty() || Instant::now() >= deadline {
            break;
        }
        for (key, _) in left.iter().filter(|(_, it)| it.body.at(["metadata", "deletionTimestamp"]).is_absent()) {
            // A webhook may refuse it until another object has gone.
            drop(api.delete(key, json!({})).await);
        }
    }

    api.delete(&key, json!({"preconditions": {"uid": namespace["metadata"]["uid"]}})).await?;
    let deadline = Instant::now() + NAMESPACE_CONTROLLER;
    let mut refusal = None;
    while Instant::now() < deadline {
        for (key, object) in objects() {
            let has_finalizers = !object.body.at(["metadata", "finalizers"]).items().is_empty();
            refusal = force(cluster, &key, has_finalizers).await.err().or(refusal);
        }
        sleep(PAUSE).await;
        if api.get(&key).await?.is_none() {
            return Ok(());
        }
    }
    if let Some(key) = objects().into_keys().next() {
        return Err(refusal.unwrap_or_else(|| ApiError::Broken(format!("{key} is still there"))));
    }
    finalize(cluster, &key).await
}

async fn force(cluster: &Cluster<'_>, key: &ObjectKey, has_finalizers: bool) -> Result<(), ApiError> {
    cluster.api.delete(key, json!({"gracePeriodSeconds": 0})).await?;
    if has_finalizers {
        cluster.api.send(Method::PATCH, key, "", &json!({"metadata": {"finalizers": null}})).await?;
        cluster.note(format!(
            "Finalizers that were still there {} after a delete were removed. What they guard outside the cluster may be left.",
            time(cluster.method.hold)
        ));
    }
    Ok(())
}

/// Does the rest of what the namespace controller would.
async fn finalize(cluster: &Cluster<'_>, key: &ObjectKey) -> Result<(), ApiError> {
    for kind in [GroupKind::new("", "Event"), GroupKind::new("coordination.k8s.io", "Lease")] {
        cluster.api.delete_all(&kind, &key.name).await?;
    }
    let Some(mut namespace) = cluster.api.get(key).await? else { return Ok(()) };
    namespace["spec"]["finalizers"] = Json::Null;
    namespace["metadata"]["resourceVersion"] = Json::Null;
    cluster.api.send(Method::PUT, key, "/finalize", &namespace).await?;
    match cluster.api.get(key).await? {
        Some(_) => force(cluster, key, true).await,
        None => Ok(()),
    }
}

async fn remove_cluster_scoped(cluster: &Cluster<'_>, key: &ObjectKey, uid: &str) -> Result<(), ApiError> {
    let is_there =
        async || Ok::<_, ApiError>(cluster.api.get(key).await?.is_some_and(|object| object["metadata"]["uid"] == uid));
    if is_there().await? {
        cluster.api.delete(key, json!({"preconditions": {"uid": uid}})).await?;
    }
    let deadline = Instant::now() + cluster.method.hold;
    while is_there().await? {
        if Instant::now() >= deadline {
            return force(cluster, key, true).await;
        }
        sleep(PAUSE).await;
    }
    Ok(())
}
