//! Which kinds were read, and where. What was not read is never taken for empty.

use std::collections::BTreeMap;

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::model::{cluster::Remote, group_kind::GroupKind};

/// Why the objects of a kind are not in view.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Unread {
    NotInInput,
    Forbidden,
    Failed(String),
}

#[derive(Default)]
pub(super) struct Coverage {
    /// The lists that a server was asked for, by kind and namespace. The empty namespace stands for all.
    pub lists: BTreeMap<(GroupKind, SmolStr), Option<Unread>>,
    /// The same for other clusters, where a kind is listed whole.
    pub abroad: BTreeMap<(Remote, GroupKind), Option<Unread>>,
    /// A file does not say what was asked for. Each kind in it is taken to be whole in each namespace in it.
    pub kinds: HashSet<GroupKind>,
    pub namespaces: HashSet<SmolStr>,
}

impl Coverage {
    /// Why `kind` is not in view in `namespace`, if it is not. The empty namespace stands for all.
    pub fn unread(&self, kind: &GroupKind, namespace: &str) -> Option<Unread> {
        if kind.is_pattern() {
            let known = self.kinds.iter().chain(self.lists.keys().map(|(kind, _)| kind));
            let mut outcomes = known.filter(|known| kind.matches(known)).map(|known| self.unread_one(known, namespace));
            return outcomes.next().map_or(Some(Unread::NotInInput), |first| outcomes.fold(first, Ord::max));
        }
        self.unread_one(kind, namespace)
    }

    fn unread_one(&self, kind: &GroupKind, namespace: &str) -> Option<Unread> {
        let list = |namespace: &str| self.lists.get(&(kind.clone(), namespace.into()));
        let is_in_files = self.kinds.contains(kind) && (namespace.is_empty() || self.namespaces.contains(namespace));
        match list(namespace).or_else(|| list("")) {
            Some(outcome) => outcome.clone(),
            None => (!is_in_files).then_some(Unread::NotInInput),
        }
    }

    pub fn unread_in(&self, cluster: &Remote, kind: &GroupKind) -> Option<Unread> {
        self.abroad.get(&(cluster.clone(), kind.clone())).map_or(Some(Unread::NotInInput), Clone::clone)
    }

    /// Whether `kind` is only taken to be whole in `namespace`, since files have some of its objects.
    pub fn is_assumed(&self, kind: &GroupKind, namespace: &str) -> bool {
        [namespace, ""].iter().all(|listed| !self.lists.contains_key(&(kind.clone(), (*listed).into())))
    }

    pub fn has_namespace(&self, namespace: &str) -> bool {
        self.namespaces.contains(namespace) || self.lists.keys().any(|(_, listed)| listed == namespace)
    }

    /// The lists that the server refused or could not give.
    pub fn failures(&self) -> impl Iterator<Item = (&GroupKind, &SmolStr, &Unread)> {
        self.lists.iter().filter_map(|((kind, namespace), unread)| Some((kind, namespace, unread.as_ref()?)))
    }
}
