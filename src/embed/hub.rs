//! Hands each request to every stream that wants it.

use std::{
    any::Any,
    sync::{Arc, Mutex, Weak},
    task::{Poll, Waker},
};

use futures::{StreamExt, stream, stream::BoxStream};

use crate::{
    delivery::{queue::Queue, replay_buffer::ReplayBuffer},
    model::{group_kind::GroupKind, request::Request},
    sync::lock,
};

/// The most requests that are remembered for streams that do not exist yet.
pub(super) const HISTORY_CAP: usize = 10_000;

pub(super) struct Hub(Mutex<State>);

struct State {
    /// Dropped once it has gaps, or no stream can be added.
    history: Option<ReplayBuffer<HISTORY_CAP>>,
    inboxes: Vec<Weak<Mutex<Inbox>>>,
}

#[derive(Default)]
struct Inbox {
    /// `None` for all kinds.
    kind: Option<GroupKind>,
    queue: Queue,
    waker: Option<Waker>,
    closed: bool,
    /// What must live as long as the stream does.
    keeps_alive: Option<Arc<dyn Any + Send + Sync>>,
}

impl Inbox {
    fn offer<'a>(&mut self, requests: impl IntoIterator<Item = &'a Request>) {
        let wanted = |request: &&Request| self.kind.as_ref().is_none_or(|kind| *kind == request.target.kind);
        self.queue.extend(requests.into_iter().filter(wanted).cloned());
        if !self.queue.is_empty() {
            self.wake();
        }
    }

    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Hub {
    pub fn new() -> Self {
        Self(Mutex::new(State { history: Some(ReplayBuffer::default()), inboxes: Vec::new() }))
    }

    pub fn deliver(&self, requests: &[Request]) {
        let mut state = lock(&self.0);
        state.inboxes.retain(|inbox| inbox.upgrade().inspect(|inbox| lock(inbox).offer(requests)).is_some());
        state.history.iter_mut().for_each(|history| history.record(requests));
        state.history.take_if(|history| history.has_gaps);
    }

    /// A new stream, and whether it starts with all the requests so far.
    pub fn subscribe(&self, kind: Option<GroupKind>) -> (BoxStream<'static, Request>, bool) {
        let mut state = lock(&self.0);
        let mut inbox = Inbox { kind, ..Inbox::default() };
        inbox.offer(state.history.iter().flat_map(ReplayBuffer::requests));
        let inbox = Arc::new(Mutex::new(inbox));
        state.inboxes.push(Arc::downgrade(&inbox));
        let stream = stream::poll_fn(move |context| {
            let mut inbox = lock(&inbox);
            match inbox.queue.pop() {
                None if !inbox.closed => {
                    inbox.waker = Some(context.waker().clone());
                    Poll::Pending
                }
                next => Poll::Ready(next),
            }
        });
        (stream.boxed(), state.history.is_some())
    }

    /// Makes the streams the owners of `source`, so that [`Self::close`] leaves them open.
    pub fn hand_over(&self, source: &Arc<impl Any + Send + Sync>) {
        for inbox in lock(&self.0).inboxes.iter().filter_map(Weak::upgrade) {
            lock(&inbox).keeps_alive = Some(source.clone());
        }
    }

    /// No stream will be added. Those that own nothing end once they are empty, and it says how many they are.
    pub fn close(&self) -> usize {
        let mut state = lock(&self.0);
        state.history = None;
        let mut closed = 0;
        state.inboxes.retain(|inbox| {
            let Some(inbox) = inbox.upgrade() else { return false };
            let mut inbox = lock(&inbox);
            inbox.closed = inbox.keeps_alive.is_none();
            closed += usize::from(inbox.closed);
            inbox.wake();
            !inbox.closed
        });
        closed
    }
}
