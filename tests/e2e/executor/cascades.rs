//! A part brings what it needs, and what was lost with it is put back or named.

use crate::harness::{Bucket, Postgres, assert_same, restore, run};

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_part_brings_an_extension_that_only_a_functions_body_names() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("table-without-its-helpers");
    // Unlike unaccent, this extension's function does not have its name.
    server.sql(
        "src",
        "CREATE EXTENSION fuzzystrmatch;
         CREATE FUNCTION sound(t text) RETURNS text LANGUAGE plpgsql IMMUTABLE
             AS 'BEGIN RETURN public.soundex(t); END';
         CREATE UNIQUE INDEX ON singer (sound(name))",
    );
    let whole = bucket.backup_of(&source, "");
    for (number, part) in ["--schema public", "--table singer"].iter().enumerate() {
        let of_a_part = server.url(&format!("backed_up_{number}"));
        restore(&bucket.backup_of(&source, part), &of_a_part).ok();
        assert_same(&source, &of_a_part);
        let of_the_whole = server.url(&format!("restored_{number}"));
        restore(&whole, &of_the_whole).words(part).ok();
        assert_same(&source, &of_the_whole);
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_part_brings_the_rows_of_the_extension_that_it_creates() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("topology");
    let backup = bucket.backup_of(&source, "");
    let result = restore(&backup, &server.url("copy")).json();
    assert_eq!(result["warnings"], serde_json::json!([]));
    assert_same(&source, &server.url("copy"));
    let shape = "SELECT ST_AsText(shape::geometry) FROM parcel";
    server.create("live", "");
    for database in ["part", "live"] {
        let part = "--schema land --table parcel";
        restore(&backup, &server.url(database)).words(part).ok();
        assert_eq!(server.sql(database, shape), server.sql("src", shape));
    }
}

#[test]
fn what_a_dropped_schema_took_from_another_is_put_back_and_a_lost_column_is_named() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("schema-takes-outside-things");
    server.sql(
        "src",
        "CREATE FUNCTION shop.twice(int) RETURNS int IMMUTABLE RETURN 2 * $1;
         CREATE SEQUENCE shop.numbers;
         ALTER TABLE login.account ADD n int DEFAULT nextval('shop.numbers'),
             ADD CONSTRAINT even CHECK (shop.twice(id) > 0), ADD m int DEFAULT 5;
         CREATE INDEX doubled ON login.account (shop.twice(id));
         COMMENT ON INDEX login.doubled IS 'twice';
         CREATE VIEW login.on_top AS TABLE login.staff; GRANT SELECT ON login.on_top TO PUBLIC;
         CREATE INDEX unwanted ON login.account (n)",
    );
    let backup = bucket.backup_of(&source, "");
    // These two are dropped on purpose, and have nothing to do with the accident.
    server.sql(
        "src",
        "DROP INDEX login.unwanted; ALTER TABLE login.account ALTER m DROP DEFAULT",
    );
    let expected = server.reference("src", "expected");
    server.sql("expected", "ALTER TABLE login.account DROP tier");
    server.sql("src", "DROP SCHEMA shop CASCADE");

    let done = restore(&backup, &source).words("--schema shop").ok();
    let result = done.json();
    let warnings = result["warnings"].to_string();
    for name in [
        "account welcome",
        "staff_only",
        "view login.staff",
        "column login.account tier",
    ] {
        assert!(warnings.contains(name), "{name}: {warnings}");
    }
    let created = result["created"].as_array().unwrap();
    for label in [
        "table shop.profile",
        "index login.doubled",
        "default login.account n",
    ] {
        assert!(created.contains(&label.into()), "{label}: {created:?}");
    }
    assert_same(&expected, &source);
}

