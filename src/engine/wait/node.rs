//! The parts that a wait is evaluated in, and what each of them tells of a need.

use std::sync::Arc;

use smol_str::SmolStr;

use super::clause::Clause;
use crate::{
    engine::status::NeedState,
    mapper::{ask::Search, view::WatchId},
    model::cluster::Remote,
    rules::Quantifier,
    value::Value,
};

/// Equal nodes are evaluated once. `waiter` is only what the rest of the need reads of the waiter, and mostly nothing,
/// so the Machines of one Cluster share the node of that Cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Waiter(Name),
    /// An object that a step gives, there or absent. It is `doubtful` if the step failed to tell whether it should.
    Object {
        step: usize,
        name: Name,
        waiter: Value,
        doubtful: bool,
    },
    Search(Arc<Query>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Name {
    pub watch: WatchId,
    pub namespace: SmolStr,
    pub name: SmolStr,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Query {
    pub step: usize,
    pub search: Search,
    pub cluster: Option<Remote>,
    pub waiter: Value,
}

impl Name {
    pub fn new(watch: WatchId, (namespace, name): (&str, &str)) -> Self {
        Self { watch, namespace: namespace.into(), name: name.into() }
    }
}

impl Query {
    /// The node of an object that it finds.
    pub fn member(&self, name: Name, doubtful: bool) -> Node {
        Node::Object { step: self.step, name, waiter: self.waiter.clone(), doubtful }
    }
}

impl Node {
    pub fn step(&self) -> Option<usize> {
        match self {
            Self::Waiter(_) => None,
            Self::Object { step, .. } => Some(*step),
            Self::Search(query) => Some(query.step),
        }
    }

    /// Greater than that of any node which leads to it, since steps are numbered in the order in which they run.
    pub fn depth(&self) -> usize {
        self.step().map_or(0, |step| 2 * step + if matches!(self, Self::Search(_)) { 1 } else { 2 })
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
pub(super) struct Tally {
    /// Changes with anything that the reconciler could have seen differently.
    pub digest: u64,
    counts: [u32; 4],
}

impl Summary {
    pub fn without_digest(self) -> Self {
        Self { digest: 0, ..self }
    }
}

impl Tally {
    pub fn mix(&mut self, part: impl std::hash::Hash) {
        self.digest = crate::value::digest((self.digest, part));
    }

    pub fn note(&mut self, clause: Clause, part: impl std::hash::Hash) {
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
        Summary { digest: crate::value::digest((self.digest, salt)), flags: self.counts.map(|count| count > 0) }
    }

    pub fn add(&mut self, part: Summary) {
        self.digest = self.digest.wrapping_add(part.digest);
        self.counts.iter_mut().zip(part.flags).for_each(|(count, flag)| *count += u32::from(flag));
    }

    pub fn subtract(&mut self, part: Summary) {
        self.digest = self.digest.wrapping_sub(part.digest);
        self.counts.iter_mut().zip(part.flags).for_each(|(count, flag)| *count -= u32::from(flag));
    }

    /// `None` while it turns on a list that is under way.
    pub fn state(&self, quantifier: Quantifier) -> Option<NeedState> {
        let is_any = quantifier == Quantifier::Any;
        Some(match () {
            () if self.has(Flag::Failed) => NeedState::Unknown,
            () if self.has(Flag::Decides) && is_any => NeedState::Met,
            () if self.has(Flag::Decides) => NeedState::Unmet,
            () if self.has(Flag::Pending) => return None,
            () if self.has(Flag::Unreadable) => NeedState::Unknown,
            () if is_any => NeedState::Unmet,
            () => NeedState::Met,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Summary {
    digest: u64,
    flags: [bool; 4],
}
