//! What a reconciler can ask for: one object, or those that a selector matches.

use std::{fmt, sync::Arc};

use smol_str::SmolStr;

use crate::{
    engine::store::{
        Store,
        index::{IndexSpec, Key},
        selector::labels_of,
    },
    model::{
        kind::KindRef,
        selector::Selector,
        value::{
            decode::Object,
            digest,
            projection::{FieldPath, Keep, Projection},
        },
    },
};

/// A kind in one version, and its name in a URL.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ApiKind {
    pub named: KindRef,
    pub plural: SmolStr,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    pub kind: Arc<ApiKind>,
    /// Empty for all of them, or for a kind that has none.
    pub namespace: SmolStr,
    pub which: Which,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Which {
    Name(SmolStr),
    Labels(Arc<Selector>),
}

impl Scope {
    pub fn name(&self) -> Option<&SmolStr> {
        match &self.which {
            Which::Name(name) => Some(name),
            Which::Labels(_) => None,
        }
    }

    pub fn contains(&self, object: &Object) -> bool {
        match &self.which {
            Which::Name(name) => object.namespace == self.namespace && object.name == *name,
            Which::Labels(selector) => {
                let is_there = self.namespace.is_empty() || object.namespace == self.namespace;
                is_there && (selector.selects_all() || selector.matches(&labels_of(&object.body)))
            }
        }
    }

    /// Its objects in `store`, in the order of their names. For a list, the store must have its labels indexed.
    pub fn find(&self, store: &Store) -> Vec<Object> {
        let selector = match &self.which {
            Which::Name(name) => {
                return store.find(&self.namespace, name).map(|slot| store.get(slot)).into_iter().collect();
            }
            Which::Labels(selector) => selector,
        };
        let index = store.index(IndexSpec::Labels.id()).unwrap_or_else(|| unreachable!("{self} has no index"));
        let rarest = Key::required_by(Some(&selector.terms)).into_iter().min_by_key(|keys| index.count(keys));
        let namespace = Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let slots = rarest.into_iter().flatten().flat_map(|key| index.find(key, namespace));
        let mut found: Vec<_> = slots.map(|slot| store.get(slot)).filter(|object| self.contains(object)).collect();
        found.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
        found
    }
}

/// `Kind/namespace/name`, with `*` for the names of a list and then its selector.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.kind.named.kind.kind())?;
        if !self.namespace.is_empty() {
            write!(f, "{}/", self.namespace)?;
        }
        match &self.which {
            Which::Name(name) => f.write_str(name),
            Which::Labels(selector) if selector.selects_all() => f.write_str("*"),
            Which::Labels(selector) => write!(f, "* with {selector}"),
        }
    }
}

/// The fields that a read needs of each object.
#[derive(Debug)]
pub(crate) struct Fields {
    pub projection: Projection,
    /// Equal for equal projections, which are slow to compare.
    pub id: u64,
}

impl Fields {
    /// Labels are added, since a list selects by them.
    pub fn new(mut projection: Projection) -> Arc<Self> {
        projection.add(&FieldPath::of(["metadata", "labels"]), Keep::Whole);
        projection.keeps_nulls = true;
        Arc::new(Self { id: digest(&projection), projection })
    }

    /// Enough to tell which objects there are, and in which versions.
    pub fn identity() -> &'static Arc<Self> {
        static IDENTITY: std::sync::LazyLock<Arc<Fields>> =
            std::sync::LazyLock::new(|| Fields::new(Projection::default()));
        &IDENTITY
    }
}

/// How much of each object to ask the server for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    Metadata,
    Whole,
}
