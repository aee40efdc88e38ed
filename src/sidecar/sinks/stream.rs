//! Serves requests as lines of JSON. Each subscriber has a queue of its own, which is read as fast as it reads.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Query, State},
    response::{IntoResponse, Response},
    routing::get,
};
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use http::{
    HeaderMap, StatusCode,
    header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE},
};
use subtle::ConstantTimeEq;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::read_token;
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::printable,
    },
    language::rules::{RuleOrWait, woken_kinds},
    model::{group_kind::GroupKind, kind::KindRef},
    runtime::delivery::dispatcher::Interest,
    sidecar::{
        flags::SinkFlags,
        pace::Policy,
        schedule::{Job, Outcome},
        sink_queue::{SinkQueue, json_lines},
        state::Shared,
    },
};

const HEARTBEAT: Duration = Duration::from_secs(10);

struct Server {
    shared: Arc<Shared>,
    policy: Policy,
    token_file: Option<PathBuf>,
    closing: watch::Receiver<bool>,
}

/// Listens at once. What it gives serves until `closing` is true, and then ends each stream cleanly.
pub(in crate::sidecar) async fn bind(
    flags: &SinkFlags,
    policy: Policy,
    shared: Arc<Shared>,
    mut closing: watch::Receiver<bool>,
) -> Result<BoxFuture<'static, ()>> {
    flags.stream_token_file.as_deref().map(read_token).transpose()?;
    let server = Server { shared, policy, token_file: flags.stream_token_file.clone(), closing: closing.clone() };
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
    let Some(rules) = server.shared.runtime().map(|runtime| runtime.status().rules) else {
        return (StatusCode::SERVICE_UNAVAILABLE, "kubewake is shutting down\n").into_response();
    };
    let (interest, policy) = match read_query(&query, &rules, server.policy) {
        Ok(asked) => asked,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{}\n", printable(error.message()))).into_response(),
    };
    let lines = futures::stream::unfold(Subscriber::new(server, interest, policy).await, async |mut subscriber| {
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

/// The requests that a subscriber wants, and its own variant of the sink's `policy`.
fn read_query(query: &[(String, String)], rules: &[RuleOrWait], mut policy: Policy) -> Result<(Interest, Policy)> {
    let mut interest = Interest::default();
    for (key, value) in query {
        match key.as_str() {
            "kind" => interest.kinds.push(target_kind(value, rules)?),
            "rule" => interest.rules.push(value.into()),
            "repeat" => match value.as_str() {
                "true" => {}
                "false" => policy.repeat_after = None,
                _ => return Err(Error::new(format!("`repeat` must be `true` or `false`, and not `{value}`"))),
            },
            _ => {
                return Err(Error::new(format!(
                    "unknown parameter `{key}`; there are only `kind`, `rule` and `repeat`"
                )));
            }
        }
    }
    interest.check_names(rules).map(|()| (interest, policy))
}

fn target_kind(text: &str, rules: &[RuleOrWait]) -> Result<GroupKind> {
    let kind = text.parse().ok().map(|named: KindRef| named.kind);
    kind.filter(|kind| rules.iter().any(|rule| rule.wakes(kind)))
        .ok_or_else(|| Error::new(format!("no rule targets `{text}`; the rules target {}", woken_kinds(rules))))
}

/// It is dropped when the connection ends.
struct Subscriber {
    server: Arc<Server>,
    queue: Arc<SinkQueue>,
    closing: watch::Receiver<bool>,
    heartbeat_at: Instant,
    batches: BoxStream<'static, Vec<Job>>,
}

impl Subscriber {
    async fn new(server: Arc<Server>, interest: Interest, policy: Policy) -> Self {
        let queue = server.shared.new_queue(policy);
        let closing = server.closing.clone();
        let heartbeat_at = Instant::now() + HEARTBEAT;
        let subscriber = Self {
            batches: queue.clone().batches().boxed(),
            server: server.clone(),
            queue: queue.clone(),
            closing,
            heartbeat_at,
        };
        server.shared.subscribe(interest, &queue).await;
        tracing::info!(subscribers = server.shared.subscribers(), "a subscriber has come");
        subscriber
    }

    async fn next_lines(&mut self) -> Option<Vec<u8>> {
        tokio::select! {
            biased;
            () = sleep_until(self.heartbeat_at) => {
                self.heartbeat_at = Instant::now() + HEARTBEAT;
                Some(b"\n".to_vec())
            }
            Some(jobs) = self.batches.next() => {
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
        self.server.shared.unsubscribe(&self.queue);
        tracing::info!(subscribers = self.server.shared.subscribers(), "a subscriber has left");
    }
}
