//! What a backup cannot hold, and how it says so.

use std::sync::Mutex;

use serde_json::json;

use crate::harness::{
    Asked, Bucket, Postgres, Relay, Verdict, assert_same, read_object, restore, run, same, text,
};

#[test]
fn what_the_login_cannot_see_is_named_by_the_backup_and_by_its_restore() {
    for major in [13, 18] {
        let server = Postgres::start(major);
        let bucket = Bucket::new();
        server.role("nightly", "");
        let script = "
            CREATE EXTENSION postgres_fdw;
            CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw;
            CREATE USER MAPPING FOR postgres SERVER far OPTIONS (user 'u', password 'made-up');
            CREATE TABLE invoice AS SELECT 1 AS id;
            GRANT SELECT ON invoice TO nightly;
            CREATE SUBSCRIPTION feed CONNECTION 'host=127.0.0.1 port=1' PUBLICATION feed
                WITH (connect = false, slot_name = NONE)";
        let whole = server.create("app", script);
        let source = server.url_as("nightly", "app");
        let phrases = [
            "user mappings",
            "postgres for server far",
            "subscriptions",
            "feed",
        ];
        let backup = bucket.back_up(&source, "").ok().says(&phrases).json();
        assert_eq!(backup["warnings"].as_array().unwrap().len(), 2, "{backup}");
        let url = text(&backup["url"]);
        restore(url, &server.url("copy")).ok().says(&phrases);

        let part = restore(url, &server.url("part"))
            .words("--table invoice")
            .json();
        assert_eq!(part["warnings"], json!([]));
        for (login, flags) in [(&whole, ""), (&source, "--table invoice")] {
            assert_eq!(bucket.back_up(login, flags).json()["warnings"], json!([]));
        }
    }
}

#[test]
fn a_login_that_reads_all_data_still_misses_mappings_and_subscriptions() {
    let server = Postgres::start(18);
    let source = server.load_case("user-mapping-options-lost");
    let bucket = Bucket::new();
    let backup = bucket.back_up(&server.url_as("nightly", "src"), "").ok();
    let backup = backup.says(&["user mappings", "subscriptions"]).json();
    restore(text(&backup["url"]), &server.url("copy")).ok();
    let compared = same("", &source, &server.url("copy")).fails(&[]);
    compared.says(&["user mapping far postgres", "subscription feed"]);
}

#[test]
fn the_warnings_of_pg_dump_are_passed_on_unless_they_do_not_apply() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    // An extension's table that refers to itself gets pg_dump's warning about --data-only, and a
    // cast with no method gets another.
    let script = "
        CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node);
        CREATE EXTENSION citext;
        ALTER EXTENSION citext ADD TABLE node;
        UPDATE pg_extension SET extconfig = ARRAY['node'::regclass], extcondition = ARRAY['']
            WHERE extname = 'citext';
        CREATE TYPE mood AS ENUM ();
        CREATE CAST (mood AS int) WITH INOUT;
        UPDATE pg_cast SET castmethod = '?' WHERE castsource = 'mood'::regtype";
    let source = server.create("app", script);
    server
        .environment(run("pg_dump app"))
        .ok()
        .says(&["circular foreign-key"]);
    assert_eq!(
        bucket.back_up(&source, "").json()["warnings"],
        json!(["database \"app\": pg_dump: bogus value in pg_cast.castmethod field"])
    );
}

#[test]
fn roles_are_dumped_without_passwords_if_the_server_refuses_what_it_said_it_allows() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.role("nightly", "");
    server.create("app", "GRANT SELECT ON pg_authid TO nightly");
    let admin = Mutex::new(server.session("app"));
    let relay = Relay::watching(server.port, move |asked| {
        if matches!(asked, Asked::Statement { sql, .. } if sql.contains("FROM pg_authid")) {
            admin
                .lock()
                .unwrap()
                .sql("REVOKE SELECT ON pg_authid FROM nightly");
        }
        Verdict::Pass
    });
    let backup = bucket
        .back_up(&relay.route(&server.url_as("nightly", "app")), "")
        .ok()
        .says(&["without their passwords", "permission denied"])
        .json();
    let roles = read_object(&format!("{}/roles.sql", text(&backup["url"])));
    let roles = String::from_utf8(roles).unwrap();
    assert!(
        roles.contains("CREATE ROLE nightly") && !roles.contains("PASSWORD"),
        "{roles}"
    );
}

/// Runs a script in which `é` stands for its one byte in LATIN1.
fn run_as_latin1(server: &Postgres, database: &str, script: &str) {
    let bytes = Vec::from_iter(script.chars().map(|character| character as u8));
    let psql = run("psql -Xq -v ON_ERROR_STOP=1").arg(server.url(database));
    psql.env("PGCLIENTENCODING", "SQL_ASCII").input(bytes).ok();
}

const CREATE_LEGACY: &str =
    "CREATE DATABASE legacy ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0";

#[test]
fn a_sql_ascii_name_that_is_not_utf8_is_refused_with_that_cause() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.sql("postgres", CREATE_LEGACY);
    let script = "
        CREATE SCHEMA sé; CREATE TABLE té (); CREATE TABLE t (cé int);
        CREATE MATERIALIZED VIEW mé AS SELECT; CREATE TYPE eé AS ENUM (); CREATE ROLE ré;
        COMMENT ON DATABASE legacy IS 'é'; ALTER DATABASE legacy SET app.key = 'sécret'";
    run_as_latin1(&server, "legacy", script);
    let refused = bucket.back_up(&server.url("legacy"), "").fails(&[
        "SQL_ASCII, and these are not valid UTF-8",
        r"schema s\xe9",
        r"public.t\xe9",
        r"column public.t.c\xe9",
        r"public.m\xe9",
        r"type e\xe9",
        r"role r\xe9",
        "the comment on the database",
        "setting app.key",
    ]);
    assert!(!refused.err.contains("cret"), "{}", refused.err);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn other_sql_ascii_text_comes_back_byte_for_byte() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.sql("postgres", CREATE_LEGACY);
    let script = "
        CREATE TYPE mood AS ENUM ('é');
        CREATE TABLE t (v text DEFAULT 'é' CONSTRAINT ké CHECK (v <> 'éé'), m mood);
        INSERT INTO t VALUES ('é', 'é');
        CREATE INDEX ié ON t (v); COMMENT ON TABLE t IS 'é';
        CREATE VIEW vé AS SELECT v AS cé FROM t;
        CREATE FUNCTION fé() RETURNS text LANGUAGE sql AS $$ SELECT 'é' $$;
        CREATE DATABASE dé";
    run_as_latin1(&server, "legacy", script);
    server.sql("legacy", "CREATE TABLE utf8_é (é int)");
    let backup = bucket.backup_of(&server.url("legacy"), "--incremental");
    restore(&backup, &server.url("copy")).ok();
    let dump = |name| {
        let pg_dump = run("pg_dump --restrict-key=same").arg(name);
        server
            .environment(pg_dump)
            .ok()
            .bytes
            .escape_ascii()
            .to_string()
    };
    assert_eq!(dump("copy"), dump("legacy"));

    // Only a backup that must have the database with such a name is refused.
    let other = server.create("other", "CREATE TABLE t ()");
    restore(&bucket.backup_of(&other, ""), &server.url("other_copy")).ok();
    assert_same(&other, &server.url("other_copy"));
    bucket
        .back_up(&other, "--all-databases")
        .fails(&["the name of database", "not valid UTF-8"]);
}
