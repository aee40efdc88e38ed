//! The requests that a consumer may have missed: a subscriber that is away, or the sinks of a standby.
//!
//! A catch-up finds only what today's objects lead to. This also has the targets of deleted sources and old references.

use std::sync::Arc;

use crate::{base::request::Request, queue::Queue};

/// How many rule and target pairs are kept.
const CAP: usize = 50_000;

/// The newest request for each rule and target.
#[derive(Default)]
pub(super) struct History {
    requests: Queue,
    /// Some were forgotten, so only a request for every object of the target kinds makes up for them.
    pub has_gaps: bool,
}

impl History {
    pub fn record(&mut self, requests: &[Request]) {
        self.requests.extend(requests.iter().cloned());
        if self.requests.len() > CAP {
            *self = Self { has_gaps: true, ..Self::default() };
        }
    }

    pub fn requests(&self) -> impl Iterator<Item = Request> {
        self.requests.iter().cloned()
    }

    /// Marked as catch-up, since most of them are old news.
    pub fn as_catch_up(&self) -> impl Iterator<Item = Request> {
        self.requests().map(|mut request| {
            if !request.cause.catch_up {
                Arc::make_mut(&mut request.cause).catch_up = true;
            }
            request
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::kind::{GroupKind, ObjectKey};

    #[test]
    fn keeps_one_request_a_target_and_owns_up_when_it_forgets() {
        let kind = GroupKind::new("", "Pod");
        let request =
            |number: usize| Request::generic(&"r".into(), ObjectKey::new(&kind, "a", number.to_string()), "".into());
        let mut history = History::default();
        history.record(&(0..CAP).chain(0..10).map(request).collect::<Vec<_>>());
        assert_eq!((history.requests().count(), history.has_gaps), (CAP, false));
        history.record(&[request(CAP)]);
        assert_eq!((history.requests().count(), history.has_gaps), (0, true));
    }
}
