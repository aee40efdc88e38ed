//! The stores as a mapper sees them. Every question leaves a [`Dependency`], by which late matches find their firings.

use hashbrown::HashMap;
use smol_str::SmolStr;

use super::step::Reader;
use crate::{
    model::group_kind::GroupKind,
    store::{Slot, Store, index::Key},
    value::{Value, decode::Object, digest},
};

/// A watch's number in its plan, and so its store's.
pub(crate) type WatchId = usize;

/// Where a step finds its objects. A step that needs only names has no watch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Binding {
    pub watch: Option<WatchId>,
    /// One for each term of a lookup, or else a single one.
    pub indexes: Vec<usize>,
    /// For a native step: each kind that it reads, with its watch and that watch's index of all objects.
    pub reads: Vec<(GroupKind, WatchId, usize)>,
}

/// What is known of a kind from discovery, from its CRD or from objects of it.
#[derive(Clone, Debug)]
pub(crate) struct KindFacts {
    pub namespaced: bool,
    /// Empty if it is not known.
    pub api_version: SmolStr,
}

pub(crate) type Kinds = HashMap<GroupKind, KindFacts>;

/// A question that a mapper asked of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dependency(u64);

impl Dependency {
    fn on_name(watch: WatchId, namespace: &str, name: &str) -> Self {
        Self(digest((watch, namespace, name)))
    }

    fn on_key(watch: WatchId, index: usize, key: Key, namespace: Option<&str>) -> Self {
        Self(digest((watch, index, key, namespace)))
    }

    /// Every question to which `object` is part of the answer.
    pub fn answered_by(watch: WatchId, store: &Store, object: &Object) -> Vec<Self> {
        let mut all = vec![Self::on_name(watch, &object.namespace, &object.name)];
        for (number, index) in store.indexes.iter().enumerate() {
            for key in index.keys(&object.body) {
                all.extend(
                    [None, Some(object.namespace.as_str())]
                        .map(|namespace| Self::on_key(watch, number, key, namespace)),
                );
            }
        }
        all
    }
}

pub(crate) struct StoreView<'a> {
    pub stores: &'a [Store],
    pub kinds: &'a Kinds,
    /// The one object that searches of its store may find, when only what leads through it can be new.
    pub focus: Option<(WatchId, Slot)>,
    pub dependencies: Vec<Dependency>,
}

impl StoreView<'_> {
    /// The namespace of an object of `kind` that is said to be in `namespace`.
    pub(super) fn namespace_for<'n>(&self, kind: &GroupKind, namespace: &'n str) -> &'n str {
        if self.kinds.get(kind).is_none_or(|facts| facts.namespaced) { namespace } else { "" }
    }

    pub(super) fn find(&mut self, kind: &GroupKind, watch: WatchId, namespace: &str, name: &str) -> Option<Slot> {
        self.dependencies.push(Dependency::on_name(watch, namespace, name));
        if !self.kinds.contains_key(kind) {
            // As in `search`, it may yet turn out to have no namespaces.
            self.dependencies.push(Dependency::on_name(watch, "", name));
        }
        self.stores[watch].find(namespace, name)
    }

    /// The objects that are under every one of `keys`, each in its index, and in `namespace` if they have one.
    pub(super) fn search(
        &mut self,
        kind: &GroupKind,
        watch: WatchId,
        keys: &[(usize, Key)],
        namespace: Option<&str>,
    ) -> Vec<Slot> {
        let store = &self.stores[watch];
        let Some(&(number, key)) = keys.iter().min_by_key(|(number, key)| store.indexes[*number].count(*key)) else {
            return Vec::new();
        };
        let namespace = namespace.map(|namespace| self.namespace_for(kind, namespace));
        self.dependencies.push(Dependency::on_key(watch, number, key, namespace));
        if !self.kinds.contains_key(kind) {
            // No object of the kind has been seen, so it may yet turn out to have no namespaces.
            self.dependencies.push(Dependency::on_key(watch, number, key, Some("")));
        }
        let focus = self.focus.filter(|(focused, _)| *focused == watch);
        let mut found: Vec<_> =
            focus.map_or_else(|| store.indexes[number].find(key, namespace).collect(), |(_, slot)| vec![slot]);
        found.retain(|slot| {
            let own = store.name(*slot).0;
            let unchecked = |asked: &&(usize, Key)| focus.is_some() || **asked != (number, key);
            namespace.is_none_or(|namespace| namespace == own)
                && keys.iter().filter(unchecked).all(|(number, key)| store.indexes[*number].contains(*key, own, *slot))
        });
        found
    }
}

pub(super) struct NativeReader<'w, 'a> {
    pub view: &'w mut StoreView<'a>,
    pub binding: &'w Binding,
}

impl NativeReader<'_, '_> {
    fn watch_of(&self, kind: &GroupKind) -> Result<(WatchId, usize), String> {
        let found = self.binding.reads.iter().find(|(read, ..)| read == kind);
        found
            .map(|(_, watch, index)| (*watch, *index))
            .ok_or_else(|| format!("it reads {kind}, and does not declare that"))
    }
}

impl Reader for NativeReader<'_, '_> {
    fn get(&mut self, kind: &GroupKind, namespace: &str, name: &str) -> Result<Option<Value>, String> {
        let (watch, _) = self.watch_of(kind)?;
        let slot = self.view.find(kind, watch, self.view.namespace_for(kind, namespace), name);
        Ok(slot.map(|slot| self.view.stores[watch].get(slot).body))
    }

    fn list(&mut self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Value>, String> {
        let (watch, index) = self.watch_of(kind)?;
        let mut slots = self.view.search(kind, watch, &[(index, Key::EVERY)], namespace);
        let store = &self.view.stores[watch];
        slots.sort_by_key(|slot| store.name(*slot));
        Ok(slots.into_iter().map(|slot| store.get(slot).body).collect())
    }
}
