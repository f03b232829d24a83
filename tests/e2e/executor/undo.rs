//! What an undo puts back, and what it refuses. `accidents` has the rows' many cases.

use crate::harness::{Archived, Asked, Relay, Verdict, assert_same, same};

const SHOP: &str = "
    CREATE SCHEMA sales;
    CREATE TABLE customers (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text,
                            email text NOT NULL DEFAULT '' CHECK (email <> 'x'));
    CREATE INDEX ON customers (email);
    CREATE TABLE sales.orders (id serial PRIMARY KEY, customer int REFERENCES customers, total money);
    CREATE VIEW sales.large AS SELECT * FROM sales.orders WHERE total > 5::money;
    INSERT INTO customers (name, email) SELECT i, i || '@example.com' FROM generate_series(1, 100) i;
    INSERT INTO sales.orders (customer, total) SELECT id, id::money FROM customers";

fn shop(major: u32) -> (Archived, String) {
    let shop = Archived::new(major, "", SHOP);
    let expected = shop.server.reference("shop", "expected");
    (shop, expected)
}

fn assert_is_undone(shop: &Archived, expected: &str, script: &str) {
    let event = shop.accident(script);
    shop.undo(&event).ok();
    assert_same(expected, &shop.server.url("shop"));
}

#[test]
fn a_truncation_a_dropped_column_and_a_dropped_table_come_back() {
    let (shop, expected) = shop(18);

    assert_is_undone(
        &shop,
        &expected,
        "TRUNCATE customers RESTART IDENTITY CASCADE",
    );
    assert_is_undone(&shop, &expected, "ALTER TABLE customers DROP email");
    assert_is_undone(
        &shop,
        &expected,
        "UPDATE customers SET name = NULL; DROP TABLE sales.orders CASCADE",
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn whatever_is_dropped_comes_back_on_every_major() {
    for major in 13..=18 {
        let (shop, expected) = shop(major);
        assert_is_undone(
            &shop,
            &expected,
            "TRUNCATE customers RESTART IDENTITY CASCADE",
        );
        assert_is_undone(&shop, &expected, "ALTER TABLE customers DROP email");
        assert_is_undone(&shop, &expected, "DROP TABLE customers CASCADE");
        assert_is_undone(&shop, &expected, "DROP SCHEMA sales CASCADE");

        let before = shop.now();
        shop.server.sql("postgres", "DROP DATABASE shop");
        let event = shop.newest_event_since(&before);
        shop.undo(&event).ok();
        assert_same(&expected, &shop.server.url("shop"));
        shop.undo(&event).fails(&["back already"]);
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_plan_counts_the_rows_and_changes_nothing() {
    let (shop, _) = shop(18);
    let event = shop.accident("UPDATE customers SET name = 'oops'");
    shop.sql("UPDATE customers SET email = 'new' WHERE id <= 3");
    let untouched = shop.server.reference("shop", "untouched");

    shop.undo(&event)
        .arg("--plan")
        .ok()
        .says(&["97 rows of public.customers will get", "as they are: 3"]);

    assert_same(&untouched, &shop.server.url("shop"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn what_cannot_be_undone_exactly_is_refused_with_a_command_that_gets_the_old_rows() {
    let (shop, _) = shop(17);
    let rewrite = shop.accident("ALTER TABLE customers ALTER email TYPE char(20)");
    let update = shop.accident("UPDATE customers SET name = 'oops'");
    shop.sql("ALTER TABLE customers ALTER name TYPE varchar(9)");
    let untouched = shop.server.reference("shop", "untouched");

    shop.undo(&rewrite)
        .fails(&["cannot be undone exactly", "--into"]);
    shop.undo("10").fails(&["10"]);
    let refusal = shop
        .undo(&update)
        .fails(&["has another type now", "nothing was changed"]);
    assert_same(&untouched, &shop.server.url("shop"));

    let (_, flags) = refusal.err.split_once("POSTGRES_URL").unwrap();
    let restore = shop.with_a_throwaway_server("restore", &shop.server.url("shop"));
    restore.words(&flags.replace('\'', "")).ok();
    assert_eq!(
        shop.sql("SELECT name FROM customers_before WHERE id = 7"),
        "7"
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_undo_that_is_cut_off_at_any_statement_does_all_or_nothing() {
    let (shop, expected) = shop(18);
    let event =
        shop.accident("DELETE FROM sales.orders WHERE id > 50; UPDATE customers SET name = 'oops'");
    let untouched = shop.server.reference("shop", "untouched");
    let live = shop.server.url("shop");

    for word in ["LOCK", "changed_0", "COMMIT"] {
        let (sender, reached) = std::sync::mpsc::channel();
        let relay = Relay::watching(shop.server.port, move |asked: Asked| {
            if matches!(asked, Asked::Statement { sql, .. } if sql.contains(word)) {
                sender.send(()).ok();
                Verdict::HangUp
            } else {
                Verdict::Pass
            }
        });
        let undo = shop
            .with_a_throwaway_server("undo", &relay.route(&live))
            .arg(&event)
            .start();
        reached.recv().unwrap();
        undo.signal("KILL");
        undo.finish();
        relay.hang_up();
        shop.server.wait_for_no_restore();
        assert!(same("", &untouched, &live).succeeds() || same("", &expected, &live).succeeds());
    }

    shop.undo(&event).ok();
    assert_same(&expected, &live);
}
