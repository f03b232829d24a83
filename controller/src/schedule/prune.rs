//! Deletes the backups that a schedule no longer keeps. `pg_api::retention` says which those are.
//! This module decides whether it is safe to delete them now.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, COPIED};
use pg_api::health::History;
use pg_api::retention::{self, Situation};
use pg_api::schedule::ScheduleStatus;
use pg_api::{Backup, BackupSchedule, cron};

use super::verification;
use crate::caches::borrowed;
use crate::context::Context;
use crate::error::Result;
use crate::events;

/// Each deletion triggers another reconcile, which prunes the next batch.
const BATCH_SIZE: usize = 20;

pub async fn prune(
    schedule: &BackupSchedule,
    status: &ScheduleStatus,
    history: &History<'_>,
    in_namespace: &[&Backup],
    context: &Context,
) -> Result {
    let Ok(zone) = cron::zone(&schedule.spec.time_zone) else {
        return Ok(());
    };
    let stores = context.caches.stores.in_namespace_of(schedule);
    let restores = context.caches.restores.in_namespace_of(schedule);
    let situation = Situation {
        retention: &schedule.spec.retention,
        zone,
        stores: &borrowed(&stores),
        restores: &borrowed(&restores),
        installation: Some(&context.installation),
        now: Timestamp::now(),
    };
    let mut to_prune = backups_to_prune(schedule, status, history, &situation);
    to_prune.extend(copies_to_prune(
        schedule,
        status,
        history,
        in_namespace,
        &situation,
    ));
    to_prune.retain(|backup| !backup.is_being_copied(in_namespace));
    for backup in to_prune {
        delete_with_data(backup, context).await?;
        let message = format!("schedule {:?} no longer keeps it", schedule.name_any());
        events::publish(context, backup, "Pruned", &message).await;
    }
    Ok(())
}

/// Fails if the Backup has changed since it was read: someone may just have marked it to be kept.
pub async fn delete_with_data(backup: &Backup, context: &Context) -> Result {
    if !has_data(backup) {
        return context.delete_if_unchanged(backup).await;
    }
    let delete_data_too = pg_api::deletion::delete_data_patch(backup);
    let patched = context.merge_patch(backup, delete_data_too).await?;
    context.delete_if_unchanged(&patched).await
}

fn has_data(backup: &Backup) -> bool {
    backup.restorable_url().is_ok()
}

/// The backups to delete now, oldest first.
fn backups_to_prune<'a>(
    schedule: &BackupSchedule,
    status: &ScheduleStatus,
    history: &History<'a>,
    situation: &Situation,
) -> Vec<&'a Backup> {
    let may_delete_data = may_delete_data(schedule, status, history);
    no_longer_kept(
        retention::plan(history.0.iter().copied(), situation),
        may_delete_data,
    )
}

/// Nobody verifies each copy, so they are pruned only while the originals pass. The newest original
/// must have its copy first.
fn copies_to_prune<'a>(
    schedule: &BackupSchedule,
    status: &ScheduleStatus,
    originals: &History,
    in_namespace: &[&'a Backup],
    situation: &Situation,
) -> Vec<&'a Backup> {
    let may_delete_data = may_delete_data(schedule, status, originals)
        && originals.failed_verification().is_none()
        && condition::is_true(&status.conditions, COPIED);
    let plan = retention::plan_of_copies(schedule, in_namespace, situation);
    no_longer_kept(plan, may_delete_data)
}

fn no_longer_kept(
    newest_first: Vec<(&Backup, Vec<String>)>,
    may_delete_data: bool,
) -> Vec<&Backup> {
    newest_first
        .into_iter()
        .rev()
        .filter(|(_, reasons_to_keep)| reasons_to_keep.is_empty())
        .map(|(backup, _)| backup)
        .filter(|backup| may_delete_data || !has_data(backup))
        .take(BATCH_SIZE)
        .collect()
}

/// Data is deleted only while the schedule is known to work with its current spec.
fn may_delete_data(schedule: &BackupSchedule, status: &ScheduleStatus, history: &History) -> bool {
    let last_backup_is_good = history.last_finished().is_some_and(Backup::is_good);
    let spec_has_succeeded = Some(status.succeeded_generation) == schedule.metadata.generation;
    last_backup_is_good && spec_has_succeeded && !awaits_verification(schedule, status, history)
}

