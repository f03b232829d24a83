//! Sequences in a live database. A restored one is back where the backup has it, but live tables may hold values that
//! it gave out later. A new row with such a value would take over what refers to the lost one.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use pg_core::Result;
use pg_repository::format::toc::Entry;
use tokio_postgres::error::SqlState;

use super::attempt::attempt;
use super::references::{self, Column, References};
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};
use crate::restore::contents::Contents;
use crate::tracker::Tracker;

const ACTION: &str = "move a restored sequence on";

/// Names are spelt as `sql::qualified` spells them.
const PARTITION_ROOTS: &str = r#"
    WITH named AS NOT MATERIALIZED (
        SELECT c.oid, relispartition, format('"%s"."%s"', replace(nspname, '"', '""'), replace(relname, '"', '""')) AS name
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace)
    SELECT part.name AS partition, whole.name AS root
    FROM named part JOIN named whole ON whole.oid = pg_partition_root(part.oid)
    WHERE part.relispartition AND part.name = ANY ($1)"#;

pub struct Sequences<'a> {
    pub session: &'a Session,
    pub contents: &'a Contents<'a>,
    pub tracker: &'a Tracker,
}

impl Sequences<'_> {
    /// `sequences` and `tables` are those that this restore has made.
    pub async fn move_past_live_values(
        &self,
        sequences: &[String],
        tables: &[String],
    ) -> Result<()> {
        if sequences.is_empty() {
            return Ok(());
        }
        let mut references = References::default();
        for entry in self
            .contents
            .toc
            .entries
            .iter()
            .filter(|entry| entry.is_any(references::KINDS))
        {
            // Another table's definition need not be text that we can read.
            if !entry.is("TABLE")
                || memchr::memmem::find(entry.definition(), b"DEFAULT nextval(").is_some()
            {
                references.read(&self.contents.text(self.session, entry.definition()).await?);
            }
        }
        let tables: BTreeSet<_> = tables.iter().collect();
        for sequence in sequences {
            let mut restored = references.filled_by(sequence);
            restored.retain(|column| tables.contains(&column.table));
            let mut live = references.holders_of(sequence);
            live.retain(|column| !tables.contains(&column.table));
            for column in self.in_partition_roots(live).await? {
                self.move_past(sequence, &column, &restored).await?;
            }
        }
        Ok(())
    }

    /// Where one partition has a foreign key, its siblings hold the same kind of value, with or without one.
    async fn in_partition_roots(&self, columns: BTreeSet<Column>) -> Result<BTreeSet<Column>> {
        if columns.is_empty() {
            return Ok(columns);
        }
        let tables = Vec::from_iter(columns.iter().map(|column| &column.table));
        let rows = self
            .session
            .query(PARTITION_ROOTS, &[&tables])
            .await
            .doing(ACTION)?;
        let roots: HashMap<String, String> = rows
            .iter()
            .map(|row| (row.get("partition"), row.get("root")))
            .collect();
        let in_root = |column: Column| Column {
            table: roots.get(&column.table).cloned().unwrap_or(column.table),
            ..column
        };
        Ok(columns.into_iter().map(in_root).collect())
    }

    /// A value that a `restored` column has is no danger: it still means the same row.
    async fn move_past(
        &self,
        sequence: &str,
        column: &Column,
        restored: &BTreeSet<Column>,
    ) -> Result<()> {
        let before = self.position(sequence).await?;
        let Column { table, name } = column;
        let to_come = before.values_to_come();
        let mut condition = format!(
            "live.{name} BETWEEN {} AND {}",
            to_come.start(),
            to_come.end()
        );
        for own in restored {
            condition += &format!(
                " AND NOT EXISTS (SELECT FROM {} own WHERE own.{} = live.{name})",
                own.table, own.name
            );
        }
        let furthest = format!(
            "{}(live.{name})",
            if before.is_ascending { "max" } else { "min" }
        );
        let literal = sql::literal(sequence);
        let set = format!(
            "SELECT setval({literal}, {furthest}::int8) FROM {table} live WHERE {condition}"
        );
        match attempt(self.session, &set).await? {
            Some(error) if is_missing_table(&error) => {}
            Some(error) => self.tracker.warn(format!(
                "sequence {sequence} may repeat values that {table}.{name} has, which cannot be read: {}; \
                 move it past them with setval before new rows are written",
                errors::words(&error)
            )),
            None => {
                let after = self.position(sequence).await?;
                if after != before {
                    let value = after.last_value;
                    self.tracker.warn(format!(
                        "sequence {sequence} was moved on to {value}: {table}.{name} has that value, \
                         and the backup has no row for it"
                    ));
                }
            }
        }
        Ok(())
    }

    async fn position(&self, sequence: &str) -> Result<Position> {
        let query = format!(
            "SELECT last_value, is_called, seqincrement > 0, seqmin, seqmax
             FROM {sequence} s JOIN pg_sequence ON seqrelid = s.tableoid"
        );
        let row = self.session.query_one(&query, &[]).await.doing(ACTION)?;
        Ok(Position {
            last_value: row.get(0),
            is_called: row.get(1),
            is_ascending: row.get(2),
            limits: row.get(3)..=row.get(4),
        })
    }

    /// A sequence that has survived is never changed, and may be about to repeat values that the restored rows have.
    pub async fn check_survivor(&self, name: &str, entry: &Entry) -> Result<()> {
        let set = self.contents.text(self.session, entry.definition()).await?;
        let Some(value) = set
            .rsplit(", ")
            .nth(1)
            .and_then(|value| value.parse::<i64>().ok())
        else {
            return Ok(());
        };
        let is_behind = format!(
            "SELECT 1 / (sign(seqincrement) * (last_value::numeric - {value}) >= 0)::int
             FROM {name}, pg_sequence WHERE seqrelid = {}::regclass",
            sql::literal(name)
        );
        let refusal = attempt(self.session, &is_behind).await?;
        if refusal.is_some_and(|error| error.code() == Some(&SqlState::DIVISION_BY_ZERO)) {
            self.tracker.warn(format!(
                "sequence {name} is behind the backup's, and was left so; move it past every value that live tables \
                 hold, and at least as far as this: {}",
                set.trim()
            ));
        }
        Ok(())
    }
}

fn is_missing_table(error: &tokio_postgres::Error) -> bool {
    matches!(
        error.code(),
        Some(&SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME)
    )
}

#[derive(PartialEq)]
struct Position {
    last_value: i64,
    is_called: bool,
    is_ascending: bool,
    limits: RangeInclusive<i64>,
}

impl Position {
    /// Wider than a sequence's own numbers, as it may be at its end.
    fn values_to_come(&self) -> RangeInclusive<i128> {
        let last_value = i128::from(self.last_value);
        let used = i128::from(self.is_called);
        if self.is_ascending {
            last_value + used..=i128::from(*self.limits.end())
        } else {
            i128::from(*self.limits.start())..=last_value - used
        }
    }
}
