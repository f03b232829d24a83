//! What rules are checked against: a database's tables, and all that limits their values.

use pg_core::patterns;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Schema {
    /// PostgreSQL's name of the database's encoding.
    pub encoding: String,
    /// False in the locale C, where citext ignores the case of only ASCII letters.
    pub folds_all_letters: bool,
    /// A parent comes before its partitions, and before the tables that inherit from it.
    pub tables: Vec<Table>,
    pub foreign_keys: Vec<ForeignKey>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub schema: String,
    pub name: String,
    /// Their places in [`Schema::tables`].
    pub parents: Vec<usize>,
    /// With those that it inherits.
    pub columns: Vec<Column>,
    pub unique_keys: Vec<UniqueKey>,
    /// The columns that decide which of its partitions gets a row.
    pub partition_key: Vec<String>,
    /// An extension defines it. Its columns have no known types, and are known only if it has rows.
    pub is_of_an_extension: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub r#type: Type,
    pub is_not_null: bool,
    /// The columns that a generated column is computed from.
    pub generated_from: Option<Vec<String>>,
    /// A generated column whose expression may give a value for a null.
    pub may_hide_nulls: bool,
    /// A check allows only some listed values.
    pub has_listed_values: bool,
}

/// A domain is replaced by the type that it is based on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Type {
    /// For an array, this is about its elements. So are the next two fields.
    pub kind: Kind,
    pub in_sql: String,
    pub is_built_in: bool,
    /// 0 unless it is an array. More than 1 for an array of a domain that is an array itself.
    pub array_levels: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Text {
        max_length: Option<usize>,
        /// `character(n)`, whose values end with spaces.
        is_padded: bool,
    },
    Citext,
    Uuid,
    Bytea,
    Inet,
    /// An integer, or `numeric`.
    Number,
    /// A date, or a timestamp.
    Date,
    Json,
    Enum(Vec<String>),
    /// A boolean, a float, an amount of money, a time of day or an interval.
    Measure,
    #[default]
    Other,
}

/// A primary key, a unique constraint or index, or an exclusion constraint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct UniqueKey {
    pub name: String,
    pub columns: Vec<(String, Use)>,
    pub is_partial: bool,
    /// Two rows with nulls can have the same key.
    pub nulls_collide: bool,
}

/// What a unique key does with a column.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Use {
    Whole,
    InExpression,
    /// The key covers only the rows where the column is null.
    TestedForNull,
    /// The key's condition, or an operator other than equality, depends on the value.
    Compared,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub child: usize,
    pub parent: usize,
    /// Each of the child's columns, with the parent's.
    pub columns: Vec<(String, String)>,
    /// MATCH FULL: either all of the child's columns are null, or none is.
    pub matches_fully: bool,
}

impl Schema {
    /// The topmost ancestor that has the column, or else the table itself.
    pub(crate) fn origin_of(&self, table: usize, column: &str) -> usize {
        let mut parents = self.tables[table].parents.iter();
        match parents.find(|&&parent| self.tables[parent].column(column).is_some()) {
            Some(&parent) => self.origin_of(parent, column),
            None => table,
        }
    }
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Exactly as it is typed, and then as SQL would read it.
    pub(crate) fn column_as_typed(&self, typed: &str) -> Option<&Column> {
        self.column(typed)
            .or_else(|| match patterns::name(typed.trim())? {
                (None, name) => self.column(&name),
                _ => None,
            })
    }

    /// The columns whose values are in a backup.
    pub(crate) fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        let all = self.columns.iter();
        all.filter(|column| column.generated_from.is_none())
    }

    /// As a rules file names it.
    pub fn label(&self) -> String {
        let Self { schema, name, .. } = self;
        if [schema, name].iter().any(|part| part.contains(['.', '"'])) {
            let quoted = |part: &str| format!("\"{}\"", part.replace('"', "\"\""));
            return format!("{}.{}", quoted(schema), quoted(name));
        }
        format!("{schema}.{name}")
    }
}

impl Kind {
    pub(crate) fn is_text(&self) -> bool {
        matches!(self, Self::Text { .. } | Self::Citext)
    }
}
