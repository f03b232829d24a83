//! What the catalog says of a database and its tables, as of the snapshot.

use std::collections::HashMap;

use pg_core::{Result, names};
use pg_repository::format::manifest::{Lineage, Locale};
use tokio_postgres::Row;

use super::relations::oids;
use super::snapshot::Leader;
use super::types::Types;
use crate::postgres::Session;
use crate::postgres::errors::Doing;

pub struct Catalog {
    pub oid: u32,
    pub locale: Locale,
    pub lc_monetary: String,
    pub is_standby: bool,
    pub extensions: String,
    /// The roles that `pg_shdepend` ties to this database. It never lists the bootstrap superuser.
    pub roles: Vec<String>,
    pub bootstrap_role: String,
    /// An estimate of their size in bytes. `None` if there are none.
    pub large_objects: Option<i64>,
    pub lineage: Option<Lineage>,
    pub tables: HashMap<u32, Storage>,
    pub types: Types,
}

#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub pages: u32,
    /// With TOAST, without indexes.
    pub bytes: i64,
    pub is_heap: bool,
    pub is_logged: bool,
    /// For an extension's configuration table: the `WHERE ...` that selects the user's rows. It is
    /// empty if all rows are the user's.
    pub extension_condition: Option<String>,
    /// The file, and each column with the transaction that last changed it.
    pub layout: String,
    pub column_types: Vec<u32>,
}

const DATABASE: &str = "
    SELECT d.oid, pg_encoding_to_char(encoding)::text AS encoding_name,
           datcollate::text, datctype::text,
           current_setting('lc_monetary') AS lc_monetary,
           pg_is_in_recovery() AS is_standby,
           (SELECT coalesce(string_agg(extname || ' ' || extversion, ',' ORDER BY extname), '')
            FROM pg_extension) AS extensions,
           ARRAY(SELECT rolname::text FROM pg_roles WHERE oid IN (
               SELECT refobjid FROM pg_shdepend
               WHERE refclassid = 'pg_authid'::regclass
                 AND (dbid = d.oid OR classid = 'pg_database'::regclass AND objid = d.oid)
               UNION SELECT setrole FROM pg_db_role_setting WHERE setdatabase = d.oid)) AS roles,
           pg_get_userbyid(10)::text AS bootstrap_role,
           (SELECT pg_relation_size('pg_largeobject')
            WHERE EXISTS (SELECT FROM pg_largeobject_metadata)) AS large_objects
    FROM pg_database d WHERE datname = current_database()";

const TABLES: &str = "
    SELECT c.oid,
           coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::int8 AS pages,
           coalesce(pg_relation_size(c.oid), 0)
               + coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0) AS bytes,
           c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap') AS is_heap,
           c.relpersistence = 'p' AS is_logged,
           (SELECT coalesce(e.extcondition[array_position(e.extconfig, c.oid)], '')
            FROM pg_extension e WHERE c.oid = ANY (e.extconfig) LIMIT 1) AS extension_condition,
           concat_ws(' ', c.reltablespace, c.relfilenode, a.layout) AS layout,
           coalesce(a.types, '{}') AS column_types
    FROM pg_class c, LATERAL (
        SELECT string_agg(concat_ws(':', attnum, atttypid, xmin), ',' ORDER BY attnum) AS layout,
               array_agg(atttypid) FILTER (WHERE NOT attisdropped) AS types
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) a
    WHERE c.relkind = 'r' AND c.oid IN (SELECT unnest($1::oid[]))";

/// After one backend crashes, the server keeps its start time, but may give an earlier row's
/// position and transaction ID to another row. Such a crash resets the statistics, so the time of
/// that reset is included.
const LINEAGE: &str = "
    SELECT (SELECT system_identifier FROM pg_control_system())
               || ' ' || pg_postmaster_start_time()::text
               || ' ' || (SELECT stats_reset::text FROM pg_stat_archiver)
               || ' ' || (SELECT oid::text FROM pg_database WHERE datname = current_database())
               AS life,
           pg_snapshot_xmax(pg_current_snapshot())::text AS next_xid";

impl From<&Row> for Storage {
    fn from(row: &Row) -> Self {
        let pages: i64 = row.get("pages");
        Self {
            pages: pages.try_into().unwrap_or(u32::MAX),
            bytes: row.get("bytes"),
            is_heap: row.get("is_heap"),
            is_logged: row.get("is_logged"),
            extension_condition: row.get("extension_condition"),
            layout: row.get("layout"),
            column_types: row.get("column_types"),
        }
    }
}

pub async fn read(leader: &Leader, with_lineage: bool) -> Result<Catalog> {
    let session = &leader.session;
    let rows = session
        .query(TABLES, &[&oids(&leader.locked)])
        .await
        .doing("measure the tables")?;
    let tables: HashMap<u32, Storage> = rows
        .iter()
        .map(|row| (row.get("oid"), Storage::from(row)))
        .collect();
    let column_types = tables.values().flat_map(|table| &table.column_types);
    let types = Types::read(session, column_types.copied().collect()).await?;
    let row = session
        .query_one(DATABASE, &[])
        .await
        .doing("read the database's properties")?;
    let lineage = if with_lineage {
        lineage(session).await?
    } else {
        None
    };
    Ok(Catalog {
        oid: row.get("oid"),
        locale: Locale {
            encoding: row.get("encoding_name"),
            collate: row.get("datcollate"),
            ctype: row.get("datctype"),
        },
        lc_monetary: row.get("lc_monetary"),
        is_standby: row.get("is_standby"),
        extensions: row.get("extensions"),
        roles: row.get("roles"),
        bootstrap_role: row.get("bootstrap_role"),
        large_objects: row.get("large_objects"),
        lineage,
        tables,
        types,
    })
}

/// `None` if the server refuses the query. The savepoint keeps that from aborting the transaction.
async fn lineage(session: &Session) -> Result<Option<Lineage>> {
    session
        .batch_execute("SAVEPOINT lineage")
        .await
        .doing("set a savepoint")?;
    let row = session.query_one(LINEAGE, &[]).await.ok();
    session
        .batch_execute("ROLLBACK TO lineage; RELEASE lineage")
        .await
        .doing("leave a savepoint")?;
    Ok(row.as_ref().and_then(parse_lineage))
}

fn parse_lineage(row: &Row) -> Option<Lineage> {
    let life: Option<&str> = row.get("life");
    let life = names::digest(life?, 32);
    let xid: &str = row.get("next_xid");
    let xid = xid.parse().ok()?;
    Some(Lineage { life, xid })
}
