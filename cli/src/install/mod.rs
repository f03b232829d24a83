//! `kubectl pg install`.

pub mod controller;
mod objects;
mod pull_secret;
mod uninstall;

use clap::builder::NonEmptyStringValueParser;
use pg_api::PostgresConnection;
use pg_api::names::SYSTEM_NAMESPACE;
use pg_core::text;
use pg_manifests::{InstallOptions, VERSION};
use serde_json::Value;

use self::controller::Controller;
pub use self::uninstall::Uninstall;
use crate::error::{Error, Result};
use crate::flags::{Format, number_in, object_name};
use crate::kubernetes::Session;
use crate::output;

/// The image that was pushed with this plugin, if it is a published release.
const RELEASED_IMAGE: Option<&str> = option_env!("KUBECTL_PG_IMAGE");

const HELP: &str = "\
Example:
  kubectl pg install --image registry.example.com/kubectl-pg:0.1.0

An upgrade keeps each setting that you do not change with a flag.
With --dry-run it prints the objects as YAML, and needs no cluster.";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Install {
    /// The image of this release, in a registry that the cluster can pull from [default: the
    /// published image, if there is one]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    image: Option<String>,
    /// Watch only these namespaces. The controller then gets Roles, and no ClusterRole. An empty
    /// list means all namespaces.
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',')]
    watch: Option<Vec<String>>,
    /// Use the ID of an installation that no longer exists, so that its backups can be pruned and
    /// deleted.
    #[arg(long, value_name = "ID", value_parser = object_name)]
    installation: Option<String>,
    /// How many Jobs may run at once [default: 10]
    #[arg(long, value_name = "N", value_parser = number_in(1..=u16::MAX))]
    max_jobs: Option<u16>,
    /// A Secret for pulling the image. It is copied from the current namespace to
    /// kubectl-pg-system. Jobs and clusters use the Secret of this name in their own namespace.
    #[arg(long, value_name = "SECRET", value_parser = object_name)]
    image_pull_secret: Option<String>,
    /// Leave out PostgresCluster and the permissions that it needs. --backups-only=false adds them
    /// again.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true")]
    backups_only: Option<bool>,
    /// How long to wait for the controller to start. With 0, do not wait.
    #[arg(long, value_name = "DURATION", default_value = "3m")]
    #[arg(value_parser = text::parse_duration)]
    timeout: i64,
}

impl Install {
    pub async fn run(self, session: &Session) -> Result {
        if session.is_client_dry_run() {
            return self.print_objects(session);
        }
        let installed = Controller::read(session).await?;
        let options = self.options(installed.as_ref())?;
        if options.backups_only {
            let consequence = "--backups-only would leave them without a controller";
            uninstall::refuse_if_clusters_exist(session, consequence).await?;
        }
        if !options.watch.is_empty() {
            refuse_if_policies_exist(session).await?;
        }
        let objects = pg_manifests::objects(&options);
        for object in &objects {
            // The namespace exists by now, and no pod has tried to pull yet.
            if object["kind"] == "Deployment"
                && let Some(name) = &self.image_pull_secret
                && !session.is_dry_run()
            {
                pull_secret::copy_for_controller(session, name).await?;
            }
            objects::apply(session, object).await?;
            if output::is_human_readable(session) {
                let name = output::qualified_name(object);
                output::print(&format!("{name} applied{}", output::dry_run_note(session)))?;
            }
        }
        if let Some(installed) = installed {
            delete_obsolete(session, &installed.options, &objects).await?;
        }
        if !session.is_dry_run() && self.timeout > 0 {
            controller::wait_until_running(session, &options.image, self.timeout).await?;
            eprintln!("The controller is running in namespace {SYSTEM_NAMESPACE}.");
            eprintln!("Next: {}", session.create_command::<PostgresConnection>());
        }
        output::print_objects(session, &objects)
    }

    fn print_objects(&self, session: &Session) -> Result {
        let objects = pg_manifests::objects(&self.options(None)?);
        match session.flags.output {
            Some(Format::Json | Format::Name | Format::JsonPath(_)) => {
                output::print_objects(session, &objects)
            }
            Some(Format::Yaml | Format::Wide) | None => output::print(&output::yaml(&objects)?),
        }
    }

    /// The flags, and the installed controller's options for the flags that are not given.
    fn options(&self, installed: Option<&Controller>) -> Result<InstallOptions> {
        let previous = installed
            .map(|installed| installed.options.clone())
            .unwrap_or_default();
        let mut watch = self.watch.clone().unwrap_or(previous.watch);
        watch.retain(|namespace| !namespace.is_empty());
        Ok(InstallOptions {
            image: self.image(installed)?.into(),
            watch,
            installation: self.installation.clone().or(previous.installation),
            backups_only: self.backups_only.unwrap_or(previous.backups_only),
            max_jobs: self.max_jobs.or(previous.max_jobs),
            image_pull_secret: self
                .image_pull_secret
                .clone()
                .or(previous.image_pull_secret),
        })
    }

    fn image<'a>(&'a self, installed: Option<&'a Controller>) -> Result<&'a str> {
        if let Some(image) = &self.image {
            return Ok(image);
        }
        if let Some(installed) = installed
            && installed.version == VERSION
        {
            return Ok(&installed.options.image);
        }
        RELEASED_IMAGE.ok_or_else(|| {
            Error::new(
                "this build of the plugin has no published image",
                "build the Containerfile, push the image where the cluster can pull it, \
                 and add --image IMAGE",
            )
        })
    }
}

/// Their status would go on saying that everyone is covered.
async fn refuse_if_policies_exist(session: &Session) -> Result {
    let policies = crate::policy::list(session).await.unwrap_or_default();
    if policies.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        format!(
            "there are policies ({}), and with --watch nothing would apply them",
            policies.len()
        ),
        "delete them first; to list them: kubectl pg policy list",
    ))
}

/// Deletes what only the previous options needed, such as the Role in a namespace that is no longer
/// watched. CRDs stay, because deleting one deletes all its objects.
async fn delete_obsolete(
    session: &Session,
    previous: &InstallOptions,
    current: &[Value],
) -> Result {
    for old in pg_manifests::objects(previous) {
        let is_same =
            |new: &Value| new["kind"] == old["kind"] && new["metadata"] == old["metadata"];
        if !objects::is_crd(&old) && !current.iter().any(is_same) {
            objects::delete(session, &old).await?;
        }
    }
    Ok(())
}
