//! Decides which backup is the latest, from the objects alone. If that is ambiguous, the user must
//! choose.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::holds_its_default;
use pg_api::coverage::{Coverage, Extent};
use pg_api::health::History;
use pg_api::protection::{self, Gap, Protection};
use pg_api::{Backup, BackupStore, PostgresConnection, Run};
use pg_core::names::MAINTENANCE_DATABASE;
use pg_core::text;

use super::warnings;
use crate::connection::complete_filter;
use crate::error::{Error, Result};

/// What the user's flags say about the backup.
#[derive(Default)]
pub struct Criteria<'a> {
    pub connection: Option<&'a str>,
    /// The namespace that wrote it.
    pub namespace: Option<&'a str>,
    /// A database that it must hold. The default is the connection's database.
    pub database: Option<&'a str>,
    pub before: Option<Timestamp>,
}

impl Criteria<'_> {
    /// The words that follow "there is no good backup".
    fn describe(&self) -> String {
        let mut words = String::new();
        if let Some(name) = self.database {
            words += &format!(" of database {name:?}");
        }
        if let Some(name) = self.connection {
            words += &format!(" of connection {name:?}");
        }
        if let Some(name) = self.namespace {
            words += &format!(" from namespace {name:?}");
        }
        if let Some(time) = self.before {
            words += &format!(" from before {}", time.strftime("%F %T UTC"));
        }
        words
    }
}

/// The objects of one namespace.
pub struct Objects<'a> {
    pub backups: &'a [Backup],
    pub connections: &'a [PostgresConnection],
    pub stores: &'a [BackupStore],
}

pub struct Picked<'a> {
    pub backup: &'a Backup,
    pub warnings: Vec<String>,
}

/// `namespace` and `list_command` are only for the error message.
pub fn latest<'a>(
    objects: &Objects<'a>,
    criteria: &Criteria,
    namespace: &str,
    list_command: &str,
) -> Result<Picked<'a>> {
    let search = Search::new(objects, criteria)?;
    let complete = search.complete_backups();
    let connection_database = search.connection_database(objects.backups);

    // A lost backup is chosen only if there is no other. Its restore then says what to do.
    let mut candidates = complete.clone();
    candidates.sort_by_key(|backup| search.is_lost(backup));
    let newest_holding = |database| candidates.iter().find(|backup| holds(backup, database));
    let newest = match criteria.database {
        Some(database) => newest_holding(database),
        None => connection_database
            .and_then(newest_holding)
            .or_else(|| candidates.iter().find(|backup| holds_main_database(backup))),
    };
    let Some(newest) = newest else {
        let has_base_backups = objects.backups.iter().any(Backup::is_physical);
        return Err(search.nothing_found(criteria, has_base_backups, namespace, list_command));
    };

    let backup = best_copy(newest, &search.good, &search.stores);
    let mut warnings = Vec::new();
    if let Some(newer) = search.good.first()
        && newer.written_folder() != backup.written_folder()
    {
        warnings.push(format!(
            "a newer backup is skipped: {}",
            search.why_skipped(newer)
        ));
    }
    warnings.extend(why_a_copy(backup, objects.backups));
    if criteria.database.is_none()
        && let Some(database) = connection_database
        && !holds(backup, database)
    {
        warnings.push(format!(
            "the connection points at database {database:?}, which has no good backup"
        ));
    }
    warnings.extend(warnings::about(backup, &complete, objects.backups));
    Ok(Picked { backup, warnings })
}

/// The good backups of one connection, and the objects that they are judged by.
struct Search<'a> {
    /// Newest first.
    good: Vec<&'a Backup>,
    connection: Option<&'a PostgresConnection>,
    stores: Vec<&'a BackupStore>,
}

impl<'a> Search<'a> {
    fn new(objects: &Objects<'a>, criteria: &Criteria) -> Result<Self> {
        let mut good = of_one_source(objects.backups, criteria)?;
        good.retain(|backup| backup.is_good());
        if let Some(time) = criteria.before {
            good.retain(|backup| backup.is_from_before(time));
        }
        leave_out_other_clusters(&mut good);
        let connection = good.first().and_then(|backup| {
            objects
                .connections
                .iter()
                .find(|connection| connection.name_any() == backup.spec.connection)
        });
        Ok(Self {
            good,
            connection,
            stores: objects.stores.iter().collect(),
        })
    }

    /// The database that the connection points at now.
    fn connection_database(&self, all: &'a [Backup]) -> Option<&'a str> {
        // A connection of the same name in another namespace may point at any database.
        if self.good.iter().any(|backup| backup.is_foreign()) {
            return None;
        }
        Protection::of(self.connection?, all, None).subject.database
    }

    /// True if the backup leaves out no more than the connection's complete filter allows.
    fn is_complete(&self, backup: &Backup) -> bool {
        let required = match self.connection {
            Some(connection) => Extent::of_filter(&connection.spec.complete_filter),
            None => Extent::Whole,
        };
        Extent::of(backup).includes(required)
    }

    fn complete_backups(&self) -> Vec<&'a Backup> {
        let mut backups = self.good.clone();
        backups.retain(|backup| self.is_complete(backup));
        backups
    }

    fn is_lost(&self, backup: &Backup) -> bool {
        let gap = protection::gap_of_store(backup, &self.stores);
        matches!(gap, Some(Gap::StoreDeleted | Gap::NotInBucket))
    }

    /// Why an older backup was preferred to this one.
    fn why_skipped(&self, backup: &Backup) -> String {
        if !self.is_complete(backup) || !self.is_lost(backup) {
            return self.what_it_lacks(backup);
        }
        let name = backup.name_any();
        let store = &backup.spec.store;
        format!("backup {name:?} is in store {store:?}, which is deleted or no longer has it")
    }

