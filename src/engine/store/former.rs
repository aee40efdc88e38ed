//! States that objects had until a moment ago, which stay in the indexes.
//!
//! One watch can overtake another, so a child may be gone from its store when the event of its parent arrives.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;

use super::{Marks, Slot, Store};
use crate::model::{
    sequence::Sequence,
    value::{decode::Object, digest},
};

#[derive(Default)]
pub(super) struct FormerStates {
    /// When each state ended, and the same the other way round.
    ended: HashMap<Slot, Sequence>,
    by_end: BTreeMap<Sequence, Slot>,
    /// By the digests of the name and of the body.
    by_name: BTreeSet<(u64, u64, Slot)>,
}

fn entry(slot: Slot, state: &Object) -> (u64, u64, Slot) {
    (digest((state.namespace.as_str(), state.name.as_str())), digest(&state.body), slot)
}

impl Store {
    /// Keeps a state that its object has just left.
    pub fn keep_former(&mut self, state: &Object) {
        let (name, body, _) = entry(0, state);
        if let Some(&(.., same)) = self.former.by_name.range((name, body, 0)..=(name, body, Slot::MAX)).next() {
            self.forget(same);
        }
        let slot = self.empty_slot();
        let now = Sequence::now();
        self.objects[slot as usize] = Some(self.dictionary.pack(state, &mut self.scratch));
        self.marks[slot as usize] = Marks { is_former: true, ..Marks::default() };
        for index in &mut self.indexes {
            index.insert(slot, state);
        }
        self.former.ended.insert(slot, now);
        self.former.by_end.insert(now, slot);
        self.former.by_name.insert((name, body, slot));
    }

    pub fn former_count(&self) -> usize {
        self.former.ended.len()
    }

    /// Whether the slot holds a present state, or one that ended after `moment`.
    pub fn lasted_past(&self, slot: Slot, moment: Sequence) -> bool {
        !self.marks[slot as usize].is_former || self.former.ended.get(&slot).is_some_and(|ended| *ended > moment)
    }

    pub fn find_former(&self, namespace: &str, name: &str) -> impl Iterator<Item = Slot> + use<'_> {
        let name = if self.former.ended.is_empty() { 0 } else { digest((namespace, name)) };
        self.former.by_name.range((name, 0, 0)..=(name, u64::MAX, Slot::MAX)).map(|(.., slot)| *slot)
    }

    /// Forgets the states that ended before `moment`, and the oldest of the others until `most` are left.
    pub fn forget_former(&mut self, moment: Sequence, most: usize) {
        while let Some((&ended, &slot)) = self.former.by_end.first_key_value()
            && (ended < moment || self.former_count() > most)
        {
            self.forget(slot);
        }
        self.former.ended.shrink_to(2 * self.former_count());
    }

    /// Forgets the states that ended after `moment`.
    pub fn forget_former_since(&mut self, moment: Sequence) {
        while let Some((_, &slot)) = self.former.by_end.range(moment..).next() {
            self.forget(slot);
        }
    }

    fn forget(&mut self, slot: Slot) {
        let state = self.get(slot);
        self.former.by_end.remove(&self.former.ended.remove(&slot).unwrap_or_default());
        self.former.by_name.remove(&entry(slot, &state));
        self.clear(slot, &state);
    }
}
