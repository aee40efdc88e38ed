//! Findings that a rule's author has looked at and accepted.

use serde::{Deserialize, de::value::StrDeserializer};

use super::finding::{Code, Finding};
use crate::{
    diagnostic::error::Place,
    language::rules::{RuleOrWait, Waiver},
};

/// Takes the waived findings out, and gives each with its reason. A waiver that has no use becomes a finding.
pub(super) fn apply(rule: &RuleOrWait, findings: &mut Vec<Finding>) -> Vec<(Finding, String)> {
    let mut waived: Vec<(Finding, String)> = Vec::new();
    let mut unused = Vec::new();
    for Waiver { code, matching, reason, place } in &rule.waivers {
        let known = match Code::deserialize(StrDeserializer::<serde::de::value::Error>::new(code)) {
            Ok(known) => known,
            Err(cause) => {
                let codes = cause.to_string().split_once("expected ").map(|(_, codes)| format!("a code is {codes}"));
                unused.push(place.error(format!("no finding has the code `{code}`")).maybe_help(codes));
                continue;
            }
        };
        let covers = |finding: &Finding| finding.code == known && (matching.is_empty() || is_about(finding, matching));
        waived.extend(findings.extract_if(.., |finding| covers(finding)).map(|finding| (finding, reason.clone())));
        if waived.iter().any(|(finding, _)| covers(finding)) {
            continue;
        }
        let is_quoted = |finding: &&Finding| finding.code == known && finding.error.message().contains(matching);
        if let Some(quoted) = findings.iter().find(is_quoted) {
            let error = place.error(format!("`{matching}` is a part of a message, which `matching` does not compare"));
            let help = match subjects(quoted).first() {
                Some(subject) => format!("write `matching: {}`", serde_json::Value::from(*subject)),
                None => "leave out `matching`".to_owned(),
            };
            unused.push(error.help(help));
        } else if known.needs_only_the_rules() {
            unused.push(place.error("this waives nothing").help("remove it, or it may hide a later mistake"));
        }
    }
    findings.extend(unused.into_iter().map(|error| Finding::new(Code::UnusedWaiver, error)));
    waived
}

/// What a waiver can name a finding by. A message's wording may change, and these come from the rules alone.
fn subjects(finding: &Finding) -> Vec<&str> {
    match &finding.counterexample {
        Some(example) if example.old.is_none() => vec!["create"],
        Some(example) => example.changes.iter().map(|change| change.field.as_str()).chain(["update"]).collect(),
        None => finding.error.place().map(|place| &place.source.text[place.range.clone()]).into_iter().collect(),
    }
}

fn is_about(finding: &Finding, matching: &str) -> bool {
    if finding.counterexample.is_some() {
        return subjects(finding).contains(&matching);
    }
    // Of a field's path, only the faulty name is underlined.
    finding.error.place().is_some_and(|Place { source, range }| {
        source.text[range.clone()].contains(matching) || source.text[..range.end].ends_with(matching)
    })
}
