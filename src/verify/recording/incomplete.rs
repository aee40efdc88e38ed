//! The line by which a recording says that it lacks objects of some kinds.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::{diagnostic::text::printable, model::group_kind::GroupKind};

/// A list that has not come to its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct IncompleteList {
    pub group: SmolStr,
    pub kind: SmolStr,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: SmolStr,
    /// The `namespace/name` of a workload cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
}

impl IncompleteList {
    #[cfg(feature = "cli")]
    pub fn of(kind: &GroupKind) -> Self {
        Self { group: kind.group().into(), kind: kind.kind().into(), ..Self::default() }
    }

    pub fn kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }
}

impl fmt::Display for IncompleteList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind())?;
        if !self.namespace.is_empty() {
            write!(f, " in {}", printable(&self.namespace))?;
        }
        if let Some(cluster) = &self.cluster {
            write!(f, " in the cluster {}", printable(cluster))?;
        }
        Ok(())
    }
}

/// It is a bookmark, which any reader of watch events passes over. The last one in a file counts.
#[cfg(feature = "cli")]
pub(super) fn line(lists: &[IncompleteList]) -> String {
    format!("{{\"type\":\"BOOKMARK\",\"incomplete\":{},\"object\":{{}}}}\n", serde_json::json!(lists))
}

pub(super) fn warning(lists: &[IncompleteList]) -> String {
    let names: Vec<_> = lists.iter().map(ToString::to_string).collect();
    format!("the recording is incomplete, since it ended before all of these were listed: {}", names.join(", "))
}
