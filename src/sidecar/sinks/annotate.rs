//! The sink that annotates each target.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use kube::Client;
use smol_str::SmolStr;

use crate::{
    cluster::{
        annotate::{TIMEOUT, annotate},
        discovery::{Discovery, Resource},
        error::{ApiError, within},
    },
    model::{
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
        request::Request,
    },
    plan::{Plan, PlanOptions},
    sidecar::{lock, schedule::Outcome, state::Shared},
};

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
        let patched = annotate(&self.client, &resource, target, &self.key, &self.fresh_value()).await;
        // As when a version is no longer served.
        if patched.as_ref().is_err_and(|error| error.code() == Some(404)) {
            self.resources.lock().await.remove(&target.kind);
        }
        Ok(if patched? { Outcome::Sent } else { Outcome::Gone })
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
