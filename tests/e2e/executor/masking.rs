//! Masked restores. The target is a server of its own, so all its files can be searched.

use std::path::PathBuf;

use crate::harness::{
    Archived, Bucket, Cmd, Finished, MASK_KEY, Postgres, assert_has_no_marker, files_with_markers,
    personal_rules, restore, run,
};

struct Refresh {
    source: Postgres,
    target: Postgres,
    bucket: Bucket,
    backup: String,
}

impl Refresh {
    fn new(major: u32, prepare: impl FnOnce(&Postgres) -> String) -> Self {
        let source = Postgres::start(major);
        let bucket = Bucket::new();
        let backup = bucket.backup_of(&prepare(&source), "");
        Self {
            source,
            target: Postgres::start(18),
            bucket,
            backup,
        }
    }

    fn of_people(major: u32) -> Self {
        Self::new(major, |source| {
            source.role("clerk", "");
            source.load("app", "personal.sql", "")
        })
    }

    fn restore(&self, database: &str, rules: &str) -> Cmd {
        masked(
            restore(&self.backup, &self.target.url(database)),
            &self.target,
            rules,
        )
    }

    fn draft(&self) -> Cmd {
        run("pg-executor mask-draft --from").arg(&self.backup)
    }

    fn assert_nothing_leaked(&self, finished: &Finished) {
        assert_has_no_marker(&finished.out);
        assert_has_no_marker(&finished.err);
        assert_eq!(files_with_markers(&self.target), "");
    }
}

fn rules_file(server: &Postgres, rules: &str) -> PathBuf {
    server.write("rules.yaml", rules)
}

fn masked(command: Cmd, server: &Postgres, rules: &str) -> Cmd {
    command
        .arg("--mask")
        .arg(rules_file(server, rules))
        .arg("--mask-key")
        .arg(server.write("mask.key", MASK_KEY))
}

fn a_whole_restore_is_masked(major: u32) {
    let refresh = Refresh::of_people(major);
    let target = &refresh.target;
    assert_ne!(files_with_markers(&refresh.source), "");

    let restored = refresh
        .restore("staging", &personal_rules())
        .words("--roles Whole")
        .ok();

    let restored = restored.says(&[
        "mask 27 columns, and leave 1 table empty",
        "Large objects, user mappings, subscriptions and the passwords of roles are left out",
        "into database \"staging\", from database \"app\"",
        ", masked",
    ]);
    refresh.assert_nothing_leaked(&restored);
    let counts = "
        SELECT (SELECT count(*) FROM people), (SELECT count(*) FROM people JOIN orders USING (login)),
               (SELECT count(*) FROM mailing WHERE email LIKE '%.invalid'), (SELECT count(*) FROM contacts),
               (SELECT count(*) FROM audit_log), (SELECT count(*) FROM pg_largeobject_metadata),
               (SELECT count(*) FROM pg_user_mapping), (SELECT count(*) FROM pg_subscription),
               (SELECT count(*) FROM pg_authid WHERE rolname = 'clerk' AND rolcanlogin AND rolpassword IS NULL)";
    assert_eq!(target.sql("staging", counts), "51|20|51|2|0|0|0|0|1");
    let first = r#"
        SELECT shouted = upper("Full Name"), profile->'contacts'->0->>'email' = email, profile->>'theme',
               phone ~ '^[A-Z]{6}\t\d{12}\n\\$', (seen_at AT TIME ZONE 'UTC')::date = born AND born <> '1987-06-05', aliases[1][2] IS NULL,
               length(aliases[2][1]), (phone_lists[1])[1] ~ '^[A-Z]{6}\d$', raw, plan, state, note
        FROM people WHERE id = 1"#;
    assert_eq!(
        target.sql("staging", first),
        "t|t|dark|t|t|t|32|t|{}|free|new|007"
    );
    let nulls =
        "SELECT num_nonnulls(phone, born, profile, aliases, note) FROM people WHERE id = 51";
    assert_eq!(target.sql("staging", nulls), "0");
}

