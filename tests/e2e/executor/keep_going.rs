//! One object that cannot be created never costs the database, and is never passed over in silence.

use serde_json::Value;

use crate::harness::{Bucket, Fault, Postgres, Proxy, assert_same, restore, same, text};

fn objects(result: &Value) -> Vec<&str> {
    let skipped = result["skipped"].as_array().unwrap();
    skipped.iter().map(|one| text(&one["object"])).collect()
}

fn refusing_rows() -> Proxy {
    Proxy::new(|head| match head.contains("/data/") {
        true => Fault::Refuse(403, "AccessDenied"),
        false => Fault::None,
    })
}

#[test]
fn every_guard_that_fails_is_listed_at_once_and_the_flag_finishes_without_loading_again() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("orphans-under-foreign-key");
    server.sql(
        "src",
        "CREATE FUNCTION at_home(int) RETURNS int IMMUTABLE LANGUAGE sql
             AS $$ SELECT $1 * (current_database() = 'src')::int $$;
         CREATE UNIQUE INDEX once ON invoice (at_home(id));
         CREATE TABLE booking (day int CONSTRAINT ahead CHECK (at_home(day) > 0)) PARTITION BY LIST (day);
         CREATE TABLE booking_1 PARTITION OF booking DEFAULT;
         INSERT INTO booking VALUES (1)",
    );
    let backup = bucket.backup_of(&source, "");
    let copy = server.url("copy");
    let guards = [
        "invoice_customer_fkey",
        "index public.once",
        "ahead",
        "--keep-going",
    ];
    restore(&backup, &copy).fails(&guards);
    assert!(!server.databases().contains(&"copy".into()));

    let finishing = restore(&backup, &copy).arg("--keep-going");
    let result = finishing.through(&refusing_rows()).json();
    assert_eq!(server.databases(), ["copy", "src"]);
    assert_eq!(result["rows"], 4);
    assert_eq!(objects(&result).len(), 3);
    same("--rows-only", &source, &copy).ok();
    let not_valid =
        "SELECT string_agg(DISTINCT conname, ' ') FROM pg_constraint WHERE NOT convalidated";
    assert_eq!(server.sql("copy", not_valid), "ahead invoice_customer_fkey");

    // With the causes removed, the result's SQL finishes the work.
    for database in ["src", "copy"] {
        server.sql(
            database,
            "INSERT INTO customer VALUES (2);
             CREATE OR REPLACE FUNCTION at_home(int) RETURNS int IMMUTABLE RETURN $1",
        );
    }
    for skipped in result["skipped"].as_array().unwrap() {
        server.sql("copy", text(&skipped["sql"]));
    }
    assert_same(&source, &copy);
    let limit = "SELECT datconnlimit FROM pg_database WHERE datname = 'copy'";
    assert_eq!(server.sql("copy", limit), "-1");
}

#[test]
fn what_was_kept_is_finished_only_by_the_same_restore_and_only_if_it_is_whole() {
    let mut server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("orphans-under-foreign-key");
    server.sql("src", "CREATE UNLOGGED TABLE cache AS SELECT 1 AS n");
    let older = bucket.backup_of(&source, "");
    server.sql("src", "INSERT INTO cache VALUES (2)");
    let newer = bucket.backup_of(&source, "");
    let count = "SELECT count(*) FROM cache";

    restore(&older, &server.url("a")).fails(&["--keep-going"]);
    restore(&newer, &server.url("a")).arg("--keep-going").ok();
    assert_eq!(server.sql("a", count), "2");

    restore(&newer, &server.url("b")).fails(&["--keep-going"]);
    server.down("QUIT");
    server.up();
    restore(&newer, &server.url("b")).arg("--keep-going").ok();
    assert_eq!(server.sql("b", count), "2");

    restore(&older, &server.url("b"))
        .arg("--replace")
        .fails(&["--keep-going"]);
    assert_eq!(server.sql("b", count), "2");
    let finishing = restore(&older, &server.url("b")).words("--replace --keep-going");
    finishing.through(&refusing_rows()).ok();
    assert_eq!(server.sql("b", count), "1");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_constraint_whose_name_a_newer_major_takes_needs_the_flag() {
    let old = Postgres::start(16);
    let new = Postgres::start(18);
    let bucket = Bucket::new();
    let source = old.load_case("not-null-name-clash-18");
    let backup = bucket.backup_of(&source, "");
    for (target, flags) in [
        (new.url("copy"), ""),
        (new.create("empty", ""), ""),
        (new.create("live", ""), "--table room"),
    ] {
        restore(&backup, &target)
            .words(flags)
            .fails(&["room_kind_not_null", "--keep-going"]);
        let result = restore(&backup, &target)
            .words(flags)
            .arg("--keep-going")
            .json();
        assert_eq!(
            objects(&result),
            ["check constraint public.room room_kind_not_null"]
        );
        same("--rows-only", &source, &target).ok();
    }
}

#[test]
fn a_view_over_a_server_that_is_gone_is_a_warning() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let backup = bucket.backup_of(&server.load_case("matview-over-foreign-table"), "");
    for (database, flags) in [("copy", ""), ("part", "--schema public")] {
        let done = restore(&backup, &server.url(database)).words(flags).ok();
        let result = done
            .says(&["warning: could not restore", "public.cached"])
            .json();
        let sql = text(&result["skipped"][0]["sql"]);
        assert_eq!(sql, "REFRESH MATERIALIZED VIEW public.cached;");
        assert_eq!(server.sql(database, "TABLE invoice"), "1|500");
    }
}

