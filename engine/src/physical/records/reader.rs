//! Finds the records in WAL that comes in pieces of any size. It checks each page's header, each
//! record's CRC, and each record's link to the one before it.

use pg_core::{Failure, Reason, Result};
use pg_repository::format::damaged;
use pg_repository::format::physical::{Identity, Lsn, SegmentSize};

use super::record::{self, Record};
use super::{PAGE_BYTES, header_bytes, page_magic, u32_at, u64_at};

const ALIGNMENT: u64 = 8;
/// Flags of a page.
const CONTINUES_A_RECORD: u32 = 0x0001;
/// The server crashed within a record, and has given it up.
const DISOWNS_A_RECORD: u32 = 0x0008;

pub struct Reader {
    size: SegmentSize,
    magic: u16,
    /// The position of the next byte.
    position: Lsn,
    /// The bytes before this position mean nothing.
    skip_to: Lsn,
    /// The bytes so far of a page's header that is not complete.
    page_header: Vec<u8>,
    /// The last record that was begun.
    record: Record,
    /// How many of its bytes have been read, while it is not complete.
    unfinished: Option<usize>,
    /// True until the start of any record has been found.
    is_seeking: bool,
    previous: Option<Lsn>,
}

impl Reader {
    /// The bytes begin at `position`, and the first record at `first_record`.
    pub fn new(size: SegmentSize, magic: u16, position: Lsn, first_record: Lsn) -> Self {
        Self {
            size,
            magic,
            position,
            skip_to: first_record,
            page_header: Vec::new(),
            record: Record::default(),
            unfinished: None,
            is_seeking: false,
            previous: None,
        }
    }

    /// As [`Self::new`], for the WAL of this server.
    pub fn of(server: &Identity, position: Lsn, first_record: Lsn) -> Result<Self> {
        let Some(magic) = page_magic(server.major) else {
            return Err(Failure::new(
                Reason::UnsupportedVersion,
                format!("cannot read the WAL of PostgreSQL {}", server.major),
                "upgrade kubectl pg to at least the release that wrote the backup",
            ));
        };
        Ok(Self::new(
            server.wal_segment_bytes,
            magic,
            position,
            first_record,
        ))
    }

    /// For bytes that begin with a page. The first record is then the first one that begins there.
    pub fn seeking(self) -> Self {
        Self {
            is_seeking: true,
            ..self
        }
    }

    /// Takes bytes from the front of `wal` until a record is complete, or none is left.
    pub fn next(&mut self, wal: &mut &[u8]) -> Result<Option<&Record>> {
        while !wal.is_empty() {
            if self.position < self.skip_to {
                self.take(wal, (self.skip_to - self.position) as usize);
            } else if self.position.0.is_multiple_of(PAGE_BYTES) || !self.page_header.is_empty() {
                self.read_page_header(wal)?;
            } else if self.read_record(wal) {
                self.finish_record()?;
                return Ok(Some(&self.record));
            }
        }
        Ok(None)
    }

    fn take<'a>(&mut self, wal: &mut &'a [u8], at_most: usize) -> &'a [u8] {
        let (taken, rest) = wal.split_at(wal.len().min(at_most));
        *wal = rest;
        self.position = self.position + taken.len() as u64;
        taken
    }

    fn read_page_header(&mut self, wal: &mut &[u8]) -> Result<()> {
        let page = Lsn(self.position.0 - self.page_header.len() as u64);
        let length = header_bytes(page, self.size);
        let bytes = self.take(wal, length - self.page_header.len());
        self.page_header.extend_from_slice(bytes);
        if self.page_header.len() < length {
            return Ok(());
        }
        let magic_and_flags = u32_at(&self.page_header, 0).unwrap_or_default();
        let address = u64_at(&self.page_header, 8);
        let bytes_of_last_record = u32_at(&self.page_header, 16).unwrap_or_default();
        self.page_header.clear();
        if magic_and_flags as u16 != self.magic || address != Some(page.0) {
            return Err(broken(page, "is no page of this server's WAL"));
        }
        let flags = magic_and_flags >> 16;
        if self.is_seeking {
            let continues = flags & CONTINUES_A_RECORD != 0;
            let rest = if continues {
                bytes_of_last_record.into()
            } else {
                0
            };
            let next_page = page + PAGE_BYTES;
            let first_record = Lsn((self.position + rest).0.next_multiple_of(ALIGNMENT));
            self.is_seeking = first_record > next_page;
            self.skip_to = first_record.min(next_page);
            return Ok(());
        }
        if flags & DISOWNS_A_RECORD != 0 {
            self.unfinished = None;
        }
        if (flags & CONTINUES_A_RECORD != 0) != self.unfinished.is_some() {
            return Err(broken(page, "does not continue the page before it"));
        }
        Ok(())
    }

    /// Reads no further than the end of the page. Returns true if the record is complete.
    fn read_record(&mut self, wal: &mut &[u8]) -> bool {
        let done = self.unfinished.take().unwrap_or(0);
        if done == 0 {
            self.record.begin_at(self.position);
        }
        let length = match done {
            0..record::HEADER_BYTES => record::HEADER_BYTES,
            _ => length_of(&self.record),
        };
        let left_on_page = PAGE_BYTES - self.position.0 % PAGE_BYTES;
        let bytes = self.take(wal, (length - done).min(left_on_page as usize));
        if done < record::HEADER_BYTES {
            self.record.header[done..done + bytes.len()].copy_from_slice(bytes);
        } else {
            self.record.add_to_body(bytes);
        }
        let done = done + bytes.len();
        let is_complete = done >= record::HEADER_BYTES.max(length_of(&self.record));
        if !is_complete {
            self.unfinished = Some(done);
        }
        is_complete
    }

    fn finish_record(&mut self) -> Result<()> {
        let record = &mut self.record;
        if length_of(record) < record::HEADER_BYTES || !record.has_its_crc() {
            return Err(broken(record.start, "has a record with a wrong checksum"));
        }
        if self.previous.is_some() && record.previous() != self.previous {
            return Err(broken(record.start, "does not follow the record before it"));
        }
        self.previous = Some(record.start);
        let boundary = if record.is_switch() {
            self.size.bytes()
        } else {
            ALIGNMENT
        };
        record.end = Lsn(self.position.0.next_multiple_of(boundary));
        self.skip_to = record.end;
        Ok(())
    }
}

fn length_of(record: &Record) -> usize {
    u32_at(&record.header, 0).unwrap_or_default() as usize
}

fn broken(lsn: Lsn, what: &str) -> Failure {
    damaged(format!("the WAL at {lsn} {what}"))
}
