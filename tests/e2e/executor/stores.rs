//! Stores as they are in production: unreachable, throttled, paged, or without some features.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::harness::{
    Bucket, Fault, IdentityService, LARGE_OBJECT, NODE, Postgres, Proxy, ROLE_ARN, assert_same, mc,
    noise, restore, text,
};

/// A store that hangs up on every request for this long, from the first request for rows on.
fn store_with_an_outage(length: Duration) -> Proxy {
    let start = OnceLock::new();
    Proxy::new(move |head| {
        if head.contains("/data/") {
            start.get_or_init(Instant::now);
        }
        match start.get() {
            Some(start) if start.elapsed() < length => Fault::Drop,
            _ => Fault::None,
        }
    })
}

fn assert_both_outlast(outage: Duration) {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 3));
    let earlier = bucket.backup_of(&source, "");
    let for_the_restore = store_with_an_outage(outage);
    let for_the_backup = store_with_an_outage(outage);
    let restoring = restore(&earlier, &server.url("first"))
        .through(&for_the_restore)
        .start();
    let backup = bucket.back_up(&source, "").through(&for_the_backup).json();
    restoring.finish().ok();
    restore(text(&backup["url"]), &server.url("second")).ok();
    assert_same(&source, &server.url("first"));
    assert_same(&source, &server.url("second"));
}

#[test]
fn a_backup_and_a_restore_outlast_a_few_seconds_without_s3() {
    assert_both_outlast(Duration::from_secs(3));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_backup_and_a_restore_outlast_a_minute_without_s3() {
    assert_both_outlast(Duration::from_secs(61));
}

#[test]
fn a_backup_fails_once_s3_has_been_away_for_longer_than_its_patience() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let source = server.create("app", &noise("t", 1));
    let store = store_with_an_outage(Duration::MAX);
    bucket
        .back_up(&source, "")
        .through(&store)
        .env("PG_EXECUTOR_PATIENCE_SECONDS", "1")
        .fails(&["no answer from", &store.endpoint]);
    assert_eq!(bucket.backups(), [""; 0]);
}

#[test]
fn throttling_and_cut_bodies_only_slow_things_down() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let count = AtomicU32::new(0);
    let source = server.create("app", &(noise("t", 5) + LARGE_OBJECT));
    let proxy = Proxy::new(move |head| match count.fetch_add(1, Relaxed) % 5 {
        0 => Fault::Refuse(503, "SlowDown"),
        2 => Fault::Cut(20),
        _ if head.starts_with("GET") => Fault::Cut(1_500_000),
        _ => Fault::None,
    });
    let backup = bucket.back_up(&source, "").through(&proxy).json();
    restore(text(&backup["url"]), &server.url("copy"))
        .through(&proxy)
        .ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn an_upload_that_fails_midway_is_aborted() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let proxy = Proxy::new(|head| {
        if head.contains("partNumber=2") {
            Fault::Refuse(403, "AccessDenied")
        } else {
            Fault::None
        }
    });
    bucket
        .back_up(&server.create("app", LARGE_OBJECT), "")
        .through(&proxy)
        .fails(&["large-objects"]);
    assert_eq!(
        mc(&format!("ls --incomplete --recursive {}", bucket.url()))
            .ok()
            .out,
        ""
    );
}

#[test]
fn a_failed_attempt_is_removed_where_deleting_a_missing_key_is_an_error() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let like_google = Proxy::new(|head| match head.split(' ').next() {
        Some("PUT") if head.contains("/data/") => Fault::Refuse(403, "AccessDenied"),
        Some("DELETE") if head.contains("/data/") => Fault::Refuse(404, "NoSuchKey"),
        _ => Fault::None,
    });
    let failed = bucket
        .back_up(&server.create("app", &noise("t", 1)), "")
        .through(&like_google)
        .fails(&["AccessDenied", "kms:GenerateDataKey"]);
    assert!(
        !failed.err.contains("could not be removed"),
        "{}",
        failed.err
    );
    assert!(!bucket.objects().concat().contains("started.json"));
}

#[test]
fn an_archived_object_is_not_blamed_on_permissions() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let backup = bucket.backup_of(&server.create("app", ""), "");
    let glacier = Proxy::new(|_| Fault::Refuse(403, "InvalidObjectState"));
    restore(&backup, &server.url("copy"))
        .through(&glacier)
        .fails(&["the object is archived", "lifecycle rules"]);
}

#[test]
fn the_previous_backup_is_found_past_the_first_page_and_read_where_it_cannot_be_copied() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let clutter = tempfile::tempdir().unwrap();
    // A page of a listing has 1,000 entries.
    for n in 0..1001 {
        std::fs::write(clutter.path().join(format!("1-{n}")), "x").unwrap();
    }
    mc(&format!(
        "mirror {} {}",
        clutter.path().display(),
        bucket.url()
    ))
    .ok();
    let source = server.create("app", &noise("t", 1));
    bucket.backup_of(&source, "--incremental");
    assert_eq!(
        bucket.back_up(&source, "--incremental").json()["reuse"],
        "reused 1 of 1 range"
    );

    let unsupported = [
        "x-amz-copy-source",
        "if-none-match",
        "x-amz-checksum",
        "x-amz-sdk-checksum",
    ];
    let plain = Proxy::new(move |head| {
        if unsupported.iter().any(|header| head.contains(header)) {
            Fault::Refuse(501, "NotImplemented")
        } else {
            Fault::None
        }
    });
    let backup = bucket
        .back_up(&source, "--incremental")
        .through(&plain)
        .ok()
        .says(&["could not be copied"]);
    restore(text(&backup.json()["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_web_or_pod_identity_is_refreshed_during_a_backup() {
    let server = Postgres::start(18);
    let bucket = Bucket::new();
    let token = tempfile::NamedTempFile::new().unwrap();
    let source = server.create("app", &noise("t", 2));
    std::fs::write(&token, "token").unwrap();
    let back_up = |service: &IdentityService| {
        bucket
            .back_up(&source, "--max-rate 500KB")
            .without("AWS_ACCESS_KEY_ID")
            .without("AWS_SECRET_ACCESS_KEY")
            .env("HOME", "/nonexistent")
            .env("AWS_ENDPOINT_URL_STS", service.endpoint())
    };

    let sts = IdentityService::sts(&bucket, "127.0.0.1");
    back_up(&sts)
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", token.path())
        .env("AWS_ROLE_ARN", ROLE_ARN)
        .ok();
    assert!(sts.requests() > 1, "the keys were not refreshed");

    let agent = IdentityService::pod_identity_agent(&bucket, "127.0.0.1");
    back_up(&agent)
        .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent.endpoint())
        .env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.path())
        .ok();
    assert!(agent.requests() > 1, "the keys were not refreshed");
}

#[test]
fn first_connections_are_tried_again_while_the_network_comes_up() {
    let mut server = Postgres::start(18);
    let bucket = Bucket::new();
    let count = AtomicU32::new(0);
    let source = server.create("app", &noise("t", 1));
    server.down("INT");
    let proxy = Proxy::new(move |_| {
        if count.fetch_add(1, Relaxed) < 2 {
            Fault::Drop
        } else {
            Fault::None
        }
    });
    let not_ready = std::net::TcpListener::bind((NODE, server.port)).unwrap();
    let backup = bucket.back_up(&source, "").through(&proxy).start();
    // The first connection is closed at once.
    not_ready.accept().unwrap();
    drop(not_ready);
    server.up();
    assert_eq!(backup.finish().ok().json()["rows"], 7500);
}
