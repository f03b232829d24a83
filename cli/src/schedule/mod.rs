//! `kubectl pg schedule`.

pub mod describe;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::PostParams;
use pg_api::condition::{self, UP_TO_DATE};
use pg_api::cron::Cron;
use pg_api::retention::Retention;
use pg_api::schedule::{BackupScheduleSpec, Verify, default_time_zone};
use pg_api::verification::Depth;
use pg_api::{Backup, BackupSchedule, Run, names, text};
use serde_json::json;

use crate::backup::create::What;
use crate::error::Result;
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output::{self, Row};
use crate::run::{self, follow};

const EXAMPLES: &str = "\
Examples:
  kubectl pg schedule create nightly --cron '0 2 * * *' \\
    --time-zone Europe/Berlin --keep-daily 7 --keep-weekly 4 --keep-monthly 12 --verify
  kubectl pg schedule create hourly --cron @hourly --incremental \\
    --keep-last 24 --verify-every 24";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up at set times.
    #[command(after_help = EXAMPLES)]
    Create(Box<Create>),
    /// List the schedules.
    #[command(visible_aliases = ["ls", "get"])]
    List,
    /// Show one in full, with why each of its backups is kept.
    Describe(Which),
    /// Take one of its backups now.
    Run {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        start: run::Start,
        /// For the CronJob's pod: the name of its Job.
        #[arg(long, hide = true)]
        as_job: Option<String>,
    },
    /// Start no backups until it is resumed.
    Suspend(Which),
    /// Start backups again. One that was missed meanwhile starts at once.
    Resume(Which),
    /// Delete a schedule. Its backups stay, and are no longer pruned.
    Delete {
        /// The schedule's name.
        #[arg(value_parser = object_name)]
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Which {
    /// The schedule's name [default: the only one]
    #[arg(value_parser = object_name)]
    name: Option<String>,
}

#[derive(clap::Args)]
pub struct Create {
    /// The schedule's name, which its backups' names begin with.
    #[arg(value_parser = object_name)]
    name: String,
    /// MINUTE HOUR DAY MONTH WEEKDAY, or @hourly, @daily, @weekly, @monthly or @yearly.
    #[arg(long, value_name = "EXPR")]
    cron: String,
    /// The zone of the times, and of retention's days.
    #[arg(long, value_name = "ZONE", default_value_t = default_time_zone())]
    time_zone: String,
    /// Verify every backup by restoring it.
    #[arg(long)]
    verify: bool,
    /// Verify the first backup, and then every Nth.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=10_000))]
    verify_every: Option<i32>,
    /// Verify only by the hashes.
    #[arg(long)]
    verify_quick: bool,
    #[command(flatten)]
    what: What,
    #[command(flatten)]
    retention: Retention,
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        let find = async |which: Which| {
            session
                .choose::<BackupSchedule>(which.name.as_deref(), "its name")
                .await
        };
        let suspend = async |which, suspend: bool, what| {
            output::changed(
                session,
                &session
                    .change(&find(which).await?, json!({"spec": {"suspend": suspend}}))
                    .await?,
                what,
            )
        };
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List => output::list(session, &session.list::<BackupSchedule>().await?),
            Self::Describe(which) => describe::print(session, &find(which).await?).await,
            Self::Run {
                which,
                as_job: Some(job),
                ..
            } => fire(session, &find(which).await?, &job).await,
            Self::Run { which, start, .. } => {
                let schedule = find(which).await?;
                start
                    .submit(
                        session,
                        schedule.backup(&run::generated_name(&schedule.name_any())),
                    )
                    .await
            }
            Self::Suspend(which) => suspend(which, true, "suspended").await,
            Self::Resume(which) => suspend(which, false, "resumed").await,
            Self::Delete { name } => {
                let schedule: BackupSchedule = session.get(&name).await?;
                session.delete(&schedule).await?;
                output::changed(session, &schedule, "deleted; its backups stay")
            }
        }
    }
}

impl Create {
    async fn run(self, session: &Session) -> Result {
        let cron = self.cron.split_whitespace().collect::<Vec<_>>().join(" ");
        Cron::parse(&cron, &self.time_zone)?;
        let verify = Verify {
            every: self.verify_every.unwrap_or(1),
            depth: if self.verify_quick {
                Depth::Quick
            } else {
                Depth::Full
            },
        };
        let spec = BackupScheduleSpec {
            cron,
            time_zone: self.time_zone,
            suspend: false,
            backup: self.what.template(session).await?,
            retention: self.retention,
            verify: Some(verify)
                .filter(|_| self.verify || self.verify_quick || self.verify_every.is_some()),
        };
        let schedule = session
            .create(BackupSchedule::new(&self.name, spec))
            .await?;
        output::changed(session, &schedule, "created")?;
        if output::is_for_people(session) {
            let now = if session.is_dry_run() {
                String::new()
            } else {
                session.command(&format!("schedule run {}", self.name))
            };
            let keeps = schedule.spec.retention.describe();
            output::print(&output::fields(&[
                ("Next runs", describe::next_runs(&schedule)),
                ("Keeps", keeps),
                ("To run now", now),
            ]))?;
        }
        Ok(())
    }
}

/// A pod that is tried again finds the Backup that the first one made. How the backup ends is for the schedule's
/// status to tell: the firing itself has worked.
async fn fire(session: &Session, schedule: &BackupSchedule, job: &str) -> Result {
    let name = match names::due_time(&schedule.name_any(), job) {
        Some(due) => names::scheduled_backup(&schedule.name_any(), due),
        None => format!(
            "{}-{}",
            names::shorten(&schedule.name_any(), 49),
            names::digest(job, 13)
        ),
    };
    let backup = match session
        .api::<Backup>()?
        .create(&PostParams::default(), &schedule.backup(&name))
        .await
    {
        Err(kube::Error::Api(status)) if status.is_already_exists() => session.get(&name).await?,
        created => created?,
    };
    let backup = follow::watch(
        session,
        backup,
        follow::Obstacles::OutlastAll,
        &mut Vec::new(),
    )
    .await?;
    output::print(&format!(
        "backup {name:?}: {}: {}",
        backup.phase(),
        text::printable(&output::said(backup.ready()))
    ))
}

impl Row for BackupSchedule {
    const COLUMNS: &'static [&'static str] = &[
        "CRON",
        "CONNECTION",
        "STATE",
        "LAST-SUCCESS",
        "NEXT",
        "AGE",
        "ZONE",
        "STORE",
        "KEEPS",
    ];
    const WIDE: usize = 3;

    fn cells(&self) -> Vec<String> {
        let status = self.status.clone().unwrap_or_default();
        let problem =
            condition::find_ready(&status.conditions).filter(|ready| ready.status == "False");
        let state = problem
            .or(condition::find(&status.conditions, UP_TO_DATE))
            .map(|said| said.reason.clone());
        vec![
            self.spec.cron.clone(),
            self.spec.backup.connection.clone(),
            state.unwrap_or_default(),
            output::age(status.last_success.map(|last| last.at)),
            status
                .next_run_at
                .map(|next| text::duration(Timestamp::now().duration_until(next.0).as_secs()))
                .unwrap_or_default(),
            output::age(self.creation_timestamp()),
            self.spec.time_zone.clone(),
            self.spec.backup.store.clone(),
            self.spec.retention.describe(),
        ]
    }
}
