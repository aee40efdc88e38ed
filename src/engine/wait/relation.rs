//! A set of pairs that can be searched from either side.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::mapper::view::Dependency;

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

pub(super) struct Relation<L, R> {
    by_left: BTreeSet<(L, R)>,
    by_right: BTreeSet<(R, L)>,
}

impl<L, R> Default for Relation<L, R> {
    fn default() -> Self {
        Self { by_left: BTreeSet::new(), by_right: BTreeSet::new() }
    }
}

impl<L: Side, R: Side> Relation<L, R> {
    /// Says whether the pair is new.
    pub fn insert(&mut self, left: L, right: R) -> bool {
        self.by_left.insert((left, right)) && self.by_right.insert((right, left))
    }

    /// Says whether the pair was there.
    pub fn remove(&mut self, left: L, right: R) -> bool {
        self.by_left.remove(&(left, right)) && self.by_right.remove(&(right, left))
    }

    /// In order.
    pub fn rights(&self, left: L) -> impl Iterator<Item = R> {
        self.by_left.range((left, R::LEAST)..).take_while(move |pair| pair.0 == left).map(|pair| pair.1)
    }

    pub fn lefts(&self, right: R) -> impl Iterator<Item = L> {
        self.pairs_from(right).take_while(move |pair| pair.0 == right).map(|pair| pair.1)
    }

    /// The pairs in the order of their right sides, from this one on.
    pub fn pairs_from(&self, right: R) -> impl Iterator<Item = (R, L)> {
        self.by_right.range((right, L::LEAST)..).copied()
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
