//! `kubectl pg restore create`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::manner::Manner;
use pg_api::replaced::TIME_TO_START;
use pg_api::restore::{RestoreSpec, Source, Target};
use pg_api::{BackupStore, PostgresConnection, Reason, Restore, names};

use super::replace::Replacement;
use crate::backup::{lacking, latest};
use crate::error::Result;
use crate::flags::{self, object_name};
use crate::kubernetes::Session;
use crate::prompt::Consent;
use crate::run;

const EXAMPLES: &str = "\
Examples:
  # A table was dropped: put it back into the live database
  kubectl pg restore create --backup latest --table orders

  # An UPDATE went wrong 2 hours ago: put the earlier rows beside the table
  kubectl pg restore create --before 2h --table orders --into orders_before

  # The whole database, beside the live one or in its place
  kubectl pg restore create --backup latest --database copy
  kubectl pg restore create --backup latest --replace

  # Into another server, whose connection has --restore-from prod
  kubectl pg restore create --backup latest --from prod --to staging \\
    --database shop_staging --no-owner --no-acl";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Create {
    /// The restore's name [default: the target connection's, and the time]
    #[arg(value_parser = object_name)]
    name: Option<String>,
    /// The backup's name, or `latest` for the newest good one.
    #[arg(long, value_parser = object_name, required_unless_present = "before")]
    backup: Option<String>,
    /// The newest good backup from before a date, a timestamp (in UTC, unless it has an offset) or a while ago, such as 2h.
    #[arg(long, value_name = "TIME", value_parser = flags::moment)]
    before: Option<Timestamp>,
    /// The connection that the backup is of. `latest` needs it where there are several.
    #[arg(long, value_name = "CONNECTION", value_parser = object_name)]
    from: Option<String>,
    /// The namespace that the backup came from. `latest` needs it where there are several.
    #[arg(long, value_name = "NAMESPACE", value_parser = object_name)]
    from_namespace: Option<String>,
    /// The connection to restore into [default: the backup's own]
    #[arg(long, value_name = "CONNECTION", value_parser = object_name)]
    to: Option<String>,
    /// The database to restore into [default: the name it had, and not the connection's]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// Which of the backup's databases, where it has several.
    #[arg(long, value_name = "NAME")]
    source_database: Option<String>,
    /// Restore every database of the backup, each under its own name.
    #[arg(long, conflicts_with_all = ["database", "source_database"])]
    all_databases: bool,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    limits: run::Limits,
    #[command(flatten)]
    start: run::Start,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        self.manner.validate(self.all_databases)?;
        let wanted = latest::Wanted {
            connection: self.from.as_deref(),
            namespace: self.from_namespace.as_deref(),
            database: self.source_database.as_deref(),
            before: self.before,
        };
        let backup = latest::choose(session, self.backup.as_deref(), &wanted).await?;
        let is_latest = self
            .backup
            .as_deref()
            .is_none_or(|name| name == names::LATEST);
        let target = self.to.unwrap_or(backup.spec.connection.clone());
        let connection = session.get::<PostgresConnection>(&target).await?;
        connection.admit_restore(&backup.spec.connection)?;
        session.get::<BackupStore>(&backup.spec.store).await?;
        let name = self
            .name
            .unwrap_or_else(|| run::generated_name(&format!("{target}-restore")));
        let spec = RestoreSpec {
            source: Source {
                backup: backup.name_any(),
                database: self.source_database,
                all_databases: self.all_databases,
            },
            target: Target {
                connection: Some(target),
                database: self.database,
                verify: None,
            },
            start_before: self
                .manner
                .replace
                .then(|| Time(Timestamp::now() + TIME_TO_START)),
            manner: self.manner,
            run: self.limits.settings(),
        };
        match backup.restorable_url() {
            // The restore waits for it.
            Err(failure) if failure.reason == Reason::BackupNotReady && !spec.manner.replace => {}
            Err(failure) => return Err(failure.into()),
            Ok(_) => {
                let databases = backup
                    .status
                    .as_ref()
                    .map_or(&[][..], |status| &status.databases);
                let names = Vec::from_iter(databases.iter().map(|database| database.name.as_str()));
                let chosen = spec.choice().resolve(&names)?;
                if spec.source.all_databases {
                    lacking::warn(session, &backup).await;
                }
                for (index, database) in chosen.iter().filter(|_| spec.manner.replace) {
                    connection.admit_replacement()?;
                    let source = &databases[*index];
                    let replacement = Replacement {
                        spec: &spec,
                        backup: &backup,
                        source,
                        database,
                    };
                    if is_latest {
                        replacement.refuse_if_unclear(&session.list().await?)?;
                    }
                    if self.consent.would_ask(session) {
                        self.consent
                            .require(session, &replacement.warning(session, &connection).await?)?;
                    }
                }
            }
        }
        self.start.submit(session, Restore::new(&name, spec)).await
    }
}
