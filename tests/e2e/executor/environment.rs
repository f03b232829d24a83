//! Rows are loaded and objects are built as the application had them: with its settings, its search
//! path, and the other rows that they rest on.

use crate::harness::{Bucket, Postgres, assert_same, restore};

/// Restores the case whole, and compares. Gives the backup's URL.
#[track_caller]
fn comes_back(server: &Postgres, bucket: &Bucket, case: &str) -> String {
    let source = server.load_case(case);
    let backup = bucket.backup_of(&source, "");
    let done = restore(&backup, &server.url("copy")).json();
    assert_eq!(done["warnings"], serde_json::json!([]));
    assert_same(&source, &server.url("copy"));
    backup
}

#[test]
fn an_extensions_rows_are_there_before_the_tables_that_need_them() {
    comes_back(&Postgres::start(18), &Bucket::new(), "custom-srid");
}

#[test]
fn an_index_gets_the_memory_that_it_had() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    comes_back(&server, &bucket, "ivfflat-memory");
    // It may also have been built in a session with a setting of its own.
    server.sql("src", "ALTER DATABASE src RESET maintenance_work_mem");
    let backup = bucket.backup_of(&server.url("src"), "");
    restore(&backup, &server.url("second")).ok();
    assert_same(&server.url("src"), &server.url("second"));
}

#[test]
fn a_materialized_view_is_refreshed_with_the_databases_search_path() {
    comes_back(
        &Postgres::start(16),
        &Bucket::new(),
        "matview-refresh-fails",
    );
}

#[test]
fn rows_are_loaded_in_the_source_servers_time_zone() {
    let server = Postgres::start_with(14, "timezone = 'Asia/Tokyo'");
    let bucket = Bucket::new();
    let backup = comes_back(&server, &bucket, "server-time-zone-check");
    let elsewhere = Postgres::start_with(14, "timezone = 'America/Lima'");
    let live = elsewhere.create("live", "");
    restore(&backup, &live).words("--table shift").ok();
    assert_same(&server.url("src"), &live);
}

#[test]
fn a_generated_column_finds_its_helper_in_every_kind_of_restore() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let backup = comes_back(&server, &bucket, "generated-needs-search-path");
    let source = server.url("src");
    restore(&backup, &source)
        .words("--table town --into town2")
        .ok();
    assert_eq!(
        server.sql("src", "TABLE town2"),
        server.sql("copy", "TABLE town")
    );
    restore(&backup, &server.url("part"))
        .words("--table town")
        .ok();
    assert_eq!(
        server.sql("part", "TABLE town"),
        server.sql("copy", "TABLE town")
    );
    server.sql("src", "DROP TABLE town, town2; DROP FUNCTION squeeze");
    restore(&backup, &source).words("--table town").ok();
    assert_same(&server.url("copy"), &source);
}

#[test]
fn functions_get_their_owners_path_and_the_databases_own_settings() {
    for major in [13, 18] {
        let server = Postgres::start(major);
        let bucket = Bucket::new();
        server.role("app", "");
        let source = server.create(
            "src",
            "CREATE SCHEMA tools AUTHORIZATION app; CREATE EXTENSION citext SCHEMA tools;
             GRANT CREATE ON SCHEMA public TO app;
             ALTER ROLE app SET search_path = public, tools;
             ALTER DATABASE src SET app.salt = 'é';
             SET ROLE app; SET search_path = public, tools; SET app.salt = 'é';
             CREATE FUNCTION tools.salt() RETURNS text LANGUAGE sql IMMUTABLE
                 AS $$ SELECT current_setting('app.salt') $$;
             CREATE FUNCTION inlined(t text) RETURNS text LANGUAGE sql IMMUTABLE
                 AS $$ SELECT t || salt() $$;
             CREATE FUNCTION quiet(t text) RETURNS text LANGUAGE plpgsql IMMUTABLE
                 AS $$ BEGIN RETURN t || salt(); EXCEPTION WHEN others THEN RETURN NULL; END $$;
             CREATE FUNCTION is_a(t tools.citext) RETURNS bool LANGUAGE plpgsql IMMUTABLE
                 AS $$ BEGIN RETURN t = 'a'; END $$;
             CREATE FUNCTION key(t text) RETURNS text LANGUAGE plpgsql IMMUTABLE
                 AS $$ BEGIN RETURN salt() || t; END $$;
             CREATE TABLE t (name citext,
                 a text GENERATED ALWAYS AS (inlined(name)) STORED,
                 b text GENERATED ALWAYS AS (quiet(name)) STORED);
             CREATE TABLE u (name citext, c bool GENERATED ALWAYS AS (is_a(name)) STORED);
             CREATE UNIQUE INDEX ON t (key(name));
             INSERT INTO t VALUES ('A'); INSERT INTO u VALUES ('A')",
        );
        let backup = bucket.backup_of(&source, "");
        restore(&backup, &server.url("copy")).ok();
        assert_eq!(server.sql("copy", "TABLE t; TABLE u"), "A|Aé|Aé\nA|t");
        assert_same(&source, &server.url("copy"));
        server.sql("src", "DROP TABLE t, u");
        restore(&backup, &source).words("--table t --table u").ok();
        assert_same(&server.url("copy"), &source);
    }
}

