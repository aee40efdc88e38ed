//! Posts each request as a CloudEvent 1.0, in the structured mode of its HTTP binding.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, SystemTime},
};

use http::{
    StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use reqwest::{Certificate, Url, redirect};
use serde_json::json;

use super::read_token;
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::printable,
    },
    input::files::read_file,
    model::request::Request,
    runtime::cluster::error::root_cause,
    sidecar::{
        flags::SinkFlags,
        process_id,
        schedule::{Job, Outcome},
        state::Shared,
    },
};

/// The longest `Retry-After` that is obeyed in full.
const MAX_PAUSE: Duration = Duration::from_secs(3600);

pub(in crate::sidecar) struct Webhook {
    client: reqwest::Client,
    url: Url,
    timeout: Duration,
    token_file: Option<PathBuf>,
    posted: AtomicU64,
    shared: Arc<Shared>,
}

impl Webhook {
    pub fn new(flags: &SinkFlags, shared: Arc<Shared>) -> Result<Self> {
        let url = flags.checked_webhook_url()?;
        flags.webhook_token_file.as_deref().map(read_token).transpose()?;
        let builder = reqwest::Client::builder()
            .user_agent(concat!("kubewake/", env!("CARGO_PKG_VERSION")))
            .timeout(flags.webhook_timeout)
            .redirect(redirect::Policy::none());
        let builder = match &flags.webhook_ca {
            Some(path) => builder.tls_certs_only(certificates(path)?),
            // An image may have no system certificates, and plain HTTP needs none.
            None if url.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        };
        let client = builder
            .build()
            .map_err(|error| Error::new(format!("cannot make the webhook's client: {}", root_cause(&error))))?;
        let timeout = flags.webhook_timeout;
        let token_file = flags.webhook_token_file.clone();
        Ok(Self { client, url, timeout, token_file, posted: AtomicU64::new(0), shared })
    }

    pub async fn send(&self, job: Job) -> Outcome {
        let missed = &self.shared.missed;
        let Some(wake) = missed.prepare(self.shared.runtime(), job.request, job.is_repeat).await else {
            return Outcome::Needless;
        };
        let outcome = self.post(&wake.request).await;
        if outcome == Outcome::Sent {
            missed.woken(wake, None);
        }
        outcome
    }

    async fn post(&self, request: &Request) -> Outcome {
        let event = json!({
            "specversion": "1.0",
            // New for each post, or a receiver that drops duplicates would drop a repeat.
            "id": format!("{}-{}", process_id(), self.posted.fetch_add(1, Ordering::Relaxed)),
            "source": "kubewake",
            "type": "kubewake.request.v1",
            "subject": request.target.to_string(),
            "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            "datacontenttype": "application/json",
            "data": request,
        });
        let post =
            self.client.post(self.url.clone()).header(CONTENT_TYPE, "application/cloudevents+json; charset=utf-8");
        let post = match self.token_file.as_deref().map(read_token) {
            Some(Ok(token)) => post.bearer_auth(token),
            Some(Err(error)) => return Outcome::Failed(error.message().to_owned()),
            None => post,
        };
        let answer = match post.body(event.to_string()).send().await {
            Ok(answer) => answer,
            Err(error) if error.is_timeout() => {
                return Outcome::Failed(format!("no answer within {}", humantime::format_duration(self.timeout)));
            }
            // The URL may hold a secret.
            Err(error) => return Outcome::Failed(printable(&root_cause(&error.without_url())).into_owned()),
        };
        let status = answer.status();
        let pause =
            answer.headers().get(RETRY_AFTER).and_then(|value| pause_for(value.to_str().ok()?, SystemTime::now()));
        let cause = format!("the webhook answered {status}");
        match (status, pause) {
            _ if status.is_success() => Outcome::Sent,
            _ if status.is_redirection() => Outcome::Failed(format!("{cause}, and no redirect is followed")),
            (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE, Some(pause)) => {
                Outcome::Busy(cause, pause)
            }
            _ => Outcome::Failed(cause),
        }
    }
}

fn certificates(path: &Path) -> Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(read_file(path, 4 << 20)?.text.as_bytes()).unwrap_or_default();
    if found.is_empty() {
        return Err(Error::new(format!("{} does not hold certificates in PEM", path.display())));
    }
    Ok(found)
}

/// A `Retry-After` is seconds, or a date.
fn pause_for(retry_after: &str, now: SystemTime) -> Option<Duration> {
    let until_date = || Some(httpdate::parse_http_date(retry_after).ok()?.duration_since(now).unwrap_or_default());
    Some(retry_after.parse().ok().map(Duration::from_secs).or_else(until_date)?.min(MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_forms_of_retry_after() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        for (text, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(3600)),
            ("Thu, 01 Jan 1970 00:01:30 GMT", Some(30)),
            ("Thu, 01 Jan 1970 00:00:30 GMT", Some(0)),
            ("-1", None),
        ] {
            assert_eq!(pause_for(text, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
