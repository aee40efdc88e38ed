//! Wakes an object by an annotation, which any controller that watches it sees as an update, and looks at it again.
//!
//! The annotate sink, `doctor --wake` and `hunt` all do it this way. Each has its own idea of what it is to have moved.

use std::{
    sync::Mutex,
    time::{Duration, SystemTime},
};

use http::header::{ACCEPT, CONTENT_TYPE};
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::{
    discovery::Resource,
    error::{ApiError, within},
    response,
};
use crate::{model::kind::ObjectKey, runtime::sync::lock};

pub(crate) const DEFAULT_ANNOTATION: &str = "kubewake/requested-at";
/// For a write. An admission webhook may take 30 s.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(35);
const FIRST_PAUSE: Duration = Duration::from_millis(250);

const METADATA_IF_OFFERED: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub(crate) struct Waker {
    pub client: Client,
    last_value: Mutex<SystemTime>,
}

impl Waker {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), last_value: Mutex::new(SystemTime::UNIX_EPOCH) }
    }

    /// Sets the annotation `key`, and gives the object's UID if it is there.
    ///
    /// It fails with the code 409 if a `version` is given and the object has another, and with 404 if the server does
    /// not know `resource`.
    pub async fn wake(
        &self,
        resource: &Resource,
        target: &ObjectKey,
        key: &str,
        version: Option<&str>,
    ) -> Result<Option<String>, ApiError> {
        let Some(path) = resource.object_path(&target.namespace, &target.name) else { return Ok(None) };
        let mut patch = json!({"metadata": {"annotations": {key: self.fresh_value()}}});
        if let Some(version) = version {
            patch["metadata"]["resourceVersion"] = version.into();
        }
        // Unlike an apply, a merge patch creates nothing.
        let request = http::Request::patch(format!("{path}?fieldManager=kubewake"))
            .header(CONTENT_TYPE, "application/merge-patch+json")
            .header(ACCEPT, METADATA_IF_OFFERED)
            .body(patch.to_string().into_bytes());
        let object: Option<Value> = within(TIMEOUT, response::call_if_found(&self.client, request)).await?;
        Ok(object.map(|object| object["metadata"]["uid"].as_str().unwrap_or_default().to_owned()))
    }

    /// The time, made to differ from every earlier value: a patch that changes nothing wakes nobody.
    fn fresh_value(&self) -> String {
        let mut last = lock(&self.last_value);
        *last = SystemTime::now().max(*last + Duration::from_micros(1));
        humantime::format_rfc3339_micros(*last).to_string()
    }
}

/// How long a woken object is left alone, after this many looks have found it unmoved.
pub(crate) fn pause(first: Duration, looks: u32) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(looks))
}

/// Asks `has_moved` after each [`pause`], until it says so or `limit` has passed.
pub(crate) async fn look_again<E>(
    limit: Duration,
    mut has_moved: impl AsyncFnMut() -> Result<bool, E>,
) -> Result<(), E> {
    let end = Instant::now() + limit;
    for looks in 0.. {
        let next = end.min(Instant::now() + pause(FIRST_PAUSE, looks).min(limit));
        sleep_until(next).await;
        if has_moved().await? || next == end {
            break;
        }
    }
    Ok(())
}
