//! From blocked waiters to the roots, over (object, wait) pairs.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use hashbrown::{HashMap, HashSet};

use super::{
    Verdict,
    holds::{Dependents, Holds, Start},
    judge::{Blocker, NeedId, NeedState, WaiterInWait, WaiterState},
    shared_list::{Pool, SharedList},
};
use crate::{language::step::all_steps, model::kind::ObjectKey};

/// Why an object is a root.
#[derive(Default)]
pub(super) struct Root {
    pub is_absent: bool,
    /// Its pairs that missed a wake-up.
    pub missed: Vec<usize>,
    /// Its own needs that nothing else is to blame for.
    pub own: Vec<NeedId>,
    /// The needs of others that it leaves unmet.
    pub awaited_by: SharedList<NeedId>,
    /// It has a need that cannot be judged, and none that is unmet.
    pub is_unknown: bool,
    /// The pairs of the cycle that it is in.
    pub cycle: Vec<usize>,
}

impl Root {
    pub fn verdict(&self) -> Verdict {
        match self {
            Self { is_absent: true, .. } => Verdict::Absent,
            Self { cycle, .. } if !cycle.is_empty() => Verdict::Deadlock,
            Self { missed, .. } if !missed.is_empty() => Verdict::Missed,
            Self { is_unknown: true, .. } => Verdict::Unknown,
            _ => Verdict::Blocked,
        }
    }
}

pub(super) struct Graph<'a> {
    pub pairs: &'a [WaiterInWait],
    by_waiter: HashMap<&'a ObjectKey, Vec<usize>>,
    /// For each pair: the pairs that explain its unmet needs, and the needs that it explains.
    explained_by: Vec<SharedList<usize>>,
    explains: Vec<SharedList<NeedId>>,
    pair_lists: Pool<usize>,
    need_lists: RefCell<Pool<NeedId>>,
    pub roots: BTreeMap<ObjectKey, Root>,
    dependents: Arc<Dependents>,
    /// Many roots have the same start, and what is behind it is counted once.
    holds: RefCell<HashMap<Start, Holds>>,
}

impl<'a> Graph<'a> {
    pub fn new(pairs: &'a [WaiterInWait]) -> Self {
        let mut graph = Self {
            pairs,
            by_waiter: HashMap::new(),
            explained_by: vec![SharedList::default(); pairs.len()],
            explains: vec![SharedList::default(); pairs.len()],
            pair_lists: Pool::default(),
            need_lists: RefCell::default(),
            roots: BTreeMap::new(),
            dependents: Arc::default(),
            holds: RefCell::default(),
        };
        for (number, pair) in pairs.iter().enumerate() {
            graph.by_waiter.entry(&pair.waiter).or_default().push(number);
        }
        for (number, pair) in pairs.iter().enumerate() {
            if pair.state == WaiterState::Missed {
                graph.root(&pair.waiter).missed.push(number);
            }
            for (need, state) in pair.needs.iter().enumerate() {
                let NeedState::Unmet(blockers) = state else { continue };
                if blockers.is_empty() {
                    graph.root(&pair.waiter).own.push((number, need));
                }
                for blocker in blockers.iter() {
                    graph.follow((number, need), blocker);
                }
            }
        }
        graph.find_deadlocks();
        graph.dependents = Arc::new(Dependents::new(pairs, &graph.explains));
        graph
    }

    pub fn root(&mut self, object: &ObjectKey) -> &mut Root {
        self.roots.entry(object.clone()).or_default()
    }

    pub fn pairs_of(&self, object: &ObjectKey) -> impl Iterator<Item = (usize, &'a WaiterInWait)> + use<'a, '_> {
        self.by_waiter.get(object).into_iter().flatten().map(|number| (*number, &self.pairs[*number]))
    }

    pub fn has_pair(&self, object: &ObjectKey, states: &[WaiterState]) -> bool {
        self.pairs_of(object).any(|(_, pair)| states.contains(&pair.state))
    }

    fn follow(&mut self, id: NeedId, Blocker { object, is_absent }: &Blocker) {
        let pair = &self.pairs[id.0];
        let need = &pair.wait.needs[id.1];
        // An object that depends on itself through a reference is a cycle, unless `via` says where to look.
        let is_own = *object == pair.waiter
            && (need.via.is_some() || all_steps(&need.chain).iter().all(|step| step.action.gives().is_none()));
        let may_explain = |(number, other): &(usize, &WaiterInWait)| {
            need.via.as_ref().map_or(!is_own, |via| via.contains(&other.wait.name)) && !(is_own && *number == id.0)
        };
        let candidates: Vec<_> = self.pairs_of(object).filter(may_explain).collect();
        // A wait for a time may have nothing to do with this need, so it explains it only if `via` says so.
        let explains = |other: &WaiterInWait| match other.state {
            WaiterState::Blocked | WaiterState::Missed | WaiterState::JustMet => true,
            WaiterState::NotYet => need.via.is_some(),
            WaiterState::Unknown | WaiterState::NotStarted | WaiterState::Holds => false,
        };
        let mut is_explained = false;
        for (number, _) in candidates.iter().filter(|(_, other)| explains(other)) {
            self.pair_lists.push(&mut self.explained_by[id.0], *number);
            self.need_lists.get_mut().push(&mut self.explains[*number], id);
            is_explained = true;
        }
        if is_explained {
            return;
        }
        let is_unknown = candidates.iter().any(|(_, other)| other.state == WaiterState::Unknown)
            && !self.has_pair(object, &[WaiterState::Blocked]);
        let root = self.roots.entry(object.clone()).or_default();
        root.is_absent |= is_absent;
        root.is_unknown |= is_unknown;
        if is_own { root.own.push(id) } else { self.need_lists.get_mut().push(&mut root.awaited_by, id) }
    }

