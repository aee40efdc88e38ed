//! Writes the events of a plan's kinds as a recording that replays to the requests that a run would give.

use std::{
    io::{self, Write},
    pin::pin,
};

use futures::StreamExt;
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use tokio_stream::StreamMap;

use super::{
    demand::Demand,
    incomplete::{self, IncompleteList},
    redact::{Redaction, Redactor},
};
use crate::{
    diagnostic::error::{Error, Result},
    engine::{
        plan::Plan,
        store::Store,
        watches::event::{State, WatchEvent},
    },
    model::{
        change::{Arrival, Change, WatchEventType, changes_between},
        selector::Selector,
        value::{decode::Object, projection::Projection},
    },
    runtime::cluster::{
        discovery::Discovery,
        query::{Query, queries},
        remote::Clusters,
        served::served,
        stream::{self, Events, WatchConfig},
    },
};

pub(crate) struct Recorder {
    pub client: Client,
    pub config: WatchConfig,
    pub redaction: Redaction,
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

    /// Records until `stop` ends.
    pub async fn run(self, plan: &Plan, stop: impl Future<Output = ()>, mut out: impl Write) -> io::Result<()> {
        let rules: Vec<_> = plan.rules.iter().map(|planned| planned.rule.clone()).collect();
        let mut redactor = Redactor::new(&rules, self.redaction);
        let mut streams = Streams {
            clusters: Clusters::new(&self.client, self.config),
            events: StreamMap::new(),
            writers: Vec::new(),
        };
        for query in distinct_queries(plan) {
            streams.start(query);
        }
        let mut demand = Demand::new(plan);
        let mut served = served(&self.client, demand.patterns());
        let mut unknown_patterns = demand.patterns();
        let mut pending = Pending::default();
        let mut is_ready = false;
        let mut stop = pin!(stop);
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(served) = served.next() => {
                    demand.learn(&served);
                    unknown_patterns.clear();
                }
                Some((number, events)) = streams.events.next() => {
                    let writer = &mut streams.writers[number];
                    for event in events { writer.handle(event); }
                    for (event_type, object) in std::mem::take(&mut writer.changes) {
                        demand.observe(&writer.query, event_type, &object);
                        if is_stray_namespace(plan, &writer.query, &object) {
                            continue;
                        }
                        let json = redactor.redact(&writer.query.kind.kind, &object.body);
                        let is_listed = matches!(event_type, WatchEventType::Listed | WatchEventType::Vanished);
                        let is_first_list = is_listed && (writer.is_new || !is_ready);
                        let text = if is_first_list { &mut pending.first_lists } else { &mut pending.events };
                        *text += &line(&writer.query, event_type, &json);
                    }
                    writer.is_new = !writer.has_started;
                }
            }
            for query in demand.take_queries() {
                streams.start(query);
            }
            if unknown_patterns.is_empty() && streams.writers.iter().all(|writer| writer.has_started) {
                pending.write(streams.incomplete(), &mut out)?;
                if !std::mem::replace(&mut is_ready, true) {
                    tracing::info!("ready: recording");
                }
            }
        }
        let mut lists = streams.incomplete();
        lists.extend(unknown_patterns.iter().map(|pattern| IncompleteList::of(&pattern.kind)));
        if !lists.is_empty() {
            tracing::warn!("{}", incomplete::warning(&lists));
        }
        pending.write(lists, &mut out)
    }
}

/// The lines that wait until every kind has had its first list, so that a recorder that is killed leaves no half list.
#[derive(Default)]
struct Pending {
    /// A kind's first list goes before the event that made it needed, and those at the start go together.
    first_lists: String,
    events: String,
    /// What the file says so far.
    incomplete: Vec<IncompleteList>,
}

impl Pending {
    fn write(&mut self, lists: Vec<IncompleteList>, out: &mut impl Write) -> io::Result<()> {
        out.write_all(std::mem::take(&mut self.first_lists).as_bytes())?;
        out.write_all(std::mem::take(&mut self.events).as_bytes())?;
        if lists != self.incomplete {
            out.write_all(incomplete::line(&lists).as_bytes())?;
            self.incomplete = lists;
        }
        out.flush()
    }
}

/// Whether it is a Namespace that `-n` leaves out, and that only a pack watches. The server cannot select several.
fn is_stray_namespace(plan: &Plan, query: &Query, object: &Object) -> bool {
    let kind = &query.kind.kind;
    let selected = &plan.options.namespaces;
    kind.is_namespace()
        && query.cluster.is_none()
        && !selected.is_empty()
        && !selected.contains(&object.name)
        && plan.watches.iter().all(|watch| watch.is_for_packs || !watch.kind.kind.matches(kind))
}

struct Streams {
    clusters: Clusters,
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
        let store = Store::new(&query.projection);
        self.writers.push(Writer {
            query,
            store,
            has_started: false,
            is_new: true,
            is_complete: false,
            changes: Vec::new(),
        });
    }

    fn incomplete(&self) -> Vec<IncompleteList> {
        let list = |Writer { query, .. }: &Writer| IncompleteList {
            namespace: query.namespace.clone().unwrap_or_default(),
            cluster: query.cluster.as_ref().map(ToString::to_string),
            ..IncompleteList::of(&query.kind.kind)
        };
        self.writers.iter().filter(|writer| !writer.is_complete).map(list).collect()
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

fn line(query: &Query, event_type: WatchEventType, object: &serde_json::Value) -> String {
    let (name, mark) = match event_type {
        WatchEventType::Added => ("ADDED", ""),
        WatchEventType::Modified => ("MODIFIED", ""),
        WatchEventType::Deleted => ("DELETED", ""),
        WatchEventType::Listed => ("ADDED", r#""listed":true,"#),
        WatchEventType::Vanished => ("DELETED", r#""listed":true,"#),
    };
    let cluster = query.cluster.as_ref().map(|cluster| format!(r#""cluster":{},"#, json!(cluster.to_string())));
    let cluster = cluster.unwrap_or_default();
    format!(r#"{{"type":"{name}",{mark}"time":"{}",{cluster}"object":{object}}}"#, Timestamp::now()) + "\n"
}

struct Writer {
    query: Query,
    store: Store,
    /// It has had its first list, or cannot have it for now.
    has_started: bool,
    /// The changes that it holds began before that.
    is_new: bool,
    /// The last list that it began has come to its end.
    is_complete: bool,
    changes: Vec<(WatchEventType, Object)>,
}

impl Writer {
    fn handle(&mut self, event: WatchEvent) {
        match event {
            WatchEvent::ListStarted { .. } => {
                self.store.begin_list(|_| true);
                self.is_complete = false;
            }
            WatchEvent::Object(event_type, object) => self.observe(event_type, object),
            WatchEvent::ListEnded { .. } => {
                for slot in self.store.unlisted(|_| true) {
                    self.observe(WatchEventType::Vanished, self.store.get(slot));
                }
                self.has_started = true;
                self.is_complete = true;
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
            return self.changes.push((event_type, object));
        }
        for change in changes_between(last, object, Arrival::Listed) {
            let is_gone = matches!(change, Change::Vanished(_));
            self.changes.push((if is_gone { WatchEventType::Vanished } else { event_type }, change.object().clone()));
        }
    }
}
