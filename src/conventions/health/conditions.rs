//! What conditions mean. Most are good when True, but the type's words decide.

use smol_str::SmolStr;

use super::{Evidence, Sign, State, Weight, time};
use crate::{conventions::words, model::value::Value};

/// The types that speak for the whole object.
const MAIN: [&str; 9] =
    ["Accepted", "Admitted", "Available", "Established", "Healthy", "Programmed", "Ready", "Reconciled", "Synced"];
/// The types that say that a task has run to its end.
const ENDS: [&str; 3] = ["Complete", "Completed", "Succeeded"];
/// A type with one of these words is good when True.
const GOOD: [&str; 20] = [
    "accepted",
    "admitted",
    "applied",
    "approved",
    "available",
    "bound",
    "configured",
    "connected",
    "deployed",
    "established",
    "healthy",
    "initialized",
    "installed",
    "programmed",
    "provisioned",
    "ready",
    "reconciled",
    "resolved",
    "synced",
    "valid",
];
/// A type with one of these is bad when True, though they tell of no failure in a reason.
const BAD: [&str; 9] =
    ["blocked", "frequent", "offline", "outdated", "problem", "readonly", "remaining", "unavailable", "unknown"];

/// What a type's being True means.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Main,
    End,
    Good,
    Bad(Weight),
    Activity,
    Pause,
    Unclear,
}

impl Meaning {
    fn of(name: &str) -> Self {
        // A prefix says whose it is, as in `example.com/Ready`.
        let name = name.rsplit('/').next().unwrap_or(name);
        let is_negated = words::split(name).any(|word| words::is_among(word, &["not", "non"]));
        if words::is_among(name, &MAIN) {
            Self::Main
        } else if words::is_among(name, &ENDS) {
            Self::End
        } else if words::is_among(words::last(name), &GOOD) && !is_negated {
            Self::Good
        } else if words::tells_of_failure(name) {
            Self::Bad(Weight::Failure)
        } else if words::tells_of_pause(name) {
            Self::Pause
        } else if words::has_any(name, &BAD) || is_negated && words::split(name).any(is_good_word) {
            Self::Bad(Weight::NotReady)
        } else if words::has_any(name, &GOOD) || words::has_any(name, &["succeeded", "successful"]) {
            Self::Good
        } else if words::tells_of_activity(name) && !words::has_any(name, &["active", "limited"]) {
            Self::Activity
        } else {
            Self::Unclear
        }
    }
}

pub(super) fn is_good_word(word: &str) -> bool {
    words::is_among(word, &GOOD)
}

/// An API that is moving to a new style of status has that under `status.VERSION`. It comes first.
pub(super) fn styles(status: &Value) -> impl Iterator<Item = &Value> {
    let versions = status.entries().iter().filter(|(key, _)| is_version(key)).map(|(_, newer)| newer);
    versions.chain([status])
}

