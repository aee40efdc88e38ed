//! The unit test of a rule. Its objects have only their links and what changed, so no text of the cluster's gets into it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{
    mapper::{Cause, Hop},
    objects::{ObjectPattern, Objects},
    path::{Path, Step},
};
use crate::{
    conventions::links::step::Direction,
    model::{
        change::Event,
        kind::ObjectKey,
        value::{
            Value,
            projection::{FieldPath, Segment},
            reference::REFERENCE_FIELDS,
        },
    },
};

const NAMESPACE: &str = "test";

#[derive(Serialize)]
pub(super) struct Test {
    pub name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    given: Vec<Json>,
    steps: Vec<TestStep>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum TestStep {
    Create { create: Json, expect: Vec<String> },
    Patch { patch: String, with: Json, expect: Vec<String> },
    Delete { delete: String, expect: Vec<String> },
}

/// Without a `way`, the target is found by its kind alone. There is no test if it was not among the objects.
pub(super) fn test(cause: &Cause, way: Option<&[Hop]>, target: &ObjectPattern, objects: &Objects) -> Option<Test> {
    let target = match way {
        Some(way) => way.last().map_or(&cause.key, |last| &last.to),
        None => target.among(objects).next()?.0,
    };
    let way = way.unwrap_or_default();
    let mut given = BTreeMap::new();
    for key in way.iter().map(|hop| &hop.to).chain([target]).filter(|key| **key != cause.key) {
        given.insert(key, reduced(key, &objects.get(key)?.body, way, None));
    }
    let mut given: Vec<_> = given.into_values().collect();
    let path = cause.paths.first();
    let state =
        |state: &Option<Value>, text| Some(reduced(&cause.key, state.as_ref()?, way, path.map(|it| (it, text))));
    let (old, new) = (state(&cause.old, "old"), state(&cause.new, "new"));

    let (source, mut expect) = (name_of(&cause.key), vec![name_of(target)]);
    if way.is_empty() && *target != cause.key && target.kind == cause.key.kind {
        expect.extend(new.is_some().then(|| source.clone()));
    }
    let unrelated = json!({"metadata": {"annotations": {"unrelated": "true"}}});
    let unrelated = TestStep::Patch { patch: source.clone(), with: unrelated, expect: Vec::new() };
    let steps = match (&old, new) {
        (None, new) => vec![TestStep::Create { create: new?, expect }, unrelated],
        (Some(_), None) => vec![unrelated, TestStep::Delete { delete: source, expect }],
        (Some(old), Some(new)) => {
            vec![unrelated, TestStep::Patch { patch: source, with: merge_patch(old, &new), expect }]
        }
    };
    given.extend(old);
    let what = match (cause.event(), path) {
        (Event::Create, _) => "creating".to_owned(),
        (_, Some(path)) => format!("a change in {path} of"),
        (_, None) => "deleting".to_owned(),
    };
    Some(Test { name: format!("{what} the {} wakes the {}", cause.key.kind(), target.kind()), given, steps })
}

/// With the group, since a test may have two kinds of one name.
fn name_of(key: &ObjectKey) -> String {
    format!("{}/{NAMESPACE}/{}", key.kind, key.name)
}

fn uid_of(kind: &str, name: &str) -> String {
    format!("{}-{name}", kind.to_lowercase())
}

/// The object with its links on the way, and with `text` in place of any text at the path that changed.
fn reduced(key: &ObjectKey, object: &Value, way: &[Hop], changed: Option<(&Path, &str)>) -> Json {
    let metadata = json!({"namespace": NAMESPACE, "name": key.name, "uid": uid_of(key.kind(), &key.name)});
    let mut json = json!({"apiVersion": object.field("apiVersion"), "kind": key.kind(), "metadata": metadata});
    if let Some((path, text)) = changed {
        let value = match path.get(object) {
            Value::Text(status) if ["True", "False", "Unknown"].contains(&status.as_str()) => json!(status),
            Value::Text(_) => json!(text),
            Value::List(owners) => owners.iter().map(reference).collect(),
            Value::Map(_) => json!({}),
            other => other.to_json(),
        };
        if !value.is_null() {
            put(&mut json, &path.in_each(), value);
            for (depth, step) in path.0.iter().enumerate() {
                if let Step::Typed { r#type } = step {
                    let of_type = Path(path.0[..=depth].to_vec()).then(Step::Field("type".into()));
                    put(&mut json, &of_type.in_each(), json!(r#type));
                }
            }
        }
    }
    for hop in way {
        let (holder, named) =
            if hop.direction == Direction::Forward { (&hop.from, &hop.to) } else { (&hop.to, &hop.from) };
        let is_selector = hop.path == FieldPath::of(["spec", "selector"]);
        if holder == key && hop.path.values(object).contains(&&hop.value) {
            let value = if is_selector { hop.value.to_json() } else { reference(&hop.value) };
            let is_there = hop.path.values(&Value::from(&json)).contains(&&Value::from(&value));
            if !is_there {
                put(&mut json, &hop.path, value);
            }
        } else if named == key && is_selector && !object.at(["metadata", "labels"]).is_absent() {
            json["metadata"]["labels"] = object.at(["metadata", "labels"]).to_json();
        }
    }
    json
}

/// A name or a reference, as it is in the test's namespace.
fn reference(value: &Value) -> Json {
    if let Value::Text(text) = value {
        return json!(text.split_once('/').map_or(text.to_string(), |(_, name)| format!("{NAMESPACE}/{name}")));
    }
    let kept = value.entries().iter().filter_map(|(key, field)| {
        let field = match key.as_str() {
            "namespace" => json!(NAMESPACE),
            "uid" => json!(uid_of(value.field("kind").as_str(), value.field("name").as_str())),
            _ => REFERENCE_FIELDS.contains(&key.as_str()).then(|| field.to_json())?,
        };
        Some((key.to_string(), field))
    });
    Json::Object(kept.collect())
}

/// Each list on the path gets one element.
fn put(object: &mut Json, path: &FieldPath, value: Json) {
    let place = path.0.iter().fold(object, |json, segment| match segment {
        Segment::Field(key) => {
            if !json.is_object() {
                *json = json!({});
            }
            &mut json[key.as_str()]
        }
        Segment::Elements | Segment::Each => {
            if json.get(0).is_none() {
                *json = json!([null]);
            }
            &mut json[0]
        }
    });
    *place = value;
}

fn merge_patch(old: &Json, new: &Json) -> Json {
    let no_fields = Map::new();
    let (Some(old), Some(new)) = (old.as_object(), new.as_object().or(new.is_null().then_some(&no_fields))) else {
        return new.clone();
    };
    let differing = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    let field = |fields: &Map<_, _>, key: &String| fields.get(key).cloned().unwrap_or_default();
    Json::Object(differing.map(|key| (key.clone(), merge_patch(&field(old, key), &field(new, key)))).collect())
}
