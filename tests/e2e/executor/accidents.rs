//! A random workload with one accident in it. After the undo, the tables equal a model.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{Archived, Session, clock, seeds};

/// No statement changes a `uid`, and the product has no reason to look at it. A `parcel` has no key.
const SHOP: &str = "
    CREATE SEQUENCE uids;
    CREATE FUNCTION large(seed int) RETURNS text LANGUAGE sql
        AS $$ SELECT string_agg(md5(seed || ' ' || i), '') FROM generate_series(1, 200) i $$;
    CREATE TABLE customer (uid bigint DEFAULT nextval('uids'), id int PRIMARY
        KEY, parent int, n int DEFAULT 0, body text);
    CREATE TABLE sale (LIKE customer INCLUDING ALL,
        FOREIGN KEY (parent) REFERENCES customer ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE visit (LIKE customer INCLUDING DEFAULTS, PRIMARY KEY (id)) PARTITION BY HASH (id);
    CREATE TABLE visit_0 PARTITION OF visit FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE visit_1 PARTITION OF visit FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    CREATE TABLE parcel (LIKE customer INCLUDING DEFAULTS);
    INSERT INTO customer (id, body) SELECT i, CASE WHEN i % 7 = 0 THEN large(i) END
        FROM generate_series(1, 60) i;
    INSERT INTO sale (id, parent) SELECT i, 1 + i % 40 FROM generate_series(1, 60) i;
    INSERT INTO visit (id, body) SELECT id, body FROM customer;
    INSERT INTO parcel (id) SELECT i % 30 FROM generate_series(1, 60) i;

    CREATE SEQUENCE firings;
    CREATE FUNCTION count_firing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        PERFORM nextval('firings'); RETURN NULL; END $$;
    CREATE TRIGGER counted AFTER INSERT OR UPDATE OR DELETE ON customer FOR EACH ROW EXECUTE
        FUNCTION count_firing();
    CREATE TRIGGER counted AFTER INSERT OR UPDATE OR DELETE ON visit FOR EACH ROW EXECUTE
        FUNCTION count_firing();
    CREATE TABLE bystander AS SELECT 0 AS n";
const TABLES: [&str; 4] = ["customer", "sale", "visit", "parcel"];

#[derive(Clone, Debug, PartialEq)]
struct Row {
    table: String,
    id: String,
    parent: String,
    /// It changes with every update.
    values: String,
}

/// By their `uid`.
type Rows = BTreeMap<i64, Row>;

fn rows_of(session: &mut Session) -> Rows {
    let query = |table| {
        format!(
            "SELECT uid, '{table}', id, parent, n || ' ' || md5(coalesce(body, '')) FROM {table}"
        )
    };
    let lines = session.sql(&TABLES.map(query).join(" UNION ALL "));
    let row = |line: &str| {
        let [uid, table, id, parent, values] = Vec::from_iter(line.split('|').map(String::from))
            .try_into()
            .unwrap();
        (
            uid.parse().unwrap(),
            Row {
                table,
                id,
                parent,
                values,
            },
        )
    };
    let rows = Rows::from_iter(lines.lines().map(row));
    assert_eq!(rows.len(), lines.lines().count(), "a row is there twice");
    rows
}

/// The rows that an undo leaves, and the `uid`s of those whose old values it must keep aside.
fn model(before: &Rows, after: &Rows, now: &Rows) -> (Rows, BTreeSet<i64>) {
    let mut changed = BTreeSet::from_iter(before.keys().chain(after.keys()).copied());
    changed.retain(|uid| before.get(uid) != after.get(uid));
    let mut undone = changed.clone();
    undone.retain(|uid| after.get(uid) == now.get(uid));

    loop {
        let mut rows = now.clone();
        rows.retain(|uid, _| !undone.contains(uid));
        let staying = rows.clone();
        rows.extend(
            undone
                .iter()
                .filter_map(|uid| Some((*uid, before.get(uid)?.clone()))),
        );

        let customer = |rows: &Rows, id: &str| {
            rows.iter()
                .find(|(_, row)| row.table == "customer" && row.id == id)
                .map(|(uid, _)| *uid)
        };
        let key_is_taken = |old: &Row| {
            old.table != "parcel"
                && staying
                    .values()
                    .any(|row| (&row.table, &row.id) == (&old.table, &old.id))
        };
        let lacks_its_parent = |old: &Row| {
            let own = customer(before, &old.parent);
            let present = customer(&rows, &old.parent);
            let has_lost_its_key = customer(after, &old.parent) != own;
            old.table == "sale" && (present.is_none() || has_lost_its_key && present != own)
        };
        let is_needed = |uid: &i64| {
            let leaves_its_key = |row: &&Row| {
                row.table == "customer" && before.get(uid).is_none_or(|old| old.id != row.id)
            };
            let parent = now.get(uid).filter(leaves_its_key);
            parent.is_some_and(|parent| {
                staying
                    .values()
                    .any(|row| row.table == "sale" && row.parent == parent.id)
            })
        };
        let must_stay = |uid: &i64| {
            is_needed(uid)
                || before
                    .get(uid)
                    .is_some_and(|old| key_is_taken(old) || lacks_its_parent(old))
        };

        let refused = BTreeSet::from_iter(undone.iter().copied().filter(must_stay));
        if refused.is_empty() {
            changed.retain(|uid| !undone.contains(uid) && before.contains_key(uid));
            return (rows, changed);
        }
        undone = &undone - &refused;
    }
}

struct Workload {
    random: StdRng,
    /// It makes each new key and value differ from all earlier ones.
    step: i32,
}

impl Workload {
    /// It may violate a key.
    fn statement(&mut self, one_in: i32) -> String {
        self.step += 1;
        let step = self.step;
        let table = TABLES.choose(&mut self.random).unwrap();
        let some = format!("uid % {one_in} = {}", self.random.random_range(0..one_in));
        let id = self.random.random_range(1..=60);
        let parent = "(SELECT max(id) FROM customer)";
        match self.random.random_range(0..8) {
            0 | 1 => format!("UPDATE {table} SET n = {step} WHERE {some}"),
            2 => format!("UPDATE {table} SET n = {step}, body = large({step}) WHERE {some}"),
            3 => format!("UPDATE {table} SET n = {step}, id = id + {step} * 1001 WHERE {some}"),
            4 | 5 => format!("DELETE FROM {table} WHERE {some}"),
            6 => format!("INSERT INTO {table} (id, parent, n) VALUES (-{step}, {parent}, {step})"),
            _ if one_in < 10 => format!("SELECT FROM {table} WHERE {some} FOR NO KEY UPDATE"),
            _ => format!("INSERT INTO {table} (id, parent, n) VALUES ({id}, {parent}, {step})"),
        }
    }

    fn small_transactions(&mut self, session: &mut Session, count: usize) {
        for _ in 0..count {
            let statement = match self.random.random_range(0..15) {
                0 => "VACUUM".into(),
                1 => "CHECKPOINT".into(),
                _ => self.statement(23),
            };
            session.try_sql(&statement).ok();
        }
    }

    /// Within a transaction. Others commit meanwhile.
    fn accident(&mut self, session: &mut Session, other: &mut Session, truncates: bool) {
        if truncates {
            session.sql("TRUNCATE customer, visit_0, parcel CASCADE");
        }
        for _ in 0..self.random.random_range(2..7) {
            let one_in = self.random.random_range(1..5);
            let statement = self.statement(one_in);
            println!("  {statement}");
            session.sql("SAVEPOINT s");
            if session.try_sql(&statement).is_err() || self.random.random_ratio(1, 4) {
                println!("  ROLLBACK TO s");
                session.sql("ROLLBACK TO s");
            }
            other.sql("UPDATE bystander SET n = n + 1");
        }
        self.step += 1;
        session.sql(&format!(
            "UPDATE visit SET n = {} WHERE uid % 2 = 0",
            self.step
        ));
    }
}

fn archived_shop(seed: usize, random: &mut StdRng) -> Archived {
    let major = 13 + (seed % 6) as u32;
    let level = ["replica", "logical"].choose(random).unwrap();
    let shop = Archived::new(major, &format!("wal_level = {level}"), SHOP);

    let built_in = shop.sql("SELECT unnest(coalesce(enumvals, '{on,off}')) FROM pg_settings WHERE name = 'wal_compression'");
    let compression = *Vec::from_iter(built_in.lines()).choose(random).unwrap();
    shop.sql(&format!(
        "ALTER DATABASE shop SET wal_compression = {compression}"
    ));
    println!("seed {seed}, PostgreSQL {major}: wal_level {level}, wal_compression {compression}");
    shop
}

fn run_trial(seed: usize) {
    let mut workload = Workload {
        random: StdRng::seed_from_u64(seed as u64),
        step: 0,
    };
    let shop = archived_shop(seed, &mut workload.random);
    let mut session = shop.server.session("shop");
    let mut other = shop.server.session("shop");
    workload.small_transactions(&mut session, 20);
    // The first change to a page that is all visible makes another kind of record.
    session.sql("VACUUM");

    // The lock that a foreign key takes lets an update pass, and makes the row's xmax a multixact.
    let truncates = seed % 5 == 4;
    let mut locker = shop.server.session("shop");
    let before = rows_of(&mut session);
    let start = clock(&shop.server);
    session.sql("BEGIN");
    if !truncates {
        locker.sql("BEGIN; SELECT FROM customer WHERE uid % 3 = 0 FOR KEY SHARE");
        session.sql("UPDATE customer SET n = -1 WHERE uid % 6 = 0");
        locker.sql("COMMIT");
    }
    workload.accident(&mut session, &mut other, truncates);
    session.sql("COMMIT");
    let after = rows_of(&mut session);
    let event = shop.newest_event_since(&start);

    workload.small_transactions(&mut session, 25);
    let (expected, left_aside) = model(&before, &after, &rows_of(&mut session));
    let firings = session.sql("SELECT last_value FROM firings");
    let bystander = session.sql("TABLE bystander");

    for _ in 0..2 {
        println!("{}", shop.undo(&event).json()["changes"]);
        let actual = rows_of(&mut session);
        let uids = BTreeSet::from_iter(expected.keys().chain(actual.keys()));
        let wrong = uids
            .into_iter()
            .filter(|uid| expected.get(uid) != actual.get(uid));
        let wrong = Vec::from_iter(wrong.map(|uid| {
            (
                uid,
                before.get(uid),
                after.get(uid),
                expected.get(uid),
                actual.get(uid),
            )
        }));
        assert!(
            wrong.is_empty(),
            "before, after, expected and actual: {wrong:#?}"
        );
    }
    assert_eq!(session.sql("SELECT last_value FROM firings"), firings);
    assert_eq!(session.sql("TABLE bystander"), bystander);

    let kept = TABLES.map(|table| {
        session
            .try_sql(&format!("SELECT uid FROM {table}_undo_{event}"))
            .unwrap_or_default()
    });
    let kept = BTreeSet::from_iter(
        kept.iter()
            .flat_map(|uids| uids.lines())
            .map(|uid| uid.parse().unwrap()),
    );
    assert_eq!(kept, left_aside);
}

#[test]
fn an_undo_takes_back_the_accident_and_nothing_that_was_written_since() {
    for seed in seeds(&[23]) {
        run_trial(seed);
    }
}
