//! Lists that share the stretches which they have in common.
//!
//! Thousands of waiters may each be blocked by nearly the same thousands of objects. The items themselves decide where a
//! list is cut into chunks, and chunks into larger ones, so lists that differ in a few items differ in a few chunks.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use hashbrown::HashSet;

use crate::model::value::digest;

/// A chunk has two to this power parts, on average.
const BITS_PER_LEVEL: u32 = 3;

/// Two lists of one [`Pool`] are equal if their items are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct SharedList<T> {
    /// In falling order of their levels.
    parts: Vec<Part<T>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Part<T> {
    Item(T),
    Chunk { level: u32, chunk: Chunk<T> },
}

/// A pool has each chunk once, so its address tells it from any other.
#[derive(Clone, Debug)]
struct Chunk<T>(Arc<[Part<T>]>);

impl<T> PartialEq for Chunk<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Eq for Chunk<T> {}

impl<T> Hash for Chunk<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl<T> Default for SharedList<T> {
    fn default() -> Self {
        Self { parts: Vec::new() }
    }
}

impl<T> SharedList<T> {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let mut parts = self.parts.iter();
        let mut outer = Vec::new();
        std::iter::from_fn(move || {
            loop {
                match parts.next() {
                    Some(Part::Item(item)) => return Some(item),
                    Some(Part::Chunk { chunk, .. }) => outer.push(std::mem::replace(&mut parts, chunk.0.iter())),
                    None => parts = outer.pop()?,
                }
            }
        })
    }
}

/// The chunks of all the lists that were made with it.
pub(super) struct Pool<T>(HashSet<Arc<[Part<T>]>>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: Clone + Eq + Hash> Pool<T> {
    pub fn push(&mut self, list: &mut SharedList<T>, item: T) {
        let levels = digest(&item).trailing_zeros() / BITS_PER_LEVEL;
        list.parts.push(Part::Item(item));
        for level in 1..=levels {
            let start =
                list.parts.partition_point(|part| matches!(part, Part::Chunk { level: it, .. } if *it >= level));
            let chunk = self.0.get_or_insert_with(&list.parts[start..], |parts| Arc::from(parts)).clone();
            list.parts.truncate(start);
            list.parts.push(Part::Chunk { level, chunk: Chunk(chunk) });
        }
    }

    pub fn collect(&mut self, items: impl IntoIterator<Item = T>) -> SharedList<T> {
        let mut list = SharedList::default();
        for item in items {
            self.push(&mut list, item);
        }
        list.parts.shrink_to_fit();
        list
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_that_differ_little_keep_their_items_in_little_room() {
        let mut pool = Pool::default();
        let mut room = 0;
        for own in 0..600 {
            // All but one, and all above a limit in no order.
            for keeps in [&(|item| item != own) as &dyn Fn(u32) -> bool, &|item| item * 7 % 600 > own] {
                let items: Vec<_> = (0..600).filter(|item| keeps(*item)).collect();
                let list = pool.collect(items.iter().copied());
                assert!(list.iter().eq(&items));
                room += list.parts.len();
            }
        }
        room += pool.0.iter().map(|chunk| chunk.len()).sum::<usize>();
        assert!(room < 600 * 600 / 2, "{room}");
        assert_eq!(pool.collect(0..600), pool.collect(0..600));
    }
}
