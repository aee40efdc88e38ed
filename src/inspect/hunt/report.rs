//! Findings and the summary, as text and as JSON.

use std::{path::PathBuf, time::Duration};

use serde::Serialize;

use super::{
    change::Experiment,
    files::Folder,
    finding::{Finding, Mending, Verdict},
    hit::written_objects,
    objects::ObjectPattern,
    schedule::Tally,
    settings::Method,
    writes::describe,
};
use crate::{
    diagnostic::text::{counted, printable},
    model::change::Event,
    verify::explain::style::Palette,
};

const IMPOSSIBLE_SHOWN: usize = 3;

/// What a run tells while it goes on.
pub(crate) enum Progress<'p> {
    Stage(&'static str),
    Listed(&'p [Experiment]),
    Step {
        tally: &'p Tally,
        time_left: Option<Duration>,
    },
    Found(&'p Finding),
    /// The finding has got another hit.
    Alike(&'p Finding),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct FindingJson<'f> {
    verdict: &'static str,
    target: &'f ObjectPattern,
    cause: CauseJson<'f>,
    wrote: Vec<String>,
    finding: Option<PathBuf>,
    rule: Option<PathBuf>,
    mended: Option<bool>,
    experiment: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_seconds: Option<u64>,
}

#[derive(Serialize)]
struct CauseJson<'f> {
    #[serde(flatten)]
    object: &'f ObjectPattern,
    event: Event,
    paths: Vec<String>,
}

fn file(finding: &Finding, folder: Option<&Folder>, ending: &str) -> Option<PathBuf> {
    Some(folder?.file(finding.name.as_ref()?, ending))
}

pub(crate) fn json(finding: &Finding, folder: Option<&Folder>) -> String {
    let hit = &finding.hit;
    let json = FindingJson {
        verdict: if finding.is_missed() { "missed" } else { "late" },
        target: &finding.target,
        cause: CauseJson {
            object: &hit.experiment.object,
            event: hit.cause.event(),
            paths: hit.cause.paths.iter().map(ToString::to_string).collect(),
        },
        wrote: written_objects(&finding.writes).iter().map(ToString::to_string).collect(),
        finding: file(finding, folder, "finding"),
        rule: file(finding, folder, "rules"),
        mended: (finding.mending != Mending::NotTried).then_some(finding.mending != Mending::NotMended),
        experiment: hit.experiment.to_string(),
        delay_seconds: if let Verdict::Late(delay) = finding.verdict { Some(delay.as_secs()) } else { None },
    };
    serde_json::to_string(&json).unwrap_or_default() + "\n"
}

pub(crate) fn text(finding: &Finding, folder: Option<&Folder>, method: &Method, palette: Palette) -> String {
    let target = palette.strong(&finding.target.to_string());
    let writes = describe(&finding.writes);
    let mut lines = match finding.verdict {
        Verdict::Missed => vec![
            format!("{} {target}", palette.bad("missed")),
            format!("The change: {}.", finding.hit.experiment),
            format!("It was still asleep after {}. Once it was woken, {writes}.", time(method.hold)),
        ],
        Verdict::Late(delay) => vec![
            format!("{} {target}", palette.warn("late")),
            format!("The change: {}.", finding.hit.experiment),
            format!(
                "With no wake, {writes} after {}, so a timer or a backoff made up for a watch, or the controller was slow.",
                time(delay)
            ),
        ],
    };
    if let Some(likelier) = finding.passed_over() {
        lines.push(format!("Waking {likelier} did nothing, so the controller of that may filter on generation."));
    }
    let shown = |ending| file(finding, folder, ending).map(|path| printable(&path.to_string_lossy()).into_owned());
    if let (Some(rule), Some(replay)) = (shown("rules"), shown("finding")) {
        let how = if method.restart.is_some() { " when its request restarts the controller" } else { "" };
        lines.push(match finding.mending {
            Mending::Mended => format!("The rule in {rule} mends it{how}."),
            Mending::MendedByConsequences => {
                format!("The rule in {rule} mends it{how}. It also watches what other controllers make of the change.")
            }
            Mending::NotMended => format!("The rule in {rule} does not mend it."),
            Mending::NotTried => format!("The rule in {rule} was not tried."),
        });
        lines.push(format!("To see whether it is still there, give `hunt --replay` the file {replay}."));
    }
    lines.join("\n  ") + "\n\n"
}

/// Of a finding that has just got another hit.
pub(crate) fn alike(finding: &Finding) -> String {
    let last = finding.hits().last().map(|(hit, target)| (&hit.experiment, target));
    let (experiment, target) = last.unwrap_or((&finding.hit.experiment, &finding.target));
    match &finding.name {
        Some(name) => format!("{target} also missed this, which the files {name}.* now cover: {experiment}"),
        None if finding.is_missed() => format!("{target} also missed this: {experiment}"),
        None => format!("{target} was also late for this: {experiment}"),
    }
}

/// In whole seconds.
pub(crate) fn time(duration: Duration) -> String {
    humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string()
}

/// How a run has ended.
#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub missed: usize,
    pub late: usize,
    pub is_replay: bool,
    pub tally: Tally,
    /// What was passed over or ignored.
    pub notes: Vec<String>,
    /// What may hide a missed wake-up, and what was left behind.
    pub doubts: Vec<String>,
    /// Why the fixture is of no use, if it is not.
    pub fixture_fault: Option<String>,
}

impl Summary {
    /// Whether it means something that nothing was missed.
    pub fn is_conclusive(&self) -> bool {
        self.fixture_fault.is_none() && self.doubts.is_empty() && self.tally.failed.is_empty() && self.tally.ran > 0
    }

    pub fn lines(&self, method: &Method) -> Vec<String> {
        let Self { missed, late, is_replay, tally, notes, doubts, fixture_fault } = self;
        let mut lines = [&notes[..], doubts].concat();
        lines.extend(tally.impossible.iter().take(IMPOSSIBLE_SHOWN).map(|why| format!("Could not be made: {why}")));
        lines.extend(tally.failed.iter().map(|why| format!("No result: {why}")));
        if let Some(fault) = fixture_fault {
            lines.push(fault.clone());
            return lines;
        }
        let mut last = format!("{missed} missed and {late} late in {}", counted(tally.ran, "experiment"));
        let not_run = tally.total - tally.done();
        for (count, what) in
            [(tally.impossible.len(), "could not be made"), (tally.failed.len(), "had no result"), (not_run, "not run")]
        {
            if count > 0 {
                last += &format!(", {count} more {what}");
            }
        }
        last += &match &method.restart {
            Some(_) => ". Objects were woken by the restart command.".to_owned(),
            None => format!(". Objects were woken by the annotation {}.", method.annotation),
        };
        if *missed == 0 && !is_replay && method.restart.is_none() {
            last += " A controller that filters on generation ignores that, and needs `--restart`.";
        }
        lines.push(last);
        lines
    }
}
