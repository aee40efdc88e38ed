//! The metrics. They are read from the engine and the queues at each scrape, so they cost nothing in between.

use std::{fmt, sync::atomic::Ordering};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text::encode},
    metrics::{
        MetricType::{self, Counter, Gauge},
        counter::ConstCounter,
    },
    registry::Registry,
};

use super::{hub::Hub, schedule::SinkStats};
use crate::{
    cluster::watcher::State,
    engine::{Core, output::RuleStats},
};

/// A metric's name, type and help, and how to read it from a `T`.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> f64);
type Labels = Vec<(&'static str, String)>;

const OF_PROCESS: &[Metric<Hub>] = &[
    ("ready", Gauge, "Whether every kind has been listed", |hub| {
        hub.current_driver().is_some_and(|driver| driver.is_ready()).into()
    }),
    ("leader", Gauge, "Whether this replica sends to its sinks", |hub| hub.is_leading().into()),
    ("rules_stale", Gauge, "Whether the rule files differ from the rules that run", |hub| {
        hub.rules_are_stale.load(Ordering::Relaxed).into()
    }),
    ("stream_subscribers", Gauge, "Connected subscribers", |hub| hub.subscribers() as f64),
];

const OF_WATCH: &[Metric<(u64, usize)>] = &[
    ("events", Counter, "Objects received in lists and watch events", |(events, _)| *events as f64),
    ("objects", Gauge, "Objects held", |(_, objects)| *objects as f64),
];

const OF_STATE: &[Metric<usize>] = &[("watch_state", Gauge, "Streams of a watch in each state", |count| *count as f64)];

const OF_RULE: &[Metric<RuleStats>] = &[
    ("rules_fired", Counter, "Changes that passed a rule", |stats| stats.fired as f64),
    ("evaluation_errors", Counter, "Expressions and steps that failed", |stats| stats.failures as f64),
    ("requests", Counter, "Requests made, before merging", |stats| stats.requests as f64),
    ("empty_mappings", Counter, "Firings that mapped to nobody", |stats| stats.empty as f64),
    ("collapses", Counter, "Times that too many firings were pending", |stats| stats.collapses as f64),
    ("pending_firings", Gauge, "Firings that wait for a list or are open", |stats| stats.pending as f64),
];

const OF_SINK: &[Metric<SinkStats>] = &[
    ("delivered", Counter, "Requests that a sink took, repeats included", |stats| stats.sent as f64),
    ("targets_gone", Counter, "Requests dropped because their target does not exist", |stats| stats.gone as f64),
    ("retries", Counter, "Tries that failed and will be made again", |stats| stats.retries as f64),
    ("target_rate_reached", Counter, "Requests that used up their target's rate", |stats| stats.slowed as f64),
    ("queue_depth", Gauge, "Requests owed to a sink", |stats| stats.depth as f64),
    ("queue_age_seconds", Gauge, "How long the oldest of them has been due", |stats| stats.age.as_secs_f64()),
];

#[derive(Debug, Default)]
struct Snapshot(Vec<Family>);

#[derive(Debug)]
struct Family {
    name: String,
    kind: MetricType,
    help: &'static str,
    series: Vec<(Labels, f64)>,
}

pub(super) fn render(hub: &Hub) -> Result<String, fmt::Error> {
    let mut snapshot = Snapshot::default();
    snapshot.add(OF_PROCESS, [(Labels::new(), hub)]);
    if let Some(driver) = hub.current_driver() {
        driver.inspect(|core, states| snapshot.add_engine(core, states));
    }
    let sink_stats = hub.sink_stats();
    snapshot.add(OF_SINK, sink_stats.iter().map(|(sink, stats)| (vec![("sink", (*sink).to_owned())], stats)));

    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(snapshot));
    encode(&mut text, &registry).map(|()| text)
}

impl Snapshot {
    fn add<T>(&mut self, metrics: &[Metric<T>], rows: impl IntoIterator<Item = (Labels, impl std::borrow::Borrow<T>)>) {
        let rows: Vec<_> = rows.into_iter().collect();
        self.0.extend(metrics.iter().map(|(name, kind, help, read)| Family {
            name: format!("kubewake_{name}"),
            kind: *kind,
            help,
            series: rows.iter().map(|(labels, row)| (labels.clone(), read(row.borrow()))).collect(),
        }));
    }

    fn add_engine(&mut self, core: &Core, states: &[Vec<State>]) {
        let plan = core.plan();
        // Two watches of a kind may differ only in an object's name, which no label holds, so they are numbered.
        let of_watch =
            |watch: usize| vec![("kind", plan.watches[watch].kind.to_string()), ("watch", watch.to_string())];
        self.add(OF_WATCH, (0..states.len()).map(|watch| (of_watch(watch), core.watch_stats(watch))));
        let names = [(State::Listing, "listing"), (State::Watching, "watching"), (State::Failing, "failing")];
        let in_each_state = states.iter().enumerate().flat_map(|(watch, parts)| {
            names.map(|(state, name)| {
                let labels = [of_watch(watch), vec![("state", name.to_owned())]].concat();
                (labels, parts.iter().filter(|part| **part == state).count())
            })
        });
        self.add(OF_STATE, in_each_state);
        let rules = plan.rules.iter().enumerate();
        self.add(
            OF_RULE,
            rules.map(|(rule, planned)| (vec![("rule", planned.rule.name.to_string())], core.rule_stats(rule))),
        );
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { name, kind, help, series } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            let write = |mut encoder: MetricEncoder<'_>, value: f64| match kind {
                Counter => ConstCounter::new(value as u64).encode(encoder),
                _ if value.fract() == 0.0 => encoder.encode_gauge(&(value as i64)),
                _ => encoder.encode_gauge(&value),
            };
            match &series[..] {
                [(labels, value)] if labels.is_empty() => write(family, *value)?,
                _ => series.iter().try_for_each(|(labels, value)| write(family.encode_family(labels)?, *value))?,
            }
        }
        Ok(())
    }
}
