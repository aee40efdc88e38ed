//! `kubewake check` and `kubewake graph`, without a cluster.

mod chains;
mod graph;
mod proofs;
mod samples;
mod schemas;
mod waits;

use serde_json::{Value, json};

use crate::program::{Ran, Scratch};

const CLUSTER: &str = "Cluster.cluster.x-k8s.io";
const MACHINE: &str = "Machine.cluster.x-k8s.io";
const WIDGET: &str = "Widget.example.com";
const MOVE: &str = include_str!("../../../examples/move.rules.yaml");

fn repository(path: &str) -> String {
    crate::program::repository(path).display().to_string()
}

impl Scratch {
    /// The exit status, and standard output followed by standard error.
    fn run(&self, args: &[&str]) -> (i32, String) {
        let ran = Ran::of(&mut self.command(args));
        (ran.code.unwrap(), ran.out + &ran.err)
    }

    fn check(&self, rules: &str, args: &[&str]) -> Value {
        self.file("rules.yaml", rules);
        let (status, output) = self.run(&[&["check", "rules.yaml", "-o", "json"], args].concat());
        let report: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
        assert_eq!(status, i32::from(report["faults"] != 0), "{output}");
        report
    }
}

/// "severity code: message; help".
fn text_of(finding: &Value) -> String {
    let parts = [&finding["message"]].into_iter().chain(finding["help"].as_array().unwrap());
    let parts: Vec<_> = parts.map(|part| part.as_str().unwrap()).collect();
    format!("{} {}: {}", finding["severity"].as_str().unwrap(), finding["code"].as_str().unwrap(), parts.join("; "))
}

fn findings(report: &Value) -> Vec<String> {
    report["findings"].as_array().unwrap().iter().map(text_of).collect()
}

/// Checks each file by itself. Each of its findings, in order, must hold the parts of one text, between which is ` ... `.
#[track_caller]
fn assert_files(args: &[&str], cases: &[(String, &[&str])]) {
    let wrong = cases.iter().filter_map(|(file, wanted)| {
        let found = findings(&Scratch::new().check(file, args));
        let holds = |(found, wanted): (&String, &&str)| wanted.split(" ... ").all(|part| found.contains(part));
        let is_right = found.len() == wanted.len() && found.iter().zip(*wanted).all(holds);
        (!is_right).then(|| format!("{file}\n  wanted {wanted:#?}\n  found {found:#?}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// A rule file with one rule a line, from line 3, each named by its position.
fn rule_file(rules: impl IntoIterator<Item = Value>) -> String {
    let line = |(number, mut rule): (usize, Value)| {
        rule["name"] = number.to_string().into();
        format!("- {rule}\n")
    };
    format!("version: 1\nrules:\n{}", rules.into_iter().enumerate().map(line).collect::<String>())
}

/// Each rule must have exactly one finding, on its own line, whose "code: message; help" holds the text; or none for "".
fn assert_findings(crds: &str, cases: &[(Value, &str)]) {
    let report = Scratch::new().check(&rule_file(cases.iter().map(|case| case.0.clone())), &["--crds", crds]);
    let mut wrong = Vec::new();
    for (number, (rule, wanted)) in cases.iter().enumerate() {
        let text = |finding: &Value| {
            assert_eq!((&finding["file"], &finding["line"]), (&json!("rules.yaml"), &json!(number + 3)), "{finding}");
            text_of(finding)
        };
        let all = report["findings"].as_array().unwrap();
        // Whether a `where` is watched depends on the other rules, which here are strangers.
        let is_own =
            |finding: &&Value| finding["rule"] == json!(number.to_string()) && finding["code"] != "missing-watch";
        let found: Vec<_> = all.iter().filter(is_own).map(text).collect();
        let is_right = match &found[..] {
            [] => wanted.is_empty(),
            [only] => !wanted.is_empty() && wanted.split(" ... ").all(|part| only.contains(part)),
            _ => false,
        };
        if !is_right {
            wrong.push(format!("{rule}\n  wanted {wanted}\n  found {found:#?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn when(kind: &str, when: &str) -> Value {
    json!({"watch": kind, "when": when})
}

fn mapping(steps: Value) -> Value {
    json!({"watch": CLUSTER, "when": "generationChanged()", "map": steps})
}
