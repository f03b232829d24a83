//! The `kubectl-pg.dev/v1alpha1` API: resource types, names, conditions and rules. Nothing here does I/O.

#![allow(clippy::duplicated_attributes, reason = "it takes printer columns of the same type for repeats")]

pub mod backup;
pub mod condition;
pub mod connection;
pub mod crd;
pub mod failure;
pub mod names;
pub mod pod;
pub mod reading;
pub mod restore;
pub mod run;
pub mod store;
pub mod task;
pub mod text;

pub use backup::Backup;
pub use connection::PostgresConnection;
pub use failure::{Failure, Reason};
pub use restore::Restore;
pub use run::{Phase, Run};
pub use store::BackupStore;
