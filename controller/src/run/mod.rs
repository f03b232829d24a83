//! Runs, which are Backups and Restores. `step` decides what to do next, and `reconcile` does it.

mod finished;
mod reconcile;
pub mod recovery;
mod resolve;
mod status;
mod step;

pub use self::reconcile::reconcile;
pub use self::status::report;
