//! A restored subscription still names its slot on the publisher, which the live subscriber may be using.

use crate::Result;
use crate::postgres::errors::Doing;
use crate::postgres::{Session, sql};

const IN_DATABASE: &str = "
    SELECT subname::text FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = $1)";

pub async fn names(session: &Session, database: &str) -> Result<Vec<String>> {
    let rows = session.query(IN_DATABASE, &[&database]).await.doing("list the subscriptions")?;
    Ok(rows.iter().map(|row| row.get(0)).collect())
}

/// A plain DROP SUBSCRIPTION would connect to the publisher and drop that slot.
pub async fn drop_here_only(session: &Session, name: &str) -> Result<()> {
    let name = sql::identifier(name);
    let script = format!(
        "ALTER SUBSCRIPTION {name} DISABLE; ALTER SUBSCRIPTION {name} SET (slot_name = NONE); DROP SUBSCRIPTION {name}"
    );
    session.batch_execute(&script).await.doing("remove a restored subscription")
}
