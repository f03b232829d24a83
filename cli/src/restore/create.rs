//! `kubectl pg restore create`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::backup::DatabaseSummary;
use pg_api::restore::{RestoreSpec, Source, Target};
use pg_api::{Backup, BackupStore, PostgresConnection, Restore, names};
use pg_core::Reason;
use pg_core::options::RestoreOptions;
use pg_core::replaced::TIME_TO_START;
use pg_core::time::{self, Moment, point_in_time};

use super::fallback;
use super::question;
use super::replace::Replacement;
use crate::archive::moment::{refuse_if_certainly_outside, why_latest_may_be_old};
use crate::archive::source::{SourceFlags, pinned};
use crate::backup::{latest, missing_databases};
use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::prompt::Confirmation;
use crate::run::start::{LimitFlags, StartFlags, generated_name};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  # A table was dropped: put it back into the live database
  kubectl pg restore create --backup latest --table orders

  # An UPDATE went wrong 2 hours ago: restore the earlier rows into a new table
  kubectl pg restore create --before 2h --table orders --into orders_before

  # A deleted customer, with their orders; --plan only says what it would do
  kubectl pg restore create --before 2h --table customers --missing-rows \\
    --where id=42 --with-children --plan

  # A table as it was at one second, from an archive
  kubectl pg restore create --at '2026-12-24 03:12:40' --table orders --into orders_before

  # The whole database, under a new name or in place of the live one
  kubectl pg restore create --backup latest --database copy
  kubectl pg restore create --backup latest --replace

  # Into another server, whose connection was added with --restore-from prod
  kubectl pg restore create --backup latest --from prod --to staging \\
    --database shop_staging --no-owner --no-acl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The restore's name [default: the target connection's name and the time]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// The backup's name, or `latest` for the newest good one.
    #[arg(long, value_parser = object_name, required_unless_present_any = ["before", "at"])]
    backup: Option<String>,
    /// Use the newest good backup from before this time: a date, a timestamp (in UTC, unless it has
    /// an offset), or how long ago, such as 2h.
    #[arg(long, value_name = "TIME", value_parser = point_in_time)]
    before: Option<Timestamp>,
    /// Restore the data as it was at this moment, from an archive: a timestamp (in UTC, unless it has an
    /// offset), how long ago, such as 5m, or latest.
    #[arg(long, value_name = "TIME", value_parser = time::moment, conflicts_with_all = ["backup", "before"])]
    at: Option<Moment>,
    /// The connection that was backed up. `latest` needs this if several connections have backups.
    #[arg(long, value_name = "CONNECTION", value_parser = object_name)]
    from: Option<String>,
    /// The namespace that took the backup. `latest` needs this if backups come from several.
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    from_namespace: Option<String>,
    /// With --at, the store to read, if several have base backups of the connection.
    #[arg(long, value_name = "STORE", value_parser = object_name, requires = "at")]
    from_store: Option<String>,
    /// The connection to restore into [default: the one that was backed up]
    #[arg(long, value_name = "CONNECTION", value_parser = object_name)]
    to: Option<String>,
    /// The database to restore into [default: its name in the backup, even if the connection names
    /// another database]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// The database to take from the backup, if the backup has several.
    #[arg(long, value_name = "NAME")]
    source_database: Option<String>,
    /// Restore every database of the backup, each under its own name.
    #[arg(long, conflicts_with_all = ["database", "source_database"])]
    all_databases: bool,
    #[command(flatten)]
    options: RestoreOptions,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    start: StartFlags,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        self.options.validate(self.all_databases)?;
        let backup = match self.at {
            Some(moment) => self.base_backup(session, moment).await?,
            None => self.logical_backup(session).await?,
        };
        let target = self.to.as_ref().unwrap_or(&backup.spec.connection);
        let connection = session.get::<PostgresConnection>(target).await?;
        connection.admit_restore(&backup.spec.connection)?;
        if self.options.missing_rows {
            connection.admit_changed_rows()?;
        }
        // This fails if the backup's store has been deleted.
        session.get::<BackupStore>(&backup.spec.store).await?;

        let name = match &self.name {
            Some(name) => name.clone(),
            None => generated_name(&format!("{target}-restore")),
        };
        let mut spec = self.spec(&backup, target);
        if self.at.is_some() && self.options.replace {
            name_the_source(&mut spec, &backup);
        }
        match backup.restorable_url() {
            // The base backup may be older than a database, so the Job checks the choice.
            Ok(_) if self.at.is_some() && !self.options.replace => {}
            Ok(_) => {
                self.check_databases(session, &spec, &backup, &connection)
                    .await?
            }
            // The restore will wait for the backup to finish.
            Err(failure) if failure.reason == Reason::BackupNotReady && !self.options.replace => {}
            Err(failure) => return Err(failure.into()),
        }
        let restore = Restore::new(&name, spec);
        let means_latest = self
            .backup
            .as_deref()
            .is_none_or(|name| name == names::LATEST);
        if !self.options.plan && self.at.is_none() {
            let may_fall_back = means_latest && self.start.waits(session);
            fallback::submit(session, &self.start, restore, &backup, may_fall_back).await
        } else if !self.options.plan {
            self.start.submit(session, restore).await
        } else if self.start.waits(session) {
            question::print_plan(session, &question::ask(session, restore).await?)
        } else {
            self.start
                .submit(session, question::harmless(restore))
                .await
        }
    }

    async fn logical_backup(&self, session: &Session) -> Result<Backup> {
        let criteria = latest::Criteria {
            connection: self.from.as_deref(),
            namespace: self.from_namespace.as_deref(),
            database: self.source_database.as_deref(),
            before: self.before,
        };
        let backup = latest::to_restore(session, self.backup.as_deref(), &criteria).await?;
        backup.admit_logical_restore()?;
        Ok(backup)
    }

    async fn base_backup(&self, session: &Session, moment: Moment) -> Result<Backup> {
        let flags = SourceFlags {
            from: self.from.clone(),
            from_namespace: self.from_namespace.clone(),
            from_store: self.from_store.clone(),
        };
        let source = flags.find(session, Some(moment)).await?;
        if let Moment::At(time) = moment {
            terminal::inform(&format!("as of {}", latest::in_utc_and_local_time(time)));
            refuse_if_certainly_outside(time, source.archive(), Timestamp::now())?;
        } else if let Some(warning) = why_latest_may_be_old(&source.base, &source.archives) {
            terminal::warn(&warning);
        }
        Ok(source.base)
    }

    fn spec(&self, backup: &Backup, target_connection: &str) -> RestoreSpec {
        let start_before = Time(Timestamp::now() + TIME_TO_START);
        RestoreSpec {
            source: Source {
                backup: backup.name_any(),
                database: self.source_database.clone(),
                all_databases: self.all_databases,
                at: self.at.map(pinned),
            },
            target: Target {
                connection: Some(target_connection.into()),
                database: self.database.clone(),
                ..Default::default()
            },
            start_before: self.options.replace.then_some(start_before),
            manner: self.options.clone(),
            undo: None,
            run: self.limits.settings(),
        }
    }

    /// Checks the choice of databases against the backup, and asks before one is replaced.
    async fn check_databases(
        &self,
        session: &Session,
        spec: &RestoreSpec,
        backup: &Backup,
        connection: &PostgresConnection,
    ) -> Result {
        let databases = databases_to_choose_from(spec, backup);
        let names: Vec<_> = databases
            .iter()
            .map(|database| database.name.as_str())
            .collect();
        let chosen = spec.choice().resolve(&names)?;
        if self.all_databases && self.at.is_none() {
            missing_databases::warn(session, backup).await;
        }
        if !self.options.replace {
            return Ok(());
        }
        for (source_index, target) in &chosen {
            connection.admit_replacement()?;
            let replacement = Replacement {
                spec,
                backup,
                source: &databases[*source_index],
                target,
            };
            if self.at.is_none() && matches!(self.backup.as_deref(), None | Some(names::LATEST)) {
                replacement.refuse_if_ambiguous(&session.list().await?)?;
            }
            if self.confirmation.is_needed(session) && !self.options.plan {
                let warning = replacement.warning(session, connection).await?;
                self.confirmation.ask(session, &warning)?;
            }
        }
        Ok(())
    }
}

/// Before a replacement the user is told which database it takes, so the Job must not choose another.
fn name_the_source(spec: &mut RestoreSpec, base: &Backup) {
    if spec.source.all_databases || spec.source.database.is_some() {
        return;
    }
    let status = base.status.clone().unwrap_or_default();
    let target = spec.target.database.clone();

    // On its own server, the target may be younger than the base backup.
    let is_own_server = spec.target.connection.as_ref() == Some(&base.spec.connection);
    let is_in_the_base = |target: &String| status.databases.iter().any(|one| one.name == *target);
    let namesake = target.filter(|target| is_own_server || is_in_the_base(target));
    spec.source.database = namesake.or(status.connection_database);
}

/// As of a moment, the server may have a database that its base backup lacks.
fn databases_to_choose_from(spec: &RestoreSpec, backup: &Backup) -> Vec<DatabaseSummary> {
    match &spec.source.database {
        Some(name) if spec.source.at.is_some() => vec![DatabaseSummary {
            name: name.clone(),
            ..Default::default()
        }],
        _ => backup.status.clone().unwrap_or_default().databases,
    }
}
