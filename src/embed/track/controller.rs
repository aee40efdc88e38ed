//! kube's `Controller`, with no watch to declare.

use std::{
    fmt,
    hash::Hash,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{
    FutureExt, Stream, StreamExt, TryFuture, TryFutureExt,
    future::{BoxFuture, pending, select_all},
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource,
    runtime::{
        applier,
        controller::{self, Action, Config},
        reflector::ObjectRef,
        watcher,
    },
};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::{
    cached::kind_of,
    fields,
    primary::{self, Primary},
    pump,
    queue::{Name, Queue, Trigger},
    reader::Reader,
    reads::Reads,
    shared::{Running, Shared},
};
use crate::{
    diagnostic::error::Error,
    engine::{
        track::{
            TrackerOptions,
            scope::{ApiKind, Fields, Scope, Which},
        },
        watches::spec::WatchSpec,
    },
    model::selector,
    runtime::{cluster::stream::WatchConfig, sync::lock},
};

/// Reconciles the objects of type `K` when they change, and when anything changes that their last reconcile read.
///
/// It has the shape of [kube's](kube::runtime::Controller), without `owns` and `watches`. [The module](super) has an example.
#[must_use = "a controller does nothing until it is run"]
pub struct Controller<K: Resource> {
    shared: Arc<Shared>,
    kind: Arc<ApiKind>,
    dyntype: K::DynamicType,
    /// What is wrong with the settings, which [`Self::run`] reports.
    mistake: Option<Error>,
    watch_config: WatchConfig,
    config: Config,
    triggers: Vec<BoxStream<'static, Trigger<K>>>,
    graceful_shutdown: Vec<BoxFuture<'static, ()>>,
    forceful_shutdown: Vec<BoxFuture<'static, ()>>,
}

/// Why a reconcile failed.
#[derive(Debug, thiserror::Error)]
enum Failure<K, E> {
    #[error("the reconciler failed")]
    Reconciler(Opaque<Arc<K>>, E),
    #[error("the object does not fit its type")]
    Unfit(Error),
}

/// Spares `K` a bound.
struct Opaque<T>(T);

impl<T> fmt::Debug for Opaque<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl<K> Controller<K>
where
    K: Resource + Clone + DeserializeOwned + fmt::Debug + Send + Sync + 'static,
    K::DynamicType: Clone + Eq + Hash + fmt::Debug + Send + Sync + Unpin,
{
    /// A controller of the objects of `api`. Of `config` it takes the two selectors, and the timeout of a watch.
    pub fn new(api: Api<K>, config: watcher::Config) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(api, config, K::DynamicType::default())
    }

    /// As [`new`](Self::new), for a kind that is known only at run time.
    pub fn new_with(api: Api<K>, config: watcher::Config, dyntype: K::DynamicType) -> Self {
        let kind = kind_of::<K>(&dyntype);
        let labels = selector::parse(config.label_selector.as_deref().unwrap_or_default());
        let spec = WatchSpec {
            namespaces: api.namespace().map(Into::into).into_iter().collect(),
            labels: labels.clone().unwrap_or_default(),
            field_selector: config.field_selector.filter(|fields| !fields.is_empty()).map(Into::into),
            ..WatchSpec::all_of(kind.named.clone(), Fields::new(fields::projection::<K>()).projection.clone())
        };
        let mut watch_config = WatchConfig::default();
        if let Some(seconds) = config.timeout {
            watch_config.watch_timeout = Duration::from_secs(seconds.into());
        }
        let shared = Shared::new(api.into_client(), &spec, TrackerOptions::default());
        Self {
            kind: shared.intern(kind),
            shared,
            dyntype,
            mistake: labels.err(),
            watch_config,
            config: Config::default(),
            triggers: Vec::new(),
            graceful_shutdown: vec![pending().boxed()],
            forceful_shutdown: vec![pending().boxed()],
        }
    }

    /// Sets kube's concurrency and debounce.
    pub fn with_config(mut self, config: Config) -> Self {
        self.config = config;
        self
    }

    /// Also reconciles each object that `requests` names. A typed stream or an [`Engine`](crate::Engine) can give them.
    pub fn reconcile_on(mut self, requests: impl Stream<Item = ObjectRef<K>> + Send + 'static) -> Self {
        self.triggers.push(requests.map(Trigger::One).boxed());
        self
    }

    /// Reconciles every object for each item of `trigger`.
    pub fn reconcile_all_on(mut self, trigger: impl Stream<Item = ()> + Send + 'static) -> Self {
        self.triggers.push(trigger.map(|()| Trigger::All).boxed());
        self
    }

    /// Once `trigger` ends, starts no more reconciles, and ends when those under way have.
    pub fn graceful_shutdown_on(mut self, trigger: impl Future<Output = ()> + Send + 'static) -> Self {
        self.graceful_shutdown.push(trigger.boxed());
        self
    }

    /// Shuts down gracefully on Ctrl-C or SIGTERM, and at once on the second.
    pub fn shutdown_on_signal(mut self) -> Self {
        self.graceful_shutdown.push(signal().boxed());
        self.forceful_shutdown.push(signal().then(|()| signal()).boxed());
        self
    }

    /// A handle that lists what each object has read, for a debug page or a test.
    pub fn reads(&self) -> Reads<K> {
        Reads::new(self.shared.clone())
    }

    /// Runs the controller for as long as the stream is polled, and gives the result of each reconcile.
    ///
    /// A `QueueError` tells of a bad selector, of an object that does not fit `K`, or that `K` cannot be watched.
    /// Whatever fails in a watch is retried, and logged through `tracing`.
    pub fn run<F, Ctx>(
        self,
        reconciler: impl FnMut(Arc<K>, Reader, Arc<Ctx>) -> F + Send + 'static,
        error_policy: impl Fn(Arc<K>, &F::Error, Arc<Ctx>) -> Action,
        context: Arc<Ctx>,
    ) -> impl Stream<Item = Result<(ObjectRef<K>, Action), controller::Error<F::Error, Error>>>
    where
        F: TryFuture<Ok = Action> + Send + 'static,
        F::Error: std::error::Error + Send + 'static,
        Ctx: Send + Sync + 'static,
    {
        if let Some(mistake) = self.mistake {
            return stream::iter([Err(controller::Error::QueueError(mistake))]).left_stream();
        }
        let Self { shared, kind, dyntype, watch_config, .. } = self;
        let queue = Queue::new(shared.clone(), dyntype.clone(), stream::select_all(self.triggers));
        let names = queue.names();
        let watches = spawned(pump::run(shared.clone(), watch_config));
        let stop = StopOnDrop(shared.clone());

        let reconciler = Arc::new(Mutex::new(reconciler));
        let start = move |name: Arc<Name<K>>, context| {
            let scope = Scope {
                kind: kind.clone(),
                namespace: name.metadata.namespace.as_deref().unwrap_or_default().into(),
                which: Which::Name(name.metadata.name.as_deref().unwrap_or_default().into()),
            };
            let reconciler = reconciler.clone();
            let call = move |object, reader| lock(&reconciler)(object, reader, context);
            spawned(reconcile(shared.clone(), scope, call).in_current_span())
        };
        let on_failure = move |_, failure: &Failure<K, F::Error>, context| match failure {
            Failure::Reconciler(object, error) => error_policy(object.0.clone(), error, context),
            Failure::Unfit(_) => Action::await_change(),
        };
        let requests = queue.into_stream().take_until(select_all(self.graceful_shutdown));
        applier(start, on_failure, context, names, requests, self.config)
            .map(move |result| {
                let _ = &stop;
                result.map(|(name, action)| (name.into_kind_unchecked(dyntype.clone()), action)).map_err(unwrapped)
            })
            .take_until(select_all(self.forceful_shutdown))
            .take_until(watches)
            .right_stream()
    }
}

