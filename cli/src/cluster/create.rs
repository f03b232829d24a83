//! `kubectl pg cluster create`.

use kube::ResourceExt;
use pg_api::cluster::{MAX_INSTANCES, PostgresClusterSpec};
use pg_api::cron::Cron;
use pg_api::pod::{Amount, PodSettings, Resources};
use pg_api::retention::Retention;
use pg_api::{Backup, BackupStore, PostgresCluster, text};

use super::Patience;
use crate::backup::{lacking, latest};
use crate::error::{Error, Result};
use crate::flags::{DryRun, object_name};
use crate::kubernetes::Session;
use crate::output;

const NEWEST_MAJOR: u32 = 18;
const EXAMPLES: &str = "\
Examples:
  kubectl pg cluster create shop --version 16 --storage-size 100Gi \\
    --backup-schedule '0 2 * * *' --keep-daily 14

  # The way to a newer major
  kubectl pg cluster create shop18 --version 18 --from-backup latest --from shop";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The cluster's name. Applications connect to NAME-rw, with the Secret NAME-app.
    #[arg(value_parser = object_name)]
    name: String,
    /// From three on, a failover loses no acknowledged commit.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(i32).range(1..=i64::from(MAX_INSTANCES)))]
    instances: i32,
    /// A major or a minor, such as 16 or 16.2 [default: the backup's major, or 18]
    #[arg(long)]
    version: Option<String>,
    /// The size of each instance's volume.
    #[arg(long, value_name = "SIZE", default_value = "10Gi", value_parser = quantity)]
    storage_size: String,
    /// The volumes' storage class.
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    storage_class: Option<String>,
    /// Begin with the databases and roles of this backup, or of `latest`.
    #[arg(long, value_name = "BACKUP", value_parser = object_name)]
    from_backup: Option<String>,
    /// The connection whose latest backup is meant [default: the only one that has backups]
    #[arg(long, value_name = "CONNECTION", value_parser = object_name, requires = "from_backup")]
    from: Option<String>,
    /// The namespace that its backups came from, where they are of several.
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name, requires = "from_backup")]
    from_namespace: Option<String>,
    /// The database of the role `app` [default: app, or the backup's]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// A setting of postgresql.conf. It can be repeated.
    #[arg(long, value_name = "NAME=VALUE", value_parser = parameter)]
    parameter: Vec<(String, String)>,
    /// Each instance's memory [default: 256Mi requested, and up to 1Gi]
    #[arg(long, value_name = "SIZE", value_parser = quantity)]
    memory: Option<String>,
    /// An image with PostgreSQL's programs on its PATH [default: postgres:VERSION]
    #[arg(long)]
    image: Option<String>,
    /// A kubernetes.io/tls Secret, in place of a generated certificate.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    tls_secret: Option<String>,
    /// Back it up at once, and then at these times, in UTC.
    #[arg(long, value_name = "CRON")]
    backup_schedule: Option<String>,
    /// The store for those backups [default: the only one]
    #[arg(long, value_name = "STORE", value_parser = object_name, requires = "backup_schedule")]
    backup_store: Option<String>,
    #[command(flatten)]
    patience: Patience,
    #[command(flatten)]
    retention: Retention,
}

/// In the units that the schema takes, and never less than was typed.
fn quantity(typed: &str) -> Result<String, String> {
    let bytes = text::parse_size(typed)
        .ok()
        .filter(|&bytes| bytes >= 64 << 20)
        .ok_or("write a size of at least 64Mi, such as 500Mi or 10Gi")?;
    let mebibytes = bytes.unsigned_abs().div_ceil(1 << 20);
    Ok(if mebibytes.is_multiple_of(1024) || mebibytes > 999_999 {
        format!("{}Gi", mebibytes.div_ceil(1024))
    } else {
        format!("{mebibytes}Mi")
    })
}

fn parameter(typed: &str) -> Result<(String, String), &'static str> {
    typed
        .split_once('=')
        .map(|(name, value)| (name.trim().into(), value.trim().into()))
        .ok_or("write it as NAME=VALUE")
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        if self.backup_schedule.is_none() && self.retention != Retention::default() {
            return Err(Error::new(
                "a --keep rule alone takes no backups",
                "also give --backup-schedule '0 2 * * *'",
            ));
        }
        let wanted = latest::Wanted {
            connection: self.from.as_deref(),
            namespace: self.from_namespace.as_deref(),
            ..Default::default()
        };
        let backup = match self.from_backup.as_deref() {
            Some(name) => Some(latest::choose(session, Some(name), &wanted).await?),
            None => None,
        };
        let version = self.version.unwrap_or(
            backup
                .as_ref()
                .map_or(NEWEST_MAJOR, Backup::major)
                .to_string(),
        );
        if let Some(backup) = &backup {
            backup.restorable_url()?;
            if version
                .split('.')
                .next()
                .and_then(|major| major.parse::<u32>().ok())
                .is_some_and(|major| major < backup.major())
            {
                let cause = format!(
                    "backup {:?} is of PostgreSQL {}, and cannot go into {version}",
                    backup.name_any(),
                    backup.major()
                );
                return Err(Error::new(
                    cause,
                    format!("give --version {} or later", backup.major()),
                ));
            }
            lacking::warn(session, backup).await;
        }
        let mut backup_store = self.backup_store;
        if let Some(cron) = &self.backup_schedule {
            Cron::parse(cron, "UTC")?;
            if session.flags.dry_run != DryRun::Client {
                backup_store = Some(
                    session
                        .choose::<BackupStore>(backup_store.as_deref(), "--backup-store")
                        .await?
                        .name_any(),
                );
            }
        }
        let resources = self.memory.map(|size| Resources {
            limits: [("memory".into(), Amount::String(size))].into(),
            ..Default::default()
        });
        let spec = PostgresClusterSpec {
            instances: self.instances,
            version,
            storage_size: self.storage_size,
            storage_class_name: self.storage_class,
            database: self.database,
            parameters: self.parameter.into_iter().collect(),
            pod: PodSettings {
                image: self.image,
                resources,
                ..Default::default()
            },
            tls_secret: self.tls_secret,
            backup_schedule: self.backup_schedule,
            backup_store,
            backup_retention: self.retention,
            from_backup: backup.map(|backup| backup.name_any()),
            ..Default::default()
        };
        spec.validate()?;
        let made = session
            .create(PostgresCluster::new(&self.name, spec))
            .await?;
        let (is_backed_up, is_restored) = (
            made.spec.backup_schedule.is_some(),
            made.spec.from_backup.is_some(),
        );
        self.patience
            .tell(session, made, "created", |_| true)
            .await?;
        let name = &self.name;
        if !session.is_dry_run() && output::is_for_people(session) {
            let login = if is_restored {
                format!(
                    "Applications connect to {name}-rw. The backup's roles keep their rights, so `app` of the Secret \
                     {name}-app can use only what it could there. {name}-superuser can grant it more."
                )
            } else {
                format!("Applications connect to {name}-rw, with the Secret {name}-app.")
            };
            eprint!("{}", output::hanging("", &login));
        }
        let schedule =
            format!("schedule create {name} --connection {name} --cron '0 2 * * *' --keep-daily 7");
        output::suggest(
            session,
            &session.command(&if is_backed_up {
                format!("cluster psql {name}")
            } else {
                schedule
            }),
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_size_is_taken_in_any_unit() {
        assert_eq!(
            ["10Gi", "10GB", "1.5Gi", "2T"].map(|size| super::quantity(size).unwrap()),
            ["10Gi", "9537Mi", "1536Mi", "1863Gi"]
        );
        assert!(super::quantity("10").is_err());
    }
}
