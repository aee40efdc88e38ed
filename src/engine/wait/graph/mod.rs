//! The nodes of one wait, kept up to date. A change is evaluated where it happens, and only its sum travels on to the
//! waiters, so its cost does not grow with the siblings of the object that changed.

mod scans;

use std::{collections::BTreeSet, hash::BuildHasher};

use hashbrown::{DefaultHashBuilder, HashTable};
use jiff::Timestamp;

use super::{
    clause::Clause,
    evaluate::{Evaluation, Evaluator},
    node::{Evidence, Name, Node, NodeId, PackedNode, Summary},
    relation::{DenseMultimap, Relation},
    scan::{self, FEW_CHILDREN, Scans},
};
use crate::{
    engine::{context::Context, mapper::view::Dependency},
    language::rules::Wait,
    model::id::WatchId,
};

struct Entry {
    node: PackedNode,
    /// Its own share and that of its children. A waiter has one for each need, or none if it has no work.
    evidence_by_need: Box<[Evidence]>,
    /// What its parents have of it, or for a waiter what it last had in all.
    summary: Summary,
    /// How often it has been through something that left no trace in the stores, such as a gap in a watch.
    touches: u32,
}

#[derive(Default)]
pub(super) struct Graph {
    entries: Vec<Option<Entry>>,
    free: Vec<NodeId>,
    ids: HashTable<NodeId>,
    hasher: DefaultHashBuilder,
    /// Parents and their children.
    edges: Relation<NodeId, NodeId, DenseMultimap<NodeId>, DenseMultimap<NodeId>>,
    reads: Relation<NodeId, Dependency, DenseMultimap<Dependency>>,
    timers: Relation<NodeId, Timestamp>,
    /// Waiters, and the needs whose `says` is true.
    says: Relation<NodeId, u32>,
    /// By their depth: those to evaluate again, and those whose parents have not heard of their evidence.
    stale: BTreeSet<(usize, NodeId)>,
    unsummed: BTreeSet<(usize, NodeId)>,
    /// Those that may be needed no more.
    loose: Vec<NodeId>,
    scans: Scans,
}

fn node_at(entries: &[Option<Entry>], id: NodeId) -> Option<&PackedNode> {
    entries[id as usize].as_ref().map(|entry| &entry.node)
}

impl Graph {
    pub fn find(&self, node: Node) -> Option<NodeId> {
        self.find_packed(&node.pack())
    }

    fn find_packed(&self, node: &PackedNode) -> Option<NodeId> {
        self.ids.find(self.hasher.hash_one(node), |id| node_at(&self.entries, *id) == Some(node)).copied()
    }

    pub fn node(&self, id: NodeId) -> Option<&PackedNode> {
        node_at(&self.entries, id)
    }

    pub fn evidence_by_need(&self, id: NodeId) -> &[Evidence] {
        self.entries[id as usize].as_ref().map_or(&[], |entry| &entry.evidence_by_need)
    }

