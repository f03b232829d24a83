//! Recording what a verification or a restore has learned about a backup, in the bucket and in the
//! Backup's status.

use chrono::Utc;
use pg_api::backup::BackupStatus;
use pg_api::condition::{self, Statement, VERIFIED};
use pg_api::verification::Verified;
use pg_api::{Backup, Run};
use pg_core::store::StoreMode;
use pg_core::{Failure, Reason, Result};
use pg_repository::Catalog;
use pg_repository::marks::{self, Verdict};

use super::api_server::{self, PATIENCE_AT_END, retry, send};
use super::context::Context;
use super::status;

/// The reasons of a verification that passed. One that failed has a [`Reason`].
pub const RESTORED: &str = "Restored";
pub const HASHES_MATCH: &str = "HashesMatch";

pub struct Recorder<'a> {
    pub context: &'a Context,
    pub catalog: &'a Catalog,
    /// The Backup's name.
    pub backup: &'a str,
    /// The folder that was read.
    pub url: &'a str,
}

impl Recorder<'_> {
    pub async fn record(
        &self,
        reason: &str,
        message: String,
        restore_seconds: Option<i64>,
    ) -> Result<()> {
        let Context { task, tracker, .. } = self.context;
        let verdict = Verdict {
            at: Utc::now(),
            reason: reason.into(),
            restore_seconds,
            location: Some(marks::location(self.url, task.store.endpoint.as_deref())),
        };
        tracker.unless_stopped(self.write(&verdict, message)).await
    }

    pub async fn record_failure(&self, failure: &Failure) -> Result<()> {
        self.record(&failure.reason.to_string(), failure.to_string(), None)
            .await
    }

    /// Damage that a restore has found counts as a failed verification.
    pub async fn record_damage(&self, damage: &Failure) {
        let hint = "take a new backup; or, if the store has the wrong URL or endpoint, correct it \
                    and verify this backup";
        if let Err(failure) = self.record_failure(&damage.clone().with_hint(hint)).await {
            let cause = failure.cause;
            let warning = format!("the backup could not be marked as damaged: {cause}");
            self.context.tracker.warn(warning);
        }
    }

    async fn write(&self, verdict: &Verdict, message: String) -> Result<()> {
        let api = api_server::api::<Backup>(&self.context.task).await?;
        let backup = retry(PATIENCE_AT_END, || send(api.get(self.backup))).await?;
        let Some(before) = &backup.status else {
            return Ok(());
        };
        let is_same_folder = before.url.as_deref() == Some(self.url);
        if !is_same_folder || !may_replace_verdict(&verdict.reason, &backup) {
            return Ok(());
        }
        self.mark_in_bucket(verdict).await;

        let mut status = BackupStatus::default();
        add_to_status(&mut status, &backup, verdict, message);
        if status.verified.is_none() {
            status.verified = before.verified.clone();
        }
        let apply = || api_server::apply_status(&api, &backup, "verification", &status);
        retry(PATIENCE_AT_END, apply).await
    }

    /// Only in a folder that exists, that is this namespace's own, and that may be written.
    async fn mark_in_bucket(&self, verdict: &Verdict) {
        let Context { task, tracker, .. } = self.context;
        let is_missing = verdict.failure_reason() == Some(Reason::BackupNotFound);
        if is_missing || task.store.mode == StoreMode::ReadOnly {
            return;
        }
        let Ok(folder) = self.catalog.folder_in_namespace(&task.namespace, self.url) else {
            return;
        };
        if let Err(failure) = folder.mark_verdict(verdict).await {
            let cause = failure.cause;
            tracker.warn(format!("the result is not recorded in the bucket: {cause}"));
        }
    }
}

/// A verdict of damage stays until the backup passes a test that could have found that damage.
fn may_replace_verdict(reason: &str, backup: &Backup) -> bool {
    let Some(verified) = condition::find(backup.conditions(), VERIFIED) else {
        return true;
    };
    let before = verified.reason.as_str();
    let is_damage = |reason: &str| reason.parse().is_ok_and(Reason::is_damage);
    match reason {
        RESTORED => true,
        HASHES_MATCH if before == HASHES_MATCH => true,
        HASHES_MATCH => {
            // A quick check counts the rows of a backup that is not encrypted, and compares none.
            let has_counted_rows = backup
                .status
                .as_ref()
                .is_some_and(|status| !status.encrypted);
            let needs_comparison =
                before.parse() == Ok(Reason::ContentDiffers) || backup.is_physical();
            is_damage(before) && has_counted_rows && !needs_comparison
        }
        _ => is_damage(reason) || !is_damage(before),
    }
}

/// A verdict may come from a bucket, so one with an unknown reason is left out.
pub fn add_to_status(
    status: &mut BackupStatus,
    backup: &Backup,
    verdict: &Verdict,
    message: String,
) {
    let is_verified = match verdict.reason.as_str() {
        RESTORED => Some(true),
        HASHES_MATCH => None,
        _ if verdict.failure_reason().is_some() => Some(false),
        _ => return,
    };
    let at = status::time(verdict.at);
    let statement = Statement::new(VERIFIED, is_verified, &verdict.reason, message);
    let condition = statement.condition(&[], backup.metadata.generation, at.0);
    status.run.conditions.push(condition);
    status.verified = verdict.restore_seconds.map(|restore_seconds| Verified {
        at,
        restore_seconds,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backup_with_verdict(reason: &str) -> Backup {
        let mut backup = Backup::new("b", Default::default());
        let mut status = BackupStatus::default();
        let verdict = Verdict {
            at: Utc::now(),
            reason: reason.into(),
            restore_seconds: None,
            location: None,
        };
        add_to_status(&mut status, &backup, &verdict, String::new());
        backup.status = Some(status);
        backup
    }

    #[test]
    fn a_weaker_test_never_clears_damage() {
        for (before, new, expected) in [
            ("ContentDiffers", "WrongKey", false),
            ("ContentDiffers", "DatabaseError", false),
            ("ContentDiffers", HASHES_MATCH, false),
            ("ContentDiffers", RESTORED, true),
            ("BackupDamaged", HASHES_MATCH, true),
            (RESTORED, HASHES_MATCH, false),
            (RESTORED, "CheckFailed", true),
            (RESTORED, "BackupDamaged", true),
        ] {
            let replaces = may_replace_verdict(new, &backup_with_verdict(before));
            assert_eq!(replaces, expected, "{new} after {before}");
        }
    }
}
