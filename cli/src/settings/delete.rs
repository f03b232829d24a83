//! `connection delete` and `store delete`. Neither touches a database or a bucket.

use kube::ResourceExt;
use pg_api::cluster::names::LABEL_CLUSTER;
use pg_api::names::LABEL_POLICY;
use pg_api::{Backup, BackupSchedule};
use pg_core::text;

use super::Settings;
use crate::error::{Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::prompt::Confirmation;

#[derive(clap::Args)]
pub struct Delete {
    /// Its name.
    #[arg(value_parser = object_name)]
    name: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Delete {
    pub async fn run<K: Settings>(self, session: &Session) -> Result {
        let object = session.get::<K>(&self.name).await?;
        let subject = format!("{} {:?}", K::COMMAND, self.name);
        if let Some(owner) = object.labels().get(LABEL_CLUSTER) {
            return Err(Error::new(
                format!("{subject} is part of cluster {owner:?}"),
                "it is deleted together with the cluster",
            ));
        }

        let schedules = session.list::<BackupSchedule>().await?;
        let uses_it = |schedule: &&BackupSchedule| K::is_used_by(&self.name, schedule);
        if let Some(schedule) = schedules.iter().find(uses_it) {
            let cause = format!("schedule {:?} needs {subject}", schedule.name_any());
            return Err(Error::new(cause, hint_for_schedule(session, schedule)));
        }

        let mut backups = session.list::<Backup>().await?;
        backups.retain(|backup| K::name_in_backup(backup) == self.name);
        if !backups.is_empty() {
            let count = text::count(backups.len() as i64, "backup");
            let warning = format!(
                "{subject} has {count}. The data stays in the bucket, but you may have to add the \
                 {} again to restore it.",
                K::COMMAND
            );
            self.confirmation.ask(session, &warning)?;
        }
        session.delete(&object).await?;
        output::changed(session, &object, "deleted")
    }
}

fn hint_for_schedule(session: &Session, schedule: &BackupSchedule) -> String {
    if schedule.labels().contains_key(LABEL_POLICY) {
        let connection = &schedule.spec.backup.connection;
        let opt_out = session.command(&format!("connection set {connection} --opt-out REASON"));
        return format!("first leave its policy: {opt_out}");
    }
    if let Some(archive) = &schedule.spec.backup.archive {
        let delete = session.command(&format!("archive delete {archive}"));
        return format!("first delete its archive: {delete}");
    }
    match schedule.labels().get(LABEL_CLUSTER) {
        Some(owner) => {
            format!("first set spec.backupStore to another store: kubectl edit pgcluster {owner}")
        }
        None => {
            let delete = session.command(&format!("schedule delete {}", schedule.name_any()));
            format!("first delete the schedule: {delete}")
        }
    }
}
