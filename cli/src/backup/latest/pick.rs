//! Which backup is the latest, from the objects alone. Where that is unclear, the user must choose.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::holds_its_default;
use pg_api::coverage::{Coverage, Extent};
use pg_api::health::History;
use pg_api::protection::{self, Gap, MAINTENANCE_DATABASE, Protection};
use pg_api::{Backup, BackupStore, PostgresConnection, text};

use crate::connection::complete_filter;
use crate::error::{Error, Result};

/// What the user has said of it.
#[derive(Default)]
pub struct Wanted<'a> {
    pub connection: Option<&'a str>,
    /// The namespace that wrote it.
    pub namespace: Option<&'a str>,
    /// By default, the connection's own.
    pub database: Option<&'a str>,
    pub before: Option<Timestamp>,
}

/// Those of one namespace.
pub struct Objects<'a> {
    pub backups: &'a [Backup],
    pub connections: &'a [PostgresConnection],
    pub stores: &'a [BackupStore],
}

pub struct Picked<'a> {
    pub backup: &'a Backup,
    pub warnings: Vec<String>,
}

/// `list` is the command that lists the backups of `namespace`.
pub fn latest<'a>(
    objects: &Objects<'a>,
    wanted: &Wanted,
    namespace: &str,
    list: &str,
) -> Result<Picked<'a>> {
    let mut good = of_one_source(objects.backups, wanted)?;
    good.retain(|backup| {
        backup.is_good() && wanted.before.is_none_or(|time| backup.is_from_before(time))
    });
    leave_out_other_clusters(&mut good);
    let connection = good.first().and_then(|backup| {
        objects
            .connections
            .iter()
            .find(|connection| connection.name_any() == backup.spec.connection)
    });
    // Another namespace's connection of the same name may point anywhere.
    let own = connection.filter(|_| good.iter().all(|backup| !backup.is_foreign()));
    let current = own.and_then(|connection| {
        Protection::of(connection, objects.backups, None)
            .subject
            .database
    });
    let least = connection.map_or(Extent::Whole, |connection| {
        Extent::of_filter(&connection.spec.complete_filter)
    });
    let complete = Vec::from_iter(
        good.iter()
            .copied()
            .filter(|backup| Extent::of(backup).includes(least)),
    );

    let stores = Vec::from_iter(objects.stores);
    let is_lost = |backup: &Backup| {
        matches!(
            protection::gap_of_store(backup, &stores),
            Some(Gap::StoreDeleted | Gap::NotInBucket)
        )
    };
    // If all are out of reach, the restore says what to do about the newest.
    let mut candidates = complete.clone();
    candidates.sort_by_key(|backup| is_lost(backup));

    let holding = |database: &str| {
        candidates
            .iter()
            .copied()
            .find(|backup| holds(backup, database))
    };
    let newest = match wanted.database {
        Some(database) => holding(database),
        None => current.and_then(holding).or_else(|| {
            candidates
                .iter()
                .copied()
                .find(|backup| is_a_main_one(backup))
        }),
    };
    let why_not = |backup: &Backup| {
        let name = backup.name_any();
        match Coverage::of(backup).filter(|coverage| coverage.extent.includes(least)) {
            None => format!("backup {name:?} {}", complete_filter::is_partial(backup)),
            Some(coverage) if is_lost(backup) && newest.is_some() => {
                format!(
                    "backup {name:?} is in store {:?}, which is deleted or no longer has it",
                    coverage.store
                )
            }
            Some(coverage) => format!("backup {name:?} is only of {}", coverage.database_names()),
        }
    };
    let Some(newest) = newest else {
        let mut cause = format!(
            "there is no good backup{} in namespace {namespace:?}",
            wanted.describe()
        );
        let mut hint = format!("see which there are, and name one: {list}");
        if let Some(backup) = good.first() {
            cause += &format!(" that can be `latest`: {}", why_not(backup));
            if let (Some(connection), Extent::Filtered(filter)) = (connection, Extent::of(backup)) {
                hint += &format!("\nor, {}", complete_filter::hint(connection, filter));
            }
        }
        return Err(Error::new(cause, hint));
    };

    let backup = best_copy(newest, &good, &stores);
    let mut warnings = Vec::new();
    if let Some(newer) = good
        .first()
        .filter(|first| first.written_folder() != backup.written_folder())
    {
        warnings.push(format!("a newer one is passed over: {}", why_not(newer)));
    }
    if let Some(database) =
        current.filter(|database| wanted.database.is_none() && !holds(backup, database))
    {
        warnings.push(format!(
            "the connection points at database {database:?}, of which there is no good backup"
        ));
    }
    warnings.extend(doubts(backup, &complete, objects.backups));
    Ok(Picked { backup, warnings })
}

