//! Rows from a logical backup that go back into live tables, and plans.

use crate::harness::{Bucket, Cmd, Postgres, assert_same, restore};

const SHOP: &str = "
    CREATE TABLE customers (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text UNIQUE,
                            upper text GENERATED ALWAYS AS (upper(name)) STORED);
    CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers ON DELETE CASCADE)
        PARTITION BY RANGE (id);
    CREATE TABLE orders_low PARTITION OF orders FOR VALUES FROM (0) TO (5);
    CREATE TABLE orders_high PARTITION OF orders DEFAULT;
    CREATE TABLE items (sale int REFERENCES orders ON DELETE CASCADE, what text);
    INSERT INTO customers (name) VALUES ('Ada'), ('x''; DROP TABLE items; --'), ('Cy');
    INSERT INTO orders SELECT i, 1 + i % 3 FROM generate_series(1, 9) i;
    INSERT INTO items SELECT id, 'tea' FROM orders, generate_series(1, 2);
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'fired'; END $$;
    CREATE TRIGGER refuse BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION refuse()";

struct Shop {
    server: Postgres,
    backup: String,
    _bucket: Bucket,
}

impl Shop {
    fn new() -> Self {
        let server = Postgres::start(18);
        let bucket = Bucket::new();
        let backup = bucket.backup_of(&server.create("shop", SHOP), "");
        Self {
            server,
            backup,
            _bucket: bucket,
        }
    }

    fn restore(&self, flags: &str) -> Cmd {
        restore(&self.backup, &self.server.url("shop")).words(flags)
    }

    fn counts(&self) -> String {
        let query = "SELECT (SELECT count(*) FROM customers), (SELECT count(*) FROM orders), \
             (SELECT count(*) FROM items)";
        self.server.sql("shop", query)
    }
}

#[test]
fn one_customer_comes_back_with_their_orders_and_no_live_row_changes() {
    let shop = Shop::new();
    shop.server
        .sql("shop", "UPDATE customers SET name = 'Eve' WHERE id = 3");
    let expected = shop.server.reference("shop", "expected");
    shop.server
        .sql("shop", "DELETE FROM customers WHERE id < 3");
    let one = || {
        shop.restore("--table customers --missing-rows --with-children --where")
            .arg("name=x'; DROP TABLE items; --")
    };

    one()
        .arg("--plan")
        .ok()
        .says(&["6 rows of public.items will come back"]);
    assert_eq!(shop.counts(), "1|3|6");
    one().ok().says(&["restored 10 missing rows"]);
    one().ok().says(&["No such row is missing"]);
    assert_eq!(shop.counts(), "2|6|12");

    shop.restore("--table orders --missing-rows")
        .fails(&["foreign key", "nothing was changed"]);
    shop.restore("--table items --missing-rows")
        .fails(&["no primary key"]);
    shop.restore("--table customers --missing-rows --where")
        .arg("id=1 OR true")
        .fails(&["invalid input syntax"]);
    shop.restore("--table customers --missing-rows --where nome=Ada")
        .fails(&["no column \"nome\""]);
    assert_eq!(shop.counts(), "2|6|12");

    shop.restore("--table orders --table cust* --missing-rows --with-children")
        .ok();
    assert_same(&expected, &shop.server.url("shop"));
}

#[test]
fn a_plan_tells_what_a_restore_would_do_and_does_none_of_it() {
    let shop = Shop::new();
    shop.server.sql("shop", "DROP TABLE items");
    let untouched = shop.server.reference("shop", "untouched");

    shop.restore("--plan --table *s")
        .ok()
        .says(&["table public.items", "Loads 18 rows", "Skips"]);
    shop.restore("--plan --table customers --into old")
        .ok()
        .says(&["public.old"]);
    shop.restore("--plan --replace")
        .ok()
        .says(&["REPLACES database \"shop\""]);
    shop.restore("--plan").fails(&["is not empty"]);
    restore(&shop.backup, &shop.server.url("new"))
        .arg("--plan")
        .ok()
        .says(&["Creates database \"new\""]);

    assert_eq!(shop.server.databases(), ["shop", "untouched"]);
    assert_same(&untouched, &shop.server.url("shop"));
}

#[test]
fn no_orphan_is_added_twice_and_no_value_is_shown() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let shop = server.create(
        "shop",
        "CREATE TABLE p (id int PRIMARY KEY, note text); INSERT INTO p VALUES (1, 'a secret');
         CREATE TABLE log (p int REFERENCES p ON DELETE SET NULL); INSERT INTO log VALUES (1)",
    );
    let backup = bucket.backup_of(&shop, "");
    let with_children =
        || restore(&backup, &shop).words("--table p --missing-rows --with-children");

    server.sql("shop", "DELETE FROM p");
    with_children().fails(&["would be there twice"]);
    server.sql("shop", "ALTER TABLE p ALTER note TYPE int USING 0");
    let refusal = with_children().fails(&["does not fit"]);
    assert!(!refusal.err.contains("secret"));
}
