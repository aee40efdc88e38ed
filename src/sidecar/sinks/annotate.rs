//! The sink that annotates each target.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Client;
use smol_str::SmolStr;

use crate::{
    engine::plan::{Plan, PlanOptions},
    model::{group_kind::GroupKind, kind::KindRef, request::Request},
    runtime::cluster::{
        discovery::{Discovery, Resource},
        error::{ApiError, within},
        wake::{DEFAULT_ANNOTATION, TIMEOUT, Waker},
    },
    sidecar::{
        events::{Reason, Recorder},
        missed::{Wake, naming},
        schedule::{Job, Outcome},
        state::Shared,
    },
};

pub(in crate::sidecar) struct Annotator {
    waker: Waker,
    /// `--annotation`, which wins over the key that a wait's file names.
    key: Option<SmolStr>,
    shared: Arc<Shared>,
    events: Option<Recorder>,
    /// Held while discovery is asked, so that a burst of requests asks once.
    resources: tokio::sync::Mutex<HashMap<GroupKind, Resource>>,
}

impl Annotator {
    pub fn new(client: Client, key: Option<SmolStr>, shared: Arc<Shared>, events: Option<Recorder>) -> Self {
        Self { waker: Waker::new(&client), key, shared, events, resources: tokio::sync::Mutex::default() }
    }

    pub async fn send(&self, job: Job) -> Outcome {
        let missed = &self.shared.missed;
        let Some(wake) = missed.prepare(self.shared.runtime(), job.request, job.is_repeat).await else {
            return Outcome::Needless;
        };
        if wake.is_covered {
            missed.woken(wake, None);
            return Outcome::Covered;
        }
        let key = self.key.clone().or_else(|| missed.waits.annotation(&wake.request));
        match within(TIMEOUT, self.patch(&wake, key.as_deref().unwrap_or(DEFAULT_ANNOTATION))).await {
            Ok(Some(object)) => {
                self.tell_of(&wake, &object);
                missed.woken(wake, Some(object));
                Outcome::Sent
            }
            Ok(None) | Err(ApiError::NotInstalled) => Outcome::Gone,
            Err(error) if error.code() == Some(409) && wake.version.is_some() => {
                missed.conflicted(&wake);
                Outcome::Needless
            }
            Err(error) => match error.retry_after() {
                Some(pause) if error.code() == Some(429) => Outcome::Busy(error.to_string(), pause),
                _ => Outcome::Failed(error.to_string()),
            },
        }
    }

    /// Leaves a line in the log, and an Event on the object.
    fn tell_of(&self, wake: &Wake, object: &ObjectReference) {
        let Request { target, cause } = &wake.request;
        let needs = wake.needs();
        let how = if cause.catch_up { "catch-up" } else { cause.event.as_str() };
        let need = (!needs.is_empty()).then(|| tracing::field::display(needs.join(",")));
        tracing::info!(rule = %cause.rule, need, cause = %cause.object, event = %how, "woke {target}");

        // An Event about an Event would fire the same rule again.
        let Some(events) = self.events.as_ref().filter(|_| target.kind() != "Event") else { return };
        let is_wait = self.shared.missed.waits.has(&wake.request);
        let source = if is_wait { naming(&cause.rule, needs) } else { format!("rule {}", cause.rule) };
        let elsewhere = cause.cluster.as_ref().map(|cluster| format!(" in the cluster {cluster}")).unwrap_or_default();
        let (reason, what) = if wake.is_missed {
            (Reason::MissedWakeUp, "It missed a wake-up, and was woken")
        } else {
            (Reason::Woken, "It was woken")
        };
        events.record(
            object.clone(),
            reason,
            format!("{what} ({source}). Cause: {how} of {}{elsewhere}.", cause.object),
        );
    }

    /// Nothing if there is no such object.
    async fn patch(&self, wake: &Wake, key: &str) -> Result<Option<ObjectReference>, ApiError> {
        let target = &wake.request.target;
        let resource = self.resource(&target.kind).await?;
        let patched = self.waker.wake(&resource, target, key, wake.version.as_deref()).await;
        // As when a version is no longer served.
        if patched.as_ref().is_err_and(|error| error.code() == Some(404)) {
            self.resources.lock().await.remove(&target.kind);
        }
        Ok(patched?.map(|uid| ObjectReference {
            api_version: Some(resource.kind.api_version(&resource.version)),
            kind: Some(target.kind().to_owned()),
            namespace: target.namespace().filter(|_| resource.namespaced).map(str::to_owned),
            name: Some(target.name().to_owned()),
            uid: Some(uid),
            ..ObjectReference::default()
        }))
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
        let resource = Discovery::new(&self.waker.client).resolve(&KindRef { kind: kind.clone(), version }).await?;
        resources.insert(kind.clone(), resource.clone());
        Ok(resource)
    }
}
