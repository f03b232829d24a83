//! Has the server replay the WAL, lets us log in, and checks where the replay ended.

use std::convert::Infallible;
use std::time::Duration;

use pg_core::{Failure, Reason, Result, version};
use pg_repository::format::physical::History;

use super::shell::Shell;
use crate::physical::recover::Recovered;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::tracker::Tracker;

/// `start OPTION...` returns when the server is out of recovery. No job may change its data meanwhile.
const FUNCTIONS: &str = r#"
hba=$RESULTS/pg_hba.conf
start() {
  postgres "$@" -c "hba_file=$hba" -c ident_file=/dev/null -c unix_socket_directories= \
    -c fsync=off -c autovacuum=off -c dynamic_shared_memory_type=mmap -c log_min_messages=fatal \
    -c lc_messages=C -c cron.launch_active_jobs=off -c timescaledb.max_background_workers=0 &
  until grep -qs '^ready' "$PGDATA/postmaster.pid"; do
    kill -0 $! 2>/dev/null || { wait $!; exit 1; }
    sleep 0.05
  done
}"#;

/// The server asks `restore_command` for each segment, before it takes that from `pg_wal`.
const REPLAY: &str = r#"
echo 'host all all 127.0.0.1/32 reject' >"$hba"
start "$@" -c listen_addresses=127.0.0.1 -c 'restore_command=echo %f >"$RESULTS/segment"; exit 1'
kill -INT $!
wait $!"#;

/// `prepare` runs the statements of its input before anyone can log in.
const PREPARE: &str = r#"
prepare() {
  postgres --single "$@" -c fsync=off -c default_transaction_read_only=off \
    -c log_min_messages=fatal -c dynamic_shared_memory_type=mmap template1 >/dev/null
}"#;

/// The source may lack the role and the database `postgres`. If it has them, their statements fail.
const OPEN: &str = r#"
prepare "$@" <<END
CREATE ROLE postgres
ALTER ROLE postgres SUPERUSER LOGIN VALID UNTIL 'infinity'
CREATE DATABASE postgres TEMPLATE template0
END
echo 'host all postgres 127.0.0.1/32 trust' >"$hba"
start "$@" -c listen_addresses=127.0.0.1"#;

/// No backup has a role whose name begins with `pg_`, and so CREATE ROLE refuses such a name.
pub const READER: &str = "pg_throwaway";

const OPEN_FOR_THE_READER: &str = r#"
prepare "$@" <<END
CREATE ROLE kubectl_pg_throwaway SUPERUSER LOGIN PASSWORD '$password'
UPDATE pg_catalog.pg_authid SET rolname = '$role' WHERE rolname = 'kubectl_pg_throwaway'
END
echo "host all $role 127.0.0.1/32 scram-sha-256" >"$hba"
start "$@" -c listen_addresses=127.0.0.1"#;

const REMOVE: &str = r#"
pg_ctl stop --mode immediate || true
rm -rf "$PGDATA" "$RESULTS/segment""#;

const HISTORY: &str = "
    SELECT ('x' || timeline)::bit(32)::int AS timeline,
           pg_read_file('pg_wal/' || timeline || '.history') AS history
    FROM left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) AS timeline";

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

pub async fn major_of_the_image(shell: &Shell) -> Result<u32> {
    let output = shell.run("run postgres", "postgres --version").await?;
    // It prints, for example, "postgres (PostgreSQL) 16.2".
    let number = output.trim_start_matches(|c: char| !c.is_ascii_digit());
    Ok(version::major(number).unwrap_or_default())
}

pub async fn run(shell: &Shell, recovered: &Recovered, tracker: &Tracker) -> Result<()> {
    tracker.reset();
    tracker.expect((recovered.end - recovered.start) as i64);
    tracker.step("replaying WAL");
    let script = format!("{FUNCTIONS}{REPLAY}");
    tokio::select! {
        result = shell.run("replay the WAL", &script) => result?,
        never = show_progress(shell, recovered, tracker) => match never {},
    };
    tracker.reset();
    Ok(())
}

async fn show_progress(shell: &Shell, recovered: &Recovered, tracker: &Tracker) -> Infallible {
    let mut shown = recovered.start;
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let name = shell.read("segment").unwrap_or_default();
        if let Some((_, position)) = recovered.segment_size.parse_file_name(name.trim()) {
            let position = position.clamp(shown, recovered.end);
            tracker.moved(0, (position - shown) as i64);
            shown = position;
        }
    }
}

pub async fn open_for_logins(shell: &Shell) -> Result<()> {
    let script = format!("{FUNCTIONS}{PREPARE}{OPEN}");
    shell.run("start the recovered server", &script).await?;
    Ok(())
}

/// Leaves the source's own roles and databases as they were. The password must be plain digits.
pub async fn open_for_the_reader(shell: &Shell, major: u32, password: &str) -> Result<()> {
    // A trigger on logins could change the rows that are read.
    let no_triggers = if major >= 17 {
        "-c event_triggers=off"
    } else {
        ""
    };
    let script = format!(
        "role={READER} password={password}\n\
         set -- \"$@\" -c password_encryption=scram-sha-256 {no_triggers}\
         {FUNCTIONS}{PREPARE}{OPEN_FOR_THE_READER}"
    );
    shell.run("start the recovered server", &script).await?;
    Ok(())
}

/// Stops the server, if it runs, and removes its files.
pub async fn remove(shell: &Shell) -> Result<()> {
    shell.run("remove the recovered server", REMOVE).await?;
    Ok(())
}

/// The history file of the new timeline says where the server left the old one.
pub async fn check_the_end(session: &Session, recovered: &Recovered) -> Result<()> {
    let row = session.query_one(HISTORY, &[]).await;
    let row = row.doing("find where the replay ended")?;
    let timeline = row.get::<_, i32>("timeline").unsigned_abs();
    let history = History::parse(timeline, row.get("history"));
    let end = history.and_then(|history| history.end_of(recovered.timeline));
    if timeline > recovered.timeline && end == Some(recovered.end) {
        return Ok(());
    }
    Err(Failure::new(
        Reason::DatabaseError,
        format!(
            "the replay had to end at {} on timeline {}, but it ended at {}",
            recovered.end,
            recovered.timeline,
            end.map_or("another place".into(), |end| end.to_string())
        ),
        "remove any recovery_target setting from the server's parameters, and try again",
    ))
}
