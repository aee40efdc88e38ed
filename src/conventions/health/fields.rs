//! What a status says outside its own conditions: state words, error fields, and the conditions of its parts.

use super::{Evidence, Sign, State, Weight, conditions};
use crate::{
    conventions::words,
    model::value::{Value, reference::PAYLOAD_KEYS},
};

/// How many maps below `status` are read.
const MAX_DEPTH: usize = 4;
/// The last word of a key whose value is a state.
const STATE_KEYS: [&str; 5] = ["health", "phase", "result", "state", "status"];
const BAD_STATES: [&str; 10] =
    ["dead", "disconnected", "down", "inconsistent", "offline", "red", "unavailable", "unready", "warn", "warning"];
const UNSETTLED_STATES: [&str; 5] = ["not", "progress", "progressing", "unknown", "yellow"];
const GOOD_STATES: [&str; 6] = ["active", "green", "ok", "online", "operational", "running"];
const ENDS: [&str; 5] = ["complete", "completed", "finished", "succeeded", "successful"];
/// Under a key with one of these words is the past, a copy of a spec, or what another system says of its own things.
const NOT_OURS: [&str; 7] = ["deprecated", "history", "previous", "provider", "spec", "template", "validate"];

pub(super) fn read(status: &Value, evidence: &mut Evidence) {
    let mut reader = Reader { evidence, path: Vec::new() };
    reader.read_scalars(status);
    if reader.evidence.claim != State::Completed {
        reader.read_parts(status);
    }
}

/// A `reason` and a `message` may hold anything, so they count only beside another sign, or where there is nothing else.
pub(super) fn read_message(status: &Value, evidence: &mut Evidence) {
    let [reason, message] = ["reason", "message"].map(|key| text_of(status.field(key)));
    let text = if message.is_empty() { reason } else { message };
    let is_explained = |sign: &Sign| sign.message == text;
    if !text.is_empty() && !evidence.signs.iter().any(is_explained) {
        let has_failed = match evidence.state() {
            State::Failed | State::NotReady => words::tells_of_failure(reason) || words::tells_of_failure(text),
            State::Silent => words::tells_of_error(text),
            _ => false,
        };
        let weight = if has_failed { Weight::Failure } else { Weight::Minor };
        let (key, reason) = if message.is_empty() { ("reason", "") } else { ("message", reason) };
        let subject = format!("status.{key}").into();
        evidence.signs.push(Sign { subject, reason: reason.into(), ..Sign::sentence(weight, text) });
    }
}

/// The text, or the first of a list of texts, or the message in a map or in the first of a list of maps.
fn text_of(value: &Value) -> &str {
    let first = value.items().first().unwrap_or(value);
    let inside = ["message", "description"].into_iter().map(|key| first.field(key).as_str());
    [first.as_str()].into_iter().chain(inside).find(|text| !text.is_empty()).unwrap_or_default()
}

fn is_error_key(key: &str) -> bool {
    let last = words::last(key);
    words::is_among(last, &["err", "error", "errors"])
        || words::is_among(last, &["description", "message", "msg", "reason"])
            && words::has_any(key, &["err", "error", "failure"])
}

struct Reader<'e, 'v> {
    evidence: &'e mut Evidence,
    /// The keys from `status` to the map that is being read.
    path: Vec<&'v str>,
}

