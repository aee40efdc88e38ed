//! Leader election on a Lease, by client-go's protocol.
//!
//! Every write is conditional on the version that was read, and expiry is judged on this process's own clock, so two
//! replicas never both win and their clocks need not agree.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Client, Resource,
    api::{GetParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::Request,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{flags::ElectionFlags, process_id, state::Shared};
use crate::{
    diagnostic::text::printable,
    runtime::cluster::{
        error::{ApiError, within},
        response::{call, call_if_found},
    },
};

/// How long giving the Lease up may delay the exit.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Elector {
    client: Client,
    leases: Request,
    name: String,
    /// `namespace/name`, for the log.
    label: String,
    identity: String,
    duration: Duration,
}

/// The Lease's `spec`, and when that was last seen to change. Anyone may write its metadata, which shows no holder alive.
type ObservedRecord = Option<(LeaseSpec, Instant)>;

impl Elector {
    pub fn new(client: &Client, flags: &ElectionFlags) -> Self {
        let namespace = flags.lease_namespace.as_deref().unwrap_or(client.default_namespace());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "kubewake".to_owned());
        Self {
            client: client.clone(),
            leases: Request::new(Lease::url_path(&(), Some(namespace))),
            name: flags.lease_name.to_string(),
            label: format!("{}/{}", printable(namespace), flags.lease_name),
            identity: format!("{host}_{}", process_id()),
            duration: flags.lease_duration,
        }
    }

    /// Competes for the Lease until it is dropped, and tells `shared` whether this replica leads.
    pub async fn campaign(self, shared: Arc<Shared>) {
        let label = &self.label;
        let mut observed = None;
        let mut has_waited = false;
        let mut last_news = String::new();
        let mut leads_until: Option<Instant> = None;
        // A busy server has asked to be left alone until then.
        let mut not_before = Instant::now();
        loop {
            let asked = Instant::now().max(not_before);
            // A leader that cannot renew stops well before a standby may start.
            let renew_deadline = asked + self.duration * 2 / 3;
            let attempt = async {
                sleep_until(asked).await;
                self.try_acquire_or_renew(&mut observed).await
            };
            let answer = timeout_at(leads_until.unwrap_or(renew_deadline), attempt).await;
            let news = match answer.unwrap_or_else(|_| Err(ApiError::Broken("no answer in time".to_owned()))) {
                Ok(None) => {
                    if leads_until.replace(renew_deadline).is_none() {
                        tracing::info!(identity = %printable(&self.identity), "leading: this replica holds the Lease {label}");
                        shared.lead(has_waited);
                    }
                    String::new()
                }
                Ok(Some(holder)) => {
                    leads_until = None;
                    let news = format!("standing by: {} holds the Lease {label}", printable(&holder));
                    if news != last_news {
                        tracing::info!("{news}");
                    }
                    news
                }
                Err(error) => {
                    if let Some(pause) = error.retry_after() {
                        not_before = Instant::now() + pause;
                    }
                    let news = format!("cannot get or renew the Lease {label}: {error}; retrying");
                    // A conflict means that another replica was faster, and the next round names it.
                    if news != last_news && error.code() != Some(409) {
                        tracing::warn!("{news}");
                    }
                    news
                }
            };
            last_news = news;
            leads_until = leads_until.filter(|until| *until > Instant::now());
            if leads_until.is_none() {
                if shared.is_leading() {
                    tracing::warn!("no longer leading: the Lease {label} was not renewed");
                    shared.stand_by();
                }
                has_waited = true;
            }
            let next_round = asked.min(Instant::now()) + self.duration / 5;
            sleep_until(leads_until.map_or(next_round, |until| until.min(next_round))).await;
        }
    }

    /// Takes or renews the Lease, or else gives its holder.
    async fn try_acquire_or_renew(&self, observed: &mut ObservedRecord) -> Result<Option<String>, ApiError> {
        let lease = match self.get().await? {
            Some(lease) => lease,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
                let empty = json!(Lease { metadata, spec: None }).to_string();
                call(&self.client, self.leases.create(&PostParams::default(), empty.into_bytes())).await?
            }
        };
        let held = lease.spec.clone().unwrap_or_default();
        observed.take_if(|(seen, _)| *seen != held);
        let (_, unchanged_since) = observed.get_or_insert_with(|| (held.clone(), Instant::now()));
        let holder = held.holder_identity.unwrap_or_default();
        let promised = held.lease_duration_seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs);
        let is_free = holder.is_empty() || unchanged_since.elapsed() >= promised.unwrap_or(self.duration);
        if holder != self.identity && !is_free {
            return Ok(Some(holder));
        }
        let now = MicroTime(Timestamp::now());
        let is_new = holder != self.identity;
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs(),
            "renewTime": now,
            "acquireTime": held.acquire_time.as_ref().filter(|_| !is_new).unwrap_or(&now),
            "leaseTransitions": held.lease_transitions.map_or(0, |count| count.saturating_add(is_new.into())),
        });
        self.patch_spec(&lease, spec).await.map(|()| None)
    }

    async fn get(&self) -> Result<Option<Lease>, ApiError> {
        call_if_found(&self.client, self.leases.get(&self.name, &GetParams::default())).await
    }

    /// Fails with a conflict if the Lease is no longer as it was read.
    async fn patch_spec(&self, read: &Lease, spec: Value) -> Result<(), ApiError> {
        let patch =
            Patch::Merge(json!({"metadata": {"resourceVersion": read.metadata.resource_version}, "spec": spec}));
        call::<Lease>(&self.client, self.leases.patch(&self.name, &PatchParams::default(), &patch)).await.map(drop)
    }

    /// Lets a standby take over without waiting for the Lease to expire.
    pub async fn release(&self) {
        let release = async {
            let Some(lease) = self.get().await? else { return Ok(()) };
            let is_ours = lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity));
            if is_ours { self.patch_spec(&lease, json!({"holderIdentity": null})).await } else { Ok(()) }
        };
        if let Err(error) = within(RELEASE_TIMEOUT, release).await {
            tracing::warn!("cannot give up the Lease {}, so it must expire: {error}", self.label);
        }
    }
}
