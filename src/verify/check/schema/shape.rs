//! The little of an OpenAPI schema that a check needs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, LazyLock},
};

use serde::Deserialize;
use serde_json::value::RawValue;
use smol_str::SmolStr;

use crate::{
    language::expr::node::Type,
    model::value::projection::{FieldPath, Segment},
};

/// The longest chain of `$ref`s that is followed. Anything is accepted below it.
const MAX_REFERENCES: usize = 32;

#[derive(Clone, Debug)]
pub(crate) enum Shape {
    /// Schemaless, or of more than one type.
    Any,
    Bool,
    Number {
        is_integer: bool,
    },
    /// With the values that are allowed, if they are listed.
    Text(Vec<SmolStr>),
    List(Arc<Shape>),
    /// `others` is the shape of the fields that are not named, if there may be any.
    Object {
        fields: BTreeMap<SmolStr, Arc<Shape>>,
        others: Option<Arc<Shape>>,
    },
}

/// An object of a kind that has no schema.
pub(super) static ANY_RESOURCE: LazyLock<Arc<Shape>> = LazyLock::new(|| Arc::new(Shape::Any.into_resource()));

/// `ObjectMeta`, which a CRD leaves out.
static METADATA: LazyLock<Arc<Shape>> = LazyLock::new(|| {
    let text = || Shape::Text(Vec::new());
    let object = |groups: &[(&str, Shape)]| {
        let each = groups
            .iter()
            .flat_map(|(names, shape)| names.split(' ').map(|name| (name.into(), Arc::new(shape.clone()))));
        Shape::Object { fields: each.collect(), others: None }
    };
    let list = |element| Shape::List(Arc::new(element));
    let owner = object(&[("apiVersion kind name uid", text()), ("controller blockOwnerDeletion", Shape::Bool)]);
    let managed =
        object(&[("apiVersion fieldsType manager operation subresource time", text()), ("fieldsV1", Shape::Any)]);
    Arc::new(object(&[
        ("name generateName namespace selfLink uid resourceVersion creationTimestamp deletionTimestamp", text()),
        ("generation deletionGracePeriodSeconds", Shape::Number { is_integer: true }),
        ("labels annotations", Shape::Object { fields: BTreeMap::new(), others: Some(Arc::new(text())) }),
        ("finalizers", list(text())),
        ("ownerReferences", list(owner)),
        ("managedFields", list(managed)),
    ]))
});

impl Shape {
    pub fn yields(&self) -> Type {
        match self {
            Self::Any => Type::Any,
            Self::Bool => Type::Bool,
            Self::Number { .. } => Type::Number,
            Self::Text(_) => Type::Text,
            Self::List(_) => Type::List,
            Self::Object { .. } => Type::Map,
        }
    }

    /// What is under `segment`, if anything can be.
    pub fn child(self: &Arc<Self>, segment: &Segment) -> Option<Arc<Self>> {
        match (&**self, segment) {
            (Self::Any, _) => Some(self.clone()),
            (Self::Object { fields, others }, Segment::Field(name)) => fields.get(name).or(others.as_ref()).cloned(),
            (Self::Object { fields, others: Some(others) }, Segment::Each) if fields.is_empty() => Some(others.clone()),
            (Self::Object { .. }, Segment::Each) => Some(Arc::new(Self::Any)),
            (Self::List(element), Segment::Elements | Segment::Each) => Some(element.clone()),
            _ => None,
        }
    }

    pub fn at(self: &Arc<Self>, path: &FieldPath) -> Option<Arc<Self>> {
        path.0.iter().try_fold(self.clone(), |shape, segment| shape.child(segment))
    }

    /// Whether it may be a `LabelSelector` or a plain map of labels.
    pub fn may_be_a_selector(&self) -> bool {
        match self {
            Self::Object { fields, others } if fields.is_empty() => {
                others.as_ref().is_none_or(|value| value.yields().may_be(Type::Text))
            }
            Self::Object { fields, .. } => {
                ["matchLabels", "matchExpressions"].iter().any(|key| fields.contains_key(*key))
            }
            other => matches!(other, Self::Any),
        }
    }

    pub fn field_names(&self) -> Vec<&str> {
        if let Self::Object { fields, .. } = self { fields.keys().map(SmolStr::as_str).collect() } else { Vec::new() }
    }

    /// The shortest path to a field of this name, a few levels down at most.
    pub fn locate(&self, name: &str) -> Option<FieldPath> {
        let mut level = vec![(FieldPath::default(), self)];
        for _ in 0..3 {
            let mut below = Vec::new();
            for (path, shape) in level {
                let Self::Object { fields, .. } = shape else { continue };
                if fields.contains_key(name) {
                    return Some(path.then(Segment::Field(name.into())));
                }
                below.extend(fields.iter().map(|(key, child)| (path.then(Segment::Field(key.clone())), &**child)));
            }
            level = below;
        }
        None
    }

