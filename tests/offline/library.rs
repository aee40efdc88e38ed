//! The standard library, the examples and the fixtures, through the program.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::Value;

use crate::program::{json_lines, kubewake, repository};

#[test]
fn predicates_agree_with_upstream_on_every_row() {
    const TRUTH: &str = "fixtures/predicate-truth.jsonl";
    let rows = json_lines(&fs::read_to_string(repository(TRUTH)).unwrap());
    let passes = |row: &Value| -> Vec<String> { serde_json::from_value(row["passes"].clone()).unwrap() };
    let predicates: BTreeSet<_> = rows.iter().flat_map(passes).collect();
    assert_eq!((rows.len(), predicates.len()), (502, 22));

    for predicate in &predicates {
        let values = json_lines(&kubewake(&["eval", predicate, TRUTH]));
        assert_eq!(values.len(), rows.len(), "{predicate}");
        for (line, (row, value)) in (1..).zip(rows.iter().zip(values)) {
            assert_eq!(value, passes(row).contains(predicate), "{predicate} at {TRUTH}:{line}");
        }
    }
}

#[test]
fn the_librarys_tests_pass() {
    kubewake(&["test", "predicates"]);
}

#[test]
fn the_examples_tests_pass() {
    kubewake(&["test", "examples"]);
}

#[test]
fn the_cases_pass() {
    kubewake(&["test", "fixtures/cases"]);
}

#[test]
fn a_recorded_move_gives_exactly_the_expected_requests() {
    for side in ["source", "target"] {
        let expected =
            fs::read_to_string(repository(&format!("fixtures/recordings/move-{side}.expected.txt"))).unwrap();
        for version in ["v1beta1", "v1beta2"] {
            let recording = format!("fixtures/recordings/move-{side}.{version}.jsonl");
            let requests = json_lines(&kubewake(&["replay", "examples/move.rules.yaml", &recording, "-o", "json"]));
            let mut lines: Vec<_> = requests
                .iter()
                .map(|request| {
                    let target = ["kind", "namespace", "name"].map(|key| request["target"][key].as_str().unwrap());
                    format!("{} {}", request["cause"]["resourceVersion"].as_str().unwrap(), target.join("/"))
                })
                .collect();
            lines.sort();
            assert_eq!(lines, expected.lines().collect::<Vec<_>>(), "{recording}");
        }
    }
}

#[test]
fn every_public_entry_has_a_description_and_a_test_beside_it() {
    let mut files = Vec::new();
    for entry in
        fs::read_dir(repository("predicates")).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file())
    {
        let name = entry.file_name().into_string().unwrap();
        let text = fs::read_to_string(repository("predicates").join(&name)).unwrap();
        files.push((name, serde_saphyr::from_str::<Value>(&text).unwrap()));
    }
    let (tests, sources): (Vec<_>, Vec<_>) = files.iter().partition(|(name, _)| name.ends_with(".test.yaml"));
    assert_eq!(sources.len(), 4);

    // Only rules count, so that a name in a comment or a test's title does not.
    let rules: String = tests.iter().map(|(_, file)| file["rules"].to_string()).collect();
    let word = Regex::new(r"[\w.]+").unwrap();
    let used: BTreeSet<_> = word.find_iter(&rules).map(|found| found.as_str()).collect();
    for (file, source) in sources {
        let sections = ["predicates", "mappers"].map(|section| source[section].as_object());
        for (declaration, entry) in sections.into_iter().flatten().flatten() {
            let name = declaration.split('(').next().unwrap();
            if !name.rsplit('.').next().unwrap().starts_with('_') {
                assert!(entry["description"].is_string(), "{file}: {name} has no description");
                assert!(used.contains(name), "{file}: no test uses {name}");
            }
        }
    }
}

#[test]
fn the_library_lists_functions_too() {
    assert!(kubewake(&["library", "passed"]).starts_with("passed(time)\n    True from that instant on"));
    assert!(kubewake(&["library"]).contains("\ntext.startsWith(prefix)\n"));
}
