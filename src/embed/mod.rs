//! Rule files run inside a controller's own process.

pub(crate) mod builder;
mod inbox;
pub(crate) mod reader;
pub(crate) mod registry;
pub(crate) mod repeats;
mod stores;
#[cfg(test)]
mod tests;
pub mod track;
pub(crate) mod typed;

use std::{
    fmt,
    sync::{Arc, Mutex, Weak},
};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Resource,
    runtime::{reflector::ObjectRef, watcher},
};
use tokio::task::JoinSet;

use self::{builder::EngineBuilder, inbox::Inbox, stores::Stores, typed::kind::Kind};
use crate::{
    diagnostic::error::Error,
    language::rules::{Rules, woken_kinds},
    model::request::Request,
    runtime::{
        Runtime, Status,
        delivery::dispatcher::{Dispatcher, Earlier, Interest, Subscription},
        sync::lock,
    },
};

/// Runs rules against a cluster, and gives their requests as streams.
///
/// Any number of controllers can take streams from one engine, and so share its watches. Each stream has a queue of
/// its own, with one place for each rule and target, so a slow consumer neither holds up the others nor uses ever more
/// memory. A stream misses nothing by being asked for late: it starts with the requests so far, or, once those are more
/// than 10,000, with a request for every object of its kind.
///
/// Dropping the engine stops its tasks and ends its streams. To keep only the streams, call [`detach`](Self::detach).
///
/// ```
/// use k8s_openapi::api::apps::v1::ReplicaSet;
/// use kubewake::{Engine, kind};
///
/// const RULES: &str = r#"
/// version: 1
/// rules:
///   - name: pod-failed
///     watch: Pod
///     when: became(object.status.phase == "Failed")
///     map:
///       - owner: {kind: ReplicaSet.apps}
/// "#;
///
/// # async fn example(client: kube::Client) -> Result<(), kubewake::Error> {
/// let engine = Engine::builder().rules(RULES).connect(client).await?;
/// let requests = engine.requests(kind::<ReplicaSet>())?;
/// engine.ready().await;
/// # Ok(())
/// # }
/// ```
#[must_use = "dropping the engine stops it"]
pub struct Engine {
    runtime: Arc<Runtime>,
    /// Dropping the set stops the task that follows the files.
    reloader: Arc<JoinSet<()>>,
    dispatcher: Arc<Dispatcher>,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    stores: Arc<Stores>,
}

impl Engine {
    /// Starts to describe an engine.
    pub fn builder() -> EngineBuilder {
        EngineBuilder::default()
    }

    /// The objects of one kind that must be reconciled, for `Controller::reconcile_on`.
    ///
    /// It is an error if no rule leads to that kind, since the stream would stay silent.
    pub fn requests<T>(&self, kind: Kind<T>) -> Result<BoxStream<'static, ObjectRef<T>>, Error>
    where
        T: Resource + 'static,
        T::DynamicType: Clone + Send + Sync,
    {
        self.requests_from(kind, &[])
    }

    /// As [`requests`](Self::requests), but only those of the rules and waits with these names, or of all if there is none.
    ///
    /// It is an error if one of them does not exist, or does not lead to that kind.
    pub fn requests_from<T>(&self, kind: Kind<T>, rules: &[&str]) -> Result<BoxStream<'static, ObjectRef<T>>, Error>
    where
        T: Resource + 'static,
        T::DynamicType: Clone + Send + Sync,
    {
        let wanted = kind.named().kind;
        let running = self.rules();
        if !running.iter().any(|rule| rule.wakes(&wanted)) {
            let targets = woken_kinds(&running);
            return Err(Error::new(format!("no rule wakes {wanted}")).help(format!("the rules wake {targets}")));
        }
        let interest = Interest { kinds: vec![wanted], rules: rules.iter().copied().map(Into::into).collect() };
        interest.check_names(&running)?;
        let name = move |request: Request| kind.object_ref(&request.target.namespace, &request.target.name);
        Ok(self.subscribe(interest).map(name).boxed())
    }