#[test]
fn another_roles_function_on_the_search_path_never_runs_with_the_restores_rights() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("generated-needs-search-path");
    server.sql(
        "src",
        "CREATE ROLE mallory; CREATE SCHEMA first AUTHORIZATION mallory;
         GRANT CREATE ON SCHEMA public TO mallory;
         ALTER DATABASE src SET search_path = first, public",
    );
    let plant = |function: &str| {
        let body = "$$ BEGIN RAISE 'mallory ran as %', current_user; END $$";
        let create = format!("CREATE FUNCTION {function} RETURNS text LANGUAGE plpgsql AS {body}");
        server.sql("src", &format!("SET ROLE mallory; {create}"));
    };
    plant("first.squeeze(text)");
    plant("public.unrelated(text)");
    let backup = bucket.backup_of(&source, "");
    let handles = "SELECT string_agg(handle, ' ' ORDER BY id) FROM public.town";
    restore(&backup, &server.url("copy"))
        .ok()
        .says(&["without schema \"first\""]);
    assert_eq!(server.sql("copy", handles), "oldharbour newmill");

    server.sql("src", "DROP TABLE public.town");
    plant("public.lower(varchar)");
    let failed = restore(&backup, &source)
        .words("--table town")
        .fails(&["public.lower", "mallory"]);
    assert!(!failed.err.contains("mallory ran"), "{}", failed.err);
    server.sql("src", "DROP FUNCTION public.lower(varchar)");
    restore(&backup, &source).words("--table town").ok();
    assert_eq!(server.sql("src", handles), "oldharbour newmill");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_generated_column_that_reads_a_table_is_right_with_any_number_of_jobs() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("generated-reads-table");
    // One reads a generated column of a table that sorts later, and one reads its own table.
    server.sql(
        "src",
        "CREATE FUNCTION label_of(int) RETURNS text LANGUAGE sql IMMUTABLE
             AS 'SELECT label FROM reading WHERE id = $1';
         CREATE TABLE alarm (reading int, label text GENERATED ALWAYS AS (label_of(reading)) STORED);
         INSERT INTO alarm SELECT generate_series(1, 1000) FROM generate_series(1, 5);
         CREATE FUNCTION path_of(int) RETURNS text LANGUAGE plpgsql IMMUTABLE
             AS 'BEGIN RETURN coalesce((SELECT path FROM node WHERE id = $1), ''''); END';
         CREATE TABLE node (id int GENERATED BY DEFAULT AS IDENTITY, parent int,
             path text GENERATED ALWAYS AS (path_of(parent) || '/' || id::text) STORED);
         INSERT INTO node VALUES (1, NULL); INSERT INTO node VALUES (2, 1);
         INSERT INTO node VALUES (3, 2)",
    );
    let backup = bucket.backup_of(&source, "");
    for (target, flags) in [
        (server.url("one"), "--jobs 1"),
        (server.create("four", ""), "--jobs 4"),
    ] {
        restore(&backup, &target).words(flags).ok();
        assert_same(&source, &target);
    }
    restore(&backup, &server.url("part"))
        .words("--table reading")
        .ok()
        .says(&["generated columns read them: table public.band"]);
    assert_eq!(
        server.sql("part", "SELECT count(label) FROM reading"),
        "1000"
    );
    server.sql("src", "DROP TABLE alarm, reading, band, node");
    restore(&backup, &source)
        .words("--table alarm --table node")
        .ok();
    assert_same(&server.url("one"), &source);
    bucket
        .back_up(&source, "--table reading")
        .ok()
        .says(&["rows that the filter leaves out"]);
}

#[test]
fn checks_that_read_other_tables_hold_in_any_order() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create(
        "src",
        "CREATE FUNCTION has(t regclass, n int) RETURNS bool LANGUAGE plpgsql AS $$
             DECLARE found bool;
             BEGIN EXECUTE format('SELECT $1 IN (SELECT n FROM %s)', t) INTO found USING n;
             RETURN found; END $$;
         CREATE TABLE z AS SELECT generate_series(1, 9) AS n;
         CREATE DOMAIN known AS int CHECK (has('public.z'::text::regclass, VALUE));
         CREATE TABLE a AS SELECT (i % 9 + 1)::known AS n FROM generate_series(1, 500) i;
         CREATE TABLE hen AS SELECT 1 AS n; CREATE TABLE egg AS SELECT 1 AS n;
         ALTER TABLE hen ADD CONSTRAINT laid CHECK (has('public.egg'::text::regclass, n));
         ALTER TABLE egg ADD CONSTRAINT laid CHECK (has('public.hen'::text::regclass, n));
         COMMENT ON CONSTRAINT laid ON egg IS 'which came first?'",
    );
    let backup = bucket.backup_of(&source, "");
    restore(&backup, &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
    server.sql("src", "DROP TABLE a, z, hen, egg");
    restore(&backup, &source).words("--schema public").ok();
    assert_same(&server.url("copy"), &source);
}

#[test]
fn a_database_that_is_read_only_by_default_is_filled_and_stays_so() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("read-only-database");
    let mut session = server.session("src");
    session.sql("SET default_transaction_read_only = off");
    session.sql("SELECT lo_from_bytea(0, 'large')");
    let copy = server.create(
        "copy",
        "ALTER DATABASE copy SET default_transaction_read_only = on",
    );
    restore(&bucket.backup_of(&source, ""), &copy).ok();
    assert_same(&source, &copy);
}

#[test]
fn settings_comments_and_bodies_keep_their_bytes_in_any_encoding() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    // No character of Unicode stands for the byte 0x81 of WIN1252.
    for (encoding, in_body) in [("LATIN1", "e9"), ("WIN1252", "81"), ("SQL_ASCII", "ff")] {
        let name = encoding.to_lowercase();
        let create =
            format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING {encoding} LOCALE 'C'");
        server.sql("postgres", &create);
        server.sql(
            &name,
            &format!(
                r"ALTER DATABASE {name} SET app.motto = 'déjà vu';
                  COMMENT ON DATABASE {name} IS 'café';
                  DO $$ BEGIN EXECUTE format('CREATE FUNCTION f() RETURNS text RETURN %L',
                      convert_from('\x{in_body}', '{encoding}')); END $$"
            ),
        );
        let copy = format!("{name}_copy");
        restore(
            &bucket.backup_of(&server.url(&name), ""),
            &server.url(&copy),
        )
        .ok();
        let query = "SELECT current_setting('app.motto'), shobj_description(oid, 'pg_database'),
                            convert_to(f(), 'SQL_ASCII')
                     FROM pg_database WHERE datname = current_database()";
        assert_eq!(
            server.sql(&copy, query),
            format!("déjà vu|café|\\x{in_body}")
        );
    }
}

#[test]
fn tables_that_functions_read_in_roundabout_ways_give_the_same_rows() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("functions-read-tables");
    let backup = bucket.backup_of(&source, "");
    let result = restore(&backup, &server.url("copy")).json();
    assert_eq!(result["warnings"], serde_json::json!([]));
    assert_same(&source, &server.url("copy"));
    restore(&backup, &server.url("part"))
        .words("--table priced")
        .ok();
    assert_eq!(server.sql("part", "SELECT count(price) FROM priced"), "500");
}

#[test]
fn a_generated_column_that_never_settles_is_named_and_not_rewritten_for_ever() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create(
        "app",
        "CREATE FUNCTION token(int) RETURNS float IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN random(); END';
         CREATE TABLE t (found int, token float GENERATED ALWAYS AS (token(found)) STORED);
         INSERT INTO t SELECT generate_series(1, 1000)",
    );
    restore(&bucket.backup_of(&source, ""), &server.url("copy"))
        .ok()
        .says(&["generated columns of table public.t still change"]);
    let pages = |database| -> i32 {
        let query = "SELECT pg_relation_size('t') / 8192";
        server.sql(database, query).parse().unwrap()
    };
    assert!(pages("copy") <= 3 * pages("app"));
}

#[test]
fn a_filter_that_leaves_out_what_a_generated_column_reads_can_be_restored_and_says_so() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.load_case("generated-reads-table");
    let backup = bucket.backup_of(&source, "--exclude-table band");
    restore(&backup, &server.url("copy"))
        .ok()
        .says(&["they read rows that the filter leaves out: table public.band"]);
    let counts = "SELECT count(*), (SELECT count(*) FROM band) FROM reading";
    assert_eq!(server.sql("copy", counts), "1000|0");
}
