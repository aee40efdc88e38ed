//! The last lines: what the findings leave out, and their sum.

use std::collections::BTreeSet;

use crate::{
    diagnostic::text::{counted, mask_url_credentials, printable},
    inspect::doctor::{Diagnosis, Verdict, coverage::Unread, omissions::Omissions, wording::listed},
    model::{group_kind::GroupKind, kind::ObjectKey},
};

/// The most names in one note.
const MAX_LISTED: usize = 5;

/// `scope` completes "... objects".
pub(crate) fn summary(diagnosis: &Diagnosis, scope: &str) -> String {
    let Diagnosis { findings, omissions, objects, .. } = diagnosis;
    let judged = format!("{} {scope}", counted(objects, "object"));
    if findings.is_empty() {
        let none = match &diagnosis.target {
            Some(target) => format!("No finding is about {target}"),
            None => format!("No finding among the {judged}"),
        };
        return if omissions.may_hide_a_finding() {
            format!("Not everything could be judged. {none}.")
        } else {
            none + "."
        };
    }
    let verdicts: BTreeSet<_> = findings.iter().map(|finding| finding.verdict).collect();
    let count = |verdict: Verdict| {
        format!("{} {}", findings.iter().filter(|finding| finding.verdict == verdict).count(), verdict.word())
    };
    let counts = verdicts.into_iter().map(count).collect::<Vec<_>>().join(", ");
    format!("{} ({counts}) among the {judged}.", counted(findings.len(), "finding"))
}

fn kinds(kinds: &BTreeSet<GroupKind>, most: usize) -> String {
    listed(kinds.iter().map(|kind| if kind.is_pattern() { kind.to_string() } else { kind.kind().to_owned() }), most)
}

fn objects(objects: &BTreeSet<ObjectKey>) -> String {
    listed(objects.iter().map(ToString::to_string), MAX_LISTED)
}

pub(crate) fn notes(diagnosis: &Diagnosis) -> Vec<String> {
    let Omissions {
        under_way,
        perhaps_young,
        young,
        just_met,
        perhaps_due,
        lacking,
        not_entered,
        paused,
        without_status,
        refused,
        too_old,
        failure,
        is_partial,
    } = &diagnosis.omissions;
    let now = diagnosis.now;
    let mut notes = Vec::new();
    for (unread, refused) in refused {
        let why = match unread {
            Unread::Failed(cause) => printable(&mask_url_credentials(cause)).into_owned(),
            Unread::Forbidden | Unread::NotInInput => "forbidden".to_owned(),
        };
        notes.push(format!("Skipped {} ({why}): {}.", counted(refused.len(), "kind"), kinds(refused, 4 * MAX_LISTED)));
    }
    if *is_partial {
        notes.push("Some of the input was left out, so an object may only seem absent, or be stuck unseen.".to_owned());
    }
    if !too_old.is_empty() {
        let versions = listed(too_old.iter(), MAX_LISTED);
        notes.push(format!("The packs do not know {versions}, so those objects were judged by their status alone."));
    }
    if let Some(failure) = failure {
        notes.push(format!("A need was not judged for {}", printable(failure)));
    }
    if !lacking.is_empty() {
        notes.push(format!("Some needs were not judged, since the input has no {}.", kinds(lacking, MAX_LISTED)));
    }
    if !not_entered.is_empty() {
        notes.push(format!(
            "Some needs lead into clusters that only `--read-secrets` enters: {}.",
            objects(not_entered)
        ));
    }
    if !without_status.is_empty() {
        notes.push(format!(
            "Some objects have no status, which may be normal for their kind: {}.",
            kinds(without_status, MAX_LISTED)
        ));
    }
    if !paused.is_empty() {
        notes.push(format!("Not ready, but paused on purpose: {}.", objects(paused)));
    }
    if !perhaps_due.is_empty() {
        let objects = objects(perhaps_due);
        notes.push(format!(
            "Waiting for a time after {now:.0}, the latest in the input; `--now` judges later: {objects}."
        ));
    }
    if *perhaps_young > 0 {
        let count = counted(perhaps_young, "finding");
        notes.push(format!("{count} may be young, but the input does not say when it was taken; `--now` does."));
    }
    if !under_way.is_empty() {
        let count = counted(under_way.len(), "object");
        notes.push(format!(
            "No finding yet for {count} under way, with no failure and for less than 2m: {}. `--older-than 0s` shows those too.",
            objects(under_way)
        ));
    }
    if *young > 0 {
        notes.push(format!("`--older-than` hides {}.", counted(young, "younger finding")));
    }
    if *just_met > 0 {
        notes.push(format!("Run it again for {}, whose wait has only just ended.", counted(just_met, "object")));
    }
    notes
}
