//! `kubewake hunt`.

use std::{
    cell::Cell,
    io::{self, IsTerminal},
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    time::{Duration, Instant},
};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use regex::Regex;
use smol_str::SmolStr;

use super::{
    FAULT, Finish, INCOMPLETE, Stop,
    cluster::{self, Connection, Server},
    terminal::{self, Format},
};
use crate::{
    diagnostic::{
        error::{Error, Result},
        text::{counted, printable},
    },
    input::arguments::{a_second_or_more, annotation_key},
    inspect::hunt::{
        files::{FindingFile, Folder},
        fixture::Fixture,
        live::{self, LABEL, Limits, Task},
        report::{self, Progress},
        settings::{Choice, Method},
    },
    runtime::cluster::wake::DEFAULT_ANNOTATION,
};

const SETTLE: Duration = Duration::from_secs(10);
/// A little more than a minute, which is a common time to requeue after.
const HOLD: Duration = Duration::from_secs(65);
const INTERRUPTED: u8 = 130;
/// Without a terminal, the progress gets a line this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(30);

/// Find the wake-ups that any controller misses, by experiments on a test cluster, and write the rule that mends each
#[derive(Args)]
#[command(
    override_usage = "kubewake hunt <FIXTURE>... --context <NAME> --out <DIR> [OPTIONS]\n       kubewake hunt --replay <PATH>... --context <NAME> [OPTIONS]",
    after_help = "Exit status: 0 none was missed, 1 one was, 2 unusable input, 3 none was found, but the fixture never settled, no controller touched it or something could not be tested, 130 interrupted before any was found."
)]
pub(super) struct Hunt {
    /// Files or folders of manifests, which together are the fixture [default with --replay: those that the finding names]
    #[arg(value_name = "FIXTURE", required_unless_present = "replay")]
    fixture: Vec<PathBuf>,
    /// The kubeconfig's context for the test cluster; the current one is never taken
    #[arg(long, value_name = "NAME")]
    context: String,
    /// The kubeconfig to use [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Write each finding, its rule and the rule's test to this folder
    #[arg(long, value_name = "DIR", required_unless_present_any = ["replay", "list"])]
    out: Option<PathBuf>,
    /// Run the experiments of these NAME.finding.yaml again, or of all in a folder, and exit with 1 while a wake-up is still missed
    #[arg(long, value_name = "PATH", num_args = 1.., conflicts_with_all = ["out", "list", "only", "skip", "try_annotation", "max_time"])]
    replay: Vec<PathBuf>,
    /// Do not ask first
    #[arg(long)]
    yes: bool,
    /// Let the fixture have cluster-scoped objects, which are created once and deleted at the end
    #[arg(long)]
    cluster_scoped: bool,
    /// Text for people, or a line of JSON for each finding
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,

    /// Print the experiments and run none; the fixture is still created once, to see what controllers make of it
    #[arg(long, help_heading = "Experiments")]
    list: bool,
    /// Run only the experiments whose line in --list matches; repeat it for several
    #[arg(long, value_name = "REGEX", help_heading = "Experiments")]
    only: Vec<Regex>,
    /// Leave out the experiments whose line matches; repeat it for several
    #[arg(long, value_name = "REGEX", help_heading = "Experiments")]
    skip: Vec<Regex>,
    /// Also try this annotation on each object, as with cluster.x-k8s.io/paused; repeat it for several
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = key_and_value, help_heading = "Experiments")]
    try_annotation: Vec<(SmolStr, String)>,
    /// Start no further experiment after this long; hits are still confirmed
    #[arg(long, value_name = "DURATION", value_parser = a_second_or_more, help_heading = "Experiments")]
    max_time: Option<Duration>,
    /// How many experiments run at once; with --restart it is one
    #[arg(long, default_value = "4", value_name = "COUNT", help_heading = "Experiments")]
    parallel: NonZeroUsize,

    /// A namespace has settled once nothing was written for this long [default: 10s, or the finding's]
    #[arg(long, value_name = "DURATION", value_parser = a_second_or_more, help_heading = "Method")]
    settle: Option<Duration>,
    /// Give up on a namespace that has not settled after this long, or after four times --settle
    #[arg(long, default_value = "3m", value_name = "DURATION", value_parser = a_second_or_more, help_heading = "Method")]
    settle_timeout: Duration,
    /// What ends by itself within this time is late, and not missed [default: 65s, or the finding's]
    #[arg(long, value_name = "DURATION", value_parser = a_second_or_more, help_heading = "Method")]
    hold: Option<Duration>,
    /// The annotation that wakes an object [default: kubewake/requested-at, or the finding's]
    #[arg(long, value_name = "KEY", value_parser = annotation_key, help_heading = "Method")]
    annotation: Option<SmolStr>,
    /// Wake by this shell command, which restarts the controller and ends once that runs again
    #[arg(long, value_name = "COMMAND", help_heading = "Method")]
    restart: Option<String>,
    /// Count no write at or below this path, such as status.attempts; repeat it for several
    #[arg(long, value_name = "PATH", help_heading = "Method")]
    ignore: Vec<String>,
}

