use pg_core::{Reason, Result};
use proptest::prelude::*;

use super::*;

const MAGIC: u16 = 0xD118;
const COMMIT: (u8, u8) = (1, 0);
const SWITCH: (u8, u8) = (0, 0x40);
const HEAP_INSERT: (u8, u8) = (10, 0);

fn size() -> SegmentSize {
    SegmentSize::try_from(1 << 20).unwrap()
}

/// Writes WAL as the server does, from position 0 on.
#[derive(Default)]
struct Writer {
    wal: Vec<u8>,
    starts: Vec<Lsn>,
    /// What is left of the record that is being written.
    unwritten: usize,
}

impl Writer {
    fn position(&self) -> Lsn {
        Lsn(self.wal.len() as u64)
    }

    fn begin_page_if_due(&mut self, flags: u16) {
        let page = self.position();
        if page.0.is_multiple_of(PAGE_BYTES) {
            self.wal.extend(MAGIC.to_le_bytes());
            self.wal.extend(flags.to_le_bytes());
            self.wal.extend(1_u32.to_le_bytes());
            self.wal.extend(page.0.to_le_bytes());
            self.wal.extend((self.unwritten as u32).to_le_bytes());
            self.wal
                .resize(page.0 as usize + header_bytes(page, size()), 0);
        }
    }

    fn add(&mut self, (manager, info): (u8, u8), data: &[u8]) {
        let body = [&[254][..], &(data.len() as u32).to_le_bytes(), data].concat();
        let mut record = Vec::from((24 + body.len() as u32).to_le_bytes());
        record.extend(0_u32.to_le_bytes());
        record.extend(self.starts.last().map_or(0, |start| start.0).to_le_bytes());
        record.extend([info, manager, 0, 0]);
        let crc = crc32c::crc32c_append(crc32c::crc32c(&body), &record);
        record.extend(crc.to_le_bytes());
        record.extend(body);

        self.begin_page_if_due(0);
        self.starts.push(self.position());
        self.unwritten = record.len();
        for byte in record {
            self.begin_page_if_due(1);
            self.wal.push(byte);
            self.unwritten -= 1;
        }
        let boundary = if (manager, info) == SWITCH {
            1 << 20
        } else {
            8
        };
        self.wal
            .resize(self.wal.len().next_multiple_of(boundary), 0);
    }
}

fn read(wal: &[u8], piece_bytes: usize) -> Result<Vec<Record>> {
    let mut reader = Reader::new(size(), MAGIC, Lsn(0), Lsn(40));
    let mut records = Vec::new();
    for mut piece in wal.chunks(piece_bytes) {
        while let Some(record) = reader.next(&mut piece)? {
            records.push(record.clone());
        }
    }
    Ok(records)
}

fn starts(records: &[Record]) -> Vec<Lsn> {
    records.iter().map(|record| record.start).collect()
}

fn with_lengths(lengths: &[usize]) -> Writer {
    let mut writer = Writer::default();
    for &length in lengths {
        let kind = if length % 97 == 0 {
            SWITCH
        } else {
            HEAP_INSERT
        };
        writer.add(kind, &vec![7; length]);
    }
    writer
}

