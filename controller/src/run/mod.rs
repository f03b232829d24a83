//! Backups and Restores as runs: decide the next step, and take it.

mod reconcile;
mod resolve;
mod step;

pub use self::reconcile::{reconcile, report};
