//! What PostgreSQL's own programs say of a data directory, and of their version.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use tokio_postgres::types::PgLsn;

use crate::error::Result;

/// The output of pg_controldata.
pub struct ControlData {
    fields: BTreeMap<String, String>,
}

impl ControlData {
    pub fn read(data: &Path) -> Result<Self> {
        Self::read_by("pg_controldata", data)
    }

    /// For the data of another major version, whose programs are in this folder.
    pub fn read_with(programs: &str, data: &Path) -> Result<Self> {
        Self::read_by(&format!("{programs}/bin/pg_controldata"), data)
    }

    fn read_by(program: &str, data: &Path) -> Result<Self> {
        let output = Command::new(program)
            .arg(data)
            .env("LC_ALL", "C")
            .output()?;
        Ok(Self::parse(&String::from_utf8_lossy(&output.stdout)))
    }

    pub fn parse(output: &str) -> Self {
        let fields = output
            .lines()
            .filter_map(|line| line.split_once(':'))
            .map(|(name, value)| (name.into(), value.trim().into()))
            .collect();
        Self { fields }
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.field(name)?.parse().ok()
    }

    pub fn system_identifier(&self) -> Option<&str> {
        self.field("Database system identifier")
    }

    /// Where the last record of the WAL begins, if a primary has shut down cleanly.
    pub fn shutdown_checkpoint(&self) -> Option<u64> {
        if self.field("Database cluster state")? != "shut down" {
            return None;
        }
        let location: PgLsn = self.field("Latest checkpoint location")?.parse().ok()?;
        Some(location.into())
    }
}

/// The major version of the `postgres` program.
pub fn program_major() -> Option<String> {
    let output = Command::new("postgres").arg("--version").output().ok()?;
    // It prints, for example, "postgres (PostgreSQL) 16.2".
    let text = String::from_utf8(output.stdout).ok()?;
    let version = text.trim_start_matches(|c: char| !c.is_ascii_digit());
    Some(pg_core::version::major(version)?.to_string())
}

/// A message, if the data and the programs are of different major versions. The server's own error
/// would not say that, because it fails on some setting first.
pub fn major_mismatch(data: &Path) -> Option<String> {
    let version_file = fs::read_to_string(data.join("PG_VERSION")).ok()?;
    let of_data = version_file.trim();
    let of_program = program_major()?;
    if of_data == of_program {
        return None;
    }
    Some(format!(
        "its volume needs a cluster of version {of_data}, and this is {of_program}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checkpoint_in_state(state: &str) -> Option<u64> {
        let output = format!("Database cluster state: {state}\nLatest checkpoint location: 1/28\n");
        ControlData::parse(&output).shutdown_checkpoint()
    }

    #[test]
    fn only_a_primary_that_shut_down_cleanly_has_a_shutdown_checkpoint() {
        assert_eq!(checkpoint_in_state("shut down"), Some(0x1_0000_0028));
        assert_eq!(checkpoint_in_state("shut down in recovery"), None);
        assert_eq!(checkpoint_in_state("in production"), None);
    }
}
