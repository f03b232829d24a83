//! Changes the rows of tables that are in use, within one transaction. An undo and `--missing-rows`
//! both do that.
//!
//! The rows are first loaded into temporary tables, one for each `Batch`. Only then are the live tables
//! locked against writers. A row that was written by anyone else is never overwritten or removed.

mod apply;
mod batch;
mod leftovers;
mod sequences;
mod statements;
mod table;
mod tally;
mod transaction;
mod triggers;

use std::sync::Arc;

use pg_core::Result;

pub use self::batch::{Action, Batch};
pub use self::leftovers::{keep_aside, name_of_kept_table};
pub use self::statements::{IS_UNCHANGED, has_key_of, refers_to};
pub use self::table::{Column, ForeignKey, Table};
pub use self::tally::{Tally, Tense};
pub use self::transaction::{RowWork, in_one_transaction};
pub use self::triggers::lock_and_switch_off;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::tracker::Tracker;

const PREPARE: &str = "prepare the rows";

pub struct LiveRows<'a> {
    pub session: &'a Arc<Session>,
    pub tracker: &'a Tracker,
    pub foreign_keys: Vec<ForeignKey>,
    pub batches: Vec<Batch>,
}

impl<'a> LiveRows<'a> {
    /// The session must be in a transaction. `xids` are those of the transaction that is undone.
    pub async fn begin(
        session: &'a Arc<Session>,
        xids: &[u32],
        tracker: &'a Tracker,
    ) -> Result<Self> {
        let create = format!(
            "CREATE TEMP TABLE {} (xid xid) ON COMMIT DROP",
            statements::UNDONE_XIDS
        );
        session.batch_execute(&create).await.doing(PREPARE)?;
        let fill = format!(
            "INSERT INTO {} SELECT unnest($1::oid[])::text::xid",
            statements::UNDONE_XIDS
        );
        session.execute(&fill, &[&xids]).await.doing(PREPARE)?;
        Ok(Self {
            session,
            tracker,
            foreign_keys: ForeignKey::all(session).await?,
            batches: Vec::new(),
        })
    }

    /// Adds an empty batch.
    pub async fn add(&mut self, table: &Arc<Table>, action: Action) -> Result<Batch> {
        let batch = Batch::create(self.session, self.batches.len(), table, action).await?;
        self.batches.push(batch.clone());
        Ok(batch)
    }

    /// Call this when all rows are loaded. It counts them, and puts the batches in order.
    pub async fn survey(&mut self) -> Result<()> {
        self.tracker.step("comparing the rows");
        for batch in &mut self.batches {
            batch.measure(self.session).await?;
        }
        self.batches.retain(|batch| batch.rows > 0);
        batch::put_parents_first(&mut self.batches, &self.foreign_keys);
        Ok(())
    }

    /// What [`Self::apply`] would do, unless a constraint refuses some rows. It locks out nobody.
    pub async fn predict(&self) -> Result<Vec<Tally>> {
        for batch in &self.batches {
            self.mark_those_that_are_back(batch).await?;
            let marking = statements::mark_those_that_can_change(batch);
            self.session.batch_execute(&marking).await.doing(PREPARE)?;
        }
        self.tallies().await
    }

    /// Returns the tallies, and why the first row was refused, if any was.
    pub async fn apply(&self) -> Result<(Vec<Tally>, Option<String>)> {
        self.tracker.step("waiting for the tables");
        let tables = Vec::from_iter(self.batches.iter().map(|batch| &*batch.table));
        let switched_off = triggers::lock_and_switch_off(self.session, &tables).await?;
        self.tracker.step("changing the rows");
        for batch in self
            .batches
            .iter()
            .filter(|batch| batch.action == Action::Insert)
        {
            self.mark_those_that_are_back(batch).await?;
        }
        let refusal = apply::run(self).await?;
        for (batch, tally) in self.batches.iter().zip(self.tallies().await?) {
            if batch.action == Action::Update && tally.stay > 0 {
                self.mark_those_that_are_back(batch).await?;
            }
        }
        switched_off.switch_on(self.session).await?;
        Ok((self.tallies().await?, refusal))
    }

    async fn mark_those_that_are_back(&self, batch: &Batch) -> Result<()> {
        match statements::mark_those_that_are_back(batch) {
            Some(marking) => self.session.batch_execute(&marking).await.doing(PREPARE),
            None => Ok(()),
        }
    }

    async fn tallies(&self) -> Result<Vec<Tally>> {
        let mut tallies = Vec::new();
        for batch in &self.batches {
            tallies.push(Tally::count(self.session, batch).await?);
        }
        Ok(tallies)
    }
}
