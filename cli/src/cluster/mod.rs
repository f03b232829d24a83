//! `kubectl pg cluster`.

mod create;
mod delete;
mod describe;
mod promote;

use std::io::IsTerminal;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt};
use pg_api::cluster::names::{ANNOTATION_RESTART, CONTAINER};
use pg_api::cluster::record::Fault;
use pg_api::cluster::{ClusterStatus, MAX_INSTANCES};
use pg_api::run::Progress;
use pg_api::{Failure, PostgresCluster, Reason, condition, text};
use serde_json::json;

use crate::error::{self, Error, Result};
use crate::flags::object_name;
use crate::kubernetes::Session;
use crate::output;
use crate::watch::Watch;

const CONTROLLER_SILENCE: Duration = Duration::from_secs(25);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a cluster, and wait until it is ready. Ctrl-C detaches.
    Create(Box<create::Create>),
    /// List the clusters.
    #[command(visible_aliases = ["ls", "get"])]
    List,
    /// Show one in full, with each of its instances.
    #[command(after_help = "Example:\n  kubectl pg cluster describe shop")]
    Describe(Which),
    /// Change the number of instances. A primary that is to go hands over first.
    #[command(after_help = "Example:\n  kubectl pg cluster scale shop --instances 5")]
    Scale {
        #[command(flatten)]
        which: Which,
        /// From 1 to 5.
        #[arg(long, alias = "replicas", value_name = "N", value_parser = clap::value_parser!(i32).range(1..=i64::from(MAX_INSTANCES)))]
        instances: i32,
        #[command(flatten)]
        patience: Patience,
    },
    /// Make a replica the primary, losing nothing.
    Promote(promote::Promote),
    /// Restart the instances one by one, with the primary last.
    #[command(after_help = "Example:\n  kubectl pg cluster restart shop")]
    Restart {
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        patience: Patience,
    },
    /// Open psql on the primary, as the superuser.
    #[command(
        after_help = "Examples:\n  kubectl pg cluster psql shop\n  kubectl pg cluster psql shop -- -c 'TABLE orders'"
    )]
    Psql {
        #[command(flatten)]
        which: Which,
        /// For psql.
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Delete a cluster. Its volumes and passwords stay, for a new one of its name.
    Delete(delete::Delete),
}

#[derive(clap::Args)]
pub struct Which {
    /// The cluster's name [default: the only one]
    #[arg(value_parser = object_name)]
    name: Option<String>,
}

impl Which {
    async fn find(&self, session: &Session) -> Result<PostgresCluster> {
        session.choose(self.name.as_deref(), "its name").await
    }
}

/// None where the kind is not installed.
pub async fn list_if_installed(
    session: &Session,
    everywhere: bool,
) -> Result<Vec<PostgresCluster>> {
    let api: Api<PostgresCluster> = if everywhere {
        Api::all(session.client()?)
    } else {
        session.api()?
    };
    match api
        .list_metadata(&kube::api::ListParams::default().limit(1))
        .await
    {
        // With --backups-only, our roles do not name the kind either.
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Ok(Vec::new()),
        _ => session.list_in(everywhere).await,
    }
}

impl Command {
    pub async fn run(self, session: &Session) -> Result {
        self.dispatch(session).await.map_err(|error| match error {
            Error::NotInstalled => Error::new(
                "PostgresCluster is not installed in this cluster",
                "kubectl pg install --backups-only=false",
            ),
            other => other,
        })
    }

    async fn dispatch(self, session: &Session) -> Result {
        match self {
            Self::Create(create) => create.run(session).await,
            Self::List => output::list(session, &session.list::<PostgresCluster>().await?),
            Self::Describe(which) => describe::print(session, &which.find(session).await?).await,
            Self::Promote(promote) => promote.run(session).await,
            Self::Scale {
                which,
                instances,
                patience,
            } => {
                let scaled = session
                    .change(
                        &which.find(session).await?,
                        json!({"spec": {"instances": instances}}),
                    )
                    .await?;
                if instances < 3 {
                    error::warn(
                        "with fewer than three instances, losing the primary can lose commits",
                    );
                }
                patience
                    .tell(session, scaled, "scaled", |status| {
                        status.instances == instances
                    })
                    .await
            }
            Self::Restart { which, patience } => {
                let patch =
                    json!({"metadata": {"annotations": {ANNOTATION_RESTART: Timestamp::now()}}});
                let (asked, has_begun) = (
                    session.change(&which.find(session).await?, patch).await?,
                    std::cell::Cell::new(false),
                );
                // An annotation makes no new generation, so the status from before it looks like the one after.
                let is_over = |status: &ClusterStatus| {
                    has_begun.replace(has_begun.get() || !is_ready(&status.conditions))
                };
                patience.tell(session, asked, "restarted", is_over).await
            }
            Self::Psql { which, arguments } => {
                psql(session, &which.find(session).await?, &arguments)
            }
            Self::Delete(delete) => delete.run(session).await,
        }
    }
}

fn is_ready(conditions: &[Condition]) -> bool {
    condition::is_true(conditions, condition::READY)
}

#[derive(clap::Args)]
pub struct Patience {
    /// Return at once, and not when the cluster is ready.
    #[arg(long)]
    no_wait: bool,
}

