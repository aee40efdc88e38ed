//! Finds the reads that an event may concern, at a cost that does not grow with the others.

use std::collections::BTreeSet;

use super::{
    read::Read,
    scope::{Scope, Which},
};
use crate::{
    engine::store::{Slot, index::Key},
    model::{
        id::ReadId,
        value::{decode::Object, digest},
    },
};

/// Counting the reads under a label stops here, which is enough to tell a rare label from a common one.
const MOST_COUNTED: usize = 16;
const NOTHING: u64 = 0;

/// Keys are digests, so the caller must still compare the scope.
#[derive(Default)]
pub(super) struct ReadIndex {
    /// The key, the primary object that read, and the read.
    entries: BTreeSet<(u64, Slot, ReadId)>,
    lists: usize,
}

/// The lists of keys under any one of which a read may be kept.
fn choices(scope: &Scope) -> Vec<Vec<u64>> {
    match &scope.which {
        Which::Name(name) => vec![vec![digest((&scope.namespace, name))]],
        Which::Labels(selector) => {
            let in_namespace =
                |keys: Vec<Key>| keys.iter().map(|key| digest((scope.namespace.as_str(), key))).collect();
            Key::required_by(Some(&selector.terms)).into_iter().map(in_namespace).collect()
        }
    }
}

impl ReadIndex {
    pub fn insert(&mut self, id: ReadId, read: &Read) {
        let count = |keys: &Vec<u64>| keys.iter().flat_map(|key| self.under(*key)).take(MOST_COUNTED).count();
        let mut choices = choices(&read.scope);
        if choices.len() > 1 {
            choices.sort_by_cached_key(count);
        }
        // `a in ()` matches nothing, and so has no key.
        let keys = if choices[0].is_empty() { &[NOTHING][..] } else { &choices[0] };
        self.entries.extend(keys.iter().map(|key| (*key, read.by.primary, id)));
        self.lists += usize::from(read.scope.name().is_none());
    }

    pub fn remove(&mut self, id: ReadId, read: &Read) {
        for key in choices(&read.scope).into_iter().flatten().chain([NOTHING]) {
            self.entries.remove(&(key, read.by.primary, id));
        }
        self.lists -= usize::from(read.scope.name().is_none());
    }

    /// The reads of the same primary object that may have the scope of `read`.
    pub fn beside(&self, read: &Read) -> Vec<ReadId> {
        let primary = read.by.primary;
        let of_key = |key| self.entries.range((key, primary, ReadId(0))..=(key, primary, ReadId(u32::MAX)));
        choices(&read.scope).into_iter().flatten().flat_map(of_key).map(|entry| entry.2).collect()
    }

    /// Those that may have this scope.
    pub fn of_scope(&self, scope: &Scope) -> BTreeSet<ReadId> {
        choices(scope).into_iter().flatten().flat_map(|key| self.under(key)).collect()
    }

    /// Those that may have `object` in their scope, in its new state or its `last`.
    pub fn concerned(&self, object: &Object, last: Option<&Object>) -> Vec<ReadId> {
        let mut found: Vec<_> = self.under(digest((&object.namespace, &object.name))).collect();
        if self.lists > 0 {
            for label in [object].into_iter().chain(last).flat_map(|state| Key::of_labels(&state.body)) {
                for namespace in [object.namespace.as_str(), ""] {
                    found.extend(self.under(digest((namespace, label))));
                }
            }
            found.sort_unstable();
            found.dedup();
        }
        found
    }

    pub fn all(&self) -> BTreeSet<ReadId> {
        self.entries.iter().map(|entry| entry.2).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn under(&self, key: u64) -> impl Iterator<Item = ReadId> {
        self.entries.range((key, 0, ReadId(0))..=(key, Slot::MAX, ReadId(u32::MAX))).map(|entry| entry.2)
    }
}
