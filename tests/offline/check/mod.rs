//! `kubewake check` and `kubewake graph`, without a cluster.

mod graph;
mod proofs;
mod schemas;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const CLUSTER: &str = "Cluster.cluster.x-k8s.io";
const MACHINE: &str = "Machine.cluster.x-k8s.io";
const WIDGET: &str = "Widget.example.com";
const MOVE: &str = include_str!("../../../examples/move.rules.yaml");

fn repository(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).display().to_string()
}

/// A folder to run the program in.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    /// The exit status, and standard output followed by standard error.
    fn run(&self, args: &[&str]) -> (i32, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubewake"));
        let output = command.current_dir(&self.0).env("NO_COLOR", "1").args(args).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    fn check(&self, rules: &str, args: &[&str]) -> Value {
        self.write("rules.yaml", rules);
        let (status, output) = self.run(&[&["check", "rules.yaml", "-o", "json"], args].concat());
        let report: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
        assert_eq!(status, i32::from(report["faults"] != 0), "{output}");
        report
    }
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
    let report = Desk::new().check(&rule_file(cases.iter().map(|case| case.0.clone())), &["--crds", crds]);
    let mut wrong = Vec::new();
    for (number, (rule, wanted)) in cases.iter().enumerate() {
        let text = |finding: &Value| {
            assert_eq!((&finding["file"], &finding["line"]), (&json!("rules.yaml"), &json!(number + 3)), "{finding}");
            let parts = [&finding["message"]].into_iter().chain(finding["help"].as_array().unwrap());
            let parts: Vec<_> = parts.map(|part| part.as_str().unwrap()).collect();
            format!("{}: {}", finding["code"].as_str().unwrap(), parts.join("; "))
        };
        let all = report["findings"].as_array().unwrap();
        let found: Vec<_> =
            all.iter().filter(|finding| finding["rule"] == json!(number.to_string())).map(text).collect();
        let is_right = match &found[..] {
            [] => wanted.is_empty(),
            [only] => !wanted.is_empty() && wanted.split(" ... ").all(|part| only.contains(part)),
            _ => false,
        };
        wrong.extend((!is_right).then(|| format!("{rule}\n  wanted {wanted}\n  found {found:#?}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn when(kind: &str, when: &str) -> Value {
    json!({"watch": kind, "when": when})
}

fn mapping(steps: Value) -> Value {
    json!({"watch": CLUSTER, "when": "generationChanged()", "map": steps})
}