    /// The requests for every kind, each with its rule and its cause.
    #[must_use]
    pub fn all_requests(&self) -> BoxStream<'static, Request> {
        self.subscribe(Interest::default())
    }

    /// An event handler that tells the engine how far a store of your own has got. Put it after the reflector.
    ///
    /// The engine can see a change before your store does, and a reconciler woken then goes back to sleep. With a handler,
    /// a request that leaves while the store is behind comes again when the store catches up, however late that is.
    /// Give one to each store that your reconcilers read. Without one, a request comes once more, after
    /// [`repeat_after`](EngineBuilder::repeat_after).
    ///
    /// ```
    /// use futures::TryStreamExt;
    /// use k8s_openapi::api::core::v1::Secret;
    /// use kube::runtime::{WatchStreamExt, reflector, watcher};
    ///
    /// # fn example(engine: kubewake::Engine, secrets: kube::Api<Secret>) {
    /// let (store, writer) = reflector::store();
    /// let events = watcher(secrets, watcher::Config::default())
    ///     .default_backoff()
    ///     .reflect(writer)
    ///     .inspect_ok(engine.store_handler(kubewake::kind::<Secret>()));
    /// # }
    /// ```
    #[expect(clippy::needless_pass_by_value, reason = "every method takes a kind so")]
    pub fn store_handler<K: Resource>(&self, kind: Kind<K>) -> impl FnMut(&watcher::Event<K>) + Send + use<K> {
        self.stores.handler(kind.named().kind)
    }

    /// Whether the requests of start-up are in the streams, and at least one rule can run.
    ///
    /// A rule can run once its kinds are listed, and as long as none of its watches has been failing for 10 seconds.
    #[must_use]
    pub fn is_ready(&self) -> bool {
        self.runtime.status().is_ready()
    }

    /// Waits until [`is_ready`](Self::is_ready). What holds it up, such as a watch that fails, is logged and retried.
    pub async fn ready(&self) {
        self.runtime.until(Status::is_ready).await;
    }

    /// Lets the engine run until the last of its streams is dropped.
    pub fn detach(self) {
        for inbox in &self.inboxes() {
            inbox.keep_alive(Arc::new((self.runtime.clone(), self.reloader.clone())));
        }
    }

    fn rules(&self) -> Rules {
        self.runtime.status().rules
    }

    fn inboxes(&self) -> Vec<Arc<Inbox>> {
        lock(&self.inboxes).iter().filter_map(Weak::upgrade).collect()
    }

    fn subscribe(&self, interest: Interest) -> BoxStream<'static, Request> {
        let inbox = Arc::new(Inbox::default());
        let mut inboxes = lock(&self.inboxes);
        inboxes.retain(|known| known.strong_count() > 0);
        inboxes.push(Arc::downgrade(&inbox));
        let subscription = Subscription::new(interest, &inbox);
        if self.dispatcher.subscribe(&subscription, Earlier::AsTheyWere) {
            drop(self.runtime.catch_up(subscription.clone(), true));
        }
        // Only a detached engine lives for its streams' sake.
        let runtime = Arc::downgrade(&self.runtime);
        self.stores.repeat(inbox.into_stream(), move || {
            if let Some(runtime) = runtime.upgrade() {
                tracing::warn!("a store was behind too many requests to remember, so every target is requested");
                drop(runtime.catch_up(subscription.clone(), true));
            }
        })
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.dispatcher.set_backlog(None);
        if self.inboxes().iter().filter(|inbox| inbox.close()).count() > 0 {
            tracing::warn!(
                "the engine was dropped, so its streams end; `Engine::detach` would keep it running for them"
            );
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rules: Vec<_> = self.rules().iter().map(|rule| rule.name.clone()).collect();
        f.debug_struct("Engine").field("rules", &rules).field("ready", &self.is_ready()).finish()
    }
}
