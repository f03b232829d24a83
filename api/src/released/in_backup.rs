//! What the module `backup` exports only for programs that were written against a release.

use crate::backup::{Backup, holds_its_default};
pub use crate::deletion::DeletionPolicy;
use crate::history::History;

/// The good, complete backups that name this connection, newest first. It knows only the
/// connection's name. [`crate::protection::Protection`] says which backups count for a connection.
pub fn good_backups<'a>(backups: &'a [Backup], connection: &str) -> Vec<&'a Backup> {
    let is_wanted = |backup: &&Backup| {
        backup.spec.connection == connection
            && backup.is_good()
            && !backup.is_partial()
            && !backup.is_physical()
            && holds_its_default(backup)
    };
    History::new(backups.iter().filter(is_wanted)).0
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use k8s_openapi::jiff::Timestamp;
    use kube::ResourceExt;

    use super::*;
    use crate::backup::{BackupSpec, BackupStatus, last_of_another_server};
    use crate::run::{Phase, RunStatus};

    fn backup(name: &str, connection: &str, phase: Phase, started: i64, server: &str) -> Backup {
        let mut backup = Backup::new(
            name,
            BackupSpec {
                connection: connection.into(),
                ..Default::default()
            },
        );
        let started_at = Some(Time(Timestamp::from_second(started).unwrap()));
        backup.status = Some(BackupStatus {
            run: RunStatus {
                phase: Some(phase),
                started_at,
                ..Default::default()
            },
            url: Some("s3://b/k".into()),
            system_identifier: Some(server.into()),
            ..Default::default()
        });
        backup
    }

    #[test]
    fn the_latest_backup_is_the_connections_newest_good_one() {
        let backups = [
            backup("old", "db", Phase::Succeeded, 1, "1"),
            backup("failed", "db", Phase::Failed, 5, "1"),
            backup("new", "db", Phase::Succeeded, 2, "1"),
            backup("running", "db", Phase::Running, 6, "1"),
            backup("foreign", "other", Phase::Succeeded, 7, "2"),
        ];
        let good = good_backups(&backups, "db");
        assert_eq!(
            good.iter()
                .map(|backup| backup.name_any())
                .collect::<Vec<_>>(),
            ["new", "old"]
        );
        assert!(last_of_another_server(&good).is_none());
    }

    #[test]
    fn a_server_that_was_initialized_again_is_noticed() {
        let backups = [
            backup("older", "db", Phase::Succeeded, 1, "1"),
            backup("real", "db", Phase::Succeeded, 2, "1"),
            backup("empty", "db", Phase::Succeeded, 3, "2"),
        ];
        assert_eq!(
            last_of_another_server(&good_backups(&backups, "db"))
                .unwrap()
                .name_any(),
            "real"
        );
    }
}
