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
