//! The list-and-watch loop. kube's watcher hides what the guarantees need: bookmarks, silence and the raw bytes.

use std::time::Duration;

use kube::{
    Client,
    api::{ListParams, WatchParams},
    core::Request,
};
use smol_str::SmolStr;
use tokio::time::Instant;

use super::{
    discovery::{Discovery, Resource},
    error::{ApiError, Retrier, within},
    query::Query,
    response::ResponseKind,
};
use crate::{
    engine::Sequence,
    model::change::WatchEventType,
    value::{
        cursor::Cursor,
        decode::{Object, TypeMeta, decode_object},
        digest,
    },
    wire::decoder::{EventDecoder, Piece},
};

const PAGE_SIZE: u32 = 500;
/// kube refuses a longer `timeoutSeconds`.
const MAX_WATCH_SECONDS: u64 = 290;

#[derive(Clone, Copy, Debug)]
pub(crate) struct WatchConfig {
    /// The server is asked to end each watch after this, and up to a quarter more. That finds a silent connection,
    /// and it bounds how long a firing stays open.
    pub watch_timeout: Duration,
    /// For one page of a list.
    pub list_timeout: Duration,
    pub compress_lists: bool,
}

impl Default for WatchConfig {
    fn default() -> Self {
        Self { watch_timeout: Duration::from_secs(60), list_timeout: Duration::from_secs(60), compress_lists: true }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Listing,
    Watching,
    Failing,
}

/// Hears what the loop finds.
pub(crate) trait Listener: Send {
    fn served_as(&mut self, resource: &Resource);
    fn begin_list(&mut self);
    fn observe(&mut self, seen: WatchEventType, object: Object);
    /// The list was opened at `opened`, and is whole.
    fn finish_list(&mut self, opened: Sequence);
    /// Every change made before `as_of` has been observed.
    fn current(&mut self, as_of: Sequence);
    fn state(&mut self, state: State);
}

pub(crate) struct Watcher {
    pub client: Client,
    pub query: Query,
    pub config: WatchConfig,
}

impl Watcher {
    /// Lists and watches until it is dropped.
    pub async fn run(self, mut known: Option<Resource>, mut listener: impl Listener) {
        let mut retrier = Retrier::new(format!("watch {}", self.query));
        loop {
            let resource = match known.take() {
                Some(resource) => Ok(resource),
                None => Discovery::new(&self.client).resolve(&self.query.kind).await,
            };
            let problem = match resource {
                Ok(resource) => self.follow(&resource, &mut listener, &mut retrier).await,
                Err(problem) => problem,
            };
            if problem == ApiError::NotInstalled {
                // It has no objects, so rules need not wait for it. Their firings stay open, in case discovery lags.
                listener.begin_list();
                listener.finish_list(Sequence::NEVER);
            }
            if problem.code() == Some(410) {
                tracing::info!("the history of {} has expired; listing it again", self.query);
                retrier.pause().await;
            } else {
                listener.state(State::Failing);
                retrier.failed(problem).await;
            }
        }
    }

    /// Lists once, then watches, and resumes for as long as that can work.
    async fn follow(&self, resource: &Resource, listener: &mut impl Listener, retrier: &mut Retrier) -> ApiError {
        listener.served_as(resource);
        let is_needless = !resource.namespaced && !self.query.is_first;
        let opened = if is_needless { Sequence::ALWAYS } else { Sequence::now() };
        listener.begin_list();
        let mut version = match self.list(resource, |object| listener.observe(WatchEventType::Listed, object)).await {
            Ok(version) => version,
            Err(problem) => return problem,
        };
        listener.finish_list(opened);
        if is_needless {
            listener.state(State::Watching);
            return std::future::pending().await;
        }
        loop {
            match self.watch(resource, &mut version, listener, retrier).await {
                Ok(()) => {}
                // The place in the history is still good.
                Err(problem) if problem.code().is_none_or(|code| matches!(code, 401 | 403 | 429 | 502 | 503)) => {
                    listener.state(State::Failing);
                    retrier.failed(problem).await;
                }
                Err(problem) => return problem,
            }
        }
    }

