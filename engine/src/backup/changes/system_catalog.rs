//! The system catalogs of a database, and the query that reads the rows of each in one form.

use crate::postgres::sql;

/// The database's catalogs, apart from those that hold data or statistics. Comments and labels are
/// left out because pg_dump reads them from the snapshot. So are the catalogs that the role cannot
/// read: pg_dump reads those through views, which also show the snapshot. The limit on OIDs avoids
/// a scan of the user's tables.
pub const CATALOGS: &str = "
    SELECT c.relname::text AS catalog_name,
           bool_or(attname = 'oid') AS has_oids,
           min(attname::text) FILTER (WHERE attnum = 1) AS first_column,
           (array_agg(attname::text ORDER BY attnum) FILTER (WHERE atttypid = 'name'::regtype))[1]
               AS name_column,
           min(attname::text) FILTER (WHERE attname LIKE '%namespace') AS schema_column
    FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attrelid < 16384 AND attnum > 0
    WHERE c.oid < 16384 AND c.relnamespace = 'pg_catalog'::regnamespace AND c.relkind = 'r'
      AND NOT c.relisshared
      AND c.relname NOT IN ('pg_statistic', 'pg_statistic_ext_data', 'pg_largeobject',
                            'pg_largeobject_metadata', 'pg_subscription_rel', 'pg_description',
                            'pg_seclabel')
      AND has_table_privilege(c.oid, 'SELECT')
    GROUP BY c.relname";

pub struct SystemCatalog {
    pub name: String,
    has_oids: bool,
    first_column: String,
    name_column: Option<String>,
    schema_column: Option<String>,
}

impl From<&tokio_postgres::Row> for SystemCatalog {
    fn from(row: &tokio_postgres::Row) -> Self {
        Self {
            name: row.get("catalog_name"),
            has_oids: row.get("has_oids"),
            first_column: row.get("first_column"),
            name_column: row.get("name_column"),
            schema_column: row.get("schema_column"),
        }
    }
}

impl SystemCatalog {
    /// The column that finds a row again, and its type.
    pub fn key(&self) -> (&str, &str) {
        match self.name.as_str() {
            "pg_sequence" => ("seqrelid", "oid"),
            _ if self.has_oids => ("oid", "oid"),
            _ => ("ctid", "tid"),
        }
    }

    /// A query that gives a `RowVersion` for each row that meets `condition`.
    pub fn select(&self, condition: &str) -> String {
        let catalog = sql::literal(&self.name);
        let table = sql::identifier(&self.name);
        let (key, _) = self.key();
        // A sequence's version is its whole row, because ALTER SEQUENCE ... RESTART writes an equal
        // row, and pg_dump reads this catalog from the snapshot.
        let version = match self.name.as_str() {
            "pg_sequence" => "pg_sequence",
            _ => "xmin",
        };
        let (class, object) = self.address();
        let name = match &self.name_column {
            Some(column) if self.has_oids => sql::identifier(column),
            _ => "NULL".into(),
        };
        let schema = match &self.schema_column {
            Some(column) => sql::identifier(column),
            None => "0".into(),
        };
        let (file, columns) = match self.name.as_str() {
            "pg_class" => ("relfilenode", "CASE WHEN reltype <> 0 THEN relnatts END"),
            _ => ("NULL::oid", "NULL::int2"),
        };
        // The name is read as bytes, since a name in a SQL_ASCII database need not be UTF-8.
        format!(
            "SELECT {catalog}::text AS catalog_name, {key}::text AS row_key,
                    {version}::text AS row_version, {class} AS class_oid, {object} AS object_oid,
                    convert_to({name}::text, getdatabaseencoding()) AS object_name,
                    {schema}::oid AS schema_oid, {file} AS filenode, {columns} AS column_count
             FROM pg_catalog.{table} WHERE {condition}"
        )
    }

    /// SQL for the two OIDs in the address of the object that a row describes. A row of an unknown
    /// catalog belongs to no object, so a change to it always counts.
    fn address(&self) -> (String, String) {
        let first = sql::identifier(&self.first_column);
        let (class, column) = match self.name.as_str() {
            "pg_depend" => return ("classid".into(), "objid".into()),
            "pg_init_privs" => return ("classoid".into(), "objoid".into()),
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
            _ => return ("0::oid".into(), "0::oid".into()),
        };
        let class = sql::literal(class);
        (format!("{class}::regclass::oid"), format!("{column}::oid"))
    }
}
