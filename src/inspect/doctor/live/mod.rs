//! A cluster as the input: reading it, the second look at what seems missed, and `--wake`.

mod lists;
mod reading;
mod remote;
mod served;
mod wake;

use std::{collections::BTreeMap, time::Duration};

use tokio::time::{Instant, sleep_until};

use self::lists::Breadth;
pub(crate) use self::served::Served;
use super::{
    coverage::Unread,
    judge::{WaiterInWait, WaiterState},
    save::Destination,
    snapshot::{Selection, Snapshot},
    target::Target,
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::counted,
    },
    engine::status::grace_period,
    language::rules::Rules,
    model::kind::ObjectKey,
    runtime::cluster::{error::ApiError, stream::WatchConfig},
};

const REQUESTS_AT_ONCE: usize = 6;
/// A page of a list or of discovery is given up after this, so that the others can be reported.
pub(crate) const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) enum Progress {
    /// What is being read at the moment.
    Reading(String),
    /// Why nothing will happen for a while.
    Waiting(String),
}

pub(crate) struct ClusterReader<'a> {
    pub served: Served,
    pub config: WatchConfig,
    pub rules: &'a Rules,
    pub selection: Selection,
    pub target: Option<&'a Target>,
    /// Whether it may read kubeconfigs from Secrets, and enter those clusters.
    pub reads_secrets: bool,
    pub progress: &'a dyn Fn(Progress),
}

impl ClusterReader<'_> {
    /// Reads the cluster, and again until every wake-up that seems missed has had its grace period.
    pub async fn examine(&self, grace: Duration, save: Option<Destination<'_>>) -> Result<Snapshot> {
        let mut reading = self.read(Breadth::Everything, save).await?;
        let started = Instant::now();
        let mut suspects = missed(&reading.pairs, grace);
        let mut waited = if grace.is_zero() { Duration::MAX } else { Duration::ZERO };
        while let Some(next) = suspects.values().copied().filter(|grace| *grace > waited).min() {
            let count = counted(suspects.len(), "object");
            let text = format!("{count} may have missed a wake-up; looking again after {} s", next.as_secs());
            (self.progress)(Progress::Waiting(text));
            drop(reading);
            sleep_until(started + next).await;
            waited = started.elapsed();
            reading = self.read(Breadth::Everything, save).await?;
            let mut now = missed(&reading.pairs, grace);
            suspects.retain(|object, _| now.remove(object).is_some());
            reading.snapshot.just_met = now.into_keys().collect();
        }
        reading.saver.map(|saver| saver.finish(&reading.snapshot)).transpose()?;
        Ok(reading.snapshot)
    }
}

/// The objects that seem to have missed a wake-up, and for how long each must.
fn missed(pairs: &[WaiterInWait], default: Duration) -> BTreeMap<ObjectKey, Duration> {
    let mut missed = BTreeMap::new();
    for pair in pairs.iter().filter(|pair| pair.state == WaiterState::Missed) {
        let grace = grace_period(pair.stale_needs(), default);
        let longest = missed.entry(pair.waiter.clone()).or_insert(grace);
        *longest = grace.max(*longest);
    }
    missed
}

/// What a failure means for one kind. One that would befall every kind ends the run.
fn unread(error: ApiError) -> Result<Option<Unread>> {
    match (&error, error.code()) {
        (ApiError::NotInstalled, _) | (_, Some(404)) => Ok(None),
        (_, Some(403)) => Ok(Some(Unread::Forbidden)),
        _ if error.code() == Some(401) || matches!(error, ApiError::Broken(_)) => Err(unusable(&error, error.remedy())),
        _ => Ok(Some(Unread::Failed(error.to_string()))),
    }
}

fn unusable(error: &ApiError, help: &str) -> Error {
    Error::new(format!("cannot read the cluster: {error}")).help(help)
}