pub(super) fn is_version(key: &str) -> bool {
    key.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

pub(super) fn all(status: &Value) -> impl Iterator<Item = &Value> {
    styles(status).flat_map(|status| status.field("conditions").items())
}

/// Reads the object's own conditions.
pub(super) fn read(status: &Value, evidence: &mut Evidence) {
    let mut conditions: Vec<&Value> = Vec::new();
    for style in styles(status) {
        let newer = conditions.len();
        for condition in style.field("conditions").items() {
            if conditions[..newer].iter().all(|known| known.field("type") != condition.field("type")) {
                conditions.push(condition);
            }
        }
    }
    let claims = |condition: &Value| match Meaning::of(condition.field("type").as_str()) {
        Meaning::Main if truth(condition) == "True" => State::Well,
        Meaning::End if truth(condition) == "True" => State::Completed,
        _ => State::Silent,
    };
    let is_ready = conditions.iter().any(|it| is_about_readiness(it) && truth(it) == "True");
    let has_readiness = conditions.iter().any(|it| is_about_readiness(it));
    let mut signs = Vec::new();
    for condition in conditions {
        // What also has a readiness goes on running once one of its tasks is complete.
        evidence.claim(match claims(condition) {
            State::Completed if has_readiness => State::Silent,
            claim => claim,
        });
        signs.extend(sign(condition, if is_ready { State::Well } else { State::Silent }));
    }
    if signs.iter().any(|sign| sign.weight == Weight::Pause) {
        evidence.claim(State::Paused);
    }
    // A summary says "* Type: message" of each of the others.
    let is_summary = |sign: &Sign| {
        let first = sign.message.strip_prefix("* ").and_then(|rest| rest.split_once(':'));
        first.is_some_and(|(name, _)| signs.iter().any(|other| other.subject == name && other != sign))
    };
    let summaries: Vec<_> = signs.iter().map(is_summary).collect();
    let mut signs: Vec<_> = signs.into_iter().zip(summaries).collect();
    signs.sort_by_key(|(sign, is_summary)| (*is_summary, sign.subject != "Ready"));
    evidence.signs.extend(signs.into_iter().map(|(sign, is_summary)| {
        if is_summary {
            Sign { weight: sign.weight.max(Weight::NotReady), message: SmolStr::default(), ..sign }
        } else {
            sign
        }
    }));
}

fn is_about_readiness(condition: &Value) -> bool {
    words::is_among(condition.field("type").as_str(), &["Ready", "Available"])
}

/// `True`, `False`, or whatever else it says. One without a status is there only while it holds.
fn truth(condition: &Value) -> &str {
    match condition.field("status") {
        Value::Absent if condition.field("phase").is_absent() && condition.field("state").is_absent() => "True",
        Value::Bool(true) => "True",
        Value::Bool(false) => "False",
        status => {
            ["True", "False"].into_iter().find(|it| it.eq_ignore_ascii_case(status.as_str())).unwrap_or(status.as_str())
        }
    }
}

/// What is amiss by one condition, of an object that makes this `claim` of itself as a whole.
pub(super) fn sign(condition: &Value, claim: State) -> Option<Sign> {
    let [name, reason, message, severity] =
        ["type", "reason", "message", "severity"].map(|key| condition.field(key).as_str());
    let status = truth(condition);
    let is_well = claim == State::Well;
    let has_failed = || severity == "Error" || words::tells_of_failure(reason) || words::tells_of_failure(message);
    let weight = match (Meaning::of(name), status) {
        (_, "") => return None,
        (Meaning::Bad(Weight::NotReady), "True") if has_failed() => Weight::Failure,
        (Meaning::Bad(weight), "True") => weight,
        (Meaning::Pause, "True") => Weight::Pause,
        (Meaning::Activity, "True") if is_well && !words::has_any(name, &["reconciling", "rolling", "scaling"]) => {
            Weight::Minor
        }
        (Meaning::Activity, "True") => Weight::Activity,
        (Meaning::Main | Meaning::End, "True") if words::tells_of_error(reason) => Weight::Failure,
        (Meaning::Unclear, "True") if !is_well && words::tells_of_failure(reason) => Weight::Failure,
        (_, "True") | (Meaning::Bad(_) | Meaning::Pause | Meaning::Activity, "False") => return None,
        (Meaning::Main, "False") if words::tells_of_pause(reason) => Weight::Pause,
        (Meaning::Main | Meaning::End, "False") if has_failed() => Weight::Failure,
        (Meaning::Main, "False") => Weight::NotReady,
        (Meaning::End, "False") if words::is_among(name, &["Succeeded"]) => Weight::Failure,
        (Meaning::Good, "False") if !is_well && has_failed() => Weight::Failure,
        (_, "False") if words::tells_of_error(reason) || severity == "Error" => Weight::Failure,
        (Meaning::Good, "False") if !is_well && !words::has_any(reason, &["disabled"]) => Weight::NotReady,
        (_, "False") if (!is_well || name == "Progressing") && words::tells_of_failure(reason) => Weight::Failure,
        (_, "False") if name == "Progressing" => return None,
        // Healthy objects keep an `Available` that is Unknown for good.
        (Meaning::Main, _) if is_well || name == "Available" => Weight::Minor,
        (Meaning::Main, _) if words::tells_of_failure(reason) => Weight::Failure,
        (Meaning::Main, _) => Weight::NotReady,
        _ => Weight::Minor,
    };
    Some(Sign {
        weight,
        subject: if name.is_empty() { "A condition".into() } else { name.into() },
        value: status.into(),
        reason: reason.into(),
        message: message.into(),
        since: time(condition.field("lastTransitionTime")),
    })
}
