//! Numbered commits among random faults. Whatever the archive claims to be recoverable has exactly the
//! commits up to that time, and all else is refused.

use chrono::{DateTime, FixedOffset};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{
    Bucket, Gate, Ledger, Postgres, Process, archiving, flip_a_byte, mc, recover, seeds, text,
};

const STEPS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    SwitchSegment,
    BackUpPrimary,
    BackUpStandby,
    KillArchiver,
    CutStore,
    RestartServer,
    CrashServer,
    FailOver,
    LoseWal,
}

const ALL_STEPS: [Step; 9] = [
    Step::SwitchSegment,
    Step::BackUpPrimary,
    Step::BackUpStandby,
    Step::KillArchiver,
    Step::CutStore,
    Step::RestartServer,
    Step::CrashServer,
    Step::FailOver,
    Step::LoseWal,
];

struct Trial {
    archiver: Option<Process>,
    primary: Postgres,
    standby: Postgres,
    bucket: Bucket,
    gate: Gate,
    ledger: Ledger,
    random: StdRng,
}

impl Trial {
    fn new(seed: usize) -> Self {
        let major = 13 + (seed % 6) as u32;
        let settings = "max_slot_wal_keep_size = 1GB\nwal_retrieve_retry_interval = 100ms";
        let primary = Postgres::start_with(major, settings);
        let mut trial = Self {
            archiver: None,
            ledger: Ledger::create(&primary),
            standby: primary.standby(),
            primary,
            bucket: Bucket::new(),
            gate: Gate::new(&["no request"]),
            random: StdRng::seed_from_u64(seed as u64),
        };
        trial.start_archiver();
        trial.bucket.base_of(&trial.primary);
        trial
    }

    fn start_archiver(&mut self) {
        let archive = self.bucket.archive(&self.primary.url("postgres"));
        self.archiver = Some(archiving(archive.through(&self.gate.proxy)));
    }

    fn commit_some(&mut self) {
        for _ in 0..self.random.random_range(1..4) {
            let bytes = *[0, 20_000, 2_000_000].choose(&mut self.random).unwrap();
            self.ledger.commit_with(&self.primary, bytes);
        }
    }

