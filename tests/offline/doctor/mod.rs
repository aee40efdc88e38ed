//! `kubewake doctor` on files.

mod arguments;
mod conventions;
mod dumps;
mod incidents;
mod packs;
mod waits;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::program::{Ran, Scratch, json_lines, run};

/// Runs `doctor` on these objects, as one list.
fn doctor(objects: &[Value], args: &[&str]) -> Ran {
    let scratch = Scratch::new();
    let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
    run(&[&["doctor", &scratch.file("dump.json", list.to_string())], args].concat())
}

fn name_of(key: &Value) -> String {
    ["kind", "namespace", "name"].iter().filter_map(|part| key[part].as_str()).collect::<Vec<_>>().join("/")
}

/// The verdict of each root in the output of `-o json`, with which the exit status must agree.
#[track_caller]
fn roots(ran: &Ran) -> BTreeMap<String, String> {
    let findings = json_lines(&ran.out);
    ran.says(i32::from(!findings.is_empty()), &[]);
    let roots: BTreeMap<_, _> = findings
        .iter()
        .map(|finding| (name_of(&finding["root"]), finding["verdict"].as_str().unwrap().to_owned()))
        .collect();
    assert_eq!(roots.len(), findings.len(), "a root is reported twice:\n{}", ran.out);
    roots
}

/// Asserts all the findings, each written `verdict Kind/namespace/name`.
#[track_caller]
fn assert_findings(objects: &[Value], args: &[&str], wanted: &[&str]) -> Ran {
    let ran = doctor(objects, &[args, &["-o", "json"]].concat());
    let found: Vec<_> = roots(&ran).iter().map(|(root, verdict)| format!("{verdict} {root}")).collect();
    assert_eq!(found, wanted, "{}", ran.out);
    ran
}

/// Merges `patch` into the object of this kind whose name starts with `name`.
#[track_caller]
fn change(objects: &mut [Value], kind: &str, name: &str, patch: Value) {
    let is_it =
        |object: &&mut Value| object["kind"] == kind && object["metadata"]["name"].as_str().unwrap().starts_with(name);
    json_patch::merge(objects.iter_mut().find(is_it).unwrap(), &patch);
}
