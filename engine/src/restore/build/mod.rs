//! Filling the working database, step by step.

use std::sync::{Arc, Mutex};

use pg_core::sync::lock;
use pg_core::{Failure, Reason, Result};
use pg_repository::BackupReader;

use super::contents::Contents;
use super::load::{self, Loader};
use super::schema::Schema;
use super::target::Target;
use crate::postgres::Session;
use crate::postgres::errors::{self, Doing};
use crate::postgres::programs::Programs;
use crate::tracker::Tracker;
use crate::workers;

/// A partitioned table's ANALYZE covers its partitions, and nothing else ever analyzes the table itself.
const TO_ANALYZE: &str = "
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'm') AND NOT c.relispartition AND c.relispopulated AND pg_has_role(c.relowner, 'USAGE')
      AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', 'kubectl_pg_unfinished')
    ORDER BY pg_relation_size(c.oid)";

/// In kB. The size of `shared_buffers` is the only sign of how much memory the server has, so together the index
/// builds get that much, and never less than each would anyway.
const MEMORY_FOR_AN_INDEX: &str = "
    SELECT greatest(pg_size_bytes(current_setting('maintenance_work_mem')),
                    least(pg_size_bytes(current_setting('shared_buffers')) / $1, 1 << 30)) / 1024";

pub struct Builder<'a> {
    pub archive: &'a Arc<BackupReader>,
    pub contents: &'a Contents<'a>,
    pub target: &'a Target,
    pub programs: &'a Programs,
    pub workers: usize,
    pub tracker: &'a Arc<Tracker>,
}

impl Builder<'_> {
    pub async fn build(&self) -> Result<()> {
        self.target.begin(self.contents).await?;
        let settings = self.session_settings().await?;
        let first = self.open(&settings).await?;
        let schema = Schema::plan(self, &first, &settings).await?;
        schema.before_rows().await?;

        let more =
            futures::future::try_join_all((1..self.workers).map(|_| self.open(&settings))).await?;
        let sessions: Vec<_> = [first].into_iter().chain(more).map(Arc::new).collect();
        let Self {
            archive,
            contents,
            target,
            tracker,
            ..
        } = *self;
        let loads = load::statements(contents, &target.session).await?;
        Loader {
            archive,
            contents,
            tracker,
            is_marked: target.exists,
        }
        .all(loads, &sessions)
        .await?;
        // pg_restore needs as many connections again.
        drop(sessions);
        if let Some(stored) = contents.large_objects() {
            schema.large_objects(stored).await?;
        }
        schema.after_rows().await?;
        self.analyze(&settings).await
    }

    async fn session_settings(&self) -> Result<Vec<(&'static str, String)>> {
        let memory = self
            .target
            .session
            .query_one(MEMORY_FOR_AN_INDEX, &[&(self.workers as i64)])
            .await;
        let memory: i64 = memory.doing("read the server's memory settings")?.get(0);
        let mut settings = vec![
            ("synchronous_commit", "off".into()),
            ("maintenance_work_mem", memory.to_string()),
        ];
        settings.extend(
            self.contents
                .database
                .lc_monetary
                .clone()
                .map(|locale| ("lc_monetary", locale)),
        );
        Ok(settings)
    }

    async fn open(&self, settings: &[(&str, String)]) -> Result<Session> {
        let target = self.target;
        let session = Session::open_on(
            &target.session.postmaster,
            &target.worker_server(),
            &target.working_name(),
        )
        .await?;
        for (name, value) in settings {
            let set = session
                .execute("SELECT set_config($1, $2, false)", &[name, value])
                .await;
            set.doing(&format!("set {name}"))
                .map_err(|failure| match (*name, failure.reason) {
                    ("lc_monetary", Reason::DatabaseError) => failure.with_hint(
                        "the backup has money values in that locale: install it on the server",
                    ),
                    _ => failure,
                })?;
        }
        Ok(session)
    }

    async fn analyze(&self, settings: &[(&str, String)]) -> Result<()> {
        let sessions =
            futures::future::try_join_all((0..self.workers).map(|_| self.open(settings))).await?;
        let first = sessions
            .first()
            .ok_or_else(|| Failure::internal("there are no workers"))?;
        let tables = first.texts(TO_ANALYZE, "list the restored tables").await?;
        self.tracker.step_of("analyzing", tables.len());
        let tables = Arc::new(Mutex::new(tables));
        workers::all(
            sessions
                .into_iter()
                .map(|session| analyze_all(session, tables.clone(), self.tracker.clone())),
        )
        .await
    }
}

async fn analyze_all(
    session: Session,
    tables: Arc<Mutex<Vec<String>>>,
    tracker: Arc<Tracker>,
) -> Result<()> {
    loop {
        let Some(table) = lock(&tables).pop() else {
            return Ok(());
        };
        let statement = format!("ANALYZE {table}");
        let mut result = session.batch_execute(&statement).await;
        if result.as_ref().is_err_and(errors::may_pass) {
            result = session.batch_execute(&statement).await;
        }
        match result.doing(&format!("analyze {table}")) {
            Err(failure) if failure.reason == Reason::DatabaseUnreachable => return Err(failure),
            // The data is whole without statistics.
            Err(failure) => tracker.warn(failure.cause),
            Ok(()) => {}
        }
        tracker.item_done();
    }
}