impl<K: Resource> fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Controller({})", self.kind.named)
    }
}

async fn reconcile<K, F>(
    shared: Arc<Shared>,
    scope: Scope,
    call: impl FnOnce(Arc<K>, Reader) -> F,
) -> Result<Action, Failure<K, F::Error>>
where
    K: DeserializeOwned + Send + Sync + 'static,
    F: TryFuture<Ok = Action>,
{
    let name = scope.name().cloned().unwrap_or_default();
    let Some(running) = Running::begin(&shared, &scope.namespace, &name) else { return Ok(Action::await_change()) };
    let object = match primary::get::<K>(&shared, &scope).await.map_err(Failure::Unfit)? {
        Primary::Found(object) => object,
        Primary::Deleted => return Ok(Action::await_change()),
        Primary::Stale => return Ok(Action::requeue(primary::RETRY)),
    };
    let result = TryFutureExt::into_future(call(object.clone(), Reader::new(shared, running.id, scope))).await;
    running.finish(&result);
    result.map_err(|error| Failure::Reconciler(Opaque(object), error))
}

fn unwrapped<K, E>(error: controller::Error<Failure<K, E>, Error>) -> controller::Error<E, Error> {
    use controller::Error::{ObjectNotFound, QueueError, ReconcilerFailed, RunnerError};
    match error {
        ReconcilerFailed(Failure::Reconciler(_, error), object) => ReconcilerFailed(error, object),
        ReconcilerFailed(Failure::Unfit(error), _) | QueueError(error) => QueueError(error),
        ObjectNotFound(object) => ObjectNotFound(object),
        RunnerError(error) => RunnerError(error),
    }
}

/// Runs `work` in a task of its own from the first poll, and cancels it if dropped. A panic is passed on, as in kube.
fn spawned<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> BoxFuture<'static, T> {
    async {
        let mut task = JoinSet::new();
        task.spawn(work);
        match task.join_next().await {
            Some(Ok(result)) => result,
            Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            _ => pending().await,
        }
    }
    .boxed()
}

struct StopOnDrop(Arc<Shared>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

async fn signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()) {
        return tokio::select! {
            _ = terminate.recv() => {}
            Ok(()) = tokio::signal::ctrl_c() => {}
        };
    }
    if tokio::signal::ctrl_c().await.is_err() {
        pending::<()>().await;
    }
}
