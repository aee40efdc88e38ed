//! Reads from a cache that starts on first use.

use std::{fmt, marker::PhantomData, ops::ControlFlow, panic::Location, sync::Arc};

use kube::{Resource, core::Selector};
use serde::de::DeserializeOwned;
use smol_str::SmolStr;

use super::{
    answer::{ByClosure, ByFields, ask, decoded},
    fetch::fetch,
    fields,
    shared::Reading,
};
use crate::{
    diagnostic::error::{Error, Result},
    engine::track::{
        Tracker,
        read::{Found, Read, Seen},
        route::Route,
        scope::{ApiKind, Detail, Fields, Scope, Which},
    },
    model::{
        builtin_kinds,
        group_kind::GroupKind,
        id::WatchId,
        kind::KindRef,
        selector::{self, is_dns_name},
    },
    runtime::cluster::{discovery::can_be_name, error::ApiError},
};

/// The objects of type `K` in one namespace or in all, as [`Reader`](super::Reader) gives them.
///
/// The cache holds only the fields that `K` has, and never `managedFields`. A read is at least as new as the cause of the
/// reconcile, and as the writes through [`Reader::client`](super::Reader::client).
///
/// A read fails if the kind is not installed, if it may not be read, or if an object does not fit `K`.
/// [`Error::kind`] tells which, and the object is woken when that ends.
pub struct Cached<K> {
    reading: Arc<Reading>,
    kind: Arc<ApiKind>,
    namespace: Option<SmolStr>,
    fields: Arc<Fields>,
    wakes_on: WakesOn,
    object: PhantomData<fn() -> K>,
}

#[derive(Clone, Copy)]
enum WakesOn {
    Version,
    Fields,
}

pub(super) fn kind_of<K: Resource>(dyntype: &K::DynamicType) -> Arc<ApiKind> {
    let kind = GroupKind::new(&K::group(dyntype), &K::kind(dyntype));
    let named = KindRef { kind, version: Some(K::version(dyntype).into()) };
    Arc::new(ApiKind { named, plural: K::plural(dyntype).into() })
}

impl<K: Resource + DeserializeOwned + Send + Sync + 'static> Cached<K> {
    pub(super) fn new(reading: Arc<Reading>, namespace: Option<&str>, dyntype: &K::DynamicType) -> Self {
        Self {
            kind: reading.shared.intern(kind_of::<K>(dyntype)),
            reading,
            namespace: namespace.map(Into::into),
            fields: fields::cached::<K>(),
            wakes_on: WakesOn::Version,
            object: PhantomData,
        }
    }

    /// Has [`get`](Self::get) and [`list`](Self::list) wake the object only when a field of `K` differs, and not for a
    /// new resource version alone. That suits a struct of your own with just the fields that the reconciler uses.
    #[must_use]
    pub fn ignore_other_fields(self) -> Self {
        Self { wakes_on: WakesOn::Fields, ..self }
    }

    /// The object of that name, if there is one.
    #[track_caller]
    pub fn get(&self, name: &str) -> impl Future<Output = Result<Option<Arc<K>>, Error>> + Send + use<K> {
        let objects = self.objects(Ok(Which::Name(name.into())));
        async { Ok(objects.await?.pop()) }
    }

    /// The objects that `selector` matches, in the order of their names.
    #[track_caller]
    pub fn list(&self, selector: &Selector) -> impl Future<Output = Result<Vec<Arc<K>>, Error>> + Send + use<K> {
        self.objects(labels(selector))
    }

    /// What `closure` says of the object of that name, if there is one. Only a change of that answer wakes the object.
    ///
    /// The closure is kept, and is called again for each change. It should be quick, and depend on nothing else that changes.
    #[track_caller]
    pub fn read<T, F>(
        &self,
        name: &str,
        closure: F,
    ) -> impl Future<Output = Result<Option<T>, Error>> + Send + use<K, T, F>
    where
        T: PartialEq + Send + 'static,
        F: Fn(&K) -> T + Send + Sync + 'static,
    {
        self.answer(Ok(Which::Name(name.into())), move |objects| objects.first().map(|object| closure(object)))
    }

    /// As [`read`](Self::read), for the objects that `selector` matches.
    #[track_caller]
    pub fn read_list<T, F>(
        &self,
        selector: &Selector,
        closure: F,
    ) -> impl Future<Output = Result<T, Error>> + Send + use<K, T, F>
    where
        T: PartialEq + Send + 'static,
        F: Fn(&[Arc<K>]) -> T + Send + Sync + 'static,
    {
        self.answer(labels(selector), closure)
    }

    #[track_caller]
    fn objects(&self, which: Result<Which>) -> impl Future<Output = Result<Vec<Arc<K>>>> + Send + use<K> {
        let lookup = self.lookup(which);
        let wakes_on = self.wakes_on;
        let fields = self.fields.clone();
        let seen = move |found: &Found| match wakes_on {
            WakesOn::Version => Seen::Versions(found.versions()),
            WakesOn::Fields => Seen::Answer(Box::new(ByFields::new(fields.clone(), found))),
        };
        async move { decoded(&lookup?.run(&seen).await?) }
    }

    #[track_caller]
    fn answer<T, F>(&self, which: Result<Which>, closure: F) -> impl Future<Output = Result<T>> + Send + use<K, T, F>
    where
        T: PartialEq + Send + 'static,
        F: Fn(&[Arc<K>]) -> T + Send + Sync + 'static,
    {
        let lookup = self.lookup(which);
        let closure = Arc::new(closure);
        async move {
            let seen = |found: &Found| Seen::Answer(Box::new(ByClosure::new(closure.clone(), found)));
            ask(&lookup?.run(&seen).await?, &*closure)
        }
    }

    #[track_caller]
    fn lookup(&self, which: Result<Which>) -> Result<Lookup> {
        if let Some(bad) = self.namespace.as_ref().filter(|namespace| !is_dns_name(namespace)) {
            return Err(Error::new(format!("cannot read {}: `{bad}` is not a valid namespace", self.kind.named.kind))
                .help("for a kind that has no namespaces, or for all of them, use `reader.all()`"));
        }
        let scope =
            Scope { kind: self.kind.clone(), namespace: self.namespace.clone().unwrap_or_default(), which: which? };
        Ok(Lookup { reading: self.reading.clone(), scope, fields: self.fields.clone(), location: Location::caller() })
    }
}

