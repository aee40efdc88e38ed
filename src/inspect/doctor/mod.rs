//! `kubewake doctor`: what is stuck, and why. It knows any kind by the conventions, and a project by its waits.

mod age;
mod alike;
mod causes;
mod coverage;
mod detail;
pub(crate) mod dump;
mod events;
mod facts;
mod graph;
mod holds;
mod judge;
mod kinds;
mod leases;
pub(crate) mod live;
mod omissions;
pub(crate) mod report;
pub(crate) mod save;
mod shared_list;
pub(crate) mod snapshot;
mod suggest;
pub(crate) mod target;
#[cfg(test)]
mod tests;
mod versions;
mod wording;

use std::{cmp::Reverse, sync::Arc, time::Duration};

use hashbrown::HashMap;
use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use self::{
    age::Ages,
    causes::{Causes, Root},
    detail::Detail,
    holds::{Holds, HoldsCache},
    judge::WaiterState,
    omissions::Omissions,
    snapshot::Snapshot,
};
use crate::model::kind::ObjectKey;

/// In the order in which findings that hold up equally much are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Deadlock,
    Missed,
    Absent,
    Blocked,
    Unknown,
}

pub(crate) struct Finding {
    pub verdict: Verdict,
    pub root: ObjectKey,
    /// The other replicas that fail as the root does.
    pub alike: Vec<ObjectKey>,
    pub detail: Detail,
    pub since: Option<Timestamp>,
    holds: Holds,
    /// For a missed wake-up: the annotation that its controller acts on, if that is a particular one.
    pub annotation: Option<SmolStr>,
    pub wake: Option<Wake>,
    /// The root is a part of the cluster itself, on which any namespace may rest.
    is_of_the_cluster: bool,
}

/// What came of a wake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    Moved,
    Ignored,
    /// Someone deleted it meanwhile, which says nothing of its controller.
    Deleted,
    Failed(String),
}

impl Finding {
    /// The roots, and all that they hold up.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectKey> {
        [&self.root].into_iter().chain(&self.alike).chain(self.holds.iter().map(|held| held.object))
    }
}

pub(crate) struct Diagnosis {
    /// The worst first.
    pub findings: Vec<Finding>,
    pub omissions: Omissions,
    pub now: Timestamp,
    /// If not, each age is a lower bound.
    pub knows_the_time: bool,
    /// How many objects were judged.
    pub objects: usize,
    /// The one object that was asked about.
    pub target: Option<ObjectKey>,
}

/// The roots that make one finding.
struct Incident<'a> {
    verdict: Verdict,
    roots: Vec<(&'a ObjectKey, Root)>,
}

/// With a `target`, it gives only the findings that this object is in.
pub(crate) fn diagnose(snapshot: &mut Snapshot, older_than: Option<Duration>, target: Option<ObjectKey>) -> Diagnosis {
    let causes = Arc::new(Causes::find(snapshot));
    let snapshot = &*snapshot;
    let is_asked_about =
        |object: &ObjectKey| target.as_ref().map_or_else(|| snapshot.is_selected(object), |it| it == object);
    let ages = Ages::new(snapshot, &causes);
    let mut omissions = Omissions::default();
    let mut holds = HoldsCache::new(&causes);
    let mut findings = Vec::new();
    for incident in incidents(snapshot, &causes, is_asked_about) {
        let Incident { verdict, roots } = &incident;
        let since = roots.iter().filter_map(|(object, root)| ages.since(object, root)).min();
        let patience = older_than.unwrap_or(age::PATIENCE);
        let is_under_way = roots.iter().all(|(object, root)| ages.looks_under_way(object, root, *verdict, patience));
        let is_young = since.zip(older_than).is_some_and(|(since, limit)| age::between(since, snapshot.now()) < limit);
        if !snapshot.knows_the_time() {
            omissions.perhaps_young += usize::from(is_under_way || is_young);
        } else if is_young {
            omissions.young += 1;
            continue;
        } else if is_under_way && older_than.is_none() {
            omissions.under_way.extend(roots.iter().map(|(object, _)| (*object).clone()));
            continue;
        }
        findings.extend(finding(snapshot, &causes, &mut holds, &incident, since));
    }
    suggest::suggest_names(snapshot, &mut findings);
    findings
        .sort_by_key(|it| (!it.is_of_the_cluster, Reverse(it.holds.count() + it.alike.len()), it.verdict, it.since));

    let mut shown = holds::union(findings.iter().map(|finding| &finding.holds));
    shown.extend(findings.iter().flat_map(|finding| finding.alike.iter().chain([&finding.root])));
    omissions.add_unjudged(snapshot, &causes, |object| is_asked_about(object) && !shown.contains(object));
    drop(shown);
    Diagnosis {
        findings,
        omissions,
        now: snapshot.now(),
        knows_the_time: snapshot.knows_the_time(),
        objects: snapshot.all_facts().filter(|(object, _)| snapshot.is_selected(object)).count(),
        target,
    }
}

/// The roots that the objects which are asked about lead to, with replicas that fail alike together.
fn incidents<'a>(
    snapshot: &'a Snapshot,
    causes: &'a Causes,
    is_asked_about: impl Fn(&ObjectKey) -> bool,
) -> Vec<Incident<'a>> {
    let is_reached = causes.reached_from(is_asked_about);
    let mut incidents: Vec<Incident<'_>> = Vec::new();
    let mut places = HashMap::new();
    for (object, root) in causes.roots(snapshot) {
        if root.nodes.iter().any(|node| is_reached[node.0]) {
            let verdict = causes.verdict(snapshot, object, &root);
            let likeness = alike::likeness(snapshot, causes, object, verdict);
            let place = likeness.map_or(incidents.len(), |likeness| *places.entry(likeness).or_insert(incidents.len()));
            if place == incidents.len() {
                incidents.push(Incident { verdict, roots: Vec::new() });
            }
            incidents[place].roots.push((object, root));
        }
    }
    incidents
}

fn finding(
    snapshot: &Snapshot,
    causes: &Causes,
    holds: &mut HoldsCache,
    Incident { verdict, roots }: &Incident<'_>,
    since: Option<Timestamp>,
) -> Option<Finding> {
    let ((object, root), others) = roots.split_first()?;
    let holds = holds.behind(&roots.iter().flat_map(|(_, root)| root.nodes.iter().copied()).collect::<Vec<_>>());
    let missed = causes.pairs_of(object).filter(|(_, pair)| pair.state == WaiterState::Missed);
    let annotation = missed.into_iter().find_map(|(_, pair)| pair.wait.annotation.clone());
    let subject = detail::Subject { object, root, verdict: *verdict, holds: &holds, annotation: annotation.as_deref() };
    let is_shared =
        ["APIService", "Lease", "Node"].contains(&object.kind()) || object.kind().ends_with("WebhookConfiguration");
    Some(Finding {
        verdict: *verdict,
        root: (*object).clone(),
        alike: others.iter().map(|(object, _)| (*object).clone()).collect(),
        detail: Detail::of(snapshot, causes, &subject),
        since,
        holds,
        annotation,
        wake: None,
        is_of_the_cluster: is_shared && *verdict == Verdict::Blocked,
    })
}