#[test]
fn an_extension_can_be_left_out_and_then_costs_only_what_needs_it() {
    let source = Postgres::start(18);
    let target = Postgres::start(18);
    let bucket = Bucket::new();
    source.mock_extension("ids", "CREATE FUNCTION new_id() RETURNS int RETURN 7");
    let url = source.create(
        "app",
        "CREATE EXTENSION ids;
         CREATE TABLE t (id int DEFAULT new_id(), n int NOT NULL DEFAULT 1);
         INSERT INTO t DEFAULT VALUES;
         CREATE VIEW link AS SELECT new_id(), 'host=far password=hunter2' AS address;
         REVOKE ALL ON link FROM postgres",
    );
    let backup = bucket.backup_of(&url, "");
    let copy = || restore(&backup, &target.url("copy"));
    copy().fails(&["lacks extensions", "--exclude-extension ids"]);
    copy()
        .words("--exclude-extension idz")
        .fails(&["leaves out nothing", "has ids"]);
    copy()
        .words("--exclude-extension ids")
        .fails(&["1 object", "default public.t id"]);
    let done = copy().words("--exclude-extension ids --keep-going").ok();
    assert!(!(done.err.clone() + &done.out).contains("hunter2"));
    assert_eq!(
        objects(&done.json()),
        ["default public.t id", "view public.link"]
    );
    assert_eq!(
        target.sql("copy", "INSERT INTO t DEFAULT VALUES; TABLE t"),
        "7|1\n|1"
    );
}

#[test]
fn rows_that_cannot_be_loaded_are_never_a_success_and_never_replace_a_database() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create(
        "app",
        "CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql
             AS $$ SELECT $1 / (current_database() = 'app')::int $$;
         CREATE TABLE bad (n int, m int GENERATED ALWAYS AS (f(n)) STORED);
         INSERT INTO bad VALUES (1), (2);
         CREATE TABLE good AS SELECT 1 AS n",
    );
    let backup = bucket.backup_of(&source, "");
    let copy = server.url("copy");
    restore(&backup, &copy).fails(&["2 rows of table public.bad: division by zero"]);
    restore(&backup, &copy)
        .arg("--keep-going")
        .fails(&["WITHOUT 2 rows", "public.bad"]);
    assert_eq!(server.sql("copy", "TABLE good"), "1");

    restore(&backup, &source)
        .words("--replace --keep-going")
        .fails(&["a new database"]);
    let live = server.create("live", "");
    restore(&backup, &live)
        .words("--schema public --keep-going")
        .fails(&["a new database"]);
    assert_eq!(
        server.sql("live", "SELECT to_regclass('good') IS NULL"),
        "t"
    );
    assert_eq!(server.sql("app", "SELECT count(*) FROM bad"), "2");
    assert_eq!(server.databases(), ["app", "copy", "live"]);
}

