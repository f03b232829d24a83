//! What some extensions need once a whole database is committed, and has its name.

use std::sync::Arc;

use pg_core::{Reason, Result};
use pg_repository::format::outline::Outline;

use super::claim::Claim;
use super::context::Context;
use super::database::DatabaseRestore;
use super::objects::SearchPaths;
use super::plan::{Purpose, Selection, extensions};
use super::{pg_cron, timescale};
use crate::postgres::programs::Programs;
use crate::postgres::session;

impl DatabaseRestore<'_> {
    pub async fn start_timescale(&self) {
        let request = self.request;
        let mut tables = self.source.tables.iter();
        if !tables.any(extensions::is_timescale_metadata) || request.options.is_part() {
            return;
        }
        if let Err(failure) = timescale::start_scheduler(&request.server, self.name).await {
            self.tracker.warn(format!(
                "TimescaleDB runs no jobs in database {:?} until you call \
                 timescaledb_post_restore() there: {}",
                self.name, failure.cause
            ));
        }
    }

    /// Returns the number of rows that it has added.
    pub async fn add_pg_cron(&self) -> Result<i64> {
        let request = self.request;
        let has_pg_cron = self.source.tables.iter().any(extensions::is_of_pg_cron);
        if !has_pg_cron || request.options.is_part() || request.purpose == Purpose::Verification {
            return Ok(0);
        }
        let transient = [Reason::DatabaseUnreachable, Reason::ConcurrentChange];
        let add = || Box::pin(self.try_to_add_pg_cron());
        let adding = session::retry(request.server.patience, &transient, add);
        let added = self.tracker.unless_stopped(adding).await;
        added.map_err(|failure| {
            let name = self.name;
            failure.within(&format!(
                "database {name:?} is restored, but lacks pg_cron and its jobs"
            ))
        })
    }

    async fn try_to_add_pg_cron(&self) -> Result<i64> {
        let request = self.request;
        let mut contents = self.fetch().await?;
        let mut entries = extensions::for_later(&contents.toc, &request.options);
        if let Some(mask) = self.mask {
            entries.retain(|id| !mask.left_out.contains(id));
        }
        if entries.is_empty() {
            return Ok(0);
        }
        contents.selection = Selection::part(entries, &request.options);
        let claim = Claim::of_a_restored_database(&request.server, self.name).await?;
        let context = Context {
            row_work: None,
            contents: &contents,
            outline: &Outline::new(&contents.toc),
            claim: &claim,
            journal: &request.journal,
            programs: &Programs::find(claim.session.major).await?,
            paths: &Arc::new(SearchPaths::new(&contents, self.tracker)),
            workers: 1,
            tracker: self.tracker,
        };
        pg_cron::add(context).await
    }
}