    /// With the fields that every object has, whatever its schema says of them.
    pub(super) fn into_resource(self) -> Self {
        let (mut fields, others) = match self {
            Self::Object { fields, others } => (fields, others),
            _ => (BTreeMap::new(), Some(Arc::new(Self::Any))),
        };
        fields.extend(["apiVersion", "kind"].map(|name| (name.into(), Arc::new(Self::Text(Vec::new())))));
        fields.insert("metadata".into(), METADATA.clone());
        Self::Object { fields, others }
    }
}

/// A schema as it is written. Descriptions, which are most of it, are skipped.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Written {
    r#type: SmolStr,
    properties: BTreeMap<SmolStr, Written>,
    additional_properties: Option<Additional>,
    items: Option<Box<Written>>,
    r#enum: Vec<serde_json::Value>,
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Written>,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_resource: bool,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum Additional {
    Allowed(bool),
    Shaped(Box<Written>),
}

/// The named schemas of one document. Each is decoded when something first refers to it.
#[derive(Default)]
pub(super) struct Components<'a> {
    written: HashMap<String, &'a RawValue>,
    decoded: HashMap<String, Arc<Shape>>,
    depth: usize,
}

impl<'a> Components<'a> {
    pub fn new(written: HashMap<String, &'a RawValue>) -> Self {
        Self { written, ..Self::default() }
    }

    pub fn named(&mut self, name: &str) -> Arc<Shape> {
        if let Some(known) = self.decoded.get(name) {
            return known.clone();
        }
        let any = Arc::new(Shape::Any);
        let raw = self.written.get(name).filter(|_| self.depth < MAX_REFERENCES);
        let Some(written) = raw.and_then(|raw| serde_json::from_str(raw.get()).ok()) else { return any };
        // Where a schema holds itself, it finds this.
        self.decoded.insert(name.to_owned(), any);
        self.depth += 1;
        let shape = self.shape(&written);
        self.depth -= 1;
        self.decoded.insert(name.to_owned(), shape.clone());
        shape
    }

    pub fn shape(&mut self, written: &Written) -> Arc<Shape> {
        // The server wraps a reference in `allOf` to give it a description. In a CRD, `allOf` only adds validations.
        let reference = [written].into_iter().chain(&written.all_of).find_map(|part| part.reference.as_deref());
        if let Some(reference) = reference {
            return self.named(reference.trim_start_matches("#/components/schemas/"));
        }
        let any = || Arc::new(Shape::Any);
        let shape = match written.r#type.as_str() {
            "boolean" => Shape::Bool,
            name @ ("integer" | "number") => Shape::Number { is_integer: name == "integer" },
            "string" => {
                Shape::Text(written.r#enum.iter().filter_map(|value| value.as_str().map(SmolStr::from)).collect())
            }
            "array" => Shape::List(written.items.as_ref().map_or_else(any, |items| self.shape(items))),
            "object" => {
                let others = match &written.additional_properties {
                    Some(Additional::Shaped(others)) => Some(self.shape(others)),
                    Some(Additional::Allowed(true)) => Some(any()),
                    _ => (written.preserves_unknown_fields || written.properties.is_empty()).then(any),
                };
                let fields = written.properties.iter().map(|(name, field)| (name.clone(), self.shape(field))).collect();
                Shape::Object { fields, others }
            }
            _ => Shape::Any,
        };
        Arc::new(if written.is_resource { shape.into_resource() } else { shape })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

    use super::*;

    #[test]
    fn metadata_has_the_fields_of_object_meta() {
        // Written out without `..`, so that a field which Kubernetes adds stops this from compiling.
        let full = ObjectMeta {
            annotations: Some(BTreeMap::new()),
            creation_timestamp: serde_json::from_str(r#""2020-01-01T00:00:00Z""#).unwrap(),
            deletion_grace_period_seconds: Some(0),
            deletion_timestamp: serde_json::from_str(r#""2020-01-01T00:00:00Z""#).unwrap(),
            finalizers: Some(Vec::new()),
            generate_name: Some(String::new()),
            generation: Some(0),
            labels: Some(BTreeMap::new()),
            managed_fields: Some(Vec::new()),
            name: Some(String::new()),
            namespace: Some(String::new()),
            owner_references: Some(Vec::new()),
            resource_version: Some(String::new()),
            self_link: Some(String::new()),
            uid: Some(String::new()),
        };
        let real = crate::model::value::Value::from(&serde_json::to_value(full).unwrap());
        let real: Vec<_> = real.entries().iter().map(|(name, value)| (name.clone(), Type::of(value))).collect();
        let Shape::Object { fields, .. } = &**METADATA else { panic!("metadata is an object") };
        assert_eq!(fields.iter().map(|(name, shape)| (name.clone(), shape.yields())).collect::<Vec<_>>(), real);
    }
}
