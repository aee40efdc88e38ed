//! One namespace of the hunt's own: its fixture, its change, its wakes, and waiting for it to settle.

use std::{cell::Ref, collections::BTreeSet, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value as Json, json};
use smol_str::SmolStr;
use tokio::time::Instant;

use super::{
    api::{CALLS_AT_ONCE, Update, namespace_key},
    cache::{Contents, Journal},
    cluster::{Cluster, LABEL},
    failure::{Failure, Outcome},
};
use crate::{
    diagnostic::error::Error,
    inspect::hunt::{
        change::Change,
        fixture::{Manifest, Uids},
        mapper::Cause,
        objects::{ObjectPattern, Objects, managers, patterns},
        report::time,
        writes::{Counting, Rounds, Writes, describe, some_of},
    },
    model::{kind::ObjectKey, value::Value},
    runtime::cluster::{error::ApiError, wake::look_again},
};

/// If this many wakes in a row each bring something new, the namespace never settles.
const MAX_ROUNDS: usize = 8;

/// A reconcile is taken to make this many calls, each as slow as ours have just been.
const CALLS_IN_A_RECONCILE: u32 = 5;

/// It is removed once this is dropped.
pub(super) struct Namespace<'c> {
    pub cluster: &'c Cluster<'c>,
    pub name: SmolStr,
    pub uids: Uids,
}

impl Drop for Namespace<'_> {
    fn drop(&mut self) {
        if let Some(to_remove) = &*self.cluster.to_remove.borrow() {
            drop(to_remove.send(self.name.clone()));
        }
    }
}

impl<'c> Namespace<'c> {
    /// `learned` are the writes that do not count there.
    pub async fn create(cluster: &'c Cluster<'c>, learned: Writes) -> Outcome<Self> {
        cluster.go_on()?;
        cluster.namespaces_made.update(|count| count + 1);
        let name = SmolStr::from(format!("kubewake-hunt-{}-{}", cluster.id, cluster.namespaces_made.get()));
        let method = cluster.method;
        let counting =
            Counting { annotation: method.annotation.clone(), ignored_paths: method.ignored_paths.clone(), learned };
        let contents =
            Contents { objects: Objects::new(), counting, journal: Journal::default(), last_write: Instant::now() };
        cluster.cache.borrow_mut().namespaces.insert(name.clone(), contents);
        // It exists first, so that a create whose answer is lost leaves nothing either.
        let namespace = Self { cluster, name, uids: cluster.shared_uids.borrow().clone() };

        let given = &cluster.fixture.namespace_metadata;
        let mut labels = given["labels"].as_object().cloned().unwrap_or_default();
        labels.insert(LABEL.to_owned(), json!(cluster.id));
        let metadata = json!({"name": namespace.name, "labels": labels, "annotations": given["annotations"]});
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        let created = cluster.api.create(&namespace_key(&namespace.name), &object).await;
        created.map_err(|error| error.in_context("cannot create a namespace"))?;
        Ok(namespace)
    }

