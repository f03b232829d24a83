//! Reads the records of the WAL, for PostgreSQL 13 to 18 on a little-endian machine. Nothing here does
//! I/O.
//!
//! The WAL is a sequence of pages, each with a header. Records run on from page to page, and each
//! begins at a multiple of 8.

mod blocks;
mod heap;
mod image;
mod reader;
mod record;
#[cfg(test)]
mod tests;
mod transaction;

use pg_repository::format::physical::{Lsn, SegmentSize};

pub use self::blocks::{Block, Parts};
pub use self::heap::{Action, RowChange, Tid, Tuple, tuples};
pub use self::reader::Reader;
pub use self::record::{Meaning, Record};
pub use self::transaction::{Ending, precedes};

pub const PAGE_BYTES: u64 = 8192;
const PAGE_HEADER_BYTES: usize = 24;
const SEGMENT_HEADER_BYTES: usize = 40;

/// `XLOG_PAGE_MAGIC`, which changes with each change of the WAL's format.
pub fn page_magic(major: u32) -> Option<u16> {
    match major {
        13 => Some(0xD106),
        14 => Some(0xD10D),
        15 => Some(0xD110),
        16 => Some(0xD113),
        17 => Some(0xD116),
        18 => Some(0xD118),
        _ => None,
    }
}

/// The size of the header of the page that begins here.
fn header_bytes(page: Lsn, size: SegmentSize) -> usize {
    match size.offset(page) {
        0 => SEGMENT_HEADER_BYTES,
        _ => PAGE_HEADER_BYTES,
    }
}

/// Where the first bytes of the record at `start` lie. A page's header may be between them.
pub fn places(start: Lsn, bytes: &[u8], size: SegmentSize) -> Vec<(Lsn, &[u8])> {
    let room = (PAGE_BYTES - start.0 % PAGE_BYTES) as usize;
    let (on_this_page, rest) = bytes.split_at(bytes.len().min(room));
    let mut all = vec![(start, on_this_page)];
    if !rest.is_empty() {
        let next_page = start + room as u64;
        let after_header = next_page + header_bytes(next_page, size) as u64;
        all.extend(places(after_header, rest, size));
    }
    all
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}
