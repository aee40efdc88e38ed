//! The fixture with no change: what it settles into, and what a wake brings even then.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value as Json;

use super::{
    api::CALLS_AT_ONCE,
    cluster::Cluster,
    failure::{Failure, Outcome},
    namespace::{self, Namespace},
};
use crate::{
    inspect::hunt::{
        change::Experiment,
        experiments,
        objects::{ObjectPattern, Objects, patterns},
        settings::Choice,
        writes::{Rounds, Writes, some_of},
    },
    model::{kind::KindRef, value::Value},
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
    /// Whether any controller has written at all.
    pub is_touched: bool,
}

impl Baseline {
    /// Also gives the namespace, for dry runs.
    pub async fn learn<'c>(cluster: &'c Cluster<'c>) -> Outcome<(Self, Namespace<'c>)> {
        create_cluster_scoped(cluster).await?;
        let mut namespace = Namespace::create(cluster, Writes::new()).await?;
        namespace.settle().await?;
        let in_every_namespace = patterns(&namespace.objects());

        let mut stored = Vec::new();
        for manifest in cluster.namespaced_manifests() {
            stored.push((&manifest.object, namespace.add(manifest, &namespace.place(manifest)).await?));
        }
        namespace.settle().await?;
        let own_objects = || {
            Objects::from_iter(
                namespace.objects().into_iter().filter(|(_, it)| !in_every_namespace.contains(&it.pattern)),
            )
        };
        cluster.api.require(own_objects().into_keys().map(|key| (key.kind, &VERBS[..]))).await?;

        let mut rounds = Rounds::default();
        let usual = namespace.wake_until_it_repeats(&mut rounds).await?;
        let first_wakes = rounds.with_progress(&usual);
        if !usual.is_empty() {
            cluster.note(format!("These did not count, since every wake brings them: {}.", some_of(&usual)));
        }
        if first_wakes > 0 {
            let unfinished: Writes = rounds.0.into_iter().flatten().filter(|write| !usual.contains(write)).collect();
            cluster.note(format!(
                "The fixture was not finished until it was woken, by a timer or a missed wake-up: {}.",
                some_of(&unfinished)
            ));
        }

        let objects = own_objects();
        let is_as_stored = |(object, json): &(&ObjectPattern, Json)| {
            let counting = &namespace.contents().counting;
            object.among(&objects).any(|(_, now)| counting.not_from_the_wake(&json.into(), &now.body).is_empty())
        };
        let is_touched = objects.len() > stored.len() || !stored.iter().all(is_as_stored);
        note_managers(cluster, &objects);
        Ok((Self { in_every_namespace, objects, usual, first_wakes, is_touched }, namespace))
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

        // The two directions of a change are next to each other, but for deletes.
        let changes = all.chunk_by(|a, b| a.object == b.object && a.change == b.change);
        let dry_runs = stream::iter(changes).map(async |both| {
            cluster.go_on()?;
            let Experiment { object, change, .. } = &both[0];
            // A stub can start in a state that it may not go back to, and any object can be held back.
            let may_start_so = change.path().is_none_or(|path| path.is_under(&["status"]));
            match namespace.apply(object, change, true).await {
                Ok(_) => Ok(both.to_vec()),
                Err(Failure::Impossible(_)) => Ok(both.iter().filter(|it| it.undo && may_start_so).cloned().collect()),
                Err(failure) => Err(failure),
            }
        });
        dry_runs.buffered(CALLS_AT_ONCE).try_concat().await
    }
}

async fn create_cluster_scoped(cluster: &Cluster<'_>) -> Outcome<()> {
    for manifest in cluster.fixture.manifests.iter().filter(|it| !cluster.api.is_namespaced(&it.object.group_kind())) {
        let key = manifest.key("");
        let json = cluster.fixture.place(manifest, "", &cluster.shared_uids.borrow());
        let made = |uid| drop(cluster.shared_uids.borrow_mut().insert(manifest.object.clone(), uid));
        namespace::create(cluster, manifest, &key, &json, made).await?;
    }
    Ok(())
}

/// A controller that is not among these has not been tested.
fn note_managers(cluster: &Cluster<'_>, objects: &Objects) {
    let entries = objects.values().flat_map(|object| object.body.at(["metadata", "managedFields"]).items());
    let managers: BTreeSet<_> = entries.map(|entry: &Value| entry.field("manager").as_str()).collect();
    let others: Vec<_> = managers.into_iter().filter(|manager| *manager != "kubewake").collect();
    if !others.is_empty() {
        cluster.note(format!("The fixture was written to by {}.", others.join(", ")));
    }
}