impl Patience {
    /// Says `what` was done once the cluster is ready, and `holds`.
    async fn tell(
        &self,
        session: &Session,
        cluster: PostgresCluster,
        what: &str,
        holds: impl Fn(&ClusterStatus) -> bool,
    ) -> Result {
        let is_done = |now: &PostgresCluster| {
            now.status
                .as_ref()
                .is_some_and(|status| holds(status) && is_ready(&status.conditions))
        };
        let (cluster, has_waited) = self.wait(session, cluster, is_done).await?;
        let primary = cluster
            .status
            .as_ref()
            .and_then(|status| status.primary.as_ref())
            .filter(|_| has_waited);
        let ready = primary.map(|name| {
            format!(
                ": {} ready, and {name} is the primary",
                text::count(cluster.spec.instances.into(), "instance")
            )
        });
        output::changed(
            session,
            &cluster,
            &format!("{what}{}", ready.unwrap_or_default()),
        )
    }

    /// Also says whether it waited. It stops at what only a person can mend.
    async fn wait(
        &self,
        session: &Session,
        cluster: PostgresCluster,
        is_done: impl Fn(&PostgresCluster) -> bool,
    ) -> Result<(PostgresCluster, bool)> {
        if self.no_wait || session.is_dry_run() {
            return Ok((cluster, false));
        }
        let (name, mut watch) = (cluster.name_any(), Watch::new(session, cluster)?);
        loop {
            let now = &watch.object;
            let ready = condition::find_ready(now.conditions())
                .filter(|ready| ready.observed_generation == now.metadata.generation)
                .cloned();
            if ready.is_some() && is_done(now) {
                return Ok((watch.object, true));
            }
            let mut members = now.status.iter().flat_map(|status| &status.members);
            let cannot_start =
                members.any(|member| member.fault.is_some_and(Fault::prevents_start));
            let is_passing = |failure: &Failure| {
                use Reason::*;
                matches!(
                    failure.reason,
                    NoPrimary
                        | NoQuorum
                        | Degraded
                        | Queued
                        | Unschedulable
                        | PodStuck
                        | BackupNotReady
                ) && !cannot_start
            };
            if let Some(failure) = ready
                .as_ref()
                .and_then(condition::failure)
                .filter(|failure| !is_passing(failure))
            {
                return Err(failure
                    .within(&format!("cluster {name:?} is not ready"))
                    .into());
            }
            let step = ready
                .as_ref()
                .map_or("waiting for the controller", |ready| {
                    Failure::split_message(&ready.message).0
                });
            watch.display.show(&Progress {
                step: step.into(),
                ..Default::default()
            });
            tokio::select! {
                is_there = watch.advance() => if !is_there? {
                    return Err(Error::new(format!("cluster {name:?} was deleted"), ""));
                },
                () = tokio::time::sleep(CONTROLLER_SILENCE), if ready.is_none() => {
                    return Err(Error::new(format!("the controller has not taken up cluster {name:?}"), session.command("doctor")));
                }
                _ = tokio::signal::ctrl_c() => {
                    eprintln!("\nDetached; the work goes on. To look at it: {}", session.command(&format!("cluster describe {name}")));
                    return Err(Error::Detached);
                }
            }
        }
    }
}

/// kubectl does the exec, with its own handling of the terminal.
fn psql(session: &Session, cluster: &PostgresCluster, arguments: &[String]) -> Result {
    let describe = || session.command(&format!("cluster describe {}", cluster.name_any()));
    let primary = cluster
        .status
        .as_ref()
        .and_then(|status| status.primary.as_ref());
    let primary = primary.ok_or_else(|| {
        Error::new(
            format!(
                "cluster {:?} has no primary at the moment",
                cluster.name_any()
            ),
            describe(),
        )
    })?;
    let (flags, mut kubectl) = (&session.flags, std::process::Command::new("kubectl"));
    let kubeconfig = flags
        .kubeconfig
        .as_ref()
        .map(|path| path.display().to_string());
    let given = [
        ("kubeconfig", &kubeconfig),
        ("context", &flags.context),
        ("cluster", &flags.cluster),
        ("user", &flags.user),
        ("as", &flags.as_user),
    ];
    kubectl.args([
        "exec",
        "--stdin",
        "--namespace",
        &session.namespace,
        "--container",
        CONTAINER,
        primary,
    ]);
    kubectl.args(
        given
            .iter()
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?))),
    );
    kubectl.args(
        flags
            .as_group
            .iter()
            .map(|group| format!("--as-group={group}")),
    );
    kubectl.args(
        (std::io::stdin().is_terminal() && std::io::stdout().is_terminal()).then_some("--tty"),
    );
    let script = format!(
        "PGDATABASE=$(cat {}/dbname) exec psql \"$@\"",
        pg_api::cluster::names::mounts::APP
    );
    let status = kubectl
        .args(["--", "sh", "-c", &script, "psql"])
        .args(arguments)
        .status();
    let status = status.map_err(|error| {
        Error::new(format!("cannot run kubectl: {error}"), "put it on the PATH")
    })?;
    if status.success() {
        Ok(())
    } else {
        Err(Error::Passed(
            status
                .code()
                .and_then(|code| code.try_into().ok())
                .unwrap_or(1),
        ))
    }
}
