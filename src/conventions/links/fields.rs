//! The links in a spec and a status: references, names, selectors and inventories.

use super::{How, KindHint, Link};
use crate::{
    conventions::words,
    model::value::{
        Value,
        projection::{FieldPath, Segment},
        reference::{PAYLOAD_KEYS, REFERENCE_FIELDS},
    },
};

/// What a reference may have beside the fields that tell the object.
const BESIDE_A_NAME: [&str; 7] = ["key", "path", "port", "resourceVersion", "sectionName", "uid", "weight"];

pub(crate) enum Visit {
    Inside,
    Skip,
}

/// Shows `visit` each value under `value`, with its path.
pub(crate) fn walk<'v>(value: &'v Value, visit: &mut impl FnMut(&[Segment], &'v Value) -> Visit) {
    fn below<'v>(value: &'v Value, path: &mut Vec<Segment>, visit: &mut impl FnMut(&[Segment], &'v Value) -> Visit) {
        let items = value.items().iter().map(|item| (Segment::Each, item));
        let entries = value.entries().iter().map(|(key, child)| (Segment::Field(key.clone()), child));
        for (segment, child) in items.chain(entries) {
            path.push(segment);
            if let Visit::Inside = visit(path, child) {
                below(child, path, visit);
            }
            path.pop();
        }
    }
    below(value, &mut Vec::new(), visit);
}

pub(super) fn links(object: &Value) -> Vec<Link> {
    let mut links = Vec::new();
    walk(object, &mut |path, value| {
        let key = path.iter().rev().find_map(|it| if let Segment::Field(key) = it { Some(key.as_str()) } else { None });
        let key = key.unwrap_or_default();
        if ["conditions", "metadata", "userName"].contains(&key) || PAYLOAD_KEYS.contains(&key) {
            return Visit::Skip;
        }
        let is_selector = key == "selector" && path.len() == 2 && !value.entries().is_empty();
        let found = if is_selector { Some(Found::selector(value)) } else { Found::at(key, value) };
        if let Some(Found { how, kind, namespace, name }) = found {
            links.push(Link {
                how,
                path: FieldPath(path.to_vec()),
                kind,
                namespace: namespace.into(),
                name: name.into(),
            });
        }
        if is_selector || *value.field("optional") == Value::Bool(true) { Visit::Skip } else { Visit::Inside }
    });
    links
}

struct Found<'v> {
    how: How,
    kind: KindHint,
    namespace: &'v str,
    name: &'v str,
}

impl<'v> Found<'v> {
    fn selector(selector: &Value) -> Self {
        Self { how: How::Selector(selector.clone()), kind: KindHint::Any, namespace: "", name: "" }
    }

    fn at(key: &str, value: &'v Value) -> Option<Self> {
        let ends_as_reference = || words::is_among(words::last(key), &["ref", "reference", "references", "refs"]);
        match value {
            Value::Text(id) if key == "id" => Self::in_inventory(id),
            Value::Text(text) if ["Name", "Names", "Ref", "Refs"].iter().any(|ending| key.ends_with(ending)) => {
                let (namespace, name) = text.split_once('/').unwrap_or(("", text));
                (!name.is_empty()).then(|| Self { how: How::Field, kind: KindHint::of_key(key), namespace, name })
            }
            Value::Map(map) if *value.field("optional") != Value::Bool(true) => {
                let [kind, namespace, name] = ["kind", "namespace", "name"].map(|key| value.field(key).as_str());
                let belongs = |(key, _): &(_, _)| REFERENCE_FIELDS.iter().chain(&BESIDE_A_NAME).any(|it| it == key);
                let kind = if name.is_empty() {
                    return None;
                } else if !kind.is_empty() {
                    KindHint::of_reference(value)
                } else if ends_as_reference() || key == "target" || map.entries().iter().all(belongs) {
                    KindHint::of_key(key)
                } else {
                    return None;
                };
                Some(Self { how: How::Field, kind, namespace, name })
            }
            _ => None,
        }
    }

    /// `NAMESPACE_NAME_GROUP_KIND`, as the inventories of sigs.k8s.io/cli-utils have it.
    fn in_inventory(id: &'v str) -> Option<Self> {
        let [namespace, name, group, kind] = id.split('_').collect::<Vec<_>>()[..] else { return None };
        let kind = kind.starts_with(|c: char| c.is_ascii_uppercase()).then(|| KindHint::exactly(group, kind))?;
        Some(Self { how: How::Inventory, kind, namespace, name })
    }
}
