//! Indexes from a value to the objects that hold it. Keys are digests, so a collision can only add a spare request.

use std::{collections::BTreeSet, sync::Arc};

use hashbrown::HashMap;
use kube::core::Selector;

use super::{
    Slot,
    join::Join,
    referred::{self, ByName, Referred},
    selector,
};
use crate::model::value::{Value, decode::Object, digest, projection::FieldPath};

/// What an object is found by.
#[derive(Clone, Debug)]
pub(crate) enum IndexSpec {
    /// Nothing: every object is under [`Key::EVERY`].
    All,
    /// The values at a path.
    Path(FieldPath),
    /// The names that an expression refers to. An object on which it fails is under [`Key::EVERY`].
    Referred(Referred),
    /// Each of its labels, and [`Key::EVERY`].
    Labels,
    /// A label that the selector at a path requires. An object whose selector requires none is under [`Key::EVERY`].
    Selector(FieldPath),
    /// What a need compares with its waiter. An object on which that fails is under [`Key::EVERY`].
    Join(Arc<Join>),
}

/// The same for equal specs, so that rules which were loaded apart share an index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IndexId(u64);

impl IndexSpec {
    pub fn id(&self) -> IndexId {
        IndexId(match self {
            Self::All => 0,
            Self::Labels => 1,
            Self::Path(path) => digest(path),
            Self::Selector(path) => digest((path, "selector")),
            Self::Join(join) => join.identity(),
            Self::Referred(Referred { from, namespace, all_namespaces }) => {
                digest((Arc::as_ptr(from), namespace.as_ref().map(Arc::as_ptr), all_namespaces))
            }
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

    fn or_every(keys: Option<Vec<u64>>) -> Vec<Self> {
        keys.map_or(vec![Self::EVERY], |keys| keys.into_iter().map(Self).collect())
    }

    /// Whatever refers to this object is under one of these in [`IndexSpec::Referred`].
    pub fn of_references_to(namespace: &str, name: &str, all_namespaces: bool) -> Vec<Self> {
        let namespaces =
            if all_namespaces && !namespace.is_empty() { &[Some(namespace), Some("")][..] } else { &[None] };
        namespaces.iter().map(|namespace| Self(referred::key(*namespace, name))).chain([Self::EVERY]).collect()
    }

    /// Whatever has a bearing on this waiter is under one of these in [`IndexSpec::Join`], if that can be told.
    pub fn of_waiter(join: &Join, waiter: &Value) -> Option<Vec<Self>> {
        Some(join.keys_of_waiter(waiter)?.into_iter().map(Self).chain([Self::EVERY]).collect())
    }

    /// The keys of an object in [`IndexSpec::Labels`]. Whatever selects it is under one of them in [`IndexSpec::Selector`].
    pub fn of_labels(object: &Value) -> Vec<Self> {
        selector::labels(object).map(Self).chain([Self::EVERY]).collect()
    }

    /// An object that `selector` matches has a key from each of these lists, of which there is at least one.
    pub fn required_by(selector: Option<&Selector>) -> Vec<Vec<Self>> {
        let labels = selector.into_iter().flat_map(selector::required_labels);
        let lists: Vec<_> = labels.map(|any| any.into_iter().map(Self).collect()).collect();
        if lists.is_empty() { vec![vec![Self::EVERY]] } else { lists }
    }
}

/// A namespace's digest comes first, so that the objects of one namespace are a range.
type Entry = (u32, Slot);

#[expect(clippy::cast_possible_truncation, reason = "the callers compare the namespace itself afterwards")]
fn namespace_digest(namespace: &str) -> u32 {
    digest(namespace) as u32
}

/// What each of the selectors at `path` requires.
fn selectors(path: &FieldPath, body: &Value) -> impl Iterator<Item = Vec<Vec<Key>>> {
    path.values(body).into_iter().map(|value| Key::required_by(selector::parse(value).as_ref()))
}

pub(crate) struct Index {
    pub id: IndexId,
    spec: IndexSpec,
    buckets: HashMap<Key, BTreeSet<Entry>>,
    /// Of the objects that have many references.
    references: HashMap<Slot, ByName>,
}

impl Index {
    pub(super) fn new(spec: IndexSpec) -> Self {
        Self { id: spec.id(), spec, buckets: HashMap::new(), references: HashMap::new() }
    }

    /// The keys that an object may be under.
    pub fn keys(&self, object: &Object) -> Vec<Key> {
        let body = &object.body;
        match &self.spec {
            IndexSpec::All => vec![Key::EVERY],
            IndexSpec::Labels => Key::of_labels(body),
            IndexSpec::Selector(path) => selectors(path, body).flatten().flatten().collect(),
            IndexSpec::Path(path) => path.values(body).into_iter().map(Key::of).collect(),
            IndexSpec::Referred(referred) => Key::or_every(referred.keys(object)),
            IndexSpec::Join(join) => Key::or_every(join.keys_of_object(object)),
        }
    }

    pub(super) fn insert(&mut self, slot: Slot, object: &Object) {
        let entry = (namespace_digest(&object.namespace), slot);
        let keys = match &self.spec {
            // One required label will do, and the rarest leaves the fewest selectors to try.
            IndexSpec::Selector(path) => selectors(path, &object.body)
                .flat_map(|lists| lists.into_iter().min_by_key(|keys| self.count(keys)).unwrap_or_default())
                .collect(),
            _ => self.keys(object),
        };
        if let IndexSpec::Referred(referred) = &self.spec {
            self.references.extend(referred.by_name(&object.body, keys.len()).map(|by_name| (slot, by_name)));
        }
        for key in keys {
            self.buckets.entry(key).or_default().insert(entry);
        }
    }

    pub(super) fn shrink(&mut self) {
        self.buckets.shrink_to_fit();
    }

    pub(super) fn remove(&mut self, slot: Slot, object: &Object) {
        let entry = (namespace_digest(&object.namespace), slot);
        self.references.remove(&slot);
        for key in self.keys(object) {
            if self.buckets.get_mut(&key).is_some_and(|bucket| bucket.remove(&entry) && bucket.is_empty()) {
                self.buckets.remove(&key);
            }
        }
    }

    /// How many entries are under `keys`, in all namespaces.
    pub fn count(&self, keys: &[Key]) -> usize {
        keys.iter().filter_map(|key| self.buckets.get(key)).map(BTreeSet::len).sum()
    }

    /// An object's references to `name`, and the namespace that its step gives, if those are kept apart.
    pub fn references(&self, slot: Slot, name: &str) -> Option<(Value, Value)> {
        let (references, namespace) = self.references.get(&slot)?.get(&referred::key(None, name))?;
        Some((Value::list(references.iter().cloned()), namespace.clone()))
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
