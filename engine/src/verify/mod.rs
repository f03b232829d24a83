//! Verifying a backup: restore it into the pod's throwaway server, compare every table, and run the
//! owner's checks.

pub(crate) mod checks;
mod compare;
mod digest;

use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;
use pg_core::credential::Credential;
use pg_core::options::{Check, DatabaseChoice, MissingRoles};
use pg_core::postgres_url::SslMode;
use pg_core::{Failure, Reason, Result};
use pg_repository::encryption::Identities;
use pg_repository::{BackupFolder, BackupReader};

use crate::postgres::server::DEFAULT_PORT;
use crate::postgres::{Server, Session};
use crate::restore;
use crate::tracker::Tracker;

const SERVER_HINT: &str = "read the log of the pod's postgres container, and check the \
    connection's spec.verification: the image, its user, the memory and the disk";
const IMAGE_HINT: &str = "name an image that has it in the connection's spec.verification.image";

const KEEP_GOING_HINT: &str = "a restore of this backup needs --keep-going; remove the cause in \
    the source database, and take a new backup";

pub struct Request<'a> {
    pub source: BackupFolder,
    pub identities: Identities,
    pub checks: &'a [Check],
    pub jobs: Option<usize>,
}

pub struct Proved {
    pub restored: restore::Restored,
    pub restore_seconds: i64,
}

pub async fn run(request: Request<'_>, tracker: &Arc<Tracker>) -> Result<Proved> {
    restore_and_check(request, tracker).await.map_err(add_hint)
}

/// The usual hints are about the user's own server, and do not fit the throwaway one.
fn add_hint(failure: Failure) -> Failure {
    match failure.reason {
        Reason::DatabaseUnreachable => failure.with_hint(SERVER_HINT),
        Reason::ExtensionMissing => failure.with_hint(IMAGE_HINT),
        Reason::DatabaseError if failure.cause.contains("locale") => failure.with_hint(IMAGE_HINT),
        _ if failure.hint.contains("--keep-going") => failure.with_hint(KEEP_GOING_HINT),
        _ => failure,
    }
}

async fn restore_and_check(request: Request<'_>, tracker: &Arc<Tracker>) -> Result<Proved> {
    let Request {
        source,
        identities,
        checks,
        jobs,
    } = request;
    let server = throwaway_server();
    tracker.step("starting a throwaway server");
    let ready = async {
        tokio::try_join!(
            BackupReader::open(source.clone()),
            Session::patiently(&server, &server.database)
        )
    };
    let (archive, _) = tracker.unless_stopped(ready).await?;
    let archive = archive.with_keys(identities.clone());
    let start = Instant::now();
    let databases = DatabaseChoice {
        all: true,
        ..Default::default()
    };
    let request = restore::Request {
        mask: None,
        purpose: restore::Purpose::Verification,
        source,
        server: server.clone(),
        databases,
        options: Default::default(),
        roles: MissingRoles::NoLogin,
        jobs,
        identities,
        journal: Arc::default(),
        asked_at: Timestamp::now(),
    };
    let restored = Box::pin(restore::run(request, tracker)).await;
    // The restore's warnings are about what the throwaway server lacks, such as roles. They say
    // nothing about the backup. An object that could not be created may.
    tracker.forget_warnings();
    for skipped in tracker.objects.skipped() {
        tracker.warn(format!(
            "could not restore {}: {}",
            skipped.object, skipped.cause
        ));
    }
    let proved = Proved {
        restored: restored?,
        restore_seconds: start.elapsed().as_secs_f64().ceil() as i64,
    };
    warn_of_skipped_checks(&archive, checks, tracker);
    let checking = check_databases(&archive, &server, checks, tracker);
    tracker.unless_stopped(checking).await?;
    Ok(proved)
}

pub(crate) fn throwaway_server() -> Server {
    Server {
        host: "127.0.0.1".into(),
        port: DEFAULT_PORT,
        database: "postgres".into(),
        username: Credential::Given("postgres".into()),
        password: Credential::Given(String::new()),
        patience: pg_core::retry::DEFAULT_PATIENCE,
        ssl_mode: SslMode::Disable,
        ca: None,
        certificate: None,
        application: "kubectl-pg".into(),
    }
}

fn warn_of_skipped_checks(archive: &BackupReader, checks: &[Check], tracker: &Tracker) {
    let databases = &archive.manifest.databases;
    for check in checks {
        if let Some(name) = &check.database
            && !databases.iter().any(|database| database.name == *name)
        {
            tracker.warn(format!(
                "check {:?} was not run: the backup does not have its database",
                check.name
            ));
        }
    }
}

async fn check_databases(
    archive: &BackupReader,
    server: &Server,
    checks: &[Check],
    tracker: &Tracker,
) -> Result<()> {
    for database in &archive.manifest.databases {
        tracker.database(Some(&database.name));
        let session = Session::open(server, &database.name).await?;
        if database.tables.iter().any(restore::is_of_pg_cron) {
            let name = &database.name;
            tracker.warn(format!(
                "pg_cron and its jobs were left out of database {name:?}"
            ));
        }
        compare::database(archive, database, &session, tracker).await?;
        for check in checks {
            if checks::applies_to(check, &database.name) {
                tracker.step(&format!("running check {:?}", check.name));
                checks::run(&session, check, &database.name).await?;
            }
        }
    }
    Ok(())
}
