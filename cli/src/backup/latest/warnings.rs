//! Reasons why the latest backup may not hold what the user expects.

use kube::ResourceExt;
use pg_api::Backup;
use pg_api::coverage::Coverage;
use pg_api::health::History;

use crate::connection::complete_filter;

/// `candidates` are the backups that could have been the latest, newest first.
pub fn about(backup: &Backup, candidates: &[&Backup], all: &[Backup]) -> Vec<String> {
    let mut warnings = Vec::new();
    if backup.is_partial() {
        let name = backup.name_any();
        let partial = complete_filter::describe_partial(backup);
        warnings.push(format!("backup {name:?} {partial}"));
    }
    warnings.extend(lost_rows(backup, candidates));
    let is_predecessor = |other: &&Backup| {
        other.spec.store == backup.spec.store
            && other.source() == backup.source()
            && other.started_at() <= backup.started_at()
    };
    let history = History::new(all.iter().filter(is_predecessor));
    if let Some((failed, failure)) = history.failed_verification()
        && failed.uid() != backup.uid()
    {
        let failed = failed.name_any();
        let cause = failure.cause;
        warnings.push(format!(
            "no backup has passed a verification since {failed:?} failed one: {cause}"
        ));
    }
    warnings
}

/// A warning if the backup has no rows, although an older one has.
pub fn lost_rows(backup: &Backup, newest_first: &[&Backup]) -> Option<String> {
    let older = last_with_rows(backup, newest_first)?.name_any();
    let name = backup.name_any();
    Some(format!(
        "backup {name:?} has NO ROWS; the last backup with rows is {older:?}"
    ))
}

/// If all the backup's databases are empty, this is the newest older backup in which one has rows.
fn last_with_rows<'a>(backup: &Backup, newest_first: &[&'a Backup]) -> Option<&'a Backup> {
    let databases = Coverage::of(backup)?.databases;
    if backup.is_physical() || databases.iter().any(|database| database.rows > 0) {
        return None;
    }
    let has_rows = |older: Coverage| {
        databases
            .iter()
            .filter_map(|database| older.database(&database.name))
            .any(|database| database.rows > 0)
    };
    newest_first
        .iter()
        .copied()
        .filter(|other| other.started_at() <= backup.started_at())
        .find(|older| Coverage::of(older).is_some_and(has_rows))
}
