//! What goes into a backup comes back, by our restore and by stock tools.

use crate::harness::*;

fn awkward(server: &Postgres) -> String {
    let url = server.load("awkward", "awkward.sql", "");
    server.sql("awkward", &noise("several_chunks", 36));
    server.sql(
        "awkward",
        "ALTER TABLE public.several_chunks ADD PRIMARY KEY (id)",
    );
    url
}

fn both_ways_back(major: u32) {
    let (server, bucket) = (Postgres::start(major), Bucket::new());
    let source = awkward(&server);
    let backup = bucket.backup_of(&source, "");
    let tables = manifest(&backup)["databases"][0]["tables"]
        .as_array()
        .unwrap()
        .clone();
    let ranges = tables
        .iter()
        .find(|table| table["name"] == "several_chunks")
        .unwrap()["ranges"]
        .as_array()
        .unwrap();
    assert!(
        ranges
            .iter()
            .flat_map(|range| range["chunks"].as_array().unwrap())
            .count()
            > 1
    );

    restore(&backup, &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));

    let (target, folder) = (Postgres::start(major), tempfile::tempdir().unwrap());
    let script = ["Fetch and check", "Make the roles", "Restore"]
        .map(|step| documented("docs/stock-tools.md", step));
    let stock = target.environment(run("bash -e").input(script.concat()).dir(&folder));
    stock
        .env("BACKUP", &backup)
        .env("DB", "awkward")
        .env("NEW", "stock")
        .ok();
    assert_same(&source, &target.url("stock"));
}

macro_rules! on_each_major {
    ($($name:ident: $major:literal),*) => {$(
        #[test]
        fn $name() {
            super::both_ways_back($major);
        }
    )*};
}

mod an_awkward_database_comes_back_with_and_without_us {
    on_each_major!(on_13: 13, on_14: 14, on_15: 15, on_16: 16, on_17: 17, on_18: 18);
}

#[test]
fn a_backup_of_13_restores_into_18_and_never_the_other_way() {
    let (old, new, bucket) = (Postgres::start(13), Postgres::start(18), Bucket::new());
    let source = old.load("awkward", "awkward.sql", "");
    let backup = bucket.backup_of(&source, "");
    restore(&backup, &new.url("copy"))
        .ok()
        .says(&["created the missing roles"]);
    same("--rows-only", &source, &new.url("copy")).ok();
    // The two majors print schemas differently, so the schema is compared with what stock tools make of it on 18.
    let stock = new.create("stock", "");
    run("psql -Xq -v ON_ERROR_STOP=1")
        .arg(&stock)
        .input(
            run(&format!("{}/pg_dump", programs(13)))
                .arg(&source)
                .ok()
                .bytes,
        )
        .ok();
    run("psql -Xq -v ON_ERROR_STOP=1")
        .arg(&stock)
        .input(read_object(&format!(
            "{backup}/databases/awkward/database.sql"
        )))
        .ok();
    assert_same(&stock, &new.url("copy"));

    restore(&bucket.backup_of(&new.url("copy"), ""), &old.url("back"))
        .fails(&["PostgreSQL 18", "target runs 13"]);
    assert_eq!(old.databases(), ["awkward"]);
}

#[test]
fn other_encodings_keep_their_bytes() {
    let (server, bucket) = (Postgres::start(18), Bucket::new());
    for (encoding, table) in [("LATIN1", "größe"), ("SQL_ASCII", "plain")] {
        let name = encoding.to_lowercase();
        server.sql(
            "postgres",
            &format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING {encoding} LOCALE 'C'"),
        );
        server.sql(
            &name,
            &format!(
                r"CREATE TABLE {table} AS SELECT convert_from('\x61e9ff', '{encoding}') AS {table}"
            ),
        );
        let copy = server.url(&format!("{name}_copy"));
        restore(&bucket.backup_of(&server.url(&name), ""), &copy).ok();
        assert_same(&server.url(&name), &copy);
    }
}

#[test]
fn all_databases_come_back_under_their_own_odd_names_with_their_roles() {
    let (source, target, bucket) = (Postgres::start(17), Postgres::start(17), Bucket::new());
    let names = [
        "host=127.0.0.9 dbname=x",
        "../Up",
        "../up",
        "it's \"é\" $HOME\\",
        "--help",
    ];
    source.role("app", "CREATEDB");
    for (number, name) in names.iter().enumerate() {
        source.create(
            name,
            &format!("CREATE TABLE t AS SELECT {number} AS n; ALTER TABLE t OWNER TO app"),
        );
    }
    source.sql(
        "postgres",
        r#"ALTER DATABASE "--help" OWNER TO app; REVOKE ALL ON DATABASE "--help" FROM PUBLIC"#,
    );
    source.sql(
        "postgres",
        r#"COMMENT ON DATABASE "--help" IS 'the DATABASE; of it'"#,
    );
    let backup = bucket.backup_of(&source.url("postgres"), "--all-databases");

    restore(&backup, &target.url("unclear")).fails(&["several databases", "--source-database"]);
    restore(&backup, &target.url("postgres"))
        .words("--all-databases --roles Whole")
        .ok();
    for name in names {
        assert_same(&source.url(name), &target.url(name));
    }
    let properties =
        "SELECT datdba::regrole, datacl, shobj_description(oid, 'pg_database') FROM pg_database
                      WHERE datname = '--help'";
    assert_eq!(
        target.sql("postgres", properties),
        source.sql("postgres", properties)
    );
    assert_eq!(
        run("psql -XAtc")
            .arg("SELECT n FROM t")
            .arg(target.url_as("app", "--help"))
            .ok()
            .out,
        "4\n"
    );
}

