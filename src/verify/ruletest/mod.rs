//! Unit tests of rules: `*.test.yaml` files, played through the real engine.

mod doubts;
pub(crate) mod file;
mod play;
pub(crate) mod report;
mod server;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use self::{
    file::{Test, TestFile},
    report::{Outcome, Report, Suite, TestResult},
};
use super::explain::style::Palette;
use crate::{
    diagnostic::{
        error::{Error, Place, Result, Source},
        text::printable,
    },
    input::{
        files::{MAX_FILE_BYTES, files_under, is_test_name, read_file},
        yaml::Form,
    },
    language::rules::{Rules, file::RuleFile, load::Loader, params::unknown_param, registry::Registry},
    model::kind::Kinds,
};

pub(crate) struct Tester {
    pub registry: Registry,
    /// Runs only the tests whose names hold this.
    pub filter: String,
    /// What is known of kinds beforehand, as from their CRDs.
    pub kinds: Kinds,
    /// Values for parameters, in every file that has them. A test's own come first.
    pub params: Vec<(String, String)>,
    /// Packs to use in every file.
    pub packs: Vec<String>,
    /// Whether a test with a warning fails.
    pub strict: bool,
    pub palette: Palette,
}

impl Tester {
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            filter: String::new(),
            kinds: Kinds::new(),
            params: Vec::new(),
            packs: Vec::new(),
            strict: false,
            palette: Palette::default(),
        }
    }

    /// Runs test files, and those in folders. A file that cannot be used is reported, and the others still run.
    pub fn run(&self, paths: &[impl AsRef<Path>]) -> Result<Report> {
        let mut files = Vec::new();
        for path in paths {
            files.extend(files_under(path.as_ref(), is_test_name)?);
        }
        let mut report = Report::default();
        let mut declared = BTreeSet::new();
        for file in &files {
            let mut suite = Suite { name: printable(&file.display().to_string()).into_owned(), tests: Vec::new() };
            let ran = read_file(file, MAX_FILE_BYTES)
                .and_then(|source| self.run_source(&source, folder_of(file), &mut suite, &mut report))
                .map(|names| declared.extend(names));
            if let Err(error) = ran {
                suite.tests.push(TestResult {
                    name: "the file itself".to_owned(),
                    outcome: Outcome::Error(error),
                    warnings: Vec::new(),
                });
            }
            if !suite.tests.is_empty() {
                report.suites.push(suite);
            }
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
        match self.params.iter().find(|(name, _)| !declared.contains(name)) {
            Some((name, _)) if report.totals().errors == 0 => Err(unknown_param(name, &declared)),
            _ => Ok(report),
        }
    }

    /// Runs the tests in `source`, whose paths are relative to `folder`. Gives the names of its parameters.
    pub fn run_source(
        &self,
        source: &Arc<Source>,
        folder: &Path,
        suite: &mut Suite,
        report: &mut Report,
    ) -> Result<Vec<String>> {
        let mut declared = Vec::new();
        for file in TestFile::parse(source)? {
            let start = Place::new(source, 0..0);
            let place = file.rules.as_ref().map_or(start, |rules| rules.place(source));
            let loader = self.loader(source, folder, &file, &place)?;
            declared.extend(loader.registry.params.values.keys().cloned());
            let rules = loader.finish().map_err(|error| error.at(&place))?;
            for test in file.tests.iter().filter(|test| test.name.contains(&self.filter)) {
                let mut warnings = Vec::new();
                let outcome = rules_for(test, source, &loader).and_then(|own| {
                    let fixture = play::Fixture { source, folder, rules: own.as_ref().unwrap_or(&rules), tester: self };
                    let outcome = fixture.run(test, report);
                    let failing = std::mem::take(&mut report.failing);
                    let outcome = outcome?;
                    warnings.extend(doubts::find(&fixture, test).iter().map(Error::on_one_line));
                    warnings
                        .extend(failing.iter().map(|rule| format!("an expression failed in {rule}, and so passed")));
                    Ok(match outcome {
                        Outcome::Passed if self.strict && !warnings.is_empty() => Outcome::Doubted,
                        other => other,
                    })
                });
                let outcome = outcome.unwrap_or_else(Outcome::Error);
                suite.tests.push(TestResult { name: printable(&test.name).into_owned(), outcome, warnings });
            }
        }
        Ok(declared)
    }

    fn loader(&self, source: &Arc<Source>, folder: &Path, file: &TestFile, place: &Place) -> Result<Loader> {
        let mut loader = Loader::new(self.registry.clone());
        self.packs.iter().try_for_each(|name| loader.add_pack(name))?;
        file.packs.iter().try_for_each(|name| loader.add_pack(name).map_err(|error| error.at(&name.place(source))))?;
        let mut inline = RuleFile {
            predicates: file.predicates.clone(),
            mappers: file.mappers.clone(),
            needs: file.needs.clone(),
            params: file.params.clone(),
            clusters: file.clusters.clone(),
            waits: file.waits.clone(),
            ..RuleFile::default()
        };
        match file.rules.as_deref() {
            Some(Form::Short(path)) => loader.add_path(&relative_to(folder, path)).map_err(|error| error.at(place))?,
            Some(Form::Long(entries)) => inline.rules.clone_from(entries),
            None if file.waits.is_empty() && file.packs.is_empty() && self.packs.is_empty() => {
                let help = "give `rules` the path of a rule file, or write `rules` or `waits` here";
                return Err(place.error("the test file has nothing to test").help(help));
            }
            None => {}
        }
        loader.add_file(source, inline)?;
        for (name, text) in &self.params {
            if loader.registry.params.values.contains_key(name) {
                loader.set_param(name, text)?;
            }
        }
        Ok(loader)
    }
}

/// The rules with the test's own parameters, if it has any.
fn rules_for(test: &Test, source: &Arc<Source>, loader: &Loader) -> Result<Option<Rules>> {
    if test.params.0.is_empty() {
        return Ok(None);
    }
    let mut loader = loader.clone();
    for (name, value) in &test.params.0 {
        loader.set_param_value(name, value).map_err(|error| error.at(&name.place(source)))?;
    }
    let whose = format!("that is with the `params` of the test at {}", test.name.place(source));
    loader.finish().map(Some).map_err(|error| error.help(whose))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

/// A test written on Windows may have its separators.
fn relative_to(folder: &Path, path: &str) -> PathBuf {
    folder.join(path.replace('\\', "/"))
}
