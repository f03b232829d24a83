//! What pg_restore does for us: the schema before the rows, large objects, and everything after the rows.

use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;

use pg_core::{Failure, Result};
use pg_repository::format::manifest::Stored;
use pg_repository::format::toc::Entry;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::build::Builder;
use super::existing::Kept;
use crate::postgres::interruption::Interruptions;
use crate::postgres::programs::{Running, connection_string};
use crate::postgres::{Session, login};
use crate::tracker::Tracker;

pub const TABLESPACES: &str = "SELECT spcname::text FROM pg_tablespace";

pub struct Schema<'a> {
    builder: &'a Builder<'a>,
    /// Holds `toc.dat` and the lists, and never a row.
    folder: TempDir,
    options: String,
    interruptions: Interruptions<'a>,
    has_tablespaces: bool,
    before_rows: Vec<i32>,
    /// Sequence values, indexes, constraints, triggers, refreshes, and all grants, since one may deny the load.
    after_rows: Vec<i32>,
}

impl<'a> Schema<'a> {
    /// `settings` are for pg_restore's sessions.
    pub async fn plan(
        builder: &'a Builder<'a>,
        session: &Session,
        settings: &[(&str, String)],
    ) -> Result<Self> {
        let contents = builder.contents;
        let kept = if builder.target.exists {
            Some(Kept::read(session).await?)
        } else {
            None
        };
        let is_superuser = session
            .texts(
                "SELECT current_setting('is_superuser')",
                "read the role's rights",
            )
            .await?
            == ["on"];
        let (mut before_rows, mut after_rows) = (Vec::new(), Vec::new());
        for (entry, is_early) in contents.toc.with_sections() {
            // `public` is never created by its entry, only given to its owner.
            let is_there = match &kept {
                Some(kept) => {
                    entry.tag() != b"public" && kept.has(entry, contents, session).await?
                }
                None => false,
            };
            if !is_there && contents.takes(entry) && is_ours_to_restore(entry, is_superuser) {
                (if is_early && !entry.is_grant() {
                    &mut before_rows
                } else {
                    &mut after_rows
                })
                .push(entry.id);
            }
        }
        let folder = tempfile::tempdir().map_err(scratch_failure)?;
        std::fs::write(folder.path().join("toc.dat"), contents.toc.to_bytes())
            .map_err(scratch_failure)?;
        let escaped = |value: &str| value.replace('\\', r"\\").replace(' ', r"\ ");
        let mut options: String = settings
            .iter()
            .map(|(name, value)| format!("-c {name}={} ", escaped(value)))
            .collect();
        let target = builder.target;
        let database = target.working_name();
        if !login::accepts_options(&target.worker_server(), &database, &options).await? {
            options.clear();
        }
        let interruptions =
            Interruptions::watch(&target.session, &target.server, &database).await?;
        let there = session.texts(TABLESPACES, "list the tablespaces").await?;
        let mut used = contents
            .toc
            .entries
            .iter()
            .map(|entry| String::from_utf8_lossy(entry.tablespace()));
        let lacking =
            used.find(|name| !name.is_empty() && !there.iter().any(|other| other == name));
        lacking.iter().for_each(|name| {
            builder.tracker.warn(format!(
                "the server has no tablespace {name:?}, so all goes in the default one"
            ))
        });
        Ok(Self {
            builder,
            folder,
            options,
            interruptions,
            has_tablespaces: lacking.is_none(),
            before_rows,
            after_rows,
        })
    }

    pub async fn before_rows(&self) -> Result<()> {
        self.builder
            .tracker
            .step_of("creating the schema", self.before_rows.len());
        self.run(&self.before_rows, 1, "create the schema").await
    }

    pub async fn after_rows(&self) -> Result<()> {
        self.builder
            .tracker
            .step_of("building indexes and constraints", self.after_rows.len());
        self.run(
            &self.after_rows,
            self.builder.workers,
            "build the indexes and constraints",
        )
        .await
    }

