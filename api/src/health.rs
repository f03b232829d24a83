//! How well a connection or a schedule is backed up, for the metrics and for people.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use crate::connection::PostgresConnection;
pub use crate::history::History;
use crate::schedule::BackupSchedule;

const DAY_SECONDS: i64 = 24 * 3600;
/// How many of a schedule's next runs are searched for its longest interval.
const RUNS_SEARCHED: usize = 14;
/// The time that a due backup gets to finish.
const SLACK_SECONDS: i64 = 2 * 3600;

pub fn schedules_of<'a>(
    schedules: impl IntoIterator<Item = &'a BackupSchedule>,
    connection: &PostgresConnection,
) -> Vec<&'a BackupSchedule> {
    let backs_it_up = |schedule: &&BackupSchedule| {
        schedule.spec.backup.connection == connection.name_any()
            && schedule.namespace() == connection.namespace()
    };
    schedules.into_iter().filter(backs_it_up).collect()
}

/// How old a connection's newest good backup may be, in seconds. `None` if it needs no backups.
pub fn overdue_after(
    connection: &PostgresConnection,
    schedules: &[&BackupSchedule],
    now: Timestamp,
) -> Option<i64> {
    if let Some(seconds) = connection.spec.overdue_after_seconds {
        return (seconds > 0).then_some(seconds);
    }
    let intervals = schedules
        .iter()
        .filter_map(|schedule| longest_interval(schedule, now));
    let of_most_frequent_schedule = intervals.min().unwrap_or(0);
    Some(of_most_frequent_schedule.max(DAY_SECONDS) + SLACK_SECONDS)
}

/// The most seconds between two of the schedule's next runs.
fn longest_interval(schedule: &BackupSchedule, now: Timestamp) -> Option<i64> {
    let cron = schedule.cron().ok()?;
    let runs: Vec<i64> = cron
        .runs_after(now)
        .take(RUNS_SEARCHED)
        .map(Timestamp::as_second)
        .collect();
    runs.windows(2).map(|pair| pair[1] - pair[0]).max()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schedule::BackupScheduleSpec;

    fn overdue_after_hours(crons: &[&str], configured_seconds: Option<i64>) -> Option<i64> {
        let schedule = |cron: &&str| {
            let spec = BackupScheduleSpec {
                cron: cron.to_string(),
                time_zone: "UTC".into(),
                ..Default::default()
            };
            BackupSchedule::new("s", spec)
        };
        let schedules: Vec<_> = crons.iter().map(schedule).collect();
        let mut connection = PostgresConnection::new("db", Default::default());
        connection.spec.overdue_after_seconds = configured_seconds;
        let seconds = overdue_after(
            &connection,
            &Vec::from_iter(&schedules),
            Timestamp::UNIX_EPOCH,
        )?;
        Some(seconds / 3600)
    }

    #[test]
    fn a_connection_is_overdue_after_a_day_unless_its_schedules_are_rarer() {
        assert_eq!(overdue_after_hours(&[], None), Some(26));
        assert_eq!(overdue_after_hours(&["@hourly"], None), Some(26));
        assert_eq!(overdue_after_hours(&["@weekly", "@daily"], None), Some(26));
        assert_eq!(overdue_after_hours(&["0 2 * * 1-5"], None), Some(74));
    }

    #[test]
    fn a_connection_can_set_its_own_limit_or_none() {
        assert_eq!(overdue_after_hours(&[], Some(7200)), Some(2));
        assert_eq!(overdue_after_hours(&[], Some(0)), None);
    }
}
