//! The bytes of a list or a watch.

use std::{
    io,
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering},
};

use async_compression::futures::bufread::GzipDecoder;
use futures::{AsyncBufReadExt, AsyncRead, AsyncReadExt};
use http::{
    HeaderValue,
    header::{ACCEPT, ACCEPT_ENCODING},
};
use kube::Client;

use super::error::{ApiError, root_cause};

/// No JSON starts with it. kube gives the body without its headers, and may or may not have inflated it.
const FIRST_BYTE_OF_GZIP: u8 = 0x1f;

static PAGES_ARRIVING: AtomicUsize = AtomicUsize::new(0);

/// Whether a server is sending this process a page of a list.
pub(crate) fn is_a_page_arriving() -> bool {
    PAGES_ARRIVING.load(Ordering::Relaxed) > 0
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResponseKind {
    /// Cheapest in large pieces. It is inflated here, since an embedder's kube may lack the `gzip` feature.
    Page { compressed: bool },
    /// Nothing may hold these back: no compressor, and no wait for more.
    Events,
}

pub(super) struct Body {
    answer: ResponseKind,
    bytes: Pin<Box<dyn AsyncRead + Send>>,
}

impl ResponseKind {
    /// Ends once the server has accepted the request.
    pub async fn open(self, client: &Client, mut request: http::Request<Vec<u8>>) -> Result<Body, ApiError> {
        let may_be_compressed = self == Self::Page { compressed: true };
        let headers = request.headers_mut();
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(if may_be_compressed { "gzip" } else { "identity" }));
        // An aggregated API may not offer metadata alone, and whole objects do as well.
        if let Some(only) = headers.get_mut(ACCEPT)
            && let Ok(or_whole) = HeaderValue::from_bytes(&[only.as_bytes(), b",application/json"].concat())
        {
            *only = or_whole;
        }

        let mut bytes = Box::pin(client.request_stream(request).await?);
        if may_be_compressed && bytes.fill_buf().await.map_err(broken)?.starts_with(&[FIRST_BYTE_OF_GZIP]) {
            let mut inflated = GzipDecoder::new(bytes);
            // It then reads the body to its end, so that the connection can serve the next page.
            inflated.multiple_members(true);
            return Ok(Body::new(self, Box::pin(inflated)));
        }
        Ok(Body::new(self, bytes))
    }
}

impl Body {
    fn new(answer: ResponseKind, bytes: Pin<Box<dyn AsyncRead + Send>>) -> Self {
        PAGES_ARRIVING.fetch_add(usize::from(answer != ResponseKind::Events), Ordering::Relaxed);
        Self { answer, bytes }
    }

    /// Gives how much it has put into `room`, which is nothing at the end.
    pub async fn read(&mut self, room: &mut [u8]) -> Result<usize, ApiError> {
        let mut filled = 0;
        loop {
            let count = self.bytes.read(&mut room[filled..]).await.map_err(broken)?;
            filled += count;
            if self.answer == ResponseKind::Events || count == 0 || filled == room.len() {
                return Ok(filled);
            }
        }
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        PAGES_ARRIVING.fetch_sub(usize::from(self.answer != ResponseKind::Events), Ordering::Relaxed);
    }
}

fn broken(error: io::Error) -> ApiError {
    ApiError::Broken(root_cause(&error))
}
