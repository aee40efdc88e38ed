//! Sets an annotation on the target, which any controller that watches it sees as an update.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use http::header::{ACCEPT, CONTENT_TYPE};
use kube::Client;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use smol_str::SmolStr;

use crate::{
    cluster::{
        discovery::{Discovery, Resource},
        error::{ApiError, within},
    },
    model::{
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
        request::Request,
        selector::is_dns_name,
    },
    plan::{Plan, PlanOptions},
    sidecar::{lock, schedule::Outcome, state::Shared},
};

/// An admission webhook may take 30 s.
const TIMEOUT: Duration = Duration::from_secs(35);
const METADATA_IF_OFFERED: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

pub(in crate::sidecar) struct Annotator {
    client: Client,
    key: SmolStr,
    shared: Arc<Shared>,
    /// Held while discovery is asked, so that a burst of requests asks once.
    resources: tokio::sync::Mutex<HashMap<GroupKind, Resource>>,
    last_value: Mutex<SystemTime>,
}

impl Annotator {
    pub fn new(client: Client, key: SmolStr, shared: Arc<Shared>) -> Self {
        Self { client, key, shared, resources: Default::default(), last_value: Mutex::new(SystemTime::UNIX_EPOCH) }
    }

    pub async fn send(&self, request: Request) -> Outcome {
        match within(TIMEOUT, self.patch(&request.target)).await {
            Ok(outcome) => outcome,
            Err(ApiError::NotInstalled) => Outcome::Gone,
            Err(problem) => Outcome::Failed(problem.to_string()),
        }
    }

    async fn patch(&self, target: &ObjectKey) -> Result<Outcome, ApiError> {
        let resource = self.resource(&target.kind).await?;
        // A name comes from a field of some object, so it may be any text. These can name nothing.
        let has_no_place = resource.namespaced && !is_dns_name(&target.namespace);
        if has_no_place || matches!(target.name(), "" | "." | "..") || target.name.contains(['/', '%']) {
            return Ok(Outcome::Gone);
        }
        // kube's own builder cannot take a name that needs escaping, as those of roles often do.
        let name = utf8_percent_encode(&target.name, ESCAPED);
        let patch = json!({"metadata": {"annotations": {self.key.as_str(): self.fresh_value()}}});
        // Unlike an apply, a merge patch creates nothing.
        let request =
            http::Request::patch(format!("{}/{name}?fieldManager=kubewake", resource.path(target.namespace())))
                .header(CONTENT_TYPE, "application/merge-patch+json")
                .header(ACCEPT, METADATA_IF_OFFERED)
                .body(patch.to_string().into_bytes());
        match self.client.request_text(request.map_err(|error| ApiError::Broken(error.to_string()))?).await {
            Ok(_) => Ok(Outcome::Sent),
            Err(kube::Error::Api(status)) if status.code == 404 => {
                if status.details.as_ref().is_some_and(|details| !details.name.is_empty()) {
                    return Ok(Outcome::Gone);
                }
                // It is the path that the server does not know, as when a version is no longer served.
                self.resources.lock().await.remove(&target.kind);
                Err(kube::Error::Api(status).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// In the version that the rules name, if they do.
    async fn resource(&self, kind: &GroupKind) -> Result<Resource, ApiError> {
        let mut resources = self.resources.lock().await;
        if let Some(known) = resources.get(kind) {
            return Ok(known.clone());
        }
        let rules = self.shared.runtime().map(|runtime| runtime.status().rules).unwrap_or_default();
        let named = Plan::new(&rules, PlanOptions::default()).kinds();
        let version = named.into_iter().filter(|named| named.kind == *kind).find_map(|named| named.version);
        let resource = Discovery::new(&self.client).resolve(&KindRef { kind: kind.clone(), version }).await?;
        resources.insert(kind.clone(), resource.clone());
        Ok(resource)
    }

    /// The time, made to differ from every earlier value: a patch that changes nothing wakes nobody.
    fn fresh_value(&self) -> String {
        let mut last = lock(&self.last_value);
        *last = SystemTime::now().max(*last + Duration::from_micros(1));
        humantime::format_rfc3339_micros(*last).to_string()
    }
}
