//! The result of a check, for people and as JSON.

use std::collections::BTreeMap;

use annotate_snippets::{Level, Renderer};
use serde_json::{Value as Json, json};

use super::{
    finding::Finding,
    wake_ups::{Coverage, Outcome},
};
use crate::{
    diagnostic::text::{counted, printable},
    language::rules::RuleOrWait,
    model::group_kind::GroupKind,
    verify::explain::style::Palette,
};

#[derive(Debug, Default)]
pub(crate) struct Report {
    pub rules: Vec<RuleReport>,
    /// The kinds whose fields could not be checked, and why.
    pub unchecked: BTreeMap<GroupKind, String>,
    /// The kinds that a chain could not be tried on, and why.
    pub unsampled: BTreeMap<GroupKind, String>,
}

#[derive(Debug)]
pub(crate) struct RuleReport {
    pub rule: RuleOrWait,
    pub findings: Vec<Finding>,
    /// Each with the reason that its waiver gives.
    pub waived: Vec<(Finding, String)>,
    /// What became of its `waitsFor`, if it has one.
    pub outcome: Option<Outcome>,
    /// The rule as a wait, where that would serve better.
    pub as_wait: Option<String>,
}

impl RuleReport {
    fn coverage(&self) -> Option<&Coverage> {
        if let Some(Outcome::Proved(coverage)) = &self.outcome { Some(coverage) } else { None }
    }

    /// What there is to say besides its findings.
    fn draw(&self, palette: Palette) -> String {
        let name = printable(&self.rule.name);
        let mut lines = Vec::new();
        for (finding, reason) in &self.waived {
            lines.push(format!("{}    {name}: {}", palette.warn("waived"), printable(finding.error.message())));
            lines.push(format!("          because: {}", printable(reason)));
        }
        if let Some(Coverage { covered, assumed, not_covered }) = self.coverage() {
            lines.push(format!("{}    {name}: it fires whenever `waitsFor` comes to hold", palette.good("proved")));
            let parts =
                [("covered", covered), ("assumed", &assumed.iter().cloned().collect()), ("not covered", not_covered)];
            for (label, texts) in parts {
                lines.extend(texts.iter().map(|text| format!("          {label}: {}", printable(text))));
            }
        }
        if let Some(wait) = &self.as_wait {
            let advice = "this is better written as a wait, from which every watch follows:";
            lines.push(format!("{}      {name}: {advice}\n\n{wait}", palette.strong("note")));
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }
}

impl Report {
    pub fn findings(&self) -> impl Iterator<Item = (&RuleOrWait, &Finding)> {
        self.rules.iter().flat_map(|checked| checked.findings.iter().map(|finding| (&checked.rule, finding)))
    }

    pub fn faults(&self) -> usize {
        self.findings().filter(|(_, finding)| finding.is_fault).count()
    }

    pub fn warnings(&self) -> usize {
        self.findings().count() - self.faults()
    }

    pub fn draw(&self, palette: Palette) -> String {
        let renderer = if palette.coloured { Renderer::styled() } else { Renderer::plain() };
        let findings = self.findings().map(|(_, finding)| {
            finding.error.render(if finding.is_fault { Level::ERROR } else { Level::WARNING }, &renderer) + "\n\n"
        });
        let notes = self.rules.iter().map(|checked| checked.draw(palette));
        let gaps =
            [("unchecked", &self.unchecked), ("unsampled", &self.unsampled)].into_iter().flat_map(|(word, kinds)| {
                kinds
                    .iter()
                    .map(move |(kind, reason)| format!("{} {kind}: {}\n", palette.warn(word), printable(reason)))
            });
        let waits = self.rules.iter().filter(|checked| checked.rule.as_wait().is_some()).count();
        let checked = [(self.rules.len() - waits, "rule"), (waits, "wait")].into_iter().filter(|(count, _)| *count > 0);
        let counts = checked.chain([(self.faults(), "fault"), (self.warnings(), "warning")]);
        let totals = counts.map(|(count, noun)| counted(count, noun)).collect::<Vec<_>>().join(", ") + "\n";
        let logic = (waits > 0).then(|| {
            format!("{}      only `kubewake test` can tell whether a wait's logic is right\n", palette.strong("note"))
        });
        findings.chain(notes).chain(gaps).chain(logic).chain([totals]).collect()
    }

    pub fn to_json(&self) -> Json {
        let each = |of: &dyn Fn(&RuleReport) -> Vec<Json>| self.rules.iter().flat_map(of).collect::<Vec<_>>();
        let kinds = |kinds: &BTreeMap<GroupKind, String>| {
            kinds.iter().map(|(kind, reason)| json!({"kind": kind.to_string(), "reason": reason})).collect::<Vec<_>>()
        };
        let word = |outcome: &Outcome| match outcome {
            Outcome::Proved(_) => "proved",
            Outcome::Missed => "missed",
            Outcome::NotProved => "not proved",
        };
        let with = |mut json: Json, key: &str, value: &str| {
            json[key] = value.into();
            json
        };
        json!({
            "faults": self.faults(),
            "warnings": self.warnings(),
            "rules": each(&|it| vec![json!({"name": it.rule.name, "waitsFor": it.outcome.as_ref().map(word)})]),
            "findings": self.findings().map(|(rule, finding)| finding_to_json(rule, finding)).collect::<Vec<_>>(),
            "waived": each(&|it| {
                it.waived.iter().map(|(finding, why)| with(finding_to_json(&it.rule, finding), "reason", why)).collect()
            }),
            "proofs": each(&|it| it.coverage().iter().map(|proof| with(json!(proof), "rule", &it.rule.name)).collect()),
            "asWaits": each(&|it| it.as_wait.iter().map(|wait| json!({"rule": it.rule.name, "yaml": wait})).collect()),
            "unchecked": kinds(&self.unchecked),
            "unsampled": kinds(&self.unsampled),
        })
    }
}

fn finding_to_json(rule: &RuleOrWait, Finding { code, is_fault, error, counterexample }: &Finding) -> Json {
    let place = error.place().unwrap_or(&rule.place);
    let mut json = json!({
        "rule": rule.name,
        "severity": if *is_fault { "fault" } else { "warning" },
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
