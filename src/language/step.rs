//! Steps as they are run.

use std::{fmt, sync::Arc};

use smol_str::SmolStr;

use super::expr::node::Expr;
use crate::{
    diagnostic::{error::Place, text::printable},
    model::{
        group_kind::GroupKind,
        id::StepId,
        kind::KindRef,
        value::{Value, projection::FieldPath},
    },
};

pub(crate) type Chain = Vec<Step>;

#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub id: StepId,
    pub place: Place,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    /// `kind` is what is referred to, and the expressions read the object that comes in.
    Ref {
        kind: WrittenKind,
        link: Link,
    },
    /// `kind` is what refers, and the expressions read objects of that kind.
    ReferencedBy {
        kind: WrittenKind,
        link: Link,
        all_namespaces: bool,
    },
    Owner {
        kind: WrittenKind,
        controller_only: bool,
    },
    Lookup {
        kind: WrittenKind,
        terms: Vec<Term>,
        all_namespaces: bool,
    },
    SelectedBy {
        kind: WrittenKind,
        selector: WrittenPath,
        all_namespaces: bool,
    },
    /// The objects that the one that comes in owns, by its UID.
    Children {
        kind: WrittenKind,
        controller_only: bool,
    },
    /// `selector` is in the object that comes in.
    Selects {
        kind: WrittenKind,
        selector: WrittenPath,
        all_namespaces: bool,
    },
    /// The steps after it find their objects in the cluster that the object that comes in stands for.
    Enter(Arc<ClusterDefinition>),
    Where(Expr),
    Union(Vec<Chain>),
    /// A named mapper, unfolded.
    Use {
        name: String,
        chain: Chain,
    },
    Native(Arc<NativeMapper>),
}

/// A kind, and where it was written. For a mapper's parameter, that is where the value was given.
#[derive(Clone, Debug)]
pub(crate) struct WrittenKind {
    pub named: KindRef,
    pub place: Place,
}

#[derive(Clone, Debug)]
pub(crate) struct WrittenPath {
    pub path: FieldPath,
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    pub place: Place,
}

/// One other cluster for each object of a kind. In its expressions, that object is `object`.
#[derive(Debug)]
pub(crate) struct ClusterDefinition {
    pub name: SmolStr,
    pub of: WrittenKind,
    /// Whether to connect.
    pub when: Expr,
    /// The name of the Secret, in that object's namespace, and the key in it that holds the kubeconfig.
    pub secret: Expr,
    pub key: SmolStr,
}

/// How one object names others.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub from: Expr,
    pub namespace: Option<Expr>,
}

impl Link {
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        [&self.from].into_iter().chain(&self.namespace)
    }
}

/// One label or field of a lookup, and what it must equal.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub field: WrittenPath,
    pub is_label: bool,
    pub value: Expr,
}

/// A step written in Rust. It sees whole objects, and is tried again if it fails.
pub(crate) struct NativeMapper {
    pub name: String,
    pub takes: KindRef,
    pub reads: Vec<KindRef>,
    pub gives: KindRef,
    pub map: Box<NativeMap>,
}

/// From an object to the namespaces and names of others. An empty namespace is the object's own.
type NativeMap = dyn Fn(&Value, &mut dyn Reader) -> Result<Vec<(SmolStr, SmolStr)>, String> + Send + Sync;

/// The objects of the kinds that a [`NativeMapper`] says it reads. Any other kind is an error.
pub(crate) trait Reader {
    fn get(&mut self, kind: &GroupKind, namespace: &str, name: &str) -> Result<Option<Value>, String>;

    /// The objects in one namespace, or in all of them.
    fn list(&mut self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Value>, String>;
}

impl fmt::Debug for NativeMapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Action {
    /// The kind that it gives, unless that depends on what comes in or on steps inside it.
    pub fn gives(&self) -> Option<&KindRef> {
        match self {
            Self::Native(native) => Some(&native.gives),
            _ => self.written_kind().map(|kind| &kind.named),
        }
    }

    /// The kinds that a step in Rust reads or gives.
    pub fn native_reads(&self) -> Vec<&KindRef> {
        if let Self::Native(native) = self { native.reads.iter().chain([&native.gives]).collect() } else { Vec::new() }
    }