/// True if the backup that was last chosen for verification has no result, and no newer backup has
/// passed a full verification.
fn awaits_verification(
    schedule: &BackupSchedule,
    status: &ScheduleStatus,
    history: &History,
) -> bool {
    if schedule.spec.verify.is_none() {
        return false;
    }
    let newest_first = history.0.iter();
    newest_first
        .take_while(|backup| backup.verified_at().is_none())
        .filter(|backup| backup.metadata.name == status.last_verification)
        .any(|backup| !verification::has_result(backup))
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use serde_json::{from_value, json};

    use super::*;

    fn at(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    /// A schedule that keeps one backup. Each backup is named for the hour in which it started.
    struct Scenario {
        schedule: BackupSchedule,
        status: ScheduleStatus,
        backups: Vec<Backup>,
    }

    impl Scenario {
        fn with_successes(hours: RangeInclusive<i64>) -> Self {
            let schedule = json!({
                "metadata": {"name": "hourly", "namespace": "n", "generation": 1},
                "spec": {
                    "cron": "@hourly",
                    "backup": {"connection": "db", "store": "s"},
                    "retention": {"keepLast": 1},
                },
            });
            let mut scenario = Self {
                schedule: from_value(schedule).unwrap(),
                status: ScheduleStatus {
                    succeeded_generation: 1,
                    ..Default::default()
                },
                backups: Vec::new(),
            };
            scenario.add(hours, "Succeeded");
            scenario
        }

        fn add(&mut self, hours: RangeInclusive<i64>, phase: &str) {
            for hour in hours {
                let name = hour.to_string();
                let backup = json!({
                    "metadata": {"name": name, "uid": name, "namespace": "n"},
                    "spec": {"connection": "db", "store": "s"},
                    "status": {
                        "phase": phase,
                        "startedAt": at(hour),
                        "url": format!("s3://b/n/db/{hour}"),
                        "installation": "here",
                        "systemIdentifier": "1",
                        "databases": [
                            {"name": "app", "oid": 5, "tables": 1, "rows": 9, "bytes": 1},
                        ],
                    },
                });
                self.backups.push(from_value(backup).unwrap());
            }
        }

        fn pruned(&self) -> Vec<i64> {
            let store = json!({"metadata": {"name": "s"}, "spec": {"bucket": "b"}});
            let situation = Situation {
                retention: &self.schedule.spec.retention,
                zone: cron::zone("UTC").unwrap(),
                stores: &[&from_value(store).unwrap()],
                restores: &[],
                installation: Some("here"),
                now: at(100),
            };
            let history = History::new(&self.backups);
            let pruned = backups_to_prune(&self.schedule, &self.status, &history, &situation);
            let hour = |backup: &Backup| backup.name_any().parse().unwrap();
            pruned.into_iter().map(hour).collect()
        }
    }

    #[test]
    fn backups_are_pruned_oldest_first_and_in_batches() {
        assert_eq!(Scenario::with_successes(1..=3).pruned(), [1, 2]);
        let first_batch: Vec<_> = (1..=20).collect();
        assert_eq!(Scenario::with_successes(1..=30).pruned(), first_batch);
    }

    #[test]
    fn while_backups_fail_only_old_failures_are_pruned() {
        let mut scenario = Scenario::with_successes(1..=3);
        scenario.add(4..=10, "Failed");
        assert_eq!(scenario.pruned(), [4, 5]);
    }

    #[test]
    fn a_changed_spec_prunes_nothing_until_a_backup_has_succeeded_with_it() {
        let mut scenario = Scenario::with_successes(1..=3);
        scenario.schedule.metadata.generation = Some(2);
        assert!(scenario.pruned().is_empty());
        scenario.status.succeeded_generation = 2;
        assert_eq!(scenario.pruned(), [1, 2]);
    }

    #[test]
    fn nothing_is_pruned_until_the_last_verification_has_a_result() {
        let mut scenario = Scenario::with_successes(1..=3);
        scenario.schedule.spec.verify = Some(Default::default());
        scenario.status.last_verification = Some("3".into());
        assert!(scenario.pruned().is_empty());

        let passed = json!({
            "type": "Verified",
            "status": "True",
            "reason": "Verified",
            "message": "",
            "lastTransitionTime": at(4),
        });
        let newest = scenario.backups[2].status.as_mut().unwrap();
        newest.run.conditions.push(from_value(passed).unwrap());
        assert_eq!(scenario.pruned(), [1, 2]);
    }
}