#[test]
fn a_schema_gets_back_the_indexes_triggers_and_defaults_that_its_live_tables_lack() {
    for major in [13, 18] {
        let server = Postgres::start(major);
        let bucket = Bucket::new();
        let source = server.create(
            "app",
            "CREATE TABLE t (id serial PRIMARY KEY, n int DEFAULT 3 CHECK (n > 0));
             CREATE TABLE child (t int REFERENCES t);
             INSERT INTO t DEFAULT VALUES; CREATE INDEX by_n ON t (n);
             CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
             CREATE TRIGGER before BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f();
             CREATE TABLE log (n int) PARTITION BY LIST (n);
             CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
             CREATE INDEX log_n ON log (n)",
        );
        let backup = bucket.backup_of(&source, "");
        server.sql(
            "app",
            "INSERT INTO t DEFAULT VALUES; CREATE TABLE log_2 PARTITION OF log FOR VALUES IN (2)",
        );
        server.sql("postgres", "CREATE DATABASE expected TEMPLATE app");
        server.sql(
            "app",
            "DROP INDEX by_n, log_n; DROP TRIGGER before ON t; DROP SEQUENCE t_id_seq CASCADE;
             ALTER TABLE t DROP CONSTRAINT t_pkey CASCADE, DROP CONSTRAINT t_n_check,
                 ALTER n DROP DEFAULT",
        );
        restore(&backup, &source)
            .words("--schema public")
            .ok()
            .says(&["index public.by_n", "was moved on to 2"]);
        assert_same(&server.url("expected"), &source);
        restore(&backup, &source)
            .words("--schema public")
            .fails(&["has all of those tables"]);
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_table_of_2000_partitions_comes_back_into_the_live_database() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("many-partitions-live");
    let backup = bucket.backup_of(&source, "");
    restore(&backup, &server.url("copy")).ok();
    let live = server.create("live", "");
    assert_eq!(
        restore(&backup, &live).words("--table log").json()["rows"],
        20
    );
    assert_same(&source, &server.url("copy"));
    assert_same(&source, &live);
}

#[test]
fn an_object_of_any_kind_that_the_live_database_has_is_left_as_it_is() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("clerk", "");
    server.role("reader", "");
    let source = server.load("app", "migrated.sql", "");
    server.sql(
        "app",
        "CREATE TEXT SEARCH DICTIONARY plain (TEMPLATE = simple);
         CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
         CREATE TABLE lost (line text); CREATE INDEX ON lost USING gin (to_tsvector('words', line))",
    );
    server.sql("postgres", "CREATE DATABASE live TEMPLATE app");
    server.sql("live", "DROP TABLE lost");
    let live = server.url("live");
    let restoring = restore(&bucket.backup_of(&source, ""), &live);
    let result = restoring.words("--schema public --schema lib").json();
    assert_eq!(result["created"], serde_json::json!(["table public.lost"]));
    assert_eq!(result["skipped"], serde_json::json!([]));
    assert_same(&source, &live);
}

#[test]
fn what_is_not_safe_to_put_back_is_listed_with_its_sql() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("other", "");
    let source = server.create(
        "app",
        "CREATE FUNCTION positive(int) RETURNS bool IMMUTABLE RETURN $1 > 0;
         CREATE FUNCTION book() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN new; END';
         CREATE TABLE pay (id int GENERATED ALWAYS AS IDENTITY);
         CREATE TRIGGER book AFTER INSERT ON pay EXECUTE FUNCTION book();
         CREATE POLICY open ON pay USING (true);
         CREATE SEQUENCE number;
         CREATE TABLE invoice (number text DEFAULT 'A' || nextval('number'));
         CREATE SCHEMA own AUTHORIZATION other CREATE TABLE t (n int CHECK (public.positive(n)))",
    );
    let backup = bucket.backup_of(&source, "");
    server.sql(
        "app",
        "ALTER TRIGGER book ON pay RENAME TO booking; ALTER TABLE pay ALTER id DROP IDENTITY;
         DROP POLICY open ON pay; CREATE POLICY closed ON pay USING (false);
         DROP FUNCTION positive CASCADE; DROP SEQUENCE number CASCADE",
    );
    restore(&backup, &source)
        .words("--schema public")
        .ok()
        .says(&[
            "CREATE TRIGGER book",
            "CREATE POLICY open",
            "ADD GENERATED ALWAYS AS IDENTITY",
            "ADD CONSTRAINT t_n_check",
            "\"number\" may repeat values",
        ]);
    let counts = "SELECT (SELECT count(*) FROM pg_trigger), (SELECT count(*) FROM pg_policy),
                         count(*) FROM pg_constraint WHERE conname = 't_n_check'";
    assert_eq!(server.sql("app", counts), "1|1|0");
}

