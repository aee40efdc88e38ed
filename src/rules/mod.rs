//! Rule files, from their text to checked rules.

mod chain;
pub(crate) mod file;
pub(crate) mod load;
pub(crate) mod registry;
mod same;
#[cfg(test)]
mod tests;
mod versions;

use std::{collections::BTreeSet, sync::Arc};

use kube::core::Selector;
use smol_str::SmolStr;

use crate::{
    diagnostic::error::Place,
    expr::node::Expr,
    mapper::step::{Chain, WrittenKind, all_steps},
    model::{group_kind::GroupKind, kind::KindRef},
};

/// A rule, checked and with every name in it unfolded.
#[derive(Debug)]
pub(crate) struct Rule {
    pub name: SmolStr,
    /// Where its name is written.
    pub place: Place,
    pub watched: WrittenKind,
    pub filter: Filter,
    pub when: Expr,
    pub waits_for: Option<Expr>,
    pub chain: Chain,
    /// The kinds of the objects that it wakes.
    pub targets: Vec<KindRef>,
    pub catch_up: bool,
}

/// The part of a kind that a rule watches. The server applies it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Filter {
    pub namespace: Option<SmolStr>,
    pub name: Option<SmolStr>,
    pub labels: Selector,
}

impl Rule {
    pub fn wakes(&self, kind: &GroupKind) -> bool {
        self.targets.iter().any(|target| target.kind == *kind)
    }

    /// The kinds that it names, with their places.
    pub fn written_kinds(&self) -> impl Iterator<Item = &WrittenKind> {
        [&self.watched]
            .into_iter()
            .chain(all_steps(&self.chain).into_iter().filter_map(|step| step.action.written_kind()))
    }
}

pub(crate) type Rules = Vec<Arc<Rule>>;

/// The kinds that `rules` wake, in order, for a message.
pub(crate) fn woken_kinds<'r>(rules: impl IntoIterator<Item = &'r Rule>) -> String {
    let kinds: BTreeSet<_> =
        rules.into_iter().flat_map(|rule| &rule.targets).map(|named| named.kind.to_string()).collect();
    Vec::from_iter(kinds).join(", ")
}
