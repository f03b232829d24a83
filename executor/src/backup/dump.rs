//! What pg_dump and pg_dumpall write for us: the table of contents, large objects and roles.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use pg_api::{Failure, Reason};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use super::Attempt;
use super::scope::Scope;
use crate::Result;
use crate::format::layout::DatabasePaths;
use crate::format::manifest::Stored;
use crate::format::toc::{self, Toc};
use crate::postgres::errors::{self, Doing};
use crate::postgres::programs::{LANDING_TRIES, Programs, Running, connection_string};
use crate::postgres::{Server, Session};

/// We hold every lock already. So pg_dump can only be waiting behind someone who waits for us, and would for ever.
const LOCK_WAIT: &str = "--lock-wait-timeout=5000";

/// Managed services let nobody read password hashes.
pub async fn roles(programs: &Programs, server: &Server, database: &str, with_passwords: bool) -> Result<Vec<u8>> {
    let mut command = programs.command("pg_dumpall", server)?;
    command.args(["--roles-only", "--encoding=UTF8", "--database", &connection_string(database)]);
    command.args((!with_passwords).then_some("--no-role-passwords")).stdout(Stdio::piped());
    let (mut running, mut script) = (Running::start(command, |_| {})?, Vec::new());
    if let Some(mut output) = running.child.stdout.take() {
        output.read_to_end(&mut script).await.map_err(Failure::internal)?;
    }
    running.finish("dump the roles").await.map(|()| script)
}

/// Runs pg_dump on a guard's snapshot.
pub struct Dumper<'a> {
    pub programs: &'a Programs,
    pub server: &'a Server,
    pub database: &'a str,
    pub snapshot: &'a str,
    pub encoding: &'a str,
    /// A session on the guard's server, outside the snapshot.
    pub observer: &'a Session,
}

impl Dumper<'_> {
    /// No option makes pg_dump list the tables' data without reading it. But a custom archive starts with its whole
    /// table of contents, so we take that and end the program.
    pub async fn table_of_contents(&self, scope: &Scope) -> Result<Toc> {
        let action = "dump the schema";
        let hidden = Vec::from_iter(scope.hidden.iter().map(|(_, name)| format!("--exclude-table={name}")));
        let options =
            Vec::from_iter(["--compress=0", "--no-blobs"].into_iter().chain(hidden.iter().map(String::as_str)));
        let (running, mut output) = self.start(&options, action).await?;
        let (mut bytes, mut parsed) = (Vec::new(), 0);
        while bytes.len() <= toc::MAX_BYTES {
            bytes.reserve(64 << 10);
            // Parsing anew after each read would take quadratic time, so do it when the size doubles or output pauses.
            let pause = if parsed < bytes.len() { Duration::from_millis(20) } else { Duration::MAX };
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
                Ok(toc) => return Ok(toc),
                Err(toc::Error::Short) if read != Some(0) => {}
                Err(toc::Error::Short) => {
                    running.finish(action).await?;
                    return Err(Failure::internal("pg_dump ended within its table of contents"));
                }
                Err(invalid) => {
                    let cause = format!("cannot read what pg_dump wrote: {invalid}");
                    return Err(Failure::new(Reason::UnsupportedVersion, cause, "upgrade kubectl pg"));
                }
            }
        }
        Err(Failure::new(
            Reason::DatabaseError,
            "the schema's definition is larger than 512 MiB",
            "back this database up with pg_dump",
        ))
    }

    pub async fn large_objects(&self, attempt: &Attempt, expected: i64) -> Result<Stored> {
        let action = "dump the large objects";
        let (running, output) =
            self.start(&["--compress=1", "--data-only", "--blobs", "--exclude-schema=*"], action).await?;
        let each_part = |bytes| {
            attempt.tracker.moved(0, bytes as i64);
            attempt.throttle.pay(bytes)
        };
        let stored = attempt
            .folder
            .put_stream(&DatabasePaths::new(self.database).large_objects(), output, expected, each_part)
            .await?;
        running.finish(action).await.map_err(|failure| match failure.reason {
            Reason::PermissionDenied => {
                failure.with_hint("GRANT SELECT ON LARGE OBJECT, which pg_read_all_data does not cover")
            }
            _ => failure,
        })?;
        Ok(stored)
    }

    /// A reader endpoint may send pg_dump to another server, where the snapshot's id means nothing or, worse,
    /// another snapshot. So its output starts out blocked, which holds it until we have seen it on our server.
    async fn start(&self, options: &[&str], action: &str) -> Result<(Running, UnixStream)> {
        for _ in 0..LANDING_TRIES {
            let server = self.server.named(&format!("{} {:08x}", self.server.application, rand::random::<u32>()));
            let (mut output, blocked_end, filler) = full_socket().map_err(Failure::internal)?;
            let mut command = self.programs.command("pg_dump", &server)?;
            command.args(["--format=custom", LOCK_WAIT, "--snapshot", self.snapshot, "--encoding", self.encoding]);
            command.args(options).arg("--dbname").arg(connection_string(self.database)).stdout(blocked_end);
            let mut running = Running::start(command, |_| {})?;
            let seen = tokio::select! {
                seen = self.see(&server.application) => Some(seen?),
                _ = running.child.wait() => None,
            };
            match seen {
                Some(true) => {
                    output.read_exact(&mut vec![0; filler]).await.map_err(Failure::internal)?;
                    return Ok((running, output));
                }
                Some(false) => {}
                None => match running.finish(action).await {
                    Err(failure) if !failure.cause.contains("snapshot") => return Err(failure),
                    _ => {}
                },
            }
        }
        Err(errors::landed_elsewhere(self.server))
    }

    /// Looks for longer than libpq takes to give up connecting.
    async fn see(&self, application: &str) -> Result<bool> {
        let query = "SELECT FROM pg_stat_activity WHERE application_name = $1 LIMIT 1";
        for tries in 1..=100 {
            tokio::time::sleep(Duration::from_millis(10 + 3 * tries)).await;
            if self.observer.query_opt(query, &[&application]).await.doing("look for pg_dump's session")?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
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
