//! Runs scripts in the server's container, which takes them from a shared folder.
//!
//! For `N.sh`, that container writes the output to `N.log`, and then the exit code to `N.exit`. It runs
//! code that we do not trust, so no link that it has made is followed.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pg_core::{Failure, Reason, Result, text};
use rustix::fs::{Mode, OFlags};

use super::local::Local;
use crate::postgres::server::DEFAULT_PORT;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Only the end of a longer file is read.
const MAX_FILE_BYTES: i64 = 64 << 10;
const KILLED: &str = "137";

pub struct Shell {
    /// The port of the server.
    pub(super) port: u16,
    /// Set if this process runs the scripts itself.
    local: Option<Local>,
    scripts: PathBuf,
    results: PathBuf,
    pub data: PathBuf,
    patience: Duration,
    scripts_so_far: AtomicUsize,
}

impl Shell {
    /// Each folder has the same path in both containers.
    pub fn new(scripts: PathBuf, results: PathBuf, data: PathBuf, patience: Duration) -> Self {
        Self {
            port: DEFAULT_PORT,
            local: None,
            scripts,
            results,
            data,
            patience,
            scripts_so_far: AtomicUsize::new(0),
        }
    }

    /// For a server that is a child of this process, with a new folder in `parent`. Also returns a
    /// folder for other files. Both are removed when this process ends.
    pub fn local(parent: &Path) -> Result<(Self, PathBuf)> {
        let local = Local::prepare(parent)?;
        let folder = local.folder.clone();
        let shell = Self {
            port: local.port,
            local: Some(local),
            ..Self::new(
                folder.clone(),
                folder.clone(),
                folder.join("data"),
                Duration::MAX,
            )
        };
        Ok((shell, folder.join("staging")))
    }

    /// Returns the script's output. The script gets the admin's settings for the server as its
    /// arguments, and the variables PGDATA and RESULTS.
    pub(super) async fn run(&self, action: &str, script: &str) -> Result<String> {
        let number = self.scripts_so_far.fetch_add(1, Ordering::Relaxed);
        self.submit(number, script).map_err(Failure::internal)?;
        let log = format!("{number}.log");
        if let Some(local) = &self.local {
            local.run(number).await.map_err(Failure::internal)?;
        }
        let submitted_at = Instant::now();
        let code = loop {
            if let Some(code) = self.read(&format!("{number}.exit")) {
                break code;
            }
            if submitted_at.elapsed() > self.patience && !self.results.join(&log).exists() {
                return Err(Failure::new(
                    Reason::PodFailed,
                    "the server's container does not answer",
                    "read the log of the pod's postgres container, and check the image and its user",
                ));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let output = self.read(&log).unwrap_or_default();
        match code.trim() {
            "0" => Ok(output),
            code => Err(failure(action, code, &output)),
        }
    }

    fn submit(&self, number: usize, script: &str) -> std::io::Result<()> {
        let data = text::shell_word(&self.data.to_string_lossy());
        let results = text::shell_word(&self.results.to_string_lossy());
        let unfinished = self.scripts.join("new");
        fs::write(
            &unfinished,
            format!("export PGDATA={data} RESULTS={results}\n{script}"),
        )?;
        fs::rename(unfinished, self.scripts.join(format!("{number}.sh")))
    }

    /// A file that a script has written to RESULTS.
    pub(super) fn read(&self, name: &str) -> Option<String> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let opened = rustix::fs::open(self.results.join(name), flags, Mode::empty());
        let mut file = File::from(opened.ok()?);
        // This fails for a shorter file, which is then read from its start.
        file.seek(SeekFrom::End(-MAX_FILE_BYTES)).ok();
        let mut content = Vec::new();
        file.take(MAX_FILE_BYTES.unsigned_abs())
            .read_to_end(&mut content)
            .ok()?;
        Some(String::from_utf8_lossy(&content).into())
    }
}

fn failure(action: &str, code: &str, output: &str) -> Failure {
    if code == KILLED {
        return Failure::new(
            Reason::OutOfMemory,
            format!("cannot {action}: the server's container was killed"),
            "raise the server's memory limit",
        );
    }
    let is_an_error = |line: &&str| {
        ["FATAL:", "PANIC:", "error:"]
            .iter()
            .any(|mark| line.contains(mark))
    };
    let error = output.lines().find(is_an_error).or(output.lines().last());
    Failure::new(
        Reason::DatabaseError,
        format!(
            "cannot {action}: {}",
            text::clip(error.unwrap_or("see the log"), 500)
        ),
        "the server needs the source's locales and extensions, and room on its disk; in a pod, the \
         postgres container has the log",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_the_server_has_made_is_not_followed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        fs::write(path.join("key"), "secret").unwrap();
        std::os::unix::fs::symlink(path.join("key"), path.join("0.log")).unwrap();
        let shell = Shell::new(path.into(), path.into(), path.into(), Duration::ZERO);
        assert_eq!(shell.read("key").as_deref(), Some("secret"));
        assert_eq!(shell.read("0.log"), None);
    }
}
