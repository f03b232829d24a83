//! `kubectl pg schedule`.

mod create;
pub mod describe;
pub mod flags;
mod set;

use kube::ResourceExt;
use kube::api::PostParams;
use pg_api::{Backup, BackupSchedule, Run, names};
use pg_core::text;
use serde_json::json;

use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::list::ListFlags;
use crate::run::follow::{self, WhenBlocked};
use crate::run::start::{StartFlags, generated_name};
use crate::set::Set;
use crate::{output, policy};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a schedule, which takes backups at set times.
    Create(Box<create::Create>),
    /// List the schedules.
    #[command(visible_aliases = ["ls", "get"])]
    List(ListFlags),
    /// Show the details of a schedule, and why each of its backups is kept.
    Describe(ScheduleName),
    /// Change some settings of a schedule. The others stay.
    #[command(
        after_help = "Example:\n  kubectl pg schedule set nightly --keep-daily 14 --unset verify"
    )]
    Set(Set<BackupSchedule>),
    /// Take a backup now, with a schedule's settings.
    Run(RunNow),
    /// Pause a schedule. It starts no backups until it is resumed.
    Suspend(ScheduleName),
    /// Resume a schedule. If it has missed a backup, that backup starts at once.
    Resume(ScheduleName),
    /// Delete a schedule. Its backups stay, and are no longer pruned.
    Delete {
        /// The schedule's name.
        #[arg(value_parser = object_name)]
        name: String,
    },
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List(list) => list.run::<BackupSchedule>(session, |_| true).await,
            Self::Describe(schedule) => {
                describe::print(session, &schedule.get(session).await?).await
            }
            Self::Set(set) => set::run(set, session).await,
            Self::Run(run) => run.run(session).await,
            Self::Suspend(schedule) => set_suspended(session, schedule, true).await,
            Self::Resume(schedule) => set_suspended(session, schedule, false).await,
            Self::Delete { name } => {
                let schedule: BackupSchedule = session.get(&name).await?;
                policy::refuse_change(&schedule)?;
                session.delete(&schedule).await?;
                output::changed(session, &schedule, "deleted; its backups stay")
            }
        }
    }
}

#[derive(clap::Args)]
pub struct ScheduleName {
    /// The schedule's name [default: the only one]
    #[arg(value_parser = object_name)]
    name: Option<String>,
}

impl ScheduleName {
    async fn get(&self, session: &Session) -> Result<BackupSchedule> {
        session
            .named_or_only(self.name.as_deref(), "its name")
            .await
    }
}

async fn set_suspended(session: &Session, name: ScheduleName, suspend: bool) -> Result {
    let schedule = name.get(session).await?;
    policy::refuse_change(&schedule)?;
    let patch = json!({"spec": {"suspend": suspend}});
    let schedule = session.patch(&schedule, patch).await?;
    let outcome = if suspend { "suspended" } else { "resumed" };
    output::changed(session, &schedule, outcome)
}

#[derive(clap::Args)]
pub struct RunNow {
    #[command(flatten)]
    schedule: ScheduleName,
    #[command(flatten)]
    start: StartFlags,
    /// The name of the Job that runs this command. Only the CronJob's pod uses it.
    #[arg(long, hide = true)]
    as_job: Option<String>,
}

impl RunNow {
    async fn run(self, session: &Session) -> Result {
        let schedule = self.schedule.get(session).await?;
        if let Some(job) = &self.as_job {
            return run_as_job(session, &schedule, job).await;
        }
        let backup = schedule.backup(&generated_name(&schedule.name_any()));
        self.start.submit(session, backup).await
    }
}

/// The work of the CronJob's pod. It succeeds even if the backup fails, because the schedule's
/// status reports that.
async fn run_as_job(session: &Session, schedule: &BackupSchedule, job: &str) -> Result {
    let name = backup_name(&schedule.name_any(), job);
    let api = session.api::<Backup>()?;
    let backup = match api
        .create(&PostParams::default(), &schedule.backup(&name))
        .await
    {
        // An earlier pod of the same Job has created it.
        Err(kube::Error::Api(status)) if status.is_already_exists() => session.get(&name).await?,
        created => created?,
    };
    let backup =
        follow::show_progress(session, backup, WhenBlocked::WaitForever, &mut Vec::new()).await?;
    let message = text::printable(&output::describe::message(backup.ready()));
    output::print(&format!("backup {name:?}: {}: {message}", backup.phase()))
}

/// The name depends only on the Job, so that a retry cannot create a second backup.
fn backup_name(schedule: &str, job: &str) -> String {
    match names::due_time(schedule, job) {
        Some(due) => names::scheduled_backup(schedule, due),
        // Someone has created the Job by hand. The name has at most 63 characters.
        None => format!(
            "{}-{}",
            names::shorten(schedule, 49),
            names::digest(job, 13)
        ),
    }
}
