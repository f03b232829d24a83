//! Finding the backup that a name or `latest` stands for, and warning the user about it.

mod pick;
pub mod server_change;
pub mod warnings;

use chrono::{DateTime, Local};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::coverage::Coverage;
use pg_api::{Backup, names};

pub use self::pick::Criteria;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::output::describe;
use crate::terminal;

/// The backup of this name, where `latest` is the newest good one.
pub async fn get(session: &Session, name: &str) -> Result<Backup> {
    if name == names::LATEST {
        find_latest(session, &Criteria::default()).await
    } else {
        session.get(name).await
    }
}

/// The backup that a new restore or cluster starts from. With no name, it is the latest.
pub async fn to_restore(
    session: &Session,
    name: Option<&str>,
    criteria: &Criteria<'_>,
) -> Result<Backup> {
    let backup = match name {
        None | Some(names::LATEST) => {
            if let Some(time) = criteria.before
                && time > Timestamp::now()
            {
                terminal::warn(&future_time_warning(time));
            }
            let backup = find_latest(session, criteria).await?;
            terminal::inform(&announcement(&backup, criteria.before));
            backup
        }
        Some(name) => get_matching(session, name, criteria).await?,
    };
    if let Some(failure) = backup.verification_failure() {
        let name = backup.name_any();
        terminal::warn(&format!(
            "backup {name:?} FAILED its verification ({}): {}",
            failure.reason, failure.cause
        ));
    }
    Ok(backup)
}

/// The named backup. It is an error if the other flags contradict the name.
async fn get_matching(session: &Session, name: &str, criteria: &Criteria<'_>) -> Result<Backup> {
    if criteria.before.is_some() {
        return Err(Error::new(
            "--before chooses a backup by time, but --backup already names one",
            "leave out one of them",
        ));
    }
    let backup: Backup = session.get(name).await?;
    let require_match = |noun: &str, flag: &str, given: Option<&str>, actual: &str| match given {
        Some(given) if given != actual => Err(Error::new(
            format!("backup {name:?} is of {noun} {actual:?}, not of {given:?}"),
            format!("leave out {flag}, or name another backup"),
        )),
        _ => Ok(()),
    };
    let connection = &backup.spec.connection;
    require_match("connection", "--from", criteria.connection, connection)?;
    let namespace = backup.source_namespace();
    require_match(
        "namespace",
        "--from-namespace",
        criteria.namespace,
        namespace,
    )?;
    Ok(backup)
}

/// The newest good backup that meets the criteria. They must name a connection only if there are
/// backups of several.
async fn find_latest(session: &Session, criteria: &Criteria<'_>) -> Result<Backup> {
    session.require_one_namespace()?;
    let (backups, connections, stores) =
        tokio::join!(session.list(), session.list(), session.list());
    let backups = backups?;
    // The user's role may allow listing only backups. Those are enough for an answer.
    let objects = pick::Objects {
        backups: &backups,
        connections: &connections.unwrap_or_default(),
        stores: &stores.unwrap_or_default(),
    };
    let list_command = session.command("backup list");
    let picked = pick::latest(&objects, criteria, &session.namespace, &list_command)?;
    for warning in &picked.warnings {
        terminal::warn(warning);
    }
    server_change::warn_if_ever(picked.backup, &backups);
    Ok(picked.backup.clone())
}

/// Tells the user which backup `latest` is.
fn announcement(backup: &Backup, before: Option<Timestamp>) -> String {
    let latest = match before {
        Some(time) => format!(
            "latest before {}",
            in_utc_and_local_time(whole_seconds(time))
        ),
        None => "latest".into(),
    };
    let name = backup.name_any();
    let taken = describe::time_and_age(Some(Time(backup.started_at())));
    let databases = Coverage::of(backup)
        .map(|coverage| coverage.database_names())
        .unwrap_or_default();
    let source = backup.source();
    format!("{latest} is backup {name:?}, taken {taken}, of {databases} of connection {source:?}")
}

fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

fn local_time(time: Timestamp) -> DateTime<Local> {
    DateTime::from_timestamp(time.as_second(), 0)
        .unwrap_or_default()
        .with_timezone(&Local)
}

pub fn in_utc_and_local_time(time: Timestamp) -> String {
    let utc = pg_core::time::in_utc(time);
    let local = local_time(time).format("%F %T %:z");
    format!("{utc} ({local} local time)")
}

/// A user east of UTC who types the local time, without an offset, gets a time in the future.
fn future_time_warning(time: Timestamp) -> String {
    let given = in_utc_and_local_time(whole_seconds(time));
    let ahead = describe::time_between(Timestamp::now(), time);
    let mut warning = format!(
        "--before {given} is {ahead} in the FUTURE, so this takes the newest backup, which may be \
         from after the accident. A time without an offset is read as UTC."
    );
    let offset = *local_time(time).offset();
    if offset.local_minus_utc() != 0 {
        let typed = time.strftime("%FT%T");
        warning += &format!(" If you mean your local time, write --before {typed}{offset}.");
    }
    warning + " You can also write how long ago, such as 2h."
}
