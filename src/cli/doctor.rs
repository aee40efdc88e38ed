//! `kubewake doctor`.

use std::{path::PathBuf, process::ExitCode, time::Duration};

use clap::Args;
use indicatif::ProgressBar;
use jiff::Timestamp;
use smol_str::SmolStr;

use super::{
    FAULT, Finish,
    cluster::{self, Connection},
    progress,
    redaction::RedactionFlags,
    rule_args::RuleArgs,
    run::labels,
    terminal::{self, Format},
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::printable,
    },
    input::arguments::{any_time, name},
    inspect::doctor::{
        Diagnosis, diagnose, dump,
        live::ClusterReader,
        report,
        save::Destination,
        snapshot::{Selection, Snapshot},
        target,
    },
    language::rules::{Rules, packs::PACKS, waits},
    model::{pattern::KeyPattern, selector::Selector},
    runtime::cluster::discovery::Discovery,
};

/// Name what is stuck and why, in a cluster or in a dump of one
#[derive(Args)]
#[command(after_help = "Exit status: 0 nothing is stuck, 1 there are findings, 2 unusable input.")]
#[command(mut_group("RedactionFlags", |group| group.requires("save")))]
pub(super) struct Doctor {
    /// Files of objects, or folders and archives of them; `-` is standard input [default: the cluster]
    #[arg(value_name = "DUMP")]
    dumps: Vec<PathBuf>,
    /// Look only at this namespace; repeat it for several [default: the context's, or all of a dump]
    #[arg(short, long = "namespace", value_name = "NAME", value_delimiter = ',', value_parser = name)]
    namespaces: Vec<SmolStr>,
    /// Look at all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Report only what holds up objects with these labels
    #[arg(short = 'l', long, value_parser = labels)]
    selector: Option<Selector>,
    /// Use the waits in this file or folder; repeat it for several [default: every pack]
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    rule_args: RuleArgs,
    /// Explain this one object need by need: Kind/namespace/name or Kind/name
    #[arg(long, value_name = "OBJECT", value_parser = key_pattern)]
    target: Option<KeyPattern>,
    /// Hide findings that are younger than this, and may just be under way
    #[arg(long, value_name = "DURATION", value_parser = any_time)]
    older_than: Option<Duration>,
    /// The time at which a dump is judged, as in 2030-01-31T12:00:00Z [default: the latest in it]
    #[arg(long, value_name = "TIME", requires = "dumps")]
    now: Option<Timestamp>,
    /// How long a wake-up must stay missed, unless its need has a `grace` of its own; 0s looks only once
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = any_time)]
    grace: Duration,
    /// Annotate the objects that missed a wake-up, and say which of them moved
    #[arg(long, conflicts_with = "dumps")]
    wake: bool,
    /// Write what was read to this file, with digests for the texts that may be credentials; a name that ends in .gz compresses it
    #[arg(long, value_name = "FILE", conflicts_with = "dumps")]
    save: Option<PathBuf>,
    #[command(flatten)]
    redaction: RedactionFlags,
    /// Text for people, or a line of JSON for each finding
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

fn key_pattern(text: &str) -> Result<KeyPattern, String> {
    text.parse().map_err(|error: Error| error.on_one_line())
}

/// The findings, and what is said of `--target`.
struct Outcome {
    diagnosis: Diagnosis,
    explanation: String,
    scope: String,
}

