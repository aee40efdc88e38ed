//! Label selectors, in the text form that `kubectl -l` takes. kube has no parser, and neither `>` nor `<`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::LazyLock,
};

use kube::core::{Expression, SelectorExt};
use regex::Regex;

use crate::diagnostic::error::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Selector {
    pub terms: kube::core::Selector,
    pub bounds: Vec<Bound>,
}

/// `key>limit` or `key<limit`. A label that is no integer does not match.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Bound {
    pub key: String,
    pub sign: char,
    pub limit: i64,
}

impl Selector {
    pub fn selects_all(&self) -> bool {
        self.terms.selects_all() && self.bounds.is_empty()
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let is_within = |Bound { key, sign, limit }: &Bound| {
            let number = labels.get(key).and_then(|value| value.parse::<i64>().ok());
            number.is_some_and(|number| if *sign == '>' { number > *limit } else { number < *limit })
        };
        self.terms.matches(labels) && self.bounds.iter().all(is_within)
    }

    pub fn extend(&mut self, other: Self) {
        self.terms.extend(other.terms);
        self.bounds.extend(other.bounds);
    }
}

impl FromIterator<Expression> for Selector {
    fn from_iter<I: IntoIterator<Item = Expression>>(terms: I) -> Self {
        Self { terms: terms.into_iter().collect(), bounds: Vec::new() }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = (!self.terms.selects_all()).then(|| self.terms.to_string());
        let bounds = self.bounds.iter().map(|Bound { key, sign, limit }| format!("{key}{sign}{limit}"));
        f.write_str(&terms.into_iter().chain(bounds).collect::<Vec<_>>().join(","))
    }
}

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

/// kube's selector, checked in the same way.
pub(crate) fn checked(terms: &kube::core::Selector) -> Result<Selector> {
    for term in terms.clone() {
        let (key, values) = match term {
            Expression::In(key, values) | Expression::NotIn(key, values) => (key, values),
            Expression::Equal(key, value) | Expression::NotEqual(key, value) => (key, BTreeSet::from([value])),
            Expression::Exists(key) | Expression::DoesNotExist(key) => (key, BTreeSet::new()),
        };
        checked_key(&key)?;
        for value in &values {
            checked_value(value)?;
        }
    }
    Ok(Selector { terms: terms.clone(), bounds: Vec::new() })
}

/// Reads `a=b,c!=d,e,!f,g in (h,i),j notin (k),l>1`.
pub(crate) fn parse(text: &str) -> Result<Selector> {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    static TERM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^ *(!?) *([^ ,!=()<>]+)(?: *(==|=|!=|<|>) *([^ ,]*)| +(in|notin) *\(([^)]*)\))? *(?:,|$)")
            .expect("a valid pattern")
    });
    let mut terms = Vec::new();
    let mut bounds = Vec::new();
    let mut rest = text.trim();
    while !rest.is_empty() {
        let bad = || {
            Error::new(format!("cannot read the label selector at `{rest}`")).help(
                "terms look like `a=b`, `a!=b`, `a`, `!a`, `a>1`, `a in (b,c)` or `a notin (b,c)`, joined by commas",
            )
        };
        let found = TERM.captures(rest).ok_or_else(bad)?;
        let part = |index| found.get(index).map_or("", |part| part.as_str());
        let key = checked_key(part(2))?;
        let set = || part(6).split(',').map(|value| checked_value(value.trim())).collect::<Result<BTreeSet<_>>>();
        let term = match (part(1), part(3), part(5)) {
            ("", sign @ ("<" | ">"), _) => {
                let limit = checked_value(part(4))?.parse().map_err(|_| bad())?;
                bounds.push(Bound { key, sign: if sign == "<" { '<' } else { '>' }, limit });
                None
            }
            ("", "", "") => Some(Expression::Exists(key)),
            ("!", "", "") => Some(Expression::DoesNotExist(key)),
            ("", "!=", _) => Some(Expression::NotEqual(key, checked_value(part(4))?)),
            ("", _, "in") => Some(Expression::In(key, set()?)),
            ("", _, "notin") => Some(Expression::NotIn(key, set()?)),
            ("", _, _) => Some(Expression::Equal(key, checked_value(part(4))?)),
            _ => return Err(bad()),
        };
        terms.extend(term);
        rest = &rest[part(0).len()..];
    }
    Ok(Selector { bounds, ..terms.into_iter().collect() })
}

fn checked_key(key: &str) -> Result<String> {
    is_label_key(key).then(|| key.to_owned()).ok_or_else(|| Error::new(format!("`{key}` is not a valid label key")))
}

pub(crate) fn checked_value(value: &str) -> Result<String> {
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
    fn a_bound_takes_only_integers() {
        let selector = parse("a > 1,b,a<10").unwrap();
        assert_eq!(selector.to_string(), "b,a>1,a<10");
        let matches = |a: &str| selector.matches(&[("a".into(), a.into()), ("b".into(), String::new())].into());
        assert_eq!(["1", "2", "9", "10", "x"].map(matches), [false, true, true, false, false]);
    }

    #[test]
    fn refuses_what_would_change_a_query() {
        for text in ["a=b&watch=0", "!a=b", "a in b", "a>x", "a>", "a>=1", "a>-1", "a b"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(equals("a", "b,c=d").is_err());
    }
}
