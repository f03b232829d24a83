//! A client program while it runs.

use std::path::Path;
use std::time::Duration;

use pg_core::{Failure, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio_util::task::AbortOnDropHandle;

use super::first_error::FirstError;

/// The workers of a program that was killed may keep its standard error open.
const WAIT_FOR_STDERR: Duration = Duration::from_secs(2);

/// A program that is running. It is killed when this is dropped.
pub struct Running {
    pub child: Child,
    name: String,
    stderr_reader: AbortOnDropHandle<FirstError>,
}

impl Running {
    /// `on_line` is called with each line of the program's standard error.
    pub fn start(mut command: Command, on_line: impl FnMut(&str) + Send + 'static) -> Result<Self> {
        let path = Path::new(command.as_std().get_program());
        let name = path.file_name().unwrap_or_default().display().to_string();
        let mut child = command
            .spawn()
            .map_err(|error| Failure::internal(format!("cannot start {name}: {error}")))?;
        let Some(stderr) = child.stderr.take() else {
            return Err(Failure::internal("a program has no standard error"));
        };
        let stderr_reader = tokio::spawn(read_stderr(stderr, on_line));
        Ok(Self {
            child,
            name,
            stderr_reader: AbortOnDropHandle::new(stderr_reader),
        })
    }

    /// Waits for the program to end. If it failed, the cause begins with "cannot ACTION".
    pub async fn finish(mut self, action: &str) -> Result<()> {
        let status = self.child.wait().await.map_err(Failure::internal)?;
        if status.success() {
            return Ok(());
        }
        let first_error = match tokio::time::timeout(WAIT_FOR_STDERR, self.stderr_reader).await {
            Ok(Ok(first_error)) => first_error,
            _ => FirstError::default(),
        };
        Err(first_error.into_failure(&self.name, action, status))
    }
}

async fn read_stderr(stderr: ChildStderr, mut on_line: impl FnMut(&str)) -> FirstError {
    let mut first_error = FirstError::default();
    let mut lines = BufReader::new(stderr).split(b'\n');
    while let Ok(Some(line)) = lines.next_segment().await {
        let line = String::from_utf8_lossy(&line);
        on_line(&line);
        first_error.read_line(&line);
    }
    first_error
}
