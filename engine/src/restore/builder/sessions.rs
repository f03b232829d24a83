//! The settings of the sessions that load rows and build indexes.

use futures::future::try_join_all;
use pg_core::{Reason, Result};

use crate::postgres::Session;
use crate::postgres::errors::{self, Doing};
use crate::restore::claim::Claim;
use crate::restore::context::Context;

/// In kB, for each of `$1` workers. `shared_buffers` is the only sign of how much memory the server
/// has, so the workers share that much. None gets less than the server's own setting.
const MEMORY_FOR_AN_INDEX: &str = "
    SELECT greatest(pg_size_bytes(current_setting('maintenance_work_mem')),
                    least(pg_size_bytes(current_setting('shared_buffers')) / $1, 1 << 30)) / 1024";

pub struct WorkerSettings(Vec<(&'static str, String)>);

impl WorkerSettings {
    pub async fn choose(context: Context<'_>) -> Result<Self> {
        let workers = context.workers as i64;
        let memory: i64 = context
            .claim
            .session
            .query_one(MEMORY_FOR_AN_INDEX, &[&workers])
            .await
            .doing("read the server's memory settings")?
            .get(0);
        let mut settings = vec![
            ("synchronous_commit", "off".into()),
            ("maintenance_work_mem", memory.to_string()),
        ];
        if let Some(locale) = &context.contents.database.lc_monetary {
            settings.push(("lc_monetary", locale.clone()));
        }
        Ok(Self(settings))
    }

    /// Opens a session in the working database.
    pub async fn open(&self, claim: &Claim) -> Result<Session> {
        let session = claim.open_worker().await?;
        for (name, value) in &self.0 {
            set(&session, name, value).await?;
        }
        Ok(session)
    }

    pub async fn open_several(&self, claim: &Claim, count: usize) -> Result<Vec<Session>> {
        try_join_all((0..count).map(|_| self.open(claim))).await
    }

    /// The same settings for a client program, as the value of `PGOPTIONS`.
    pub fn as_options(&self) -> String {
        let mut options = String::new();
        for (name, value) in &self.0 {
            let escaped = value.replace('\\', r"\\").replace(' ', r"\ ");
            options += &format!("-c {name}={escaped} ");
        }
        options
    }
}

async fn set(session: &Session, name: &str, value: &str) -> Result<()> {
    let query = "SELECT set_config($1, $2, false)";
    let Err(error) = session.execute(query, &[&name, &value]).await else {
        return Ok(());
    };
    let failure = errors::failure(&format!("set {name}"), &error);
    if name == "lc_monetary" && failure.reason == Reason::DatabaseError {
        let hint = "the backup has money values in that locale: install it on the server";
        return Err(failure.with_hint(hint));
    }
    Err(failure)
}
