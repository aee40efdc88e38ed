//! A reflector's store and its indexes, filled together.

use std::{fmt, hash::Hash, sync::Arc};

use futures::{Stream, stream::BoxStream};
use kube::{
    Resource,
    runtime::{
        reflector::{reflector, store::Writer},
        watcher::{self, Event},
    },
};

use super::{
    changes::{self, LastSeen, from_store},
    mapper::index::{Index, IndexWriter},
};
use crate::model::change::Change;

/// A store's `Writer` with any number of indexes, for [`changes_into`](crate::WakeStreamExt::changes_into).
///
/// The store, the indexes and the stream of changes share one watch and one copy of each object.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use kube::runtime::{WatchStreamExt, reflector, watcher};
/// use kubewake::{Indexer, WakeStreamExt};
///
/// # fn example(pods: kube::Api<Pod>) {
/// let (store, writer) = reflector::store();
/// let mut indexer = Indexer::new(writer);
/// let by_node = indexer.index(|pod: &Pod| pod.spec.as_ref()?.node_name.clone());
/// let by_account = indexer.index(|pod: &Pod| pod.spec.as_ref()?.service_account_name.clone());
/// let changes = watcher(pods, watcher::Config::default()).default_backoff().changes_into(indexer);
/// # }
/// ```
#[must_use = "its indexes stay empty unless it is given to `changes_into`"]
pub struct Indexer<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash> + Clone + 'static,
{
    writer: Writer<K>,
    indexes: Vec<IndexWriter<K>>,
}

impl<K> Indexer<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync> + Clone + Send + Sync + 'static,
{
    /// One without an index.
    pub fn new(writer: Writer<K>) -> Self {
        Self { writer, indexes: Vec::new() }
    }

    /// Adds an index. `keys` gives an object's keys, as an `Option` or a list.
    pub fn index<I: IntoIterator<Item = String>>(&mut self, keys: impl Fn(&K) -> I + Send + 'static) -> Index<K> {
        let (index, writer) = Index::with_writer(LastSeen::of_store(), keys);
        self.indexes.push(writer);
        index
    }

    pub(super) fn fill(
        self,
        events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
    ) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>> {
        let Self { writer, mut indexes } = self;
        let store = writer.as_reader();
        changes::of(reflector(writer, events), LastSeen::of_store(), move |event| {
            let shared = event.map(|event| from_store(&store, &event));
            for index in &mut indexes {
                match &shared {
                    Ok(events) => events.iter().for_each(|event| index.take(event.clone())),
                    Err(error) => index.note_error(error),
                }
            }
            shared
        })
    }
}

impl<K> From<Writer<K>> for Indexer<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash + Send + Sync> + Clone + Send + Sync + 'static,
{
    fn from(writer: Writer<K>) -> Self {
        Self::new(writer)
    }
}

impl<K> fmt::Debug for Indexer<K>
where
    K: Resource<DynamicType: Clone + Eq + Hash> + Clone + 'static,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Indexer").field("indexes", &self.indexes.len()).finish_non_exhaustive()
    }
}
