//! The databases that are on a backup's server but not in the backup. A user who restores the whole
//! backup may expect the whole server, and is warned.

use std::collections::BTreeSet;

use kube::ResourceExt;
use pg_api::coverage::Coverage;
use pg_api::{Backup, PostgresConnection};
use pg_core::names::MAINTENANCE_DATABASE;
use pg_core::text;

use crate::kubernetes::Session;
use crate::terminal;

pub async fn warn(session: &Session, backup: &Backup) {
    let Some(coverage) = Coverage::of(backup) else {
        return;
    };
    let backups = session.list::<Backup>().await.unwrap_or_default();
    let connection = session.get(&backup.spec.connection).await.ok();
    let missing = find(backup, &coverage, &backups, connection.as_ref());
    if !missing.is_empty() {
        terminal::warn(&format!(
            "backup {:?} has only {}. It LACKS these databases of its server: {}. \
             To include them, take a backup with --all-databases.",
            backup.name_any(),
            coverage.database_names(),
            text::some_quoted(missing)
        ));
    }
}

/// The server's databases are known from three places: the list in the backup itself, newer backups
/// of the same server, and the connection's last check. If the backup has no list, older backups
/// are used too.
fn find<'a>(
    backup: &'a Backup,
    coverage: &Coverage,
    backups: &'a [Backup],
    connection: Option<&'a PostgresConnection>,
) -> BTreeSet<&'a String> {
    let has_list = backup
        .status
        .as_ref()
        .is_some_and(|status| status.other_databases.is_some());
    let is_same_server = |server: Option<&str>| server.is_some() && server == coverage.server;
    let mut names = BTreeSet::from_iter(backup.other_databases());
    for other in backups {
        let is_newer = other.started_at() > backup.started_at();
        if (is_newer || !has_list)
            && let Some(other) = Coverage::of(other)
            && is_same_server(other.server)
        {
            names.extend(other.databases.iter().map(|database| &database.name));
        }
    }
    if let Some(connection) = connection
        && let Some(status) = &connection.status
        && let Some(server) = &status.server
        && is_same_server(server.system_identifier.as_deref())
    {
        names.insert(&server.database);
        names.extend(&server.other_databases);
    }
    names.retain(|name| coverage.database(name).is_none() && *name != MAINTENANCE_DATABASE);
    names
}
