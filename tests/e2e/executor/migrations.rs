//! A migration during a backup never spoils it. `make migrations` runs more seeds.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{
    Asked, Bucket, Finished, Postgres, Relay, Verdict, back_up_during, count_steps, restore, run,
    seeds, setting, step, text, wait_until,
};

const NEW_FUNCTION: &str = "DROP FUNCTION lib.unused;
    CREATE FUNCTION lib.unused(text) RETURNS int LANGUAGE sql AS 'SELECT 2'";
const RENAME_VIEW: &str = "ALTER VIEW ages RENAME TO years";
const RENAME_ROLE: &str = "ALTER ROLE clerk RENAME TO teller";

/// Each is one transaction on `migrated.sql`.
const MIGRATIONS: &[&str] = &[
    NEW_FUNCTION,
    RENAME_VIEW,
    RENAME_ROLE,
    "ALTER FUNCTION lib.twice RENAME TO double",
    "ALTER FUNCTION lib.stamp SET SCHEMA spare",
    "CREATE OR REPLACE FUNCTION lib.unused(n int DEFAULT 5) RETURNS int LANGUAGE sql
         AS 'SELECT -n'",
    "DROP PROCEDURE lib.tidy",
    "ALTER AGGREGATE lib.total(int) RENAME TO added",
    "ALTER OPERATOR lib.=== (int, int) SET SCHEMA spare",
    "DROP CAST (lib.mood AS int)",
    "ALTER SEQUENCE lib.numbers RENAME TO ids",
    "ALTER SEQUENCE lib.numbers INCREMENT 5",
    "ALTER TYPE lib.mood RENAME TO temper",
    "ALTER TYPE lib.mood RENAME VALUE 'sad' TO 'blue'",
    "ALTER TYPE lib.mood ADD VALUE 'calm' BEFORE 'glad'",
    "ALTER TYPE lib.pair ADD ATTRIBUTE c int",
    "ALTER TYPE lib.span SET SCHEMA spare",
    "ALTER DOMAIN lib.positive RENAME TO counting",
    "ALTER DOMAIN lib.positive DROP CONSTRAINT above_zero",
    "ALTER COLLATION lib.bytes RENAME TO plain",
    "ALTER TEXT SEARCH CONFIGURATION lib.search RENAME TO finder",
    "ALTER TEXT SEARCH DICTIONARY lib.words RENAME TO terms",
    "ALTER SCHEMA lib RENAME TO library",
    "DROP SCHEMA spare",
    "ALTER EXTENSION citext SET SCHEMA spare",
    "CREATE EXTENSION hstore",
    "ALTER VIEW ages RENAME age TO old",
    "CREATE OR REPLACE VIEW ages AS SELECT id, age, name FROM customers",
    "DROP VIEW summary",
    "DROP MATERIALIZED VIEW moods",
    "REFRESH MATERIALIZED VIEW moods",
    "ALTER INDEX by_name RENAME TO named",
    "ALTER INDEX by_name SET (fillfactor = 50)",
    "DROP INDEX by_words",
    "CREATE INDEX ON notes (body)",
    "REINDEX TABLE customers",
    "DROP STATISTICS related",
    "ALTER STATISTICS related RENAME TO linked",
    "ALTER TRIGGER stamp ON customers RENAME TO mark",
    "DROP POLICY adults ON customers",
    "DROP RULE frozen ON notes",
    "ALTER TABLE customers RENAME CONSTRAINT sane TO plausible",
    "ALTER TABLE customers RENAME name TO title",
    "ALTER TABLE notes ADD pinned bool DEFAULT true",
    "ALTER TABLE notes ALTER body TYPE int USING length(body)",
    "ALTER TABLE notes RENAME TO remarks",
    "ALTER TABLE orders DETACH PARTITION orders_1",
    "CREATE TABLE orders_2 PARTITION OF orders FOR VALUES IN (2)",
    "CREATE TABLE fresh AS SELECT 1 AS n",
    "DROP TABLE notes",
    "TRUNCATE notes",
    "ALTER FOREIGN TABLE remote RENAME TO distant",
    "ALTER SERVER far RENAME TO yonder",
    "REVOKE UPDATE ON customers FROM clerk",
    "COMMENT ON INDEX by_name IS NULL",
];

/// A server whose database `original` is copied for each migration.
struct Stage {
    server: Postgres,
    bucket: Bucket,
    /// The dump of `original`.
    before: String,
}

