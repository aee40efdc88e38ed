//! A hunt on a cluster.

mod api;
mod baseline;
mod cache;
mod cleanup;
mod cluster;
mod confirm;
mod failure;
mod mend;
mod namespace;
mod search;
mod trial;

use std::{
    cell::Cell,
    collections::BTreeSet,
    time::{Duration, Instant},
};

use kube::Client;
use tokio::sync::mpsc;

pub(crate) use self::cluster::LABEL;
use self::{
    api::{Api, namespace_key},
    baseline::{Baseline, VERBS},
    cluster::Cluster,
    failure::{Failure, Outcome},
    search::Search,
};
use super::{
    files::{FindingFile, Folder},
    fixture::Fixture,
    report::{Progress, Summary},
    settings::{Choice, Method},
};
use crate::{
    diagnostic::error::{Error, Result},
    model::{kind::ObjectKey, value::digest},
    runtime::cluster::stream::WatchConfig,
};

pub(crate) enum Task<'h> {
    /// Only says what would be tried.
    List(&'h Choice),
    Hunt {
        choice: &'h Choice,
        out: &'h Folder,
    },
    Replay(&'h FindingFile),
}

pub(crate) struct Limits {
    pub parallel: usize,
    /// After this no further experiment starts.
    pub max_time: Option<Duration>,
    pub watches: WatchConfig,
}

/// A fixture that the cluster can take. Nothing has been changed yet.
pub(crate) struct Hunt<'h> {
    api: Api,
    fixture: &'h Fixture,
    /// The value of [`LABEL`] on all that it makes.
    pub id: String,
    /// The fixture's objects that are in no namespace.
    pub cluster_scoped: Vec<ObjectKey>,
}

impl<'h> Hunt<'h> {
    pub async fn prepare(client: &Client, fixture: &'h Fixture, may_be_cluster_scoped: bool) -> Result<Self> {
        let api = Api::discover(client, fixture).await?;
        let mut cluster_scoped = Vec::new();
        for manifest in api.cluster_scoped(fixture) {
            if !may_be_cluster_scoped {
                return Err(manifest
                    .error("is cluster-scoped, so it would be outside the hunt's namespaces")
                    .help("with `--cluster-scoped` it is created once and deleted at the end; or create it yourself"));
            }
            let key = manifest.key("");
            if api.get(&key).await.map_err(|error| error.in_context(&format!("cannot read {key}")))?.is_some() {
                return Err(manifest
                    .error("exists already, and a hunt touches only what it has made")
                    .help("to use that one as it is, take it out of the fixture"));
            }
            cluster_scoped.push(key);
        }
        if cluster_scoped.len() == fixture.manifests.len() {
            return Err(Error::new("the fixture has no namespaced object, and only those are changed and woken"));
        }
        let verbs = [&VERBS[..], &["create", "list", "watch"]].concat();
        let kinds: BTreeSet<_> = fixture.manifests.iter().map(|manifest| manifest.object.group_kind()).collect();
        let of_namespaces = (namespace_key("").kind, &["create", "delete", "get"][..]);
        api.require(kinds.into_iter().map(|kind| (kind, &verbs[..])).chain([of_namespaces])).await?;
        // The digest's key is new in each process.
        let id = format!("{:08x}", digest(Instant::now()) >> 32);
        Ok(Self { api, fixture, id, cluster_scoped })
    }

    /// Whatever happens, it ends only once it has removed what it made. Set `is_interrupted` to bring that about.
    pub async fn run(
        &self,
        task: Task<'_>,
        method: &Method,
        limits: &Limits,
        is_interrupted: &Cell<bool>,
        progress: &dyn Fn(Progress<'_>),
    ) -> Result<Summary> {
        let cluster = Cluster::new(&self.id, &self.api, limits.watches, self.fixture, method, is_interrupted);
        let (to_remove, namespaces) = mpsc::unbounded_channel();
        cluster.to_remove.replace(Some(to_remove));
        let mut summary = Summary::default();
        let work = async {
            let outcome = run_task(&cluster, task, limits, progress, &mut summary).await;
            progress(Progress::Stage("removing the namespaces"));
            cluster.to_remove.take();
            outcome
        };
        let (outcome, removal) = tokio::select! {
            ended = async { tokio::join!(work, cleanup::remove_all(&cluster, namespaces)) } => ended,
            never = cache::follow(&self.api, limits.watches, &cluster.cache) => match never {},
        };
        match outcome {
            Ok(()) | Err(Failure::Interrupted) => {}
            Err(Failure::Impossible(error) | Failure::Other(error)) => {
                return Err(error.maybe_help(removal.forced).maybe_help(removal.left));
            }
            Err(Failure::Unsettled(what)) => {
                summary.fixture_fault = Some(format!(
                    "The fixture never settled, since {what}. If that is as it should be, name the path with `--ignore`."
                ));
            }
        }
        cluster.tell(&mut summary);
        summary.notes.extend(removal.forced);
        summary.doubts.extend(removal.left);
        Ok(summary)
    }
}

async fn run_task(
    cluster: &Cluster<'_>,
    task: Task<'_>,
    limits: &Limits,
    progress: &dyn Fn(Progress<'_>),
    summary: &mut Summary,
) -> Outcome<()> {
    let deadline = limits.max_time.map(|time| Instant::now() + time);
    progress(Progress::Stage("letting the fixture settle, with no change"));
    cluster.sync().await?;
    let (baseline, namespace) = Baseline::learn(cluster).await?;
    if !baseline.is_touched {
        let fault = "No controller touched the fixture. See that yours runs, and watches all namespaces.";
        summary.fixture_fault = Some(fault.to_owned());
        return Ok(());
    }
    if let Task::Replay(file) = task
        && let Some(silent) = file.managers.difference(&baseline.managers).next()
    {
        summary.fixture_fault = Some(format!(
            "The field manager {silent} did not write to the fixture, as it did when this was found. If it has another name here, change `managers` in the finding."
        ));
        return Ok(());
    }
    let experiments = match task {
        Task::List(choice) | Task::Hunt { choice, .. } => {
            progress(Progress::Stage("asking the server which changes it allows"));
            baseline.experiments(&namespace, choice).await?
        }
        Task::Replay(file) => file.experiments.clone(),
    };
    drop(namespace);
    if experiments.is_empty() {
        return Err(Error::new("no experiment is left to run")
            .help("`--list` shows what there is to choose from")
            .into());
    }
    summary.tally.total = experiments.len();
    summary.is_replay = matches!(task, Task::Replay(_));
    let (out, target) = match task {
        Task::List(_) => {
            progress(Progress::Listed(&experiments));
            return Ok(());
        }
        Task::Hunt { out, .. } => (Some(out), None),
        // With a restart, the one that slept is only inferred.
        Task::Replay(file) => (None, Some(file.target.group_kind()).filter(|_| !file.restart)),
    };
    let search = Search { cluster, baseline: &baseline, out, target, parallel: limits.parallel, deadline, progress };
    search.run(experiments, summary).await?;
    match baseline.check_controllers(cluster).await {
        Ok(()) | Err(Failure::Interrupted) => {}
        Err(failure) => cluster.doubt(format!("The last experiments may mean nothing: {failure}.")),
    }
    Ok(())
}
