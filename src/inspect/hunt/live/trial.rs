//! One experiment in a new namespace, from the fixture to the change.

use serde_json::Value as Json;
use tokio::time::Instant;

use super::{
    api::Update,
    baseline::Baseline,
    cluster::Cluster,
    failure::{Failure, Outcome},
    namespace::Namespace,
};
use crate::{
    diagnostic::error::Error,
    inspect::hunt::{
        change::{Change, Direction, Experiment, add_owners},
        fixture::Manifest,
        hit::{self, Hit},
        mapper::Cause,
        objects::{Objects, patterns},
        path::differences,
        writes::{Effect, Rounds, Write, Writes},
    },
    model::value::Value,
};

pub(super) struct Trial<'c> {
    pub namespace: Namespace<'c>,
    experiment: &'c Experiment,
    /// For an undo: the object as it was before the change, unless it has had the change from its creation.
    original: Option<Json>,
}

impl<'c> Trial<'c> {
    /// Brings a new namespace to the state that the experiment starts from. `usual` are the writes of every wake.
    pub async fn start(
        cluster: &'c Cluster<'c>,
        baseline: &Baseline,
        experiment: &'c Experiment,
        usual: &Writes,
    ) -> Outcome<Self> {
        let Experiment { object, change, direction } = experiment;
        let mut namespace = Namespace::create(cluster, &baseline.usual | usual).await?;
        // A Pod is refused until its ServiceAccount is there.
        namespace.until_it_has(&baseline.in_every_namespace, cluster.method.settle).await?;
        let mut starts_changed = false;
        for manifest in cluster.namespaced_manifests() {
            let mut json = namespace.place(manifest);
            let is_changed = *direction == Direction::Back
                && manifest.object == *object
                && (*change == Change::Delete || change.apply(&mut json));
            starts_changed |= is_changed;
            if is_changed && *change == Change::Delete {
                continue;
            }
            match namespace.add(manifest, &json).await {
                // Only the change can excuse a refusal.
                Err(Failure::Impossible(error)) if !starts_changed => return Err(error.into()),
                added => added?,
            };
        }
        if !starts_changed {
            namespace.until_written_by(&baseline.managers).await?;
        }
        namespace.settle().await?;
        for _ in 0..baseline.first_wakes {
            if namespace.wake_and_look(|_| true).await?.is_empty() {
                break;
            }
        }
        // Under load a controller may pause for longer than the time to settle.
        if !starts_changed {
            namespace.until_it_has(&patterns(&baseline.objects), cluster.method.hold).await?;
            namespace.settle().await?;
        }

        let mut original = None;
        if *direction != Direction::Forward && !starts_changed {
            original = namespace.apply(object, change, false).await?.old.as_ref().map(Value::to_json);
            // Everything must have seen the change before it is taken back.
            namespace.wake_and_look(|_| true).await?;
        }
        Ok(Self { namespace, experiment, original })
    }

    /// Makes the change whose wake-ups are in question, and gives it with its time.
    pub async fn change(&mut self) -> Outcome<(Cause, Instant)> {
        let Experiment { object, change, direction } = self.experiment;
        let namespace = &mut self.namespace;
        namespace.cluster.go_on()?;
        namespace.mark();
        let started = Instant::now();
        let manifest = namespace.cluster.fixture.get(object);
        let cause = match (change, manifest) {
            _ if *direction == Direction::Forward => namespace.apply(object, change, false).await?,
            (Change::Delete, Some(manifest)) => self.create_late(manifest).await?,
            _ => {
                let original = self.original.clone().or(manifest.map(|it| namespace.place(it))).unwrap_or_default();
                namespace.update(namespace.key_of(object)?, change, false, |json| change.undo(json, &original)).await?
            }
        };
        Ok((cause, started))
    }

    async fn create_late(&mut self, manifest: &Manifest) -> Outcome<Cause> {
        let namespace = &mut self.namespace;
        let cluster = namespace.cluster;
        if namespace.key_of(&manifest.object).is_ok() {
            return Err(Failure::Impossible(Error::new(format!("a controller has made {} already", manifest.object))));
        }
        let stored = namespace.add(manifest, &namespace.place(manifest)).await?;
        // Its dependents were created without this owner, which had no UID yet.
        for dependent in cluster.namespaced_manifests().filter(|it| it.owners().any(|owner| owner == manifest.object)) {
            let key = dependent.key(&namespace.name);
            let original = Value::from(&namespace.place(dependent));
            let adopted = cluster.api.update(&key, Update::default(), |json| add_owners(json, &original)).await;
            adopted.map_err(|cause| Failure::of_call(&cause, |it| it.in_context(&format!("cannot change {key}"))))?;
        }
        // A stub's status is a second write, and may be the one that is missed.
        let paths = differences(&Value::Absent, &Value::map([("status", Value::from(&manifest.json["status"]))]));
        Ok(Cause { key: manifest.key(&namespace.name), old: None, new: Some(Value::from(&stored)), paths })
    }
}

/// Makes the change, lets it settle, wakes everything, and sees who writes.
pub(super) async fn run(cluster: &Cluster<'_>, baseline: &Baseline, experiment: &Experiment) -> Outcome<Option<Hit>> {
    let mut trial = Trial::start(cluster, baseline, experiment, &Writes::new()).await?;
    let before = trial.namespace.objects();
    let (cause, _) = trial.change().await?;
    let namespace = &trial.namespace;
    namespace.settle().await?;

    let objects = namespace.objects();
    let first = namespace.wake_and_look(|_| true).await?;
    let order = namespace.contents().journal.order.clone();
    // Those that the wake has deleted, too.
    let all_objects: Objects = objects.clone().into_iter().chain(namespace.objects()).collect();
    // A controller may count its tries only in this state, which the baseline could not show.
    let usual = namespace.wake_until_it_repeats(&mut Rounds(vec![first.clone()])).await?;
    let writes = &first - &usual;
    if writes.is_empty() {
        return Ok(None);
    }
    if let Some(path) = experiment.change.path().filter(|path| path.is_under(&["status"]))
        && writes.contains(&Write { object: experiment.object.clone(), effect: Effect::Update(path) })
    {
        return Err(Failure::Impossible(Error::new("a controller writes that status, so it is no stub")));
    }
    let suspects = hit::suspects(cluster.fixture, &all_objects, &writes, &order);
    let consequences = hit::consequences(&namespace.contents().counting, &before, &objects, &cause);
    Ok(Some(Hit { experiment: experiment.clone(), cause, consequences, objects, writes, usual, suspects }))
}
