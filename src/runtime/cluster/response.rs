//! One request to the API server, and the bytes of its answer.

use std::{fmt::Display, io, pin::Pin, time::Duration};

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

/// How much of a refusal is read.
const MAX_REFUSAL_BYTES: u64 = 16 << 10;
/// How often client-go repeats a request that was answered with 429.
pub(super) const MAX_RETRIES: usize = 10;
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) type Body = Pin<Box<dyn AsyncRead + Send>>;

struct Refusal {
    error: ApiError,
    /// The server knows the resource, and has no object of that name.
    is_of_absent_object: bool,
}

/// Ends once the server has accepted the request. kube's own calls would drop the `Retry-After` of a refusal.
pub(super) async fn send(client: &Client, request: http::Request<Vec<u8>>, compressed: bool) -> Result<Body, ApiError> {
    exchange(client, request, compressed).await?.map_err(|refusal| refusal.error)
}

async fn exchange(
    client: &Client,
    mut request: http::Request<Vec<u8>>,
    compressed: bool,
) -> Result<Result<Body, Refusal>, ApiError> {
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
        return Ok(Ok(body));
    }

    let mut text = Vec::new();
    body.take(MAX_REFUSAL_BYTES).read_to_end(&mut text).await.map_err(broken)?;
    // A proxy answers with plain text, and so does the server when it is overloaded.
    let status = serde_json::from_slice::<serde_json::Value>(&text).ok();
    let message = match &status {
        Some(status) => status["message"].as_str().unwrap_or_default().to_owned(),
        None => String::from_utf8_lossy(&text).trim().to_owned(),
    };
    let names_object =
        status.is_some_and(|status| status["details"]["name"].as_str().is_some_and(|name| !name.is_empty()));
    let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let code = head.status.as_u16();
    let error = ApiError::Refused { code, message, retry_after: seconds.map(Duration::from_secs) };
    Ok(Err(Refusal { error, is_of_absent_object: code == 404 && names_object }))
}

/// The answer to a request, as a builder gives it.
pub(crate) async fn call<T: DeserializeOwned>(
    client: &Client,
    request: Result<http::Request<Vec<u8>>, impl Display>,
) -> Result<T, ApiError> {
    read(send(client, request.map_err(unbuilt)?, false).await?).await
}

/// Like [`call`], but gives nothing if there is no such object.
pub(crate) async fn call_if_found<T: DeserializeOwned>(
    client: &Client,
    request: Result<http::Request<Vec<u8>>, impl Display>,
) -> Result<Option<T>, ApiError> {
    match exchange(client, request.map_err(unbuilt)?, false).await? {
        Ok(body) => read(body).await.map(Some),
        Err(refusal) if refusal.is_of_absent_object => Ok(None),
        Err(refusal) => Err(refusal.error),
    }
}

async fn read<T: DeserializeOwned>(mut body: Body) -> Result<T, ApiError> {
    let mut text = Vec::new();
    body.read_to_end(&mut text).await.map_err(broken)?;
    serde_json::from_slice(&text).map_err(|error| ApiError::Broken(format!("unreadable answer: {error}")))
}

/// What `attempt` gives. Each try has a time limit, and a busy server is waited for as long as it asks.
pub(crate) async fn patiently<T, F>(attempt: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    patiently_within(CALL_TIMEOUT, attempt).await
}

/// The same with another `limit` for each try.
pub(crate) async fn patiently_within<T, F>(limit: Duration, attempt: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let mut retries = 0..MAX_RETRIES;
    loop {
        let wait = match within(limit, attempt()).await {
            Err(error) if error.code() == Some(429) && retries.next().is_some() => error.retry_after(),
            answer => return answer,
        };
        tokio::time::sleep(wait.unwrap_or(Duration::from_secs(1))).await;
    }
}

/// The document at `path`.
pub(super) async fn get<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, ApiError> {
    patiently(|| call(client, http::Request::get(path).body(Vec::new()))).await
}

fn unbuilt(error: impl Display) -> ApiError {
    ApiError::Broken(error.to_string())
}

pub(super) fn broken(error: io::Error) -> ApiError {
    ApiError::Broken(root_cause(&error))
}
