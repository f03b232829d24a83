//! The instance's PostgreSQL. `state` has the data, and each other file adds one job to it.
//!
//! In each turn the agent calls `observe`, `maintain`, `act` and `complete_report`, in that order.

mod act;
mod checkpointer;
mod exit;
mod health;
mod maintenance;
mod missing_wal;
mod observe;
mod passwords;
mod program;
mod quorum;
mod report;
mod scripts;
mod segments;
mod slots;
mod start;
mod state;

pub use self::state::Postgres;