/// Why the backup may not hold what the user hopes for. `complete` are the ones that could have been taken.
fn doubts(backup: &Backup, complete: &[&Backup], all: &[Backup]) -> Vec<String> {
    let mut doubts = Vec::new();
    if backup.is_partial() {
        doubts.push(format!(
            "backup {:?} {}",
            backup.name_any(),
            complete_filter::is_partial(backup)
        ));
    }
    if let Some(older) = last_with_rows(backup, complete) {
        doubts.push(format!(
            "it has NO ROWS, and backup {:?} is the last that has any",
            older.name_any()
        ));
    }
    let came_before_it = |other: &&Backup| {
        other.spec.store == backup.spec.store
            && other.source() == backup.source()
            && other.started_at() <= backup.started_at()
    };
    let history = History::new(all.iter().filter(came_before_it));
    if let Some((failed, failure)) = history
        .failed_verification()
        .filter(|(failed, _)| failed.uid() != backup.uid())
    {
        let failed = failed.name_any();
        doubts.push(format!(
            "no backup has passed a verification since {failed:?} failed one: {}",
            failure.cause
        ));
    }
    doubts
}

impl Wanted<'_> {
    fn describe(&self) -> String {
        let parts = [
            self.database.map(|name| format!(" of database {name:?}")),
            self.connection
                .map(|name| format!(" of connection {name:?}")),
            self.namespace
                .map(|name| format!(" from namespace {name:?}")),
            self.before
                .map(|time| format!(" from before {}", time.strftime("%F %T UTC"))),
        ];
        parts.into_iter().flatten().collect()
    }
}

/// The backups of the one connection of the one namespace that is meant, newest first.
fn of_one_source<'a>(backups: &'a [Backup], wanted: &Wanted) -> Result<Vec<&'a Backup>> {
    let is_wanted = |backup: &&Backup| {
        wanted
            .connection
            .is_none_or(|name| name == backup.spec.connection)
            && wanted
                .namespace
                .is_none_or(|name| name == backup.source_namespace())
    };
    let backups = History::new(backups.iter().filter(is_wanted)).0;
    let choose = |flag: &str| {
        format!("name the backup, or give `restore create` or `cluster create` {flag}")
    };
    if backups
        .iter()
        .any(|backup| backup.spec.connection != backups[0].spec.connection)
    {
        let sources = BTreeSet::from_iter(backups.iter().map(|backup| backup.source()));
        let cause = format!(
            "there are backups of several connections: {}",
            text::some_of(&Vec::from_iter(sources))
        );
        return Err(Error::new(
            cause,
            choose("--from CONNECTION, and for NAMESPACE/CONNECTION also --from-namespace"),
        ));
    }
    let finished = backups
        .iter()
        .filter(|backup| backup.restorable_url().is_ok());
    let namespaces = BTreeSet::from_iter(finished.map(|backup| backup.source_namespace()));
    if namespaces.len() > 1 {
        let connection = &backups[0].spec.connection;
        let namespaces = text::some_of(&Vec::from_iter(namespaces));
        let cause = format!(
            "there are backups of a connection {connection:?} from several namespaces: {namespaces}"
        );
        return Err(Error::new(cause, choose("--from-namespace NAMESPACE")));
    }
    Ok(backups)
}

/// Two clusters may write to one folder, each from a server of its own. Where we have backups, theirs are not meant.
fn leave_out_other_clusters(good: &mut Vec<&Backup>) {
    let Some(ours) = good
        .iter()
        .copied()
        .find(|backup| !backup.is_import())
        .and_then(Coverage::of)
    else {
        return;
    };
    let is_theirs =
        |other: Coverage| other.installation != ours.installation && other.server != ours.server;
    good.retain(|backup| !(backup.is_import() && Coverage::of(backup).is_some_and(is_theirs)));
}

fn holds(backup: &Backup, database: &str) -> bool {
    Coverage::of(backup).is_some_and(|coverage| coverage.database(database).is_some())
}

/// For a backup of empty databases, the newest older one that has rows of any of them.
fn last_with_rows<'a>(backup: &Backup, newest_first: &[&'a Backup]) -> Option<&'a Backup> {
    let empty = Coverage::of(backup)?.databases;
    if empty.iter().any(|database| database.rows > 0) {
        return None;
    }
    let has_rows = |other: Coverage| {
        empty
            .iter()
            .filter_map(|ours| other.database(&ours.name))
            .any(|theirs| theirs.rows > 0)
    };
    let mut older = newest_first
        .iter()
        .copied()
        .filter(|other| other.started_at() <= backup.started_at());
    older.find(|other| Coverage::of(other).is_some_and(has_rows))
}

/// True if it has the database that its connection named at the time. A connection to `postgres` is often only a way
/// in, and then the databases that its backups name are the ones that matter.
fn is_a_main_one(backup: &Backup) -> bool {
    holds_its_default(backup) || backup.connection_database() == Some(MAINTENANCE_DATABASE)
}

/// Of a backup and its copies in other stores, one that can be read, and rather the original than a mirror's.
fn best_copy<'a>(backup: &'a Backup, good: &[&'a Backup], stores: &[&BackupStore]) -> &'a Backup {
    let copies = good
        .iter()
        .copied()
        .filter(|other| other.written_folder() == backup.written_folder());
    let rank = |copy: &&Backup| {
        let store = stores
            .iter()
            .find(|store| store.name_any() == copy.spec.store);
        let is_read_only = store.is_some_and(|store| store.admit_backup().is_err());
        (
            protection::gap_of_store(copy, stores).is_some(),
            copy.is_import(),
            is_read_only,
        )
    };
    copies.min_by_key(rank).unwrap_or(backup)
}

#[cfg(test)]
mod tests;
