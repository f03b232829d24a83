//! `kubectl pg cluster create`.

use k8s_openapi::api::core::v1::LocalObjectReference;
use kube::ResourceExt;
use pg_api::archive::ArchiveSettings;
use pg_api::cluster::record::LEASE_SECONDS;
use pg_api::cluster::{MAX_INSTANCES, PostgresClusterSpec};
use pg_api::cron::Cron;
use pg_api::pod::{Amount, PodSettings, Resources};
use pg_api::retention::Retention;
use pg_api::schedule::Verify;
use pg_api::{Backup, BackupStore, PostgresCluster};
use pg_core::text;

use super::recovery::{self, RecoveryFlags};
use super::wait::{Subject, WaitFlag, is_ready};
use crate::backup::{latest, missing_databases};
use crate::error::{Error, Result};
use crate::flags::{number_in, object_name, object_reference};
use crate::kind::nightly_schedule_arguments;
use crate::kubernetes::Session;
use crate::{archive, output, terminal};

const NEWEST_MAJOR: u32 = 18;
const EXAMPLES: &str = "\
Examples:
  kubectl pg cluster create shop --version 16 --storage-size 100Gi \\
    --backup-schedule '0 4 * * *' --keep-daily 14

  # Move into a cluster, from a backup of any server
  kubectl pg cluster create shop --version 18 --from-backup latest --from prod

  # Archive a cluster, and later get it back as it was ten minutes before
  kubectl pg cluster create shop --archive --keep-for 14d
  kubectl pg cluster create rescue --from shop --at 10m";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("source").args(["from_backup", "at"]).multiple(true))]
#[command(group = clap::ArgGroup::new("needs_store").args(["backup_schedule", "archive"]).multiple(true))]
pub struct Create {
    /// The cluster's name. Applications connect to NAME-rw, with the Secret NAME-app.
    #[arg(value_parser = object_name)]
    name: String,
    /// The number of instances. With three or more, a failover loses no acknowledged commit.
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = number_in(1..=MAX_INSTANCES))]
    instances: i32,
    /// The PostgreSQL version, such as 16 or 16.2 [default: the backup's major version, or 18]
    #[arg(long)]
    version: Option<String>,
    /// The size of each instance's volume.
    #[arg(long, value_name = "SIZE", default_value = "10Gi", value_parser = quantity)]
    storage_size: String,
    /// The volumes' storage class.
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    storage_class: Option<String>,
    /// Start with the databases and roles of this backup. It can be `latest`, or a base backup.
    #[arg(long, value_name = "BACKUP", value_parser = object_name)]
    from_backup: Option<String>,
    /// The connection that was backed up or archived [default: the only one that has backups]
    #[arg(long, value_name = "CONNECTION", value_parser = object_name, requires = "source")]
    from: Option<String>,
    /// The namespace that took the backup. `latest` needs this if backups come from several.
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name, requires = "source")]
    from_namespace: Option<String>,
    #[command(flatten)]
    recovery: RecoveryFlags,
    /// The database that the role `app` uses [default: app, or the backup's database]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// A setting of postgresql.conf. It can be repeated.
    #[arg(long, value_name = "NAME=VALUE", value_parser = parameter)]
    parameter: Vec<(String, String)>,
    /// Each instance's memory [default: 256Mi requested, and up to 1Gi]
    #[arg(long, value_name = "SIZE", value_parser = quantity)]
    memory: Option<String>,
    /// An image with PostgreSQL's programs on its PATH. The default comes from Docker Hub, and its
    /// tag also names a Debian release, as in 18-trixie [default: postgres:VERSION]
    #[arg(long)]
    image: Option<String>,
    /// A Secret for pulling the image, besides the installation's. It can be repeated.
    #[arg(long, value_name = "SECRET", value_parser = object_reference)]
    image_pull_secret: Vec<LocalObjectReference>,
    /// The user ID of the image's postgres user. With 0, the platform chooses the ID, as OpenShift
    /// requires [default: 999]
    #[arg(long, value_name = "ID", value_parser = number_in(0..=i32::MAX))]
    run_as_user: Option<i32>,
    /// A kubernetes.io/tls Secret with the server's certificate [default: a generated one]
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    tls_secret: Option<String>,
    /// How long the replicas wait for a silent primary before they replace it, from 3 to 60 [default: 8]
    #[arg(long, value_name = "SECONDS", value_parser = number_in(LEASE_SECONDS))]
    lease_seconds: Option<i32>,
    /// Take a backup at once, and then on this cron schedule.
    #[arg(long, value_name = "CRON")]
    backup_schedule: Option<String>,
    /// The time zone of --backup-schedule, and of the days that the --keep rules count [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "backup_schedule")]
    time_zone: Option<String>,
    /// Verify the first scheduled backup by restoring it, and then every Nth.
    #[arg(long, value_name = "N", value_parser = number_in(1..=10_000), requires = "backup_schedule")]
    verify_every: Option<i32>,
    /// Archive the WAL and take base backups, so that any moment can be recovered.
    #[arg(long)]
    archive: bool,
    /// The store for the backups and the archive [default: the only one]
    #[arg(long, value_name = "STORE", value_parser = object_name, requires = "needs_store")]
    backup_store: Option<String>,
    #[command(flatten)]
    wait: WaitFlag,
    #[command(flatten)]
    retention: Retention,
    #[command(flatten, next_help_heading = "With --archive")]
    archive_settings: ArchiveSettings,
}

