//! Leaves the files of large tables out of a recovery, together with their WAL.
//!
//! With that WAL, replay would fill a missing file with the pages that have changed, and the table
//! would seem to have only those rows. Without it, the file stays missing and any read fails.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;

use pg_repository::format::physical::{BaseManifest, Lsn, RelationFile, SegmentSize};

use super::segments::Segments;
use crate::physical::records::{self, Meaning, Reader, Record};

pub type Files = BTreeSet<RelationFile>;

/// A lower file number is that of a catalog.
pub const FIRST_USER_OID: u32 = 16384;
/// pg_largeobject and its index. The server runs without them.
pub const LARGE_OBJECTS: [u32; 2] = [2613, 2683];

/// The large files that are not `wanted`. A catalog that has been rewritten can be among them.
pub fn files_to_omit(base: &BaseManifest, wanted: &Files) -> Files {
    let may_be_missing = |file: &RelationFile| {
        file.database != 0
            && (file.number >= FIRST_USER_OID || LARGE_OBJECTS.contains(&file.number))
    };
    let large = base.chunks().filter_map(|(_, chunk)| chunk.relation);
    large
        .filter(may_be_missing)
        .filter(|file| !wanted.contains(file))
        .collect()
}

pub struct Blanking<'a> {
    pub segments: &'a mut Segments,
    pub reader: Reader,
    pub size: SegmentSize,
    pub major: u32,
    pub omitted: &'a Files,
}

impl Blanking<'_> {
    /// Blanks each record that is only about omitted files. Returns those that the replay needs after
    /// all. `wal` must begin with a segment.
    pub fn run(mut self, wal: Range<Lsn>) -> io::Result<Files> {
        let mut lacking = Files::new();
        let mut start = wal.start;
        let mut slice = Vec::new();
        while start < wal.end && !self.omitted.is_empty() {
            slice.resize((wal.end - start).min(self.size.slice_bytes()) as usize, 0);
            self.segments.read(start, &mut slice)?;
            let mut done = 0;
            loop {
                let mut rest = &slice[done..];
                let Some(record) = self.reader.next(&mut rest).map_err(io::Error::other)? else {
                    break;
                };
                done = slice.len() - rest.len();
                if !is_to_be_blanked(record, self.major, self.omitted, &mut lacking) {
                    continue;
                }
                for (lsn, bytes) in records::places(record.start, &record.blank_header(), self.size)
                {
                    if lsn < start {
                        self.segments.write(lsn, bytes)?;
                    } else {
                        slice[(lsn - start) as usize..][..bytes.len()].copy_from_slice(bytes);
                    }
                }
            }
            self.segments.write(start, &slice)?;
            start = start + slice.len() as u64;
        }
        Ok(lacking)
    }
}

fn is_to_be_blanked(record: &Record, major: u32, omitted: &Files, lacking: &mut Files) -> bool {
    match record.meaning() {
        Some(Meaning::CreateOrShorten(file)) => return omitted.contains(&file),
        // The copy would lack the files too, and its own WAL would not be blanked.
        Some(Meaning::CopyDatabase { from, .. }) => {
            lacking.extend(omitted.iter().filter(|file| file.database == from));
        }
        _ => {}
    }
    let blocks = record
        .parts(major)
        .map(|parts| parts.blocks)
        .unwrap_or_default();
    let files = blocks.iter().map(|block| block.file);
    let of_omitted = files.filter(|file| omitted.contains(file));
    let count = of_omitted.clone().count();
    if count < blocks.len() {
        lacking.extend(of_omitted);
    }
    count > 0 && count == blocks.len()
}
