//! The folder in which the Job works, and the two servers in it: a copy of the old one, and the new.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use pg_api::cluster::Setup;
use pg_api::cluster::names::mounts;
use pg_api::cluster::upgrade::{Plan, programs_folder};
use pg_api::image::ENSURE_USER_NAME;
use tokio::process::Command;
use tokio_postgres::types::PgLsn;

use super::leftovers;
use super::live::LiveServer;
use super::program::output_of;
use crate::config::Config;
use crate::control::ControlData;
use crate::error::Result;
use crate::volume::{self, UPGRADE, UPGRADED_DATA};
use crate::{probe, process, replication, run_files};

const OLD_DATA: &str = "upgrade/old";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The primary waits for its standbys when it stops, so this one has only to replay the last WAL.
const TIME_TO_REPLAY: Duration = Duration::from_secs(60);
/// A standby that replays nothing for this long has lost its primary, or the WAL that it needs.
const STALLED: Duration = Duration::from_secs(120);

/// They keep these servers small, and from doing anything by themselves.
const OVERRIDES: [(&str, &str); 12] = [
    ("archive_mode", "off"),
    ("autovacuum", "off"),
    ("cron.launch_active_jobs", "off"),
    ("default_transaction_read_only", "off"),
    ("hot_standby_feedback", "off"),
    ("huge_pages", "off"),
    ("max_logical_replication_workers", "0"),
    ("max_slot_wal_keep_size", "-1"),
    ("shared_buffers", "128MB"),
    ("statement_timeout", "0"),
    ("timescaledb.max_background_workers", "0"),
    ("wal_keep_size", "0"),
];

/// `start PROGRAMS DATA OPTIONS` and `stop PROGRAMS DATA`.
const FUNCTIONS: &str = r#"
    start() {
        "$1/pg_ctl" start -D "$2" -w -t 86400 -l "$2.log" -o "--config-file=$CONFIG $3" >/dev/null ||
            { cat "$2.log" >&2; exit 1; }
    }
    stop() { "$1/pg_ctl" stop -D "$2" -w -t 3600 -m fast >/dev/null; }
    create() {
        "$1/initdb" -D "$2" -U postgres --auth reject --no-sync --encoding "$ENCODING" \
            --lc-collate "$COLLATE" --lc-ctype "$CTYPE" --wal-segsize "$SEGMENT_MB" $3 >/dev/null
    }"#;

const CREATE_NEW: &str = r#"create "$NEW_BIN" "$NEW" "$NEW_CHECKSUMS""#;

const AVAILABLE_EXTENSIONS: &str = r#"
    start "$NEW_BIN" "$NEW"
    "$NEW_BIN/psql" -XAtc 'SELECT name FROM pg_available_extensions' postgres
    stop "$NEW_BIN" "$NEW""#;

/// An object that cannot be created is passed over, as the role `postgres` is.
const COPY_THE_SCHEMA: &str = r#"
    "$OLD_BIN/pg_dumpall" --schema-only --no-role-passwords --no-subscriptions --file schema.sql
    unset PGPASSWORD PGSSLMODE PGCHANNELBINDING PGOPTIONS
    export PGHOST=$SOCKETS
    create "$OLD_BIN" "$OLD" "$OLD_CHECKSUMS"
    start "$OLD_BIN" "$OLD" '-c fsync=off -c log_min_messages=fatal'
    PGOPTIONS='-c default_transaction_read_only=off' "$OLD_BIN/psql" -Xq -f schema.sql postgres >/dev/null 2>errors ||
        { tail -n 1 errors >&2; exit 1; }
    stop "$OLD_BIN" "$OLD""#;

const COPY_THE_DATA: &str = r#"
    "$OLD_BIN/pg_basebackup" -D "$OLD" -d "$SOURCE" --checkpoint fast --no-manifest --no-password
    : >"$OLD/postgresql.auto.conf"
    touch "$OLD/standby.signal""#;

const START_THE_STANDBY: &str = r#"start "$OLD_BIN" "$OLD""#;

const PROMOTE_AND_STOP: &str = r#"
    "$OLD_BIN/pg_ctl" promote -D "$OLD" -w -t 600 >/dev/null
    stop "$OLD_BIN" "$OLD""#;

/// It links the files of the copy, so its time does not depend on their size. On a failure, pg_upgrade
/// names a file that says more. The new server must then start with the cluster's parameters.
const PG_UPGRADE: &str = r#"
    if ! "$NEW_BIN/pg_upgrade" --link --jobs 2 -b "$OLD_BIN" -B "$NEW_BIN" -d "$OLD" -D "$NEW" -U postgres \
        --socketdir "$SOCKETS" -o "--config-file=$CONFIG" -O "--config-file=$CONFIG" >output 2>&1
    then
        find . \( -name 'pg_upgrade_dump_*.log' -o -name pg_upgrade_server.log \) -exec grep -h -E 'ERROR|FATAL' {} + >&2 || true
        find . -name '*.txt' ! -path '*/base/*' -exec head -n 10 {} + >&2
        grep -v -E ' ok *$|^-*$' output | tail -n 12 >&2
        exit 1
    fi
    start "$NEW_BIN" "$NEW"
    stop "$NEW_BIN" "$NEW""#;

pub struct Workshop {
    /// It keeps the instance from removing the folder.
    _lock: File,
    plan: Plan,
    config: Config,
    source: String,
}