proptest! {
    #[test]
    fn a_reader_that_begins_at_any_page_finds_all_later_records(
        lengths in prop::collection::vec(1..96_usize, 20..40),
        long in prop::collection::vec(8_000..8_200_usize, 4),
        page in 0..4_u64,
    ) {
        let mut writer = with_lengths(&lengths);
        for length in long {
            writer.add(HEAP_INSERT, &vec![7; length * (length % 3)]);
        }
        let page = Lsn(page * PAGE_BYTES);
        let mut reader = Reader::new(size(), MAGIC, page, page).seeking();
        let mut wal = writer.wal.get(page.0 as usize..).unwrap_or_default();
        let mut found = Vec::new();
        while let Some(record) = reader.next(&mut wal).unwrap() {
            found.push(record.start);
        }
        writer.starts.retain(|start| *start >= page);
        prop_assert_eq!(found, writer.starts);
    }

    #[test]
    fn an_update_gives_both_places_and_the_new_values(
        old in any::<(u32, u16)>(),
        new in any::<(u32, u16)>(),
        values in prop::collection::vec(any::<u8>(), 0..200),
    ) {
        let data = [&[0, 0, 0, 0, 24, 0][..], &values].concat();
        let mut body = vec![0, 0x20];
        body.extend((data.len() as u16).to_le_bytes());
        body.extend([1663, 5, 16400, new.0].map(u32::to_le_bytes).concat());
        body.extend([1, 0x80, 0, 0]);
        body.extend(old.0.to_le_bytes());
        body.extend([255, 14]);
        body.extend(&data);
        body.extend([&[0; 4][..], &old.1.to_le_bytes(), &[0; 6], &new.1.to_le_bytes()].concat());
        let record = Record::unchecked(10, 0x20, 7, &body);

        let parts = record.parts(18).unwrap();
        let changes = record.row_changes(&parts).unwrap();

        prop_assert_eq!(changes[0].old, Some(Tid { block: old.0, offset: old.1 }));
        prop_assert_eq!(changes[0].new, Some(Tid { block: new.0, offset: new.1 }));
        prop_assert_eq!((changes[0].file.number, changes[0].values), (16400, Some(&values[..])));
    }

    #[test]
    fn a_prepared_commit_names_its_transaction_after_any_other_lists(
        subtransactions in prop::collection::vec(any::<u32>(), 0..50),
        files in 0..5_usize,
        major in 15..=18_u32,
    ) {
        let list = |count: usize, bytes: usize| {
            [&(count as u32).to_le_bytes()[..], &vec![9; count * bytes]].concat()
        };
        let mut body = vec![254, 0, 0, 0, 0];
        body.extend([0; 8]);
        body.extend([0x11F, 5, 1663, subtransactions.len() as u32].map(u32::to_le_bytes).concat());
        body.extend(subtransactions.iter().flat_map(|xid| xid.to_le_bytes()));
        body.extend([list(files, 12), list(files, if major == 18 { 16 } else { 12 }), list(3, 16)].concat());
        body.extend(77_u32.to_le_bytes());

        let ending = Record::unchecked(1, 0xB0, 0, &body).ending(major).unwrap();

        prop_assert!(ending.is_commit);
        prop_assert_eq!(ending.xids, [&[77][..], &subtransactions].concat());
    }

    #[test]
    fn every_record_is_found_however_the_wal_is_cut(
        lengths in prop::collection::vec(0..20_000_usize, 1..12),
        piece_bytes in 1..9_000_usize,
    ) {
        let writer = with_lengths(&lengths);
        prop_assert_eq!(starts(&read(&writer.wal, piece_bytes).unwrap()), writer.starts);
    }

    #[test]
    fn a_changed_byte_never_gives_a_record_that_was_not_written(
        lengths in prop::collection::vec(1..96_usize, 1..200),
        place in any::<prop::sample::Index>(),
        change in 1..=255_u8,
    ) {
        let mut wal = with_lengths(&lengths).wal;
        let written = read(&wal, 4096).unwrap();
        *place.get_mut(&mut wal) ^= change;
        match read(&wal, 4096) {
            Ok(records) => prop_assert!(written.starts_with(&records)),
            Err(failure) => prop_assert_eq!(failure.reason, Reason::BackupDamaged),
        }
    }

    #[test]
    fn a_blanked_record_keeps_the_chain_whole_wherever_its_header_lies(before in 8_000..8_200_usize) {
        let mut writer = Writer::default();
        writer.add(HEAP_INSERT, &vec![7; before]);
        writer.add(COMMIT, &0_u64.to_le_bytes());
        writer.add(HEAP_INSERT, b"after");
        let commit = read(&writer.wal, 4096).unwrap().remove(1);
        let year_2000 = "2000-01-01T00:00:00Z".parse().unwrap();
        prop_assert_eq!(commit.meaning(), Some(Meaning::Commit(year_2000)));
        for (lsn, bytes) in places(commit.start, &commit.blank_header(), size()) {
            writer.wal[lsn.0 as usize..][..bytes.len()].copy_from_slice(bytes);
        }
        let records = read(&writer.wal, 4096).unwrap();
        prop_assert_eq!(starts(&records), writer.starts);
        prop_assert_eq!(records[1].meaning(), None);
    }
}

#[test]
fn a_record_that_a_crash_has_cut_short_is_passed_over() {
    let mut writer = with_lengths(&[10, 9_000]);
    writer.wal.truncate(PAGE_BYTES as usize);
    writer.starts.pop();
    writer.begin_page_if_due(8);
    writer.add(HEAP_INSERT, b"after the crash");
    assert_eq!(starts(&read(&writer.wal, 4096).unwrap()), writer.starts);
}

#[test]
fn a_record_of_another_history_is_refused() {
    let mut writer = with_lengths(&[10]);
    writer.starts.push(Lsn(48));
    writer.add(HEAP_INSERT, b"elsewhere");
    let failure = read(&writer.wal, 4096).unwrap_err();
    assert!(
        failure
            .cause
            .contains("does not follow the record before it")
    );
}
