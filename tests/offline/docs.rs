//! The manual is true: its rule and test files load, its commands print what it shows, and its links lead somewhere.
//!
//! A `yaml` block with a `version: 1` line is a file, saved under the name in its first line if that is a comment. In a
//! `console` block, a line that starts with `$ ` is run, and `...` in the output stands for any lines.
//! `tests/live/tutorial.rs` runs the `sh` blocks of the README and the tutorials, which need a cluster.
#![cfg(unix)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex::Regex;

use crate::program::{MOVE_EVENTS, MOVE_RULES, Ran, Scratch, repository, run};

fn pages() -> Vec<(PathBuf, String)> {
    let manual = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        manual.filter(|path| path.extension().is_some_and(|ending| ending == "md")).chain([repository("README.md")]);
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn read(path: &str) -> String {
    fs::read_to_string(repository(path)).unwrap()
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
    let others =
        ["CHANGELOG.md", "clients/go/README.md", "benches/peers/README.md", "fixtures/README.md"].map(repository);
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
    assert_eq!(blocks(&read("docs/checking.md"), "mermaid"), [run(&["graph", "examples/move.rules.yaml"]).out]);
}

/// A command in a block of another sort would be run by no test. Go is shown only as an outline.
#[test]
fn the_readme_and_the_tutorials_have_only_blocks_that_are_tested() {
    let tested: [(&str, &[&str]); 3] = [
        ("README.md", &["console", "sh", "text", "toml", "rust"]),
        ("docs/tutorial.md", &["console", "sh", "yaml", "go"]),
        ("docs/tutorial-operator.md", &["console", "sh", "yaml"]),
    ];
    for (path, languages) in tested {
        let page = read(path);
        let found: usize = languages.iter().map(|language| blocks(&page, language).len()).sum();
        assert_eq!(page.matches("```").count(), 2 * found, "{path} has a block that is none of {languages:?}");
    }
}

#[test]
fn the_readme_starts_with_the_main_job_and_the_commands_that_ci_runs() {
    let readme = read("README.md");
    let firsts: Vec<_> = readme.split("```").skip(1).step_by(2).map(|block| block.lines().nth(1).unwrap()).collect();
    assert_eq!(firsts[0], format!("$ cargo run -q -- replay {MOVE_RULES} {MOVE_EVENTS}"));
    let [test, install, ..] = &blocks(&readme, "sh")[..] else { panic!("the README lacks commands") };
    assert_eq!(firsts[1], test.trim());

    let ci = read(".ci/run");
    for script in [test.trim(), "scripts/try-install"] {
        assert!(ci.lines().any(|line| line == format!("step {script}")), ".ci/run does not run `{script}`");
    }
    // The script adds flags that keep the install apart, and gives the path of the unpacked package.
    let tried = read("scripts/try-install");
    let command = install.strip_suffix(" --path .\n").expect("the README installs from the clone");
    assert!(tried.contains(&format!(" {command} --")), "scripts/try-install does not run `{command}`");
    assert!(tried.contains("\ntry --path "), "scripts/try-install does not install from a path");
}

/// `tests/live/tutorial.rs` runs these examples.
#[test]
fn the_readmes_programs_are_examples() {
    let without_its_comment = |path| read(path).split_once("\n\n").unwrap().1.to_owned();
    let examples = ["examples/cordon_tracked.rs", "examples/scheduled_typed.rs"].map(without_its_comment);
    assert_eq!(blocks(&read("README.md"), "rust"), examples);
}

/// The examples are built with the crate's own dependencies, so the reader must get the same.
#[test]
fn the_readmes_dependencies_are_those_that_its_programs_are_built_with() {
    let readme = read("README.md");
    let manifest = read("Cargo.toml");
    let shown = blocks(&readme, "toml").concat();
    let dependency = Regex::new(r#"(?m)^([\w-]+) = (?:\{ version = )?"([\d.]+)""#).unwrap();
    let versions = |toml| dependency.captures_iter(toml).map(|found| found.extract().1).collect::<Vec<[&str; 2]>>();
    let ours = versions(&manifest);
    for theirs in versions(&shown) {
        assert!(ours.contains(&theirs), "Cargo.toml lacks {theirs:?}");
    }

    let programs = blocks(&readme, "rust").concat();
    let used = Regex::new(r"(?m)^(?:use |#\[)(\w+)::").unwrap();
    for name in used.captures_iter(&programs).map(|found| found[1].replace('_', "-")).filter(|name| name != "std") {
        assert!(shown.contains(&format!("\n{name} = ")), "the README's dependencies lack {name}");
    }
}
