//! Restoring one table or schema: into a new database, into the live one, or under another name.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::harness::{Bucket, Fault, Gate, Postgres, Proxy, assert_same, flip_a_byte, restore};

pub const TABLES: &str = "
    SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class
    WHERE relkind IN ('r', 'p', 'v', 'm')
        AND relnamespace::regnamespace::text IN ('public', 'sales')";

/// A server that has `store.sql` in the databases `app` and `before`, and a backup's URL.
pub fn store(major: u32, bucket: &Bucket) -> (Postgres, String) {
    let server = Postgres::start(major);
    let backup = bucket.backup_of(&server.load("app", "store.sql", "-v ON_ERROR_STOP=1"), "");
    server.sql("postgres", "CREATE DATABASE before TEMPLATE app");
    (server, backup)
}

#[test]
fn a_table_comes_into_a_new_database_with_what_it_needs_and_only_its_chunks_are_read() {
    let bucket = Bucket::new();
    let (server, backup) = store(18, &bucket);
    let chunks_read = Arc::new(AtomicUsize::new(0));
    let counter = chunks_read.clone();
    let proxy = Proxy::new(move |head| {
        if head.contains("/data/") {
            counter.fetch_add(1, Relaxed);
        }
        Fault::None
    });
    let done = restore(&backup, &server.url("copy"))
        .words("--table orders")
        .through(&proxy)
        .ok();
    let done = done.says(&[
        "depend on other tables",
        "orders_customer_fkey",
        "refunds_order_year_fkey",
        "materialized view public.buyers",
    ]);
    assert_eq!(done.json()["rows"], 100);
    assert_eq!(chunks_read.load(Relaxed), 2);
    server.sql(
        "before",
        "DROP TABLE customers, refunds CASCADE; DROP TYPE unused; DROP EXTENSION hstore",
    );
    assert_same(&server.url("before"), &server.url("copy"));

    restore(&backup, &server.url("one"))
        .words("--table sales.orders_1")
        .ok()
        .says(&["without their rows", "table sales.orders"]);
    assert_eq!(
        server.sql("one", "SELECT count(*), max(year) FROM sales.orders"),
        "50|1"
    );
    restore(&backup, &server.url("whole"))
        .words("--schema sales")
        .ok();
    assert_same(&server.url("before"), &server.url("whole"));
    restore(&backup, &server.url("none"))
        .words("--table order")
        .fails(&["no table \"order\"", "sales.orders"]);
}

#[test]
fn what_was_dropped_comes_back_into_the_live_database_as_it_was() {
    for major in [13, 18] {
        let bucket = Bucket::new();
        let (server, backup) = store(major, &bucket);
        for (loss, part) in [
            (
                "DROP TABLE sales.orders CASCADE; DROP TYPE state",
                "--table sales.orders",
            ),
            ("DROP SCHEMA sales CASCADE", "--schema sales"),
            (
                "DROP TABLE customers, refunds CASCADE",
                "--table customers --table Refunds",
            ),
            (
                "DROP TABLE refunds; DROP TABLE sales.orders_2",
                "--table orders_2 --table refunds",
            ),
            ("DROP TABLE refunds", "--schema public"),
        ] {
            server.sql("app", loss);
            let done = restore(&backup, &server.url("app")).words(part).ok();
            assert!(
                !done.err.contains("could not"),
                "{major}, {loss}: {}",
                done.err
            );
            assert_same(&server.url("before"), &server.url("app"));
        }
    }
}

#[test]
fn every_awkward_schema_comes_back_into_the_live_database() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let backup = bucket.backup_of(&server.load("app", "awkward.sql", ""), "");
    server.sql("app", "DROP TABLE public.diary_1");
    restore(&backup, &server.url("app"))
        .words("--table diary_1")
        .fails(&["only through its parent", "--into"]);
    server.sql(
        "app",
        r#"DROP SCHEMA public, owned, a, "a.b", "Sales ""EU"" v1.2" CASCADE"#,
    );
    let schemas = "--schema public --schema owned --schema a --schema a.b --schema";
    restore(&backup, &server.url("app"))
        .words(schemas)
        .arg(r#"Sales "EU" v1.2"#)
        .ok();
    restore(&backup, &server.url("whole")).ok();
    assert_same(&server.url("whole"), &server.url("app"));

    for table in [
        "tanker",
        "reading",
        "diary",
        "reshaped",
        "no_columns",
        "moments",
    ] {
        restore(&backup, &server.url("app"))
            .words(&format!("--table {table} --into beside.{table}"))
            .ok();
        let rows = |schema| {
            let digest = "md5(string_agg(to_jsonb(t)::text, '' ORDER BY to_jsonb(t)::text))";
            server.sql(
                "app",
                &format!("SELECT count(*), {digest} FROM {schema}.{table} t"),
            )
        };
        assert_eq!(rows("beside"), rows("public"), "{table}");
    }
}

