//! The verbs that backups and restores share.

pub mod describe;
pub mod follow;
mod logs;

use k8s_openapi::jiff::Timestamp;
use pg_api::run::{MAX_JOBS, RunSettings};
use pg_api::{Phase, Run, names, text};
use serde_json::json;

use crate::error::{Error, Result};
use crate::flags::{DryRun, object_name};
use crate::kubernetes::Session;
use crate::output::{self, Row};

/// A kind of run, as the commands show it.
pub trait Shown: Run + Row {
    /// The run that a name on the command line stands for.
    async fn find(session: &Session, name: &str) -> Result<Self> {
        session.get(name).await
    }

    /// What to call it in a sentence.
    fn title(&self) -> &'static str {
        Self::NOUN
    }

    /// What `describe` says that only this kind has.
    async fn details(&self, session: &Session) -> Vec<(&'static str, String)>;

    /// What `describe` prints last.
    async fn appendix(&self, _: &Session) -> String {
        String::new()
    }

    /// What to tell the user after a success, beyond the result itself.
    async fn afterword(&self, _: &Session) {}
}

#[derive(clap::Subcommand)]
pub enum Verb {
    /// Show one in full.
    #[command(
        after_help = "Examples:\n  kubectl pg backup describe before-migration\n  kubectl pg restore describe undo-migration"
    )]
    Describe(Named),
    /// Print the log of its Job.
    #[command(
        after_help = "Examples:\n  kubectl pg backup logs -f before-migration\n  kubectl pg restore logs -f undo-migration"
    )]
    Logs {
        #[command(flatten)]
        run: Named,
        /// Keep printing until the Job ends.
        #[arg(long, short)]
        follow: bool,
    },
    /// Show its progress until it ends. The exit code is 0 only on success.
    #[command(
        after_help = "Examples:\n  kubectl pg backup follow before-migration\n  kubectl pg restore follow undo-migration"
    )]
    Follow(Named),
    /// Stop it. It removes what it had written.
    #[command(
        after_help = "Examples:\n  kubectl pg backup cancel before-migration\n  kubectl pg restore cancel undo-migration"
    )]
    Cancel(Named),
}

#[derive(clap::Args)]
pub struct Named {
    /// Its name. `latest` is the newest good backup, or the newest restore.
    #[arg(value_parser = object_name)]
    pub name: String,
}

impl Verb {
    pub async fn run<R: Shown>(self, session: &Session) -> Result {
        let (Self::Describe(named)
        | Self::Logs { run: named, .. }
        | Self::Follow(named)
        | Self::Cancel(named)) = &self;
        let run = R::find(session, &named.name).await?;
        match self {
            Self::Describe(_) => describe::print(session, &run).await,
            Self::Logs { follow, .. } => logs::print(session, &run, follow).await,
            Self::Follow(_) => follow::to_the_end(session, run, follow::Obstacles::WaitOut).await,
            Self::Cancel(_) => cancel(session, run).await,
        }
    }
}

/// The flags of every run.
#[derive(clap::Args)]
pub struct Limits {
    /// How many connections move rows at once [default: the pod's CPUs, from 2 to 4]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=i64::from(MAX_JOBS)))]
    pub jobs: Option<i32>,
    /// Fail if it is not done within this time [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    pub deadline: Option<i64>,
}

#[derive(clap::Args)]
pub struct Start {
    /// Return as soon as it is created.
    #[arg(long)]
    no_wait: bool,
}

impl Limits {
    pub fn settings(&self) -> RunSettings {
        let default = RunSettings::default();
        RunSettings {
            jobs: self.jobs,
            deadline_seconds: self.deadline.unwrap_or(default.deadline_seconds),
            ..default
        }
    }
}

impl Start {
    pub async fn submit<R: Shown>(&self, session: &Session, mut run: R) -> Result {
        // The controller may clear it away long after it has failed. What a dry run prints may go into a repository.
        if !session.is_dry_run() {
            kube::ResourceExt::labels_mut(&mut run)
                .insert(names::LABEL_MANAGED_BY.into(), names::MANAGED_BY.into());
        }
        let run = session.create(run).await?;
        let name = kube::ResourceExt::name_any(&run);
        if self.no_wait || session.flags.dry_run != DryRun::None {
            return output::created(
                session,
                &run,
                &session.command(&format!("{} follow {name}", R::NOUN)),
            );
        }
        eprintln!("{} {name:?} created", run.title());
        follow::to_the_end(session, run, follow::Obstacles::Report).await
    }
}

/// A name that sorts by time, in UTC. The random end keeps runs of the same second apart.
pub fn generated_name(stem: &str) -> String {
    format!(
        "{}-{}-{:04x}",
        names::shorten(stem, 40),
        Timestamp::now().strftime("%Y%m%d-%H%M%S"),
        rand::random::<u16>()
    )
}

async fn cancel<R: Shown>(session: &Session, run: R) -> Result {
    let name = kube::ResourceExt::name_any(&run);
    if run.phase().is_final() {
        let cause = format!(
            "{} {name:?} has already {}",
            R::NOUN,
            run.phase().to_string().to_lowercase()
        );
        return Err(Error::new(
            cause,
            session.command(&format!("{} describe {name}", R::NOUN)),
        ));
    }
    output::changed(
        session,
        &session
            .change(&run, json!({"spec": {"cancel": true}}))
            .await?,
        "is being cancelled",
    )
}

/// The phase, with the reason of a problem or the share that is done. It has no spaces.
pub fn state(run: &impl Run) -> String {
    let progress = run
        .run_status()
        .and_then(|status| status.progress.as_ref())
        .filter(|progress| progress.total_bytes > 0);
    match (run.phase(), run.problem(), progress) {
        (phase, Some(reason), _) => format!("{phase}:{reason}"),
        (Phase::Running, None, Some(progress)) => {
            format!(
                "Running:{}%",
                (progress.bytes * 100 / progress.total_bytes).min(99)
            )
        }
        (phase, ..) => phase.to_string(),
    }
}

/// How long the executor took, or has taken so far.
pub fn duration(run: &impl Run) -> String {
    let elapsed = run.run_status().and_then(|status| {
        let end = status
            .completed_at
            .as_ref()
            .map_or_else(Timestamp::now, |time| time.0);
        Some(end.duration_since(status.started_at.as_ref()?.0))
    });
    elapsed
        .map(|elapsed| text::duration(elapsed.as_secs()))
        .unwrap_or_default()
}