impl<'v> Reader<'_, 'v> {
    /// The path of a field of `part`, with the name of that if it has one.
    fn subject(&self, part: &Value, key: &str) -> String {
        let name = part.field("name").as_str();
        let name = if name.is_empty() || self.path.is_empty() { String::new() } else { format!("[{name}]") };
        let above: String = self.path.iter().flat_map(|key| [".", key]).collect();
        format!("status{above}{name}.{key}")
    }

    /// A part that has failed need not matter to an object that says that it is ready, and an earlier error does not.
    fn weight_of_failure(&self, key: &str) -> Weight {
        let mut keys = self.path.iter().chain([&key]);
        let may_be_stale = !self.path.is_empty() || key.starts_with("last");
        let is_of_health = keys.any(|key| words::has_any(key, &["health"]));
        if self.evidence.claim == State::Well && may_be_stale && !is_of_health {
            Weight::Minor
        } else {
            Weight::Failure
        }
    }

    fn read_scalars(&mut self, part: &'v Value) {
        // What a `lastError` weighs depends on what the other fields claim.
        let (past, present): (Vec<_>, Vec<_>) = part.entries().iter().partition(|(key, _)| key.starts_with("last"));
        for (key, value) in present.into_iter().chain(past) {
            let text = text_of(value);
            match value {
                Value::Bool(is_so) if self.path.is_empty() && ["healthy", "ready"].contains(&key.as_str()) => {
                    if *is_so {
                        self.evidence.claim(State::Well);
                    } else {
                        let subject = self.subject(part, key).into();
                        let sign = Sign { subject, value: "false".into(), ..Sign::sentence(Weight::NotReady, "") };
                        self.evidence.signs.push(sign);
                    }
                }
                _ if text.is_empty() => {}
                _ if is_error_key(key) && !words::is_among(text, &["false", "none", "ok"]) => {
                    let sign = Sign::sentence(self.weight_of_failure(key), text);
                    self.evidence.signs.push(Sign { subject: self.subject(part, key).into(), ..sign });
                }
                Value::Text(_) if words::is_among(words::last(key), &STATE_KEYS) => self.read_state(part, key, text),
                _ => {}
            }
        }
    }

    fn read_state(&mut self, part: &Value, key: &str, text: &str) {
        let is_of_whole = match self.path[..] {
            [] => true,
            [only] => words::is_among(only, &STATE_KEYS),
            _ => false,
        };
        // A status may have a state for each of its stages, of which only the plain one tells where the object is.
        let is_main = is_of_whole
            && (words::split(key).count() == 1 || words::has_any(key, &["current", "overall", "printable"]));
        let weight = if words::tells_of_failure(text) || words::has_any(text, &BAD_STATES) {
            self.weight_of_failure(key)
        } else if !is_main {
            return;
        } else if words::tells_of_pause(text) {
            self.evidence.claim(State::Paused);
            Weight::Pause
        } else if words::tells_of_activity(text) {
            Weight::Activity
        } else if words::split(text).any(|word| words::is_among(word, &UNSETTLED_STATES)) {
            Weight::NotReady
        } else {
            if words::is_among(text, &ENDS) {
                self.evidence.claim(State::Completed);
            } else if words::has_any(text, &GOOD_STATES) || words::split(text).any(conditions::is_good_word) {
                self.evidence.claim(State::Well);
            }
            return;
        };
        let beside = ["message", "description", "reason"].into_iter().map(|key| text_of(part.field(key)));
        let message = beside.into_iter().find(|text| !text.is_empty()).unwrap_or_default();
        let weight = if weight < Weight::Pause && words::tells_of_failure(message) { Weight::Failure } else { weight };
        let subject = self.subject(part, key).into();
        self.evidence.signs.push(Sign { subject, value: text.into(), ..Sign::sentence(weight, message) });
    }

    fn read_parts(&mut self, part: &'v Value) {
        for (key, value) in part.entries() {
            let is_skipped = !matches!(value, Value::Map(_) | Value::List(_))
                || self.path.len() == MAX_DEPTH
                || key == "conditions"
                || conditions::is_version(key)
                || PAYLOAD_KEYS.contains(&key.as_str())
                || is_error_key(key)
                || words::has_any(key, &NOT_OURS);
            if is_skipped {
                continue;
            }
            self.path.push(key);
            let inner = if let Value::List(items) = value { items } else { std::slice::from_ref(value) };
            for inner in inner {
                self.read_conditions(inner);
                self.read_scalars(inner);
                self.read_parts(inner);
            }
            self.path.pop();
        }
    }

    fn read_conditions(&mut self, part: &Value) {
        for condition in part.field("conditions").items() {
            if let Some(sign) =
                conditions::sign(condition, State::Silent).filter(|sign| sign.weight <= Weight::NotReady)
            {
                let subject = self.subject(part, &sign.subject).into();
                self.evidence.signs.push(Sign { subject, ..sign });
            }
        }
    }
}
