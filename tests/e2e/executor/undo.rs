//! What an undo puts back, and what it refuses. `accidents` has the rows' many cases.

use crate::harness::{Archived, Asked, Finished, Relay, Verdict, assert_same, same};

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

/// The result of the undo of `accident` after `later`, in a database that `script` has filled.
fn undo_after(shop: &Archived, script: &str, accident: &str, later: &str) -> (Finished, String) {
    shop.sql(script);
    let event = shop.accident(accident);
    shop.sql(later);
    (shop.undo(&event).finish(), event)
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn nothing_goes_to_a_stranger_and_no_newer_row_is_changed_on_the_side() {
    let shop = Archived::new(18, "", "");

    let family = "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY
        REFERENCES p ON UPDATE CASCADE);
                  CREATE TABLE g (id int REFERENCES c ON UPDATE SET NULL); INSERT INTO p VALUES
                      (1); INSERT INTO c VALUES (1)";
    undo_after(
        &shop,
        family,
        "UPDATE p SET id = 2",
        "INSERT INTO p VALUES (1)",
    )
    .0
    .ok();
    assert_eq!(shop.sql("TABLE c"), "2");
    undo_after(
        &shop,
        "",
        "UPDATE p SET id = 3 WHERE id = 2",
        "INSERT INTO g VALUES (3)",
    )
    .0
    .fails(&["would cascade"]);

    let secrets =
        "CREATE TABLE s (id int PRIMARY KEY, secret text); INSERT INTO s VALUES (1, 'a'), (2, 'b')";
    let (undo, event) = undo_after(
        &shop,
        secrets,
        "ALTER TABLE s DROP secret",
        "UPDATE s SET id = 20 WHERE id = 2",
    );
    undo.ok().says(&["1 row whose keys are gone"]);
    assert_eq!(shop.sql(&format!("TABLE s_undo_{event}_2")), "2|b");

    let heir = "CREATE TABLE heir () INHERITS (s); INSERT INTO heir VALUES (5, 'old');
                CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
                CREATE TRIGGER refuse BEFORE UPDATE ON heir FOR EACH ROW EXECUTE FUNCTION refuse()";
    undo_after(&shop, heir, "ALTER TABLE s DROP secret", "")
        .0
        .ok();
    assert_eq!(shop.sql("TABLE heir"), "5|old");
    undo_after(&shop, "", "ALTER TABLE ONLY s DROP secret", "")
        .0
        .fails(&["inherits from it"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_undo_that_would_be_wrong_or_only_a_part_is_refused() {
    let prices = "CREATE TABLE t (id int PRIMARY KEY, price numeric(9, 2)); INSERT INTO t SELECT \
         generate_series(1, 4), 1.25";
    let shop = Archived::new(18, "", prices);

    let (undo, event) = undo_after(&shop, "", "DELETE FROM t", "");
    undo.ok();
    shop.sql("DELETE FROM t WHERE id = 4");
    shop.undo(&event).fails(&["3 of its rows are back already"]);

    let in_cents = "ALTER TABLE t ALTER price TYPE numeric(9) USING price * 100";
    undo_after(&shop, "", "DELETE FROM t WHERE id = 3", in_cents)
        .0
        .fails(&["has another type now"]);
    undo_after(
        &shop,
        "",
        "CLUSTER t USING t_pkey; DELETE FROM t WHERE id = 2",
        "",
    )
    .0
    .fails(&["anew"]);

    shop.sql("CREATE TABLE other ()");
    let event = shop.accident("UPDATE t SET price = 0; DROP TABLE other");
    shop.server
        .sql("postgres", "ALTER DATABASE shop RENAME TO renamed");
    shop.undo(&event).fails(&["dropped or renamed"]);
    assert_eq!(shop.server.databases(), ["renamed"]);
}
