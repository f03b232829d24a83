//! Which tables a restore needs of a recovered server, and which files those have. Too many cost only
//! time. If one is lacking, the restore says that it has none of its rows.

use std::collections::BTreeSet;

use pg_core::options::RestoreOptions;
use pg_core::patterns::Pattern;
use pg_core::{Failure, Reason, Result, text};
use pg_repository::format::physical::RelationFile;

use crate::physical::recover::{FIRST_USER_OID, Files, LARGE_OBJECTS};
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session};
use crate::tracker::Tracker;

const ACTION: &str = "find the tables in the recovered server";

const TABLES: &str = "
    SELECT c.oid, nspname::text, relname::text, relpersistence = 'u' AS is_unlogged
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND nspname !~ '^pg_|^information_schema$'";

/// With their partitions and children, and with `$2` also with the tables that refer to them.
const WITH_RELATIVES: &str = "
    WITH RECURSIVE edge (above, below) AS (
        SELECT inhparent, inhrelid FROM pg_inherits
        UNION ALL SELECT confrelid, conrelid FROM pg_constraint WHERE contype = 'f' AND $2
    ), found (oid) AS (
        SELECT unnest($1::oid[]) UNION SELECT below FROM found JOIN edge ON above = oid)
    SELECT oid FROM found";

const OF_EXTENSIONS: &str = "SELECT unnest(extconfig) FROM pg_extension";

/// A generated column that calls a function of the user may read any table.
const MAY_READ_OTHERS: &str = "
    SELECT EXISTS (
        SELECT FROM pg_attribute JOIN pg_attrdef d ON (adrelid, adnum) = (attrelid, attnum)
        JOIN pg_depend ON refclassid = 'pg_proc'::regclass
             AND (classid, objid, objsubid) IN (('pg_attrdef'::regclass, d.oid, 0),
                 ('pg_class'::regclass, attrelid, attnum))
        WHERE attrelid = ANY ($1) AND attgenerated <> '')";

/// Those of the catalogs, the sequences and the tables `$1`, with TOAST and indexes. With no list, all.
const FILES: &str = "
    WITH wanted AS (
        SELECT unnest(ARRAY[oid, reltoastrelid]) AS oid FROM pg_class
        WHERE $1::oid[] IS NULL OR oid = ANY ($1) OR relkind = 'S'
           OR (oid < $2 AND relkind = 'r' AND oid <> ALL ($3)))
    SELECT (SELECT oid FROM pg_database WHERE datname = current_database()) AS database, number
    FROM (SELECT oid FROM wanted
          UNION SELECT indexrelid FROM pg_index WHERE indrelid IN (SELECT oid FROM wanted)) AS relation,
         pg_relation_filenode(oid) AS number
    WHERE number IS NOT NULL";

pub struct Needs {
    pub databases: Vec<String>,
    /// The tables whose rows are needed, in the only database. `None` for all, and the large objects.
    pub tables: Option<BTreeSet<u32>>,
}

impl Needs {
    pub async fn of_options(
        server: &Server,
        databases: Vec<String>,
        options: &RestoreOptions,
    ) -> Result<Self> {
        let tables = match &databases[..] {
            _ if options.schema_only => Some(BTreeSet::new()),
            [database] if options.is_part() => {
                Some(of_a_part(&open(server, database).await?, options).await?)
            }
            _ => None,
        };
        Ok(Self { databases, tables })
    }

    pub async fn files(&self, server: &Server) -> Result<Files> {
        let tables = self.tables.as_ref().map(Vec::from_iter);
        let mut files = Files::new();
        for database in &self.databases {
            let session = open(server, database).await?;
            let rows = session
                .query(FILES, &[&tables, &FIRST_USER_OID, &&LARGE_OBJECTS[..]])
                .await;
            let file = |row: &tokio_postgres::Row| RelationFile {
                database: row.get("database"),
                number: row.get("number"),
            };
            files.extend(rows.doing(ACTION)?.iter().map(file));
        }
        Ok(files)
    }

    /// A recovery empties them. That is a failure for a table that is asked for by its name.
    pub async fn mind_unlogged_tables(
        &self,
        server: &Server,
        options: &RestoreOptions,
        tracker: &Tracker,
    ) -> Result<()> {
        let mut named = Vec::from_iter(options.tables.iter().map(|typed| Pattern::new(typed)));
        named.retain(|pattern| !pattern.has_wildcard());
        for database in &self.databases {
            let mut unlogged = Vec::new();
            for row in open(server, database)
                .await?
                .query(TABLES, &[])
                .await
                .doing(ACTION)?
            {
                let is_needed = self
                    .tables
                    .as_ref()
                    .is_none_or(|tables| tables.contains(&row.get("oid")));
                if !is_needed || !row.get::<_, bool>("is_unlogged") {
                    continue;
                }
                let schema: &str = row.get("nspname");
                let name: &str = row.get("relname");
                if named.iter().any(|pattern| pattern.matches(schema, name)) {
                    return Err(is_unlogged(&format!("{schema}.{name}")));
                }
                unlogged.push(format!("{schema}.{name}"));
            }
            if !unlogged.is_empty() {
                tracker.warn(format!(
                    "no archive has the rows of unlogged tables, so these are EMPTY: {}",
                    text::some_of(&unlogged)
                ));
            }
        }
        Ok(())
    }
}

pub fn is_unlogged(table: &str) -> Failure {
    Failure::new(
        Reason::NoMatch,
        format!("table {table} is unlogged, so no archive has its rows"),
        "restore it from a logical backup",
    )
}

/// A database whose locale the server lacks refuses every login.
pub async fn open(server: &Server, database: &str) -> Result<Session> {
    Session::open(server, database).await.map_err(|failure| match failure.reason {
        Reason::DatabaseError => failure.with_hint(
            "the throwaway server needs the source's locales and libraries: name such an image in the \
             connection's spec.verification.image",
        ),
        _ => failure,
    })
}

async fn of_a_part(session: &Session, options: &RestoreOptions) -> Result<BTreeSet<u32>> {
    let tables = Vec::from_iter(options.tables.iter().map(|typed| Pattern::new(typed)));
    let schemas = Vec::from_iter(options.schemas.iter().map(|typed| Pattern::new(typed)));
    let all = session.query(TABLES, &[]).await.doing(ACTION)?;
    let is_named = |row: &&tokio_postgres::Row| {
        let schema = row.get("nspname");
        tables
            .iter()
            .any(|pattern| pattern.matches(schema, row.get("relname")))
            || schemas.iter().any(|pattern| pattern.matches("", schema))
    };
    let named = all.iter().filter(is_named).map(|row| row.get("oid"));
    let mut needed = with_relatives(session, named.collect(), options.with_children).await?;
    if session
        .is_true(MAY_READ_OTHERS, &[&Vec::from_iter(&needed)], ACTION)
        .await?
    {
        needed.extend(all.iter().map(|row| row.get::<_, u32>("oid")));
    }
    let of_extensions = session.query(OF_EXTENSIONS, &[]).await.doing(ACTION)?;
    needed.extend(of_extensions.iter().map(|row| row.get::<_, u32>(0)));
    Ok(needed)
}

pub async fn with_relatives(
    session: &Session,
    tables: Vec<u32>,
    follows_foreign_keys: bool,
) -> Result<BTreeSet<u32>> {
    let rows = session
        .query(WITH_RELATIVES, &[&tables, &follows_foreign_keys])
        .await;
    Ok(rows.doing(ACTION)?.iter().map(|row| row.get(0)).collect())
}
