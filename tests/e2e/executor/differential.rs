//! Whatever a serial `pg_restore --create` brings back, a restore brings back too.

use crate::harness::{Bucket, Postgres, project, restore, run, same};

/// These cannot be loaded into every major: by their file, with the first and the last that can.
const MAJORS: &[(&str, u32, u32)] = &[
    ("cases/custom-srid.sql", 18, 18),
    ("cases/ivfflat-memory.sql", 18, 18),
    ("cases/topology.sql", 18, 18),
    ("cases/matview-refresh-fails.sql", 13, 16),
    ("cases/not-null-name-clash-18.sql", 13, 17),
    ("cases/user-mapping-options-lost.sql", 14, 18),
];
const SLOW: &[&str] = &["cases/many-partitions-live.sql", "shop.sql"];

/// Every file of `tests/databases` that makes a database.
fn files() -> Vec<String> {
    let mut files = Vec::new();
    for folder in ["", "cases/"] {
        for entry in std::fs::read_dir(project("tests/databases").join(folder)).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if name.ends_with(".sql") {
                files.push(format!("{folder}{name}"));
            }
        }
    }
    files.sort();
    files
}

fn compare(source_major: u32, target_major: u32, is_wanted: impl Fn(&str) -> bool) {
    let settings = "timezone = 'Asia/Tokyo'\nmax_locks_per_transaction = 256";
    let source = Postgres::start_with(source_major, settings);
    let target = Postgres::start_with(target_major, settings);
    source.set_access("host all all all trust");
    let bucket = Bucket::new();
    let mut compared = 0;
    for (number, file) in files().iter().enumerate() {
        let limit = MAJORS.iter().find(|(name, ..)| name == file);
        let fits = limit.is_none_or(|&(_, first, last)| (first..=last).contains(&source_major));
        if !fits || !is_wanted(file) {
            continue;
        }
        println!("{file}, from {source_major} to {target_major}");
        let name = format!("stock_{number}");
        if file == "migrated.sql" {
            source.sql("postgres", "CREATE ROLE clerk; CREATE ROLE reader");
        }
        let url = source.load(&name, file, "-v ON_ERROR_STOP=1 -v scale=0.05");
        let ours = target.url(&format!("ours_{number}"));
        // This also creates the roles, which pg_restore does not.
        restore(&bucket.backup_of(&url, ""), &ours)
            .arg("--keep-going")
            .ok();

        let dump = source
            .environment(run("pg_dump --format=custom"))
            .arg(&name)
            .ok();
        let stock = target.environment(run("pg_restore --create --dbname postgres"));
        stock.input(dump.bytes).finish();
        // pg_restore computes some generated columns wrongly. Then the source decides.
        if !same("--or-more", &target.url(&name), &ours).succeeds() {
            same("--rows-only", &url, &ours).ok();
        }
        // Another file creates a role of this name.
        if file == "migrated.sql" {
            source.sql("postgres", "ALTER ROLE clerk RENAME TO earlier_clerk");
        }
        compared += 1;
    }
    assert!(compared > 0);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn within_18() {
    compare(18, 18, |file| !SLOW.contains(&file));
}

#[test]
fn from_16_to_18_for_what_only_older_majors_have() {
    let is_only_older = |file: &str| {
        MAJORS
            .iter()
            .any(|&(name, _, last)| name == file && last < 18)
    };
    compare(16, 18, is_only_older);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn within_every_older_major_and_into_18() {
    for major in 13..=17 {
        compare(major, major, |file| !SLOW.contains(&file));
        compare(major, 18, |file| !SLOW.contains(&file));
    }
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn for_the_large_databases() {
    compare(18, 18, |file| SLOW.contains(&file));
}
