//! What waits behind each root. Thousands of roots may hold up the same thousands of objects, so no finding has a list
//! of them: all walk one graph.

use std::{collections::VecDeque, sync::Arc};

use hashbrown::{HashMap, HashSet};

use super::{
    causes::{Causes, Why},
    graph::{Edge, NodeId},
    shared_list::{Pool, SharedList},
};
use crate::model::kind::ObjectKey;

/// An object that a root holds up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held<'a> {
    pub object: &'a ObjectKey,
    pub edge: &'a Edge<Why>,
    /// The number of the held object that it waits for, unless that is the root.
    pub behind: Option<usize>,
}

/// Where the walk from one finding starts. Findings with equal starts hold up the same objects.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Start {
    /// The roots that are waiters, and so could be found behind themselves.
    waiters: Vec<ObjectKey>,
    edges: SharedList<Edge<Why>>,
}

/// All that waits behind the roots of one finding.
#[derive(Clone)]
pub(super) struct Holds {
    causes: Arc<Causes>,
    start: Start,
    count: usize,
}

/// Counts once what is behind each start.
pub(super) struct HoldsCache {
    causes: Arc<Causes>,
    lists: Pool<Edge<Why>>,
    known: HashMap<Start, Holds>,
}

impl HoldsCache {
    pub fn new(causes: &Arc<Causes>) -> Self {
        Self { causes: causes.clone(), lists: Pool::default(), known: HashMap::new() }
    }

    pub fn behind(&mut self, nodes: &[NodeId]) -> Holds {
        let causes = &self.causes;
        let objects = nodes.iter().map(|node| causes.object(*node));
        let start = Start {
            waiters: objects.filter(|object| causes.pairs_of(object).next().is_some()).cloned().collect(),
            edges: self.lists.collect(nodes.iter().flat_map(|node| causes.graph.behind(*node).iter().copied())),
        };
        let holds = self.known.entry(start).or_insert_with_key(|start| {
            let mut holds = Holds { causes: causes.clone(), start: start.clone(), count: 0 };
            holds.count = holds.iter().count();
            holds
        });
        holds.clone()
    }
}

impl Holds {
    pub fn count(&self) -> usize {
        self.count
    }

    /// The name of the need, or else the kind that the link leads to.
    pub fn awaited(&self, held: &Held<'_>) -> String {
        let of_link = || self.causes.link(held.edge).map(|link| format!("the {}", link.to.kind()));
        self.causes.need(held.edge).map(|need| need.name.to_string()).or_else(of_link).unwrap_or_default()
    }

    /// Each object once, where it is nearest to the root.
    pub fn iter(&self) -> impl Iterator<Item = Held<'_>> {
        let mut queue = VecDeque::from([(self.start.edges.iter(), None)]);
        let mut seen = HashSet::new();
        let mut places: HashMap<_, _> = self.start.waiters.iter().map(|root| (root, None)).collect();
        let mut count = 0;
        std::iter::from_fn(move || {
            loop {
                let (edges, behind) = queue.front_mut()?;
                let behind = *behind;
                let Some(edge) = edges.find(|edge| seen.insert(edge.from)) else {
                    queue.pop_front();
                    continue;
                };
                let object = self.causes.object(edge.from);
                let place = *places.entry(object).or_insert(Some(count));
                queue.push_back((self.causes.graph.behind(edge.from).iter(), place));
                if place == Some(count) {
                    count += 1;
                    return Some(Held { object, edge, behind });
                }
            }
        })
    }
}

/// The objects that any of these hold up, found in one walk.
pub(super) fn union<'a>(all: impl IntoIterator<Item = &'a Holds>) -> HashSet<&'a ObjectKey> {
    let mut objects = HashSet::new();
    let mut seen = HashSet::new();
    for Holds { causes, start, .. } in all {
        let roots: HashSet<_> = start.waiters.iter().collect();
        let mut stack = vec![&start.edges];
        while let Some(edges) = stack.pop() {
            for edge in edges.iter().filter(|edge| seen.insert(edge.from)) {
                objects.extend(Some(causes.object(edge.from)).filter(|object| !roots.contains(object)));
                stack.push(causes.graph.behind(edge.from));
            }
        }
    }
    objects
}
