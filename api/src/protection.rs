//! Which database a connection points at now, and which backups protect it.
//!
//! The host and the database may be in a Secret, which only Jobs read. So the answer comes from what the connection's
//! newest check or backup saw.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

pub use pg_core::names::MAINTENANCE_DATABASE;

use crate::coverage::{Coverage, Extent};
use crate::health::History;
use crate::selection::Selection;
use crate::{Backup, BackupStore, PostgresConnection};

/// What a connection points at, as far as that is known.
#[derive(Clone, Debug, PartialEq)]
pub struct Subject<'a> {
    pub database: Option<&'a str>,
    /// True if the connection names an empty `postgres`, and `database` is the one that its backups take in its place.
    pub is_stand_in: bool,
    pub oid: Option<i64>,
    /// The server's system identifier.
    pub server: Option<&'a str>,
    /// All of the server's databases that a backup could take, apart from `postgres`.
    pub databases: Vec<&'a str>,
    /// The least that a backup must hold to count as complete.
    pub extent: Extent<'a>,
    /// False if no Job has seen the server since the connection was added or pointed elsewhere.
    pub is_confirmed: bool,
}

/// Why a backup that succeeded does not protect a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gap {
    OtherDatabase,
    OtherServer,
    /// The database has been dropped and made again, or replaced.
    EarlierDatabase,
    Partial,
    StoreDeleted,
    /// Its store now names another bucket or prefix.
    StoreMoved,
    /// The last check of its store did not find it.
    NotInBucket,
}

/// What one check or one backup saw.
struct Observation<'a> {
    at: Timestamp,
    server: Option<&'a str>,
    database: Option<&'a str>,
    /// Each with its OID, where that was recorded.
    databases: Vec<(&'a str, Option<i64>)>,
}

impl<'a> Observation<'a> {
    fn of_check(connection: &'a PostgresConnection) -> Option<Self> {
        let status = connection.status.as_ref()?;
        let server = status.server.as_ref()?;
        let own = (server.database.as_str(), Some(server.database_oid));
        let others = server
            .other_databases
            .iter()
            .map(|name| (name.as_str(), None));
        Some(Self {
            at: status.check.as_ref()?.at.0,
            server: server.system_identifier.as_deref(),
            database: Some(&server.database),
            databases: std::iter::once(own).chain(others).collect(),
        })
    }

    /// An import says nothing of this connection: another cluster may have one of the same name.
    fn of_backup(backup: &'a Backup) -> Option<Self> {
        let coverage = Coverage::of(backup).filter(|_| !backup.is_import())?;
        let held = coverage
            .databases
            .iter()
            .map(|database| (database.name.as_str(), Some(database.oid)));
        let others = backup
            .other_databases()
            .iter()
            .map(|name| (name.as_str(), None));
        Some(Self {
            at: backup.started_at(),
            server: coverage.server,
            database: backup.connection_database(),
            databases: held.chain(others).collect(),
        })
    }

    fn oid_of(&self, database: &str) -> Option<i64> {
        self.databases.iter().find(|(name, _)| *name == database)?.1
    }
}

impl<'a> Subject<'a> {
    /// `history` has the connection's own backups.
    fn of(connection: &'a PostgresConnection, history: &History<'a>) -> Self {
        let since = connection.address_changed_at();
        let of_backups = history
            .0
            .iter()
            .filter_map(|backup| Observation::of_backup(backup));
        let mut observations = Vec::from_iter(
            Observation::of_check(connection)
                .into_iter()
                .chain(of_backups),
        );
        observations.retain(|observation| observation.at >= since);
        observations.sort_by_key(|observation| std::cmp::Reverse(observation.at));

        let newest = observations.first();
        let server = newest.and_then(|observation| observation.server);
        let observed = observations
            .iter()
            .find_map(|observation| observation.database);
        let remembered = || {
            history
                .0
                .iter()
                .find_map(|backup| backup.connection_database())
        };
        let named = connection
            .spec
            .database
            .as_deref()
            .or(observed)
            .or_else(remembered);
        let stand_in =
            stand_in(connection, history).filter(|_| named == Some(MAINTENANCE_DATABASE));
        let database = stand_in.or(named);
        let mut of_this_server = observations
            .iter()
            .take_while(|observation| observation.server == server);
        let on_server = newest
            .iter()
            .flat_map(|newest| &newest.databases)
            .map(|(name, _)| *name);
        Self {
            database,
            is_stand_in: stand_in.is_some(),
            oid: of_this_server.find_map(|observation| observation.oid_of(database?)),
            server,
            databases: on_server
                .filter(|name| *name != MAINTENANCE_DATABASE)
                .collect(),
            extent: Extent::of_filter(&connection.spec.complete_filter),
            is_confirmed: newest.is_some(),
        }
    }

