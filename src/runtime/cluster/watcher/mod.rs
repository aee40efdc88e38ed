//! List-and-watch as a state machine without I/O: it names the next call to make, and is told what came of it.
//!
//! kube's watcher hides what the guarantees need: bookmarks, silence and the raw bytes.

use std::{ops::ControlFlow, time::Duration};

use smol_str::SmolStr;

use super::{discovery::Resource, error::ApiError, query::Query, retry::Retrier};
use crate::{
    engine::watches::event::{State, WatchEvent},
    model::{change::WatchEventType, sequence::Sequence, value::decode::Object},
};

/// A watch that merely ends early is followed by a list at most once in this many watches. Some load balancers end
/// every one.
const WATCHES_BETWEEN_RELISTS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Discover,
    /// A watch that starts with the objects that are there.
    StreamingList,
    /// One page of a consistent list. The first has no token.
    Page {
        token: SmolStr,
    },
    /// A list in one piece.
    WholeList,
    /// A list of one item, for the resource version that the server is at.
    Probe,
    /// A `brief` one only fetches what was missed, and a list follows it.
    Watch {
        version: SmolStr,
        brief: bool,
    },
    /// There is nothing more to ask for.
    Done,
}

#[derive(Debug)]
pub(crate) enum Reply {
    Served(Resource),
    /// The server has answered 200.
    Accepted,
    Object(WatchEventType, Object),
    /// An object of another shard, from a server that does not filter those.
    Skipped {
        version: SmolStr,
    },
    Bookmark {
        version: SmolStr,
        ends_list: bool,
    },
    PageEnded {
        version: SmolStr,
        token: SmolStr,
    },
    /// The server has ended a watch. It does so early when it shuts down, or when the reader is slow.
    Closed {
        timed_out: bool,
    },
    Failed(ApiError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    ListAndWatch,
    /// It needs no right to watch, so it reads pages.
    ListOnce,
}

pub(crate) struct Watcher {
    /// What it watches, for the log.
    name: String,
    mode: Mode,
    /// Of the streams that split a kind by namespace, it is the one that takes all of it should it have none.
    is_first: bool,
    pub resource: Option<Resource>,
    /// The one under way, or else the next.
    call: Call,
    delay: Duration,
    retrier: Retrier,
    /// Where a watch resumes.
    version: SmolStr,
    /// When the list or the watch under way was opened.
    opened: Sequence,
    is_accepted: bool,
    has_delivered: bool,
    is_known_missing: bool,
    streaming_has_failed: bool,
    /// The server was at an earlier version than this watcher.
    is_restored: bool,
    /// The server may have been restored and written to since, which no resource version shows.
    must_relist: bool,
    watches_since_relist: usize,
}

impl Watcher {
    pub fn new(query: &Query, resource: Option<Resource>, mode: Mode) -> Self {
        let verb = if mode == Mode::ListOnce { "list" } else { "watch" };
        let mut retrier = Retrier::new(format!("{verb} {query}"));
        let refused = |code| ApiError::Refused { code, message: String::new(), retry_after: None };
        if query.may_be_absent {
            retrier.expected.push(ApiError::NotInstalled);
        }
        if query.may_be_forbidden {
            retrier.expected.push(refused(403));
        }
        if query.may_be_busy {
            retrier.expected.push(refused(429));
        }
        Self {
            name: query.to_string(),
            mode,
            is_first: query.is_first,
            resource,
            call: Call::Discover,
            delay: Duration::ZERO,
            retrier,
            version: SmolStr::default(),
            opened: Sequence::NEVER,
            is_accepted: false,
            has_delivered: false,
            is_known_missing: false,
            streaming_has_failed: false,
            is_restored: false,
            must_relist: false,
            watches_since_relist: WATCHES_BETWEEN_RELISTS,
        }
    }

    /// Its caller reports what fails.
    pub fn be_quiet(&mut self) {
        self.retrier.is_quiet = true;
    }

    /// How long to wait before [`Self::next_call`].
    pub fn take_delay(&mut self) -> Duration {
        std::mem::take(&mut self.delay)
    }

