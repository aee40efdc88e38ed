//! `kubewake doctor`: what is stuck, and why. All that it knows of a project is in that project's waits.

mod coverage;
mod detail;
pub(crate) mod dump;
mod facts;
mod holds;
mod judge;
pub(crate) mod live;
pub(crate) mod report;
mod roots;
pub(crate) mod save;
mod shared_list;
pub(crate) mod snapshot;
mod suggest;
pub(crate) mod target;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hashbrown::HashSet;
use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use self::{
    coverage::Unread,
    detail::Detail,
    holds::Holds,
    judge::{Unseen, WaiterInWait, WaiterState},
    roots::{Graph, Root},
    snapshot::Snapshot,
};
use crate::model::{group_kind::GroupKind, kind::ObjectKey};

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
    /// Without a name, it stands for a kind that could not be read.
    pub root: ObjectKey,
    pub detail: Detail,
    holds: Holds,
    /// For a missed wake-up: the annotation that its controller acts on, if that is a particular one.
    pub annotation: Option<SmolStr>,
    pub wake: Option<Wake>,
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
    fn of_root(snapshot: &Snapshot, graph: &Graph<'_>, object: &ObjectKey, root: &Root) -> Self {
        let annotation = root.missed.iter().find_map(|pair| graph.pairs[*pair].wait.annotation.clone());
        let detail = Detail::of_root(snapshot, graph, object, root, annotation.as_deref());
        let verdict = root.verdict();
        let holds = graph.held_by(object, root);
        Self { verdict, root: object.clone(), detail, holds, annotation, wake: None }
    }

    fn is_about_a_kind(&self) -> bool {
        self.root.name.is_empty()
    }

    pub fn objects(&self) -> impl Iterator<Item = &ObjectKey> {
        [&self.root].into_iter().chain(self.holds.iter().map(|held| held.object))
    }
}

/// The roots, and all that they hold up.
fn objects_in<'f>(findings: impl Iterator<Item = &'f Finding> + Clone) -> HashSet<&'f ObjectKey> {
    let mut objects = holds::union(findings.clone().map(|finding| &finding.holds));
    objects.extend(findings.map(|finding| &finding.root));
    objects
}

pub(crate) struct Diagnosis {
    /// The worst first.
    pub findings: Vec<Finding>,
    pub now: Timestamp,
    /// How many objects of each kind were judged.
    pub waiters: BTreeMap<GroupKind, usize>,
    /// Waiters that are not ready and that no need accounts for. They are beside a finding, which they mostly repeat.
    pub also_unfinished: BTreeSet<ObjectKey>,
    /// The kinds that no wait is about, of which some object is not ready and is in no finding.
    pub unjudged: BTreeSet<GroupKind>,
    /// Waiters in no finding whose wait holds, and that have no status or are still `Pending`.
    pub not_started: BTreeSet<ObjectKey>,
    /// Waiters that wait only for a time to come, if `now` is only the latest time in the input. It may have come since.
    pub perhaps_due: BTreeSet<ObjectKey>,
    /// Whether the waits are the built-in ones, for lack of any that were named.
    pub is_by_default: bool,
    /// How many findings are too young to be shown.
    pub young: usize,
    /// How many objects may be about to notice that their wait is over.
    pub just_met: usize,
    /// The kinds that some need asks for and the input lacks, where that led to no finding.
    pub lacking: BTreeSet<GroupKind>,
    /// An expression that failed, if any did where that led to no finding.
    pub failure: Option<String>,
    /// Some of the input could not be read.
    pub is_partial: bool,
    /// The one object that was asked about.
    pub target: Option<ObjectKey>,
}

/// With a `target`, it gives only the findings that this object is in, and those about kinds.
pub(crate) fn diagnose(snapshot: &mut Snapshot, older_than: Option<Duration>, target: Option<ObjectKey>) -> Diagnosis {
    let (pairs, waiters) = judge::judge_all(snapshot);
    let (snapshot, now) = (&*snapshot, snapshot.now());
    let mut graph = Graph::new(&pairs);
    add_unexplained(&mut graph, snapshot);

    let mut findings =
        graph.roots.iter().map(|(object, root)| Finding::of_root(snapshot, &graph, object, root)).collect::<Vec<_>>();
    let is_asked_about = |object: &ObjectKey| target.as_ref().is_none_or(|target| target == object);
    // Before the suggestions, by which one finding may come to stand for another.
    findings.retain(|finding| finding.objects().any(|object| snapshot.is_selected(object)));
    findings.retain(|finding| finding.objects().any(is_asked_about));
    suggest::suggest_names(snapshot, &mut findings);
    let lacking = add_unread_kinds(snapshot, &graph, &mut findings);

    let is_young = |finding: &mut Finding| {
        finding.detail.since.zip(older_than).is_some_and(|(since, age)| report::age(since, now) < age)
    };
    let mut young = findings.extract_if(.., is_young).count();

    // Only a finding that is shown may stand for them, or a flag that hides it would have its namespace pass for well.
    let shown = objects_in(findings.iter().filter(|finding| !finding.is_about_a_kind()));
    let troubled = shown.into_iter().map(|object| object.namespace.clone()).collect::<BTreeSet<_>>();
    let mut also_unfinished = BTreeSet::new();
    let mut unjudged = BTreeSet::new();
    for object in unfinished(&graph, snapshot).into_iter().filter(|object| is_asked_about(object)) {
        if !snapshot.is_waiter_kind(&object.kind) {
            unjudged.insert(object.kind.clone());
        } else if troubled.contains(&object.namespace) {
            also_unfinished.insert(object.clone());
        } else {
            findings.push(Finding::of_root(snapshot, &graph, object, &Root::default()));
        }
    }
    young += findings.extract_if(.., is_young).count();
    findings.sort_by_key(|finding| (Reverse(finding.holds.count()), finding.verdict, finding.detail.since));

    let shown = objects_in(findings.iter());
    let passed_over = |state: WaiterState| {
        let waiters = pairs.iter().filter(|pair| pair.state == state).map(|pair| &pair.waiter);
        let is_left = |waiter: &&ObjectKey| {
            snapshot.is_selected(waiter)
                && is_asked_about(waiter)
                && !shown.contains(waiter)
                && !is_accounted_for(&graph, waiter)
                && !also_unfinished.contains(waiter)
        };
        waiters.filter(is_left).cloned().collect::<BTreeSet<_>>()
    };
    let perhaps_due = if snapshot.knows_the_time() { BTreeSet::new() } else { passed_over(WaiterState::NotYet) };
    let mut not_started = passed_over(WaiterState::NotStarted);
    not_started.retain(|waiter| !graph.has_pair(waiter, &[WaiterState::NotYet]));
    drop(shown);

    let just_met = pairs.iter().filter(|pair| pair.state == WaiterState::JustMet).map(|pair| &pair.waiter);
    let just_met = just_met.collect::<BTreeSet<_>>().len();
    let failure = unreported_failure(&graph, snapshot);
    Diagnosis {
        findings,
        now,
        waiters,
        also_unfinished,
        unjudged,
        not_started,
        perhaps_due,
        is_by_default: snapshot.selection.has_every_kind,
        young,
        just_met,
        lacking,
        failure,
        is_partial: false,
        target,
    }
}

