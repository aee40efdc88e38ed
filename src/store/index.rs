//! Indexes from a value to the objects that hold it. Keys are digests, so a collision can only add a spare request.

use std::{collections::BTreeSet, sync::Arc};

use hashbrown::HashMap;

use super::Slot;
use crate::{
    expr::{eval::Scope, node::Expr},
    value::{Value, decode::Object, digest, projection::FieldPath, reference::Reference},
};

/// What an object is found by.
#[derive(Clone, Debug)]
pub(crate) enum IndexSpec {
    /// Nothing: every object is under [`Key::EVERY`].
    All,
    /// The values at a path.
    Path(FieldPath),
    /// The names that an expression refers to. An object on which it fails is under [`Key::EVERY`].
    Referred(Expr),
}

/// The same for equal specs, so that rules which were loaded apart share an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IndexId(u64);

impl IndexSpec {
    pub fn id(&self) -> IndexId {
        IndexId(match self {
            Self::All => 0,
            Self::Path(path) => digest(path),
            Self::Referred(from) => digest(Arc::as_ptr(from)),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(u64);

impl Key {
    pub const EVERY: Self = Self(0);

    pub fn of(value: &Value) -> Self {
        Self(digest(value))
    }
}

/// A namespace's digest comes first, so that the objects of one namespace are a range.
type Entry = (u32, Slot);

#[expect(clippy::cast_possible_truncation, reason = "the callers compare the namespace itself afterwards")]
fn namespace_digest(namespace: &str) -> u32 {
    digest(namespace) as u32
}

pub(crate) struct Index {
    pub id: IndexId,
    spec: IndexSpec,
    buckets: HashMap<Key, BTreeSet<Entry>>,
}

impl Index {
    pub(super) fn new(spec: IndexSpec) -> Self {
        Self { id: spec.id(), spec, buckets: HashMap::new() }
    }

    pub fn keys(&self, body: &Value) -> Vec<Key> {
        match &self.spec {
            IndexSpec::All => vec![Key::EVERY],
            IndexSpec::Path(path) => path.values(body).into_iter().map(Key::of).collect(),
            IndexSpec::Referred(from) => {
                let Ok(value) = from.evaluate(Scope::of_object(body)).result else { return vec![Key::EVERY] };
                let (references, unusable) = Reference::all(&value);
                let names = references.iter().map(|reference| Key::of(&Value::text(reference.name)));
                names.chain(unusable.map(|_| Key::EVERY)).collect()
            }
        }
    }

    pub(super) fn insert(&mut self, slot: Slot, object: &Object) {
        let entry = (namespace_digest(&object.namespace), slot);
        for key in self.keys(&object.body) {
            self.buckets.entry(key).or_default().insert(entry);
        }
    }

    pub(super) fn remove(&mut self, slot: Slot, object: &Object) {
        let entry = (namespace_digest(&object.namespace), slot);
        for key in self.keys(&object.body) {
            if self.buckets.get_mut(&key).is_some_and(|bucket| bucket.remove(&entry) && bucket.is_empty()) {
                self.buckets.remove(&key);
            }
        }
    }

    /// How many objects are under `key`, in all namespaces.
    pub fn count(&self, key: Key) -> usize {
        self.buckets.get(&key).map_or(0, BTreeSet::len)
    }

    pub fn contains(&self, key: Key, namespace: &str, slot: Slot) -> bool {
        self.buckets.get(&key).is_some_and(|bucket| bucket.contains(&(namespace_digest(namespace), slot)))
    }

    /// The objects under `key` in `namespace`, or in all of them. A few of other namespaces may be among them.
    pub fn find(&self, key: Key, namespace: Option<&str>) -> impl Iterator<Item = Slot> + use<'_> {
        let (first, last) = namespace.map(namespace_digest).map_or((0, u32::MAX), |only| (only, only));
        self.buckets
            .get(&key)
            .into_iter()
            .flat_map(move |bucket| bucket.range((first, 0)..=(last, Slot::MAX)))
            .map(|(_, slot)| *slot)
    }
}
