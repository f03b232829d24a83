//! Whether a range may be copied from the previous backup. A wrong "yes" loses data silently, so in
//! any doubt the answer is "no".

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use pg_core::text;
use pg_repository::format::manifest::{Lineage, Pages, Range, Table};

/// Transaction IDs in rows have 32 bits, so they wrap around after four billion transactions. This
/// limit is far below that.
const MAX_XIDS: u64 = 1_000_000_000;

/// Why a range is read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReadReason {
    NoPrevious,
    PreviousUnreadable(String),
    PreviousDamaged,
    SampleDiffered,
    ServerStartUnknown,
    ServerRestarted,
    TooManyTransactions,
    Unsuitable,
    New,
    Reshaped,
    TooOld,
    Changed,
    CopyFailed,
}

impl ReadReason {
    fn describe(&self) -> String {
        let words = match self {
            Self::NoPrevious => "there is no earlier incremental backup",
            Self::PreviousUnreadable(cause) => {
                return format!("earlier backups cannot be read ({cause})");
            }
            Self::PreviousDamaged => "an earlier backup was found damaged",
            Self::SampleDiffered => {
                "the range that was read as a sample did not match the earlier backup"
            }
            Self::ServerStartUnknown => "the server does not tell when it last started",
            Self::ServerRestarted => "the server restarted, or is another one",
            Self::TooManyTransactions => "a billion transactions have passed",
            Self::Unsuitable => {
                "its table is unlogged, not a heap, filtered, or has reg* or aclitem values"
            }
            Self::New => "new or grown",
            Self::Reshaped => {
                "its table was rewritten, or its columns, types or recipients changed"
            }
            Self::TooOld => "last read too long ago",
            Self::Changed => "rows changed",
            Self::CopyFailed => "the earlier objects could not be copied",
        };
        words.into()
    }
}

/// A range as this backup's snapshot shows it.
#[derive(Clone, Copy)]
pub struct Present<'a> {
    pub lineage: Option<&'a Lineage>,
    pub shape: Option<&'a str>,
    pub pages: Pages,
    pub versions: Option<&'a str>,
    pub time: DateTime<Utc>,
    pub reread_after: TimeDelta,
}

/// The earlier range that has exactly the rows of the present one. `table` is the earlier table of
/// the same OID.
pub fn decide<'a>(
    now: Present,
    lineage: Option<&Lineage>,
    table: Option<&'a Table>,
) -> Result<&'a Range, ReadReason> {
    let present = now.lineage.ok_or(ReadReason::ServerStartUnknown)?;
    let earlier = lineage.ok_or(ReadReason::ServerStartUnknown)?;
    if present.life != earlier.life {
        return Err(ReadReason::ServerRestarted);
    }
    if present.xid.abs_diff(earlier.xid) >= MAX_XIDS {
        return Err(ReadReason::TooManyTransactions);
    }
    let shape = now.shape.ok_or(ReadReason::Unsuitable)?;
    let versions = now.versions.ok_or(ReadReason::Unsuitable)?;
    let table = table.ok_or(ReadReason::New)?;
    if table.shape.as_deref() != Some(shape) {
        return Err(ReadReason::Reshaped);
    }
    let same_pages = table.ranges.iter().find(|range| range.pages == now.pages);
    let range = same_pages.ok_or(ReadReason::New)?;
    let proof = range.proof.as_ref().ok_or(ReadReason::New)?;
    if proof.versions != versions {
        return Err(ReadReason::Changed);
    }
    let stored_rows = range.chunks.iter().map(|chunk| chunk.rows).sum();
    if !counts(versions, stored_rows) {
        return Err(ReadReason::Changed);
    }
    let age = now.time - proof.read_at;
    if age < TimeDelta::zero() || age >= now.reread_after {
        return Err(ReadReason::TooOld);
    }
    Ok(range)
}

/// True if `versions` counts exactly this many rows.
pub fn counts(versions: &str, rows: i64) -> bool {
    versions.split(' ').next() == Some(&rows.to_string())
}

/// How many ranges were reused, and how many were read for each reason.
#[derive(Default)]
pub struct ReuseCounts {
    reused: i64,
    read: BTreeMap<ReadReason, i64>,
}

