//! The restores that people need, through the plugin.

use serde_json::json;

use crate::harness::{
    Bucket, Namespace, Postgres, Scene, Terminal, assert_says, date, template, text, wait_until,
};

#[test]
fn a_table_is_found_by_time_and_comes_back() {
    let Scene {
        namespace, server, ..
    } = &Scene::new(1);
    namespace.pg("backup create good").ok();
    let now = || date("now", "%FT%TZ");
    let taken = now();
    wait_until("the next second", || now() > taken);
    let accident = now();
    server.sql(
        "app",
        "DROP TABLE invoices; CREATE TABLE since AS SELECT 1 AS n",
    );
    namespace.pg("backup create bad").ok();
    namespace
        .pg("backup create part --exclude-table-data since")
        .ok();
    namespace
        .pg("backup describe good")
        .ok()
        .says(&["Largest:", "public.invoices   7,500 rows"]);
    namespace
        .pg("backup describe part")
        .ok()
        .says(&["--exclude-table-data \"since\""]);
    namespace
        .pg("restore create --before 2h")
        .fails(&["no good backup", "from before"]);
    let wall_clock = date("9 hours", "%FT%R");
    let in_tokyo = namespace
        .pg(&format!("restore create --before {wall_clock} --dry-run"))
        .env("TZ", "JST-9");
    in_tokyo.ok().says(&[
        "in the FUTURE",
        ":00 UTC (",
        "+09:00 local time)",
        &format!("--before {wall_clock}:00+09:00"),
    ]);
    namespace
        .pg("restore create --backup latest --table invoices")
        .fails(&["latest is backup \"bad\"", "no table", "--before"]);
    namespace
        .pg(&format!(
            "restore create --before {accident} --table invoices"
        ))
        .ok()
        .says(&["backup \"good\"", "restored 7,500 rows"]);
    assert_eq!(
        server.sql("app", "SELECT count(*) FROM invoices, since"),
        "7500"
    );
}

