//! The settings that `kubectl pg schedule set` changes.

use pg_api::BackupSchedule;
use pg_api::cron::Cron;
use pg_api::retention::Retention;
use pg_api::verification::Depth;
use serde_json::{Value, json};

use super::create::{Create, admit_copies, refuse_if_owned, report};
use crate::backup::retention::loss_by_changing;
use crate::error::Result;
use crate::kubernetes::Session;
use crate::set::{Set, Settable, Setting};

impl Settable for BackupSchedule {
    type Flags = Create;

    fn settings() -> Vec<Setting> {
        vec![
            Setting::one::<String>("cron", "cron"),
            Setting::one::<String>("time-zone", "timeZone"),
            Setting::new("verify", "verify", |_, _| json!({})),
            Setting::one::<i32>("verify-every", "verify.every"),
            Setting::new("verify-quick", "verify.depth", |_, _| json!(Depth::Quick)),
            Setting::one::<String>("store", "backup.store"),
            Setting::one::<String>("copy-to", "copyTo.store").removing("copyTo"),
            Setting::one::<Retention>("copy-keep", "copyTo.retention"),
            Setting::list::<String>("database", "backup.databases"),
            Setting::one::<bool>("all-databases", "backup.allDatabases"),
            Setting::list::<String>("schema", "backup.schemas"),
            Setting::list::<String>("table", "backup.tables"),
            Setting::list::<String>("exclude-schema", "backup.excludeSchemas"),
            Setting::list::<String>("exclude-table", "backup.excludeTables"),
            Setting::list::<String>("exclude-table-data", "backup.excludeTableData"),
            Setting::one::<bool>("incremental", "backup.incremental"),
            Setting::one::<i64>("reread-after", "backup.rereadAfterSeconds"),
            Setting::one::<bool>("no-split", "backup.splitTables"),
            Setting::one::<i64>("max-rate", "backup.maxBytesPerSecond"),
            Setting::one::<i64>("give-way-after", "backup.giveWayAfterSeconds"),
            Setting::one::<i32>("jobs", "backup.jobs"),
            Setting::one::<i64>("deadline", "backup.deadlineSeconds"),
            Setting::one::<i32>("keep-last", "retention.keepLast"),
            Setting::one::<i32>("keep-hourly", "retention.keepHourly"),
            Setting::one::<i32>("keep-daily", "retention.keepDaily"),
            Setting::one::<i32>("keep-weekly", "retention.keepWeekly"),
            Setting::one::<i32>("keep-monthly", "retention.keepMonthly"),
            Setting::one::<i32>("keep-yearly", "retention.keepYearly"),
        ]
    }

    fn admit(&self, before: &Self) -> Result<Option<String>> {
        refuse_if_owned(before)?;
        Cron::parse(&self.spec.cron, &self.spec.time_zone)?;
        let backup = &self.spec.backup;
        backup.selection.validate()?;
        backup.method.admit(&backup.selection, &backup.reading)?;
        let of_originals = loss_by_changing(&before.spec.retention, &self.spec.retention);
        let keeps_copying = before.spec.copy_to.is_some() && self.spec.copy_to.is_some();
        let of_copies = loss_by_changing(before.retention_of_copies(), self.retention_of_copies())
            .filter(|_| keeps_copying)
            .map(|warning| format!("In its second store: {warning}"));
        let warnings = Vec::from_iter(of_originals.into_iter().chain(of_copies));
        Ok((!warnings.is_empty()).then(|| warnings.join("\n")))
    }
}

pub async fn run(mut set: Set<BackupSchedule>, session: &Session) -> Result {
    set.require_store(session, "/backup/store").await?;
    // The rules of --copy-keep replace all the old ones.
    if let Some(Value::Object(rules)) = set.changes.pointer_mut("/copyTo/retention") {
        for rule in ["Last", "Hourly", "Daily", "Weekly", "Monthly", "Yearly"] {
            rules.entry(format!("keep{rule}")).or_insert(Value::Null);
        }
    }
    let given = |pointer| set.changes.pointer(pointer).and_then(Value::as_str);
    if let Some(second) = given("/copyTo/store") {
        let schedule = set.object(session).await?;
        let first = given("/backup/store").unwrap_or(&schedule.spec.backup.store);
        admit_copies(session, first, second).await?;
    }
    report(session, &set.run(session).await?)
}
