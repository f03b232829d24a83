//! What is wrong with a connection's backups now, and when something last went right.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::condition::{self, COPIED, READY, UP_TO_DATE, VERIFIED};
use pg_api::health::{self, History};
use pg_api::notification::{Problem, ProblemKind};
use pg_api::{Backup, BackupSchedule, Phase, PostgresConnection, Run, WalArchive};
use pg_core::Reason;

#[derive(Default)]
pub struct Facts {
    pub problems: Vec<Problem>,
    /// The newest gap of each archive, however long ago it was.
    pub gaps: Vec<Gap>,
    /// When the newest good backup ended.
    pub last_success_at: Option<Timestamp>,
    /// When anything last went right: a backup, a copy, a verification or an archive.
    pub last_good_news_at: Option<Timestamp>,
}

pub struct Gap {
    pub problem: Problem,
    /// The archive is healthy again.
    pub is_over: bool,
}

impl Facts {
    /// The objects are those of the connection's namespace.
    pub fn of(
        connection: &PostgresConnection,
        backups: &[&Backup],
        schedules: &[&BackupSchedule],
        archives: &[&WalArchive],
    ) -> Self {
        let name = connection.name_any();
        let is_its_own = |backup: &&Backup| backup.spec.connection == name && !backup.is_import();
        let all = History::new(backups.iter().copied().filter(is_its_own));
        let taken = History::new(all.0.iter().copied().filter(|backup| backup.is_original()));
        let mut facts = Self::default();
        for backup in all.0.iter().filter(|backup| backup.is_good()) {
            facts.add_good_news(backup.completed_at());
            facts.add_good_news(passed_at(backup.conditions(), VERIFIED));
            if backup.is_original() {
                facts.last_success_at = facts.last_success_at.max(backup.completed_at());
            }
        }

        facts.add_runs(&taken);
        if let Some((backup, _)) = all.failed_verification() {
            facts.add_condition(
                ProblemKind::Verification,
                backup,
                backup.conditions(),
                VERIFIED,
            );
        }
        let has_verdict = all.failed_verification().is_some();
        for schedule in health::schedules_of(schedules.iter().copied(), connection) {
            facts.add_schedule(schedule, &taken, has_verdict);
        }
        for archive in archives
            .iter()
            .filter(|archive| archive.spec.connection == name)
        {
            facts.add_archive(archive, has_verdict);
        }
        facts
    }

    fn add_good_news(&mut self, at: Option<Timestamp>) {
        self.last_good_news_at = self.last_good_news_at.max(at);
    }

    fn add(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// The newest finished one if it has failed, and the newest unfinished one if it is stuck.
    fn add_runs(&mut self, history: &History) {
        let mut backups = history.0.iter();
        let finished = backups.clone().find(|backup| {
            backup.phase().is_final() && backup.problem() != Some(Reason::Cancelled)
        });
        let failed = finished.filter(|backup| backup.phase() == Phase::Failed);
        let unfinished = backups.find(|backup| !backup.phase().is_final());
        let stuck =
            unfinished.filter(|backup| backup.problem().is_some_and(Reason::needs_a_person));
        for backup in failed.into_iter().chain(stuck) {
            self.add(Problem {
                kind: ProblemKind::Backup,
                name: backup.name_any(),
                reason: backup
                    .problem()
                    .map(|reason| reason.to_string())
                    .unwrap_or_default(),
                at: Time(backup.completed_at().unwrap_or(backup.created_at())),
            });
        }
    }

    /// The success of another backup does not end a schedule's failure.
    fn add_schedule(&mut self, schedule: &BackupSchedule, taken: &History, has_verdict: bool) {
        let own = taken
            .0
            .iter()
            .copied()
            .filter(|backup| schedule.has_made(backup));
        self.add_runs(&History::new(own));
        let conditions = schedule.conditions();
        let up_to_date = condition::find(conditions, UP_TO_DATE).and_then(condition::failure);
        // With no Backup to say so, it is the CronJob's own pod that is stuck.
        let has_no_stuck_run = taken.0.iter().all(|backup| backup.phase().is_final());
        let is_missed = |reason: Reason| {
            reason == Reason::BackupMissed || (reason.needs_a_person() && has_no_stuck_run)
        };
        if up_to_date.is_some_and(|failure| is_missed(failure.reason)) {
            self.add_condition(ProblemKind::Schedule, schedule, conditions, UP_TO_DATE);
        }
        self.add_condition(ProblemKind::Copy, schedule, conditions, COPIED);
        // A verification that could not be carried out leaves no verdict on its backup.
        if !has_verdict {
            self.add_condition(ProblemKind::Verification, schedule, conditions, VERIFIED);
        }
    }

    fn add_archive(&mut self, archive: &WalArchive, has_verdict: bool) {
        let conditions = archive.conditions();
        self.add_good_news(passed_at(conditions, READY));
        if !has_verdict {
            self.add_condition(ProblemKind::Verification, archive, conditions, VERIFIED);
        }
        if let Some(at) = archive
            .report()
            .and_then(|report| report.last_gap_at.clone())
        {
            self.gaps.push(Gap {
                is_over: passed_at(conditions, READY) >= Some(at.0),
                problem: Problem {
                    kind: ProblemKind::Archive,
                    name: archive.name_any(),
                    reason: Reason::ArchiveGap.to_string(),
                    at,
                },
            });
        }
    }

    /// Adds a problem if the object has this condition, and it is false.
    fn add_condition(
        &mut self,
        kind: ProblemKind,
        object: &impl ResourceExt,
        conditions: &[Condition],
        condition_type: &str,
    ) {
        if let Some(found) = condition::find(conditions, condition_type)
            && condition::failure(found).is_some_and(|failure| failure.reason != Reason::Cancelled)
        {
            self.add(Problem {
                kind,
                name: object.name_any(),
                reason: found.reason.clone(),
                at: found.last_transition_time.clone(),
            });
        }
    }
}

fn passed_at(conditions: &[Condition], condition_type: &str) -> Option<Timestamp> {
    let found = condition::find(conditions, condition_type)?;
    (found.status != "False" && found.reason != "Suspended").then_some(found.last_transition_time.0)
}
