//! S3 as it really is: away, throttled, paged, without some features, and of another make.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::*;

#[test]
fn a_backup_and_a_restore_outlast_a_minute_without_s3() {
    let (server, bucket) = (Postgres::start(18), Bucket::new());
    let source = server.create("app", &noise("t", 3));
    let earlier = bucket.backup_of(&source, "");
    let away = || {
        let since = std::sync::OnceLock::new();
        Proxy::new(move |head| {
            let since = if head.contains("/data/") {
                Some(since.get_or_init(Instant::now))
            } else {
                since.get()
            };
            if since.is_some_and(|since| since.elapsed() < Duration::from_secs(61)) {
                Fault::Drop
            } else {
                Fault::None
            }
        })
    };
    let (first, second) = (away(), away());
    let restoring = restore(&earlier, &server.url("first"))
        .env("AWS_ENDPOINT_URL", &first.endpoint)
        .start();
    let backup = bucket
        .back_up(&source, "")
        .env("AWS_ENDPOINT_URL", &second.endpoint)
        .json();
    restoring.finish().ok();
    restore(text(&backup["url"]), &server.url("second")).ok();
    assert_same(&source, &server.url("first"));
    assert_same(&source, &server.url("second"));
}

#[test]
fn throttling_and_cut_bodies_only_slow_things_down() {
    let (server, bucket, count) = (Postgres::start(18), Bucket::new(), AtomicU32::new(0));
    let source = server.create("app", &(noise("t", 5) + LARGE_OBJECT));
    let proxy = Proxy::new(move |head| match count.fetch_add(1, Relaxed) % 5 {
        0 => Fault::Refuse(503, "SlowDown"),
        2 => Fault::Cut(20),
        _ if head.starts_with("GET") => Fault::Cut(1_500_000),
        _ => Fault::None,
    });
    let backup = bucket
        .back_up(&source, "")
        .env("AWS_ENDPOINT_URL", &proxy.endpoint)
        .json();
    restore(text(&backup["url"]), &server.url("copy"))
        .env("AWS_ENDPOINT_URL", &proxy.endpoint)
        .ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn an_upload_that_fails_midway_is_aborted() {
    let (server, bucket) = (Postgres::start(18), Bucket::new());
    let proxy = Proxy::new(|head| {
        if head.contains("partNumber=2") {
            Fault::Refuse(403, "AccessDenied")
        } else {
            Fault::None
        }
    });
    bucket
        .back_up(&server.create("app", LARGE_OBJECT), "")
        .env("AWS_ENDPOINT_URL", &proxy.endpoint)
        .fails(&["large-objects"]);
    assert_eq!(
        mc(&format!("ls --incomplete --recursive {}", bucket.url()))
            .ok()
            .out,
        ""
    );
}

#[test]
fn the_previous_backup_is_found_past_the_first_page_and_read_where_it_cannot_be_copied() {
    let (server, bucket, clutter) = (
        Postgres::start(18),
        Bucket::new(),
        tempfile::tempdir().unwrap(),
    );
    (0..1001).for_each(|n| std::fs::write(clutter.path().join(format!("1-{n}")), "x").unwrap());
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

    let lacks = |head: &str| {
        [
            "x-amz-copy-source",
            "if-none-match",
            "x-amz-checksum",
            "x-amz-sdk-checksum",
        ]
        .iter()
        .any(|h| head.contains(h))
    };
    let plain = Proxy::new(move |head| {
        if lacks(head) {
            Fault::Refuse(501, "NotImplemented")
        } else {
            Fault::None
        }
    });
    let backup = bucket
        .back_up(&source, "--incremental")
        .env("AWS_ENDPOINT_URL", &plain.endpoint)
        .ok()
        .says(&["could not be copied"]);
    restore(text(&backup.json()["url"]), &server.url("copy")).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn a_web_or_pod_identity_is_refreshed_during_a_backup() {
    let (server, bucket, token) = (
        Postgres::start(18),
        Bucket::new(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let source = server.create("app", &noise("t", 2));
    std::fs::write(&token, "token").unwrap();
    for is_web in [true, false] {
        let (mock, asked) = bucket.identity_service("127.0.0.1", is_web);
        let backup = bucket
            .back_up(&source, "--max-rate 500KB")
            .without("AWS_ACCESS_KEY_ID")
            .without("AWS_SECRET_ACCESS_KEY");
        let backup = backup
            .env("HOME", "/nonexistent")
            .env("AWS_ENDPOINT_URL_STS", &mock.endpoint);
        match is_web {
            true => backup
                .env("AWS_WEB_IDENTITY_TOKEN_FILE", token.path())
                .env("AWS_ROLE_ARN", ROLE_ARN),
            false => backup
                .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &mock.endpoint)
                .env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token.path()),
        }
        .ok();
        assert!(asked.load(Relaxed) > 1, "the keys were not refreshed");
    }
}

#[test]
fn the_round_trip_works_on_seaweedfs() {
    let (server, folder, ports) = (
        Postgres::start(18),
        tempfile::tempdir().unwrap(),
        [(); 4].map(|()| free_port()),
    );
    let keys = json!([{"accessKey": testbed("AWS_ACCESS_KEY_ID"), "secretKey": testbed("AWS_SECRET_ACCESS_KEY")}]);
    let identity =
        json!({"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]});
    std::fs::write(
        folder.path().join("s3.json"),
        json!({"identities": [identity]}).to_string(),
    )
    .unwrap();
    let [master, volume, filer, s3] = ports;
    let flags = format!(
        "-master.port={master} -volume.port={volume} -filer.port={filer} -s3.port={s3} -s3.port.iceberg=0"
    );
    let limits = "-master.volumeSizeLimitMB=64 -volume.max=30 -master.telemetry=false";
    let _weed = run(&format!(
        "weed server -dir=. -ip={NODE} -s3 -s3.config=s3.json {flags} {limits}"
    ))
    .dir(&folder)
    .start();
    let there = |command: Cmd| command.env("AWS_ENDPOINT_URL", format!("http://{NODE}:{s3}"));
    let source = server.load("awkward", "awkward.sql", "");
    server.sql("awkward", LARGE_OBJECT);
    wait_until("SeaweedFS", || {
        run(&format!(
            "s5cmd -r 0 --endpoint-url http://{NODE}:{s3} mb s3://backups"
        ))
        .finish()
        .code
            == Some(0)
    });
    let [_, second] = [(); 2].map(|()| {
        there(run("pg-executor backup --incremental --to s3://backups/a+b --from").arg(&source))
            .json()
    });
    assert!(second["reusedBytes"].as_i64() > Some(100_000), "{second}");
    there(restore(text(&second["url"]), &server.url("copy"))).ok();
    assert_same(&source, &server.url("copy"));
}

#[test]
fn first_connections_are_tried_again_while_the_network_comes_up() {
    let (mut server, bucket, count) = (Postgres::start(18), Bucket::new(), AtomicU32::new(0));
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
    let backup = bucket
        .back_up(&source, "")
        .env("AWS_ENDPOINT_URL", &proxy.endpoint)
        .start();
    drop((not_ready.accept().unwrap(), not_ready));
    server.up();
    assert_eq!(backup.finish().ok().json()["rows"], 7500);
}
