//! A [`Watcher`] as a `Stream`: this makes its calls, and decodes the answers.

use std::time::Duration;

use futures::{AsyncReadExt, StreamExt, stream::BoxStream};
use http::header::ACCEPT;
use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::Request,
};
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    discovery::{Discovery, Resource},
    error::ApiError,
    query::Query,
    response::{self, Body, MAX_RETRIES},
    watcher::{Call, Mode, Reply, Watcher},
};
use crate::{
    engine::watches::event::WatchEvent,
    model::value::{
        cursor::Cursor,
        decode::{Object, TypeMeta, decode_object},
        digest,
    },
    runtime::wire::decoder::{EventDecoder, Piece},
};

const PAGE_SIZE: u32 = 500;
/// kube refuses a longer `timeoutSeconds`.
const MAX_WATCH_SECONDS: u64 = 290;
const BRIEF_WATCH_SECONDS: u64 = 3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct WatchConfig {
    /// The server is asked to end each watch after this, and up to a quarter more. That finds a silent connection,
    /// and it bounds how long a firing stays open.
    pub watch_timeout: Duration,
    /// For one page of a list, or as many objects of a list that has no pages.
    pub list_timeout: Duration,
    pub compress_lists: bool,
}

impl Default for WatchConfig {
    fn default() -> Self {
        Self { watch_timeout: Duration::from_secs(60), list_timeout: Duration::from_secs(60), compress_lists: true }
    }
}

/// Each item holds the events that arrived together.
pub(crate) type Events = BoxStream<'static, Vec<WatchEvent>>;

/// Retries whatever fails. It ends only if there is nothing more to ask for.
pub(crate) fn watch(client: Client, query: Query, config: WatchConfig, known: Option<Resource>, mode: Mode) -> Events {
    let watcher = Watcher::new(&query, known, mode);
    futures::stream::unfold(Connection::new(client, query, config, watcher), async |mut connection| {
        connection.next_events().await.map(|events| (events, connection))
    })
    .boxed()
}

/// Reads one consistent list. It waits for a busy server, and gives up on any other error. An object may come twice.
#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) async fn list(
    client: &Client,
    query: &Query,
    config: WatchConfig,
    resource: &Resource,
    mut each: impl FnMut(Object),
) -> Result<(), ApiError> {
    let mut watcher = Watcher::new(query, Some(resource.clone()), Mode::ListOnce);
    watcher.be_quiet();
    let mut connection = Connection::new(client.clone(), query.clone(), config, watcher);
    let mut refusals = 0;
    while let Some(events) = connection.next_events().await {
        for event in events {
            if let WatchEvent::Object(_, object) = event {
                refusals = 0;
                each(object);
            }
        }
        if let Some(error) = connection.error.take() {
            refusals += 1;
            if !matches!(error.code(), Some(410 | 429)) || refusals > MAX_RETRIES {
                return Err(error);
            }
        }
    }
    Ok(())
}

struct Connection {
    client: Client,
    query: Query,
    config: WatchConfig,
    watcher: Watcher,
    answer: Option<Answer>,
    /// The last one.
    error: Option<ApiError>,
}

/// A call that the server has accepted.
struct Answer {
    body: Body,
    decoder: EventDecoder,
    meta: TypeMeta,
    deadline: Deadline,
    /// The server was asked to end it after this long.
    lasts: Duration,
    started: Instant,
    /// How many items of a list it has given, until that ends.
    listed: Option<u32>,
}

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    limit: Duration,
}

impl Deadline {
    fn after(from: Instant, limit: Duration) -> Self {
        Self { at: from + limit, limit }
    }

    /// A little after the server should have ended a watch.
    fn of_watch(started: Instant, lasts: Duration) -> Self {
        Self::after(started, lasts + lasts.clamp(Duration::from_secs(3), Duration::from_secs(10)))
    }

    async fn bound<T>(self, work: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
        timeout_at(self.at, work).await.unwrap_or(Err(ApiError::TimedOut(self.limit)))
    }
}

impl Connection {
    fn new(client: Client, query: Query, config: WatchConfig, watcher: Watcher) -> Self {
        Self { client, query, config, watcher, answer: None, error: None }
    }

    async fn next_events(&mut self) -> Option<Vec<WatchEvent>> {
        let mut events = Vec::new();
        while events.is_empty() {
            let replies = match &mut self.answer {
                Some(answer) => answer.read(&self.query, self.config).await,
                None => {
                    sleep(self.watcher.take_delay()).await;
                    match self.watcher.next_call(&mut events) {
                        Call::Done => return Some(events).filter(|events| !events.is_empty()),
                        call => vec![self.open(call).await.unwrap_or_else(Reply::Failed)],
                    }
                }
            };
            for reply in replies {
                if let Reply::Failed(error) = &reply {
                    self.error = Some(error.clone());
                }
                if self.watcher.handle(reply, &mut events).is_break() {
                    self.answer = None;
                    break;
                }
            }
        }
        Some(events)
    }

