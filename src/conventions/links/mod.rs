//! How one object names another.

mod fields;
pub(crate) mod messages;
pub(crate) mod step;
#[cfg(test)]
mod tests;

use smol_str::SmolStr;

pub(crate) use self::fields::{Visit, walk};
use super::words;
use crate::model::{
    group_kind::{GroupKind, group_of},
    value::{
        Value,
        projection::{FieldPath, Segment},
    },
};

/// Keys that say what the other object is to this one, and nothing of its kind.
const ROLES: [&str; 8] = ["backend", "dependencies", "dependency", "on", "owner", "parent", "ref", "source"];

/// How a link was found.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum How {
    /// An owner reference.
    Owner { is_controller: bool },
    /// A label such as `example.com/cluster-name`, which names what the object belongs to.
    Label,
    /// A field such as `issuerRef` or `secretName`.
    Field,
    /// An entry in a status's list of the objects that were applied.
    Inventory,
    /// This label selector. The link has no name.
    Selector(Value),
    /// The words of a condition or an Event.
    Message(messages::Claim),
}

/// What a link says of the other object's kind.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum KindHint {
    /// The kind in any case, or its plural; and the group, if that is given too.
    Given {
        kind: SmolStr,
        group: Option<SmolStr>,
    },
    /// The word that the kind ends with, as `issuerRef` implies for `ClusterIssuer`.
    Implied(SmolStr),
    /// Any kind of this group.
    InGroup(SmolStr),
    Any,
}

impl KindHint {
    pub fn exactly(group: &str, kind: &str) -> Self {
        Self::Given { kind: kind.into(), group: Some(group.into()) }
    }

    /// Of an object reference that has a `kind`.
    fn of_reference(reference: &Value) -> Self {
        let [api_version, api_group, group] =
            ["apiVersion", "apiGroup", "group"].map(|key| reference.field(key).as_str());
        let of_version = (!api_version.is_empty()).then(|| group_of(api_version));
        let group = [api_group, group].into_iter().find(|group| !group.is_empty()).or(of_version);
        Self::Given { kind: reference.field("kind").as_str().into(), group: group.map(Into::into) }
    }

    fn of_key(key: &str) -> Self {
        let is_filler =
            |word: &&str| words::is_among(word, &["key", "name", "names", "ref", "reference", "references", "refs"]);
        match words::split(key).filter(|word| !is_filler(word)).last() {
            Some(word) if !words::is_among(word, &ROLES) => Self::Implied(word.into()),
            _ => Self::Any,
        }
    }

    pub fn fits(&self, other: &GroupKind) -> bool {
        match self {
            Self::Given { kind, group } => {
                words::is_form_of(kind, other.kind()) && group.as_ref().is_none_or(|group| group == other.group())
            }
            Self::Implied(word) => words::is_form_of(word, words::last(other.kind())),
            Self::InGroup(group) => group == other.group(),
            Self::Any => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Link {
    pub how: How,
    /// Where it is in the object. A message has none.
    pub path: FieldPath,
    pub kind: KindHint,
    /// Empty for the object's own namespace, or for none.
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl Link {
    pub fn is_in_spec(&self) -> bool {
        matches!(self.path.0.first(), Some(Segment::Field(top)) if top == "spec")
    }

    /// Whether one of the keys on its path has one of these words.
    pub fn is_under(&self, wanted: &[&str]) -> bool {
        self.path.0.iter().any(|segment| matches!(segment, Segment::Field(key) if words::has_any(key, wanted)))
    }
}

/// The links to what the object belongs to: its owner references, with the controller first.
pub(crate) fn owners(object: &Value) -> Vec<Link> {
    let owner = |reference: &Value| Link {
        how: How::Owner { is_controller: *reference.field("controller") == Value::Bool(true) },
        path: FieldPath::of(["metadata", "ownerReferences"]).then(Segment::Each),
        kind: KindHint::of_reference(reference),
        namespace: SmolStr::default(),
        name: reference.field("name").as_str().into(),
    };
    let mut owners: Vec<_> = object.at(["metadata", "ownerReferences"]).items().iter().map(owner).collect();
    owners.sort_by_key(|link| link.how != How::Owner { is_controller: true });
    owners
}

/// The links in labels such as `example.com/owning-gateway-name`, each with its twin for the namespace.
pub(crate) fn in_labels(labels: &Value) -> impl Iterator<Item = Link> {
    labels.entries().iter().filter_map(|(key, name)| {
        let stem = key.strip_suffix("name")?;
        let (prefix, local) = stem.split_once('/').unwrap_or(("", stem));
        let kind = match words::last(local) {
            "" if prefix.is_empty() => return None,
            "" => KindHint::InGroup(prefix.into()),
            word => KindHint::Implied(word.into()),
        };
        Some(Link {
            how: How::Label,
            path: FieldPath::of(["metadata", "labels", key]),
            kind,
            namespace: labels.field(&format!("{stem}namespace")).as_str().into(),
            name: name.as_str().into(),
        })
    })
}

/// The links in all but the metadata.
pub(crate) fn in_fields(object: &Value) -> Vec<Link> {
    fields::links(object)
}

/// The references and all the texts in an object, for a caller that has the other objects and so can tell which of them are names.
pub(crate) fn possible_names(object: &Value) -> Vec<(FieldPath, &Value)> {
    let mut names = Vec::new();
    walk(object, &mut |path, value| {
        let is_reference = ["kind", "name"].iter().all(|key| !value.field(key).as_str().is_empty());
        match (path, value) {
            ([Segment::Field(top), Segment::Field(key)], _)
                if top == "metadata" && key != "labels" && key != "ownerReferences" => {}
            // An expression for a step goes through at most one list.
            (_, Value::List(_)) if path.contains(&Segment::Each) => {}
            _ if is_reference || matches!(value, Value::Text(_)) => names.push((FieldPath(path.to_vec()), value)),
            _ => return Visit::Inside,
        }
        Visit::Skip
    });
    names
}
