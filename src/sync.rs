//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poison: every mutex here guards data that is valid between any two statements.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