/// Whether it is a root, is behind one, or may be about to notice that its wait is over.
fn is_accounted_for(graph: &Graph<'_>, object: &ObjectKey) -> bool {
    graph.roots.contains_key(object)
        || graph.has_pair(object, &[WaiterState::Blocked, WaiterState::Missed, WaiterState::JustMet])
}

/// Adds the objects that nothing waits for and no need accounts for, and yet are not well.
fn add_unexplained(graph: &mut Graph<'_>, snapshot: &Snapshot) {
    let now = snapshot.now();
    for (object, facts) in snapshot.all_facts().filter(|(_, facts)| facts.shows_something_amiss(now)) {
        if is_accounted_for(graph, object) {
            continue;
        }
        if graph.has_pair(object, &[WaiterState::Unknown]) {
            graph.root(object).is_unknown = true;
        } else if facts.is_overdue(now) && !graph.has_pair(object, &[WaiterState::NotYet]) {
            graph.root(object);
        }
    }
}

/// The other objects that say that they are not ready, unless they only wait for a time to come.
fn unfinished<'s>(graph: &Graph<'_>, snapshot: &'s Snapshot) -> BTreeSet<&'s ObjectKey> {
    let now = snapshot.now();
    let waits_for_time = |object: &ObjectKey| {
        graph.has_pair(object, &[WaiterState::NotYet])
            || snapshot.facts(object).is_some_and(|facts| facts.is_in_grace_period(now))
    };
    snapshot.unfinished().filter(|object| !is_accounted_for(graph, object) && !waits_for_time(object)).collect()
}

fn unreported_failure(graph: &Graph<'_>, snapshot: &Snapshot) -> Option<String> {
    let is_unreported =
        |pair: &&WaiterInWait| !graph.roots.contains_key(&pair.waiter) && snapshot.is_selected(&pair.waiter);
    graph.pairs.iter().filter(is_unreported).find_map(|pair| {
        pair.unseen().find_map(|(_, unseen)| match unseen {
            Unseen::Failure(failure) => Some(format!("{}: {failure}", pair.waiter)),
            _ => None,
        })
    })
}

/// Adds a finding for each kind that the server withheld, if it could hide a root. Gives the kinds that files lack.
fn add_unread_kinds(snapshot: &Snapshot, graph: &Graph<'_>, findings: &mut Vec<Finding>) -> BTreeSet<GroupKind> {
    let is_unreported = |pair: &&WaiterInWait| {
        pair.state == WaiterState::Unknown
            && snapshot.is_selected(&pair.waiter)
            && !graph.roots.contains_key(&pair.waiter)
            && !graph.has_pair(&pair.waiter, &[WaiterState::Blocked])
    };
    let needed =
        graph.pairs.iter().filter(is_unreported).flat_map(WaiterInWait::unseen).filter_map(
            |(_, unseen)| match unseen {
                Unseen::Kind { object, unread } => Some((&object.kind, &object.namespace, unread)),
                _ => None,
            },
        );
    let of_waiters =
        snapshot.coverage.failures().filter(|(kind, namespace, _)| snapshot.selects_waiters(kind, namespace));
    let mut lacking = BTreeSet::new();
    let mut withheld = BTreeSet::new();
    for (kind, namespace, unread) in needed.chain(of_waiters) {
        if *unread == Unread::NotInInput {
            lacking.insert(kind.clone());
        } else {
            let is_everywhere = snapshot.coverage.lists.contains_key(&(kind.clone(), SmolStr::default()));
            withheld.insert((ObjectKey::new(kind, if is_everywhere { "" } else { namespace }, ""), unread));
        }
    }
    findings.extend(withheld.into_iter().map(|(root, unread)| Finding {
        verdict: Verdict::Unknown,
        detail: Detail::of_kind(&root, unread),
        root,
        holds: Holds::default(),
        annotation: None,
        wake: None,
    }));
    lacking
}
