//! What the user has chosen.

use std::time::Duration;

use regex::Regex;
use smol_str::SmolStr;

use super::change::Experiment;

/// How an experiment is run. A finding keeps these, but for the command.
#[derive(Clone, Debug)]
pub(crate) struct Method {
    /// A namespace has settled once nothing was written for this long.
    pub settle: Duration,
    /// How long it may take to settle.
    pub settle_timeout: Duration,
    /// How long a hit is left alone before it counts as missed.
    pub hold: Duration,
    pub annotation: SmolStr,
    /// The shell command that wakes every object, in place of the annotation.
    pub restart: Option<String>,
    pub ignored_paths: Vec<String>,
}

/// Which experiments are run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Choice {
    pub only: Vec<Regex>,
    pub skip: Vec<Regex>,
    /// Annotations to try on each object.
    pub annotations: Vec<(SmolStr, String)>,
}

impl Choice {
    pub(super) fn includes(&self, experiment: &Experiment) -> bool {
        let text = experiment.to_string();
        let matches = |patterns: &[Regex]| patterns.iter().any(|pattern| pattern.is_match(&text));
        (self.only.is_empty() || matches(&self.only)) && !matches(&self.skip)
    }
}
