//! The calls of one real [`Watcher`], answered by the tiny server one reply at a time.

use std::sync::Arc;

use super::{
    Outside, Without,
    server::{Id, Kind, NAMES, NAMESPACES, Query, Resource, Server},
};
use crate::{
    engine::watches::{
        event::{StreamId, WatchEvent},
        spec::WatchSpec,
    },
    model::{
        change::WatchEventType,
        value::{
            cursor::Cursor,
            decode::{TypeMeta, decode_object},
        },
    },
    runtime::cluster::{
        self,
        error::ApiError,
        watcher::{Call, Mode, Reply, Watcher},
    },
};

/// What the server has yet to send of the call under way.
enum Answer {
    None,
    /// The items up to this position.
    List {
        end: usize,
        streams: bool,
    },
    Watch {
        brief: bool,
    },
}

pub(super) struct Connection {
    id: StreamId,
    spec: Arc<WatchSpec>,
    query: Query,
    namespace: Option<usize>,
    watcher: Watcher,
    answer: Answer,
    /// The list that is being read, and how much of it has been sent.
    items: Vec<Resource>,
    sent: usize,
    /// The version of that list, or up to which the watch has covered the log.
    version: usize,
    /// The server's version when the watch was opened.
    opened_at: usize,
    calls: usize,
    credential: usize,
    /// The next call finds nobody there.
    pub is_refused: bool,
    was_forbidden: bool,
    without: Option<Without>,
    pub events: Vec<WatchEvent>,
}

pub(super) fn refusal(code: u16) -> ApiError {
    ApiError::Refused { code, message: String::new(), retry_after: None }
}

fn has_the_name(spec: &WatchSpec, id: Id) -> bool {
    spec.name.as_ref().is_none_or(|name| name == NAMES[id.name])
}

impl Connection {
    pub fn new(id: StreamId, spec: &Arc<WatchSpec>, credential: usize, without: Option<Without>) -> Self {
        let query = Query { kind: Kind::named(spec.kind.kind.kind()), selected_only: !spec.labels.selects_all() };
        Self {
            id,
            spec: spec.clone(),
            query,
            namespace: spec.namespaces.get(id.part).and_then(|own| NAMESPACES.iter().position(|name| own == name)),
            watcher: Watcher::new(&cluster::query::queries(spec)[id.part], None, Mode::ListAndWatch),
            answer: Answer::None,
            items: Vec::new(),
            sent: 0,
            version: 0,
            opened_at: 0,
            calls: 0,
            credential,
            is_refused: false,
            was_forbidden: false,
            without,
            events: Vec::new(),
        }
    }

    pub fn is_listing(&self) -> bool {
        matches!(self.answer, Answer::List { .. })
    }

    pub fn is_open(&self) -> bool {
        !matches!(self.answer, Answer::None)
    }

    fn is_forbidden(&self, server: &Server) -> bool {
        let is_hidden = self.namespace.is_none_or(|namespace| server.hides(namespace));
        server.forbidden == Some(self.query.kind)
            && self.watcher.resource.is_some()
            && (is_hidden || self.without == Some(Without::Namespaces))
    }

    fn reply(&mut self, reply: Reply) {
        if self.watcher.handle(reply, &mut self.events).is_break() {
            self.answer = Answer::None;
        }
    }

    fn send(&mut self, event_type: WatchEventType, resource: Resource) {
        let json = resource.json();
        let object = decode_object(&mut Cursor::new(json.as_bytes()), &self.spec.projection, &TypeMeta::default());
        self.reply(Reply::Object(event_type, object.unwrap()));
    }

