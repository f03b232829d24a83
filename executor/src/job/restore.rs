//! A Restore's Job.

use jiff::Timestamp;
use pg_api::Restore;
use pg_api::cluster::names::restore_secret;
use pg_api::restore::RestoreSpec;
use pg_api::task::Task;
use pg_core::{Failure, Reason, Result, replaced};
use pg_engine::restore;
use pg_repository::BackupFolder;
use serde_json::json;

use super::context::Context;
use super::report::{Reporter, Success};
use super::store::{self, Store};
use super::verdict::Recorder;
use super::{login, mask, status};

pub async fn run(context: &Context, url: &str, spec: &RestoreSpec) -> Result<()> {
    let reporter = Reporter::<Restore>::begin(&context.task, &context.tracker).await?;
    let work = Box::pin(restore(context, url, spec, &reporter));
    reporter.during(&context.tracker, work).await
}

async fn restore(
    context: &Context,
    url: &str,
    spec: &RestoreSpec,
    reporter: &Reporter<Restore>,
) -> Result<Success> {
    let Context { task, tracker, .. } = context;
    let store = Store::open(context).await?;
    let request = request(context, store.folder_at(url)?, spec, reporter).await?;
    match restore::run(request, tracker).await {
        Ok(restored) => Ok(success(
            context,
            url,
            restored.summary(&spec.manner),
            restored,
        )),
        Err(failure) if failure.reason.is_damage() => {
            let recorder = Recorder {
                context,
                catalog: &store.catalog,
                backup: &spec.source.backup,
                url,
            };
            recorder.record_damage(&failure).await;
            Err(failure.with_hint("restore another backup: `latest` now skips this one"))
        }
        Err(failure) => Err(offer_the_superuser(failure, task)),
    }
}

pub fn success(
    context: &Context,
    url: &str,
    summary: String,
    restored: restore::Restored,
) -> Success {
    for line in &restored.changes {
        context.tracker.say(line);
    }
    Success {
        summary,
        status: json!(status::of_restore(url, restored)),
    }
}

/// Fails if the restore may not begin.
pub async fn request(
    context: &Context,
    source: BackupFolder,
    spec: &RestoreSpec,
    reporter: &Reporter<Restore>,
) -> Result<restore::Request> {
    let task = &context.task;
    if !reporter.is_taking_over() {
        spec.admit_start(Timestamp::now())?;
    }
    let start_before = spec.start_before.as_ref().filter(|_| !spec.is_a_question());
    let start_before = start_before.map(|limit| limit.0);
    Ok(restore::Request {
        purpose: restore::Purpose::Restore,
        source,
        server: login::for_restore(context)?,
        databases: spec.choice(),
        options: spec.manner.clone(),
        roles: task.connection.restore.roles,
        mask: mask::of_target(task).await?,
        jobs: spec.run.jobs.map(|jobs| jobs as usize),
        identities: store::identities(&task.store)?,
        journal: reporter.journal(),
        asked_at: replaced::asked_at(start_before, Timestamp::now()),
    })
}

/// A cluster's connection restores as a role that is not a superuser. If that role may be the cause
/// of a failure, the hint says how to use the cluster's superuser.
pub fn offer_the_superuser(failure: Failure, task: &Task) -> Failure {
    if !matches!(
        failure.reason,
        Reason::PermissionDenied | Reason::DatabaseError
    ) {
        return failure;
    }
    let Some(login) = &task.connection.restore.secret else {
        return failure;
    };
    let Some(cluster) = login.name.strip_suffix(&restore_secret("")) else {
        return failure;
    };
    let patch = json!({"spec": {"restore": {"secret": {"name": task.connection.secret.name}}}});
    let hint = format!(
        "{}\nor, if only a superuser may do this, have restores log in as postgres: \
         kubectl patch pgconnection {cluster} -n {} --type merge -p '{patch}'",
        failure.hint, task.namespace
    );
    failure.with_hint(hint)
}
