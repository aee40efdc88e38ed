//! What passes between indexes and the streams that read them: dependencies one way, invalidations the other.

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
};

use futures::future::select_all;
use tokio::{
    sync::broadcast::{self, error::TryRecvError},
    time::Instant,
};

use crate::model::value::digest;

/// How far a stream may fall behind an index before it maps all of its open firings again.
const INVALIDATION_CAPACITY: usize = 1024;

/// The digest of a name or a key that was looked up in one index.
pub(super) type Dependency = u64;

/// Tells one index, or one step of a mapper, from every other.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(u64);

impl Id {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Which answers may have changed.
#[derive(Clone)]
pub(super) enum Invalidation {
    About(Arc<[Dependency]>),
    Everything,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Health {
    pub listed: bool,
    /// Since when the watch has had no error and no list in progress.
    pub healthy_since: Option<Instant>,
}

/// The part of an index that does not depend on its type.
pub(super) struct IndexHandle {
    pub id: Id,
    pub invalidations: broadcast::Sender<Invalidation>,
    health: Mutex<Health>,
}

impl IndexHandle {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            id: Id::new(),
            invalidations: broadcast::Sender::new(INVALIDATION_CAPACITY),
            health: Mutex::default(),
        })
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        crate::runtime::sync::lock(&self.health)
    }
}

/// Notes what a [`Mapper`](crate::Mapper) asks of indexes, so that it can be run again when an answer changes.
///
/// To call a mapper in a test, pass it `&mut Lookups::default()`.
#[derive(Default)]
pub struct Lookups {
    /// Each dependency, with the step that asked it.
    pub(super) asked: Vec<(Id, Dependency)>,
    /// Every lookup must give its whole index.
    pub(super) resyncing: bool,
    /// The step that is running.
    step: Id,
    followed: Vec<(Arc<IndexHandle>, broadcast::Receiver<Invalidation>)>,
}

impl Lookups {
    /// Runs one mapper. A step is known by the mappers around it too, since a clone may stand in two places.
    pub(super) fn within<R>(&mut self, mapper: Id, run: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.step;
        self.step = Id(digest((outer, mapper)));
        let result = run(self);
        self.step = outer;
        result
    }

    /// Call this before reading the index, so that no change falls between the answer and the invalidations.
    pub(super) fn ask(&mut self, of: &Arc<IndexHandle>, dependency: Dependency) {
        if !self.followed.iter().any(|(known, _)| known.id == of.id) {
            self.followed.push((of.clone(), of.invalidations.subscribe()));
        }
        self.asked.push((self.step, dependency));
    }

    /// The worst of the indexes that were ever asked.
    pub(super) fn health(&self) -> Health {
        let worse = |a: Health, b: Health| Health {
            listed: a.listed && b.listed,
            healthy_since: a.healthy_since.zip(b.healthy_since).map(|(a, b)| a.max(b)),
        };
        let all = self.followed.iter().map(|(handle, _)| *handle.health());
        all.reduce(worse).unwrap_or(Health { listed: true, healthy_since: None })
    }

    /// Takes the invalidations that have come so far.
    pub(super) fn take_invalidations(&mut self, mut invalidate: impl FnMut(Invalidation)) {
        for (_, receiver) in &mut self.followed {
            for _ in 0..receiver.len() {
                match receiver.try_recv() {
                    Ok(invalidation) => invalidate(invalidation),
                    Err(TryRecvError::Lagged(_)) => invalidate(Invalidation::Everything),
                    Err(TryRecvError::Empty | TryRecvError::Closed) => break,
                }
            }
        }
    }

    pub(super) async fn next_invalidation(&mut self) -> Invalidation {
        if self.followed.is_empty() {
            return std::future::pending().await;
        }
        let receiving: Vec<_> = self.followed.iter_mut().map(|(_, receiver)| Box::pin(receiver.recv())).collect();
        // We hold the sender too, so the only error is lag.
        select_all(receiving).await.0.unwrap_or(Invalidation::Everything)
    }
}

impl fmt::Debug for Lookups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookups").finish_non_exhaustive()
    }
}
