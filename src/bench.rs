//! What the benchmarks need of the engine. It is behind the `bench` feature, and no part of the API.
#![allow(missing_docs, clippy::unwrap_used, reason = "only the benchmarks call this, with input of their own")]

use std::sync::Arc;

use crate::{
    diagnostic::error::Error,
    engine::{
        Core,
        offline::OfflineEngine,
        output::Output,
        plan::{Plan, PlanOptions},
        watches::event::{StreamId, WatchEvent},
    },
    language::{expr::eval::Scope, rules::load::load_text},
    model::{
        change::{Change, WatchEventType},
        id::WatchId,
        sequence::Sequence,
        value::{
            cursor::Cursor,
            decode::{Object, TypeMeta, decode_object},
        },
    },
    runtime::delivery::queue::Queue,
    verify::recording::player::RecordingPlayer,
};

pub struct Decoded(Object);

/// The engine and the queue as `run` has them, with the caller in the server's place.
pub struct Rig {
    core: Core,
    out: Output,
    queue: Queue,
    delivered: usize,
}

impl Rig {
    pub fn new(rules: &str) -> Self {
        let plan = Plan::new(&load_text("rules", rules).unwrap(), PlanOptions::default());
        Self {
            core: Core::new(Arc::new(plan), jiff::Timestamp::UNIX_EPOCH),
            out: Output::default(),
            queue: Queue::default(),
            delivered: 0,
        }
    }

    /// The number of the watch of `kind`.
    pub fn watch(&self, kind: &str) -> usize {
        self.core.plan().watches.iter().position(|watch| watch.kind.kind.kind() == kind).unwrap()
    }

    pub fn decode(&self, watch: usize, json: &str) -> Decoded {
        let mut cursor = Cursor::new(json.as_bytes());
        let meta = TypeMeta::peek(&mut cursor).unwrap();
        Decoded(decode_object(&mut cursor, &self.core.plan().watches[watch].projection, &meta).unwrap())
    }

    /// Whether the first rule's `when` passes this update.
    pub fn passes(&self, old: &Decoded, new: &Decoded) -> bool {
        let change = Change::Updated { old: &old.0.body, new: &new.0.body };
        self.core.plan().rules[0].rule.condition().decide(Scope::of(change)).result.passes()
    }

    pub fn list(&mut self, watch: usize, items: impl Iterator<Item = String>) {
        let opened = Sequence::now();
        self.handle(watch, WatchEvent::ListStarted { restored: false });
        for item in items {
            self.observe(watch, WatchEventType::Listed, self.decode(watch, &item).0);
        }
        self.handle(watch, WatchEvent::ListEnded { opened, version: "1".into() });
    }

    pub fn added(&mut self, watch: usize, object: &Decoded) {
        self.observe(watch, WatchEventType::Added, object.0.clone());
    }

    /// The object gets a new resource version.
    pub fn modified(&mut self, watch: usize, object: &Decoded) {
        let resource_version = smol_str::format_smolstr!("{}", self.core.watches[WatchId::from(watch)].events);
        self.observe(watch, WatchEventType::Modified, Object { resource_version, ..object.0.clone() });
    }

    pub fn deleted(&mut self, watch: usize, object: &Decoded) {
        self.observe(watch, WatchEventType::Deleted, object.0.clone());
    }

    fn observe(&mut self, watch: usize, event_type: WatchEventType, object: Object) {
        self.handle(watch, WatchEvent::Object(event_type, object));
    }

    fn handle(&mut self, watch: usize, event: WatchEvent) {
        self.core.handle(StreamId { watch: watch.into(), part: 0 }, event, &mut self.out);
        self.deliver();
    }

    /// To a consumer that keeps up.
    fn deliver(&mut self) {
        self.queue.extend(self.out.requests.drain(..));
        self.delivered += std::iter::from_fn(|| self.queue.pop()).count();
    }

    /// As when a new watch delivers a bookmark.
    pub fn bookmark(&mut self, watch: usize) {
        self.handle(watch, WatchEvent::Current(Sequence::now()));
    }

    /// Maps what is waiting, and says how many requests have gone through the queue since the last call.
    pub fn drain(&mut self) -> usize {
        while self.core.has_deferred_work() {
            self.core.work(100, &mut self.out);
            self.deliver();
        }
        self.deliver();
        std::mem::take(&mut self.delivered)
    }

    /// How many resyncs of the target kinds the engine has asked for.
    pub fn resyncs(&self) -> usize {
        self.out.resyncs.len()
    }
}

/// What `kubewake replay -o json` does, into memory. Gives the number of events.
pub fn replay(rules: &str, recording: &[u8]) -> u64 {
    let engine = OfflineEngine::new(&load_text("rules", rules).unwrap(), PlanOptions::default());
    let mut player = RecordingPlayer::new(engine, |engine: &mut OfflineEngine, _| {
        for request in engine.out.requests.drain(..) {
            std::hint::black_box(serde_json::to_vec(&request).unwrap());
        }
        Ok::<(), Error>(())
    });
    player.play("recording", recording).unwrap();
    player.events
}
