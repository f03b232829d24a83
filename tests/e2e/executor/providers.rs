//! Restores on servers as providers and operators set them up.

use crate::harness::{Bucket, Postgres, assert_same, restore};

/// As far as a restore can tell, this is pg_cron with `cron.database_name = app`.
pub const PG_CRON: &str = "
    DO $$ BEGIN
        IF current_database() <> 'app' THEN RAISE 'can only create extension in database app'; END IF;
    END $$;
    CREATE SCHEMA cron;
    CREATE TABLE cron.job (jobid serial PRIMARY KEY, command text);
    SELECT pg_extension_config_dump('cron.job', '');
    SELECT pg_extension_config_dump('cron.job_jobid_seq', '')";

/// Like TimescaleDB, it refuses a restore's statements unless it is told of the restore.
const TIMESCALE: &str = "
    CREATE FUNCTION timescaledb_pre_restore() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('ALTER DATABASE %I SET timescaledb.restoring = on', current_database());
        SET timescaledb.restoring = on;
    END $$;
    CREATE FUNCTION timescaledb_post_restore() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('ALTER DATABASE %I RESET timescaledb.restoring', current_database());
    END $$;
    CREATE SCHEMA _timescaledb_internal;
    CREATE SCHEMA _timescaledb_catalog;
    CREATE TABLE _timescaledb_catalog.metadata AS SELECT 'installed' AS key;
    SELECT pg_extension_config_dump('_timescaledb_catalog.metadata', '');
    CREATE FUNCTION merge() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER merge BEFORE INSERT ON _timescaledb_catalog.metadata
        FOR EACH ROW EXECUTE FUNCTION merge();
    CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        IF current_query() ~ 'ALTER TABLE ONLY'
           AND current_setting('timescaledb.restoring', true) IS DISTINCT FROM 'on' THEN
            RAISE 'ONLY option not supported on hypertable operations';
        END IF;
    END $$;
    CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse()";

#[test]
fn an_admin_who_is_no_superuser_restores_a_database_that_other_roles_own() {
    let server = Postgres::start(17);
    let bucket = Bucket::new();
    server.role("master", "CREATEDB CREATEROLE");
    let mut admin = server.session("postgres");
    admin.sql("SET ROLE master; CREATE ROLE app; CREATE ROLE report; GRANT app, report TO master");
    admin.sql("CREATE DATABASE shop OWNER app");
    // The role `report` may create in `public` only by a grant, and passes on a right of its own.
    server.sql(
        "shop",
        "SET ROLE app; CREATE TABLE orders AS SELECT 1 AS id;
         GRANT CREATE ON SCHEMA public TO report; GRANT SELECT ON orders TO report WITH GRANT OPTION;
         SET ROLE report; CREATE TABLE sums (id serial); GRANT SELECT ON orders TO PUBLIC",
    );
    let as_master = |database| server.url_as("master", database);
    let backup = bucket.backup_of(&as_master("shop"), "");
    let result = restore(&backup, &as_master("copy")).json();
    assert_eq!(result["warnings"], serde_json::json!([]));
    assert_same(&server.url("shop"), &server.url("copy"));
    restore(&backup, &as_master("shop")).arg("--replace").ok();
    assert_same(&server.url("shop"), &server.url("copy"));

    admin.sql("REVOKE report FROM master");
    restore(&backup, &as_master("again")).fails(&["GRANT report TO master", "--no-owner"]);
    restore(&backup, &as_master("again"))
        .arg("--keep-going")
        .ok()
        .says(&["the owner of table public.sums"]);
}

#[test]
fn a_providers_default_privileges_are_a_warning() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.load_case("default-privileges-of-another");
    let backup = bucket.backup_of(&server.url_as("app", "src"), "");
    restore(&backup, &server.url_as("app", "copy"))
        .ok()
        .says(&["warning: could not restore", "DEFAULT PRIVILEGES"]);
    assert_eq!(server.sql("copy", "SET ROLE viewer; TABLE invoice"), "1");
}

