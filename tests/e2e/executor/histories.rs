//! Random histories between incremental backups. A seed chooses the history and the major version.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{
    Bucket, Gate, Postgres, Process, assert_same, manifest, restore, run, seeds, text, wait_until,
};

/// Nearly empty pages give `wide` three ranges with few rows.
const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('m0', 'other');
    CREATE TYPE pair AS (n int, moods mood[]);
    CREATE TABLE wide (id int, n int, filler char(600) DEFAULT '')
        WITH (fillfactor = 10, autovacuum_enabled = off);
    INSERT INTO wide SELECT i, 0 FROM generate_series(1, 5000) i;
    CREATE TABLE small AS SELECT i AS id, 0 AS n, 1.5::numeric AS x
        FROM generate_series(1, 300) i;
    CREATE TABLE nested AS SELECT ROW(1, '{m0}')::pair AS p;
    CREATE TABLE parts (id int) PARTITION BY LIST (id);
    CREATE TABLE names AS SELECT 'parts'::regclass AS r;
    CREATE TABLE named0 AS SELECT 1 AS n;
    CREATE TABLE still AS SELECT 1 AS n;";

/// Each step, with the tables whose rows or text it may change. In a script, `#` stands for a
/// random number, `@` for how often the step has been taken, and `^` for one more than that.
/// `;;` separates statements that cannot share a transaction.
const STEPS: &[(&str, &[&str])] = &[
    (
        "INSERT INTO wide SELECT i, # FROM generate_series(1, 40) i",
        &["wide"],
    ),
    ("INSERT INTO small (id, n) VALUES (#, #)", &["small"]),
    ("UPDATE wide SET n = n + 1 WHERE id = # * 15", &["wide"]),
    ("UPDATE small SET n = n + 1 WHERE id = #", &["small"]),
    ("DELETE FROM wide WHERE id = # * 15 + 1", &["wide"]),
    (
        "DELETE FROM small WHERE id = #;; VACUUM small;; INSERT INTO small (id, n) VALUES (#, -1)",
        &["small"],
    ),
    (
        "BEGIN; UPDATE small SET n = -5; DELETE FROM still; ROLLBACK",
        &[],
    ),
    (
        "BEGIN; SAVEPOINT a; UPDATE small SET n = n + 2 WHERE id = #; RELEASE a;
         SAVEPOINT b; DELETE FROM still; ROLLBACK TO b; COMMIT",
        &["small"],
    ),
    ("BEGIN; SELECT FROM still FOR UPDATE; COMMIT", &[]),
    ("VACUUM (TRUNCATE off) wide, small, still", &[]),
    ("VACUUM (FREEZE, TRUNCATE off) wide, small, still", &[]),
    ("VACUUM FULL wide", &["wide"]),
    (
        "TRUNCATE small; INSERT INTO small (id, n) SELECT i, # FROM generate_series(1, 300) i",
        &["small"],
    ),
    ("ALTER TABLE small ADD extra@ int DEFAULT #", &["small"]),
    (
        "ALTER TABLE small DROP x, ADD x numeric DEFAULT #",
        &["small"],
    ),
    (
        "ALTER TABLE small ALTER n TYPE bigint USING n + 1",
        &["small"],
    ),
    (
        "ALTER TABLE wide ADD word@ varchar(9) DEFAULT 'a';;
         ALTER TABLE wide ALTER word@ TYPE text",
        &["wide"],
    ),
    ("ALTER TYPE mood RENAME VALUE 'm@' TO 'm^'", &["nested"]),
    ("ALTER TYPE pair ADD ATTRIBUTE more@ int", &["nested"]),
    (
        "ALTER TABLE named@ RENAME TO named^; UPDATE names SET r = 'named^'",
        &[],
    ),
    (
        "CREATE TABLE part@ AS SELECT @ AS id;
         ALTER TABLE parts ATTACH PARTITION part@ FOR VALUES IN (@)",
        &[],
    ),
    (CRASH, &[]),
    (OPEN, &[]),
    (PREPARED, &[]),
    (OVERLAP, &["small"]),
];
const CRASH: &str = "a backend crashes";
const OPEN: &str = "a transaction stays open across the backup";
const PREPARED: &str = "a transaction stays prepared across the backup";
const OVERLAP: &str = "a backup finishes after the next one";
const HELD: &str =
    "BEGIN; UPDATE wide SET n = n + 9 WHERE id % 999 = 0; INSERT INTO small (id, n) VALUES (0, 0)";

/// A backup that is held just before it writes its manifest.
struct Overlapping {
    gate: Gate,
    backup: Process,
    /// The URL of a copy of the database as it was when the backup began.
    expected: String,
}

struct History {
    server: Postgres,
    bucket: Bucket,
    random: StdRng,
    uses: [u32; STEPS.len()],
    /// The tables that may be read again. The rest must be reused.
    changed: BTreeSet<&'static str>,
    has_crashed: bool,
    has_reused_part_of_a_table: bool,
}

