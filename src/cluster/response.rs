//! One request to the API server, and the bytes of its answer.

use std::{io, pin::Pin, time::Duration};

use async_compression::futures::bufread::GzipDecoder;
use futures::{AsyncRead, AsyncReadExt, TryStreamExt};
use http::{
    HeaderValue,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, RETRY_AFTER},
};
use http_body_util::BodyExt;
use kube::Client;
use serde::de::DeserializeOwned;

use super::error::{ApiError, root_cause, within};
use crate::value::Value;

/// How much of a refusal is read.
const MAX_REFUSAL_BYTES: u64 = 16 << 10;
/// How often client-go repeats a request that was answered with 429.
pub(super) const MAX_RETRIES: usize = 10;
const GET_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) type Body = Pin<Box<dyn AsyncRead + Send>>;

/// Ends once the server has accepted the request. kube's own calls would drop the `Retry-After` of a refusal.
pub(super) async fn send(
    client: &Client,
    mut request: http::Request<Vec<u8>>,
    compressed: bool,
) -> Result<Body, ApiError> {
    request
        .headers_mut()
        .insert(ACCEPT_ENCODING, HeaderValue::from_static(if compressed { "gzip" } else { "identity" }));
    let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
    let bytes =
        Box::pin(body.into_data_stream().map_err(|error| io::Error::other(root_cause(&error)))).into_async_read();
    // It is inflated here, since an embedder's kube may lack the `gzip` feature.
    let body: Body = if head.headers.get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip") {
        let mut inflated = GzipDecoder::new(bytes);
        // It then reads the body to its end, so that the connection can serve the next page.
        inflated.multiple_members(true);
        Box::pin(inflated)
    } else {
        Box::pin(bytes)
    };
    if head.status.is_success() {
        return Ok(body);
    }

    let mut text = Vec::new();
    body.take(MAX_REFUSAL_BYTES).read_to_end(&mut text).await.map_err(broken)?;
    // A proxy answers with plain text, and so does the server when it is overloaded.
    let message = match serde_json::from_slice::<serde_json::Value>(&text) {
        Ok(status) => Value::from(&status).field("message").as_str().to_owned(),
        Err(_) => String::from_utf8_lossy(&text).trim().to_owned(),
    };
    let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(ApiError::Refused { code: head.status.as_u16(), message, retry_after: seconds.map(Duration::from_secs) })
}

/// The document at `path`. A busy server is waited for.
pub(super) async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, ApiError> {
    let mut retries = 0..MAX_RETRIES;
    loop {
        let answer = within(GET_TIMEOUT, async {
            let request = http::Request::get(path).body(Vec::new());
            let mut body = send(client, request.map_err(|error| ApiError::Broken(error.to_string()))?, false).await?;
            let mut text = Vec::new();
            body.read_to_end(&mut text).await.map_err(broken)?;
            serde_json::from_slice(&text).map_err(|error| ApiError::Broken(format!("unreadable answer: {error}")))
        });
        let wait = match answer.await {
            Err(error) if error.code() == Some(429) && retries.next().is_some() => error.retry_after(),
            answer => return answer,
        };
        tokio::time::sleep(wait.unwrap_or(Duration::from_secs(1))).await;
    }
}

pub(super) fn broken(error: io::Error) -> ApiError {
    ApiError::Broken(root_cause(&error))
}
