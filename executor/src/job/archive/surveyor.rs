//! Lists the bucket when what can be recovered may have changed, and deletes the WAL that has expired.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use pg_api::WalArchive;
use pg_api::condition::{self, READY, VERIFIED};
use pg_api::task::Archive;
use pg_core::store::StoreMode;
use pg_core::{Failure, Result, text};
use pg_engine::physical::archive::State;
use pg_engine::physical::survey::{self, Survey};
use tokio::sync::watch;

use crate::job::context::Context;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_secs(5);
/// Time alone makes base backups expire, so the bucket is also listed several times within `keepFor`.
const LISTINGS_WITHIN_KEEP_FOR: i64 = 8;
const LONGEST_PAUSE_SECONDS: i64 = 3600;
/// Something else may remove WAL from the bucket, and all that is stored after that is of no use.
const PAUSE_WHILE_BUSY: Duration = Duration::from_secs(300);
/// A bucket that is slow to list is listed less often.
const PAUSE_IN_LISTINGS: u32 = 100;

#[derive(Default)]
pub struct Findings {
    /// `None` until the bucket has been listed.
    pub survey: Option<Survey>,
    /// The resource's `status.bases`, from before that listing.
    pub listed_bases: Option<String>,
    /// Why the last listing or deletion failed.
    pub failure: Option<Failure>,
}

pub struct Surveyor<'a> {
    pub context: &'a Context,
    pub work: &'a Archive,
    pub state: &'a watch::Sender<State>,
    pub resource: &'a watch::Sender<Option<WalArchive>>,
    pub findings: &'a watch::Sender<Findings>,
}

impl Surveyor<'_> {
    pub async fn run(&self) -> Infallible {
        let seconds = self.work.keep_for_seconds / LISTINGS_WITHIN_KEEP_FOR;
        let pause = Duration::from_secs(seconds.clamp(1, LONGEST_PAUSE_SECONDS).unsigned_abs());
        let mut listed_at = Instant::now();
        let mut listed_end = None;
        let mut pause_while_busy = PAUSE_WHILE_BUSY;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let stored_end = self
                .state
                .borrow()
                .stretch
                .as_ref()
                .map(|stretch| stretch.end);
            let is_busy = stored_end != listed_end;
            let age = listed_at.elapsed();
            let is_due = age >= pause || (is_busy && age >= pause_while_busy);
            if !is_due && !self.is_outdated() {
                continue;
            }
            let began = Instant::now();
            let failure = self.survey_and_prune().await.err();
            listed_at = Instant::now();
            listed_end = stored_end;
            pause_while_busy = PAUSE_WHILE_BUSY.max(began.elapsed() * PAUSE_IN_LISTINGS);
            let has_failed = failure.is_some();
            self.findings
                .send_modify(|findings| findings.failure = failure);
            if has_failed {
                tokio::time::sleep(PAUSE_AFTER_A_FAILURE).await;
            }
        }
    }

    fn bases(&self) -> Option<String> {
        self.resource
            .borrow()
            .as_ref()?
            .status
            .as_ref()?
            .bases
            .clone()
    }

    fn is_outdated(&self) -> bool {
        let findings = self.findings.borrow();
        let Some(survey) = &findings.survey else {
            return true;
        };
        let state = self.state.borrow();
        let has_another_stretch = state.stretch.as_ref().is_some_and(|one| !survey.knows(one));
        has_another_stretch || findings.listed_bases != self.bases()
    }

    async fn survey_and_prune(&self) -> Result<()> {
        let folder = super::folder(self.context, self.work).await?;
        let listed_bases = self.bases();
        let stretch = self.state.borrow().stretch.clone();
        let oldest_moment = self.oldest_moment();
        // The deletion comes first, so that no window is told that it has made smaller.
        let mut deletion = Ok(0);
        if self.may_delete() {
            let installation = &self.context.task.installation;
            deletion = survey::delete_expired_wal(&folder, installation, oldest_moment).await;
        }
        let survey = survey::run(&folder, stretch.as_ref(), oldest_moment).await?;
        self.findings.send_modify(|findings| {
            findings.survey = Some(survey);
            findings.listed_bases = listed_bases;
        });
        if let deleted @ 1.. = deletion? {
            let objects = text::count(deleted as i64, "object");
            self.context
                .tracker
                .say(&format!("deleted {objects} of expired WAL"));
        }
        Ok(())
    }

    fn oldest_moment(&self) -> DateTime<Utc> {
        let minimum_age = self
            .context
            .task
            .store
            .minimum_age_seconds
            .unwrap_or_default();
        Utc::now() - TimeDelta::seconds(self.work.keep_for_seconds.max(minimum_age))
    }

    /// A pod that is about to be replaced may have a shorter time to keep than the resource.
    fn may_delete(&self) -> bool {
        let is_healthy = |archive: &WalArchive| {
            condition::is_true(archive.conditions(), READY)
                && condition::find(archive.conditions(), VERIFIED).is_none()
                && archive.spec.settings.keep_for_seconds == self.work.keep_for_seconds
        };
        let state = self.state.borrow();
        self.context.task.store.mode == StoreMode::ReadWrite
            && state.stretch.is_some()
            && state.problem.is_none()
            && self.resource.borrow().as_ref().is_some_and(is_healthy)
    }
}
