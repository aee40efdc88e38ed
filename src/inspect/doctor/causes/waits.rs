//! The edges that waits supply: from each unmet need to what leaves it unmet.

use super::{Causes, Role, Why};
use crate::{
    inspect::doctor::{
        graph::{Edge, NodeId},
        judge::{Blocker, NeedState, WaiterInWait, WaiterState},
    },
    language::{rules::Need, step::all_steps},
};

pub(super) fn add(causes: &mut Causes, pairs: Vec<WaiterInWait>) {
    for pair in &pairs {
        let node = causes.add_node(&pair.waiter, Role::InWait);
        causes.by_waiter.entry(pair.waiter.clone()).or_default().push(node);
    }
    for (from, pair) in causes.graph.nodes().zip(&pairs) {
        if pair.state == WaiterState::Missed {
            let own = causes.own_node(&pair.waiter);
            causes.graph.add_edge(Edge { from, label: Why::Same }, own);
        }
        for (number, (need, state)) in pair.wait.needs.iter().zip(&pair.needs).enumerate() {
            let NeedState::Unmet(blockers) = state else { continue };
            let edge = Edge { from, label: Why::Need(number) };
            // An object in another cluster is named in the waiter's finding.
            let mut blockers = blockers.iter().filter(|blocker| blocker.cluster.is_none()).peekable();
            if blockers.peek().is_none() {
                let own = causes.own_node(&pair.waiter);
                causes.graph.add_edge(edge, own);
            }
            for blocker in blockers {
                let mut ends = explaining(causes, &pairs, from, need, blocker);
                if ends.is_empty() {
                    ends.push(causes.own_node(&blocker.object));
                }
                for end in ends {
                    causes.graph.add_edge(edge, end);
                }
            }
        }
    }
    causes.pairs = pairs;
}

/// The waits of a blocker that explain why it leaves the need unmet.
fn explaining(causes: &Causes, pairs: &[WaiterInWait], from: NodeId, need: &Need, blocker: &Blocker) -> Vec<NodeId> {
    // An object that depends on itself through a reference is a cycle, unless `via` says where to look.
    let is_own = blocker.object == pairs[from.0].waiter
        && (need.via.is_some() || all_steps(&need.chain).iter().all(|step| step.action.gives().is_none()));
    let explains = |node: &&NodeId| {
        let other = &pairs[node.0];
        let may_explain =
            need.via.as_ref().map_or(!is_own, |via| via.contains(&other.wait.name)) && !(is_own && **node == from);
        // A wait for a time may have nothing to do with this need, so it explains it only if `via` says so.
        may_explain && (other.state.is_stuck() || other.state == WaiterState::NotYet && need.via.is_some())
    };
    causes.by_waiter.get(&blocker.object).into_iter().flatten().filter(explains).copied().collect()
}