#[test]
fn replacing_needs_permission_asks_first_and_is_not_done_again_later() {
    let server = Postgres::start_with(18, "wal_level = logical");
    let bucket = Bucket::new();
    server.create("app", "CREATE TABLE t AS SELECT 1 AS n");
    server.sql(
        "app",
        "SELECT pg_create_logical_replication_slot('feed', 'pgoutput')",
    );
    let namespace = Namespace::with(&server, "app", &bucket);
    namespace.pg("backup create b").ok();
    let spec = |limit: Option<&str>| {
        json!({
            "source": {"backup": "b"},
            "replace": true,
            "startBefore": limit,
        })
    };
    namespace
        .pg("restore create --backup b --replace --yes")
        .fails(&["does not allow", "connection set"]);
    namespace
        .put("Restore", "forever", spec(None))
        .fails(&["replace needs startBefore"]);
    namespace
        .put("Restore", "unconfirmed", spec(Some("2999-01-01T00:00:00Z")))
        .ok();
    namespace.wait_for_reason("pgrestore/unconfirmed", "NotAllowed");

    namespace
        .patch("pgconnection/db", json!({"restore": {"allow": "Replace"}}))
        .ok();
    server.sql("app", "UPDATE t SET n = 2");
    server.create("app_pg_replaced_20200101_000000", "");
    let dropped = "The earlier copy \"app_pg_replaced_20200101_000000\" is DROPPED";
    namespace.pg("restore create --backup b --replace").fails(&[
        "with database \"app\"",
        "s ago)",
        dropped,
        "--yes",
    ]);
    let terminal = Terminal::start(
        200,
        &format!(
            "kubectl pg restore create r --backup b --replace -n {}",
            namespace.name
        ),
    );
    assert_says(
        &terminal.screen("Continue?"),
        &[
            "This REPLACES database \"app\"",
            "their consumers stop: feed",
        ],
    );
    terminal.press("y Enter");
    assert_says(
        &terminal.screen("exit 0"),
        &["the old one is kept as", "Take a new one"],
    );
    let result = namespace.wait_for_reason("pgrestore/r", "Succeeded");
    assert_says(
        &result,
        &[
            "from database \"app\" as it was ",
            "dropped the earlier copy \"app_pg_replaced_2020",
        ],
    );
    assert_eq!(
        server.sql("app", "UPDATE t SET n = n + 10 RETURNING n"),
        "11"
    );

    let limit = text(&namespace.get("pgrestore/r")["spec"]["startBefore"]).to_owned();
    let time = |when: &str| date(when, "%FT%TZ");
    assert!(limit <= time("1 hour"));
    namespace
        .put(
            "Restore",
            "again",
            spec(Some(&time(&format!("{limit} - 1 day")))),
        )
        .ok();
    namespace.wait_for_reason("pgrestore/again", "TooLate");
    assert_eq!(server.sql("app", "TABLE t"), "11");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn the_template_refreshes_stagings_own_database_and_never_production() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let elsewhere = Postgres::start(17);
    let namespace = Namespace::new();
    elsewhere.create(
        "app",
        "CREATE TABLE t AS SELECT 'real' AS v; CREATE ROLE boss; ALTER TABLE t OWNER TO boss",
    );
    server.create("staging", "CREATE TABLE stale ()");
    server.sql(
        "staging",
        "CREATE ROLE dev; ALTER DATABASE staging OWNER TO dev",
    );
    server.sql("staging", "REVOKE ALL ON DATABASE staging FROM PUBLIC");
    namespace.store("s3", &bucket.url(), "");
    namespace.connection("prod", &elsewhere, "app", "--allow-restore None");
    namespace.connection(
        "staging",
        &server,
        "staging",
        "--restore-from prod --allow-restore Replace",
    );
    namespace.pg("backup create --connection prod").ok();
    namespace
        .kubectl("apply -f -")
        .input(template("refresh-staging.yaml"))
        .ok();
    namespace
        .kubectl("create job now --from cronjob/pg-refresh")
        .ok();
    let job = namespace.wait_for("job/now", "its end", |job| {
        job["status"]["conditions"].is_array()
    });
    assert_eq!(
        job["status"]["failed"],
        json!(null),
        "{}",
        namespace.kubectl("logs job/now").finish().out
    );
    assert_eq!(
        server.sql(
            "staging",
            "SELECT v, to_regclass('stale'), to_regrole('boss') FROM t"
        ),
        "real||"
    );
    assert_eq!(
        server.sql(
            "staging",
            "SELECT datdba::regrole, datacl FROM pg_database WHERE datname = 'staging'"
        ),
        "dev|{dev=CTc/dev}"
    );

    let with_no_database =
        || namespace.pg("restore create --backup latest --from prod --to staging --replace --yes");
    with_no_database().ok().says(&[
        "goes into database \"app\"",
        "NOT into the connection's own database \"staging\"",
    ]);
    elsewhere.create("staging", "");
    elsewhere.sql("app", "UPDATE t SET v = 'newer'");
    namespace
        .patch("pgconnection/staging", json!({"port": elsewhere.port}))
        .ok();
    with_no_database().fails(&["the very database that was backed up", "--database staging"]);
    assert_eq!(elsewhere.sql("app", "TABLE t"), "newer");
    assert_eq!(elsewhere.databases(), ["app", "staging"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_guard_that_cannot_be_created_is_listed_with_the_sql_that_finishes_it() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    server.load_case("orphans-under-foreign-key");
    let namespace = Namespace::with(&server, "src", &bucket);
    namespace.pg("backup create b").ok();
    let restore = |flags: &str| namespace.pg(&format!("restore create --backup b {flags}"));
    restore("--database copy").fails(&["invoice_customer_fkey", "--keep-going"]);
    let sql = "VALIDATE CONSTRAINT invoice_customer_fkey;";
    restore("whole --database copy --keep-going")
        .ok()
        .says(&[sql]);
    namespace.pg("restore describe whole").ok().says(&[sql]);
    let skipped = &namespace.get("pgrestore/whole")["status"]["skipped"][0];
    assert_eq!(skipped["database"], "copy");
    assert_says(text(&skipped["cause"]), &["violates foreign key"]);
    assert_eq!(server.sql("copy", "SELECT count(*) FROM invoice"), "2");

    server.sql("src", "DROP TABLE invoice");
    restore("part --table invoice --keep-going")
        .ok()
        .says(&["created table public.invoice"]);
    let status = &namespace.get("pgrestore/part")["status"];
    assert_eq!(status["created"][0], "table public.invoice");
}
