//! A reconciler's unit test, with no cluster.

use std::{collections::BTreeMap, fmt, marker::PhantomData, pin::pin, sync::Arc};

use kube::{Client, Resource, ResourceExt, client::Body};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    answer::decoded,
    cached::kind_of,
    fetch::object_of,
    fields,
    reader::Reader,
    reads::describe,
    shared::{Running, Shared},
};
use crate::{
    diagnostic::error::{Error, Result},
    engine::{
        track::{
            Notice, Tracker, TrackerOptions,
            scope::{Fields, Scope, Which},
        },
        watches::{WatchCommand, event::WatchEvent, spec::WatchSpec},
    },
    model::{
        change::WatchEventType,
        group_kind::GroupKind,
        id::WatchId,
        kind::ObjectKey,
        sequence::Sequence,
        value::decode::{Object, TypeMeta},
    },
};

/// Runs a reconciler of `K` on objects that the test gives, and tells whether a change would wake it.
///
/// It serves the cached reads. A call through [`Reader::client`] fails, since there is no server.
///
/// ```
/// use k8s_openapi::api::core::v1::{ConfigMap, Node};
/// use kube::runtime::controller::Action;
/// use kubewake::track::{Harness, Reader};
/// use serde_json::json;
///
/// async fn reconcile(_: std::sync::Arc<Node>, reader: Reader) -> Result<Action, kubewake::Error> {
///     let is_frozen = |map: &ConfigMap| map.data.as_ref().is_some_and(|data| data.contains_key("frozen"));
///     reader.namespaced("ops").read("settings", is_frozen).await?;
///     Ok(Action::await_change())
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), kubewake::Error> {
/// let settings = |data| {
///     json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "ops", "name": "settings"}, "data": data})
/// };
/// let node: Node = serde_json::from_value(json!({"metadata": {"name": "a"}})).unwrap();
/// let mut harness = Harness::<Node>::new();
/// harness.apply(&node)?;
/// harness.apply(&settings(json!({"frozen": ""})))?;
/// harness.reconcile(&node, reconcile).await??;
///
/// harness.apply(&settings(json!({"frozen": "", "colour": "blue"})))?;
/// assert!(!harness.is_woken(&node));
/// harness.apply(&settings(json!({"colour": "blue"})))?;
/// assert!(harness.is_woken(&node));
/// # Ok(())
/// # }
/// ```
pub struct Harness<K> {
    shared: Arc<Shared>,
    objects: BTreeMap<ObjectKey, Object>,
    watches: BTreeMap<WatchId, Arc<WatchSpec>>,
    version: u64,
    /// The namespaces and names of those that have been woken since their last reconcile.
    woken: Vec<(String, String)>,
    primary: PhantomData<fn(K)>,
}

impl<K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static> Harness<K> {
    /// A cluster with no objects, in which every kind is installed. Call it in a Tokio runtime.
    #[expect(clippy::new_without_default, reason = "it needs a runtime")]
    pub fn new() -> Self {
        let nobody = tower::service_fn(|_| async {
            Err::<http::Response<Body>, _>("a Harness has no API server, so it serves only the cached reads")
        });
        let projection = Fields::new(fields::projection::<K>()).projection.clone();
        let spec = WatchSpec::all_of(kind_of::<K>(&()).named.clone(), projection);
        let shared = Shared::new(Client::new(nobody, "default"), &spec, TrackerOptions { caches_secrets: true });
        let mut harness = Self {
            shared,
            objects: BTreeMap::new(),
            watches: BTreeMap::new(),
            version: 0,
            woken: Vec::new(),
            primary: PhantomData,
        };
        harness.start_watches();
        harness
    }

    /// Creates or replaces an object of any kind. It must serialize with its `apiVersion`, `kind` and name.
    pub fn apply(&mut self, object: &impl Serialize) -> Result<(), Error> {
        let (key, object) = self.next_version_of(object)?;
        let is_new = self.objects.insert(key.clone(), object.clone()).is_none();
        self.tell(&key, if is_new { WatchEventType::Added } else { WatchEventType::Modified }, &object);
        Ok(())
    }

    /// Deletes an object, whatever its finalizers. It fails if there is none.
    pub fn delete(&mut self, object: &impl Serialize) -> Result<(), Error> {
        let (key, Object { resource_version, .. }) = self.next_version_of(object)?;
        let last = self.objects.remove(&key).ok_or_else(|| Error::new(format!("there is no {key} to delete")))?;
        self.tell(&key, WatchEventType::Deleted, &Object { resource_version, ..last });
        Ok(())
    }

    /// Runs `reconciler` once on the present state of `object`, and gives its result. It fails if `object` has not been applied.
    pub async fn reconcile<T, E, F>(
        &mut self,
        object: &K,
        reconciler: impl FnOnce(Arc<K>, Reader) -> F,
    ) -> Result<Result<T, E>, Error>
    where
        F: Future<Output = Result<T, E>>,
    {
        let (namespace, name) = name_of(object);
        let scope =
            Scope { kind: kind_of::<K>(&()), namespace: (&namespace).into(), which: Which::Name((&name).into()) };
        let shared = self.shared.clone();
        let current = decoded::<K>(&shared.with(|tracker| tracker.find(tracker.primary_watch(), &scope)))?.pop();
        self.take_notices();
        let (Some(current), Some(running)) = (current, Running::begin(&shared, &namespace, &name)) else {
            return Err(Error::new(format!("there is no {scope} to reconcile")).help("give it to `apply` first"));
        };
        self.woken.retain(|woken| *woken != name_of(object));
        let mut work = pin!(reconciler(current, Reader::new(shared.clone(), running.id, scope)));
        let result = loop {
            tokio::select! {
                result = &mut work => break result,
                () = shared.commands.notified() => self.start_watches(),
            }
        };
        running.finish(&result);
        Ok(result)
    }

    /// Whether anything has woken `object` since its last reconcile began.
    pub fn is_woken(&mut self, object: &K) -> bool {
        self.take_notices();
        self.woken.contains(&name_of(object))
    }

    /// What would wake `object`, as [`Reads::of`](super::Reads::of) lists it.
    pub fn reads(&self, object: &K) -> Vec<String> {
        let (namespace, name) = name_of(object);
        describe(&self.shared, &namespace, &name)
    }

    fn next_version_of(&mut self, object: &impl Serialize) -> Result<(ObjectKey, Object)> {
        let mut json =
            serde_json::to_value(object).map_err(|cause| Error::new(format!("cannot use the object: {cause}")))?;
        let text = |pointer| json.pointer(pointer).and_then(|value| value.as_str()).map(str::to_owned);
        let (Some(api_version), Some(kind), Some(_)) = (text("/apiVersion"), text("/kind"), text("/metadata/name"))
        else {
            return Err(Error::new("the object lacks its `apiVersion`, `kind` or `metadata.name`")
                .help("for a struct of your own that leaves those out, give `serde_json::json!({...})` instead"));
        };
        self.version += 1;
        json["metadata"]["resourceVersion"] = self.version.to_string().into();
        let meta = TypeMeta { api_version: (&api_version).into(), kind: (&kind).into() };
        let object = object_of(&json, &meta).map_err(Error::new)?;
        Ok((ObjectKey::new(&GroupKind::of(&api_version, &kind), object.namespace.clone(), object.name.clone()), object))
    }

    fn tell(&self, key: &ObjectKey, event_type: WatchEventType, object: &Object) {
        for (id, _) in self.watches.iter().filter(|(_, spec)| spec.kind.kind == key.kind) {
            self.shared.with(|tracker| tracker.handle(*id, [WatchEvent::Object(event_type, object.clone())]));
        }
    }

    fn start_watches(&mut self) {
        for command in self.shared.with(Tracker::take_commands) {
            let WatchCommand::Start(id, spec) = command else { continue };
            let items = self.objects.iter().filter(|(key, _)| key.kind == spec.kind.kind);
            let items = items.map(|(_, object)| WatchEvent::Object(WatchEventType::Listed, object.clone()));
            let end = WatchEvent::ListEnded { opened: Sequence::now(), version: self.version.to_string().into() };
            let events = [WatchEvent::ListStarted { restored: false }].into_iter().chain(items).chain([end]);
            self.shared.with(|tracker| tracker.handle(id, events));
            self.watches.insert(id, spec);
        }
    }

    fn take_notices(&mut self) {
        self.shared.with(|tracker| {
            // A test is as quick as a loop, and must not wait out the delay for one.
            while let Some(due) = tracker.next_notice() {
                tracker.set_time(due);
                match tracker.take_notice() {
                    Some(Notice::Woken { namespace, name, .. }) => self.woken.push((namespace.into(), name.into())),
                    Some(Notice::Deleted { namespace, name }) => {
                        self.woken.retain(|it| (&*it.0, &*it.1) != (&*namespace, &*name))
                    }
                    Some(Notice::Unreadable(_)) | None => {}
                }
            }
        });
    }
}

fn name_of(object: &impl Resource) -> (String, String) {
    (object.namespace().unwrap_or_default(), object.name_any())
}

impl<K> fmt::Debug for Harness<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.objects.keys().map(ToString::to_string)).finish()
    }
}
