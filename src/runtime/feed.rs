//! The task that passes one stream on to the engine.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::Shared;
use crate::{
    cluster::{
        discovery::Resource,
        query::Query,
        watcher::{Listener, State},
    },
    engine::{Sequence, StreamId},
    model::change::WatchEventType,
    value::decode::Object,
};

/// A first list that begins later than this is no longer start-up, so `catchUp: false` does not cover it.
const START_UP: Duration = Duration::from_secs(30);

impl Shared {
    /// Runs one stream, and starts it over from a list when that is asked for.
    pub(super) async fn feed(
        self: Arc<Self>,
        feed: StreamId,
        query: Query,
        mut known: Option<Resource>,
        mut relists: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    ) {
        let (started, mut on_listed) = (Instant::now(), None);
        loop {
            let listener = Feeder { shared: self.clone(), feed, started, on_listed };
            on_listed = tokio::select! {
                biased;
                () = self.reflector(query.clone()).run(known.take(), listener) => return,
                Some(done) = relists.recv() => Some(done),
            };
        }
    }
}

struct Feeder {
    shared: Arc<Shared>,
    feed: StreamId,
    started: Instant,
    on_listed: Option<oneshot::Sender<()>>,
}

impl Listener for Feeder {
    fn served_as(&mut self, resource: &Resource) {
        self.shared.drive(|core, _| core.learn_kind(&resource.kind, resource.facts()));
    }

    fn begin_list(&mut self) {
        self.state(State::Listing);
        self.shared.drive(|core, _| {
            if self.started.elapsed() > START_UP {
                core.end_start_up(self.feed);
            }
            core.begin_list(self.feed);
        });
    }

    fn observe(&mut self, seen: WatchEventType, object: Object) {
        self.shared.drive(|core, out| core.observe(self.feed, seen, object, out));
    }

    fn finish_list(&mut self, opened: Sequence) {
        self.shared.drive(|core, out| core.finish_list(self.feed, opened, out));
        self.shared.work.notify_one();
        // Whoever asked may have stopped waiting.
        self.on_listed.take().and_then(|done| done.send(()).ok());
    }

    fn current(&mut self, as_of: Sequence) {
        self.shared.drive(|core, _| core.mark_current(self.feed, as_of));
    }

    fn state(&mut self, state: State) {
        self.shared.lock().states[self.feed.watch][self.feed.part] = state;
    }
}
