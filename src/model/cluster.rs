//! A cluster other than the one that kubewake runs in.

use std::{fmt, sync::Arc};

use smol_str::SmolStr;

use crate::diagnostic::text::printable;

pub(crate) type Remote = Arc<RemoteCluster>;

#[derive(Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RemoteCluster {
    /// Of the object that stands for it.
    pub namespace: SmolStr,
    pub name: SmolStr,
    /// The Secret in that namespace, and the key in it, that hold its kubeconfig. Both are empty without a server.
    pub secret: SmolStr,
    pub key: SmolStr,
}

impl RemoteCluster {
    /// From `namespace/name` or `name`, as in a request or a recording.
    #[cfg(feature = "cli")]
    pub fn named(text: &str) -> Remote {
        let (namespace, name) = text.split_once('/').unwrap_or(("", text));
        Arc::new(Self { namespace: namespace.into(), name: name.into(), ..Self::default() })
    }
}

impl fmt::Display for RemoteCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{slash}{}", printable(&self.namespace), printable(&self.name))
    }
}
