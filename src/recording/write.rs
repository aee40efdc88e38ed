//! Writes the events of a plan's kinds as a recording that replays to the requests that a run would give.

use std::io::{self, Write};

use kube::{Client, core::Selector};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    cluster::{
        discovery::{Discovery, Resource},
        query::{Query, queries},
        watcher::{Listener, State, WatchConfig, Watcher},
    },
    diagnostic::error::{Error, Result},
    engine::Sequence,
    model::change::{Arrival, Change, WatchEventType, changes_between},
    plan::Plan,
    store::Store,
    value::{
        decode::Object,
        digest,
        projection::{Projection, SECRET_VALUE_PATHS},
    },
};

pub(crate) struct Recorder {
    pub client: Client,
    pub config: WatchConfig,
    pub include_secret_values: bool,
}

enum Message {
    /// A line, and whether it was inferred from a list.
    Line(String, bool),
    /// One stream has had its first list, or cannot have it for now.
    Started,
}

impl Recorder {
    /// Refuses if a kind may not be listed, since the recording would silently lack it.
    pub async fn check_access(&self, plan: &Plan) -> Result<()> {
        let mut discovery = Discovery::new(&self.client);
        for query in distinct_queries(plan) {
            let Ok(resource) = discovery.resolve(&query.kind).await else { continue };
            // No object has this name, so the answer is short.
            let probe = Query { name: query.name.clone().or(Some("kubewake-probe".into())), ..query.clone() };
            let reflector = Watcher { client: self.client.clone(), query: probe, config: self.config };
            if let Err(problem) = reflector.list(&resource, drop).await
                && matches!(problem.code(), Some(401 | 403))
            {
                return Err(Error::new(format!("cannot record {query}: {problem}")).help(problem.remedy()));
            }
        }
        Ok(())
    }

    /// Records until it is dropped, or until `out` fails.
    pub async fn run(self, plan: &Plan, mut out: impl Write) -> io::Error {
        let (sender, mut messages) = mpsc::unbounded_channel();
        let mut tasks = JoinSet::new();
        for query in distinct_queries(plan) {
            let hide_values = query.kind.kind.is_secret() && !self.include_secret_values;
            let writer = Writer {
                store: Store::new(&query.projection, &[]),
                hide_values,
                has_started: false,
                sender: sender.clone(),
            };
            tasks.spawn(Watcher { client: self.client.clone(), query, config: self.config }.run(None, writer));
        }
        // The first lists go first and together, as one snapshot.
        let (mut starting, mut held) = (tasks.len(), String::new());
        while let Some(message) = messages.recv().await {
            let text = match message {
                Message::Line(line, false) if starting > 0 => {
                    held += &line;
                    continue;
                }
                Message::Line(line, _) => line,
                Message::Started if starting == 1 => {
                    starting = 0;
                    tracing::info!("ready: recording");
                    std::mem::take(&mut held)
                }
                Message::Started => {
                    starting -= 1;
                    continue;
                }
            };
            if let Err(error) = out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
                return error;
            }
        }
        io::ErrorKind::UnexpectedEof.into()
    }
}

/// Whole objects, each from one stream. A replay applies the label selectors, and so sees objects enter and leave them.
fn distinct_queries(plan: &Plan) -> Vec<Query> {
    let mut all: Vec<_> = plan.watches.iter().flat_map(queries).collect();
    all.sort_by_key(|query| (query.namespace.is_some(), query.name.is_some()));
    let mut distinct: Vec<Query> = Vec::new();
    for query in all {
        let covers = |wider: &Query| {
            wider.kind.kind == query.kind.kind
                && (wider.namespace.is_none() || wider.namespace == query.namespace)
                && (wider.name.is_none() || wider.name == query.name)
        };
        if !distinct.iter().any(covers) {
            distinct.push(Query { labels: Selector::default(), projection: Projection::WHOLE, ..query });
        }
    }
    distinct
}

struct Writer {
    store: Store,
    hide_values: bool,
    has_started: bool,
    sender: mpsc::UnboundedSender<Message>,
}

impl Writer {
    fn write(&self, event_type: &str, listed: bool, object: &Object) {
        let mut json = object.body.to_json();
        for path in SECRET_VALUE_PATHS.iter().filter(|_| self.hide_values) {
            path.iter().try_fold(&mut json, |value, key| value.get_mut(key)).into_iter().for_each(hide);
        }
        let mark = if listed { r#""listed":true,"# } else { "" };
        // The receiver goes only when the recording has ended.
        drop(
            self.sender.send(Message::Line(format!("{{\"type\":\"{event_type}\",{mark}\"object\":{json}}}\n"), listed)),
        );
    }

    fn start(&mut self) {
        if !std::mem::replace(&mut self.has_started, true) {
            drop(self.sender.send(Message::Started));
        }
    }
}

/// A digest still shows a replay that the value changed.
fn hide(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(entries) => entries.values_mut().for_each(hide),
        _ => *value = format!("digest:{:016x}", digest(&*value)).into(),
    }
}

impl Listener for Writer {
    fn served_as(&mut self, _: &Resource) {}

    fn begin_list(&mut self) {
        self.store.begin_list(|_| true);
    }

    fn observe(&mut self, seen: WatchEventType, object: Object) {
        let (slot, last) = self.store.put(&object);
        match seen {
            WatchEventType::Added => self.write("ADDED", false, &object),
            WatchEventType::Modified => self.write("MODIFIED", false, &object),
            WatchEventType::Deleted | WatchEventType::Vanished => {
                self.store.remove(slot);
                self.write("DELETED", seen == WatchEventType::Vanished, &object);
            }
            WatchEventType::Listed => {
                for change in changes_between(last, object, Arrival::Listed) {
                    self.write(
                        if matches!(change, Change::Vanished(_)) { "DELETED" } else { "ADDED" },
                        true,
                        change.object(),
                    );
                }
            }
        }
    }

    fn finish_list(&mut self, _: Sequence) {
        for slot in self.store.unlisted(|_| true) {
            self.observe(WatchEventType::Vanished, self.store.get(slot));
        }
        self.start();
    }

    fn current(&mut self, _: Sequence) {}

    fn state(&mut self, state: State) {
        if state == State::Failing {
            self.start();
        }
    }
}
