//! Another watcher's objects, by name and by key.

use std::{
    any::type_name,
    collections::BTreeSet,
    fmt,
    hash::Hash,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex, MutexGuard},
};

use futures::{FutureExt, Stream, StreamExt};
use kube::{
    Resource,
    runtime::{
        reflector::{ObjectRef, Store},
        watcher::{self, Event},
    },
};
use smol_str::SmolStr;
use tokio::{task::JoinSet, time::Instant};

use super::{BoxMapper, Mapper};
use crate::{
    embed::typed::{
        changes::{LastSeen, Name, from_store, name_of, shareable},
        log_watch_error,
        lookups::{Dependency, Health, IndexHandle, Invalidation},
        shown_call,
    },
    model::{change::Change, value::digest},
};

/// The objects of a watcher, under the keys that a closure gives them. Clones share one watch.
///
/// A lookup loses no wake-up to an index that is not listed yet, or that runs behind the watch that fired:
/// [`enqueue`](crate::WakeStreamExt::enqueue) keeps the change, and wakes whatever comes to match it. A watcher does
/// not say when it has caught up, so the change is kept until the index's watch has run for ten minutes after it
/// without an error or a relist. That is two of the watcher's default timeouts, after which it reconnects.
///
/// ```
/// use k8s_openapi::api::core::v1::{Node, Pod};
/// use kube::runtime::{WatchStreamExt, watcher};
/// use kubewake::{Index, kind};
///
/// # fn example(pods: kube::Api<Pod>) {
/// let events = watcher(pods, watcher::Config::default()).default_backoff();
/// let pods_by_node = Index::spawn(events, |pod: &Pod| pod.spec.as_ref()?.node_name.clone());
/// let node_to_pods = pods_by_node.lookup(|node: &Node| node.metadata.name.clone()).then(kind::<Pod>().itself());
/// # }
/// ```
pub struct Index<T> {
    shared: Arc<Shared<T>>,
    /// Dropping the set stops the task.
    task: Arc<JoinSet<()>>,
}

struct Shared<T> {
    handle: Arc<IndexHandle>,
    contents: Mutex<Contents<T>>,
}

/// `None` is the key of an object on which the closure panicked. Every lookup finds it.
type Key = Option<SmolStr>;

struct Contents<T> {
    last_seen: LastSeen<T>,
    by_key: BTreeSet<(Key, Name)>,
}

