//! A kind apart from its version.

use std::{fmt, sync::Arc};

use smol_str::SmolStr;

use crate::diagnostic::text::printable;

/// It is one pointer wide, since every key holds one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct GroupKind(Arc<(SmolStr, SmolStr)>);

impl GroupKind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self(Arc::new((kind.into(), group.into())))
    }

    /// The kind of an object with these `apiVersion` and `kind` fields.
    pub fn of(api_version: &str, kind: &str) -> Self {
        Self::new(group_of(api_version), kind)
    }

    pub fn kind(&self) -> &str {
        &self.0.0
    }

    pub fn group(&self) -> &str {
        &self.0.1
    }

    /// Whether it has a `*`, which stands for any run of characters.
    pub fn is_pattern(&self) -> bool {
        self.kind().contains('*') || self.group().contains('*')
    }

    /// Whether `concrete` is this kind, or one that this pattern stands for.
    pub fn matches(&self, concrete: &Self) -> bool {
        self.matches_kind(concrete.kind()) && self.matches_group(concrete.group())
    }

    pub fn matches_kind(&self, kind: &str) -> bool {
        fits(self.kind(), kind)
    }

    pub fn matches_group(&self, group: &str) -> bool {
        fits(self.group(), group)
    }

    /// Whether a server could have such a kind, once any `*` is filled in.
    pub fn is_well_formed(&self) -> bool {
        self.kind().starts_with(|c: char| c.is_ascii_alphabetic() || c == '*')
            && self.kind().chars().all(|c| c.is_ascii_alphanumeric() || "-*".contains(c))
            && self.group().chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.' | '*'))
    }

    pub fn is_secret(&self) -> bool {
        self.kind() == "Secret" && self.group().is_empty()
    }

    #[cfg(feature = "cli")]
    pub fn is_namespace(&self) -> bool {
        self.kind() == "Namespace" && self.group().is_empty()
    }

    pub fn api_version(&self, version: &str) -> String {
        if self.group().is_empty() { version.to_owned() } else { format!("{}/{version}", self.group()) }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group().is_empty() { "" } else { "." };
        write!(f, "{}{dot}{}", printable(self.kind()), printable(self.group()))
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

/// The group in an `apiVersion`; empty for the core group.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
