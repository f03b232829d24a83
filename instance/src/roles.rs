//! The privileges of the roles that replicas and restores log in as. Neither is a superuser. The
//! primary keeps them up to date, which also converts a cluster that an earlier release made.

use std::time::Duration;

use pg_api::cluster::names::{ARCHIVE_ROLE, RESTORE_ROLE};
use tokio::sync::watch;
use tokio_postgres::{Client, Error};
use tokio_util::task::AbortOnDropHandle;

use crate::probe::{self, connect};
use crate::replication::{REPLICATION_ROLE, REWIND_DATABASE};

const UPDATE_INTERVAL: Duration = Duration::from_secs(3);

/// pg_rewind needs grants, and grants belong to one database. This one is a template, because no
/// backup includes a template. So the grants never reach another server.
pub fn create_rewind_database() -> String {
    format!("CREATE DATABASE {REWIND_DATABASE} TEMPLATE template0 IS_TEMPLATE true")
}

pub fn create_restore_role() -> String {
    format!(
        "DO $do$ BEGIN CREATE ROLE {RESTORE_ROLE} LOGIN CREATEDB; \
         EXCEPTION WHEN duplicate_object THEN END $do$;"
    )
}

pub fn create_archive_role() -> String {
    format!(
        "DO $do$ BEGIN CREATE ROLE {ARCHIVE_ROLE} LOGIN REPLICATION; \
         EXCEPTION WHEN duplicate_object THEN END $do$;"
    )
}

/// Updates the roles in a task of its own, because creating a database can take longer than a turn
/// may. The task stops when this is dropped.
pub struct RoleUpdater {
    _task: AbortOnDropHandle<()>,
    last_error: watch::Receiver<Option<String>>,
}

impl RoleUpdater {
    pub fn start() -> Self {
        let (sender, last_error) = watch::channel(None);
        let task = tokio::spawn(async move {
            let mut is_replication_role_done = false;
            loop {
                let result = update_roles(&mut is_replication_role_done).await;
                sender.send_replace(result.err().map(|error| probe::error_message(&error)));
                tokio::time::sleep(UPDATE_INTERVAL).await;
            }
        });
        Self {
            _task: AbortOnDropHandle::new(task),
            last_error,
        }
    }

    /// Why the last update failed, if it did.
    pub fn last_error(&self) -> Option<String> {
        self.last_error.borrow().clone()
    }
}

/// An error with the restore role does not keep the replication role from being updated.
async fn update_roles(is_replication_role_done: &mut bool) -> Result<(), Error> {
    let client = connect("postgres").await?;
    let restore_result = client.batch_execute(&update_restore_role()).await;
    if !*is_replication_role_done {
        limit_replication_role(&client).await?;
        *is_replication_role_done = true;
    }
    restore_result
}

async fn is_true(client: &Client, condition: &str) -> Result<bool, Error> {
    let query = format!("SELECT {condition}");
    client.query_typed_one(&query, &[]).await?.try_get(0)
}

/// The role gets what pg_rewind needs first, and only then stops being a superuser.
async fn limit_replication_role(client: &Client) -> Result<(), Error> {
    // A rewind needs a checkpoint on the new timeline. Before PostgreSQL 15 only a superuser can
    // request one, so the primary does it here.
    if !is_true(client, "to_regrole('pg_checkpoint') IS NOT NULL").await? {
        client.batch_execute("CHECKPOINT").await?;
    } else if !is_true(client, &is_member(REPLICATION_ROLE, "pg_checkpoint")).await? {
        let grant = format!("GRANT pg_checkpoint TO {REPLICATION_ROLE}");
        client.batch_execute(&grant).await?;
    }
    let has_rewind_database =
        format!("EXISTS (SELECT FROM pg_database WHERE datname = '{REWIND_DATABASE}')");
    if !is_true(client, &has_rewind_database).await? {
        client.batch_execute(&create_rewind_database()).await?;
    }
    let privileges = format!(
        "REVOKE ALL ON DATABASE {REWIND_DATABASE} FROM PUBLIC;
         GRANT CONNECT, TEMPORARY ON DATABASE {REWIND_DATABASE} TO {REPLICATION_ROLE};
         GRANT EXECUTE ON FUNCTION pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean),
             pg_read_binary_file(text), pg_read_binary_file(text, bigint, bigint, boolean)
             TO {REPLICATION_ROLE};
         ALTER ROLE {REPLICATION_ROLE} NOSUPERUSER"
    );
    let rewind_client = connect(REWIND_DATABASE).await?;
    rewind_client.batch_execute(&privileges).await
}

/// An SQL condition. Unlike pg_has_role, it is not true for every superuser.
fn is_member(member: &str, role: &str) -> String {
    format!(
        "EXISTS (SELECT FROM pg_auth_members
                 WHERE member = '{member}'::regrole AND roleid = '{role}'::regrole)"
    )
}

/// A restore can make a role the owner of an object only if its login is a member of that role. So
/// the login becomes a member of every role, except those that lead to a superuser or to the
/// server's files. Before PostgreSQL 16, a role with CREATEROLE leads there.
fn update_restore_role() -> String {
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
             IF is_createrole_safe
                 AND NOT (SELECT rolcreaterole FROM pg_roles WHERE rolname = '{RESTORE_ROLE}')
             THEN
                 ALTER ROLE {RESTORE_ROLE} CREATEROLE;
             END IF;
             FOR one IN
                 WITH RECURSIVE barred AS (
                     SELECT oid FROM pg_roles
                     WHERE rolsuper OR rolreplication OR (rolcreaterole AND NOT is_createrole_safe)
                         OR rolname IN ('{RESTORE_ROLE}', 'pg_execute_server_program',
                                        'pg_read_server_files', 'pg_write_server_files')
                     UNION SELECT member FROM pg_auth_members JOIN barred ON barred.oid = roleid
                 ), granted AS (
                     SELECT roleid FROM pg_auth_members WHERE member = to_regrole('{RESTORE_ROLE}')
                 )
                 -- The roles that are barred but granted, or allowed but not granted.
                 SELECT rolname, oid IN (TABLE barred) AS is_barred FROM pg_roles
                 WHERE NOT starts_with(rolname, 'pg_')
                     AND (oid IN (TABLE barred)) = (oid IN (TABLE granted))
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
