//! A mapper's steps as a tree, with what each gave.

use super::style::{Branch, Palette, shortened};
use crate::{
    diagnostic::text::{counted, printable},
    engine::mapper::eval::StepTrace,
    language::step::Step,
    model::kind::ObjectKey,
};

const MAX_LISTED: usize = 10;

pub(super) fn draw(chain: &[Step], traces: &[StepTrace], targets: &[ObjectKey], palette: Palette) -> String {
    let line = format!("{}  {} {}", palette.strong("map"), palette.faint("="), amount(targets, palette));
    let children = if chain.is_empty() {
        listed(targets.iter().map(ToString::to_string))
    } else {
        branches(chain, traces, palette)
    };
    Branch { line, children }.draw(palette)
}

pub(super) fn branches(chain: &[Step], traces: &[StepTrace], palette: Palette) -> Vec<Branch> {
    let branch = |step: &Step| {
        let label = shortened(&step.action.to_string(), 160);
        let Some(trace) = traces.get(step.id.index()).filter(|trace| trace.reached) else {
            return Branch::leaf(palette.faint(&format!("{label}  (not reached)")));
        };
        let children = match step.action.chains() {
            [] => {
                // Where there are results, what was looked for goes without saying.
                let notes =
                    trace.notes.iter().filter(|note| trace.results.is_empty() || !note.starts_with("looked for"));
                let mut lines = listed(notes.map(|note| palette.warn(&printable(note))));
                lines.extend(listed(trace.results.iter().map(ToString::to_string)));
                lines
            }
            [only] => branches(only, traces, palette),
            chains => {
                let alternative = |(index, chain): (usize, &Vec<Step>)| match &chain[..] {
                    [] => Branch::leaf(format!("chain {}: the object itself", index + 1)),
                    _ => Branch { line: format!("chain {}", index + 1), children: branches(chain, traces, palette) },
                };
                chains.iter().enumerate().map(alternative).collect()
            }
        };
        Branch { line: format!("{label}  {} {}", palette.faint("="), amount(&trace.results, palette)), children }
    };
    chain.iter().map(branch).collect()
}

fn amount(objects: &[ObjectKey], palette: Palette) -> String {
    if objects.is_empty() {
        palette.strong(&palette.bad("NOTHING"))
    } else {
        palette.good(&counted(objects.len(), "object"))
    }
}

fn listed(mut lines: impl Iterator<Item = String>) -> Vec<Branch> {
    let mut shown: Vec<_> = lines.by_ref().take(MAX_LISTED).map(Branch::leaf).collect();
    match lines.count() {
        0 => {}
        more => shown.push(Branch::leaf(format!("and {more} more"))),
    }
    shown
}
