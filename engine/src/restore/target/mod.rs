//! The database that a restore is for: claimed so that no other restore touches it, then committed or abandoned.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pg_core::options::RestoreOptions;
use pg_core::progress::Commit;
use pg_core::replaced::EarlierCopies;
use pg_core::{Failure, Reason, Result, names};

use super::contents::Contents;
use super::journal::Journal;
use super::{existing, fresh, replace};
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session};
use crate::tracker::Tracker;

const APPLICATION: &str = "kubectl-pg restore";
/// Within the pod's grace period.
const TIME_TO_ABANDON: Duration = Duration::from_secs(45);

/// Advisory locks belong to a database, and two restores may be in different ones. `pg_locks` shows them all.
const CLAIM: &str = "
    SELECT CASE WHEN pg_try_advisory_lock(1800433767, $1) THEN NOT EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND granted AND pid <> pg_backend_pid()
           AND classid = 1800433767 AND objid = $1::oid AND objsubid = 2) ELSE false END";

/// Rows are loaded without waiting for the disk. This transaction's commit waits for all of them.
pub const BEGIN_DURABLY: &str = "BEGIN; SELECT set_config('synchronous_commit', 'local', true) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Target {
    pub server: Server,
    pub name: String,
    /// Whether the database is there already, to be filled. Otherwise it is built under another name.
    pub exists: bool,
    /// Whether there is a database of this name whose place it takes. `exists` is then false.
    pub replaces: bool,
    /// Holds the claim. It is in the target where that exists.
    pub session: Arc<Session>,
}

impl Target {
    /// Changes nothing, and fails if the database has content that is in the way.
    pub async fn claim(server: &Server, name: &str, options: &RestoreOptions) -> Result<Self> {
        let server = server.named(APPLICATION);
        let (session, exists) = enter(&server, name, options.replace).await?;
        if session
            .query_one("SELECT pg_is_in_recovery()", &[])
            .await
            .doing("look at the server")?
            .get(0)
        {
            let cause = format!(
                "the server at {} is a standby, and takes no writes",
                server.address()
            );
            return Err(Failure::new(
                Reason::InvalidConfiguration,
                cause,
                "restore into a connection that leads to the primary",
            ));
        }
        let key = i32::from_str_radix(&names::digest(name, 7), 16).map_err(Failure::internal)?;
        if !session
            .query_one(CLAIM, &[&key])
            .await
            .doing("claim the database")?
            .get::<_, bool>(0)
        {
            let cause = format!("another restore into database {name:?} is running");
            return Err(Failure::new(
                Reason::TargetBusy,
                cause,
                "wait for it, or restore under another name",
            ));
        }
        let query = "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)";
        let replaces = options.replace
            && session
                .query_one(query, &[&name])
                .await
                .doing("look for the database")?
                .get(0);
        let target = Self {
            server,
            name: name.into(),
            exists,
            replaces,
            session: Arc::new(session),
        };
        existing::refuse_a_template(&target).await?;
        match exists {
            true if options.is_part() => {}
            true => existing::check(&target).await?,
            false => fresh::check(&target).await?,
        }
        if replaces {
            replace::check(&target).await?;
        }
        Ok(target)
    }

    /// Lets go of the claim at once, where closing the session would do so a moment later.
    pub async fn release(self) -> Result<()> {
        self.session
            .batch_execute("SELECT pg_advisory_unlock_all()")
            .await
            .doing("let go of the database")
    }

    /// The database that rows are loaded into.
    pub fn working_name(&self) -> String {
        if self.exists {
            self.name.clone()
        } else {
            fresh::scratch_name(&self.name)
        }
    }

    /// Clears what a killed restore left, and makes or marks the working database.
    pub async fn begin(&self, contents: &Contents<'_>) -> Result<()> {
        if self.exists {
            existing::begin(self, contents).await
        } else {
            fresh::begin(self, contents).await
        }
    }

