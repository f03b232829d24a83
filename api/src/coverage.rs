//! What a backup covers. Retention, `latest`, `status` and the metrics all use this one value.

use pg_core::options::Filter;
use pg_core::text;

use crate::backup::{Backup, DatabaseSummary, Method};

/// Where a backup is, who wrote it, and which data it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Coverage<'a> {
    /// The BackupStore that reaches it.
    pub store: &'a str,
    /// The bucket and prefix that it is under, as `s3://BUCKET/PREFIX`.
    pub root: &'a str,
    /// The namespace that wrote it.
    pub namespace: &'a str,
    pub connection: &'a str,
    pub installation: Option<&'a str>,
    /// The server's system identifier.
    pub server: Option<&'a str>,
    /// The server's WAL position. A physical copy has the same system identifier and OIDs as its
    /// original, so only this shows that it was recovered to an earlier time.
    pub wal_position: Option<i64>,
    pub method: Method,
    /// Only a base backup has one.
    pub lineage: Option<&'a str>,
    pub databases: &'a [DatabaseSummary],
    pub extent: Extent<'a>,
}

/// How much of each database a backup holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent<'a> {
    Whole,
    Filtered(&'a Filter),
    /// The backup is partial, but its status does not say which filter was used.
    UnknownPart,
}

impl<'a> Extent<'a> {
    pub fn of_filter(filter: &'a Filter) -> Self {
        if filter.is_empty() {
            Self::Whole
        } else {
            Self::Filtered(filter)
        }
    }

    pub fn of(backup: &'a Backup) -> Self {
        let recorded = backup
            .status
            .as_ref()
            .and_then(|status| status.filter.as_ref());
        match Self::of_filter(recorded.unwrap_or(&backup.spec.selection.filter)) {
            Self::Whole if backup.is_partial() => Self::UnknownPart,
            extent => extent,
        }
    }

    /// True if this is certain to hold everything that `other` holds.
    pub fn includes(self, other: Extent) -> bool {
        match (self, other) {
            (Self::Whole, _) => true,
            (Self::Filtered(filter), Extent::Filtered(other)) => filter.takes_all_of(other),
            _ => false,
        }
    }
}

impl<'a> Coverage<'a> {
    /// `None` until the backup has succeeded.
    pub fn of(backup: &'a Backup) -> Option<Self> {
        let status = backup.status.as_ref()?;
        let folder = backup.written_folder()?;
        let root = status
            .url
            .as_deref()?
            .strip_suffix(folder)?
            .trim_end_matches('/');
        Some(Self {
            store: &backup.spec.store,
            root,
            namespace: backup.source_namespace(),
            connection: &backup.spec.connection,
            installation: status.installation.as_deref(),
            server: status.system_identifier.as_deref(),
            wal_position: status.wal_position,
            method: backup.spec.method,
            lineage: backup.base().map(|base| base.lineage.as_str()),
            databases: &status.databases,
            extent: Extent::of(backup),
        })
    }

    pub fn database(&self, name: &str) -> Option<&'a DatabaseSummary> {
        self.databases.iter().find(|database| database.name == name)
    }

    /// True if `older` may be deleted because this backup exists. This one must be in the same
    /// store, and hold everything that `older` holds.
    pub fn replaces(&self, older: &Coverage) -> bool {
        let is_in_same_place = self.store == older.store && self.root == older.root;
        let has_same_writer = self.namespace == older.namespace
            && self.connection == older.connection
            && self.installation == older.installation;
        is_in_same_place && has_same_writer && self.continues(older) && self.holds_data_of(older)
    }

    /// True if both are known to be of the same server, and its WAL position has not gone back.
    fn continues(&self, older: &Coverage) -> bool {
        let went_back = self
            .wal_position
            .zip(older.wal_position)
            .is_some_and(|(now, then)| now < then);
        self.server.is_some() && self.server == older.server && !went_back
    }

    pub fn holds_data_of(&self, other: &Coverage) -> bool {
        self.server == other.server
            && self.method == other.method
            && self.lineage == other.lineage
            && self.extent.includes(other.extent)
            && self.lacks_database_of(other).is_none()
    }

    /// The name of a database of `other` that this backup does not hold. After a disaster, an empty
    /// database may be created with the old name. It does not count, because it has a new OID or at
    /// least no rows.
    pub fn lacks_database_of<'b>(&self, other: &Coverage<'b>) -> Option<&'b str> {
        let is_held = |theirs: &DatabaseSummary| {
            let ours = self.database(&theirs.name);
            ours.is_some_and(|ours| ours.oid == theirs.oid && (ours.rows > 0 || theirs.rows == 0))
        };
        other
            .databases
            .iter()
            .find(|theirs| !is_held(theirs))
            .map(|theirs| theirs.name.as_str())
    }

    /// The names of its databases, quoted, for a message.
    pub fn database_names(&self) -> String {
        text::some_quoted(self.databases.iter().map(|database| &database.name))
    }
}
