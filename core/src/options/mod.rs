//! The options of backups and restores. Most are both fields of a resource and flags of the plugin
//! and of the standalone executor, so their comments are written for users.

mod choice;
mod read;
mod restore;
mod selection;
mod verify;

pub use choice::DatabaseChoice;
pub use read::ReadOptions;
pub use restore::{MissingRoles, RestoreOptions, RowCondition};
pub use selection::{Filter, MAX_PATTERN_LENGTH, MAX_PATTERNS, Selection};
pub use verify::Check;

/// The most connections that one run may use to move rows.
pub const MAX_JOBS: i32 = 32;
