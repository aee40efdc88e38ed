//! Objects and kinds as people name them in tests and on the command line.

use std::{fmt, str::FromStr};

use smol_str::SmolStr;

use super::{
    group_kind::GroupKind,
    kind::{KindRef, ObjectKey},
};
use crate::diagnostic::{
    error::{Error, Result},
    text::closest,
};

pub(crate) const AMBIGUITY_HELP: &str =
    "write the kind with its group, or a core kind with its version, as in `Service.v1`";

/// An object as a person names it: `Kind/namespace/name` or `Kind/name`, with the group if the kind alone is ambiguous.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyPattern {
    pub kind: KindPattern,
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl KeyPattern {
    pub fn matches(&self, key: &ObjectKey) -> bool {
        self.name == key.name && self.namespace == key.namespace && self.kind.matches(&key.kind)
    }

    /// The one of `keys` that was most likely meant: a namesake in another namespace, or else the nearest spelling.
    pub fn nearest(&self, keys: impl IntoIterator<Item = ObjectKey>) -> Option<ObjectKey> {
        let keys: Vec<_> = keys.into_iter().collect();
        let spelled = closest(&self.to_string(), keys.iter().map(ToString::to_string));
        let namesake = keys.iter().find(|key| key.name == self.name && self.kind.matches(&key.kind));
        namesake.or_else(|| keys.iter().find(|key| Some(key.to_string()) == spelled)).cloned()
    }
}

impl FromStr for KeyPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, "", name),
            [kind, namespace, name] if !namespace.is_empty() => (kind, namespace, name),
            _ => ("", "", ""),
        };
        if kind.is_empty() || name.is_empty() {
            return Err(Error::new(format!("`{text}` does not name an object"))
                .help("write `Kind/namespace/name`, or `Kind/name` if it has no namespace"));
        }
        Ok(Self { kind: KindPattern::new(kind), namespace: namespace.into(), name: name.into() })
    }
}

impl fmt::Display for KeyPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ObjectKey::new(&self.kind.kind, self.namespace.clone(), self.name.clone()).fmt(f)
    }
}

/// A kind whose group may be left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KindPattern {
    kind: GroupKind,
    in_any_group: bool,
}

impl KindPattern {
    pub fn new(text: &str) -> Self {
        let kind = text.parse::<KindRef>().map_or_else(|_| GroupKind::new("", text), |named| named.kind);
        Self { kind, in_any_group: !text.contains('.') }
    }

    pub fn matches(&self, kind: &GroupKind) -> bool {
        self.kind.kind().eq_ignore_ascii_case(kind.kind()) && (self.in_any_group || self.kind.group() == kind.group())
    }
}

impl fmt::Display for KindPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.fmt(f)
    }
}
