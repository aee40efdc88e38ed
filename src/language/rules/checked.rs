//! Rules and waits as the engine and the checks get them.

use std::{collections::BTreeSet, fmt, ops::Deref, sync::Arc, time::Duration};

use smol_str::SmolStr;

use crate::{
    diagnostic::error::Place,
    language::{
        expr::{
            node::{Expr, Node, Op, Uses, Variable},
            reads::Reads,
        },
        step::{Action, Chain, ClusterDefinition, Step, WrittenKind, all_steps},
    },
    model::{
        group_kind::GroupKind,
        id::ids,
        kind::KindRef,
        selector::Selector,
        value::{
            Value,
            projection::{FieldPath, Keep, Projection},
        },
    },
};

/// What a rule and a wait both have. Each of them derefs to it.
#[derive(Debug)]
pub(crate) struct Header {
    pub name: SmolStr,
    /// Where its name is written.
    pub place: Place,
    /// A rule's `watch`, or a wait's `waiter`.
    pub watched: WrittenKind,
    pub filter: Filter,
    /// The kinds of the objects that it wakes.
    pub targets: Vec<KindRef>,
    pub catch_up: bool,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub waivers: Vec<Waiver>,
    /// The `mayBeAbsent` of all the files that it was loaded with.
    pub(super) optional_kinds: Arc<[GroupKind]>,
}

/// Wakes the objects that its mapper gives, for each change that passes `when`.
#[derive(Debug)]
pub(crate) struct Rule {
    pub header: Header,
    pub when: Expr,
    pub waits_for: Option<Expr>,
    pub chain: Chain,
}

/// Wakes a waiter when what it waits for changes, if all of it is then met.
#[derive(Debug)]
pub(crate) struct Wait {
    pub header: Header,
    /// Whether the waiter has work.
    pub r#while: Expr,
    /// At least one. The numbers of their steps run on from one to the next.
    pub needs: Vec<Need>,
    /// Whether a waiter that is blocked is worth reporting.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub report: bool,
    /// The annotation that the waiter's controller acts on, if it ignores others.
    pub annotation: Option<SmolStr>,
}

/// What a file defines under `rules` or `waits`, checked and with every name in it unfolded.
#[derive(Clone, Debug)]
pub(crate) enum RuleOrWait {
    Rule(Arc<Rule>),
    Wait(Arc<Wait>),
}

impl Deref for Rule {
    type Target = Header;

    fn deref(&self) -> &Header {
        &self.header
    }
}

impl Deref for Wait {
    type Target = Header;

    fn deref(&self) -> &Header {
        &self.header
    }
}

impl Deref for RuleOrWait {
    type Target = Header;

    fn deref(&self) -> &Header {
        match self {
            Self::Rule(rule) => &rule.header,
            Self::Wait(wait) => &wait.header,
        }
    }
}

/// Accepts the findings of `check` that have this code, and are about `matching`.
#[derive(Debug)]
pub(crate) struct Waiver {
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub code: String,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub matching: String,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub reason: String,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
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
    /// What its test reads of an object.
    pub tested: Projection,
    /// What its test and its `where` steps read of the waiter.
    pub tested_of_waiter: Projection,
}

impl Need {
    /// Its test and its `says`.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        [&self.test.expr].into_iter().chain(&self.says)
    }
}

#[derive(Debug)]
pub(crate) struct Test {
    pub quantifier: Quantifier,
    pub expr: Expr,
}

impl Test {
    /// A value that is only compared with its earlier states can be kept as a digest.
    pub fn reads(&self) -> Reads {
        match self.expr.field_path() {
            Some((Variable::Object, path)) if self.quantifier == Quantifier::Reads => {
                let mut reads = Reads::default();
                reads.object.add(&FieldPath::of(path), Keep::Digest);
                reads
            }
            _ => self.expr.reads(),
        }
    }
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

impl Header {
    pub fn is_in_pack(&self) -> bool {
        self.place.source.name.starts_with(super::packs::FOLDER)
    }

    pub fn wakes(&self, kind: &GroupKind) -> bool {
        self.targets.iter().any(|target| target.kind.matches(kind))
    }