    /// Whether it finds objects by an index, and not by their names.
    pub fn searches(&self) -> bool {
        self.written_kind().is_some() && !matches!(self, Self::Ref { .. } | Self::Owner { .. })
    }

    pub fn has_all_namespaces(&self) -> bool {
        match self {
            Self::ReferencedBy { all_namespaces, .. }
            | Self::Lookup { all_namespaces, .. }
            | Self::SelectedBy { all_namespaces, .. }
            | Self::Selects { all_namespaces, .. } => *all_namespaces,
            _ => false,
        }
    }

    /// The kind that it gives, or that of the object whose cluster it enters.
    pub fn named_kind(&self) -> Option<&WrittenKind> {
        if let Self::Enter(cluster) = self { Some(&cluster.of) } else { self.written_kind() }
    }

    pub fn written_kind(&self) -> Option<&WrittenKind> {
        match self {
            Self::Ref { kind, .. }
            | Self::ReferencedBy { kind, .. }
            | Self::Owner { kind, .. }
            | Self::Lookup { kind, .. }
            | Self::SelectedBy { kind, .. }
            | Self::Children { kind, .. }
            | Self::Selects { kind, .. } => Some(kind),
            Self::Enter(_) | Self::Where(_) | Self::Union(_) | Self::Use { .. } | Self::Native(_) => None,
        }
    }

    /// The expressions in which `object` is the object that comes in.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            Self::Ref { link, .. } => link.expressions().collect(),
            Self::Lookup { terms, .. } => terms.iter().map(|term| &term.value).collect(),
            Self::Enter(cluster) => vec![&cluster.when, &cluster.secret],
            Self::Where(test) => vec![test],
            _ => Vec::new(),
        }
    }

    /// Also those that are evaluated on the objects of another kind.
    pub fn all_expressions(&self) -> Vec<&Expr> {
        if let Self::ReferencedBy { link, .. } = self { link.expressions().collect() } else { self.expressions() }
    }

    pub fn chains(&self) -> &[Chain] {
        match self {
            Self::Union(chains) => chains,
            Self::Use { chain, .. } => std::slice::from_ref(chain),
            _ => &[],
        }
    }
}

/// Every step of `chain`, nested ones included.
pub(crate) fn all_steps(chain: &[Step]) -> Vec<&Step> {
    let with_nested = |step| -> Vec<&Step> {
        let step: &Step = step;
        [step].into_iter().chain(step.action.chains().iter().flat_map(|chain| all_steps(chain))).collect()
    };
    chain.iter().flat_map(with_nested).collect()
}

/// The step of `chain` with this number, however deeply it is nested.
pub(crate) fn step_numbered(chain: &[Step], id: StepId) -> Option<&Step> {
    let step = chain[..chain.partition_point(|step| step.id <= id)].last()?;
    if step.id == id { Some(step) } else { step.action.chains().iter().find_map(|chain| step_numbered(chain, id)) }
}

/// The step on one line.
impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ref { kind, link } => write!(f, "ref {} from {}", kind.named, link.from),
            Self::ReferencedBy { kind, link, .. } => write!(f, "referencedBy {} from {}", kind.named, link.from),
            Self::Owner { kind, controller_only } => {
                write!(f, "{}owner {}", if *controller_only { "controlling " } else { "" }, kind.named)
            }
            Self::Lookup { kind, terms, .. } => {
                write!(f, "lookup {}", kind.named)?;
                terms.iter().enumerate().try_for_each(|(index, term)| {
                    write!(f, " {} {} == {}", if index == 0 { "with" } else { "and" }, term.field.path, term.value)
                })
            }
            Self::SelectedBy { kind, selector, .. } => write!(f, "selectedBy {} at {}", kind.named, selector.path),
            Self::Children { kind, controller_only } => {
                write!(f, "{}children {}", if *controller_only { "controlled " } else { "" }, kind.named)
            }
            Self::Selects { kind, selector, .. } => write!(f, "selects {} by {}", kind.named, selector.path),
            Self::Enter(cluster) => write!(f, "enter {}", printable(&cluster.name)),
            Self::Where(test) => write!(f, "where {test}"),
            Self::Union(_) => f.write_str("union"),
            Self::Use { name, .. } => write!(f, "use {}", printable(name)),
            Self::Native(native) => write!(f, "use {}", printable(&native.name)),
        }
    }
}
