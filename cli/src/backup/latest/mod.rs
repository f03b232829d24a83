//! What `latest` stands for, and what a user must know of the backup that a restore begins from.

mod pick;

use chrono::{DateTime, Local};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::last_of_another_server;
use pg_api::coverage::Coverage;
use pg_api::health::History;
use pg_api::{Backup, names, text};

pub use self::pick::Wanted;
use crate::error::{self, Error, Result};
use crate::kubernetes::Session;
use crate::output;

/// The backup that a new restore or cluster is to begin from. With no name, it is the latest.
pub async fn choose(session: &Session, name: Option<&str>, wanted: &Wanted<'_>) -> Result<Backup> {
    let backup = match name.filter(|name| *name != names::LATEST) {
        Some(name) => named(session, name, wanted).await?,
        None => {
            if let Some(time) = wanted.before.filter(|time| *time > Timestamp::now()) {
                error::warn(&in_the_future(time));
            }
            let backup = find(session, wanted).await?;
            eprint!(
                "{}",
                output::hanging("", &announcement(&backup, wanted.before))
            );
            backup
        }
    };
    if let Some(failure) = backup.verification_failure() {
        let name = backup.name_any();
        error::warn(&format!(
            "backup {name:?} FAILED its verification ({}): {}",
            failure.reason, failure.cause
        ));
    }
    Ok(backup)
}

async fn named(session: &Session, name: &str, wanted: &Wanted<'_>) -> Result<Backup> {
    if wanted.before.is_some() {
        return Err(Error::new(
            "--before chooses the backup, and --backup names one",
            "leave out one of them",
        ));
    }
    let backup: Backup = session.get(name).await?;
    let sources = [
        (
            "connection",
            "--from",
            wanted.connection,
            backup.spec.connection.as_str(),
        ),
        (
            "namespace",
            "--from-namespace",
            wanted.namespace,
            backup.source_namespace(),
        ),
    ];
    for (noun, flag, wanted, actual) in sources {
        if let Some(wanted) = wanted.filter(|wanted| *wanted != actual) {
            return Err(Error::new(
                format!("backup {name:?} is of {noun} {actual:?}, not of {wanted:?}"),
                format!("leave out {flag}, or name another backup"),
            ));
        }
    }
    Ok(backup)
}

/// The newest good backup of a connection, which need not be named where all backups are of one.
pub async fn find(session: &Session, wanted: &Wanted<'_>) -> Result<Backup> {
    session.api::<Backup>()?;
    let (backups, connections, stores) =
        tokio::join!(session.list(), session.list(), session.list());
    let backups = backups?;
    // A role may allow only backups to be listed. They alone give an answer.
    let objects = pick::Objects {
        backups: &backups,
        connections: &connections.unwrap_or_default(),
        stores: &stores.unwrap_or_default(),
    };
    let picked = pick::latest(
        &objects,
        wanted,
        &session.namespace,
        &session.command("backup list"),
    )?;
    picked
        .warnings
        .iter()
        .for_each(|warning| error::warn(warning));
    warn_of_a_new_server(&backups, picked.backup, true);
    Ok(picked.backup.clone())
}

fn announcement(backup: &Backup, before: Option<Timestamp>) -> String {
    let before = before
        .map(|time| format!(" before {}", in_both_zones(time)))
        .unwrap_or_default();
    let taken = output::moment(Some(Time(backup.started_at())));
    let databases = Coverage::of(backup)
        .map(|coverage| coverage.database_names())
        .unwrap_or_default();
    let source = backup.source();
    format!(
        "latest{before} is backup {:?}, taken {taken}, of {databases} of connection {source:?}",
        backup.name_any()
    )
}

fn local(time: Timestamp) -> DateTime<Local> {
    DateTime::from_timestamp(time.as_second(), 0)
        .unwrap_or_default()
        .with_timezone(&Local)
}

fn in_both_zones(time: Timestamp) -> String {
    format!(
        "{} ({} local time)",
        time.strftime("%F %T UTC"),
        local(time).format("%F %T %:z")
    )
}

/// East of UTC, a time that is read off the wall clock lies ahead.
fn in_the_future(time: Timestamp) -> String {
    let ahead = text::duration(Timestamp::now().duration_until(time).as_secs());
    let as_local = format!("{}{}", time.strftime("%FT%T"), local(time).format("%:z"));
    format!(
        "--before {} is {ahead} in the FUTURE, so this takes the newest backup, which may be from after the accident. \
         A time without an offset is read as UTC. For your own clock's, write --before {as_local}, or a while ago, \
         such as 2h.",
        in_both_zones(time)
    )
}

/// With `however_long_ago` false, only the first backup of a new server gets the warning.
pub fn warn_of_a_new_server(backups: &[Backup], chosen: &Backup, however_long_ago: bool) {
    let is_comparable = |backup: &&Backup| {
        let is_of_same_source =
            !chosen.is_foreign() || backup.source_namespace() == chosen.source_namespace();
        backup.spec.connection == chosen.spec.connection && is_of_same_source && backup.is_good()
    };
    let mut good = History::new(backups.iter().filter(is_comparable)).0;
    let Some(at) = good.iter().position(|backup| backup.uid() == chosen.uid()) else {
        return;
    };
    good.drain(..at);
    good.truncate(if however_long_ago { usize::MAX } else { 2 });
    if let Some(older) = last_of_another_server(&good) {
        error::warn(&format!(
            "backup {:?} is of ANOTHER SERVER than backup {:?}: the system identifier changed. \
             If the database was lost and set up anew, your data is in the older one.",
            chosen.name_any(),
            older.name_any()
        ));
    }
}
