//! How far one stream of a watch has come, and whether it works.

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use super::event::State;
use crate::model::{change::version_order, sequence::Sequence};

/// A stream that has failed for this long no longer counts as working.
pub(crate) const DOWN_AFTER: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Default)]
pub(crate) struct StreamStatus {
    /// As its watcher last reported it.
    pub state: State,
    pub listing: Listing,
    pub timing: Timing,
    history: History,
    health: Health,
    /// The store holds every change made before this moment.
    pub current: Sequence,
    /// The resource version of the last event of an object, or list.
    pub version: SmolStr,
    /// As the subscribers last heard of it.
    pub availability: Availability,
}

/// A list that has begun is under way until one ends, whatever fails meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Listing {
    #[default]
    NotBegun,
    First,
    Done,
    Again,
}

/// When its first list came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Timing {
    #[default]
    AtStartUp,
    /// `catchUp: false` does not cover it.
    Later,
}

/// Whether a resource version in the next list stands for the state that it stood for before.
#[derive(Clone, Default)]
enum History {
    #[default]
    Intact,
    /// The server was unreachable at this version, and may have been restored meanwhile.
    InDoubtAbove(SmolStr),
    Restored,
}

#[derive(Clone, Copy, Default)]
enum Health {
    #[default]
    Working,
    Failing {
        since: Timestamp,
        cause: Failure,
    },
    /// Its first list is forbidden, or it has failed for longer than [`DOWN_AFTER`].
    Down(Failure),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    Other,
    /// One of the failures in a row was for want of a permission.
    Forbidden,
}

/// What may be concluded from the part of a store that one stream fills.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Availability {
    /// Its first list is under way.
    #[default]
    Pending,
    Listed,
    Unreadable,
}

impl StreamStatus {
    /// Whether a list has ever ended.
    pub fn is_listed(&self) -> bool {
        matches!(self.listing, Listing::Done | Listing::Again)
    }

    pub fn is_listing(&self) -> bool {
        matches!(self.listing, Listing::First | Listing::Again)
    }

    pub fn is_down(&self) -> bool {
        matches!(self.health, Health::Down(_))
    }

    /// Whether it has been refused for want of a permission, and has not worked since.
    pub fn is_forbidden(&self) -> bool {
        matches!(self.health, Health::Down(Failure::Forbidden) | Health::Failing { cause: Failure::Forbidden, .. })
    }

    /// Whether a listed object may have another state than it had under the same version before.
    pub fn may_reuse(&self, version: &str) -> bool {
        match &self.history {
            History::Intact => false,
            History::InDoubtAbove(at) => version_order(at) < version_order(version),
            History::Restored => true,
        }
    }

    pub(super) fn was_restored(&mut self) {
        self.history = History::Restored;
    }

    pub(super) fn was_unreachable_at(&mut self, version: SmolStr) {
        if matches!(self.history, History::Intact) {
            self.history = History::InDoubtAbove(version);
        }
    }

    pub(super) fn begin_list(&mut self) {
        self.state = State::Listing;
        self.listing = if self.is_listed() { Listing::Again } else { Listing::First };
    }

    pub(super) fn list_gave(&mut self, version: &SmolStr) {
        if version_order(&self.version) < version_order(version) {
            self.version = version.clone();
        }
        // A long first list is no failure, whatever came before it.
        if !self.is_listed() && !self.is_down() {
            self.health = Health::Working;
        }
    }

    pub(super) fn end_list(&mut self, version: SmolStr) {
        self.listing = Listing::Done;
        self.history = History::Intact;
        self.health = Health::Working;
        self.version = version;
        if self.state == State::Listing {
            self.state = State::Watching;
        }
    }

    pub(super) fn set_state(&mut self, state: State, now: Timestamp) {
        self.state = state;
        match state {
            State::Listing => {}
            State::Watching | State::NotInstalled => self.health = Health::Working,
            State::Forbidden if !self.is_listed() => self.health = Health::Down(Failure::Forbidden),
            State::Forbidden => self.fail(Failure::Forbidden, now),
            State::Failing => self.fail(Failure::Other, now),
        }
    }

    fn fail(&mut self, failure: Failure, now: Timestamp) {
        self.health = match self.health {
            Health::Working => Health::Failing { since: now, cause: failure },
            Health::Failing { since, cause } => Health::Failing { since, cause: cause.max(failure) },
            Health::Down(cause) => Health::Down(cause.max(failure)),
        };
    }

    /// Has it count as down unless its list gives something soon.
    pub(super) fn expect_an_answer(&mut self, now: Timestamp) {
        if self.listing == Listing::NotBegun {
            self.fail(Failure::Other, now);
        }
    }

    /// When it will count as down, unless it recovers first.
    pub(super) fn down_at(&self) -> Option<Timestamp> {
        match self.health {
            Health::Failing { since, .. } => since.checked_add(DOWN_AFTER).ok(),
            Health::Working | Health::Down(_) => None,
        }
    }

    /// Says whether it has gone down now.
    pub(super) fn go_down_if_due(&mut self, now: Timestamp) -> bool {
        match self.health {
            Health::Failing { cause, .. } if self.down_at().is_some_and(|due| due <= now) => {
                self.health = Health::Down(cause);
                true
            }
            _ => false,
        }
    }
}
