//! Which database a connection points at now.
//!
//! The host and the database may be in a Secret, which only Jobs read. So the answer comes from
//! what the connection's newest check or backup saw.

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;
use pg_core::names::MAINTENANCE_DATABASE;
use pg_core::options::Selection;

use crate::backup::Backup;
use crate::connection::PostgresConnection;
use crate::coverage::{Coverage, Extent};
use crate::history::History;

/// What a connection points at, as far as that is known.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject<'a> {
    pub database: Option<&'a str>,
    /// True if the connection names an empty `postgres`. Then `database` is the one that its
    /// backups take instead.
    pub is_substitute: bool,
    pub oid: Option<i64>,
    /// The server's system identifier.
    pub server: Option<&'a str>,
    /// All of the server's databases that a backup could take, except `postgres`.
    pub databases: Vec<&'a str>,
    /// The least that a backup must hold to count as complete.
    pub extent: Extent<'a>,
    /// False if no Job has seen the server since the connection was added or changed its address.
    pub is_confirmed: bool,
}

/// What one check or one backup saw.
struct Observation<'a> {
    at: Timestamp,
    server: Option<&'a str>,
    /// The database that the connection named.
    database: Option<&'a str>,
    databases: Vec<ObservedDatabase<'a>>,
}

struct ObservedDatabase<'a> {
    name: &'a str,
    /// `None` if it was not recorded.
    oid: Option<i64>,
}

impl<'a> Observation<'a> {
    fn of_check(connection: &'a PostgresConnection) -> Option<Self> {
        let status = connection.status.as_ref()?;
        let server = status.server.as_ref()?;
        let mut databases = vec![ObservedDatabase {
            name: &server.database,
            oid: Some(server.database_oid),
        }];
        for name in &server.other_databases {
            databases.push(ObservedDatabase { name, oid: None });
        }
        Some(Self {
            at: status.check.as_ref()?.at.0,
            server: server.system_identifier.as_deref(),
            database: Some(&server.database),
            databases,
        })
    }

    fn of_backup(backup: &'a Backup) -> Option<Self> {
        // An import may come from another Kubernetes cluster that has a connection of the same
        // name.
        if !backup.is_original() {
            return None;
        }
        let coverage = Coverage::of(backup)?;
        let mut databases = Vec::new();
        for database in coverage.databases {
            databases.push(ObservedDatabase {
                name: &database.name,
                oid: Some(database.oid),
            });
        }
        for name in backup.other_databases() {
            databases.push(ObservedDatabase { name, oid: None });
        }
        Some(Self {
            at: backup.started_at(),
            server: coverage.server,
            database: backup.connection_database(),
            databases,
        })
    }

    fn oid_of(&self, name: &str) -> Option<i64> {
        self.databases
            .iter()
            .find(|database| database.name == name)?
            .oid
    }
}

/// What was seen since the connection last changed its address, newest first.
fn observations<'a>(
    connection: &'a PostgresConnection,
    history: &History<'a>,
) -> Vec<Observation<'a>> {
    let mut observations = Vec::new();
    observations.extend(Observation::of_check(connection));
    for backup in &history.0 {
        observations.extend(Observation::of_backup(backup));
    }
    let since = connection.address_changed_at();
    observations.retain(|observation| observation.at >= since);
    observations.sort_by_key(|observation| Reverse(observation.at));
    observations
}

impl<'a> Subject<'a> {
    /// `history` has the connection's own backups.
    pub(super) fn of(connection: &'a PostgresConnection, history: &History<'a>) -> Self {
        let observations = observations(connection, history);
        let newest = observations.first();
        let server = newest.and_then(|observation| observation.server);

        let named = connection
            .spec
            .database
            .as_deref()
            .or_else(|| {
                observations
                    .iter()
                    .find_map(|observation| observation.database)
            })
            .or_else(|| {
                history
                    .0
                    .iter()
                    .find_map(|backup| backup.connection_database())
            });
        let substitute = match named {
            Some(MAINTENANCE_DATABASE) => substitute_for_postgres(connection, history),
            _ => None,
        };
        let database = substitute.or(named);
        let oid = observations
            .iter()
            .take_while(|observation| observation.server == server)
            .find_map(|observation| observation.oid_of(database?));
        let databases = newest
            .iter()
            .flat_map(|newest| &newest.databases)
            .map(|database| database.name)
            .filter(|name| *name != MAINTENANCE_DATABASE)
            .collect();
        Self {
            database,
            is_substitute: substitute.is_some(),
            oid,
            server,
            databases,
            extent: Extent::of_filter(&connection.spec.complete_filter),
            is_confirmed: newest.is_some(),
        }
    }

    /// True if a backup with this selection would hold the database.
    pub fn is_taken_by(&self, selection: &Selection) -> bool {
        let is_named = |name: &str| selection.databases.iter().any(|named| named == name);
        let takes_the_default = selection.databases.is_empty() && !self.is_substitute;
        let has_database =
            selection.all_databases || takes_the_default || self.database.is_none_or(is_named);
        has_database && Extent::of_filter(&selection.filter).includes(self.extent)
    }
}

/// A connection often names `postgres` only to log in. Unless that database is known to have
/// tables, the one that matters is the largest other database of the newest backup that has one.
/// Scheduled backups are searched before manual ones.
fn substitute_for_postgres<'a>(
    connection: &PostgresConnection,
    history: &History<'a>,
) -> Option<&'a str> {
    let checked = connection
        .status
        .as_ref()
        .and_then(|status| status.server.as_ref());
    let has_tables_in_check = checked.is_some_and(|server| server.tables > 0);
    let has_tables_in_a_backup = history
        .0
        .iter()
        .filter_map(|backup| Coverage::of(backup)?.database(MAINTENANCE_DATABASE))
        .any(|database| database.tables > 0);
    if has_tables_in_check || has_tables_in_a_backup {
        return None;
    }
    let scheduled = history
        .0
        .iter()
        .filter(|backup| backup.spec.schedule.is_some());
    scheduled
        .chain(&history.0)
        .filter(|backup| !backup.is_physical())
        .find_map(|backup| largest_other_database(backup))
}

fn largest_other_database(backup: &Backup) -> Option<&str> {
    let largest = Coverage::of(backup)?
        .databases
        .iter()
        .filter(|database| database.name != MAINTENANCE_DATABASE)
        .max_by_key(|database| database.bytes)?;
    Some(&largest.name)
}
