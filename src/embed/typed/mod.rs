//! Predicates and mappers as Rust values, on kube's own `watcher` streams.

mod changes;
mod enqueue;
pub(crate) mod expression;
pub(crate) mod indexer;
pub(crate) mod kind;
pub(crate) mod lookups;
pub(crate) mod mapper;
mod merge;
mod pending;
pub(crate) mod predicate;
#[cfg(test)]
mod tests;

use std::{any::Any, future::ready, hash::Hash, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use kube::{
    Resource,
    runtime::{reflector::ObjectRef, watcher},
};

use self::{changes::LastSeen, enqueue::Enqueue, indexer::Indexer, mapper::Mapper, predicate::Predicate};
use crate::{diagnostic::text::printable, model::change::Change};

/// Turns a [`watcher()`] stream into changes, and those into requests for a controller.
///
/// ```
/// use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// use kube::runtime::{WatchStreamExt, watcher};
/// use kubewake::{WakeStreamExt, became, kind};
///
/// # fn example(pods: kube::Api<Pod>) {
/// let failed = |pod: &Pod| pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Failed"));
/// let requests = watcher(pods, watcher::Config::default())
///     .default_backoff()
///     .changes()
///     .when(became(failed))
///     .enqueue(kind::<ReplicaSet>().owners());
/// # }
/// ```
pub trait WakeStreamExt: Stream + Send + Sized + 'static {
    /// Gives each event its old object, and works out what a list or relist means.
    ///
    /// A list gives its changes when it is complete: a [`Change::Gap`] for each object that is new or has a new
    /// `resourceVersion`, a [`Change::Vanished`] for each that is gone, and nothing for the rest. The stream keeps the
    /// last state of every object. If the watcher has a selector, add [`behind_selector`](Self::behind_selector).
    ///
    /// For several watchers, it is best to call this on each and merge the results. Events that are merged first do not
    /// say whose they are. Whatever a relist then lacks is kept, and is given as a gap from its last state to that same
    /// state, which passes [`when`](Self::when). If a watcher starts late, its first list can look like a relist, and
    /// what it lacks is then given as vanished once. That too is kept, so none of its later changes is lost.
    fn changes<K>(self) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>>
    where
        Self: Stream<Item = watcher::Result<watcher::Event<K>>>,
        K: Resource + Send + Sync + 'static,
    {
        changes::of(self, LastSeen::of_watchers(), |event| Ok(vec![changes::shareable(event?)]))
    }

    /// Like [`changes`](Self::changes), and fills a reflector's store, which holds each change before it is given.
    ///
    /// A reconciler that reads that store therefore never sees a state older than the one that woke it. kube's store
    /// takes the events of one watcher only, since each list replaces all that it holds.
    ///
    /// `writer` is the store's `Writer`, or an [`Indexer`] around it.
    fn changes_into<K>(self, writer: impl Into<Indexer<K>>) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>>
    where
        Self: Stream<Item = watcher::Result<watcher::Event<K>>>,
        K: Resource + Clone + Send + Sync + 'static,
        K::DynamicType: Clone + Eq + Hash + Send + Sync,
    {
        writer.into().fill(self)
    }

    /// Makes every [`Change::Created`] a [`Change::Gap`], as it must be for a watcher with a label or field selector.
    ///
    /// Such a watcher reports an old object that has come to match just as it reports a new one.
    fn behind_selector<K>(self) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>>
    where
        Self: Stream<Item = watcher::Result<Change<Arc<K>>>>,
        K: 'static,
    {
        let doubt = |change| match change {
            Change::Created(new) => Change::Gap { last: None, new },
            other => other,
        };
        self.map_ok(doubt).boxed()
    }

    /// Drops the changes for which `predicate` says no. What has [vanished](Change::Vanished), or may have, passes.
    fn when<K>(self, predicate: impl Predicate<K>) -> BoxStream<'static, watcher::Result<Change<Arc<K>>>>
    where
        Self: Stream<Item = watcher::Result<Change<Arc<K>>>>,
        K: Send + Sync + 'static,
    {
        let passes = move |change: &Change<Arc<K>>| {
            changes::may_be_gone(change) || change.verdict(|| predicate.test(change.map(Arc::as_ref))).passes()
        };
        self.try_filter(move |change| ready(passes(change))).boxed()
    }

    /// Maps each change, from its old state and its new, to the objects that must be reconciled.
    ///
    /// The result suits `Controller::reconcile_on`. The watcher's errors are logged and skipped, since it recovers by
    /// itself. A change whose mapper reads an [`Index`](crate::Index) is mapped again when that index catches up.
    fn enqueue<K, T>(self, mapper: impl Mapper<K, Target = ObjectRef<T>>) -> BoxStream<'static, ObjectRef<T>>
    where
        Self: Stream<Item = watcher::Result<Change<Arc<K>>>>,
        K: Resource + Send + Sync + 'static,
        T: Resource + 'static,
        T::DynamicType: Hash + Send,
    {
        Enqueue::new(self.boxed(), mapper, pending::CAP).into_stream()
    }

    /// The changed objects that still exist, and the watcher's errors, for `Controller::for_stream`.
    ///
    /// With [`changes_into`](Self::changes_into) and [`when`](Self::when) before it, that is a predicate on the
    /// controller's own kind.
    fn changed_objects<K>(self) -> BoxStream<'static, watcher::Result<K>>
    where
        Self: Stream<Item = watcher::Result<Change<Arc<K>>>>,
        K: Clone + Send + Sync + 'static,
    {
        let exists = |change: &Change<Arc<K>>| ready(!matches!(change, Change::Deleted(_) | Change::Vanished(_)));
        self.try_filter(exists).map_ok(|change| K::clone(change.object())).boxed()
    }
}

impl<S: Stream + Send + 'static> WakeStreamExt for S {}

/// The dynamic type of `K`, if it needs none.
fn static_type<K: Resource + 'static>() -> Option<&'static K::DynamicType> {
    (&() as &dyn Any).downcast_ref()
}

/// Such as `became(app::is_ready)`. A closure is known only by the function that it is written in.
fn shown_call<F>(name: &str, _argument: &F) -> String {
    format!("{name}({})", std::any::type_name::<F>())
}

fn log_watch_error<K>(error: &watcher::Error) {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    let cause = match error {
        // serde quotes the value that it cannot use, which may be a Secret's.
        InitialListFailed(kube::Error::SerdeError(_))
        | WatchStartFailed(kube::Error::SerdeError(_))
        | WatchFailed(kube::Error::SerdeError(_)) => "an object does not fit the type".to_owned(),
        other => other.to_string(),
    };
    tracing::warn!(watched = std::any::type_name::<K>(), "the watch failed: {}", printable(&cause));
}
