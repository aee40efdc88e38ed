//! The words in a condition's type, a reason or a message, and what they mean.

/// How the words start that tell of a failure.
const FAILURE_STEMS: [&str; 22] = [
    "abort",
    "corrupt",
    "crash",
    "deadlock",
    "degraded",
    "error",
    "evicted",
    "exceed",
    "exhaust",
    "fail",
    "fault",
    "insufficient",
    "invalid",
    "misconfig",
    "mismatch",
    "oomkill",
    "unauthori",
    "unhealthy",
    "unreachable",
    "unschedulable",
    "unsupported",
    "violat",
];
const FAILURE_WORDS: [&str; 20] = [
    "backoff",
    "broken",
    "cannot",
    "conflict",
    "conflicted",
    "conflicts",
    "critical",
    "denied",
    "err",
    "expired",
    "fatal",
    "forbidden",
    "lost",
    "missing",
    "pressure",
    "refused",
    "rejected",
    "stalled",
    "timeout",
    "unable",
];
const FAILURE_PAIRS: [[&str; 2]; 9] = [
    ["back", "off"],
    ["could", "not"],
    ["limit", "reached"],
    ["not", "allowed"],
    ["not", "exist"],
    ["not", "found"],
    ["not", "permitted"],
    ["oom", "killed"],
    ["timed", "out"],
];
const NEGATIONS: [&str; 4] = ["no", "non", "not", "without"];
const ACTIVITIES: [&str; 21] = [
    "creating",
    "deleting",
    "deploying",
    "initializing",
    "installing",
    "issuing",
    "pending",
    "provisioning",
    "reconciling",
    "remediating",
    "resizing",
    "restarting",
    "rolling",
    "scaling",
    "starting",
    "stopping",
    "terminating",
    "uninstalling",
    "updating",
    "upgrading",
    "waiting",
];
const PAUSES: [&str; 5] = ["hibernated", "hibernating", "paused", "stopped", "suspended"];

/// The words of `camelCase`, `UPPER_CASE` or a sentence.
pub(crate) fn split(text: &str) -> impl Iterator<Item = &str> {
    let bytes = text.as_bytes();
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(u8::is_ascii_alphabetic)?;
        let is_lower = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_lowercase);
        // In `DNSReady`, the last capital of a run starts the next word.
        let goes_on = |at: usize| {
            is_lower(at) || bytes.get(at).is_some_and(u8::is_ascii_uppercase) && !is_lower(at - 1) && !is_lower(at + 1)
        };
        end = start + 1;
        while goes_on(end) {
            end += 1;
        }
        Some(&text[start..end])
    })
}

pub(crate) fn last(text: &str) -> &str {
    split(text).last().unwrap_or_default()
}

pub(crate) fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Whether `word` is `singular` or its plural, in any case.
pub(crate) fn is_form_of(word: &str, singular: &str) -> bool {
    let has_ending = |stem: &str, endings: &[&str]| {
        word.split_at_checked(stem.len())
            .is_some_and(|(start, ending)| start.eq_ignore_ascii_case(stem) && is_among(ending, endings))
    };
    has_ending(singular, &["", "s", "es"]) || singular.strip_suffix('y').is_some_and(|stem| has_ending(stem, &["ies"]))
}

fn has_stem(word: &str, stems: &[&str]) -> bool {
    stems.iter().any(|stem| word.get(..stem.len()).is_some_and(|start| start.eq_ignore_ascii_case(stem)))
}

/// Whether a word passes `test`, given the word before it, and is not negated as in `NoDataConflict`.
fn affirms(text: &str, test: impl Fn(&str, &str) -> bool) -> bool {
    let mut before = ["", ""];
    split(text).any(|word| {
        let [earlier, previous] = before;
        before = [previous, word];
        let is_negated = is_among(previous, &NEGATIONS) || earlier.eq_ignore_ascii_case("no");
        is_pair(previous, word) && test(previous, word) || !is_negated && test("", word)
    })
}

fn is_pair(first: &str, second: &str) -> bool {
    FAILURE_PAIRS.iter().any(|[a, b]| a.eq_ignore_ascii_case(first) && b.eq_ignore_ascii_case(second))
}

/// Whether one of `words` is in `text`, and is not negated.
pub(crate) fn has_any(text: &str, words: &[&str]) -> bool {
    affirms(text, |_, word| is_among(word, words))
}

pub(crate) fn tells_of_failure(text: &str) -> bool {
    affirms(text, |previous, word| {
        !word.eq_ignore_ascii_case("failover")
            && (is_pair(previous, word) || has_stem(word, &FAILURE_STEMS) || is_among(word, &FAILURE_WORDS))
    })
}

/// The narrower test, for where a failure is not expected.
pub(crate) fn tells_of_error(text: &str) -> bool {
    has_any(text, &["error", "errored", "errors", "failed", "failing", "failure", "failures"])
}

pub(crate) fn tells_of_activity(text: &str) -> bool {
    has_any(text, &ACTIVITIES)
}

pub(crate) fn tells_of_pause(text: &str) -> bool {
    has_any(text, &PAUSES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_end_at_capitals_and_at_what_is_no_letter() {
        let words: Vec<_> = split("EKSControlPlane_READY, é2b x").collect();
        assert_eq!(words, ["EKS", "Control", "Plane", "READY", "b", "x"]);
    }

    #[test]
    fn a_negated_failure_is_none() {
        for text in ["CrashLoopBackOff", "HEALTH_ERR", "secret \"a\" not found", "OOMKilled", "ConfigError"] {
            assert!(tells_of_failure(text), "{text}");
        }
        for text in ["NoDataConflict", "NotDegraded", "FailoverReady", "Terraform", "NotReady", "Default"] {
            assert!(!tells_of_failure(text), "{text}");
        }
    }
}