impl<T: Resource + Send + Sync + 'static> Index<T> {
    /// Reads `events` in a task, which stops when the index, its clones and its mappers are all dropped.
    ///
    /// `keys` gives an object's keys, as an `Option` or a list. The watcher's errors are logged and skipped.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn spawn<I: IntoIterator<Item = String>>(
        events: impl Stream<Item = watcher::Result<Event<T>>> + Send + 'static,
        keys: impl Fn(&T) -> I + Send + 'static,
    ) -> Self {
        let (index, mut writer) = Self::with_writer(LastSeen::of_watchers(), keys);
        let mut task = JoinSet::new();
        task.spawn(events.for_each(move |event| {
            match event {
                Ok(event) => writer.take(shareable(event)),
                Err(error) => {
                    log_watch_error::<T>(&error);
                    writer.note_error(&error);
                }
            }
            std::future::ready(())
        }));
        Self { task: Arc::new(task), ..index }
    }

    pub(in crate::embed::typed) fn with_writer<I: IntoIterator<Item = String>>(
        last_seen: LastSeen<T>,
        keys: impl Fn(&T) -> I + Send + 'static,
    ) -> (Self, IndexWriter<T>) {
        let contents = Mutex::new(Contents { last_seen, by_key: BTreeSet::new() });
        let shared = Arc::new(Shared { handle: IndexHandle::new(), contents });
        let keys = move |object: &T| {
            let keys =
                catch_unwind(AssertUnwindSafe(|| keys(object).into_iter().map(|key| Some(key.into())).collect()));
            keys.unwrap_or_else(|_| vec![None])
        };
        let writer = IndexWriter { shared: shared.clone(), keys: Box::new(keys) };
        (Self { shared, task: Arc::default() }, writer)
    }

    /// An index of a reflector's store that you already have, and the event handler that keeps it current.
    ///
    /// A store does not tell of its changes, so give the handler to `inspect`, after the reflector. There is then no
    /// second watch and, unless the type is dynamic, no second copy of the objects. If you also want the
    /// watcher's changes, use an [`Indexer`](crate::Indexer), since `changes()` would keep a copy of its own.
    ///
    /// ```
    /// use futures::StreamExt;
    /// use k8s_openapi::api::core::v1::Pod;
    /// use kube::runtime::{WatchStreamExt, reflector, watcher};
    ///
    /// # fn example(pods: kube::Api<Pod>) {
    /// let (store, writer) = reflector::store();
    /// let (by_node, handler) = kubewake::Index::over(&store, |pod: &Pod| pod.spec.as_ref()?.node_name.clone());
    /// let events = watcher(pods, watcher::Config::default()).default_backoff().reflect(writer).inspect(handler);
    /// # }
    /// ```
    pub fn over<I, F>(store: &Store<T>, keys: F) -> (Self, impl FnMut(&watcher::Result<Event<T>>) + Send + use<T, I, F>)
    where
        T: Clone,
        T::DynamicType: Clone + Eq + Hash + Send + Sync,
        I: IntoIterator<Item = String>,
        F: Fn(&T) -> I + Send + 'static,
    {
        let (index, mut writer) = Self::with_writer(LastSeen::of_store(), keys);
        let store = store.clone();
        // The store may have been filled before the handler joined its stream.
        if store.wait_until_ready().now_or_never().is_some() {
            for event in from_store(&store, &Event::InitDone) {
                writer.take(event);
            }
        }
        let handler = move |event: &watcher::Result<Event<T>>| match event {
            Ok(Event::InitDone) if store.wait_until_ready().now_or_never().is_none() => {
                tracing::error!("{} misses its lists: put its handler after the reflector", type_name::<Self>());
            }
            Ok(event) => from_store(&store, event).into_iter().for_each(|event| writer.take(event)),
            Err(error) => writer.note_error(error),
        };
        (index, handler)
    }

    /// From an object to those under any of the `keys` that it gives, in its own namespace if both have one.
    pub fn lookup<K, I, F>(&self, keys: F) -> BoxMapper<K, Arc<T>>
    where
        K: Resource + 'static,
        I: IntoIterator<Item = String>,
        F: Fn(&K) -> I + Send + Sync + 'static,
    {
        self.by_key("lookup", keys, |object: &K| object.meta().namespace.as_deref())
    }

    /// Like [`lookup`](Self::lookup), in all namespaces.
    pub fn lookup_everywhere<K, I, F>(&self, keys: F) -> BoxMapper<K, Arc<T>>
    where
        K: 'static,
        I: IntoIterator<Item = String>,
        F: Fn(&K) -> I + Send + Sync + 'static,
    {
        self.by_key("lookup_everywhere", keys, |_| None)
    }

    /// A closure that named the field would own that alone, and let the task go.
    fn shared(&self) -> &Shared<T> {
        &self.shared
    }

    fn by_key<K, I, F>(&self, method: &str, keys: F, namespace: fn(&K) -> Option<&str>) -> BoxMapper<K, Arc<T>>
    where
        K: 'static,
        I: IntoIterator<Item = String>,
        F: Fn(&K) -> I + Send + Sync + 'static,
    {
        let index = self.clone();
        BoxMapper::new(format!("{self:?}.{}", shown_call(method, &keys)), move |object, lookups| {
            let shared = index.shared();
            let mut found = Vec::new();
            for key in keys(object) {
                for namespace in namespaces_to_try(namespace(object)) {
                    lookups.ask(&shared.handle, shared.key_dependency(&key, namespace));
                    if lookups.resyncing {
                        return shared.everything();
                    }
                    let contents = shared.contents();
                    found
                        .extend([Some(SmolStr::new(&key)), None].iter().flat_map(|key| contents.under(key, namespace)));
                }
            }
            found
        })
    }

    pub(super) fn by_name<K: 'static>(self, names: BoxMapper<K, ObjectRef<T>>) -> BoxMapper<K, Arc<T>> {
        BoxMapper::new(format!("{names:?}.resolve({self:?})"), move |object, lookups| {
            let shared = self.shared();
            let mut found = Vec::new();
            for reference in names.map(object, lookups) {
                for namespace in namespaces_to_try(reference.namespace.as_deref()) {
                    let name = (namespace.unwrap_or_default().into(), reference.name.as_str().into());
                    lookups.ask(&shared.handle, shared.name_dependency(&name));
                    if lookups.resyncing {
                        return shared.everything();
                    }
                    found.extend(shared.contents().last_seen.known.get(&name).cloned());
                }
            }
            found
        })
    }
}

