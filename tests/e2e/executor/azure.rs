//! What is particular to Azure: its credentials, and its copies, which may take a while.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::json;

use crate::harness::{
    Azurite, Cmd, Fault, LOOPBACK, Postgres, Proxy, Service, assert_same, noise, restore, run, text,
};

fn back_up(source: &str, to: &str) -> Cmd {
    run("pg-executor backup --incremental --to")
        .arg(to)
        .arg("--from")
        .arg(source)
}

#[test]
fn a_sas_token_works_and_no_error_shows_a_credential() {
    let service = Service::azurite(LOOPBACK);
    let server = Postgres::start(18);
    let source = server.create("app", &noise("t", 1));
    let with_token = |token: &str, executor| {
        let executor = service.reach(executor).without("AZURE_STORAGE_KEY");
        executor.env("AZURE_STORAGE_SAS_TOKEN", token)
    };
    let token = format!("?{}\n", Azurite::token("rwdlc"));
    with_token(&token, back_up(&source, &service.url)).ok();
    let second = with_token(&token, back_up(&source, &service.url)).json();
    assert_eq!(second["reuse"], "reused 1 of 1 range");
    let read_only = Azurite::token("rl");
    with_token(
        &read_only,
        restore(text(&second["url"]), &server.url("copy")),
    )
    .ok();
    assert_same(&source, &server.url("copy"));

    let failures = [
        with_token(&read_only, back_up(&source, &service.url)).fails(&["must allow read, write"]),
        with_token(&token, back_up(&source, "az://absent"))
            .fails(&["container \"absent\" does not exist"]),
        with_token(&token, back_up(&source, &service.url))
            .env("AZURE_STORAGE_ENDPOINT", "http://127.0.0.1:1/account")
            .env("PG_EXECUTOR_PATIENCE_SECONDS", "1")
            .fails(&["no answer from http://127.0.0.1:1"]),
        with_token("", back_up(&source, &service.url)).fails(&["no Azure credentials"]),
    ];
    for failure in failures {
        assert!(!failure.err.contains("sig="), "{}", failure.err);
    }
}

/// Azurite takes a bearer token only over TLS, so the store is a mock here.
#[test]
fn a_workload_identity_is_exchanged_for_a_token() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "assertion").unwrap();
    let entra = Proxy::on(LOOPBACK, |head| {
        if head.starts_with("POST /tenant/oauth2/v2.0/token ") {
            Fault::Answer(json!({"access_token": "granted", "expires_in": 3600}).to_string())
        } else {
            Fault::Refuse(400, "UnknownTenant")
        }
    });
    let store = Proxy::on(LOOPBACK, |head| {
        if head.contains("authorization: Bearer granted") {
            Fault::Refuse(404, "ContainerNotFound")
        } else {
            Fault::Refuse(401, "NoAuthenticationInformation")
        }
    });
    let check_as = |tenant: &str| {
        run("pg-executor check --from az://backups/one")
            .env("AZURE_STORAGE_ACCOUNT", "account")
            .env("AZURE_STORAGE_ENDPOINT", &store.endpoint)
            .env("AZURE_AUTHORITY_HOST", format!("{}/", entra.endpoint))
            .env("AZURE_FEDERATED_TOKEN_FILE", file.path())
            .env("AZURE_CLIENT_ID", "client")
            .env("AZURE_TENANT_ID", tenant)
    };
    check_as("tenant").fails(&["container \"backups\" does not exist"]);
    check_as("other").fails(&["UnknownTenant", "federated credential"]);
}

#[test]
#[ignore = "slow: make test-long runs it"]
fn a_copy_that_azure_has_only_accepted_counts_once_it_has_succeeded() {
    let service = Service::azurite(LOOPBACK);
    let server = Postgres::start(18);
    let source = server.create("app", &noise("t", 1));
    service.reach(back_up(&source, &service.url)).ok();
    let polls = Arc::new(AtomicU32::new(0));
    let counter = polls.clone();
    let has_begun = AtomicU32::new(0);
    let status = |status| Fault::Headers(format!("x-ms-copy-status: {status}\r\netag: \"1\""));
    let never_copies = service.proxy(move |head| {
        if head.contains("x-ms-copy-source") {
            has_begun.store(1, Relaxed);
            return status("pending");
        }
        if has_begun.load(Relaxed) == 0 || !head.starts_with("HEAD") || !head.contains("/data/") {
            return Fault::None;
        }
        match counter.fetch_add(1, Relaxed) {
            0 => status("pending"),
            _ => status("failed"),
        }
    });
    let backup = service
        .reach_through(&never_copies, back_up(&source, &service.url))
        .ok()
        .says(&["could not be copied"]);
    assert_eq!(polls.load(Relaxed), 2);
    service
        .reach(restore(text(&backup.json()["url"]), &server.url("copy")))
        .ok();
    assert_same(&source, &server.url("copy"));
}