#[test]
fn missing_roles_get_no_login_and_existing_ones_are_left_alone() {
    let (source, target, bucket) = (Postgres::start(18), Postgres::start(18), Bucket::new());
    source.role("boss", "SUPERUSER");
    source.role("live", "CREATEDB");
    source.role("unrelated", "");
    let url = source.create(
        "app",
        "CREATE TABLE t (); ALTER TABLE t OWNER TO boss; GRANT SELECT ON t TO live",
    );
    target.sql("postgres", "CREATE ROLE live LOGIN");
    restore(&bucket.backup_of(&url, ""), &target.url("app")).ok();
    let roles = "SELECT rolname, rolcanlogin, rolsuper, rolcreatedb, rolpassword FROM pg_authid WHERE oid > 16383 ORDER BY 1";
    assert_eq!(target.sql("app", roles), "boss|f|f|f|\nlive|t|f|f|");
}

#[test]
fn an_extensions_table_gives_only_the_users_rows() {
    let (server, bucket) = (Postgres::start(18), Bucket::new());
    let source = server.create("app", "CREATE EXTENSION citext");
    // No extension that comes with PostgreSQL has a configuration table, so one is given to citext.
    let table = "CREATE TABLE settings (id int, mine bool); INSERT INTO settings VALUES (1, false), (2, true);
                 ALTER EXTENSION citext ADD TABLE settings;
                 UPDATE pg_extension SET extconfig = ARRAY['settings'::regclass::oid], extcondition = '{WHERE mine}'
                 WHERE extname = 'citext'";
    server.sql("app", table);
    let backup = bucket.backup_of(&source, "");
    let rows = run("zstd -d")
        .input(read_object(&bucket.chunks(&backup)[0]))
        .ok()
        .out;
    assert_eq!(
        (rows.as_str(), bucket.chunks(&backup).len()),
        ("2\tt\n\\.\n\n\n", 1)
    );

    let target = server.create("target", &format!("CREATE EXTENSION citext; {table}"));
    restore(&backup, &target).fails(&["is not empty", "\"settings\" has rows"]);
    server.sql("target", "DELETE FROM settings WHERE mine");
    restore(&backup, &target).ok();
    assert_eq!(
        server.sql("target", "SELECT id FROM settings ORDER BY 1"),
        "1\n2"
    );
}

#[test]
fn large_objects_beyond_one_upload_part_come_back() {
    let (server, bucket) = (Postgres::start(18), Bucket::new());
    let fill = "SELECT lo_from_bytea(0, (SELECT string_agg(sha512((o || '/' || i)::bytea), '') FROM generate_series(1, 99999) i))
                FROM generate_series(1, 3) o";
    let source = server.create("app", fill);
    let backup = bucket.backup_of(&source, "");
    assert!(
        manifest(&backup)["databases"][0]["largeObjects"]["bytes"]
            .as_i64()
            .unwrap()
            > 16 << 20
    );
    restore(&backup, &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn a_value_of_200_megabytes_goes_both_ways() {
    let (server, bucket) = (Postgres::start(18), Bucket::new());
    let fill = "CREATE EXTENSION pgcrypto; CREATE TABLE t (id int, v bytea); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
                INSERT INTO t SELECT 1, 'before' UNION ALL
                SELECT 2, encrypt(convert_to(repeat('x', 200000000), 'UTF8'), 'key', 'aes') UNION ALL SELECT 3, 'after'";
    restore(
        &bucket.backup_of(&server.create("app", fill), ""),
        &server.url("copy"),
    )
    .ok();
    let [source, copy] =
        ["app", "copy"].map(|db| server.sql(db, "SELECT id, length(v), md5(v) FROM t ORDER BY id"));
    assert_says(&copy, &["2|200000016|"]);
    assert_eq!(copy, source);
}

#[test]
fn a_downloaded_backup_is_checked_and_restored_from_disk() {
    let (server, bucket, folder) = (
        Postgres::start(18),
        Bucket::new(),
        tempfile::tempdir().unwrap(),
    );
    let source = server.create("app", &noise("t", 1));
    let (taken, path) = (
        bucket.back_up(&source, "").json(),
        folder.path().to_str().unwrap(),
    );
    mc(&format!("mirror {} {path}", text(&taken["url"]))).ok();
    let checked = run("pg-executor check --from").arg(path).json();
    assert_eq!(
        (&checked["rows"], &checked["bytes"]),
        (&7500.into(), &taken["bytes"])
    );
    restore(path, &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}
