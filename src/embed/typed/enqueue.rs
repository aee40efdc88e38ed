//! From changes to requests.

use std::{
    collections::{HashSet, VecDeque},
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream, stream::BoxStream};
use kube::{
    Resource,
    runtime::{reflector::ObjectRef, watcher},
};
use tokio::{
    task::coop::consume_budget,
    time::{Instant, sleep_until},
};

use super::{
    log_watch_error,
    lookups::Lookups,
    mapper::Mapper,
    pending::{Firing, PendingFirings},
};
use crate::model::{change::Change, value::digest};

/// How often old firings are closed and resyncs repeated.
const TICK: Duration = Duration::from_secs(10);

pub(super) struct Enqueue<K, T: Resource, M> {
    changes: BoxStream<'static, watcher::Result<Change<Arc<K>>>>,
    ended: bool,
    mapper: M,
    lookups: Lookups,
    open: PendingFirings<K>,
    fired: u64,
    next_tick: Instant,
    /// The targets of one change at most: nothing more is mapped until they are taken.
    ready: VecDeque<ObjectRef<T>>,
}

impl<K, T, M> Enqueue<K, T, M>
where
    K: Resource + Send + Sync + 'static,
    T: Resource<DynamicType: Hash + Send> + 'static,
    M: Mapper<K, Target = ObjectRef<T>>,
{
    pub fn new(changes: BoxStream<'static, watcher::Result<Change<Arc<K>>>>, mapper: M, cap: usize) -> Self {
        Self {
            changes,
            ended: false,
            mapper,
            lookups: Lookups::default(),
            open: PendingFirings::new(cap),
            fired: 0,
            next_tick: Instant::now() + TICK,
            ready: VecDeque::new(),
        }
    }

    pub fn into_stream(self) -> BoxStream<'static, ObjectRef<T>> {
        stream::unfold(self, |mut this| async move { Some((this.next().await?, this)) }).fuse().boxed()
    }

    async fn next(&mut self) -> Option<ObjectRef<T>> {
        while self.ready.is_empty() {
            consume_budget().await;
            // The health comes first: all invalidations that it speaks for have then been sent.
            let health = self.lookups.health();
            self.lookups.take_invalidations(|invalidation| self.open.invalidate(invalidation));
            if Instant::now() >= self.next_tick {
                self.next_tick = Instant::now() + TICK;
                if let Some(since) = health.healthy_since {
                    self.open.close(since);
                }
                self.open.repeat_resyncs();
            }
            let has_stale = self.open.has_stale();
            let has_open = self.open.len() > 0;
            let next_tick = self.next_tick;
            if self.ended && !has_stale && (health.listed || !has_open) {
                return None;
            }
            tokio::select! {
                change = self.changes.next(), if !self.ended => match change {
                    Some(Ok(change)) => self.fire(&change),
                    Some(Err(error)) => log_watch_error::<K>(&error),
                    None => {
                        self.ended = true;
                        self.open.repeat_resyncs();
                    }
                },
                () = async {}, if has_stale => {
                    if let Some(firing) = self.open.take_stale() {
                        self.map(firing, &mut HashSet::new());
                    }
                }
                invalidation = self.lookups.next_invalidation(), if has_open => self.open.invalidate(invalidation),
                () = async { sleep_until(next_tick).await }, if has_open => {}
            }
        }
        self.ready.pop_front()
    }

    /// Maps from the old state and from the new, so that a target that has just lost its link is woken too.
    fn fire(&mut self, change: &Change<Arc<K>>) {
        let mut given = HashSet::new();
        for state in change.old().into_iter().chain([change.object()]) {
            self.fired += 1;
            let firing = Firing {
                number: self.fired,
                at: Instant::now(),
                state: state.clone(),
                asked: Vec::default(),
                sent: HashSet::default(),
                resyncing: false,
            };
            self.map(firing, &mut given);
        }
    }

    /// Requests the targets that neither this firing nor another of the same change has `given` yet.
    fn map(&mut self, mut firing: Firing<K>, given: &mut HashSet<u64>) {
        self.lookups.resyncing = firing.resyncing;
        for target in self.mapper.map(&firing.state, &mut self.lookups) {
            let key = digest(&target);
            if firing.sent.insert(key) && given.insert(key) {
                self.ready.push_back(target);
            }
        }
        firing.asked = std::mem::take(&mut self.lookups.asked);
        firing.asked.sort_unstable();
        firing.asked.dedup();
        self.open.keep(firing);
    }
}