    fn what_it_lacks(&self, backup: &Backup) -> String {
        let name = backup.name_any();
        match Coverage::of(backup) {
            Some(coverage) if self.is_complete(backup) => {
                format!("backup {name:?} has only {}", coverage.database_names())
            }
            _ => format!(
                "backup {name:?} {}",
                complete_filter::describe_partial(backup)
            ),
        }
    }

    fn nothing_found(
        &self,
        criteria: &Criteria,
        has_base_backups: bool,
        namespace: &str,
        list_command: &str,
    ) -> Error {
        let criteria = criteria.describe();
        let mut cause = format!("there is no good backup{criteria} in namespace {namespace:?}");
        let mut hint = format!("list the backups, and name one: {list_command}");
        if let Some(newest) = self.good.first() {
            cause += &format!(" that can be `latest`: {}", self.what_it_lacks(newest));
            if let Some(connection) = self.connection
                && let Extent::Filtered(filter) = Extent::of(newest)
            {
                hint += &format!("\nor, {}", complete_filter::hint(connection, filter));
            }
        }
        if has_base_backups {
            cause += "; `latest` is never a base backup";
            hint += "\nor recover from the archive: kubectl pg cluster create NEW --from CONNECTION --at TIME";
        }
        Error::new(cause, hint)
    }
}

/// The logical backups of the connection and the namespace that the user means, newest first. It is
/// an error if the criteria match backups of several.
fn of_one_source<'a>(backups: &'a [Backup], criteria: &Criteria) -> Result<Vec<&'a Backup>> {
    let matches = |backup: &&Backup| {
        criteria
            .connection
            .is_none_or(|name| name == backup.spec.connection)
            && criteria
                .namespace
                .is_none_or(|name| name == backup.source_namespace())
            && !backup.is_physical()
    };
    let backups = History::new(backups.iter().filter(matches)).0;
    let Some(newest) = backups.first() else {
        return Ok(backups);
    };
    let connection = &newest.spec.connection;
    if backups
        .iter()
        .any(|backup| backup.spec.connection != *connection)
    {
        let sources: BTreeSet<_> = backups.iter().map(|backup| backup.source()).collect();
        let sources = text::some_of(&Vec::from_iter(sources));
        return Err(Error::new(
            format!("there are backups of several connections: {sources}"),
            "give the backup's name instead of `latest`\n\
             `restore create` and `cluster create` also take --from CONNECTION, \
             with --from-namespace NAMESPACE for one that is listed as NAMESPACE/CONNECTION",
        ));
    }
    let namespaces: BTreeSet<_> = backups
        .iter()
        .filter(|backup| backup.restorable_url().is_ok())
        .map(|backup| backup.source_namespace())
        .collect();
    if namespaces.len() > 1 {
        let namespaces = text::some_of(&Vec::from_iter(namespaces));
        return Err(Error::new(
            format!(
                "there are backups of a connection {connection:?} \
                 from several namespaces: {namespaces}"
            ),
            "name the backup, or add --from-namespace NAMESPACE to `restore create` or \
             `cluster create`",
        ));
    }
    Ok(backups)
}

/// Two Kubernetes clusters may write to the same folder, each from its own server. If this cluster
/// has taken backups, the user does not mean those of the other.
fn leave_out_other_clusters(good: &mut Vec<&Backup>) {
    let taken_here = good.iter().copied().find(|backup| backup.is_original());
    let Some(ours) = taken_here.and_then(Coverage::of) else {
        return;
    };
    let is_theirs =
        |other: Coverage| other.installation != ours.installation && other.server != ours.server;
    good.retain(|backup| backup.is_original() || !Coverage::of(backup).is_some_and(is_theirs));
}

fn holds(backup: &Backup, database: &str) -> bool {
    Coverage::of(backup).is_some_and(|coverage| coverage.database(database).is_some())
}

/// True if the backup has the database that its connection named at the time. A connection to
/// `postgres` is often used only to log in, so any of its backups counts.
fn holds_main_database(backup: &Backup) -> bool {
    holds_its_default(backup) || backup.connection_database() == Some(MAINTENANCE_DATABASE)
}

/// For a copy that was chosen although its original still has an object.
fn why_a_copy(chosen: &Backup, all: &[Backup]) -> Option<String> {
    let name = chosen.spec.copy_of.as_ref()?;
    let original = all.iter().find(|backup| backup.name_any() == *name)?;
    Some(format!(
        "backup {name:?} cannot be read from store {:?}, so this is its copy in store {:?}",
        original.spec.store, chosen.spec.store
    ))
}

/// Chooses among a backup and its copies in other stores. It prefers a copy that can be read, then
/// the original, and then one in a writable store.
fn best_copy<'a>(backup: &'a Backup, good: &[&'a Backup], stores: &[&BackupStore]) -> &'a Backup {
    let drawbacks = |copy: &&Backup| {
        let is_unreadable = protection::gap_of_store(copy, stores).is_some();
        let store = stores
            .iter()
            .find(|store| store.name_any() == copy.spec.store);
        let status = store.and_then(|store| store.status.as_ref());
        let has_failed_its_check =
            status.is_some_and(|status| status.problem_since(copy.created_at()).is_some());
        let is_read_only = store.is_some_and(|store| store.admit_backup().is_err());
        (
            is_unreadable,
            has_failed_its_check,
            !copy.is_original(),
            is_read_only,
        )
    };
    good.iter()
        .copied()
        .filter(|other| other.has_the_data_of(backup))
        .min_by_key(drawbacks)
        .unwrap_or(backup)
}

#[cfg(test)]
mod tests;
