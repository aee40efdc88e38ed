//! Findings that a rule's author has looked at and accepted.

use serde::{Deserialize, de::value::StrDeserializer};

use super::finding::{Code, Finding};
use crate::rules::{Rule, Waiver};

/// Takes the waived findings out, and gives each with its reason. A waiver that has no use becomes a finding.
pub(super) fn apply(rule: &Rule, findings: &mut Vec<Finding>) -> Vec<(Finding, String)> {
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
        let covers = |finding: &Finding| finding.code == known && finding.error.message().contains(matching);
        waived.extend(findings.extract_if(.., |finding| covers(finding)).map(|finding| (finding, reason.clone())));
        if known.needs_only_the_rules() && !waived.iter().any(|(finding, _)| covers(finding)) {
            unused.push(place.error("this waives nothing").help("remove it, or it may hide a later mistake"));
        }
    }
    findings.extend(unused.into_iter().map(|error| Finding::new(Code::UnusedWaiver, error)));
    waived
}
