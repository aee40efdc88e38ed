//! Nodes that keep only the sum of what lies below them.
//!
//! If each of many waiters is tried against each of many objects, a node for every pair would not fit in memory. A scan
//! evaluates its children and forgets them. When one changes, it is evaluated on the store as it was and as it is, and
//! the one result replaces the other in the sum.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use hashbrown::HashMap;
use jiff::Timestamp;

use super::{
    evaluate::Evaluator,
    node::{Name, Node, NodeId, Summary},
};
use crate::{
    engine::{context::Context, mapper::view::Dependency},
    language::rules::Wait,
    model::id::WatchId,
};

/// A node with no more children than this always keeps them.
pub(super) const FEW_CHILDREN: usize = 8;

/// Past this many reads below one object, any change in their watches counts as a change of them.
const MAX_READS: usize = 32;

#[cfg(test)]
thread_local! {
    /// Makes a scan of every node that can be one, so that a few objects are enough to test scans.
    pub(crate) static ALWAYS_SCANS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether a node with this many children is to be a scan, in a graph that would otherwise have this many edges.
pub(super) fn is_worthwhile(children: usize, edges: usize, context: &Context<'_, Wait>) -> bool {
    #[cfg(test)]
    if ALWAYS_SCANS.get() {
        return children > 0;
    }
    // Where waiters share their nodes, an object has at most one for each step.
    let objects = || context.own.all().map(|watch| context.watches[watch].store.len()).sum::<usize>();
    children > FEW_CHILDREN && edges > 2 * context.planned.bindings.len() * objects()
}

/// The scans of one graph. What is read below an object is noted once for all of them.
#[derive(Default)]
pub(super) struct Scans {
    /// The time at which each sum was last right.
    pub summed_at: HashMap<NodeId, Timestamp>,
    /// The last write to each store that the sums take in.
    writes: HashMap<WatchId, u64>,
    reads: HashMap<Name, BTreeSet<Dependency>>,
    readers: BTreeSet<(Dependency, Name)>,
}

impl Scans {
    pub fn contains(&self, id: NodeId) -> bool {
        self.summed_at.contains_key(&id)
    }

    pub fn remove(&mut self, id: NodeId) {
        if !self.summed_at.is_empty() && self.summed_at.remove(&id).is_some() && self.summed_at.is_empty() {
            *self = Self::default();
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.readers.len()
    }

    pub fn note_writes(&mut self, context: &Context<'_, Wait>) {
        self.writes.clear();
        self.writes.extend(context.own.all().map(|watch| (watch, context.watches[watch].store.writes())));
    }

    pub fn know_last_write(&self, watch: WatchId, context: &Context<'_, Wait>) -> bool {
        self.writes.get(&watch) == Some(&context.watches[watch].store.writes())
    }

    /// Notes what was read below an object that a scan has found, or that is a scan itself.
    pub fn record_reads(&mut self, object: &Name, reads: &BTreeSet<Dependency>) {
        let known = self.reads.entry(object.clone()).or_default();
        for read in reads {
            let read = if known.len() < MAX_READS { *read } else { read.whole_watch() };
            if !known.contains(&read.whole_watch()) && known.insert(read) {
                self.readers.insert((read, object.clone()));
            }
        }
    }

    /// The objects below which a write may have changed something, by the reads that find them. What was noted of them
    /// is forgotten, since every scan that still has them evaluates them again.
    pub fn take_affected(&mut self, written: &Name, context: &mut Context<'_, Wait>) -> Affected {
        let store = &context.watches[written.watch].store;
        let present = store.find(&written.namespace, &written.name).map(|slot| store.get(slot));
        let states = store.replaced().into_iter().chain(present);
        let answered: BTreeSet<_> =
            states.flat_map(|state| Dependency::answered_by(written.watch, store, &state)).collect();

        let mut objects = BTreeSet::from([written.clone()]);
        for read in answered.iter().copied().chain([Dependency::on_watch(written.watch)]) {
            let readers = self.readers.range((read, Name::new(WatchId(0), ("", "")))..);
            objects.extend(readers.take_while(|(other, _)| *other == read).map(|(_, object)| object.clone()));
        }
        let mut affected = Affected::new();
        for object in objects {
            for read in self.reads.remove(&object).unwrap_or_default() {
                self.readers.remove(&(read, object.clone()));
            }
            let mut found_by = Vec::new();
            if object == *written {
                found_by.extend(&answered);
            } else if context.watches.runs(object.watch)
                && let watch = &context.watches[object.watch]
                && let Some(slot) = watch.store.find(&object.namespace, &object.name)
            {
                found_by = Dependency::answered_by(object.watch, &watch.store, &watch.store.get(slot));
            }
            if found_by.is_empty() {
                // A reference gives a namespace also to an object that has none.
                found_by.push(Dependency::on_name(object.watch, "", &object.name));
            }
            for read in found_by {
                affected.entry(read).or_default().push(object.clone());
            }
        }
        affected
    }
}

pub(super) type Affected = BTreeMap<Dependency, Vec<Name>>;

/// A node with all that lies below it.
pub(super) struct Subtree {
    pub summary: Summary,
    /// One that is on a whole watch stands for every read of that watch.
    pub reads: BTreeSet<Dependency>,
}

/// Evaluates subtrees of one scan on one state of the stores.
#[derive(Default)]
pub(super) struct Walk {
    /// The watches that it has read, each as a whole.
    pub watches: BTreeSet<Dependency>,
    pub due: Option<Timestamp>,
    /// Each with the node that it happened in.
    pub failures: Vec<(Node, String)>,
    /// Several objects may lead to one node.
    known: HashMap<Node, Rc<Subtree>>,
}

impl Walk {
    pub fn subtree(&mut self, node: &Node, context: &mut Context<'_, Wait>) -> Subtree {
        let now = context.watches.now;
        let mut evaluation = Evaluator::new(context, now, None).evaluate(node);
        self.watches.extend(evaluation.dependencies.iter().map(|read| read.whole_watch()));
        self.due = self.due.into_iter().chain(evaluation.due).min();
        self.failures.extend(evaluation.failures.drain(..).map(|failure| (node.clone(), failure)));

        let mut evidence = evaluation.evidence_by_need.first().copied().unwrap_or_default();
        // A search names its whole watch only to hear of whether that can be read.
        let mut reads: BTreeSet<_> = evaluation.dependencies.into_iter().filter(|it| *it != it.whole_watch()).collect();
        for child in distinct(evaluation.children) {
            let below = self.shared_subtree(child, context);
            evidence.add(below.summary);
            reads.extend(&below.reads);
        }
        if reads.len() > MAX_READS {
            reads = reads.into_iter().map(Dependency::whole_watch).collect();
        }
        Subtree { summary: evidence.summary(0), reads }
    }

    fn shared_subtree(&mut self, node: Node, context: &mut Context<'_, Wait>) -> Rc<Subtree> {
        if let Some(known) = self.known.get(&node) {
            return known.clone();
        }
        let subtree = Rc::new(self.subtree(&node, context));
        self.known.insert(node, subtree.clone());
        subtree
    }
}

/// An object may name another twice, and a graph counts it once.
pub(super) fn distinct(nodes: Vec<Node>) -> impl Iterator<Item = Node> {
    nodes.into_iter().collect::<hashbrown::HashSet<_>>().into_iter()
}
