//! What has changed in the catalogs since the snapshot.
//!
//! pg_dump lists objects as of the snapshot, but the server prints their definitions from the
//! newest catalog. None of our locks prevents that. So an object that is dropped or renamed in the
//! meantime gives SQL that cannot be restored.
//!
//! A row that was updated or deleted after the snapshot has an `xmax`. So the snapshot's session
//! lists the few rows that have one, and a session outside the snapshot tells which of them really
//! changed. New rows do no harm, since nothing that the snapshot sees refers to them.

mod coverage;
mod row_version;
mod system_catalog;

use std::collections::{BTreeSet, HashMap};

use pg_core::{Result, text};
use tokio_postgres::types::{ToSql, Type};

use self::coverage::Owner;
pub use self::coverage::{Address, Coverage};
use self::row_version::{RowVersion, is_redefined, is_renamed};
use self::system_catalog::{CATALOGS, SystemCatalog};
use super::attempt::start_over;
use crate::postgres::Session;
use crate::postgres::errors::Doing;

const ACTION: &str = "look for changes to the schema";

/// For each object: itself and all that it is a part of, and whether each is never in a backup.
const OWNERS: &str = "
    WITH RECURSIVE owner (class, object, owner_class, owner) AS (
        SELECT class, object, class, object
        FROM unnest($1::oid[], $2::oid[]) AS changed (class, object)
        UNION SELECT class, object, refclassid, refobjid
        FROM owner
        JOIN pg_depend ON classid = owner_class AND objid = owner AND deptype IN ('a', 'i', 'e'))
    SELECT class, object, owner_class, owner,
           owner_class = 'pg_largeobject'::regclass OR EXISTS (
               SELECT FROM pg_namespace WHERE nspname ~ '^pg_(toast|temp_)' AND oid IN (
                   SELECT relnamespace FROM pg_class
                   WHERE owner_class = 'pg_class'::regclass AND oid = owner
                   UNION ALL SELECT refobjid FROM pg_depend
                   WHERE classid = owner_class AND objid = owner
                     AND refclassid = 'pg_namespace'::regclass)) AS is_never_dumped
    FROM owner";

/// Roles are shared by all databases, and only a superuser may read their catalog. `pg_shdepend`
/// never lists the bootstrap superuser.
const ROLES: &str = "
    SELECT oid, rolname::text FROM pg_roles WHERE oid = 10 OR oid IN (
        SELECT refobjid FROM pg_shdepend, pg_database d
        WHERE refclassid = 'pg_authid'::regclass AND datname = current_database()
          AND (dbid = d.oid OR classid = 'pg_database'::regclass AND objid = d.oid)
          AND (NOT $1 OR classid = 'pg_largeobject'::regclass))";

const ROLES_BY_OID: &str = "SELECT oid, rolname::text FROM pg_roles WHERE oid = ANY ($1)";

#[derive(PartialEq)]
enum Roles {
    All,
    OfLargeObjects,
}

/// What must have happened to a role for it to count as changed.
#[derive(PartialEq)]
enum RoleChange {
    Renamed,
    RenamedOrDropped,
}

/// Compares a row in the snapshot with its newest version, which is `None` if it was deleted.
type HasChanged = fn(&RowVersion, Option<&RowVersion>) -> bool;

type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// Two sessions on one server.
#[derive(Clone, Copy)]
pub struct Changes<'a> {
    pub in_snapshot: &'a Session,
    pub outside: &'a Session,
}

