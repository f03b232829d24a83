//! `kubectl pg install`.

mod objects;
mod uninstall;

use std::time::{Duration, Instant};

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use pg_api::names::{CONTROLLER, SYSTEM_NAMESPACE};
use pg_api::{Failure, PostgresConnection, Reason, text};
use pg_manifests::{CONTROLLER_LABEL, Settings};
use serde_json::{Value, json};

use self::objects::{apply, remove};
pub use self::uninstall::Uninstall;
use crate::error::{Error, Result};
use crate::flags::{DryRun, Format, object_name};
use crate::kubernetes::Session;
use crate::output;

/// The image that was pushed with this plugin, if it is a published release.
const RELEASED_IMAGE: Option<&str> = option_env!("KUBECTL_PG_IMAGE");

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  kubectl pg install --image registry.example.com/kubectl-pg:0.1.0\n\nAn upgrade keeps the settings that no flag changes.\nWith --dry-run it prints the objects as YAML, and needs no cluster."
)]
pub struct Install {
    /// The image of this release, where the cluster can pull it [default: the published one, if there is one]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Watch only these namespaces, with Roles alone. An empty list means all.
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    watch: Option<Vec<String>>,
    /// Take the place of an installation that is gone, so that its backups can be pruned and deleted.
    #[arg(long, value_name = "ID", value_parser = object_name)]
    installation: Option<String>,
    /// How many Jobs may run at once [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    max_jobs: Option<u16>,
    /// A Secret in kubectl-pg-system to pull the image with. Those of Jobs are in their store's spec.pod.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    image_pull_secret: Option<String>,
    /// Leave out PostgresCluster and the rights that it needs. =false brings them back.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    backups_only: Option<bool>,
    /// How long to wait for the controller to start. 0 does not wait.
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = text::parse_duration)]
    timeout: i64,
}

impl Install {
    pub async fn run(self, session: &Session) -> Result {
        let dry_run = session.flags.dry_run;
        let installed = if dry_run == DryRun::Client {
            None
        } else {
            Installed::read(session).await?
        };
        let settings = self.settings(installed.as_ref())?;
        let (objects, before) = (
            pg_manifests::objects(&settings),
            installed.map(|installed| installed.settings),
        );
        if settings.backups_only && dry_run != DryRun::Client {
            uninstall::refuse_with_clusters(
                session,
                "--backups-only would leave them without a controller",
            )
            .await?;
        }
        let is_for_people = output::is_for_people(session);
        if dry_run == DryRun::Client
            && (is_for_people || session.flags.output == Some(Format::Yaml))
        {
            return output::print(&output::yaml(&objects)?);
        }
        for object in objects.iter().filter(|_| dry_run != DryRun::Client) {
            apply(session, object).await?;
            if is_for_people {
                output::print(&format!(
                    "{} applied{}",
                    output::reference(object),
                    output::dry_run_note(session)
                ))?;
            }
        }
        // Rights in namespaces that it no longer watches.
        let is_stale = |old: &Value| {
            objects
                .iter()
                .all(|new| (&new["kind"], &new["metadata"]) != (&old["kind"], &old["metadata"]))
        };
        for old in before
            .iter()
            .flat_map(pg_manifests::objects)
            .filter(|old| old["kind"] != "CustomResourceDefinition" && is_stale(old))
        {
            remove(session, &old).await?;
        }
        if dry_run == DryRun::None && self.timeout > 0 {
            self.await_controller(session, &settings.image).await?;
            eprintln!(
                "The controller is running in namespace {SYSTEM_NAMESPACE}.\nNext: {}",
                session.to_make::<PostgresConnection>()
            );
        }
        output::formatted(session, &objects, true).map(drop)
    }

    fn settings(&self, installed: Option<&Installed>) -> Result<Settings> {
        let of_this_release =
            installed.filter(|installed| installed.version == env!("CARGO_PKG_VERSION"));
        let image = self
            .image
            .as_deref()
            .or(of_this_release.map(|installed| installed.settings.image.as_str()))
            .or(RELEASED_IMAGE);
        let hint =
            "build the Containerfile, push it where the cluster can pull it, and add --image IMAGE";
        let before = installed
            .map(|installed| installed.settings.clone())
            .unwrap_or_default();
        Ok(Settings {
            image: image
                .ok_or_else(|| {
                    Error::new("this build of the plugin knows of no published image", hint)
                })?
                .into(),
            watch: self
                .watch
                .clone()
                .unwrap_or(before.watch)
                .into_iter()
                .filter(|name| !name.is_empty())
                .collect(),
            installation: self.installation.clone().or(before.installation),
            backups_only: self.backups_only.unwrap_or(before.backups_only),
            max_jobs: self.max_jobs.or(before.max_jobs),
            image_pull_secret: self.image_pull_secret.clone().or(before.image_pull_secret),
        })
    }

    async fn await_controller(&self, session: &Session, image: &String) -> Result {
        let deployments = Api::<Deployment>::namespaced(session.client()?, SYSTEM_NAMESPACE);
        let pods = Api::<Pod>::namespaced(session.client()?, SYSTEM_NAMESPACE);
        let ours =
            ListParams::default().labels(&format!("{}={}", CONTROLLER_LABEL.0, CONTROLLER_LABEL.1));
        let is_new = |pod: &&Pod| {
            pod.spec
                .iter()
                .flat_map(|spec| &spec.containers)
                .any(|c| c.image.as_ref() == Some(image))
        };
        let start = Instant::now();
        while !is_rolled_out(&deployments.get(CONTROLLER).await?) {
            let obstacle = pods
                .list(&ours)
                .await?
                .iter()
                .filter(is_new)
                .find_map(pg_api::pod::obstacle);
            let is_late = start.elapsed().as_secs() >= self.timeout.unsigned_abs();
            match obstacle {
                // An autoscaler may yet make room.
                Some(Failure {
                    reason,
                    cause,
                    hint,
                }) if is_late || reason != Reason::Unschedulable => {
                    return Err(Error::new(
                        format!("the controller cannot start: {cause}"),
                        hint,
                    ));
                }
                None if is_late => {
                    let cause = format!(
                        "the controller did not start within {}",
                        text::duration(self.timeout)
                    );
                    return Err(Error::new(
                        cause,
                        format!("kubectl get events -n {SYSTEM_NAMESPACE}"),
                    ));
                }
                _ => tokio::time::sleep(Duration::from_millis(300)).await,
            }
        }
        Ok(())
    }
}

pub struct Installed {
    pub settings: Settings,
    pub version: String,
    /// How many of its pods are.
    pub ready: i64,
}

impl Installed {
    pub async fn read(session: &Session) -> Result<Option<Self>> {
        let deployment = Api::<Deployment>::namespaced(session.client()?, SYSTEM_NAMESPACE)
            .get_opt(CONTROLLER)
            .await?;
        Ok(deployment
            .map(|deployment| json!(deployment))
            .map(|deployment| Self {
                settings: Settings::of_deployment(&deployment),
                version: deployment["metadata"]["labels"][pg_manifests::VERSION_LABEL]
                    .as_str()
                    .unwrap_or("unknown")
                    .into(),
                ready: deployment["status"]["readyReplicas"]
                    .as_i64()
                    .unwrap_or_default(),
            }))
    }
}

fn is_rolled_out(deployment: &Deployment) -> bool {
    let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas);
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation == deployment.metadata.generation
            && [
                status.replicas,
                status.updated_replicas,
                status.available_replicas,
            ] == [wanted; 3]
    })
}
