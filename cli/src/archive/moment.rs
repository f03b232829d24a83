//! What an archive's status already tells of a moment that is asked for.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::archive::describe_windows;
use pg_api::{Backup, WalArchive, condition};

use crate::error::{Error, Result};
use crate::output::describe;

const READ_AS_UTC: &str = "a time without an offset is read as UTC";

pub fn why_latest_may_be_old(base: &Backup, archives: &[WalArchive]) -> Option<String> {
    let is_of_the_connection =
        |archive: &&WalArchive| archive.spec.connection == base.spec.connection;
    let own = archives.iter().find(|archive| archive.has_base(base));
    let archive = own.or(archives.iter().find(is_of_the_connection))?;
    let name = archive.name_any();
    if base.is_foreign() {
        None
    } else if own.is_none() {
        let store = &archive.spec.store;
        Some(format!(
            "archive {name:?} is in store {store:?}, and may have LATER COMMITS: --from-store {store}"
        ))
    } else if archive.spec.suspend {
        Some(format!(
            "archive {name:?} is suspended, so this LACKS THE COMMITS since then"
        ))
    } else {
        None
    }
}

/// An archive's status is some seconds old, so only the bucket can tell of a time after its end.
pub fn refuse_if_certainly_outside(
    time: Timestamp,
    archive: Option<&WalArchive>,
    now: Timestamp,
) -> Result {
    let is_current =
        |archive: &&WalArchive| condition::is_true(archive.conditions(), condition::READY);
    let windows = archive
        .filter(is_current)
        .map_or(&[][..], WalArchive::windows);
    let is_inside = windows
        .iter()
        .any(|window| (window.from.0..=window.to.0).contains(&time));
    let is_before_the_end = windows.last().is_some_and(|last| time < last.to.0);
    let mut cause = if time > now {
        format!(
            "that time is {} in the future",
            describe::time_between(now, time)
        )
    } else if is_before_the_end && !is_inside {
        "that time cannot be recovered".into()
    } else {
        return Ok(());
    };
    if !windows.is_empty() {
        cause += &format!(
            ": the server is recoverable {}",
            describe_windows(windows).join(", ")
        );
    }
    Err(Error::new(
        cause,
        format!("choose another time, or latest; {READ_AS_UTC}"),
    ))
}