    /// The call to make now. Give [`Self::handle`] what comes of it.
    pub fn next_call(&mut self, events: &mut Vec<WatchEvent>) -> Call {
        if let (Call::Discover, Some(resource)) = (&self.call, self.resource.clone()) {
            self.served_as(resource, events);
        }
        self.is_accepted = false;
        self.has_delivered = false;
        match &self.call {
            Call::Page { token } if !token.is_empty() => {}
            Call::StreamingList | Call::Page { .. } | Call::WholeList => {
                self.opened = Sequence::now();
                events.push(WatchEvent::ListStarted { restored: self.is_restored });
            }
            Call::Watch { .. } => self.opened = Sequence::now(),
            Call::Discover | Call::Probe | Call::Done => {}
        }
        self.call.clone()
    }

    /// Breaks when the call is over.
    pub fn handle(&mut self, reply: Reply, events: &mut Vec<WatchEvent>) -> ControlFlow<()> {
        match (reply, &self.call) {
            (Reply::Accepted, call) => {
                self.is_accepted = true;
                if matches!(call, Call::Watch { .. }) {
                    events.push(WatchEvent::State(State::Watching));
                }
                return ControlFlow::Continue(());
            }
            (Reply::Skipped { version }, Call::Watch { .. }) => {
                self.delivered(version);
                return ControlFlow::Continue(());
            }
            (Reply::Skipped { .. }, _) | (Reply::Object(..), Call::Probe) => return ControlFlow::Continue(()),
            (Reply::Object(event_type, object), Call::Watch { .. }) => {
                self.delivered(object.resource_version.clone());
                events.push(WatchEvent::Object(event_type, object));
                return ControlFlow::Continue(());
            }
            (Reply::Object(event_type, object), _) => {
                let is_deleted = event_type == WatchEventType::Deleted;
                let event_type = if is_deleted { WatchEventType::Vanished } else { WatchEventType::Listed };
                events.push(WatchEvent::Object(event_type, object));
                return ControlFlow::Continue(());
            }
            (Reply::Bookmark { version, ends_list }, call) => {
                if matches!(call, Call::Watch { .. }) {
                    self.delivered(version);
                    events.extend(self.proof_of_currency());
                } else if ends_list {
                    self.list_ended(version, events);
                    events.push(WatchEvent::State(State::Watching));
                }
                return ControlFlow::Continue(());
            }
            (Reply::Served(resource), _) => self.served_as(resource, events),
            (Reply::PageEnded { version, .. }, Call::Probe) => self.resume_at(&version),
            (Reply::PageEnded { version, token }, Call::Page { .. } | Call::WholeList) => {
                if token.is_empty() {
                    self.list_ended(version, events);
                } else {
                    self.call = Call::Page { token };
                }
            }
            (Reply::Closed { timed_out: true }, Call::Watch { brief, .. }) => {
                self.call = if *brief { self.list() } else { self.watch() };
                self.watches_since_relist += 1;
                self.retrier.succeeded();
                events.extend(self.proof_of_currency());
            }
            (Reply::Closed { .. }, Call::Watch { .. }) => {
                self.ended_early();
                self.delay = self.retrier.pause();
            }
            (Reply::Closed { .. }, _) => self.failed(ApiError::Broken("the list was cut short".to_owned()), events),
            (Reply::PageEnded { .. }, _) => {
                self.failed(ApiError::Broken("the answer is not a watch".to_owned()), events)
            }
            (Reply::Failed(error), _) => self.failed(error, events),
        }
        ControlFlow::Break(())
    }

    /// A watch proves nothing if the server may have been restored.
    fn proof_of_currency(&self) -> Option<WatchEvent> {
        (!self.must_relist).then_some(WatchEvent::Current(self.opened))
    }

    fn list(&self) -> Call {
        let streams = self.mode == Mode::ListAndWatch && !self.streaming_has_failed;
        if streams { Call::StreamingList } else { Call::Page { token: SmolStr::default() } }
    }

    fn watch(&self) -> Call {
        Call::Watch { version: self.version.clone(), brief: self.must_relist }
    }

    fn served_as(&mut self, resource: Resource, events: &mut Vec<WatchEvent>) {
        events.push(WatchEvent::Served(resource.facts()));
        self.call = self.list();
        self.is_known_missing = false;
        if !resource.namespaced && !self.is_first {
            events.extend(empty_list(Sequence::ALWAYS, State::Watching));
            self.call = Call::Done;
        }
        self.resource = Some(resource);
    }

