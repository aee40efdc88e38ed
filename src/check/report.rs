//! The result of a check, for people and as JSON.

use std::{collections::BTreeMap, sync::Arc};

use annotate_snippets::{Level, Renderer};
use serde_json::{Value as Json, json};

use super::finding::{Code, Finding};
use crate::{
    diagnostic::text::{counted, printable},
    explain::style::Palette,
    model::group_kind::GroupKind,
    rules::Rule,
};

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub rules: Vec<RuleReport>,
    /// The kinds whose fields could not be checked, and why.
    pub unchecked: BTreeMap<GroupKind, String>,
}

#[derive(Debug)]
pub(crate) struct RuleReport {
    pub rule: Arc<Rule>,
    pub findings: Vec<Finding>,
}

impl RuleReport {
    /// What became of its `waitsFor`, if it has one.
    fn proof(&self) -> Option<&'static str> {
        let found = |code| self.findings.iter().any(|finding| finding.code == code);
        self.rule.waits_for.as_ref().map(|_| match (found(Code::MissedWakeUp), found(Code::NotProved)) {
            (true, _) => "missed",
            (_, true) => "not proved",
            _ => "proved",
        })
    }
}

impl Report {
    pub fn findings(&self) -> impl Iterator<Item = (&Rule, &Finding)> {
        self.rules.iter().flat_map(|checked| checked.findings.iter().map(|finding| (&*checked.rule, finding)))
    }

    pub fn faults(&self) -> usize {
        self.findings().filter(|(_, finding)| finding.code.is_fault()).count()
    }

    fn warnings(&self) -> usize {
        self.findings().count() - self.faults()
    }

    pub fn draw(&self, palette: Palette) -> String {
        let renderer = if palette.coloured { Renderer::styled() } else { Renderer::plain() };
        let findings = self.findings().map(|(_, finding)| {
            finding.error.render(if finding.code.is_fault() { Level::ERROR } else { Level::WARNING }, &renderer)
                + "\n\n"
        });
        let proved = self.rules.iter().filter(|checked| checked.proof() == Some("proved")).map(|checked| {
            let name = printable(&checked.rule.name);
            format!("{}    {name}: `when` passes whenever `waitsFor` comes to hold\n", palette.good("proved"))
        });
        let unchecked = (self.unchecked.iter())
            .map(|(kind, reason)| format!("{} {kind}: {}\n", palette.warn("unchecked"), printable(reason)));
        let counts = [(self.rules.len(), "rule"), (self.faults(), "fault"), (self.warnings(), "warning")];
        let totals = counts.map(|(count, noun)| counted(count, noun)).join(", ") + "\n";
        findings.chain(proved).chain(unchecked).chain([totals]).collect()
    }

    pub fn to_json(&self) -> Json {
        let rules = self.rules.iter().map(|checked| json!({"name": checked.rule.name, "waitsFor": checked.proof()}));
        let unchecked = self.unchecked.iter().map(|(kind, reason)| json!({"kind": kind.to_string(), "reason": reason}));
        json!({
            "faults": self.faults(),
            "warnings": self.warnings(),
            "rules": rules.collect::<Vec<_>>(),
            "findings": self.findings().map(|(rule, finding)| finding_to_json(rule, finding)).collect::<Vec<_>>(),
            "unchecked": unchecked.collect::<Vec<_>>(),
        })
    }
}

fn finding_to_json(rule: &Rule, Finding { code, error, counterexample }: &Finding) -> Json {
    let place = error.place().unwrap_or(&rule.place);
    let mut json = json!({
        "rule": rule.name,
        "severity": if code.is_fault() { "fault" } else { "warning" },
        "code": code,
        "file": place.source.name,
        "line": place.line(),
        "column": place.column(),
        "message": error.message(),
        "help": error.helps(),
    });
    if let Some(example) = counterexample {
        json["counterexample"] = json!({
            "description": example.description,
            "event": if example.old.is_some() { "update" } else { "create" },
            "oldObject": example.old,
            "object": example.new,
            "changes": example.changes,
        });
    }
    json
}
