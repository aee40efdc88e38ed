//! The parts that a wait is evaluated in, and what each of them tells of a need.

use std::sync::Arc;

use smol_str::SmolStr;

use super::clause::Clause;
use crate::{
    engine::{context::Context, mapper::ask::Search, status::NeedState, watches::Watches},
    language::rules::{Quantifier, Wait},
    model::{
        cluster::Remote,
        id::{StepId, WatchId},
        kind::ObjectKey,
        value::Value,
    },
};

pub(super) type NodeId = u32;

/// Equal nodes are evaluated once. `waiter` is only what the rest of the need reads of the waiter, and mostly nothing,
/// so the Machines of one Cluster share the node of that Cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Waiter(Name),
    /// An object that a step gives, there or absent. It is `doubtful` if the step failed to tell whether it should.
    Object {
        step: StepId,
        name: Name,
        waiter: Value,
        doubtful: bool,
    },
    Search(Arc<Query>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Name {
    pub watch: WatchId,
    pub namespace: SmolStr,
    pub name: SmolStr,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub step: StepId,
    pub search: Search,
    pub cluster: Option<Remote>,
    pub waiter: Value,
}

impl Name {
    pub fn new(watch: WatchId, (namespace, name): (&str, &str)) -> Self {
        Self { watch, namespace: namespace.into(), name: name.into() }
    }

    pub fn key(&self, watches: &Watches) -> ObjectKey {
        ObjectKey::new(&watches[self.watch].spec.kind.kind, self.namespace.clone(), self.name.clone())
    }
}

impl Query {
    /// The node of an object that it finds.
    pub fn member(&self, name: Name, doubtful: bool) -> Node {
        Node::Object { step: self.step, name, waiter: self.waiter.clone(), doubtful }
    }
}

impl Node {
    pub fn step(&self) -> Option<StepId> {
        match self {
            Self::Waiter(_) => None,
            Self::Object { step, .. } => Some(*step),
            Self::Search(query) => Some(query.step),
        }
    }

    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Waiter(name) | Self::Object { name, .. } => Some(name),
            Self::Search(_) => None,
        }
    }

    pub fn count_failure(&self, failure: &String, context: &mut Context<'_, Wait>) {
        let object = self.name().map(|name| name.key(context.watches).to_string());
        context.count_failure(&object.unwrap_or_default(), failure);
    }

    pub fn pack(self) -> PackedNode {
        let (step, name) = match &self {
            Self::Waiter(name) => (WAITER, name),
            Self::Object { step, name, waiter: Value::Absent, doubtful: false } => (*step, name),
            _ => return PackedNode::Whole(Box::new(self)),
        };
        if name.namespace.contains('/') {
            return PackedNode::Whole(Box::new(self));
        }
        PackedNode::Named { step, watch: name.watch, key: [name.namespace.as_str(), &name.name].join("/").into() }
    }
}

/// In place of a step's number.
const WAITER: StepId = StepId(u32::MAX);

/// A node at rest, in a quarter of the room. A waiter that has work holds several, and most are only a name.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum PackedNode {
    Named { step: StepId, watch: WatchId, key: Box<str> },
    Whole(Box<Node>),
}

impl PackedNode {
    pub fn unpack(&self) -> Node {
        match self {
            Self::Whole(node) => Node::clone(node),
            Self::Named { watch, key, .. } => {
                let name = Name::new(*watch, key.split_once('/').unwrap_or_default());
                match self.step() {
                    None => Node::Waiter(name),
                    Some(step) => Node::Object { step, name, waiter: Value::Absent, doubtful: false },
                }
            }
        }
    }

    pub fn step(&self) -> Option<StepId> {
        match self {
            Self::Named { step, .. } => (*step != WAITER).then_some(*step),
            Self::Whole(node) => node.step(),
        }
    }

    pub fn query(&self) -> Option<&Arc<Query>> {
        let Self::Whole(node) = self else { return None };
        if let Node::Search(query) = &**node { Some(query) } else { None }
    }

    /// Greater than that of any node which leads to it, since steps are numbered in the order in which they run.
    pub fn depth(&self) -> usize {
        self.step().map_or(0, |step| 2 * step.index() + if self.query().is_some() { 1 } else { 2 })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Flag {
    /// An object that meets an `any`, or that keeps an `all` or a `none` from being met.
    Decides,
    Failed,
    Unreadable,
    /// A kind whose first list is under way.
    Pending,
}

/// What is known of a need from one node on. Its parts add up, so that one can be replaced without a look at the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Evidence {
    /// Changes with anything that the reconciler could have seen differently.
    pub digest: u64,
    counts: [u32; 4],
}

impl Evidence {
    pub fn mix(&mut self, part: impl std::hash::Hash) {
        self.digest = crate::model::value::digest((self.digest, part));
    }

    pub fn mix_for(&mut self, clause: Clause, part: impl std::hash::Hash) {
        if clause.applies() {
            self.mix(part);
        }
    }

    pub fn raise(&mut self, flag: Flag) {
        self.counts[flag as usize] = 1;
        self.mix(flag as u8);
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.counts[flag as usize] > 0
    }

    /// As one part of the nodes that lead to it.
    pub fn summary(&self, salt: u32) -> Summary {
        Summary { digest: crate::model::value::digest((self.digest, salt)), flags: self.counts.map(|count| count > 0) }
    }

    pub fn add(&mut self, part: Summary) {
        self.digest = self.digest.wrapping_add(part.digest);
        for (count, flag) in self.counts.iter_mut().zip(part.flags) {
            *count += u32::from(flag);
        }
    }

    pub fn may_include(&self, part: Summary) -> bool {
        self.counts.iter().zip(part.flags).all(|(count, flag)| *count > 0 || !flag)
    }

    pub fn subtract(&mut self, part: Summary) {
        self.digest = self.digest.wrapping_sub(part.digest);
        for (count, flag) in self.counts.iter_mut().zip(part.flags) {
            *count -= u32::from(flag);
        }
    }

    /// `None` while it turns on a list that is under way.
    pub fn state(&self, quantifier: Quantifier) -> Option<NeedState> {
        let is_any = quantifier == Quantifier::Any;
        Some(if self.has(Flag::Failed) {
            NeedState::Unknown
        } else if self.has(Flag::Decides) && is_any {
            NeedState::Met
        } else if self.has(Flag::Decides) {
            NeedState::Unmet
        } else if self.has(Flag::Pending) {
            return None;
        } else if self.has(Flag::Unreadable) {
            NeedState::Unknown
        } else if is_any {
            NeedState::Unmet
        } else {
            NeedState::Met
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(Rust, packed(4))] // It leaves room for a count beside it.
pub(super) struct Summary {
    digest: u64,
    flags: [bool; 4],
}

impl Summary {
    pub fn without_digest(self) -> Self {
        Self { digest: 0, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_unpacks_as_it_was_whatever_its_name_holds() {
        for parts in [("", "a"), ("a", ""), ("a", "b/c"), ("a/b", "c")] {
            let name = Name::new(WatchId(3), parts);
            let object = |waiter, doubtful| Node::Object { step: StepId(0), name: name.clone(), waiter, doubtful };
            let objects = [object(Value::Absent, false), object(Value::Absent, true), object(Value::Int(1), false)];
            for node in objects.into_iter().chain([Node::Waiter(name.clone())]) {
                assert_eq!(node.clone().pack().unpack(), node);
            }
        }
    }
}
