//! The stores as a mapper sees them. Every read leaves a [`Dependency`], by which a later change finds who must look again.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::{
    engine::store::{
        Slot, Store,
        index::{IndexId, IndexSpec, Key},
        join::Join,
    },
    language::step::{NativeMapper, Reader},
    model::{
        cluster::Remote,
        group_kind::GroupKind,
        id::{PlannedWatchId, StepId, WatchId},
        kind::{KindFacts, ObjectKey},
        sequence::Sequence,
        value::{Value, decode::Object, digest, projection::Projection},
    },
};

/// Where a step finds its objects. A step that needs only names reads nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Binding {
    pub read: Option<PlannedWatchId>,
    /// One for each term of a lookup, or else a single one.
    pub indexes: Vec<IndexId>,
    /// For a native step: each kind that it reads, with its watch.
    pub native_reads: Vec<(GroupKind, PlannedWatchId)>,
    /// In a wait: the number of its need, the step that follows, and what the rest of the need reads of the waiter.
    pub need: usize,
    pub next: Option<StepId>,
    pub of_waiter: Projection,
    /// What the need goes on to compare with its waiter, if a search can be narrowed by that.
    pub join: Option<Arc<Join>>,
}

/// What the engine lends to one rule's mapper.
pub(crate) trait Stores {
    fn facts(&self, kind: &GroupKind) -> Option<&KindFacts>;

    /// Has the server asked about a kind that no watch will learn of, if nothing is known of it.
    fn ask_about(&mut self, kind: &GroupKind);

    /// The running watch of `kind` for one of the plan's, which starts if it is one that runs on demand.
    fn watch(&mut self, read: PlannedWatchId, kind: &GroupKind, cluster: Option<&Remote>) -> Result<WatchId, String>;

    /// The same for every kind that the plan's watch stands for.
    fn watches(&mut self, read: PlannedWatchId, cluster: Option<&Remote>) -> Result<Vec<WatchId>, String>;

    fn is_pattern(&self, read: PlannedWatchId) -> bool;

    /// False until the server has said which kinds a pattern stands for.
    fn knows_kinds(&self, read: PlannedWatchId) -> bool;

    fn is_in_another_shard(&self, namespace: &str) -> bool;

    /// Whether a watch's kind has namespaces, if that is known.
    fn is_namespaced(&self, watch: WatchId) -> Option<bool>;

    /// Whether the objects in one namespace have been listed, or those in all of them.
    fn is_listed(&self, watch: WatchId, namespace: Option<&str>) -> bool;

    fn kind(&self, watch: WatchId) -> &GroupKind;

    fn store(&self, watch: WatchId) -> &Store;
}

/// A name or an index key that was read from a watch's store. Two that collide cost only a second look.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dependency {
    watch: u32,
    digest: u32,
}

impl Dependency {
    pub const FIRST: Self = Self { watch: 0, digest: 0 };
    /// On which kinds are served.
    pub const KINDS: Self = Self { watch: u32::MAX, digest: 0 };

    /// On the watch as a whole. It is the least of all that are on the watch.
    pub fn on_watch(watch: WatchId) -> Self {
        Self::new(watch, 0)
    }

    /// The same, as read by one step of a rule.
    pub fn of_step(self, step: StepId) -> Self {
        if self == Self::KINDS {
            self
        } else {
            Self { digest: self.digest ^ Self::new(WatchId(0), digest(step)).digest, ..self }
        }
    }

    /// On the whole of its watch, which no read of a name or a key equals.
    pub fn whole_watch(self) -> Self {
        Self { digest: 0, ..self }
    }

    pub fn is_on(self, watch: WatchId) -> bool {
        self.watch == Self::on_watch(watch).watch
    }

    #[expect(clippy::cast_possible_truncation, reason = "half of a digest will do")]
    fn new(watch: WatchId, digest: u64) -> Self {
        Self { watch: watch.0, digest: digest as u32 }
    }

    pub fn on_name(watch: WatchId, namespace: &str, name: &str) -> Self {
        Self::new(watch, digest((namespace, name)) | 1)
    }

    fn on_key(watch: WatchId, index: IndexId, key: Key, namespace: Option<&str>) -> Self {
        Self::new(watch, digest((index, key, namespace)) | 1)
    }

    /// Every read to whose result `object` belongs.
    pub fn answered_by(watch: WatchId, store: &Store, object: &Object) -> Vec<Self> {
        let mut all = vec![Self::on_name(watch, &object.namespace, &object.name)];
        for index in &store.indexes {
            for key in index.keys(object) {
                let namespaces = [None, Some(object.namespace.as_str())];
                all.extend(namespaces.map(|namespace| Self::on_key(watch, index.id, key, namespace)));
            }
        }
        all
    }
}

pub(crate) struct StoreView<'a> {
    pub stores: &'a mut dyn Stores,
    /// States that ended after this moment are found too.
    pub since: Sequence,
    pub dependencies: Vec<Dependency>,
}

impl<'a> StoreView<'a> {
    /// A view of present states.
    pub fn new(stores: &'a mut dyn Stores) -> Self {
        Self { stores, since: Sequence::ALWAYS, dependencies: Vec::new() }
    }

