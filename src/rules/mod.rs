//! Rule files, from their text to checked rules.

mod chain;
mod clusters;
mod context;
pub(crate) mod file;
pub(crate) mod load;
pub(crate) mod packs;
pub(crate) mod params;
mod position;
pub(crate) mod registry;
mod released;
mod same;
#[cfg(test)]
mod tests;
mod versions;
mod wait;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use kube::core::Selector;
use smol_str::SmolStr;

use crate::{
    diagnostic::error::Place,
    expr::{definitions::is_built_in, node::Expr},
    mapper::step::{Action, Chain, Step, WrittenKind, all_steps},
    model::{group_kind::GroupKind, kind::KindRef},
};

/// A rule or a wait, checked and with every name in it unfolded.
///
/// Of a wait, `watched` and `filter` are the waiter, `when` is its `while`, and `chain` is empty.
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
    /// A wait has at least one, and a rule has none. The numbers of their steps run on from one to the next.
    pub needs: Vec<Need>,
    /// Whether a waiter that is blocked is worth reporting.
    pub report: bool,
    /// The annotation that the waiter's controller acts on, if it ignores others.
    pub annotation: Option<SmolStr>,
    /// The `mayBeAbsent` of all the files that it was loaded with.
    optional_kinds: Arc<[GroupKind]>,
}

/// One thing that a waiter waits for.
#[derive(Debug)]
pub(crate) struct Need {
    pub name: SmolStr,
    /// Where the wait names it.
    pub place: Place,
    /// From the waiter to the objects that are tested.
    pub chain: Chain,
    pub test: Test,
    /// Whether the waiter's own status says that it waits for this.
    pub says: Option<Expr>,
    /// The waits of a blocker that can explain it; by default, all.
    pub via: Option<Vec<SmolStr>>,
    pub hint: Option<String>,
    pub grace: Option<Duration>,
}

#[derive(Debug)]
pub(crate) struct Test {
    pub quantifier: Quantifier,
    pub expr: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quantifier {
    Any,
    All,
    None,
    Reads,
}

/// Its key in a file.
impl fmt::Display for Quantifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "any",
            Self::All => "all",
            Self::None => "none",
            Self::Reads => "reads",
        })
    }
}

/// The part of a kind that a rule watches. The server applies it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Filter {
    pub namespace: Option<SmolStr>,
    pub name: Option<SmolStr>,
    pub labels: Selector,
}

impl Rule {
    pub fn is_wait(&self) -> bool {
        !self.needs.is_empty()
    }

    pub fn is_in_pack(&self) -> bool {
        self.place.source.name.starts_with(packs::FOLDER)
    }

    pub fn wakes(&self, kind: &GroupKind) -> bool {
        self.targets.iter().any(|target| target.kind.matches(kind))
    }

    /// Whether `kind` need not be installed: a file says so, or this is built in and names it.
    pub fn may_be_absent(&self, kind: &GroupKind) -> bool {
        self.optional_kinds.iter().any(|optional| optional.matches(kind))
            || is_built_in(&self.place) && self.written_kinds().any(|written| written.named.kind == *kind)
    }

    /// Every step of its chain or of its needs, nested ones included, in the order of their numbers.
    pub fn steps(&self) -> Vec<&Step> {
        let chains = [&self.chain].into_iter().chain(self.needs.iter().map(|need| &need.chain));
        chains.flat_map(|chain| all_steps(chain)).collect()
    }

    /// The kinds that it names, with their places. Patterns and the kinds of other clusters are among them.
    pub fn written_kinds(&self) -> impl Iterator<Item = &WrittenKind> {
        [&self.watched].into_iter().chain(self.steps().into_iter().filter_map(|step| match &step.action {
            Action::Enter(cluster) => Some(&cluster.of),
            other => other.written_kind(),
        }))
    }
}

pub(crate) type Rules = Vec<Arc<Rule>>;

/// The kinds that `rules` wake, in order, for a message.
pub(crate) fn woken_kinds<'r>(rules: impl IntoIterator<Item = &'r Rule>) -> String {
    let kinds: BTreeSet<_> =
        rules.into_iter().flat_map(|rule| &rule.targets).map(|named| named.kind.to_string()).collect();
    Vec::from_iter(kinds).join(", ")
}