impl History {
    /// Takes the steps and then a backup, and checks the backup.
    fn round(&mut self, steps: &[usize]) {
        let mut special = Vec::new();
        for &step in steps {
            let (script, _) = STEPS[step];
            if [CRASH, OPEN, PREPARED, OVERLAP].contains(&script) {
                special.push(script);
            } else {
                self.take(step);
            }
        }
        if special.contains(&CRASH) {
            self.crash();
        }
        let overlapping = special.contains(&OVERLAP).then(|| self.begin_overlap());
        let is_prepared = special.contains(&PREPARED);
        let has_transaction = is_prepared || special.contains(&OPEN);
        let mut session = self.server.session("app");
        if has_transaction {
            session.sql(HELD);
        }
        if is_prepared {
            session.sql("PREPARE TRANSACTION 'held'");
        }

        let backup = self
            .bucket
            .back_up(&self.server.url("app"), "--incremental")
            .json();
        self.check_equal(&backup, &self.server.url("app"));
        self.check_reuse(text(&backup["url"]));

        if let Some(earlier) = overlapping {
            earlier.gate.open();
            self.check_equal(&earlier.backup.finish().ok().json(), &earlier.expected);
            self.server.sql("app", "DROP DATABASE earlier WITH (FORCE)");
        }
        if has_transaction {
            let verb = if self.random.random_ratio(3, 4) {
                "COMMIT"
            } else {
                "ROLLBACK"
            };
            let which = if is_prepared { " PREPARED 'held'" } else { "" };
            session.sql(&format!("{verb}{which}"));
            self.changed.extend(["wide", "small"]);
        }
    }

    fn take(&mut self, step: usize) {
        let (script, tables) = STEPS[step];
        let uses = self.uses[step];
        let script = script.replace('#', &self.random.random_range(1..300).to_string());
        let script = script
            .replace('@', &uses.to_string())
            .replace('^', &(uses + 1).to_string());
        println!("{script}");
        for statement in script.split(";;") {
            self.server.sql("app", statement);
        }
        self.uses[step] += 1;
        self.changed.extend(tables);
    }

    fn crash(&mut self) {
        let last_reset = "SELECT stats_reset FROM pg_stat_archiver";
        let before = self.server.sql("app", last_reset);
        let mut victim = self.server.session("app");
        run("kill -KILL")
            .arg(victim.sql("SELECT pg_backend_pid()"))
            .ok();
        let now = || {
            self.server
                .try_session("app")
                .and_then(|mut session| session.try_sql(last_reset))
        };
        wait_until("the server to recover", || {
            now().is_ok_and(|now| now != before)
        });
        self.has_crashed = true;
    }

    fn begin_overlap(&mut self) -> Overlapping {
        let gate = Gate::new(&["PUT", "manifest.json"]);
        let expected = self.server.reference("app", "earlier");
        let backup = gate.hold(
            self.bucket
                .back_up(&self.server.url("app"), "--incremental"),
        );
        self.server
            .sql("app", "UPDATE small SET n = n + 1 WHERE id < 9");
        self.changed.insert("small");
        Overlapping {
            gate,
            backup,
            expected,
        }
    }

    fn check_equal(&self, backup: &serde_json::Value, expected: &str) {
        // A wrong reuse that the sample caught would show as a warning.
        assert_eq!(backup["warnings"], serde_json::json!([]));
        restore(text(&backup["url"]), &self.server.url("copy")).ok();
        assert_same(expected, &self.server.url("copy"));
        self.server.sql("app", "DROP DATABASE copy WITH (FORCE)");
    }

    fn check_reuse(&mut self, backup: &str) {
        for table in manifest(backup)["databases"][0]["tables"]
            .as_array()
            .unwrap()
        {
            let name = text(&table["name"]);
            let ranges = table["ranges"].as_array().unwrap();
            let reused = ranges
                .iter()
                .filter(|range| range["reused"] == true)
                .count();
            if self.has_crashed || name == "names" {
                assert_eq!(reused, 0, "{name} was reused");
            } else if !self.changed.contains(name) && !name.starts_with("part") {
                assert_eq!(reused, ranges.len(), "{name} was read again");
            }
            if 0 < reused && reused < ranges.len() {
                self.has_reused_part_of_a_table = true;
            }
        }
        self.changed.clear();
        self.has_crashed = false;
    }
}

#[test]
fn every_incremental_backup_equals_the_database_at_its_snapshot() {
    for seed in seeds(&[5]) {
        let major = 13 + (seed % 6) as u32;
        println!("seed {seed}, on PostgreSQL {major}");
        let server = Postgres::start(major);
        let bucket = Bucket::new();
        let mut random = StdRng::seed_from_u64(seed as u64);
        bucket.backup_of(&server.create("app", SCHEMA), "--incremental");
        // Every step comes at least once.
        let mut steps: Vec<_> = (0..STEPS.len())
            .chain((0..9).map(|_| random.random_range(0..STEPS.len())))
            .collect();
        steps.shuffle(&mut random);

        let mut history = History {
            server,
            bucket,
            random,
            uses: [0; STEPS.len()],
            changed: BTreeSet::new(),
            has_crashed: false,
            has_reused_part_of_a_table: false,
        };
        for round in steps.chunks(2) {
            history.round(round);
        }
        history.round(&[]);
        // PostgreSQL 13 cannot read a range of a table on its own.
        assert!(
            major == 13 || history.has_reused_part_of_a_table,
            "no table was reused in part"
        );
    }
}
