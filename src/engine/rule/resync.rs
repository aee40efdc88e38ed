//! A rule that cannot tell whom to wake has every object of its target kinds requested, but not at any rate.

use jiff::{SignedDuration, Timestamp};

/// A rule that fails on every event must not have its targets listed for each.
pub(crate) const LEAST_PAUSE: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub(in crate::engine) struct Resync {
    /// When the last one started.
    last: Option<Timestamp>,
    is_owed: bool,
}

impl Resync {
    pub fn owe(&mut self) {
        self.is_owed = true;
    }

    /// When the one that is owed may start.
    pub fn due(&self) -> Option<Timestamp> {
        let after_pause = |last: Timestamp| last.saturating_add(LEAST_PAUSE).unwrap_or(last);
        self.is_owed.then(|| self.last.map_or(Timestamp::MIN, after_pause))
    }

    /// Says whether one starts now.
    pub fn start_if_due(&mut self, now: Timestamp) -> bool {
        // The clock may have been set back.
        let is_due = self.due().is_some_and(|due| due <= now || Some(now) < self.last);
        if is_due {
            *self = Self { last: Some(now), is_owed: false };
        }
        is_due
    }
}
