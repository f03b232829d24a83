//! Running one of PostgreSQL's programs for the Job.

use std::process::Stdio;

use pg_core::text;
use tokio::process::Command;

use crate::error::Result;
use crate::server_log;

/// Runs the command, and returns what it printed. The error has what it said of its failure.
pub async fn output_of(task: &str, command: &mut Command) -> Result<String> {
    let output = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await?;
    let errors = String::from_utf8_lossy(&output.stderr);
    eprint!("{errors}");
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into());
    }
    let in_one_line = || Vec::from_iter(errors.split_whitespace()).join(" ");
    let cause = errors
        .lines()
        .find_map(server_log::error_in)
        .unwrap_or_else(in_one_line);
    Err(format!("{task} failed: {}", text::clip(&cause, 900)).into())
}