fn key_and_value(text: &str) -> Result<(SmolStr, String), &'static str> {
    let (key, value) = text.split_once('=').unwrap_or((text, "true"));
    Ok((annotation_key(key)?, value.to_owned()))
}

impl Hunt {
    pub fn run(self) -> Finish {
        let findings = FindingFile::read_all(&self.replay)?;
        let replays = if findings.is_empty() { vec![None] } else { findings.iter().map(Some).collect() };
        let mut runs = Vec::new();
        for replay in replays {
            let paths = replay.map(|file| &file.fixture).filter(|_| self.fixture.is_empty()).unwrap_or(&self.fixture);
            runs.push((replay, self.method(replay)?, Fixture::read(paths)?));
        }
        if !self.yes && !io::stdin().is_terminal() {
            let error =
                Error::new("a hunt changes and deletes objects, and there is no terminal on which to ask first");
            return Err(error.help("give `--yes` if the context is that of a test cluster").into());
        }
        cluster::block_on(async {
            let server = Connection::to(self.kubeconfig.clone(), &self.context).server().await?;
            let mut hunts = Vec::new();
            for (_, _, fixture) in &runs {
                let hunt = live::Hunt::prepare(&server.client, fixture, self.cluster_scoped).await;
                hunts.push(hunt.map_err(|error| server.blame(error))?);
            }
            self.ask(&server, &hunts)?;
            let choice =
                Choice { only: self.only.clone(), skip: self.skip.clone(), annotations: self.try_annotation.clone() };
            let is_interrupted = Cell::new(false);
            let mut statuses = Vec::new();
            for ((replay, method, fixture), hunt) in runs.iter().zip(&hunts).take_while(|_| !is_interrupted.get()) {
                let out =
                    self.out.as_ref().filter(|_| !self.list).map(|out| Folder::create(out, fixture)).transpose()?;
                let task = match (replay, &out) {
                    (Some(file), _) => Task::Replay(file),
                    (None, Some(out)) => Task::Hunt { choice: &choice, out },
                    (None, None) => Task::List(&choice),
                };
                let printer = Printer::new(self.output, method, out.as_ref());
                statuses.push(self.follow(hunt, task, &server, &printer, &is_interrupted).await?);
            }
            let worst = [FAULT, INTERRUPTED, INCOMPLETE].into_iter().find(|status| statuses.contains(status));
            Ok(ExitCode::from(worst.unwrap_or(0)))
        })
    }

    fn method(&self, replay: Option<&FindingFile>) -> Result<Method> {
        if replay.is_some_and(|file| file.restart) && self.restart.is_none() {
            return Err(Error::new("this finding shows only when the controller is restarted")
                .help("give `--restart COMMAND`, as you did when it was found"));
        }
        let annotation = self.annotation.clone().or(replay.map(|file| file.annotation.clone()));
        let settle = self.settle.or(replay.map(|file| file.settle)).unwrap_or(SETTLE);
        Ok(Method {
            settle,
            settle_timeout: self.settle_timeout.max(4 * settle),
            hold: self.hold.or(replay.map(|file| file.hold)).unwrap_or(HOLD),
            annotation: annotation.unwrap_or(DEFAULT_ANNOTATION.into()),
            restart: self.restart.clone(),
            ignored_paths: replay.iter().flat_map(|file| &file.ignore).chain(&self.ignore).cloned().collect(),
        })
    }

