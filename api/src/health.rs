//! How well a connection or a schedule is backed up, for the metrics and for people.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::condition::{self, VERIFIED};
use crate::protection::Protection;
use crate::{Backup, BackupSchedule, Failure, Phase, PostgresConnection, Reason, Run};

/// What a due backup is given to finish in.
const SLACK_SECONDS: i64 = 2 * 3600;

/// Some backups, newest first.
pub struct History<'a>(pub Vec<&'a Backup>);

impl<'a> History<'a> {
    /// Age goes by the start, since that is the moment the data shows. A backup comes before an import of its copy.
    pub fn new(backups: impl IntoIterator<Item = &'a Backup>) -> Self {
        let mut backups = Vec::from_iter(backups);
        backups.sort_by_key(|backup| {
            std::cmp::Reverse((
                backup.started_at(),
                !backup.is_import(),
                backup.created_at(),
                &backup.metadata.name,
            ))
        });
        Self(backups)
    }

    /// Those that count for the connection, whatever has become of their stores.
    pub fn of_connection(
        backups: impl IntoIterator<Item = &'a Backup>,
        connection: &PostgresConnection,
    ) -> Self {
        let backups = Vec::from_iter(backups);
        let counted = Protection::of(connection, backups.iter().copied(), None)
            .history
            .0;
        let counted: HashSet<_> = counted.into_iter().map(std::ptr::from_ref).collect();
        Self::new(
            backups
                .into_iter()
                .filter(|&backup| counted.contains(&std::ptr::from_ref(backup))),
        )
    }

    fn newest(&self, wanted: impl Fn(&Backup) -> bool) -> Option<&'a Backup> {
        self.0.iter().copied().find(|backup| wanted(backup))
    }

    pub fn last_success(&self) -> Option<&'a Backup> {
        self.newest(Backup::is_good)
    }

    pub fn last_failure(&self) -> Option<&'a Backup> {
        self.newest(|backup| backup.phase() == Phase::Failed)
    }

    pub fn last_finished(&self) -> Option<&'a Backup> {
        self.newest(|backup| backup.phase().is_final())
    }

    pub fn last_verified_at(&self) -> Option<Timestamp> {
        self.0
            .iter()
            .filter_map(|backup| backup.verified_at())
            .max()
    }

    /// The newest backup that failed its verification, unless a newer one in its store has passed the same test.
    /// Until then, the backups after it may well have the same fault.
    pub fn failed_verification(&self) -> Option<(&'a Backup, Failure)> {
        let mut restored_from = HashSet::new();
        let mut hashed_in = HashSet::new();
        for &backup in self
            .0
            .iter()
            .filter(|backup| backup.restorable_url().is_ok())
        {
            let store = &backup.spec.store;
            if let Some(failure) = backup.verification_failure() {
                let shows_in_hashes = matches!(
                    failure.reason,
                    Reason::BackupDamaged | Reason::BackupNotFound
                );
                let is_settled =
                    restored_from.contains(store) || shows_in_hashes && hashed_in.contains(store);
                // A mirror is seldom verified, so a failure that came with a copy is settled in any store.
                let is_outdated_copy = backup.is_import() && !restored_from.is_empty();
                if !is_settled && !is_outdated_copy {
                    return Some((backup, failure));
                }
            } else if backup.verified_at().is_some() {
                restored_from.insert(store);
            } else if condition::find(backup.conditions(), VERIFIED).is_some() {
                hashed_in.insert(store);
            }
        }
        None
    }
}

pub fn schedules_of<'a>(
    schedules: impl IntoIterator<Item = &'a BackupSchedule>,
    connection: &PostgresConnection,
) -> Vec<&'a BackupSchedule> {
    let backs_it_up = |s: &&BackupSchedule| {
        s.spec.backup.connection == connection.name_any() && s.namespace() == connection.namespace()
    };
    schedules.into_iter().filter(backs_it_up).collect()
}

/// How old a connection's newest good backup may be. `None` where it needs none.
pub fn overdue_after(
    connection: &PostgresConnection,
    schedules: &[&BackupSchedule],
    now: Timestamp,
) -> Option<i64> {
    let longest_gap = |schedule: &&BackupSchedule| {
        let runs: Vec<_> = schedule
            .cron()
            .ok()?
            .runs_after(now)
            .take(14)
            .map(Timestamp::as_second)
            .collect();
        runs.windows(2).map(|pair| pair[1] - pair[0]).max()
    };
    let usual = || {
        schedules
            .iter()
            .filter_map(longest_gap)
            .min()
            .unwrap_or(0)
            .max(24 * 3600)
            + SLACK_SECONDS
    };
    Some(connection.spec.overdue_after_seconds.unwrap_or_else(usual)).filter(|&seconds| seconds > 0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::BackupScheduleSpec;

    #[test]
    fn a_connection_is_overdue_after_a_day_unless_its_schedules_are_rarer() {
        let hours = |crons: &[&str], set| {
            let spec = |cron: &&str| BackupScheduleSpec {
                cron: cron.to_string(),
                time_zone: "UTC".into(),
                ..Default::default()
            };
            let schedules: Vec<_> = crons
                .iter()
                .map(|cron| BackupSchedule::new("s", spec(cron)))
                .collect();
            let mut connection = PostgresConnection::new("db", Default::default());
            connection.spec.overdue_after_seconds = set;
            overdue_after(
                &connection,
                &Vec::from_iter(&schedules),
                Timestamp::UNIX_EPOCH,
            )
            .map(|seconds| seconds / 3600)
        };
        assert_eq!(
            [
                hours(&[], None),
                hours(&["@hourly"], None),
                hours(&["@weekly", "@daily"], None)
            ],
            [Some(26); 3]
        );
        assert_eq!(
            [
                hours(&["0 2 * * 1-5"], None),
                hours(&[], Some(7200)),
                hours(&[], Some(0))
            ],
            [Some(74), Some(2), None]
        );
    }
}
