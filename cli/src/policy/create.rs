//! `kubectl pg policy create`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use pg_api::archive::ArchiveSettings;
use pg_api::names::{ALWAYS, ANNOTATION_SKIP_CHECK};
use pg_api::policy::{
    BackupPolicySpec, DEFAULT_VERIFY_EVERY, MAX_SPREAD_SECONDS, NAMESPACE, NOT_WITH_WATCH,
    PolicyBackup, PolicySchedule,
};
use pg_api::retention::Retention;
use pg_api::schedule::Verify;
use pg_api::store::{BackupStoreSpec, KeysSecret};
use pg_api::{BackupPolicy, BackupStore};
use pg_core::store::default_region;
use pg_core::text;

use super::replace::{loss_by_replacing, loss_by_taking_over, replacement};
use super::{describe, selector};
use crate::backup::template::BackupFlags;
use crate::error::{Error, Result, retry_on_conflict};
use crate::flags::object_name;
use crate::install::controller::Controller;
use crate::kubernetes::{Scope, Session};
use crate::overwrite::{OverwriteFlag, suggest_overwrite};
use crate::prompt::Confirmation;
use crate::schedule::flags::ScheduleFlags;
use crate::store::flags::{StoreFlags, spec_at};
use crate::{output, terminal};

const HELP: &str = "\
Examples:
  kubectl pg policy create nightly --namespace-selector backup=nightly \\
    --url s3://my-bucket/postgres --secret s3-keys --cron '0 2 * * *' --spread 3h --keep-daily 7
  kubectl pg policy create prod --namespace-selector tier=prod --cron @hourly --spread 1h \\
    --url s3://my-bucket/postgres --service-account backups --keep-hourly 48 --archive \\
    --copy-url 'az://pg-{namespace}' --copy-secret azure-sas --copy-keep daily=30

Each Secret and service account is the one of that name in each namespace. In a bucket's name,
{namespace} stands for the namespace's. Backups are incremental, and the first and then every
seventh is verified, unless a flag says otherwise.";
/// A bucket's name cannot have braces, so this stands for [`NAMESPACE`] while a URL is parsed.
const PLACEHOLDER: &str = "_namespace_";
const MAX_NAME_LENGTH: usize = 30;

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub struct Create {
    /// The policy's name, which its store in each namespace has too.
    #[arg(value_parser = policy_name)]
    name: String,
    /// The labels that a namespace must have: KEY=VALUE, KEY!=VALUE, KEY or !KEY, with commas.
    #[arg(long, value_name = "SELECTOR", value_parser = selector::parse)]
    namespace_selector: LabelSelector,
    /// Start each connection later than --cron says, by a time of its own up to this.
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = spread)]
    spread: i64,
    #[command(flatten)]
    schedule: ScheduleFlags,
    /// Verify no backup.
    #[arg(long, conflicts_with_all = ["verify", "verify_every", "verify_quick"])]
    no_verify: bool,
    /// Read every row in each backup.
    #[arg(long, alias = "no-incremental", conflicts_with = "incremental")]
    full: bool,
    /// Also archive each connection that has a login for replication.
    #[arg(long)]
    archive: bool,
    /// Keep every moment of this much time recoverable in those archives [default: 7d]
    #[arg(long, value_name = "DURATION", requires = "archive", value_parser = text::parse_duration)]
    keep_for: Option<i64>,
    #[command(flatten)]
    store: StoreFlags,
    /// Do not check each store from a Job.
    #[arg(long)]
    no_check: bool,
    #[command(flatten)]
    overwrite: OverwriteFlag,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    backup: BackupFlags,
    #[command(flatten)]
    retention: Retention,
    #[command(flatten)]
    copy_store: CopyStoreFlags,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "A second store in each namespace (named by --copy-to, or NAME-copy)"
)]
struct CopyStoreFlags {
    /// Its bucket or container. It has the first store's keys for encryption, --mode and
    /// --minimum-age.
    #[arg(long, value_name = "URL")]
    copy_url: Option<String>,
    /// Its Secret [default: none, with the first store's --service-account]
    #[arg(long, value_name = "SECRET", requires = "copy_url", value_parser = object_name)]
    copy_secret: Option<String>,
    /// The URL of its service.
    #[arg(long, value_name = "URL", requires = "copy_url")]
    copy_endpoint: Option<String>,
    /// Its region.
    #[arg(long, value_name = "REGION", default_value_t = default_region())]
    copy_region: String,
    /// Its storage account in Azure.
    #[arg(long, value_name = "NAME", requires = "copy_url")]
    copy_account: Option<String>,
}

impl Create {
    pub async fn run(self, session: &Session) -> Result {
        let overwrite = self.overwrite.is_given();
        let confirmation = self.confirmation;
        let policy = self.into_policy()?;
        policy.validate()?;
        if session.is_client_dry_run() {
            return super::print_change(session, &policy, "created");
        }
        // The API server refuses it too, but its message is hard to read.
        if let Ok(Some(controller)) = Controller::read(session).await
            && !controller.options.watch.is_empty()
        {
            let hint = "add a store and a schedule in each namespace, or watch them all: \
                        kubectl pg install --watch=";
            return Err(Error::new(NOT_WITH_WATCH, hint));
        }

        let api = super::api(session)?;
        let params = session.post_params();
        let (saved, outcome) = retry_on_conflict(async || {
            let existing = if overwrite {
                api.get_opt(&policy.name_any()).await?
            } else {
                None
            };
            let Some(existing) = existing else {
                if let Some(warning) =
                    loss_by_taking_over(&stores_left_by(session, &policy).await?, &policy)
                {
                    confirmation.ask(session, &warning)?;
                }
                let created = api.create(&params, &policy).await;
                return Ok((
                    created.map_err(|error| suggest_overwrite(error.into()))?,
                    "created",
                ));
            };
            if let Some(warning) = loss_by_replacing(&existing.spec, &policy.spec) {
                confirmation.ask(session, &warning)?;
            }
            let replaced = api
                .replace(&policy.name_any(), &params, &replacement(existing, &policy))
                .await?;
            Ok((replaced, "changed"))
        })
        .await?;

        super::print_change(session, &saved, outcome)?;
        if output::is_human_readable(session) {
            output::print(&output::describe::fields(&describe::settings(&saved)))?;
        }
        if !saved.spec.schedule.backup.selection.filter.is_empty() {
            terminal::warn(
                "with a filter, a connection counts as failing unless its --complete-filter \
                 leaves out as much",
            );
        }
        let describe = format!("policy describe {}", saved.name_any());
        output::suggest(session, &session.command_in(None, &describe));
        Ok(())
    }

