//! What pg_dump and pg_dumpall write for us: the table of contents, large objects and roles.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use pg_core::{Failure, Reason, Result};
use pg_repository::format::layout::DatabasePaths;
use pg_repository::format::manifest::Stored;
use pg_repository::format::toc::{self, Toc};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::scope::Scope;
use super::snapshot::Guard;
use super::{Attempt, start_over};
use crate::postgres::errors::{self, Doing};
use crate::postgres::programs::{Programs, Running, connection_string};
use crate::postgres::session::TRIES_TO_REACH_ONE_SERVER;
use crate::postgres::{Server, Session};

/// pg_dump also locks the tables that a filter leaves out, which we have not waited for.
const LOCK_WAIT: &str = "--lock-wait-timeout=5000";
const LOOK_AT_LOCKS_EVERY: Duration = Duration::from_millis(100);

/// The sessions that one waits for, directly or through others.
const BLOCKERS: &str = "
    WITH RECURSIVE blocker (pid) AS (
        SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE pid = $1 AND wait_event_type = 'Lock'
        UNION SELECT unnest(pg_blocking_pids(pid)) FROM blocker)
    SELECT pid FROM blocker";

/// Managed services let nobody read password hashes.
pub async fn roles(
    programs: &Programs,
    server: &Server,
    database: &str,
    with_passwords: bool,
) -> Result<Vec<u8>> {
    if let Ok(script) = run_pg_dumpall(programs, server, database, with_passwords).await {
        return Ok(script);
    }
    // It may have lost its connection, or met a role that was being dropped. If the server is gone, this says so.
    Session::open(server, database).await?;
    run_pg_dumpall(programs, server, database, with_passwords).await
}

async fn run_pg_dumpall(
    programs: &Programs,
    server: &Server,
    database: &str,
    with_passwords: bool,
) -> Result<Vec<u8>> {
    let mut command = programs.command("pg_dumpall", server)?;
    command.args([
        "--roles-only",
        "--encoding=UTF8",
        "--database",
        &connection_string(database),
    ]);
    command
        .args((!with_passwords).then_some("--no-role-passwords"))
        .stdout(Stdio::piped());
    let (mut running, mut script) = (Running::start(command, |_| {})?, Vec::new());
    if let Some(mut output) = running.child.stdout.take() {
        output
            .read_to_end(&mut script)
            .await
            .map_err(Failure::internal)?;
    }
    running.finish("dump the roles").await.map(|()| script)
}

/// Runs pg_dump on a guard's snapshot.
pub struct Dumper<'a> {
    pub programs: &'a Programs,
    pub server: &'a Server,
    pub database: &'a str,
    pub encoding: &'a str,
    /// A session on the guard's server, outside the snapshot.
    pub observer: &'a Session,
}

/// A pg_dump that is running.
///
/// The fields are dropped in this order, so the program is killed before its output is closed. Otherwise it notices,
/// sends a cancel request, and is killed while it waits for the answer. That makes PgBouncer 1.18 and 1.19.0 exit.
struct Dump {
    running: Running,
    output: UnixStream,
    /// Its session.
    pid: i32,
}

