//! A label selector inside an object, matched against another object's labels.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use crate::value::Value;

pub(crate) fn labels_of(object: &Value) -> BTreeMap<String, String> {
    let labels = object.at(["metadata", "labels"]).entries().iter();
    labels.map(|(key, value)| (key.to_string(), value.as_str().to_owned())).collect()
}

/// Takes a `LabelSelector`, and the plain map of labels that a Service has. `None` is for what is neither.
pub(super) fn selects(selector: &Value, labels: &BTreeMap<String, String>) -> Option<bool> {
    let Value::Map(map) = selector else { return None };
    if map.entries().iter().all(|(_, value)| matches!(value, Value::Text(_))) {
        return Some(
            map.entries()
                .iter()
                .all(|(key, value)| labels.get(key.as_str()).is_some_and(|label| label == value.as_str())),
        );
    }
    let selector: LabelSelector = serde_json::from_value(selector.to_json()).ok()?;
    Some(Selector::try_from(selector).ok()?.matches(labels))
}
