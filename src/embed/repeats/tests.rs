//! The repeats as a consumer sees them, with paused time.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::{StreamExt, channel::mpsc, stream::BoxStream};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    api::ObjectMeta,
    runtime::watcher::{
        self,
        Event::{Apply, Delete, Init, InitApply, InitDone},
    },
};

use super::{store::SETTLE, *};
use crate::embed::stores::Stores;

const SOON: Duration = Duration::from_millis(100);
const HOUR: Duration = Duration::from_secs(3600);

fn named(name: &str, version: u64) -> Secret {
    let metadata = ObjectMeta {
        namespace: Some("n".into()),
        name: Some(name.into()),
        resource_version: Some(version.to_string()),
        ..ObjectMeta::default()
    };
    Secret { metadata, ..Secret::default() }
}

fn secret(version: u64) -> Secret {
    named("other", version)
}

fn core(kind: &str) -> GroupKind {
    GroupKind::new("", kind)
}

fn of_rule(kind: &str, event: Event, version: &str) -> Request {
    let key = |kind| ObjectKey::new(&core(kind), "n", "a");
    let mut request = Request::generic(&"r".into(), key("Pod"), version.into());
    let cause = Arc::make_mut(&mut request.cause);
    cause.object = key(kind);
    cause.event = event;
    cause.catch_up = false;
    request
}

fn of_wait(versions: &[(&str, &str)]) -> Request {
    let mut request = of_rule("Pod", Event::Generic, "3");
    let versions = versions.iter().map(|(kind, version)| (core(kind), (*version).into()));
    Arc::make_mut(&mut request.cause).versions = Some(versions.collect());
    request
}

struct Consumer {
    sender: mpsc::UnboundedSender<Request>,
    stream: BoxStream<'static, Request>,
    stores: Arc<Stores>,
    resyncs: Arc<AtomicUsize>,
}

impl Consumer {
    fn new(settings: Settings) -> Self {
        let stores = Stores::new(settings);
        let (sender, receiver) = mpsc::unbounded();
        let resyncs = Arc::new(AtomicUsize::new(0));
        let counter = resyncs.clone();
        let stream = stores.repeat(receiver.boxed(), move || {
            counter.fetch_add(1, Ordering::Relaxed);
        });
        Self { sender, stream, stores, resyncs }
    }

    fn with_secrets() -> (Self, impl FnMut(&watcher::Event<Secret>)) {
        let consumer = Self::new(Settings { cap: 3, ..Settings::default() });
        let handler = consumer.stores.handler(core("Secret"));
        (consumer, handler)
    }

    /// How many requests come within `time`.
    async fn count(&mut self, time: Duration) -> usize {
        self.stream.by_ref().take_until(tokio::time::sleep(time)).count().await
    }

