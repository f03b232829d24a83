//! Copying a backup to another bucket.

use crate::harness::{
    AgeKey, Bucket, Cmd, Gate, LOOPBACK, Ledger, Postgres, Service, assert_same, flip_a_byte,
    noise, read_object, recover, restore, run, text,
};

fn copy(backup: &str, to: &str) -> Cmd {
    run("pg-executor copy --from")
        .arg(backup)
        .arg("--to")
        .arg(to)
}

#[test]
fn a_killed_copy_is_no_backup_and_the_next_one_finishes_it() {
    let server = Postgres::start(18);
    let first = Bucket::new();
    let second = Bucket::new();
    let source = server.create("app", &noise("t", 1));
    let backup = first.backup_of(&source, "");
    for words in [&["PUT", "/data/"], &["PUT", "/manifest.json"]] {
        let gate = Gate::new(words);
        let killed = gate.hold(copy(&backup, &second.url()));
        killed.signal("KILL");
        gate.cut_off(true);
        assert!(!second.objects().is_empty());
        assert_eq!(second.backups(), [""; 0]);
        let folder = backup.replace(&first.url(), &second.url());
        restore(&folder, &server.url("early")).fails(&["manifest"]);
    }

    let copied = copy(&backup, &second.url()).json();
    let manifest = |folder: &str| read_object(&format!("{folder}/manifest.json"));
    assert_eq!(manifest(text(&copied["url"])), manifest(&backup));
    restore(text(&copied["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn damage_is_never_copied_and_a_copy_that_is_there_is_checked() {
    let server = Postgres::start(18);
    let first = Bucket::new();
    let second = Bucket::new();
    let third = Bucket::new();
    let backup = first.backup_of(&server.create("app", &noise("t", 1)), "");
    let copied = copy(&backup, &second.url()).json();
    assert_eq!(copy(&backup, &second.url()).json()["wasThere"], true);
    flip_a_byte(&second.chunks(text(&copied["url"]))[0]);
    copy(&backup, &second.url()).fails(&["has an earlier copy", "delete that copy"]);

    flip_a_byte(&first.chunks(&backup)[0]);
    copy(&backup, &third.url()).fails(&["damaged"]);
    assert_eq!(third.objects(), [""; 0]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn an_encrypted_backup_with_an_object_in_parts_goes_to_azure_and_back_without_its_key() {
    let server = Postgres::start(18);
    let first = Bucket::new();
    let second = Bucket::new();
    let azure = Service::azurite(LOOPBACK);
    let key = AgeKey::new();
    let of_32_megabytes = "SELECT lo_from_bytea(0,
        (SELECT string_agg(sha512(int4send(i)), '') FROM generate_series(1, 500000) i))";
    let source = server.create("app", &(noise("t", 1) + of_32_megabytes));
    let backup = first.backup_of(&source, &format!("--recipient {}", key.public));
    let there = azure.reach(copy(&backup, &azure.url)).json();
    let back = azure.reach(copy(text(&there["url"]), &second.url())).json();
    restore(text(&back["url"]), &server.url("copy"))
        .arg("--identity")
        .arg(key.file.path())
        .ok();
    assert_same(&source, &server.url("copy"));

    let is_large = |url: &String| url.contains("large-objects");
    flip_a_byte(&first.objects().into_iter().find(is_large).unwrap());
    let third = Bucket::new();
    copy(&backup, &third.url()).fails(&["damaged"]);
    assert_eq!(third.objects(), [""; 0]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_base_backup_is_copied_but_never_into_a_lineage_that_was_written_there() {
    let server = Postgres::start(18);
    let first = Bucket::new();
    let second = Bucket::new();
    let third = Bucket::new();
    Ledger::create(&server).commit(&server);
    let base = first.base_of(&server);
    let copied = copy(&base, &second.url()).json();
    copy(&first.base_of(&server), &second.url()).ok();
    let mut recovered = Postgres::empty(18);
    recover(text(&copied["url"]), &recovered).ok();
    recovered.start_recovered();
    Ledger::assert_has(&recovered, 1);

    third.base_of(&server);
    let before = third.objects();
    copy(&base, &third.url()).fails(&["base backups of its own"]);
    assert_eq!(third.objects(), before);
}
