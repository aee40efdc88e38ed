//! A request on its way to a sink, and how its delivery ends.

use std::time::{Duration, Instant};

use crate::model::request::Request;

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub request: Request,
    /// Every request that it stands for is part of a catch-up.
    pub catch_up: bool,
    /// Every request that it stands for has been delivered once.
    pub is_repeat: bool,
    /// When it came due. For a repeat, that may lie ahead.
    pub since: Instant,
    /// How many requests the schedule had been given when the newest that it stands for came.
    pub number: u64,
    /// The last try for its target failed.
    pub(super) is_retry: bool,
    /// Its turn came while its target was busy or over its rate.
    pub(super) has_had_turn: bool,
}

impl Job {
    pub(super) fn new(request: Request, number: u64, now: Instant) -> Self {
        let catch_up = request.cause.catch_up;
        Self { request, catch_up, is_repeat: false, since: now, number, is_retry: false, has_had_turn: false }
    }

    /// Takes in another job for the same rule and target. The newer cause is kept.
    pub(super) fn merge(&mut self, other: Self) {
        self.catch_up &= other.catch_up;
        self.is_repeat &= other.is_repeat;
        self.is_retry |= other.is_retry;
        self.has_had_turn |= other.has_had_turn;
        self.since = self.since.min(other.since);
        if (other.request.cause.order, other.number) > (self.request.cause.order, self.number) {
            self.request = other.request;
        }
        self.number = self.number.max(other.number);
    }

    pub(super) fn line(&self) -> Line {
        let attempt = match (self.is_retry, self.is_repeat) {
            (true, _) => Attempt::Retry,
            (false, true) => Attempt::Repeat,
            (false, false) => Attempt::First,
        };
        Line { catch_up: self.catch_up, attempt }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    First,
    Retry,
    Repeat,
}

/// One sort of job, which gets a share of the sink's rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Line {
    pub catch_up: bool,
    pub attempt: Attempt,
}

impl Line {
    pub const ALL: [Self; 6] = [
        Self { catch_up: false, attempt: Attempt::First },
        Self { catch_up: false, attempt: Attempt::Retry },
        Self { catch_up: false, attempt: Attempt::Repeat },
        Self { catch_up: true, attempt: Attempt::First },
        Self { catch_up: true, attempt: Attempt::Retry },
        Self { catch_up: true, attempt: Attempt::Repeat },
    ];

    /// Its position in [`Self::ALL`].
    pub fn index(self) -> usize {
        usize::from(self.catch_up) * 3 + self.attempt as usize
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Sent,
    /// There is no such object, so there is nobody to wake.
    Gone,
    /// Its target has been woken for another wait since its cause.
    Covered,
    /// Its waiter has moved on, or gets a later wake in its place.
    Needless,
    Failed(String),
    /// It failed, and the sink asks for nothing more for this long.
    Busy(String, Duration),
}
