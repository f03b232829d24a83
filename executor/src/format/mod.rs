//! The bucket format, as docs/format.md describes it. Nothing here does I/O.

pub mod chunk;
pub mod layout;
pub mod manifest;
pub mod outline;
pub mod toc;

use pg_api::{Failure, Reason};

pub fn damaged(what: impl std::fmt::Display) -> Failure {
    Failure::new(
        Reason::BackupDamaged,
        format!("the backup is damaged: {what}"),
        "use another backup, and find out what changed this one in the bucket",
    )
}
