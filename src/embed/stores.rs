//! Repeats a request when a store of the consumer's own has caught up with what the engine had seen.
//!
//! The engine's watches are not the consumer's. A reconciler that reads a store which is behind goes back to sleep, and
//! no later event would wake it.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use kube::{Resource, runtime::watcher};
use smol_str::SmolStr;
use tokio::time::{Instant, sleep_until};

use crate::{
    delivery::queue::Queue,
    model::{change::Event, group_kind::GroupKind, kind::ObjectKey, request::Request},
    sync::lock,
};

const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(10);
/// Polling costs a request a fixed number of looks, however many events the stores get meanwhile.
const POLL: Duration = Duration::from_millis(25);
/// A version that no store reaches, which leaves the deadline.
const UNKNOWN: u64 = u64::MAX;

/// How far each of the consumer's stores has got, for as long as its event handler lives.
pub(super) struct Stores {
    versions: Mutex<Vec<(GroupKind, Weak<AtomicU64>)>>,
    max_wait: Duration,
}

impl Stores {
    pub fn new(max_wait: Option<Duration>) -> Arc<Self> {
        Arc::new(Self { versions: Mutex::default(), max_wait: max_wait.unwrap_or(DEFAULT_MAX_WAIT) })
    }

    pub fn handler<K: Resource>(&self, kind: GroupKind) -> impl FnMut(&watcher::Event<K>) + Send + use<K> {
        let (reached, mut listed) = (Arc::new(AtomicU64::new(0)), 0);
        let mut versions = lock(&self.versions);
        versions.retain(|(_, reached)| reached.strong_count() > 0);
        versions.push((kind, Arc::downgrade(&reached)));
        let version_of = |object: &K| object.meta().resource_version.as_ref().and_then(|text| text.parse().ok());
        move |event| match event {
            watcher::Event::Apply(object) | watcher::Event::Delete(object) => {
                reached.store(version_of(object).unwrap_or(0), Ordering::Release);
            }
            // A store shows none of a list until it is complete.
            watcher::Event::Init => listed = 0,
            watcher::Event::InitApply(object) => listed = listed.max(version_of(object).unwrap_or(0)),
            watcher::Event::InitDone => reached.store(listed, Ordering::Release),
        }
    }

    /// The stores that have yet to see what led to `request`.
    fn behind(&self, request: &Request) -> Vec<Lag> {
        let stores = lock(&self.versions);
        let lags = versions_seen(request).flat_map(|(kind, wanted)| {
            let of_kind = stores.iter().filter(move |(stored, _)| stored == kind);
            of_kind.filter_map(move |(_, reached)| Some(Lag { reached: reached.upgrade()?, wanted }))
        });
        lags.filter(Lag::lasts).collect()
    }

    /// Gives each of `requests` at once, and again as each store that was behind it catches up.
    pub fn repeat(self: Arc<Self>, requests: BoxStream<'static, Request>) -> BoxStream<'static, Request> {
        let repeater = Repeater {
            stores: self,
            requests,
            awaited: HashMap::new(),
            due: Queue::default(),
            poll_at: Instant::now(),
        };
        futures::stream::unfold(repeater, async |mut repeater| Some((repeater.next().await?, repeater))).fuse().boxed()
    }
}

/// How far the engine had got in each kind that matters to `request`: those of a wait, or that of a rule's cause.
fn versions_seen(request: &Request) -> impl Iterator<Item = (&GroupKind, u64)> {
    let cause = &request.cause;
    // A delete that a relist found has the object's last known version, and not the deletion's.
    let is_inferred = cause.event == Event::Delete && cause.catch_up;
    let of_rule = cause.versions.is_none().then(|| (&cause.object.kind, cause.resource_version(), !is_inferred));
    let of_wait =
        cause.versions.iter().flat_map(|all| all.iter()).map(|(kind, version)| (kind, version.as_str(), true));
    let given = of_wait.chain(of_rule).filter(|(_, version, _)| !version.is_empty());
    given.map(|(kind, version, is_exact)| (kind, version.parse().ok().filter(|_| is_exact).unwrap_or(UNKNOWN)))
}

struct Lag {
    reached: Arc<AtomicU64>,
    wanted: u64,
}

impl Lag {
    fn lasts(&self) -> bool {
        self.reached.load(Ordering::Acquire) < self.wanted
    }
}

struct Awaited {
    request: Request,
    lags: Vec<Lag>,
    since: Instant,
}

struct Repeater {
    stores: Arc<Stores>,
    requests: BoxStream<'static, Request>,
    /// By rule and target.
    awaited: HashMap<(SmolStr, ObjectKey), Awaited>,
    due: Queue,
    poll_at: Instant,
}

impl Repeater {
    async fn next(&mut self) -> Option<Request> {
        loop {
            if let Some(request) = self.due.pop() {
                return Some(request);
            }
            let request = if self.awaited.is_empty() {
                self.requests.next().await?
            } else {
                tokio::select! {
                    biased;
                    () = sleep_until(self.poll_at) => {
                        self.poll();
                        continue;
                    }
                    request = self.requests.next() => request?,
                }
            };
            // Before the request leaves, or a store could catch up unnoticed just after the reconciler has read it.
            self.await_stores(&request);
            return Some(request);
        }
    }

