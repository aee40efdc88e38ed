//! Requests for every object of a rule's target kinds, from a fresh list: for `--resync`, or where the engine cannot
//! tell which of them a rule would wake.

use futures::{StreamExt, stream::BoxStream};
use kube::Client;
use smol_str::SmolStr;
use tokio_stream::StreamMap;

use super::{
    cluster::{
        query::{Query, target_queries},
        stream::{self, WatchConfig},
        watcher::Mode,
    },
    delivery::dispatcher::Subscription,
};
use crate::{
    diagnostic::text::counted,
    engine::{
        plan::{Plan, PlanOptions},
        watches::event::{State, WatchEvent},
    },
    language::rules::RuleOrWait,
    model::{
        kind::{KindRef, Kinds, ObjectKey},
        request::Request,
        sequence::Sequence,
    },
};

/// One list. Each has a stream of its own, so that one that is forbidden holds up no other.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    rule: SmolStr,
    query: String,
    /// Tells apart those that are for one consumer alone.
    own: Option<u64>,
}

struct List {
    key: Key,
    query: Query,
    only_for: Option<Subscription>,
    /// It was asked for again, and what has changed since it began may be missing from it.
    again: bool,
    count: usize,
    has_failed: bool,
}

pub(super) struct Resyncs {
    client: Client,
    config: WatchConfig,
    options: PlanOptions,
    streams: StreamMap<Key, BoxStream<'static, Vec<WatchEvent>>>,
    lists: Vec<List>,
}

impl Resyncs {
    pub fn new(client: &Client, config: WatchConfig, options: PlanOptions) -> Self {
        Self { client: client.clone(), config, options, streams: StreamMap::new(), lists: Vec::new() }
    }

    /// A pattern among its targets stands for those of the `known` kinds that match.
    pub fn start(&mut self, rule: &RuleOrWait, known: &Kinds, only_for: Option<&Subscription>) {
        let expanded = |query: Query| {
            if !query.kind.kind.is_pattern() {
                return vec![query];
            }
            let kinds = known.keys().filter(|kind| query.kind.kind.matches(kind)).cloned();
            kinds.map(|kind| Query { kind: KindRef { kind, ..query.kind.clone() }, ..query.clone() }).collect()
        };
        let plan = Plan::new(std::slice::from_ref(rule), self.options.clone());
        for query in target_queries(&plan, 0).into_iter().flat_map(expanded) {
            let key =
                Key { rule: rule.name.clone(), query: query.to_string(), own: only_for.map(|_| Sequence::now().0) };
            match self.lists.iter_mut().find(|list| list.key == key) {
                Some(list) => list.again = true,
                None => self.open(List {
                    key,
                    query,
                    only_for: only_for.cloned(),
                    again: false,
                    count: 0,
                    has_failed: false,
                }),
            }
        }
    }

    fn open(&mut self, list: List) {
        let events = stream::watch(self.client.clone(), list.query.clone(), self.config, None, Mode::ListOnce);
        self.streams.insert(list.key.clone(), events);
        self.lists.push(list);
    }

    /// Drops the lists of other rules, and of consumers that have gone.
    pub fn keep_only(&mut self, runs: impl Fn(&str) -> bool) {
        let is_wanted = |list: &List| runs(&list.key.rule) && list.only_for.iter().all(|only| only.offer(&[]));
        for list in self.lists.extract_if(.., |list| !is_wanted(list)) {
            self.streams.remove(&list.key);
        }
    }

    /// Whether each list has ended, or has failed and is being retried.
    pub fn is_settled(&self) -> bool {
        self.lists.iter().all(|list| list.has_failed)
    }

    /// The next requests that are for every consumer.
    pub async fn next(&mut self) -> Option<Vec<Request>> {
        let (key, events) = self.streams.next().await?;
        let at = self.lists.iter().position(|list| list.key == key)?;
        let list = &mut self.lists[at];
        let mut requests = Vec::new();
        let mut has_ended = false;
        for event in events {
            has_ended |= matches!(event, WatchEvent::ListEnded { .. });
            list.has_failed |= matches!(event, WatchEvent::State(State::Forbidden | State::Failing));
            if let WatchEvent::Object(_, object) = event
                && list.query.shard.is_none_or(|shard| shard.owns(&object.namespace))
            {
                let target = ObjectKey::new(&list.query.kind.kind, object.namespace, object.name);
                requests.push(Request::generic(&key.rule, target, object.resource_version));
            }
        }
        list.count += requests.len();
        if let Some(only) = &list.only_for {
            only.offer(&std::mem::take(&mut requests));
        }
        if has_ended {
            let list = self.lists.swap_remove(at);
            tracing::info!(rule = %key.rule, "requesting all of {}: {}", list.query, counted(list.count, "object"));
            self.streams.remove(&key);
            if list.again {
                self.open(List { again: false, count: 0, ..list });
            }
        }
        Some(requests)
    }
}
