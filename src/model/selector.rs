//! Label selectors, in the text form that `kubectl -l` takes. kube prints and matches them, but has no parser.

use std::{collections::BTreeSet, sync::LazyLock};

use kube::core::{Expression, Selector};
use regex::Regex;

use crate::diagnostic::error::{Error, Result};

/// Whether `text` may be the value of a label.
pub(crate) fn is_label_value(text: &str) -> bool {
    let edge = |byte: &u8| byte.is_ascii_alphanumeric();
    let bytes = text.as_bytes();
    bytes.len() <= 63
        && bytes.first().is_none_or(edge)
        && bytes.last().is_none_or(edge)
        && bytes.iter().all(|byte| edge(byte) || b"-_.".contains(byte))
}

/// Whether `text` may be the key of a label or an annotation.
pub(crate) fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("x", text));
    is_dns_name(prefix) && !name.is_empty() && is_label_value(name)
}

/// Whether `text` is a DNS subdomain, as a namespace and most names are.
pub(crate) fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

/// `key=value`, checked, so that neither can add terms of its own to a query.
pub(crate) fn equals(key: &str, value: &str) -> Result<Expression> {
    Ok(Expression::Equal(checked_key(key)?, checked_value(value)?))
}

/// Reads `a=b,c!=d,e,!f,g in (h,i),j notin (k)`.
pub(crate) fn parse(text: &str) -> Result<Selector> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static TERM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^ *(!?) *([^ ,!=()]+)(?: *(==|=|!=) *([^ ,]*)| +(in|notin) *\(([^)]*)\))? *(?:,|$)")
            .expect("a valid pattern")
    });
    let mut terms = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let bad = || {
            Error::new(format!("cannot read the label selector at `{rest}`"))
                .help("terms look like `a=b`, `a!=b`, `a`, `!a`, `a in (b,c)` or `a notin (b,c)`, joined by commas")
        };
        let found = TERM.captures(rest).ok_or_else(bad)?;
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let key = checked_key(part(2))?;
        let set = || part(6).split(',').map(|value| checked_value(value.trim())).collect::<Result<BTreeSet<_>>>();
        terms.push(match (part(1), part(3), part(5)) {
            ("", "", "") => Expression::Exists(key),
            ("!", "", "") => Expression::DoesNotExist(key),
            ("", "!=", _) => Expression::NotEqual(key, checked_value(part(4))?),
            ("", _, "in") => Expression::In(key, set()?),
            ("", _, "notin") => Expression::NotIn(key, set()?),
            ("", _, _) => Expression::Equal(key, checked_value(part(4))?),
            _ => return Err(bad()),
        });
        rest = &rest[part(0).len()..];
    }
    Ok(terms.into_iter().collect())
}

fn checked_key(key: &str) -> Result<String> {
    is_label_key(key).then(|| key.to_owned()).ok_or_else(|| Error::new(format!("`{key}` is not a valid label key")))
}

fn checked_value(value: &str) -> Result<String> {
    is_label_value(value)
        .then(|| value.to_owned())
        .ok_or_else(|| Error::new(format!("`{value}` is not a valid label value")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_kind_of_term() {
        let selector = parse("a==b, x.io/c != d,e,!f,g in (h, i),j notin (k)").unwrap();
        assert_eq!(selector.to_string(), "a=b,x.io/c!=d,e,!f,g in (h,i),j notin (k)");
    }

    #[test]
    fn refuses_what_would_change_a_query() {
        for text in ["a=b&watch=0", "!a=b", "a in b", "a b"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(equals("a", "b,c=d").is_err());
    }
}
