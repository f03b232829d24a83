//! What a backup takes. The same settings are fields of a Backup and of a schedule, and flags of their commands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, connection};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "camelCase")]
pub struct Selection {
    /// The databases to back up. By default, the connection's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256), inner(length(min = 1, max = 63)))]
    #[arg(
        long = "database",
        value_name = "NAME",
        help = "A database to back up. It can be repeated [default: the connection's]"
    )]
    pub databases: Vec<String>,
    /// Back up every database that takes connections, apart from templates. Each has a snapshot of its own.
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
    /// Only the schemas that match, as to pg_dump. Any filter makes the backup partial.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "schema", value_name = "PATTERN", help_heading = FILTERS)]
    pub schemas: Vec<String>,
    /// Only the tables that match, with their partitions and children, and what they need.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "table", value_name = "PATTERN", help_heading = FILTERS)]
    pub tables: Vec<String>,
    /// Not the schemas that match.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "exclude-schema", value_name = "PATTERN", help_heading = FILTERS)]
    pub exclude_schemas: Vec<String>,
    /// Not the tables that match, nor their partitions and children.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "exclude-table", value_name = "PATTERN", help_heading = FILTERS)]
    pub exclude_tables: Vec<String>,
    /// The definitions of the tables that match, without their rows.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 300)))]
    #[arg(long = "exclude-table-data", value_name = "PATTERN", help_heading = FILTERS)]
    pub exclude_table_data: Vec<String>,
}

const FILTERS: &str = "Filters (each can be repeated, and must match something)";

impl Filter {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it takes only what it names.
    pub fn is_exclusive(&self) -> bool {
        !self.schemas.is_empty() || !self.tables.is_empty()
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

/// For the schema of whatever has a selection among its fields.
pub(crate) fn rule() -> serde_json::Value {
    serde_json::json!({
        "rule": "!(has(self.databases) && size(self.databases) > 0 && has(self.allDatabases) && self.allDatabases)",
        "message": "set databases or allDatabases, not both"
    })
}

impl Selection {
    pub fn validate(&self) -> Result<(), Failure> {
        self.databases.iter().try_for_each(|name| connection::check_database_name(name))
    }
}
