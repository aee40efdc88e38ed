//! Missed wake-ups as a test file, which fails until the rules are mended.

use serde::Serialize;
use serde_json::{Map, Value as Json, json};

use super::{prove::Counterexample, report::Report};
use crate::{
    diagnostic::error::{Error, Result},
    language::rules::RuleOrWait,
    model::value::Value,
};

#[derive(Serialize)]
struct TestFile<'a> {
    version: u32,
    rules: &'a str,
    tests: Vec<Test>,
}

#[derive(Serialize)]
struct Test {
    name: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    given: Vec<Json>,
    steps: [Step; 1],
}

#[derive(Serialize)]
#[serde(untagged)]
enum Step {
    Create { create: Json, fires: [String; 1] },
    Patch { patch: String, with: Json, fires: [String; 1] },
}

/// The file's text, unless `when` misses nothing. That a `where` drops a firing shows only with the targets at hand.
/// `rules` is their path from the test file's folder.
pub(crate) fn write(report: &Report, rules: &str) -> Result<Option<String>> {
    let missed = report.findings().filter_map(|(rule, finding)| {
        Some(test(rule, finding.counterexample.as_ref().filter(|example| !example.when_passes)?))
    });
    let file = TestFile { version: 1, rules, tests: missed.collect() };
    let text = serde_saphyr::to_string(&file).map_err(|cause| Error::new(format!("cannot write the test: {cause}")))?;
    Ok(Some(text).filter(|_| !file.tests.is_empty()))
}

fn test(rule: &RuleOrWait, example: &Counterexample) -> Test {
    let name = format!("{} fires when {}", rule.name, example.description);
    let fires = [rule.name.to_string()];
    // The runner makes up a generation unless it knows that the kind has none. Zero acts as absent does.
    let generation = |object: &Value| match object.at(["metadata", "generation"]) {
        Value::Absent => json!(0),
        given => given.to_json(),
    };
    let pinned = |mut json: Json, object: &Value| {
        if example.depends_on_generation {
            json_patch::merge(&mut json, &json!({"metadata": {"generation": generation(object)}}));
        }
        json
    };
    let new = &example.new;
    let Some(old) = &example.old else {
        return Test { name, given: Vec::new(), steps: [Step::Create { create: pinned(new.to_json(), new), fires }] };
    };
    let parts = [new.field("kind"), new.at(["metadata", "namespace"]), new.at(["metadata", "name"])];
    let patch = parts.iter().map(|part| part.as_str()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
    let with = pinned(merge_patch(old, new), new);
    Test { name, given: vec![pinned(old.to_json(), old)], steps: [Step::Patch { patch, with, fires }] }
}

/// The JSON merge patch that makes `new` of `old`.
fn merge_patch(old: &Value, new: &Value) -> Json {
    let (Value::Map(_), Value::Map(_)) = (old, new) else { return new.to_json() };
    let keys = old.entries().iter().chain(new.entries()).map(|(key, _)| key);
    let changed = keys.filter(|key| old.field(key) != new.field(key));
    changed.map(|key| (key.to_string(), merge_patch(old.field(key), new.field(key)))).collect::<Map<_, _>>().into()
}
