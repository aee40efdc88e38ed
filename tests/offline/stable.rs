//! Output and files that users depend on do not change unnoticed. `UPDATE_SNAPSHOTS=1` rewrites the snapshots.

use std::fs;

use regex::Regex;

use crate::program::{MOVE_EVENTS, MOVE_RULES, kubewake, repository, run};

#[track_caller]
fn assert_snapshot(path: &str, actual: &str) {
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(repository(path), actual).unwrap();
    }
    let expected = fs::read_to_string(repository(path)).unwrap();
    let difference = expected.lines().zip(actual.lines()).find(|(expected, actual)| expected != actual);
    assert!(
        expected == actual,
        "{path} is out of date (UPDATE_SNAPSHOTS=1 rewrites it); first difference: {difference:#?}"
    );
}

#[test]
fn the_help() {
    let mut help = kubewake(&["--help"]);
    let commands = help.split("\n\n").find(|part| part.starts_with("Commands:")).unwrap().to_owned();
    for name in Regex::new(r"(?m)^  ([a-z]+) ").unwrap().captures_iter(&commands).filter(|name| &name[1] != "help") {
        help += &format!("\n=== kubewake {} ===\n{}", &name[1], kubewake(&[&name[1], "--help"]));
    }
    assert_snapshot("tests/snapshots/help.txt", &help);
}

#[test]
fn the_json_output() {
    assert_snapshot("tests/snapshots/replay.jsonl", &kubewake(&["replay", MOVE_RULES, MOVE_EVENTS, "-o", "json"]));
    let check = run(&["check", "fixtures/move-bug.rules.yaml", "--crds", "fixtures/crds", "-o", "json"]);
    assert_snapshot("tests/snapshots/check.json", &check.says(1, &[]).out);
}

#[test]
fn the_generated_files() {
    assert_snapshot("schemas/rules.schema.json", &kubewake(&["schema", "rules"]));
    assert_snapshot("schemas/tests.schema.json", &kubewake(&["schema", "tests"]));
    assert_snapshot("docs/library.md", &kubewake(&["library", "-o", "markdown"]));
}

#[test]
fn the_roles_that_the_chart_gives_the_packs() {
    for pack in fs::read_dir(repository("predicates/packs")).unwrap() {
        let file = pack.unwrap().file_name().into_string().unwrap();
        let Some(name) = file.strip_suffix(".yaml").filter(|name| !name.contains('.')) else { continue };
        let roles = kubewake(&["rbac", "--pack", name, "--only-missed", "--sink=annotate", "-n", "watched"]);
        assert_snapshot(&format!("deploy/helm/kubewake/files/roles/{file}"), &roles.replace("watched", "WATCHED"));
    }
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        run(&["completions", shell]).says(0, &["explain", "no-catch-up"]);
    }
}

/// These files are never edited: they stand for those that users have.
#[test]
fn files_of_format_version_1_load_and_mean_the_same() {
    let tested = kubewake(&["test", "fixtures/format-1"]);
    assert!(tested.ends_with("\n6 passed, 0 failed\n") && !tested.contains("no test fired"), "{tested}");
    let requests =
        kubewake(&["replay", "fixtures/format-1/all.rules.yaml", "fixtures/format-1/recording.jsonl", "-o", "json"]);
    assert_eq!(requests, fs::read_to_string(repository("fixtures/format-1/requests.jsonl")).unwrap());
}

/// `record` writes a digest in place of each of a Secret's values.
#[test]
fn a_secret_in_a_recording_of_format_version_1_changes_with_its_digest() {
    let [rules, recording] = ["fixtures/format-1/all.rules.yaml", "fixtures/format-1/secret-recording.jsonl"];
    let version = |line: &str| line.parse::<serde_json::Value>().unwrap()["cause"]["resourceVersion"].take();
    let versions: Vec<_> = kubewake(&["replay", rules, recording, "-o", "json"]).lines().map(version).collect();
    assert_eq!(versions, ["2", "4"]);
}
