//! A `kube::Client` that records what its calls read and write.

use std::sync::Arc;

use http::{Request, Response, StatusCode};
use kube::{Client, client::Body};
use serde::Deserialize;
use smol_str::SmolStr;

use super::{
    call::{Call, Verb},
    fetch::fetch,
    shared::Reading,
};
use crate::{
    engine::track::{
        Tracker,
        expectations::Change,
        read::{Found, Read, Seen},
        route::Route,
        scope::{ApiKind, Detail, Fields, Scope, Which},
    },
    model::{group_kind::GroupKind, id::WatchId, kind::KindRef, value::decode::Object},
    runtime::{
        cluster::discovery::{Discovery, group_version_path},
        sync::lock,
    },
};

pub(super) fn tracked(reading: Arc<Reading>) -> Client {
    let namespace = reading.shared.client.default_namespace().to_owned();
    let service = tower::service_fn(move |request| {
        let reading = reading.clone();
        async move { reading.send(request).await }
    });
    Client::new(service, namespace)
}

/// What matters of an object, a list or a `Status`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    kind: SmolStr,
    metadata: Metadata,
    items: Option<Vec<Document>>,
    details: Option<Metadata>,
    #[serde(rename = "dryRun")]
    dry_run: Vec<SmolStr>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: SmolStr,
    name: SmolStr,
    resource_version: SmolStr,
    deletion_timestamp: Option<SmolStr>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Vec<SmolStr>,
}

impl Document {
    fn identity(&self) -> Object {
        let Metadata { namespace, name, resource_version, .. } = &self.metadata;
        Object {
            namespace: namespace.clone(),
            name: name.clone(),
            resource_version: resource_version.clone(),
            ..Object::default()
        }
    }

    fn version(&self) -> Option<SmolStr> {
        Some(self.metadata.resource_version.clone()).filter(|version| !version.is_empty())
    }

    /// Of a 404: the server knows the resource, and has no object of that name.
    fn names_an_object(&self) -> bool {
        self.details.as_ref().is_some_and(|details| !details.name.is_empty())
    }

    /// Whether the object is being deleted, and stays for now.
    fn lingers(&self) -> bool {
        let Metadata { deletion_timestamp, deletion_grace_period_seconds, finalizers, .. } = &self.metadata;
        deletion_timestamp.is_some() && (*deletion_grace_period_seconds != Some(0) || !finalizers.is_empty())
    }
}