    /// Takes one step: makes a call, or hands over an item, a list's end or an event. Says whether there was one.
    pub fn advance(&mut self, outside: &mut Outside) -> bool {
        let Outside { server, model, .. } = outside;
        match self.answer {
            Answer::None if self.is_forbidden(server) => {
                // One refusal says it all.
                if std::mem::replace(&mut self.was_forbidden, true) {
                    return false;
                }
                self.watcher.next_call(&mut self.events);
                self.reply(Reply::Failed(refusal(403)));
            }
            Answer::None => {
                self.was_forbidden = false;
                self.call(outside);
            }
            Answer::List { end, .. } if self.sent < end => {
                let item = self.items[self.sent];
                self.sent += 1;
                model.listed(self.id.watch, item, server);
                self.send(WatchEventType::Added, item);
            }
            Answer::List { end, streams } => {
                let version = self.version.to_string().into();
                let is_whole = end == self.items.len();
                if is_whole {
                    model.list_ended(self.id.watch, self.namespace, &self.items, server);
                }
                if streams {
                    self.answer = Answer::Watch { brief: false };
                    self.reply(Reply::Bookmark { version, ends_list: true });
                } else {
                    self.reply(Reply::PageEnded { version, token: if is_whole { "" } else { "more" }.into() });
                }
            }
            Answer::Watch { brief } => {
                let unseen = server.log[server.log.partition_point(|write| write.version <= self.version)..].iter();
                let unseen = unseen.filter(|write| has_the_name(&self.spec, write.id));
                let mut unseen = unseen.filter(|write| self.namespace.is_none_or(|only| only == write.id.namespace));
                let Some(write) = unseen.find_map(|write| write.through(self.query)) else {
                    self.version = self.version.max(server.version());
                    return brief && self.time_out();
                };
                self.version = write.version;
                model.watched(self.id.watch, write, server);
                match (write.before, write.after) {
                    (None, Some(after)) => self.send(WatchEventType::Added, after),
                    (_, Some(after)) => self.send(WatchEventType::Modified, after),
                    (last, None) => {
                        self.send(WatchEventType::Deleted, Resource { version: write.version, ..last.unwrap() })
                    }
                }
            }
        }
        true
    }

    fn call(&mut self, Outside { server, .. }: &mut Outside) {
        let call = self.watcher.next_call(&mut self.events);
        self.calls += 1;
        if std::mem::take(&mut self.is_refused) {
            return self.reply(Reply::Failed(ApiError::Broken("connection refused".to_owned())));
        }
        if self.credential < server.revoked {
            // As the client does after a 401.
            self.credential = if self.without == Some(Without::Renewal) { self.credential } else { server.revoked };
            return self.reply(Reply::Failed(refusal(401)));
        }
        if server.is_busy && self.calls.is_multiple_of(3) {
            let is_restarted = self.without == Some(Without::PageRetries) && matches!(call, Call::Page { .. });
            return self.reply(Reply::Failed(refusal(if is_restarted { 500 } else { 429 })));
        }
        let begin_list = |this: &mut Self| {
            this.items = server.list(this.query.kind, this.namespace);
            this.items.retain(|item| this.query.shows(item) && has_the_name(&this.spec, item.id));
            this.sent = 0;
            this.version = server.version();
            this.opened_at = server.version();
        };
        self.answer = match call {
            Call::Discover => {
                let kind = self.spec.kind.kind.clone();
                let plural = String::new();
                let resource = cluster::discovery::Resource { kind, version: "v1".into(), plural, namespaced: true };
                return self.reply(Reply::Served(resource));
            }
            Call::StreamingList if !server.streams => return self.reply(Reply::Failed(refusal(500))),
            Call::StreamingList | Call::WholeList => {
                begin_list(self);
                Answer::List { end: self.items.len(), streams: call == Call::StreamingList }
            }
            Call::Page { token } => {
                if token.is_empty() {
                    begin_list(self);
                }
                Answer::List { end: self.items.len().min(self.sent + 1), streams: false }
            }
            Call::Probe => {
                let version = if self.without == Some(Without::Probe) { usize::MAX } else { server.version() };
                return self.reply(Reply::PageEnded { version: version.to_string().into(), token: "".into() });
            }
            // Like the real one, the server takes a version that it has not reached.
            Call::Watch { version, brief } => {
                self.version = version.parse().unwrap();
                self.opened_at = server.version();
                Answer::Watch { brief }
            }
            Call::Done => unreachable!("every kind has namespaces"),
        };
        self.reply(Reply::Accepted);
    }

    fn is_current(&self) -> bool {
        matches!(self.answer, Answer::Watch { .. }) && self.version >= self.opened_at
    }

    /// The server sends a bookmark, if the watch has had all that was written before it opened.
    pub fn bookmark(&mut self) {
        if self.is_current() {
            self.reply(Reply::Bookmark { version: self.version.to_string().into(), ends_list: false });
        }
    }

    /// The server ends the watch: at its timeout, or early if it still has events to send. Says whether there was one.
    pub fn time_out(&mut self) -> bool {
        let is_watch = matches!(self.answer, Answer::Watch { .. });
        if is_watch {
            self.reply(Reply::Closed { timed_out: self.is_current() });
        }
        is_watch
    }

    /// Ends the call under way, if there is one.
    pub fn fail(&mut self, error: ApiError) {
        if self.is_open() {
            self.reply(Reply::Failed(error));
        }
    }
}
