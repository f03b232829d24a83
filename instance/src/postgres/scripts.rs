//! The shell scripts that make and repair the data.

use std::process::{Command, Stdio};

use pg_api::cluster::names::{APP_ROLE, mounts};
use pg_api::image::ENSURE_USER_NAME;

use crate::replication::{self, REPLICATION_ROLE, REWIND_DATABASE};
use crate::roles;
use crate::volume::{self, DATA, FORMER_DATA, RECOVERED, UNFINISHED};

/// `ask` runs a query on the primary, in a session that does not count against max_connections. It
/// tries twice, because a primary of an earlier release has no database for rewinds.
/// `retry SECONDS COMMAND` runs a command until it succeeds or the time is up.
const FUNCTIONS: &str = r#"
    ask() {
        psql -XAtqw -c "$1" "$SOURCE replication=database dbname=$REWIND_DATABASE" 2>/dev/null ||
            psql -XAtqw -c "$1" "$SOURCE replication=database"
    }
    is_true() { test "$(ask "SELECT $1")" = t; }
    retry() {
        deadline=$(($(date +%s) + $1))
        shift
        until "$@" 2>/dev/null || test "$(date +%s)" -ge $deadline; do sleep 0.3; done
    }"#;

const INITDB: &str = r#"
    rm -rf "$NEW"
    initdb --pgdata "$NEW" --username postgres --encoding UTF8 --data-checksums --auth reject
    printf '%s\n' "$SQL" | postgres --single -D "$NEW" -c exit_on_error=on postgres"#;

/// A statement fails if the source had that role or database already.
const ADOPT: &str = r#"
if [ "$(cat "$MARK" 2>/dev/null)" != "$CLUSTER_UID" ] || [ ! -d "$NEW" ]; then
  echo "postgres: the volume does not have the recovered data: create the cluster again" >&2
  exit 1
fi
chmod 700 "$NEW"
printf '%s\n' "$SQL" | postgres --single -D "$NEW" -c log_min_messages=fatal \
  -c log_min_error_statement=fatal -c default_transaction_read_only=off \
  -c "max_prepared_transactions=$(ls "$NEW/pg_twophase" | wc -l)" postgres"#;

/// The old data is touched only once the primary has answered. After a major upgrade all replicas are
/// cloned at once, so each keeps its old data if it has room for both.
const CLONE: &str = r#"
    retry 10 is_true true
    is_true 'NOT pg_is_in_recovery()'
    rm -rf "$NEW"
    if test -n "$FORMER"; then
        used=$(du -sk "$DATA" | cut -f 1)
        free=$(($(stat -f -c '%a * %S' .) / 1024))
        if test $free -gt $((used + used / 10 + 256 * 1024)); then
            rm -rf "$FORMER"
            mv "$DATA" "$FORMER" && sync .
        fi
    fi
    if test -d "$DATA"; then mv "$DATA" "$NEW" && sync . && rm -rf "$NEW"; fi
    exec pg_basebackup --pgdata "$NEW" --dbname "$SOURCE" \
        --checkpoint fast --status-interval 1 --no-manifest --no-password"#;

/// Before PostgreSQL 16, pg_rewind takes the source's timeline from its last checkpoint, so the
/// script waits for one. Before 15 the replication role may not request it, and the primary makes
/// it by itself. If pg_rewind fails, or finds nothing to undo, a clone follows.
const REWIND: &str = r#"
    is_true 'NOT pg_is_in_recovery()'
    ask CHECKPOINT 2>/dev/null || true
    retry 300 is_true "starts_with(pg_walfile_name(pg_current_wal_lsn()), left(redo_wal_file, 8))
        FROM pg_control_checkpoint()"
    retry 30 is_true "has_function_privilege('pg_stat_file(text, boolean)', 'EXECUTE')"
    database=$(ask 'SELECT current_database()')
    rm -rf "$NEW" "$DATA/standby.signal"
    mv "$DATA" "$NEW" && sync .
    pg_rewind --target-pgdata "$NEW" --source-server "$SOURCE dbname=$database"
    test -f "$NEW/backup_label""#;

const RECOVER: &str = r#"
    rm "$DATA/standby.signal"
    postgres --single "$@" template1 </dev/null
    touch "$DATA/standby.signal"
    exec postgres "$@""#;

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-ec", &format!("{FUNCTIONS}\n{script}"), "pg-instance"])
        .current_dir(mounts::VOLUME);
    command
        .env("DATA", volume::path(DATA))
        .env("NEW", volume::path(UNFINISHED));
    command
}

/// For a script that runs a server in single-user mode. pg_rewind does that too, after a crash.
fn with_user_name(script: &str) -> String {
    format!("{ENSURE_USER_NAME}\n{script}")
}

fn with_primary(script: &str, address: &str) -> Command {
    let mut command = shell(script);
    command
        .env("SOURCE", replication::conninfo(address))
        .env("REWIND_DATABASE", REWIND_DATABASE);
    command
}

/// Also creates the cluster's roles, and the application's database if one is named.
pub fn initdb(database: Option<&str>) -> Command {
    let mut command = shell(&with_user_name(INITDB));
    command.env("SQL", first_statements(database));
    command
}

/// Takes the data that a recovery has left on the volume, in place of initdb's.
pub fn adopt(cluster_uid: &str) -> Command {
    let mut command = shell(&with_user_name(ADOPT));
    command
        .env("SQL", first_statements(None))
        .env("MARK", volume::path(RECOVERED))
        .env("CLUSTER_UID", cluster_uid);
    command
}

/// A server in single-user mode reads one statement from each line.
fn first_statements(database: Option<&str>) -> String {
    let mut sql = format!(
        "CREATE ROLE {REPLICATION_ROLE} LOGIN REPLICATION;\nCREATE ROLE {APP_ROLE} LOGIN;\n{};\n",
        roles::create_rewind_database()
    );
    if let Some(name) = database
        && name != "postgres"
    {
        let escaped = name.replace('"', "\"\"");
        sql += &format!("CREATE DATABASE \"{escaped}\" OWNER {APP_ROLE};");
    }
    sql
}

/// `has_former_data` is true if the volume's data is from before a major upgrade.
pub fn clone(address: &str, has_former_data: bool) -> Command {
    let mut command = with_primary(CLONE, address);
    let former = has_former_data.then(|| volume::path(FORMER_DATA));
    command.env("FORMER", former.unwrap_or_default());
    command
}

pub fn rewind(address: &str) -> Command {
    with_primary(&with_user_name(REWIND), address)
}

/// Runs a crash recovery with no listener, and then the server. Add the server's arguments to it.
pub fn recover() -> Command {
    shell(&with_user_name(RECOVER))
}

/// Runs a query on the primary, and prints the result.
pub fn query(address: &str, sql: &str) -> Command {
    let mut command = with_primary(r#"ask "$1""#, address);
    command
        .arg(sql)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_applications_database_is_created_unless_initdb_has_made_it() {
        let with_database = first_statements(Some("shop"));
        assert!(with_database.ends_with(";\nCREATE DATABASE \"shop\" OWNER app;"));
        assert_eq!(first_statements(Some("postgres")), first_statements(None));
    }
}
