//! The runbooks of docs/incidents.md, and who may follow them.

use serde_json::json;

use crate::harness::{
    BOUNDED_SLOTS, Bucket, Namespace, Postgres, Terminal, assert_same, assert_says, clock,
    documented, documented_nth, text, wait_until,
};

const PAGE: &str = "docs/incidents.md";
const SHOP: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, name text, email text);
    CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE);
    CREATE VIEW recent AS TABLE orders;
    INSERT INTO customers SELECT i, 'name ' || i, i || '@example.com' FROM generate_series(1, 1500) i;
    INSERT INTO orders SELECT i, i / 2 FROM generate_series(2, 200) i";

/// Each with the database in which it happens.
const ACCIDENTS: [(&str, &str, &str); 6] = [
    ("A table was dropped", "shop", "DROP TABLE orders CASCADE"),
    (
        "Tables were truncated",
        "shop",
        "TRUNCATE customers CASCADE",
    ),
    (
        "Rows were deleted",
        "shop",
        "DELETE FROM customers WHERE id = 42",
    ),
    (
        "A database was dropped",
        "postgres",
        "DROP DATABASE shop WITH (FORCE)",
    ),
    (
        "An UPDATE went wrong",
        "shop",
        "UPDATE customers SET name = 'oops' WHERE id < 9",
    ),
    (
        "A column was dropped",
        "shop",
        "ALTER TABLE customers DROP email",
    ),
];

struct Shop {
    namespace: Namespace,
    server: Postgres,
    _bucket: Bucket,
}

impl Shop {
    /// The connection's role owns the database, and is no superuser.
    fn new() -> Self {
        let server = Postgres::start_with(18, BOUNDED_SLOTS);
        server.role("copier", "REPLICATION");
        server.role("app", "CREATEDB");
        for database in ["shop", "expected"] {
            server.sql("postgres", &format!("CREATE DATABASE {database} OWNER app"));
            server.sql(database, &format!("SET ROLE app; {SHOP}"));
        }

        let bucket = Bucket::new();
        let namespace = Namespace::new();
        namespace.login("copier", &server, "copier", "postgres");
        namespace.login("db", &server, "app", "shop");
        namespace
            .pg("connection add db --secret db --replication-secret copier --no-check")
            .ok();
        namespace.store("s3", &bucket.url(), "");
        namespace.grant("operator");
        Self {
            namespace,
            server,
            _bucket: bucket,
        }
    }

    fn allow(&self, level: &str) {
        self.namespace
            .patch("pgconnection/db", json!({"restore": {"allow": level}}))
            .ok();
    }

    /// Returns a time just before it, once the archive's status covers it.
    fn have_accident(&self, database: &str, statement: &str) -> String {
        let before = clock(&self.server);
        self.server.sql(database, statement);
        let after = clock(&self.server);
        self.server.sql(
            "postgres",
            "SELECT pg_logical_emit_message(true, 'test', '')",
        );
        self.namespace.wait_for_window("db", &after);
        before
    }

    fn assert_is_whole(&self) {
        assert_same(&self.server.url("expected"), &self.server.url("shop"));
    }
}

