//! The large objects of an unfinished restore. Nothing shows who wrote a large object, so one counts as the restore's
//! own only if the backup has the same bytes under the same OID.

use std::collections::HashMap;
use std::process::Stdio;

use openssl::sha::Sha256;
use pg_core::{Failure, Reason, Result};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::postgres::programs::{Programs, Running};
use crate::restore::contents::Contents;
use crate::restore::target::Target;

const ACTION: &str = "look at the unfinished restore's large objects";
/// Removing one takes a lock, and the server's table of locks is small.
const BATCH: usize = 1000;
const PIECE: usize = 1 << 20;

/// Those of the objects `$1` that are empty or have their digest in `$2`. pg_restore creates an object before it
/// fills it. The digest is that of `Hasher`, and `$3` is its `PIECE`.
const UNCHANGED: &str = "
    WITH RECURSIVE walk (id, expected, size, has_more, digest) AS (
        SELECT id, expected, 0::int8, true, ''::bytea FROM unnest($1::oid[], $2::bytea[]) AS given (id, expected)
        UNION ALL SELECT id, expected, size + length(piece), length(piece) = $3, sha256(digest || piece)
        FROM walk, lo_get(id, size, $3) AS piece WHERE has_more),
    unchanged AS (SELECT id FROM walk WHERE NOT has_more AND (digest = expected OR size = 0))";

type Digest = [u8; 32];

/// The large objects in the target, each with the digest of the backup's object of that OID.
pub struct LargeObjects(Vec<(u32, Option<Digest>)>);

impl LargeObjects {
    pub async fn find(target: &Target, contents: &Contents<'_>) -> Result<Self> {
        let query = "SELECT oid FROM pg_largeobject_metadata ORDER BY oid";
        let rows = target.session.query(query, &[]).await.doing(ACTION)?;
        let digests = if rows.is_empty() {
            HashMap::new()
        } else {
            digests_in_backup(target, contents).await?
        };
        Ok(Self(
            rows.iter()
                .map(|row| row.get(0))
                .map(|oid| (oid, digests.get(&oid).copied()))
                .collect(),
        ))
    }

    /// One that the restore did not leave so.
    pub async fn first_foreign(&self, session: &Session) -> Result<Option<u32>> {
        if let Some((oid, _)) = self.0.iter().find(|(_, digest)| digest.is_none()) {
            return Ok(Some(*oid));
        }
        for batch in self.0.chunks(BATCH) {
            let changed = for_unchanged(
                session,
                batch,
                "SELECT unnest($1) EXCEPT SELECT id FROM unchanged",
            )
            .await?;
            if let Some(row) = changed.first() {
                return Ok(Some(row.get(0)));
            }
        }
        Ok(None)
    }

    /// An application may be writing at this moment, so each is compared once more by the statement that removes it.
    pub async fn remove_own(&self, session: &Session) -> Result<()> {
        for batch in self.0.chunks(BATCH) {
            for_unchanged(session, batch, "SELECT lo_unlink(id) FROM unchanged").await?;
        }
        Ok(())
    }
}

async fn for_unchanged(
    session: &Session,
    objects: &[(u32, Option<Digest>)],
    select: &str,
) -> Result<Vec<tokio_postgres::Row>> {
    let known = objects
        .iter()
        .filter_map(|(oid, digest)| Some((*oid, &digest.as_ref()?[..])));
    let (oids, digests): (Vec<u32>, Vec<&[u8]>) = known.unzip();
    session
        .query(
            &format!("{UNCHANGED} {select}"),
            &[&oids, &digests, &(PIECE as i32)],
        )
        .await
        .doing(ACTION)
}

