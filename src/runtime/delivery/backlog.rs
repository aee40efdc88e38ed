//! The requests that a consumer has missed, because it came late, was away or was not the leader.
//!
//! A catch-up finds only what today's objects lead to. This also has the targets of deleted sources and old references.

use std::sync::Arc;

use super::queue::Queue;
use crate::model::request::Request;

/// The newest request for each rule and target, for up to `cap` of those pairs.
pub(crate) struct Backlog {
    requests: Queue,
    cap: usize,
    /// Some were forgotten, so only a request for every object of the target kinds makes up for them.
    pub has_gaps: bool,
}

impl Backlog {
    pub fn new(cap: usize) -> Self {
        Self { requests: Queue::default(), cap, has_gaps: false }
    }

    pub fn record(&mut self, requests: &[Request]) {
        self.requests.extend(requests.iter().cloned());
        if self.requests.len() > self.cap {
            *self = Self { has_gaps: true, ..Self::new(self.cap) };
        }
    }

    pub fn requests(&self, is_catch_up: bool) -> Vec<Request> {
        self.requests.iter().cloned().map(if is_catch_up { as_catch_up } else { std::convert::identity }).collect()
    }
}

/// So marked, it queues behind live ones, as old news should.
pub(crate) fn as_catch_up(mut request: Request) -> Request {
    if !request.cause.catch_up {
        Arc::make_mut(&mut request.cause).catch_up = true;
    }
    request
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{group_kind::GroupKind, kind::ObjectKey};

    const CAP: usize = 20;

    #[test]
    fn keeps_one_request_a_target_and_owns_up_when_it_forgets() {
        let kind = GroupKind::new("", "Pod");
        let request =
            |number: usize| Request::generic(&"r".into(), ObjectKey::new(&kind, "a", number.to_string()), "".into());
        let mut history = Backlog::new(CAP);
        history.record(&(0..CAP).chain(0..10).map(request).collect::<Vec<_>>());
        assert_eq!((history.requests(false).len(), history.has_gaps), (CAP, false));
        history.record(&[request(CAP)]);
        assert_eq!((history.requests(false).len(), history.has_gaps), (0, true));
    }
}
