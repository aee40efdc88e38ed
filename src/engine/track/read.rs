//! One read by a reconciler, and what it saw.

use std::{any::Any, cell::RefCell, panic::Location};

use smol_str::SmolStr;

use super::{
    primaries::Reconcile,
    scope::{Detail, Scope},
};
use crate::model::{
    id::WatchId,
    value::{decode::Object, digest},
};

/// The objects in a scope at one moment.
#[derive(Default)]
pub(crate) struct Found {
    pub objects: Vec<Object>,
    /// So that the many readers of one object decode it once.
    decoded: RefCell<Vec<Box<dyn Any + Send>>>,
}

impl Found {
    pub fn new(objects: Vec<Object>) -> Self {
        Self { objects, decoded: RefCell::default() }
    }

    /// What `decode` makes of the objects. It runs once for each type `T`.
    pub fn decoded<T: Any + Clone + Send>(&self, decode: impl FnOnce(&[Object]) -> T) -> T {
        if let Some(known) = self.decoded.borrow().iter().find_map(|known| known.downcast_ref::<T>()) {
            return known.clone();
        }
        let decoded = decode(&self.objects);
        self.decoded.borrow_mut().push(Box::new(decoded.clone()));
        decoded
    }

    /// It differs if an object has come or gone, or has another version.
    pub fn versions(&self) -> u64 {
        let each = self.objects.iter().map(|it| digest((&it.namespace, &it.name, &it.resource_version)));
        each.fold(0, u64::wrapping_add)
    }
}

/// Something that a reconciler concluded from the objects in a scope.
pub(crate) trait Answer: Send {
    fn is_true_of(&self, found: &Found) -> bool;
    /// Concludes anew, and says whether that gives something else.
    fn update(&mut self, found: &Found) -> bool;
}

/// What a read saw, and so what would make it untrue.
pub(crate) enum Seen {
    /// The objects in these [versions](Found::versions).
    Versions(u64),
    Answer(Box<dyn Answer>),
    /// The object exists, since the server refused to create it.
    Exists,
    /// Any event matters, as when the object is being written.
    Anything,
    /// The read failed.
    Error,
}

impl Seen {
    pub(super) fn needs(&self) -> Detail {
        if matches!(self, Self::Answer(_)) { Detail::Whole } else { Detail::Metadata }
    }

    pub fn is_true_of(&self, found: &Found) -> bool {
        match self {
            Self::Versions(versions) => *versions == found.versions(),
            Self::Answer(answer) => answer.is_true_of(found),
            Self::Exists => !found.objects.is_empty(),
            Self::Anything | Self::Error => false,
        }
    }

    /// Takes `found` as seen, and says whether it is news. A read outlives its wake-up if the reconcile then fails.
    pub fn update(&mut self, found: &Found) -> bool {
        if let Self::Answer(answer) = self {
            return answer.update(found);
        }
        let is_news = !self.is_true_of(found);
        if is_news && !matches!(self, Self::Anything) {
            *self = Self::Versions(found.versions());
        }
        is_news
    }
}

pub(crate) struct Read {
    pub scope: Scope,
    pub seen: Seen,
    /// The watch that tells of its changes. With none, it is polled.
    pub watch: Option<WatchId>,
    pub by: Reconcile,
    pub location: Option<&'static Location<'static>>,
    /// The server's answer was newer than the cache, and events up to this version are older than it. A list may
    /// skip the state that was read, so the end of one wakes the reader.
    pub(super) ahead_until: Option<SmolStr>,
}

impl Read {
    pub fn new(by: Reconcile, scope: Scope, watch: Option<WatchId>, seen: Seen) -> Self {
        let ahead_until = matches!(seen, Seen::Anything).then(SmolStr::default);
        Self { scope, seen, watch, by, location: None, ahead_until }
    }

    pub fn at(self, location: &'static Location<'static>) -> Self {
        Self { location: Some(location), ..self }
    }

    /// Whether it wakes for all that `later` would, which has the same scope.
    pub(super) fn covers(&self, later: &Self) -> bool {
        let is_same = match (&self.seen, &later.seen) {
            (Seen::Versions(a), Seen::Versions(b)) => a == b,
            (Seen::Anything, Seen::Anything) | (Seen::Error, Seen::Error) | (Seen::Exists, Seen::Exists) => true,
            _ => false,
        };
        is_same && self.ahead_until.is_some() == later.ahead_until.is_some()
    }

    /// Says why its reader is woken.
    pub(super) fn cause(&self, what_happened: &str) -> String {
        match self.location {
            Some(location) => format!("{what_happened}; read at {}:{}", location.file(), location.line()),
            None => what_happened.to_owned(),
        }
    }
}
