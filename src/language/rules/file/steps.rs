//! The steps of a chain as they are written.

use serde::Deserialize;

use super::{Expression, ParamEntries, Steps, Text};
use crate::input::yaml::{Entries, present};

/// One step. It has exactly one of these keys, and `with` beside `use`.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct StepEntry {
    /// The objects that this one names.
    pub r#ref: Option<RefEntry>,
    /// The objects that name this one.
    pub referenced_by: Option<ReferencedByEntry>,
    /// This object's owners.
    pub owner: Option<OwnerEntry>,
    /// The objects whose labels and fields have the given values.
    pub lookup: Option<LookupEntry>,
    /// The objects whose label selector matches this one.
    pub selected_by: Option<SelectedByEntry>,
    /// The objects that this one owns.
    pub children: Option<ChildrenEntry>,
    /// The objects that this one's label selector matches.
    pub selects: Option<SelectsEntry>,
    /// In a wait, one of `clusters`: later steps find their objects in the cluster that this object stands for.
    pub enter: Option<Text>,
    /// Keeps the objects for which this holds.
    #[serde(default, deserialize_with = "present")]
    pub r#where: Option<Expression>,
    /// What any of these chains gives. An empty chain gives the object itself.
    pub union: Option<Vec<Steps>>,
    /// A named mapper.
    pub r#use: Option<Text>,
    /// The values of the named mapper's parameters.
    pub with: Option<ParamEntries>,
}

/// A step along a reference.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct RefEntry {
    /// The kind that is referred to. References to other kinds are skipped.
    pub kind: Text,
    /// Gives a name, "namespace/name", an object reference, or a list of those.
    pub from: Expression,
    /// Gives the namespace. By default the reference's, or else the object's.
    #[serde(default, deserialize_with = "present")]
    pub namespace: Option<Expression>,
}

/// A step against a reference.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ReferencedByEntry {
    /// The kind that refers.
    pub kind: Text,
    /// On an object of that kind, gives what it refers to.
    pub from: Expression,
    /// On an object of that kind, gives the namespace that it refers to.
    #[serde(default, deserialize_with = "present")]
    pub namespace: Option<Expression>,
    /// Looks in every namespace, and not only in the object's.
    #[serde(default)]
    pub all_namespaces: bool,
}

/// A step to the owners.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct OwnerEntry {
    /// The owners' kind.
    pub kind: Text,
    /// Only the controlling owner.
    #[serde(default)]
    pub controller: bool,
}

/// A search through an index.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LookupEntry {
    /// The kind to search.
    pub kind: Text,
    /// Label keys, and expressions for their values.
    #[serde(default)]
    pub labels: Entries<Expression>,
    /// Paths such as `spec.clusterName` or `spec.resources[*].name`, and expressions for their values.
    #[serde(default)]
    pub fields: Entries<Expression>,
    /// Looks in every namespace, and not only in the object's.
    #[serde(default)]
    pub all_namespaces: bool,
}

/// A search by label selector.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SelectedByEntry {
    /// The kind that selects.
    pub kind: Text,
    /// The path of the selector in an object of that kind, such as `spec.selector`.
    pub selector: Text,
    /// Looks in every namespace, and not only in the object's.
    #[serde(default)]
    pub all_namespaces: bool,
}

/// A step to what an object owns.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ChildrenEntry {
    /// The children's kind.
    pub kind: Text,
    /// Only those that it controls.
    #[serde(default)]
    pub controller: bool,
}

/// A search by the object's own label selector.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "cli", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SelectsEntry {
    /// The kind to search.
    pub kind: Text,
    /// The path of the selector in this object, such as `spec.selector`.
    pub selector: Text,
    /// Looks in every namespace, and not only in the object's.
    #[serde(default)]
    pub all_namespaces: bool,
}