    fn into_policy(mut self) -> Result<BackupPolicy> {
        self.store.url = self.store.url.replace(NAMESPACE, PLACEHOLDER);
        let store = with_braces(self.store.into_spec()?)?;
        if !store.import_from.is_empty() {
            return Err(Error::new(
                "--import-from would open that namespace's backups to every namespace of the policy",
                "add a store of its own in the namespace that needs them",
            ));
        }
        let copy_store = self.copy_store.into_spec(&store)?;
        if copy_store.is_some() {
            self.schedule
                .copy_to
                .get_or_insert(format!("{}-copy", self.name));
        }
        let verify = self.schedule.verification().unwrap_or(Verify {
            every: if self.no_verify {
                0
            } else {
                DEFAULT_VERIFY_EVERY
            },
            ..Default::default()
        });
        let schedule = PolicySchedule {
            cron: self.schedule.cron()?,
            copy_to: self.schedule.copies()?,
            time_zone: self.schedule.time_zone,
            spread_seconds: self.spread,
            suspend: false,
            backup: PolicyBackup {
                full: self.full,
                method: self.backup.method(),
                selection: self.backup.selection,
                reading: self.backup.reading,
                jobs: self.backup.limits.jobs,
                deadline_seconds: self.backup.limits.deadline,
            },
            retention: self.retention,
            verify_every: verify.every,
            verify_depth: verify.depth,
        };
        let mut archive = ArchiveSettings::default();
        archive.keep_for_seconds = self.keep_for.unwrap_or(archive.keep_for_seconds);
        let spec = BackupPolicySpec {
            namespace_selector: self.namespace_selector,
            store,
            schedule,
            copy_store,
            archive: self.archive.then_some(archive),
        };
        let mut policy = BackupPolicy::new(&self.name, spec);
        if self.no_check {
            policy
                .annotations_mut()
                .insert(ANNOTATION_SKIP_CHECK.into(), ALWAYS.into());
        }
        Ok(policy)
    }
}

/// The stores of a deleted policy of the same name.
async fn stores_left_by(session: &Session, policy: &BackupPolicy) -> Result<Vec<BackupStore>> {
    if super::api(session)?
        .get_opt(&policy.name_any())
        .await?
        .is_some()
    {
        return Ok(Vec::new());
    }
    let mut stores = session
        .list_if_installed::<BackupStore>(Scope::AllNamespaces)
        .await?;
    stores.retain(|store| policy.has_made(store));
    Ok(stores)
}

impl CopyStoreFlags {
    fn into_spec(self, first: &BackupStoreSpec) -> Result<Option<BackupStoreSpec>> {
        let Some(url) = self.copy_url else {
            return Ok(None);
        };
        if self.copy_secret.is_none() && first.service_account_name.is_none() {
            return Err(Error::new(
                "the second store has no credentials",
                "add --copy-secret SECRET",
            ));
        }
        let mut spec = BackupStoreSpec {
            account: self.copy_account,
            endpoint: self.copy_endpoint,
            region: self.copy_region,
            secret: self.copy_secret.map(|name| KeysSecret {
                name,
                keys: Default::default(),
            }),
            service_account_name: first.service_account_name.clone(),
            pod: first.pod.clone(),
            mode: first.mode,
            minimum_age_seconds: first.minimum_age_seconds,
            ..spec_at(&url.replace(NAMESPACE, PLACEHOLDER))?
        };
        spec.encryption.recipients = first.encryption.recipients.clone();
        spec.encryption.identity = first.encryption.identity.clone();
        Ok(Some(with_braces(spec)?))
    }
}

fn with_braces(mut spec: BackupStoreSpec) -> Result<BackupStoreSpec> {
    if spec
        .prefix
        .as_ref()
        .is_some_and(|prefix| prefix.contains(PLACEHOLDER))
    {
        let cause = format!("{NAMESPACE} works only in the name of the bucket");
        return Err(Error::new(
            cause,
            "leave it out: each namespace has a folder of its own anyway",
        ));
    }
    spec.bucket = spec.bucket.replace(PLACEHOLDER, NAMESPACE);
    Ok(spec)
}

fn policy_name(typed: &str) -> Result<String, String> {
    let name = object_name(typed)?;
    if name.len() > MAX_NAME_LENGTH || name.contains('.') {
        return Err(format!(
            "a policy's name has at most {MAX_NAME_LENGTH} characters, and no '.'"
        ));
    }
    Ok(name)
}

fn spread(typed: &str) -> Result<i64, String> {
    match text::parse_duration(typed)? {
        seconds @ (0 | 120..=MAX_SPREAD_SECONDS) => Ok(seconds),
        _ => Err("must be from 2m to 24h".into()),
    }
}
