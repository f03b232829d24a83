//! The executor's own commands, for disasters, benchmarks and fast tests.

use std::path::PathBuf;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use pg_api::connection::MissingRoles;
use pg_api::manner::Manner;
use pg_api::reading::Reading;
use pg_api::restore::Choice;
use pg_api::run::MAX_JOBS;
use pg_api::selection::{Filter, Selection};
use pg_api::{Failure, Reason};
use serde_json::{Value, json};

use crate::archive::Archive;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::encryption::{Identities, Recipients};
use crate::format::layout;
use crate::format::manifest::Manifest;
use crate::postgres::Server;
use crate::tracker::Tracker;
use crate::{Result, backup, check, restore};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up a database into a new folder.
    Backup(Backup),
    /// Restore a backup, or a part of it. It asks nothing, not even with --replace.
    Restore(Restore),
    /// Check every object of a backup against its hash, and count its rows.
    Check {
        /// The backup: s3://BUCKET/FOLDER, or a folder on disk.
        #[arg(long, value_name = "BACKUP_URL_OR_FOLDER")]
        from: String,
        #[command(flatten)]
        keys: Keys,
    },
}

#[derive(clap::Args)]
pub struct Backup {
    /// postgres://USER@HOST:PORT/DATABASE. Keep the password in PGPASSWORD, where other users cannot see it.
    #[arg(long, value_name = "POSTGRES_URL")]
    from: String,
    /// Where the backup's folder goes.
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    to: String,
    /// Back up every database of the server.
    #[arg(long)]
    all_databases: bool,
    /// Encrypt to this age public key. It can be repeated.
    #[arg(long, value_name = "AGE_KEY")]
    recipient: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    jobs: Jobs,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup: s3://BUCKET/FOLDER, or a folder on disk.
    #[arg(long, value_name = "BACKUP_URL_OR_FOLDER")]
    from: String,
    /// postgres://USER@HOST:PORT/DATABASE. The database is created where it does not exist.
    #[arg(long, value_name = "POSTGRES_URL")]
    to: String,
    /// Which of the backup's databases, where it has several.
    #[arg(long, value_name = "NAME")]
    source_database: Option<String>,
    /// Restore every database of the backup, each under its own name.
    #[arg(long, conflicts_with = "source_database")]
    all_databases: bool,
    /// How to make missing roles: NoLogin, or Whole with their attributes, passwords and memberships.
    #[arg(long, value_name = "HOW", default_value_t)]
    roles: MissingRoles,
    #[command(flatten)]
    manner: Manner,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    jobs: Jobs,
}

#[derive(clap::Args)]
pub struct Keys {
    /// A file of age private keys, for an encrypted backup.
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,
}

impl Keys {
    fn read(&self) -> Result<Identities> {
        let Some(file) = &self.identity else {
            return Ok(Identities::default());
        };
        // The path is not repeated: it may be the key itself, given by mistake.
        let content = std::fs::read_to_string(file).map_err(|error| {
            Failure::new(
                Reason::WrongKey,
                format!("cannot read the file that --identity names: {error}"),
                "check its path",
            )
        })?;
        Identities::parse(&content, "the file that --identity names")
    }
}

#[derive(clap::Args)]
struct Jobs {
    /// How many connections move rows at once [default: the CPUs, from 2 to 4]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_JOBS)))]
    jobs: Option<u8>,
}

pub async fn run(command: Command) -> Result<()> {
    let tracker = &Arc::new(Tracker::default());
    let work = async {
        match command {
            Command::Backup(arguments) => back_up(arguments, tracker).await,
            Command::Restore(arguments) => restore(arguments, tracker).await,
            Command::Check { from, keys } => {
                tracker.unless_stopped(check(&from, &keys, tracker)).await
            }
        }
    };
    let mut result = tracker.watch(work).await?;
    result["warnings"] = json!(tracker.warnings());
    println!("{result}");
    Ok(())
}

async fn back_up(arguments: Backup, tracker: &Arc<Tracker>) -> Result<Value> {
    let server = server(&arguments.from)?;
    let request = backup::Request {
        name: if arguments.all_databases {
            "all".into()
        } else {
            layout::segment(&server.database).replace('%', "_")
        },
        server,
        replicas: Vec::new(),
        selection: Selection {
            databases: Vec::new(),
            all_databases: arguments.all_databases,
            filter: arguments.filter,
        },
        parent: arguments.to.parse()?,
        s3: S3::from_environment().await?,
        origin: None,
        may_delete: true,
        jobs: arguments.jobs.jobs.map(Into::into),
        reading: arguments.reading,
        recipients: Recipients::parse(&arguments.recipient)?,
    };
    let (url, manifest) = backup::run(request, tracker).await?;
    if let Some(reuse) = &manifest.reuse {
        tracker.say(reuse);
    }
    Ok(summary(&url.to_string(), &manifest))
}

async fn restore(arguments: Restore, tracker: &Arc<Tracker>) -> Result<Value> {
    let (server, source) = (server(&arguments.to)?, source(&arguments.from).await?);
    let url = source.to_string();
    let databases = Choice {
        all: arguments.all_databases,
        source: arguments.source_database,
        target: Some(server.database.clone()),
    };
    let request = restore::Request {
        source,
        server,
        databases,
        roles: arguments.roles,
        manner: arguments.manner.clone(),
        identities: arguments.keys.read()?,
        journal: Arc::default(),
        asked_at: Timestamp::now(),
        jobs: arguments.jobs.jobs.map(Into::into),
    };
    let restored = restore::run(request, tracker).await?;
    tracker.say(&restored.summary(&arguments.manner));
    Ok(
        json!({"url": url, "rows": restored.rows, "bytes": restored.bytes, "reusedBytes": 0, "databases": restored.databases}),
    )
}

async fn check(from: &str, keys: &Keys, tracker: &Tracker) -> Result<Value> {
    let archive = Archive::open(source(from).await?)
        .await?
        .with_keys(keys.read()?);
    if !archive.is_legible() {
        tracker.warn(
            "the backup is encrypted, so without --identity only its hashes are checked".into(),
        );
    }
    check::run(&archive, tracker).await?;
    Ok(summary(&archive.source.to_string(), &archive.manifest))
}

fn summary(url: &str, manifest: &Manifest) -> Value {
    let databases: Vec<_> = manifest
        .databases
        .iter()
        .map(|database| &database.name)
        .collect();
    let mut summary = json!({"url": url, "rows": manifest.rows(), "bytes": manifest.bytes(), "reusedBytes": manifest.reused_bytes(), "databases": databases});
    if let Some(reuse) = &manifest.reuse {
        summary["reuse"] = json!(reuse);
    }
    summary
}

fn server(url: &str) -> Result<Server> {
    Server::from_url(url, |name| {
        std::env::var(name).ok().filter(|value| !value.is_empty())
    })
}

async fn source(from: &str) -> Result<Source> {
    if from.contains("://") {
        let url = from.parse()?;
        return Ok(Source::Bucket(S3::from_environment().await?, url));
    }
    if !std::path::Path::new(from).is_dir() {
        return Err(Failure::new(
            Reason::BackupNotFound,
            format!("{from:?} is not a folder"),
            "give s3://BUCKET/FOLDER, or a folder on disk",
        ));
    }
    Ok(Source::Disk(from.into()))
}
