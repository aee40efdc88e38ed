//! Tells the merged events of several watchers from those of one.
//!
//! No event says whose it is, but one watcher sends its events in a fixed order.

use kube::runtime::watcher::{Error, Event};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Starting,
    /// The last thing that came was the start of a list.
    ListBegun,
    Listing,
    Watching,
    /// An error has ended the watch, so a relist is due.
    Expired,
}

#[derive(Default)]
pub(super) struct MergeDetector {
    phase: Phase,
    has_listed: bool,
    /// Two lists began with nothing between them.
    has_begun_twice: bool,
    /// A list came that no error led to. One watcher relists only after an error, so it may be another's first list.
    /// But a script does without the error, and errors can be filtered out.
    pub is_in_doubt: bool,
}

impl MergeDetector {
    pub fn note_error(&mut self, error: &Error) {
        let ends_the_watch = match error {
            Error::WatchError(status) => status.code == 410,
            other => matches!(other, Error::NoResourceVersion),
        };
        self.phase = match self.phase {
            Phase::ListBegun => Phase::Listing,
            Phase::Watching if ends_the_watch => Phase::Expired,
            same => same,
        };
    }

    /// Takes the next event, and says whether one watcher would not have sent it now.
    pub fn is_out_of_turn<K>(&mut self, event: &Event<K>) -> bool {
        let before = self.phase;
        let had_listed = self.has_listed;
        let is_listing = matches!(before, Phase::ListBegun | Phase::Listing);
        match event {
            Event::Init => {
                // Watchers that do not stream their lists all begin before any has had an answer.
                self.has_begun_twice |= before == Phase::ListBegun;
                self.is_in_doubt |= before == Phase::Watching;
                self.phase = Phase::ListBegun;
                // A stream that shows its errors is no script, so a list that had none was another watcher's.
                self.has_begun_twice && before == Phase::Watching || self.is_in_doubt && before == Phase::Expired
            }
            Event::InitApply(_) => {
                self.phase = Phase::Listing;
                had_listed && !is_listing
            }
            Event::InitDone => {
                self.phase = Phase::Watching;
                self.has_listed = true;
                had_listed && !is_listing
            }
            Event::Apply(_) | Event::Delete(_) => had_listed && is_listing,
        }
    }
}
