//! Fills a follower's catalogs from the files of a base backup.

use std::io::Read;
use std::sync::{Arc, Mutex};

use pg_core::sync::lock;
use pg_core::{Failure, Result};
use pg_repository::encryption::Identities;
use pg_repository::format::physical::{Lsn, RelationFile};
use pg_repository::physical::BaseReader;

use super::catalogs::Catalogs;
use crate::physical::records::PAGE_BYTES;
use crate::physical::recover::Files;
use crate::physical::recover::files::{Chunks, Download, unreadable};
use crate::tracker::Tracker;
use crate::workers;

const MAP: &str = "/pg_filenode.map";
const MAX_MAP_BYTES: u64 = 4096;
const PAGES_IN_A_SEGMENT: u32 = 131_072;

/// A catalog that has been rewritten has another file, which only its map or pg_class names. So the
/// files are read again for as long as such a one turns up.
pub async fn load(
    base: &BaseReader,
    identities: &Identities,
    tracker: &Tracker,
) -> Result<Catalogs> {
    let shared = Arc::new(Mutex::new(Catalogs::default()));
    loop {
        let known = Files::from_iter(lock(&shared).new_files());
        let large = base
            .manifest
            .chunks()
            .filter_map(|(_, chunk)| chunk.relation);
        let omitted = large
            .filter(|file| lock(&shared).catalog_in(*file).is_none())
            .collect();
        let download = Download {
            base,
            omitted: &omitted,
            identities,
            workers: workers::count(None, workers::cpus(), usize::MAX),
            tracker,
        };
        let read = |_, chunks| {
            let shared = shared.clone();
            tokio::task::spawn_blocking(move || read_tar_file(chunks, &mut lock(&shared)))
        };
        download.read_each_tar_file(read).await?;
        if lock(&shared).new_files().all(|file| known.contains(&file)) {
            return Ok(std::mem::take(&mut lock(&shared)));
        }
    }
}

fn read_tar_file(chunks: Chunks, catalogs: &mut Catalogs) -> Result<(), Failure> {
    let mut archive = tar::Archive::new(chunks);
    for entry in archive.entries().map_err(unreadable)? {
        let mut entry = entry.map_err(unreadable)?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        if let Some(folder) = path.strip_suffix(MAP) {
            let database = folder.rsplit('/').next().and_then(|oid| oid.parse().ok());
            let mut content = Vec::new();
            entry
                .take(MAX_MAP_BYTES)
                .read_to_end(&mut content)
                .map_err(unreadable)?;
            catalogs.follow_mapped(database.unwrap_or(0), &content);
        } else if let Some((file, first_block)) = main_fork(&path)
            && catalogs.catalog_in(file).is_some()
        {
            let mut page = [0; PAGE_BYTES as usize];
            for block in (first_block..u32::MAX).take((entry.size() / PAGE_BYTES) as usize) {
                entry.read_exact(&mut page).map_err(unreadable)?;
                catalogs.add_page(file, block, &page, Lsn(0));
            }
        }
    }
    Ok(())
}

/// Also returns the number of the file's first page.
fn main_fork(path: &str) -> Option<(RelationFile, u32)> {
    let name = path.rsplit('/').next().filter(|name| !name.contains('_'))?;
    let (_, segment) = name.split_once('.').unwrap_or((name, "0"));
    let first_block = segment
        .parse::<u32>()
        .ok()?
        .checked_mul(PAGES_IN_A_SEGMENT)?;
    Some((RelationFile::of_path(path)?, first_block))
}
