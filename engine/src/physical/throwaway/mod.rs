//! Recovers a server within the Job's pod, to verify a base backup, to begin a new cluster, or to
//! read it as of a moment.
//!
//! The server runs the source's code, so it has a container of its own, with no credentials. The two
//! containers share the data folder.

mod collations;
mod handover;
mod inspection;
mod local;
mod reading;
mod replay;
mod shell;

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use pg_core::options::Check;
use pg_core::{Failure, Reason, Result, text};

use pg_repository::format::physical::{BaseManifest, SegmentSize};
use pg_repository::physical::BaseReader;

pub use self::inspection::Inspected;
pub use self::reading::{Readable, recover_for_reading};
pub use self::shell::Shell;
use super::recover::{self, Files, Recovered};
use crate::postgres::errors::Doing;
use crate::postgres::{Server, Session};
use crate::tracker::Tracker;

/// A database that DROP DATABASE has begun to drop has a limit of -2.
const DATABASES: &str = "
    SELECT datname::text AS name, datconnlimit = -2 AS is_half_dropped
    FROM pg_database WHERE datallowconn ORDER BY 1";

const MISSING_EXTENSIONS: &str = "
    SELECT extname::text FROM pg_extension
    WHERE extname NOT IN (SELECT name FROM pg_available_extensions) ORDER BY 1";

pub struct Verified {
    pub recovered: Recovered,
    /// The time from the start until the server was usable.
    pub seconds: i64,
    pub has_checksums: bool,
    pub inspected: Inspected,
}

/// Replays the WAL, checks pages and indexes, and runs the owner's checks.
pub async fn verify(
    request: &recover::Request,
    shell: &Shell,
    checks: &[Check],
    tracker: &Arc<Tracker>,
) -> Result<Verified> {
    let start = Instant::now();
    let recovered = download_and_replay(request, shell, |_| Ok(()), tracker).await?;
    let seconds = start.elapsed().as_secs_f64().ceil() as i64;
    let inspecting = async {
        let has_checksums = inspection::check_pages(shell, tracker).await?;
        let copy = Copy::start(shell, &recovered, tracker).await?;
        let inspected = inspection::run(&copy, checks, tracker).await?;
        Ok((has_checksums, inspected))
    };
    let (has_checksums, inspected) = tracker.unless_stopped(Box::pin(inspecting)).await?;
    Ok(Verified {
        recovered,
        seconds,
        has_checksums,
        inspected,
    })
}

/// Leaves the data folder of a server that has shut down cleanly, and that is right for this image.
/// `admit` may refuse the base backup that is chosen.
pub async fn recover_for_a_cluster(
    request: &recover::Request,
    shell: &Shell,
    admit: impl Fn(&BaseReader) -> Result<()>,
    tracker: &Arc<Tracker>,
) -> Result<Recovered> {
    let admit = |base: &BaseReader| {
        admit(base)?;
        fits_a_cluster(&base.manifest)
    };
    let recovered = download_and_replay(request, shell, admit, tracker).await?;
    let preparing = async {
        let copy = Copy::start(shell, &recovered, tracker).await?;
        handover::run(&copy, shell, tracker).await
    };
    tracker.unless_stopped(Box::pin(preparing)).await?;
    Ok(recovered)
}

fn fits_a_cluster(base: &BaseManifest) -> Result<()> {
    if base.has_tablespaces() {
        return Err(handover::does_not_fit("tablespaces"));
    }
    if base.server.wal_segment_bytes != SegmentSize::USUAL {
        return Err(handover::does_not_fit(
            "WAL segments of another size than 16 MB",
        ));
    }
    Ok(())
}

async fn download_and_replay(
    request: &recover::Request,
    shell: &Shell,
    admit: impl Fn(&BaseReader) -> Result<()>,
    tracker: &Arc<Tracker>,
) -> Result<Recovered> {
    tracker.step("starting a throwaway server");
    let major = tracker
        .unless_stopped(replay::major_of_the_image(shell))
        .await?;
    let admit_for_this_image = |base: &BaseReader, omitted: &Files| {
        let major_of_base = base.manifest.server.major;
        if major_of_base != major {
            return Err(Failure::new(
                Reason::UnsupportedVersion,
                format!(
                    "the base backup is of PostgreSQL {major_of_base}, and the throwaway server has {major}"
                ),
                "use an image of the same major version; for pg-executor, put its programs on the PATH",
            ));
        }
        require_room(&base.manifest, omitted, &request.folder)?;
        admit(base)
    };
    let recovered = Box::pin(recover::run(request, admit_for_this_image, tracker)).await?;
    if recovered.lacking.is_empty() {
        tracker
            .unless_stopped(replay::run(shell, &recovered, tracker))
            .await?;
    }
    Ok(recovered)
}

/// The WAL needs room too, but only the download shows how much.
fn require_room(base: &BaseManifest, omitted: &Files, folder: &Path) -> Result<()> {
    let volume = folder.parent().unwrap_or(folder);
    let stats = rustix::fs::statvfs(volume).map_err(Failure::internal)?;
    let free = (stats.f_bavail * stats.f_frsize).cast_signed();
    let needed: i64 = base
        .chunks()
        .filter(|(_, chunk)| chunk.relation.is_none_or(|file| !omitted.contains(&file)))
        .map(|(_, chunk)| i64::from(chunk.plain_bytes))
        .sum();
    if needed <= free {
        return Ok(());
    }
    Err(Failure::new(
        Reason::InvalidConfiguration,
        format!(
            "the server's files need {}, and the volume has {} free",
            text::size(needed),
            text::size(free)
        ),
        "use a larger volume, with room for the WAL since the base backup too",
    ))
}

/// The recovered server, while it takes logins from within the pod.
struct Copy {
    server: Server,
    databases: Vec<String>,
}

impl Copy {
    async fn start(shell: &Shell, recovered: &Recovered, tracker: &Tracker) -> Result<Self> {
        tracker.step("starting the recovered server");
        replay::open_for_logins(shell).await?;
        let server = crate::verify::throwaway_server();
        let session = Session::open(&server, &server.database).await?;
        replay::check_the_end(&session, recovered).await?;
        let mut databases = Vec::new();
        for row in session
            .query(DATABASES, &[])
            .await
            .doing("list the databases")?
        {
            let name: String = row.get("name");
            if row.get("is_half_dropped") {
                tracker.warn(format!(
                    "database {name:?} was being dropped at that time, and cannot be used; to get it \
                     back, recover to a time before DROP DATABASE began"
                ));
            } else {
                warn_of_missing_extensions(&server, &name, tracker).await?;
                databases.push(name);
            }
        }
        Ok(Self { server, databases })
    }

    async fn session(&self, database: &str) -> Result<Session> {
        Session::open(&self.server, database).await
    }
}

async fn warn_of_missing_extensions(
    server: &Server,
    database: &str,
    tracker: &Tracker,
) -> Result<()> {
    let session =
        Session::open(server, database)
            .await
            .map_err(|failure| match failure.reason {
                Reason::DatabaseError => {
                    failure.with_hint("use an image that has the source's locales and libraries")
                }
                _ => failure,
            })?;
    let missing = session
        .texts(MISSING_EXTENSIONS, "look for extensions")
        .await?;
    if !missing.is_empty() {
        tracker.warn(format!(
            "the image lacks these extensions of database {database:?}, so what uses them does not work: {}",
            text::some_quoted(missing)
        ));
    }
    Ok(())
}
