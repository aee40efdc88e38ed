//! One graph of what is stuck on what. Waits supply its edges first, and links add those that close no cycle.

mod controllers;
mod links;
mod targets;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use smol_str::SmolStr;

use super::{
    Verdict,
    graph::{Edge, Graph, NodeId},
    judge::{self, Unseen, WaiterInWait, WaiterState},
    snapshot::Snapshot,
};
use crate::{
    conventions::health::State,
    language::rules::Need,
    model::{group_kind::GroupKind, kind::ObjectKey},
};

/// Why one node is stuck on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Why {
    /// The need with this number, in the wait that the edge starts at.
    Need(usize),
    /// The link with this number in [`Causes::followed`].
    Link(usize),
    /// Both stand for the same object.
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The object in one wait. These nodes come first, and have the numbers of their pairs.
    InWait,
    /// It leads to all that holds the object up, so that a link has one node to lead to.
    Whole,
    /// The object itself, where no wait explains it.
    Own,
}

pub(super) struct Node {
    pub object: ObjectKey,
    pub role: Role,
}

/// What the object that a link leads to is to the one that it starts at. In this order they are added to the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Relation {
    /// It has stopped, and should have reconciled the other.
    Controller,
    /// It is absent, or stands in the way however well it looks.
    Obstacle,
    Mentioned,
    Child,
    Referred,
    /// It should have made the other, which is absent.
    Maker,
    Owner,
}

pub(super) struct Followed {
    pub to: ObjectKey,
    pub relation: Relation,
    /// The message that names it.
    pub words: Option<SmolStr>,
}

/// A kind in a namespace. The empty namespace stands for all.
pub(super) type Listing = (GroupKind, SmolStr);

#[derive(Default)]
pub(super) struct Causes {
    pub graph: Graph<Why>,
    pub nodes: Vec<Node>,
    pub pairs: Vec<WaiterInWait>,
    pub followed: Vec<Followed>,
    /// What was not read, and where a link from this node leads.
    pub unread: BTreeSet<(NodeId, Listing)>,
    by_waiter: HashMap<ObjectKey, Vec<NodeId>>,
    own: HashMap<ObjectKey, NodeId>,
    /// The own nodes that are no root, since all that they lack was switched off on purpose.
    excused: BTreeSet<NodeId>,
}

/// An object at which edges end.
#[derive(Default)]
pub(super) struct Root {
    /// Its own node, and one node of each cycle that it stands for.
    pub nodes: Vec<NodeId>,
    pub cycle: Vec<NodeId>,
}

impl Causes {
    pub fn find(snapshot: &mut Snapshot) -> Self {
        let mut causes = Self::default();
        waits::add(&mut causes, judge::judge_all(snapshot));
        let snapshot = &*snapshot;
        let now = snapshot.now();
        let last_successes = last_successes(snapshot);
        let mut unwell = Vec::new();
        for (object, facts) in snapshot.all_facts() {
            let has = |state| causes.has_pair(object, state);
            let is_unwell = match snapshot.state(object) {
                _ if causes.is_held_by_a_wait(object) || facts.health.is_in_grace_period(now) => false,
                State::Failed => {
                    let owner = facts.owners.first().map(|owner| (owner, &object.kind));
                    facts.is_deleting() || owner.and_then(|owner| last_successes.get(&owner)) <= Some(&facts.created)
                }
                State::NotReady => !has(WaiterState::NotYet),
                State::Silent if has(WaiterState::NotStarted) => !has(WaiterState::NotYet),
                State::Silent => has(WaiterState::Unknown) && !facts.health.signs.is_empty(),
                State::Paused | State::Well | State::Completed | State::Retired => false,
            };
            if is_unwell {
                unwell.push(object);
            }
        }
        // The order of the input has no say.
        unwell.sort_unstable();
        for object in unwell {
            causes.own_node(object);
        }
        links::add(&mut causes, snapshot);
        causes
    }

    fn add_node(&mut self, object: &ObjectKey, role: Role) -> NodeId {
        self.nodes.push(Node { object: object.clone(), role });
        self.graph.add_node()
    }

    fn own_node(&mut self, object: &ObjectKey) -> NodeId {
        if let Some(node) = self.own.get(object) {
            return *node;
        }
        let node = self.add_node(object, Role::Own);
        self.own.insert(object.clone(), node);
        node
    }

    pub fn object(&self, node: NodeId) -> &ObjectKey {
        &self.nodes[node.0].object
    }

