//! A transaction that may have been an accident. It has names and counts, and never a row's values.

use std::collections::HashMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Failure, Reason};

/// A transaction that deletes or updates fewer rows is no event, unless a setting says otherwise.
pub const DEFAULT_MIN_ROWS: i32 = 1000;
pub const MAX_TABLES: usize = 20;
/// Of the events that are alike, a short list has only so many.
const MAX_ALIKE: usize = 5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// The position of its commit in the WAL, in hexadecimal digits.
    pub id: String,
    /// The time of its commit, in UTC and with microseconds.
    pub at: String,
    /// The gravest thing that it did.
    pub kind: Kind,
    /// The database that it changed or dropped.
    pub database: String,
    /// The tables that it changed. At most 20 are listed.
    #[serde(default)]
    pub tables: Vec<Table>,
    /// How many further tables it changed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub more_tables: i64,
    /// How many earlier events are like it, and are not listed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub more_alike: i64,
}

fn is_zero(count: &i64) -> bool {
    *count == 0
}

/// The gravest comes first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
pub enum Kind {
    DropDatabase,
    DropTable,
    Truncate,
    AlterTable,
    Delete,
    Update,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Table {
    /// As SCHEMA.TABLE.
    pub name: String,
    /// The rows that were deleted or updated. The WAL has no count for a table that is dropped,
    /// truncated or altered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<i64>,
}

/// What the runs of one routine job have in common.
#[derive(PartialEq, Eq, Hash)]
pub struct Likeness {
    kind: Kind,
    database: String,
    /// Without their digits, which differ among partitions and scratch tables.
    tables: Vec<String>,
    /// A job that suddenly changes ten times as many rows is not routine.
    magnitude: Option<u32>,
}

impl Event {
    pub fn time(&self) -> Timestamp {
        self.at.parse().unwrap_or_default()
    }

    /// False for a delete or an update of fewer rows.
    pub fn has_at_least(&self, min_rows: i64) -> bool {
        self.kind < Kind::Delete || self.more_tables > 0 || self.rows() >= min_rows
    }

    fn rows(&self) -> i64 {
        self.tables.iter().filter_map(|table| table.rows).sum()
    }

    pub fn likeness(&self) -> Likeness {
        let without_digits = |table: &Table| table.name.replace(|c: char| c.is_ascii_digit(), "");
        Likeness {
            kind: self.kind,
            database: self.database.clone(),
            tables: self.tables.iter().map(without_digits).collect(),
            magnitude: self.rows().checked_ilog10(),
        }
    }
}

/// The newest comes first. Of two with the same id, the earlier one in the list stays.
pub fn sort(events: &mut Vec<Event>) {
    events.sort_by(|a, b| (&b.at, &b.id).cmp(&(&a.at, &a.id)));
    events.dedup_by(|a, b| a.id == b.id && a.at == b.at);
}

/// Keeps the newest few of each routine job. The events must be sorted.
pub fn thin_out(events: Vec<Event>) -> Vec<Event> {
    let mut kept: Vec<Event> = Vec::new();
    let mut places: HashMap<Likeness, Vec<usize>> = HashMap::new();
    for event in events {
        let alike = places.entry(event.likeness()).or_default();
        if let Some(&oldest) = alike.get(MAX_ALIKE - 1) {
            kept[oldest].more_alike += 1 + event.more_alike;
        } else {
            alike.push(kept.len());
            kept.push(event);
        }
    }
    kept
}

pub fn id(position: u64) -> String {
    format!("{position:x}")
}

/// The position of the event's commit.
pub fn parse_id(typed: &str) -> Result<u64, Failure> {
    let position = u64::from_str_radix(typed.trim(), 16).ok();
    position
        .filter(|&position| position > 0 && position < 1 << 62)
        .ok_or_else(|| {
            Failure::new(
                Reason::InvalidConfiguration,
                format!("{typed:?} is not the ID of an event"),
                "take one from the first column of: kubectl pg history",
            )
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deletion(second: u64, table: &str, rows: i64) -> Event {
        Event {
            id: id(second),
            at: format!("2026-01-01T00:00:{second:02}.000000Z"),
            kind: Kind::Delete,
            database: "shop".into(),
            tables: vec![Table {
                name: table.into(),
                rows: Some(rows),
            }],
            more_tables: 0,
            more_alike: 0,
        }
    }

    #[test]
    fn routine_work_is_counted_and_an_unusual_run_of_it_stays() {
        let mut events = vec![deletion(1, "log_1", 900_000), deletion(2, "orders", 2000)];
        events.extend((3..50).map(|second| deletion(second, &format!("log_{second}"), 2000)));
        sort(&mut events);

        let kept = thin_out(thin_out(events));

        let counts = Vec::from_iter(kept.iter().map(|event| event.more_alike));
        assert_eq!(counts, [0, 0, 0, 0, 42, 0, 0]);
        assert_eq!(kept[6].tables[0].rows, Some(900_000));
    }

    #[test]
    fn an_id_is_read_as_people_paste_it() {
        assert_eq!(parse_id(" 3B0012f8\n"), Ok(0x3b00_12f8));
        for wrong in ["", "0", "latest", "-1", "ffffffffffffffff"] {
            assert_eq!(
                parse_id(wrong).unwrap_err().reason,
                Reason::InvalidConfiguration
            );
        }
    }
}
