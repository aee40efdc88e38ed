//! Tells the merged events of several watchers from those of one.
//!
//! Neither the type of a stream nor an event says whose it is, but one watcher sends its events in a fixed order.

use std::any::type_name;

use kube::runtime::watcher::{Error, Event};

/// Parts of the names of the streams that merge others, in `futures` and `tokio-stream`.
const MERGING_STREAMS: [&str; 6] =
    ["::stream::select", "::StreamSelect<", "::FlattenUnordered", "::FlatMapUnordered<", "::Merge<", "::StreamMap<"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    /// The last thing that came was the start of a list.
    ListBegun,
    Listing,
    Watching,
    /// An error has ended the watch, so a relist is due.
    Expired,
}

pub(super) struct MergeDetector {
    phase: Phase,
    has_listed: bool,
    /// One watcher relists only after an error. But a script does without one, and errors can be filtered out, so a
    /// list that no error led to counts as another watcher's only if something else points to a merge too.
    suspects_merge: bool,
}

impl MergeDetector {
    /// For a stream whose type is not known.
    pub fn new() -> Self {
        Self { phase: Phase::Starting, has_listed: false, suspects_merge: false }
    }

    pub fn for_stream<S>(_: &S) -> Self {
        Self { suspects_merge: MERGING_STREAMS.iter().any(|name| type_name::<S>().contains(name)), ..Self::new() }
    }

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
        let (before, had_listed) = (self.phase, self.has_listed);
        let is_listing = matches!(before, Phase::ListBegun | Phase::Listing);
        match event {
            Event::Init => {
                // Watchers that do not stream their lists all begin before any has had an answer.
                self.suspects_merge |= before == Phase::ListBegun;
                self.phase = Phase::ListBegun;
                self.suspects_merge && before == Phase::Watching
            }
            Event::InitApply(_) => {
                self.phase = Phase::Listing;
                had_listed && !is_listing
            }
            Event::InitDone => {
                (self.phase, self.has_listed) = (Phase::Watching, true);
                had_listed && !is_listing
            }
            Event::Apply(_) | Event::Delete(_) => had_listed && is_listing,
        }
    }
}
