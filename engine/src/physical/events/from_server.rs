//! Fills a follower's catalogs from a running server. Every role may read them.

use futures::TryStreamExt;
use pg_core::{Failure, Result};
use pg_repository::format::physical::{Lsn, RelationFile};

use super::catalog_row::{Catalog, Columns, Row};
use super::follower::Follower;
use crate::physical::records::Tid;
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session};

const ACTION: &str = "read the names of the tables";

/// `age` counts from the next id that will be given out.
const NEXT_XID: &str = "
    SELECT (xmax::text::int8 + age(xmax::xid)) % 4294967296
    FROM pg_snapshot_xmax(pg_current_snapshot()) AS xmax";

const DATABASES: &str = "
    SELECT datname::text FROM pg_database WHERE datallowconn AND datconnlimit <> -2
    AND (NOT datistemplate OR has_database_privilege(oid, 'CONNECT'))";

const POSITION: &str = "
    SELECT oid, (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                      ELSE pg_current_wal_insert_lsn() END - '0/0')::int8 AS lsn,
           pg_relation_filenode('pg_attribute') AS file_of_attributes,
           ARRAY(SELECT file FROM pg_class c, pg_relation_filenode(c.oid) AS file
                 WHERE relfilenode = 0 AND file IS NOT NULL AND NOT relisshared) AS mapped_files
    FROM pg_database WHERE datname = current_database()";

/// The columns are left to the images of their pages. There can be millions of them.
const ROWS: &str = "
    SELECT tableoid, pg_relation_filenode(tableoid) AS own_file,
           (ctid::text::point)[0]::int8 AS block, (ctid::text::point)[1]::int8 AS item, key,
           convert_to(name, current_setting('server_encoding')::name) AS name,
           container, file, tablespace, persistence, kind
    FROM (SELECT tableoid, ctid, oid, relname, relnamespace, relfilenode, reltablespace,
                 relpersistence, relkind FROM pg_class
          UNION ALL SELECT tableoid, ctid, oid, nspname, 0, 0, 0, '', '' FROM pg_namespace
          UNION ALL SELECT tableoid, ctid, inhrelid, '', inhparent, 0, 0, '', '' FROM pg_inherits
          UNION ALL SELECT tableoid, ctid, oid, datname, 0, 0, 0, '', '' FROM pg_database WHERE $1)
        AS all_rows (tableoid, ctid, key, name, container, file, tablespace, persistence, kind)";

/// Returns why some databases could not be read.
pub async fn load(
    follower: &mut Follower,
    server: &Server,
    session: &Session,
) -> Result<Vec<Failure>> {
    let next_xid: i64 = session.query_one(NEXT_XID, &[]).await.doing(ACTION)?.get(0);
    follower.trust_from(next_xid as u32);
    load_database(follower, session, true).await?;
    let mut failures = Vec::new();
    for name in session.texts(DATABASES, ACTION).await? {
        if name == server.database {
            continue;
        }
        let loading =
            async { load_database(follower, &Session::open(server, &name).await?, false).await };
        if let Err(failure) = loading.await {
            failures.push(failure.within(&format!("database {name:?}")));
        }
    }
    Ok(failures)
}

async fn load_database(
    follower: &mut Follower,
    session: &Session,
    with_databases: bool,
) -> Result<()> {
    let position = session.query_one(POSITION, &[]).await.doing(ACTION)?;
    let database: u32 = position.get("oid");
    let lsn = Lsn(position.get::<_, i64>("lsn").unsigned_abs());
    let catalogs = &mut follower.catalogs;
    catalogs.set_mapped_files(database, position.get("mapped_files"));
    catalogs.follow(
        Catalog::Attribute,
        database,
        position.get("file_of_attributes"),
    );
    let rows = session
        .query_raw(ROWS, [with_databases])
        .await
        .doing(ACTION)?;
    let mut rows = std::pin::pin!(rows);
    while let Some(row) = rows.try_next().await.doing(ACTION)? {
        let Some(catalog) = Catalog::with_oid(row.get("tableoid")) else {
            continue;
        };
        let file = RelationFile {
            database: catalog.home(database),
            number: row.get("own_file"),
        };
        let tid = Tid {
            block: row.get::<_, i64>("block") as u32,
            offset: row.get::<_, i64>("item") as u16,
        };
        let columns = Columns {
            key: row.get("key"),
            name: row.get("name"),
            container: row.get("container"),
            file: row.get("file"),
            tablespace: row.get("tablespace"),
            persistence: row.get::<_, i8>("persistence").cast_unsigned(),
            kind: row.get::<_, i8>("kind").cast_unsigned(),
        };
        catalogs.follow(catalog, database, file.number);
        if let Some(listed) = Catalog::with_oid(columns.key).filter(|_| catalog == Catalog::Class) {
            catalogs.follow(listed, database, columns.file);
        }
        let row = Row::of_columns(catalog, &columns, follower.major);
        catalogs.add_queried(catalog, file, tid, row, lsn);
    }
    Ok(())
}
