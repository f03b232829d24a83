//! The failure for a backup that is not as it was written.

use pg_core::failure::DESPITE_ITS_HASHES;
use pg_core::{Failure, Reason};

pub fn damaged(what: impl std::fmt::Display) -> Failure {
    Failure::new(
        Reason::BackupDamaged,
        format!("the backup is damaged: {what}"),
        "use another backup, and find out what changed this one in the bucket",
    )
}

/// For what is found wrong in an object that has its hash.
pub fn malformed(what: impl std::fmt::Display) -> Failure {
    damaged(format!("{what}{DESPITE_ITS_HASHES}"))
}
