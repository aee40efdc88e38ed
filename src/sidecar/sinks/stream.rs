//! Serves requests as lines of JSON. Each subscriber has a queue of its own, which is read as fast as it reads.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{FutureExt, future::BoxFuture};
use http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use subtle::ConstantTimeEq;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep_until},
};

use super::read_token;
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::printable,
    },
    model::kind::KindRef,
    plan::Plan,
    rules::woken_kinds,
    sidecar::{
        flags::SinkFlags,
        hub::{Hub, Kinds},
        pace::Policy,
        schedule::Outcome,
        sink_queue::{SinkQueue, json_lines},
    },
};

const HEARTBEAT: Duration = Duration::from_secs(10);

struct Server {
    hub: Arc<Hub>,
    policy: Policy,
    token_file: Option<PathBuf>,
    closing: watch::Receiver<bool>,
}

/// Listens at once. What it gives serves until `closing` is true, and then ends each stream cleanly.
pub(in crate::sidecar) async fn bind(
    flags: &SinkFlags,
    policy: Policy,
    hub: Arc<Hub>,
    mut closing: watch::Receiver<bool>,
) -> Result<BoxFuture<'static, ()>> {
    flags.stream_token_file.as_deref().map(read_token).transpose()?;
    let server = Server { hub, policy, token_file: flags.stream_token_file.clone(), closing: closing.clone() };
    let routes = Router::new().route("/v1/requests", get(subscribe)).with_state(Arc::new(server));
    flags
        .stream_listen
        .bind("the stream", routes, async move { drop(closing.wait_for(|closing| *closing).await) })
        .await
}

async fn subscribe(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    Query(query): Query<Vec<(String, String)>>,
) -> Response {
    match server.token_file.as_deref().map(read_token) {
        Some(Ok(token)) if !bears(&headers, &token) => {
            let challenge = [(WWW_AUTHENTICATE, "Bearer")];
            return (StatusCode::UNAUTHORIZED, challenge, "the bearer token is missing or wrong\n").into_response();
        }
        Some(Err(error)) => {
            tracing::warn!("a subscriber is turned away: {}", error.message());
            return (StatusCode::SERVICE_UNAVAILABLE, "kubewake cannot read its token file\n").into_response();
        }
        _ => {}
    }
    let Some(driver) = server.hub.current_driver() else {
        return (StatusCode::SERVICE_UNAVAILABLE, "kubewake is shutting down\n").into_response();
    };
    let kinds = match wanted_kinds(&query, driver.plan()) {
        Ok(kinds) => kinds,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{}\n", printable(error.message()))).into_response(),
    };
    let lines = futures::stream::unfold(Subscriber::new(server, kinds), async |mut subscriber| {
        subscriber.next_lines().await.map(|lines| (Ok::<_, Infallible>(lines), subscriber))
    });
    ([(CONTENT_TYPE, "application/x-ndjson"), (CACHE_CONTROL, "no-store")], Body::from_stream(lines)).into_response()
}

fn bears(headers: &HeaderMap, token: &str) -> bool {
    let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && given.trim().as_bytes().ct_eq(token.as_bytes()).into()
    })
}

fn wanted_kinds(query: &[(String, String)], plan: &Plan) -> Result<Kinds> {
    let rules = || plan.rules.iter().map(|planned| &*planned.rule);
    let wanted = |(key, value): &(String, String)| {
        if key != "kind" {
            return Err(Error::new(format!("unknown parameter `{key}`; there is only `kind`")));
        }
        let kind = value.parse().ok().map(|named: KindRef| named.kind);
        kind.filter(|kind| rules().any(|rule| rule.wakes(kind)))
            .ok_or_else(|| Error::new(format!("no rule targets `{value}`; the rules target {}", woken_kinds(rules()))))
    };
    query.iter().map(wanted).collect::<Result<_>>().map(Kinds)
}

/// It is dropped when the connection ends.
struct Subscriber {
    server: Arc<Server>,
    queue: Arc<SinkQueue>,
    closing: watch::Receiver<bool>,
    heartbeat_at: Instant,
    _catching_up: JoinSet<()>,
}

impl Subscriber {
    fn new(server: Arc<Server>, kinds: Kinds) -> Self {
        let queue = SinkQueue::new(server.policy);
        let has_gaps = server.hub.subscribe(&kinds, &queue);
        let (hub, filled) = (server.hub.clone(), queue.clone());
        let mut catch_up =
            async move { hub.catch_up(&kinds, has_gaps, |requests| filled.push(kinds.filter(requests))).await }.boxed();
        // As far as it gets without waiting, it runs before the first line leaves, so that it merges with the history.
        let mut rest = JoinSet::new();
        if (&mut catch_up).now_or_never().is_none() {
            rest.spawn(catch_up);
        }
        tracing::info!(subscribers = server.hub.subscribers(), "a subscriber has come");
        let (closing, heartbeat_at) = (server.closing.clone(), Instant::now() + HEARTBEAT);
        Self { server, queue, closing, heartbeat_at, _catching_up: rest }
    }

    async fn next_lines(&mut self) -> Option<Vec<u8>> {
        tokio::select! {
            biased;
            () = sleep_until(self.heartbeat_at) => {
                self.heartbeat_at = Instant::now() + HEARTBEAT;
                Some(b"\n".to_vec())
            }
            jobs = self.queue.next_batch() => {
                let lines = json_lines(&jobs);
                self.queue.finish(jobs, &Outcome::Sent);
                Some(lines)
            }
            _ = self.closing.wait_for(|closing| *closing) => None,
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.server.hub.unsubscribe(&self.queue);
        tracing::info!(subscribers = self.server.hub.subscribers(), "a subscriber has left");
    }
}
