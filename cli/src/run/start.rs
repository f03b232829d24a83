//! Starting a run: its flags, its name, and its creation.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use pg_api::names;
use pg_api::run::RunSettings;
use pg_core::options::MAX_JOBS;
use pg_core::text;

use super::RunKind;
use super::follow::{self, WhenBlocked};
use crate::error::Result;
use crate::flags::number_in;
use crate::kubernetes::Session;
use crate::output;

#[derive(clap::Args)]
pub struct LimitFlags {
    /// How many database connections copy rows at the same time [default: the pod's CPUs, from 2
    /// to 4]
    #[arg(long, short, value_name = "N", value_parser = number_in(1..=MAX_JOBS))]
    pub jobs: Option<i32>,
    /// Fail if it has not finished within this time [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    pub deadline: Option<i64>,
}

impl LimitFlags {
    pub fn settings(&self) -> RunSettings {
        let default = RunSettings::default();
        RunSettings {
            jobs: self.jobs,
            deadline_seconds: self.deadline.unwrap_or(default.deadline_seconds),
            ..default
        }
    }
}

#[derive(clap::Args)]
pub struct StartFlags {
    /// Return at once, and do not wait for it to finish.
    #[arg(long)]
    no_wait: bool,
}

impl StartFlags {
    pub fn waits(&self, session: &Session) -> bool {
        !self.no_wait && !session.is_dry_run()
    }

    /// Creates the run, and follows it unless `--no-wait` is given.
    pub async fn submit<R: RunKind>(&self, session: &Session, mut run: R) -> Result {
        // This label allows the controller to delete the run long after it has failed. A dry run
        // leaves it out, because its output may be committed to a Git repository.
        if !session.is_dry_run() {
            run.labels_mut()
                .insert(names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into());
        }
        let run = session.create(run).await?;
        let name = run.name_any();
        if !self.waits(session) {
            output::changed(session, &run, "created")?;
            let follow = session.command(&format!("{} follow {name}", R::NOUN));
            output::suggest(session, &follow);
            return Ok(());
        }
        eprintln!("{} {name:?} created", run.noun_in_messages());
        follow::until_finished(session, run, WhenBlocked::Fail).await
    }
}

/// A name that sorts by time, in UTC. The random suffix keeps runs of the same second apart.
pub fn generated_name(prefix: &str) -> String {
    let prefix = names::shorten(prefix, 40);
    let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let suffix = rand::random::<u16>();
    format!("{prefix}-{time}-{suffix:04x}")
}
