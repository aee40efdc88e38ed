//! Connects the stores' handlers, the streams and the clock to the [`Repeats`] of each stream.

use std::{
    mem::take,
    sync::{Arc, Mutex, Weak},
};

use futures::{StreamExt, future::OptionFuture, stream::BoxStream};
use kube::{Resource, runtime::watcher};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use super::repeats::{
    Repeats, Settings, StoreId,
    store::{Delay, StoreEvent},
};
use crate::{
    model::{group_kind::GroupKind, kind::ObjectKey, request::Request},
    runtime::sync::lock,
};

/// The consumers' stores, each for as long as its event handler lives.
pub(super) struct Stores(Mutex<State>);

struct State {
    /// It gets no request, and tells a new stream how far each store has got.
    blank: Repeats,
    streams: Vec<Weak<Shared>>,
    handlers: u64,
}

/// What the handlers share with one stream.
struct Shared {
    repeats: Mutex<Repeats>,
    changed: Notify,
}

impl Stores {
    pub fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State { blank: Repeats::new(settings), streams: Vec::new(), handlers: 0 })))
    }

    fn tell_all(&self, tell: impl Fn(&mut Repeats)) {
        let mut state = lock(&self.0);
        tell(&mut state.blank);
        for stream in state.streams.iter().filter_map(Weak::upgrade) {
            let mut repeats = lock(&stream.repeats);
            let deadline = repeats.next_deadline();
            tell(&mut repeats);
            for delay in repeats.due.delays.drain(..) {
                log(&delay);
            }
            if repeats.next_deadline() != deadline || !repeats.due.requests.is_empty() || repeats.due.everything {
                stream.changed.notify_one();
            }
        }
    }

    pub fn handler<K: Resource>(self: &Arc<Self>, kind: GroupKind) -> impl FnMut(&watcher::Event<K>) + Send + use<K> {
        let id = {
            let mut state = lock(&self.0);
            state.handlers += 1;
            StoreId(state.handlers)
        };
        self.tell_all(|repeats| repeats.add_store(id, kind.clone()));
        let mut handler = Handler { stores: self.clone(), id, kind, listed: 0 };
        move |event| handler.take(event)
    }

    /// Gives each of `requests` at once, and again when a store may have been behind it.
    ///
    /// `request_everything` is called if there were too many to remember.
    pub fn repeat(
        &self,
        requests: BoxStream<'static, Request>,
        request_everything: impl Fn() + Send + 'static,
    ) -> BoxStream<'static, Request> {
        let mut state = lock(&self.0);
        let repeats = Mutex::new(state.blank.for_another_consumer());
        let shared = Arc::new(Shared { repeats, changed: Notify::new() });
        state.streams.retain(|stream| stream.strong_count() > 0);
        state.streams.push(Arc::downgrade(&shared));
        let repeater = Repeater { shared, requests, request_everything: Box::new(request_everything) };
        futures::stream::unfold(repeater, async |mut repeater| Some((repeater.next().await?, repeater))).fuse().boxed()
    }
}

struct Handler {
    stores: Arc<Stores>,
    id: StoreId,
    kind: GroupKind,
    /// The highest version in the list under way, none of which the store shows until it is complete.
    listed: u64,
}

impl Handler {
    fn take<K: Resource>(&mut self, event: &watcher::Event<K>) {
        let version_of = |object: &K| object.meta().resource_version.as_ref().and_then(|text| text.parse().ok());
        let event = match event {
            watcher::Event::Apply(object) => StoreEvent::Applied(version_of(object).unwrap_or(0)),
            watcher::Event::Delete(object) => {
                let namespace = object.meta().namespace.as_deref().unwrap_or_default();
                let key = ObjectKey::new(&self.kind, namespace, object.meta().name.as_deref().unwrap_or_default());
                StoreEvent::Deleted(version_of(object).unwrap_or(0), key)
            }
            watcher::Event::Init => {
                self.listed = 0;
                return;
            }
            watcher::Event::InitApply(object) => {
                self.listed = self.listed.max(version_of(object).unwrap_or(0));
                return;
            }
            watcher::Event::InitDone => StoreEvent::Listed(self.listed),
        };
        let now = Instant::now().into_std();
        self.stores.tell_all(|repeats| repeats.observe(self.id, &event, now));
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.stores.tell_all(|repeats| repeats.remove_store(self.id));
    }
}

struct Repeater {
    shared: Arc<Shared>,
    requests: BoxStream<'static, Request>,
    request_everything: Box<dyn Fn() + Send>,
}

impl Repeater {
    async fn next(&mut self) -> Option<Request> {
        loop {
            let (has_due, deadline) = {
                let mut repeats = lock(&self.shared.repeats);
                repeats.advance(Instant::now().into_std());
                for delay in repeats.due.delays.drain(..) {
                    log(&delay);
                }
                if take(&mut repeats.due.everything) {
                    (self.request_everything)();
                }
                (!repeats.due.requests.is_empty(), repeats.next_deadline())
            };
            let timer = OptionFuture::from(deadline.map(|at| sleep_until(at.into())));
            // `select!` picks at random among those that are ready, so neither sort of request starves the other.
            tokio::select! {
                request = self.requests.next() => {
                    let mut repeats = lock(&self.shared.repeats);
                    let Some(request) = request else { return repeats.due.requests.pop() };
                    repeats.sent(&request, Instant::now().into_std());
                    return Some(request);
                }
                () = async {}, if has_due => return lock(&self.shared.repeats).due.requests.pop(),
                Some(()) = timer => {}
                () = self.shared.changed.notified() => {}
            }
        }
    }
}

fn log(Delay { kind, reached, is_certain }: &Delay) {
    if *is_certain {
        tracing::warn!(%kind, reached, "a store is far behind the engine; requests are repeated as it catches up");
    } else {
        tracing::info!(%kind, reached, "a store is behind the engine, unless its kind has had no event since a list");
    }
}
