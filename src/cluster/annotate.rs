//! Sets an annotation on an object, which any controller that watches it sees as an update.

use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use kube::{Client, core::PartialObjectMeta};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use super::{discovery::Resource, error::ApiError};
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
    // A name comes from a field of some object, so it may be any text. These can name nothing.
    let has_no_place = resource.namespaced && !is_dns_name(&target.namespace);
    if has_no_place || matches!(target.name(), "" | "." | "..") || target.name.contains(['/', '%']) {
        return Ok(None);
    }
    // kube's own builder cannot take a name that needs escaping, as those of roles often do.
    let name = utf8_percent_encode(&target.name, ESCAPED);
    let patch = json!({"metadata": {"annotations": {key: value}}});
    // Unlike an apply, a merge patch creates nothing.
    let request = http::Request::patch(format!("{}/{name}?fieldManager=kubewake", resource.path(target.namespace())))
        .header(CONTENT_TYPE, "application/merge-patch+json")
        .header(ACCEPT, METADATA_IF_OFFERED)
        .body(patch.to_string().into_bytes());
    match client.request_text(request.map_err(|error| ApiError::Broken(error.to_string()))?).await {
        // The answer is parsed here, since kube would log one that it cannot parse.
        Ok(answer) => Ok(Some(
            serde_json::from_str::<PartialObjectMeta>(&answer)
                .ok()
                .and_then(|object| object.metadata.uid)
                .unwrap_or_default(),
        )),
        Err(kube::Error::Api(status))
            if status.code == 404 && status.details.as_ref().is_some_and(|details| !details.name.is_empty()) =>
        {
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}
