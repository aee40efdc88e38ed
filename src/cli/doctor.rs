//! `kubewake doctor`.

use std::{
    cell::Cell,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Args;
use indicatif::ProgressBar;
use jiff::Timestamp;
use smol_str::SmolStr;

use super::{
    FAULT, Finish, INCOMPLETE,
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
        text::{did_you_mean, printable},
    },
    input::{
        archive::is_dump_name,
        arguments::{any_time, name},
    },
    inspect::doctor::{
        Diagnosis, diagnose, dump,
        live::{ClusterReader, PAGE_TIMEOUT, Progress, Served},
        report,
        save::Destination,
        snapshot::{Selection, Snapshot},
        target::{self, Target},
    },
    language::rules::{Rules, packs::PACKS, waits},
    model::selector::Selector,
    runtime::cluster::stream::WatchConfig,
};

/// Without a terminal, a long read writes a line this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// Name what is stuck and why, in a cluster or in a dump of one
#[derive(Args)]
#[command(
    after_help = "Exit status: 0 nothing is stuck, 1 there are findings, 2 unusable input, 3 no finding, but not everything could be read."
)]
#[command(mut_group("RedactionFlags", |group| group.requires("save")))]
pub(super) struct Doctor {
    /// Files of objects, or folders and archives of them; `-` is standard input [default: the cluster]. Where no file has the name, one object to explain, as in deploy/api
    #[arg(value_name = "DUMP|OBJECT")]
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
    /// Explain this one object need by need: kind/name as for kubectl, or Kind/namespace/name
    #[arg(long, value_name = "OBJECT")]
    target: Option<Target>,
    /// Hide the findings that are known to be younger than this [default: 2m for those that show no failure]
    #[arg(long, value_name = "DURATION", value_parser = any_time)]
    older_than: Option<Duration>,
    /// The time at which a dump is judged, as in 2030-01-31T12:00:00Z [default: the latest in it]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    /// How long a wake-up must stay missed, unless its need has a `grace` of its own; 0s looks only once
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = any_time)]
    grace: Duration,
    /// Annotate the objects that missed a wake-up, and say which of them moved
    #[arg(long)]
    wake: bool,
    /// Read the kubeconfigs of workload clusters from their Secrets, and look there too
    #[arg(long)]
    read_secrets: bool,
    /// Write what was read to this file, with digests for the texts that may be credentials; a name that ends in .gz compresses it
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    #[command(flatten)]
    redaction: RedactionFlags,
    /// Text for people, or a line of JSON for each finding
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

/// The findings, and what is said of `--target`.
struct Outcome {
    diagnosis: Diagnosis,
    explanation: String,
    scope: String,
}

impl Doctor {
    pub fn run(mut self) -> Finish {
        self.take_target()?;
        self.check_flags()?;
        if self.rules.is_empty() && self.rule_args.packs.is_empty() {
            self.rule_args.packs = PACKS.map(|pack| pack.name.to_owned()).into();
        }
        let rules = self.rule_args.load(&self.rules)?;
        if !waits(&rules).any(|wait| wait.report) {
            let error = Error::new("there are no waits to report on");
            return Err(error
                .help("`doctor` reads `waits`, and neither `rules` nor those with `report: false`")
                .into());
        }
        let of_target = self.target.iter().filter_map(|target| target.namespace.clone());
        let namespaces = if self.all_namespaces {
            Vec::new()
        } else if self.namespaces.is_empty() {
            of_target.collect()
        } else {
            self.namespaces.clone()
        };
        let selection = Selection { namespaces, labels: self.selector.clone().unwrap_or_default() };
        let Outcome { diagnosis, explanation, scope } = if self.dumps.is_empty() {
            cluster::block_on(self.examine_cluster(&rules, selection))?
        } else {
            self.examine_dumps(&rules, selection)?
        };
        let Diagnosis { findings, omissions, .. } = &diagnosis;
        let last_lines = report::notes(&diagnosis).into_iter().chain([report::summary(&diagnosis, &scope)]);
        if self.output == Format::Json {
            findings.iter().try_for_each(|finding| terminal::print_verdict(&report::json(finding)))?;
            for line in last_lines {
                terminal::say(&line);
            }
        } else {
            let trees = report::text(&diagnosis, terminal::palette());
            terminal::print_verdict(&(explanation + &trees + &last_lines.map(|line| line + "\n").collect::<String>()))?;
        }
        Ok(ExitCode::from(match findings[..] {
            [] if omissions.may_hide_a_finding() => INCOMPLETE,
            [] => 0,
            _ => FAULT,
        }))
    }

