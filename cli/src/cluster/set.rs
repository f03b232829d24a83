//! `kubectl pg cluster set`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::LocalObjectReference;
use pg_api::PostgresCluster;
use pg_api::cron::Cron;
use serde_json::json;

use super::create::Create;
use super::upgrade;
use super::wait::{Subject, WaitFlag, is_ready};
use crate::archive::create::loss_by_shortening;
use crate::backup::retention::loss_by_changing;
use crate::error::{Error, Result};
use crate::kubernetes::Session;
use crate::set::{Set, Settable, Setting};

#[derive(clap::Args)]
pub struct SetCluster {
    #[command(flatten)]
    set: Set<PostgresCluster>,
    #[command(flatten)]
    wait: WaitFlag,
}

impl SetCluster {
    pub async fn run(self, session: &Session) -> Result {
        self.set.require_store(session, "/backupStore").await?;
        let cluster = self.set.run(session).await?;
        self.wait
            .wait_and_report(session, cluster, Subject::Spec, "changed", is_ready)
            .await
    }
}

impl Settable for PostgresCluster {
    type Flags = Create;

    fn settings() -> Vec<Setting> {
        vec![
            Setting::one::<String>("version", "version"),
            Setting::one::<String>("storage-size", "storageSize"),
            Setting::new("parameter", "parameters", |matches, id| {
                let pairs = matches
                    .get_many::<(String, String)>(id)
                    .into_iter()
                    .flatten();
                json!(BTreeMap::from_iter(pairs.cloned()))
            }),
            Setting::one::<String>("memory", "pod.resources.limits.memory"),
            Setting::one::<String>("image", "pod.image"),
            Setting::list::<LocalObjectReference>("image-pull-secret", "pod.imagePullSecrets"),
            Setting::one::<String>("tls-secret", "tlsSecret"),
            Setting::one::<String>("backup-schedule", "backupSchedule"),
            Setting::one::<String>("time-zone", "backupTimeZone"),
            Setting::one::<i32>("verify-every", "backupVerify.every").removing("backupVerify"),
            Setting::one::<i32>("lease-seconds", "leaseSeconds"),
            Setting::one::<String>("backup-store", "backupStore"),
            Setting::one::<i32>("keep-last", "backupRetention.keepLast"),
            Setting::one::<i32>("keep-hourly", "backupRetention.keepHourly"),
            Setting::one::<i32>("keep-daily", "backupRetention.keepDaily"),
            Setting::one::<i32>("keep-weekly", "backupRetention.keepWeekly"),
            Setting::one::<i32>("keep-monthly", "backupRetention.keepMonthly"),
            Setting::one::<i32>("keep-yearly", "backupRetention.keepYearly"),
            Setting::new("archive", "archive", |_, _| json!({})),
            Setting::one::<i64>("keep-for", "archive.keepForSeconds"),
            Setting::one::<String>("base-cron", "archive.baseCron"),
            Setting::one::<i64>("upload-every", "archive.uploadEverySeconds"),
            Setting::one::<bool>("verify", "archive.verify"),
            Setting::one::<i32>("event-rows", "archive.eventRows"),
        ]
    }

    fn admit(&self, before: &Self) -> Result<Option<String>> {
        let spec = &self.spec;
        spec.validate()?;
        upgrade::refuse_a_newer_major(before, &spec.version)?;
        if let Some(cron) = &spec.backup_schedule {
            Cron::parse(cron, spec.time_zone())?;
        }

        let needs_a_schedule = (spec.backup_time_zone.is_some()
            && spec.backup_time_zone != before.spec.backup_time_zone)
            || (spec.backup_verify.is_some() && spec.backup_verify != before.spec.backup_verify);
        if needs_a_schedule && spec.backup_schedule.is_none() {
            return Err(Error::new(
                "--time-zone and --verify-every need a schedule",
                "add --backup-schedule",
            ));
        }

        let of_archive = match (&before.spec.archive, &spec.archive) {
            (Some(before), Some(after)) => loss_by_shortening(before, after),
            (Some(_), None) => Some("This STOPS archiving. What is in the bucket stays.".into()),
            (None, _) => None,
        };
        let of_schedule = loss_by_changing(&before.spec.backup_retention, &spec.backup_retention);
        let has_had_backups = before.spec.backup_schedule.is_some();
        let warnings = Vec::from_iter(
            of_archive
                .into_iter()
                .chain(of_schedule.filter(|_| has_had_backups)),
        );
        Ok((!warnings.is_empty()).then(|| warnings.join("\n")))
    }
}
