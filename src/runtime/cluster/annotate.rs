//! Sets an annotation on an object, which any controller that watches it sees as an update.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use kube::Client;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{discovery::Resource, error::ApiError, response};
use crate::model::{kind::ObjectKey, selector::is_dns_name};

pub(crate) const DEFAULT_ANNOTATION: &str = "kubewake/requested-at";
/// An admission webhook may take 30 s.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(35);

const METADATA_IF_OFFERED: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// Gives the object's UID, if it is there. An error with the code 404 means that the server does not know `resource`.
pub(crate) async fn annotate(
    client: &Client,
    resource: &Resource,
    target: &ObjectKey,
    key: &str,
    value: &str,
) -> Result<Option<String>, ApiError> {
    annotate_version(client, resource, target, key, value, None).await
}

/// Like [`annotate`], but fails with the code 409 if a `version` is given and the object has another.
pub(crate) async fn annotate_version(
    client: &Client,
    resource: &Resource,
    target: &ObjectKey,
    key: &str,
    value: &str,
    version: Option<&str>,
) -> Result<Option<String>, ApiError> {
    // A name comes from a field of some object, so it may be any text. These can name nothing.
    let has_no_place = resource.namespaced && !is_dns_name(&target.namespace);
    if has_no_place || matches!(target.name(), "" | "." | "..") || target.name.contains(['/', '%']) {
        return Ok(None);
    }
    // kube's own builder cannot take a name that needs escaping, as those of roles often do.
    let name = utf8_percent_encode(&target.name, ESCAPED);
    let mut patch = json!({"metadata": {"annotations": {key: value}}});
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = version.into();
    }
    // Unlike an apply, a merge patch creates nothing.
    let request = http::Request::patch(format!("{}/{name}?fieldManager=kubewake", resource.path(target.namespace())))
        .header(CONTENT_TYPE, "application/merge-patch+json")
        .header(ACCEPT, METADATA_IF_OFFERED)
        .body(patch.to_string().into_bytes());
    let object: Option<Value> = response::call_if_found(client, request).await?;
    Ok(object.map(|object| object["metadata"]["uid"].as_str().unwrap_or_default().to_owned()))
}
