//! Kubernetes Events, with the limits of client-go's recorder. They are written on the side, so no wake waits for one.

use std::{
    num::NonZeroUsize,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Client, Resource,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    core::Request,
};
use lru::LruCache;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::pace::Bucket;
use crate::{
    diagnostic::text::printable,
    model::selector::is_dns_name,
    runtime::cluster::{
        error::ApiError,
        permissions::DEFAULT_NAMESPACE,
        response::{call, call_if_found, patiently},
    },
};

/// These are client-go's numbers.
const QUEUED: usize = 1000;
const REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
const BURST: f64 = 25.0;
const RATE: f64 = 1.0 / 300.0;
/// From this many messages on, with one reason and no pause of `SIMILAR_FOR`, they are combined.
const SIMILAR: usize = 10;
const SIMILAR_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Woken,
    MissedWakeUp,
    WakeIgnored,
}

impl Reason {
    fn event_type(self) -> &'static str {
        if self == Self::Woken { "Normal" } else { "Warning" }
    }
}

enum Item {
    Event(Box<ObjectReference>, Reason, String),
    Flush(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(super) struct Recorder(mpsc::Sender<Item>);

impl Recorder {
    /// It writes for as long as the future runs.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (sender, items) = mpsc::channel(QUEUED);
        (Self(sender), write_all(client, items))
    }

    /// Drops the Event if too many are waiting.
    pub fn record(&self, object: ObjectReference, reason: Reason, message: String) {
        if self.0.try_send(Item::Event(Box::new(object), reason, message)).is_err() {
            tracing::debug!("an Event is dropped, since {QUEUED} are waiting");
        }
    }

    /// Waits until those that have been recorded have been tried.
    pub async fn flush(&self) {
        let (done, is_done) = oneshot::channel();
        drop(self.0.send(Item::Flush(done)).await);
        is_done.await.unwrap_or_default();
    }
}

async fn write_all(client: Client, mut items: mpsc::Receiver<Item>) {
    let mut correlator = Correlator::new();
    let mut failures = 0_u64;
    while let Some(item) = items.recv().await {
        let (object, reason, message) = match item {
            Item::Event(object, reason, message) => (object, reason, message),
            Item::Flush(done) => {
                drop(done);
                continue;
            }
        };
        let Some(event) = correlator.correlate(*object, reason, message, Instant::now()) else { continue };
        match patiently(|| write(&client, &event)).await {
            Ok(()) => failures = 0,
            Err(error) => {
                failures += 1;
                if failures.is_power_of_two() {
                    let name = printable(event.involved_object.name.as_deref().unwrap_or_default());
                    tracing::warn!(failures, "cannot write an Event about {name}: {error}; the wakes go on without");
                }
            }
        }
    }
}

async fn write(client: &Client, event: &Event) -> Result<(), ApiError> {
    let ObjectMeta { name: Some(name), namespace: Some(namespace), .. } = &event.metadata else { return Ok(()) };
    let events = Request::new(Event::url_path(&(), Some(namespace)));
    if event.count > Some(1) {
        let patch = json!({"count": event.count, "lastTimestamp": event.last_timestamp, "message": event.message});
        let request = events.patch(name, &PatchParams::default(), &Patch::Merge(patch));
        // The server keeps an Event for an hour.
        if call_if_found::<IgnoredAny>(client, request).await?.is_some() {
            return Ok(());
        }
    }
    let request = events.create(&PostParams::default(), json!(event).to_string().into_bytes());
    call::<IgnoredAny>(client, request).await.map(drop)
}

/// Decides which Events are written, and which of those only add to the count of an earlier one.
struct Correlator(LruCache<(Option<String>, &'static str), History>);

/// Of one object and one type of Event.
struct History {
    bucket: Bucket,
    series: Vec<Series>,
}

struct Series {
    reason: Reason,
    /// There is none for those that are combined.
    message: Option<String>,
    first: Timestamp,
    last: Instant,
    count: i32,
}

impl Correlator {
    fn new() -> Self {
        Self(LruCache::sparse(REMEMBERED))
    }

    fn correlate(&mut self, object: ObjectReference, reason: Reason, message: String, now: Instant) -> Option<Event> {
        let fresh = || History { bucket: Bucket::new(Some(RATE), BURST, now), series: Vec::new() };
        let History { bucket, series } = self.0.get_or_insert_mut((object.uid.clone(), reason.event_type()), fresh);
        if !series.iter().any(|old| old.reason == reason && now < old.last + SIMILAR_FOR) {
            series.retain(|old| old.reason != reason || old.message.as_ref() == Some(&message));
        }
        let others = series.iter().filter(|old| old.reason == reason && old.message.as_ref() != Some(&message));
        let own = (others.count() + 1 < SIMILAR).then(|| message.clone());
        let message = if own.is_some() { message } else { format!("(combined from similar events): {message}") };
        let known = series.iter().position(|old| old.reason == reason && old.message == own);
        let at = known.unwrap_or_else(|| {
            series.push(Series { reason, message: own, first: Timestamp::now(), last: now, count: 0 });
            series.len() - 1
        });
        let series = &mut series[at];
        series.last = now;
        series.count = series.count.saturating_add(1);
        if !bucket.wait(now).is_zero() {
            return None;
        }
        bucket.spend(now);

        let named = |prefix: &str| format!("{prefix}.{:x}", series.first.as_nanosecond());
        let name = object.name.as_deref().map(named).filter(|name| is_dns_name(name));
        Some(Event {
            metadata: ObjectMeta {
                name: name.or_else(|| Some(named("kubewake"))),
                namespace: object.namespace.clone().or_else(|| Some(DEFAULT_NAMESPACE.to_owned())),
                ..ObjectMeta::default()
            },
            involved_object: object,
            type_: Some(reason.event_type().to_owned()),
            reason: Some(format!("{reason:?}")),
            message: Some(message),
            count: Some(series.count),
            first_timestamp: Some(Time(series.first)),
            last_timestamp: Some(Time(Timestamp::now())),
            source: Some(EventSource { component: Some("kubewake".to_owned()), host: None }),
            reporting_component: Some("kubewake".to_owned()),
            ..Event::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str) -> ObjectReference {
        ObjectReference { name: Some(name.to_owned()), uid: Some(name.to_owned()), ..ObjectReference::default() }
    }

    #[test]
    fn an_object_gets_25_events_of_a_type_and_then_one_in_five_minutes() {
        let mut correlator = Correlator::new();
        let start = Instant::now();
        let mut count = |name, reason, seconds| {
            let now = start + Duration::from_secs(seconds);
            correlator.correlate(object(name), reason, "the same".to_owned(), now).and_then(|event| event.count)
        };
        assert_eq!(
            (0..30).filter_map(|_| count("a", Reason::Woken, 0)).collect::<Vec<_>>(),
            (1..=25).collect::<Vec<_>>()
        );
        assert_eq!([count("b", Reason::Woken, 0), count("a", Reason::WakeIgnored, 0)], [Some(1); 2]);
        assert_eq!([299, 301, 302].map(|seconds| count("a", Reason::Woken, seconds)), [None, Some(32), None]);
    }

    #[test]
    fn from_the_tenth_message_on_they_are_combined_until_there_is_a_pause() {
        let mut correlator = Correlator::new();
        let start = Instant::now();
        let mut event = |number: usize, now| correlator.correlate(object("a"), Reason::Woken, number.to_string(), now);
        let events = (1..=12).filter_map(|number| event(number, start)).collect::<Vec<_>>();
        assert_eq!(
            events.iter().filter_map(|event| event.count).collect::<Vec<_>>(),
            [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 3]
        );
        assert_eq!(events[8].message.as_deref(), Some("9"));
        assert_eq!(events[11].message.as_deref(), Some("(combined from similar events): 12"));
        assert_eq!(events[9].metadata.name, events[11].metadata.name);
        assert_eq!(event(13, start + SIMILAR_FOR).unwrap().message.as_deref(), Some("13"));
    }

    #[test]
    fn its_name_is_valid_whatever_the_objects_is() {
        for name in ["system:node", "A b", &"x".repeat(250)] {
            let event = Correlator::new().correlate(object(name), Reason::Woken, String::new(), Instant::now());
            assert!(event.unwrap().metadata.name.unwrap().starts_with("kubewake."));
        }
    }
}
