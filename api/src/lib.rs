//! The `kubectl-pg.dev/v1alpha1` API: resource types, names, conditions and rules. Nothing here
//! does I/O.

#![allow(
    clippy::duplicated_attributes,
    reason = "clippy mistakes printer columns of the same type for duplicates"
)]

pub mod archive;
pub mod backup;
pub mod cluster;
pub mod condition;
pub mod connection;
pub mod coverage;
pub mod crd;
pub mod cron;
pub mod deletion;
pub mod encryption;
pub mod health;
mod history;
pub mod image;
pub mod inspection;
pub mod mask;
pub mod names;
pub mod notification;
pub mod object;
pub mod pod;
pub mod policy;
pub mod protection;
pub mod rbac;
mod released;
pub mod restore;
pub mod retention;
pub mod run;
pub mod schedule;
pub mod stock;
pub mod store;
pub mod task;
pub mod verification;

pub use archive::WalArchive;
pub use backup::Backup;
pub use cluster::PostgresCluster;
pub use connection::PostgresConnection;
pub use failure::{Failure, Reason};
pub use object::Object;
pub use policy::BackupPolicy;
pub use released::{failure, login, manner, reading, roles, selection, text};
pub use restore::Restore;
pub use run::{Phase, Run};
pub use schedule::BackupSchedule;
pub use store::BackupStore;
