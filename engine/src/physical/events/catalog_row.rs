//! The first columns of a catalog's row. They have fixed widths, so each has its place in the bytes.

use std::sync::Arc;

use pg_core::text;

use crate::physical::records::u32_at;

const NAME_AT: usize = 4;
const NAME_BYTES: usize = 64;
const SCHEMA_AT: usize = 68;
const FILE_AT: usize = 88;
const TABLESPACE_AT: usize = 92;
const DROPPED_COLUMN: &str = "........pg.dropped.";

/// Each has its OID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Catalog {
    Class = 1259,
    Namespace = 2615,
    Attribute = 1249,
    Inherits = 2611,
    Database = 1262,
}

impl Catalog {
    pub const ALL: [Self; 5] = [
        Self::Class,
        Self::Namespace,
        Self::Attribute,
        Self::Inherits,
        Self::Database,
    ];

    pub fn with_oid(oid: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|catalog| *catalog as u32 == oid)
    }

    /// Under which OID its files are kept, as seen from this database.
    pub fn home(self, database: u32) -> u32 {
        if self == Self::Database { 0 } else { database }
    }

    fn kept_bytes(self) -> usize {
        match self {
            Self::Class => 120,
            Self::Namespace => 68,
            Self::Attribute => 28,
            Self::Inherits => 8,
            Self::Database => 212,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Row(Arc<[u8]>);

/// What a query says of a row. A catalog leaves at 0 what it does not have.
#[derive(Default)]
pub struct Columns<'a> {
    pub key: u32,
    pub name: &'a [u8],
    /// A relation's schema, or a table's parent.
    pub container: u32,
    pub file: u32,
    pub tablespace: u32,
    pub persistence: u8,
    pub kind: u8,
}

/// PostgreSQL 18 has put `relallfrozen` before it. `relkind` follows it.
fn persistence_at(major: u32) -> usize {
    if major >= 18 { 118 } else { 114 }
}

impl Row {
    pub fn of_values(catalog: Catalog, values: &[u8]) -> Self {
        Self::patched(catalog, None, 0, values)
    }

    /// An update leaves out the bytes at the start and the end that are as in the old row.
    pub fn patched(catalog: Catalog, old: Option<&Self>, at: usize, values: &[u8]) -> Self {
        let mut bytes = old.map(|old| old.0.to_vec()).unwrap_or_default();
        bytes.resize(catalog.kept_bytes(), 0);
        for (byte, value) in bytes.iter_mut().skip(at).zip(values) {
            *byte = *value;
        }
        Self(bytes.into())
    }

    pub fn of_columns(catalog: Catalog, columns: &Columns, major: u32) -> Self {
        let mut bytes = [0; 120];
        let mut put = |at: usize, value: &[u8]| bytes[at..][..value.len()].copy_from_slice(value);
        put(0, &columns.key.to_le_bytes());
        put(NAME_AT, &columns.name[..columns.name.len().min(NAME_BYTES)]);
        let container_at = if catalog == Catalog::Inherits {
            4
        } else {
            SCHEMA_AT
        };
        put(container_at, &columns.container.to_le_bytes());
        put(FILE_AT, &columns.file.to_le_bytes());
        put(TABLESPACE_AT, &columns.tablespace.to_le_bytes());
        put(persistence_at(major), &[columns.persistence, columns.kind]);
        Self::of_values(catalog, &bytes)
    }

    fn number_at(&self, at: usize) -> u32 {
        u32_at(&self.0, at).unwrap_or_default()
    }

    /// Its own OID. For a column or an inheritance, that of the table.
    pub fn key(&self) -> u32 {
        self.number_at(0)
    }

    pub fn name(&self) -> String {
        let bytes = &self.0[NAME_AT..self.0.len().min(NAME_AT + NAME_BYTES)];
        text::of_name(bytes.split(|byte| *byte == 0).next().unwrap_or_default())
    }

    pub fn parent(&self) -> u32 {
        self.number_at(4)
    }

    pub fn schema(&self) -> u32 {
        self.number_at(SCHEMA_AT)
    }

    pub fn file(&self) -> u32 {
        self.number_at(FILE_AT)
    }

    pub fn tablespace(&self) -> u32 {
        self.number_at(TABLESPACE_AT)
    }

    pub fn is_partitioned(&self, major: u32) -> bool {
        self.0.get(persistence_at(major) + 1) == Some(&b'p')
    }

    /// A materialized one too.
    pub fn is_view(&self, major: u32) -> bool {
        let persistence_and_kind = self.0.get(persistence_at(major)..).unwrap_or_default();
        matches!(persistence_and_kind, [b'p', b'v' | b'm', ..])
    }

    /// False for an index, a view, a TOAST table and a temporary table.
    pub fn is_lasting_table(&self, major: u32) -> bool {
        let persistence_and_kind = self.0.get(persistence_at(major)..).unwrap_or_default();
        matches!(persistence_and_kind, [b'p' | b'u', b'r' | b'p', ..])
    }

    /// A rewrite fills a new table, which is named after the one whose file it becomes.
    pub fn rewrites(&self) -> Option<u32> {
        self.name().strip_prefix("pg_temp_")?.parse().ok()
    }

    /// A dropped column is named after its number.
    pub fn dropped_column(&self) -> Option<i16> {
        self.name()
            .strip_prefix(DROPPED_COLUMN)?
            .trim_end_matches('.')
            .parse()
            .ok()
    }

    /// DROP DATABASE begins by setting the limit of connections to -2.
    pub fn is_half_dropped(&self, major: u32) -> bool {
        let limit_at = if major >= 15 { 80 } else { 208 };
        self.number_at(limit_at).cast_signed() == -2
    }
}
