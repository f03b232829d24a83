//! PostgreSQL's client programs: finding those of a major, starting one, and reading why it failed.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use pg_core::{Failure, Reason, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio_util::task::AbortOnDropHandle;

use super::{Server, errors, login, tls};

pub const MAJORS: std::ops::RangeInclusive<u32> = 13..=18;
/// How often to connect in the hope of reaching one server of several. Among three, all miss once in 200,000 times.
pub const LANDING_TRIES: usize = 30;

#[derive(Clone)]
pub struct Programs {
    folder: PathBuf,
}

impl Programs {
    /// Only the server's own major will do: an older pg_dump refuses it, and a newer one writes SQL that it refuses.
    pub async fn find(major: u32) -> Result<Self> {
        if !MAJORS.contains(&major) {
            let cause = format!(
                "the server runs PostgreSQL {major}; {} to {} are supported",
                MAJORS.start(),
                MAJORS.end()
            );
            return Err(Failure::new(
                Reason::UnsupportedVersion,
                cause,
                "use a release of kubectl pg that supports it",
            ));
        }
        let own = PathBuf::from(format!("/usr/lib/postgresql/{major}/bin"));
        if own.join("pg_dump").exists() {
            return Ok(Self { folder: own });
        }
        for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
            if major_in(&folder).await == Some(major) {
                return Ok(Self { folder });
            }
        }
        Err(Failure::new(
            Reason::UnsupportedVersion,
            format!(
                "the server runs PostgreSQL {major}, and no pg_dump of that major is in {} or on the PATH",
                own.display()
            ),
            format!(
                "install postgresql-client-{major}, or use the kubectl pg image, which has every major's"
            ),
        ))
    }

    /// A command that reaches the server just as our own sessions do. The login goes by the environment, never by
    /// an argument, and no other `PG*` variable or file in a home folder has a say.
    pub fn command(&self, program: &str, server: &Server) -> Result<Command> {
        let nowhere = PathBuf::from("/nonexistent");
        let mut command = Command::new(self.folder.join(program));
        command.env_clear().envs(
            std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH"),
        );
        command
            .env("HOME", &nowhere)
            .env("PGHOST", &server.host)
            .env("PGPORT", server.port.to_string())
            .env("PGUSER", server.username()?)
            .env("PGPASSWORD", server.password.read()?)
            .env("PGAPPNAME", &server.application)
            .env("PGCONNECT_TIMEOUT", "10")
            .env("PGGSSENCMODE", "disable")
            .env("PGSSLMODE", server.ssl_mode.to_string())
            .env(
                "PGSSLROOTCERT",
                tls::authorities(server).unwrap_or(nowhere.clone()),
            )
            .env(
                "PGSSLCERT",
                server
                    .certificate
                    .as_ref()
                    .map_or(&nowhere, |(certificate, _)| certificate),
            )
            .env(
                "PGSSLKEY",
                server.certificate.as_ref().map_or(&nowhere, |(_, key)| key),
            );
        command
            .arg("--no-password")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        // In a group of its own, so that Ctrl-C reaches us alone and we can tidy up in order.
        command.kill_on_drop(true).process_group(0);
        Ok(command)
    }
}

async fn major_in(folder: &Path) -> Option<u32> {
    let program = Some(folder.join("pg_dump")).filter(|program| program.exists())?;
    let version = String::from_utf8(
        Command::new(program)
            .arg("--version")
            .output()
            .await
            .ok()?
            .stdout,
    )
    .ok()?;
    version
        .split(|c: char| !c.is_ascii_digit())
        .find(|digits| !digits.is_empty())?
        .parse()
        .ok()
}

/// libpq reads a bare name that has `=` in it as a connection string, which could name another host.
pub fn connection_string(database: &str) -> String {
    let quoted = database.replace('\\', r"\\").replace('\'', r"\'");
    format!(
        "dbname='{quoted}' keepalives_idle={}",
        login::KEEPALIVE_IDLE.as_secs()
    )
}

/// A program that is running. It is killed when this is dropped.
pub struct Running {
    pub child: Child,
    name: String,
    complaints: AbortOnDropHandle<Complaints>,
}

impl Running {
    /// `on_line` sees each line of the program's standard error.
    pub fn start(
        mut command: Command,
        mut on_line: impl FnMut(&str) + Send + 'static,
    ) -> Result<Self> {
        let name = Path::new(command.as_std().get_program())
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut child = command
            .spawn()
            .map_err(|error| Failure::internal(format!("cannot start {name}: {error}")))?;
        let stderr = child
            .stderr
            .take()
            .ok_or_else(|| Failure::internal("a program has no standard error"))?;
        let complaints = AbortOnDropHandle::new(tokio::spawn(async move {
            let (mut lines, mut complaints) =
                (BufReader::new(stderr).split(b'\n'), Complaints::default());
            while let Ok(Some(line)) = lines.next_segment().await {
                let line = String::from_utf8_lossy(&line);
                on_line(&line);
                complaints.read(&line);
            }
            complaints
        }));
        Ok(Self {
            child,
            name,
            complaints,
        })
    }

