//! Recovery to any moment: base backups, the WAL archive, and making a data folder of the two.
//!
//! All of it goes over the replication protocol, so it is the same for any server.

pub mod archive;
pub mod base;
pub mod check;
pub mod events;
mod lineage;
pub mod records;
pub mod recover;
mod slice;
mod slot;
mod source;
mod stream;
pub mod survey;
pub mod throwaway;
pub mod times;
