//! WAL segments, and whether a standby can catch up with those that the primary has.
//!
//! A clone erases the standby's data. So it is decided from the WAL of the two servers, and never
//! from a log, in which a client can put any text.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use pg_api::cluster::record::Record;

use crate::replication::SEGMENT_BYTES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    timeline: u32,
    start: u64,
}

impl Segment {
    /// A segment's name is three numbers, of 8 hexadecimal digits each.
    pub fn of_name(name: &str) -> Option<Self> {
        if name.len() != 24 {
            return None;
        }
        let number_at = |at: usize| u32::from_str_radix(name.get(at..at + 8)?, 16).ok();
        let timeline = number_at(0)?;
        let high_bits = u64::from(number_at(8)?);
        let index = u64::from(number_at(16)?);
        Some(Self {
            timeline,
            start: (high_bits << 32) + index * SEGMENT_BYTES,
        })
    }
}

/// The segments that have been written to. A recycled segment has a future name, but its header
/// still has its old address.
pub fn written(pg_wal: &Path) -> io::Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(pg_wal)? {
        let entry = entry?;
        let Some(segment) = entry.file_name().to_str().and_then(Segment::of_name) else {
            continue;
        };
        // xlp_pageaddr is the second 8 bytes of XLogPageHeaderData.
        let mut header = [0; 16];
        File::open(entry.path())?.read_exact(&mut header)?;
        if header[8..] == segment.start.to_ne_bytes() {
            segments.push(segment);
        }
    }
    Ok(segments)
}

/// The WAL of a standby that does not stream.
pub struct StandbyWal {
    pub segments: Vec<Segment>,
    /// It is known once the standby has started up and has run out of WAL.
    pub end: Option<u64>,
    pub replayed: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum CloneReason {
    WalRemoved,
    Diverged,
}

pub fn reason_to_clone(
    own: &StandbyWal,
    oldest_of_primary: Segment,
    record: &Record,
) -> Option<CloneReason> {
    let newest_start = own.segments.iter().map(|segment| segment.start).max()?;
    let end = own.end.unwrap_or(newest_start + SEGMENT_BYTES);
    if oldest_of_primary.start > end {
        return Some(CloneReason::WalRemoved);
    }
    let timeline = own.segments.iter().map(|segment| segment.timeline).max()?;
    let next = record
        .epochs
        .iter()
        .find(|epoch| epoch.timeline > timeline)?;
    (own.replayed? > next.fork).then_some(CloneReason::Diverged)
}

#[cfg(test)]
mod tests {
    use pg_api::cluster::record::Epoch;

    use super::*;

    const FORK: u64 = 5 * SEGMENT_BYTES + 100;

    fn reason(segments: &[&str], end: Option<u64>, oldest: &str) -> Option<CloneReason> {
        let segments = segments
            .iter()
            .map(|name| Segment::of_name(name).unwrap())
            .collect();
        let epochs = vec![
            Epoch {
                timeline: 1,
                ..Default::default()
            },
            Epoch {
                timeline: 2,
                fork: FORK,
                ..Default::default()
            },
        ];
        let own = StandbyWal {
            segments,
            end,
            replayed: end,
        };
        reason_to_clone(
            &own,
            Segment::of_name(oldest).unwrap(),
            &Record {
                epochs,
                ..Default::default()
            },
        )
    }

    #[test]
    fn a_standby_needs_a_clone_only_once_the_segment_that_it_needs_is_gone() {
        let own = ["000000010000000000000003"];
        assert_eq!(
            reason(
                &own,
                Some(3 * SEGMENT_BYTES + 8),
                "000000010000000000000003"
            ),
            None
        );
        assert_eq!(
            reason(&own, Some(4 * SEGMENT_BYTES), "000000010000000000000004"),
            None
        );
        assert_eq!(
            reason(
                &own,
                Some(3 * SEGMENT_BYTES + 8),
                "000000010000000000000004"
            ),
            Some(CloneReason::WalRemoved)
        );
    }

    #[test]
    fn a_standby_that_has_not_started_up_is_taken_to_have_all_of_its_newest_segment() {
        let own = ["0000000100000000000000FF"];
        assert_eq!(reason(&own, None, "000000020000000100000000"), None);
        assert_eq!(
            reason(&own, None, "000000020000000100000001"),
            Some(CloneReason::WalRemoved)
        );
    }

    #[test]
    fn a_standby_has_diverged_if_it_is_past_the_fork_on_the_old_timeline() {
        let old = "000000010000000000000005";
        assert_eq!(reason(&[old], Some(FORK), old), None);
        assert_eq!(
            reason(&[old], Some(FORK + 8), old),
            Some(CloneReason::Diverged)
        );
        assert_eq!(
            reason(&[old, "000000020000000000000005"], Some(FORK + 8), old),
            None
        );
    }
}