impl<K> fmt::Debug for Cached<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cached").field("kind", &self.kind.named).field("namespace", &self.namespace).finish()
    }
}

fn labels(terms: &Selector) -> Result<Which> {
    Ok(Which::Labels(Arc::new(selector::checked(terms)?)))
}

/// One read, with its type left behind.
struct Lookup {
    reading: Arc<Reading>,
    scope: Scope,
    fields: Arc<Fields>,
    location: &'static Location<'static>,
}

impl Lookup {
    async fn run(self, seen: &(dyn Fn(&Found) -> Seen + Sync)) -> Result<Found> {
        if self.scope.name().is_some_and(|name| !can_be_name(name)) {
            return Ok(Found::default());
        }
        // Before a watch starts, which for a Secret would take that name in every namespace.
        self.check_scope(builtin_kinds::is_namespaced(&self.scope.kind.named.kind))?;
        let shared = &self.reading.shared;
        let route = |tracker: &mut Tracker, began| tracker.route(&self.scope, &self.fields, began);
        let read = |tracker: &mut Tracker, route| {
            let watch = match route {
                Route::Cache(watch) => return ControlFlow::Break(self.read_cache(tracker, watch, seen)),
                Route::NotInstalled(watch) => {
                    tracker.record(self.read(Some(watch), Seen::Error));
                    return ControlFlow::Break(Err(self.error(&ApiError::NotInstalled)));
                }
                route => route.watch(),
            };
            ControlFlow::Continue((route, tracker.position(watch)))
        };
        let (route, position) = match shared.routed(route, read).await {
            ControlFlow::Break(result) => return result,
            ControlFlow::Continue(to_the_server) => to_the_server,
        };
        // Boxed, so that every reconcile's future does not carry this rare one.
        match Box::pin(fetch(&shared.client, &self.scope, Detail::Whole)).await {
            Ok(fetched) => {
                let found = fetched.found;
                let seen =
                    if matches!(route, Route::Versions(_)) { Seen::Versions(found.versions()) } else { seen(&found) };
                let read = self.read(route.watch(), seen);
                shared.with(|tracker| tracker.record_from_server(read, &position, fetched.version));
                Ok(found)
            }
            Err(error) => {
                shared.with(|tracker| tracker.record(self.read(None, Seen::Error)));
                Err(self.error(&error))
            }
        }
    }

    fn read_cache(&self, tracker: &mut Tracker, watch: WatchId, seen: &dyn Fn(&Found) -> Seen) -> Result<Found> {
        self.check_scope(tracker.is_namespaced(watch))?;
        let found = tracker.find(watch, &self.scope);
        tracker.record(self.read(Some(watch), seen(&found)));
        Ok(found)
    }

    fn check_scope(&self, is_namespaced: Option<bool>) -> Result<()> {
        let kind = &self.scope.kind.named.kind;
        // Either would find nothing, for ever.
        match (is_namespaced, self.scope.namespace.is_empty()) {
            (Some(true), true) if self.scope.name().is_some() => {
                return Err(Error::new(format!("cannot read {}: a {kind} is in a namespace", self.scope))
                    .help("use `reader.namespaced(namespace)`"));
            }
            (Some(false), false) => {
                return Err(Error::new(format!("cannot read {}: a {kind} is in no namespace", self.scope))
                    .help("use `reader.all()`"));
            }
            _ => {}
        }
        Ok(())
    }

    fn read(&self, watch: Option<WatchId>, seen: Seen) -> Read {
        Read::new(self.reading.reconcile, self.scope.clone(), watch, seen).at(self.location)
    }

    fn error(&self, cause: &ApiError) -> Error {
        let error = cause.in_context(&format!("cannot read {}", self.scope));
        let resource = format!("{}.{}", self.scope.kind.plural, self.scope.kind.named.kind.group());
        match (cause, cause.code()) {
            (ApiError::NotInstalled, _) | (_, Some(404)) => {
                error.help(format!("install the CRD of {}, or correct the type's kind", self.scope.kind.named))
            }
            (_, Some(403)) => {
                error.help(format!("grant `get`, `list` and `watch` on {}", resource.trim_end_matches('.')))
            }
            _ => error,
        }
    }
}