/// Converts a size to Mi or Gi, the units that the schema accepts. It rounds up.
fn quantity(typed: &str) -> Result<String, &'static str> {
    const MEBIBYTE: u64 = 1 << 20;
    /// The schema accepts at most six digits.
    const MOST_MEBIBYTES: u64 = 999_999;
    let bytes = text::parse_size(typed)
        .ok()
        .and_then(|bytes| u64::try_from(bytes).ok());
    let mebibytes = match bytes {
        Some(bytes) if bytes >= 64 * MEBIBYTE => bytes.div_ceil(MEBIBYTE),
        _ => return Err("write a size of at least 64Mi, such as 500Mi or 10Gi"),
    };
    if mebibytes.is_multiple_of(1024) || mebibytes > MOST_MEBIBYTES {
        Ok(format!("{}Gi", mebibytes.div_ceil(1024)))
    } else {
        Ok(format!("{mebibytes}Mi"))
    }
}

fn parameter(typed: &str) -> Result<(String, String), &'static str> {
    let (name, value) = typed.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().into(), value.trim().into()))
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        if self.backup_schedule.is_none() && self.retention != Retention::default() {
            return Err(Error::new(
                "a --keep rule needs a backup schedule",
                "add --backup-schedule '0 4 * * *'",
            ));
        }
        if !self.archive && self.archive_settings != ArchiveSettings::default() {
            return Err(Error::new(
                "--keep-for, --base-cron, --upload-every, --verify and --event-rows are settings of \
                 an archive",
                "add --archive",
            ));
        }
        let source = recovery::Source {
            backup: self.from_backup.as_deref(),
            connection: self.from.as_deref(),
            namespace: self.from_namespace.as_deref(),
        };
        let plan = self.recovery.plan(session, source).await?;
        let backup = match &plan {
            Some(plan) => Some(plan.base.clone()),
            None => self.source_backup(session).await?,
        };
        let backup_store = self.backup_store(session).await?;
        let mut spec = self.spec(backup.as_ref(), backup_store);
        if let Some(plan) = &plan {
            plan.apply_to(&self.name, &mut spec, session).await?;
        }
        spec.validate()?;
        let cluster = session
            .create(PostgresCluster::new(&self.name, spec))
            .await?;
        let waits = self.wait.should_wait(session);
        if waits && plan.is_some() {
            recovery::follow(session, &cluster).await?;
        }
        self.wait
            .wait_and_report(session, cluster, Subject::Spec, "created", is_ready)
            .await?;
        if waits && self.archive {
            self.wait_for_the_archive(session).await?;
        }
        self.print_next_steps(session);
        Ok(())
    }

    async fn wait_for_the_archive(&self, session: &Session) -> Result {
        let archive =
            archive::wait::until_recoverable(session, session.get(&self.name).await?).await?;
        if output::is_human_readable(session) {
            archive::wait::report(session, &archive, "created")?;
        }
        Ok(())
    }

    /// The backup of `--from-backup`, if the new cluster can restore it.
    async fn source_backup(&self, session: &Session) -> Result<Option<Backup>> {
        let Some(name) = &self.from_backup else {
            return Ok(None);
        };
        let criteria = latest::Criteria {
            connection: self.from.as_deref(),
            namespace: self.from_namespace.as_deref(),
            ..Default::default()
        };
        let backup = latest::to_restore(session, Some(name), &criteria).await?;
        // This fails if the backup has no data to restore.
        backup.restorable_url()?;
        if let Some(version) = &self.version {
            refuse_downgrade(&backup, version)?;
        }
        missing_databases::warn(session, &backup).await;
        Ok(Some(backup))
    }

    /// Checks `--backup-schedule`, and returns the name of the store for it and for the archive.
    async fn backup_store(&self, session: &Session) -> Result<Option<String>> {
        match &self.backup_schedule {
            Some(cron) => drop(Cron::parse(
                cron,
                self.time_zone.as_deref().unwrap_or("UTC"),
            )?),
            None if self.archive => {}
            None => return Ok(None),
        }
        if session.is_client_dry_run() {
            return Ok(self.backup_store.clone());
        }
        let store: BackupStore = session
            .named_or_only(self.backup_store.as_deref(), "--backup-store")
            .await?;
        store.admit_backup()?;
        archive::create::require_a_key_to_verify(&self.archive_settings, &store)?;
        Ok(Some(store.name_any()))
    }

    fn spec(&self, backup: Option<&Backup>, backup_store: Option<String>) -> PostgresClusterSpec {
        let default_major = backup.map_or(NEWEST_MAJOR, Backup::major);
        let resources = self.memory.clone().map(|size| Resources {
            limits: [("memory".into(), Amount::String(size))].into(),
            ..Default::default()
        });
        PostgresClusterSpec {
            instances: self.instances,
            version: self.version.clone().unwrap_or(default_major.to_string()),
            storage_size: self.storage_size.clone(),
            storage_class_name: self.storage_class.clone(),
            database: self.database.clone(),
            parameters: self.parameter.iter().cloned().collect(),
            pod: PodSettings {
                image: self.image.clone(),
                image_pull_secrets: self.image_pull_secret.clone(),
                resources,
                ..Default::default()
            },
            run_as_user: self.run_as_user.map(Into::into),
            tls_secret: self.tls_secret.clone(),
            backup_schedule: self.backup_schedule.clone(),
            backup_time_zone: self.time_zone.clone(),
            backup_verify: self.verify_every.map(|every| Verify {
                every,
                ..Default::default()
            }),
            lease_seconds: self.lease_seconds,
            backup_store,
            backup_retention: self.retention.clone(),
            archive: self.archive.then(|| self.archive_settings.clone()),
            from_backup: backup.map(ResourceExt::name_any),
            ..Default::default()
        }
    }

    fn print_next_steps(&self, session: &Session) {
        if session.is_dry_run() || !output::is_human_readable(session) {
            return;
        }
        let name = &self.name;
        let how_to_connect = if self.from_backup.is_some() || self.recovery.has_time() {
            format!(
                "Applications connect to {name}-rw. The backup's roles keep their rights, so the \
                 role `app` in the Secret {name}-app has only the rights that it had in the \
                 backup. To grant it more, log in with the Secret {name}-superuser."
            )
        } else {
            format!("Applications connect to {name}-rw, with the Secret {name}-app.")
        };
        terminal::inform(&how_to_connect);
        let next = match self.backup_schedule {
            Some(_) => format!("cluster psql {name}"),
            None if self.archive || self.recovery.has_time() => format!("cluster psql {name}"),
            None => nightly_schedule_arguments(name),
        };
        output::suggest(session, &session.command(&next));
    }
}

fn refuse_downgrade(backup: &Backup, version: &str) -> Result {
    let backup_major = backup.major();
    let major = version
        .split('.')
        .next()
        .and_then(|major| major.parse::<u32>().ok());
    if major.is_some_and(|major| major < backup_major) {
        let name = backup.name_any();
        return Err(Error::new(
            format!(
                "backup {name:?} is of PostgreSQL {backup_major}, \
                 and cannot be restored into {version}"
            ),
            format!("use --version {backup_major} or later"),
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_taken_in_any_unit() {
        assert_eq!(quantity("10Gi").unwrap(), "10Gi");
        assert_eq!(quantity("10GB").unwrap(), "9537Mi");
        assert_eq!(quantity("1.5Gi").unwrap(), "1536Mi");
        assert_eq!(quantity("2T").unwrap(), "1863Gi");
        assert!(quantity("10").is_err());
    }
}
