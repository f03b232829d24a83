//! A finished backup, opened for reading. Nothing from it is used before its hash is checked.

use std::collections::HashMap;

use bytes::Bytes;
use futures::TryStreamExt;
use pg_api::{Failure, Reason};
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::Result;
use crate::bucket::source::Source;
use crate::encryption::Identities;
use crate::format::manifest::{self, Database, Manifest, Stored};
use crate::format::toc::{self, Toc};
use crate::format::{damaged, layout};

/// PostgreSQL's largest row is 1 GB, and a chunk can have one such after its other rows.
const MAX_OBJECT_BYTES: i64 = (1 << 30) + (32 << 20);

pub struct Archive {
    pub source: Source,
    pub manifest: Manifest,
    identities: Identities,
}

impl Archive {
    pub async fn open(source: Source) -> Result<Self> {
        // The first request is small, so that a store that does not answer is soon told from a slow one.
        let first = source.impatient();
        let started = first.read(layout::STARTED, 1 << 20).await?;
        let Some(json) = source.read(layout::MANIFEST, manifest::MAX_BYTES).await? else {
            let why = if started.is_some() {
                "it was never finished, or has been deleted"
            } else {
                "there is none in that folder"
            };
            let hint = "give the folder of a finished backup, whose name starts with its date";
            return Err(Failure::new(
                Reason::BackupNotFound,
                format!("{source} has no {}: {why}", layout::MANIFEST),
                hint,
            ));
        };
        let manifest = Manifest::parse(&json)?;
        let expected = manifest.sums();
        match source.read(layout::SUMS, expected.len()).await? {
            Some(sums) if sums == expected.as_bytes() => Ok(Self {
                source,
                manifest,
                identities: Identities::default(),
            }),
            Some(_) => Err(damaged(format!(
                "{} and {} disagree",
                layout::SUMS,
                layout::MANIFEST
            ))),
            None => Err(missing(layout::SUMS)),
        }
    }

    pub fn with_keys(self, identities: Identities) -> Self {
        Self { identities, ..self }
    }

    /// Whether there is more to see of its objects than their hashes.
    pub fn is_legible(&self) -> bool {
        !self.manifest.is_encrypted() || self.identities.are_any()
    }

    pub async fn read(&self, path: &str, expected: &Stored) -> Result<Vec<u8>> {
        let path = &layout::as_stored(path, self.manifest.is_encrypted());
        if expected.bytes > MAX_OBJECT_BYTES {
            return Err(damaged(format!("{path} is larger than any that we write")));
        }
        let content = self
            .source
            .read(path, expected.bytes as usize)
            .await?
            .ok_or_else(|| missing(path))?;
        compare(path, &Stored::of(&content), expected)?;
        if self.manifest.is_encrypted() {
            self.identities
                .decrypt(path, &content, &self.manifest.recipients)
        } else {
            Ok(content)
        }
    }

    /// For an object too large to hold. Its hash is known only at the end, so `consume` must be easy to undo.
    pub async fn stream(
        &self,
        path: &str,
        expected: &Stored,
        mut consume: impl AsyncFnMut(Bytes),
    ) -> Result<()> {
        if !self.manifest.is_encrypted() {
            return self.stream_as_stored(path, expected, consume).await;
        }
        let (path, (mut stored, to_decrypt)) =
            (&layout::as_stored(path, true), tokio::io::duplex(256 << 10));
        let fetch = self.stream_as_stored(path, expected, async move |piece: Bytes| {
            drop(stored.write_all(&piece).await)
        });
        let decrypt = async {
            let mut pieces = ReaderStream::with_capacity(
                self.identities.decrypt_stream(path, to_decrypt).await?,
                64 << 10,
            );
            while let Some(piece) = pieces
                .try_next()
                .await
                .map_err(|error| damaged(format!("{path}: {error}")))?
            {
                consume(piece).await;
            }
            Ok(())
        };
        // A wrong hash is the better explanation of a failure to decrypt.
        let (fetched, decrypted) = tokio::join!(fetch, decrypt);
        fetched.and(decrypted)
    }

    pub async fn stream_as_stored(
        &self,
        path: &str,
        expected: &Stored,
        mut consume: impl AsyncFnMut(Bytes),
    ) -> Result<()> {
        let mut pieces = self
            .source
            .stream(path)
            .await?
            .ok_or_else(|| missing(path))?;
        let (mut hash, mut bytes) = (openssl::sha::Sha256::new(), 0);
        while let Some(piece) = pieces.try_next().await? {
            hash.update(&piece);
            bytes += piece.len() as i64;
            if bytes > expected.bytes {
                break;
            }
            consume(piece).await;
        }
        compare(
            path,
            &Stored {
                bytes,
                sha256: hex::encode(hash.finish()),
            },
            expected,
        )
    }

    /// A database's table of contents, once it is known to list just the chunks that the manifest does.
    pub async fn toc(&self, database: &Database) -> Result<Toc> {
        let path = database.paths().toc();
        if database.toc.bytes > toc::MAX_BYTES as i64 {
            return Err(damaged(format!("{path} is larger than 512 MiB")));
        }
        let toc = Toc::parse(&self.read(&path, &database.toc).await?)
            .map_err(|error| damaged(format!("{path}: {error}")))?;
        let files: HashMap<_, _> = toc
            .entries
            .iter()
            .filter(|entry| entry.has_data)
            .map(|entry| (entry.id, entry.file()))
            .collect();
        let barriers = toc
            .entries
            .iter()
            .filter(|entry| entry.is("TABLE DATA") && !entry.has_data);
        let listed = barriers.map(|entry| {
            (
                entry.id,
                entry
                    .dependencies
                    .iter()
                    .filter_map(|id| files.get(id))
                    .map(|file| file.to_vec())
                    .collect(),
            )
        });
        let recorded = database.tables.iter().map(|table| {
            (
                table.entry,
                table
                    .chunks()
                    .map(|chunk| layout::chunk_in_toc(chunk.file).into_bytes())
                    .collect::<Vec<_>>(),
            )
        });
        if !listed.eq(recorded) || files.len() != database.chunks().count() {
            return Err(damaged(format!("{path} and {} disagree", layout::MANIFEST)));
        }
        Ok(toc)
    }
}

fn missing(path: &str) -> Failure {
    damaged(format!("{path} is missing"))
}

fn compare(path: &str, found: &Stored, expected: &Stored) -> Result<()> {
    match found {
        _ if found == expected => Ok(()),
        Stored { bytes, .. } if *bytes < expected.bytes => Err(damaged(format!(
            "{path} has only {bytes} of its {} bytes",
            expected.bytes
        ))),
        _ => Err(damaged(format!("{path} does not match its SHA-256"))),
    }
}
