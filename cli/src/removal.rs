//! `connection delete` and `store delete`. Neither touches a database or a bucket.

use kube::ResourceExt;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::{Backup, BackupSchedule, text};

use crate::check::Settings;
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::prompt::Consent;

#[derive(clap::Args)]
pub struct Delete {
    /// Its name.
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    consent: Consent,
}

impl Delete {
    /// `ours` picks, from the names of a connection and a store, the one of this kind.
    pub async fn run<K: Settings>(
        self,
        session: &Session,
        ours: fn([&String; 2]) -> &String,
    ) -> Result {
        let (object, subject) = (
            session.get::<K>(&self.name).await?,
            format!("{} {:?}", K::COMMAND, self.name),
        );
        if let Some(owner) = object.labels().get(LABEL_CLUSTER) {
            return Err(Error::new(
                format!("{subject} is part of cluster {owner:?}"),
                "it goes when the cluster does",
            ));
        }
        let schedules = session.list::<BackupSchedule>().await?;
        let needs_it = |one: &&BackupSchedule| {
            *ours([&one.spec.backup.connection, &one.spec.backup.store]) == self.name
        };
        if let Some(schedule) = schedules.iter().find(needs_it) {
            let hint = match schedule.labels().get(LABEL_CLUSTER) {
                Some(owner) => format!(
                    "first name another in spec.backupStore: kubectl edit pgcluster {owner}"
                ),
                None => format!(
                    "first: {}",
                    session.command(&format!("schedule delete {}", schedule.name_any()))
                ),
            };
            return Err(Error::new(
                format!("schedule {:?} needs {subject}", schedule.name_any()),
                hint,
            ));
        }
        let mut backups = session.list::<Backup>().await?;
        backups.retain(|backup| *ours([&backup.spec.connection, &backup.spec.store]) == self.name);
        if !backups.is_empty() {
            let count = text::count(backups.len().try_into().unwrap_or(i64::MAX), "backup");
            let what = format!(
                "{subject} has {count}. Nothing leaves the bucket, but a restore may need it added again."
            );
            self.consent.require(session, &what)?;
        }
        session.delete(&object).await?;
        output::changed(session, &object, "deleted")
    }
}
