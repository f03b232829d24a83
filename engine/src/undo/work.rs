//! The part of an undo that changes live tables.

use std::sync::{Arc, Mutex};

use futures::future::LocalBoxFuture;
use pg_core::Result;
use pg_core::sync::lock;

use super::accident::{Accident, cannot_undo};
use super::columns::{self, Columns, LostColumn};
use super::rows::Rows;
use super::source::Source;
use crate::as_of::needs;
use crate::inventory;
use crate::physical::throwaway::Readable;
use crate::postgres::Session;
use crate::postgres::errors::Doing;
use crate::restore::live_rows::{RowWork, Tense};
use crate::restore::masking::DatabaseMask;
use crate::tracker::Tracker;

const ACTION: &str = "look at the live server";

const WHEREABOUTS: &str = "
    SELECT oid, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int::oid AS timeline,
           (pg_current_wal_lsn() - '0/0')::int8 AS lsn, current_setting('lc_monetary') AS lc_monetary
    FROM pg_database WHERE datname = current_database()";

/// The text of money depends on this. The throwaway server has it at C.
const SET_MONEY: &str = "SELECT set_config('lc_monetary', $1, true)";

pub struct Work<'a> {
    accident: &'a Accident,
    source: Source,
    columns: Vec<LostColumn>,
    tense: Tense,
    tracker: &'a Tracker,
    changes: Mutex<Vec<String>>,
}

impl<'a> Work<'a> {
    pub async fn prepare(
        accident: &'a mut Accident,
        readable: &Readable,
        is_plan: bool,
        tracker: &'a Tracker,
    ) -> Result<Self> {
        let session = needs::open(&readable.server, &accident.transaction.database).await?;
        Ok(Self {
            columns: columns::read(&session, accident).await?,
            source: Source::read(session, accident).await?,
            accident,
            tense: if is_plan { Tense::Plan } else { Tense::Done },
            tracker,
            changes: Mutex::default(),
        })
    }

    pub fn mask_with(&mut self, mask: Arc<DatabaseMask>) {
        self.source.mask = Some(mask);
    }

    pub fn into_changes(self) -> Vec<String> {
        std::mem::take(&mut lock(&self.changes))
    }

    async fn undo(&self, session: &Arc<Session>) -> Result<i64> {
        let Self {
            accident,
            ref source,
            tense,
            tracker,
            ..
        } = *self;
        let lc_monetary = self.require_the_same_database(session).await?;
        session.execute(SET_MONEY, &[&"C"]).await.doing(ACTION)?;
        // The rows come first, because filling a column writes every row anew.
        let rows = Rows {
            source,
            event: &accident.id(),
            xids: &accident.xids,
            tense,
            tracker,
        };
        let (changed, mut changes) = rows.undo(session).await?;
        let columns = Columns {
            source,
            lost: &self.columns,
            event: &accident.id(),
            tense,
            tracker,
        };
        let (filled, more_changes) = columns.put_back(session).await?;
        session
            .execute(SET_MONEY, &[&lc_monetary])
            .await
            .doing(ACTION)?;
        changes.extend(more_changes);
        *lock(&self.changes) = changes;
        Ok(changed + filled)
    }

    /// The WAL's places and ids mean nothing anywhere else. Returns the session's `lc_monetary`.
    async fn require_the_same_database(&self, session: &Session) -> Result<String> {
        let accident = self.accident;
        let may_ask = "SELECT has_function_privilege('pg_control_system()', 'EXECUTE')";
        let mut identifier = None;
        if session.is_true(may_ask, &[], ACTION).await? {
            identifier = inventory::system_identifier(session).await;
        }
        let row = session.query_one(WHEREABOUTS, &[]).await.doing(ACTION)?;
        let is_same_history = identifier
            .is_none_or(|identifier| identifier == accident.system_identifier)
            && accident.timeline == Some(row.get("timeline"))
            && row.get::<_, i64>("lsn").unsigned_abs() > accident.transaction.commit.0;
        if !is_same_history {
            return Err(cannot_undo(
                "the archive does not show that this is still the server on which the \
                 transaction ran, as after a major upgrade, a gap, a recovery, or a failover that \
                 it has not followed",
            ));
        }
        if accident.transaction.database_oid != row.get::<_, u32>("oid") {
            return Err(cannot_undo("the database has been replaced since"));
        }
        Ok(row.get("lc_monetary"))
    }
}

impl RowWork for Work<'_> {
    fn run<'a>(&'a self, session: &'a Arc<Session>) -> LocalBoxFuture<'a, Result<i64>> {
        Box::pin(self.undo(session))
    }
}
