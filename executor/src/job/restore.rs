//! A Restore's Job.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use pg_api::cluster::names::restore_secret;
use pg_api::restore::{RestoreSpec, RestoreStatus};
use pg_api::task::Task;
use pg_api::{Failure, Reason, Restore, replaced};
use serde_json::{Value, json};

use super::report::{Reporter, Success};
use super::{login, verify};
use crate::Result;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::restore::{self, Restored};
use crate::tracker::Tracker;

pub async fn run(task: &Task, url: &str, spec: &RestoreSpec, tracker: &Arc<Tracker>) -> Result<()> {
    let reporter = Reporter::<Restore>::begin(task, tracker).await?;
    let work = async {
        if !reporter.journal.is_taking_over {
            spec.admit_start(Timestamp::now())?;
        }
        let s3 = S3::for_store(&task.store).await?;
        let request = restore::Request {
            source: Source::Bucket(s3.clone(), url.parse()?),
            server: login::for_restore(&task.connection)?,
            databases: spec.choice(),
            manner: spec.manner.clone(),
            roles: task.connection.restore.roles,
            jobs: spec.run.jobs.map(|jobs| jobs as usize),
            identities: super::identities(&task.store)?,
            journal: reporter.journal.clone(),
            asked_at: replaced::asked_at(
                spec.start_before.as_ref().map(|limit| limit.0),
                Timestamp::now(),
            ),
        };
        let restored = match restore::run(request, tracker).await {
            Ok(restored) => restored,
            Err(failure) if failure.reason.is_damage() => {
                let failure =
                    failure.with_hint("restore another backup: `latest` now passes this one over");
                verify::record_damage(task, &spec.source.backup, (&s3, url), &failure, tracker)
                    .await;
                return Err(failure);
            }
            Err(failure) => return Err(offer_the_superuser(failure, task)),
        };
        Ok(Success {
            summary: restored.summary(&spec.manner),
            status: status(url, restored),
        })
    };
    reporter.during(tracker, Box::pin(work)).await
}

/// A cluster's connection restores as a role that is no superuser, and the cluster has one that is.
fn offer_the_superuser(failure: Failure, task: &Task) -> Failure {
    let login = task.connection.restore.secret.as_ref();
    let cluster = login.and_then(|login| login.name.strip_suffix(&restore_secret("")));
    let Some(cluster) = cluster.filter(|_| {
        matches!(
            failure.reason,
            Reason::PermissionDenied | Reason::DatabaseError
        )
    }) else {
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

pub fn status(url: &str, restored: Restored) -> Value {
    let Restored {
        databases,
        rows,
        bytes,
        kept_as,
        earlier_copies,
        ..
    } = restored;
    json!(RestoreStatus {
        url: Some(url.into()),
        rows: Some(rows),
        bytes: Some(bytes),
        databases,
        kept_as,
        dropped: earlier_copies.dropped,
        ..Default::default()
    })
}
