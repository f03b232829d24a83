//! The commands for base backups, the WAL archive and recovery.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use pg_core::event::DEFAULT_MIN_ROWS;
use pg_core::time::{self, Moment};
use pg_core::{Result, names, text};
use pg_engine::physical::events::search;
use pg_engine::physical::recover::{Extent, Until, Wish};
use pg_engine::physical::{archive, base, check, recover, times};
use pg_engine::tracker::Tracker;
use pg_repository::encryption::{Identities, Recipients};
use pg_repository::format::physical::{BaseManifest, Window};
use pg_repository::physical::BaseReader;
use pg_repository::{BackupFolder, ConnectionFolder};
use serde_json::{Value, json};

use super::arguments::{Jobs, Keys, in_a_bucket, in_a_bucket_or_on_disk, server};

#[derive(clap::Args)]
pub struct Archive {
    /// postgres://USER@HOST:PORT/DATABASE. The role needs REPLICATION, and the database can be any
    /// that it may connect to. Put the password in PGPASSWORD.
    #[arg(long, value_name = "POSTGRES_URL")]
    from: String,
    /// The same prefix as that of the server's base backups.
    #[arg(long, value_name = "s3://BUCKET/PREFIX")]
    to: String,
    /// Encrypt to this age public key. It can be repeated.
    #[arg(long, value_name = "AGE_KEY")]
    recipient: Vec<String>,
    /// How often new WAL is stored. About this much is lost if the server and the archiver die together.
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    upload_every: Duration,
    /// Archive a server that has no max_slot_wal_keep_size. Its disk fills up if archiving stops.
    #[arg(long)]
    allow_unbounded_slot: bool,
    /// Never delete from the bucket, not even the pieces of WAL that have been merged.
    #[arg(long)]
    append_only: bool,
    /// The index of events has each transaction that deletes or updates at least this many rows.
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MIN_ROWS)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    event_rows: i32,
    /// Keep no index of events. Then history reads the WAL.
    #[arg(long, conflicts_with = "event_rows")]
    no_index: bool,
}

fn interval(typed: &str) -> Result<Duration, String> {
    match text::parse_duration(typed)? {
        seconds @ 1..=3600 => Ok(Duration::from_secs(seconds.unsigned_abs())),
        _ => Err("must be from 1s to 1h".into()),
    }
}

#[derive(clap::Args)]
pub struct Recover {
    /// The prefix that was archived to, or the folder of one base backup. Either can be on disk.
    #[arg(long, value_name = "BASE_URL_OR_PREFIX")]
    from: String,
    /// A new or empty folder.
    #[arg(long, value_name = "FOLDER")]
    to: PathBuf,
    /// A time down to microseconds, a while ago such as 5m, or latest. A time without an offset is in
    /// UTC [default: latest, or the end of the base backup that --from names]
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    at: Option<Moment>,
    /// Follow this timeline, to get commits that a failover has lost [default: the one that the server
    /// was last on]
    #[arg(long, value_name = "N")]
    timeline: Option<u32>,
    #[command(flatten)]
    keys: Keys,
    #[command(flatten)]
    jobs: Jobs,
}

#[derive(clap::Args)]
pub struct History {
    /// The prefix that was archived to. It can be on disk.
    #[arg(long, value_name = "PREFIX")]
    from: String,
    /// Only what was committed since this time, or since a while ago such as 2h.
    #[arg(long, value_name = "TIME", value_parser = time::point_in_time)]
    since: Option<Timestamp>,
    /// List every transaction that changed this table, however small. It can be a pattern.
    #[arg(long, value_name = "TABLE")]
    table: Option<String>,
    /// The fewest deleted and updated rows that make a transaction an event.
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MIN_ROWS)]
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    event_rows: i32,
    /// List each run of a routine job, and not only the newest few.
    #[arg(long)]
    all: bool,
    /// Read the WAL even where the index has the answer, and write the index again.
    #[arg(long)]
    rebuild: bool,
    #[command(flatten)]
    keys: Keys,
}

