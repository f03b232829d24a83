//! An encrypted, incremental backup that each release has written, in `tests/fixtures`.

use std::path::{Path, PathBuf};

use super::snapshot::{release_being_recorded, releases};
use crate::harness::{AgeKey, Bucket, Postgres, assert_same, mc, project, restore, run};

/// The version of the fixtures' source. A newer one names some constraints differently.
const MAJOR: u32 = 17;

fn fixture(release: &str) -> PathBuf {
    project(&format!("tests/fixtures/release-{release}"))
}

fn run_script(file: &str, url: &str) {
    let script = project("tests/promises").join(file);
    run("psql -Xq -f").arg(script).arg(url).ok();
}

/// Keeps only the second of two backups, which has copied some ranges from the first.
fn write_fixture(folder: &Path) {
    let server = Postgres::start(MAJOR);
    let bucket = Bucket::new();
    let key = AgeKey::new();
    let flags = format!("--incremental --recipient {}", key.public);

    let source = server.create("library", "");
    run_script("source.sql", &source);
    bucket.backup_of(&source, &flags);
    run_script("changes.sql", &source);
    let backup = bucket.backup_of(&source, &flags);

    std::fs::create_dir(folder).unwrap();
    let download = mc(&format!("mirror {backup}"));
    download.arg(folder.join("backup")).ok();
    let key_file = format!("# For tests only. It protects nothing.\n{}", key.private);
    std::fs::write(folder.join("key.txt"), key_file).unwrap();
}

#[test]
fn an_encrypted_incremental_backup_of_a_release_checks_and_restores() {
    if let Some(release) = release_being_recorded() {
        write_fixture(&fixture(&release));
    }

    let reference = Postgres::start(MAJOR);
    let source = reference.create("library", "");
    run_script("source.sql", &source);
    run_script("changes.sql", &source);

    for release in releases() {
        let on_disk = fixture(&release).join("backup");
        let key = fixture(&release).join("key.txt");
        let bucket = Bucket::new();
        let in_bucket = bucket.url() + "/backup";
        let upload = mc("mirror").arg(&on_disk);
        upload.arg(format!("s3/{}/backup", bucket.name)).ok();

        // A server of its own, so that the roles must come from the backup.
        let target = Postgres::start(MAJOR);
        let places = [("disk", on_disk.to_str().unwrap()), ("s3", &in_bucket)];
        for (database, backup) in places {
            let check = run("pg-executor check --from").arg(backup);
            let checked = check.arg("--identity").arg(&key).json();
            assert_eq!(checked["warnings"], serde_json::json!([]));
            let reused = checked["reusedBytes"].as_i64().unwrap();
            assert!(reused > 0 && reused < checked["bytes"].as_i64().unwrap());

            let copy = target.url(database);
            restore(backup, &copy).fails(&["private key"]);
            restore(backup, &copy).arg("--identity").arg(&key).ok();
            assert_same(&source, &copy);
        }
    }
}