    /// Its nodes, and the links among them.
    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.ids.len() + self.edges.len() + self.scans.len()
    }

    /// Whether a waiter has a `says` that is true, or that fails.
    pub fn says_anything(&self, id: NodeId) -> bool {
        self.says.rights(id).next().is_some()
    }

    pub fn assert_invariants(&self) {
        assert!(self.stale.is_empty() && self.unsummed.is_empty(), "a change has not reached its waiters");
        assert_eq!(self.ids.len() + self.free.len(), self.entries.len(), "a node cannot be found");
    }

    pub fn waiters(&self) -> impl Iterator<Item = NodeId> {
        (0..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.as_ref().is_some_and(|it| it.node.step().is_none()))
            .map(|(id, _)| id)
    }

    pub fn readers(&self, dependency: Dependency) -> impl Iterator<Item = NodeId> {
        self.reads.lefts(dependency)
    }

    pub fn readers_of_watch(&self, watch: WatchId) -> impl Iterator<Item = NodeId> {
        self.reads
            .pairs_from(Dependency::on_watch(watch))
            .take_while(move |(read, _)| read.is_on(watch))
            .map(|(_, id)| id)
    }

    /// In the order of their times.
    pub fn timers(&self) -> impl Iterator<Item = (Timestamp, NodeId)> {
        self.timers.pairs_from(Timestamp::MIN)
    }

    /// The node's id. One that is new is evaluated by the next [`Self::update`].
    pub fn add(&mut self, node: Node) -> NodeId {
        let node = node.pack();
        if let Some(id) = self.find_packed(&node) {
            return id;
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            NodeId::try_from(self.entries.len() - 1).unwrap_or(NodeId::MAX)
        });
        let hash = |node| self.hasher.hash_one(node);
        self.ids.insert_unique(hash(&node), id, |id| node_at(&self.entries, *id).map_or(0, hash));
        self.entries[id as usize] =
            Some(Entry { node, evidence_by_need: Box::default(), summary: Summary::default(), touches: 0 });
        self.invalidate(id);
        id
    }

    pub fn invalidate(&mut self, id: NodeId) {
        self.stale.extend(node_at(&self.entries, id).map(|node| (node.depth(), id)));
    }

    /// Makes it count as changed, whatever it shows.
    pub fn touch(&mut self, id: NodeId) {
        if let Some(entry) = &mut self.entries[id as usize] {
            entry.touches = entry.touches.wrapping_add(1);
            self.unsummed.insert((entry.node.depth(), id));
        }
    }

    /// Tells a node that an object which it has read, or looked for, has changed.
    pub fn notify(&mut self, id: NodeId, changed: &Name, context: &mut Context<'_, Wait>) {
        if self.scans.contains(id) {
            return;
        }
        let Some(query) = self.node(id).and_then(PackedNode::query).cloned() else { return self.invalidate(id) };
        let slot = context.watches[changed.watch].store.find(&changed.namespace, &changed.name);
        let now = context.watches.now;
        let found = slot.map(|slot| Evaluator::new(context, now, None).member(&query, changed.watch, slot));
        let Evaluation { mut children, failures, .. } = found.unwrap_or_default();
        for failure in &failures {
            context.count_failure(&changed.name, failure);
        }
        let member = children.pop().map(|child| self.add(child));
        for former in [false, true].map(|doubtful| self.find(query.member(changed.clone(), doubtful))) {
            if let Some(former) = former.filter(|former| Some(*former) != member && self.edges.remove(id, *former)) {
                self.replace(id, 0, self.summary(former), Summary::default());
                self.loose.push(former);
            }
        }
        if let Some(member) = member.filter(|member| self.edges.insert(id, *member)) {
            self.replace(id, 0, Summary::default(), self.summary(member));
            if scan::is_worthwhile(self.edges.rights(id).take(FEW_CHILDREN + 1).count(), self.edges.len(), context) {
                self.invalidate(id);
            }
        }
    }

    /// Brings everything up to date, and gives the waiters for which something has changed.
    pub fn update(&mut self, context: &mut Context<'_, Wait>) -> Vec<NodeId> {
        while let Some((_, id)) = self.stale.pop_first() {
            self.evaluate(id, context);
        }
        let mut changed = Vec::new();
        while let Some((_, id)) = self.unsummed.pop_last() {
            let Some(entry) = &mut self.entries[id as usize] else { continue };
            let mut whole = entry.evidence_by_need.first().copied().unwrap_or_default();
            for need in entry.evidence_by_need.iter().skip(1) {
                whole.mix(need.digest);
            }
            let new = whole.summary(entry.touches);
            let is_hidden = !Clause::Given.applies() && matches!(entry.node.unpack(), Node::Object { .. });
            let new = if is_hidden { new.without_digest() } else { new };
            let old = std::mem::replace(&mut entry.summary, new);
            match entry.node.step().map(|step| context.planned.bindings[step].need) {
                _ if old == new => {}
                None if old == Summary::default() && !Clause::NewWork.applies() => {}
                None => changed.push(id),
                Some(need) => {
                    for parent in self.edges.lefts(id).collect::<Vec<_>>() {
                        self.replace(parent, need, old, new);
                    }
                }
            }
        }
        changed
    }

    fn evaluate(&mut self, id: NodeId, context: &mut Context<'_, Wait>) {
        let Some((node, depth)) = self.node(id).map(|node| (node.unpack(), node.depth())) else { return };
        let now = context.watches.now;
        let mut evaluation = Evaluator::new(context, now, None).evaluate(&node);
        let count = evaluation.children.len();
        if node.step().is_some() && scan::is_worthwhile(count, self.edges.len() + count, context) {
            self.scan(id, &node, &mut evaluation, context);
        } else {
            self.scans.remove(id);
        }
        let Evaluation { mut evidence_by_need, says, children, mut dependencies, due, failures, .. } = evaluation;
        for failure in &failures {
            node.count_failure(failure, context);
        }

        let mut children: Vec<_> = children.into_iter().map(|child| self.add(child)).collect();
        self.loose.extend(self.edges.set(id, &mut children));
        children.dedup();
        for child in children {
            let of_waiter = self.node(child).and_then(PackedNode::step).filter(|_| node.step().is_none());
            evidence_by_need[of_waiter.map_or(0, |step| context.planned.bindings[step].need)].add(self.summary(child));
        }
        self.reads.set(id, &mut dependencies);
        self.timers.set(id, &mut due.into_iter().collect::<Vec<_>>());

        let mut says: Vec<_> = says.into_iter().filter_map(|need| u32::try_from(need).ok()).collect();
        let said = self.says.rights(id).count();
        if said - self.says.set(id, &mut says).len() < says.len() && Clause::Says.applies() {
            self.touch(id);
        }
        if evidence_by_need.is_empty() {
            self.loose.push(id);
        }
        if let Some(entry) = &mut self.entries[id as usize] {
            entry.evidence_by_need = evidence_by_need[..].into();
        }
        self.unsummed.insert((depth, id));
    }

    fn summary(&self, id: NodeId) -> Summary {
        self.entries[id as usize].as_ref().map(|entry| entry.summary).unwrap_or_default()
    }

    /// Replaces a child's share in a parent's evidence of `need`.
    fn replace(&mut self, parent: NodeId, need: usize, old: Summary, new: Summary) {
        let Some(entry) = &mut self.entries[parent as usize] else { return };
        if let Some(evidence) = entry.evidence_by_need.get_mut(if entry.node.step().is_none() { need } else { 0 }) {
            evidence.subtract(old);
            evidence.add(new);
            self.unsummed.insert((entry.node.depth(), parent));
        }
    }

    /// Drops the nodes that nothing leads to, and the waiters that have neither work nor a timer.
    pub fn collect_garbage(&mut self) {
        while let Some(id) = self.loose.pop() {
            let is_needed = |entry: &mut Entry| match entry.node.step() {
                None => !entry.evidence_by_need.is_empty() || self.timers.rights(id).next().is_some(),
                Some(_) => self.edges.lefts(id).next().is_some(),
            };
            let Some(entry) = self.entries[id as usize].take_if(|entry| !is_needed(entry)) else { continue };
            if let Ok(found) = self.ids.find_entry(self.hasher.hash_one(&entry.node), |other| *other == id) {
                found.remove();
            }
            self.loose.extend(self.edges.set(id, &mut []));
            self.reads.set(id, &mut []);
            self.timers.set(id, &mut []);
            self.scans.remove(id);
            self.free.push(id);
        }
        if self.ids.is_empty() && self.entries.len() > 64 {
            *self = Self::default();
        }
    }
}