    /// Reads a consistent list page by page, and gives its resource version.
    pub async fn list(&self, resource: &Resource, mut each: impl FnMut(Object)) -> Result<SmolStr, ApiError> {
        if !resource.namespaced && !self.query.is_first {
            return Ok(SmolStr::default());
        }
        let (label_selector, field_selector) = self.query.selectors();
        let mut params = ListParams { label_selector, field_selector, limit: Some(PAGE_SIZE), ..ListParams::default() };
        let collection = Request::new(resource.path(self.query.namespace.as_deref()));
        loop {
            let request =
                if self.query.metadata_only() { collection.list_metadata(&params) } else { collection.list(&params) };
            let mut end = None;
            let page = self.stream(
                request,
                ResponseKind::Page { compressed: self.config.compress_lists },
                resource,
                |piece| {
                    match piece {
                        Some(Piece::Object(_, object)) => each(object),
                        Some(Piece::ListEnd { resource_version, continue_token }) => {
                            end = Some((resource_version, continue_token))
                        }
                        _ => {}
                    }
                    Ok(())
                },
            );
            within(self.config.list_timeout, page).await?;
            match end {
                Some((version, token)) if token.is_empty() => return Ok(version),
                Some((_, token)) => params.continue_token = Some(token.into()),
                None => return Err(ApiError::Broken("the answer is not a list".to_owned())),
            }
        }
    }

    async fn watch(
        &self,
        resource: &Resource,
        version: &mut SmolStr,
        listener: &mut impl Listener,
        retrier: &mut Retrier,
    ) -> Result<(), ApiError> {
        let (opened, started) = (Sequence::now(), Instant::now());
        // Spread out, so that many watches do not end together.
        let least = self.config.watch_timeout.as_secs().clamp(1, MAX_WATCH_SECONDS);
        let seconds = (least + digest(started) % (least / 4 + 1)).min(MAX_WATCH_SECONDS);
        let (label_selector, field_selector) = self.query.selectors();
        let params = WatchParams {
            label_selector,
            field_selector,
            timeout: u32::try_from(seconds).ok(),
            ..WatchParams::default()
        };
        let collection = Request::new(resource.path(self.query.namespace.as_deref()));
        let request = if self.query.metadata_only() {
            collection.watch_metadata(&params, version)
        } else {
            collection.watch(&params, version)
        };

        let mut has_delivered = false;
        let events = self.stream(request, ResponseKind::Events, resource, |piece| {
            *version = match piece {
                None => {
                    listener.state(State::Watching);
                    return Ok(());
                }
                Some(Piece::Error(status)) => return Err(ApiError::from_status(&status)),
                Some(Piece::Object(seen, object)) => {
                    let reached = object.resource_version.clone();
                    listener.observe(seen, object);
                    reached
                }
                Some(Piece::Bookmark { resource_version }) => {
                    listener.current(opened);
                    resource_version
                }
                Some(_) => return Err(ApiError::Broken("the answer is not a watch".to_owned())),
            };
            // Not on connecting: a server that answers 200 and then an error must be backed off from too.
            if !std::mem::replace(&mut has_delivered, true) {
                retrier.succeeded();
            }
            Ok(())
        });
        let asked = Duration::from_secs(seconds);
        within(asked + asked.clamp(Duration::from_secs(3), Duration::from_secs(10)), events).await?;
        // The server also ends a watch early when it shuts down or when the reader is slow, with events still to come.
        if started.elapsed() >= asked {
            listener.current(opened);
            retrier.succeeded();
        } else {
            retrier.pause().await;
        }
        Ok(())
    }

    /// Gives `each` a `None` once the server has accepted, and then the pieces of the answer as they arrive.
    async fn stream(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
        answer: ResponseKind,
        resource: &Resource,
        mut each: impl FnMut(Option<Piece<Object>>) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        let request = request.map_err(|error| ApiError::Broken(error.to_string()))?;
        let mut body = answer.open(&self.client, request).await?;
        each(None)?;
        let meta = resource.type_meta();
        let mut decode = |cursor: &mut Cursor<'_>, _: &TypeMeta| decode_object(cursor, &self.query.projection, &meta);
        let mut pieces = EventDecoder::default();
        while !pieces.documents.has_ended() {
            let count = body.read(pieces.documents.room()).await?;
            pieces.documents.filled(count);
            while let Some(piece) =
                pieces.next(&mut decode).map_err(|error| ApiError::Broken(format!("unreadable answer: {error}")))?
            {
                each(Some(piece))?;
            }
        }
        Ok(())
    }
}
