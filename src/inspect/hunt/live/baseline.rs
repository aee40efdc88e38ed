//! The fixture with no change: what it settles into, and what a wake brings even then.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;
use smol_str::SmolStr;
use tokio::time::Instant;

use super::{
    api::CALLS_AT_ONCE,
    cluster::{Cluster, LABEL},
    failure::{Failure, Outcome},
    namespace::{self, Namespace},
};
use crate::{
    inspect::hunt::{
        change::{Direction, Experiment},
        experiments,
        objects::{ObjectPattern, Objects, managers, patterns},
        path::Path,
        report::time,
        settings::Choice,
        writes::{Rounds, Writes, describe},
    },
    model::kind::KindRef,
    verify::check::schema::cluster::fetch_shapes,
};

/// What an experiment and the clean-up do to an object.
pub(super) const VERBS: [&str; 4] = ["delete", "get", "patch", "update"];

pub(super) struct Baseline {
    /// What every namespace gets, such as its default ServiceAccount.
    pub in_every_namespace: BTreeSet<ObjectPattern>,
    /// The others, once the fixture has settled.
    pub objects: Objects,
    /// What every wake brings.
    pub usual: Writes,
    /// How many wakes it takes to finish what the creation of the fixture has begun.
    pub first_wakes: usize,
    /// The field managers that write to the fixture without a wake.
    pub managers: BTreeSet<SmolStr>,
    /// Whether any controller has written at all.
    pub is_touched: bool,
}