impl Stage {
    fn new(major: u32) -> Self {
        let server = Postgres::start(major);
        server.role("reader", "");
        server.role("clerk", "");
        server.load("original", "migrated.sql", "-v ON_ERROR_STOP=1");
        let before = dump(&server, "original");
        let stage = Self {
            server,
            bucket: Bucket::new(),
            before,
        };
        stage.reset();
        stage
    }

    fn reset(&self) {
        let mut session = self.server.session("postgres");
        session.sql("DROP DATABASE IF EXISTS app (FORCE)");
        session.sql("DROP DATABASE IF EXISTS copy (FORCE)");
        if session.sql("SELECT to_regrole('teller')") == "teller" {
            session.sql("DROP ROLE IF EXISTS clerk; ALTER ROLE teller RENAME TO clerk");
        }
        session.sql("CREATE DATABASE app TEMPLATE original");
    }

    fn back_up_during(
        &self,
        migration: &'static str,
        role: &str,
        is_due: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Finished {
        back_up_during(&self.server, &self.bucket, role, migration, is_due)
    }

    /// Asserts that the backup restores to the database from before the migration, or after it.
    fn assert_restores(&self, backup: &Finished, case: &str) {
        let after = dump(&self.server, "app");
        let restored = restore(text(&backup.json()["url"]), &self.server.url("copy"))
            .words("--jobs 1")
            .finish();
        assert_eq!(restored.code, Some(0), "{case}: {}", restored.err);
        let copy = dump(&self.server, "copy");
        let lines_not_in = |dump: &str| -> Vec<&str> {
            copy.lines().filter(|line| !dump.contains(line)).collect()
        };
        assert!(
            copy == self.before || copy == after,
            "{case}: not from before: {:?}\nand not from after: {:?}",
            lines_not_in(&self.before),
            lines_not_in(&after)
        );
        self.reset();
    }
}

/// The schema and the rows, as stock pg_dump prints them.
fn dump(server: &Postgres, database: &str) -> String {
    let script = server.environment(run("pg_dump").arg(database)).ok().out;
    // These lines have a random key.
    let lines = script
        .lines()
        .filter(|line| !line.starts_with("\\restrict") && !line.starts_with("\\unrestrict"));
    lines.collect::<Vec<_>>().join("\n")
}

/// pg_dump's first statement on the snapshot.
fn is_pg_dumps_first(sql: &str) -> bool {
    sql.contains("FROM pg_extension x")
}

#[test]
fn any_migration_at_any_step_gives_the_database_from_before_or_after_it() {
    let stage = Stage::new(setting("MAJOR", 18) as u32);
    let steps = count_steps(&stage.server, &stage.bucket, "reader");
    for seed in seeds(&[0, 1, 2, 3, 4, 5]) {
        let mut random = StdRng::seed_from_u64(seed as u64);
        let migration = MIGRATIONS[seed % MIGRATIONS.len()];
        let at = random.random_range(0..steps);
        let role = if random.random() {
            "reader"
        } else {
            "postgres"
        };
        let case = format!("seed {seed}, as {role}, at step {at} of {steps}: {migration}");
        eprintln!("{case}");
        let backup = stage.back_up_during(migration, role, step(at));
        stage.assert_restores(&backup, &case);
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_change_while_the_schema_is_read_has_it_read_again() {
    let stage = Stage::new(13);
    for (migration, named) in [
        (NEW_FUNCTION, "function \"unused\""),
        (
            "ALTER INDEX by_name RENAME TO named",
            "relation \"by_name\"",
        ),
        ("DROP STATISTICS related", "\"related\""),
        (RENAME_ROLE, "role \"clerk\""),
        ("TRUNCATE notes", "pg_dump waited behind a session"),
    ] {
        let backup = stage.back_up_during(migration, "reader", is_pg_dumps_first);
        stage.assert_restores(&backup, migration);
        backup.says(&["started over", named]);
    }
}

#[test]
fn a_rename_while_rows_are_read_never_spoils_the_values_that_name_the_object() {
    let stage = Stage::new(17);
    let backup = stage.back_up_during(RENAME_VIEW, "postgres", |sql| {
        sql.contains("COPY") && sql.contains("\"jobs\"")
    });
    stage.assert_restores(&backup, RENAME_VIEW);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn temporary_objects_refreshes_statistics_and_what_is_filtered_out_do_not_start_a_backup_over() {
    for major in [13, 18] {
        let stage = Stage::new(major);
        let temporary =
            "CREATE TEMP TABLE scratch (id serial PRIMARY KEY, body text CHECK (body <> ''));
                         CREATE TEMP VIEW seen AS TABLE scratch; COMMENT ON VIEW seen IS 'mine';
                         CREATE FUNCTION pg_temp.f() RETURNS int LANGUAGE sql AS 'SELECT 1'";
        let excluded = "CREATE TABLE spare.load (id serial PRIMARY KEY, body text DEFAULT '')";
        let mut session = stage.server.session("app");
        session.sql(&format!(
            "{temporary}; {excluded}; CREATE TABLE log (id serial PRIMARY KEY, line text)"
        ));
        session.sql("COMMENT ON MATERIALIZED VIEW moods IS 'refreshed'");
        let work = "
            DISCARD TEMP;
            REFRESH MATERIALIZED VIEW moods;
            REFRESH MATERIALIZED VIEW CONCURRENTLY moods;
            TRUNCATE log RESTART IDENTITY;
            ANALYZE;
            CREATE TABLE newcomer ();
            COMMENT ON MATERIALIZED VIEW moods IS 'refreshed again';
            ALTER SEQUENCE log_id_seq RESTART;
            ALTER TABLE spare.load ALTER body DROP DEFAULT;
            ALTER TABLE spare.load RENAME id TO key;
            ALTER INDEX spare.load_pkey RENAME TO by_key";
        let session = Mutex::new(session);
        let has_worked = Arc::new(AtomicBool::new(false));
        let has_begun = has_worked.clone();
        let relay = Relay::watching(stage.server.port, move |asked| {
            if matches!(asked, Asked::Statement { sql, .. } if is_pg_dumps_first(sql))
                && !has_begun.swap(true, Relaxed)
            {
                session.lock().unwrap().sql(work);
            }
            Verdict::Pass
        });
        let filter = "--exclude-schema spare --exclude-table-data log";
        let backup = stage
            .bucket
            .back_up(&relay.route(&stage.server.url("app")), filter)
            .json();
        assert!(has_worked.load(Relaxed));
        assert_eq!(backup["warnings"], serde_json::json!([]), "on {major}");
        restore(text(&backup["url"]), &stage.server.url("copy")).ok();
        assert_eq!(stage.server.sql("copy", "SELECT count(*) FROM moods"), "2");
    }
}

#[test]
fn a_server_that_truncates_refreshes_and_makes_temporary_tables_all_the_time_gets_its_backup() {
    let stage = Stage::new(15);
    let is_done = AtomicBool::new(false);
    let repeat = |script: &str| {
        let mut session = stage.server.session("app");
        while !is_done.load(Relaxed) {
            session.sql(script);
        }
    };
    let backup = std::thread::scope(|scope| {
        scope.spawn(|| {
            repeat(
                "CREATE TEMP TABLE t (id serial PRIMARY KEY);
                 COMMIT;
                 SELECT pg_sleep(0.02);
                 DROP TABLE t",
            )
        });
        scope.spawn(|| {
            repeat(
                "REFRESH MATERIALIZED VIEW moods;
                 TRUNCATE notes;
                 INSERT INTO notes VALUES ('first');
                 COMMIT;
                 SELECT pg_sleep(2)",
            )
        });
        stage.server.wait_for_session("query LIKE 'REFRESH%'");
        let backup = stage.bucket.back_up(&stage.server.url("app"), "").finish();
        is_done.store(true, Relaxed);
        backup
    });
    stage.assert_restores(&backup.ok(), "a busy server");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_change_that_a_standby_replays_while_the_schema_is_read_has_it_read_again() {
    let stage = Stage::new(16);
    let standby = stage.server.standby();
    let sessions = Mutex::new(Some([stage.server.session("app"), standby.session("app")]));
    let relay = Relay::watching(standby.port, move |asked| {
        if matches!(asked, Asked::Statement { sql, .. } if is_pg_dumps_first(sql))
            && let Some([mut primary, mut standby]) = sessions.lock().unwrap().take()
        {
            primary.sql(NEW_FUNCTION);
            wait_until("the standby", || {
                standby.sql("SELECT to_regprocedure('lib.unused(int)') IS NULL") == "t"
            });
        }
        Verdict::Pass
    });
    let backup = stage
        .bucket
        .back_up(&relay.route(&standby.url_as("reader", "app")), "")
        .ok();
    stage.assert_restores(&backup.says(&["function \"unused\""]), "on a standby");
}
