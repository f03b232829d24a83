//! One object of WAL. Its name says all about it, so a listing shows what can be recovered.

use chrono::{DateTime, NaiveDateTime, Utc};
use serde::{Deserialize, Serialize};

use super::position::{Lsn, SegmentSize};
use crate::format::manifest::Stored;

const TIME: &str = "%Y%m%dT%H%M%S%.6fZ";

/// A whole slice, or a piece of one. A piece without bytes only proves that nothing has happened.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WalObject {
    pub timeline: u32,
    pub start: Lsn,
    pub end: Lsn,
    /// All that the server had flushed by this time of its own clock lies before `end`.
    pub complete_until: DateTime<Utc>,
    /// The hash of the WAL itself. So an archiver can compare it with a server's, though it has no
    /// key to read it.
    pub sha256: String,
    pub is_encrypted: bool,
}

impl WalObject {
    pub fn hash(wal: &[u8]) -> String {
        Stored::of(wal).sha256
    }

    pub fn bytes(&self) -> u64 {
        self.end - self.start
    }

    pub fn is_whole(&self, size: SegmentSize) -> bool {
        self.bytes() == size.slice_bytes()
    }

    /// `SEGMENT-OFFSET-LENGTH-TIME-SHA256.zst`, without the suffix of encryption.
    pub fn name(&self, size: SegmentSize) -> String {
        format!(
            "{}-{:08X}-{:08X}-{}-{}.zst",
            size.file_name(self.timeline, self.start),
            size.offset(self.start),
            self.bytes(),
            self.complete_until.format(TIME),
            self.sha256
        )
    }

    /// `None` for a name that we could not have written.
    pub fn parse(stored_name: &str, size: SegmentSize) -> Option<Self> {
        let plain_name = stored_name.strip_suffix(".age");
        let name = plain_name.unwrap_or(stored_name);
        let fields = Vec::from_iter(name.strip_suffix(".zst")?.split('-'));
        let [segment, offset, length, time, sha256] = fields[..] else {
            return None;
        };
        let number = |digits| u32::from_str_radix(digits, 16).ok().map(u64::from);
        let (timeline, segment_start) = size.parse_file_name(segment)?;
        let start = segment_start + number(offset)?;
        let object = Self {
            timeline,
            start,
            end: start + number(length)?,
            complete_until: NaiveDateTime::parse_from_str(time, TIME).ok()?.and_utc(),
            sha256: sha256.into(),
            is_encrypted: plain_name.is_some(),
        };
        (object.is_possible(size) && object.name(size) == name).then_some(object)
    }

    pub fn is_possible(&self, size: SegmentSize) -> bool {
        let slice_end = size.slice_start(self.start) + size.slice_bytes();
        let is_a_hash = hex::decode(&self.sha256).is_ok_and(|hash| hash.len() == 32);
        (self.start..=slice_end).contains(&self.end) && is_a_hash
    }
}

#[cfg(any(test, feature = "samples"))]
impl WalObject {
    /// It is complete until `second` of the year 1970.
    pub fn sample(timeline: u32, start: u64, end: u64, second: i64) -> Self {
        Self {
            timeline,
            start: Lsn(start),
            end: Lsn(end),
            complete_until: DateTime::from_timestamp(second, 0).unwrap_or_default(),
            sha256: Self::hash(b""),
            is_encrypted: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_we_could_have_written_is_an_object() {
        let size = SegmentSize::USUAL;
        let object = WalObject::sample(2, 0x300_0100, 0x300_0180, 61);
        let name = object.name(size);
        assert!(name.starts_with("000000020000000000000003-00000100-00000080-19700101T000101.0"));
        assert_eq!(WalObject::parse(&name, size), Some(object));
        assert!(
            WalObject::parse(&format!("{name}.age"), size)
                .unwrap()
                .is_encrypted
        );
        for (right, wrong) in [
            ("00000080", "01000000"),
            ("00000100", "01000100"),
            ("e3", "../"),
        ] {
            assert_eq!(WalObject::parse(&name.replace(right, wrong), size), None);
        }
    }
}