    /// Marks `start` and every pair that waits behind it.
    fn mark_behind(&self, start: impl IntoIterator<Item = usize>, marked: &mut [bool]) {
        let mut is_new = |pair: &usize| !std::mem::replace(&mut marked[*pair], true);
        let mut stack: Vec<_> = start.into_iter().filter(&mut is_new).collect();
        while let Some(pair) = stack.pop() {
            stack.extend(self.explains[pair].iter().map(|(waiter, _)| *waiter).filter(&mut is_new));
        }
    }

    /// What leads to no root, and to nothing that is under way, leads into a cycle. These are found as Kosaraju does.
    fn find_deadlocks(&mut self) {
        let at_roots =
            self.roots.values().flat_map(|root| root.own.iter().chain(root.awaited_by.iter())).map(|id| id.0);
        let ends = (0..self.pairs.len()).filter(|pair| self.explained_by[*pair].is_empty());
        let mut has_way_out = vec![false; self.pairs.len()];
        self.mark_behind(at_roots.chain(ends), &mut has_way_out);

        let mut visited = has_way_out.clone();
        let mut finished = Vec::new();
        for start in (0..self.pairs.len()).rev() {
            let behind = |pair: usize| self.explains[pair].iter_backwards().map(|(waiter, _)| *waiter);
            let is_new = |pair: usize| !std::mem::replace(&mut visited[pair], true);
            depth_first(start, behind, is_new, |pair| finished.push(pair));
        }
        let mut is_reported = has_way_out;
        for start in finished.into_iter().rev() {
            if is_reported[start] {
                continue;
            }
            let mut cycle = self.ahead_of(start);
            self.mark_behind([start], &mut is_reported);
            // The same root, whatever the order of the input.
            cycle = self.ahead_of(cycle.into_iter().min_by_key(|pair| &self.pairs[*pair].waiter).unwrap_or(start));
            let first = &self.pairs[cycle[0]].waiter;
            self.root(first).cycle.extend(cycle);
        }
    }

    /// `start`, and every pair that it waits for.
    fn ahead_of(&self, start: usize) -> Vec<usize> {
        let mut found = Vec::new();
        let mut seen = HashSet::new();
        let is_new = |pair| {
            let is_new = seen.insert(pair);
            if is_new {
                found.push(pair);
            }
            is_new
        };
        depth_first(start, |pair| self.explained_by[pair].iter_backwards().copied(), is_new, drop);
        found
    }

    /// All that waits behind a root.
    pub fn held_by(&self, object: &ObjectKey, root: &Root) -> Holds {
        let unknown = self.pairs_of(object).filter(|(_, pair)| root.is_unknown && pair.state == WaiterState::Unknown);
        let own = root.missed.iter().chain(root.cycle.first()).chain(root.own.iter().map(|id| &id.0)).copied();
        let own: Vec<_> = own.chain(unknown.map(|(number, _)| number)).collect();
        let needs = root.awaited_by.iter().chain(own.iter().flat_map(|pair| self.explains[*pair].iter()));
        let needs = self.need_lists.borrow_mut().collect(needs.copied());
        let start = Start { waiter: self.by_waiter.contains_key(object).then(|| object.clone()), own, needs };
        let mut known = self.holds.borrow_mut();
        known.entry(start).or_insert_with_key(|start| Holds::new(&self.dependents, start.clone())).clone()
    }
}

/// Enters each pair for which `enter` holds. Its stack has the pairs on one path, and not all that they lead to.
fn depth_first<I: Iterator<Item = usize>>(
    start: usize,
    next: impl Fn(usize) -> I,
    mut enter: impl FnMut(usize) -> bool,
    mut leave: impl FnMut(usize),
) {
    let mut path = Vec::new();
    if enter(start) {
        path.push((start, next(start)));
    }
    while let Some((pair, rest)) = path.last_mut() {
        if let Some(other) = rest.find(|other| enter(*other)) {
            path.push((other, next(other)));
        } else {
            leave(*pair);
            path.pop();
        }
    }
}