    async fn open(&mut self, call: Call) -> Result<Reply, ApiError> {
        let Some(resource) = &self.watcher.resource else {
            return Discovery::new(&self.client).resolve(&self.query.kind).await.map(Reply::Served);
        };
        let started = Instant::now();
        // Spread out, so that many watches do not end together.
        let least = self.config.watch_timeout.as_secs().clamp(1, MAX_WATCH_SECONDS);
        let seconds = match call {
            Call::Watch { brief: true, .. } => BRIEF_WATCH_SECONDS,
            _ => (least + digest(started) % (least / 4 + 1)).min(MAX_WATCH_SECONDS),
        };
        let lasts = Duration::from_secs(seconds);
        let is_watch = matches!(call, Call::Watch { .. });
        let deadline = if is_watch {
            Deadline::of_watch(started, lasts)
        } else {
            Deadline::after(started, self.config.list_timeout)
        };
        // Nothing may hold an event back, and a compressor would.
        let compressed = self.config.compress_lists && matches!(call, Call::Page { .. } | Call::WholeList);
        let mut request =
            request(&self.query, resource, call, seconds).map_err(|error| ApiError::Broken(error.to_string()))?;
        ask_for_less(&mut request, &self.query, resource).map_err(|error| ApiError::Broken(error.to_string()))?;
        let body = deadline.bound(response::send(&self.client, request, compressed)).await?;
        let decoder = EventDecoder::default();
        let meta = resource.type_meta();
        let listed = (!is_watch).then_some(0);
        self.answer = Some(Answer { body, decoder, meta, deadline, lasts, started, listed });
        Ok(Reply::Accepted)
    }
}

fn request(
    query: &Query,
    resource: &Resource,
    call: Call,
    seconds: u64,
) -> Result<http::Request<Vec<u8>>, kube::core::request::Error> {
    let collection = Request::new(resource.path(query.namespace.as_deref()));
    let (label_selector, field_selector) = query.selectors();
    let mut list = ListParams { label_selector, field_selector, ..ListParams::default() };
    let watch = |version: &str, send_initial_events| {
        let params = WatchParams {
            label_selector: list.label_selector.clone(),
            field_selector: list.field_selector.clone(),
            timeout: u32::try_from(seconds).ok(),
            send_initial_events,
            ..WatchParams::default()
        };
        if query.metadata_only() {
            collection.watch_metadata(&params, version)
        } else {
            collection.watch(&params, version)
        }
    };
    match call {
        // Without a version, it is as fresh as a consistent list.
        Call::StreamingList => return watch("", true),
        Call::Watch { version, .. } => return watch(&version, false),
        // A selector could make the server read the whole kind to find one item.
        Call::Probe => return collection.list_metadata(&ListParams { label_selector: None, ..list }.limit(1)),
        Call::Page { token } => {
            (list.limit, list.continue_token) = (Some(PAGE_SIZE), (!token.is_empty()).then(|| token.into()))
        }
        Call::WholeList | Call::Discover | Call::Done => {}
    }
    if query.metadata_only() { collection.list_metadata(&list) } else { collection.list(&list) }
}

/// Asks for only this shard's objects, and for no `managedFields` unless they are read. An older server ignores both.
fn ask_for_less(request: &mut http::Request<Vec<u8>>, query: &Query, resource: &Resource) -> http::Result<()> {
    if let Some(shard) = query.shard.filter(|_| resource.namespaced) {
        *request.uri_mut() = format!("{}&shardSelector={}", request.uri(), shard.selector()).parse()?;
    }
    let drop = if query.projection.child("metadata").child("managedFields").is_empty() {
        ";drop=metadata.managedFields"
    } else {
        ""
    };
    // An aggregated API may not offer metadata alone, and whole objects do as well.
    let only_metadata = request.headers().get(ACCEPT).and_then(|only| only.to_str().ok());
    let accepted = only_metadata.map(|only| format!("{only}{drop},")).unwrap_or_default() + "application/json" + drop;
    request.headers_mut().insert(ACCEPT, accepted.try_into()?);
    Ok(())
}

impl Answer {
    /// Waits for more of the body, and gives what it completes.
    async fn read(&mut self, query: &Query, config: WatchConfig) -> Vec<Reply> {
        let room = self.decoder.documents.room();
        match self.deadline.bound(async { self.body.read(room).await.map_err(response::broken) }).await {
            Ok(count) => self.decoder.documents.filled(count),
            Err(error) => return vec![Reply::Failed(error)],
        }
        let mut decode = |cursor: &mut Cursor<'_>, _: &TypeMeta| decode_object(cursor, &query.projection, &self.meta);
        let mut replies = Vec::new();
        loop {
            replies.push(match self.decoder.next(&mut decode) {
                Ok(None) => break,
                Ok(Some(Piece::Object(event_type, object))) => {
                    self.listed = self.listed.map(|count| count.wrapping_add(1));
                    if self.listed.is_some_and(|count| count % PAGE_SIZE == 0) {
                        self.deadline = Deadline::after(Instant::now(), config.list_timeout);
                    }
                    if query.shard.is_some_and(|shard| !shard.sees(&object.namespace)) {
                        Reply::Skipped { version: object.resource_version }
                    } else {
                        Reply::Object(event_type, object)
                    }
                }
                Ok(Some(Piece::Bookmark { resource_version, ends_list })) => {
                    if ends_list {
                        self.listed = None;
                        self.deadline = Deadline::of_watch(self.started, self.lasts);
                    }
                    Reply::Bookmark { version: resource_version, ends_list }
                }
                Ok(Some(Piece::ListEnd { resource_version, continue_token })) => {
                    // Read to its end, the connection can serve the next call.
                    drop(
                        self.deadline
                            .bound(async { self.body.read(&mut [0; 16]).await.map_err(response::broken) })
                            .await,
                    );
                    Reply::PageEnded { version: resource_version, token: continue_token }
                }
                Ok(Some(Piece::Error(status))) => Reply::Failed(ApiError::from_status(&status)),
                Ok(Some(Piece::Bare(_))) => {
                    Reply::Failed(ApiError::Broken("the answer is neither a list nor a watch".to_owned()))
                }
                Err(error) => {
                    replies.push(Reply::Failed(ApiError::Broken(format!("unreadable answer: {error}"))));
                    break;
                }
            });
        }
        if self.decoder.documents.has_ended() {
            replies.push(Reply::Closed { timed_out: self.started.elapsed() >= self.lasts });
        }
        replies
    }
}
