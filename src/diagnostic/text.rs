//! Small helpers for text that people read.

use std::borrow::Cow;

/// `text` with control and direction characters escaped, so that it cannot steer a terminal.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let escape = |c: char| if steers(c) { c.escape_default().to_string() } else { c.to_string() };
    Cow::Owned(text.chars().map(escape).collect())
}

/// The candidate that `word` is most likely a typo for.
pub(crate) fn closest<T: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let word = word.to_lowercase();
    let allowed = (word.len() / 3).clamp(1, 6);
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        if candidate.len().abs_diff(word.len()) > 64 {
            usize::MAX
        } else if candidate.rsplit('.').next() == Some(&word) {
            1
        } else {
            strsim::osa_distance(&word, &candidate)
        }
    };
    candidates
        .into_iter()
        .map(|candidate| (distance(candidate.as_ref()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by(|a, b| (a.0, a.1.as_ref()).cmp(&(b.0, b.1.as_ref())))
        .map(|(_, candidate)| candidate)
}

/// "did you mean `x`?", if a candidate is close to `word`.
pub(crate) fn did_you_mean<T: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = T>) -> Option<String> {
    closest(word, candidates).map(|candidate| format!("did you mean `{}`?", candidate.as_ref()))
}

/// "1 rule", "2 rules".
pub(crate) fn counted<N: std::fmt::Display>(count: N, noun: &str) -> String {
    let count = count.to_string();
    let ending = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_a_terminal_would_obey() {
        assert_eq!(printable("a\u{1b}[2J\nö"), "a\\u{1b}[2J\\nö");
    }

    #[test]
    fn suggests_slips_and_forgotten_prefixes_but_not_strangers() {
        let names = ["became", "capi.paused"];
        assert_eq!(closest("becmae", names), Some("became"));
        assert_eq!(closest("paused", names), Some("capi.paused"));
        assert_eq!(closest("timestamp", names), None);
    }
}
