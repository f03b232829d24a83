//! The commands that change a server.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pg_core::options::{DatabaseChoice, MissingRoles, RestoreOptions};
use pg_core::time::{self, Moment};
use pg_core::{Result, event, text};
use pg_engine::as_of::{self, Scratch};
use pg_engine::physical::recover::Until;
use pg_engine::physical::throwaway::Shell;
use pg_engine::restore::{self, Restored};
use pg_engine::tracker::Tracker;
use pg_engine::undo;
use pg_repository::BackupFolder;
use pg_repository::format::physical::Lsn;
use serde_json::{Value, json};

use super::arguments::{Jobs, Keys, in_a_bucket_or_on_disk, server};
use super::mask::MaskFlags;

#[derive(clap::Args)]
pub struct Restore {
    /// The backup: s3://BUCKET/FOLDER, or a folder on disk. With --at, the prefix that was archived
    /// to.
    #[arg(long, value_name = "BACKUP_URL_OR_FOLDER")]
    from: String,
    /// postgres://USER@HOST:PORT/DATABASE. The database is created if it does not exist.
    #[arg(long, value_name = "POSTGRES_URL")]
    to: String,
    /// Restore the data as it was at this time, from an archive: a time down to microseconds, a
    /// while ago such as 5m, or latest.
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    at: Option<Moment>,
    /// Which database to restore, if the backup has several.
    #[arg(long, value_name = "NAME")]
    source_database: Option<String>,
    /// Restore every database of the backup, each under its own name.
    #[arg(long, conflicts_with = "source_database")]
    all_databases: bool,
    #[command(flatten)]
    options: RestoreOptions,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct Undo {
    /// An ID that history lists.
    #[arg(value_name = "EVENT")]
    event: String,
    /// The prefix that was archived to.
    #[arg(long, value_name = "PREFIX")]
    from: String,
    /// postgres://USER@HOST:PORT/DATABASE, of the server that was archived.
    #[arg(long, value_name = "POSTGRES_URL")]
    to: String,
    /// Only say what the undo would change.
    #[arg(long)]
    plan: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// How to create missing roles: NoLogin, or Whole (with their attributes, passwords and
    /// memberships).
    #[arg(long, value_name = "HOW", default_value_t)]
    roles: MissingRoles,
    /// Where a throwaway server keeps its files, for data from an archive. That server is the
    /// postgres on the PATH [default: the folder for temporary files]
    #[arg(long, value_name = "FOLDER")]
    scratch: Option<PathBuf>,
    #[command(flatten)]
    mask: MaskFlags,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    jobs: Jobs,
}

impl Common {
    async fn request(&self, from: &str, to: &str, patience: Duration) -> Result<restore::Request> {
        let server = server(to, patience)?;
        Ok(restore::Request {
            purpose: restore::Purpose::Restore,
            source: BackupFolder::new(in_a_bucket_or_on_disk(from, patience).await?),
            databases: DatabaseChoice {
                target: Some(server.database.clone()),
                ..Default::default()
            },
            server,
            roles: self.roles,
            mask: self.mask.read()?,
            options: RestoreOptions::default(),
            identities: self.keys.read()?,
            journal: Arc::default(),
            asked_at: Timestamp::now(),
            jobs: self.jobs.count(),
        })
    }

    fn scratch(&self) -> Result<Scratch> {
        let parent = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
        let (shell, staging) = Shell::local(&parent)?;
        Ok(Scratch {
            shell,
            staging,
            marks_damage: false,
        })
    }
}

pub async fn restore(
    arguments: Restore,
    patience: Duration,
    tracker: &Arc<Tracker>,
) -> Result<Value> {
    let common = &arguments.common;
    let mut request = common
        .request(&arguments.from, &arguments.to, patience)
        .await?;
    request.databases.all = arguments.all_databases;
    request.databases.source = arguments.source_database;
    request.options = arguments.options.clone();
    let url = request.source.to_string();

    let restored = match arguments.at {
        Some(at) => as_of::run(request, Until::of(Some(at)), &common.scratch()?, tracker).await?,
        None => restore::run(request, tracker).await?,
    };
    let summary = restored.summary(&arguments.options);
    Ok(report(&url, &restored, &summary, tracker))
}

pub async fn undo(arguments: Undo, patience: Duration, tracker: &Arc<Tracker>) -> Result<Value> {
    let commit = Lsn(event::parse_id(&arguments.event)?);
    let common = &arguments.common;
    let mut restore = common
        .request(&arguments.from, &arguments.to, patience)
        .await?;
    restore.options.plan = arguments.plan;
    let url = restore.source.to_string();

    let from = text::shell_word(&arguments.from);
    let request = undo::Request {
        restore,
        commit,
        if_rows_change: None,
        restore_command: format!("pg-executor restore --from {from} --to POSTGRES_URL"),
    };
    let undone = undo::run(request, &common.scratch()?, tracker).await?;
    Ok(report(&url, &undone.restored, &undone.summary, tracker))
}

fn report(url: &str, restored: &Restored, summary: &str, tracker: &Tracker) -> Value {
    for line in &restored.changes {
        tracker.say(line);
    }
    let created = tracker.objects.created();
    if !created.is_empty() {
        tracker.say(&format!("created {}", text::some_of(&created)));
    }
    tracker.say(summary);

    json!({
        "url": url,
        "rows": restored.rows,
        "bytes": restored.bytes,
        "reusedBytes": 0,
        "databases": restored.databases,
        "created": created,
        "skipped": tracker.objects.skipped(),
        "changes": restored.changes,
    })
}
