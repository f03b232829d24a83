//! Sharing values between tasks.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even after a panic. None of ours guards a value that a panic could leave half
/// changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
