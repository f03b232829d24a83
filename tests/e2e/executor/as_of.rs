//! Restores as of a moment.

use std::sync::{Arc, Mutex};

use crate::harness::{Archived, Fault, Proxy, assert_same, noise};

const ORDERS: &str = "
    CREATE TABLE orders (id serial PRIMARY KEY, note text);
    INSERT INTO orders (note) VALUES ('in the base backup');";

#[test]
fn a_table_comes_back_as_of_a_moment_without_the_files_of_the_others() {
    let shop = Archived::new(18, "", &format!("{ORDERS} {}", noise("other", 3)));
    shop.sql(
        "INSERT INTO orders (note) VALUES ('in the WAL'); UPDATE other SET id = 0 WHERE id < 100",
    );
    let moment = shop.now();
    shop.sql("DELETE FROM orders");

    let requests = Arc::new(Mutex::new(String::new()));
    let seen = requests.clone();
    let proxy = Proxy::new(move |request| {
        seen.lock().unwrap().push_str(request);
        Fault::None
    });
    let restore = shop
        .restore("shop", &moment)
        .words("--table orders --into old_orders");
    restore
        .through(&proxy)
        .ok()
        .says(&["restored 2 rows", "as it was"]);

    assert_eq!(
        shop.sql("SELECT note FROM old_orders ORDER BY id"),
        "in the base backup\nin the WAL"
    );
    let is_fetched = |url: &String| {
        requests
            .lock()
            .unwrap()
            .contains(url.rsplit_once("/base/").unwrap().1)
    };
    let mut chunks = shop.bucket.objects();
    chunks.retain(|url| url.contains("/data/"));
    assert!(!chunks.iter().all(is_fetched));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn every_kind_of_restore_works_as_of_a_moment_on_every_major() {
    for major in 13..=18 {
        let shop = Archived::new(
            major,
            "",
            &format!("{ORDERS} {} {}", noise("large", 3), noise("other", 2)),
        );
        // None of these leaves the table's rows in the file that the base backup has.
        shop.sql("VACUUM FULL large");
        shop.sql(
            "ALTER TABLE other RENAME TO renamed; CREATE SCHEMA s; CREATE TABLE s.young AS \
             TABLE renamed",
        );
        let expected = shop.server.reference("shop", "expected");
        let moment = shop.now();
        let live = shop.server.url("shop");

        shop.sql("DROP TABLE large, renamed; DROP SCHEMA s CASCADE");
        shop.restore("shop", &moment)
            .words("--table large --table ren*")
            .ok();
        shop.restore("shop", &moment).words("--schema s").ok();
        assert_same(&expected, &live);

        shop.sql("DELETE FROM orders");
        shop.restore("shop", &moment)
            .words("--table orders --missing-rows")
            .ok();
        assert_same(&expected, &live);

        shop.sql("TRUNCATE large");
        shop.restore("copy", &moment)
            .words("--source-database shop")
            .ok();
        shop.restore("shop", &moment).fails(&["is not empty"]);
        shop.restore("shop", &moment).arg("--replace").ok();
        assert_same(&expected, &shop.server.url("copy"));
        assert_same(&expected, &live);
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_database_that_was_copied_from_a_template_is_recovered_whole() {
    let shop = Archived::new(18, "", &noise("large", 3));
    shop.server.sql(
        "postgres",
        "CREATE DATABASE twin TEMPLATE shop STRATEGY file_copy",
    );

    shop.restore("copy", &shop.now())
        .words("--source-database twin --table large")
        .ok();

    assert_same(&shop.server.url("shop"), &shop.server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn what_an_archive_lacks_is_refused() {
    let shop = Archived::new(17, "", "CREATE UNLOGGED TABLE cache AS SELECT 1 AS n");
    let moment = shop.now();
    shop.sql("CREATE TABLE later ()");

    shop.restore("shop", &moment)
        .words("--table cache --into c")
        .fails(&["unlogged"]);
    shop.restore("shop", &moment)
        .words("--table later --into c")
        .fails(&["later", "as of"]);
    shop.restore("shop", "2020-01-01")
        .fails(&["recoverable from"]);
}
