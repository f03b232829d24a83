//! Checks the pages, tables and indexes of a recovered server.

use pg_core::options::Check;
use pg_core::{Failure, Reason, Result, text};

use super::Copy;
use super::collations::Changed;
use super::shell::Shell;
use crate::postgres::errors::{self, Doing};
use crate::postgres::{Session, sql};
use crate::tracker::Tracker;
use crate::verify::checks;

const HAS_CHECKSUMS: &str = "LC_ALL=C pg_controldata | grep 'checksum version'";

/// Their locks would block the checks.
const PREPARED: &str = "SELECT gid FROM pg_prepared_xacts WHERE database = current_database()";

const HAS_AMCHECK: &str =
    "SELECT EXISTS (SELECT FROM pg_available_extensions WHERE name = 'amcheck')";

/// The source may have it in any schema and version, and may have triggers on DDL.
const INSTALL_AMCHECK: &str = "
    SET session_replication_role = replica;
    DROP EXTENSION IF EXISTS amcheck CASCADE;
    CREATE EXTENSION amcheck SCHEMA pg_catalog;
    RESET session_replication_role";

const TABLES: &str = "
    SELECT oid::regclass::text FROM pg_class
    WHERE relkind IN ('r', 'm') AND relpersistence = 'p' AND relispopulated ORDER BY 1";

const INDEXES: &str = "
    SELECT indexrelid::regclass::text
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am am ON am.oid = relam
    WHERE amname = 'btree' AND relkind = 'i' AND relpersistence = 'p' AND indisvalid AND indisready
    ORDER BY 1";

const FIRST_MAJOR_THAT_CHECKS_TABLES: u32 = 14;

const DAMAGE_HINT: &str = "the source may have the same damage, so check it there too, and keep \
    every older backup";

#[derive(Default)]
pub struct Inspected {
    pub tables: usize,
    /// None are checked if the image lacks amcheck.
    pub indexes: usize,
    pub checks: usize,
}

/// The server must be stopped. Returns false if it has no checksums.
pub async fn check_pages(shell: &Shell, tracker: &Tracker) -> Result<bool> {
    let version = shell.run("read pg_control", HAS_CHECKSUMS).await?;
    if version.trim().ends_with(" 0") {
        return Ok(false);
    }
    tracker.step("checking the pages");
    let checked = shell.run("check the pages", "pg_checksums --check").await;
    checked.map_err(|failure| match failure.reason {
        Reason::DatabaseError => damage(failure.cause),
        _ => failure,
    })?;
    Ok(true)
}

pub async fn run(copy: &Copy, checks: &[Check], tracker: &Tracker) -> Result<Inspected> {
    for database in &copy.databases {
        let session = copy.session(database).await?;
        for name in session
            .texts(PREPARED, "look for prepared transactions")
            .await?
        {
            let statement = format!("ROLLBACK PREPARED {}", sql::literal(&name));
            let ended = session.batch_execute(&statement).await;
            ended.doing("roll back a prepared transaction")?;
        }
    }
    let mut inspected = Inspected::default();
    for database in &copy.databases {
        tracker.database(Some(database));
        let session = copy.session(database).await?;
        let inspecting = inspect_database(&session, &mut inspected, tracker).await;
        inspecting.map_err(|failure| failure.within(&format!("database {database:?}")))?;
    }
    inspected.checks = run_checks(copy, checks, tracker).await?;
    Ok(inspected)
}

async fn inspect_database(
    session: &Session,
    inspected: &mut Inspected,
    tracker: &Tracker,
) -> Result<()> {
    let has_amcheck = session
        .is_true(HAS_AMCHECK, &[], "look for amcheck")
        .await?;
    let tables = session.texts(TABLES, "list the tables").await?;
    let mut indexes = Vec::new();
    if has_amcheck {
        session
            .batch_execute(INSTALL_AMCHECK)
            .await
            .doing("install amcheck")?;
        indexes = session.texts(INDEXES, "list the indexes").await?;
        let in_doubt = Changed::find(session).await?.indexes().await?;
        if !in_doubt.is_empty() {
            tracker.warn(
                "this image may sort text in another way than the source, so indexes on text are not \
                 checked"
                    .into(),
            );
        }
        indexes.retain(|index| !in_doubt.contains(index));
    }
    // An index's expression may need the application's path.
    session
        .batch_execute("RESET search_path")
        .await
        .doing("set up the session")?;

    tracker.step_of("checking tables and indexes", tables.len() + indexes.len());
    for table in &tables {
        let query = if has_amcheck && session.major >= FIRST_MAJOR_THAT_CHECKS_TABLES {
            let table = sql::literal(table);
            format!("SELECT msg FROM pg_catalog.verify_heapam({table}, on_error_stop => true)")
        } else {
            format!("SELECT ctid::text FROM ONLY {table} WHERE ctid::text = ''")
        };
        require_no_finding(session, &query, table).await?;
        tracker.item_done();
    }
    for index in &indexes {
        let name = sql::literal(index);
        let query = format!(
            "SELECT '' FROM pg_catalog.bt_index_check({name}, heapallindexed => true) OFFSET 1"
        );
        require_no_finding(session, &query, index).await?;
        tracker.item_done();
    }
    inspected.tables += tables.len();
    inspected.indexes += indexes.len();
    Ok(())
}

/// The query gives a row, or an error of the class XX, if the relation is damaged.
async fn require_no_finding(session: &Session, query: &str, relation: &str) -> Result<()> {
    let finding = match session.query_typed(query, &[]).await {
        Ok(rows) => rows.first().map(|row| row.get::<_, String>(0)),
        Err(error) => match error.as_db_error() {
            Some(error) if error.code().code().starts_with("XX") => Some(error.message().into()),
            _ => return Err(errors::failure(&format!("check {relation}"), &error)),
        },
    };
    match finding {
        Some(finding) => Err(damage(format!(
            "{relation} is damaged: {}",
            text::clip(&finding, 300)
        ))),
        None => Ok(()),
    }
}

/// The backup can still be recovered, and may be all that there is.
fn damage(cause: String) -> Failure {
    Failure::new(Reason::CheckFailed, cause, DAMAGE_HINT)
}

/// Returns how many it has run.
async fn run_checks(copy: &Copy, all: &[Check], tracker: &Tracker) -> Result<usize> {
    let mut count = 0;
    for check in all {
        let name = &check.name;
        let Some(database) = &check.database else {
            tracker.warn(format!(
                "check {name:?} was not run, because it names no database"
            ));
            continue;
        };
        // A base backup leaves out no database.
        if !copy.databases.contains(database) {
            return Err(Failure::new(
                Reason::CheckFailed,
                format!("check {name:?} failed: the server had no database {database:?}"),
                "if it was dropped on purpose, correct the connection's spec.verification.checks",
            ));
        }
        tracker.database(Some(database));
        tracker.step(&format!("running check {name:?}"));
        checks::run(&copy.session(database).await?, check, database).await?;
        count += 1;
    }
    Ok(count)
}
