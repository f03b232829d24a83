//! Moving one object to another store, in bounded memory. It appears there only if its hash is right.

use futures::TryStreamExt;
use pg_core::{Failure, Result};
use tokio::sync::Semaphore;

use super::OnProgress;
use crate::folder::BackupFolder;
use crate::format::StreamHasher;
use crate::format::manifest::Stored;
use crate::reader::{compare, missing, read_checked};
use crate::store::Upload;
use crate::writer::part_size;

pub(super) const IN_FLIGHT_BYTES: usize = 48 << 20;
/// A larger object goes in parts.
const LARGEST_WHOLE_OBJECT: i64 = 24 << 20;

pub(super) struct Transfer<'a> {
    pub from: &'a BackupFolder,
    pub to: &'a BackupFolder,
    pub memory: Semaphore,
    pub on_progress: OnProgress<'a>,
}

impl Transfer<'_> {
    pub async fn copy(&self, path: &str, expected: &Stored) -> Result<()> {
        let is_whole = expected.bytes <= LARGEST_WHOLE_OBJECT;
        let bytes_held = if is_whole {
            expected.bytes as usize
        } else {
            IN_FLIGHT_BYTES
        };
        let room = self.memory.acquire_many(bytes_held as u32);
        let _room = room.await.map_err(Failure::internal)?;
        let destination = self.to.location.join(path);
        if is_whole {
            let content = read_checked(self.from, path, expected).await?;
            destination.put_data(content).await?;
            (self.on_progress)(expected.bytes);
            return Ok(());
        }

        let upload = destination.begin_upload().await?;
        let result = self.copy_in_parts(path, expected, &upload).await;
        if result.is_err() {
            // The first error is the cause. A sweep looks for the upload again.
            let impatient = destination.impatient();
            impatient.store().abort_upload(&upload).await.ok();
        }
        result
    }

    async fn copy_in_parts(&self, path: &str, expected: &Stored, upload: &Upload) -> Result<()> {
        let store = self.to.location.store();
        let part_size = part_size(expected.bytes);
        let mut parts = Vec::new();
        let mut send = async |part: Vec<u8>| {
            let bytes = part.len() as i64;
            let number = parts.len() as i32 + 1;
            parts.push(store.put_part(upload, number, part.into()).await?);
            (self.on_progress)(bytes);
            Ok::<_, Failure>(())
        };

        let download = self.from.location.join(path).get().await?;
        let mut body = download.ok_or_else(|| missing(path))?.body;
        let mut hasher = StreamHasher::default();
        let mut part = Vec::with_capacity(part_size);
        while hasher.bytes() <= expected.bytes
            && let Some(mut piece) = body.try_next().await?
        {
            hasher.update(&piece);
            while !piece.is_empty() {
                if part.len() == part_size {
                    send(std::mem::take(&mut part)).await?;
                    part.reserve_exact(part_size);
                }
                let room = part_size - part.len();
                part.extend_from_slice(&piece.split_to(room.min(piece.len())));
            }
        }
        compare(path, &hasher.finish(), expected)?;
        send(part).await?;
        store.complete_upload(upload, parts).await
    }
}
