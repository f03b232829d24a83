//! What has changed in the catalogs since the snapshot.
//!
//! pg_dump lists objects as of the snapshot, but the server prints their definitions from the newest catalog. No lock
//! of ours prevents that, so an object that is dropped or renamed meanwhile gives SQL that cannot be restored.
//!
//! A row that was updated or deleted after the snapshot has an `xmax`. So the snapshot's session lists the few rows
//! that have one, and a session outside the snapshot tells which of them really changed. New rows do no harm, since
//! nothing that the snapshot sees refers to them.

use std::collections::{BTreeSet, HashMap, HashSet};

use pg_core::{Result, text};
use tokio_postgres::types::{ToSql, Type};

use super::start_over;
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};

const ACTION: &str = "look for changes to the schema";

/// The database's catalogs, apart from those that hold data or statistics. pg_dump reads comments and labels
/// from the snapshot. Those that a login cannot read, it reads through views, which also show the snapshot. The bound on OIDs spares a scan of the user's tables.
const CATALOGS: &str = "
    SELECT c.relname::text, bool_or(attname = 'oid'), min(attname::text) FILTER (WHERE attnum = 1),
           (array_agg(attname::text ORDER BY attnum) FILTER (WHERE atttypid = 'name'::regtype))[1],
           min(attname::text) FILTER (WHERE attname LIKE '%namespace')
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attrelid < 16384 AND attnum > 0
    WHERE c.oid < 16384 AND c.relnamespace = 'pg_catalog'::regnamespace AND c.relkind = 'r' AND NOT c.relisshared
      AND c.relname NOT IN ('pg_statistic', 'pg_statistic_ext_data', 'pg_largeobject', 'pg_largeobject_metadata',
                            'pg_subscription_rel', 'pg_description', 'pg_seclabel')
      AND has_table_privilege(c.oid, 'SELECT')
    GROUP BY c.relname";

/// For each object: itself and all that it is a part of, and whether one of those is never in a backup.
const OWNERS: &str = "
    WITH RECURSIVE owner (class, object, owner_class, owner) AS (
        SELECT class, object, class, object FROM unnest($1::oid[], $2::oid[]) AS changed (class, object)
        UNION SELECT class, object, refclassid, refobjid
        FROM owner JOIN pg_depend ON classid = owner_class AND objid = owner AND deptype IN ('a', 'i', 'e'))
    SELECT class, object, owner_class, owner,
           owner_class = 'pg_largeobject'::regclass OR EXISTS (
               SELECT FROM pg_namespace WHERE nspname ~ '^pg_(toast|temp_)' AND oid IN (
                   SELECT relnamespace FROM pg_class WHERE owner_class = 'pg_class'::regclass AND oid = owner
                   UNION ALL SELECT refobjid FROM pg_depend
                   WHERE classid = owner_class AND objid = owner AND refclassid = 'pg_namespace'::regclass))
    FROM owner";

/// Roles are shared by all databases, and only a superuser may read their catalog. `pg_shdepend` never lists the
/// bootstrap superuser.
const ROLES: &str = "
    SELECT oid, rolname::text FROM pg_roles WHERE oid = 10 OR oid IN (
        SELECT refobjid FROM pg_shdepend, pg_database d
        WHERE refclassid = 'pg_authid'::regclass AND datname = current_database()
          AND (dbid = d.oid OR classid = 'pg_database'::regclass AND objid = d.oid)
          AND (NOT $1 OR classid = 'pg_largeobject'::regclass))";

/// An object as `pg_depend` names it: the OIDs of its catalog and of itself.
pub type Address = (u32, u32);

/// The objects of the table of contents, by what the filter did with them.
#[derive(Default)]
pub struct Coverage {
    pub kept: HashSet<Address>,
    pub left_out: HashSet<Address>,
}

#[derive(PartialEq)]
enum Roles {
    All,
    OfLargeObjects,
}

/// Two sessions on one server.
#[derive(Clone, Copy)]
pub struct Changes<'a> {
    pub in_snapshot: &'a Session,
    pub outside: &'a Session,
}

