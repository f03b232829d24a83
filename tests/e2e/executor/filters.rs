//! Leaving things out: a backup's filter, and a restore without roles, rows or subscriptions.

use super::parts::{TABLES, store};
use crate::harness::{Bucket, NODE, Postgres, manifest, restore, text};

#[test]
fn a_filter_takes_what_it_names_and_the_result_restores() {
    let bucket = Bucket::new();
    let (server, _) = store(18, &bucket);
    let cases = [
        ("--table sales.orders", 100, "orders orders_1 orders_2"),
        (
            "--schema SAL* --table cust?mers",
            120,
            "customers orders orders_1 orders_2 totals",
        ),
        ("--exclude-schema sales", 21, "customers refunds"),
        (
            "--exclude-table customers --exclude-table *.*_2",
            51,
            "orders orders_1 refunds totals",
        ),
        (
            "--exclude-table-data sales.orders",
            21,
            "buyers customers orders orders_1 orders_2 refunds totals",
        ),
    ];
    for (n, (filter, rows, tables)) in cases.into_iter().enumerate() {
        let backup = bucket.back_up(&server.url("app"), filter).json();
        assert_eq!(backup["rows"], rows, "{filter}");
        assert_eq!(manifest(text(&backup["url"]))["partial"], true, "{filter}");
        restore(text(&backup["url"]), &server.url(&format!("copy{n}")))
            .ok()
            .says(&["partial"]);
        assert_eq!(server.sql(&format!("copy{n}"), TABLES), tables, "{filter}");
    }
    for flag in [
        "--table",
        "--schema",
        "--exclude-table",
        "--exclude-schema",
        "--exclude-table-data",
    ] {
        bucket
            .back_up(
                &server.url("app"),
                &format!("--table customers {flag} nothing*"),
            )
            .fails(&[&format!("nothing matches {flag} \"nothing*\"")]);
    }
    bucket
        .back_up(&server.url("app"), "--table a.b.c")
        .fails(&["is not a pattern"]);
    bucket
        .back_up(&server.url("app"), "--all-databases --table refunds")
        .ok()
        .says(&["were left out", "\"postgres\""]);

    server.role("reader", "BYPASSRLS");
    server.sql(
        "app",
        "GRANT USAGE ON SCHEMA sales TO reader;
         GRANT SELECT ON ALL TABLES IN SCHEMA sales, public TO reader;
         GRANT SELECT ON ALL SEQUENCES IN SCHEMA sales, public TO reader;
         REVOKE ALL ON customers, customers_id_seq FROM reader",
    );
    bucket.back_up(&server.url_as("reader", "app"), "").fails(&[
        "cannot read",
        "in database",
        "--exclude-table",
    ]);
    let backup = bucket
        .back_up(&server.url_as("reader", "app"), "--exclude-table customers")
        .ok()
        .says(&["orders_customer_fkey", "buyers"]);
    restore(text(&backup.json()["url"]), &server.url("readable")).ok();
    assert_eq!(
        server.sql("readable", TABLES),
        "orders orders_1 orders_2 refunds totals"
    );
}

#[test]
fn production_goes_into_a_newer_staging_without_its_roles_rows_or_subscriptions() {
    let bucket = Bucket::new();
    let staging = Postgres::start(18);
    let (production, _) = store(15, &bucket);
    production.sql(
        "app",
        "GRANT SELECT ON refunds TO auditor;
         GRANT CONNECT ON DATABASE app TO auditor;
         SELECT lo_from_bytea(9, 'x')",
    );
    production.sql("app", "ALTER LARGE OBJECT 9 OWNER TO clerk");
    let backup = bucket.backup_of(&production.url("app"), "");
    staging.role("dev", "CREATEDB");
    let into = |database, flags| restore(&backup, &staging.url_as("dev", database)).words(flags);
    into("app", "").fails(&["missing roles", "auditor", "clerk", "--no-owner"]);
    into("app", "--no-owner").fails(&["missing roles"]);
    assert_eq!(staging.databases(), [""; 0]);
    into("app", "--no-owner --no-acl").ok();
    assert_eq!(
        staging.sql(
            "app",
            "SELECT count(*) FROM sales.orders;
             SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'sales'"
        ),
        "100\ndev"
    );
    assert_eq!(
        into("bare", "--no-owner --no-acl --schema-only").json()["rows"],
        0
    );
    let bare = "
        SELECT count(*), nextval('customers_id_seq'),
            (SELECT count(*) FROM pg_largeobject_metadata) FROM customers";
    assert_eq!(staging.sql("bare", bare), "0|1|0");
    assert_eq!(staging.sql("bare", TABLES), production.sql("app", TABLES));

    let subscribe = format!(
        "CREATE SUBSCRIPTION feed CONNECTION 'host={NODE} port=1' PUBLICATION p
             WITH (connect = false);
         ALTER SUBSCRIPTION feed ENABLE"
    );
    production.sql("app", &subscribe);
    restore(
        &bucket.backup_of(&production.url("app"), ""),
        &staging.url("fed"),
    )
    .ok()
    .says(&["subscription \"feed\" is disabled", "slot_name = 'feed'"]);
    assert_eq!(
        staging.sql(
            "fed",
            "SELECT subenabled, subslotname IS NULL FROM pg_subscription"
        ),
        "f|t"
    );
}