/// A dynamic type does not say whether it is cluster-scoped, so the empty namespace is always searched too.
fn namespaces_to_try(namespace: Option<&str>) -> impl Iterator<Item = Option<&str>> {
    let namespace = namespace.filter(|namespace| !namespace.is_empty());
    [namespace].into_iter().chain(namespace.map(|_| Some("")))
}

/// What feeds a watcher's events to an index.
pub(in crate::embed::typed) struct IndexWriter<T: Resource> {
    shared: Arc<Shared<T>>,
    keys: Box<Keys<T>>,
}

type Keys<T> = dyn Fn(&T) -> Vec<Key> + Send;

impl<T: Resource> IndexWriter<T> {
    pub fn take(&mut self, event: Event<Arc<T>>) {
        let ends_a_list = matches!(event, Event::InitDone);
        if matches!(event, Event::Init) {
            self.shared.handle.health().healthy_since = None;
        }
        self.shared.apply(event, &self.keys);
        if ends_a_list {
            self.shared.announce_complete();
        }
    }

    pub fn note_error(&mut self, error: &watcher::Error) {
        self.shared.contents().last_seen.note_error(error);
        let mut health = self.shared.handle.health();
        health.healthy_since = health.healthy_since.map(|_| Instant::now());
    }
}

/// Nothing more will come, so no stream may wait for it.
impl<T: Resource> Drop for IndexWriter<T> {
    fn drop(&mut self) {
        self.shared.announce_complete();
    }
}

impl<T: Resource> Shared<T> {
    fn contents(&self) -> MutexGuard<'_, Contents<T>> {
        crate::runtime::sync::lock(&self.contents)
    }

    fn everything(&self) -> Vec<Arc<T>> {
        self.contents().last_seen.known.values().cloned().collect()
    }

    fn key_dependency(&self, key: &str, namespace: Option<&str>) -> Dependency {
        digest((self.handle.id, key, namespace))
    }

    fn name_dependency(&self, name: &Name) -> Dependency {
        digest((name, self.handle.id))
    }

    fn announce_complete(&self) {
        // Under the lock, so that whoever sees either of the two sees both.
        let mut health = self.handle.health();
        *health = Health { listed: true, healthy_since: Some(Instant::now()) };
        self.handle.invalidations.send(Invalidation::Everything).ok();
    }

    fn apply(&self, event: Event<Arc<T>>, keys: impl Fn(&T) -> Vec<Key>) {
        let mut contents = self.contents();
        // A deleted object is filed under the keys of its last known state, which its final one may not have.
        let deleted = match &event {
            Event::Delete(object) => contents.last_seen.known.get(&name_of(&**object)).cloned(),
            _ => None,
        };
        for change in contents.last_seen.apply(event) {
            let name = name_of(&**change.object());
            let (before, after) = match &change {
                Change::Deleted(_) => (deleted.as_ref(), None),
                // It is kept if the list that lacked it may have been another watcher's.
                Change::Vanished(last)
                    if contents.last_seen.known.get(&name).is_some_and(|it| Arc::ptr_eq(it, last)) =>
                {
                    continue;
                }
                Change::Vanished(last) => (Some(last), None),
                other => (other.old(), Some(other.object())),
            };
            let [before, after] = [before, after].map(|state| state.map(|state| keys(state)).unwrap_or_default());
            for key in &before {
                contents.by_key.remove(&(key.clone(), name.clone()));
            }
            contents.by_key.extend(after.iter().map(|key| (key.clone(), name.clone())));
            self.handle.invalidations.send(self.invalidations(&name, before.iter().chain(&after))).ok();
        }
    }

    fn invalidations<'k>(&self, name: &Name, keys: impl Iterator<Item = &'k Key>) -> Invalidation {
        let mut dependencies = vec![self.name_dependency(name)];
        for key in keys {
            let Some(key) = key else { return Invalidation::Everything };
            dependencies.extend([None, Some(name.0.as_str())].map(|namespace| self.key_dependency(key, namespace)));
        }
        Invalidation::About(dependencies.into())
    }
}

impl<T> Contents<T> {
    fn under(&self, key: &Key, namespace: Option<&str>) -> Vec<Arc<T>> {
        let first = (key.clone(), (namespace.unwrap_or_default().into(), SmolStr::default()));
        let entries = self.by_key.range(first..);
        let entries = entries.take_while(|(own, name)| own == key && namespace.is_none_or(|asked| asked == name.0));
        entries.filter_map(|(_, name)| self.last_seen.known.get(name).cloned()).collect()
    }
}

impl<T> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), task: self.task.clone() }
    }
}

impl<T> fmt::Debug for Index<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Index<{}>", type_name::<T>())
    }
}