    pub async fn large_objects(&self, stored: &Stored) -> Result<()> {
        let Builder {
            archive,
            contents,
            tracker,
            ..
        } = self.builder;
        tracker.step("loading large objects");
        let mut command = self.command().await?;
        command.arg("--format=custom").stdin(Stdio::piped());
        let mut running = Running::start(command, |_| {})?;
        let mut input = running
            .child
            .stdin
            .take()
            .ok_or_else(|| Failure::internal("pg_restore has no input"))?;
        // When pg_restore stops reading, the rest is still hashed: damage is the better explanation of its failure.
        let feed = async |piece: bytes::Bytes| {
            input.write_all(&piece).await.ok();
            tracker.moved(0, piece.len() as i64);
        };
        archive
            .stream(&contents.database.paths().large_objects(), stored, feed)
            .await?;
        drop(input);
        self.finish(running, "restore the large objects").await
    }

    async fn command(&self) -> Result<Command> {
        let Builder {
            programs, target, ..
        } = self.builder;
        // Hours may have passed, and the password may be changing. We can wait that out, and pg_restore cannot.
        Session::open_on(
            &target.session.postmaster,
            &target.worker_server(),
            &target.working_name(),
        )
        .await?;
        let mut command = programs.command("pg_restore", &target.worker_server())?;
        let options = self.builder.contents.options;
        command
            .args(options.no_owner.then_some("--no-owner"))
            .args(options.no_acl.then_some("--no-acl"));
        command
            .args((!self.has_tablespaces).then_some("--no-tablespaces"))
            .args(["--exit-on-error", "--verbose", "--dbname"]);
        command.arg(connection_string(&target.working_name()));
        Ok(command)
    }

    async fn run(&self, entries: &[i32], jobs: usize, action: &str) -> Result<()> {
        // To pg_restore, an empty list means everything.
        if entries.is_empty() {
            return Ok(());
        }
        let mut list = tempfile::NamedTempFile::new_in(&self.folder).map_err(scratch_failure)?;
        list.write_all(
            entries
                .iter()
                .map(|id| format!("{id};\n"))
                .collect::<String>()
                .as_bytes(),
        )
        .map_err(scratch_failure)?;
        let mut command = self.command().await?;
        command
            .env("PGOPTIONS", &self.options)
            .arg(format!("--jobs={jobs}"));
        command
            .arg("--use-list")
            .arg(list.path())
            .arg(self.folder.path());
        let running = Running::start(command, counter(self.builder.tracker.clone(), jobs > 1))?;
        self.finish(running, action).await
    }

    async fn finish(&self, running: Running, action: &str) -> Result<()> {
        match running.finish(action).await {
            Ok(()) => Ok(()),
            Err(failure) => Err(self.interruptions.explain(failure).await),
        }
    }
}

/// Only an extension's owner may comment on it, and the comment is the one that it comes with anyway.
pub fn is_ours_to_restore(entry: &Entry, is_superuser: bool) -> bool {
    let is_extension_comment = entry.is("COMMENT") && entry.tag().starts_with(b"EXTENSION ");
    !entry.is_frame() && !entry.is("TABLE DATA") && (is_superuser || !is_extension_comment)
}

/// Counts finished items in what `pg_restore --verbose` prints.
fn counter(tracker: Arc<Tracker>, is_parallel: bool) -> impl FnMut(&str) + Send + 'static {
    let signs: &[&str] = if is_parallel {
        &["finished item ", "processing item "]
    } else {
        &["creating ", "executing "]
    };
    move |line| {
        if line
            .strip_prefix("pg_restore: ")
            .is_some_and(|words| signs.iter().any(|sign| words.starts_with(sign)))
        {
            tracker.item_done();
        }
    }
}

fn scratch_failure(error: std::io::Error) -> Failure {
    Failure::internal(format!("cannot write a temporary file: {error}"))
        .with_hint("set TMPDIR to a folder that can be written")
}