    fn list_ended(&mut self, version: SmolStr, events: &mut Vec<WatchEvent>) {
        events.push(WatchEvent::ListEnded { opened: self.opened, version: version.clone() });
        self.version = version;
        self.streaming_has_failed = false;
        self.is_restored = false;
        self.must_relist = false;
        self.call = if self.mode == Mode::ListOnce { Call::Done } else { self.watch() };
    }

    fn delivered(&mut self, version: SmolStr) {
        self.version = version;
        // Not on connecting: a server that answers 200 and then an error must be backed off from too.
        if !std::mem::replace(&mut self.has_delivered, true) {
            self.retrier.succeeded();
        }
    }

    /// A watch from a version that the server has not reached stays silent, and says nothing of it.
    fn resume_at(&mut self, servers: &str) {
        let number = |version: &str| version.parse::<u64>().ok();
        if number(servers).zip(number(&self.version)).is_some_and(|(servers, ours)| servers < ours) {
            tracing::warn!(
                "{} has gone back from version {} to {servers}, as after a restore; listing it again",
                self.name,
                self.version
            );
            self.is_restored = true;
            self.call = self.list();
        } else {
            self.call = self.watch();
        }
    }

    fn found_away(&mut self, events: &mut Vec<WatchEvent>) {
        self.must_relist = true;
        events.push(WatchEvent::Unreachable(self.version.clone()));
    }

    fn ended_early(&mut self) {
        if self.watches_since_relist >= WATCHES_BETWEEN_RELISTS {
            self.must_relist = true;
            self.watches_since_relist = 0;
        }
        self.watches_since_relist += 1;
        self.call = Call::Probe;
    }

    fn failed(&mut self, error: ApiError, events: &mut Vec<WatchEvent>) {
        let code = error.code();
        let is_away = matches!(code, None | Some(502..=504));
        match (&self.call, code) {
            _ if error == ApiError::NotInstalled => {
                // Rules need not wait for it. Their firings stay open, in case discovery lags.
                if !std::mem::replace(&mut self.is_known_missing, true) {
                    events.extend(empty_list(Sequence::NEVER, State::NotInstalled));
                }
                events.push(WatchEvent::State(State::NotInstalled));
                if self.mode == Mode::ListOnce {
                    self.call = Call::Done;
                } else {
                    self.delay = self.retrier.failed(error);
                }
                return;
            }
            (Call::Discover, _)
            | (Call::StreamingList | Call::Page { .. } | Call::WholeList | Call::Probe, Some(401 | 403 | 429)) => {}
            (_, Some(404)) => (self.resource, self.call) = (None, Call::Discover),
            // Servers without streaming lists refuse them at once, and those on an old etcd with an error event.
            (Call::StreamingList, Some(400..=501)) => {
                tracing::debug!("there is no streaming list ({error}); reading pages");
                self.streaming_has_failed = true;
                return self.call = self.list();
            }
            (Call::StreamingList, _) => {
                self.streaming_has_failed = self.is_accepted;
                self.call = self.list();
            }
            // As client-go does, since the next token would most likely expire too.
            (Call::Page { token }, Some(410)) if !token.is_empty() => return self.call = Call::WholeList,
            (Call::Watch { .. }, Some(410)) => {
                tracing::info!("the history of {} has expired; listing it again", self.name);
                self.call = self.list();
                self.delay = self.retrier.pause();
                return;
            }
            (Call::Watch { .. }, Some(401 | 403 | 429)) => self.call = Call::Probe,
            (Call::Watch { .. }, _) if matches!(error, ApiError::TimedOut(_)) => self.call = Call::Probe,
            (Call::Watch { .. }, _) if is_away => {
                if !self.is_accepted {
                    self.found_away(events);
                }
                self.ended_early();
            }
            (Call::Probe, _) if is_away => self.found_away(events),
            _ => self.call = self.list(),
        }
        events.push(WatchEvent::State(if code == Some(403) { State::Forbidden } else { State::Failing }));
        self.delay = self.retrier.failed(error);
    }
}

fn empty_list(opened: Sequence, state: State) -> [WatchEvent; 3] {
    let ended = WatchEvent::ListEnded { opened, version: SmolStr::default() };
    [WatchEvent::ListStarted { restored: false }, ended, WatchEvent::State(state)]
}

#[cfg(test)]
mod tests;
