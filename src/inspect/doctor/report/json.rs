//! A finding as JSON.

use std::borrow::Cow;

use serde::Serialize;

use super::wake_outcome;
use crate::{
    diagnostic::text::printable,
    inspect::doctor::{Finding, Verdict, Wake},
    model::request::KeyJson,
};

/// One line of JSON.
pub(crate) fn json(finding: &Finding) -> String {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Json<'a> {
        verdict: Verdict,
        root: KeyJson<'a>,
        detail: String,
        since: Option<String>,
        holds: Vec<KeyJson<'a>>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        alike: Vec<KeyJson<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        wake: Option<&'a str>,
    }

    let mut holds: Vec<_> = finding.holds.iter().map(|held| held.object).collect();
    holds.sort();
    let json = Json {
        verdict: finding.verdict,
        root: KeyJson::of(&finding.root),
        detail: finding.wake.as_ref().map_or_else(
            || finding.detail.text(),
            |wake| format!("{}\n{}", finding.detail.cause.join("\n"), wake_outcome(wake)),
        ),
        since: finding.since.map(|since| since.to_string()),
        holds: holds.into_iter().map(KeyJson::of).collect(),
        alike: finding.alike.iter().map(KeyJson::of).collect(),
        wake: finding.wake.as_ref().map(|wake| match wake {
            Wake::Moved => "moved",
            Wake::Ignored => "ignored",
            Wake::Deleted => "deleted",
            Wake::Failed(_) => "failed",
        }),
    };
    // JSON need not escape all that steers a terminal, and a name in a file can be anything.
    let text = serde_json::to_string(&json).unwrap_or_default();
    let is_safe = |text: &str| matches!(printable(text), Cow::Borrowed(_));
    let escape = |c: char| if is_safe(&c.to_string()) { c.to_string() } else { format!("\\u{:04x}", u32::from(c)) };
    (if is_safe(&text) { text } else { text.chars().map(escape).collect() }) + "\n"
}
