//! The executor in a Job: it takes its task from the environment, and reports to Kubernetes.

mod backup;
mod checks;
mod cluster;
mod login;
mod report;
mod restore;
mod status;
mod sync;
mod verify;

use std::sync::Arc;

use pg_api::store::{BackupStoreSpec, S3Url};
use pg_api::task::{self, Chore, Done, Task, Work, mounts};
use pg_api::{Failure, Reason, text};
use serde_json::json;

use crate::bucket::S3;
use crate::encryption::Identities;
use crate::secret::MountedSecret;
use crate::tracker::Tracker;
use crate::{Result, marks, removal};

/// Kubernetes copies this file into the pod's status, where the controller finds it.
const TERMINATION_LOG: &str = "/dev/termination-log";

pub async fn run() -> Result<()> {
    let tracker = &Arc::new(Tracker::default());
    let result = tracker.watch(Box::pin(carry_out(tracker))).await;
    if let Err(failure) = &result {
        let brief = Failure::new(
            failure.reason,
            text::clip(&failure.cause, 1200),
            text::clip(&failure.hint, 600),
        );
        std::fs::write(TERMINATION_LOG, json!(brief).to_string()).ok();
    }
    result
}

async fn carry_out(tracker: &Arc<Tracker>) -> Result<()> {
    let task: Task = serde_json::from_str(&std::env::var(task::VARIABLE).unwrap_or_default())
        .map_err(|error| {
            let hint = "use the same release for the Jobs' image as for the controller's";
            Failure::new(
                Reason::InvalidConfiguration,
                format!("cannot read the task in {}: {error}", task::VARIABLE),
                hint,
            )
        })?;
    match &task.work {
        Work::Backup(spec) => backup::run(&task, spec, tracker).await,
        Work::Restore { url, spec } => restore::run(&task, url, spec, tracker).await,
        Work::Verify {
            backup,
            url,
            depth,
            jobs,
            ..
        } => verify::run(&task, backup, url, *depth, *jobs, tracker).await,
        Work::Chore(chore) => {
            let done = tracker
                .unless_stopped(Box::pin(do_chore(&task, chore, tracker)))
                .await?;
            tracker.say(&done.summary);
            let done = Done {
                summary: text::clip(&done.summary, 1200),
                ..done
            };
            std::fs::write(TERMINATION_LOG, json!(done).to_string()).map_err(Failure::internal)
        }
    }
}

async fn do_chore(task: &Task, chore: &Chore, tracker: &Tracker) -> Result<Done> {
    let s3 = || S3::for_store(&task.store);
    let summary = match chore {
        Chore::CheckConnection => return checks::connection(task).await,
        Chore::CheckStore => return checks::store(task, &s3().await?).await,
        Chore::Sync { namespaces } => sync::run(task, &s3().await?, namespaces, tracker).await,
        Chore::Keep { url, keep } => {
            marks::write_keep(&s3().await?.impatient(), &own_folder(task, url)?, *keep)
                .await
                .map(|()| format!("marked {url}"))
        }
        Chore::Delete { url } => {
            let minimum_age = task.store.minimum_age_seconds.unwrap_or_default();
            removal::delete_backup(
                &s3().await?,
                &own_folder(task, url)?,
                &task.installation,
                minimum_age,
            )
            .await
        }
    };
    summary.map(Done::from)
}

/// Nothing is written or deleted but in a backup's folder, within the namespace's own.
fn own_folder(task: &Task, url: &str) -> Result<S3Url> {
    let (folder, own): (S3Url, _) = (url.parse()?, task.store.url()?.join(&task.namespace));
    let within = folder
        .to_string()
        .strip_prefix(&format!("{own}/"))
        .map(|rest| rest.split('/').count());
    let hint = "the store's bucket or prefix has changed, or the backup is another namespace's";
    (within == Some(2)).then_some(folder).ok_or_else(|| {
        Failure::new(
            Reason::NotAllowed,
            format!("{url} is not a backup in {own}"),
            hint,
        )
    })
}

fn identities(store: &BackupStoreSpec) -> Result<Identities> {
    let Some(named) = &store.encryption.identity else {
        return Ok(Identities::default());
    };
    let secret = MountedSecret::new(&named.name, mounts::IDENTITY);
    let content = match &named.key {
        Some(key) => secret.required(key)?,
        None => secret
            .keys()
            .iter()
            .filter_map(|key| secret.required(key).ok())
            .collect::<Vec<_>>()
            .join("\n"),
    };
    Identities::parse(&content, &format!("Secret {:?}", named.name))
}
