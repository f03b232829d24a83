//! The bucket format, as docs/format.md describes it. Nothing here does I/O.

pub mod chunk;
mod hasher;
pub mod layout;
pub mod manifest;
pub mod outline;
pub mod toc;

use pg_core::{Failure, Reason};

pub(crate) use self::hasher::StreamHasher;

pub fn damaged(what: impl std::fmt::Display) -> Failure {
    Failure::new(
        Reason::BackupDamaged,
        format!("the backup is damaged: {what}"),
        "use another backup, and find out what changed this one in the bucket",
    )
}
