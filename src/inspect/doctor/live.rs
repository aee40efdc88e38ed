//! A cluster as the input: listing what the waits ask for, the second look at what seems missed, and `--wake`.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Finding, Verdict, Wake,
    coverage::Unread,
    facts::Facts,
    judge::{self, Unseen, WaiterState},
    save::{Destination, Saver},
    snapshot::{Selection, Snapshot},
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::counted,
    },
    engine::status::grace_period,
    language::rules::Rules,
    model::{
        group_kind::GroupKind,
        kind::{KindRef, ObjectKey},
        selector::is_dns_name,
        value::projection::{FieldPath, Keep, Projection},
    },
    runtime::cluster::{
        annotate::{self, DEFAULT_ANNOTATION, annotate},
        discovery::{Discovery, Resource},
        error::{ApiError, within},
        query::Query,
        stream::{WatchConfig, list},
    },
};

const LISTS_AT_ONCE: usize = 4;
/// After a wake, the cluster is read again after each of these, until all have moved.
const WAKE_PAUSES_MS: [u64; 5] = [250, 750, 1500, 2500, 5000];

pub(crate) struct ClusterReader<'a> {
    pub discovery: Discovery,
    pub config: WatchConfig,
    pub rules: &'a Rules,
    pub selection: &'a Selection,
    pub progress: &'a dyn Fn(String),
}

/// One reading of the cluster.
struct Reading {
    snapshot: Snapshot,
    saver: Option<Saver>,
    objects: usize,
}

