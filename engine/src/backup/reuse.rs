//! Whether a range may be copied from the previous backup. A wrong yes is silent data loss, so any doubt is a no.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};
use pg_core::text;
use pg_repository::format::manifest::{Lineage, Pages, Range, Table};

/// Transaction ids in rows have 32 bits, so one comes round again after four billion. This is far short of that.
const MAX_XIDS: u64 = 1_000_000_000;

/// Why a range is read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    NoPrevious,
    PreviousUnreadable(String),
    PreviousDamaged,
    Distrusted,
    LifeUnknown,
    OtherLife,
    TooManyTransactions,
    Unsuitable,
    New,
    Reshaped,
    TooOld,
    Changed,
    CopyFailed,
}

impl Doubt {
    fn words(&self) -> String {
        let words = match self {
            Self::NoPrevious => "there is no earlier incremental backup",
            Self::PreviousUnreadable(cause) => {
                return format!("earlier backups cannot be read ({cause})");
            }
            Self::PreviousDamaged => "an earlier backup was found damaged",
            Self::Distrusted => {
                "the range that was read as a sample did not match the earlier backup"
            }
            Self::LifeUnknown => "the server does not tell when it last started",
            Self::OtherLife => "the server restarted, or is another one",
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

/// The earlier range that has just the rows of the present one. `table` is the earlier table of the same OID.
pub fn decide<'a>(
    now: Present,
    lineage: Option<&Lineage>,
    table: Option<&'a Table>,
) -> Result<&'a Range, Doubt> {
    let require = |holds: bool, doubt| if holds { Ok(()) } else { Err(doubt) };
    let (present, earlier) = now.lineage.zip(lineage).ok_or(Doubt::LifeUnknown)?;
    require(present.life == earlier.life, Doubt::OtherLife)?;
    require(
        present.xid.abs_diff(earlier.xid) < MAX_XIDS,
        Doubt::TooManyTransactions,
    )?;
    let (shape, versions) = now.shape.zip(now.versions).ok_or(Doubt::Unsuitable)?;
    let table = table.ok_or(Doubt::New)?;
    require(table.shape.as_deref() == Some(shape), Doubt::Reshaped)?;
    let range = table
        .ranges
        .iter()
        .find(|range| range.pages == now.pages)
        .ok_or(Doubt::New)?;
    let proof = range.proof.as_ref().ok_or(Doubt::New)?;
    require(proof.versions == versions, Doubt::Changed)?;
    require(
        counts(versions, range.chunks.iter().map(|chunk| chunk.rows).sum()),
        Doubt::Changed,
    )?;
    require(
        (TimeDelta::zero()..now.reread_after).contains(&(now.time - proof.read_at)),
        Doubt::TooOld,
    )?;
    Ok(range)
}

/// Whether `versions` counts just this many rows.
pub fn counts(versions: &str, rows: i64) -> bool {
    versions.split(' ').next() == Some(&rows.to_string())
}

#[derive(Default)]
pub struct Tally {
    reused: i64,
    read: BTreeMap<Doubt, i64>,
}

impl Tally {
    pub fn add(&mut self, doubt: Option<Doubt>) {
        *doubt.map_or(&mut self.reused, |doubt| {
            self.read.entry(doubt).or_default()
        }) += 1;
    }

    pub fn summary(&self) -> String {
        let all = text::count(self.reused + self.read.values().sum::<i64>(), "range");
        let read = self
            .read
            .iter()
            .map(|(doubt, &ranges)| format!("; read {}: {}", text::number(ranges), doubt.words()));
        format!(
            "reused {} of {all}{}",
            text::number(self.reused),
            read.collect::<String>()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use pg_repository::format::manifest::{Chunk, Proof};

    #[test]
    fn each_guard_alone_prevents_reuse() {
        let life = |life: &str, xid| Lineage {
            life: life.into(),
            xid,
        };
        let (earlier, restarted, wrapped) = (life("a", 5), life("b", 5), life("a", 5 + (1 << 32)));
        let (pages, read_at) = (
            Pages {
                start: 0,
                end: Some(8),
            },
            DateTime::UNIX_EPOCH + TimeDelta::days(9),
        );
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
        for (present, doubt) in [
            (
                Present {
                    lineage: None,
                    ..same
                },
                Doubt::LifeUnknown,
            ),
            (
                Present {
                    lineage: Some(&restarted),
                    ..same
                },
                Doubt::OtherLife,
            ),
            (
                Present {
                    lineage: Some(&wrapped),
                    ..same
                },
                Doubt::TooManyTransactions,
            ),
            (
                Present {
                    shape: None,
                    ..same
                },
                Doubt::Unsuitable,
            ),
            (
                Present {
                    versions: None,
                    ..same
                },
                Doubt::Unsuitable,
            ),
            (
                Present {
                    shape: Some("t"),
                    ..same
                },
                Doubt::Reshaped,
            ),
            (
                Present {
                    pages: Pages::default(),
                    ..same
                },
                Doubt::New,
            ),
            (
                Present {
                    versions: Some("2 78"),
                    ..same
                },
                Doubt::Changed,
            ),
            (
                Present {
                    time: read_at + TimeDelta::days(7),
                    ..same
                },
                Doubt::TooOld,
            ),
            (
                Present {
                    time: read_at - TimeDelta::days(1),
                    ..same
                },
                Doubt::TooOld,
            ),
        ] {
            assert_eq!(decide(present, Some(&earlier), Some(&table)), Err(doubt));
        }
        assert_eq!(decide(same, None, Some(&table)), Err(Doubt::LifeUnknown));
        assert_eq!(decide(same, Some(&earlier), None), Err(Doubt::New));
        let lost_a_chunk = Table {
            ranges: vec![Range {
                chunks: vec![],
                ..range
            }],
            ..table
        };
        assert_eq!(
            decide(same, Some(&earlier), Some(&lost_a_chunk)),
            Err(Doubt::Changed)
        );
    }

    #[test]
    fn the_summary_says_why_ranges_were_read() {
        let mut tally = Tally::default();
        [None, None, Some(Doubt::Changed)]
            .into_iter()
            .for_each(|doubt| tally.add(doubt));
        assert_eq!(
            tally.summary(),
            "reused 2 of 3 ranges; read 1: rows changed"
        );
    }
}
