//! A label selector inside an object, and the index keys by which selectors and labels find each other.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Expression, Selector};

use crate::model::value::{Value, digest};

pub(crate) fn labels_of(object: &Value) -> BTreeMap<String, String> {
    let labels = object.at(["metadata", "labels"]).entries().iter();
    labels.map(|(key, value)| (key.to_string(), value.as_str().to_owned())).collect()
}

/// Takes a `LabelSelector`, and the plain map of labels that a Service has. `None` is for what is neither.
pub(crate) fn parse(selector: &Value) -> Option<Selector> {
    let Value::Map(map) = selector else { return None };
    let entries = || map.entries().iter();
    if entries().all(|(_, value)| matches!(value, Value::Text(_))) {
        return Some(entries().map(|(key, value)| Expression::Equal(key.to_string(), value.as_str().into())).collect());
    }
    // serde would pass over other keys, and leave a selector that matches everything.
    if entries().any(|(key, _)| key != "matchLabels" && key != "matchExpressions") {
        return None;
    }
    serde_json::from_value::<LabelSelector>(selector.to_json()).ok()?.try_into().ok()
}

/// A digest of each label.
pub(super) fn labels(object: &Value) -> impl Iterator<Item = u64> {
    object.at(["metadata", "labels"]).entries().iter().map(|(key, value)| digest((key.as_str(), value.as_str())))
}

/// An object that `selector` matches has a label from each of these lists of digests.
pub(super) fn required_labels(selector: &Selector) -> impl Iterator<Item = Vec<u64>> {
    selector.clone().into_iter().filter_map(|expression| match expression {
        Expression::Equal(key, value) => Some(vec![digest((key, value))]),
        Expression::In(key, values) => Some(values.iter().map(|value| digest((&key, value))).collect()),
        _ => None,
    })
}
