//! One life of kubewake: the real engine and queue, fed by streams that move only when they are told to.

use std::sync::Arc;

use super::{
    model::{Model, Reason},
    server::{Id, Kind, NAMES, NAMESPACES, Query, Resource, Server},
};
use crate::{
    delivery::queue::Queue,
    engine::{Core, Sequence, StreamId, output::Output},
    model::{
        change::{Event, WatchEventType},
        group_kind::GroupKind,
        kind::ObjectKey,
        request::Request,
    },
    plan::Plan,
    value::{
        cursor::Cursor,
        decode::{TypeMeta, decode_object},
    },
};

/// A guarantee that is switched off, by withholding from the engine what it needs for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Without {
    /// A kind passes for empty until it has been listed.
    Start,
    /// A list does not say what it lacks.
    Relist,
    /// A list's items pass for watched events, as they do in an informer.
    Gaps,
    /// Every kind passes for current.
    LateMatches,
    /// Nobody lists the targets of firings that collapsed.
    Resyncs,
}

enum Phase {
    Down,
    Listing { items: Vec<Resource>, next: usize },
    Watching,
}

struct Stream {
    feed: StreamId,
    query: Query,
    namespace: Option<usize>,
    phase: Phase,
    listed: bool,
    /// How much of the server's log it has covered.
    position: usize,
    /// When its list or watch was opened: for the engine, and as the length of the server's log.
    opened: (Sequence, usize),
}

/// What is outside the process, and outlives it.
#[derive(Default)]
pub(super) struct Outside {
    pub server: Server,
    pub model: Model,
}

pub(super) struct Process {
    core: Core,
    out: Output,
    queue: Queue,
    streams: Vec<Stream>,
    without: Option<Without>,
}

fn id_of(key: &ObjectKey) -> Id {
    let position = |all: &[&str], text: &str| all.iter().position(|known| *known == text).unwrap();
    let (namespace, name) = (position(&NAMESPACES, &key.namespace), position(&NAMES, &key.name));
    Id { kind: Kind::named(key.kind()), namespace, name }
}

impl Process {
    pub fn start(plan: &Arc<Plan>, pending_cap: usize, without: Option<Without>) -> Self {
        let (mut core, mut out, mut streams) = (Core::new(plan.clone()), Output::default(), Vec::new());
        core.pending_cap = pending_cap;
        for (number, watch) in plan.watches.iter().enumerate() {
            let query = Query { kind: Kind::named(watch.kind.kind.kind()), selected_only: !watch.labels.selects_all() };
            for part in 0..watch.parts() {
                let (feed, namespace) = (StreamId { watch: number, part }, (watch.parts() > 1).then_some(part));
                let (phase, opened) = (Phase::Down, (Sequence::NEVER, 0));
                streams.push(Stream { feed, query, namespace, phase, listed: false, position: 0, opened });
                if without == Some(Without::Start) {
                    core.finish_list(feed, Sequence::ALWAYS, &mut out);
                }
            }
        }
        Self { core, out, queue: Queue::default(), streams, without }
    }

    pub fn streams(&self) -> usize {
        self.streams.len()
    }

