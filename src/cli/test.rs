//! `kubewake test`.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Args;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{FAULT, Finish, UNUSABLE, rule_args::RuleArgs, scopes::Scopes, terminal};
use crate::{
    diagnostic::error::Result,
    input::files::unwritable,
    language::rules::registry::Registry,
    verify::{
        explain::style::Palette,
        ruletest::{
            Tester,
            report::{Outcome, Report},
        },
    },
};

/// Run *.test.yaml files
#[derive(Args)]
pub(super) struct Test {
    /// Test files, or folders to search for them
    #[arg(default_value = ".", value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Run only the tests whose names hold this text
    #[arg(short, long, value_name = "TEXT")]
    filter: Option<String>,
    /// Also write the results to this file as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Fail a test that has a warning, as when it asserts nothing or an expression fails in it
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    scopes: Scopes,
    #[command(flatten)]
    rule_args: RuleArgs,
}

impl Test {
    pub fn run(self) -> Finish {
        let palette = terminal::palette();
        let filter = self.filter.unwrap_or_default();
        let kinds = self.scopes.kinds()?;
        let params = self.rule_args.params().cloned().collect();
        let tester = Tester {
            filter,
            kinds,
            params,
            packs: self.rule_args.packs,
            strict: self.strict,
            palette,
            ..Tester::new(Registry::standard()?)
        };
        let report = tester.run(&self.paths)?;
        self.junit.iter().try_for_each(|path| write_junit(&report, path))?;
        terminal::print_verdict(&report.draw(palette))?;
        let totals = report.totals();
        Ok(ExitCode::from(match (totals.errors, totals.failed) {
            (0, 0) => 0,
            (0, _) => FAULT,
            _ => UNUSABLE,
        }))
    }
}

fn write_junit(report: &Report, path: &Path) -> Result<()> {
    let mut junit = quick_junit::Report::new("kubewake");
    for suite in &report.suites {
        let mut cases = TestSuite::new(&suite.name);
        for test in &suite.tests {
            let unsuccessful = |kind, message: &str, details: String| {
                let mut status = TestCaseStatus::non_success(kind);
                status.set_message(message).set_description(details);
                status
            };
            let status = match &test.outcome {
                Outcome::Passed => TestCaseStatus::success(),
                Outcome::Doubted => {
                    unsuccessful(NonSuccessKind::Failure, "the test has warnings", test.warnings.join("\n"))
                }
                Outcome::Failed(failure) => {
                    unsuccessful(NonSuccessKind::Failure, &failure.step, failure.draw(Palette::default()))
                }
                Outcome::Error(error) => unsuccessful(NonSuccessKind::Error, error.message(), error.to_string()),
            };
            let mut case = TestCase::new(&test.name, status);
            case.set_classname(&suite.name);
            cases.add_test_case(case);
        }
        junit.add_test_suite(cases);
    }
    let text = junit.to_string().map_err(|cause| unwritable(path, cause))?;
    std::fs::write(path, text).map_err(|cause| unwritable(path, cause))
}
