//! Finding the client programs of a major version, and building a command for one.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use pg_core::{Failure, Reason, Result};
use tokio::process::Command;

use crate::postgres::{Server, connection, tls};

const SUPPORTED_MAJORS: RangeInclusive<u32> = 13..=18;
/// Keeps libpq from using a default file.
const NO_FILE: &str = "/nonexistent";

#[derive(Clone)]
pub struct Programs {
    folder: PathBuf,
}

impl Programs {
    /// The programs must have the server's major version. An older pg_dump refuses the server, and
    /// a newer one writes SQL that the server refuses.
    pub async fn find(major: u32) -> Result<Self> {
        if !SUPPORTED_MAJORS.contains(&major) {
            let cause = format!(
                "the server runs PostgreSQL {major}; {} to {} are supported",
                SUPPORTED_MAJORS.start(),
                SUPPORTED_MAJORS.end()
            );
            return Err(Failure::new(
                Reason::UnsupportedVersion,
                cause,
                "use a release of kubectl pg that supports it",
            ));
        }
        let packaged = PathBuf::from(format!("/usr/lib/postgresql/{major}/bin"));
        if packaged.join("pg_dump").exists() {
            return Ok(Self { folder: packaged });
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        for folder in std::env::split_paths(&path) {
            if major_of_pg_dump(&folder).await == Some(major) {
                return Ok(Self { folder });
            }
        }
        Err(Failure::new(
            Reason::UnsupportedVersion,
            format!(
                "the server runs PostgreSQL {major}, and no pg_dump of that major version is in \
                 {} or on the PATH",
                packaged.display()
            ),
            format!(
                "install postgresql-client-{major}, or use the kubectl pg image, which has the \
                 programs of every supported version"
            ),
        ))
    }

    /// A command that connects to the server exactly as our own sessions do. The login is passed in
    /// the environment, never as an argument. No other `PG*` variable has any effect, and neither
    /// does a file in a home folder.
    pub fn command(&self, program: &str, server: &Server) -> Result<Command> {
        let no_file = PathBuf::from(NO_FILE);
        let ca_file = tls::ca_file(server);
        let (certificate, key) = match &server.certificate {
            Some((certificate, key)) => (certificate, key),
            None => (&no_file, &no_file),
        };
        let inherited =
            std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "LD_LIBRARY_PATH");

        let mut command = Command::new(self.folder.join(program));
        command
            .env_clear()
            .envs(inherited)
            .env("HOME", &no_file)
            .env("PGHOST", &server.host)
            .env("PGPORT", server.port.to_string())
            .env("PGUSER", server.username()?)
            .env("PGPASSWORD", server.password.read()?)
            .env("PGAPPNAME", &server.application)
            .env("PGCONNECT_TIMEOUT", "10")
            .env("PGGSSENCMODE", "disable")
            .env("PGSSLMODE", server.ssl_mode.to_string())
            .env("PGSSLROOTCERT", ca_file.as_ref().unwrap_or(&no_file))
            .env("PGSSLCERT", certificate)
            .env("PGSSLKEY", key);
        command
            .arg("--no-password")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        // In its own process group the program does not get Ctrl-C, so we can clean up in order.
        command.kill_on_drop(true).process_group(0);
        Ok(command)
    }
}

async fn major_of_pg_dump(folder: &Path) -> Option<u32> {
    let program = folder.join("pg_dump");
    if !program.exists() {
        return None;
    }
    let output = Command::new(program).arg("--version").output().await.ok()?;
    major_in_version_output(str::from_utf8(&output.stdout).ok()?)
}

/// The first number in a line such as "pg_dump (PostgreSQL) 17.2".
fn major_in_version_output(output: &str) -> Option<u32> {
    let version = output.trim_start_matches(|c: char| !c.is_ascii_digit());
    pg_core::version::major(version)
}

/// The value for `--dbname`. A bare name is not safe: if it has `=` in it, libpq reads it as a
/// connection string, which could name another host.
pub fn connection_string(database: &str) -> String {
    let quoted = database.replace('\\', r"\\").replace('\'', r"\'");
    format!(
        "dbname='{quoted}' keepalives_idle={}",
        connection::KEEPALIVE_IDLE.as_secs()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_database_name_cannot_add_a_parameter() {
        assert!(connection_string(r"x' host='evil\").starts_with(r"dbname='x\' host=\'evil\\' "));
    }

    #[test]
    fn the_major_is_the_first_number_that_pg_dump_prints() {
        let output = "pg_dump (PostgreSQL) 17.2 (Debian 17.2-1)\n";
        assert_eq!(major_in_version_output(output), Some(17));
        assert_eq!(major_in_version_output("pg_dump"), None);
    }
}
