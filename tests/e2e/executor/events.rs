//! The index of events, and the search that falls back on the WAL.

use serde_json::Value;

use crate::harness::{
    AgeKey, Archived, archiving, flip_a_byte, mc, read_object, run, text, wait_until,
};

const SHOP: &str = "
    CREATE TABLE customers AS SELECT i AS id, 'a secret' AS name, 0 AS age FROM generate_series(1, 3000) i;
    CREATE TABLE log (n int) PARTITION BY RANGE (n);
    CREATE TABLE log_low PARTITION OF log FOR VALUES FROM (0) TO (700);
    CREATE TABLE log_high PARTITION OF log DEFAULT;
    INSERT INTO log SELECT generate_series(1, 1500)";

/// Oldest first.
fn in_words(events: &[Value]) -> Vec<String> {
    let describe = |event: &Value| {
        let tables = event["tables"].as_array().unwrap().iter();
        let tables: String = tables
            .map(|table| format!(" {} {}", text(&table["name"]), table["rows"]))
            .collect();
        format!(
            "{} {}{tables}",
            text(&event["kind"]),
            text(&event["database"])
        )
    };
    events.iter().rev().map(describe).collect()
}

fn index_of(shop: &Archived) -> Vec<String> {
    let mut urls = shop.bucket.objects();
    urls.retain(|url| url.contains("/events/"));
    urls
}

fn each_kind_is_listed_and_nothing_else(major: u32) {
    let mut shop = Archived::new(major, "", SHOP);
    for script in [
        "UPDATE customers SET age = 1 WHERE id <= 1200; SAVEPOINT s; DELETE FROM customers; \
         ROLLBACK TO s; COMMIT",
        "DELETE FROM customers; ROLLBACK",
        "UPDATE customers SET age = 2 WHERE id <= 5; COMMIT",
        "CREATE TEMP TABLE t AS TABLE customers; COMMIT; DROP TABLE t",
        "ALTER TABLE customers RENAME TO people; COMMIT",
        "DELETE FROM log; COMMIT",
    ] {
        shop.sql(&format!("BEGIN; {script}"));
    }
    for statement in [
        "VACUUM FULL",
        "TRUNCATE log",
        "ALTER TABLE people DROP age",
        "ALTER TABLE people ALTER id TYPE bigint",
        "DROP TABLE people",
    ] {
        shop.sql(statement);
    }
    shop.server
        .sql("postgres", "DROP DATABASE shop WITH (FORCE)");
    let expected = [
        "Update shop public.customers 1200",
        "Delete shop public.log 1500",
        "Truncate shop public.log_low null public.log_high null",
        "AlterTable shop public.people null",
        "AlterTable shop public.people null",
        "DropTable shop public.people null",
        "DropDatabase shop",
    ];

    shop.now();
    wait_until("the index", || {
        index_of(&shop)
            .iter()
            .any(|url| !read_object(url).is_empty())
    });
    assert_eq!(in_words(&shop.history("")), expected);
    assert_eq!(
        in_words(&shop.history("--table customers")),
        [expected[0], "Update shop public.customers 5"]
    );

    shop.archiver = None;
    let index = index_of(&shop);
    flip_a_byte(
        index
            .iter()
            .find(|url| !read_object(url).is_empty())
            .unwrap(),
    );
    let history = |flags| {
        run("pg-executor history --from")
            .arg(shop.bucket.url())
            .words(flags)
            .json()["events"]
            .take()
    };
    assert_eq!(in_words(history("").as_array().unwrap()), expected);
    mc(&format!("rm {}", index.join(" "))).ok();
    assert_eq!(in_words(history("--rebuild").as_array().unwrap()), expected);
    assert!(!index_of(&shop).is_empty());
}

#[test]
fn each_kind_of_event_is_listed_from_the_index_or_from_the_wal() {
    each_kind_is_listed_and_nothing_else(18);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn each_kind_of_event_is_listed_on_the_older_majors() {
    (13..18).for_each(each_kind_is_listed_and_nothing_else);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_encrypted_archive_shows_no_name_and_an_event_between_two_archivers_is_found() {
    let key = AgeKey::new();
    let mut shop = Archived::new(18, "", SHOP);
    shop.archiver = None;
    shop.sql("TRUNCATE log");
    shop.archiver = Some(archiving(
        shop.bucket
            .archive(&shop.server.url("postgres"))
            .arg("--recipient")
            .arg(&key.public),
    ));
    shop.sql("DROP TABLE customers");

    let is_encrypted = |url: &String| read_object(url).starts_with(b"age-encryption");
    wait_until("the index", || index_of(&shop).iter().any(is_encrypted));
    let events = shop.history(&format!("--identity {}", key.file.path().display()));

    assert_eq!(
        in_words(&events),
        [
            "Truncate shop public.log_low null public.log_high null",
            "DropTable shop public.customers null"
        ]
    );
    assert!(
        index_of(&shop)
            .iter()
            .all(|url| is_encrypted(url) || read_object(url).is_empty())
    );
}
