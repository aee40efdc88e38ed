//! The many ways in which one object names another.

use super::Value;
use crate::model::{
    builtin_kinds,
    group_kind::{GroupKind, group_of},
};

/// The fields of an object reference that are read.
pub(crate) const REFERENCE_FIELDS: [&str; 6] = ["apiGroup", "apiVersion", "group", "kind", "name", "namespace"];

/// A name, `"namespace/name"` or an object reference. What it does not say is empty.
pub(crate) struct Reference<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    fields: &'a Value,
}

impl<'a> Reference<'a> {
    /// The references in `value`, which is one or a list of them, and the type of the first thing that is none.
    pub fn all(value: &'a Value) -> (Vec<Self>, Option<&'static str>) {
        let items = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
        let mut unusable = None;
        let read = |fields: &'a Value| {
            let (namespace, name) = match fields {
                Value::Text(text) => text.split_once('/').unwrap_or(("", text)),
                Value::Map(_) => (fields.field("namespace").as_str(), fields.field("name").as_str()),
                Value::Absent | Value::Null => return None,
                other => {
                    unusable.get_or_insert(other.type_name());
                    return None;
                }
            };
            (!name.is_empty()).then_some(Self { namespace, name, fields })
        };
        (items.iter().filter_map(read).collect(), unusable)
    }

    /// Whether nothing in the reference rules out `kind`.
    pub fn may_be(&self, kind: &GroupKind) -> bool {
        let text = |key| self.fields.field(key).as_str();
        if !["", kind.kind()].contains(&text("kind")) {
            return false;
        }
        let group =
            ["apiGroup", "group"].map(|key| self.fields.field(key)).into_iter().find(|group| !group.is_absent());
        match (group.map(Value::as_str), text("apiVersion")) {
            (Some(group), _) if !group.is_empty() => group == kind.group(),
            // An empty group is the core group, unless that has no such kind: then it was merely left unset.
            (Some(_), "") => {
                kind.group().is_empty() || builtin_kinds::is_namespaced(&GroupKind::new("", kind.kind())).is_none()
            }
            (_, "") => true,
            (_, api_version) => group_of(api_version) == kind.group() || api_version == kind.group(),
        }
    }

    pub fn is_controller(&self) -> bool {
        *self.fields.field("controller") == Value::Bool(true)
    }
}

impl std::fmt::Display for Reference<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| self.fields.field(key).as_str());
        write!(f, "the {} {}", GroupKind::of(api_version, kind), self.name)
    }
}
