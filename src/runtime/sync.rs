//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Goes on after a panic elsewhere: refusing every later event would lose more than that one did.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
