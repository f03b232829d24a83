//! What goes into a backup comes back, by our restore and by stock tools.

use crate::harness::{
    Bucket, Postgres, assert_same, assert_says, documented, manifest, mc, noise, programs,
    read_object, restore, run, same, text,
};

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
    let server = Postgres::start(major);
    let bucket = Bucket::new();
    let source = awkward(&server);
    let backup = bucket.backup_of(&source, "");
    let manifest = manifest(&backup);
    let tables = manifest["databases"][0]["tables"].as_array().unwrap();
    let table = tables
        .iter()
        .find(|table| table["name"] == "several_chunks")
        .unwrap();
    let ranges = table["ranges"].as_array().unwrap();
    let chunks = ranges
        .iter()
        .flat_map(|range| range["chunks"].as_array().unwrap());
    assert!(chunks.count() > 1, "{table}");

    restore(&backup, &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));

    let target = Postgres::start(major);
    let folder = tempfile::tempdir().unwrap();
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

mod an_awkward_database_comes_back_with_and_without_us {
    use super::both_ways_back;

    #[test]
    fn on_13() {
        both_ways_back(13);
    }

    #[test]
    #[ignore = "slow: make test-long runs it"]
    fn on_14() {
        both_ways_back(14);
    }

    #[test]
    #[ignore = "slow: make test-long runs it"]
    fn on_15() {
        both_ways_back(15);
    }

    #[test]
    #[ignore = "slow: make test-long runs it"]
    fn on_16() {
        both_ways_back(16);
    }

    #[test]
    #[ignore = "slow: make test-long runs it"]
    fn on_17() {
        both_ways_back(17);
    }

    #[test]
    fn on_18() {
        both_ways_back(18);
    }
}

#[test]
fn a_backup_of_13_restores_into_18_and_never_the_other_way() {
    let old = Postgres::start(13);
    let new = Postgres::start(18);
    let bucket = Bucket::new();
    let source = old.load("awkward", "awkward.sql", "");
    let backup = bucket.backup_of(&source, "");
    restore(&backup, &new.url("copy"))
        .ok()
        .says(&["created the missing roles"]);
    same("--rows-only", &source, &new.url("copy")).ok();
    // The two majors print schemas differently. So the schema is compared with the one that stock
    // tools restore on 18.
    let stock = new.create("stock", "");
    let dump = run(&format!("{}/pg_dump", programs(13))).arg(&source).ok();
    let settings = read_object(&format!("{backup}/databases/awkward/database.sql"));
    for script in [dump.bytes, settings] {
        run("psql -Xq -v ON_ERROR_STOP=1")
            .arg(&stock)
            .input(script)
            .ok();
    }
    assert_same(&stock, &new.url("copy"));

    restore(&bucket.backup_of(&new.url("copy"), ""), &old.url("back"))
        .fails(&["PostgreSQL 18", "target runs 13"]);
    assert_eq!(old.databases(), ["awkward"]);
}

#[test]
fn other_encodings_keep_their_bytes() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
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
    let source = Postgres::start(17);
    let target = Postgres::start(17);
    let bucket = Bucket::new();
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
    let source = Postgres::start(18);
    let target = Postgres::start(18);
    let bucket = Bucket::new();
    source.role("boss", "SUPERUSER");
    source.role("live", "CREATEDB");
    source.role("unrelated", "");
    let url = source.create(
        "app",
        "CREATE TABLE t (); ALTER TABLE t OWNER TO boss; GRANT SELECT ON t TO live",
    );
    target.sql("postgres", "CREATE ROLE live LOGIN");
    restore(&bucket.backup_of(&url, ""), &target.url("app")).ok();
    let roles = "
        SELECT rolname, rolcanlogin, rolsuper, rolcreatedb, rolpassword FROM pg_authid
            WHERE oid > 16383 ORDER BY 1";
    assert_eq!(target.sql("app", roles), "boss|f|f|f|\nlive|t|f|f|");
}

#[test]
fn an_extensions_table_gives_only_the_users_rows() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", "CREATE EXTENSION citext");
    // No extension that comes with PostgreSQL has a configuration table, so one is given to citext.
    let table = "
        CREATE TABLE settings (id int, mine bool);
        INSERT INTO settings VALUES (1, false), (2, true);
        ALTER EXTENSION citext ADD TABLE settings;
        UPDATE pg_extension SET extconfig = ARRAY['settings'::regclass::oid],
            extcondition = '{WHERE mine}'
        WHERE extname = 'citext'";
    server.sql("app", table);
    let backup = bucket.backup_of(&source, "");
    let rows = run("zstd -d")
        .input(read_object(&bucket.chunks(&backup)[0]))
        .ok()
        .out;
    assert_eq!(rows, "2\tt\n\\.\n\n\n");
    assert_eq!(bucket.chunks(&backup).len(), 1);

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
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let fill = "
        SELECT lo_from_bytea(0,
            (SELECT string_agg(sha512((o || '/' || i)::bytea), '')
            FROM generate_series(1, 99999) i))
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
#[ignore = "slow: make test-long runs it"]
fn a_value_of_200_megabytes_goes_both_ways() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let fill = "
        CREATE EXTENSION pgcrypto;
        CREATE TABLE t (id int, v bytea);
        ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
        INSERT INTO t SELECT 1, 'before' UNION ALL
        SELECT 2, encrypt(convert_to(repeat('x', 200000000), 'UTF8'), 'key', 'aes') UNION ALL
            SELECT 3, 'after'";
    restore(
        &bucket.backup_of(&server.create("app", fill), ""),
        &server.url("copy"),
    )
    .ok();
    let query = "SELECT id, length(v), md5(v) FROM t ORDER BY id";
    let copy = server.sql("copy", query);
    assert_says(&copy, &["2|200000016|"]);
    assert_eq!(copy, server.sql("app", query));
}

#[test]
fn a_downloaded_backup_is_checked_and_restored_from_disk() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let folder = tempfile::tempdir().unwrap();
    let source = server.create("app", &noise("t", 1));
    let taken = bucket.back_up(&source, "").json();
    let path = folder.path().to_str().unwrap();
    mc(&format!("mirror {} {path}", text(&taken["url"]))).ok();
    let checked = run("pg-executor check --from").arg(path).json();
    assert_eq!(checked["rows"], 7500);
    assert_eq!(checked["bytes"], taken["bytes"]);
    restore(path, &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}
