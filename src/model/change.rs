//! What happened to an object, and what may be concluded from it.
//!
//! The rule language and the typed API both take their meaning from this file.

use std::ops::Not;

/// The answer of a predicate. Whatever is not [`No`](Self::No) passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// It does not hold.
    No,
    /// It may hold: the answer depends on history that was not seen.
    Unknown,
    /// It holds.
    Yes,
}

impl Verdict {
    /// Whether a request must be sent. When unsure, it must.
    #[must_use]
    pub fn passes(self) -> bool {
        self != Self::No
    }

    /// Three-valued "and". `other` is not called if `self` decides.
    #[must_use]
    pub fn and(self, other: impl FnOnce() -> Self) -> Self {
        match self {
            Self::No => Self::No,
            Self::Yes => other(),
            Self::Unknown if other() == Self::No => Self::No,
            Self::Unknown => Self::Unknown,
        }
    }

    /// Three-valued "or". `other` is not called if `self` decides.
    #[must_use]
    pub fn or(self, other: impl FnOnce() -> Self) -> Self {
        !(!self).and(|| !other())
    }
}

impl Not for Verdict {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::No => Self::Yes,
            Self::Unknown => Self::Unknown,
            Self::Yes => Self::No,
        }
    }
}

impl From<bool> for Verdict {
    fn from(holds: bool) -> Self {
        if holds { Self::Yes } else { Self::No }
    }
}

/// The four events of controller-runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Event {
    /// The object appeared.
    Create,
    /// The object changed.
    Update,
    /// The object is gone.
    Delete,
    /// Nothing happened to the object; a resync asks for it anyway.
    Generic,
}

impl Event {
    pub(crate) const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Delete, Self::Generic];

    /// The name that rules and JSON use.
    #[must_use]
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Generic => "generic",
        }
    }
}

/// What happened to one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Change<T> {
    /// It was seen being created.
    Created(T),
    /// It was seen changing.
    Updated {
        /// Its state before.
        old: T,
        /// Its state now.
        new: T,
    },
    /// It was seen being deleted, in this state.
    Deleted(T),
    /// A relist found it gone. Its last changes were never seen, so this passes every predicate.
    Vanished(T),
    /// It was listed at start-up, or a relist found it new or changed. Anything may have happened to it unseen.
    Gap {
        /// Its last known state, if it had one.
        last: Option<T>,
        /// Its state now.
        new: T,
    },
    /// Nothing happened to it. No stream gives this; it is for asking a predicate about a resync.
    Generic(T),
}

impl<T> Change<T> {
    /// The object's newest known state.
    pub fn object(&self) -> &T {
        match self {
            Self::Created(new) | Self::Updated { new, .. } | Self::Gap { new, .. } => new,
            Self::Deleted(last) | Self::Vanished(last) | Self::Generic(last) => last,
        }
    }

    /// The state before an update, or the last one known before a gap.
    pub fn old(&self) -> Option<&T> {
        match self {
            Self::Updated { old, .. } => Some(old),
            Self::Gap { last, .. } => last.as_ref(),
            _ => None,
        }
    }

    /// The nearest plain event. A gap counts as an update if the object was known before.
    pub fn event(&self) -> Event {
        match self {
            Self::Created(_) | Self::Gap { last: None, .. } => Event::Create,
            Self::Updated { .. } | Self::Gap { .. } => Event::Update,
            Self::Deleted(_) | Self::Vanished(_) => Event::Delete,
            Self::Generic(_) => Event::Generic,
        }
    }

    /// Whether the change was inferred from a list and not seen.
    pub fn is_catch_up(&self) -> bool {
        matches!(self, Self::Gap { .. } | Self::Vanished(_))
    }

    /// The same change of other values. `change.map(Arc::as_ref)` is what a [`Predicate`](crate::Predicate) takes.
    pub fn map<'a, U>(&'a self, mut convert: impl FnMut(&'a T) -> U) -> Change<U> {
        match self {
            Self::Created(new) => Change::Created(convert(new)),
            Self::Updated { old, new } => Change::Updated { old: convert(old), new: convert(new) },
            Self::Deleted(last) => Change::Deleted(convert(last)),
            Self::Vanished(last) => Change::Vanished(convert(last)),
            Self::Gap { last, new } => Change::Gap { last: last.as_ref().map(&mut convert), new: convert(new) },
            Self::Generic(object) => Change::Generic(convert(object)),
        }
    }

