//! The manual is true: its rule and test files load, its commands print what it shows, and its links lead somewhere.
//!
//! A `yaml` block with a `version: 1` line is a file, saved under the name in its first line if that is a comment. In a
//! `console` block, a line that starts with `$ ` is run, and `...` in the output stands for any lines.
#![cfg(unix)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex::Regex;

use crate::program::{Ran, Scratch, repository, run};

fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        manual.filter(|path| path.extension().is_some_and(|ending| ending == "md")).chain([repository("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let fenced = Regex::new(&format!("(?ms)^```{language}\n(.*?)^```")).unwrap();
    fenced.captures_iter(page).map(|block| block[1].to_owned()).collect()
}

fn matches(shown: &[&str], printed: &[&str]) -> bool {
    match (shown, printed) {
        ([], _) => printed.is_empty(),
        ([gap, rest @ ..], _) if gap.trim() == "..." => {
            (0..=printed.len()).any(|skipped| matches(rest, &printed[skipped..]))
        }
        ([line, rest @ ..], [first, others @ ..]) => line.trim_end() == first.trim_end() && matches(rest, others),
        (_, []) => false,
    }
}

#[test]
fn the_files_load_and_the_commands_print_what_is_shown() {
    let programs = Path::new(env!("CARGO_BIN_EXE_kubewake")).parent().unwrap();
    let mut files = 0;
    let mut commands = 0;
    for (path, page) in pages() {
        let scratch = Scratch::new();
        for folder in ["examples", "fixtures", "predicates"] {
            std::os::unix::fs::symlink(repository(folder), scratch.path(folder)).unwrap();
        }
        for block in blocks(&page, "yaml").iter().filter(|block| block.lines().any(|line| line == "version: 1")) {
            let named =
                block.lines().next().and_then(|line| line.strip_prefix("# ")).filter(|name| name.ends_with(".yaml"));
            let file = scratch.file(named.unwrap_or("shown.yaml"), block);
            let is_test = block.lines().any(|line| line == "tests:");
            // A page may show a test failing, but not one that cannot run.
            let ran = run(&[if is_test { "test" } else { "replay" }, &file]);
            assert!(matches!(ran.code, Some(0 | 1)), "{}: {ran:#?}", path.display());
            files += 1;
        }
        for block in blocks(&page, "console") {
            for exchange in format!("\n{block}").split("\n$ ").skip(1) {
                let joined = exchange.replace("\\\n", "");
                let (line, shown) = joined.split_once('\n').unwrap_or((&joined, ""));
                let script = format!("exec 2>&1; {}", line.replace("cargo run -q --", "kubewake"));
                let mut shell = Command::new("sh");
                shell.args(["-c", &script]).current_dir(scratch.path("")).stdin(Stdio::null()).env_clear();
                let printed = Ran::of(shell.env("PATH", format!("{}:/usr/bin:/bin", programs.display()))).out;
                let [shown_lines, printed_lines] =
                    [shown, &printed].map(|text| text.trim_end().lines().collect::<Vec<_>>());
                assert!(matches(&shown_lines, &printed_lines), "{}: `{line}` printed:\n{printed}", path.display());
                commands += 1;
            }
        }
    }
    assert!(files >= 5 && commands >= 10, "only {files} files and {commands} commands were found");
}

fn anchors(page: &str) -> Vec<String> {
    let heading = Regex::new("(?m)^#+ (.*)").unwrap();
    let dropped = Regex::new(r"[^\w -]").unwrap();
    heading
        .captures_iter(page)
        .map(|found| dropped.replace_all(&found[1], "").replace(' ', "-").to_lowercase())
        .collect()
}

#[test]
fn the_links_lead_somewhere() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let others = ["clients/go/README.md", "benches/peers/README.md"].map(repository);
    for path in pages().into_iter().map(|(path, _)| path).chain(others) {
        for found in link.captures_iter(&fs::read_to_string(&path).unwrap()) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |anchor: &str| anchors(&fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            let is_there = target.exists() && found.get(2).is_none_or(|anchor| has(anchor.as_str()));
            assert!(is_there, "{}: {}", path.display(), &found[0]);
        }
    }
}

#[test]
fn the_graph_that_is_shown_is_the_real_one() {
    let page = fs::read_to_string(repository("docs/checking.md")).unwrap();
    assert_eq!(blocks(&page, "mermaid"), [run(&["graph", "examples/move.rules.yaml"]).out]);
}
