//! Connections and stores. Both have the same kind of status, and a Job checks that they work.

mod check;
pub mod connection;
mod status;
pub mod store;
