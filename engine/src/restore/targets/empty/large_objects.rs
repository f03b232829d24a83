//! The large objects of an unfinished restore. PostgreSQL does not show who wrote a large object.
//! So one counts as the restore's own only if the backup has the same bytes under the same OID.

use std::collections::HashMap;
use std::process::Stdio;

use bytes::Bytes;
use pg_core::{Failure, Reason, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio_postgres::Row;

use super::digest::{Digest, PIECE, Script};
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::postgres::programs::{Programs, Running};
use crate::restore::claim::Claim;
use crate::restore::contents::Contents;

const ACTION: &str = "look at the unfinished restore's large objects";
/// Removing an object takes a lock, and the server's table of locks is small.
const BATCH: usize = 1000;

/// Defines `unchanged`: those of the objects `$1` that have their digest in `$2`, or are empty.
/// pg_restore creates an object before it fills it. `$3` is the size of a piece.
const WITH_UNCHANGED: &str = "
    WITH RECURSIVE walk (id, expected, size, has_more, digest) AS (
        SELECT id, expected, 0::int8, true, ''::bytea
        FROM unnest($1::oid[], $2::bytea[]) AS given (id, expected)
        UNION ALL
        SELECT id, expected, size + length(piece), length(piece) = $3, sha256(digest || piece)
        FROM walk, lo_get(id, size, $3) AS piece WHERE has_more),
    unchanged AS (SELECT id FROM walk WHERE NOT has_more AND (digest = expected OR size = 0))";

pub struct LargeObjects {
    /// The large objects in the target.
    oids: Vec<u32>,
    in_backup: HashMap<u32, Digest>,
}

impl LargeObjects {
    pub async fn find(claim: &Claim, contents: &Contents<'_>) -> Result<Self> {
        let query = "SELECT oid FROM pg_largeobject_metadata ORDER BY oid";
        let rows = claim.session.query(query, &[]).await.doing(ACTION)?;
        let oids: Vec<u32> = rows.iter().map(|row| row.get("oid")).collect();
        let in_backup = if oids.is_empty() {
            HashMap::new()
        } else {
            digests_in_backup(claim, contents).await?
        };
        Ok(Self { oids, in_backup })
    }

    /// An object that someone else has created or changed.
    pub async fn first_foreign(&self, session: &Session) -> Result<Option<u32>> {
        let is_unknown = |oid: &&u32| !self.in_backup.contains_key(oid);
        if let Some(&oid) = self.oids.iter().find(is_unknown) {
            return Ok(Some(oid));
        }
        for batch in self.oids.chunks(BATCH) {
            let select = "SELECT unnest($1) EXCEPT SELECT id FROM unchanged";
            let changed = self.with_unchanged(session, batch, select).await?;
            if let Some(row) = changed.first() {
                return Ok(Some(row.get(0)));
            }
        }
        Ok(None)
    }

    /// An application may be writing at this moment. So the statement that removes an object
    /// compares it once more.
    pub async fn remove_own(&self, session: &Session) -> Result<()> {
        for batch in self.oids.chunks(BATCH) {
            let select = "SELECT lo_unlink(id) FROM unchanged";
            self.with_unchanged(session, batch, select).await?;
        }
        Ok(())
    }

    async fn with_unchanged(
        &self,
        session: &Session,
        batch: &[u32],
        select: &str,
    ) -> Result<Vec<Row>> {
        let mut oids = Vec::new();
        let mut digests = Vec::new();
        for oid in batch {
            if let Some(digest) = self.in_backup.get(oid) {
                oids.push(*oid);
                digests.push(digest.as_slice());
            }
        }
        let query = format!("{WITH_UNCHANGED} {select}");
        session
            .query(&query, &[&oids, &digests, &(PIECE as i32)])
            .await
            .doing(ACTION)
    }
}

/// Has pg_restore print the backup's large objects as SQL, and hashes what it prints.
async fn digests_in_backup(claim: &Claim, contents: &Contents<'_>) -> Result<HashMap<u32, Digest>> {
    let Some(stored) = &contents.database.large_objects else {
        return Ok(HashMap::new());
    };
    let programs = Programs::find(claim.session.major).await?;
    let mut command = programs.command("pg_restore", &claim.server)?;
    command.args(["--format=custom", "--file=-", "--no-owner", "--no-acl"]);
    // A comment or a label could hold lines that look like statements.
    command.args(["--no-comments", "--no-security-labels"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = Running::start(command, |_| {})?;
    let no_pipe = || Failure::internal("pg_restore has no input or output");
    let mut input = running.child.stdin.take().ok_or_else(no_pipe)?;
    let output = running.child.stdout.take().ok_or_else(no_pipe)?;

    let path = contents.database.paths().large_objects();
    let write = async move |piece: Bytes| {
        input.write_all(&piece).await.ok();
    };
    let feed = contents.backup.stream(&path, stored, write);
    let hash = async {
        let mut script = Script::default();
        let mut lines = BufReader::new(output).split(b'\n');
        while let Some(line) = lines.next_segment().await.map_err(Failure::internal)? {
            script.read(&line);
        }
        Ok(script.digests)
    };
    let (fed, digests) = tokio::join!(feed, hash);
    match fed {
        Ok(()) => running.finish(ACTION).await?,
        // The unfinished restore failed on the same damage, so it loaded no more than was printed.
        Err(failure) if failure.reason == Reason::BackupDamaged => {}
        Err(failure) => return Err(failure),
    }
    digests
}
