//! Finds in the WAL the transactions that dropped or changed much.
//!
//! A record names only a file and a place in it. So the `follower` keeps a copy of some catalogs, which
//! begins as `from_server` or `from_base` fills it, and which the WAL then keeps current. The archiver's
//! `indexer` follows the WAL as it is stored. A `scan` follows it again from the bucket.

mod catalog_row;
mod catalogs;
mod follower;
mod from_base;
mod from_server;
pub(super) mod indexer;
mod recent;
pub(crate) mod scan;
pub mod search;
mod transaction;

pub use self::follower::Follower;
pub use self::recent::Recent;
pub use self::transaction::{Effect, Table, Transaction};