    /// In one transaction: the database's own settings, and the end of its being unfinished.
    /// Says what then became of the copies that earlier replacements kept.
    pub async fn commit(
        &self,
        contents: &Contents<'_>,
        journal: &Journal,
        asked_at: Timestamp,
        tracker: &Tracker,
    ) -> Result<EarlierCopies> {
        tracker.step("finishing");
        let (session, action, working) =
            (&self.session, "finish the restore", &self.working_name());
        let oid = session
            .query_one("SELECT oid FROM pg_database WHERE datname = $1", &[working])
            .await
            .doing(action)?;
        let kept_as = if self.replaces {
            Some(replace::free_name(self).await?)
        } else {
            None
        };
        let earlier = if self.replaces {
            replace::earlier_copies(self, asked_at).await?
        } else {
            EarlierCopies::default()
        };
        session.batch_execute(BEGIN_DURABLY).await.doing(action)?;
        let commit = Commit {
            kept_as: kept_as.clone(),
            ..contents.commit(&self.name, oid.get(0))
        };
        tracker
            .unless_stopped(journal.note(session, commit))
            .await?;
        super::settings::apply(self, contents, tracker).await?;
        if let Some(kept) = &kept_as {
            replace::hand_down_rights(self, contents.options).await?;
            // Should we vanish from here on, the old database must not stay locked until TCP notices.
            session
                .batch_execute("SET LOCAL idle_in_transaction_session_timeout = '10s'")
                .await
                .doing(action)?;
            fresh::rename(self, &self.name, kept).await?;
        }
        if self.exists {
            existing::unmark(self).await?
        } else {
            fresh::rename(self, working, &self.name).await?
        }
        session.batch_execute("COMMIT").await.doing(action)?;
        let dropped = replace::drop_copies(self, earlier.dropped, tracker).await;
        Ok(EarlierCopies {
            kept: earlier.kept,
            dropped,
        })
    }

    pub async fn abandon(&self, contents: &Contents<'_>) -> Result<()> {
        let undo = async {
            let reclaimed;
            let target = match self.session.batch_execute("ROLLBACK").await {
                Ok(()) => self,
                Err(_) => {
                    reclaimed = Self::claim(&self.server, &self.name, contents.options).await?;
                    &reclaimed
                }
            };
            if target.exists != self.exists {
                return Err(Failure::new(
                    Reason::TargetBusy,
                    "the database was made or dropped meanwhile",
                    "",
                ));
            }
            if target.exists {
                existing::clear(target, contents).await
            } else {
                fresh::remove(target).await
            }
        };
        let too_slow = |_| {
            Failure::new(
                Reason::DatabaseError,
                "the server did not answer in time",
                "",
            )
        };
        tokio::time::timeout(TIME_TO_ABANDON, undo)
            .await
            .map_err(too_slow)?
    }

    /// Ends the sessions that a failed restore into this database still has, such as an index build.
    pub async fn end_other_restores(&self) -> Result<()> {
        let query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                     WHERE datname = $1 AND application_name = $2 AND usename = session_user AND pid <> pg_backend_pid()";
        let others = self.server.application.clone() + " worker";
        self.session
            .execute(query, &[&self.working_name(), &others])
            .await
            .map(drop)
            .doing("end the failed restore's sessions")
    }

    /// For the sessions that do the work, which `end_other_restores` knows by their name.
    pub fn worker_server(&self) -> Server {
        self.server
            .named(&(self.server.application.clone() + " worker"))
    }
}

/// A session in the target if it exists, or else in some database from which it can be made. The connection's own
/// database may be the very one that was lost.
async fn enter(server: &Server, name: &str, stay_outside: bool) -> Result<(Session, bool)> {
    let mut refusal = match stay_outside {
        true => Failure::internal("there is no database to connect to"),
        false => match Session::first(server, name).await {
            Err(failure) if failure.reason == Reason::DatabaseNotFound => failure,
            entered => return entered.map(|session| (session, true)),
        },
    };
    for other in [server.database.as_str(), "postgres", "template1"]
        .into_iter()
        .filter(|other| *other != name)
    {
        match Session::first(server, other).await {
            Ok(session) => return Ok((session, false)),
            Err(failure)
                if matches!(
                    failure.reason,
                    Reason::InvalidConfiguration | Reason::DatabaseUnreachable
                ) =>
            {
                return Err(failure);
            }
            Err(failure) => refusal = failure,
        }
    }
    Err(refusal.with_hint(format!(
        "create an empty database {name:?}, or let the role connect to the database postgres"
    )))
}
