//! Finds an order in which the constraints accept the rows.
//!
//! As a rule, one statement for each action is enough. If the server refuses one, its tables are tried
//! one by one. Only when that gets no further are the rows halved, until each refused row stands alone.

use std::ops::Range;

use pg_core::{Failure, Reason, Result, text};

use super::batch::{Action, Batch};
use super::statements::{self, Statements};
use super::{LiveRows, PREPARE};
use crate::postgres::errors::{self, Doing};
use crate::restore::objects::Worker;
use crate::restore::objects::worker::Stop;

/// The application's writers wait meanwhile.
const MAX_STATEMENTS: usize = 20_000;
/// The class of SQLSTATE for a violated constraint.
const VIOLATION: &str = "23";

/// Returns why the server refused a row, if any is left because of that.
pub async fn run(rows: &LiveRows<'_>) -> Result<Option<String>> {
    refuse_exchanged_keys(rows).await?;
    refuse_cascades_to_newer_rows(rows).await?;
    let mut work = Work {
        worker: Worker {
            session: rows.session.clone(),
            is_in_transaction: true,
        },
        statements: Statements {
            batches: &rows.batches,
            foreign_keys: &rows.foreign_keys,
        },
        left: rows.batches.iter().map(|batch| batch.rows).collect(),
        refused: Vec::new(),
        refusal: None,
        changed: 0,
        statements_so_far: 0,
        has_indexes: false,
    };
    // A check at the commit could not tell which row it refuses.
    let at_once = rows
        .session
        .batch_execute("SET CONSTRAINTS ALL IMMEDIATE")
        .await;
    at_once.doing(PREPARE)?;
    loop {
        let before = work.changed;
        work.refusal = None;
        work.try_whole_batches().await?;
        if work.changed == before {
            work.try_halves().await?;
        }
        if work.changed == before {
            return Ok(work.refusal);
        }
    }
}

async fn refuse_exchanged_keys(rows: &LiveRows<'_>) -> Result<()> {
    for batch in rows
        .batches
        .iter()
        .filter(|batch| batch.action == Action::Update)
    {
        let cascades = rows.foreign_keys.iter().filter(|key| key.follows_updates);
        for key in cascades.filter(|key| key.parent == batch.table.oid) {
            if rows
                .session
                .is_true(&statements::exchanges_keys(batch, key), &[], PREPARE)
                .await?
            {
                let cause = format!(
                    "rows of {} have taken each other's keys, and a foreign key cascades from those",
                    batch.table.name
                );
                return Err(Failure::new(Reason::CannotUndo, cause, ""));
            }
        }
    }
    Ok(())
}

/// A row whose key follows its own parent's cannot be held back for the sake of its children.
async fn refuse_cascades_to_newer_rows(rows: &LiveRows<'_>) -> Result<()> {
    let updates_of = |table: u32| {
        let mut batches = rows.batches.iter();
        batches.find(|batch| batch.table.oid == table && batch.action == Action::Update)
    };
    let cascades = rows.foreign_keys.iter().filter(|key| key.follows_updates);
    let cascades = Vec::from_iter(cascades.filter_map(|key| Some((key, updates_of(key.parent)?))));

    for (key, batch) in &cascades {
        let is_reached = cascades.iter().any(|(above, _)| above.leads_to(key));
        if let Some(query) = statements::has_newer_children(batch, key).filter(|_| is_reached)
            && rows.session.is_true(&query, &[], PREPARE).await?
        {
            let cause = format!(
                "the old keys of {} would cascade to rows that were written since",
                batch.table.name
            );
            return Err(Failure::new(Reason::CannotUndo, cause, ""));
        }
    }
    Ok(())
}

struct Work<'a> {
    worker: Worker,
    statements: Statements<'a>,
    /// For each batch, how many of its rows may still change.
    left: Vec<i64>,
    /// The places of the batches that were refused as a whole.
    refused: Vec<usize>,
    refusal: Option<String>,
    changed: i64,
    statements_so_far: usize,
    has_indexes: bool,
}

