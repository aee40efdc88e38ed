//! The time, as `passed` sees it.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use crate::model::value::{digest, time::Timestamp};

/// One moment. It notes the instants that expressions ask about, which tell when their answers can next change.
#[derive(Debug)]
pub(crate) struct Clock {
    now: jiff::Timestamp,
    next: Cell<Option<Timestamp>>,
    passed: RefCell<BTreeSet<Timestamp>>,
}

impl Clock {
    pub fn at(now: jiff::Timestamp) -> Self {
        Self { now, next: Cell::default(), passed: RefCell::default() }
    }

    /// The earliest instant that was asked about and has not passed, if a clock can ever show it.
    pub fn next(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_duration(self.next.get()?.since_epoch()).ok()
    }

    /// A digest of the set of instants that were asked about and had passed; 0 for none.
    pub fn passed(&self) -> u64 {
        let passed = self.passed.borrow();
        if passed.is_empty() { 0 } else { digest(&*passed).max(1) }
    }

    pub(super) fn has_passed(&self, instant: Timestamp) -> bool {
        let has_passed = instant.since_epoch() <= self.now.as_duration();
        if has_passed {
            self.passed.borrow_mut().insert(instant);
        } else {
            self.next.set(Some(self.next.get().map_or(instant, |next| next.min(instant))));
        }
        has_passed
    }
}