    /// Takes `deploy/api` or `deploy api` out of the arguments, where no file has that name.
    fn take_target(&mut self) -> Result<()> {
        let is_no_file = |path: &mut PathBuf| {
            path.to_str().is_some_and(|text| text != "-" && !is_dump_name(text)) && path.symlink_metadata().is_err()
        };
        let words: Vec<_> = self.dumps.extract_if(.., is_no_file).collect();
        let text = words.iter().filter_map(|word| word.to_str()).collect::<Vec<_>>().join("/");
        match text.parse() {
            Ok(_) if self.target.is_some() => return Err(Error::new("only one object can be explained at a time")),
            Ok(target) if words.len() == 1 || text.matches('/').count() == 1 => self.target = Some(target),
            // Reading them says what is wrong.
            _ => self.dumps.extend(words),
        }
        Ok(())
    }

    fn check_flags(&self) -> Result<()> {
        let for_cluster =
            [(self.wake, "--wake"), (self.save.is_some(), "--save"), (self.read_secrets, "--read-secrets")];
        match for_cluster.iter().find(|(is_given, _)| *is_given) {
            Some((_, flag)) if !self.dumps.is_empty() => {
                Err(Error::new(format!("`{flag}` works on a cluster, and not on a dump")))
            }
            _ if self.now.is_some() && self.dumps.is_empty() => {
                Err(Error::new("`--now` works on a dump, and not on a cluster"))
            }
            _ => Ok(()),
        }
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
        if snapshot.is_empty() {
            return Err(Error::new("the input has no object"));
        }
        let mut outcome = self.conclude(&mut snapshot, "the input")?;
        outcome.diagnosis.omissions.is_partial = !warnings.is_empty();
        Ok(outcome)
    }

    async fn examine_cluster(&self, rules: &Rules, mut selection: Selection) -> Result<Outcome> {
        let server = self.connection.server().await?;
        let spinner = ProgressBar::new_spinner();
        spinner.enable_steady_tick(Duration::from_millis(100));
        let last_line = Cell::new(Instant::now());
        let show = |progress| {
            let (Progress::Reading(text) | Progress::Waiting(text)) = &progress;
            if !spinner.is_hidden() {
                spinner.set_message(printable(text).into_owned());
            } else if matches!(progress, Progress::Waiting(_)) || last_line.get().elapsed() > PROGRESS_EVERY {
                terminal::say(&printable(text));
                last_line.set(Instant::now());
            }
        };
        let examined = async {
            show(Progress::Reading("asking which kinds there are".to_owned()));
            let served = Served::discover(&server.client, rules).await?;
            let is_by_default = selection.namespaces.is_empty()
                && !self.all_namespaces
                && !self.target.as_ref().is_some_and(|target| served.is_cluster_scoped(&target.kind));
            if is_by_default {
                selection.namespaces.push(server.client.default_namespace().into());
            }
            let reader = ClusterReader {
                served,
                config: WatchConfig { list_timeout: PAGE_TIMEOUT, ..server.watch_config() },
                rules,
                selection,
                target: self.target.as_ref(),
                reads_secrets: self.read_secrets,
                progress: &show,
            };
            let save = self.save.as_deref().map(|path| Destination { path, redaction: self.redaction.redaction() });
            let mut snapshot = reader.examine(self.grace, save).await?;
            if let Some(path) = &self.save {
                spinner.suspend(|| terminal::say(&printable(&format!("saved what was read to {}", path.display()))));
            }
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
        if let Some((unknown, others)) = snapshot.unknown_namespace() {
            let what = if self.dumps.is_empty() { "there is no" } else { "the input has nothing of the" };
            return Err(Error::new(format!("{what} namespace {}", printable(unknown)))
                .maybe_help(did_you_mean(unknown, others)));
        }
        let target = self.target.as_ref().map(|target| target::find(snapshot, target)).transpose()?;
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