    /// The namespace of one of a watch's objects that is said to be in `namespace`.
    pub fn namespace_in<'n>(&self, watch: WatchId, namespace: &'n str) -> &'n str {
        if self.stores.is_namespaced(watch).unwrap_or(true) { namespace } else { "" }
    }

    pub(super) fn drop_needless_namespace(&self, key: &mut ObjectKey) {
        if self.stores.facts(&key.kind).is_some_and(|facts| !facts.namespaced) {
            key.namespace = SmolStr::default();
        }
    }

    pub fn key(&self, watch: WatchId, slot: Slot) -> ObjectKey {
        let (namespace, name) = self.stores.store(watch).name(slot);
        ObjectKey::new(self.stores.kind(watch), namespace, name)
    }

    pub fn find(&mut self, watch: WatchId, namespace: &str, name: &str) -> Option<Slot> {
        self.dependencies.push(Dependency::on_name(watch, namespace, name));
        if self.stores.is_namespaced(watch).is_none() {
            // As in `search`, it may yet turn out to have no namespaces.
            self.dependencies.push(Dependency::on_name(watch, "", name));
        }
        self.stores.store(watch).find(namespace, name)
    }

    pub(super) fn find_former(&self, watch: WatchId, namespace: &str, name: &str) -> impl Iterator<Item = Slot> + '_ {
        let store = self.stores.store(watch);
        store.find_former(namespace, name).filter(|slot| store.lasted_past(*slot, self.since))
    }

    /// Those of a step that searches. More may come if its kind is a pattern.
    pub fn watches_to_search(
        &mut self,
        read: PlannedWatchId,
        cluster: Option<&Remote>,
    ) -> Result<Vec<WatchId>, String> {
        if self.stores.is_pattern(read) {
            self.dependencies.push(Dependency::KINDS);
        }
        self.stores.watches(read, cluster)
    }

    /// The objects that are under one key of each of the search's terms, and in its namespace if they have one. With
    /// `only`, no other object is looked at.
    pub fn search(
        &mut self,
        watch: WatchId,
        indexes: &[IndexId],
        (terms, namespace): (&[Vec<Key>], Option<&str>),
        only: Option<Slot>,
    ) -> Vec<Slot> {
        let store = self.stores.store(watch);
        let ids = indexes.iter().chain(indexes.last().into_iter().cycle());
        let terms: Vec<_> = ids.zip(terms).filter_map(|(id, keys)| Some((store.index(*id)?, keys))).collect();
        let Some(&(index, keys)) = terms.iter().min_by_key(|(index, keys)| index.count(keys)) else {
            return Vec::new();
        };
        let namespace = namespace.map(|namespace| self.namespace_in(watch, namespace));
        // If no object of the kind has been seen, it may yet turn out to have no namespaces.
        for namespace in [namespace].into_iter().chain(self.stores.is_namespaced(watch).is_none().then_some(Some(""))) {
            self.dependencies.extend(keys.iter().map(|key| Dependency::on_key(watch, index.id, *key, namespace)));
        }
        let all = || keys.iter().flat_map(|key| index.find(*key, namespace)).collect();
        let mut found: Vec<_> = only.map_or_else(all, |slot| vec![slot]);
        if keys.len() > 1 {
            found.sort_unstable();
            found.dedup();
        }
        found.retain(|slot| {
            let own = store.name(*slot).0;
            namespace.is_none_or(|namespace| namespace == own)
                && store.lasted_past(*slot, self.since)
                && (only.is_none() && terms.len() == 1
                    || terms.iter().all(|(index, keys)| keys.iter().any(|key| index.contains(*key, own, *slot))))
        });
        found
    }

    /// The objects that a step written in Rust gives for `from`, or why it failed.
    pub fn run_native(
        &mut self,
        native: &NativeMapper,
        binding: &Binding,
        from: &ObjectKey,
        body: &Value,
    ) -> Result<Vec<ObjectKey>, String> {
        // A closure may count or compare what it lists, so it must see all of it.
        let since = std::mem::replace(&mut self.since, Sequence::ALWAYS);
        let result = (native.map)(body, &mut NativeReader { view: self, binding });
        self.since = since;
        let names = result.map_err(|cause| format!("the mapper `{}` failed on {from}: {cause}", native.name))?;
        let key = |(namespace, name): (SmolStr, _)| {
            ObjectKey::new(
                &native.gives.kind,
                if namespace.is_empty() { from.namespace.clone() } else { namespace },
                name,
            )
        };
        Ok(names.into_iter().map(key).collect())
    }
}

struct NativeReader<'w, 'a> {
    view: &'w mut StoreView<'a>,
    binding: &'w Binding,
}

impl NativeReader<'_, '_> {
    fn watch_of(&mut self, kind: &GroupKind, namespace: Option<&str>) -> Result<WatchId, String> {
        let found = self.binding.native_reads.iter().find(|(read, _)| read == kind);
        let (_, read) = found.ok_or_else(|| format!("it reads {kind}, and does not declare that"))?;
        let watch = self.view.stores.watch(*read, kind, None)?;
        self.view.stores.is_listed(watch, namespace).then_some(watch).ok_or_else(|| format!("{kind} cannot be read"))
    }
}

impl Reader for NativeReader<'_, '_> {
    fn get(&mut self, kind: &GroupKind, namespace: &str, name: &str) -> Result<Option<Value>, String> {
        let watch = self.watch_of(kind, Some(namespace))?;
        let slot = self.view.find(watch, self.view.namespace_in(watch, namespace), name);
        Ok(slot.map(|slot| self.view.stores.store(watch).get(slot).body))
    }

    fn list(&mut self, kind: &GroupKind, namespace: Option<&str>) -> Result<Vec<Value>, String> {
        let watch = self.watch_of(kind, namespace)?;
        let mut slots = self.view.search(watch, &[IndexSpec::All.id()], (&[vec![Key::EVERY]], namespace), None);
        let store = self.view.stores.store(watch);
        slots.sort_by_key(|slot| store.name(*slot));
        Ok(slots.into_iter().map(|slot| store.get(slot).body).collect())
    }
}
