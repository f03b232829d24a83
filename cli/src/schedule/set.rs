//! The settings that `kubectl pg schedule set` changes.

use pg_api::BackupSchedule;
use pg_api::cron::Cron;
use pg_api::verification::Depth;
use serde_json::json;

use super::create::{Create, refuse_if_owned};
use crate::error::Result;
use crate::set::{Settable, Setting};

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
        Ok(crate::backup::retention::loss_by_changing(
            &before.spec.retention,
            &self.spec.retention,
        ))
    }
}
