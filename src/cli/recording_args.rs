//! What `replay` and `explain` share: their inputs, and playing them with a progress bar.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use clap::Args;
use regex::Regex;

use super::{Stop, progress, rule_args::RuleArgs, scopes::Scopes, terminal};
use crate::{
    diagnostic::error::{Error, Result},
    engine::{offline::OfflineEngine, plan::PlanOptions},
    input::{
        arguments,
        files::{MAX_FILE_BYTES, files_under, is_rules_name, read_file},
    },
    language::rules::{RuleOrWait, Rules},
    verify::recording::player::{Moment, RecordingPlayer},
};

const SHORT_BYTES: u64 = 16 << 20;

#[derive(Args)]
pub(super) struct RecordingArgs {
    /// A rule file, or a folder of them; with `--pack` it may be left out
    #[arg(required_unless_present = "packs")]
    rules: Option<PathBuf>,
    /// Files of watch events, objects or lists, as JSON or YAML; or folders and archives of them [default: standard input]
    events: Vec<PathBuf>,
    /// With `--pack`: a rule file, or a folder of them, to use as well
    #[arg(long = "rules", value_name = "PATH", requires = "packs")]
    rules_beside_packs: Vec<PathBuf>,
    /// Watch only this namespace; repeat it for several [default: all]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',', value_parser = arguments::name)]
    namespaces: Vec<smol_str::SmolStr>,
    /// Fire no rule for the objects of a list that comes before the first event
    #[arg(long)]
    no_catch_up: bool,
    #[command(flatten)]
    scopes: Scopes,
    #[command(flatten)]
    rule_args: RuleArgs,
}

impl RecordingArgs {
    /// The first argument, unless it is events, as it may be beside a pack.
    fn rule_path(&self) -> Option<&PathBuf> {
        self.rules.as_ref().filter(|path| self.rule_args.packs.is_empty() || holds_rules(path))
    }

    pub fn rules(&self) -> Result<Rules> {
        let paths: Vec<_> = self.rule_path().into_iter().chain(&self.rules_beside_packs).collect();
        self.rule_args.load(&paths)
    }

    /// Plays every input, and gives the engine and the number of events.
    pub fn play(
        &self,
        rules: &Rules,
        start: fn(&[RuleOrWait], PlanOptions) -> OfflineEngine,
        mut report: impl FnMut(&mut OfflineEngine, Moment) -> Result<(), Stop>,
    ) -> Result<(OfflineEngine, u64), Stop> {
        let first = self.rules.iter().filter(|_| self.rule_path().is_none());
        let events: Vec<_> = first.chain(&self.events).cloned().collect();
        if events.is_empty() && io::stdin().is_terminal() {
            return Err(Error::new("there are no events to read").help("name a file of them, or pipe them in").into());
        }
        let paths = if events.is_empty() { &[PathBuf::from("-")][..] } else { &events };
        let options = PlanOptions {
            namespaces: self.namespaces.clone(),
            no_catch_up: self.no_catch_up,
            ..PlanOptions::default()
        };
        let progress = progress::bar(paths);
        let mut engine = start(rules, options);
        for (kind, facts) in self.scopes.kinds()? {
            engine.core.learn_kind(&kind, facts);
        }
        let mut player = RecordingPlayer::new(engine, |engine: &mut OfflineEngine, moment| {
            if moment == Moment::AfterEvent {
                return report(engine, moment);
            }
            // Files never keep a reader waiting, so the output of short ones comes at the end, as one aligned table.
            if progress.length().is_some() && progress.position() < SHORT_BYTES {
                return Ok(());
            }
            progress::show_if_slow(&progress);
            if io::stdout().is_terminal() {
                progress.suspend(|| report(engine, moment))
            } else {
                report(engine, moment)
            }
        });
        let mut warnings = Vec::new();
        let played = player.play_paths(paths, &|bytes| progress.inc(bytes), &mut warnings);
        progress.finish_and_clear();
        let played = played.and_then(|()| player.finish()).map(|more| warnings.extend(more));
        let mut engine = player.engine;
        let events = player.events;
        let flushed = report(&mut engine, Moment::BeforeReading);
        for warning in &warnings {
            terminal::warn(warning);
        }
        played.and(flushed).map(|()| (engine, events))
    }
}

/// Whether it is a rule file or a folder of them, be they valid or not. Those have a `version`, and objects an
/// `apiVersion`.
fn holds_rules(path: &Path) -> bool {
    let has = |text: &str, pattern| Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text));
    let is_rules = |text: &str| {
        let has_version = has(text, "(?m)^version:");
        has_version && !has(text, "(?m)^apiVersion:")
            || has(text, r#"\bversion"?\s*:"#) && !has(text, r#"apiVersion"?\s*:"#)
    };
    // A pipe can be read only once.
    let is_rule_file =
        |file: &PathBuf| file.is_file() && read_file(file, MAX_FILE_BYTES).is_ok_and(|source| is_rules(&source.text));
    files_under(path, is_rules_name).is_ok_and(|files| !files.is_empty() && files.iter().all(is_rule_file))
}
