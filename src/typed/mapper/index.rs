//! A second watcher's objects, by name and by key.

use std::{
    collections::BTreeSet,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
};

use futures::{Stream, StreamExt};
use kube::{
    Resource,
    runtime::{
        reflector::ObjectRef,
        watcher::{self, Event},
    },
};
use smol_str::SmolStr;
use tokio::{task::JoinSet, time::Instant};

use super::{Mapper, with_lookups};
use crate::{
    model::change::Change,
    typed::{
        changes::{LastSeen, Name, name_of},
        log_watch_error,
        lookups::{Dependency, Health, Id, IndexHandle, Invalidation, Lookups},
    },
    value::digest,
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
/// use kubewake::{Index, Mapper, kind};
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
    history: LastSeen<T>,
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
        let contents = Mutex::new(Contents { history: LastSeen::new(), by_key: BTreeSet::new() });
        let shared = Arc::new(Shared { handle: IndexHandle::new(), contents });
        let keys = move |object: &T| {
            let keys =
                catch_unwind(AssertUnwindSafe(|| keys(object).into_iter().map(|key| Some(key.into())).collect()));
            keys.unwrap_or_else(|_| vec![None])
        };
        let mut task = JoinSet::new();
        task.spawn(shared.clone().follow(events, keys));
        Self { shared, task: Arc::new(task) }
    }

    /// From an object to those under any of the `keys` that it gives, in its own namespace if both have one.
    pub fn lookup<K, I, F>(&self, keys: F) -> impl Mapper<K, Target = Arc<T>> + use<T, K, I, F>
    where
        K: Resource + 'static,
        I: IntoIterator<Item = String>,
        F: Fn(&K) -> I + Send + Sync + 'static,
    {
        self.by_key(keys, |object: &K| object.meta().namespace.as_deref())
    }

    /// Like [`lookup`](Self::lookup), in all namespaces.
    pub fn lookup_everywhere<K, I, F>(&self, keys: F) -> impl Mapper<K, Target = Arc<T>> + use<T, K, I, F>
    where
        K: 'static,
        I: IntoIterator<Item = String>,
        F: Fn(&K) -> I + Send + Sync + 'static,
    {
        self.by_key(keys, |_| None)
    }

    /// A closure that named the field would own that alone, and let the task go.
    fn shared(&self) -> &Shared<T> {
        &self.shared
    }

    fn by_key<K, I, F>(
        &self,
        keys: F,
        namespace: fn(&K) -> Option<&str>,
    ) -> impl Mapper<K, Target = Arc<T>> + use<T, K, I, F>
    where
        K: 'static,
        I: IntoIterator<Item = String>,
        F: Fn(&K) -> I + Send + Sync + 'static,
    {
        let (index, step) = (self.clone(), Id::new());
        with_lookups(move |object, lookups| {
            let (shared, mut found) = (index.shared(), Vec::new());
            for key in keys(object) {
                for namespace in namespaces_to_try(namespace(object)) {
                    lookups.ask(step, &shared.handle, shared.key_question(&key, namespace));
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

    pub(super) fn by_name<K: 'static>(
        self,
        names: impl Mapper<K, Target = ObjectRef<T>>,
    ) -> impl Mapper<K, Target = Arc<T>> {
        let step = Id::new();
        with_lookups(move |object, lookups: &mut Lookups| {
            let (shared, mut found) = (self.shared(), Vec::new());
            for reference in names.map(object, lookups) {
                for namespace in namespaces_to_try(reference.namespace.as_deref()) {
                    let name = (namespace.unwrap_or_default().into(), reference.name.as_str().into());
                    lookups.ask(step, &shared.handle, shared.name_question(&name));
                    if lookups.resyncing {
                        return shared.everything();
                    }
                    found.extend(shared.contents().history.known.get(&name).cloned());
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

impl<T: Resource> Shared<T> {
    fn contents(&self) -> MutexGuard<'_, Contents<T>> {
        crate::sync::lock(&self.contents)
    }

    fn everything(&self) -> Vec<Arc<T>> {
        self.contents().history.known.values().cloned().collect()
    }

    fn key_question(&self, key: &str, namespace: Option<&str>) -> Dependency {
        digest((self.handle.id, key, namespace))
    }

    fn name_question(&self, name: &Name) -> Dependency {
        digest((name, self.handle.id))
    }

    async fn follow(
        self: Arc<Self>,
        events: impl Stream<Item = watcher::Result<Event<T>>>,
        keys: impl Fn(&T) -> Vec<Key>,
    ) {
        let mut events = pin!(events);
        while let Some(event) = events.next().await {
            match event {
                Err(error) => {
                    log_watch_error::<T>(&error);
                    let mut health = self.handle.health();
                    health.calm_since = health.calm_since.map(|_| Instant::now());
                }
                Ok(event @ Event::Init) => {
                    self.handle.health().calm_since = None;
                    self.apply(event, &keys);
                }
                Ok(event @ Event::InitDone) => {
                    self.apply(event, &keys);
                    self.announce_complete();
                }
                Ok(event) => self.apply(event, &keys),
            }
        }
        self.announce_complete();
    }

    fn announce_complete(&self) {
        // Under the lock, so that whoever sees either of the two sees both.
        let mut health = self.handle.health();
        *health = Health { listed: true, calm_since: Some(Instant::now()) };
        self.handle.invalidations.send(Invalidation::Everything).ok();
    }

    fn apply(&self, event: Event<T>, keys: impl Fn(&T) -> Vec<Key>) {
        let mut contents = self.contents();
        // A deleted object is filed under the keys of its last known state, which its final one may not have.
        let deleted = match &event {
            Event::Delete(object) => contents.history.known.get(&name_of(object)).cloned(),
            _ => None,
        };
        for change in contents.history.apply(event, |object| object) {
            let name = name_of(&**change.object());
            let (before, after) = match &change {
                Change::Deleted(_) => (deleted.as_ref(), None),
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
        let mut dependencies = vec![self.name_question(name)];
        for key in keys {
            let Some(key) = key else { return Invalidation::Everything };
            dependencies.extend([None, Some(name.0.as_str())].map(|namespace| self.key_question(key, namespace)));
        }
        Invalidation::About(dependencies.into())
    }
}

impl<T> Contents<T> {
    fn under(&self, key: &Key, namespace: Option<&str>) -> Vec<Arc<T>> {
        let first = (key.clone(), (namespace.unwrap_or_default().into(), SmolStr::default()));
        let entries = self.by_key.range(first..);
        let entries = entries.take_while(|(own, name)| own == key && namespace.is_none_or(|asked| asked == name.0));
        entries.filter_map(|(_, name)| self.history.known.get(name).cloned()).collect()
    }
}

impl<T> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), task: self.task.clone() }
    }
}

impl<T> fmt::Debug for Index<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Index").finish_non_exhaustive()
    }
}
