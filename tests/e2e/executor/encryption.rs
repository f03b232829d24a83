//! Backups that are encrypted with age.

use crate::harness::{
    AgeKey, Bucket, LARGE_OBJECT, Postgres, assert_same, documented, flip_a_byte, restore, run,
    text,
};

#[test]
fn an_encrypted_backup_is_incremental_too_and_opens_with_any_of_its_keys_and_with_age() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let first = AgeKey::new();
    let second = AgeKey::new();
    let stranger = AgeKey::new();
    let source = server.load("awkward", "awkward.sql", "");
    server.sql("awkward", LARGE_OBJECT);
    let flags = format!(
        "--incremental --recipient {} --recipient {}",
        first.public, second.public
    );
    bucket.backup_of(&source, &flags);
    let taken = bucket.back_up(&source, &flags).json();
    let backup = text(&taken["url"]);
    assert!(taken["reusedBytes"].as_i64() > Some(100_000));

    restore(backup, &server.url("copy")).fails(&["no private key was given", &first.public]);
    restore(backup, &server.url("copy"))
        .arg("--identity")
        .arg(stranger.file.path())
        .fails(&["none of the private keys"]);
    assert_eq!(server.databases(), ["awkward"]);
    restore(backup, &server.url("copy"))
        .arg("--identity")
        .arg(second.file.path())
        .ok();
    assert_same(&source, &server.url("copy"));

    let folder = tempfile::tempdir().unwrap();
    let script = ["Fetch and check", "Decrypt", "Restore"]
        .map(|step| documented("docs/stock-tools.md", step));
    let stock = server
        .environment(run("bash -e").input(script.concat()).dir(&folder))
        .env("KEY", first.file.path());
    stock
        .env("BACKUP", backup)
        .env("DB", "awkward")
        .env("NEW", "stock")
        .ok();
    assert_same(&source, &server.url("stock"));

    // A new backup must not reuse chunks that a removed key can open.
    let later = bucket
        .back_up(
            &source,
            &format!("--incremental --recipient {}", first.public),
        )
        .json();
    assert_eq!(later["reusedBytes"], 0);
    run("pg-executor check --from")
        .arg(backup)
        .ok()
        .says(&["only its hashes"]);
    flip_a_byte(&format!(
        "{backup}/databases/awkward/large-objects.dump.age"
    ));
    run("pg-executor check --from")
        .arg(backup)
        .fails(&["large-objects.dump.age does not match"]);
    restore(backup, &server.url("bad"))
        .arg("--identity")
        .arg(first.file.path())
        .fails(&["does not match its SHA-256"]);
}