impl Workshop {
    pub fn open(setup: &Setup, plan: &Plan, live: &LiveServer) -> Result<Self> {
        let lock = leftovers::create_folder()?;
        let mut config = Config::new("upgrade", &setup.parameters);
        config.volume_bytes = plan.volume_bytes;
        let overrides = OVERRIDES.map(|(name, value)| (name.into(), value.into()));
        config.parameters.extend(overrides);
        config.write()?;
        Ok(Self {
            _lock: lock,
            plan: plan.clone(),
            config,
            source: replication::conninfo(&live.address),
        })
    }

    fn script(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command
            .args(["-ec", &format!("{ENSURE_USER_NAME}\n{FUNCTIONS}\n{script}")])
            .current_dir(volume::path(UPGRADE))
            .env("OLD_BIN", programs_folder(self.plan.from) + "/bin")
            .env("NEW_BIN", programs_folder(self.plan.to) + "/bin")
            .env("OLD", volume::path(OLD_DATA))
            .env("NEW", volume::path(UPGRADED_DATA))
            .env("CONFIG", run_files::path("postgresql.conf"))
            .env("SOCKETS", mounts::RUN)
            .env("SOURCE", &self.source)
            .env("LC_MESSAGES", "C");
        command
    }

    /// A script that may create a server like the live one.
    async fn creating(&self, script: &str, live: &LiveServer) -> Result<Command> {
        let query = "
            SELECT unnest(ARRAY[pg_encoding_to_char(encoding)::text, datcollate::text, datctype::text,
                current_setting('data_checksums'), rtrim(current_setting('wal_segment_size'), 'MB')])
            FROM pg_database WHERE datname = 'template0'";
        let [encoding, collate, ctype, checksums, segment] =
            &live.values("postgres", query).await?[..]
        else {
            return Err("the primary has no database template0".into());
        };
        let checksums_option = |major: u32| match checksums.as_str() {
            "on" => "--data-checksums",
            _ if major >= 18 => "--no-data-checksums",
            _ => "",
        };
        let mut command = self.script(script);
        command
            .env("ENCODING", encoding)
            .env("COLLATE", collate)
            .env("CTYPE", ctype)
            .env("SEGMENT_MB", segment)
            .env("OLD_CHECKSUMS", checksums_option(self.plan.from))
            .env("NEW_CHECKSUMS", checksums_option(self.plan.to));
        Ok(command)
    }

    pub async fn create_new_server(&self, live: &LiveServer) -> Result {
        let mut script = self.creating(CREATE_NEW, live).await?;
        output_of("initdb", &mut script).await.map(drop)
    }

    pub async fn available_extensions(&self) -> Result<Vec<String>> {
        let task = format!("starting PostgreSQL {} with the parameters", self.plan.to);
        let names = output_of(&task, &mut self.script(AVAILABLE_EXTENSIONS)).await?;
        Ok(names.lines().map(String::from).collect())
    }

    pub async fn copy_the_schema(&self, live: &LiveServer) -> Result {
        let mut script = self.creating(COPY_THE_SCHEMA, live).await?;
        live.log_in(&mut script);
        output_of("copying the schema", &mut script).await.map(drop)
    }

    pub async fn start_a_standby(&self) -> Result {
        output_of("copying the data", &mut self.script(COPY_THE_DATA)).await?;

        let mut config = self.config.clone();
        let control =
            ControlData::read_with(&programs_folder(self.plan.from), &volume::path(OLD_DATA))?;
        config.raised_limits = config.limits_to_raise(&control);
        let conninfo = format!("{} application_name=upgrade", self.source);
        config
            .parameters
            .insert("primary_conninfo".into(), conninfo);
        config.write()?;
        output_of("starting the copy", &mut self.script(START_THE_STANDBY))
            .await
            .map(drop)
    }

    /// Waits until the standby has replayed the WAL up to this position.
    pub async fn wait_for_replay(&self, position: u64, limit: Option<Duration>) -> Result {
        let client = probe::connect("postgres").await?;
        let started_at = Instant::now();
        let mut moved = (0, started_at);
        loop {
            let row = client
                .query_typed_one("SELECT pg_last_wal_replay_lsn()", &[])
                .await?;
            let replayed = u64::from(row.try_get::<_, PgLsn>(0)?);
            if replayed >= position {
                return Ok(());
            }
            if replayed > moved.0 {
                moved = (replayed, Instant::now());
            }
            if moved.1.elapsed() > STALLED
                || limit.is_some_and(|limit| started_at.elapsed() > limit)
            {
                return Err("the copy did not catch up with the primary".into());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// It shortens the standby's last checkpoint, during which nobody can write.
    pub async fn checkpoint(&self) -> Result {
        Ok(probe::connect("postgres")
            .await?
            .batch_execute("CHECKPOINT")
            .await?)
    }

    /// Afterwards the copy has every commit, and is shut down.
    pub async fn finish_the_standby(&self, shutdown_checkpoint: u64) -> Result {
        self.wait_for_replay(shutdown_checkpoint + 1, Some(TIME_TO_REPLAY))
            .await?;
        output_of("stopping the copy", &mut self.script(PROMOTE_AND_STOP)).await?;
        self.config.write().map(drop)
    }

    pub async fn pg_upgrade(&self) -> Result {
        output_of("pg_upgrade", &mut self.script(PG_UPGRADE))
            .await
            .map(drop)
    }

    /// What cannot be removed now, the instance removes later.
    pub fn clear(&self) {
        process::kill_all();
        fs::remove_dir_all(volume::path(UPGRADE)).ok();
    }
}
