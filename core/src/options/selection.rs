//! Which databases, schemas and tables a backup takes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, names};

/// The limit for each kind of pattern in a filter.
pub const MAX_PATTERNS: usize = 64;
pub const MAX_PATTERN_LENGTH: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    /// The databases to back up. By default, the connection's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 63)))]
    #[arg(
        long = "database",
        value_name = "NAME",
        help = "A database to back up. Can be repeated [default: the connection's]"
    )]
    pub databases: Vec<String>,
    /// Back up every database that accepts connections, except templates. Each database is read in
    /// its own snapshot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[arg(long, conflicts_with = "databases")]
    pub all_databases: bool,
    #[serde(flatten)]
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    /// Back up only the schemas that match this pg_dump pattern. Any filter makes the backup
    /// partial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LENGTH)))]
    #[arg(long = "schema", value_name = "PATTERN", help_heading = FILTERS)]
    pub schemas: Vec<String>,
    /// Back up only the tables that match, with their partitions, their child tables and the
    /// objects that they depend on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LENGTH)))]
    #[arg(long = "table", value_name = "PATTERN", help_heading = FILTERS)]
    pub tables: Vec<String>,
    /// Leave out the schemas that match.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LENGTH)))]
    #[arg(long = "exclude-schema", value_name = "PATTERN", help_heading = FILTERS)]
    pub exclude_schemas: Vec<String>,
    /// Leave out the tables that match, with their partitions and child tables.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LENGTH)))]
    #[arg(long = "exclude-table", value_name = "PATTERN", help_heading = FILTERS)]
    pub exclude_tables: Vec<String>,
    /// Leave out the rows of the tables that match, but back up their definitions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_PATTERNS), inner(length(min = 1, max = MAX_PATTERN_LENGTH)))]
    #[arg(long = "exclude-table-data", value_name = "PATTERN", help_heading = FILTERS)]
    pub exclude_table_data: Vec<String>,
}

const FILTERS: &str = "Filters (each can be repeated, and must match something)";

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// True if it takes only what it names.
    pub fn is_exclusive(&self) -> bool {
        !self.schemas.is_empty() || !self.tables.is_empty()
    }

    /// True if this is sure to take all that `other` takes. Patterns are compared as text.
    pub fn takes_all_of(&self, other: &Filter) -> bool {
        let has_all =
            |all: &[String], some: &[String]| some.iter().all(|pattern| all.contains(pattern));
        let includes_as_much = !self.is_exclusive()
            || (other.is_exclusive()
                && has_all(&self.schemas, &other.schemas)
                && has_all(&self.tables, &other.tables));
        let other_lacks_rows = |pattern: &String| {
            other.exclude_table_data.contains(pattern) || other.exclude_tables.contains(pattern)
        };
        let excludes_no_more = has_all(&other.exclude_schemas, &self.exclude_schemas)
            && has_all(&other.exclude_tables, &self.exclude_tables)
            && self.exclude_table_data.iter().all(other_lacks_rows);
        includes_as_much && excludes_no_more
    }

    /// As flags, for a message.
    pub fn flags(&self) -> String {
        let mut flags = Vec::new();
        for (flag, patterns) in self.by_flag() {
            flags.extend(patterns.iter().map(|pattern| format!("{flag} {pattern:?}")));
        }
        flags.join(" ")
    }

    /// Each kind of pattern, with its flag.
    pub fn by_flag(&self) -> [(&'static str, &[String]); 5] {
        [
            ("--schema", &self.schemas),
            ("--table", &self.tables),
            ("--exclude-schema", &self.exclude_schemas),
            ("--exclude-table", &self.exclude_tables),
            ("--exclude-table-data", &self.exclude_table_data),
        ]
    }
}

impl Selection {
    pub fn validate(&self) -> Result<(), Failure> {
        self.databases
            .iter()
            .try_for_each(|name| names::check_database_name(name))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn takes_all_of(one: &Value, other: &Value) -> bool {
        let filter = |value: &Value| from_value::<Filter>(value.clone()).unwrap();
        filter(one).takes_all_of(&filter(other))
    }

    #[test]
    fn a_filter_takes_all_of_another_only_if_it_names_as_much_and_excludes_no_more() {
        for (wider, narrower) in [
            (json!({}), json!({"schemas": ["hr"]})),
            (
                json!({"schemas": ["sales", "hr"]}),
                json!({"schemas": ["hr"]}),
            ),
            (
                json!({"schemas": ["hr"], "tables": ["t"]}),
                json!({"tables": ["t"]}),
            ),
            (
                json!({"excludeTableData": ["log"]}),
                json!({"excludeTableData": ["audit", "log"]}),
            ),
            (
                json!({"excludeTableData": ["log"]}),
                json!({"excludeTables": ["log"]}),
            ),
        ] {
            assert!(
                takes_all_of(&wider, &narrower) && !takes_all_of(&narrower, &wider),
                "{wider} {narrower}"
            );
        }
        for other in [
            json!({"schemas": ["sales"]}),
            json!({"excludeSchemas": ["tmp"]}),
            json!({"tables": ["hr"]}),
        ] {
            let hr = json!({"schemas": ["hr"]});
            assert!(
                !takes_all_of(&hr, &other) && !takes_all_of(&other, &hr),
                "{other}"
            );
        }
    }
}