    pub fn contents(&self) -> Ref<'_, Contents> {
        Ref::map(self.cluster.cache.borrow(), |cache| &cache.namespaces[&self.name])
    }

    fn edit_contents(&self, edit: impl FnOnce(&mut Contents)) {
        if let Some(contents) = self.cluster.cache.borrow_mut().namespaces.get_mut(&self.name) {
            edit(contents);
        }
    }

    pub fn objects(&self) -> Objects {
        self.contents().objects.clone()
    }

    pub fn writes_since(&self, before: &Objects) -> Writes {
        let contents = self.contents();
        contents.counting.between(before, &contents.objects)
    }

    /// Starts the journal, and the time of quiet, anew.
    pub fn mark(&self) {
        self.edit_contents(|contents| (contents.journal, contents.last_write) = (Journal::default(), Instant::now()));
    }

    /// Of our own write, which began then. A slow server is slow for the controllers too, so they get longer to answer.
    fn has_written(&self, began: Instant) {
        let slack = (began.elapsed() * CALLS_IN_A_RECONCILE).min(2 * self.cluster.method.settle);
        self.edit_contents(|contents| contents.note_write(Instant::now() + slack));
    }

    /// Waits until no write has counted for the time to settle.
    pub async fn settle(&self) -> Outcome<()> {
        let method = self.cluster.method;
        let down = || self.cluster.cache.borrow().kind_that_is_down().cloned();
        let is_settled = || self.contents().last_write.elapsed() >= self.cluster.time_to_settle() && down().is_none();
        if self.cluster.until(method.settle_timeout, is_settled).await? {
            return Ok(());
        }
        if let Some(kind) = down() {
            return Err(Error::new(format!("the watch of {kind} is down")).into());
        }
        let journal = &self.contents().journal;
        let recent = journal
            .writes
            .iter()
            .filter(|(_, at)| at.elapsed() <= self.cluster.time_to_settle())
            .map(|(write, _)| write);
        Err(Failure::Unsettled(format!("{} even after {}", describe(recent), time(method.settle_timeout))))
    }

    /// Waits until all these are there, or for `limit` at most.
    pub async fn until_it_has(&self, wanted: &BTreeSet<ObjectPattern>, limit: Duration) -> Outcome<()> {
        self.cluster.until(limit, || patterns(&self.contents().objects).is_superset(wanted)).await.map(drop)
    }

    /// Waits until each of these field managers has written here, and fails if one does not, as when it has crashed.
    pub async fn until_written_by(&self, wanted: &BTreeSet<SmolStr>) -> Outcome<()> {
        let silent = || wanted - &managers(&self.contents().objects);
        let began = Instant::now();
        // The later ones may only be answering the first.
        if self.cluster.until(self.cluster.method.hold, || wanted.is_empty() || silent() != *wanted).await? {
            self.cluster.note_lag(began.elapsed());
        }
        if self.cluster.until(self.cluster.method.hold.saturating_sub(began.elapsed()), || silent().is_empty()).await? {
            return Ok(());
        }
        Err(Error::new(format!("{} no longer writes to the fixture, and may have stopped", some_of(silent()))).into())
    }

    /// Creates the whole fixture, and gives each object as it was stored.
    pub async fn add_fixture(&mut self) -> Outcome<Vec<(&'c ObjectPattern, Json)>> {
        let mut stored = Vec::new();
        for manifest in self.cluster.namespaced_manifests() {
            stored.push((&manifest.object, self.add(manifest, &self.place(manifest)).await?));
        }
        Ok(stored)
    }

    /// The manifest as it would be created here now.
    pub fn place(&self, manifest: &Manifest) -> Json {
        self.cluster.fixture.place(manifest, &self.name, &self.uids)
    }

    /// Creates an object of the fixture as `json`, and gives it as it is stored.
    pub async fn add(&mut self, manifest: &Manifest, json: &Json) -> Outcome<Json> {
        let key = manifest.key(&self.name);
        let began = Instant::now();
        let stored =
            create(self.cluster, manifest, &key, json, |uid| drop(self.uids.insert(manifest.object.clone(), uid)))
                .await;
        self.has_written(began);
        stored
    }

    pub fn key_of(&self, object: &ObjectPattern) -> Outcome<ObjectKey> {
        match object.among(&self.contents().objects).next() {
            Some((key, _)) => Ok(key.clone()),
            None => Err(Failure::Impossible(Error::new(format!("there is no {object}")))),
        }
    }

    /// Updates an object where `change` is. `edit` says whether it has changed anything.
    pub async fn update(
        &self,
        key: ObjectKey,
        change: &Change,
        is_dry_run: bool,
        edit: impl Fn(&mut Json) -> bool,
    ) -> Outcome<Cause> {
        let path = change.path().unwrap_or_default();
        let how = Update { of_status: path.is_under(&["status"]), is_dry_run };
        let updated = self.cluster.api.update(&key, how, edit).await;
        let states =
            updated.map_err(|cause| Failure::of_call(&cause, |it| it.in_context(&format!("cannot change {key}"))))?;
        match states.map(|(old, new)| (Value::from(&old), Value::from(&new))) {
            // The server may prune the field, or put its default back.
            Some((old, new)) if path.get(&old) != path.get(&new) => {
                Ok(Cause { key, old: Some(old), new: Some(new), paths: vec![path] })
            }
            _ => Err(Failure::Impossible(Error::new(format!("{path} of {key} stays as it is")))),
        }
    }

    /// Makes a change in its forward direction.
    pub async fn apply(&self, object: &ObjectPattern, change: &Change, is_dry_run: bool) -> Outcome<Cause> {
        let key = self.key_of(object)?;
        if *change != Change::Delete {
            return self.update(key, change, is_dry_run, |json| change.apply(json)).await;
        }
        let old = self.contents().objects.get(&key).map(|object| object.body.clone());
        let options = if is_dry_run { json!({"dryRun": ["All"]}) } else { json!({}) };
        let deleted = self.cluster.api.delete(&key, options).await;
        deleted.map_err(|cause| Failure::of_call(&cause, |it| it.in_context(&format!("cannot delete {key}"))))?;
        Ok(Cause { key, old, new: None, paths: Vec::new() })
    }

    /// Wakes the chosen objects, or with a restart all of them.
    pub async fn wake(&self, is_chosen: impl Fn(&ObjectKey, &ObjectPattern) -> bool) -> Outcome<()> {
        self.cluster.go_on()?;
        let mut chosen = self.objects();
        chosen.retain(|key, object| is_chosen(key, &object.pattern));
        if chosen.is_empty() {
            return Ok(());
        }
        if let Some(script) = &self.cluster.method.restart {
            self.cluster.restart(script).await?;
            self.has_written(Instant::now());
            return Ok(());
        }
        let wakes = stream::iter(&chosen).map(|(key, object)| self.annotate(key, &object.pattern));
        wakes.buffer_unordered(CALLS_AT_ONCE).try_collect().await
    }

    async fn annotate(&self, key: &ObjectKey, object: &ObjectPattern) -> Outcome<()> {
        let Cluster { api, waker, method, .. } = self.cluster;
        let Some(resource) = api.resources.get(&key.kind) else { return Ok(()) };
        let began = Instant::now();
        let had = |objects: &Objects| {
            objects.get(key).map(|it| it.body.at(["metadata", "annotations", &method.annotation]).clone())
        };
        let before = had(&self.contents().objects);
        match waker.wake(resource, key, &method.annotation, None).await {
            Ok(_) => {
                // The controller's watch is likely as far behind as ours.
                self.cluster
                    .until(method.settle, || before.is_none() || had(&self.contents().objects) != before)
                    .await?;
                self.has_written(began);
                Ok(())
            }
            Err(ApiError::Refused { code: code @ (400 | 403 | 405 | 422), .. }) => {
                let sentence = format!("{object} was not woken, since the server refused the annotation ({code}).");
                match self.cluster.fixture.get(object) {
                    Some(_) => self.cluster.doubt(sentence),
                    None => self.cluster.note(sentence),
                }
                Ok(())
            }
            Err(error) => Err(error.in_context(&format!("cannot wake {key}")).into()),
        }
    }

    /// Wakes the chosen objects, and gives what differs once that has settled.
    pub async fn wake_and_look(&self, is_chosen: impl Fn(&ObjectPattern) -> bool) -> Outcome<Writes> {
        let before = self.objects();
        self.mark();
        self.wake(|_, object| is_chosen(object)).await?;
        let has_moved = async || self.cluster.go_on().map(|()| !self.contents().journal.writes.is_empty());
        look_again(self.cluster.time_to_settle(), has_moved).await?;
        self.settle().await?;
        Ok(self.writes_since(&before))
    }

    /// Wakes everything until it is known what any further wake would bring, and gives that.
    pub async fn wake_until_it_repeats(&self, rounds: &mut Rounds) -> Outcome<Writes> {
        loop {
            if let Some(usual) = rounds.on_every_wake() {
                return Ok(usual);
            }
            if let [.., last] = &rounds.0[..]
                && rounds.0.len() == MAX_ROUNDS
            {
                return Err(Failure::Unsettled(format!(
                    "each wake brings something new: in the last, {}",
                    describe(last)
                )));
            }
            rounds.0.push(self.wake_and_look(|_| true).await?);
        }
    }
}

/// Creates an object of the fixture, and writes its status. `made` gets its UID as soon as it exists.
pub(super) async fn create(
    cluster: &Cluster<'_>,
    manifest: &Manifest,
    key: &ObjectKey,
    json: &Json,
    made: impl FnOnce(String),
) -> Outcome<Json> {
    cluster.go_on()?;
    let failure =
        |what: &str, cause: ApiError| Failure::of_call(&cause, |cause| manifest.error(&format!("{what}: {cause}")));
    let stored = cluster.api.create(key, json).await.map_err(|cause| match cause.code() {
        Some(409) => failure("is made by a controller, so it must be left out of the fixture", cause),
        _ => failure("cannot be created", cause),
    })?;
    made(stored["metadata"]["uid"].as_str().unwrap_or_default().to_owned());
    if !manifest.is_stub() || !cluster.api.has_status_subresource(&key.kind) {
        return Ok(stored);
    }
    let with_status = |object: &mut Json| {
        json_patch::merge(object, &json!({"status": json["status"]}));
        true
    };
    let updated = cluster.api.update(key, Update { of_status: true, ..Update::default() }, with_status).await;
    Ok(updated.map_err(|cause| failure("cannot get its status", cause))?.map_or(stored, |(_, new)| new))
}
