//! The order in which things happen inside the process.

use std::sync::atomic::{AtomicU64, Ordering};

/// A moment that only orders what the engine is told. Resource versions cannot, as each kind has its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(pub u64);

impl Sequence {
    pub const NEVER: Self = Self(0);
    pub const ALWAYS: Self = Self(u64::MAX);

    /// Later than every one so far. Take it before opening a list or a watch.
    pub fn now() -> Self {
        static CLOCK: AtomicU64 = AtomicU64::new(1);
        Self(CLOCK.fetch_add(1, Ordering::Relaxed))
    }
}
