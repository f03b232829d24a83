//! Restores one database: claims it, plans, carries out the plan, and starts over if the server
//! goes away meanwhile.

use std::sync::Arc;

use pg_core::replaced::EarlierCopies;
use pg_core::{Failure, Reason, Result};
use pg_repository::BackupReader;
use pg_repository::format::manifest::Database;
use pg_repository::format::outline::Outline;

use super::claim::Claim;
use super::contents::Contents;
use super::context::Context;
use super::live_rows::RowWork;
use super::masking::DatabaseMask;
use super::objects::{SearchPaths, problems};
use super::plan::{Purpose, Work};
use super::request::Request;
use super::{builder, kept, live, preflight, preview, roles, survey, targets};
use crate::postgres::half_open::is_lost_connection;
use crate::postgres::programs::Programs;
use crate::postgres::session;
use crate::tracker::Tracker;
use crate::workers;

const MAX_TRIES: u32 = 4;

pub struct DatabaseRestore<'a> {
    pub request: &'a Request,
    /// It is done first, in the transaction that adds to a live database.
    pub row_work: Option<&'a dyn RowWork>,
    pub backup: &'a Arc<BackupReader>,
    pub source: &'a Database,
    pub mask: Option<&'a DatabaseMask>,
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

enum Ending {
    Committed(EarlierCopies),
    /// The restore has failed, and its database stays for `--keep-going`.
    Kept(Failure),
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
            tracker.objects.forget(self.name);
            tracker.step("checking the target");
            let is_retry = tries > 0;
            let planned = match tracker.unless_stopped(self.plan(is_retry)).await {
                Err(failure) if tries + 1 < MAX_TRIES && is_lost_connection(&failure) => {
                    tracker.warn(format!("started over: {}", failure.cause));
                    tries += 1;
                    continue;
                }
                planned => planned?,
            };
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

    /// What [`Self::run`] would do. It fails wherever that would fail before it changes anything.
    pub async fn preview(&self) -> Result<Vec<String>> {
        let Planned {
            claim,
            contents,
            work,
        } = self.plan(false).await?;
        Programs::find(claim.session.major).await?;
        preflight::check(&claim, &contents, self.tracker).await?;
        let lines = preview::describe(self.request, &claim, &contents, &work).await?;
        claim.release().await?;
        Ok(lines)
    }

    async fn has_committed(&self) -> Result<bool> {
        let request = self.request;
        let asking = request.journal.has_committed(&request.server, self.name);
        self.tracker.unless_stopped(asking).await
    }

    pub async fn fetch(&self) -> Result<Contents<'a>> {
        Contents::fetch(self.backup, self.source, self.request, self.mask).await
    }

    async fn plan(&self, is_retry: bool) -> Result<Planned<'a>> {
        let request = self.request;
        let (claim, mut contents) = tokio::try_join!(self.claim(is_retry), self.fetch())?;
        let has_default_name = !request.databases.all && request.databases.target.is_none();
        if has_default_name {
            targets::default_name::check(&claim, &contents, self.tracker).await?;
        }
        let mut plan = survey::plan(&claim, &contents).await?;
        if let Some(mask) = self.mask {
            plan.leave_out(&mask.left_out);
        }
        if self.row_work.is_some() && matches!(plan.work, Work::Build) {
            let cause = format!("database {:?} has lost its other tables since", self.name);
            return Err(Failure::new(Reason::CannotUndo, cause, ""));
        }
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
        let Planned {
            claim,
            contents,
            work,
        } = planned;
        let (programs, workers) = self.tracker.unless_stopped(self.prepare(planned)).await?;
        let context = Context {
            contents,
            outline: &Outline::new(&contents.toc),
            claim,
            journal: &self.request.journal,
            row_work: self.row_work,
            programs: &programs,
            paths: &Arc::new(SearchPaths::new(contents, self.tracker)),
            workers,
            tracker: self.tracker,
        };
        let failure = match self.work_and_commit(context, work).await {
            Ok(Ending::Committed(earlier_copies)) => return Ok(earlier_copies),
            Ok(Ending::Kept(failure)) => return Err(failure),
            Err(failure) => failure,
        };
        // The server may have committed, and only its answer was lost.
        if claim.session.is_closed() && self.has_committed().await? {
            return Ok(EarlierCopies::default());
        }
        match work {
            Work::Build => self.clean_up(planned).await,
            // It is one transaction, which is rolled back when its session ends.
            Work::Add(_) => {}
        }
        self.tracker.objects.set_created(Vec::new());
        Err(failure)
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

    async fn work_and_commit(&self, context: Context<'_>, work: &Work) -> Result<Ending> {
        match work {
            Work::Build => self.build_and_commit(context).await,
            Work::Add(addition) => {
                live::add(context, addition).await?;
                Ok(Ending::Committed(EarlierCopies::default()))
            }
        }
    }

    async fn build_and_commit(&self, context: Context<'_>) -> Result<Ending> {
        let tracker = self.tracker;
        let target = context.claim.target;
        let built = tracker.unless_stopped(Box::pin(build(context))).await?;
        let outcome = &built.outcome;
        problems::report(outcome, tracker, "restore");
        let Some(objection) = outcome.objection(&self.request.options, target) else {
            tracker.objects.set_created(outcome.created.clone());
            let committing = targets::commit(context, outcome.missing_rows, self.request.asked_at);
            return Ok(Ending::Committed(committing.await?));
        };
        let is_worth_keeping = built.is_finished
            && outcome.can_be_kept(target)
            && !target.is_in_place()
            && self.request.purpose == Purpose::Restore;
        if is_worth_keeping && kept::save(context, outcome).await.is_ok() {
            return Ok(Ending::Kept(kept::explain(objection, context)));
        }
        Err(objection)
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

/// Takes up the database that an earlier run has kept, or builds one.
async fn build(context: Context<'_>) -> Result<builder::Built> {
    let may_take_up = context.contents.options.keep_going && !context.claim.target.is_in_place();
    if may_take_up && let Some(outcome) = kept::take(context).await? {
        context
            .tracker
            .say("finishing the database that an earlier restore has loaded");
        return Ok(builder::Built {
            outcome,
            is_finished: true,
        });
    }
    targets::begin(context.claim, context.contents).await?;
    builder::run(context).await
}

fn is_transient(failure: &Failure) -> bool {
    matches!(
        failure.reason,
        Reason::DatabaseUnreachable | Reason::ConcurrentChange
    )
}
