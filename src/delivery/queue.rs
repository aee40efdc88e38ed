//! Requests that wait for their consumer: one for each rule and target, however slow it is.

use std::{collections::BTreeMap, hash::BuildHasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::model::request::Request;

/// A place in line. Live requests come before those that catch up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    catch_up: bool,
    number: u64,
}

/// A request with its urgency, which a newer cause never lowers, and what its consumer noted when it first came.
#[derive(Clone, Debug)]
pub(crate) struct Entry<N> {
    pub request: Request,
    pub catch_up: bool,
    pub note: N,
}

#[derive(Debug)]
pub(crate) struct Queue<N = ()> {
    line: BTreeMap<Ticket, (Request, N)>,
    /// With the hash of each request's rule and target.
    tickets: HashTable<(u64, Ticket)>,
    hasher: DefaultHashBuilder,
    issued: u64,
}

fn is_for<N>(line: &BTreeMap<Ticket, (Request, N)>, held: &(u64, Ticket), hash: u64, request: &Request) -> bool {
    let same = |(waiting, _): &(Request, N)| waiting.target == request.target && waiting.rule() == request.rule();
    held.0 == hash && line.get(&held.1).is_some_and(same)
}

impl<N> Default for Queue<N> {
    fn default() -> Self {
        Self { line: BTreeMap::new(), tickets: HashTable::new(), hasher: DefaultHashBuilder::default(), issued: 0 }
    }
}

impl Queue {
    pub fn push(&mut self, request: Request) {
        self.push_entry(Entry { catch_up: request.cause.catch_up, request, note: () });
    }

    pub fn pop(&mut self) -> Option<Request> {
        self.pop_entry().map(|entry| entry.request)
    }
}

impl<N> Queue<N> {
    fn hash(&self, request: &Request) -> u64 {
        self.hasher.hash_one((request.rule(), &request.target))
    }

    pub fn len(&self) -> usize {
        self.line.len()
    }

    pub fn is_empty(&self) -> bool {
        self.line.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Request> {
        self.line.values().map(|(request, _)| request)
    }

    /// For each request in turn, whether it waits as catch-up, and its note.
    pub fn notes(&self) -> impl DoubleEndedIterator<Item = (bool, &N)> {
        self.line.iter().map(|(ticket, (_, note))| (ticket.catch_up, note))
    }

    /// Whether one for the same rule and target is waiting.
    pub fn has_like(&self, request: &Request) -> bool {
        let hash = self.hash(request);
        self.tickets.find(hash, |held| is_for(&self.line, held, hash, request)).is_some()
    }

    /// A request that is already waiting takes the newer cause, and keeps its place unless the new one is more urgent.
    pub fn push_entry(&mut self, Entry { request, catch_up, note }: Entry<N>) {
        let hash = self.hash(&request);
        self.issued += 1;
        let ticket = Ticket { catch_up, number: self.issued };
        if let Some((_, held)) = self.tickets.find_mut(hash, |held| is_for(&self.line, held, hash, &request)) {
            let merged = match self.line.remove(held) {
                Some(waiting) if waiting.0.cause.order > request.cause.order => waiting,
                Some((_, first)) => (request, first),
                None => (request, note),
            };
            *held = ticket.min(*held);
            self.line.insert(*held, merged);
        } else {
            self.tickets.insert_unique(hash, (hash, ticket), |(hash, _)| *hash);
            self.line.insert(ticket, (request, note));
        }
    }

    pub fn pop_entry(&mut self) -> Option<Entry<N>> {
        let (ticket, (request, note)) = self.line.pop_first()?;
        if let Ok(entry) = self.tickets.find_entry(self.hash(&request), |(_, held)| *held == ticket) {
            entry.remove();
        }
        if self.line.is_empty() {
            // A catch-up may have been a million requests long.
            self.tickets.shrink_to(64, |(hash, _)| *hash);
        }
        Some(Entry { request, catch_up: ticket.catch_up, note })
    }
}

impl Extend<Request> for Queue {
    fn extend<I: IntoIterator<Item = Request>>(&mut self, requests: I) {
        requests.into_iter().for_each(|request| self.push(request));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{group_kind::GroupKind, kind::ObjectKey};

    fn request(rule: &str, name: &str, order: u64, catch_up: bool) -> Request {
        let mut request =
            Request::generic(&rule.into(), ObjectKey::new(&GroupKind::new("", "Pod"), "a", name), "".into());
        let cause = Arc::make_mut(&mut request.cause);
        (cause.order, cause.catch_up) = (order, catch_up);
        request
    }

    fn drained(requests: impl IntoIterator<Item = Request>) -> Vec<String> {
        let mut queue = Queue::default();
        queue.extend(requests);
        let describe = |request: Request| format!("{} {} {}", request.rule(), request.target.name, request.cause.order);
        std::iter::from_fn(|| queue.pop()).map(describe).collect()
    }

    #[test]
    fn merges_per_rule_and_target_and_keeps_the_newest_cause() {
        let requests = [("r", "x", 1), ("r", "y", 2), ("s", "x", 3), ("r", "x", 5), ("r", "x", 4)];
        assert_eq!(
            drained(requests.map(|(rule, name, order)| request(rule, name, order, false))),
            ["r x 5", "r y 2", "s x 3"]
        );
    }

    #[test]
    fn live_requests_overtake_catch_up_and_never_fall_back() {
        let requests = [("a", 1, true), ("b", 2, true), ("c", 3, false), ("b", 4, false), ("c", 5, true)];
        assert_eq!(
            drained(requests.map(|(name, order, catch_up)| request("r", name, order, catch_up))),
            ["r c 5", "r b 4", "r a 1"]
        );
    }
}
