//! The metrics. They are read from the engine and the queues at each scrape, so they cost nothing in between.

use std::{collections::HashMap, fmt, sync::atomic::Ordering};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text::encode},
    metrics::{
        MetricType::{self, Counter, Gauge},
        counter::ConstCounter,
    },
    registry::Registry,
};

use super::{missed::MissedStats, schedule::SinkStats, state::Shared};
use crate::{
    engine::{
        Core, Namespaces,
        output::RuleStats,
        status::Blocked,
        watches::{event::State, stream::Availability, watch::Watch},
    },
    language::rules::Need,
};

/// A metric's name, type and help, and how to read it from a `T`.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> f64);
type Labels = Vec<(&'static str, String)>;

const OF_PROCESS: &[Metric<Shared>] = &[
    ("ready", Gauge, "Whether start-up is over and at least one rule can run", |shared| {
        shared.readiness().is_ok().into()
    }),
    ("leader", Gauge, "Whether this replica sends to its sinks", |shared| shared.is_leading().into()),
    ("rules_stale", Gauge, "Whether the rule files differ from the rules that run", |shared| {
        shared.rules_are_stale.load(Ordering::Relaxed).into()
    }),
    ("stream_subscribers", Gauge, "Connected subscribers", |shared| shared.subscribers() as f64),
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
    ("unknown_needs", Counter, "Requests of a wait that rest on a need which is unknown", |stats| stats.unknown as f64),
    ("empty_mappings", Counter, "Firings that mapped to nobody", |stats| stats.empty as f64),
    ("collapses", Counter, "Times that too many firings were pending", |stats| stats.collapses as f64),
    ("pending_firings", Gauge, "Firings that wait for a list or are open", |stats| stats.pending as f64),
];

const OF_READINESS: &[Metric<bool>] =
    &[("rule_ready", Gauge, "Whether a rule's kinds are listed, and none of its watches is down", |can_run| {
        (*can_run).into()
    })];

const OF_NEED: &[Metric<Blocked>] =
    &[("blocked_waiters", Gauge, "Waiters with work for which a need is unmet", |blocked| blocked.waiters as f64)];

const OF_REPORTED_NEED: &[Metric<Blocked>] =
    &[("blocked_age_seconds", Gauge, "For how long the oldest of them has been seen blocked", |blocked| {
        blocked.longest.as_secs_f64()
    })];

const OF_WAIT: &[Metric<MissedStats>] = &[
    ("held_waiters", Gauge, "Waiters whose request is held for the grace period", |stats| stats.held as f64),
    ("missed", Counter, "Wake-ups that a waiter missed", |stats| stats.missed as f64),
    ("helped", Counter, "Waiters that moved on after a wake", |stats| stats.helped as f64),
    ("ignored", Counter, "Waiters that did not move after the last wake", |stats| stats.ignored as f64),
    ("missed_waiters", Gauge, "Waiters that have missed a wake-up and have not moved yet", |stats| {
        stats.waiters as f64
    }),
];

const OF_BUILD: &[Metric<()>] = &[("build_info", Gauge, "Always 1, with the version as a label", |()| 1.0)];

const OF_CLUSTERS: &[Metric<usize>] =
    &[("clusters", Gauge, "Other clusters that a wait enters", |count| *count as f64)];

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

pub(super) async fn render(shared: &Shared) -> Result<String, fmt::Error> {
    let mut snapshot = Snapshot::default();
    snapshot.add(OF_PROCESS, [(Labels::new(), shared)]);
    snapshot.add(OF_BUILD, [(vec![("version", env!("CARGO_PKG_VERSION").to_owned())], ())]);
    snapshot.add(OF_WAIT, shared.missed.stats().into_iter().map(|(wait, stats)| (vec![("rule", wait.into())], stats)));
    if let Some(runtime) = shared.runtime() {
        snapshot.0.extend(runtime.inspect(Snapshot::of_engine).await.unwrap_or_default().0);
    }
    let sink_stats = shared.sink_stats();
    snapshot.add(OF_SINK, sink_stats.iter().map(|(sink, stats)| (vec![("sink", (*sink).to_owned())], stats)));

    let mut registry = Registry::default();
    let mut text = String::new();
    let help = "From seeing a live cause to its first delivery, the grace period included";
    registry.register("kubewake_delivery_delay_seconds", help, shared.delays.clone());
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

    fn of_engine(core: &mut Core) -> Self {
        let mut snapshot = Self::default();
        let mut needs = Vec::new();
        let mut reported = Vec::new();
        for (id, wait) in core.rules().filter_map(|(id, rule)| Some((id, rule.as_wait()?.clone()))).collect::<Vec<_>>()
        {
            let labels = |need: &Need| vec![("rule", wait.name.to_string()), ("need", need.name.to_string())];
            let rows: Vec<_> = wait.needs.iter().map(labels).zip(core.blocked(id)).collect();
            if wait.report {
                reported.extend(rows.iter().cloned());
            }
            needs.extend(rows);
        }
        snapshot.add(OF_NEED, needs);
        snapshot.add(OF_REPORTED_NEED, reported);

        let mut clusters = HashMap::new();
        for (cluster, watch) in core.watches.iter().filter_map(|(_, watch)| Some((watch.spec.cluster.as_ref()?, watch)))
        {
            *clusters.entry(cluster).or_insert(false) |= watch.availability("") == Availability::Listed;
        }
        let in_state = |(state, is_connected): (&str, bool)| {
            (vec![("state", state.to_owned())], clusters.values().filter(|other| **other == is_connected).count())
        };
        snapshot.add(OF_CLUSTERS, [("connected", true), ("unreachable", false)].map(in_state));

        // Two watches of a kind may differ only in an object's name, which no label holds, so they are numbered.
        let watches = || {
            core.watches
                .iter()
                .map(|(id, watch)| (vec![("kind", watch.spec.kind.to_string()), ("watch", id.0.to_string())], watch))
        };
        snapshot.add(OF_WATCH, watches().map(|(labels, watch)| (labels, (watch.events, watch.store.len()))));
        let name_of = |state, Watch { spec, .. }: &Watch| match state {
            State::NotInstalled if spec.is_for_packs => "unavailable",
            State::Forbidden if spec.may_be_forbidden() => "unavailable",
            State::Listing => "listing",
            State::Watching => "watching",
            State::NotInstalled | State::Forbidden | State::Failing => "failing",
        };
        let in_each_state = watches().flat_map(|(labels, watch)| {
            ["listing", "watching", "failing", "unavailable"].map(|name| {
                let count = watch.streams.iter().filter(|stream| name_of(stream.state, watch) == name).count();
                ([labels.clone(), vec![("state", name.to_owned())]].concat(), count)
            })
        });
        snapshot.add(OF_STATE, in_each_state);
        let rules = || core.rules().map(|(id, rule)| (vec![("rule", rule.name.to_string())], id));
        snapshot.add(OF_RULE, rules().map(|(labels, id)| (labels, core.rule_stats(id))));
        snapshot.add(OF_READINESS, rules().map(|(labels, id)| (labels, core.can_run(id, Namespaces::All))));
        snapshot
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
