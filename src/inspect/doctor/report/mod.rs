//! Findings for people, and as JSON.

mod json;
mod notes;
mod table;
mod trees;

use std::time::Duration;

use hashbrown::HashMap;

pub(crate) use self::{
    json::json,
    notes::{notes, summary},
};
use super::{Diagnosis, Finding, Verdict, Wake};
use crate::{diagnostic::text::printable, verify::explain::style::Palette};

/// More findings than this are listed in a table first.
const MAX_WITHOUT_TABLE: usize = 3;
/// More roots than this that are stuck in the same way are shown as one.
const MAX_ALIKE: usize = 3;

/// All the findings, for people.
pub(crate) fn text(diagnosis: &Diagnosis, palette: Palette) -> String {
    let groups = groups(&diagnosis.findings);
    let has_table = diagnosis.findings.len() > MAX_WITHOUT_TABLE && groups.len() > 1;
    let table = if has_table { table::table(diagnosis, &groups, palette) } else { String::new() };
    table + &trees::trees(diagnosis, &groups, palette)
}

/// The findings whose roots are of one kind, and whose causes differ only in their names.
fn groups(findings: &[Finding]) -> Vec<Vec<&Finding>> {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    let mut places = HashMap::new();
    for finding in findings {
        let Finding { verdict, root, detail, wake, .. } = finding;
        let nearest: Vec<_> = finding.objects().take(2).collect();
        let is_own = |word: &str| nearest.iter().any(|object| object.name == word || object.namespace == word);
        let words = detail.cause.iter().flat_map(|line| line.split([' ', ',', '/', '"']));
        let cause: Vec<_> = words.filter(|word| !is_own(word.trim_end_matches(['.', '?']))).collect();
        let place =
            *places.entry((verdict, &root.kind, cause, wake.as_ref().map(wake_outcome))).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(finding);
    }
    groups
}

/// As kubectl shows an age: in its two largest units.
fn short_duration(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h{}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

impl Verdict {
    fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn paint(self, text: &str, palette: Palette) -> String {
        if self == Self::Unknown { palette.warn(text) } else { palette.bad(text) }
    }
}

fn wake_outcome(wake: &Wake) -> String {
    match wake {
        Wake::Moved => "It was woken, and it moved.".to_owned(),
        Wake::Ignored => {
            "It was woken, and did not move. Check that its controller runs, and reacts to an annotation.".to_owned()
        }
        Wake::Deleted => "It was deleted before it moved.".to_owned(),
        Wake::Failed(cause) => format!("It could not be woken: {}", printable(cause)),
    }
}