impl Changes<'_> {
    /// That pg_dump has seen the covered objects as the snapshot has them.
    pub async fn check_definitions(self, coverage: &Coverage) -> Result<()> {
        let mut changed = self
            .covered(self.rows(is_redefined).await?, coverage)
            .await?;
        changed.extend(self.roles(Roles::All, true).await?);
        refuse(&changed, "changed while the schema was being read")
    }

    /// Whether anything has changed that could make pg_dump fail. It looks at temporary objects too.
    pub async fn are_any(self) -> Result<bool> {
        Ok(!self.rows(is_redefined).await?.is_empty())
    }

    /// As `are_any`, but only for objects that a backup can hold.
    pub async fn are_any_permanent(self) -> Result<bool> {
        Ok(!self
            .covered(self.rows(is_redefined).await?, &Coverage::default())
            .await?
            .is_empty())
    }

    /// The grants on large objects name roles as they are now.
    pub async fn check_roles_of_large_objects(self) -> Result<()> {
        refuse(
            &self.roles(Roles::OfLargeObjects, true).await?,
            "changed while the large objects were being read",
        )
    }

    /// `reg*` and `aclitem` values name objects as they are now. One that is gone prints as a number, which restores.
    pub async fn check_names(self, coverage: &Coverage) -> Result<()> {
        let mut renamed = self.covered(self.rows(is_renamed).await?, coverage).await?;
        renamed.extend(self.roles(Roles::All, false).await?);
        refuse(
            &renamed,
            "renamed during the backup, and a column may hold the name",
        )
    }

    /// The snapshot's rows of which `has_changed` holds, given each row's newest version.
    async fn rows(self, has_changed: fn(&Row, Option<&Row>) -> bool) -> Result<Vec<Row>> {
        let catalogs = self
            .outside
            .query_typed(CATALOGS, &[])
            .await
            .doing(ACTION)?;
        let catalogs = Vec::from_iter(catalogs.iter().map(Catalog::from));
        let selects = Vec::from_iter(
            catalogs
                .iter()
                .map(|catalog| catalog.select("NOT xmax = '0'::xid")),
        );
        let suspects = self
            .read_snapshot(&selects.join(" UNION ALL "), &[])
            .await?;
        let suspects = Vec::from_iter(suspects.iter().map(Row::from));

        let mut newest = HashMap::new();
        for catalog in &catalogs {
            let keys = Vec::from_iter(
                suspects
                    .iter()
                    .filter(|row| row.catalog == catalog.name)
                    .map(|row| &row.key),
            );
            if keys.is_empty() {
                continue;
            }
            let (key, key_type) = catalog.key();
            let condition = format!("{key} = ANY ($1::{key_type}[])");
            let found = self
                .outside
                .query_typed(&catalog.select(&condition), &[(&keys, Type::TEXT_ARRAY)])
                .await;
            for row in found.doing(ACTION)?.iter().map(Row::from) {
                newest.insert((row.catalog.clone(), row.key.clone()), row);
            }
        }
        let is_changed =
            |row: &Row| has_changed(row, newest.get(&(row.catalog.clone(), row.key.clone())));
        Ok(suspects.into_iter().filter(is_changed).collect())
    }

    /// Labels for those of the rows that the backup depends on.
    async fn covered(self, rows: Vec<Row>, coverage: &Coverage) -> Result<BTreeSet<String>> {
        if rows.is_empty() {
            return Ok(BTreeSet::new());
        }
        let objects: BTreeSet<_> = rows.iter().map(|row| row.object).collect();
        let (classes, oids): (Vec<u32>, Vec<u32>) = objects.into_iter().unzip();
        let mut owners: HashMap<Address, Vec<Owner>> = HashMap::new();
        for row in self
            .read_snapshot(
                OWNERS,
                &[(&classes, Type::OID_ARRAY), (&oids, Type::OID_ARRAY)],
            )
            .await?
        {
            let owner = Owner {
                address: (row.get(2), row.get(3)),
                is_never_dumped: row.get(4),
            };
            owners
                .entry((row.get(0), row.get(1)))
                .or_default()
                .push(owner);
        }
        let is_covered = |row: &&Row| {
            owners
                .get(&row.object)
                .is_none_or(|owners| coverage.has(owners))
        };
        let covered = Vec::from_iter(rows.iter().filter(is_covered));
        let mut labels: BTreeSet<_> = covered.iter().filter_map(|row| row.label()).collect();
        if labels.is_empty() {
            labels.extend(
                covered
                    .iter()
                    .map(|row| format!("a row of {}", row.catalog)),
            );
        }
        Ok(labels)
    }

    /// Labels for the roles that were renamed, and for those that are gone if `counts_if_gone`.
    async fn roles(self, which: Roles, counts_if_gone: bool) -> Result<BTreeSet<String>> {
        let of_large_objects_only = which == Roles::OfLargeObjects;
        let earlier = self
            .read_snapshot(ROLES, &[(&of_large_objects_only, Type::BOOL)])
            .await?;
        let oids = Vec::from_iter(earlier.iter().map(|row| row.get::<_, u32>(0)));
        let query = "SELECT oid, rolname::text FROM pg_roles WHERE oid = ANY ($1)";
        let newest = self
            .outside
            .query_typed(query, &[(&oids, Type::OID_ARRAY)])
            .await
            .doing(ACTION)?;
        let newest: HashMap<u32, &str> =
            newest.iter().map(|row| (row.get(0), row.get(1))).collect();
        let mut changed = BTreeSet::new();
        for row in &earlier {
            let name: &str = row.get(1);
            if newest
                .get(&row.get(0))
                .map_or(counts_if_gone, |now| *now != name)
            {
                changed.insert(format!("role {name:?}"));
            }
        }
        Ok(changed)
    }

    /// The savepoint lets go of the catalogs' locks, which would else be held until the backup ends.
    async fn read_snapshot(
        self,
        query: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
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

fn refuse(labels: &BTreeSet<String>, what_happened: &str) -> Result<()> {
    if labels.is_empty() {
        return Ok(());
    }
    Err(start_over(format!(
        "{what_happened}: {}",
        text::some_of(&Vec::from_iter(labels))
    )))
}

struct Catalog {
    name: String,
    has_oids: bool,
    first_column: String,
    name_column: Option<String>,
    schema_column: Option<String>,
}

impl From<&tokio_postgres::Row> for Catalog {
    fn from(row: &tokio_postgres::Row) -> Self {
        Self {
            name: row.get(0),
            has_oids: row.get(1),
            first_column: row.get(2),
            name_column: row.get(3),
            schema_column: row.get(4),
        }
    }
}

impl Catalog {
    /// The column that finds a row again, and its type.
    fn key(&self) -> (&str, &str) {
        match self.name.as_str() {
            "pg_sequence" => ("seqrelid", "oid"),
            _ if self.has_oids => ("oid", "oid"),
            _ => ("ctid", "tid"),
        }
    }

    /// A query that gives `Row`s.
    fn select(&self, condition: &str) -> String {
        let catalog = sql::literal(&self.name);
        let (key, _) = self.key();
        // ALTER SEQUENCE ... RESTART writes an equal row, and pg_dump reads this catalog from the snapshot.
        let version = if self.name == "pg_sequence" {
            "pg_sequence"
        } else {
            "xmin"
        };
        let object = self.object();
        // As bytes, since a name in a SQL_ASCII database need not be UTF-8.
        let name = self
            .name_column
            .as_deref()
            .filter(|_| self.has_oids)
            .map_or("NULL".into(), sql::identifier);
        let schema = self
            .schema_column
            .as_deref()
            .map_or("0".into(), sql::identifier);
        let relation = match self.name.as_str() {
            "pg_class" => "relfilenode, CASE WHEN reltype <> 0 THEN relnatts END",
            _ => "NULL::oid, NULL::int2",
        };
        format!(
            "SELECT {catalog}::text, {key}::text, {version}::text, {object}, convert_to({name}::text, getdatabaseencoding()),
                    {schema}::oid, {relation}
             FROM pg_catalog.{} WHERE {condition}",
            sql::identifier(&self.name)
        )
    }

    /// The address of the object that a row describes. A row of an unknown catalog belongs to none, and always counts.
    fn object(&self) -> String {
        let first = sql::identifier(&self.first_column);
        let (class, column) = match self.name.as_str() {
            "pg_depend" => return "classid, objid".into(),
            "pg_init_privs" => return "classoid, objoid".into(),
            "pg_enum" => ("pg_type", "enumtypid"),
            "pg_range" => ("pg_type", &*first),
            "pg_aggregate" => ("pg_proc", &*first),
            "pg_ts_config_map" => ("pg_ts_config", &*first),
            "pg_attribute"
            | "pg_index"
            | "pg_inherits"
            | "pg_sequence"
            | "pg_partitioned_table"
            | "pg_foreign_table" => ("pg_class", &*first),
            own if self.has_oids => (own, "oid"),
            _ => return "0::oid, 0::oid".into(),
        };
        format!("{}::regclass::oid, {column}::oid", sql::literal(class))
    }
}

/// One version of a catalog's row.
#[derive(Clone, Debug, Default)]
struct Row {
    catalog: String,
    /// Its OID, or its position where the catalog has no OIDs.
    key: String,
    /// Its `xmin`, or for a sequence, its content.
    version: String,
    object: Address,
    name: Option<Vec<u8>>,
    schema: u32,
    /// Only in `pg_class`.
    file: Option<u32>,
    /// Only in `pg_class`, for a relation that has a row type.
    columns: Option<i16>,
}

impl From<&tokio_postgres::Row> for Row {
    fn from(row: &tokio_postgres::Row) -> Self {
        Self {
            catalog: row.get(0),
            key: row.get(1),
            version: row.get(2),
            object: (row.get(3), row.get(4)),
            name: row.get(5),
            schema: row.get(6),
            file: row.get(7),
            columns: row.get(8),
        }
    }
}

impl Row {
    fn label(&self) -> Option<String> {
        let name = String::from_utf8_lossy(self.name.as_ref()?);
        Some(match self.catalog.as_str() {
            "pg_class" => format!("relation {name:?}"),
            "pg_proc" => format!("function {name:?}"),
            "pg_type" => format!("type {name:?}"),
            "pg_namespace" => format!("schema {name:?}"),
            other => format!("{name:?} in {other}"),
        })
    }
}

fn is_renamed(earlier: &Row, newest: Option<&Row>) -> bool {
    newest.is_some_and(|newest| newest.name != earlier.name || newest.schema != earlier.schema)
}

/// Any new version counts, even an equal one, since pg_dump may have seen another in between. But TRUNCATE, REFRESH,
/// REINDEX and the like write `pg_class` rows, and change no definition.
fn is_redefined(earlier: &Row, newest: Option<&Row>) -> bool {
    let Some(row) = newest else { return true };
    if row.version == earlier.version {
        return false;
    }
    // A relation that was renamed and renamed back shows in the row of its type.
    let may_be_maintenance = earlier.columns.is_some() || row.file != earlier.file;
    !may_be_maintenance || is_renamed(earlier, newest) || row.columns != earlier.columns
}

/// An object, or something that it is a part of.
struct Owner {
    address: Address,
    /// It is temporary, a TOAST table or a large object.
    is_never_dumped: bool,
}

impl Coverage {
    /// An object that the table of contents does not list, such as a built-in one, may be named in any definition.
    fn has(&self, owners: &[Owner]) -> bool {
        let is_in =
            |set: &HashSet<Address>| owners.iter().any(|owner| set.contains(&owner.address));
        !owners.iter().any(|owner| owner.is_never_dumped)
            && (is_in(&self.kept) || !is_in(&self.left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_new_version_of_a_row_is_a_change_unless_maintenance_explains_it() {
        let function = Row {
            version: "1".into(),
            name: Some(b"a".into()),
            ..Default::default()
        };
        let index = Row {
            file: Some(1),
            ..function.clone()
        };
        let table = Row {
            columns: Some(2),
            ..index.clone()
        };
        let later = |row: &Row| Row {
            version: "2".into(),
            ..row.clone()
        };
        for row in [&function, &index, &table] {
            assert!(
                !is_redefined(row, Some(row)),
                "an update that was rolled back"
            );
            assert!(is_redefined(row, None));
            assert!(is_redefined(
                row,
                Some(&Row {
                    name: Some(b"b".into()),
                    file: Some(2),
                    ..later(row)
                })
            ));
            assert!(is_redefined(
                row,
                Some(&Row {
                    schema: 9,
                    file: Some(2),
                    ..later(row)
                })
            ));
        }
        assert!(is_redefined(&function, Some(&later(&function))));
        assert!(is_redefined(&index, Some(&later(&index))));
        assert!(!is_redefined(
            &index,
            Some(&Row {
                file: Some(2),
                ..later(&index)
            })
        ));
        assert!(!is_redefined(&table, Some(&later(&table))));
        assert!(is_redefined(
            &table,
            Some(&Row {
                columns: Some(3),
                ..later(&table)
            })
        ));
    }

    #[test]
    fn an_object_is_covered_unless_it_is_temporary_or_only_a_part_of_what_is_left_out() {
        let coverage = Coverage {
            kept: [(1, 1)].into(),
            left_out: [(1, 2)].into(),
        };
        let owner = |oid, is_never_dumped| Owner {
            address: (1, oid),
            is_never_dumped,
        };
        assert!(coverage.has(&[owner(3, false)]));
        assert!(coverage.has(&[owner(2, false), owner(1, false)]));
        assert!(!coverage.has(&[owner(3, false), owner(2, false)]));
        assert!(!coverage.has(&[owner(3, true), owner(1, false)]));
    }
}
