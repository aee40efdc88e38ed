//! A set of pairs that can be searched from either side.

use std::{collections::BTreeSet, marker::PhantomData};

use jiff::Timestamp;

use crate::engine::mapper::view::Dependency;

pub(super) trait Side: Copy + Ord {
    const LEAST: Self;
}

impl Side for u32 {
    const LEAST: Self = 0;
}

impl Side for Timestamp {
    const LEAST: Self = Self::MIN;
}

impl Side for Dependency {
    const LEAST: Self = Self::FIRST;
}

/// The values of each key.
pub(super) trait Multimap<K, V>: Default {
    /// Says whether the pair is new.
    fn add(&mut self, key: K, value: V) -> bool;
    /// Says whether the pair was there.
    fn delete(&mut self, key: K, value: V) -> bool;
    fn values(&self, key: K) -> impl Iterator<Item = V>;
}

impl<K: Side, V: Side> Multimap<K, V> for BTreeSet<(K, V)> {
    fn add(&mut self, key: K, value: V) -> bool {
        self.insert((key, value))
    }

    fn delete(&mut self, key: K, value: V) -> bool {
        self.remove(&(key, value))
    }

    fn values(&self, key: K) -> impl Iterator<Item = V> {
        self.range((key, V::LEAST)..).take_while(move |pair| pair.0 == key).map(|pair| pair.1)
    }
}

/// For keys that count up from zero and mostly have one value, which then takes a fifth of its room in a tree.
pub(super) struct DenseMultimap<V> {
    /// The least value marks a vacancy, so a real one goes among the others.
    first: Vec<V>,
    others: BTreeSet<(u32, V)>,
}

impl<V> Default for DenseMultimap<V> {
    fn default() -> Self {
        Self { first: Vec::new(), others: BTreeSet::new() }
    }
}

impl<V: Side> DenseMultimap<V> {
    fn first(&self, key: u32) -> Option<V> {
        self.first.get(key as usize).copied().filter(|first| *first != V::LEAST)
    }
}

impl<V: Side> Multimap<u32, V> for DenseMultimap<V> {
    fn add(&mut self, key: u32, value: V) -> bool {
        match self.first(key) {
            Some(first) if first == value => false,
            None if value != V::LEAST && !self.others.contains(&(key, value)) => {
                self.first.resize(self.first.len().max(key as usize + 1), V::LEAST);
                self.first[key as usize] = value;
                true
            }
            _ => self.others.add(key, value),
        }
    }

    fn delete(&mut self, key: u32, value: V) -> bool {
        if self.first(key) != Some(value) {
            return self.others.delete(key, value);
        }
        self.first[key as usize] = V::LEAST;
        true
    }

    fn values(&self, key: u32) -> impl Iterator<Item = V> {
        self.first(key).into_iter().chain(self.others.values(key))
    }
}

pub(super) struct Relation<L, R, ByLeft = BTreeSet<(L, R)>, ByRight = BTreeSet<(R, L)>> {
    by_left: ByLeft,
    by_right: ByRight,
    len: usize,
    sides: PhantomData<(L, R)>,
}

impl<L, R, ByLeft: Default, ByRight: Default> Default for Relation<L, R, ByLeft, ByRight> {
    fn default() -> Self {
        Self { by_left: ByLeft::default(), by_right: ByRight::default(), len: 0, sides: PhantomData }
    }
}

impl<L: Side, R: Side, ByLeft> Relation<L, R, ByLeft> {
    /// The pairs in the order of their right sides, from this one on.
    pub fn pairs_from(&self, right: R) -> impl Iterator<Item = (R, L)> {
        self.by_right.range((right, L::LEAST)..).copied()
    }
}

impl<L: Side, R: Side, ByLeft: Multimap<L, R>, ByRight: Multimap<R, L>> Relation<L, R, ByLeft, ByRight> {
    /// Says whether the pair is new.
    pub fn insert(&mut self, left: L, right: R) -> bool {
        let is_new = self.by_left.add(left, right) && self.by_right.add(right, left);
        self.len += usize::from(is_new);
        is_new
    }

    /// Says whether the pair was there.
    pub fn remove(&mut self, left: L, right: R) -> bool {
        let was_there = self.by_left.delete(left, right) && self.by_right.delete(right, left);
        self.len -= usize::from(was_there);
        was_there
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn rights(&self, left: L) -> impl Iterator<Item = R> {
        self.by_left.values(left)
    }

    pub fn lefts(&self, right: R) -> impl Iterator<Item = L> {
        self.by_right.values(right)
    }

    /// Pairs `left` with these and no others, and gives those that it has lost.
    pub fn set(&mut self, left: L, rights: &mut [R]) -> Vec<R> {
        rights.sort_unstable();
        let lost: Vec<_> = self.rights(left).filter(|right| rights.binary_search(right).is_err()).collect();
        for right in &lost {
            self.remove(left, *right);
        }
        for right in rights {
            self.insert(left, *right);
        }
        lost
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dense_multimap_answers_as_a_tree_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut dense = DenseMultimap::<u32>::default();
        let mut tree = BTreeSet::<(u32, u32)>::new();
        for _ in 0..2000 {
            let key = random.u32(..4);
            let value = random.u32(..4);
            if random.bool() {
                assert_eq!(dense.add(key, value), tree.add(key, value));
            } else {
                assert_eq!(dense.delete(key, value), tree.delete(key, value));
            }
            let mut values = dense.values(key).collect::<Vec<_>>();
            values.sort_unstable();
            assert_eq!(values, tree.values(key).collect::<Vec<_>>());
        }
    }
}