impl Dumper<'_> {
    /// No option makes pg_dump list the tables' data without reading it. But a custom archive starts with its whole
    /// table of contents, so we take that and end the program.
    pub async fn table_of_contents(&self, guard: &Guard, scope: &Scope) -> Result<Toc> {
        let action = "dump the schema";
        let hidden = Vec::from_iter(
            scope
                .hidden
                .iter()
                .map(|(_, name)| format!("--exclude-table={name}")),
        );
        let options = Vec::from_iter(
            ["--compress=0", "--no-blobs"]
                .into_iter()
                .chain(hidden.iter().map(String::as_str)),
        );
        let mut dump = self.start(guard, &options, action).await?;
        let mut has_waited = false;
        let toc = tokio::select! {
            toc = read_table_of_contents(&mut dump.output) => toc?,
            deadlock = self.watch_locks(dump.pid, guard, &mut has_waited) => return deadlock,
        };
        if let Some(toc) = toc {
            return Ok(toc);
        }
        match dump.running.finish(action).await {
            Ok(()) => Err(Failure::internal(
                "pg_dump ended within its table of contents",
            )),
            Err(failure) if has_waited => Err(start_over(format!(
                "{}, after it waited for a lock",
                failure.cause
            ))),
            Err(failure) => Err(failure),
        }
    }

    /// The inner failure is pg_dump's own.
    pub async fn large_objects(
        &self,
        guard: &Guard,
        attempt: &Attempt,
        expected: i64,
    ) -> Result<Result<Stored>> {
        let action = "dump the large objects";
        let options = [
            "--compress=1",
            "--data-only",
            "--blobs",
            "--exclude-schema=*",
        ];
        let mut dump = match self.start(guard, &options, action).await {
            Ok(dump) => dump,
            Err(failure) => return Ok(Err(failure)),
        };
        let each_part = |bytes| {
            attempt.tracker.moved(0, bytes as i64);
            attempt.throttle.pay(bytes)
        };
        let path = DatabasePaths::new(self.database).large_objects();
        let mut has_waited = false;
        let stored = tokio::select! {
            stored = attempt.folder.put_stream(&path, &mut dump.output, expected, each_part) => stored?,
            deadlock = self.watch_locks(dump.pid, guard, &mut has_waited) => return deadlock,
        };
        Ok(dump
            .running
            .finish(action)
            .await
            .map(|()| stored)
            .map_err(|failure| match failure.reason {
                Reason::PermissionDenied => failure.with_hint(
                    "GRANT SELECT ON LARGE OBJECT, which pg_read_all_data does not cover",
                ),
                _ => failure,
            }))
    }

    /// Ends when pg_dump waits behind a session that waits for the guard. The server cannot see that deadlock.
    async fn watch_locks<T>(&self, pid: i32, guard: &Guard, has_waited: &mut bool) -> Result<T> {
        loop {
            tokio::time::sleep(LOOK_AT_LOCKS_EVERY).await;
            let blockers = self
                .observer
                .query(BLOCKERS, &[&pid])
                .await
                .doing("look at pg_dump's session")?;
            *has_waited |= !blockers.is_empty();
            if blockers
                .iter()
                .any(|row| row.get::<_, i32>(0) == guard.session.pid)
            {
                return Err(start_over(
                    "pg_dump waited behind a session that waited for the backup".into(),
                ));
            }
        }
    }

    /// A reader endpoint may send pg_dump to another server, where the snapshot's id means nothing or, worse,
    /// another snapshot. So its output starts out blocked, which holds it until we have seen it on our server.
    async fn start(&self, guard: &Guard, options: &[&str], action: &str) -> Result<Dump> {
        let mut failure = errors::reached_another_server(self.server);
        for _ in 0..TRIES_TO_REACH_ONE_SERVER {
            let server = self.server.named(&format!(
                "{} {:08x}",
                self.server.application,
                rand::random::<u32>()
            ));
            let (mut output, blocked_end, filler) = full_socket().map_err(Failure::internal)?;
            let mut command = self.programs.command("pg_dump", &server)?;
            command.args([
                "--format=custom",
                LOCK_WAIT,
                "--snapshot",
                &guard.snapshot,
                "--encoding",
                self.encoding,
            ]);
            command
                .args(options)
                .arg("--dbname")
                .arg(connection_string(self.database))
                .stdout(blocked_end);
            let mut running = Running::start(command, |_| {})?;
            let seen = tokio::select! {
                seen = self.see(&server.application) => Some(seen?),
                _ = running.child.wait() => None,
            };
            match seen {
                Some(Some(pid)) => {
                    output
                        .read_exact(&mut vec![0; filler])
                        .await
                        .map_err(Failure::internal)?;
                    return Ok(Dump {
                        running,
                        output,
                        pid,
                    });
                }
                Some(None) => failure = errors::reached_another_server(self.server),
                // It may have been on another server. It is tried again, unless we too can no longer get in.
                None => {
                    failure = running.finish(action).await.err().unwrap_or(failure);
                    guard.session.batch_execute("").await.doing(action)?;
                    Session::open(self.server, self.database).await?;
                }
            }
        }
        Err(failure)
    }

    /// Gives the session's process. It looks for longer than libpq takes to give up connecting.
    async fn see(&self, application: &str) -> Result<Option<i32>> {
        let query = "SELECT pid FROM pg_stat_activity WHERE application_name = $1 LIMIT 1";
        for tries in 1..=100 {
            tokio::time::sleep(Duration::from_millis(10 + 3 * tries)).await;
            if let Some(row) = self
                .observer
                .query_opt(query, &[&application])
                .await
                .doing("look for pg_dump's session")?
            {
                return Ok(Some(row.get(0)));
            }
        }
        Ok(None)
    }
}

/// `None` if the output ends before the table of contents does.
async fn read_table_of_contents(output: &mut UnixStream) -> Result<Option<Toc>> {
    let (mut bytes, mut parsed) = (Vec::new(), 0);
    while bytes.len() <= toc::MAX_BYTES {
        bytes.reserve(64 << 10);
        // Parsing anew after each read would take quadratic time, so do it when the size doubles or output pauses.
        let pause = if parsed < bytes.len() {
            Duration::from_millis(20)
        } else {
            Duration::MAX
        };
        let read = tokio::time::timeout(pause, output.read_buf(&mut bytes))
            .await
            .ok()
            .transpose()
            .map_err(Failure::internal)?;
        if matches!(read, Some(1..)) && bytes.len() < 2 * parsed {
            continue;
        }
        parsed = bytes.len();
        match Toc::parse(&bytes) {
            Ok(toc) => return Ok(Some(toc)),
            Err(toc::Error::Short) if read != Some(0) => {}
            Err(toc::Error::Short) => return Ok(None),
            Err(invalid) => {
                let cause = format!("cannot read what pg_dump wrote: {invalid}");
                return Err(Failure::new(
                    Reason::UnsupportedVersion,
                    cause,
                    "upgrade kubectl pg",
                ));
            }
        }
    }
    Err(Failure::new(
        Reason::DatabaseError,
        "the schema's definition is larger than 512 MiB",
        "back this database up with pg_dump",
    ))
}

/// The reading end, the writing end, and how many bytes of filler are between them.
fn full_socket() -> std::io::Result<(UnixStream, OwnedFd, usize)> {
    let (reading, mut writing) = std::os::unix::net::UnixStream::pair()?;
    writing.set_nonblocking(true)?;
    let mut filler = 0;
    loop {
        match writing.write(&[0; 16 << 10]) {
            Ok(bytes) => filler += bytes,
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => break,
            Err(error) => return Err(error),
        }
    }
    writing.set_nonblocking(false)?;
    reading.set_nonblocking(true)?;
    Ok((UnixStream::from_std(reading)?, writing.into(), filler))
}