impl Reading {
    async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        let client = &self.shared.client;
        let Some(call) = Call::parse(request.method(), request.uri()) else { return client.send(request).await };
        let (kind, route) = match self.discover(&call).await {
            Discovered::Unwatchable => return client.send(request).await,
            Discovered::Kind(kind) => (kind, None),
            Discovered::Unknown(kind) => (kind, Some(Route::Poll)),
        };
        let mut scope = Scope { kind, namespace: call.namespace, which: call.which };
        if call.verb == Verb::Read {
            return self.read(request, call.is_partial, scope, route).await;
        }
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let sent: Document = serde_json::from_slice(&body).unwrap_or_default();
        let request = Request::from_parts(head, body.into());
        if call.verb == Verb::Delete && !sent.dry_run.is_empty() {
            return client.send(request).await;
        }
        if call.verb == Verb::Create && !sent.metadata.name.is_empty() {
            scope.which = Which::Name(sent.metadata.name);
        }
        self.write(request, call.verb, scope, route).await
    }

    async fn discover(&self, call: &Call) -> Discovered {
        let path = format!("{}/{}", group_version_path(&call.group, &call.version), call.plural);
        let with_kind = |kind| {
            let named = KindRef { kind, version: Some(call.version.clone()) };
            self.shared.intern(Arc::new(ApiKind { named, plural: call.plural.clone() }))
        };
        let discover = async || {
            let discovery = Discovery::new(&self.shared.client);
            let resource =
                discovery.by_plural(&call.group, &call.version, &call.plural).await.ok().flatten().ok_or(())?;
            Ok::<_, ()>(discovery.can_watch(&resource.kind).then(|| with_kind(resource.kind)))
        };
        // A burst of reconciles asks once, and a group that hangs holds up no other.
        let known = lock(&self.shared.kinds).entry(path).or_default().clone();
        match known.get_or_try_init(discover).await {
            Ok(Some(kind)) => Discovered::Kind(kind.clone()),
            Ok(None) => Discovered::Unwatchable,
            // A cache of this kind must still hear of a write.
            Err(()) => {
                let kind = self.shared.kind_of_plural(&call.group, &call.plural);
                Discovered::Unknown(with_kind(kind.unwrap_or_else(|| GroupKind::new(&call.group, &call.plural))))
            }
        }
    }

    /// Waits for the watch that tells of changes in `scope`, and calls `then` with it.
    async fn watching<T>(&self, scope: &Scope, route: Option<Route>, then: impl FnMut(&mut Tracker, Route) -> T) -> T {
        let route = |tracker: &mut Tracker, began| match route
            .unwrap_or_else(|| tracker.route(scope, Fields::identity(), began))
        {
            // The answer comes from the server anyway.
            Route::Behind(watch) => Route::Versions(watch),
            route => route,
        };
        self.shared.routed(route, then).await
    }

    /// Whether it is the object being reconciled, whose changes always wake it.
    fn is_primary(&self, scope: &Scope) -> bool {
        let own = &self.primary;
        scope.kind.named.kind == own.kind.named.kind && scope.namespace == own.namespace && scope.which == own.which
    }

    async fn read(
        &self,
        request: Request<Body>,
        is_partial: bool,
        scope: Scope,
        route: Option<Route>,
    ) -> kube::Result<Response<Body>> {
        if self.is_primary(&scope) {
            return self.shared.client.send(request).await;
        }
        let (route, position) =
            self.watching(&scope, route, |tracker, route| (route, tracker.position(route.watch()))).await;
        if is_partial && route == Route::Poll {
            // A poll gets the whole list, so this answer would never be like its own.
            let whole = fetch(&self.shared.client, &scope, Detail::Metadata).await;
            let seen = whole.map_or(Seen::Error, |whole| Seen::Versions(whole.found.versions()));
            self.shared.with(|tracker| tracker.record(Read::new(self.reconcile, scope, None, seen)));
            return self.shared.client.send(request).await;
        }
        let result = self.exchange(request).await;
        let is_bad_request = result.as_ref().is_ok_and(|(response, _)| response.status() == StatusCode::BAD_REQUEST);
        let answered = result.as_ref().ok().and_then(|(response, document)| match response.status() {
            StatusCode::NOT_FOUND if document.names_an_object() => Some((Vec::new(), None)),
            status if !status.is_success() => None,
            _ if scope.name().is_some() => Some((vec![document.identity()], document.version())),
            _ => Some((document.items.iter().flatten().map(Document::identity).collect(), document.version())),
        });
        self.shared.with(|tracker| match (answered, route) {
            (Some((objects, version)), _) => {
                // A kind may be served before its watch has found out.
                let watch = route.watch().filter(|_| !matches!(route, Route::NotInstalled(_)));
                let read = Read::new(self.reconcile, scope, watch, Seen::Versions(Found::new(objects).versions()));
                tracker.record_from_server(read, &position, version);
            }
            (None, _) if is_bad_request => {}
            (None, _) => tracker.record(Read::new(self.reconcile, scope, None, Seen::Error)),
        });
        Ok(result?.0)
    }

    async fn write(
        &self,
        request: Request<Body>,
        verb: Verb,
        scope: Scope,
        route: Option<Route>,
    ) -> kube::Result<Response<Body>> {
        let is_unnamed = verb == Verb::Create && scope.name().is_none();
        let is_primary = self.is_primary(&scope);
        let mut watch = None;
        if !is_primary {
            // Recorded first, since the write's event may come before its answer.
            let record = |tracker: &mut Tracker, route: Route| {
                if route.watch().is_some() && !is_unnamed {
                    tracker.record(Read::new(self.reconcile, scope.clone(), route.watch(), Seen::Anything));
                }
                route.watch()
            };
            watch = self.watching(&scope, route, record).await;
        }
        let mut write = Write { reading: self, scope, change: Some(Change::Unknown) };
        let (response, document) = self.exchange(request).await?;
        let status = response.status();
        if is_unnamed && status.is_success() {
            write.scope.which = Which::Name(document.metadata.name.clone());
        }
        write.change = change(verb, &write.scope, status, &document);
        if !is_primary && (watch.is_none() || is_unnamed) {
            write.record_afterwards(verb, watch, status, &document);
        }
        Ok(response)
    }

    async fn exchange(&self, request: Request<Body>) -> kube::Result<(Response<Body>, Document)> {
        let (head, body) = self.shared.client.send(request).await?.into_parts();
        let body = body.collect_bytes().await?;
        let document = serde_json::from_slice(&body).unwrap_or_default();
        Ok((Response::from_parts(head, body.into()), document))
    }
}

