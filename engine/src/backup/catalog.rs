//! What the catalog says of a database and its tables, as of the snapshot.

use std::collections::HashMap;

use pg_core::{Result, names};
use pg_repository::format::manifest::{Lineage, Locale};

use super::snapshot::{Guard, oids};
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
    /// An estimate of their size, where there are any.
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
    /// For an extension's configuration table: the `WHERE ...` of the rows that are the user's, or nothing.
    pub extension_condition: Option<String>,
    /// The file, and each column with the transaction that last changed it.
    pub layout: String,
    pub column_types: Vec<u32>,
}

const DATABASE: &str = "
    SELECT pg_encoding_to_char(encoding)::text, datcollate::text, datctype::text, current_setting('lc_monetary'),
           pg_is_in_recovery(),
           (SELECT coalesce(string_agg(extname || ' ' || extversion, ',' ORDER BY extname), '') FROM pg_extension),
           ARRAY(SELECT rolname::text FROM pg_roles WHERE oid IN (
               SELECT refobjid FROM pg_shdepend
               WHERE refclassid = 'pg_authid'::regclass
                 AND (dbid = d.oid OR classid = 'pg_database'::regclass AND objid = d.oid)
               UNION SELECT setrole FROM pg_db_role_setting WHERE setdatabase = d.oid)),
           pg_get_userbyid(10)::text,
           (SELECT pg_relation_size('pg_largeobject') WHERE EXISTS (SELECT FROM pg_largeobject_metadata)), d.oid
    FROM pg_database d WHERE datname = current_database()";

const TABLES: &str = "
    SELECT c.oid, coalesce(pg_relation_size(c.oid), 0) / current_setting('block_size')::int8,
           coalesce(pg_relation_size(c.oid), 0) + coalesce(pg_relation_size(nullif(c.reltoastrelid, 0)), 0),
           c.relam = (SELECT oid FROM pg_am WHERE amname = 'heap'), c.relpersistence = 'p',
           (SELECT coalesce(e.extcondition[array_position(e.extconfig, c.oid)], '')
            FROM pg_extension e WHERE c.oid = ANY (e.extconfig) LIMIT 1),
           concat_ws(' ', c.reltablespace, c.relfilenode, a.layout), coalesce(a.types, '{}')
    FROM pg_class c, LATERAL (
        SELECT string_agg(concat_ws(':', attnum, atttypid, xmin), ',' ORDER BY attnum) AS layout,
               array_agg(atttypid) FILTER (WHERE NOT attisdropped) AS types
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) a
    WHERE c.relkind = 'r' AND c.oid IN (SELECT unnest($1::oid[]))";

/// A crash of one backend keeps the start time, and can give an earlier row's position and transaction id to
/// another row. It resets the statistics, though.
const LINEAGE: &str = "
    SELECT (SELECT system_identifier FROM pg_control_system()) || ' ' || pg_postmaster_start_time()::text || ' '
               || (SELECT stats_reset::text FROM pg_stat_archiver) || ' '
               || (SELECT oid::text FROM pg_database WHERE datname = current_database()),
           pg_snapshot_xmax(pg_current_snapshot())::text";

pub async fn read(guard: &Guard, with_lineage: bool) -> Result<Catalog> {
    let session = &guard.session;
    let rows = session
        .query(TABLES, &[&oids(&guard.locked)])
        .await
        .doing("measure the tables")?;
    let storage = |row: &tokio_postgres::Row| Storage {
        pages: row.get::<_, i64>(1).try_into().unwrap_or(u32::MAX),
        bytes: row.get(2),
        is_heap: row.get(3),
        is_logged: row.get(4),
        extension_condition: row.get(5),
        layout: row.get(6),
        column_types: row.get(7),
    };
    let tables: HashMap<_, _> = rows.iter().map(|row| (row.get(0), storage(row))).collect();
    let types = Types::read(
        session,
        tables
            .values()
            .flat_map(|table| table.column_types.iter().copied())
            .collect(),
    )
    .await?;
    let row = session
        .query_one(DATABASE, &[])
        .await
        .doing("read the database's properties")?;
    Ok(Catalog {
        locale: Locale {
            encoding: row.get(0),
            collate: row.get(1),
            ctype: row.get(2),
        },
        lc_monetary: row.get(3),
        is_standby: row.get(4),
        extensions: row.get(5),
        roles: row.get(6),
        bootstrap_role: row.get(7),
        large_objects: row.get(8),
        oid: row.get(9),
        lineage: if with_lineage {
            lineage(session).await?
        } else {
            None
        },
        tables,
        types,
    })
}

/// `None` where the server will not say. The savepoint keeps a refusal from ending the transaction.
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
    Ok(row.and_then(|row| {
        Some(Lineage {
            life: names::digest(row.get::<_, Option<&str>>(0)?, 32),
            xid: row.get::<_, &str>(1).parse().ok()?,
        })
    }))
}
