//! The words that every other module uses.

#[cfg(feature = "cli")]
pub(crate) mod arguments;
pub(crate) mod builtin_kinds;
pub(crate) mod change;
pub(crate) mod error;
pub(crate) mod files;
pub(crate) mod kind;
pub(crate) mod pattern;
pub(crate) mod request;
pub(crate) mod selector;
pub(crate) mod stack;
pub(crate) mod text;
pub(crate) mod yaml;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Goes on after a panic elsewhere: refusing every later event would lose more than that one did.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