    pub async fn finish(mut self, action: &str) -> Result<()> {
        let status = self.child.wait().await.map_err(Failure::internal)?;
        if status.success() {
            return Ok(());
        }
        // Workers of a program that was killed may keep its standard error open.
        let complaints =
            tokio::time::timeout(std::time::Duration::from_secs(2), self.complaints).await;
        Err(complaints
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
            .failure(&self.name, action, status))
    }
}

/// The first error that a program printed. The SQL that it quotes is left out, since a user mapping or a
/// subscription has a password in it.
#[derive(Default)]
struct Complaints {
    entry: Option<String>,
    error: Option<String>,
}

impl Complaints {
    fn read(&mut self, line: &str) {
        if self.error.is_some() || !line.starts_with("pg_") {
            return;
        }
        if let Some((_, entry)) = line.split_once("from TOC entry ") {
            self.entry = entry.splitn(4, ' ').nth(3).map(Into::into);
        } else if let Some((_, error)) = line.split_once(": error: ") {
            self.error = Some(
                error
                    .split_once("ERROR:  ")
                    .map_or(error, |(_, reported)| reported)
                    .into(),
            );
        }
    }

    fn failure(self, program: &str, action: &str, status: ExitStatus) -> Failure {
        let Some(error) = self.error else {
            let cause = format!("cannot {action}: {program} ended with {status}");
            return match status.signal() {
                Some(9) => Failure::new(
                    Reason::OutOfMemory,
                    cause,
                    "it most likely ran out of memory: raise spec.pod.resources.limits.memory in the store",
                ),
                _ => Failure::new(Reason::DatabaseError, cause, errors::SEE_SERVER_LOG),
            };
        };
        // The words can quote anything. They choose how the failure is explained, but never a reason that starts a
        // run over: the caller finds those from facts.
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| error.contains(phrase));
        let (reason, hint) = if says(&[
            "permission denied",
            "must be owner",
            "must be member",
            "must be able to",
            "must be superuser",
        ]) {
            (
                Reason::PermissionDenied,
                "log in as a role that has this right, such as a superuser",
            )
        } else if says(&["conflict with recovery"]) {
            (Reason::DatabaseError, errors::STANDBY_CONFLICT)
        } else if program == "pg_dump"
            && says(&[
                "statement timeout",
                "cache lookup failed",
                "does not exist",
                "could not open relation",
            ])
        {
            (Reason::DatabaseError, errors::BUSY_SCHEMA)
        } else if says(&["password authentication failed"]) {
            (
                Reason::AuthenticationFailed,
                "check the username and the password",
            )
        } else if says(&[
            "server closed the connection",
            "Connection refused",
            "terminating connection",
            "no connection",
            "the database system is",
            "Connection reset",
        ]) {
            (Reason::DatabaseError, errors::SERVER_GONE)
        } else {
            (Reason::DatabaseError, errors::SEE_SERVER_LOG)
        };
        let entry = self
            .entry
            .map(|entry| format!(" (at {})", entry.trim()))
            .unwrap_or_default();
        Failure::new(
            reason,
            format!("cannot {action}: {program}: {error}{entry}"),
            hint,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_names_the_entry_and_leaves_out_its_sql() {
        let mut complaints = Complaints::default();
        for line in [
            "pg_restore: from TOC entry 9; 0 0 USER MAPPING far app",
            "pg_restore: error: could not execute query: ERROR:  permission denied for foreign server far",
            "Command was: CREATE USER MAPPING FOR app SERVER far OPTIONS (password 'hunter2');",
            "pg_restore: error: a worker process died unexpectedly",
        ] {
            complaints.read(line);
        }
        let failure = complaints.failure("pg_restore", "restore", ExitStatus::from_raw(256));
        assert_eq!(failure.reason, Reason::PermissionDenied);
        assert_eq!(
            failure.cause,
            "cannot restore: pg_restore: permission denied for foreign server far (at USER MAPPING far app)"
        );
    }

    #[test]
    fn a_database_name_cannot_add_a_parameter() {
        assert!(connection_string(r"x' host='evil\").starts_with(r"dbname='x\' host=\'evil\\' "));
    }
}
