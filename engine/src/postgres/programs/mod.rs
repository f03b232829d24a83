//! PostgreSQL's client programs: finding them, running one, and reading why it failed.

mod command;
mod first_error;
mod running;

pub use command::{Programs, connection_string};
pub use running::Running;