    pub(crate) fn as_ref(&self) -> Change<&T> {
        self.map(|state| state)
    }

    /// The verdict of a whole `when`: the predicate's, except that what vanished always passes.
    pub(crate) fn verdict(&self, predicate: impl FnOnce() -> Verdict) -> Verdict {
        if matches!(self, Self::Vanished(_)) { Verdict::Unknown } else { predicate() }
    }

    pub(crate) fn became(&self, mut holds: impl FnMut(&T) -> Verdict) -> Verdict {
        match self {
            Self::Created(new) => holds(new),
            Self::Updated { old, new } => holds(new).and(|| !holds(old)),
            Self::Gap { new, .. } => holds(new).and(|| Verdict::Unknown),
            Self::Vanished(_) => Verdict::Unknown,
            Self::Deleted(_) | Self::Generic(_) => Verdict::No,
        }
    }

    pub(crate) fn ceased(&self, mut holds: impl FnMut(&T) -> Verdict) -> Verdict {
        match self {
            Self::Deleted(last) => holds(last),
            Self::Created(_) => Verdict::No,
            _ => self.became(|state| !holds(state)),
        }
    }

    pub(crate) fn flipped(&self, mut holds: impl FnMut(&T) -> Verdict) -> Verdict {
        self.became(&mut holds).or(|| self.ceased(holds))
    }

    pub(crate) fn changed(&self, differ: impl FnOnce(&T, &T) -> Verdict) -> Verdict {
        match self {
            Self::Updated { old, new } => differ(old, new),
            Self::Created(_) | Self::Deleted(_) | Self::Vanished(_) => Verdict::Yes,
            Self::Gap { .. } => Verdict::Unknown,
            Self::Generic(_) => Verdict::No,
        }
    }
}

/// What a stream says of an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WatchEventType {
    Added,
    Modified,
    Deleted,
    /// It is an item of a list.
    Listed,
    /// A list lacked it.
    Vanished,
}

/// What tells one state of an object from another. An empty part is not known.
pub(crate) trait Versioned {
    fn uid(&self) -> &str;
    fn resource_version(&self) -> &str;

    /// Whether the two are different objects that merely had one name.
    fn is_recreated(&self, other: &Self) -> bool {
        !self.uid().is_empty() && !other.uid().is_empty() && self.uid() != other.uid()
    }
}

/// How a new state of an object arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    /// On a watch, which shows every step.
    Watched,
    /// In a list, or in some other way that may have skipped steps.
    Listed,
    /// In a list from a server that may have been restored, and so may give a version out again for another state.
    ListedAfterRestore,
}

/// Resource versions are numbers, so the longer is the later. Only those of one kind can be compared.
pub(crate) fn version_order(version: &str) -> (usize, &str) {
    (version.len(), version)
}

/// The changes that lead from the `last` known state of a name to its `new` one: none, one, or for a new UID two.
pub(crate) fn changes_between<T: Versioned>(
    last: Option<T>,
    new: T,
    arrival: Arrival,
) -> impl Iterator<Item = Change<T>> {
    let changes = match (last, arrival) {
        (Some(last), _) if last.is_recreated(&new) => {
            [Some(Change::Vanished(last)), Some(Change::Gap { last: None, new })]
        }
        (last, Arrival::ListedAfterRestore) => [Some(Change::Gap { last, new }), None],
        (Some(last), _) if !new.resource_version().is_empty() && last.resource_version() == new.resource_version() => {
            [None, None]
        }
        (last, Arrival::Listed) => [Some(Change::Gap { last, new }), None],
        (Some(old), Arrival::Watched) => [Some(Change::Updated { old, new }), None],
        (None, Arrival::Watched) => [Some(Change::Created(new)), None],
    };
    changes.into_iter().flatten()
}