/// Has pg_restore print the backup's large objects as SQL, and hashes that.
async fn digests_in_backup(
    target: &Target,
    contents: &Contents<'_>,
) -> Result<HashMap<u32, Digest>> {
    let Some(stored) = &contents.database.large_objects else {
        return Ok(HashMap::new());
    };
    let mut command = Programs::find(target.session.major)
        .await?
        .command("pg_restore", &target.server)?;
    // A comment or a label could hold lines that look like statements.
    command.args([
        "--format=custom",
        "--file=-",
        "--no-owner",
        "--no-acl",
        "--no-comments",
        "--no-security-labels",
    ]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut running = Running::start(command, |_| {})?;
    let no_pipe = || Failure::internal("pg_restore has no input or output");
    let mut input = running.child.stdin.take().ok_or_else(no_pipe)?;
    let output = running.child.stdout.take().ok_or_else(no_pipe)?;

    let path = contents.database.paths().large_objects();
    let feed = contents
        .archive
        .stream(&path, stored, async move |piece: bytes::Bytes| {
            input.write_all(&piece).await.ok();
        });
    let hash = async {
        let mut script = Script::default();
        let mut lines = BufReader::new(output).split(b'\n');
        while let Some(line) = lines.next_segment().await.map_err(Failure::internal)? {
            script.read(&line);
        }
        Ok(script.digests)
    };
    match tokio::join!(feed, hash) {
        // The restore that is being cleared has failed on this damage, and loaded no more than was printed here.
        (Err(failure), digests) if failure.reason == Reason::BackupDamaged => digests,
        (Err(failure), _) => Err(failure),
        (Ok(()), digests) => running.finish(ACTION).await.and(digests),
    }
}

/// Follows the calls that pg_restore prints.
#[derive(Default)]
struct Script {
    digests: HashMap<u32, Digest>,
    open: Option<(u32, Hasher)>,
}

impl Script {
    /// A line that is not understood leaves a digest missing or wrong, so that the object is kept.
    fn read(&mut self, line: &[u8]) -> Option<()> {
        let call = str::from_utf8(line)
            .ok()?
            .strip_prefix("SELECT pg_catalog.")?;
        let (function, arguments) = call.split_once('(')?;
        let quoted = arguments.split('\'').nth(1);
        match function {
            "lo_create" => {
                self.digests
                    .insert(quoted?.parse().ok()?, Hasher::default().finish());
            }
            "lo_open" => self.open = Some((quoted?.parse().ok()?, Hasher::default())),
            "lowrite" => {
                let bytes =
                    hex::decode(quoted?.trim_start_matches('\\').strip_prefix('x')?).ok()?;
                self.open.as_mut()?.1.write(&bytes);
            }
            "lo_close" => {
                let (oid, hasher) = self.open.take()?;
                self.digests.insert(oid, hasher.finish());
            }
            _ => {}
        }
        Some(())
    }
}

/// Hashes each piece with the digest so far, which SQL can do too for an object of any size.
#[derive(Default)]
struct Hasher {
    so_far: Option<Digest>,
    pending: Vec<u8>,
}

impl Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
        while self.pending.len() >= PIECE {
            self.so_far = Some(self.with(&self.pending[..PIECE]));
            self.pending.drain(..PIECE);
        }
    }

    fn finish(self) -> Digest {
        self.with(&self.pending)
    }

    fn with(&self, piece: &[u8]) -> Digest {
        let mut hash = Sha256::new();
        if let Some(so_far) = &self.so_far {
            hash.update(so_far);
        }
        hash.update(piece);
        hash.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_of_a_script_gets_the_digest_of_its_bytes() {
        let text = r"SELECT pg_catalog.lo_create('7');
                     SELECT pg_catalog.lo_create('8');
                     SELECT pg_catalog.lo_open('7', 131072);
                     SELECT pg_catalog.lowrite(0, '\x61');
                     SELECT pg_catalog.lowrite(0, E'\\x62');
                     SELECT pg_catalog.lo_close(0);";
        let mut script = Script::default();
        for line in text.lines() {
            script.read(line.trim().as_bytes());
        }
        assert_eq!(
            script.digests,
            [
                (7, openssl::sha::sha256(b"ab")),
                (8, openssl::sha::sha256(b""))
            ]
            .into()
        );
    }
}