#[test]
fn what_a_restored_table_cannot_get_in_a_live_database_never_passes_in_silence() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("app", "");
    let source = server.create(
        "app",
        "ALTER DATABASE app OWNER TO app; CREATE FUNCTION helper() RETURNS int RETURN 1;
         SET ROLE app; CREATE TABLE blocked (); CREATE TABLE line (id int, n int);
         CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM helper() FROM blocked; RETURN new; END';
         CREATE TABLE t (id int PRIMARY KEY, name text);
         CREATE TRIGGER guard AFTER INSERT ON t EXECUTE FUNCTION guard();
         CREATE VIEW sums AS SELECT t.name, sum(n) FROM t JOIN line USING (id) GROUP BY t.id",
    );
    let backup = bucket.backup_of(&source, "");
    server.sql(
        "app",
        "DROP TABLE t, blocked CASCADE; DROP FUNCTION helper; ALTER TABLE line RENAME n TO m",
    );
    let restoring = restore(&backup, &server.url_as("app", "app"));
    restoring.words("--table t").ok().says(&[
        "could not put back function public.helper()",
        "the database lacks: table public.blocked",
        "CREATE OR REPLACE VIEW public.sums",
    ]);
    server
        .environment(run("psql app --command").arg("TABLE sums"))
        .fails(&["could not finish this view"]);
}

#[test]
fn a_restored_object_gets_none_of_the_targets_default_privileges() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("anon", "");
    let defaults = ["TABLES", "SEQUENCES", "FUNCTIONS", "TYPES", "SCHEMAS"]
        .map(|kind| format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON {kind} TO anon;"))
        .concat();
    let source = server.create(
        "app",
        &format!(
            "CREATE SCHEMA vault; CREATE TYPE vault.kind AS ENUM ();
             CREATE TABLE vault.secret (id serial PRIMARY KEY, kind vault.kind);
             CREATE VIEW vault.kinds AS SELECT kind FROM vault.secret GROUP BY id;
             CREATE PROCEDURE vault.open(n int, vault.kind[]) LANGUAGE sql AS '';
             CREATE FUNCTION vault.\"All\"() RETURNS SETOF vault.secret SECURITY DEFINER
                 LANGUAGE sql AS 'TABLE vault.secret';
             REVOKE ALL ON FUNCTION vault.\"All\" FROM PUBLIC; {defaults}"
        ),
    );
    let backup = bucket.backup_of(&source, "");
    for (name, flags) in [("empty", ""), ("live", "--schema vault")] {
        let target = server.create(name, &defaults);
        restore(&backup, &target).words(flags).ok();
        assert_same(&source, &target);
    }
}

#[test]
fn a_schema_gets_its_extensions_back_and_nothing_that_was_only_renamed() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let long = "x".repeat(60);
    let source = server.create(
        "app",
        &format!(
            "CREATE EXTENSION pg_trgm; CREATE EXTENSION pgcrypto;
             CREATE TABLE {long} (identifier int PRIMARY KEY);
             CREATE TABLE t (n int CONSTRAINT key REFERENCES {long} CONSTRAINT small CHECK (n < 9),
                             line text);
             CREATE INDEX alike ON t USING gin (line gin_trgm_ops);
             CREATE INDEX plain ON t (n); CREATE UNIQUE INDEX once ON t (n)"
        ),
    );
    let backup = bucket.backup_of(&source, "");
    server.sql(
        "app",
        "ALTER TABLE t RENAME CONSTRAINT key TO a; ALTER TABLE t RENAME CONSTRAINT small TO b;
         ALTER INDEX plain RENAME TO c",
    );
    let before = server.reference("app", "before");
    server.sql(
        "app",
        "DROP EXTENSION pg_trgm, pgcrypto CASCADE; DROP INDEX once",
    );
    let result = restore(&backup, &source).words("--schema public").json();
    assert_eq!(result["skipped"], serde_json::json!([]));
    assert!(
        !result["warnings"].to_string().contains("also lacks"),
        "{result}"
    );
    assert_same(&before, &source);
}
