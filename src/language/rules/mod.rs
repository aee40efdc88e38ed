//! Rule files, from their text to checked rules.

mod chain;
mod clusters;
mod context;
pub(crate) mod file;
mod filter;
pub(crate) mod load;
pub(crate) mod packs;
pub(crate) mod params;
mod position;
pub(crate) mod registry;
mod released;
pub(crate) mod same;
#[cfg(test)]
mod tests;
mod versions;
mod wait;

use std::{collections::BTreeSet, fmt, sync::Arc, time::Duration};

use smol_str::SmolStr;

use super::{
    expr::node::{Expr, Node, Op},
    step::{Action, Chain, ClusterDefinition, Step, WrittenKind, all_steps},
};
use crate::{
    diagnostic::error::Place,
    model::{group_kind::GroupKind, kind::KindRef, selector::Selector, value::Value},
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
    pub waivers: Vec<Waiver>,
    /// The `mayBeAbsent` of all the files that it was loaded with.
    optional_kinds: Arc<[GroupKind]>,
}

/// Accepts the findings of `check` that have this code, and are about `matching`.
#[derive(Debug)]
pub(crate) struct Waiver {
    pub code: String,
    pub matching: String,
    pub reason: String,
    pub place: Place,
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

    /// What a message calls it.
    pub fn noun(&self) -> &'static str {
        if self.is_wait() { "wait" } else { "rule" }
    }

    pub fn is_in_pack(&self) -> bool {
        self.place.source.name.starts_with(packs::FOLDER)
    }

    pub fn wakes(&self, kind: &GroupKind) -> bool {
        self.targets.iter().any(|target| target.kind.matches(kind))
    }

    /// Whether `kind` need not be installed.
    pub fn may_be_absent(&self, kind: &GroupKind) -> bool {
        self.optional_kinds.iter().any(|optional| optional.matches(kind))
    }

    /// Its own chain and those of its needs, each with the place of the name that it is under.
    pub fn chains(&self) -> impl Iterator<Item = (&Chain, &Place)> {
        [(&self.chain, &self.place)].into_iter().chain(self.needs.iter().map(|need| (&need.chain, &need.place)))
    }

    /// Every step of its chain or of its needs, nested ones included, in the order of their numbers.
    pub fn steps(&self) -> Vec<&Step> {
        self.chains().flat_map(|(chain, _)| all_steps(chain)).collect()
    }

    /// Whether its condition names `metadata.generation`, other than to leave it out.
    pub fn reads_generation(&self) -> bool {
        let read = self.when.reads().object;
        read.child("metadata").has_named("generation") && !read.child("metadata").child("generation").is_empty()
    }

    /// Every expression in it.
    pub fn expressions(&self) -> Vec<&Expr> {
        let of_needs = self.needs.iter().flat_map(|need| [&need.test.expr].into_iter().chain(&need.says));
        let of_steps = self.steps().into_iter().flat_map(|step| step.action.all_expressions());
        [&self.when].into_iter().chain(&self.waits_for).chain(of_needs).chain(of_steps).collect()
    }

    /// A rule with the same watch that maps every object through `chain`, which has no steps inside steps.
    pub fn always_mapping(&self, mut chain: Chain) -> Self {
        for (id, step) in chain.iter_mut().enumerate() {
            step.id = id;
        }
        let target = chain.iter().rev().find_map(|step| step.action.gives()).unwrap_or(&self.watched.named);
        Self {
            name: self.name.clone(),
            place: self.place.clone(),
            watched: self.watched.clone(),
            filter: self.filter.clone(),
            when: Arc::new(Node::new(Op::Literal(Value::Bool(true)), &self.when.site)),
            waits_for: None,
            targets: vec![target.clone()],
            chain,
            catch_up: true,
            needs: Vec::new(),
            report: false,
            annotation: None,
            waivers: Vec::new(),
            optional_kinds: self.optional_kinds.clone(),
        }
    }

    /// The kinds that it watches or finds, each with the other cluster that it is in, if any.
    pub fn kinds_by_cluster(&self) -> impl Iterator<Item = (Option<&ClusterDefinition>, &WrittenKind)> {
        type Found<'r> = Vec<(Option<&'r ClusterDefinition>, &'r WrittenKind)>;
        /// Gives the cluster that the chain ends in. Those of a union end in one, if a step follows.
        fn add<'r>(
            chain: &'r [Step],
            start: Option<&'r ClusterDefinition>,
            all: &mut Found<'r>,
        ) -> Option<&'r ClusterDefinition> {
            chain.iter().fold(start, |cluster, step| {
                all.extend(step.action.written_kind().map(|written| (cluster, written)));
                let inner = step.action.chains().iter().filter_map(|chain| add(chain, cluster, all));
                if let Action::Enter(entered) = &step.action {
                    Some(&**entered)
                } else {
                    inner.fold(cluster, |_, end| Some(end))
                }
            })
        }
        let mut all = vec![(None, &self.watched)];
        for (chain, _) in self.chains() {
            add(chain, None, &mut all);
        }
        all.into_iter()
    }

    /// The kinds that it names, with their places. Patterns and the kinds of other clusters are among them.
    pub fn written_kinds(&self) -> impl Iterator<Item = &WrittenKind> {
        [&self.watched].into_iter().chain(self.steps().into_iter().filter_map(|step| step.action.named_kind()))
    }
}

pub(crate) type Rules = Vec<Arc<Rule>>;

/// The kinds that `rules` wake, in order, for a message.
pub(crate) fn woken_kinds<'r>(rules: impl IntoIterator<Item = &'r Rule>) -> String {
    let kinds: BTreeSet<_> =
        rules.into_iter().flat_map(|rule| &rule.targets).map(|named| named.kind.to_string()).collect();
    kinds.into_iter().collect::<Vec<_>>().join(", ")
}
