//! An incremental backup is whole in itself, whatever happens to the one that it copies from.

use crate::harness::{
    Bucket, Gate, Postgres, assert_same, assert_says, date, edit_json, flip_a_byte, manifest, mc,
    noise, restore, text, write_object,
};

fn three_tables(server: &Postgres) -> String {
    server.create(
        "app",
        &[noise("a", 1), noise("b", 1), noise("c", 1)].concat(),
    )
}

#[test]
fn an_incremental_backup_outlives_the_one_it_copied_from() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = three_tables(&server);
    bucket.backup_of(&source, "");
    let first = bucket
        .back_up(&source, "--incremental")
        .ok()
        .says(&["no earlier incremental backup"])
        .json();
    server.sql("app", "DELETE FROM b WHERE id = 5");
    let second = bucket.back_up(&source, "--incremental").json();
    assert_eq!(
        second["reuse"],
        "reused 2 of 3 ranges; read 1: rows changed"
    );
    assert_eq!(first["reusedBytes"], 0);
    assert!(second["reusedBytes"].as_i64() > Some(500_000), "{second}");

    mc(&format!("rm --recursive --force {}", text(&first["url"]))).ok();
    restore(text(&second["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
    let third = bucket
        .back_up(&source, "--incremental --reread-after 0")
        .json();
    assert_eq!(
        third["reuse"],
        "reused 0 of 3 ranges; read 3: last read too long ago"
    );
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_previous_backup_that_goes_while_the_next_one_runs_means_reading() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = three_tables(&server);
    let mut previous = bucket.backup_of(&source, "--incremental");
    // A loss is given the previous backup's URL, and that of one of its chunks.
    type Loss = fn(&str, &str);
    let losses: [(_, Loss, _); 4] = [
        (
            &["HEAD"][..],
            |_, chunk| {
                mc(&format!("rm {chunk}")).ok();
            },
            "reused 2 of 3 ranges; read 1",
        ),
        (
            &["HEAD"],
            |_, chunk| flip_a_byte(chunk),
            "reused 2 of 3 ranges; read 1",
        ),
        (
            &["CopyObject"],
            |_, chunk| flip_a_byte(chunk),
            "reused 2 of 3 ranges; read 1",
        ),
        (
            &["CopyObject"],
            |backup, _| {
                mc(&format!("rm -r --force {backup}")).ok();
            },
            "reused 0 of 3 ranges; read 3",
        ),
    ];
    for (round, (held, lose, reuse)) in losses.into_iter().enumerate() {
        let gate = Gate::new(held);
        let next = gate.hold(bucket.back_up(&source, "--incremental"));
        lose(&previous, &bucket.chunks(&previous)[0]);
        gate.open();
        let next = next.finish().ok().says(&[reuse, "could not be copied"]);
        previous = text(&next.json()["url"]).into();
        let copy = server.url(&format!("copy{round}"));
        restore(&previous, &copy).ok();
        assert_same(&source, &copy);
    }
}

#[test]
fn rows_that_change_behind_the_servers_back_make_it_a_full_backup() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 1));
    let first = bucket.backup_of(&source, "--incremental");
    // This looks as if the rows had changed since, with no sign of it on the server.
    edit_json(&format!("{first}/manifest.json"), |manifest| {
        manifest["databases"][0]["tables"][0]["ranges"][0]["proof"]["content"] = "0".into()
    });

    let second = bucket.back_up(&source, "--incremental").json();
    assert_says(
        text(&second["warnings"][0]),
        &[
            "\"public.t\" differ from the previous backup",
            "full backup",
        ],
    );
    assert_eq!(second["reusedBytes"], 0);
    restore(text(&second["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn a_previous_manifest_that_was_altered_is_not_built_upon() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 1));
    let first = bucket.backup_of(&source, "--incremental");
    edit_json(&format!("{first}/manifest.json"), |manifest| {
        manifest["databases"][0]["tables"][0]["ranges"][0]["chunks"][0]["stored"]["sha256"] =
            "0".repeat(64).into()
    });
    restore(
        &bucket.backup_of(&source, "--incremental"),
        &server.url("copy"),
    )
    .ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn nothing_is_copied_from_a_backup_that_was_found_damaged_or_from_a_copy_of_one() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 1));
    let back_up = || bucket.back_up(&source, "--incremental").json();
    let mark = |backup: &serde_json::Value, reason: &str| {
        let now = date("now", "%FT%T.%6NZ");
        let verdict = serde_json::json!({"at": now, "reason": reason});
        write_object(
            &format!("{}/marks/1-verified.json", text(&backup["url"])),
            verdict.to_string().into(),
        );
    };
    let damaged = "reused 0 of 1 range; read 1: an earlier backup was found damaged";

    mark(&back_up(), "BackupDamaged");
    let full = back_up();
    assert_eq!(full["reuse"], damaged);
    // This verdict is about the verification's server, and not about the backup.
    mark(&full, "ExtensionMissing");
    assert_eq!(back_up()["reuse"], "reused 1 of 1 range");
    mark(&full, "ContentDiffers");
    assert_eq!(back_up()["reuse"], damaged);
}

#[test]
fn a_chunk_that_went_bad_under_its_etag_makes_it_a_full_backup() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 1));
    let first = bucket.backup_of(&source, "--incremental");
    let chunk = &bucket.chunks(&first)[0];
    flip_a_byte(chunk);
    let etag = format!(
        "\"{}\"",
        text(&mc(&format!("stat --json {chunk}")).json()["etag"])
    );
    edit_json(&format!("{first}/manifest.json"), |manifest| {
        manifest["databases"][0]["tables"][0]["ranges"][0]["chunks"][0]["etag"] = etag.into()
    });

    let second = bucket.back_up(&source, "--incremental").ok();
    restore(text(&second.json()["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
    second.says(&["does not match its SHA-256", "full backup"]);
}

#[test]
fn tables_are_split_unless_that_is_turned_off() {
    let server = Postgres::start(14);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 40));
    let count_ranges = |flags| {
        let manifest = manifest(&bucket.backup_of(&source, flags));
        let ranges = &manifest["databases"][0]["tables"][0]["ranges"];
        ranges.as_array().unwrap().len()
    };
    assert_eq!(count_ranges(""), 3);
    assert_eq!(count_ranges("--no-split"), 1);
}