    /// Whether `kind` need not be installed.
    pub fn may_be_absent(&self, kind: &GroupKind) -> bool {
        self.optional_kinds.iter().any(|optional| optional.matches(kind))
    }
}

impl Rule {
    /// Whether a step looks at the change, and not only at a state.
    pub fn maps_the_change(&self) -> bool {
        let mut expressions = all_steps(&self.chain).into_iter().flat_map(|step| step.action.expressions());
        expressions.any(|expr| expr.uses.any_of(Uses::CHANGE))
    }
}

impl RuleOrWait {
    pub fn as_rule(&self) -> Option<&Arc<Rule>> {
        match self {
            Self::Rule(rule) => Some(rule),
            Self::Wait(_) => None,
        }
    }

    pub fn as_wait(&self) -> Option<&Arc<Wait>> {
        match self {
            Self::Rule(_) => None,
            Self::Wait(wait) => Some(wait),
        }
    }

    /// What a message calls it.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Rule(_) => "rule",
            Self::Wait(_) => "wait",
        }
    }

    /// A rule's `when`, or a wait's `while`.
    pub fn condition(&self) -> &Expr {
        match self {
            Self::Rule(rule) => &rule.when,
            Self::Wait(wait) => &wait.r#while,
        }
    }

    /// Whether its condition names `metadata.generation`, other than to leave it out.
    pub fn reads_generation(&self) -> bool {
        let read = self.condition().reads().object;
        read.child("metadata").has_named("generation") && !read.child("metadata").child("generation").is_empty()
    }

    /// A rule's chain, or those of a wait's needs, each with the place of the name that it is under.
    pub fn chains(&self) -> Vec<(&Chain, &Place)> {
        match self {
            Self::Rule(rule) => vec![(&rule.chain, &rule.place)],
            Self::Wait(wait) => wait.needs.iter().map(|need| (&need.chain, &need.place)).collect(),
        }
    }

    /// Every step, nested ones included, in the order of their numbers.
    pub fn steps(&self) -> Vec<&Step> {
        self.chains().into_iter().flat_map(|(chain, _)| all_steps(chain)).collect()
    }

    /// Every expression in it.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn expressions(&self) -> Vec<&Expr> {
        let mut all = vec![self.condition()];
        match self {
            Self::Rule(rule) => all.extend(&rule.waits_for),
            Self::Wait(wait) => all.extend(wait.needs.iter().flat_map(Need::expressions)),
        }
        all.extend(self.steps().into_iter().flat_map(|step| step.action.all_expressions()));
        all
    }

    /// A rule with the same watch that maps every object through `chain`, which has no steps inside steps.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub fn always_mapping(&self, mut chain: Chain) -> Self {
        for (id, step) in ids().zip(&mut chain) {
            step.id = id;
        }
        let target = chain.iter().rev().find_map(|step| step.action.gives()).unwrap_or(&self.watched.named);
        let header = Header {
            name: self.name.clone(),
            place: self.place.clone(),
            watched: self.watched.clone(),
            filter: self.filter.clone(),
            targets: vec![target.clone()],
            catch_up: true,
            waivers: Vec::new(),
            optional_kinds: self.optional_kinds.clone(),
        };
        let when = Arc::new(Node::new(Op::Literal(Value::Bool(true)), &self.condition().site));
        Self::Rule(Arc::new(Rule { header, when, waits_for: None, chain }))
    }

    /// The kinds that it watches or finds, each with the other cluster that it is in, if any.
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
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

pub(crate) type Rules = Vec<RuleOrWait>;

/// The waits among `rules`.
pub(crate) fn waits(rules: &[RuleOrWait]) -> impl Iterator<Item = &Arc<Wait>> {
    rules.iter().filter_map(RuleOrWait::as_wait)
}

/// The kinds that `rules` wake, in order, for a message.
pub(crate) fn woken_kinds<'r>(rules: impl IntoIterator<Item = &'r RuleOrWait>) -> String {
    let kinds: BTreeSet<_> =
        rules.into_iter().flat_map(|rule| &rule.targets).map(|named| named.kind.to_string()).collect();
    kinds.into_iter().collect::<Vec<_>>().join(", ")
}
