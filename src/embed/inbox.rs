//! The queue behind one of an engine's streams.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream::BoxStream};
use tokio::sync::Notify;

use crate::{
    model::request::Request,
    runtime::{
        delivery::{dispatcher::Consumer, queue::Queue},
        sync::lock,
    },
};

/// The most requests that are remembered for streams that do not exist yet.
pub(super) const BACKLOG_CAP: usize = 10_000;

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    queue: Queue,
    is_closed: bool,
    /// What must live as long as the stream does.
    keeps_alive: Option<Arc<dyn Send + Sync>>,
}

impl Consumer for Inbox {
    fn push(&self, requests: &mut dyn Iterator<Item = Request>) {
        let mut state = lock(&self.state);
        if !state.is_closed {
            state.queue.extend(requests);
        }
        if !state.queue.is_empty() {
            self.changed.notify_one();
        }
    }
}

impl Inbox {
    pub fn into_stream(self: Arc<Self>) -> BoxStream<'static, Request> {
        futures::stream::unfold(self, async |inbox| inbox.next().await.map(|request| (request, inbox))).fuse().boxed()
    }

    async fn next(&self) -> Option<Request> {
        loop {
            {
                let mut state = lock(&self.state);
                if state.is_closed || !state.queue.is_empty() {
                    return state.queue.pop();
                }
            }
            self.changed.notified().await;
        }
    }

    /// Makes the stream an owner of `source`, so that [`Self::close`] leaves it open.
    pub fn keep_alive(&self, source: Arc<dyn Send + Sync>) {
        lock(&self.state).keeps_alive = Some(source);
    }

    /// Ends the stream after what it holds, unless it owns its source. Says whether it did.
    pub fn close(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_closed = state.keeps_alive.is_none();
        self.changed.notify_one();
        state.is_closed
    }
}
