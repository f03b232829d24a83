//! No WAL makes its reader or the follower of events panic, hang or take much memory.

#![no_main]

use pg_engine::physical::events::Follower;
use pg_engine::physical::records::{Reader, Record};
use pg_repository::format::physical::{Lsn, SegmentSize};

const MAGIC_OF_18: u16 = 0xd118;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((major, mut rest)) = bytes.split_first() else {
        return;
    };

    if let Ok(size) = SegmentSize::try_from(1 << 24) {
        let mut reader = Reader::new(size, MAGIC_OF_18, Lsn(1 << 24), Lsn(1 << 24)).seeking();
        let mut pages = rest;
        while let Ok(Some(_)) = reader.next(&mut pages) {}
    }

    // A fuzzer finds no CRC, so the records are also made without one.
    let mut follower = Follower::new(13 + u32::from(major % 6), 1);
    while let [manager, info, xid, length, more @ ..] = rest {
        let (body, after) = more.split_at(more.len().min(usize::from(*length) * 4));
        let record = Record::unchecked(manager % 16, *info, u32::from(*xid), body);
        record.meaning();
        if let Some(transaction) = follower.look_at(&record) {
            transaction.event(1);
        }
        rest = after;
    }
});