#[test]
fn only_the_level_rows_lets_an_operator_change_rows() {
    let shop = Shop::new();
    let namespace = &shop.namespace;
    let pg = |words: &str| namespace.pg("--as operator").words(words);
    pg("history").fails(&["needs an archive", "--missing-rows"]);
    pg("archive create").ok();
    shop.server
        .sql("shop", "UPDATE customers SET name = 'oops'");
    let events = "history -o jsonpath={.items[*].id}";
    namespace.wait_for("pgarchive/db", "an event", |found| {
        found["status"]["archiver"]["events"][0].is_object()
    });
    pg("history")
        .ok()
        .says(&["Update", "public.customers (1,500 rows)"]);
    let event = pg(events).ok().out;
    shop.server.sql(
        "shop",
        "CREATE TABLE scratch (); COMMIT; DROP TABLE scratch",
    );
    wait_until("the drop", || pg("history").ok().out.contains("DropTable"));

    // The plugin's own refusal guards nothing, so these do without it.
    let source = json!({"backup": namespace.names("pgbackup")[0]});
    let mut as_of = json!({"source": source, "tables": ["customers"], "missingRows": true});
    as_of["source"]["at"] = json!("latest");
    for (name, spec) in [
        ("undo", json!({"source": source, "undo": event})),
        ("rows", as_of),
    ] {
        namespace
            .put("Restore", name, spec)
            .words("--as operator")
            .ok();
        let message = namespace.wait_for_reason(&format!("pgrestore/{name}"), "NotAllowed");
        assert_says(&message, &["connection set db --allow-restore Rows"]);
        namespace.kubectl(&format!("delete pgrestore/{name}")).ok();
    }
    pg("connection set db --allow-restore Rows").fails(&["forbidden"]);
    assert_eq!(
        shop.server
            .sql("shop", "SELECT DISTINCT name FROM customers"),
        "oops"
    );

    shop.allow("Rows");
    let undo = format!(
        "kubectl pg undo {event} --as operator -n {}",
        namespace.name
    );
    let terminal = Terminal::start(120, &undo);
    assert_says(
        &terminal.screen("[y/N]"),
        &["1,500 rows of public.customers will get their old values back"],
    );
    terminal.press("y Enter");
    terminal.screen("exit 0");
    shop.assert_is_whole();
    assert_eq!(namespace.names("pgrestore").len(), 1);
    pg("undo --yes")
        .arg(&event)
        .fails(&["has undone this event already"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn each_runbook_works_with_an_archive() {
    let shop = Shop::new();
    let namespace = &shop.namespace;
    namespace.shell(&documented(PAGE, "Incidents")).ok();
    namespace.pg("archive create").ok();

    for (heading, database, statement) in ACCIDENTS {
        let before = shop.have_accident(database, statement);
        let commands = documented(PAGE, heading);
        let [history, undo] = Vec::from_iter(commands.lines()).try_into().unwrap();
        let mut newest = json!(null);
        wait_until("the event", || {
            newest = namespace.shell(&format!("{history} -o json")).json()["items"][0].take();
            newest["at"].as_str() > Some(&before)
        });
        namespace
            .shell(&undo.replace("ID", &format!("{} --yes", text(&newest["id"]))))
            .ok();
        shop.assert_is_whole();
    }

    shop.allow("Replace");
    let before = shop.have_accident("shop", "DROP TABLE customers, orders CASCADE");
    let command = documented(PAGE, "Too much went wrong");
    namespace
        .shell(&command.replace("TIME", &format!("{before} --yes")))
        .ok();
    shop.assert_is_whole();
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn each_runbook_works_with_only_a_backup() {
    let shop = Shop::new();
    let namespace = &shop.namespace;
    shop.allow("Replace");
    namespace.pg("backup create").ok();

    for (heading, database, statement) in ACCIDENTS {
        shop.server.sql(database, statement);
        let command = documented_nth(PAGE, heading, 1);
        namespace.shell(&command).ok();
        if command.contains("--into") {
            let old = shop.server.sql(
                "shop",
                "SELECT name, email FROM customers_before WHERE id \
                 = 1; DROP TABLE customers_before",
            );
            assert_eq!(old, "name 1|1@example.com");
        } else {
            shop.assert_is_whole();
        }
    }

    let command = documented_nth(PAGE, "Too much went wrong", 1);
    namespace.shell(&format!("{} --yes", command.trim())).ok();
    shop.assert_is_whole();
}

#[test]
fn a_backups_contents_its_difference_from_another_and_a_plan_leave_nothing_behind() {
    let shop = Shop::new();
    let namespace = &shop.namespace;
    namespace.pg("backup create first").ok();
    shop.server.sql(
        "shop",
        "DROP VIEW recent; DELETE FROM orders WHERE id > 100",
    );
    namespace.pg("backup create").ok();

    let difference = namespace.pg("backup diff first latest").ok();
    assert_eq!(difference.out.lines().count(), 3);
    difference.says(&["199 -> 99 rows", "public.recent", "REMOVED"]);
    namespace
        .pg("restore create --backup first --database copy --plan")
        .ok()
        .says(&["Creates database \"copy\"", "Loads 1,500 rows"]);

    assert_eq!(shop.server.databases(), ["expected", "shop"]);
    wait_until("the questions to go", || {
        namespace.names("pgrestore").is_empty()
    });
}
