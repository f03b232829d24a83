//! Restores one database: claims it, plans, carries out the plan, and starts over if the server
//! goes away meanwhile.

use std::sync::Arc;

use pg_core::replaced::EarlierCopies;
use pg_core::{Failure, Reason, Result};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Database;

use super::claim::Claim;
use super::contents::Contents;
use super::context::Context;
use super::plan::Work;
use super::request::Request;
use super::{builder, live, preflight, roles, survey, targets};
use crate::postgres::programs::Programs;
use crate::postgres::session;
use crate::tracker::Tracker;
use crate::workers;

const MAX_TRIES: u32 = 4;

pub struct DatabaseRestore<'a> {
    pub request: &'a Request,
    pub backup: &'a Arc<BackupReader>,
    pub source: &'a Database,
    /// The name of the target database.
    pub name: &'a str,
    pub tracker: &'a Arc<Tracker>,
}

/// A try that has changed nothing yet.
struct Planned<'a> {
    claim: Claim,
    contents: Contents<'a>,
    work: Work,
}

impl<'a> DatabaseRestore<'a> {
    /// Returns what became of the copies that earlier replacements kept.
    pub async fn run(&self) -> Result<EarlierCopies> {
        let tracker = self.tracker;
        // An earlier pod's work counts as one try.
        let mut tries = u32::from(self.request.journal.is_taking_over);
        let mut expected_bytes = self.source.bytes_to_move();
        loop {
            if self.has_committed().await? {
                return Ok(EarlierCopies::default());
            }
            tracker.step("checking the target");
            let is_retry = tries > 0;
            let planned = tracker.unless_stopped(self.plan(is_retry)).await?;
            let planned_bytes = planned.contents.bytes_to_move();
            tracker.expect(planned_bytes - expected_bytes);
            expected_bytes = planned_bytes;

            let before = tracker.progress();
            tries += 1;
            match Box::pin(self.carry_out(&planned)).await {
                Err(failure) if tries < MAX_TRIES && is_transient(&failure) => {
                    tracker.warn(format!("started over: {}", failure.cause));
                    let after = tracker.progress();
                    tracker.moved(before.rows - after.rows, before.bytes - after.bytes);
                }
                result => return result,
            }
        }
    }

    async fn has_committed(&self) -> Result<bool> {
        let request = self.request;
        let asking = request.journal.has_committed(&request.server, self.name);
        self.tracker.unless_stopped(asking).await
    }

    async fn plan(&self, is_retry: bool) -> Result<Planned<'a>> {
        let request = self.request;
        let (claim, mut contents) = tokio::try_join!(
            self.claim(is_retry),
            Contents::fetch(self.backup, self.source, &request.options)
        )?;
        let has_default_name = !request.databases.all && request.databases.target.is_none();
        if has_default_name {
            targets::default_name::check(&claim, &contents, self.tracker).await?;
        }
        let plan = survey::plan(&claim, &contents).await?;
        for warning in plan.warnings {
            self.tracker.warn(warning);
        }
        contents.selection = plan.selection;
        Ok(Planned {
            claim,
            contents,
            work: plan.work,
        })
    }

    async fn claim(&self, is_retry: bool) -> Result<Claim> {
        let server = &self.request.server;
        // The sessions of a try that died may hold the claim for a little longer.
        let transient: &[Reason] = if is_retry {
            &[Reason::DatabaseUnreachable, Reason::TargetBusy]
        } else {
            &[]
        };
        let claim = || targets::claim(server, self.name, &self.request.options);
        session::retry(server.patience, transient, claim).await
    }

    async fn carry_out(&self, planned: &Planned<'_>) -> Result<EarlierCopies> {
        let (programs, workers) = self.tracker.unless_stopped(self.prepare(planned)).await?;
        let context = Context {
            contents: &planned.contents,
            claim: &planned.claim,
            journal: &self.request.journal,
            programs: &programs,
            workers,
            tracker: self.tracker,
        };
        let result = self.work_and_commit(context, &planned.work).await;
        if result.is_ok() {
            return result;
        }
        // The server may have committed, and only its answer was lost.
        if planned.claim.session.is_closed() && self.has_committed().await? {
            return Ok(EarlierCopies::default());
        }
        match planned.work {
            Work::Build => self.clean_up(planned).await,
            // It is one transaction, which is rolled back when its session ends.
            Work::Add(_) => {}
        }
        result
    }

    /// Returns the client programs for the server, and the number of workers.
    async fn prepare(&self, planned: &Planned<'_>) -> Result<(Programs, usize)> {
        let session = &planned.claim.session;
        let programs = Programs::find(session.major).await?;
        preflight::check(&planned.claim, &planned.contents, self.tracker).await?;
        roles::create_missing(session, &planned.contents, self.request.roles, self.tracker).await?;
        let free_connections = session.free_connections().await?;
        let workers = workers::count(self.request.jobs, workers::cpus(), free_connections);
        Ok((programs, workers))
    }

    async fn work_and_commit(&self, context: Context<'_>, work: &Work) -> Result<EarlierCopies> {
        match work {
            Work::Build => {
                let building = async {
                    targets::begin(context.claim, context.contents).await?;
                    builder::run(context).await
                };
                self.tracker.unless_stopped(Box::pin(building)).await?;
                targets::commit(context, self.request.asked_at).await
            }
            Work::Add(addition) => {
                live::add(context, addition).await?;
                Ok(EarlierCopies::default())
            }
        }
    }

    async fn clean_up(&self, planned: &Planned<'_>) {
        self.tracker.step("removing what was restored");
        if let Err(failure) = targets::abandon(&planned.claim, &planned.contents).await {
            self.tracker.warn(format!(
                "database {:?} holds an unfinished restore, which the next one into {:?} \
                 clears: {}",
                planned.claim.working_name(),
                self.name,
                failure.cause
            ));
        }
    }
}

fn is_transient(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::DatabaseUnreachable | Reason::ConcurrentChange
    )
}
