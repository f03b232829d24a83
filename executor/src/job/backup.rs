//! A Backup's Job.

use std::sync::Arc;

use pg_api::backup::BackupSpec;
use pg_api::store::{S3Url, StoreMode};
use pg_api::task::Task;
use pg_api::{Backup, Reason, names};
use serde_json::json;

use super::report::{Reporter, Success};
use super::{login, status};
use crate::archive::Archive;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::encryption::Recipients;
use crate::format::manifest::{Manifest, Origin};
use crate::tracker::Tracker;
use crate::{Result, backup, removal};

pub async fn run(task: &Task, spec: &BackupSpec, tracker: &Arc<Tracker>) -> Result<()> {
    let reporter = Reporter::<Backup>::begin(task, tracker).await?;
    let (s3, parent) = (
        S3::for_store(&task.store).await,
        task.store
            .url()?
            .join(&task.namespace)
            .join(&spec.connection),
    );
    let work = async {
        let s3 = s3.clone()?;
        let finished = if reporter.journal.is_taking_over {
            tracker
                .unless_stopped(find_finished(task, &s3, &parent))
                .await?
        } else {
            None
        };
        let (url, manifest) = match finished {
            Some(found) => found,
            None => backup::run(request(task, spec, s3, parent.clone())?, tracker).await?,
        };
        Ok(Success {
            summary: status::summary(&url, &manifest),
            status: json!(status::of_manifest(&url, &manifest)),
        })
    };
    let result = reporter.during(tracker, Box::pin(work)).await;
    // Nobody waits for this, as the result is already out.
    if let (Ok(s3), StoreMode::ReadWrite) = (s3, task.store.mode) {
        match tracker
            .unless_stopped(removal::sweep(
                &s3.impatient(),
                &parent,
                &task.installation,
                &task.uid,
            ))
            .await
        {
            Ok(swept) => swept
                .iter()
                .for_each(|folder| tracker.say(&format!("removed the dead attempt {folder}"))),
            Err(failure) if result.is_ok() => {
                tracker.say(&format!("cannot look for dead attempts: {}", failure.cause))
            }
            Err(_) => {}
        }
    }
    result
}

fn request(task: &Task, spec: &BackupSpec, s3: S3, parent: S3Url) -> Result<backup::Request> {
    let Task {
        installation,
        namespace,
        name,
        uid,
        ..
    } = task.clone();
    Ok(backup::Request {
        server: login::for_backup(&task.connection)?,
        replicas: task.connection.replicas.clone(),
        selection: spec.selection.clone(),
        s3,
        parent,
        name: task.name.clone(),
        origin: Some(Origin {
            installation,
            namespace,
            name,
            uid,
            spec: json!(spec),
        }),
        may_delete: task.store.mode == StoreMode::ReadWrite,
        jobs: spec.run.jobs.map(|jobs| jobs as usize),
        reading: spec.reading.clone(),
        recipients: Recipients::parse(&task.store.encryption.recipients)?,
    })
}

/// The backup of an earlier pod that died between writing its manifest and saying so.
async fn find_finished(task: &Task, s3: &S3, parent: &S3Url) -> Result<Option<(S3Url, Manifest)>> {
    let own = format!("-{}-", names::shorten(&task.name, names::LABEL_LENGTH));
    for name in s3
        .folders(parent)
        .await?
        .iter()
        .rev()
        .filter(|name| name.contains(&own))
    {
        match Archive::open(Source::Bucket(s3.clone(), parent.join(name))).await {
            Ok(Archive { manifest, .. })
                if manifest
                    .started
                    .origin
                    .as_ref()
                    .is_some_and(|origin| origin.uid == task.uid) =>
            {
                return Ok(Some((parent.join(name), manifest)));
            }
            Err(failure) if failure.reason == Reason::StoreUnreachable => return Err(failure),
            _ => {}
        }
    }
    Ok(None)
}
