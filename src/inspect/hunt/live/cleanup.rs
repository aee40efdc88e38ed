//! Removing what the hunt has made, with or without the controllers that usually help.

use std::{cell::Cell, time::Duration};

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
    inspect::hunt::{
        objects::{Objects, Observed},
        report::time,
    },
    model::{group_kind::GroupKind, kind::ObjectKey},
    runtime::cluster::error::ApiError,
};

const PAUSE: Duration = Duration::from_millis(500);
const TRIES: usize = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(3);
/// The namespace controller waits 5 s before it starts. If a namespace is still there after this, there is none.
const NAMESPACE_CONTROLLER: Duration = Duration::from_secs(8);
/// What kube-controller-manager puts in every namespace, and makes again until that is deleted.
const MADE_AGAIN: [(&str, &str); 2] = [("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")];

/// What the user must know of it, as sentences.
pub(super) struct Removal {
    pub forced: Option<String>,
    pub left: Option<String>,
}

struct Remover<'c> {
    cluster: &'c Cluster<'c>,
    has_removed_finalizers: Cell<bool>,
}

/// Removes each namespace as it comes, and then the cluster-scoped objects.
pub(super) async fn remove_all(cluster: &Cluster<'_>, mut namespaces: mpsc::UnboundedReceiver<SmolStr>) -> Removal {
    let remover = Remover { cluster, has_removed_finalizers: Cell::new(false) };
    let removals = stream::poll_fn(|context| namespaces.poll_recv(context)).map(async |name| {
        let left = remover.remove(&namespace_key(&name)).await;
        cluster.cache.borrow_mut().namespaces.remove(&name);
        left
    });
    let mut left: Vec<_> = removals.buffer_unordered(usize::MAX).filter_map(async |left| left).collect().await;
    for manifest in cluster.api.cluster_scoped(cluster.fixture).rev() {
        left.extend(remover.remove(&manifest.key("")).await);
    }
    let forced = format!(
        "Finalizers that were still there {} after a delete were removed. What they guard outside the cluster may be left.",
        time(cluster.method.hold)
    );
    Removal {
        forced: remover.has_removed_finalizers.get().then_some(forced),
        left: (!left.is_empty()).then(|| format!("These could not be removed: {}.", left.join(", "))),
    }
}

fn has_finalizers(object: &Observed) -> bool {
    !object.body.at(["metadata", "finalizers"]).items().is_empty()
}

impl Remover<'_> {
    /// Removes a namespace or a cluster-scoped object, or else names it with the reason.
    async fn remove(&self, key: &ObjectKey) -> Option<String> {
        let mut tries = 1..TRIES;
        loop {
            let removed = match self.own_uid(key).await {
                Ok(None) => Ok(()),
                Ok(Some(uid)) if key.kind.is_namespace() => self.remove_namespace(key, uid).await,
                Ok(Some(uid)) => self.remove_cluster_scoped(key, uid).await,
                Err(error) => Err(error),
            };
            match removed {
                Err(_) if tries.next().is_some() => sleep(BETWEEN_TRIES).await,
                removed => return removed.err().map(|error| format!("{key} ({error})")),
            }
        }
    }

    /// Nothing unless the object is there, and this run has made it.
    async fn own_uid(&self, key: &ObjectKey) -> Result<Option<Json>, ApiError> {
        let object = self.cluster.api.get(key).await?;
        let own = object.filter(|object| object["metadata"]["labels"][LABEL] == self.cluster.id);
        Ok(own.map(|object| object["metadata"]["uid"].clone()))
    }

    fn objects_in(&self, namespace: &ObjectKey) -> Objects {
        self.cluster.cache.borrow().namespaces.get(&namespace.name).map(|it| it.objects.clone()).unwrap_or_default()
    }

    async fn remove_namespace(&self, namespace: &ObjectKey, uid: Json) -> Result<(), ApiError> {
        let api = self.cluster.api;
        // The objects go first, since a controller can create nothing in a namespace that is being deleted.
        self.delete_objects(namespace).await;
        api.delete(namespace, json!({"preconditions": {"uid": uid}})).await?;
        let deadline = Instant::now() + NAMESPACE_CONTROLLER;
        let mut refusal = None;
        while Instant::now() < deadline {
            for (key, object) in self.objects_in(namespace) {
                refusal = self.force(&key, has_finalizers(&object)).await.err().or(refusal);
            }
            sleep(PAUSE).await;
            if api.get(namespace).await?.is_none() {
                return Ok(());
            }
        }
        match self.objects_in(namespace).into_keys().next() {
            Some(key) => Err(refusal.unwrap_or_else(|| ApiError::Broken(format!("{key} is still there")))),
            None => self.finalize(namespace).await,
        }
    }

    /// Gives their controllers the time of `--hold`.
    async fn delete_objects(&self, namespace: &ObjectKey) {
        let deadline = Instant::now() + self.cluster.method.hold;
        loop {
            // The cache may lack the last creates, and a controller may answer them.
            sleep(PAUSE).await;
            let mut left = self.objects_in(namespace);
            left.retain(|key, _| !MADE_AGAIN.contains(&(key.kind(), key.name())));
            if left.is_empty() || Instant::now() >= deadline {
                return;
            }
            // A finalizer may need a Secret, for its credentials.
            if left.values().any(|object| has_finalizers(object) && !object.is_data()) {
                left.retain(|_, object| !object.is_data());
            }
            for (key, _) in left.iter().filter(|(_, it)| it.body.at(["metadata", "deletionTimestamp"]).is_absent()) {
                // A webhook may refuse it until another object has gone.
                drop(self.cluster.api.delete(key, json!({})).await);
            }
        }
    }

    async fn force(&self, key: &ObjectKey, has_finalizers: bool) -> Result<(), ApiError> {
        self.cluster.api.delete(key, json!({"gracePeriodSeconds": 0})).await?;
        if has_finalizers {
            self.cluster.api.send(Method::PATCH, key, "", &json!({"metadata": {"finalizers": null}})).await?;
            self.has_removed_finalizers.set(true);
        }
        Ok(())
    }

    /// Does the rest of what the namespace controller would.
    async fn finalize(&self, key: &ObjectKey) -> Result<(), ApiError> {
        let api = self.cluster.api;
        for kind in [GroupKind::new("", "Event"), GroupKind::new("coordination.k8s.io", "Lease")] {
            api.delete_all(&kind, &key.name).await?;
        }
        let Some(mut namespace) = api.get(key).await? else { return Ok(()) };
        namespace["spec"]["finalizers"] = Json::Null;
        namespace["metadata"]["resourceVersion"] = Json::Null;
        api.send(Method::PUT, key, "/finalize", &namespace).await?;
        match api.get(key).await? {
            Some(_) => self.force(key, true).await,
            None => Ok(()),
        }
    }

    async fn remove_cluster_scoped(&self, key: &ObjectKey, uid: Json) -> Result<(), ApiError> {
        self.cluster.api.delete(key, json!({"preconditions": {"uid": uid}})).await?;
        let deadline = Instant::now() + self.cluster.method.hold;
        while self.own_uid(key).await?.is_some() {
            if Instant::now() >= deadline {
                return self.force(key, true).await;
            }
            sleep(PAUSE).await;
        }
        Ok(())
    }
}