#[test]
fn no_marker_reaches_the_targets_files_and_keys_and_joins_hold() {
    a_whole_restore_is_masked(18);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_backup_of_each_older_major_is_masked() {
    (13..18).for_each(a_whole_restore_is_masked);
}

#[test]
fn a_failed_restore_leaks_nothing_and_parts_and_missing_rows_are_masked_too() {
    let refresh = Refresh::of_people(18);
    let target = &refresh.target;
    let rules = personal_rules();
    let against_a_check = rules.replace("state: keep", "state: scramble");
    let failed = refresh
        .restore("staging", &against_a_check)
        .fails(&["people_state_check"]);
    refresh.assert_nothing_leaked(&failed);

    // The database that waits for --keep-going was masked with other rules.
    refresh
        .restore("staging", &rules)
        .words("--keep-going")
        .ok();
    assert_eq!(
        target.sql("staging", "SELECT state FROM people WHERE id = 1"),
        "new"
    );
    let orders = "SELECT string_agg(o::text, ',' ORDER BY id) FROM orders o";
    let before = target.sql("staging", orders);
    let restore = |flags: &str| refresh.restore("staging", &rules).words(flags);

    target.sql("staging", "DELETE FROM orders WHERE id % 2 = 0");
    restore("--table orders --missing-rows --where login=x").fails(&["is masked, so --where"]);
    restore("--table audit_log --missing-rows").fails(&["leave public.audit_log empty"]);
    restore("--table orders --missing-rows")
        .ok()
        .says(&["10 missing rows", "masked"]);
    assert_eq!(target.sql("staging", orders), before);
    target.sql("staging", "DROP TABLE orders");
    restore("--table orders").ok();
    assert_eq!(target.sql("staging", orders), before);
    let copied = restore("--table people --into people_then").ok();
    refresh.assert_nothing_leaked(&copied);

    let with_the_key = |key: &str| {
        let command = refresh.restore("other", &rules);
        target.write("mask.key", key);
        command
    };
    with_the_key("too short").fails(&["shorter than 16 bytes"]);
    with_the_key("quite another key, and long enough").ok();
    assert_ne!(target.sql("other", orders), before);
}

#[test]
fn missing_rows_with_keys_of_another_mask_are_not_added_a_second_time() {
    let script = "CREATE TABLE logins AS SELECT 'user' || i AS name FROM generate_series(1, 9) i;
                  ALTER TABLE logins ADD PRIMARY KEY (name)";
    let refresh = Refresh::new(18, |source| source.create("app", script));
    let with = |rule: &str| {
        let rules = format!("tables: {{public.logins: {{columns: {{name: {rule}}}}}}}");
        refresh.restore("staging", &rules)
    };
    with("token").ok();
    let one_less = "DELETE FROM logins WHERE name = (SELECT min(name) FROM logins)";
    refresh.target.sql("staging", one_less);

    let flags = "--table logins --missing-rows";
    with("email").words(flags).fails(&["added a second time"]);
    with("token").words(flags).ok().says(&["1 missing row"]);
}

#[test]
fn every_problem_is_listed_before_anything_is_changed() {
    let refresh = Refresh::of_people(18);
    let changes = [
        (
            "      phone: scramble\n",
            "      phnoe: scramble\n      shouted: name\n",
        ),
        ("email: email\n      login", "email: name\n      login"),
        ("Full Name: name", "Full Name: email"),
        ("born: date", "born: token"),
        ("salary: scramble", "salary: {constant: much}"),
        ("search: {constant: ''}", "search: clear"),
        ("{constant: free}", "{constant: gold}"),
        ("left_at: date", "left_at: clear"),
        ("card: clear", "card: hide"),
        ("id: keep, login: token", "id: scramble, login: keep"),
        ("floor: keep", "floor: clear"),
        ("public.audit_log: empty", "audit_log: empty"),
    ];
    let mut rules = personal_rules();
    for (from, to) in changes {
        assert!(rules.contains(from), "{from}");
        rules = rules.replace(from, to);
    }
    refresh.restore("staging", &rules).fails(&[
        "have 16 problems",
        "public.people.phnoe: the table has no such column; is it phone?",
        "public.people: no rule for phone",
        "public.people.shouted: it is generated",
        "public.people.email: `name` could give two rows the same key in people_email_key",
        "public.people.Full Name: `email` needs 45 characters, and the type is character varying(40)",
        "public.people.born: `token` is for text, uuid, bytea and inet, and the type is date",
        "public.people.salary: `constant` does not fit: invalid input syntax for type numeric",
        "public.people.search: `clear` gives NULL, and the column is NOT NULL",
        "\"gold\" is no value of public.plan",
        "public.people.left_at: `clear` could give two rows the same key in people_lower_idx",
        "public.people.card: there is no rule \"hide\"",
        "public.orders.id: `scramble` would move rows out of their partitions",
        "public.orders.login: `keep` would break foreign key orders_login_fkey",
        "public.places.floor: `clear` gives NULL",
        "audit_log: the backup has no such table; write public.audit_log",
        "public.audit_log: no rule for person, line",
    ]);
    let rules = personal_rules();
    let (_, others) = rules.split_once("  public.orders").unwrap();
    let no_people = format!("tables:\n  public.people: empty\n  public.orders{others}");
    refresh
        .restore("staging", &no_people)
        .fails(&["`empty` would break foreign key orders_login_fkey"]);
    assert_eq!(refresh.target.databases(), [""; 0]);
}

#[test]
fn a_draft_is_safe_as_it_is_and_then_shows_only_what_a_migration_added() {
    let mut refresh = Refresh::of_people(18);
    let draft = refresh.draft().ok().says(&[
        "email: email # looks personal",
        "\"Full Name\": name # looks personal",
        "born: date # looks personal",
        "state: keep\n",
        "note: clear # DECIDE",
    ]);
    // Its names say nothing of what these columns hold.
    let decided = draft
        .out
        .replace("seen_at: keep", "seen_at: date")
        .replace("device: keep", "device: token");
    let restored = refresh.restore("staging", &decided).ok();
    refresh.assert_nothing_leaked(&restored);

    let migration = "ALTER TABLE people ADD nickname text, DROP card;
        CREATE TABLE logins (login citext REFERENCES people (login), region text) PARTITION BY LIST (region)";
    refresh.source.sql("app", migration);
    refresh.backup = refresh.bucket.backup_of(&refresh.source.url("app"), "");
    let with_the_rules = || {
        refresh
            .draft()
            .arg("--mask")
            .arg(rules_file(&refresh.target, &personal_rules()))
    };
    let added = with_the_rules()
        .ok()
        .says(&["public.people.card: the table has no such column"]);
    let (_, added) = added.out.split_once("tables:\n").unwrap();
    let rules_only = added
        .lines()
        .map(|line| line.split(" #").next().unwrap().trim());
    assert_eq!(
        Vec::from_iter(rules_only).join(" "),
        "public.logins: columns: login: token region: undecided public.people: columns: nickname: name"
    );
    let whole = with_the_rules().arg("--all").ok().out;
    refresh.restore("next", &whole).fails(&[
        "2 problems",
        "region: its rule is still undecided",
        "card: the table has no",
    ]);
    let decided = whole
        .replace("undecided", "keep")
        .replace("card: clear", "");
    refresh.restore("next", &decided).ok();
}

#[test]
fn names_constants_and_values_in_another_encoding_are_masked_like_those_in_utf8() {
    let script = r#"CREATE TABLE "żółw" ("imię" text, "gość" text, kept text);
                    INSERT INTO "żółw" VALUES ('Łucja', 'x', E'ł\t\\')"#;
    let refresh = Refresh::new(18, |source| {
        source.sql(
            "postgres",
            "CREATE DATABASE app ENCODING LATIN2 LOCALE 'C' TEMPLATE template0",
        );
        source.sql("app", script);
        source.url("app")
    });
    let in_utf8 = refresh
        .bucket
        .backup_of(&refresh.source.create("unicode", script), "");
    let rules =
        "tables: {public.żółw: {columns: {imię: token, gość: {constant: Żaneta}, kept: keep}}}";
    let target = &refresh.target;

    refresh
        .restore("one", &rules.replace("Żaneta", "Жанна"))
        .fails(&["a character that LATIN2 lacks"]);
    refresh.restore("one", rules).ok();
    masked(restore(&in_utf8, &target.url("other")), target, rules).ok();

    let row = target.sql("one", r#"TABLE "żółw""#);
    assert!(
        row.ends_with("|Żaneta|ł\t\\") && !row.contains("Łucja"),
        "{row}"
    );
    assert_eq!(target.sql("other", r#"TABLE "żółw""#), row);
}

#[test]
fn a_restore_as_of_a_moment_and_an_undo_are_masked() {
    let shop = Archived::new(18, "", "
        CREATE TABLE people (id int PRIMARY KEY, email text, shouted text GENERATED ALWAYS AS (upper(email)) STORED, phone text);
        CREATE TABLE logins (name text PRIMARY KEY);
        CREATE TABLE audit AS SELECT 'MARKER' AS line;
        INSERT INTO people (id, email, phone) SELECT i, 'marker@example.com', 'MARKER' FROM generate_series(1, 3) i;
        INSERT INTO logins VALUES ('MARKER')");
    let rules = "tables:
        public.people: {columns: {id: keep, email: email, phone: scramble}}
        public.logins: {columns: {name: token}}
        public.audit: empty
        public.of_another_database: empty";
    let target = Postgres::start(18);
    let moment = shop.now();
    shop.sql("CREATE TABLE without_rules (note text)");
    let deletion = shop.accident("DELETE FROM people WHERE id = 1");
    let update = shop.accident("UPDATE people SET email = NULL WHERE id = 2");
    let of_a_masked_key = shop.accident("DELETE FROM logins");

    let restore = shop.with_a_throwaway_server("restore", &target.url("staging"));
    masked(restore.arg("--at").arg(moment), &target, rules)
        .ok()
        .says(&["restored 4 rows", "masked"]);
    assert_eq!(files_with_markers(&target), "");

    let undo = |event: &str| masked(shop.undo(event), &target, rules);
    undo(&deletion).ok().says(&["masked"]);
    undo(&update).fails(&[
        "\"email\" of public.people is masked",
        "nothing was changed",
    ]);
    undo(&of_a_masked_key).fails(&["the key of public.logins is masked", "nothing was changed"]);
    let first = "SELECT * FROM people WHERE id = 1";
    assert_eq!(shop.sql(first), target.sql("staging", first));
    undo(&shop.accident("DROP TABLE audit")).fails(&["let no rows of public.audit in"]);

    let dropped_column = shop.accident("ALTER TABLE people DROP phone");
    undo(&dropped_column).ok();
    assert_eq!(
        shop.sql("SELECT count(phone), count(*) FILTER (WHERE phone = 'MARKER') FROM people"),
        "3|0"
    );
}
