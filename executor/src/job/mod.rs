//! The executor in a Job: it takes its task from the environment, and reports to its run's status.

mod login;
mod report;

use std::sync::Arc;

use pg_api::backup::{BackupSpec, BackupStatus, DatabaseSummary};
use pg_api::restore::{Choice, RestoreStatus};
use pg_api::store::StoreMode;
use pg_api::task::{self, Task, Work};
use pg_api::{Backup, Failure, Reason, Restore, text};
use serde_json::json;

use self::report::Success;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::format::manifest::Origin;
use crate::tracker::Tracker;
use crate::{Result, backup, restore};

pub async fn run() -> Result<()> {
    let task: Task = serde_json::from_str(&std::env::var(task::VARIABLE).unwrap_or_default()).map_err(|error| {
        let cause = format!("cannot read the task in {}: {error}", task::VARIABLE);
        Failure::new(
            Reason::InvalidConfiguration,
            cause,
            "use the same release for the Jobs' image as for the controller's",
        )
    })?;
    let tracker = &Arc::new(Tracker::default());
    let reported = async {
        match &task.work {
            Work::Backup(spec) => report::during::<Backup>(&task, tracker, back_up(&task, spec, tracker)).await,
            Work::Restore { url, databases, jobs } => {
                report::during::<Restore>(&task, tracker, restore(&task, url, databases, *jobs, tracker)).await
            }
        }
    };
    tracker.watch(reported).await
}

async fn back_up(task: &Task, spec: &BackupSpec, tracker: &Arc<Tracker>) -> Result<Success> {
    let origin = Origin {
        installation: task.installation.clone(),
        namespace: task.namespace.clone(),
        name: task.name.clone(),
        uid: task.uid.clone(),
        spec: json!(spec),
    };
    let request = backup::Request {
        server: login::for_backup(&task.connection)?,
        databases: spec.databases.clone(),
        all_databases: spec.all_databases,
        s3: S3::for_store(&task.store).await?,
        parent: task.store.url()?.join(&task.namespace).join(&spec.connection),
        name: task.name.clone(),
        origin: Some(origin),
        may_delete: task.store.mode == StoreMode::ReadWrite,
        jobs: spec.run.jobs.map(|jobs| jobs as usize),
        reading: spec.reading.clone(),
    };
    let (url, manifest) = backup::run(request, tracker).await?;
    let (rows, size) = (text::count(manifest.rows(), "row"), text::size(manifest.bytes()));
    let databases = manifest.databases.iter().map(|database| DatabaseSummary {
        name: database.name.clone(),
        tables: database.tables.len() as i64,
        rows: database.rows(),
        bytes: database.bytes(),
    });
    let status = BackupStatus {
        run: Default::default(),
        url: Some(url.to_string()),
        rows: Some(manifest.rows()),
        bytes: Some(manifest.bytes()),
        size: Some(size.clone()),
        reused_bytes: Some(manifest.reused_bytes()),
        reuse: manifest.reuse.clone(),
        server_version: Some(manifest.server.version.clone()),
        system_identifier: manifest.server.system_identifier.clone(),
        databases: databases.collect(),
    };
    Ok(Success { summary: format!("backed up {rows} ({size}) to {url}"), status: json!(status) })
}

async fn restore(
    task: &Task,
    url: &str,
    databases: &Choice,
    jobs: Option<i32>,
    tracker: &Arc<Tracker>,
) -> Result<Success> {
    let request = restore::Request {
        source: Source::Bucket(S3::for_store(&task.store).await?, url.parse()?),
        server: login::for_restore(&task.connection)?,
        databases: databases.clone(),
        roles: task.connection.restore.roles,
        jobs: jobs.map(|jobs| jobs as usize),
    };
    let restore::Restored { databases, rows, bytes } = restore::run(request, tracker).await?;
    let names = text::some_of(&databases.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>());
    let summary = format!(
        "restored {} into {} {names}",
        text::count(rows, "row"),
        if databases.len() == 1 { "database" } else { "databases" }
    );
    let status = RestoreStatus {
        run: Default::default(),
        url: Some(url.into()),
        rows: Some(rows),
        bytes: Some(bytes),
        databases,
    };
    Ok(Success { summary, status: json!(status) })
}