    /// What keeps a backup from holding this database. What is not known does not count against it.
    fn gap(&self, coverage: &Coverage) -> Option<Gap> {
        let held = self.database.map(|name| coverage.database(name));
        let held_oid = held.flatten().map(|database| database.oid);
        if held.is_some_and(|found| found.is_none()) {
            Some(Gap::OtherDatabase)
        } else if are_known_to_differ(self.server, coverage.server) {
            Some(Gap::OtherServer)
        } else if are_known_to_differ(self.oid, held_oid) {
            Some(Gap::EarlierDatabase)
        } else if !coverage.extent.includes(self.extent) {
            Some(Gap::Partial)
        } else {
            None
        }
    }

    /// True if a backup with this selection would hold the database.
    pub fn is_taken_by(&self, selection: &Selection) -> bool {
        let is_named = |name: &str| selection.databases.iter().any(|named| named == name);
        let takes_the_default = selection.databases.is_empty() && !self.is_stand_in;
        let has_database =
            selection.all_databases || takes_the_default || self.database.is_none_or(is_named);
        has_database && Extent::of_filter(&selection.filter).includes(self.extent)
    }
}

/// A connection to `postgres` is often only a way in. Unless that database is known to have tables, the one that matters
/// is the largest of the newest backup that has any other. A schedule's backups come before those taken by hand.
fn stand_in<'a>(connection: &PostgresConnection, history: &History<'a>) -> Option<&'a str> {
    let checked = connection
        .status
        .as_ref()
        .and_then(|status| status.server.as_ref());
    let mut backed_up = history
        .0
        .iter()
        .filter_map(|backup| Coverage::of(backup)?.database(MAINTENANCE_DATABASE));
    if checked.is_some_and(|server| server.tables > 0)
        || backed_up.any(|database| database.tables > 0)
    {
        return None;
    }
    let largest = |backup: &&'a Backup| {
        let others = Coverage::of(backup)?
            .databases
            .iter()
            .filter(|database| database.name != MAINTENANCE_DATABASE);
        others
            .max_by_key(|database| database.bytes)
            .map(|database| database.name.as_str())
    };
    let scheduled = history
        .0
        .iter()
        .filter(|backup| backup.spec.schedule.is_some());
    scheduled.chain(&history.0).find_map(largest)
}

fn are_known_to_differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

/// Why a backup that succeeded is out of its store's reach, if it is.
pub fn gap_of_store(backup: &Backup, stores: &[&BackupStore]) -> Option<Gap> {
    let coverage = Coverage::of(backup)?;
    let is_its_store = |store: &&&BackupStore| {
        store.metadata.name.as_deref() == Some(coverage.store)
            && store.metadata.namespace == backup.metadata.namespace
    };
    let Some(store) = stores.iter().find(is_its_store) else {
        return Some(Gap::StoreDeleted);
    };
    if !store
        .spec
        .url()
        .is_ok_and(|root| root.to_string() == coverage.root)
    {
        return Some(Gap::StoreMoved);
    }
    let contents = store.status.as_ref()?.contents.as_ref()?;
    contents.lacks(backup).then_some(Gap::NotInBucket)
}

/// A connection's backups, sorted into those that count for it and those that do not.
pub struct Protection<'a> {
    pub subject: Subject<'a>,
    /// The backups that protect it, and the runs that were meant to.
    pub history: History<'a>,
    /// Its other good backups, newest first, each with why it does not count.
    pub passed_over: Vec<(&'a Backup, Gap)>,
}

impl<'a> Protection<'a> {
    /// With no `stores`, every backup is taken to be within reach.
    pub fn of(
        connection: &'a PostgresConnection,
        backups: impl IntoIterator<Item = &'a Backup>,
        stores: Option<&[&BackupStore]>,
    ) -> Self {
        let name = connection.name_any();
        let is_its_own = |backup: &&Backup| {
            backup.spec.connection == name
                && backup.metadata.namespace == connection.metadata.namespace
                && !backup.is_foreign()
        };
        let own = History::new(backups.into_iter().filter(is_its_own));
        let subject = Subject::of(connection, &own);
        let mut counted = Vec::new();
        let mut passed_over = Vec::new();
        for backup in own.0 {
            let gap = match Coverage::of(backup) {
                Some(coverage) => subject
                    .gap(&coverage)
                    .or_else(|| gap_of_store(backup, stores?)),
                None if Extent::of(backup).includes(subject.extent) => None,
                None => Some(Gap::Partial),
            };
            match gap {
                None => counted.push(backup),
                Some(gap) if backup.is_good() => passed_over.push((backup, gap)),
                Some(_) => {}
            }
        }
        Self {
            subject,
            history: History(counted),
            passed_over,
        }
    }
}
