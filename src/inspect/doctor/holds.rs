//! What waits behind each root. Thousands of roots may hold up the same thousands of objects, so no finding has a list
//! of them: all walk one graph.

use std::{collections::VecDeque, sync::Arc};

use hashbrown::{HashMap, HashSet};
use smol_str::SmolStr;

use super::{
    judge::{NeedId, WaiterInWait},
    shared_list::SharedList,
};
use crate::{language::rules::Wait, model::kind::ObjectKey};

/// For each pair, by its number: the needs of other pairs that it explains.
#[derive(Default)]
pub(super) struct Dependents(Vec<Dependent>);

struct Dependent {
    waiter: ObjectKey,
    wait: Arc<Wait>,
    explains: SharedList<NeedId>,
}

impl Dependents {
    pub fn new(pairs: &[WaiterInWait], explains: &[SharedList<NeedId>]) -> Self {
        let dependent = |(pair, explains): (&WaiterInWait, &SharedList<NeedId>)| Dependent {
            waiter: pair.waiter.clone(),
            wait: pair.wait.clone(),
            explains: explains.clone(),
        };
        Self(pairs.iter().zip(explains).map(dependent).collect())
    }
}

/// An object that a root holds up.
#[derive(Clone, Copy, Debug)]
pub(super) struct Held<'a> {
    pub object: &'a ObjectKey,
    /// What it waits for.
    pub need: &'a SmolStr,
    /// The number of the held object that it waits for, unless that is the root.
    pub behind: Option<usize>,
}

/// Where the walk from one root starts. Roots with equal starts hold up the same objects.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Start {
    /// The root, if it is a waiter, and so could be found behind itself.
    pub waiter: Option<ObjectKey>,
    /// The root's own pairs that make it one.
    pub own: Vec<usize>,
    /// The needs that the root leaves unmet.
    pub needs: SharedList<NeedId>,
}

/// All that waits behind one root.
#[derive(Clone, Default)]
pub(super) struct Holds {
    dependents: Arc<Dependents>,
    start: Start,
    count: usize,
}

impl Holds {
    pub fn new(dependents: &Arc<Dependents>, start: Start) -> Self {
        let mut holds = Self { dependents: dependents.clone(), start, count: 0 };
        holds.count = holds.iter().count();
        holds
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Each object once, where it is nearest to the root.
    pub fn iter(&self) -> impl Iterator<Item = Held<'_>> {
        let mut queue = VecDeque::from([(self.start.needs.iter(), None)]);
        let mut seen: HashSet<_> = self.start.own.iter().copied().collect();
        let mut places: HashMap<_, _> = self.start.waiter.iter().map(|root| (root, None)).collect();
        let mut count = 0;
        std::iter::from_fn(move || {
            loop {
                let (needs, behind) = queue.front_mut()?;
                let behind = *behind;
                let Some(&(pair, need)) = needs.find(|(pair, _)| seen.insert(*pair)) else {
                    queue.pop_front();
                    continue;
                };
                let dependent = &self.dependents.0[pair];
                let place = *places.entry(&dependent.waiter).or_insert(Some(count));
                queue.push_back((dependent.explains.iter(), place));
                if place == Some(count) {
                    count += 1;
                    return Some(Held { object: &dependent.waiter, need: &dependent.wait.needs[need].name, behind });
                }
            }
        })
    }
}

/// The objects that any of these hold up, found in one walk.
pub(super) fn union<'a>(all: impl IntoIterator<Item = &'a Holds>) -> HashSet<&'a ObjectKey> {
    let mut objects = HashSet::new();
    let mut seen = HashSet::new();
    for Holds { dependents, start, .. } in all {
        let mut stack = vec![&start.needs];
        while let Some(needs) = stack.pop() {
            for (pair, _) in needs.iter().filter(|(pair, _)| !start.own.contains(pair) && seen.insert(*pair)) {
                let Dependent { waiter, explains, .. } = &dependents.0[*pair];
                if start.waiter.as_ref() != Some(waiter) {
                    objects.insert(waiter);
                }
                stack.push(explains);
            }
        }
    }
    objects
}
