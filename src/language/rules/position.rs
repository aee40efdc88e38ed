//! What is known at one point of a chain, and what may be written there.

use smol_str::SmolStr;

use crate::{
    diagnostic::error::{Place, Result},
    language::{
        expr::node::{Expr, Op},
        step::{Action, ClusterDefinition},
    },
    model::{group_kind::GroupKind, kind::KindRef},
};

/// What a chain is part of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Usage {
    Rule,
    Wait,
    /// A named mapper that is validated by itself, and may serve either.
    Mapper,
}

#[derive(Clone)]
pub(super) struct Position {
    pub kinds: Vec<KindRef>,
    /// The objects are the watched object itself, and so have an old state.
    pub at_start: bool,
    /// The clusters that they may be in. `None` is the home cluster.
    clusters: Vec<Option<SmolStr>>,
    /// An `enter` that no step has found objects after yet.
    just_entered: Option<Place>,
}

impl Position {
    pub fn start(kind: &KindRef) -> Self {
        Self { kinds: vec![kind.clone()], at_start: true, clusters: vec![None], just_entered: None }
    }

    /// The position after a union, whose chains end at these two.
    pub fn or(mut self, other: Self) -> Self {
        self.kinds.extend(other.kinds);
        self.kinds.sort();
        self.kinds.dedup();
        self.clusters.extend(other.clusters);
        self.clusters.sort();
        self.clusters.dedup();
        Self {
            at_start: self.at_start && other.at_start,
            just_entered: self.just_entered.or(other.just_entered),
            ..self
        }
    }

    /// Moves on past the step at `place`. The steps inside a union or a named mapper have done so themselves.
    pub fn take(&mut self, action: &Action, place: &Place) -> Result<()> {
        match action {
            Action::Enter(cluster) => return self.enter(cluster, place),
            Action::Where(_) => return self.check_nothing_just_entered(),
            Action::Native(native) if self.clusters != [None] => {
                let message = format!("`{}` is written in Rust, and so reads only the home cluster", native.name);
                return Err(place.error(message).help("after `enter`, use the steps of the language"));
            }
            _ => {}
        }
        let Some(kind) = action.gives() else { return Ok(()) };
        if kind.kind.is_pattern() && action.searches() && self.clusters != [None] {
            let message = "in another cluster, only `ref` and `owner` take a pattern";
            return Err(place.error(message).help("name the kind, or several of them in a `union`"));
        }
        if self.clusters.len() > 1 {
            let message = "the chains of the `union` before this step end in different clusters";
            return Err(place.error(message).help("move this step into each of them"));
        }
        self.kinds = vec![kind.clone()];
        self.at_start = false;
        self.just_entered = None;
        Ok(())
    }

    fn enter(&mut self, cluster: &ClusterDefinition, place: &Place) -> Result<()> {
        let name = &cluster.name;
        let of = &cluster.of.named.kind;
        if let Some(entered) = self.clusters.iter().flatten().next() {
            let message = format!("a chain enters at most one cluster, and this one is already in `{entered}`");
            return Err(place.error(message));
        }
        if let Some(other) = self.kinds.iter().find(|kind| **kind != any_kind() && kind.kind != *of) {
            let message = format!("`{name}` is entered from a {of}, and here the chain is at a {}", other.kind);
            return Err(place.error(message).help(format!("first go to the {of}, with a `ref` or an `owner` step")));
        }
        self.clusters = vec![Some(name.clone())];
        self.just_entered = Some(place.clone());
        Ok(())
    }

    pub fn check_nothing_just_entered(&self) -> Result<()> {
        let Some(place) = &self.just_entered else { return Ok(()) };
        Err(place
            .error("`enter` must be followed by a step that finds objects in that cluster")
            .help("add one such as `lookup: {kind: Node}`; a `where` goes before `enter`, or after that step"))
    }
}

/// Stands for a kind that is not known while a definition is validated by itself.
pub(super) fn any_kind() -> KindRef {
    KindRef { kind: GroupKind::new("", ""), version: None }
}

/// Refuses a Rust predicate that would be handed objects of another kind than it takes.
pub(super) fn check_native_kinds(expr: &Expr, kinds: &[KindRef]) -> Result<()> {
    let mismatch = expr.find(&|node| match &node.op {
        Op::Native(native) => check_takes(&native.name, &native.takes, kinds, &node.site.place()).err(),
        _ => None,
    });
    mismatch.map_or(Ok(()), Err)
}

pub(super) fn check_takes(name: &str, takes: &KindRef, kinds: &[KindRef], place: &Place) -> Result<()> {
    let other_version = |kind: &KindRef| kind.version.as_ref().zip(takes.version.as_ref()).is_some_and(|(a, b)| a != b);
    match kinds.iter().find(|kind| **kind != any_kind() && (kind.kind != takes.kind || other_version(kind))) {
        Some(other) => Err(place.error(format!("`{name}` takes {takes}, and here it would get {other}")).maybe_help(
            other.kind.is_pattern().then(|| "a Rust closure takes one kind, and never a pattern".to_owned()),
        )),
        None => Ok(()),
    }
}
