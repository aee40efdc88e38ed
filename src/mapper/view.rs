//! The stores as a mapper sees them. Every read leaves a [`Dependency`], by which a later change finds who must look again.

use hashbrown::HashMap;
use smol_str::SmolStr;

use super::step::Reader;
use crate::{
    model::{group_kind::GroupKind, sequence::Sequence},
    store::{
        Slot, Store,
        index::{IndexId, IndexSpec, Key},
    },
    value::{Value, decode::Object, digest},
};

/// A running watch, and so its store. No id is used twice.
pub(crate) type WatchId = usize;

/// Where a step finds its objects. A step that needs only names reads nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Binding {
    /// The number of a watch in the plan.
    pub read: Option<usize>,
    /// One for each term of a lookup, or else a single one.
    pub indexes: Vec<IndexId>,
    /// For a native step: each kind that it reads, with the number of its watch in the plan.
    pub native_reads: Vec<(GroupKind, usize)>,
}

/// What is known of a kind from discovery, from its CRD or from objects of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KindFacts {
    pub namespaced: bool,
    /// Empty if it is not known.
    pub api_version: SmolStr,
}

pub(crate) type Kinds = HashMap<GroupKind, KindFacts>;

/// What the engine lends to one rule's mapper.
pub(crate) trait Stores {
    fn facts(&self, kind: &GroupKind) -> Option<&KindFacts>;

    /// The running watch for one of the plan's.
    fn watch(&mut self, read: usize) -> Option<WatchId>;

    fn store(&self, watch: WatchId) -> &Store;
}

/// A name or an index key that was read from a watch's store. Two that collide cost only a second look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dependency {
    watch: u32,
    digest: u32,
}

impl Dependency {
    #[expect(clippy::cast_possible_truncation, reason = "half of a digest will do")]
    fn new(watch: WatchId, digest: u64) -> Self {
        Self { watch: u32::try_from(watch).unwrap_or(u32::MAX), digest: digest as u32 }
    }

    pub fn on_name(watch: WatchId, namespace: &str, name: &str) -> Self {
        Self::new(watch, digest((namespace, name)))
    }

    fn on_key(watch: WatchId, index: IndexId, key: Key, namespace: Option<&str>) -> Self {
        Self::new(watch, digest((index, key, namespace)))
    }

    /// Every read to whose result `object` belongs.
    pub fn answered_by(watch: WatchId, store: &Store, object: &Object) -> Vec<Self> {
        let mut all = vec![Self::on_name(watch, &object.namespace, &object.name)];
        for index in &store.indexes {
            for key in index.keys(&object.body) {
                let namespaces = [None, Some(object.namespace.as_str())];
                all.extend(namespaces.map(|namespace| Self::on_key(watch, index.id, key, namespace)));
            }
        }
        all
    }
}

pub(crate) struct StoreView<'a> {
    pub stores: &'a mut dyn Stores,
    /// The one object that searches of its store may find, when only what leads through it can be new.
    pub focus: Option<(WatchId, Slot)>,
    /// States that ended after this moment are found too.
    pub since: Sequence,
    pub dependencies: Vec<Dependency>,
}

impl<'a> StoreView<'a> {
    /// A view of present states.
    pub fn new(stores: &'a mut dyn Stores) -> Self {
        Self { stores, focus: None, since: Sequence::ALWAYS, dependencies: Vec::new() }
    }

    /// The namespace of an object of `kind` that is said to be in `namespace`.
    pub(super) fn namespace_for<'n>(&self, kind: &GroupKind, namespace: &'n str) -> &'n str {
        if self.stores.facts(kind).is_none_or(|facts| facts.namespaced) { namespace } else { "" }
    }

    pub fn find(&mut self, kind: &GroupKind, watch: WatchId, namespace: &str, name: &str) -> Option<Slot> {
        self.dependencies.push(Dependency::on_name(watch, namespace, name));
        if self.stores.facts(kind).is_none() {
            // As in `search`, it may yet turn out to have no namespaces.
            self.dependencies.push(Dependency::on_name(watch, "", name));
        }
        self.stores.store(watch).find(namespace, name)
    }

    pub(super) fn find_former(&self, watch: WatchId, namespace: &str, name: &str) -> impl Iterator<Item = Slot> + '_ {
        let store = self.stores.store(watch);
        store.find_former(namespace, name).filter(|slot| store.lasted_past(*slot, self.since))
    }

    /// The objects that are under every one of `keys`, each in its index, and in `namespace` if they have one.
    pub(super) fn search(
        &mut self,
        kind: &GroupKind,
        watch: WatchId,
        keys: &[(IndexId, Key)],
        namespace: Option<&str>,
    ) -> Vec<Slot> {
        let store = self.stores.store(watch);
        let keys: Vec<_> = keys.iter().filter_map(|(id, key)| Some((store.index(*id)?, *key))).collect();
        let Some(&(index, key)) = keys.iter().min_by_key(|(index, key)| index.count(*key)) else { return Vec::new() };
        let namespace = namespace.map(|namespace| self.namespace_for(kind, namespace));
        self.dependencies.push(Dependency::on_key(watch, index.id, key, namespace));
        if self.stores.facts(kind).is_none() {
            // No object of the kind has been seen, so it may yet turn out to have no namespaces.
            self.dependencies.push(Dependency::on_key(watch, index.id, key, Some("")));
        }
        let focus = self.focus.filter(|(focused, _)| *focused == watch);
        let mut found: Vec<_> = focus.map_or_else(|| index.find(key, namespace).collect(), |(_, slot)| vec![slot]);
        found.retain(|slot| {
            let own = store.name(*slot).0;
            namespace.is_none_or(|namespace| namespace == own)
                && store.lasted_past(*slot, self.since)
                && (focus.is_none() && keys.len() == 1
                    || keys.iter().all(|(index, key)| index.contains(*key, own, *slot)))
        });
        found
    }
}

pub(super) struct NativeReader<'w, 'a> {
    pub view: &'w mut StoreView<'a>,
    pub binding: &'w Binding,
}

impl NativeReader<'_, '_> {
    fn watch_of(&mut self, kind: &GroupKind) -> Result<WatchId, String> {
        let found = self.binding.native_reads.iter().find(|(read, _)| read == kind);
        found
            .and_then(|(_, read)| self.view.stores.watch(*read))
            .ok_or_else(|| format!("it reads {kind}, and does not declare that"))
    }
}

impl Reader for NativeReader<'_, '_> {
    fn get(&mut self, kind: &GroupKind, namespace: &str, name: &str) -> Result<Option<Value>, String> {
        let watch = self.watch_of(kind)?;
        let slot = self.view.find(kind, watch, self.view.namespace_for(kind, namespace), name);
        Ok(slot.map(|slot| self.view.stores.store(watch).get(slot).body))
    }

    fn list(&mut self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Value>, String> {
        let watch = self.watch_of(kind)?;
        let mut slots = self.view.search(kind, watch, &[(IndexSpec::All.id(), Key::EVERY)], namespace);
        let store = self.view.stores.store(watch);
        slots.sort_by_key(|slot| store.name(*slot));
        Ok(slots.into_iter().map(|slot| store.get(slot).body).collect())
    }
}
