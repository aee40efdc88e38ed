//! Unit tests of rules: `*.test.yaml` files, played through the real engine.

pub(crate) mod file;
mod play;
pub(crate) mod report;
mod server;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use self::{
    file::{RulesEntry, TestFile},
    report::{Outcome, Report, Suite, TestResult},
};
use crate::{
    diagnostic::{
        error::{Error, Result, Source},
        text::printable,
    },
    explain::style::Palette,
    input::{
        files::{MAX_FILE_BYTES, files_under, is_test_name, read_file},
        yaml::Form,
    },
    mapper::view::Kinds,
    rules::{
        Rules,
        file::{RuleFile, parse_versioned},
        load::Loader,
        registry::Registry,
    },
};

pub(crate) struct Tester {
    pub registry: Registry,
    /// Runs only the tests whose names hold this.
    pub filter: String,
    /// What is known of kinds beforehand, as from their CRDs.
    pub kinds: Kinds,
    pub palette: Palette,
}

impl Tester {
    pub fn new(registry: Registry) -> Self {
        Self { registry, filter: String::new(), kinds: Kinds::new(), palette: Palette::default() }
    }

    /// Runs test files, and those in folders. A file that cannot be used is reported, and the others still run.
    pub fn run(&self, paths: &[impl AsRef<Path>]) -> Result<Report> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(files_under(path.as_ref(), is_test_name)?);
        }
        let mut report = Report::default();
        for file in &files {
            let mut suite = Suite { name: printable(&file.display().to_string()).into_owned(), tests: Vec::new() };
            let ran = read_file(file, MAX_FILE_BYTES)
                .and_then(|source| self.run_source(&source, folder_of(file), &mut suite, &mut report));
            if let Err(error) = ran {
                suite.tests.push(TestResult { name: "the file itself".to_owned(), outcome: Outcome::Error(error) });
            }
            report.suites.extend((!suite.tests.is_empty()).then_some(suite));
        }
        if report.suites.is_empty() {
            let paths: Vec<_> = paths.iter().map(|path| path.as_ref().display().to_string()).collect();
            let help = if files.is_empty() || self.filter.is_empty() {
                "a test file is named `*.test.yaml`, and has a list of `tests`".to_owned()
            } else {
                format!("no test has `{}` in its name", self.filter)
            };
            return Err(Error::new(format!("no tests found in {}", paths.join(", "))).help(help));
        }
        Ok(report)
    }

    /// Runs the tests in `source`, whose paths are relative to `folder`.
    pub fn run_source(
        &self,
        source: &Arc<Source>,
        folder: &Path,
        suite: &mut Suite,
        report: &mut Report,
    ) -> Result<()> {
        for file in parse_versioned(source, |file: &TestFile| file.version.as_ref())? {
            let rules = self.rules(source, folder, &file)?;
            for test in file.tests.iter().filter(|test| test.name.contains(&self.filter)) {
                let stage = play::Stage { source, folder, rules: &rules, tester: self };
                let outcome = stage.run(test, report).unwrap_or_else(Outcome::Error);
                suite.tests.push(TestResult { name: printable(&test.name).into_owned(), outcome });
            }
        }
        Ok(())
    }

    fn rules(&self, source: &Arc<Source>, folder: &Path, file: &TestFile) -> Result<Rules> {
        let mut loader = Loader::new(self.registry.clone());
        let mut inline =
            RuleFile { predicates: file.predicates.clone(), mappers: file.mappers.clone(), ..RuleFile::default() };
        let place = file.rules.place(source);
        let rules: &RulesEntry = &file.rules;
        match rules {
            Form::Short(path) => loader.add_path(&relative_to(folder, path)).map_err(|error| error.at(&place))?,
            Form::Long(entries) => inline.rules.clone_from(entries),
        }
        loader.add_file(source, inline)?;
        loader.finish().map_err(|error| error.at(&place))
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// A test written on Windows may have its separators.
fn relative_to(folder: &Path, path: &str) -> PathBuf {
    folder.join(path.replace('\\', "/"))
}
