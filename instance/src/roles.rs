//! The rights of the roles that replicas and restores log in as. Neither is a superuser. The primary keeps them up to
//! date, which also converts a cluster that an earlier release made.

use std::time::Duration;

use pg_api::cluster::names::RESTORE_ROLE;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Error};

use crate::config::{REPLICATION_ROLE, REWIND_DATABASE};
use crate::probe::{self, connect};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(3);

/// pg_rewind needs grants, which belong to one database. A template is in no backup, so they never reach another server.
pub fn create_rewind_database() -> String {
    format!("CREATE DATABASE {REWIND_DATABASE} TEMPLATE template0 IS_TEMPLATE true")
}

pub fn create_restore_role() -> String {
    format!(
        "DO $do$ BEGIN CREATE ROLE {RESTORE_ROLE} LOGIN CREATEDB; EXCEPTION WHEN duplicate_object THEN END $do$;"
    )
}

/// It works beside the turns, since making a database can take longer than a turn may. It stops when this is dropped.
pub struct Upkeep {
    task: JoinHandle<()>,
    error: watch::Receiver<Option<String>>,
}

impl Upkeep {
    pub fn start() -> Self {
        let (errors, error) = watch::channel(None);
        let task = tokio::spawn(async move {
            let mut is_replication_done = false;
            loop {
                let result = round(&mut is_replication_done).await;
                errors.send_replace(result.err().map(|error| probe::words(&error)));
                tokio::time::sleep(BETWEEN_ROUNDS).await;
            }
        });
        Self { task, error }
    }

    /// Why the last round failed.
    pub fn error(&self) -> Option<String> {
        self.error.borrow().clone()
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn round(is_replication_done: &mut bool) -> Result<(), Error> {
    let client = connect("postgres").await?;
    let restore = client.batch_execute(&restore_rights()).await;
    if !*is_replication_done {
        limit_replication_role(&client).await?;
        *is_replication_done = true;
    }
    restore
}

async fn holds(client: &Client, condition: &str) -> Result<bool, Error> {
    client
        .query_typed_one(&format!("SELECT {condition}"), &[])
        .await?
        .try_get(0)
}

/// It gets what pg_rewind needs before it loses the rest.
async fn limit_replication_role(client: &Client) -> Result<(), Error> {
    if holds(client, "to_regrole('pg_checkpoint') IS NOT NULL").await? {
        if !holds(client, &is_member(REPLICATION_ROLE, "pg_checkpoint")).await? {
            client
                .batch_execute(&format!("GRANT pg_checkpoint TO {REPLICATION_ROLE}"))
                .await?;
        }
    } else {
        // A rewind needs a checkpoint on the new timeline, and before 15 only a superuser can ask for one.
        client.batch_execute("CHECKPOINT").await?;
    }
    if !holds(
        client,
        &format!("EXISTS (SELECT FROM pg_database WHERE datname = '{REWIND_DATABASE}')"),
    )
    .await?
    {
        client.batch_execute(&create_rewind_database()).await?;
    }
    let rights = format!(
        "REVOKE ALL ON DATABASE {REWIND_DATABASE} FROM PUBLIC;
         GRANT CONNECT, TEMPORARY ON DATABASE {REWIND_DATABASE} TO {REPLICATION_ROLE};
         GRANT EXECUTE ON FUNCTION pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean),
             pg_read_binary_file(text), pg_read_binary_file(text, bigint, bigint, boolean) TO {REPLICATION_ROLE};
         ALTER ROLE {REPLICATION_ROLE} NOSUPERUSER"
    );
    connect(REWIND_DATABASE).await?.batch_execute(&rights).await
}

/// Unlike pg_has_role, it is not true of every superuser.
fn is_member(member: &str, role: &str) -> String {
    format!(
        "EXISTS (SELECT FROM pg_auth_members WHERE member = '{member}'::regrole AND roleid = '{role}'::regrole)"
    )
}

/// A restore can give an object only to a role that its login is a member of. So that login is made a member of every
/// role, except those that lead to a superuser or to the server's files. Before 16, CREATEROLE leads there.
fn restore_rights() -> String {
    let create = create_restore_role();
    let may_end_sessions = is_member(RESTORE_ROLE, "pg_signal_backend");
    format!(
        "DO $outer$
         DECLARE
             is_createrole_safe boolean := current_setting('server_version_num')::int >= 160000;
             one record;
         BEGIN
             IF to_regrole('{RESTORE_ROLE}') IS NULL THEN {create} END IF;
             IF NOT {may_end_sessions} THEN GRANT pg_signal_backend TO {RESTORE_ROLE}; END IF;
             IF is_createrole_safe AND NOT (SELECT rolcreaterole FROM pg_roles WHERE rolname = '{RESTORE_ROLE}') THEN
                 ALTER ROLE {RESTORE_ROLE} CREATEROLE;
             END IF;
             FOR one IN
                 WITH RECURSIVE barred AS (
                     SELECT oid FROM pg_roles
                     WHERE rolsuper OR rolreplication OR rolcreaterole AND NOT is_createrole_safe OR rolname IN
                         ('{RESTORE_ROLE}', 'pg_execute_server_program', 'pg_read_server_files', 'pg_write_server_files')
                     UNION SELECT member FROM pg_auth_members JOIN barred ON barred.oid = roleid
                 ), granted AS (SELECT roleid FROM pg_auth_members WHERE member = to_regrole('{RESTORE_ROLE}'))
                 SELECT rolname, oid IN (TABLE barred) AS is_barred FROM pg_roles
                 WHERE NOT starts_with(rolname, 'pg_') AND (oid IN (TABLE barred)) = (oid IN (TABLE granted))
             LOOP
                 IF one.is_barred THEN
                     EXECUTE format('REVOKE %I FROM {RESTORE_ROLE} CASCADE', one.rolname);
                 ELSE
                     EXECUTE format('GRANT %I TO {RESTORE_ROLE}', one.rolname);
                 END IF;
             END LOOP;
         END $outer$"
    )
}