impl Baseline {
    /// Also gives the namespace, for dry runs.
    pub async fn learn<'c>(cluster: &'c Cluster<'c>) -> Outcome<(Self, Namespace<'c>)> {
        create_cluster_scoped(cluster).await?;
        // The twin is left alone at first. What it has in common with the first is no accident.
        let mut namespace = Namespace::create(cluster, Writes::new()).await?;
        let mut twin = Namespace::create(cluster, Writes::new()).await?;
        namespace.settle().await?;
        let in_every_namespace = patterns(&namespace.objects());
        let own_objects = |namespace: &Namespace<'_>| -> Objects {
            namespace.objects().into_iter().filter(|(_, it)| !in_every_namespace.contains(&it.pattern)).collect()
        };
        let stored = namespace.add_fixture().await?;
        twin.add_fixture().await.map_err(|failure| match failure {
            Failure::Impossible(error) => {
                error.help("the fixture must be able to exist in several namespaces at once").into()
            }
            other => other,
        })?;
        let began = Instant::now();
        if cluster.until(cluster.method.hold, || !managers(&own_objects(&twin)).is_empty()).await? {
            cluster.note_lag(began.elapsed());
        }
        namespace.settle().await?;
        twin.settle().await?;
        cluster.cache.borrow_mut().learn_names_of(&namespace.name, &twin.name);
        let managers = &managers(&own_objects(&namespace)) & &managers(&own_objects(&twin));
        if !managers.is_empty() {
            cluster.note(format!("The fixture was written to by {}.", Vec::from_iter(managers.clone()).join(", ")));
        }
        cluster.api.require(own_objects(&namespace).into_keys().map(|key| (key.kind, &VERBS[..]))).await?;

        twin.mark();
        let mut rounds = Rounds::default();
        let usual = namespace.wake_until_it_repeats(&mut rounds).await?;
        let first_wakes = rounds.with_progress(&usual);
        if !usual.is_empty() {
            cluster.note(format!("These did not count, since every wake brings them: {}.", describe(&usual)));
        }
        if first_wakes > 0 {
            check_unfinished(&twin, &(&rounds.0[0] - &usual)).await?;
        }

        let objects = own_objects(&namespace);
        let is_as_stored = |(object, json): &(&ObjectPattern, Json)| {
            let counting = &namespace.contents().counting;
            object.among(&objects).any(|(_, now)| counting.not_from_the_wake(&json.into(), &now.body).is_empty())
        };
        let is_touched = objects.len() > stored.len() || !stored.iter().all(is_as_stored);
        Ok((Self { in_every_namespace, objects, usual, first_wakes, managers, is_touched }, namespace))
    }

    /// Fails unless the controllers still write to a new fixture. An experiment may have crashed one.
    pub async fn check_controllers(&self, cluster: &Cluster<'_>) -> Outcome<()> {
        let mut namespace = Namespace::create(cluster, self.usual.clone()).await?;
        namespace.until_it_has(&self.in_every_namespace, cluster.method.settle).await?;
        namespace.add_fixture().await?;
        namespace.until_written_by(&self.managers).await
    }

    /// The chosen experiments, without those that the server refuses in a dry run.
    pub async fn experiments(&self, namespace: &Namespace<'_>, choice: &Choice) -> Outcome<Vec<Experiment>> {
        let cluster = namespace.cluster;
        let resources = self.objects.keys().filter_map(|key| cluster.api.resources.get(&key.kind));
        let kinds = resources.map(|it| KindRef { kind: it.kind.clone(), version: Some(it.version.clone()) }).collect();
        let mut shapes = experiments::Shapes::new();
        for (named, shape) in fetch_shapes(&cluster.api.client, &kinds).await {
            match shape {
                Ok(shape) => drop(shapes.insert(named.kind, shape)),
                Err(why) => {
                    cluster.note(format!("Only the fields of {} that are set were tried, since {why}.", named.kind))
                }
            }
        }
        let mut all = experiments::list(cluster.fixture, &self.objects, &shapes, &choice.annotations);
        all.retain(|experiment| choice.includes(experiment));

        // The directions of a change are next to each other, but for deletes.
        let changes = all.chunk_by(|a, b| a.object == b.object && a.change == b.change);
        let dry_runs = stream::iter(changes).map(async |same| {
            cluster.go_on()?;
            let Experiment { object, change, .. } = &same[0];
            // A stub can start in a state that it may not go back to, and any object can be held back.
            let may_start_so = change.path().is_none_or(|path| path.is_under(&["status"]));
            match namespace.apply(object, change, true).await {
                Ok(_) => Ok(same.to_vec()),
                Err(Failure::Impossible(_)) => {
                    Ok(same.iter().filter(|it| it.direction == Direction::Back && may_start_so).cloned().collect())
                }
                Err(failure) => Err(failure),
            }
        });
        dry_runs.buffered(CALLS_AT_ONCE).try_concat().await
    }
}

async fn create_cluster_scoped(cluster: &Cluster<'_>) -> Outcome<()> {
    for manifest in cluster.api.cluster_scoped(cluster.fixture) {
        let key = manifest.key("");
        let mut json = cluster.fixture.place(manifest, "", &cluster.shared_uids.borrow());
        // By this the clean-up knows it, even if the answer to the create is lost.
        Path::of(["metadata", "labels", LABEL]).set(&mut json, cluster.id.into());
        let made = |uid| drop(cluster.shared_uids.borrow_mut().insert(manifest.object.clone(), uid));
        namespace::create(cluster, manifest, &key, &json, made).await?;
    }
    Ok(())
}

/// The first wake of the unchanged fixture has brought `writes`. Unless a timer brings them in the twin, they were missed.
async fn check_unfinished(twin: &Namespace<'_>, writes: &Writes) -> Outcome<()> {
    let cluster = twin.cluster;
    let hold = cluster.method.hold;
    let awaited = || writes - &twin.contents().journal.all();
    cluster.until(hold, || awaited().is_empty()).await?;
    let missed = &twin.wake_and_look(|_| true).await? & writes;
    if !missed.is_empty() {
        cluster.doubt(format!(
            "A wake-up is missed while the fixture is created. It was still unfinished after {}, and once it was woken, {}.",
            time(hold),
            describe(&missed)
        ));
    }
    Ok(())
}