impl ClusterReader<'_> {
    /// Reads the cluster, and again until every wake-up that seems missed has had its grace period.
    pub async fn examine(&self, grace: Duration, save: Option<Destination<'_>>) -> Result<Snapshot> {
        let mut reading = self.read(save).await?;
        let started = Instant::now();
        let mut suspects = missed(&mut reading.snapshot, grace);
        let mut waited = if grace.is_zero() { Duration::MAX } else { Duration::ZERO };
        while let Some(next) = suspects.values().copied().filter(|grace| *grace > waited).min() {
            let count = counted(suspects.len(), "object");
            (self.progress)(format!("{count} may have missed a wake-up; looking again at {} s", next.as_secs()));
            drop(reading);
            sleep_until(started + next).await;
            waited = started.elapsed();
            reading = self.read(save).await?;
            let mut now = missed(&mut reading.snapshot, grace);
            suspects.retain(|object, _| now.remove(object).is_some());
            reading.snapshot.just_met = now.into_keys().collect();
        }
        reading.saver.map(|saver| saver.finish(&reading.snapshot)).transpose()?;
        Ok(reading.snapshot)
    }

    /// Lists the waiters, and then only the kinds and namespaces that their needs turn out to ask for.
    async fn read(&self, save: Option<Destination<'_>>) -> Result<Reading> {
        let snapshot = Snapshot::new(self.rules, self.selection.clone());
        let saver = save.map(|destination| Saver::create(destination, &snapshot)).transpose()?;
        // Without discovery, every kind would pass for one that is not installed or not selected.
        self.discovery.groups().await.map_err(|error| match error.code() {
            Some(403 | 404) => unusable(&error, "check the server's address and the user in the kubeconfig"),
            _ => unusable(&error, error.remedy()),
        })?;
        let mut reading = RefCell::new(Reading { snapshot, saver, objects: 0 });
        let mut namespaces = self.selection.namespaces.iter().cloned().collect::<BTreeSet<_>>();
        let mut wanted = self.first_kinds();
        let mut resources = BTreeMap::new();
        loop {
            for kind in std::mem::take(&mut wanted) {
                let coverage = &mut reading.get_mut().snapshot.coverage;
                match self.resolve(&kind).await {
                    Ok(found) if found.is_empty() => drop(coverage.lists.insert((kind, SmolStr::default()), None)),
                    Ok(found) => resources.extend(found.into_iter().map(|resource| (resource.kind.clone(), resource))),
                    Err(error) => {
                        // Not `Forbidden`, which a user of one namespace gets for every kind that has no namespaces.
                        let failed = Unread::Failed(error.to_string());
                        coverage.lists.insert((kind, SmolStr::default()), unread(error)?.map(|_| failed));
                    }
                }
            }
            let mut lists = Vec::new();
            for resource in resources.values() {
                let everywhere = BTreeSet::from([SmolStr::default()]);
                let scopes = if resource.namespaced && !namespaces.is_empty() { &namespaces } else { &everywhere };
                lists.extend(scopes.iter().map(|namespace| (resource, namespace.clone())));
            }
            let listed = &reading.get_mut().snapshot.coverage.lists;
            lists.retain(|(resource, namespace)| !listed.contains_key(&(resource.kind.clone(), namespace.clone())));
            let lists = stream::iter(lists).map(|(resource, namespace)| self.list(resource, namespace, &reading));
            lists.buffer_unordered(LISTS_AT_ONCE).try_collect::<()>().await?;

            let snapshot = &mut reading.get_mut().snapshot;
            snapshot.read_at = Some(Timestamp::now());
            snapshot.latest = None;
            let known_namespaces = namespaces.len();
            for pair in judge::judge_all(snapshot).0 {
                for (_, unseen) in pair.unseen() {
                    let Unseen::Kind { object, unread: Unread::NotInInput } = unseen else { continue };
                    if !resources.contains_key(&object.kind) && !object.kind.is_pattern() {
                        wanted.insert(object.kind.clone());
                    } else if known_namespaces > 0 && is_dns_name(&object.namespace) {
                        namespaces.insert(object.namespace.clone());
                    }
                }
            }
            if wanted.is_empty() && namespaces.len() == known_namespaces {
                return Ok(reading.into_inner());
            }
        }
    }

    /// The waiters' kinds, and the patterns that no reference narrows down.
    fn first_kinds(&self) -> BTreeSet<GroupKind> {
        let waits = self.rules.iter().filter(|rule| rule.as_wait().is_some_and(|wait| wait.report));
        let searches = waits.clone().flat_map(|wait| wait.steps()).filter(|step| step.action.searches());
        let patterns =
            searches.filter_map(|step| step.action.written_kind()).filter(|kind| kind.named.kind.is_pattern());
        waits.map(|wait| &wait.watched).chain(patterns).map(|written| written.named.kind.clone()).collect()
    }

    /// The resources that `kind`, which may be a pattern, stands for. Each is in the version that the waits name, if any.
    async fn resolve(&self, kind: &GroupKind) -> Result<Vec<Resource>, ApiError> {
        let mut kinds = BTreeSet::new();
        for group in self.discovery.groups().await?.iter().filter(|group| kind.matches_group(group)) {
            let served = self.discovery.served_in(group).await?;
            kinds.extend(served.into_iter().map(|resource| resource.kind).filter(|served| kind.matches(served)));
        }
        let mut resources = Vec::new();
        for kind in kinds {
            let written = self.rules.iter().flat_map(|wait| wait.written_kinds());
            let version =
                written.filter(|written| written.named.kind == kind).find_map(|written| written.named.version.clone());
            resources.push(self.discovery.resolve(&KindRef { kind, version }).await?);
        }
        Ok(resources)
    }

    async fn list(&self, resource: &Resource, namespace: SmolStr, reading: &RefCell<Reading>) -> Result<()> {
        let meta = resource.type_meta();
        let kind = KindRef { kind: resource.kind.clone(), version: None };
        let mut query = Query::all_of(&kind, Projection::clone(&reading.borrow_mut().snapshot.fields_of(&meta)));
        query.namespace = Some(namespace.clone()).filter(|namespace| !namespace.is_empty());
        if let Some(saver) = &mut reading.borrow_mut().saver {
            if query.metadata_only() {
                saver.metadata_only.insert(resource.kind.clone());
                for key in ["apiVersion", "kind", "metadata"] {
                    query.projection.add(&FieldPath::of([key]), Keep::Whole);
                }
            } else {
                query.projection = Projection::WHOLE;
            }
        }
        let show = |objects: usize| (self.progress)(format!("listing {query}; {} so far", counted(objects, "object")));
        show(reading.borrow().objects);
        let listed = list(&self.discovery.client, &query, self.config, resource, |object| {
            let Reading { snapshot, saver, objects } = &mut *reading.borrow_mut();
            for saver in saver.iter_mut() {
                saver.add(&resource.kind, &object);
            }
            snapshot.add(&meta, object, false);
            *objects += 1;
            if *objects % 500 == 0 {
                show(*objects);
            }
        });
        let outcome = listed.await.map_or_else(unread, |()| Ok(None))?;
        reading.borrow_mut().snapshot.coverage.lists.insert((resource.kind.clone(), namespace), outcome);
        Ok(())
    }

    /// Annotates the roots that missed a wake-up in `before`, and notes in each finding whether that helped.
    pub async fn wake(&self, before: Snapshot, findings: &mut [Finding]) -> Result<()> {
        let mut woken = Vec::new();
        for finding in findings.iter_mut().filter(|finding| finding.verdict == Verdict::Missed) {
            (self.progress)(format!("waking {}", finding.root));
            let key = finding.annotation.as_deref().unwrap_or(DEFAULT_ANNOTATION);
            let patched = async {
                let resource = self.resolve(&finding.root.kind).await?.pop().ok_or(ApiError::NotInstalled)?;
                annotate(&self.discovery.client, &resource, &finding.root, key, &Timestamp::now().to_string()).await
            };
            match within(annotate::TIMEOUT, patched).await {
                Ok(Some(_)) => woken.push((before.facts(&finding.root).map(Life::of), finding)),
                Ok(None) => finding.wake = Some(Wake::Deleted),
                Err(error) => finding.wake = Some(Wake::Failed(error.to_string())),
            }
        }
        drop(before);
        for pause in WAKE_PAUSES_MS.map(Duration::from_millis) {
            if woken.is_empty() {
                break;
            }
            (self.progress)(format!("waiting for {} to move", counted(woken.len(), "object")));
            sleep(pause).await;
            let mut snapshot = self.read(None).await?.snapshot;
            let (pairs, _) = judge::judge_all(&mut snapshot);
            let unmoved = pairs.iter().filter(|pair| pair.state == WaiterState::Missed).map(|pair| &pair.waiter);
            let unmoved = unmoved.collect::<BTreeSet<_>>();
            woken.retain_mut(|(life, Finding { root, wake, .. })| {
                // For an object that was already being deleted, to be gone is to have moved.
                let is_deleted =
                    life.is_some_and(|life| !life.is_ending) && *life != snapshot.facts(root).map(Life::of);
                *wake = Some(if snapshot.coverage.unread(&root.kind, &root.namespace).is_some() {
                    Wake::Ignored
                } else if is_deleted {
                    Wake::Deleted
                } else if unmoved.contains(root) {
                    Wake::Ignored
                } else {
                    Wake::Moved
                });
                *wake == Some(Wake::Ignored)
            });
        }
        Ok(())
    }
}

/// What tells an object from one that has taken its name, and whether it is being deleted.
#[derive(Clone, Copy, PartialEq)]
struct Life {
    created: Option<Timestamp>,
    is_ending: bool,
}

impl Life {
    fn of(facts: &Facts) -> Self {
        Self { created: facts.created, is_ending: facts.deletion.is_some() }
    }
}

/// The objects that seem to have missed a wake-up, and for how long each must.
fn missed(snapshot: &mut Snapshot, default: Duration) -> BTreeMap<ObjectKey, Duration> {
    let mut missed = BTreeMap::new();
    for pair in judge::judge_all(snapshot).0.iter().filter(|pair| pair.state == WaiterState::Missed) {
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