pub async fn history(arguments: History, patience: Duration, tracker: &Tracker) -> Result<Value> {
    let request = search::Request {
        source: ConnectionFolder::new(in_a_bucket_or_on_disk(&arguments.from, patience).await?),
        identities: arguments.keys.read()?,
        since: arguments.since.map(|since| SystemTime::from(since).into()),
        table: arguments.table,
        min_rows: arguments.event_rows.into(),
        indexed_since: None,
        lists_all: arguments.all,
        ignores_index: arguments.rebuild,
        may_write: arguments.rebuild,
    };
    let found = search::run(&request, tracker).await?;
    Ok(json!({"events": found.events, "more": found.left_out}))
}

pub async fn back_up(request: &base::Request, tracker: &Tracker) -> Result<Value> {
    let (folder, manifest) = base::run(request, tracker).await?;
    Ok(summary(&folder, &manifest))
}

pub async fn check(
    folder: BackupFolder,
    identities: &Identities,
    tracker: &Tracker,
) -> Result<Value> {
    let base = BaseReader::open(folder).await?;
    if base.manifest.is_encrypted() && !identities.are_any() {
        tracker.warn(super::ONLY_HASHES.into());
    }
    check::run(&base, identities, tracker).await?;
    Ok(summary(&base.folder, &base.manifest))
}

fn summary(folder: &BackupFolder, manifest: &BaseManifest) -> Value {
    json!({
        "url": folder.to_string(),
        "method": manifest.method,
        "bytes": manifest.bytes(),
        "timeline": manifest.history.timeline,
        "start": manifest.start,
        "end": manifest.end,
        "consistentAt": manifest.consistent_at,
    })
}

pub async fn archive(arguments: Archive, patience: Duration, tracker: &Tracker) -> Result<Value> {
    let location = in_a_bucket(&arguments.to, patience).await?;
    let slot = names::archive_slot(&location.to_string());
    let request = archive::Request {
        server: server(&arguments.from, patience)?.named("kubectl-pg archive"),
        parent: ConnectionFolder::new(location),
        recipients: Recipients::parse(&arguments.recipient)?,
        may_delete: !arguments.append_only,
        slot,
        upload_every: arguments.upload_every,
        allows_unbounded_slot: arguments.allow_unbounded_slot,
        event_rows: (!arguments.no_index).then_some(arguments.event_rows.into()),
        state: Default::default(),
    };
    let url = archive::run(&request, tracker).await?;
    let slot = &request.slot;
    tracker.say(&format!(
        "stopped; the server keeps its WAL for the next start. To end archiving for good: SELECT \
         pg_drop_replication_slot('{slot}')"
    ));
    Ok(json!({"url": url, "slot": slot}))
}

pub async fn recover(
    arguments: Recover,
    patience: Duration,
    tracker: &Arc<Tracker>,
) -> Result<Value> {
    let until = Until::of(arguments.at);
    if let Until::Time(time) = until {
        tracker.say(&format!(
            "recovering to {}",
            times::in_utc_and_local_time(time)
        ));
    }
    let request = recover::Request {
        source: ConnectionFolder::new(in_a_bucket_or_on_disk(&arguments.from, patience).await?),
        folder: arguments.to,
        wish: Wish {
            until,
            timeline: arguments.timeline,
            ..Default::default()
        },
        extent: Extent::Whole,
        identities: arguments.keys.read()?,
        jobs: arguments.jobs.count(),
        marks_damage: false,
    };
    let recovered = recover::run(&request, |_, _| Ok(()), tracker).await?;
    let up_to = match recovered.last_commit {
        Some(time) => format!("the commit at {}", times::in_utc_and_local_time(time)),
        None => format!(
            "the base backup of {}",
            times::in_utc_and_local_time(recovered.consistent_at)
        ),
    };
    let folder = request.folder.display().to_string();
    tracker.say(&format!(
        "when PostgreSQL {} starts on this folder, it replays up to {up_to}",
        recovered.major
    ));
    tracker.say(&format!(
        "Next: pg_ctl start -D {}",
        text::shell_word(&folder)
    ));
    let window = |window: &Window| json!({"from": window.from, "to": window.to});
    Ok(json!({
        "folder": folder,
        "base": recovered.base.to_string(),
        "major": recovered.major,
        "timeline": recovered.timeline,
        "end": recovered.end,
        "lastCommitAt": recovered.last_commit,
        "windows": Vec::from_iter(recovered.windows.iter().map(window)),
    }))
}