    fn await_stores(&mut self, request: &Request) {
        let mut lags = self.stores.behind(request);
        if lags.is_empty() {
            return;
        }
        let key = (request.cause.rule.clone(), request.target.clone());
        for earlier in self.awaited.remove(&key).into_iter().flat_map(|earlier| earlier.lags) {
            match lags.iter_mut().find(|lag| Arc::ptr_eq(&lag.reached, &earlier.reached)) {
                Some(lag) => lag.wanted = lag.wanted.max(earlier.wanted),
                None => lags.push(earlier),
            }
        }
        self.awaited.insert(key, Awaited { request: request.clone(), lags, since: Instant::now() });
    }

    fn poll(&mut self) {
        let now = Instant::now();
        self.poll_at = now + POLL;
        self.awaited.retain(|_, Awaited { request, lags, since }| {
            let (before, is_in_time) = (lags.len(), now - *since < self.stores.max_wait);
            lags.retain(|lag| is_in_time && lag.lasts());
            if lags.len() < before {
                self.due.push(request.clone());
            }
            !lags.is_empty()
        });
        if self.awaited.is_empty() {
            self.awaited.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::channel::mpsc;
    use k8s_openapi::api::core::v1::Secret;
    use kube::{
        api::ObjectMeta,
        runtime::watcher::Event::{Apply, Delete, Init, InitApply, InitDone},
    };

    use super::*;

    fn secret(version: u64) -> Secret {
        let metadata = ObjectMeta { resource_version: Some(version.to_string()), ..ObjectMeta::default() };
        Secret { metadata, ..Secret::default() }
    }

    fn request(kind: &str, event: Event, version: &str, catch_up: bool) -> Request {
        let key = |kind| ObjectKey::new(&GroupKind::new("", kind), "n", "a");
        let mut request = Request::generic(&"r".into(), key("Pod"), version.into());
        let cause = Arc::make_mut(&mut request.cause);
        (cause.object, cause.event, cause.catch_up) = (key(kind), event, catch_up);
        request
    }

    /// A consumer with a store of Secrets.
    struct Scene {
        sender: mpsc::UnboundedSender<Request>,
        stream: BoxStream<'static, Request>,
        stores: Arc<Stores>,
    }

    impl Scene {
        fn new() -> (Self, impl FnMut(&watcher::Event<Secret>)) {
            let (stores, (sender, receiver)) = (Stores::new(None), mpsc::unbounded());
            let handler = stores.handler(GroupKind::new("", "Secret"));
            (Self { sender, stream: stores.clone().repeat(receiver.boxed()), stores }, handler)
        }

        /// How many requests come within `time`.
        async fn count(&mut self, time: Duration) -> usize {
            self.stream.by_ref().take_until(tokio::time::sleep(time)).count().await
        }

        async fn soon(&mut self) -> usize {
            self.count(4 * POLL).await
        }

        async fn send(&mut self, request: Request) {
            self.sender.unbounded_send(request).unwrap();
            assert_eq!(self.soon().await, 1);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_comes_again_once_the_store_shows_its_version() {
        for arrival in [vec![Apply(secret(20))], vec![Delete(secret(100))], vec![InitDone]] {
            let (mut scene, mut handler) = Scene::new();
            scene.send(request("Secret", Event::Update, "20", false)).await;
            // An older request must not lower what is awaited.
            scene.send(request("Secret", Event::Update, "9", false)).await;
            [Apply(secret(9)), Init, InitApply(secret(21)), InitApply(secret(3))].iter().for_each(&mut handler);
            assert_eq!(scene.soon().await, 0);
            arrival.iter().for_each(&mut handler);
            assert_eq!((scene.soon().await, scene.count(2 * DEFAULT_MAX_WAIT).await), (1, 0));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_waits_request_comes_again_for_each_store_that_was_behind() {
        let (mut scene, mut secrets) = Scene::new();
        let mut others = scene.stores.handler(GroupKind::new("", "Other"));
        let mut timer = request("Pod", Event::Generic, "3", false);
        let seen = |kind, version: &str| (GroupKind::new("", kind), version.into());
        Arc::make_mut(&mut timer.cause).versions = Some([seen("Other", "30"), seen("Secret", "20")].into());
        scene.send(timer).await;
        secrets(&Apply(secret(30)));
        assert_eq!(scene.soon().await, 1);
        others(&Apply(secret(29)));
        assert_eq!(scene.soon().await, 0);
        others(&Delete(secret(30)));
        assert_eq!((scene.soon().await, scene.count(2 * DEFAULT_MAX_WAIT).await), (1, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn it_comes_once_where_no_store_is_behind() {
        let (mut scene, mut handler) = Scene::new();
        handler(&Apply(secret(20)));
        drop(scene.stores.handler::<Secret>(GroupKind::new("", "ConfigMap")));
        for (kind, version) in [("Secret", "20"), ("Secret", "3"), ("Secret", ""), ("Node", "99"), ("ConfigMap", "99")]
        {
            scene.send(request(kind, Event::Update, version, false)).await;
        }
        assert_eq!(scene.count(2 * DEFAULT_MAX_WAIT).await, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn it_comes_again_at_the_deadline_where_the_store_cannot_tell() {
        for (event, version, catch_up) in
            [(Event::Update, "21", false), (Event::Update, "opaque", false), (Event::Delete, "20", true)]
        {
            let (mut scene, mut handler) = Scene::new();
            handler(&Apply(secret(20)));
            scene.send(request("Secret", event, version, catch_up)).await;
            assert_eq!(scene.count(DEFAULT_MAX_WAIT - 8 * POLL).await, 0);
            assert_eq!((scene.count(8 * POLL).await, scene.count(2 * DEFAULT_MAX_WAIT).await), (1, 0));
        }
    }
}
