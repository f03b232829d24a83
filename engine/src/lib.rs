//! Moves data between PostgreSQL and a repository. Nothing here knows Kubernetes, or spells a path
//! in a bucket. `backup` never imports `restore`.

pub mod as_of;
pub mod backup;
pub mod check;
pub mod contents;
pub mod copy;
pub mod examine;
pub mod inventory;
pub mod physical;
pub mod postgres;
mod reserved_names;
pub mod restore;
pub mod tables;
pub mod tracker;
pub mod undo;
pub mod verify;
pub mod workers;
