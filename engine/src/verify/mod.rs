//! Proving a backup: restore it into the pod's throwaway server, compare every table, and run the owner's checks.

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
use tokio_postgres::SimpleQueryMessage;

use crate::postgres::server::DEFAULT_PORT;
use crate::postgres::{Server, Session, errors};
use crate::restore;
use crate::tracker::Tracker;

const IMAGE: &str = "name an image that has it in the connection's spec.verification.image";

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
    prove(request, tracker).await.map_err(|failure| match failure.reason {
        Reason::DatabaseUnreachable => failure.with_hint(
            "read the log of the pod's postgres container, and check the connection's spec.verification: the image, \
             its user, the memory and the disk",
        ),
        Reason::ExtensionMissing => failure.with_hint(IMAGE),
        Reason::DatabaseError if failure.cause.contains("locale") => failure.with_hint(IMAGE),
        _ => failure,
    })
}

async fn prove(request: Request<'_>, tracker: &Arc<Tracker>) -> Result<Proved> {
    let Request {
        source,
        identities,
        checks,
        jobs,
    } = request;
    let server = Server {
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
    };
    tracker.step("starting a throwaway server");
    let ready = async {
        tokio::try_join!(
            BackupReader::open(source.clone()),
            Session::patiently(&server, &server.database)
        )
    };
    let (archive, start) = (
        tracker
            .unless_stopped(ready)
            .await?
            .0
            .with_keys(identities.clone()),
        Instant::now(),
    );
    let databases = DatabaseChoice {
        all: true,
        ..Default::default()
    };
    let (roles, journal, options) = (MissingRoles::NoLogin, Arc::default(), Default::default());
    let request = restore::Request {
        source,
        server: server.clone(),
        databases,
        options,
        roles,
        jobs,
        identities,
        journal,
        asked_at: Timestamp::now(),
    };
    let restored = Box::pin(restore::run(request, tracker)).await;
    // They tell of what the throwaway server lacks, such as roles, and not of the backup.
    tracker.forget_warnings();
    let proved = Proved {
        restored: restored?,
        restore_seconds: start.elapsed().as_secs_f64().ceil() as i64,
    };
    let examine = async {
        for database in &archive.manifest.databases {
            tracker.database(Some(&database.name));
            let session = Session::open(&server, &database.name).await?;
            compare::database(&archive, database, &session, tracker).await?;
            for check in checks.iter().filter(|check| {
                check
                    .database
                    .as_ref()
                    .is_none_or(|name| *name == database.name)
            }) {
                tracker.step(&format!("running check {:?}", check.name));
                run_check(&session, check, &database.name).await?;
            }
        }
        Ok(proved)
    };
    let has = |name: &String| {
        archive
            .manifest
            .databases
            .iter()
            .any(|database| database.name == *name)
    };
    for check in checks
        .iter()
        .filter(|check| check.database.as_ref().is_some_and(|name| !has(name)))
    {
        tracker.warn(format!(
            "check {:?} was not run: the backup does not have its database",
            check.name
        ));
    }
    tracker.unless_stopped(examine).await
}

async fn run_check(session: &Session, check: &Check, database: &str) -> Result<()> {
    let why = match session
        .simple_query(&format!("RESET search_path; {}", check.sql))
        .await
    {
        Err(error) if error.as_db_error().is_none() => {
            return Err(errors::failure("run a check", &error));
        }
        Err(error) => errors::words(&error),
        Ok(answers) => {
            let rows = answers.iter().filter_map(|answer| {
                if let SimpleQueryMessage::Row(row) = answer {
                    Some(row)
                } else {
                    None
                }
            });
            match &Vec::from_iter(rows.flat_map(|row| (0..row.len()).map(|at| row.get(at))))[..] {
                [Some("t")] => return Ok(()),
                [Some("f")] => "it gave false".into(),
                [None] => "it gave null".into(),
                _ => "it did not give one boolean".into(),
            }
        }
    };
    let hint =
        "look at the data, or correct the check in the connection's spec.verification.checks";
    Err(Failure::new(
        Reason::CheckFailed,
        format!(
            "check {:?} failed in database {database:?}: {why}",
            check.name
        ),
        hint,
    ))
}
