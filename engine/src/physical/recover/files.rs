//! Downloads a base backup's tar files, and unpacks them into the data folder.

use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use bytes::{Buf, Bytes};
use futures::StreamExt;
use pg_core::{Failure, Result};
use pg_repository::encryption::Identities;
use pg_repository::format::damaged;
use pg_repository::format::physical::{BaseChunk, Part, RelationFile, Stream};
use pg_repository::physical::{BaseReader, Packed};
use tar::EntryType;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::configuration;
use super::folder::{DataFolder, cannot_write, create_file, create_folder};
use super::omission::Files;
use crate::tracker::Tracker;

const CHUNKS_PER_WORKER: usize = 2;
const WRITE_BYTES: usize = 256 << 10;

/// A download of some of a base backup's chunks.
pub struct Download<'a> {
    pub base: &'a BaseReader,
    pub omitted: &'a Files,
    pub identities: &'a Identities,
    pub workers: usize,
    pub tracker: &'a Tracker,
}

impl Download<'_> {
    pub async fn extract(&self, folder: &DataFolder) -> Result<()> {
        let unpack_part = |part, chunks| {
            let root = match part {
                Part::Tablespace(oid) => folder.tablespace(oid),
                _ => folder.path.clone(),
            };
            let omitted = self.omitted.clone();
            let unpacking = move || unpack(chunks, &root, part, &omitted);
            folder.writers.spawn_blocking(unpacking)
        };
        self.read_each_tar_file(unpack_part).await?;
        Ok(())
    }

    /// `read` begins a thread that reads one tar file.
    pub async fn read_each_tar_file<T>(
        &self,
        read: impl Fn(Part, Chunks) -> JoinHandle<Result<T>>,
    ) -> Result<Vec<T>> {
        let streams = self.base.manifest.streams.iter();
        let streams = streams.filter(|stream| stream.part != Part::BackupManifest);
        for (_, chunk) in streams.clone().flat_map(|stream| self.chunks_of(stream)) {
            self.tracker.expect(chunk.plain_bytes.into());
        }
        let mut results = Vec::new();
        for stream in streams {
            let (sender, receiver) = mpsc::channel(1);
            let current = Bytes::new();
            let reading = read(stream.part, Chunks { receiver, current });
            let downloaded = download(self, stream, sender).await;
            let result = reading.await.map_err(Failure::internal)?;
            // A download that fails also cuts the tar file short.
            downloaded?;
            results.push(result?);
        }
        Ok(results)
    }

    fn chunks_of<'s>(&self, stream: &'s Stream) -> impl Iterator<Item = (String, &'s BaseChunk)> {
        let is_omitted = |chunk: &BaseChunk| {
            chunk
                .relation
                .is_some_and(|file| self.omitted.contains(&file))
        };
        stream
            .with_paths()
            .filter(move |(_, chunk)| !is_omitted(chunk))
    }
}

async fn download(
    download: &Download<'_>,
    stream: &Stream,
    sender: mpsc::Sender<Vec<u8>>,
) -> Result<()> {
    let Download {
        base,
        identities,
        workers,
        tracker,
        ..
    } = *download;
    // All large buffers are allocated on this thread. Each further one would keep a pool of its own.
    let fetch = async |(path, chunk): (String, &BaseChunk)| {
        let packed = base.fetch_chunk(&path, chunk).await?;
        Ok((packed, chunk.plain_bytes as usize))
    };
    // Chunks wait compressed. Only as many are unpacked as there are workers.
    let fetched = futures::stream::iter(download.chunks_of(stream).map(&fetch))
        .buffered(workers * CHUNKS_PER_WORKER);
    let unpack = async |fetched: Result<(Packed, usize)>| {
        let (packed, plain_bytes) = fetched?;
        let buffer = Vec::with_capacity(plain_bytes);
        let identities = identities.clone();
        let unpacking =
            tokio::task::spawn_blocking(move || packed.unpack_into(buffer, &identities));
        unpacking.await.map_err(Failure::internal)?
    };
    let mut chunks = fetched.map(&unpack).buffered(workers);
    while let Some(plain) = chunks.next().await {
        let plain = plain?;
        tracker.moved(0, plain.len() as i64);
        // The receiver has failed, or has reached the zeros at the end of the tar file.
        if sender.send(plain).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// The chunks of one tar file, as they arrive.
pub struct Chunks {
    receiver: mpsc::Receiver<Vec<u8>>,
    current: Bytes,
}

impl Read for Chunks {
    /// A tar file ends with zeros, so to read past the last chunk is an error.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let next = self.receiver.blocking_recv();
            self.current = next.ok_or(io::ErrorKind::UnexpectedEof)?.into();
        }
        (&mut self.current).reader().read(buffer)
    }
}

pub fn unreadable(error: io::Error) -> Failure {
    damaged(format!("a tar file cannot be read: {error}"))
}

fn unpack(chunks: Chunks, root: &Path, part: Part, omitted: &Files) -> Result<()> {
    let mut archive = tar::Archive::new(chunks);
    let mut buffer = vec![0; WRITE_BYTES];
    create_folder(root).map_err(cannot_write(root))?;
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let name = within_the_folder(&entry.path().map_err(unreadable)?)?;
        // An omitted relation has small files too.
        let relation = name.to_str().and_then(RelationFile::of_path);
        if relation.is_some_and(|file| omitted.contains(&file)) {
            continue;
        }
        let name = match part {
            Part::Main => configuration::name_in_the_copy(name),
            _ => Some(name),
        };
        let Some(path) = name.map(|name| root.join(name)) else {
            continue;
        };
        match entry.header().entry_type() {
            EntryType::Directory => create_folder(&path).map_err(cannot_write(&path))?,
            EntryType::Regular => {
                let mut file = create_file(&path).map_err(cannot_write(&path))?;
                while let length @ 1.. = entry.read(&mut buffer).map_err(unreadable)? {
                    file.write_all(&buffer[..length])
                        .map_err(cannot_write(&path))?;
                }
            }
            // The server sends no link, and one could lead out of the folder.
            _ => return Err(damaged(format!("{path:?} is neither a file nor a folder"))),
        }
    }
    Ok(())
}

fn within_the_folder(name: &Path) -> Result<PathBuf> {
    let mut clean = PathBuf::new();
    for component in name.components() {
        match component {
            Component::Normal(part) => clean.push(part),
            Component::CurDir => {}
            _ => return Err(damaged(format!("{name:?} lies outside of the data folder"))),
        }
    }
    Ok(clean)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_in_a_tar_file_leads_out_of_the_folder() {
        let clean = within_the_folder(Path::new("./pg_wal/archive_status")).unwrap();
        assert_eq!(clean, Path::new("pg_wal/archive_status"));
        for name in ["/etc/passwd", "base/../../x"] {
            let failure = within_the_folder(Path::new(name)).unwrap_err();
            assert!(failure.cause.contains("outside of the data folder"));
        }
    }
}
