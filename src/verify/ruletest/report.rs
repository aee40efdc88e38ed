//! What a run of tests found.

use std::{collections::BTreeMap, fmt::Write, path::PathBuf};

use crate::{
    diagnostic::{
        error::Error,
        text::{counted, printable},
    },
    engine::output::RuleStats,
    language::rules::RuleOrWait,
    verify::explain::style::Palette,
};

#[derive(Debug)]
pub(crate) enum Outcome {
    Passed,
    /// The rules did not wake what was expected.
    Failed(Failure),
    /// It passed with a warning, and warnings count as failures.
    Doubted,
    /// The test could not be run, so it says nothing about the rules.
    Error(Error),
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub step: String,
    pub missing: Vec<String>,
    pub unexpected: Vec<String>,
    pub explanation: String,
}

impl Failure {
    pub fn draw(&self, palette: Palette) -> String {
        let missing = self.missing.iter().map(|key| format!("  {}    {key}\n", palette.bad("missing")));
        let unexpected = self.unexpected.iter().map(|key| format!("  {} {key}\n", palette.warn("unexpected")));
        format!("{}\n{}\n{}", self.step, missing.chain(unexpected).collect::<String>(), self.explanation)
    }
}

#[derive(Debug)]
pub(crate) struct TestResult {
    pub name: String,
    pub outcome: Outcome,
    /// Why its passing may mean little.
    pub warnings: Vec<String>,
}

/// The tests of one file.
#[derive(Debug, Default)]
pub(crate) struct Suite {
    pub name: String,
    pub tests: Vec<TestResult>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Totals {
    pub passed: usize,
    pub failed: usize,
    pub errors: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub suites: Vec<Suite>,
    /// By each rule's file and offset.
    rules: BTreeMap<(PathBuf, usize), Coverage>,
    /// The rules in which an expression has failed during the present test.
    pub(super) failing: Vec<String>,
}

/// What all tests together did with one rule.
#[derive(Debug, Default)]
struct Coverage {
    /// "the rule NAME (PLACE)", or the same of a wait.
    rule: String,
    has_fired: bool,
}

impl Report {
    /// A wait that only reports never fires, so one that a test `has_seen_blocked` counts as well.
    pub(super) fn note_rule(&mut self, rule: &RuleOrWait, stats: RuleStats, has_seen_blocked: bool) {
        // Two test files may reach one rule file by different paths.
        let file = PathBuf::from(&rule.place.source.name);
        let key = (file.canonicalize().unwrap_or(file), rule.place.range.start);
        let coverage = self.rules.entry(key).or_default();
        coverage.rule = format!("the {} {} ({})", rule.noun(), printable(&rule.name), rule.place);
        coverage.has_fired |= stats.fired > 0 || has_seen_blocked;
        if stats.failures > 0 {
            self.failing.push(coverage.rule.clone());
        }
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        for test in self.suites.iter().flat_map(|suite| &suite.tests) {
            match test.outcome {
                Outcome::Passed => totals.passed += 1,
                Outcome::Failed(_) | Outcome::Doubted => totals.failed += 1,
                Outcome::Error(_) => totals.errors += 1,
            }
        }
        totals
    }

    pub fn draw(&self, palette: Palette) -> String {
        let mut text = String::new();
        let warning = palette.warn("warning:");
        let indented = |details: &str| {
            details.lines().map(|line| format!("{}\n", format!("        {line}").trim_end())).collect::<String>() + "\n"
        };
        for suite in &self.suites {
            writeln!(text, "{}", palette.strong(&suite.name)).unwrap_or_default();
            for TestResult { name, outcome, warnings } in &suite.tests {
                let (mark, details) = match outcome {
                    Outcome::Passed => (palette.good("ok   "), String::new()),
                    Outcome::Doubted => (palette.bad("FAIL "), String::new()),
                    Outcome::Failed(failure) => (palette.bad("FAIL "), indented(&failure.draw(palette))),
                    Outcome::Error(error) => (palette.bad("ERROR"), indented(&error.to_string())),
                };
                write!(text, "  {mark} {name}\n{details}").unwrap_or_default();
                text.extend(warnings.iter().map(|cause| format!("        {warning} {cause}\n")));
            }
        }
        for Coverage { rule, has_fired } in self.rules.values() {
            if !has_fired {
                writeln!(text, "{warning} no test fired {rule}").unwrap_or_default();
            }
        }
        let Totals { passed, failed, errors } = self.totals();
        let errors = if errors == 0 { String::new() } else { format!(", {}", counted(errors, "error")) };
        text + &format!("{passed} passed, {failed} failed{errors}\n")
    }
}
