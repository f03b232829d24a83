//! The databases of its server that a backup lacks, for those who restore all of it and expect the whole server.

use std::collections::BTreeSet;

use kube::ResourceExt;
use pg_api::coverage::Coverage;
use pg_api::protection::MAINTENANCE_DATABASE;
use pg_api::{Backup, PostgresConnection, text};

use crate::error;
use crate::kubernetes::Session;

pub async fn warn(session: &Session, backup: &Backup) {
    let Some(coverage) = Coverage::of(backup) else {
        return;
    };
    let backups = session.list::<Backup>().await.unwrap_or_default();
    let connection = session
        .get::<PostgresConnection>(&backup.spec.connection)
        .await
        .ok();
    let lacking = lacking(backup, &coverage, &backups, connection.as_ref());
    if !lacking.is_empty() {
        error::warn(&format!(
            "backup {:?} has only {}. It LACKS these databases of its server: {}. A backup with --all-databases has them.",
            backup.name_any(),
            coverage.database_names(),
            text::some_quoted(lacking)
        ));
    }
}

/// Those that it records, those of the server's newer backups, and those that the connection's last check found. For
/// a backup that records none, older backups count too.
fn lacking<'a>(
    backup: &'a Backup,
    coverage: &Coverage,
    backups: &'a [Backup],
    connection: Option<&'a PostgresConnection>,
) -> BTreeSet<&'a String> {
    let is_recorded = backup
        .status
        .as_ref()
        .is_some_and(|status| status.other_databases.is_some());
    let is_same_server = |server: Option<&str>| server.is_some() && server == coverage.server;
    let mut names = BTreeSet::from_iter(backup.other_databases());
    for other in backups
        .iter()
        .filter(|other| !is_recorded || other.started_at() > backup.started_at())
    {
        let other = Coverage::of(other).filter(|other| is_same_server(other.server));
        names.extend(
            other
                .iter()
                .flat_map(|other| other.databases)
                .map(|database| &database.name),
        );
    }
    let checked = connection.and_then(|connection| connection.status.as_ref()?.server.as_ref());
    if let Some(server) =
        checked.filter(|server| is_same_server(server.system_identifier.as_deref()))
    {
        names.insert(&server.database);
        names.extend(&server.other_databases);
    }
    names.retain(|name| coverage.database(name).is_none() && *name != MAINTENANCE_DATABASE);
    names
}