    /// Takes one step of a stream: opens a list, or hands over an item, a list's end or an event. Says if there was one.
    pub fn advance(&mut self, number: usize, outside: &mut Outside) -> bool {
        let Outside { server, model } = outside;
        let stream = &mut self.streams[number];
        let Stream { feed, query, namespace, .. } = *stream;
        match &mut stream.phase {
            Phase::Down => {
                let mut items = server.list(query.kind, namespace);
                items.retain(|item| query.shows(item));
                (stream.phase, stream.position) = (Phase::Listing { items, next: 0 }, server.log.len());
                stream.opened = (Sequence::now(), server.log.len());
                if self.without != Some(Without::Relist) {
                    self.core.begin_list(feed);
                }
            }
            Phase::Listing { items, next } if *next < items.len() => {
                let item = items[*next];
                *next += 1;
                model.listed(query, item, !stream.listed, server);
                let seen = match self.without {
                    Some(Without::Gaps) if stream.listed => WatchEventType::Modified,
                    Some(Without::Gaps) => WatchEventType::Added,
                    _ => WatchEventType::Listed,
                };
                self.observe(feed, seen, item);
            }
            Phase::Listing { items, .. } => {
                model.list_ended(query, namespace, items, server);
                (stream.phase, stream.listed) = (Phase::Watching, true);
                let opened =
                    if self.without == Some(Without::LateMatches) { Sequence::ALWAYS } else { stream.opened.0 };
                self.core.finish_list(feed, opened, &mut self.out);
                self.reconnect(number, server);
            }
            Phase::Watching => {
                let unseen = server.log[stream.position..].iter();
                let mut unseen = unseen.filter(|write| namespace.is_none_or(|only| only == write.id.namespace));
                let next = unseen.find_map(|write| write.through(query));
                stream.position = next.map_or(server.log.len(), |write| write.version);
                let Some(write) = next else { return false };
                model.watched(query, write, server);
                match (write.before, write.after) {
                    (None, Some(after)) => self.observe(feed, WatchEventType::Added, after),
                    (_, Some(after)) => self.observe(feed, WatchEventType::Modified, after),
                    (last, None) => self.observe(
                        feed,
                        WatchEventType::Deleted,
                        Resource { version: write.version, ..last.unwrap() },
                    ),
                }
            }
        }
        self.enqueue(model);
        true
    }

    fn observe(&mut self, feed: StreamId, seen: WatchEventType, resource: Resource) {
        let (json, projection) = (resource.json(), &self.core.plan().watches[feed.watch].projection);
        let object = decode_object(&mut Cursor::new(json.as_bytes()), projection, &TypeMeta::default()).unwrap();
        self.core.observe(feed, seen, object, &mut self.out);
    }

    fn enqueue(&mut self, model: &mut Model) {
        for request in self.out.requests.drain(..) {
            let cause = request.cause();
            let (version, deleted) = (cause.resource_version().parse().unwrap(), cause.event() == Event::Delete);
            let reason = Reason { source: id_of(cause.object()), version, deleted };
            model.requested(request.rule(), reason, id_of(request.target()));
            self.queue.push(request);
        }
    }

    /// The watch is opened again where it left off.
    pub fn reconnect(&mut self, number: usize, server: &Server) {
        if let Phase::Watching = self.streams[number].phase {
            self.streams[number].opened = (Sequence::now(), server.log.len());
        }
    }

    /// The server sends a bookmark, if the watch has had all that was written before it opened.
    pub fn bookmark(&mut self, number: usize) {
        let Stream { phase: Phase::Watching, feed, position, opened, .. } = self.streams[number] else { return };
        if position >= opened.1 && self.without != Some(Without::LateMatches) {
            self.core.mark_current(feed, opened.0);
        }
    }

    /// The watch's history has expired, or its list broke midway. Says whether it was a list.
    pub fn expire(&mut self, number: usize) -> bool {
        matches!(std::mem::replace(&mut self.streams[number].phase, Phase::Down), Phase::Listing { .. })
    }

    /// Maps up to `limit` waiting firings.
    pub fn work(&mut self, limit: usize, model: &mut Model) {
        self.core.work(limit, &mut self.out);
        self.enqueue(model);
    }

    /// Answers each collapse with a fresh list of its rule's target kinds, and says how many there were.
    pub fn resync(&mut self, server: &Server) -> usize {
        let resyncs = std::mem::take(&mut self.out.resyncs);
        for number in resyncs.iter().filter(|_| self.without != Some(Without::Resyncs)) {
            let rule = &self.core.plan().rules[*number].rule;
            for target in rule.targets.iter().flat_map(|named| server.list(Kind::named(named.kind.kind()), None)) {
                let Id { kind, namespace, name } = target.id;
                let key = ObjectKey::new(&GroupKind::new("x.io", kind.name()), NAMESPACES[namespace], NAMES[name]);
                self.queue.push(Request::generic(&rule.name, key, target.version.to_string().into()));
            }
        }
        resyncs.len()
    }

    /// The consumer takes up to `limit` requests.
    pub fn consume(&mut self, limit: usize, model: &mut Model) {
        for request in std::iter::from_fn(|| self.queue.pop()).take(limit) {
            model.consumed(request.rule(), id_of(request.target()));
        }
    }

    pub fn pending(&self) -> usize {
        (0..self.core.plan().rules.len()).map(|rule| self.core.rule_stats(rule).pending).sum()
    }
}
