//! What a user is told before a database is replaced.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use pg_api::manner::Manner;
use pg_api::{Backup, PostgresConnection, text};

use crate::cluster::Cluster;
use crate::error::{Error, Result};
use crate::{check, output};

pub async fn warning(
    cluster: &Cluster,
    connection: &PostgresConnection,
    database: &str,
    backup: &Backup,
    manner: &Manner,
) -> Result<String> {
    let mut lines = vec![
        format!(
            "This REPLACES database {database:?} of connection {:?} with backup {:?}, taken {}.",
            connection.name_any(),
            backup.name_any(),
            output::moment(Some(Time(backup.started_at())))
        ),
        format!("Its sessions are ended. It is kept as {database}_pg_replaced_DATE_TIME."),
        "If an earlier --replace left such a copy, that one is DROPPED.".into(),
    ];
    if backup.is_partial() || manner.schema_only {
        lines.push(
            "The new database will LACK TABLES OR ROWS: the backup is partial, or --schema-only is given.".into(),
        );
    }
    lines.extend(match slots(cluster, connection, database).await {
        Ok(slots) if slots.is_empty() => None,
        Ok(slots) => Some(format!(
            "These logical slots stay with the old database, and their consumers stop: {}.",
            text::some_of(&slots)
        )),
        Err(Error::Failed { .. }) => {
            Some("Any logical slots stay with the old database. The restore names them as it begins.".into())
        }
        Err(other) => return Err(other),
    });
    Ok(lines.join("\n"))
}

/// Only a Job can ask the server, and only an admin may ask for a check.
async fn slots(cluster: &Cluster, connection: &PostgresConnection, database: &str) -> Result<Vec<String>> {
    let checked = check::answer(cluster, check::ask(cluster, connection).await?).await?;
    check::verdict(&checked)?;
    let slots = checked.status.into_iter().flat_map(|status| status.logical_slots);
    Ok(slots.filter(|slot| slot.database == database).map(|slot| slot.name).collect())
}