    async fn send(&mut self, request: Request) {
        self.sender.unbounded_send(request).unwrap();
        assert_eq!(self.count(SOON).await, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_comes_again_once_the_store_shows_its_version() {
    for arrival in [Apply(secret(20)), Delete(secret(100)), InitDone] {
        let (mut consumer, mut handler) = Consumer::with_secrets();
        consumer.send(of_rule("Secret", Event::Update, "20")).await;
        // An older request must not lower what is awaited.
        consumer.send(of_rule("Secret", Event::Update, "9")).await;
        [Apply(secret(9)), Init, InitApply(secret(21)), InitApply(secret(3))].iter().for_each(&mut handler);
        assert_eq!(consumer.count(SOON).await, 0);
        handler(&arrival);
        assert_eq!((consumer.count(SOON).await, consumer.count(HOUR).await), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn it_comes_at_the_deadline_and_again_however_late_the_store_is() {
    let (mut consumer, mut handler) = Consumer::with_secrets();
    consumer.send(of_rule("Secret", Event::Update, "20")).await;
    assert_eq!(consumer.count(Settings::default().max_wait - 3 * SOON).await, 0);
    assert_eq!((consumer.count(3 * SOON).await, consumer.count(HOUR).await), (1, 0));
    handler(&Apply(secret(20)));
    assert_eq!((consumer.count(SOON).await, consumer.count(HOUR).await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_never_reaches_the_version_repeats_it_after_each_backlog_and_not_for_later_events() {
    let (mut consumer, mut handler) = Consumer::with_secrets();
    consumer.send(of_wait(&[("Secret", "100")])).await;
    assert_eq!(consumer.count(HOUR).await, 1);
    for version in 80..85 {
        handler(&Apply(secret(version)));
        assert_eq!(consumer.count(SOON).await, 0);
    }
    assert_eq!((consumer.count(SETTLE).await, consumer.count(HOUR).await), (1, 0));
    [Init, InitApply(secret(90)), InitDone].iter().for_each(&mut handler);
    assert_eq!(consumer.count(HOUR).await, 1);
    handler(&Apply(secret(101)));
    assert_eq!(consumer.count(HOUR).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_waits_request_comes_again_for_each_store_that_was_behind() {
    let (mut consumer, mut secrets) = Consumer::with_secrets();
    let mut others = consumer.stores.handler(core("Other"));
    consumer.send(of_wait(&[("Other", "30"), ("Pod", "3"), ("Secret", "20")])).await;
    secrets(&Apply(secret(20)));
    assert_eq!(consumer.count(SOON).await, 1);
    others(&Apply(secret(29)));
    assert_eq!(consumer.count(SOON).await, 0);
    others(&Delete(secret(30)));
    assert_eq!((consumer.count(SOON).await, consumer.count(HOUR).await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_a_relist_found_waits_for_the_deletion_of_that_object() {
    let (mut consumer, mut handler) = Consumer::with_secrets();
    let mut request = of_rule("Secret", Event::Delete, "20");
    Arc::make_mut(&mut request.cause).catch_up = true;
    consumer.send(request).await;
    assert_eq!(consumer.count(HOUR).await, 1);
    [Apply(named("a", 20)), Delete(secret(21))].iter().for_each(&mut handler);
    assert_eq!(consumer.count(HOUR).await, 0);
    handler(&Delete(named("a", 22)));
    assert_eq!((consumer.count(SOON).await, consumer.count(HOUR).await), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn it_comes_once_where_the_stores_are_there_and_twice_where_no_handler_can_tell() {
    let update = |kind, version| of_rule(kind, Event::Update, version);
    let (mut consumer, mut handler) = Consumer::with_secrets();
    handler(&Apply(secret(20)));
    drop(consumer.stores.handler::<Secret>(core("ConfigMap")));
    for (request, repeats) in [
        (update("Secret", "20"), 0),
        (update("Secret", "3"), 0),
        (update("Secret", ""), 1),
        (update("Secret", "opaque"), 1),
        (update("ConfigMap", "99"), 1),
        (update("Pod", "99"), 1),
        (of_wait(&[("Secret", "20"), ("Node", "5")]), 1),
    ] {
        consumer.send(request.clone()).await;
        assert_eq!(consumer.count(HOUR).await, repeats, "{request:?}");
    }
    // The rule's mapper may have read a Node that this store lacks.
    let _nodes = consumer.stores.handler::<Secret>(core("Node"));
    consumer.send(update("Secret", "20")).await;
    assert_eq!(consumer.count(HOUR).await, 1);
}

#[tokio::test(start_paused = true)]
async fn without_a_store_the_repeat_counts_from_the_last_request_and_can_be_turned_off() {
    let mut consumer = Consumer::new(Settings::default());
    for _ in 0..2 {
        consumer.send(of_rule("Secret", Event::Update, "20")).await;
        assert_eq!(consumer.count(Duration::from_secs(4)).await, 0);
    }
    assert_eq!((consumer.count(Duration::from_secs(1)).await, consumer.count(HOUR).await), (1, 0));

    let mut consumer = Consumer::new(Settings { repeat_after: Duration::ZERO, ..Settings::default() });
    consumer.send(of_rule("Secret", Event::Update, "20")).await;
    assert_eq!(consumer.count(HOUR).await, 0);
}

#[tokio::test(start_paused = true)]
async fn past_the_cap_everything_is_requested_but_only_if_the_store_was_behind() {
    for (version, resyncs) in [(15, 1), (20, 1), (21, 0)] {
        let (mut consumer, mut handler) = Consumer::with_secrets();
        for number in 0..10 {
            let mut request = of_wait(&[("Secret", "20")]);
            request.target.name = number.to_string().into();
            consumer.send(request).await;
        }
        assert_eq!(consumer.count(HOUR).await, 10);
        assert_eq!(consumer.resyncs.load(Ordering::Relaxed), 0);
        handler(&Apply(secret(version)));
        assert!(consumer.count(HOUR).await <= 3, "more are remembered than the cap allows");
        assert_eq!(consumer.resyncs.load(Ordering::Relaxed), resyncs);
    }
}

#[test]
fn a_delay_is_reported_once_and_as_certain_only_with_proof() {
    let start = Instant::now();
    let certainties = |repeats: &mut Repeats, hours: u32| {
        repeats.advance(start + hours * HOUR);
        repeats.due.delays.drain(..).map(|delay| delay.is_certain).collect::<Vec<_>>()
    };
    let mut repeats = Repeats::new(Settings::default());
    repeats.add_store(StoreId(0), core("Secret"));
    let mut of_cause = repeats.for_another_consumer();
    of_cause.sent(&of_rule("Secret", Event::Update, "20"), start);
    assert_eq!(certainties(&mut of_cause, 1), [true]);
    of_cause.sent(&of_rule("Secret", Event::Update, "21"), start + HOUR);
    assert_eq!(certainties(&mut of_cause, 2), [false; 0]);

    repeats.sent(&of_wait(&[("Secret", "20")]), start);
    assert_eq!(certainties(&mut repeats, 1), [false]);
    repeats.observe(StoreId(0), &StoreEvent::Applied(19), start + HOUR);
    assert_eq!(certainties(&mut repeats, 2), [true]);
}
