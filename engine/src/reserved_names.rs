//! The names that restores use on a server. Backups recognize them, to leave them out.

use pg_core::replaced;

/// A schema that marks a database as holding an unfinished restore.
pub const MARK_SCHEMA: &str = "kubectl_pg_unfinished";
/// A new database is built under a name that starts with this.
pub const SCRATCH_PREFIX: &str = "kubectl_pg_unfinished_";

/// True for the database of an unfinished restore, and for the kept copy of a replaced database.
pub fn is_our_name(database: &str) -> bool {
    database.starts_with(SCRATCH_PREFIX) || replaced::original_of(database).is_some()
}
