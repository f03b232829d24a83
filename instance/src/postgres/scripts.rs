//! The shell scripts that make and repair the data.

use std::process::{Command, Stdio};

use pg_api::cluster::names::mounts;

use crate::config::{self, REWIND_DATABASE};
use crate::volume::{self, DATA, UNFINISHED};

/// `ask` runs a query on the primary, in a session that does not count against max_connections. A primary of an earlier
/// release has no database for rewinds. `retry` runs a command until it succeeds, for some seconds.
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

/// The old data is touched only once the primary has answered.
const CLONE: &str = r#"
    retry 10 is_true true
    is_true 'NOT pg_is_in_recovery()'
    rm -rf "$NEW"
    if test -d "$DATA"; then mv "$DATA" "$NEW" && sync . && rm -rf "$NEW"; fi
    exec pg_basebackup --pgdata "$NEW" --dbname "$SOURCE" --checkpoint fast --status-interval 1 --no-manifest --no-password"#;

/// Before 16, pg_rewind takes the source's timeline from its last checkpoint. Before 15 the primary makes that by
/// itself, since our role may not ask. If pg_rewind fails, or finds nothing to undo, a clone follows.
const REWIND: &str = r#"
    is_true 'NOT pg_is_in_recovery()'
    ask CHECKPOINT 2>/dev/null || true
    retry 300 is_true "starts_with(pg_walfile_name(pg_current_wal_lsn()), left(redo_wal_file, 8)) FROM pg_control_checkpoint()"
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

fn with_primary(script: &str, address: &str) -> Command {
    let mut command = shell(script);
    command
        .env("SOURCE", config::connection(address))
        .env("REWIND_DATABASE", REWIND_DATABASE);
    command
}

/// `statements` has one on each line.
pub fn initdb(statements: &str) -> Command {
    let mut command = shell(INITDB);
    command.env("SQL", statements);
    command
}

pub fn clone(address: &str) -> Command {
    with_primary(CLONE, address)
}

pub fn rewind(address: &str) -> Command {
    with_primary(REWIND, address)
}

/// A crash recovery with no listener, and then the server. It takes the server's arguments.
pub fn recover() -> Command {
    shell(RECOVER)
}

/// It prints the primary's answer.
pub fn question(address: &str, query: &str) -> Command {
    let mut command = with_primary(r#"ask "$1""#, address);
    command
        .arg(query)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    command
}
