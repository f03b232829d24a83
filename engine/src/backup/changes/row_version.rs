//! Comparing a catalog's row in the snapshot with its newest version.

use super::coverage::Address;

/// One version of a catalog's row.
#[derive(Clone, Debug, Default)]
pub struct RowVersion {
    pub catalog: String,
    /// Its OID, or its position where the catalog has no OIDs.
    pub key: String,
    /// Its `xmin`, or for a sequence, its content.
    version: String,
    pub object: Address,
    name: Option<Vec<u8>>,
    schema: u32,
    /// Only in `pg_class`.
    file: Option<u32>,
    /// Only in `pg_class`, for a relation that has a row type.
    columns: Option<i16>,
}

impl From<&tokio_postgres::Row> for RowVersion {
    fn from(row: &tokio_postgres::Row) -> Self {
        Self {
            catalog: row.get("catalog_name"),
            key: row.get("row_key"),
            version: row.get("row_version"),
            object: (row.get("class_oid"), row.get("object_oid")),
            name: row.get("object_name"),
            schema: row.get("schema_oid"),
            file: row.get("filenode"),
            columns: row.get("column_count"),
        }
    }
}

impl RowVersion {
    pub fn label(&self) -> Option<String> {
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

pub fn is_renamed(earlier: &RowVersion, newest: Option<&RowVersion>) -> bool {
    newest.is_some_and(|newest| newest.name != earlier.name || newest.schema != earlier.schema)
}

/// Any new version counts, even an equal one, since pg_dump may have seen a different one in
/// between. The exception is maintenance: TRUNCATE, REFRESH, REINDEX and the like write `pg_class`
/// rows, but change no definition.
pub fn is_redefined(earlier: &RowVersion, newest: Option<&RowVersion>) -> bool {
    let Some(row) = newest else { return true };
    if row.version == earlier.version {
        return false;
    }
    // If a relation was renamed and then renamed back, the row of its type shows that.
    let may_be_maintenance = earlier.columns.is_some() || row.file != earlier.file;
    !may_be_maintenance || is_renamed(earlier, newest) || row.columns != earlier.columns
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_new_version_of_a_row_is_a_change_unless_maintenance_explains_it() {
        let function = RowVersion {
            version: "1".into(),
            name: Some(b"a".into()),
            ..Default::default()
        };
        let index = RowVersion {
            file: Some(1),
            ..function.clone()
        };
        let table = RowVersion {
            columns: Some(2),
            ..index.clone()
        };
        let later = |row: &RowVersion| RowVersion {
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
                Some(&RowVersion {
                    name: Some(b"b".into()),
                    file: Some(2),
                    ..later(row)
                })
            ));
            assert!(is_redefined(
                row,
                Some(&RowVersion {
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
            Some(&RowVersion {
                file: Some(2),
                ..later(&index)
            })
        ));
        assert!(!is_redefined(&table, Some(&later(&table))));
        assert!(is_redefined(
            &table,
            Some(&RowVersion {
                columns: Some(3),
                ..later(&table)
            })
        ));
    }
}
