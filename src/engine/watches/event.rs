//! What a list-and-watch tells the engine.

use smol_str::SmolStr;

use crate::model::{change::WatchEventType, id::WatchId, kind::KindFacts, sequence::Sequence, value::decode::Object};

/// One stream of a watch: all of it, or one of its namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct StreamId {
    pub watch: WatchId,
    pub part: usize,
}

#[derive(Debug, PartialEq)]
pub(crate) enum WatchEvent {
    /// The server offers the kind in this form.
    Served(KindFacts),
    /// Its items follow. After the server's store was `restored`, a resource version may stand for another state.
    ListStarted {
        restored: bool,
    },
    Object(WatchEventType, Object),
    /// The list that was opened at this moment is whole.
    ListEnded {
        opened: Sequence,
        version: SmolStr,
    },
    /// Every change made before this moment has been delivered.
    Current(Sequence),
    /// The server went away when the watch was at this version. If it was restored meanwhile, an object that is
    /// delivered before the next list may have had changes below that version, which no watch shows.
    Unreachable(SmolStr),
    State(State),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Listing,
    Watching,
    /// The kind has no objects, and is looked for again.
    NotInstalled,
    Forbidden,
    Failing,
}