impl<'a> Work<'a> {
    fn batch(&self, place: usize) -> &'a Batch {
        &self.statements.batches[place]
    }

    async fn try_whole_batches(&mut self) -> Result<()> {
        self.refused.clear();
        for action in [Action::Remove, Action::Insert, Action::Update] {
            let is_due =
                |place: &usize| self.batch(*place).action == action && self.left[*place] > 0;
            let mut places = Vec::from_iter((0..self.left.len()).filter(is_due));
            if action == Action::Remove {
                places.reverse();
            }
            if places.len() > 1 && self.try_whole(&places).await? {
                continue;
            }
            for place in places {
                if !self.try_whole(&[place]).await? {
                    self.refused.push(place);
                }
            }
        }
        Ok(())
    }

    async fn try_whole(&mut self, places: &[usize]) -> Result<bool> {
        let parts = Vec::from_iter(
            places
                .iter()
                .map(|&place| (place, self.batch(place).numbers.clone())),
        );
        let is_accepted = self.attempt(&parts).await?;
        for &place in places.iter().filter(|_| is_accepted) {
            // Its other rows wait for nothing. They have been changed since.
            if self.statements.guards(self.batch(place)).is_empty() {
                self.left[place] = 0;
            }
        }
        Ok(is_accepted)
    }

    async fn try_halves(&mut self) -> Result<()> {
        for place in std::mem::take(&mut self.refused) {
            self.create_indexes().await?;
            let mut untried = vec![self.batch(place).numbers.clone()];
            while let Some(numbers) = untried.pop() {
                let is_accepted = self.attempt(&[(place, numbers.clone())]).await?;
                let middle = numbers.start.midpoint(numbers.end);
                if !is_accepted && middle > numbers.start {
                    untried.extend([middle..numbers.end, numbers.start..middle]);
                }
            }
        }
        Ok(())
    }

    async fn create_indexes(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.has_indexes, true) {
            return Ok(());
        }
        for Batch { stage, done, .. } in self.statements.batches {
            let script = format!("CREATE INDEX ON {stage} (n); CREATE INDEX ON {done} (n)");
            self.worker
                .session
                .batch_execute(&script)
                .await
                .doing(PREPARE)?;
        }
        Ok(())
    }

    /// Returns false if a constraint refuses any of the rows. Then none is changed.
    async fn attempt(&mut self, parts: &[(usize, Range<i64>)]) -> Result<bool> {
        self.statements_so_far += 1;
        if self.statements_so_far > MAX_STATEMENTS {
            let cause = format!(
                "constraints refuse too many of the rows: {}",
                self.refusal.as_deref().unwrap_or_default()
            );
            return Err(Failure::new(Reason::CannotUndo, cause, ""));
        }
        let with_batches = Vec::from_iter(
            parts
                .iter()
                .map(|(place, numbers)| (self.batch(*place), numbers.clone())),
        );
        let statement = self.statements.change(&with_batches);
        let session = &self.worker.session;
        let changing = async { Ok(session.query_typed_one(&statement, &[]).await?) };
        let counts = match self.worker.atomically(changing).await {
            Ok(counts) => counts,
            Err(Stop::Own(failure)) => return Err(failure),
            Err(Stop::Server(error))
                if error
                    .code()
                    .is_some_and(|state| state.code().starts_with(VIOLATION)) =>
            {
                self.refusal = Some(errors::words(&error));
                return Ok(false);
            }
            Err(Stop::Server(error)) => {
                let names = with_batches
                    .iter()
                    .map(|(batch, _)| batch.table.name.to_string());
                let action = format!(
                    "change the rows of {}",
                    text::some_of(&Vec::from_iter(names))
                );
                return Err(errors::failure(&action, &error));
            }
        };
        for (column, (place, _)) in parts.iter().enumerate() {
            let changed: i64 = counts.get(column);
            self.left[*place] -= changed;
            self.changed += changed;
        }
        Ok(true)
    }
}
