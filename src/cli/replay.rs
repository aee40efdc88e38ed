//! `kubewake replay`.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Args, ValueEnum};

use super::{Finish, recording_args::RecordingArgs, terminal};
use crate::{
    diagnostic::text::{counted, printable},
    engine::{offline::OfflineEngine, output::RuleStats},
    language::rules::woken_kinds,
    model::request::Request,
    verify::recording::player::Moment,
};

/// Run rules over recorded events, and list each event's requests
#[derive(Args)]
pub(super) struct Replay {
    #[command(flatten)]
    recordings: RecordingArgs,
    /// A table, or one request a line
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Table,
    Json,
}

impl Replay {
    pub fn run(self) -> Finish {
        let rules = self.recordings.rules()?;
        let mut out = io::BufWriter::new(io::stdout().lock());
        let mut table = Table::default();
        let (engine, events) = self.recordings.play(&rules, OfflineEngine::new, |engine, moment| {
            for request in engine.out.requests.drain(..) {
                match self.output {
                    Format::Json => request.write_line(&mut out)?,
                    Format::Table => table.add(&request),
                }
            }
            if moment == Moment::BeforeReading || table.rows.len() > 1000 {
                table.write(&mut out)?;
                out.flush()?;
            }
            Ok(())
        })?;
        let total = |count: fn(RuleStats) -> u64| {
            engine.core.rules().map(|(rule, _)| count(engine.core.rule_stats(rule))).sum::<u64>()
        };
        let failures = match total(|stats| stats.failures) {
            0 => String::new(),
            count => format!(", {}", counted(count, "failed evaluation")),
        };
        if !engine.out.resyncs.is_empty() {
            let kinds = woken_kinds(&engine.out.resyncs);
            terminal::say(&format!("a step failed, so `run` would also have requested every {kinds}"));
        }
        let requests = counted(total(|stats| stats.requests), "request");
        terminal::say(&format!(
            "{}, {} fired, {requests}{failures}",
            counted(events, "event"),
            total(|stats| stats.fired)
        ));
        Ok(ExitCode::SUCCESS)
    }
}

/// Written as it goes, since a recording may have no end: a column only ever widens.
#[derive(Default)]
struct Table {
    rows: Vec<[String; 5]>,
    widths: [usize; 5],
    last_cause: Option<u64>,
}

impl Table {
    fn add(&mut self, request: &Request) {
        let cause = request.cause();
        let target = request.target().to_string();
        match self.last_cause.replace(cause.order) {
            Some(last) if last == cause.order => {
                return self.rows.push([String::new(), String::new(), String::new(), String::new(), target]);
            }
            Some(_) => {}
            None => self.rows.push(["EVENT", "SOURCE", "VERSION", "RULE", "TARGET"].map(str::to_owned)),
        }
        let event = format!("{}{}", cause.event().as_str(), if cause.is_catch_up() { " (catch-up)" } else { "" });
        self.rows.push([
            event,
            cause.object().to_string(),
            printable(cause.resource_version()).into_owned(),
            request.rule().to_owned(),
            target,
        ]);
    }

    fn write(&mut self, out: &mut impl Write) -> io::Result<()> {
        for (column, cell) in self.rows.iter().flat_map(|row| row.iter().enumerate()) {
            // One absurd name should not push every later row off the screen.
            self.widths[column] = self.widths[column].max(cell.chars().count().min(200));
        }
        for [first @ .., target] in self.rows.drain(..) {
            first.iter().zip(self.widths).try_for_each(|(cell, width)| write!(out, "{cell:width$}  "))?;
            writeln!(out, "{target}")?;
        }
        Ok(())
    }
}