#[test]
fn an_operators_extension_that_the_owner_may_not_create_can_be_left_out() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("app", "CREATEDB");
    server.mock_extension("pgaudit", "");
    server.create(
        "app",
        "ALTER DATABASE app OWNER TO app; CREATE EXTENSION pgaudit;
         SET ROLE app; CREATE TABLE t AS SELECT 1 AS n",
    );
    let backup = bucket.backup_of(&server.url_as("app", "app"), "");
    let copy = server.url_as("app", "copy");
    restore(&backup, &copy).fails(&["permission denied", "--exclude-extension pgaudit"]);
    restore(&backup, &copy)
        .words("--exclude-extension pgaudit")
        .ok();
    server.sql("app", "DROP EXTENSION pgaudit");
    assert_same(&server.url("app"), &server.url("copy"));
}

#[test]
fn the_only_database_that_a_provider_admits_is_replaced_from_any_other() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("admin", "CREATEDB");
    server.create(
        "defaultdb",
        "ALTER DATABASE defaultdb OWNER TO admin; SET ROLE admin; CREATE TABLE t AS SELECT 1 AS n",
    );
    server.create("_aiven", "");
    server.set_access("host _aiven,postgres,template1 admin all reject\nhost all all all trust");
    let url = server.url_as("admin", "defaultdb");
    let backup = bucket.backup_of(&url, "");
    restore(&backup, &url)
        .arg("--replace")
        .fails(&["CREATE DATABASE maintenance"]);
    server.create("maintenance", "");
    server.sql("defaultdb", "TRUNCATE t");
    restore(&backup, &url).arg("--replace").ok();
    assert_eq!(server.sql("defaultdb", "TABLE t"), "1");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn pg_cron_comes_back_once_the_database_has_its_name_and_never_in_a_copy() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.mock_extension("pg_cron", PG_CRON);
    let url = server.create(
        "app",
        "CREATE EXTENSION pg_cron; INSERT INTO cron.job (command) VALUES ('VACUUM');
         CREATE VIEW jobs AS TABLE cron.job; CREATE TABLE t AS SELECT 1 AS n",
    );
    let backup = bucket.backup_of(&url, "");
    server.sql("postgres", "CREATE DATABASE before TEMPLATE app");
    assert_eq!(restore(&backup, &url).arg("--replace").json()["rows"], 2);
    assert_same(&server.url("before"), &url);
    server.sql("postgres", "DROP DATABASE app");
    restore(&backup, &url).ok();
    assert_same(&server.url("before"), &url);

    restore(&backup, &server.url("copy")).ok().says(&[
        "pg_cron and its jobs",
        "only create extension in database app",
    ]);
    assert_eq!(server.sql("copy", "TABLE t"), "1");
    restore(&backup, &server.url("part"))
        .words("--schema public")
        .ok()
        .says(&["only with a whole database: extension pg_cron"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn timescale_is_told_of_a_restore_and_its_tables_are_never_taken_apart() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.mock_extension("timescaledb", TIMESCALE);
    let source = server.create(
        "app",
        "CREATE EXTENSION timescaledb; CREATE TABLE metric (at int PRIMARY KEY);
         CREATE TABLE _timescaledb_internal.chunk () INHERITS (metric);
         INSERT INTO _timescaledb_internal.chunk VALUES (1); CREATE TABLE plain AS SELECT 1 AS n",
    );
    let backup = bucket.backup_of(&source, "");
    let prepared = server.create("prepared", "CREATE EXTENSION timescaledb");
    for target in [server.url("copy"), prepared] {
        restore(&backup, &target).ok();
        assert_same(&source, &target);
    }

    let part = |flags| restore(&backup, &server.url("part")).words(flags);
    part("--table metric").fails(&["TimescaleDB manages table public.metric"]);
    part("--schema public")
        .ok()
        .says(&["left out", "table public.metric"]);
    bucket
        .back_up(&source, "--exclude-table metric")
        .fails(&["only a part of TimescaleDB's data"]);
    bucket.back_up(&source, "--table plain").ok();

    server.sql(
        "app",
        "UPDATE pg_extension SET extversion = '0.9' WHERE extname = 'timescaledb'",
    );
    restore(&bucket.backup_of(&source, ""), &server.url("other")).fails(&["needs TimescaleDB 0.9"]);
}