    fn ask(&self, server: &Server, hunts: &[live::Hunt<'_>]) -> Result<()> {
        terminal::say(&format!(
            "On {} (context {}), this creates namespaces with the fixture in each, changes and deletes objects there, and removes them.\nThe cluster's controllers will act on those objects.",
            server.address,
            printable(&self.context),
        ));
        for key in hunts.iter().flat_map(|hunt| &hunt.cluster_scoped) {
            terminal::say(&format!("It also creates {key}, and deletes it at the end."));
        }
        if self.restart.is_some() {
            terminal::say("It runs the restart command at least once for each experiment.");
        }
        if self.yes {
            return Ok(());
        }
        terminal::say("Is that a test cluster? Type yes to go on.");
        match io::stdin().lines().next() {
            Some(Ok(answer)) if ["y", "yes"].contains(&&*answer.trim().to_lowercase()) => Ok(()),
            _ => Err(Error::new("the answer was not yes, so nothing was changed")),
        }
    }

    /// Runs it to its end, or to the second Ctrl-C, and gives the exit status.
    async fn follow(
        &self,
        hunt: &live::Hunt<'_>,
        task: Task<'_>,
        server: &Server,
        printer: &Printer<'_>,
        is_interrupted: &Cell<bool>,
    ) -> Result<u8, Stop> {
        let first_signal = cluster::stop_signal()?;
        let signals = async {
            first_signal.await;
            is_interrupted.set(true);
            printer.say("Stopping. The namespaces are still being removed; press Ctrl-C again to leave them.");
            cluster::stop_signal()?.await;
            Err(Error::new("the namespaces were not all removed")
                .help(format!("`kubectl get namespaces -l {LABEL}={}` lists them", hunt.id)))
        };
        let parallel = if self.restart.is_some() { 1 } else { self.parallel.get() };
        let limits = Limits { parallel, max_time: self.max_time, watches: server.watch_config() };
        let show = |progress: Progress<'_>| printer.show(progress);
        let summary = tokio::select! {
            summary = hunt.run(task, printer.method, &limits, is_interrupted, &show) => summary,
            left = signals => left,
        };
        printer.bar.finish_and_clear();
        let summary = summary?;

        let is_listed = self.list && summary.fixture_fault.is_none();
        let lines = if is_listed {
            [summary.notes.clone(), summary.doubts.clone()].concat()
        } else {
            summary.lines(printer.method)
        };
        for line in lines.iter().map(|line| printable(line)) {
            if self.output == Format::Json || self.list {
                terminal::say(&line);
            } else {
                terminal::print_verdict(&format!("{line}\n"))?;
            }
        }
        Ok(match summary.missed {
            1.. => FAULT,
            0 if is_interrupted.get() => INTERRUPTED,
            0 if is_listed || summary.is_conclusive() => 0,
            0 => INCOMPLETE,
        })
    }
}

/// Findings go to standard output as they come, and the progress to standard error.
struct Printer<'p> {
    format: Format,
    method: &'p Method,
    out: Option<&'p Folder>,
    bar: ProgressBar,
    last_line: Cell<Option<Instant>>,
}

impl<'p> Printer<'p> {
    fn new(format: Format, method: &'p Method, out: Option<&'p Folder>) -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let bar = ProgressBar::new_spinner().with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        bar.enable_steady_tick(Duration::from_millis(200));
        Self { format, method, out, bar, last_line: Cell::new(None) }
    }

    fn say(&self, text: &str) {
        self.bar.suspend(|| terminal::say(text));
    }

    fn print(&self, text: &str) {
        // The run goes on, since the files and the exit status still tell, and the namespaces must be removed.
        self.bar.suspend(|| drop(terminal::print_verdict(text)));
    }

    fn show(&self, progress: Progress<'_>) {
        match progress {
            Progress::Stage(stage) if self.bar.is_hidden() => terminal::say(stage),
            Progress::Stage(stage) => self.bar.set_message(stage),
            Progress::Listed(experiments) => {
                let line =
                    |text: String| if self.format == Format::Json { serde_json::json!(text).to_string() } else { text };
                self.print(&experiments.iter().map(|it| line(it.to_string()) + "\n").collect::<String>());
            }
            Progress::Step { tally, time_left } => {
                let left = match time_left {
                    Some(left) if left.as_secs() > 0 => format!(", about {} left", report::time(left)),
                    Some(_) if tally.done() < tally.total => ", finishing those that have begun".to_owned(),
                    _ => String::new(),
                };
                let text = format!("{} of {} done{left}", tally.done(), counted(tally.total, "experiment"));
                if !self.bar.is_hidden() {
                    self.bar.set_message(text);
                } else if self.last_line.get().is_none_or(|last| last.elapsed() >= PROGRESS_EVERY) {
                    terminal::say(&text);
                    self.last_line.set(Some(Instant::now()));
                }
            }
            Progress::Found(finding) if self.format == Format::Json => self.print(&report::json(finding, self.out)),
            Progress::Found(finding) => self.print(&report::text(finding, self.out, self.method, terminal::palette())),
            Progress::Alike(finding) => self.say(&report::alike(finding)),
        }
    }
}
