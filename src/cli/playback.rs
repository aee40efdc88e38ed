//! What `replay` and `explain` share: their inputs, and playing them with a progress bar.

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::Args;

use super::{Stop, progress, rule_args::RuleArgs, scopes::Scopes, terminal};
use crate::{
    diagnostic::error::{Error, Result},
    engine::replayer::Replayer,
    input::arguments,
    plan::PlanOptions,
    recording::player::{Moment, Player},
    rules::Rules,
};

const SHORT_BYTES: u64 = 16 << 20;

#[derive(Args)]
pub(super) struct Playback {
    /// A rule file, or a folder of them; with `--pack` it is left out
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

impl Playback {
    pub fn rules(&self) -> Result<Rules> {
        self.rule_args.load(if self.rule_args.packs.is_empty() {
            self.rules.as_slice()
        } else {
            &self.rules_beside_packs
        })
    }

    /// Plays every input, and gives the engine and the number of events.
    pub fn play(
        &self,
        rules: &Rules,
        traced: bool,
        mut report: impl FnMut(&mut Replayer, Moment) -> Result<(), Stop>,
    ) -> Result<(Replayer, u64), Stop> {
        let first = self.rules.iter().filter(|_| !self.rule_args.packs.is_empty());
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
        let mut engine = Replayer::new(rules, options, traced);
        self.scopes.kinds()?.into_iter().for_each(|(kind, facts)| engine.core.learn_kind(&kind, facts));
        let mut player = Player::new(engine, |engine: &mut Replayer, moment| {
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
        let (mut engine, events) = (player.engine, player.events);
        let flushed = report(&mut engine, Moment::BeforeReading);
        warnings.iter().for_each(|warning| terminal::warn(warning));
        played.and(flushed).map(|()| (engine, events))
    }
}