#[test]
fn rows_that_are_there_are_never_overwritten_and_what_cannot_come_back_is_named() {
    let bucket = Bucket::new();
    let (server, backup) = store(18, &bucket);
    let part = |words| restore(&backup, &server.url("app")).words(words);
    server.sql("app", "UPDATE sales.orders SET net = 1");
    part("--table orders").fails(&["exists in database \"app\"", "--into sales.orders_restored"]);
    part("--schema sales").fails(&["has all of those tables"]);
    part("--table orders --into public.customers").fails(&["never overwritten"]);
    part("--table orders --into earlier").ok();
    let sums = "SELECT sum(net), sum(gross), min(pg_typeof(email)::text) FROM sales.";
    assert_eq!(
        server.sql("app", &format!("{sums}orders")),
        "100.00|200.00|citext"
    );
    assert_eq!(
        server.sql("app", &format!("{sums}earlier")),
        "5050.00|10100.00|citext"
    );

    server.sql(
        "app",
        "DROP TABLE sales.orders, sales.earlier CASCADE;
         DELETE FROM customers WHERE id = 1;
         ALTER TABLE customers RENAME id TO key",
    );
    part("--table orders").ok().says(&[
        "could not put back foreign key sales.orders orders_customer_fkey",
        "could not put back materialized view public.buyers",
    ]);
    assert_eq!(server.sql("app", "SELECT count(*) FROM sales.totals"), "2");
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_transient_error_starts_a_table_over_and_never_costs_it_a_foreign_key() {
    let bucket = Bucket::new();
    let (server, backup) = store(18, &bucket);
    for interruption in ["lock timeout", "user request"] {
        server.sql("app", "DROP TABLE sales.orders CASCADE");
        let mut application = server.session("app");
        application.sql("BEGIN; LOCK TABLE customers IN ROW EXCLUSIVE MODE");
        let mut restoring = restore(&backup, &server.url("app"))
            .words("--table orders")
            .start();
        if interruption == "user request" {
            server.wait_for_session("wait_event_type = 'Lock'");
            server.sql(
                "app",
                "SELECT pg_cancel_backend(pid) FROM pg_stat_activity
                     WHERE wait_event_type = 'Lock'",
            );
        }
        restoring.wait_to_say(interruption);
        application.sql("COMMIT");
        let done = restoring.finish().ok();
        assert_same(&server.url("before"), &server.url("app"));
        done.says(&["started over: foreign key sales.orders orders_customer_fkey"]);
    }
}

#[test]
fn a_restored_sequence_moves_past_every_value_that_still_refers_to_it() {
    let server = Postgres::start(13);
    let bucket = Bucket::new();
    let url = server.create(
        "app",
        r#"CREATE TABLE customers (id serial PRIMARY KEY);
           CREATE TABLE orders (customer int REFERENCES customers);
           CREATE TABLE "Down" (kind int DEFAULT 0,
               "I'd" int GENERATED ALWAYS AS IDENTITY (INCREMENT -1), UNIQUE (kind, "I'd"));
           CREATE TABLE below ("a, b" int, "Down" int8,
               FOREIGN KEY ("a, b", "Down") REFERENCES "Down" (kind, "I'd"));
           CREATE TABLE people (id serial PRIMARY KEY);
           CREATE TABLE profiles (id int PRIMARY KEY REFERENCES people);
           CREATE TABLE photos (profile int REFERENCES profiles);
           CREATE TABLE invoices (id serial);
           CREATE TABLE credits (note numeric(4, 1), id int DEFAULT nextval('invoices_id_seq'));
           CREATE TABLE teams (id serial PRIMARY KEY);
           CREATE TABLE members (team int REFERENCES teams);
           CREATE TABLE payers (id serial PRIMARY KEY);
           CREATE TABLE payments (payer int) PARTITION BY LIST (payer);
           CREATE TABLE keyed PARTITION OF payments (payer REFERENCES payers) FOR VALUES IN (1);
           CREATE TABLE unkeyed PARTITION OF payments DEFAULT;
           INSERT INTO customers DEFAULT VALUES;
           INSERT INTO teams VALUES (DEFAULT), (9999)"#,
    );
    let partial = bucket.backup_of(&url, "--table customers");
    let backup = bucket.backup_of(&url, "");
    server.sql(
        "app",
        r#"INSERT INTO customers VALUES (DEFAULT), (DEFAULT);
           INSERT INTO orders VALUES (1), (3);
           INSERT INTO "Down" VALUES (0), (0);
           INSERT INTO below VALUES (0, -1), (0, -2);
           INSERT INTO people DEFAULT VALUES;
           INSERT INTO profiles VALUES (1);
           INSERT INTO photos VALUES (1);
           INSERT INTO credits VALUES (0), (0), (0), (0);
           INSERT INTO members VALUES (1), (9999);
           INSERT INTO payments VALUES (7);
           DROP TABLE customers, "Down", people, profiles, invoices, teams, payers CASCADE"#,
    );
    restore(&backup, &url)
        .words("--schema public")
        .ok()
        .says(&["\"customers_id_seq\" was moved on to 3", "orders"]);
    let next = r#"
        INSERT INTO customers DEFAULT VALUES RETURNING id;
        INSERT INTO "Down" DEFAULT VALUES RETURNING "I'd";
        INSERT INTO people DEFAULT VALUES RETURNING id;
        INSERT INTO invoices DEFAULT VALUES RETURNING id;
        INSERT INTO teams DEFAULT VALUES RETURNING id;
        INSERT INTO payers DEFAULT VALUES RETURNING id"#;
    assert_eq!(server.sql("app", next), "4\n-3\n2\n5\n2\n8");
    server.sql("app", "DROP TABLE customers CASCADE");
    restore(&partial, &url)
        .words("--table customers")
        .ok()
        .says(&["its filter left out", "customers_id_seq", "setval"]);
}

#[test]
fn a_table_that_is_killed_or_damaged_on_its_way_leaves_the_live_database_as_it_was() {
    let bucket = Bucket::new();
    let gate = Gate::new(&["GET", "/data/"]);
    let (server, backup) = store(18, &bucket);
    server.sql("app", "DROP TABLE sales.orders CASCADE");
    let killed = gate.hold(restore(&backup, &server.url("app")).words("--table orders"));
    drop(killed);
    server.wait_for_no_restore();
    for chunk in bucket.chunks(&backup) {
        flip_a_byte(&chunk);
    }
    restore(&backup, &server.url("app"))
        .words("--table orders")
        .fails(&["damaged"]);
    assert_eq!(server.sql("app", TABLES), "customers refunds");
}

#[test]
fn an_extension_that_the_target_lacks_is_named_before_any_row_is_read() {
    let server = Postgres::start(17);
    let bucket = Bucket::new();
    server.create(
        "app",
        "CREATE EXTENSION citext;
         CREATE TABLE t AS SELECT 'a'::citext AS a;
         CREATE TABLE plain AS SELECT 1 AS n",
    );
    server.sql(
        "app",
        "UPDATE pg_extension SET extname = 'rare' WHERE extname = 'citext'",
    );
    let backup = bucket.backup_of(&server.url("app"), "");
    let proxy = Proxy::new(|head| {
        if head.contains("/data/") {
            Fault::Refuse(403, "AccessDenied")
        } else {
            Fault::None
        }
    });
    restore(&backup, &server.url("copy"))
        .through(&proxy)
        .fails(&["lacks extensions", "rare"]);
    restore(&backup, &server.url("copy"))
        .words("--table plain")
        .ok();
}

#[test]
fn a_partial_backup_or_restore_says_what_it_lacks() {
    let server = Postgres::start(13);
    let bucket = Bucket::new();
    let url = server.create(
        "app",
        "
        CREATE ROLE ro;
        CREATE SCHEMA s;
        CREATE SCHEMA archive;
        CREATE SEQUENCE free;
        CREATE TABLE old (id serial PRIMARY KEY, n bigint DEFAULT nextval('free'));
        INSERT INTO old DEFAULT VALUES;
        CREATE TABLE s.events (LIKE old INCLUDING DEFAULTS, FOREIGN KEY (n) REFERENCES old)
            PARTITION BY LIST (id);
        CREATE TABLE archive.events_1 PARTITION OF s.events DEFAULT;
        INSERT INTO s.events VALUES (5, 1), (6, 1);
        CREATE TABLE parent (n int);
        CREATE TABLE child () INHERITS (parent);
        CREATE VIEW s.seen AS TABLE old;
        CREATE POLICY known ON parent AS RESTRICTIVE USING (n IN (SELECT id FROM old));
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO ro;
        CREATE PUBLICATION everything FOR ALL TABLES",
    );
    let backup = bucket.backup_of(&url, "");
    let part = |words| restore(&backup, &url).words(words);
    assert_eq!(
        part("--table old --into old_copy")
            .ok()
            .says(&["publication \"everything\""])
            .json()["rows"],
        1
    );
    part("--table parent --into parent_copy")
        .ok()
        .says(&["children are not included: table public.child"]);
    assert_eq!(bucket.back_up(&url, "--schema s").json()["rows"], 2);

    let without_rows = bucket.backup_of(
        &url,
        "--table archive.events_1 --table old --exclude-table-data old",
    );
    restore(&without_rows, &server.url("without_rows")).ok();
    server.sql("app", "DROP VIEW s.seen");
    part("--schema s").ok();
    server.sql(
        "app",
        "TABLE s.seen;
         ALTER SEQUENCE old_id_seq OWNED BY NONE;
         ALTER SEQUENCE old_id_seq RENAME TO shared",
    );
    server.sql(
        "app",
        "DROP TABLE old CASCADE;
         ALTER SEQUENCE free RESTART WITH 1 INCREMENT 1 MINVALUE 0;
         SELECT setval('free', 0)",
    );
    restore(&without_rows, &url)
        .words("--table old")
        .fails(&["only the definition of table public.old"]);
    part("--table old")
        .ok()
        .says(&["policy public.parent known", "\"free\" is behind"]);
    let readable = "
        SELECT has_table_privilege('ro', 'old', 'SELECT')
            OR has_table_privilege('ro', 'old_copy', 'SELECT')";
    assert_eq!(server.sql("app", readable), "f");
}
