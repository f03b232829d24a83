//! Talking to PostgreSQL: our own sessions, and its client programs.

mod connection;
pub mod errors;
pub mod half_open;
pub mod interruption;
pub mod login;
mod pooler;
pub mod programs;
pub mod replica;
pub mod replication;
pub mod server;
pub mod session;
pub mod sql;
mod tls;

pub use server::Server;
pub use session::Session;
