//! Runs pg_restore for everything but the rows.

use std::io::Write;
use std::process::Stdio;

use bytes::Bytes;
use pg_core::{Failure, Result};
use pg_repository::format::manifest::Stored;
use pg_repository::format::toc::Toc;
use tempfile::{NamedTempFile, TempDir};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::sessions::WorkerSettings;
use crate::postgres::interruption::Interruptions;
use crate::postgres::login;
use crate::postgres::programs::{Running, connection_string};
use crate::restore::context::Context;

pub struct PgRestore<'a> {
    context: Context<'a>,
    /// Holds `toc.dat` and the lists of entries, and never a row.
    folder: TempDir,
    /// The value of `PGOPTIONS`.
    options: String,
    interruptions: Interruptions<'a>,
    has_every_tablespace: bool,
}

impl<'a> PgRestore<'a> {
    pub async fn prepare(context: Context<'a>, settings: &WorkerSettings) -> Result<Self> {
        let claim = context.claim;
        let toc = &context.contents.toc;
        let folder = tempfile::tempdir().map_err(cannot_write)?;
        std::fs::write(folder.path().join("toc.dat"), toc.to_bytes()).map_err(cannot_write)?;

        let database = claim.working_name();
        let mut options = settings.as_options();
        if !login::accepts_options(&claim.worker_server(), &database, &options).await? {
            options.clear();
        }
        let interruptions = Interruptions::watch(&claim.session, &claim.server, &database).await?;
        let missing = missing_tablespace(toc, &claim.session.tablespaces().await?);
        if let Some(name) = &missing {
            context.tracker.warn(format!(
                "the server has no tablespace {name:?}, so all goes in the default one"
            ));
        }
        Ok(Self {
            context,
            folder,
            options,
            interruptions,
            has_every_tablespace: missing.is_none(),
        })
    }

    pub async fn create_schema(&self, entries: &[i32]) -> Result<()> {
        let tracker = self.context.tracker;
        tracker.step_of("creating the schema", entries.len());
        self.run(entries, 1, "create the schema").await
    }

    pub async fn finish_schema(&self, entries: &[i32]) -> Result<()> {
        let tracker = self.context.tracker;
        tracker.step_of("building indexes and constraints", entries.len());
        let action = "build the indexes and constraints";
        self.run(entries, self.context.workers, action).await
    }

    pub async fn load_large_objects(&self, stored: &Stored) -> Result<()> {
        let Context {
            contents, tracker, ..
        } = self.context;
        tracker.step("loading large objects");
        let mut command = self.command().await?;
        command.arg("--format=custom").stdin(Stdio::piped());
        let mut running = Running::start(command, |_| {})?;
        let Some(mut input) = running.child.stdin.take() else {
            return Err(Failure::internal("pg_restore has no input"));
        };
        // If pg_restore stops reading, the rest is still hashed. Damage would explain its failure.
        let feed = async |piece: Bytes| {
            input.write_all(&piece).await.ok();
            tracker.moved(0, piece.len() as i64);
        };
        let path = contents.database.paths().large_objects();
        contents.backup.stream(&path, stored, feed).await?;
        drop(input);
        self.wait(running, "restore the large objects").await
    }

    async fn run(&self, entries: &[i32], jobs: usize, action: &str) -> Result<()> {
        // To pg_restore, an empty list means everything.
        if entries.is_empty() {
            return Ok(());
        }
        let lines: String = entries.iter().map(|id| format!("{id};\n")).collect();
        let mut list = NamedTempFile::new_in(&self.folder).map_err(cannot_write)?;
        list.write_all(lines.as_bytes()).map_err(cannot_write)?;

        let mut command = self.command().await?;
        command.env("PGOPTIONS", &self.options);
        command.arg(format!("--jobs={jobs}"));
        command.arg("--use-list").arg(list.path());
        command.arg(self.folder.path());
        let tracker = self.context.tracker.clone();
        let count_items = move |line: &str| {
            if reports_an_item(line, jobs) {
                tracker.item_done();
            }
        };
        let running = Running::start(command, count_items)?;
        self.wait(running, action).await
    }

    async fn command(&self) -> Result<Command> {
        let Context {
            claim,
            contents,
            programs,
            ..
        } = self.context;
        // Hours may have passed, and the password may be changing just now. Our own session waits
        // until it works again, which pg_restore would not do.
        claim.open_worker().await?;
        let mut command = programs.command("pg_restore", &claim.worker_server())?;
        if contents.options.no_owner {
            command.arg("--no-owner");
        }
        if contents.options.no_acl {
            command.arg("--no-acl");
        }
        if !self.has_every_tablespace {
            command.arg("--no-tablespaces");
        }
        command.args(["--exit-on-error", "--verbose", "--dbname"]);
        command.arg(connection_string(&claim.working_name()));
        Ok(command)
    }

    async fn wait(&self, running: Running, action: &str) -> Result<()> {
        match running.finish(action).await {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.interruptions.explain(failure).await),
        }
    }
}

fn missing_tablespace(toc: &Toc, existing: &[String]) -> Option<String> {
    toc.entries
        .iter()
        .map(|entry| String::from_utf8_lossy(entry.tablespace()).into_owned())
        .find(|name| !name.is_empty() && !existing.contains(name))
}

/// True for the one line that `pg_restore --verbose` prints for each entry.
fn reports_an_item(line: &str, jobs: usize) -> bool {
    let starts = if jobs > 1 {
        ["pg_restore: finished item ", "pg_restore: processing item "]
    } else {
        ["pg_restore: creating ", "pg_restore: executing "]
    };
    starts.iter().any(|start| line.starts_with(start))
}

fn cannot_write(error: std::io::Error) -> Failure {
    Failure::internal(format!("cannot write a temporary file: {error}"))
        .with_hint("set TMPDIR to a folder that can be written")
}