impl Changes<'_> {
    /// Checks that pg_dump has seen the covered objects as they are in the snapshot.
    pub async fn check_definitions(self, coverage: &Coverage) -> Result<()> {
        let rows = self.changed_rows(is_redefined).await?;
        let mut changed = self.covered(rows, coverage).await?;
        let roles = self
            .changed_roles(Roles::All, RoleChange::RenamedOrDropped)
            .await?;
        changed.extend(roles);
        require_none(&changed, "changed while the schema was being read")
    }

    /// True if anything has changed that could make pg_dump fail. Temporary objects count too.
    pub async fn are_any(self) -> Result<bool> {
        let rows = self.changed_rows(is_redefined).await?;
        Ok(!rows.is_empty())
    }

    /// As `are_any`, but only for objects that a backup can hold.
    pub async fn are_any_permanent(self) -> Result<bool> {
        let rows = self.changed_rows(is_redefined).await?;
        let changed = self.covered(rows, &Coverage::default()).await?;
        Ok(!changed.is_empty())
    }

    /// The grants on large objects are printed with the newest names of their roles.
    pub async fn check_roles_of_large_objects(self) -> Result<()> {
        let roles = self
            .changed_roles(Roles::OfLargeObjects, RoleChange::RenamedOrDropped)
            .await?;
        require_none(&roles, "changed while the large objects were being read")
    }

    /// `reg*` and `aclitem` values are printed with the newest names of their objects. A dropped
    /// object is printed as a number, which can be restored.
    pub async fn check_names(self, coverage: &Coverage) -> Result<()> {
        let rows = self.changed_rows(is_renamed).await?;
        let mut renamed = self.covered(rows, coverage).await?;
        let roles = self.changed_roles(Roles::All, RoleChange::Renamed).await?;
        renamed.extend(roles);
        require_none(
            &renamed,
            "renamed during the backup, and a column may hold the name",
        )
    }

    /// The snapshot's catalog rows for which `has_changed` is true.
    async fn changed_rows(self, has_changed: HasChanged) -> Result<Vec<RowVersion>> {
        let catalogs = self.read_outside(CATALOGS, &[]).await?;
        let catalogs = Vec::from_iter(catalogs.iter().map(SystemCatalog::from));
        let rows_with_xmax = |catalog: &SystemCatalog| catalog.select("NOT xmax = '0'::xid");
        let selects = Vec::from_iter(catalogs.iter().map(rows_with_xmax));
        let query = selects.join(" UNION ALL ");
        let candidates = self.read_snapshot(&query, &[]).await?;
        let mut candidates = Vec::from_iter(candidates.iter().map(RowVersion::from));

        let id = |row: &RowVersion| (row.catalog.clone(), row.key.clone());
        let mut newest = HashMap::new();
        for catalog in &catalogs {
            let of_catalog = candidates.iter().filter(|row| row.catalog == catalog.name);
            let keys = Vec::from_iter(of_catalog.map(|row| &row.key));
            if keys.is_empty() {
                continue;
            }
            let (key, key_type) = catalog.key();
            let query = catalog.select(&format!("{key} = ANY ($1::{key_type}[])"));
            let found = self
                .read_outside(&query, &[(&keys, Type::TEXT_ARRAY)])
                .await?;
            for row in found.iter().map(RowVersion::from) {
                newest.insert(id(&row), row);
            }
        }
        candidates.retain(|row| has_changed(row, newest.get(&id(row))));
        Ok(candidates)
    }

    /// Labels for those of the rows that the backup depends on.
    async fn covered(
        self,
        mut rows: Vec<RowVersion>,
        coverage: &Coverage,
    ) -> Result<BTreeSet<String>> {
        if rows.is_empty() {
            return Ok(BTreeSet::new());
        }
        let objects = rows.iter().map(|row| row.object).collect();
        let owners = self.owners(objects).await?;
        rows.retain(|row| match owners.get(&row.object) {
            Some(owners) => coverage.has(owners),
            None => true,
        });
        let mut labels: BTreeSet<_> = rows.iter().filter_map(RowVersion::label).collect();
        if labels.is_empty() {
            labels.extend(rows.iter().map(|row| format!("a row of {}", row.catalog)));
        }
        Ok(labels)
    }

    async fn owners(self, objects: BTreeSet<Address>) -> Result<HashMap<Address, Vec<Owner>>> {
        let (classes, oids): (Vec<u32>, Vec<u32>) = objects.into_iter().unzip();
        let parameters: &Parameters = &[(&classes, Type::OID_ARRAY), (&oids, Type::OID_ARRAY)];
        let mut owners: HashMap<Address, Vec<Owner>> = HashMap::new();
        for row in self.read_snapshot(OWNERS, parameters).await? {
            let object = (row.get("class"), row.get("object"));
            let owner = Owner {
                address: (row.get("owner_class"), row.get("owner")),
                is_never_dumped: row.get("is_never_dumped"),
            };
            owners.entry(object).or_default().push(owner);
        }
        Ok(owners)
    }

    /// Labels for the roles that have changed.
    async fn changed_roles(self, which: Roles, change: RoleChange) -> Result<BTreeSet<String>> {
        let of_large_objects_only = which == Roles::OfLargeObjects;
        let earlier = self
            .read_snapshot(ROLES, &[(&of_large_objects_only, Type::BOOL)])
            .await?;
        let oids: Vec<u32> = earlier.iter().map(|row| row.get("oid")).collect();
        let newest = self
            .read_outside(ROLES_BY_OID, &[(&oids, Type::OID_ARRAY)])
            .await?;
        let newest: HashMap<u32, &str> = newest
            .iter()
            .map(|row| (row.get("oid"), row.get("rolname")))
            .collect();
        let mut changed = BTreeSet::new();
        for row in &earlier {
            let name: &str = row.get("rolname");
            let has_changed = match newest.get(&row.get("oid")) {
                Some(&newest_name) => newest_name != name,
                None => change == RoleChange::RenamedOrDropped,
            };
            if has_changed {
                changed.insert(format!("role {name:?}"));
            }
        }
        Ok(changed)
    }

    async fn read_outside(
        self,
        query: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<tokio_postgres::Row>> {
        self.outside
            .query_typed(query, parameters)
            .await
            .doing(ACTION)
    }

    /// The savepoint releases the locks on the catalogs. Otherwise they would be held until the
    /// backup ends.
    async fn read_snapshot(
        self,
        query: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<tokio_postgres::Row>> {
        let session = self.in_snapshot;
        session
            .batch_execute("SAVEPOINT changes")
            .await
            .doing(ACTION)?;
        let rows = session.query_typed(query, parameters).await.doing(ACTION)?;
        session
            .batch_execute("ROLLBACK TO changes; RELEASE changes")
            .await
            .doing(ACTION)?;
        Ok(rows)
    }
}

fn require_none(labels: &BTreeSet<String>, what_happened: &str) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    let names = text::some_of(&Vec::from_iter(labels));
    Err(start_over(format!("{what_happened}: {names}")))
}
