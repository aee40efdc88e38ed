//! Requests that wait for their consumer: one for each rule and target, however slow it is.

use std::{collections::BTreeMap, hash::BuildHasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::model::request::Request;

/// How many live requests in a row may overtake a catch-up.
const MOST_OVERTAKES: usize = 3;

/// A place in line. Live requests come before those that catch up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    catch_up: bool,
    number: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    line: BTreeMap<Ticket, Request>,
    /// With the hash of each request's rule and target.
    tickets: HashTable<(u64, Ticket)>,
    hasher: DefaultHashBuilder,
    issued: u64,
    overtakes: usize,
}

impl Queue {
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
        self.line.values()
    }

    /// A request that is already waiting takes the newer cause, and keeps its place unless the new one is more urgent.
    pub fn push(&mut self, request: Request) {
        let hash = self.hash(&request);
        self.issued += 1;
        let ticket = Ticket { catch_up: request.cause.catch_up, number: self.issued };
        let is_like = |waiting: &Request| waiting.target == request.target && waiting.rule() == request.rule();
        let is_its_ticket = |held: &(u64, Ticket)| held.0 == hash && self.line.get(&held.1).is_some_and(is_like);
        if let Some((_, held)) = self.tickets.find_mut(hash, is_its_ticket) {
            let newer = self.line.remove(held).filter(|waiting| waiting.cause.order > request.cause.order);
            *held = ticket.min(*held);
            self.line.insert(*held, newer.unwrap_or(request));
        } else {
            self.tickets.insert_unique(hash, (hash, ticket), |(hash, _)| *hash);
            self.line.insert(ticket, request);
        }
    }

    pub fn pop(&mut self) -> Option<Request> {
        let first = *self.line.keys().next()?;
        let catch_up = self.line.range(Ticket { catch_up: true, number: 0 }..).next().map(|(ticket, _)| *ticket);
        let ticket = catch_up.filter(|_| self.overtakes >= MOST_OVERTAKES).unwrap_or(first);
        self.overtakes = if catch_up.is_some() && !ticket.catch_up { self.overtakes + 1 } else { 0 };
        let request = self.line.remove(&ticket)?;
        if let Ok(entry) = self.tickets.find_entry(self.hash(&request), |(_, held)| *held == ticket) {
            entry.remove();
        }
        if self.line.is_empty() {
            // A catch-up may have been a million requests long.
            self.tickets.shrink_to(64, |(hash, _)| *hash);
        }
        Some(request)
    }
}

impl Extend<Request> for Queue {
    fn extend<I: IntoIterator<Item = Request>>(&mut self, requests: I) {
        for request in requests {
            self.push(request);
        }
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
        cause.order = order;
        cause.catch_up = catch_up;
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

    #[test]
    fn steady_live_requests_do_not_starve_a_catch_up() {
        let mut queue = Queue::default();
        queue.push(request("r", "old", 1, true));
        let mut popped = (2..100).map(|order| {
            queue.push(request("r", "busy", order, false));
            queue.pop().unwrap()
        });
        assert_eq!(popped.position(|request| request.target.name == "old"), Some(MOST_OVERTAKES));
    }
}
