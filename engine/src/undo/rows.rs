//! Gives the live tables their old rows back.

use std::sync::Arc;

use pg_core::{Failure, Result, text};

use super::accident::cannot_undo;
use super::source::Source;
use super::transfer;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::live_rows::{
    self, Action, Batch, Column, IS_UNCHANGED, LiveRows, Table, Tally, Tense, name_of_kept_table,
};
use crate::tracker::Tracker;

const ACTION: &str = "look at the live tables";

const ANY_HAS_MOVED: &str = "
    SELECT EXISTS (SELECT FROM unnest($1::oid[], $2::oid[]) AS leaf (oid, file)
                   WHERE pg_relation_filenode(oid) <> file)";

pub struct Rows<'a> {
    pub source: &'a Source,
    pub event: &'a str,
    pub xids: &'a [u32],
    pub tense: Tense,
    pub tracker: &'a Tracker,
}

impl Rows<'_> {
    /// Returns the number of rows that changed, and what became of each table's.
    pub async fn undo(&self, session: &Arc<Session>) -> Result<(i64, Vec<String>)> {
        let mut tables = Vec::new();
        for old in &self.source.roots {
            let table = live_table(session, old).await?;
            let kept = name_of_kept_table(&table.name, self.event);
            if session
                .is_true(
                    "SELECT to_regclass($1) IS NOT NULL",
                    &[&kept.in_sql()],
                    ACTION,
                )
                .await?
            {
                return Ok((
                    0,
                    vec![format!(
                        "Its rows were put back before, as table {kept} shows. None changes again."
                    )],
                ));
            }
            tables.push((old, Arc::new(table)));
        }
        self.tracker.reset();
        self.tracker.step("copying the old rows");
        let mut rows = LiveRows::begin(session, self.xids, self.tracker).await?;
        for (old, table) in &tables {
            self.load(&mut rows, old, table).await?;
        }
        rows.survey().await?;
        let (tallies, refusal) = match self.tense {
            Tense::Plan => (rows.predict().await?, None),
            Tense::Done => rows.apply().await?,
        };
        refuse_if_undone_before(&tallies)?;
        let mut changes = Vec::from_iter(tallies.iter().map(|tally| tally.sentence(self.tense)));
        changes
            .extend(refusal.map(|refusal| format!("A constraint refused some rows: {refusal}.")));
        for (_, table) in &tables {
            changes.extend(self.keep_what_is_left(&rows, table, &tallies).await?);
        }
        // RESTART IDENTITY may have set a sequence back.
        for batch in &rows.batches {
            if batch.action == Action::Insert && self.tense == Tense::Done {
                rows.move_sequences_past(batch).await?;
            }
        }
        Ok((tallies.iter().map(|tally| tally.changed).sum(), changes))
    }

    async fn load(&self, rows: &mut LiveRows<'_>, old: &Table, table: &Arc<Table>) -> Result<()> {
        let source = self.source;
        self.tracker.table(&table.name.to_string());
        let is_live = |old: &&Column| {
            table
                .columns
                .iter()
                .any(|column| column.number == old.number)
        };
        let old_columns = Vec::from_iter(old.columns.iter().filter(is_live));
        let is_truncated = source.leaves_of(table.oid).any(|leaf| leaf.is_truncated());
        let has_moved = self.has_moved(rows.session, table).await?;
        if has_moved {
            self.mind_the_rewrite(&old_columns, table)?;
        }

        for action in [Action::Remove, Action::Insert, Action::Update] {
            if source.rows(table.oid, action).is_empty()
                && !(is_truncated && action == Action::Insert)
            {
                continue;
            }
            let batch = rows.add(table, action).await?;
            transfer::fill(
                source,
                old,
                &old_columns,
                rows.session,
                &batch,
                self.tracker,
            )
            .await?;
            if action != Action::Insert && has_moved {
                self.find_by_key(rows.session, &batch).await?;
            }
        }
        Ok(())
    }

    /// A column that was only widened makes no rewrite.
    fn mind_the_rewrite(&self, old_columns: &[&Column], table: &Table) -> Result<()> {
        let mut pairs = old_columns.iter().zip(&table.columns);
        if let Some((_, column)) = pairs.find(|(old, live)| old.modifier != live.modifier) {
            return Err(has_another_type(column, table));
        }
        self.tracker.warn(format!(
        "table {} has been written anew since; if an ALTER TABLE converted its values, the old rows \
         are not converted", table.name));
        Ok(())
    }

    async fn has_moved(&self, session: &Session, table: &Table) -> Result<bool> {
        let leaves = self
            .source
            .leaves_of(table.oid)
            .map(|leaf| (leaf.oid, leaf.new_file));
        let (oids, files): (Vec<_>, Vec<_>) = leaves.unzip();
        session
            .is_true(ANY_HAS_MOVED, &[&oids, &files], ACTION)
            .await
    }

    /// VACUUM FULL gives each row another place, and leaves it the id of the transaction that wrote it.
    async fn find_by_key(&self, session: &Session, batch: &Batch) -> Result<()> {
        let Batch {
            table,
            stage,
            action,
            ..
        } = batch;
        let rewritten = || {
            cannot_undo(format!(
                "table {} has been rewritten or truncated since, so the transaction's rows cannot be found",
                table.name
            ))
        };
        let has_same_keys = self
            .source
            .rows(table.oid, *action)
            .iter()
            .all(|row| !row.may_change_key);
        let has_key =
            live_rows::has_key_of(table).filter(|_| *action == Action::Update && has_same_keys);
        let statement = format!(
            "UPDATE {stage} staged SET new_tid = (SELECT ctid FROM {} live WHERE {} AND xmin = new_xid)",
            table.in_sql(),
            has_key.ok_or_else(rewritten)?
        );
        session.batch_execute(&statement).await.doing(ACTION)?;
        let finds_any = format!(
            "SELECT EXISTS (SELECT FROM {stage} staged, {} live WHERE {IS_UNCHANGED})",
            table.in_sql()
        );
        if !session.is_true(&finds_any, &[], ACTION).await? {
            return Err(rewritten());
        }
        Ok(())
    }

    /// Without a key, only that table can tell a second undo that the rows are back.
    async fn keep_what_is_left(
        &self,
        rows: &LiveRows<'_>,
        table: &Table,
        tallies: &[Tally],
    ) -> Result<Option<String>> {
        let own = tallies
            .iter()
            .filter(|tally| tally.table == table.name && tally.action != Action::Remove);
        let left: i64 = own.clone().map(|tally| tally.stay).sum();
        if left == 0 && (table.key().is_some() || own.count() == 0) {
            return Ok(None);
        }
        let kept = name_of_kept_table(&table.name, self.event);
        if self.tense == Tense::Done {
            rows.keep_leftovers(table, &kept).await?;
        }
        Ok(Some(match left {
            0 => format!(
                "Table {} has no key, so only the new, empty table {kept} stops a second undo.",
                table.name
            ),
            _ => format!(
                "The new table {kept} keeps the old values of {}.",
                text::count(left, "row")
            ),
        }))
    }
}

