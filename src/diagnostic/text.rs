//! Small helpers for text that people read.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};

/// `text` with `***` for the passwords and tokens in its URLs.
pub(crate) fn mask_url_credentials(text: &str) -> Cow<'_, str> {
    replace_url_credentials(text, |_| "***".to_owned())
}

#[expect(clippy::expect_used, reason = "the pattern is a constant")]
pub(crate) fn replace_url_credentials(text: &str, replace: impl Fn(&str) -> String) -> Cow<'_, str> {
    // Each form has three groups: what comes before the credential, the credential, and what comes after it.
    static CREDENTIAL: LazyLock<Regex> = LazyLock::new(|| {
        let token_or_password = r#"(https?://)([^\s/"]+)(@)"#;
        let password = r#"(://)([^\s/:"]*:[^\s/"]+)(@)"#;
        let in_query = r#"([?&][a-zA-Z_-]*(?i-u:token|sig|signature|password|secret|key)=)([^\s&"']+)()"#;
        Regex::new(&[token_or_password, password, in_query].join("|")).expect("the pattern is valid")
    });
    if !text.contains("://") {
        return Cow::Borrowed(text);
    }
    CREDENTIAL.replace_all(text, |found: &Captures<'_>| {
        let (_, [before, credential, after]) = found.extract();
        format!("{before}{}{after}", replace(credential))
    })
}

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
