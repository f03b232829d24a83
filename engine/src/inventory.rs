//! Which server this is, and which databases it has.

use pg_core::Result;
use pg_core::names::MAINTENANCE_DATABASE;

use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::reserved_names::is_our_name;

/// Managed services keep these for themselves, and let no customer in.
const PROVIDERS_OWN: [&str; 4] = [
    "rdsadmin",
    "cloudsqladmin",
    "alloydbadmin",
    "azure_maintenance",
];

pub struct Database {
    pub name: String,
    pub oid: u32,
    pub takes_connections: bool,
    is_template: bool,
}

impl Database {
    /// False for templates, a provider's own databases, and the ones that restores leave.
    pub fn is_users(&self) -> bool {
        !self.is_template
            && !is_our_name(&self.name)
            && !PROVIDERS_OWN.contains(&self.name.as_str())
    }

    /// True if a user should hear that it is in no backup. Every server has `postgres`, and few keep data there.
    pub fn is_worth_naming(&self) -> bool {
        self.is_users() && self.takes_connections && self.name != MAINTENANCE_DATABASE
    }
}

/// In the order of their names.
pub async fn databases(session: &Session) -> Result<Vec<Database>> {
    // A limit of -2 marks a database whose DROP was interrupted.
    let query = "SELECT datname::text, oid, datallowconn, datistemplate FROM pg_database
                 WHERE datconnlimit <> -2 ORDER BY datname";
    let rows = session
        .query(query, &[])
        .await
        .doing("list the databases")?;
    let database = |row: &tokio_postgres::Row| Database {
        name: row.get("datname"),
        oid: row.get("oid"),
        takes_connections: row.get("datallowconn"),
        is_template: row.get("datistemplate"),
    };
    Ok(rows.iter().map(database).collect())
}

/// `None` where the role may not read it.
pub async fn system_identifier(session: &Session) -> Option<String> {
    let row = session
        .query_one(
            "SELECT system_identifier::text FROM pg_control_system()",
            &[],
        )
        .await;
    row.ok()?.get(0)
}

/// Where the WAL ends, in bytes. `None` on a managed server that does not tell.
pub async fn wal_position(session: &Session) -> Option<i64> {
    let query = "SELECT (CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END
                         - '0/0'::pg_lsn)::int8";
    session.query_one(query, &[]).await.ok()?.get(0)
}
