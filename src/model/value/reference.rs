//! The many ways in which one object names another.

use super::Value;
use crate::model::{
    builtin_kinds,
    group_kind::{GroupKind, group_of},
};

/// The fields of an object reference that are read.
pub(crate) const REFERENCE_FIELDS: [&str; 6] = ["apiGroup", "apiVersion", "group", "kind", "name", "namespace"];

/// Under these keys is what users pass to their programs, in which no key means what it does in Kubernetes.
#[cfg(feature = "cli")]
pub(crate) const PAYLOAD_KEYS: [&str; 13] = [
    "annotations",
    "args",
    "binaryData",
    "command",
    "content",
    "data",
    "extraArgs",
    "headers",
    "parameters",
    "stringData",
    "substitute",
    "value",
    "values",
];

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

    /// The namespace that a step gives comes first, and that of the object which refers comes last.
    pub fn namespace_among(&self, given: &'a str, of_referrer: &'a str) -> &'a str {
        [given, self.namespace, of_referrer].into_iter().find(|text| !text.is_empty()).unwrap_or_default()
    }

    /// Whether nothing in the reference rules out `kind`.
    pub fn may_be(&self, kind: &GroupKind) -> bool {
        let text = |key| self.fields.field(key).as_str();
        if kind.is_pattern() {
            let (own_kind, group) = self.kind_and_group();
            return own_kind.is_none_or(|own| kind.matches_kind(own))
                && group.is_none_or(|own| kind.matches_group(own));
        }
        if !["", kind.kind()].contains(&text("kind")) {
            return false;
        }
        match (self.group_field(), text("apiVersion")) {
            (Some(group), _) if !group.is_empty() => group == kind.group(),
            // An empty group is the core group, unless that has no such kind: then it was merely left unset.
            (Some(_), "") => kind.group().is_empty() || !builtin_kinds::is_core(kind.kind()),
            (_, "") => true,
            (_, api_version) => group_of(api_version) == kind.group() || api_version == kind.group(),
        }
    }

    /// The one kind that it names, if `pattern` admits that. What it leaves out comes from the pattern.
    ///
    /// Where this gives nothing although it [`may_be`](Self::may_be) of the pattern, the reference says too little.
    pub fn kind_among(&self, pattern: &GroupKind) -> Option<GroupKind> {
        if !pattern.is_pattern() {
            return self.may_be(pattern).then(|| pattern.clone());
        }
        let (kind, group) = self.kind_and_group();
        let named = GroupKind::new(group.unwrap_or(pattern.group()), kind.unwrap_or(pattern.kind()));
        (named.is_well_formed() && !named.is_pattern() && pattern.matches(&named)).then_some(named)
    }

    /// Each, if the reference tells it.
    fn kind_and_group(&self) -> (Option<&str>, Option<&str>) {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| self.fields.field(key).as_str());
        let group = match (self.group_field().unwrap_or_default(), api_version) {
            ("", "") => builtin_kinds::is_core(kind).then_some(""),
            // Some put the bare group there.
            ("", _) if api_version != "v1" && !api_version.contains('/') => Some(api_version),
            ("", _) => Some(group_of(api_version)),
            (group, _) => Some(group),
        };
        (Some(kind).filter(|kind| !kind.is_empty()), group)
    }

    fn group_field(&self) -> Option<&str> {
        let fields = ["apiGroup", "group"].map(|key| self.fields.field(key));
        fields.into_iter().find(|group| !group.is_absent()).map(Value::as_str)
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::kind::KindRef;

    #[test]
    fn a_reference_and_a_pattern_name_a_kind_together() {
        // The kind; or `?` if it may be one of the pattern's and does not say which, or `-` if it is none of them.
        for (pattern, mut reference, wanted) in [
            ("*.*", json!({"apiVersion": "a.io/v1", "kind": "A"}), "A.a.io"),
            ("*.*", json!({"apiGroup": "a.io", "kind": "A"}), "A.a.io"),
            ("*.*", json!({"apiVersion": "a.io", "kind": "A"}), "A.a.io"),
            ("*.*", json!({"apiVersion": "v1", "kind": "Pod"}), "Pod"),
            ("*.*", json!({"kind": "Secret"}), "Secret"),
            ("*.*", json!({"group": "", "kind": "Service"}), "Service"),
            ("*.*", json!({"kind": "A"}), "?"),
            ("*.*", json!({}), "?"),
            ("*.*", json!({"apiGroup": "a.io", "kind": "*"}), "?"),
            ("*.*", json!({"apiGroup": "a.io/../b", "kind": "A"}), "?"),
            ("*.a.io", json!({"kind": "A"}), "A.a.io"),
            ("*.a.io", json!({"kind": "Secret"}), "-"),
            ("*.a.io", json!({"apiGroup": "b.io", "kind": "A"}), "-"),
            ("A.*", json!({"apiGroup": "b.io"}), "A.b.io"),
            ("*A.a.io", json!({"apiGroup": "a.io", "kind": "AB"}), "-"),
            ("A.a.io", json!({}), "A.a.io"),
            ("A.a.io", json!({"kind": "B"}), "-"),
        ] {
            reference["name"] = json!("x");
            let value = Value::from(&reference);
            let kind = pattern.parse::<KindRef>().unwrap().kind;
            let read = Reference::all(&value).0.remove(0);
            let found = match (read.kind_among(&kind), read.may_be(&kind)) {
                (Some(named), true) => named.to_string(),
                (None, true) => "?".to_owned(),
                (None, false) => "-".to_owned(),
                (Some(named), false) => format!("{named}, which it may not be"),
            };
            assert_eq!(found, wanted, "{pattern} and {reference}");
        }
    }
}
