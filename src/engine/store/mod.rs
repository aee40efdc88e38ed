//! The last known state of every object of one watch, packed and indexed.

mod former;
pub(crate) mod index;
pub(crate) mod join;
pub(crate) mod referred;
pub(crate) mod selector;

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};

use self::{
    former::FormerStates,
    index::{Index, IndexId, IndexSpec},
};
use crate::model::value::{
    decode::Object,
    packed::{Dictionary, Packed},
    projection::Projection,
};

/// An object's place in its store, for as long as it is there.
pub(crate) type Slot = u32;

pub(crate) struct Store {
    objects: Vec<Option<Packed>>,
    marks: Vec<Marks>,
    free: Vec<Slot>,
    by_name: HashTable<Slot>,
    hasher: DefaultHashBuilder,
    dictionary: Dictionary,
    scratch: Vec<u8>,
    pub indexes: Vec<Index>,
    former: FormerStates,
    /// The state that the last write replaced or removed.
    replaced: Option<Packed>,
    writes: u64,
}

/// Writing a slot clears these.
#[derive(Clone, Copy, Default)]
struct Marks {
    /// Its part of the store is being listed, and it has not come up yet.
    is_unlisted: bool,
    skip_if_unchanged: bool,
    /// It holds a state that its object no longer has.
    is_former: bool,
}

fn name_at(objects: &[Option<Packed>], slot: Slot) -> (&str, &str) {
    objects[slot as usize].as_ref().map_or(("", ""), Packed::namespace_and_name)
}

impl Store {
    pub fn new(projection: &Projection) -> Self {
        let mut dictionary = Dictionary::default();
        for name in &projection.names() {
            dictionary.learn(name);
        }
        Self {
            objects: Vec::new(),
            marks: Vec::new(),
            free: Vec::new(),
            by_name: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            dictionary,
            scratch: Vec::new(),
            indexes: Vec::new(),
            former: FormerStates::default(),
            replaced: None,
            writes: 0,
        }
    }

