//! Writes the events of a plan's kinds as a recording that replays to the requests that a run would give.

use std::io::{self, Write};

use futures::StreamExt;
use kube::{Client, core::Selector};
use tokio_stream::StreamMap;

use crate::{
    cluster::{
        discovery::Discovery,
        query::{Query, queries},
        stream::{self, WatchConfig},
        watcher::Mode,
    },
    diagnostic::error::{Error, Result},
    engine::event::{State, WatchEvent},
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

impl Recorder {
    /// Refuses if a kind may not be listed, since the recording would silently lack it.
    pub async fn check_access(&self, plan: &Plan) -> Result<()> {
        let discovery = Discovery::new(&self.client);
        for query in distinct_queries(plan) {
            let Ok(resource) = discovery.resolve(&query.kind).await else { continue };
            // No object has this name, so the answer is short.
            let probe = Query { name: query.name.clone().or(Some("kubewake-probe".into())), ..query.clone() };
            if let Err(problem) = stream::list(&self.client, &probe, self.config, &resource, drop).await
                && matches!(problem.code(), Some(401 | 403))
            {
                return Err(Error::new(format!("cannot record {query}: {problem}")).help(problem.remedy()));
            }
        }
        Ok(())
    }

    /// Records until it is dropped, or until `out` fails.
    pub async fn run(self, plan: &Plan, mut out: impl Write) -> io::Error {
        let (mut streams, mut writers) = (StreamMap::new(), Vec::new());
        for query in distinct_queries(plan) {
            let hide_values = query.kind.kind.is_secret() && !self.include_secret_values;
            writers.push(Writer {
                store: Store::new(&query.projection),
                hide_values,
                has_started: false,
                lines: Vec::new(),
            });
            streams.insert(
                streams.len(),
                stream::watch(self.client.clone(), query, self.config, None, Mode::ListAndWatch),
            );
        }
        // The first lists go first and together, as one snapshot.
        let mut held = Some(String::new());
        while let Some((number, events)) = streams.next().await {
            events.into_iter().for_each(|event| writers[number].handle(event));
            let mut text = String::new();
            for (line, listed) in writers[number].lines.drain(..) {
                *held.as_mut().filter(|_| !listed).unwrap_or(&mut text) += &line;
            }
            if let Some(held) = held.take_if(|_| writers.iter().all(|writer| writer.has_started)) {
                tracing::info!("ready: recording");
                text += &held;
            }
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
    /// It has had its first list, or cannot have it for now.
    has_started: bool,
    /// Each with whether it was inferred from a list.
    lines: Vec<(String, bool)>,
}

impl Writer {
    fn write(&mut self, event_type: &str, listed: bool, object: &Object) {
        let mut json = object.body.to_json();
        for path in SECRET_VALUE_PATHS.iter().filter(|_| self.hide_values) {
            path.iter().try_fold(&mut json, |value, key| value.get_mut(key)).into_iter().for_each(hide);
        }
        let mark = if listed { r#""listed":true,"# } else { "" };
        self.lines.push((format!("{{\"type\":\"{event_type}\",{mark}\"object\":{json}}}\n"), listed));
    }
}

/// A digest still shows a replay that the value changed.
fn hide(value: &mut serde_json::Value) {
    match value {
        serde_json::Value::Object(entries) => entries.values_mut().for_each(hide),
        _ => *value = format!("digest:{:016x}", digest(&*value)).into(),
    }
}

impl Writer {
    fn handle(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::ListStarted { .. } => self.store.begin_list(|_| true),
            WatchEvent::Object(event_type, object) => self.observe(event_type, object),
            WatchEvent::ListEnded { .. } => {
                for slot in self.store.unlisted(|_| true) {
                    self.observe(WatchEventType::Vanished, self.store.get(slot));
                }
                self.has_started = true;
            }
            WatchEvent::State(State::Forbidden | State::Failing) => self.has_started = true,
            WatchEvent::Served(_) | WatchEvent::Current(_) | WatchEvent::State(_) => {}
        }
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
}
