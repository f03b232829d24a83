//! A Restore's Job.

use std::sync::Arc;

use pg_api::restore::{RestoreSpec, RestoreStatus};
use pg_api::task::Task;
use pg_api::{Restore, text};
use serde_json::{Value, json};

use super::login;
use super::report::{Reporter, Success};
use crate::Result;
use crate::bucket::S3;
use crate::bucket::source::Source;
use crate::restore::{self, Restored};
use crate::tracker::Tracker;

pub async fn run(task: &Task, url: &str, spec: &RestoreSpec, tracker: &Arc<Tracker>) -> Result<()> {
    let reporter = Reporter::<Restore>::begin(task, tracker).await?;
    let work = async {
        let request = restore::Request {
            source: Source::Bucket(S3::for_store(&task.store).await?, url.parse()?),
            server: login::for_restore(&task.connection)?,
            databases: spec.choice(),
            roles: task.connection.restore.roles,
            jobs: spec.run.jobs.map(|jobs| jobs as usize),
            identities: super::identities(&task.store)?,
            journal: reporter.journal.clone(),
        };
        let restored = restore::run(request, tracker).await?;
        let names = text::some_of(&restored.databases.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>());
        let noun = if restored.databases.len() == 1 { "database" } else { "databases" };
        let summary = format!("restored {} into {noun} {names}", text::count(restored.rows, "row"));
        Ok(Success { summary, status: status(url, restored) })
    };
    reporter.during(tracker, Box::pin(work)).await
}

pub fn status(url: &str, Restored { databases, rows, bytes }: Restored) -> Value {
    json!(RestoreStatus {
        url: Some(url.into()),
        rows: Some(rows),
        bytes: Some(bytes),
        databases,
        ..Default::default()
    })
}