impl ReuseCounts {
    pub fn add_reused(&mut self) {
        self.reused += 1;
    }

    pub fn add_read(&mut self, reason: ReadReason) {
        *self.read.entry(reason).or_default() += 1;
    }

    pub fn summary(&self) -> String {
        let read: i64 = self.read.values().sum();
        let all = text::count(self.reused + read, "range");
        let mut summary = format!("reused {} of {all}", text::number(self.reused));
        for (reason, &ranges) in &self.read {
            summary += &format!("; read {}: {}", text::number(ranges), reason.describe());
        }
        summary
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pg_repository::format::manifest::{Chunk, Proof};

    #[test]
    fn each_condition_alone_prevents_reuse() {
        let life = |life: &str, xid| Lineage {
            life: life.into(),
            xid,
        };
        let earlier = life("a", 5);
        let restarted = life("b", 5);
        let wrapped = life("a", 5 + (1 << 32));
        let pages = Pages {
            start: 0,
            end: Some(8),
        };
        let read_at = DateTime::UNIX_EPOCH + TimeDelta::days(9);
        let proof = Some(Proof {
            versions: "2 77".into(),
            read_at,
            ..Default::default()
        });
        let range = Range {
            pages,
            proof,
            chunks: vec![Chunk {
                rows: 2,
                ..Default::default()
            }],
            reused: false,
        };
        let table = Table {
            shape: Some("s".into()),
            ranges: vec![range.clone()],
            ..Default::default()
        };
        let same = Present {
            lineage: Some(&earlier),
            shape: Some("s"),
            pages,
            versions: Some("2 77"),
            time: read_at + TimeDelta::days(6),
            reread_after: TimeDelta::days(7),
        };
        assert_eq!(decide(same, Some(&earlier), Some(&table)), Ok(&range));
        for (present, reason) in [
            (
                Present {
                    lineage: None,
                    ..same
                },
                ReadReason::ServerStartUnknown,
            ),
            (
                Present {
                    lineage: Some(&restarted),
                    ..same
                },
                ReadReason::ServerRestarted,
            ),
            (
                Present {
                    lineage: Some(&wrapped),
                    ..same
                },
                ReadReason::TooManyTransactions,
            ),
            (
                Present {
                    shape: None,
                    ..same
                },
                ReadReason::Unsuitable,
            ),
            (
                Present {
                    versions: None,
                    ..same
                },
                ReadReason::Unsuitable,
            ),
            (
                Present {
                    shape: Some("t"),
                    ..same
                },
                ReadReason::Reshaped,
            ),
            (
                Present {
                    pages: Pages::default(),
                    ..same
                },
                ReadReason::New,
            ),
            (
                Present {
                    versions: Some("2 78"),
                    ..same
                },
                ReadReason::Changed,
            ),
            (
                Present {
                    time: read_at + TimeDelta::days(7),
                    ..same
                },
                ReadReason::TooOld,
            ),
            (
                Present {
                    time: read_at - TimeDelta::days(1),
                    ..same
                },
                ReadReason::TooOld,
            ),
        ] {
            assert_eq!(decide(present, Some(&earlier), Some(&table)), Err(reason));
        }
        assert_eq!(
            decide(same, None, Some(&table)),
            Err(ReadReason::ServerStartUnknown)
        );
        assert_eq!(decide(same, Some(&earlier), None), Err(ReadReason::New));
        let lost_a_chunk = Table {
            ranges: vec![Range {
                chunks: vec![],
                ..range
            }],
            ..table
        };
        assert_eq!(
            decide(same, Some(&earlier), Some(&lost_a_chunk)),
            Err(ReadReason::Changed)
        );
    }

    #[test]
    fn the_summary_says_why_ranges_were_read() {
        let mut reuse_counts = ReuseCounts::default();
        reuse_counts.add_reused();
        reuse_counts.add_reused();
        reuse_counts.add_read(ReadReason::Changed);
        assert_eq!(
            reuse_counts.summary(),
            "reused 2 of 3 ranges; read 1: rows changed"
        );
    }
}