    fn switch_segment(&mut self) {
        self.commit_some();
        self.primary
            .sql("postgres", "SELECT pg_switch_wal(); CHECKPOINT");
        self.standby.catch_up_with(&self.primary);
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::SwitchSegment => self.switch_segment(),
            Step::BackUpPrimary => drop(self.bucket.base_of(&self.primary)),
            Step::BackUpStandby => drop(self.bucket.base_of(&self.standby)),
            Step::KillArchiver => {
                self.archiver = None;
                self.commit_some();
                self.start_archiver();
            }
            Step::CutStore => {
                self.gate.cut_off(true);
                self.switch_segment();
                self.switch_segment();
                self.gate.cut_off(false);
            }
            Step::RestartServer | Step::CrashServer => {
                self.primary.down(if step == Step::CrashServer {
                    "QUIT"
                } else {
                    "INT"
                });
                self.primary.up();
            }
            Step::FailOver => self.fail_over(),
            Step::LoseWal => self.lose_wal(),
        }
    }

    /// The standby takes the primary's address.
    fn fail_over(&mut self) {
        // A standby has no WAL from before it was cloned.
        self.bucket.wait_for_wal_of(&self.primary);
        self.switch_segment();
        self.commit_some();
        self.standby.catch_up_with(&self.primary);
        self.primary.down("QUIT");
        self.standby.down("INT");
        self.standby.port = self.primary.port;
        self.standby.up();
        self.standby.sql("postgres", "SELECT pg_promote()");
        let new_standby = self.standby.standby();
        self.primary = std::mem::replace(&mut self.standby, new_standby);
    }

    fn lose_wal(&mut self) {
        // Only the archiver is to lose it.
        self.standby.catch_up_with(&self.primary);
        self.archiver = None;
        let set = |trial: &Self, value: &str| {
            for setting in ["wal_keep_size", "max_slot_wal_keep_size"] {
                trial.primary.sql(
                    "postgres",
                    &format!("ALTER SYSTEM SET {setting} = '{value}'"),
                );
            }
            trial.primary.sql("postgres", "SELECT pg_reload_conf()");
        };
        set(self, "32MB");
        for _ in 0..5 {
            self.switch_segment();
        }
        set(self, "512MB");
        self.start_archiver();
        self.bucket.base_of(&self.primary);
    }

    /// Returns false if it is refused.
    fn recovers_exactly(&self, commits: usize, is_damaged: bool) -> bool {
        let time = &self.ledger.times[commits];
        println!("recovering {commits} commits, at {time}");
        let mut copy = Postgres::empty(self.primary.major);
        let recovery = recover(&self.bucket.url(), &copy)
            .arg("--at")
            .arg(time)
            .finish();
        if recovery.code != Some(0) {
            let names_damage =
                recovery.err.contains("is damaged") || recovery.err.contains("is passed over");
            let is_expected =
                recovery.err.contains("cannot recover to") || (is_damaged && names_damage);
            assert!(is_expected, "{}", recovery.err);
            return false;
        }
        copy.start_recovered();
        Ledger::assert_has(&copy, commits);
        true
    }

    /// The windows that a recovery of the latest moment reports.
    fn windows(&self) -> Vec<std::ops::RangeInclusive<DateTime<FixedOffset>>> {
        let mut copy = Postgres::empty(self.primary.major);
        let result = recover(&self.bucket.url(), &copy).json();
        copy.start_recovered();
        Ledger::assert_has(&copy, self.ledger.commits());
        let windows = result["windows"].as_array().unwrap().iter();
        windows
            .map(|one| text(&one["from"]).parse().unwrap()..=text(&one["to"]).parse().unwrap())
            .collect()
    }

    fn damage_an_object(&mut self) {
        let mut objects = self.bucket.objects();
        objects.retain(|url| url.ends_with(".zst"));
        let url = objects.choose(&mut self.random).unwrap();
        println!("damaging {url}");
        if self.random.random() {
            flip_a_byte(url);
        } else {
            mc(&format!("rm {url}")).ok();
        }
    }
}

fn run_trial(seed: usize) {
    let mut trial = Trial::new(seed);
    let mut steps =
        Vec::from_iter((1..STEPS).map(|_| *ALL_STEPS.choose(&mut trial.random).unwrap()));
    steps.insert(trial.random.random_range(0..STEPS), Step::FailOver);
    println!("seed {seed}, PostgreSQL {}: {steps:?}", trial.primary.major);
    for &step in &steps {
        trial.commit_some();
        trial.take(step);
    }
    trial.commit_some();
    trial.bucket.wait_for_wal_of(&trial.primary);
    trial.archiver = None;

    let windows = trial.windows();
    let is_claimed = |time: &String| {
        let time: DateTime<FixedOffset> = time.parse().unwrap();
        windows.iter().any(|window| window.contains(&time))
    };
    if !steps.contains(&Step::LoseWal) {
        assert!(
            trial.ledger.times[1..].iter().all(is_claimed),
            "{windows:?}"
        );
    }
    for _ in 0..3 {
        let commits = trial.random.random_range(1..=trial.ledger.commits());
        let is_claimed = is_claimed(&trial.ledger.times[commits]);
        assert_eq!(
            trial.recovers_exactly(commits, false),
            is_claimed,
            "{windows:?}"
        );
    }
    for _ in 0..2 {
        trial.damage_an_object();
        let commits = trial.random.random_range(1..=trial.ledger.commits());
        trial.recovers_exactly(commits, true);
    }
}

#[test]
fn every_recovery_has_exactly_the_commits_up_to_its_time() {
    for seed in seeds(&[5]) {
        run_trial(seed);
    }
}