    pub fn pairs_of(&self, object: &ObjectKey) -> impl Iterator<Item = (NodeId, &WaiterInWait)> + use<'_> {
        self.by_waiter.get(object).into_iter().flatten().map(|node| (*node, &self.pairs[node.0]))
    }

    pub fn has_pair(&self, object: &ObjectKey, state: WaiterState) -> bool {
        self.pairs_of(object).any(|(_, pair)| pair.state == state)
    }

    fn is_held_by_a_wait(&self, object: &ObjectKey) -> bool {
        self.pairs_of(object).any(|(_, pair)| pair.state.is_stuck())
    }

    /// Whether it may be stuck on something that is not in view.
    fn is_unknown(&self, snapshot: &Snapshot, object: &ObjectKey) -> bool {
        let may_be_the_cause = |(_, unseen): (_, &Unseen)| match unseen {
            Unseen::Kind { object: other, .. } | Unseen::LeftOut(other) => !snapshot.fails_apart_from(object, other),
            Unseen::Cluster { .. } | Unseen::Failure(_) => true,
        };
        let mut unknown = self.pairs_of(object).filter(|(_, pair)| pair.state == WaiterState::Unknown);
        !self.has_pair(object, WaiterState::Blocked)
            && unknown.any(|(_, pair)| pair.says_unknown || pair.unseen().any(may_be_the_cause))
    }

    pub fn need(&self, edge: &Edge<Why>) -> Option<&Need> {
        if let Why::Need(need) = edge.label { Some(&self.pairs[edge.from.0].wait.needs[need]) } else { None }
    }

    pub fn link(&self, edge: &Edge<Why>) -> Option<&Followed> {
        if let Why::Link(link) = edge.label { Some(&self.followed[link]) } else { None }
    }

    /// The edges that end at an object's own node.
    pub fn edges_to(&self, object: &ObjectKey) -> impl Iterator<Item = &Edge<Why>> + use<'_> {
        self.own.get(object).into_iter().flat_map(|node| self.graph.behind(*node).iter())
    }

    /// The edges of an object's needs that nothing else is to blame for.
    pub fn own_needs<'c>(&'c self, object: &'c ObjectKey) -> impl Iterator<Item = (&'c Edge<Why>, &'c Need)> {
        let edges = self.by_waiter.contains_key(object).then(|| self.edges_to(object)).into_iter().flatten();
        edges.filter(move |edge| self.object(edge.from) == object).filter_map(|edge| Some((edge, self.need(edge)?)))
    }

    pub fn roots(&self, snapshot: &Snapshot) -> BTreeMap<&ObjectKey, Root> {
        let mut roots = BTreeMap::<_, Root>::new();
        for (object, node) in &self.own {
            let has_cause = || {
                !self.graph.behind(*node).is_empty()
                    || snapshot.state(object).is_unwell()
                    || self.by_waiter.contains_key(object)
            };
            if self.graph.is_end(*node) && !self.excused.contains(node) && has_cause() {
                roots.entry(object).or_default().nodes.push(*node);
            }
        }
        for cycle in self.graph.closed_cycles() {
            if let Some(first) = cycle.iter().min_by_key(|node| self.object(**node)) {
                let root = roots.entry(self.object(*first)).or_default();
                root.nodes.push(*first);
                root.cycle.extend(cycle);
            }
        }
        roots
    }

    pub fn verdict(&self, snapshot: &Snapshot, object: &ObjectKey, root: &Root) -> Verdict {
        if snapshot.facts(object).is_none() {
            Verdict::Absent
        } else if !root.cycle.is_empty() {
            Verdict::Deadlock
        } else if self.has_pair(object, WaiterState::Missed) {
            Verdict::Missed
        } else if self.is_unknown(snapshot, object) {
            Verdict::Unknown
        } else {
            Verdict::Blocked
        }
    }

    /// For each node, whether it stands for an object that is `wanted`, or one of those is stuck on it.
    pub fn reached_from(&self, wanted: impl Fn(&ObjectKey) -> bool) -> Vec<bool> {
        let starts = self.graph.nodes().filter(|node| wanted(self.object(*node)));
        self.graph.spread(starts.map(|node| (node, ()))).iter().map(Option::is_some).collect()
    }
}

/// For each owner and kind, when the latest object was made that has completed. It makes up for earlier failures.
fn last_successes(snapshot: &Snapshot) -> HashMap<(&ObjectKey, &GroupKind), Option<jiff::Timestamp>> {
    let now = snapshot.now();
    let mut latest = HashMap::<_, Option<_>>::new();
    for (object, facts) in snapshot.all_facts().filter(|(_, facts)| facts.health.state(now) == State::Completed) {
        if let Some(owner) = facts.owners.first().filter(|_| facts.has_controller) {
            let known = latest.entry((owner, &object.kind)).or_default();
            *known = facts.created.max(*known);
        }
    }
    latest
}