#[test]
fn an_extensions_table_that_the_login_may_not_fill_is_named_and_costs_no_other_table() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("app", "CREATEDB");
    server.mock_extension(
        "units",
        "CREATE TABLE unit (name text); SELECT pg_extension_config_dump('unit', '');
         GRANT SELECT ON unit TO PUBLIC",
    );
    let source = server.create(
        "app",
        "CREATE EXTENSION units; INSERT INTO unit VALUES ('ell');
         ALTER DATABASE app OWNER TO app; SET ROLE app; CREATE TABLE t AS SELECT 1 AS n",
    );
    server.create(
        "copy",
        "ALTER DATABASE copy OWNER TO app; CREATE EXTENSION units",
    );
    restore(
        &bucket.backup_of(&source, ""),
        &server.url_as("app", "copy"),
    )
    .arg("--keep-going")
    .fails(&["WITHOUT 1 row", "permission denied for table unit"]);
    assert_eq!(server.sql("copy", "TABLE t"), "1");
}

#[test]
fn one_refused_object_among_hundreds_in_a_live_database_costs_no_other() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create(
        "app",
        "CREATE TABLE log (id int PRIMARY KEY) PARTITION BY LIST (id);
         DO $$ BEGIN FOR n IN 1..130 LOOP
             EXECUTE format('CREATE TABLE log_%s PARTITION OF log FOR VALUES IN (%1$s)', n);
         END LOOP; END $$;
         CREATE UNIQUE INDEX taken ON log_7 ((id + 1)); INSERT INTO log VALUES (7)",
    );
    let live = server.create("live", "CREATE SEQUENCE taken");
    let restoring = restore(&bucket.backup_of(&source, ""), &live);
    let result = restoring.words("--table log --keep-going").json();
    assert_eq!(objects(&result), ["index public.taken"]);
    server.sql("live", "DROP SEQUENCE taken");
    server.sql("live", text(&result["skipped"][0]["sql"]));
    assert_same(&source, &live);
}

#[test]
fn what_an_admin_may_not_give_away_or_revoke_costs_no_rows_and_shows_no_secret() {
    for major in [16, 18] {
        let server = Postgres::start(major);
        let bucket = Bucket::new();
        server.role("admin", "CREATEDB");
        server.role("other", "");
        let source = server.create(
            "app",
            "ALTER DATABASE app OWNER TO admin;
             SELECT lo_from_bytea(5000, 'abc'); ALTER LARGE OBJECT 5000 OWNER TO other;
             REVOKE EXECUTE ON FUNCTION pg_sleep(float) FROM PUBLIC;
             CREATE FUNCTION token() RETURNS int SET app.jwt = 'hunter2' RETURN 1;
             ALTER FUNCTION token OWNER TO admin",
        );
        let backup = bucket.backup_of(&source, "");
        let copy = || restore(&backup, &server.url_as("admin", "copy"));
        let failed = copy().fails(&[
            "large objects",
            "--keep-going",
            "could be revoked",
            "pg_sleep",
        ]);
        assert!(!failed.err.contains("hunter2"));
        let done = copy().arg("--keep-going").ok();
        let done = done.says(&[
            "ALTER LARGE OBJECT 5000 OWNER TO other",
            "function public.token",
        ]);
        assert!(!done.out.contains("hunter2"));
        assert_eq!(server.sql("copy", "SELECT lo_get(5000) = 'abc'"), "t");
    }
}

#[test]
fn a_failed_restore_into_an_empty_database_leaves_no_default_privileges() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("other", "");
    let source = server.load_case("orphans-under-foreign-key");
    server.sql(
        "src",
        "ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO other",
    );
    let backup = bucket.backup_of(&source, "");
    let empty = server.create("empty", "");
    restore(&backup, &empty).fails(&["--keep-going"]);
    restore(&backup, &empty).arg("--keep-going").ok();
    let rights = "CREATE TABLE later ();
        SELECT has_table_privilege('other', 'invoice', 'SELECT'),
               has_table_privilege('other', 'later', 'SELECT')";
    assert_eq!(server.sql("empty", rights), "f|t");
}

#[test]
fn a_refresh_that_times_out_is_a_warning() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create(
        "app",
        "CREATE FUNCTION remote() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
             IF current_database() <> 'app' THEN RAISE query_canceled; END IF; RETURN 1;
         END $$;
         CREATE MATERIALIZED VIEW cached AS SELECT remote()",
    );
    let result = restore(&bucket.backup_of(&source, ""), &server.url("copy")).json();
    assert_eq!(objects(&result), ["materialized view data public.cached"]);
}