enum Discovered {
    Kind(Arc<ApiKind>),
    /// As a TokenReview is.
    Unwatchable,
    /// It is not installed, or discovery has failed. Its plural may stand for its kind.
    Unknown(Arc<ApiKind>),
}

/// What a write has done, if anything.
fn change(verb: Verb, scope: &Scope, status: StatusCode, answer: &Document) -> Option<Change> {
    if status.is_client_error() {
        return None;
    }
    let is_the_object = answer.kind != "Status" && scope.name() == Some(&answer.metadata.name);
    Some(match answer.version().filter(|_| is_the_object) {
        _ if !status.is_success() || scope.name().is_none() => Change::Unknown,
        _ if verb == Verb::Delete && !answer.lingers() => Change::Deleted,
        // Taking off the last finalizer deletes the object, and the answer has the version from before that.
        Some(_) if answer.metadata.deletion_timestamp.is_some() && !answer.lingers() => Change::Deleted,
        Some(version) => Change::Version(version),
        // As after an eviction.
        None => Change::Unknown,
    })
}

/// A write under way. However it ends, even by being cancelled, the caches hear what it may have changed.
struct Write<'r> {
    reading: &'r Reading,
    scope: Scope,
    change: Option<Change>,
}

impl Write<'_> {
    /// For an object that has no watch, or whose name the server chose.
    fn record_afterwards(&self, verb: Verb, watch: Option<WatchId>, status: StatusCode, answer: &Document) {
        let Reading { shared, reconcile, .. } = self.reading;
        let (objects, version) = match (&self.change, self.scope.name()) {
            (Some(Change::Version(version)), Some(name)) => {
                let namespace = self.scope.namespace.clone();
                let object =
                    Object { namespace, name: name.clone(), resource_version: version.clone(), ..Object::default() };
                (vec![object], Some(version.clone()))
            }
            (Some(Change::Deleted), _) => (Vec::new(), None),
            (_, Some(_)) if status == StatusCode::NOT_FOUND && answer.names_an_object() => (Vec::new(), None),
            // The kind is not installed.
            _ if status == StatusCode::NOT_FOUND && !answer.names_an_object() => {
                return shared
                    .with(|tracker| tracker.record(Read::new(*reconcile, self.scope.clone(), None, Seen::Error)));
            }
            (_, Some(_)) if status == StatusCode::CONFLICT && verb == Verb::Create => {
                return shared
                    .with(|tracker| tracker.record(Read::new(*reconcile, self.scope.clone(), None, Seen::Exists)));
            }
            _ => return,
        };
        let read = Read::new(*reconcile, self.scope.clone(), watch, Seen::Versions(Found::new(objects).versions()));
        shared.with(|tracker| {
            // Its event may have come already, so this stands for it.
            if watch.is_some() {
                tracker.wake_again(*reconcile, &format!("{} was created", self.scope));
            }
            let position = tracker.position(watch);
            tracker.record_from_server(read, &position, version);
        });
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        if let Some(change) = &self.change {
            self.reading.shared.with(|tracker| tracker.expect(&self.scope, change));
        }
    }
}
