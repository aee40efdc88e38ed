//! `kubewake doctor`: what is stuck, and why. All that it knows of a project is in that project's waits.

mod coverage;
mod detail;
pub(crate) mod dump;
mod facts;
mod judge;
pub(crate) mod live;
pub(crate) mod report;
mod roots;
pub(crate) mod snapshot;
mod suggest;
pub(crate) mod target;
#[cfg(test)]
mod tests;

use std::{cmp::Reverse, collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use smol_str::SmolStr;

use self::{
    coverage::Unread,
    detail::Detail,
    judge::{Pair, PairState, Unseen},
    roots::{Graph, Held},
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
    pub holds: Vec<Held>,
    /// For a missed wake-up: the annotation that its controller acts on, if that is a particular one.
    pub annotation: Option<SmolStr>,
    pub wake: Option<Wake>,
}

/// What came of a wake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    Moved,
    Ignored,
    Failed(String),
}

impl Finding {
    pub fn objects(&self) -> impl Iterator<Item = &ObjectKey> {
        [&self.root].into_iter().chain(self.holds.iter().map(|held| &held.object))
    }
}

pub(crate) struct Diagnosis {
    /// The worst first.
    pub findings: Vec<Finding>,
    pub now: Timestamp,
    /// How many objects were judged.
    pub waiters: usize,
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

pub(crate) fn diagnose(snapshot: &mut Snapshot, older_than: Option<Duration>) -> Diagnosis {
    let (pairs, waiters) = judge::judge_all(snapshot);
    let (snapshot, now) = (&*snapshot, snapshot.now());
    let mut graph = Graph::new(&pairs);
    add_unexplained(&mut graph, snapshot);
    add_unfinished(&mut graph, snapshot);

    let mut findings = Vec::new();
    for (object, root) in &graph.roots {
        let annotation = root.missed.iter().find_map(|pair| pairs[*pair].wait.annotation.clone());
        let detail = Detail::of_root(snapshot, &graph, object, root, annotation.as_deref());
        let (verdict, holds) = (root.verdict(), graph.held_by(object, root));
        findings.push(Finding { verdict, root: object.clone(), detail, holds, annotation, wake: None });
    }
    findings.retain(|finding| finding.objects().any(|object| snapshot.is_selected(object)));
    suggest::suggest_names(snapshot, &mut findings);
    let lacking = add_unread_kinds(snapshot, &graph, &mut findings);

    let unreported =
        pairs.iter().filter(|pair| !graph.roots.contains_key(&pair.waiter) && snapshot.is_selected(&pair.waiter));
    let failure =
        unreported.flat_map(|pair| pair.unseen().map(move |(_, unseen)| (pair, unseen))).find_map(
            |found| match found {
                (pair, Unseen::Failure(failure)) => Some(format!("{}: {failure}", pair.waiter)),
                _ => None,
            },
        );

    let found = findings.len();
    let is_young = |since: Timestamp| older_than.is_some_and(|age| report::age(since, now) < age);
    findings.retain(|finding| !finding.detail.since.is_some_and(is_young));
    findings.sort_by_key(|finding| (Reverse(finding.holds.len()), finding.verdict, finding.detail.since));
    let just_met = pairs.iter().filter(|pair| pair.state == PairState::JustMet).map(|pair| &pair.waiter);
    let just_met = BTreeSet::from_iter(just_met).len();
    Diagnosis {
        young: found - findings.len(),
        findings,
        now,
        waiters,
        just_met,
        lacking,
        failure,
        is_partial: false,
        target: None,
    }
}

/// Adds the objects that nothing waits for and no need accounts for, and yet are not well.
fn add_unexplained(graph: &mut Graph<'_>, snapshot: &Snapshot) {
    let now = snapshot.now();
    for (object, facts) in snapshot.all_facts().filter(|(_, facts)| facts.shows_something_amiss(now)) {
        let explained = [PairState::Blocked, PairState::Missed, PairState::JustMet];
        if graph.has_pair(object, &explained) || graph.roots.contains_key(object) {
            continue;
        }
        if graph.has_pair(object, &[PairState::Unknown]) {
            graph.root(object).is_unknown = true;
        } else if facts.is_overdue(now) && !graph.has_pair(object, &[PairState::NotYet]) {
            graph.root(object);
        }
    }
}

/// Keeps a namespace from passing for well while a waiter in it is not. Beside another root, such objects mostly repeat it.
fn add_unfinished(graph: &mut Graph<'_>, snapshot: &Snapshot) {
    use PairState::{Blocked, JustMet, Missed, NotYet};
    let (explained, now) = ([Blocked, Missed, JustMet, NotYet], snapshot.now());
    let troubled = graph.pairs.iter().filter(|pair| explained[..3].contains(&pair.state)).map(|pair| &pair.waiter);
    let troubled = BTreeSet::from_iter(troubled.chain(graph.roots.keys()).map(|object| object.namespace.clone()));
    for (object, facts) in snapshot.all_facts() {
        if facts.is_unfinished
            && !facts.is_in_grace_period(now)
            && !troubled.contains(&object.namespace)
            && !graph.has_pair(object, &explained)
            && snapshot.is_waiter_kind(&object.kind)
        {
            graph.root(object);
        }
    }
}

/// Adds a finding for each kind that the server withheld, if it could hide a root. Gives the kinds that files lack.
fn add_unread_kinds(snapshot: &Snapshot, graph: &Graph<'_>, findings: &mut Vec<Finding>) -> BTreeSet<GroupKind> {
    let is_unreported = |pair: &&Pair| {
        pair.state == PairState::Unknown
            && snapshot.is_selected(&pair.waiter)
            && !graph.roots.contains_key(&pair.waiter)
            && !graph.has_pair(&pair.waiter, &[PairState::Blocked])
    };
    let needed =
        graph.pairs.iter().filter(is_unreported).flat_map(Pair::unseen).filter_map(|(_, unseen)| match unseen {
            Unseen::Kind { object, unread } => Some((&object.kind, &object.namespace, unread)),
            _ => None,
        });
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
        holds: Vec::new(),
        annotation: None,
        wake: None,
    }));
    lacking
}