/// The rows that are missing again were then deleted on purpose.
fn refuse_if_undone_before(tallies: &[Tally]) -> Result<()> {
    let inserts = tallies
        .iter()
        .filter(|tally| tally.action == Action::Insert);
    let were_back: i64 = inserts.clone().map(|tally| tally.were_back).sum();
    let missing: i64 = inserts.map(|tally| tally.changed).sum();
    if missing == 0 || were_back < missing {
        return Ok(());
    }
    Err(cannot_undo(format!(
        "{} of its rows are back already, so the {} that are missing may have been deleted on purpose \
         since; a restore with --at and --missing-rows adds them anyway",
        text::number(were_back),
        text::number(missing)
    )))
}

/// With only the columns that it had before. They are found by their numbers, as names can change.
pub async fn live_table(session: &Session, old: &Table) -> Result<Table> {
    let Some(mut table) = Table::lock_and_read(session, old.oid).await? else {
        return Err(cannot_undo(format!(
            "table {} has been dropped since",
            old.name
        )));
    };
    let old_column = |number: i16| old.columns.iter().find(|old| old.number == number);
    table
        .columns
        .retain(|column| old_column(column.number).is_some());
    let is_of_another_type = |column: &&Column| {
        old_column(column.number).is_some_and(|old| old.type_oid != column.type_oid)
    };
    if let Some(column) = table.columns.iter().find(is_of_another_type) {
        return Err(has_another_type(column, &table));
    }

    let is_partition = "SELECT relispartition FROM pg_class WHERE oid = $1";
    if session.is_true(is_partition, &[&table.oid], ACTION).await? {
        return Err(cannot_undo(format!(
            "table {} has become a partition since",
            table.name
        )));
    }
    Ok(table)
}

fn has_another_type(column: &Column, table: &Table) -> Failure {
    cannot_undo(format!(
        "column {:?} of {} has another type now",
        column.name, table.name
    ))
}