impl Doctor {
    pub fn run(mut self) -> Finish {
        let has_every_kind = self.rules.is_empty() && self.rule_args.packs.is_empty();
        if has_every_kind {
            self.rule_args.packs = PACKS.map(|pack| pack.name.to_owned()).into();
        }
        let rules = self.rule_args.load(&self.rules)?;
        if !waits(&rules).any(|wait| wait.report) {
            let error = Error::new("there are no waits to report on");
            return Err(error
                .help("`doctor` reads `waits`, and neither `rules` nor those with `report: false`")
                .into());
        }
        let of_target = self.target.iter().map(|target| target.namespace.clone()).filter(|name| !name.is_empty());
        let namespaces = if self.all_namespaces {
            Vec::new()
        } else if self.namespaces.is_empty() {
            of_target.collect()
        } else {
            self.namespaces.clone()
        };
        let selection = Selection { namespaces, labels: self.selector.clone().unwrap_or_default(), has_every_kind };
        let Outcome { diagnosis, explanation, scope } = if self.dumps.is_empty() {
            cluster::block_on(self.examine_cluster(&rules, selection))?
        } else {
            self.examine_dumps(&rules, selection)?
        };
        let Diagnosis { findings, now, .. } = &diagnosis;
        let last_lines = report::notes(&diagnosis).into_iter().chain([report::summary(&diagnosis, &scope)]);
        if self.output == Format::Json {
            findings.iter().try_for_each(|finding| terminal::print_verdict(&report::json(finding)))?;
            for line in last_lines {
                terminal::say(&line);
            }
        } else {
            let trees = report::trees(findings, *now, terminal::palette());
            terminal::print_verdict(&(explanation + &trees + &last_lines.map(|line| line + "\n").collect::<String>()))?;
        }
        Ok(ExitCode::from(if findings.is_empty() { 0 } else { FAULT }))
    }

    fn examine_dumps(&self, rules: &Rules, selection: Selection) -> Result<Outcome> {
        let mut snapshot = Snapshot::new(rules, selection);
        snapshot.given_time = self.now;
        let progress = progress::bar(&self.dumps);
        let warnings = dump::read(&mut snapshot, &self.dumps, &|bytes| {
            progress.inc(bytes);
            progress::show_if_slow(&progress);
        });
        progress.finish_and_clear();
        let warnings = warnings?;
        for warning in &warnings {
            terminal::warn(warning);
        }
        if !snapshot.has_waiter_kinds() {
            return Err(Error::new("the input has no object of a kind that the waits are about")
                .help("`kubewake library` lists the packs, and `--rules` takes waits of your own"));
        }
        for namespace in snapshot.deselect_unread_namespaces() {
            terminal::warn(&format!("the input holds nothing of the namespace {}", printable(&namespace)));
        }
        let mut outcome = self.conclude(&mut snapshot, "the input")?;
        if outcome.diagnosis.waiters.is_empty() && outcome.diagnosis.findings.is_empty() && !self.namespaces.is_empty()
        {
            return Err(Error::new(format!("there is nothing to judge {}", outcome.scope)).help("is it spelt right?"));
        }
        outcome.diagnosis.is_partial = !warnings.is_empty();
        Ok(outcome)
    }

    async fn examine_cluster(&self, rules: &Rules, mut selection: Selection) -> Result<Outcome> {
        let server = self.connection.server().await?;
        let is_by_default = selection.namespaces.is_empty() && !self.all_namespaces && self.target.is_none();
        if is_by_default {
            selection.namespaces.push(server.client.default_namespace().into());
        }
        let spinner = ProgressBar::new_spinner();
        spinner.enable_steady_tick(Duration::from_millis(100));
        let reader = ClusterReader {
            discovery: Discovery::new(&server.client),
            config: server.watch_config(),
            rules,
            selection: &selection,
            progress: &|message| spinner.set_message(printable(&message).into_owned()),
        };
        let examined = async {
            let save = self.save.as_deref().map(|path| Destination { path, redaction: self.redaction.redaction() });
            let mut snapshot = reader.examine(self.grace, save).await?;
            let mut outcome = self.conclude(&mut snapshot, "all namespaces")?;
            if self.wake {
                reader.wake(snapshot, &mut outcome.diagnosis.findings).await?;
            }
            outcome.scope += if is_by_default { " (-A looks at all namespaces)" } else { "" };
            Ok(outcome)
        };
        let outcome = examined.await;
        spinner.finish_and_clear();
        outcome.map_err(|error| server.blame(error))
    }

    fn conclude(&self, snapshot: &mut Snapshot, everywhere: &str) -> Result<Outcome> {
        let target = self.target.as_ref().map(|pattern| target::find(snapshot, pattern)).transpose()?;
        let explanation = target.iter().map(|target| target::explain(snapshot, target, terminal::palette())).collect();
        let diagnosis = diagnose(snapshot, self.older_than, target);
        let scope = match &snapshot.selection.namespaces[..] {
            [] => format!("in {everywhere}"),
            [only] => format!("in namespace {}", printable(only)),
            several => format!("in namespaces {}", printable(&several.join(", "))),
        };
        Ok(Outcome { diagnosis, explanation, scope })
    }
}
