//! What a controller, its readers and the task of its watches share.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use kube::Client;
use tokio::{
    sync::{Notify, OnceCell},
    time::{Instant, timeout_at},
};

use crate::{
    engine::{
        track::{
            Tracker, TrackerOptions,
            primaries::{Outcome, Reconcile},
            route::Route,
            scope::{ApiKind, Scope},
        },
        watches::spec::WatchSpec,
    },
    model::{group_kind::GroupKind, sequence::Sequence},
    runtime::sync::lock,
};

/// How long a read waits for a cache that is behind, before it asks the server.
const MAX_WAIT_FOR_CACHE: Duration = Duration::from_secs(1);

/// `None` is for a kind that cannot be watched.
type Watchable = Option<Arc<ApiKind>>;

pub(super) struct Shared {
    pub client: Client,
    tracker: Mutex<Tracker>,
    started: Instant,
    /// A watch is to be started or stopped.
    pub commands: Notify,
    /// The controller's queue has something new.
    pub notices: Notify,
    /// A read that waits may go on.
    news: Notify,
    has_stopped: AtomicBool,
    interned: Mutex<HashSet<Arc<ApiKind>>>,
    /// What discovery has found of each collection's path.
    pub kinds: Mutex<HashMap<String, Arc<OnceCell<Watchable>>>>,
}

impl Shared {
    pub fn new(client: Client, primary: &WatchSpec, options: TrackerOptions) -> Arc<Self> {
        Arc::new(Self {
            client,
            tracker: Mutex::new(Tracker::new(primary, options, Timestamp::UNIX_EPOCH)),
            started: Instant::now(),
            commands: Notify::new(),
            notices: Notify::new(),
            news: Notify::new(),
            has_stopped: AtomicBool::new(false),
            interned: Mutex::default(),
            kinds: Mutex::default(),
        })
    }

    /// Uses the tracker, and then tells whoever waits for what has come of that.
    pub fn with<T>(&self, work: impl FnOnce(&mut Tracker) -> T) -> T {
        let mut tracker = lock(&self.tracker);
        // Not the time of day, which can be set back.
        tracker.set_time(Timestamp::UNIX_EPOCH.checked_add(self.started.elapsed()).unwrap_or(Timestamp::MAX));
        let next_notice = tracker.next_notice();
        let result = work(&mut tracker);
        if tracker.has_commands() {
            self.commands.notify_one();
        }
        if tracker.next_notice().is_some_and(|next| next_notice.is_none_or(|before| next < before)) {
            self.notices.notify_one();
        }
        if tracker.take_news() {
            self.news.notify_waiters();
        }
        result
    }

    /// The one copy of `kind` that all its reads share.
    pub fn intern(&self, kind: Arc<ApiKind>) -> Arc<ApiKind> {
        let mut interned = lock(&self.interned);
        interned.insert(kind.clone());
        interned.get(&kind).cloned().unwrap_or(kind)
    }

    /// The kind of this name in a URL, if anything has read it.
    pub fn kind_of_plural(&self, group: &str, plural: &str) -> Option<GroupKind> {
        let interned = lock(&self.interned);
        let mut kinds = interned.iter().filter(|known| known.plural == plural).map(|known| &known.named.kind);
        kinds.find(|kind| kind.group() == group && kind.kind() != plural).cloned()
    }

    /// When a time of the tracker's comes.
    pub fn instant_of(&self, time: Timestamp) -> Instant {
        self.started + Duration::try_from(time.as_duration()).unwrap_or_default()
    }

    /// Asks `route` until it is worth waiting no longer, and then calls `read` under the same lock.
    pub async fn routed<T>(
        &self,
        route: impl Fn(&mut Tracker, Sequence) -> Route,
        mut read: impl FnMut(&mut Tracker, Route) -> T,
    ) -> T {
        let began = Sequence::now();
        let mut deadline = None;
        loop {
            let news = self.news.notified();
            let attempt = self.with(|tracker| match route(tracker, began) {
                // A reader has outlived its controller, and no cache is filled any more.
                _ if self.has_stopped.load(Ordering::Relaxed) => Ok(read(tracker, Route::Poll)),
                Route::Wait => Err(None),
                Route::Behind(watch) => match *deadline.get_or_insert(Instant::now() + MAX_WAIT_FOR_CACHE) {
                    deadline if Instant::now() < deadline => Err(Some(deadline)),
                    _ => Ok(read(tracker, Route::InDoubt(watch))),
                },
                route => Ok(read(tracker, route)),
            });
            match attempt {
                Ok(result) => return result,
                Err(Some(deadline)) => drop(timeout_at(deadline, news).await),
                Err(None) => news.await,
            }
        }
    }

    pub fn stop(&self) {
        self.has_stopped.store(true, Ordering::Relaxed);
        self.news.notify_waiters();
    }
}

/// A reconcile under way. If it is dropped unfinished, it has been cancelled.
pub(super) struct Running {
    shared: Arc<Shared>,
    pub id: Reconcile,
    outcome: Outcome,
}

impl Running {
    /// `None` if there is no such object.
    pub fn begin(shared: &Arc<Shared>, namespace: &str, name: &str) -> Option<Self> {
        let id = shared.with(|tracker| tracker.begin(namespace, name))?;
        Some(Self { shared: shared.clone(), id, outcome: Outcome::Failed })
    }

    pub fn finish<T, E>(mut self, result: &Result<T, E>) {
        if result.is_ok() {
            self.outcome = Outcome::Succeeded;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.with(|tracker| tracker.finish(self.id, self.outcome));
    }
}

/// One reconcile of one object.
pub(super) struct Reading {
    pub shared: Arc<Shared>,
    pub reconcile: Reconcile,
    pub primary: Scope,
}
