//! Writes the events of a plan's kinds as a recording that replays to the requests that a run would give.

use std::io::{self, Write};

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio_stream::StreamMap;

use super::demand::Demand;
use crate::{
    cluster::{
        discovery::Discovery,
        query::{Query, queries},
        remote::Clusters,
        served::served,
        stream::{self, Events, WatchConfig},
    },
    diagnostic::error::{Error, Result},
    engine::event::{State, WatchEvent},
    model::change::{Arrival, Change, WatchEventType, changes_between},
    model::selector::Selector,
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
            if let Err(error) = stream::list(&self.client, &probe, self.config, &resource, drop).await
                && matches!(error.code(), Some(401 | 403))
            {
                return Err(Error::new(format!("cannot record {query}: {error}")).help(error.remedy()));
            }
        }
        Ok(())
    }

    /// Records until it is dropped, or until `out` fails.
    pub async fn run(self, plan: &Plan, mut out: impl Write) -> io::Error {
        let mut streams = Streams {
            clusters: Clusters::new(&self.client, self.config),
            include_secret_values: self.include_secret_values,
            events: StreamMap::new(),
            writers: Vec::new(),
        };
        distinct_queries(plan).into_iter().for_each(|query| streams.start(query));
        let mut demand = Demand::new(plan);
        let mut served = served(&self.client, demand.patterns());
        let (mut knows_kinds, mut is_ready) = (demand.patterns().is_empty(), false);
        // A kind's first list goes before the event that made it needed, and those at the start go together.
        let mut held = String::new();
        loop {
            let mut text = String::new();
            tokio::select! {
                Some((number, events)) = streams.events.next() => {
                    let writer = &mut streams.writers[number];
                    events.into_iter().for_each(|event| writer.handle(event));
                    for Line { text: line, event_type, object } in writer.lines.drain(..) {
                        demand.observe(&writer.query, event_type, &object);
                        let is_listed = matches!(event_type, WatchEventType::Listed | WatchEventType::Vanished);
                        *(if is_listed && (writer.is_new || !is_ready) { &mut text } else { &mut held }) += &line;
                    }
                    writer.is_new = !writer.has_started;
                }
                Some(served) = served.next() => {
                    demand.learn(&served);
                    knows_kinds = true;
                }
            }
            demand.take_queries().into_iter().for_each(|query| streams.start(query));
            if knows_kinds && streams.writers.iter().all(|writer| writer.has_started) {
                if !std::mem::replace(&mut is_ready, true) {
                    tracing::info!("ready: recording");
                }
                text += &std::mem::take(&mut held);
            }
            if let Err(error) = out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
                return error;
            }
        }
    }
}

struct Streams {
    clusters: Clusters,
    include_secret_values: bool,
    events: StreamMap<usize, Events>,
    writers: Vec<Writer>,
}

impl Streams {
    fn start(&mut self, query: Query) {
        if self.writers.iter().any(|writer| covers(&writer.query, &query)) {
            return;
        }
        let query = whole(query);
        self.events.insert(self.writers.len(), self.clusters.watch(query.clone(), None));
        let hide_values = query.kind.kind.is_secret() && !self.include_secret_values;
        let store = Store::new(&query.projection);
        self.writers.push(Writer { query, store, hide_values, has_started: false, is_new: true, lines: Vec::new() });
    }
}

/// A replay applies the label selectors, and so sees objects enter and leave them.
fn whole(query: Query) -> Query {
    Query { labels: Selector::default(), projection: Projection::WHOLE, ..query }
}

fn covers(wider: &Query, query: &Query) -> bool {
    (&wider.kind.kind, &wider.cluster) == (&query.kind.kind, &query.cluster)
        && (wider.namespace.is_none() || wider.namespace == query.namespace)
        && (wider.name.is_none() || wider.name == query.name)
}

/// Those that run from the start, so that each object comes from one.
fn distinct_queries(plan: &Plan) -> Vec<Query> {
    let mut all: Vec<_> = plan.watches.iter().filter(|watch| watch.is_fixed()).flat_map(queries).collect();
    all.sort_by_key(|query| (query.namespace.is_some(), query.name.is_some()));
    let mut distinct: Vec<Query> = Vec::new();
    for query in all {
        if !distinct.iter().any(|wider| covers(wider, &query)) {
            distinct.push(whole(query));
        }
    }
    distinct
}

struct Line {
    text: String,
    event_type: WatchEventType,
    object: Object,
}

struct Writer {
    query: Query,
    store: Store,
    hide_values: bool,
    /// It has had its first list, or cannot have it for now.
    has_started: bool,
    /// The lines that it holds began before that.
    is_new: bool,
    lines: Vec<Line>,
}

impl Writer {
    fn write(&mut self, event_type: WatchEventType, object: &Object) {
        let mut json = object.body.to_json();
        if self.hide_values {
            hide_secret_values(&mut json);
        }
        let (name, mark) = match event_type {
            WatchEventType::Added => ("ADDED", ""),
            WatchEventType::Modified => ("MODIFIED", ""),
            WatchEventType::Deleted => ("DELETED", ""),
            WatchEventType::Listed => ("ADDED", r#""listed":true,"#),
            WatchEventType::Vanished => ("DELETED", r#""listed":true,"#),
        };
        let cluster =
            self.query.cluster.as_ref().map(|cluster| format!(r#""cluster":{},"#, json!(cluster.to_string())));
        let (time, cluster) = (Timestamp::now(), cluster.unwrap_or_default());
        let text = format!(r#"{{"type":"{name}",{mark}"time":"{time}",{cluster}"object":{json}}}"#) + "\n";
        self.lines.push(Line { text, event_type, object: object.clone() });
    }
}

pub(crate) fn hide_secret_values(secret: &mut serde_json::Value) {
    for path in SECRET_VALUE_PATHS {
        path.iter().try_fold(&mut *secret, |value, key| value.get_mut(key)).into_iter().for_each(hide);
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
            WatchEvent::Served(_) | WatchEvent::Current(_) | WatchEvent::Unreachable(_) | WatchEvent::State(_) => {}
        }
    }

    fn observe(&mut self, event_type: WatchEventType, object: Object) {
        let (slot, last) = self.store.put(&object);
        if event_type != WatchEventType::Listed {
            if matches!(event_type, WatchEventType::Deleted | WatchEventType::Vanished) {
                self.store.remove(slot);
            }
            return self.write(event_type, &object);
        }
        for change in changes_between(last, object, Arrival::Listed) {
            let is_gone = matches!(change, Change::Vanished(_));
            self.write(if is_gone { WatchEventType::Vanished } else { event_type }, change.object());
        }
    }
}
