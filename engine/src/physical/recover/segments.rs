//! The segment files in a data folder's `pg_wal`, seen as one sequence of bytes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use pg_repository::format::physical::{History, Lsn, SegmentSize};

pub struct Segments {
    folder: PathBuf,
    history: History,
    size: SegmentSize,
    /// The first position of each file.
    written: BTreeSet<Lsn>,
}

impl Segments {
    pub fn new(folder: PathBuf, history: History, size: SegmentSize) -> Self {
        Self {
            folder,
            history,
            size,
            written: BTreeSet::new(),
        }
    }

    /// Each segment has one file, under the name that PostgreSQL looks for first. So it can never fall
    /// back on an older timeline's file, and replay what was abandoned there.
    fn path(&self, lsn: Lsn) -> PathBuf {
        let timeline = self.history.timeline_of_segment(lsn, self.size);
        self.folder.join(self.size.file_name(timeline, lsn))
    }

    /// PostgreSQL refuses a segment that is short, so a new one is full of zeros.
    fn open(&mut self, lsn: Lsn) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600);
        let file = options.open(self.path(lsn))?;
        file.set_len(self.size.bytes())?;
        self.written.insert(self.size.segment_start(lsn));
        Ok(file)
    }

    /// The bytes must lie in one segment.
    pub fn write(&mut self, lsn: Lsn, wal: &[u8]) -> io::Result<()> {
        self.open(lsn)?.write_all_at(wal, self.size.offset(lsn))
    }

    /// The bytes must lie in one segment.
    pub fn read(&mut self, lsn: Lsn, wal: &mut [u8]) -> io::Result<()> {
        self.open(lsn)?.read_exact_at(wal, self.size.offset(lsn))
    }

    /// True if these bytes are there already.
    pub fn has(&mut self, lsn: Lsn, wal: &[u8]) -> io::Result<bool> {
        let mut present = vec![0; wal.len()];
        self.read(lsn, &mut present)?;
        Ok(present == wal)
    }

    /// Removes all WAL from this position on.
    pub fn cut_at(&mut self, end: Lsn) -> io::Result<()> {
        for start in self.written.split_off(&end) {
            fs::remove_file(self.path(start))?;
        }
        let offset = self.size.offset(end);
        if offset > 0 {
            let file = self.open(end)?;
            file.set_len(offset)?;
            file.set_len(self.size.bytes())?;
        }
        Ok(())
    }
}