    /// Builds those of `specs` that it lacks, and drops every other index.
    pub fn set_indexes<'a>(&mut self, specs: impl IntoIterator<Item = &'a IndexSpec>) {
        let mut old = std::mem::take(&mut self.indexes);
        for spec in specs {
            let id = spec.id();
            if self.index(id).is_none() {
                let kept = old.extract_if(.., |index| index.id == id).next();
                self.indexes.push(kept.unwrap_or_else(|| self.build_index(spec)));
            }
        }
    }

    fn build_index(&self, spec: &IndexSpec) -> Index {
        let mut index = Index::new(spec.clone());
        for slot in self.filled_slots() {
            index.insert(slot, &self.get(slot));
        }
        index
    }

    pub fn index(&self, id: IndexId) -> Option<&Index> {
        self.indexes.iter().find(|index| index.id == id)
    }

    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<Slot> {
        let key = (namespace, name);
        self.by_name.find(self.hasher.hash_one(key), |slot| name_at(&self.objects, *slot) == key).copied()
    }

    pub fn name(&self, slot: Slot) -> (&str, &str) {
        name_at(&self.objects, slot)
    }

    pub fn get(&self, slot: Slot) -> Object {
        self.objects[slot as usize].as_ref().map(|packed| self.dictionary.unpack(packed)).unwrap_or_default()
    }

    /// Whether the slot holds an object that exists.
    pub fn holds(&self, slot: Slot) -> bool {
        self.objects.get(slot as usize).is_some_and(Option::is_some) && !self.marks[slot as usize].is_former
    }

    /// Gives back the room of a store that has been emptied.
    pub fn shrink_if_empty(&mut self) {
        if self.free.len() == self.objects.len() {
            (self.objects, self.marks, self.free, self.by_name) = Default::default();
            self.indexes.iter_mut().for_each(Index::shrink);
        }
    }

    /// Those of the objects that exist.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.filled_slots().filter(|slot| !self.marks[*slot as usize].is_former)
    }

    fn filled_slots(&self) -> impl Iterator<Item = Slot> {
        (0..).zip(&self.objects).filter(|(_, object)| object.is_some()).map(|(slot, _)| slot)
    }

    /// Stores `object`, and gives its slot and the state that it replaces.
    pub fn put(&mut self, object: &Object) -> (Slot, Option<Object>) {
        let packed = self.dictionary.pack(object, &mut self.scratch);
        let known = self.find(&object.namespace, &object.name);
        let old = known.map(|slot| self.get(slot));
        let slot = known.unwrap_or_else(|| self.empty_slot());
        self.replaced = self.objects[slot as usize].replace(packed);
        self.writes += 1;
        self.marks[slot as usize] = Marks::default();
        if known.is_none() {
            let hash = |slot: &Slot| self.hasher.hash_one(name_at(&self.objects, *slot));
            self.by_name.insert_unique(hash(&slot), slot, hash);
        }
        if !self.indexes.is_empty() && old.as_ref().is_none_or(|old| old.body != object.body) {
            for index in &mut self.indexes {
                if let Some(old) = &old {
                    index.remove(slot, old);
                }
                index.insert(slot, object);
            }
        }
        (slot, old)
    }

    fn empty_slot(&mut self) -> Slot {
        self.free.pop().unwrap_or_else(|| {
            self.objects.push(None);
            self.marks.push(Marks::default());
            Slot::try_from(self.objects.len() - 1).unwrap_or(Slot::MAX)
        })
    }

    /// A rule has been added, and has judged no state yet.
    pub fn skip_none(&mut self) {
        for marks in &mut self.marks {
            marks.skip_if_unchanged = false;
        }
    }

    /// Marks the object's present state as one that nobody needs to hear of again.
    pub fn skip_if_unchanged(&mut self, slot: Slot) {
        self.marks[slot as usize].skip_if_unchanged = true;
    }

    /// Stores `object` if it only gives such a state a new version, and says whether it did.
    pub fn put_if_unchanged(&mut self, object: &Object) -> bool {
        let marked =
            self.find(&object.namespace, &object.name).filter(|slot| self.marks[*slot as usize].skip_if_unchanged);
        let Some(slot) = marked.map(|slot| slot as usize) else { return false };
        let packed = self.dictionary.pack(object, &mut self.scratch);
        let is_same = self.objects[slot].as_ref().is_some_and(|stored| stored.is_same_but_for_version(&packed));
        if is_same {
            self.objects[slot] = Some(packed);
            self.marks[slot].is_unlisted = false;
        }
        is_same
    }

    pub fn remove(&mut self, slot: Slot) -> Object {
        let object = self.get(slot);
        let hash = self.hasher.hash_one(self.name(slot));
        if let Ok(entry) = self.by_name.find_entry(hash, |other| *other == slot) {
            entry.remove();
            self.replaced = self.objects[slot as usize].take();
            self.writes += 1;
            self.clear(slot, &object);
        }
        object
    }

    pub fn assert_invariants(&self) {
        assert_eq!(self.objects.len(), self.marks.len());
        assert_eq!(self.objects.len(), self.len() + self.former_count() + self.free.len(), "a slot is lost");
    }

    /// How often an object has been put or removed.
    pub fn writes(&self) -> u64 {
        self.writes
    }

    /// The state that the last write replaced or removed.
    pub fn replaced(&self) -> Option<Object> {
        self.replaced.as_ref().map(|packed| self.dictionary.unpack(packed))
    }

    /// Takes back the last write, if it was to this object. A second call makes it again, in the same slot.
    pub fn swap_with_replaced(&mut self, namespace: &str, name: &str) {
        let writes = self.writes;
        match (self.replaced(), self.find(namespace, name)) {
            (Some(state), _) if state.namespace == namespace && state.name == name => drop(self.put(&state)),
            (None, Some(slot)) => drop(self.remove(slot)),
            _ => {}
        }
        self.writes = writes;
    }

    fn clear(&mut self, slot: Slot, held: &Object) {
        self.objects[slot as usize] = None;
        self.free.push(slot);
        for index in &mut self.indexes {
            index.remove(slot, held);
        }
    }

    /// Marks the objects in the namespaces for which `listed` holds, so that a list in place can tell which it lacked.
    pub fn begin_list(&mut self, listed: impl Fn(&str) -> bool) {
        for (object, marks) in self.objects.iter().zip(&mut self.marks) {
            if object.as_ref().is_some_and(|object| listed(object.namespace_and_name().0)) {
                marks.is_unlisted = true;
            }
        }
    }

    /// The marked objects that have not been put since.
    pub fn unlisted(&self, listed: impl Fn(&str) -> bool) -> Vec<Slot> {
        self.slots().filter(|slot| self.marks[*slot as usize].is_unlisted && listed(self.name(*slot).0)).collect()
    }
}
