//! Checking that a login could take a backup, and describing its server.

use pg_core::Result;
use pg_core::options::Filter;

use crate::postgres::errors::Doing;
use crate::postgres::programs::Programs;
use crate::postgres::{Server, Session};
use crate::{backup, inventory};

/// The database is found by its OID, because behind a pooler its name may be an alias.
const FACTS: &str = "
    SELECT split_part(current_setting('server_version'), ' ', 1) AS version,
           pg_is_in_recovery() AS is_standby,
           (SELECT oid FROM pg_database WHERE datname = current_database()) AS database_oid";

const LOGICAL_SLOTS: &str = "
    SELECT database::text, slot_name::text FROM pg_replication_slots
    WHERE database IS NOT NULL ORDER BY 1, 2 LIMIT 16";

pub struct Examined {
    pub version: String,
    pub is_standby: bool,
    pub system_identifier: Option<String>,
    pub database_oid: u32,
    /// How many tables a backup with the filter would read.
    pub tables: usize,
    pub logical_slots: Vec<LogicalSlot>,
    pub other_databases: Vec<inventory::Database>,
}

pub struct LogicalSlot {
    pub database: String,
    pub name: String,
}

/// If a backup with this filter could not begin, this fails in the same way.
pub async fn run(server: &Server, filter: &Filter) -> Result<Examined> {
    let action = "look at the server";
    let session = Session::first(server, &server.database).await?;
    Programs::find(session.major).await?;
    let (tables, _) = backup::readable_tables(&session, filter).await?;

    let facts = session.query_one(FACTS, &[]).await.doing(action)?;
    let database_oid = facts.get("database_oid");
    let mut logical_slots = Vec::new();
    for row in session.query(LOGICAL_SLOTS, &[]).await.doing(action)? {
        logical_slots.push(LogicalSlot {
            database: row.get("database"),
            name: row.get("slot_name"),
        });
    }
    let mut other_databases = inventory::databases(&session).await?;
    other_databases.retain(|other| other.oid != database_oid);
    Ok(Examined {
        version: facts.get("version"),
        is_standby: facts.get("is_standby"),
        system_identifier: inventory::system_identifier(&session).await,
        database_oid,
        tables: tables.len(),
        logical_slots,
        other_databases,
    })
}
