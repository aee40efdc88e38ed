//! What a reconciler reads the cluster through.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use kube::{
    Client, Resource,
    core::{DynamicResourceScope, NamespaceResourceScope},
};
use serde::de::DeserializeOwned;

use super::{
    cached::Cached,
    client,
    shared::{Reading, Shared},
};
use crate::engine::track::{primaries::Reconcile, scope::Scope};

/// Reads the cluster for one reconcile, and remembers what it read. The object is woken when any of that changes.
///
/// | To read | Call | What wakes the object |
/// |---|---|---|
/// | with ordinary kube code | [`client`](Self::client) | Any change of what it got, listed, failed to find or wrote. |
/// | from a cache | [`get`](Cached::get), [`list`](Cached::list) | The same, or with [`ignore_other_fields`](Cached::ignore_other_fields) a change of the type's own fields. |
/// | one fact | [`read`](Cached::read), [`read_list`](Cached::read_list) | A change of the closure's answer. |
#[derive(Clone)]
pub struct Reader {
    pub(super) inner: Arc<Reading>,
    client: Arc<OnceLock<Client>>,
}

impl Reader {
    pub(super) fn new(shared: Arc<Shared>, reconcile: Reconcile, primary: Scope) -> Self {
        Self { inner: Arc::new(Reading { shared, reconcile, primary }), client: Arc::default() }
    }

    /// A client whose calls go to the API server and are tracked, reads and writes alike. Only metadata is watched.
    ///
    /// Cached reads wait until they can show what was written through it. Do not keep it for another object's reconcile.
    pub fn client(&self) -> Client {
        self.client.get_or_init(|| client::tracked(self.inner.clone())).clone()
    }

    /// The cached objects of type `K` in one namespace.
    pub fn namespaced<K>(&self, namespace: &str) -> Cached<K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + DeserializeOwned + Send + Sync + 'static,
    {
        Cached::new(self.inner.clone(), Some(namespace), &())
    }

    /// The cached objects of type `K` in all namespaces, or of a kind that has none.
    pub fn all<K>(&self) -> Cached<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        self.all_with(&())
    }

    /// As [`namespaced`](Self::namespaced), for a kind that is known only at run time.
    pub fn namespaced_with<K>(&self, namespace: &str, dyntype: &K::DynamicType) -> Cached<K>
    where
        K: Resource<Scope = DynamicResourceScope> + DeserializeOwned + Send + Sync + 'static,
    {
        Cached::new(self.inner.clone(), Some(namespace), dyntype)
    }

    /// As [`all`](Self::all), for a kind that is known only at run time.
    pub fn all_with<K>(&self, dyntype: &K::DynamicType) -> Cached<K>
    where
        K: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        Cached::new(self.inner.clone(), None, dyntype)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reader({})", self.inner.primary)
    }
}
