//! The executor's own commands, for disasters, benchmarks and fast tests.

mod arguments;
mod mask;
mod physical;
mod restore;

use std::sync::Arc;
use std::time::Duration;

use pg_core::options::{Filter, ReadOptions, Selection};
use pg_core::{Result, names};
use pg_engine::tracker::Tracker;
use pg_engine::{backup, check, copy};
use pg_repository::encryption::Recipients;
use pg_repository::format::manifest::Manifest;
use pg_repository::physical::BaseReader;
use pg_repository::{BackupFolder, BackupReader, ConnectionFolder};
use serde_json::{Value, json};

use self::arguments::{Jobs, Keys, in_a_bucket, in_a_bucket_or_on_disk, server};

const ONLY_HASHES: &str =
    "the backup is encrypted, so without --identity only its hashes are checked";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up a database into a new folder.
    Backup(Backup),
    /// Restore a backup, or a part of it. It never asks to confirm, not even with --replace.
    Restore(restore::Restore),
    /// Print a draft of masking rules for a backup.
    MaskDraft(mask::MaskDraft),
    /// List the transactions in an archive that dropped or changed much.
    History(physical::History),
    /// Take back one of those transactions. It never asks to confirm.
    Undo(restore::Undo),
    /// Store a server's WAL as it is written, until this is stopped.
    Archive(physical::Archive),
    /// Make a data folder from a base backup and the archive. PostgreSQL recovers it when it starts.
    Recover(physical::Recover),
    /// Copy a backup to another bucket, and check every hash. An encrypted one needs no key.
    Copy {
        /// The backup: s3://BUCKET/FOLDER, or a folder on disk.
        #[arg(long, value_name = "BACKUP_URL_OR_FOLDER")]
        from: String,
        /// Where the copy's folder goes.
        #[arg(long, value_name = "s3://BUCKET/PREFIX")]
        to: String,
    },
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
    /// postgres://USER@HOST:PORT/DATABASE. Put the password in PGPASSWORD, where other users
    /// cannot see it.
    #[arg(long, value_name = "POSTGRES_URL")]
    from: String,
    /// Where the backup's folder goes.
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    to: String,
    /// Back up every database of the server.
    #[arg(long)]
    all_databases: bool,
    /// Take a base backup: a copy of the whole server's files, for recover. It needs a role with
    /// REPLICATION.
    #[arg(long, conflicts_with_all = ["all_databases", "incremental", "Filter"])]
    physical: bool,
    /// Encrypt to this age public key. It can be repeated.
    #[arg(long, value_name = "AGE_KEY")]
    recipient: Vec<String>,
    #[command(flatten)]
    read_options: ReadOptions,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    jobs: Jobs,
}

/// `patience` is how long to wait for S3 or PostgreSQL when it stops answering.
pub async fn run(command: Command, patience: Duration) -> Result<()> {
    // It prints YAML, and every other command prints JSON.
    if let Command::MaskDraft(draft) = command {
        return draft.run(patience).await;
    }
    let tracker = &Arc::new(Tracker::default());
    let work = async {
        match command {
            Command::Backup(arguments) => back_up(arguments, patience, tracker).await,
            Command::Restore(arguments) => {
                Box::pin(restore::restore(arguments, patience, tracker)).await
            }
            Command::MaskDraft(_) => Ok(Value::Null),
            Command::History(arguments) => {
                tracker
                    .unless_stopped(physical::history(arguments, patience, tracker))
                    .await
            }
            Command::Undo(arguments) => Box::pin(restore::undo(arguments, patience, tracker)).await,
            Command::Archive(arguments) => physical::archive(arguments, patience, tracker).await,
            Command::Recover(arguments) => physical::recover(arguments, patience, tracker).await,
            Command::Copy { from, to } => Box::pin(copy(&from, &to, patience, tracker)).await,
            Command::Check { from, keys } => {
                let work = check(&from, &keys, patience, tracker);
                tracker.unless_stopped(work).await
            }
        }
    };
    let mut result = tracker.watch(work).await?;
    result["warnings"] = json!(tracker.warnings());
    println!("{result}");
    Ok(())
}

async fn back_up(arguments: Backup, patience: Duration, tracker: &Arc<Tracker>) -> Result<Value> {
    let server = server(&arguments.from, patience)?;
    if arguments.physical {
        let request = pg_engine::physical::base::Request {
            name: "base".into(),
            server,
            replicas: Vec::new(),
            connection_database: None,
            parent: ConnectionFolder::new(in_a_bucket(&arguments.to, patience).await?),
            origin: None,
            may_delete: true,
            jobs: arguments.jobs.count(),
            max_bytes_per_second: arguments.read_options.max_bytes_per_second,
            recipients: Recipients::parse(&arguments.recipient)?,
        };
        return physical::back_up(&request, tracker).await;
    }
    let name = if arguments.all_databases {
        "all".into()
    } else {
        names::segment(&server.database).replace('%', "_")
    };
    let request = backup::Request {
        name,
        server,
        replicas: Vec::new(),
        selection: Selection {
            databases: Vec::new(),
            all_databases: arguments.all_databases,
            filter: arguments.filter,
        },
        parent: ConnectionFolder::new(in_a_bucket(&arguments.to, patience).await?),
        origin: None,
        may_delete: true,
        jobs: arguments.jobs.count(),
        reading: arguments.read_options,
        recipients: Recipients::parse(&arguments.recipient)?,
        rows_of: None,
    };
    let (folder, manifest) = backup::run(request, tracker).await?;
    if let Some(reuse) = &manifest.reuse {
        tracker.say(reuse);
    }
    Ok(summary(&folder, &manifest))
}

async fn copy(from: &str, to: &str, patience: Duration, tracker: &Tracker) -> Result<Value> {
    let request = copy::Request {
        source: BackupFolder::new(in_a_bucket_or_on_disk(from, patience).await?),
        parent: ConnectionFolder::new(in_a_bucket(to, patience).await?),
        origin: None,
        may_delete: true,
    };
    let copied = copy::run(request, tracker).await?;
    Ok(json!({
        "url": copied.folder.to_string(),
        "bytes": copied.manifest.bytes(),
        "wasThere": copied.was_there,
    }))
}

async fn check(from: &str, keys: &Keys, patience: Duration, tracker: &Tracker) -> Result<Value> {
    let folder = BackupFolder::new(in_a_bucket_or_on_disk(from, patience).await?);
    if BaseReader::is_base_backup(&folder).await? {
        return physical::check(folder, &keys.read()?, tracker).await;
    }
    let reader = BackupReader::open(folder).await?.with_keys(keys.read()?);
    if !reader.can_read_content() {
        tracker.warn(ONLY_HASHES.into());
    }
    check::run(&reader, tracker).await?;
    Ok(summary(&reader.folder, &reader.manifest))
}

fn summary(folder: &BackupFolder, manifest: &Manifest) -> Value {
    let databases: Vec<_> = manifest
        .databases
        .iter()
        .map(|database| &database.name)
        .collect();
    let mut summary = json!({
        "url": folder.to_string(),
        "rows": manifest.rows(),
        "bytes": manifest.bytes(),
        "reusedBytes": manifest.reused_bytes(),
        "databases": databases,
    });
    if let Some(reuse) = &manifest.reuse {
        summary["reuse"] = json!(reuse);
    }
    summary
}
