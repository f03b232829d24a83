//! pg_upgrade does not bring along all of the planner's statistics, so the first primary collects them.

use std::fs;

use tokio_util::task::AbortOnDropHandle;

use crate::error::Result;
use crate::log::log;
use crate::probe::connect;
use crate::volume::{self, NEEDS_STATISTICS};

/// Rough statistics come first, because queries have none until then.
const STAGES: [&str; 2] = [
    "SET default_statistics_target = 1",
    "RESET default_statistics_target",
];

/// The work stops when the result is dropped.
pub fn start() -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(collect_after_an_upgrade()))
}

async fn collect_after_an_upgrade() {
    if !volume::path(NEEDS_STATISTICS).exists() {
        return;
    }
    match analyze_every_database().await {
        Ok(()) => log("analyzed every database after the upgrade"),
        Err(error) => log(&format!(
            "cannot analyze after the upgrade, so run ANALYZE: {error}"
        )),
    }
}

async fn analyze_every_database() -> Result {
    let query = "SELECT datname::text FROM pg_database WHERE datallowconn AND NOT datistemplate";
    let databases = connect("postgres").await?.query(query, &[]).await?;
    for stage in STAGES {
        for database in &databases {
            let client = connect(database.try_get(0)?).await?;
            client
                .batch_execute(&format!("SET lock_timeout = 0; {stage}"))
                .await?;
            client.batch_execute("ANALYZE").await?;
        }
    }
    Ok(fs::remove_file(volume::path(NEEDS_STATISTICS))?)
}
