//! The kinds that exist and the fields that they have, from CRD files or from a cluster.

pub(crate) mod cluster;
pub(crate) mod crds;
pub(crate) mod sample;
pub(crate) mod shape;

use std::{collections::BTreeMap, sync::Arc};

use smol_str::SmolStr;

use self::{sample::Sample, shape::Shape};
use crate::model::{
    builtin_kinds,
    group_kind::GroupKind,
    kind::{KindFacts, KindRef, Kinds},
    value::projection::FieldPath,
};

/// A pattern that stands for more schemas than this is taken to allow any field.
const MAX_MATCHING: usize = 16;

#[derive(Clone, Debug)]
pub(super) enum Schema {
    /// The cluster has one, which nothing has needed yet.
    NotFetched,
    /// There is none, for this reason.
    Missing(String),
    Given(Arc<Shape>),
}

#[derive(Clone, Debug)]
pub(super) struct Known {
    pub plural: Option<SmolStr>,
    pub namespaced: bool,
    /// Those that are served, the preferred one first.
    pub versions: Vec<(SmolStr, Schema)>,
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub(super) kinds: BTreeMap<GroupKind, Known>,
    /// A cluster was asked, so that a kind which is not here does not exist.
    pub(super) is_complete: bool,
    /// The groups that the cluster could not tell about, and why.
    pub(super) unanswered: BTreeMap<String, String>,
    pub sample: Sample,
}

impl Catalog {
    /// Each kind whose plural is given, that plural, and whether it is namespaced.
    pub fn resources(&self) -> impl Iterator<Item = (&GroupKind, &str, bool)> {
        self.kinds.iter().filter_map(|(kind, known)| Some((kind, known.plural.as_deref()?, known.namespaced)))
    }

    /// What an engine without a server needs: whether each kind is namespaced. Versions it learns from the objects.
    pub fn facts(&self) -> Kinds {
        let facts = |known: &Known| KindFacts { namespaced: known.namespaced, api_version: SmolStr::default() };
        self.kinds.iter().map(|(kind, known)| (kind.clone(), facts(known))).collect()
    }

    pub(super) fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.kinds.get(kind).map(|known| known.namespaced).or_else(|| builtin_kinds::is_namespaced(kind))
    }

    pub(super) fn is_given(&self, resolved: &KindRef) -> bool {
        matches!(self.schema(resolved), Some(Schema::Given(_)))
    }

    pub(super) fn versions(&self, kind: &GroupKind) -> Vec<SmolStr> {
        self.kinds.get(kind).iter().flat_map(|known| &known.versions).map(|(version, _)| version.clone()).collect()
    }

    /// Each version of each known kind that `pattern` stands for. None if it is for any group, or they are many.
    pub(super) fn matching(&self, pattern: &GroupKind) -> Vec<KindRef> {
        let kinds = self.kinds.keys().filter(|kind| !pattern.group().contains('*') && pattern.matches(kind));
        let versions = kinds.flat_map(|kind| {
            self.versions(kind).into_iter().map(|version| KindRef { kind: kind.clone(), version: Some(version) })
        });
        Some(versions.collect::<Vec<_>>()).filter(|all| all.len() <= MAX_MATCHING).unwrap_or_default()
    }

    /// Whether the number at `path` is always whole, if a schema says.
    pub(super) fn is_integer(&self, named: &KindRef, path: &FieldPath) -> Option<bool> {
        let versions = named.version.clone().map_or_else(|| self.versions(&named.kind), |only| vec![only]);
        let shapes =
            versions.into_iter().map(|version| self.shape(&KindRef { version: Some(version), ..named.clone() }));
        let numbers = shapes.chain([shape::ANY_RESOURCE.clone()]).filter_map(|shape| match *shape.at(path)? {
            Shape::Number { is_integer } => Some(is_integer),
            _ => None,
        });
        numbers.min()
    }

    /// `named` with the version that would be watched, if that is known.
    pub(super) fn resolve(&self, named: &KindRef) -> KindRef {
        let version = named.version.clone().or_else(|| self.versions(&named.kind).into_iter().next());
        KindRef { kind: named.kind.clone(), version }
    }

    pub(super) fn schema(&self, resolved: &KindRef) -> Option<&Schema> {
        let versions = &self.kinds.get(&resolved.kind)?.versions;
        versions.iter().find(|(version, _)| Some(version) == resolved.version.as_ref()).map(|(_, schema)| schema)
    }

    /// The shape of a whole object. Without a schema, that of its metadata is still known.
    pub(super) fn shape(&self, resolved: &KindRef) -> Arc<Shape> {
        match self.schema(resolved) {
            Some(Schema::Given(shape)) => shape.clone(),
            _ => shape::ANY_RESOURCE.clone(),
        }
    }
}
