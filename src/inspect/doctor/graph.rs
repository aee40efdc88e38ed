//! A directed graph, in which an edge leads from what is stuck to what it is stuck on.

use hashbrown::HashMap;

use super::shared_list::{Pool, SharedList};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct NodeId(pub usize);

/// An edge, seen from its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Edge<L> {
    pub from: NodeId,
    pub label: L,
}

pub(super) struct Graph<L> {
    ahead: Vec<SharedList<NodeId>>,
    behind: Vec<SharedList<Edge<L>>>,
    node_lists: Pool<NodeId>,
    edge_lists: Pool<Edge<L>>,
}

impl<L> Default for Graph<L> {
    fn default() -> Self {
        Self { ahead: Vec::new(), behind: Vec::new(), node_lists: Pool::default(), edge_lists: Pool::default() }
    }
}

impl<L: Copy + Eq + std::hash::Hash> Graph<L> {
    pub fn add_node(&mut self) -> NodeId {
        self.ahead.push(SharedList::default());
        self.behind.push(SharedList::default());
        NodeId(self.ahead.len() - 1)
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<L> {
        (0..self.ahead.len()).map(NodeId)
    }

    pub fn add_edge(&mut self, edge: Edge<L>, to: NodeId) {
        self.node_lists.push(&mut self.ahead[edge.from.0], to);
        self.edge_lists.push(&mut self.behind[to.0], edge);
    }

    /// Adds those of `edges` that close no cycle. Where some must go, the nodes that come first in `order` keep the
    /// edges that lead to them. It must have every node.
    pub fn add_without_cycles(&mut self, edges: Vec<(Edge<L>, NodeId)>, order: &[NodeId]) {
        if edges.is_empty() {
            return;
        }
        let mut more = HashMap::<_, Vec<_>>::new();
        for (edge, to) in &edges {
            more.entry(edge.from).or_default().push(*to);
        }
        let before = self.components(order, &HashMap::new());
        let after = self.components(order, &more);
        for (edge, to) in edges {
            if after[edge.from.0] != after[to.0] || before[to.0] < before[edge.from.0] {
                self.add_edge(edge, to);
            }
        }
    }

    pub fn is_end(&self, node: NodeId) -> bool {
        self.ahead[node.0].is_empty()
    }

    pub fn behind(&self, node: NodeId) -> &SharedList<Edge<L>> {
        &self.behind[node.0]
    }

    /// Gives each node the first of `values` that is at it, or at a node behind it.
    pub fn spread<T: Copy>(&self, values: impl IntoIterator<Item = (NodeId, T)>) -> Vec<Option<T>> {
        let mut spread = vec![None; self.ahead.len()];
        for (start, value) in values {
            let mut stack = vec![start];
            if spread[start.0].is_some() {
                continue;
            }
            spread[start.0] = Some(value);
            while let Some(node) = stack.pop() {
                for next in self.ahead[node.0].iter() {
                    if spread[next.0].is_none() {
                        spread[next.0] = Some(value);
                        stack.push(*next);
                    }
                }
            }
        }
        spread
    }

    /// The cycles that have no way out.
    pub fn closed_cycles(&self) -> Vec<Vec<NodeId>> {
        let order: Vec<_> = self.nodes().collect();
        let component = self.components(&order, &HashMap::new());
        let mut members = vec![Vec::new(); order.len()];
        for node in order {
            members[component[node.0]].push(node);
        }
        let stays_inside = |node: &NodeId| {
            !self.is_end(*node) && self.ahead[node.0].iter().all(|next| component[next.0] == component[node.0])
        };
        members.retain(|nodes| !nodes.is_empty() && nodes.iter().all(stays_inside));
        members
    }

    /// Numbers the strongly connected components as Tarjan does, so that no edge leads to a higher number.
    fn components(&self, order: &[NodeId], more: &HashMap<NodeId, Vec<NodeId>>) -> Vec<usize> {
        const NONE: usize = usize::MAX;
        let ahead = |node: NodeId| self.ahead[node.0].iter().chain(more.get(&node).into_iter().flatten());
        let mut component = vec![NONE; self.ahead.len()];
        // Where each node is among the open ones, and the lowest such place that it is known to lead to.
        let mut place = vec![NONE; self.ahead.len()];
        let mut lowest = vec![NONE; self.ahead.len()];
        let mut open = Vec::new();
        let mut count = 0;
        let mut path = Vec::new();
        for start in order {
            let mut entering = (place[start.0] == NONE).then_some(*start);
            loop {
                if let Some(node) = entering.take() {
                    place[node.0] = open.len();
                    lowest[node.0] = open.len();
                    open.push(node);
                    path.push((node, ahead(node)));
                }
                let Some((node, rest)) = path.last_mut() else { break };
                let node = *node;
                match rest.next() {
                    Some(next) if place[next.0] == NONE => entering = Some(*next),
                    Some(next) if component[next.0] == NONE => lowest[node.0] = lowest[node.0].min(place[next.0]),
                    Some(_) => {}
                    None => {
                        path.pop();
                        if lowest[node.0] == place[node.0] {
                            for member in open.drain(place[node.0]..) {
                                component[member.0] = count;
                            }
                            count += 1;
                        } else if let Some((parent, _)) = path.last() {
                            lowest[parent.0] = lowest[parent.0].min(lowest[node.0]);
                        }
                    }
                }
            }
        }
        component
    }
}
