//! Finds the indexes that this image may sort in another way than the source did.
//!
//! An index on text is valid only with the C library, or the ICU, that built it. PostgreSQL records the
//! library's version with each collation. Where it has not, we cannot rule out a change.

use pg_core::Result;

use crate::postgres::Session;
use crate::postgres::errors::Doing;

/// `default_version` has the version that the database's own collation has now.
const CHANGED: &str = "
    WITH library AS (
        SELECT coalesce(bool_or(collversion IS DISTINCT FROM pg_collation_actual_version(oid)), true)
                   AS has_changed
        FROM pg_collation WHERE collprovider = 'c' AND collversion IS NOT NULL
    ), in_use (oid, provider, locales, recorded, actual) AS (
        SELECT oid, collprovider::text, ARRAY[collcollate::text, collctype::text], collversion,
               pg_collation_actual_version(oid)
        FROM pg_collation
        WHERE collprovider <> 'd' AND oid IN (
            SELECT attcollation FROM pg_attribute
            UNION SELECT refobjid FROM pg_depend WHERE refclassid = 'pg_collation'::regclass
                                                     AND deptype = 'n')
        UNION ALL
        SELECT (SELECT oid FROM pg_collation WHERE collprovider = 'd' ORDER BY 1 LIMIT 1),
               coalesce(to_jsonb(d) ->> 'datlocprovider', 'c'), ARRAY[datcollate::text, datctype::text],
               to_jsonb(d) ->> 'datcollversion', (SELECT * FROM default_version)
        FROM pg_database d WHERE datname = current_database()
    )
    SELECT oid FROM in_use, library
    WHERE CASE WHEN provider = 'b' OR (provider = 'c' AND locales <@ '{C,POSIX}') THEN false
               WHEN provider = 'c' AND recorded IS NULL THEN has_changed
               ELSE recorded IS DISTINCT FROM actual END";

const DEFAULT_VERSION: &str = "
    SELECT pg_database_collation_actual_version(oid) FROM pg_database
    WHERE datname = current_database()";

/// An expression or a condition may use any collation.
const INDEXES: &str = "
    SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class ON oid = indexrelid
    WHERE relkind = 'i' AND relpersistence <> 't' AND indisvalid AND cardinality($1::oid[]) > 0
      AND (indcollation::oid[] && $1 OR indexprs IS NOT NULL OR indpred IS NOT NULL)
    ORDER BY 1";

const TABLES_BY_RANGE: &str = "
    SELECT partrelid::regclass::text FROM pg_partitioned_table
    WHERE partstrat = 'r' AND partcollation::oid[] && $1 ORDER BY 1";

const RECORD_VERSIONS: &str = "
    UPDATE pg_collation SET collversion = pg_collation_actual_version(oid)
    WHERE collprovider <> 'd' AND (oid = ANY ($1) OR (collprovider = 'c' AND collversion IS NOT NULL))
      AND collversion IS DISTINCT FROM pg_collation_actual_version(oid)";

const RECORD_DEFAULT_VERSION: &str = "
    UPDATE pg_database SET datcollversion = pg_database_collation_actual_version(oid)
    WHERE datname = current_database()";

/// Before this major, a database has no version of its collation.
const FIRST_WITH_DEFAULT_VERSION: u32 = 15;

/// The collations of one database that may have changed.
pub struct Changed<'a> {
    session: &'a Session,
    oids: Vec<u32>,
}

impl<'a> Changed<'a> {
    pub async fn find(session: &'a Session) -> Result<Self> {
        let default_version = match session.major {
            FIRST_WITH_DEFAULT_VERSION.. => DEFAULT_VERSION,
            _ => "SELECT NULL::text",
        };
        let query =
            format!("WITH default_version AS ({default_version}) SELECT * FROM ({CHANGED}) c");
        let rows = session.query(&query, &[]).await;
        let rows = rows.doing("compare the collations with this image's")?;
        Ok(Self {
            session,
            oids: rows.iter().map(|row| row.get(0)).collect(),
        })
    }

    /// The names are quoted, and have their schemas.
    pub async fn indexes(&self) -> Result<Vec<String>> {
        self.names(INDEXES).await
    }

    /// The rows of such a table may now belong in another partition.
    pub async fn tables_partitioned_by_range(&self) -> Result<Vec<String>> {
        self.names(TABLES_BY_RANGE).await
    }

    async fn names(&self, query: &str) -> Result<Vec<String>> {
        let rows = self.session.query(query, &[&self.oids]).await;
        let rows = rows.doing("find what depends on the collations")?;
        Ok(rows.iter().map(|row| row.get(0)).collect())
    }

    /// The indexes must then be built again.
    pub async fn record_the_new_versions(&self) -> Result<()> {
        let action = "record the versions of the collations";
        let session = self.session;
        session
            .execute(RECORD_VERSIONS, &[&self.oids])
            .await
            .doing(action)?;
        if session.major >= FIRST_WITH_DEFAULT_VERSION && !self.oids.is_empty() {
            session
                .batch_execute(RECORD_DEFAULT_VERSION)
                .await
                .doing(action)?;
        }
        Ok(())
    }
}
