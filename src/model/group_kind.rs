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

    pub fn is_secret(&self) -> bool {
        self.kind() == "Secret" && self.group().is_empty()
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

/// The group in an `apiVersion`; empty for the core group.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
